"""The loop of the paper's Figure 3: select an operator, create children, score them, learn."""

import copy
import math
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from pymoo.core.duplicate import DuplicateElimination, NoDuplicateElimination
from pymoo.core.individual import Individual
from pymoo.core.population import Population
from pymoo.core.repair import NoRepair, Repair

from pymoo_hh.credit import Credit, Outcome
from pymoo_hh.mchh.append_only_table import AppendOnlyTable
from pymoo_hh.mchh.archive import NO_PARENT
from pymoo_hh.mchh.operators.adapters import InvalidChildError, OperatorAdapter, Pool, adapt_pool
from pymoo_hh.mchh.operators.pools import create_default_pool
from pymoo_hh.mchh.search import Operator, Search
from pymoo_hh.mchh.surrogates.failure_boundary import fit_failure_boundary
from pymoo_hh.selectors import Episode, Markov, Selector, resolve_selector

MAX_ATTEMPTS = 30  # to create one new child
ROUNDING_TOLERANCE = 0.05  # in the unit cube, between a told point and the pending one it answers
FAILURE_EXPLORATION_RATE = 0.03  # of evaluating a predicted failure, which corrects the classifier
RANDOM_SAMPLES_PER_POINT, MAX_RANDOM_SAMPLES = 3, 10_000  # in search of an unevaluated point


@dataclass
class _OpenEpisode:
    """An episode whose children are still being created or evaluated."""

    previous: int
    operator: int
    probabilities: list[float]
    remaining_steps: int
    pending_count: int = 0
    outcomes: list[Outcome] = field(default_factory=list)


class _Origin(NamedTuple):
    """Where a pending point comes from. The defaults describe one that no operator created."""

    episode: _OpenEpisode | None = None
    parent: int = NO_PARENT
    operator: Operator = Operator()


