"""The state of MCHHSampler for one study."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from pymoo.core.individual import Individual
from pymoo.core.problem import Problem

from pymoo_hh.credit import advance
from pymoo_hh.mchh.archive import compress_large_values
from pymoo_hh.mchh.operators.adapters import OperatorAdapter
from pymoo_hh.mchh.scheduler import MAX_ATTEMPTS, OperatorScheduler
from pymoo_hh.mchh.search import Operator, Search
from pymoo_hh.mchh.space import Space
from pymoo_hh.optuna.pruning import impute_values
from pymoo_hh.optuna.space import (
    ConditionalSpace,
    create_variable,
    decode_parameter,
    encode_parameter,
    merge_distributions,
    project_parameter,
)

REIMPUTATION_GROWTH = 1.05  # of the number of complete trials, between updates of pruned ones
BEST_CANDIDATE_COUNT = 4  # random values of an unplanned parameter, of which one is taken


class SamplerSettings(NamedTuple):
    entropy: Any
    constraints_func: Callable[[FrozenTrial], Sequence[float]] | None
    noisy: bool
    ref_point: Sequence[float] | None
    n_startup_trials: int
    operators: dict[str, Operator] | None


class StudyPlanner:
    """Keeps an operator scheduler up to date with one study's trials, and plans its next ones."""

    def __init__(
        self, settings: SamplerSettings, host: Any, name: str, directions: list[StudyDirection]
    ) -> None:
        self._settings, self._host, self._identity = settings, host, (name, directions)
        self._signs = np.where(np.equal(directions, StudyDirection.MAXIMIZE), -1.0, 1.0)
        self.scheduler = OperatorScheduler(settings.operators, advance, "markov", 1)
        self._signature: tuple | None = None  # the parameters and constraints of the scheduler
        self._start_times: dict[int, Any] = {}  # by trial number, as are the next two
        self._plans: dict[int, dict[str, Any]] = {}
        self._sampled_names: dict[int, set[str]] = {}
        self._fixed_params: dict[str, Any] = {}  # those that a wrapping sampler sets

    def matches_study(
        self, name: str, directions: list[StudyDirection], trials: Sequence[FrozenTrial]
    ) -> bool:
        """Return whether this is the same study. In-memory studies may share a name."""
        return (name, directions) == self._identity and all(
            number < len(trials) and trials[number].datetime_start == start_time
            for number, start_time in self._start_times.items()
        )

    def has_running_trial(self, name: str, trial: FrozenTrial) -> bool:
        is_known = name == self._identity[0] and trial.number in self._plans
        return is_known and self._start_times[trial.number] == trial.datetime_start

    def plan_trial(self, trial: FrozenTrial, trials: Sequence[FrozenTrial]) -> None:
        """Choose all parameters of `trial`, of which it will ask for those in its branch."""
        self._start_times |= {
            each.number: each.datetime_start for each in (*trials, trial) if each.datetime_start
        }
        others = [
            each
            for each in trials
            if each.number != trial.number and _is_consistent(each.params, self._fixed_params)
        ]
        self._plans[trial.number] = self._propose_params(trial.number, others)
        self._sampled_names[trial.number] = set()

    def sample_parameter(
        self,
        trial: FrozenTrial,
        name: str,
        distribution: BaseDistribution,
        get_trials: Callable[[], Sequence[FrozenTrial]],
    ) -> Any:
        self._sampled_names[trial.number].add(name)
        self._fixed_params.pop(name, None)
        if name in (plan := self._plans[trial.number]):
            return project_parameter(distribution, plan[name])
        used = [each.params[name] for each in get_trials() if name in each.params]
        rng = self._create_rng(trial.number, *name.encode())
        return _sample_best_candidate(distribution, used, rng)

    def finish_trial(self, trial: FrozenTrial) -> None:
        """Note the parameters that were neither sampled here nor enqueued: a wrapper fixes them."""
        del self._plans[trial.number]
        explained = {
            *self._sampled_names.pop(trial.number),
            *trial.system_attrs.get("fixed_params", ()),
        }
        self._fixed_params |= {
            name: value
            for name, value in trial.params.items()
            if name not in explained and not trial.distributions[name].single()
        }

    def _propose_params(self, number: int, trials: list[FrozenTrial]) -> dict[str, Any]:
        finished = [each for each in trials if each.state.is_finished() and each.params]
        complete = [each for each in finished if each.state == TrialState.COMPLETE]
        if len(finished) < self._settings.n_startup_trials or not complete:
            return {}
        distributions = merge_distributions(finished)
        for name in self._fixed_params:
            distributions.pop(name, None)
        if not distributions:
            return {}
        constraint_names = sorted(
            {name for each in complete for name in self._get_constraints(each)}
        )
        rng = self._create_rng(number)
        if self._signature != (
            signature := (distributions, constraint_names, dict(self._fixed_params))
        ):
            self._restart_scheduler(distributions, len(constraint_names), rng)
            self._signature = signature
        scheduler, space = self.scheduler, self._space
        scheduler.search.rng = rng
        space.infer_conditions(complete)
        self._tell_trials(trials, complete, constraint_names)
        taken = [each.params for each in finished]
        taken += [space.to_params(child.X) for child in self._asked.values()]
        for attempt in range(1, MAX_ATTEMPTS + 1):
            children = scheduler.ask(1, None, True, force=True)
            if len(children) == 0:  # every point has been tried
                break
            params = space.to_params(children[0].X)
            # A trial repeats an earlier one if they agree on all parameters that that one used.
            is_new = not any(_is_consistent(params, other) for other in taken)
            if is_new or self._settings.noisy or attempt == MAX_ATTEMPTS:
                self._asked[number] = children[0]
                return params
            scheduler.cancel_pending(children)
        return {}

    def _restart_scheduler(
        self, distributions: dict, constraint_count: int, rng: np.random.Generator
    ) -> None:
        ref_point, n_obj = self._settings.ref_point, len(self._signs)
        if ref_point is not None and len(ref_point) == n_obj:
            ref_point = list(self._signs * ref_point)
        space = self._space = ConditionalSpace(
            distributions, n_obj=n_obj, n_ieq_constr=constraint_count
        )
        search = Search(space.problem, space, rng, self._host, ref_point, self._settings.noisy)
        self.scheduler.start(search, rng.random())
        for operator in self.scheduler.operators:
            if isinstance(operator, OperatorAdapter):
                operator.function_codec = space.to_params, space.to_variables
        self._told: set[int] = set()
        self._pruned: dict[int, FrozenTrial] = {}  # by archive row
        self._next_imputation = 0.0
        self._asked: dict[int, Individual] = {}

    def _tell_trials(
        self, trials: list[FrozenTrial], complete: list[FrozenTrial], constraint_names: list[str]
    ) -> None:
        """Tell the scheduler of finished trials, and register other workers' trials as pending."""
        scheduler, space = self.scheduler, self._space
        pruned = [
            each
            for each in trials
            if each.state == TrialState.PRUNED and each.number not in self._told
        ]
        imputed = (
            dict(
                zip(
                    (each.number for each in pruned),
                    impute_values(pruned, complete, self._signs),
                    strict=True,
                )
            )
            if pruned
            else {}
        )
        for trial in trials:
            if trial.number in self._told or not (trial.params or trial.state.is_finished()):
                continue
            individual = Individual(X=space.to_variables(trial.params))
            if not trial.state.is_finished():
                if self._asked.setdefault(trial.number, individual) is individual:
                    scheduler.add_pending([individual])
                continue
            self._told.add(trial.number)
            child = self._asked.pop(trial.number, None)
            if not trial.params:
                scheduler.cancel_pending([child] if child else [])
                continue
            individual.F, constraints = self._signs * np.nan, {}
            if trial.state == TrialState.COMPLETE:
                individual.F, constraints = self._signs * trial.values, self._get_constraints(trial)
            elif trial.state == TrialState.PRUNED:
                self._pruned[len(scheduler.search.archive)] = trial
                individual.F = imputed[trial.number]
                constraints = (
                    self._compute_median_constraints(complete, constraint_names) | trial.constraints
                )
            individual.G = np.array([constraints.get(name, 0.0) for name in constraint_names])
            point = space.encode(individual.X)
            is_out_of_bounds = bool(np.abs(point - 0.5).max() > 0.5 + 1e-9)
            scheduler.tell(individual, space.encode(child.X) if child else point, is_out_of_bounds)
        if self._pruned and len(complete) >= self._next_imputation and not self._settings.noisy:
            self._reimpute_pruned(complete)
        scheduler.update_estimates()

    def _reimpute_pruned(self, complete: list[FrozenTrial]) -> None:
        """Update the values of the pruned trials, from the trials that have completed since."""
        archive = self.scheduler.search.archive
        values, F = (
            archive.values.copy(),
            impute_values(list(self._pruned.values()), complete, self._signs),
        )
        for row, f in zip(self._pruned, F, strict=True):
            values[row, : len(f)] = compress_large_values(f)
            archive.get_individuals([row])[0].F = f
        archive.replace_values(values, archive.violations)
        self._next_imputation = REIMPUTATION_GROWTH * len(complete)

    def _compute_median_constraints(
        self, trials: list[FrozenTrial], names: list[str]
    ) -> dict[str, float]:
        return {
            name: float(np.median([self._get_constraints(each).get(name, 0.0) for each in trials]))
            for name in names
        }

    def _get_constraints(self, trial: FrozenTrial) -> dict[str, float]:
        function = self._settings.constraints_func
        if trial.constraints or function is None:
            return trial.constraints
        return {str(index): value for index, value in enumerate(function(trial))}

    def _create_rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._settings.entropy, spawn_key=keys))


def _is_consistent(params: dict[str, Any], other: dict[str, Any]) -> bool:
    """Return whether the two agree on every parameter that both have."""
    return all(params.get(name, value) == value for name, value in other.items())


def _sample_best_candidate(distribution: Any, used: list[Any], rng: np.random.Generator) -> Any:
    """Return the random value that is furthest from the `used` ones (Mitchell's algorithm)."""
    space = Space(Problem(vars={"x": create_variable(distribution)}))
    points = [space.encode({"x": encode_parameter(distribution, value)})[0] for value in used]
    count = BEST_CANDIDATE_COUNT * (1 if space.is_ordered[0] else int(space.levels[0]))
    candidates = space.project_points(rng.random((count, 1)))
    distances = np.abs(candidates - np.array(points))
    clearances = distances.min(axis=1, initial=1) * space.is_ordered[0]
    best = candidates[((distances < 1e-9).sum(axis=1) - clearances).argmin()]
    return decode_parameter(distribution, space.decode(best)["x"])