class OperatorScheduler:
    """Applies operators in the order that a selector chooses, through ask and tell."""

    def __init__(
        self,
        operators: Pool | None,
        credit: Credit,
        selector: str | Selector,
        episode_length: int,
        avoid_failures: bool = True,
    ) -> None:
        if not callable(credit):
            raise TypeError(f"credit must be a function of an Outcome, not {credit!r}")
        self.user_pool = None if operators is None else adapt_pool(operators)
        self._credit, self._selector = credit, resolve_selector(selector)
        self._episode_length = validate_count("episode_length", episode_length)
        self._avoid_failures, self.is_started = avoid_failures, False

    def start(self, search: Search, uniform_sample: float) -> None:
        """Start a run on copies of the operators and selector. The sample picks the first state."""
        self.search, n_obj = search, search.problem.n_obj
        pool = copy.deepcopy(self.user_pool)
        pool = pool or create_default_pool(search.space, n_obj, search.estimates is not None)
        for name, operator in pool.items():
            if isinstance(operator, OperatorAdapter):
                operator.bind_problem(search.problem, name)
        self.names, self.operators = list(pool), list(pool.values())
        self._selector = copy.deepcopy(self._selector)
        self._selector.start(len(pool), n_obj)
        self.trace = AppendOnlyTable(np.empty((0, 4 + len(pool))))  # the columns of `trace`
        self.consecutive_duplicates = 0
        self._episode = _OpenEpisode(0, int(uniform_sample * len(pool)), [], remaining_steps=0)
        self._rounded_keys: set[bytes] = set()  # children that were told as different points
        self._blocked: set[int] = set()  # operators that wait for their pending children
        self._claiming = [
            index
            for index, operator in enumerate(self.operators)
            if type(operator).claim is not Operator.claim
        ]
        self.is_started = True

    @property
    def pending_count(self) -> int:
        return sum(map(len, self.search.pending.values()))

    def ask(
        self,
        count: int,
        repair: Repair | None,
        duplicate_rule: bool | DuplicateElimination,
        force: bool,
    ) -> Population:
        """Create up to `count` children. With `force`, accept any once the attempts run out."""
        repair = None if isinstance(repair, NoRepair) else repair
        duplicate_rule = not isinstance(duplicate_rule, NoDuplicateElimination) and duplicate_rule
        children = np.empty(count, dtype=object).view(Population)
        for index in range(count):
            if duplicate_rule and self.is_space_exhausted(len(self.search.pending)):
                return children[:index]
            for attempt in range(1, MAX_ATTEMPTS + 1):
                is_forced = force and attempt == MAX_ATTEMPTS
                children[index] = self._take_step(
                    repair, duplicate_rule, children[:index], is_forced
                )
                if children[index] is not None:
                    break
            else:
                return children[:index]
        return children

    def is_space_exhausted(self, pending_count: int = 0) -> bool:
        """Return whether every point of a finite space without noise has been evaluated."""
        search, required_count = self.search, self.search.space.cardinality - pending_count
        if len(search.archive) < required_count or search.estimates is not None:
            return False
        points = search.archive.points
        return len(np.unique(points[abs(points - 0.5).max(axis=1) < 0.5], axis=0)) >= required_count

    def add_pending(self, individuals: Iterable[Individual]) -> None:
        """Register points that no operator created as being evaluated."""
        for individual in individuals:
            key = self.search.space.encode(individual.X).tobytes()
            self.search.pending.setdefault(key, []).append(_Origin())

    def cancel_pending(self, individuals: Iterable[Individual] | None = None) -> None:
        """Stop waiting for these points, or for all."""
        keys = [key for key, origins in self.search.pending.items() for _ in origins]
        if individuals is not None:
            keys = [self.search.space.encode(each.X).tobytes() for each in individuals]
        for key in keys:
            if (episode := self._pop_origin(key).episode) is not None:
                episode.pending_count -= 1
                self._learn_if_finished(episode)
        self._blocked.clear()

    def tell(
        self,
        individual: Individual,
        asked_point: np.ndarray | None = None,
        is_out_of_bounds: bool = False,
    ) -> tuple[int, int]:
        """Record an evaluation, perhaps of a point other than the asked one.

        Return its row and its parent's. Call `update_estimates` after each batch.
        """
        search, archive = self.search, self.search.archive
        point = search.space.encode(individual.X)
        values, violation = search.read_values(individual)
        key = self._match_pending(point) if asked_point is None else asked_point.tobytes()
        episode, parent, operator = self._pop_origin(key)
        if key != point.tobytes():
            self._rounded_keys.add(key)
        if search.estimates is not None:
            values = search.estimates.add_observation(archive, point, values)
        row, violation = len(archive), math.inf if is_out_of_bounds else violation
        gain, reach = archive.add(point, values, violation, parent, individual)
        self._blocked.clear()
        if episode is not None:
            individual.data.setdefault("operator", self.names[episode.operator])
            progress = operator.observe(search, row, parent)
            episode.outcomes.append(search.create_outcome(row, parent, gain, reach, progress))
            episode.pending_count -= 1
            self._learn_if_finished(episode)
        return row, parent

    def update_estimates(self, force: bool = False) -> None:
        if self.search.estimates is not None:
            self.search.estimates.update_archive(self.search.archive, force)

    def get_probabilities(self, previous: int) -> list[float]:
        """Return the probability of each operator after the operator `previous`."""
        if isinstance(self._selector, Markov):
            claims = ((index, self.operators[index].claim(self.search)) for index in self._claiming)
            self._selector.set_priors({index: prior for index, prior in claims if prior > 0})
        weights = np.asarray(self._selector.weights(previous), dtype=float)
        listed = weights.ravel().tolist()
        total = sum(listed)
        if weights.shape != (len(self.names),) or not 0 < total < math.inf or min(listed) < 0:
            raise ValueError(
                f"selector {type(self._selector).__name__} must give {len(self.names)} finite, "
                f"non-negative weights, not all 0; it gave {weights}"
            )
        return [weight / total for weight in listed]

    def _match_pending(self, point: np.ndarray) -> bytes:
        """Return the key of the pending point that equals `point`, perhaps before rounding."""
        search, key = self.search, point.tobytes()
        if key in search.pending or not search.pending:
            return key
        pending = search.pending_points()
        distances = np.abs(pending - point).max(axis=1)
        is_near = distances.min() <= ROUNDING_TOLERANCE
        return pending[distances.argmin()].tobytes() if is_near else key

    def _pop_origin(self, key: bytes) -> _Origin:
        pending = self.search.pending
        if key not in pending:
            return _Origin()
        return pending[key].pop(0) if len(pending[key]) > 1 else pending.pop(key)[0]

    def _take_step(
        self,
        repair: Repair | None,
        duplicate_rule: bool | DuplicateElimination,
        siblings: Population,
        is_forced: bool,
    ) -> Individual | None:
        """Apply the current operator once. A skipped step or a rejected child has no reward."""
        search = self.search
        if not self._episode.remaining_steps:
            self._episode = self._start_episode()
        episode = self._episode
        episode.remaining_steps -= 1
        point, parent = self._propose_point(episode.operator)
        origin = _Origin(episode, parent, self.operators[episode.operator])
        # Only the default pool falls back on a random point: a user's may keep to a subspace.
        if is_forced and self.user_pool is None:
            point, origin = self._sample_new_point(), _Origin(episode, search.parent())
        elif is_forced and point is None:
            origin = _Origin(episode, search.parent())
            point = search.archive.points[origin.parent]
        if point is not None:
            child = Individual(search.config)
            child.X, child.data["operator"] = (
                search.space.decode(point),
                self.names[episode.operator],
            )
            if repair is not None:
                keywords = {"random_state": search.rng, "algorithm": search.host}
                child = repair(search.problem, Population(child), **keywords)[0]
            point = search.space.encode(child.X)
            is_duplicate = not origin.operator.allows_duplicates and self._is_duplicate(
                child, point, duplicate_rule, siblings
            )
            if is_forced or not (is_duplicate or self._predict_failure(point)):
                self.consecutive_duplicates = self.consecutive_duplicates + 1 if is_duplicate else 0
                episode.pending_count += 1
                search.pending.setdefault(point.tobytes(), []).append(origin)
                return child
        is_waiting = any(each[0].operator is origin.operator for each in search.pending.values())
        if is_waiting and self._episode_length == 1 and isinstance(self._selector, Markov):
            self._blocked.add(episode.operator)  # it needs a result first, so it is not penalised
        else:
            self._learn_if_finished(episode)
        return None

    def _sample_new_point(self) -> np.ndarray:
        """Return a random point that is new, unless nearly all have been evaluated."""
        search, space = self.search, self.search.space
        count = RANDOM_SAMPLES_PER_POINT * len(search.archive) + 1
        count = int(min(count, RANDOM_SAMPLES_PER_POINT * space.cardinality, MAX_RANDOM_SAMPLES))
        for point in space.project_points(search.rng.random((count, space.dimension))):
            if not search.knows(space.encode(space.decode(point))[None])[0]:
                break
        return point

    def _is_duplicate(
        self, child: Individual, point: np.ndarray, rule: Any, siblings: Population
    ) -> bool:
        search, key = self.search, point.tobytes()
        if rule and (point in search.archive or key in search.pending or key in self._rounded_keys):
            return True
        if not isinstance(rule, DuplicateElimination):
            return False
        parents = search.archive.get_individuals(search.mates())
        return len(rule.do(Population(child), parents, siblings, to_itself=False)) == 0

    def _predict_failure(self, point: np.ndarray) -> bool:
        archive = self.search.archive
        is_enabled = self._avoid_failures and archive.failure_count
        if not is_enabled or self.search.rng.random() < FAILURE_EXPLORATION_RATE:
            return False
        if boundary := fit_failure_boundary(archive, point):
            return boundary.intercept > 0
        has_success = archive.failure_count < len(archive)  # its neighbours are all of one class
        return has_success and archive.failed[archive.find_neighbors(point, 1)[0]]

    def _start_episode(self) -> _OpenEpisode:
        previous = self._episode.operator
        probabilities = self.get_probabilities(previous)
        if self._blocked:
            weights = [0.0 if i in self._blocked else p for i, p in enumerate(probabilities)]
            if total := sum(weights):
                probabilities = [weight / total for weight in weights]
        cumulative = list(accumulate(probabilities))
        operator = bisect(cumulative, self.search.rng.random() * cumulative[-1])
        return _OpenEpisode(previous, operator, probabilities, self._episode_length)

    def _propose_point(self, operator: int) -> tuple[np.ndarray | None, int]:
        shape, name = (self.search.space.dimension,), self.names[operator]
        try:
            child = self.operators[operator].propose(self.search)
            if child is None:
                return None, NO_PARENT
            if child.point.shape != shape:
                raise InvalidChildError(f"shape {child.point.shape}, not {shape}")
            if math.isnan(child.point.dot(child.point)):
                raise InvalidChildError("it contains NaN")
        except InvalidChildError as error:
            raise ValueError(f"operator {name!r} returned an invalid child: {error}") from error
        except Exception as error:
            error.add_note(f"raised by operator {name!r}")
            raise
        return child

    def _learn_if_finished(self, episode: _OpenEpisode) -> None:
        if episode.remaining_steps or episode.pending_count:
            return
        outcomes = episode.outcomes
        credits = [self._credit(each) for each in outcomes if not math.isnan(each.F[0])]
        reward = sum(credits) / self._episode_length
        if not math.isfinite(reward):
            raise ValueError(f"the credit rule gave {reward}; it must give finite numbers")
        self._selector.learn(Episode(episode.previous, episode.operator, reward, outcomes))
        columns = len(self.search.archive), len(outcomes), episode.operator, reward
        self.trace.append([*columns, *episode.probabilities])


def validate_count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)
