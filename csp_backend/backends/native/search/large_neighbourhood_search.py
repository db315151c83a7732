"""Adaptive large neighbourhood search: fix most of a solution, and search the rest."""

from collections import Counter
from collections.abc import Callable, Generator
from random import Random

import numpy as np

from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagation import EXHAUSTED, FOUND
from csp_backend.backends.native.search.branch_and_bound import BranchAndBoundRun, SearchSteps
from csp_backend.backends.native.search.neighbourhoods import (
    BUILT_IN_NEIGHBOURHOODS,
    Neighbourhoods,
)
from csp_backend.backends.native.search.selection import ChoicePool, ChoiceSelector
from csp_backend.backends.native.search.subproblem import TASK_ORDER, SubproblemSolver
from csp_backend.backends.protocol import ScoredSolution, is_better
from csp_backend.modelling.problem import Integers
from hh_core.markov.acceptance import AdaptiveAnnealing

#: By effort, a move's failure limit. It is multiplied by 1 + non-improving moves // the interval.
FAILURE_LIMITS, FAILURE_LIMIT_GROWTH_INTERVAL = {"short": 12, "long": 100}, 1000
#: A move's work limit per solution: a term per allowed failure, plus a fraction of all work.
WORK_PER_FAILURE, RUN_WORK_FRACTION = 100_000, 0.003
#: The work charged for the Python side of a move.
OVERHEAD_WORK, OVERHEAD_WORK_PER_VARIABLE = 60_000, 20
#: A neighbourhood's initial size is the larger of a variable count and a fraction of its scope.
INITIAL_SIZE, INITIAL_SIZE_FRACTION = 12, 0.03
#: The n-th resizing multiplies or divides a size by SIZE_FACTOR + 1 / n.
SIZE_FACTOR = 1.1
#: By "holding" choice: the most conflicting variables that stay unfixed, and the prior weight.
MAX_SKIPS, HOLDING_PRIORS = {"strict": 0, "lenient": 3}, {"strict": 2.0, "lenient": 1.0}
#: After this many non-improving moves, a move accepts an equal cost with this probability.
PLATEAU_THRESHOLD, PLATEAU_PROBABILITY = 20, 0.2
#: After this many non-improving moves, such a move may also accept a higher cost.
ANNEALING_THRESHOLD = 150
#: A low temperature: moves are expensive, so there are few in which to recover a loss.
ANNEALING_SETTINGS: dict = {
    "initial_uphill_rate": 0.2,
    "max_temperature_factor": 2.0,
    "warmup_count": 1000,
    "quantile": 0.25,
}
#: An episode ends after this many moves without improving on its own best cost. The next starts
#: from the best solution, which is perturbed with this probability.
MAX_STALLED_MOVES, PERTURBATION_PROBABILITY = 150, 0.6
#: The reward per unit of improvement of the current solution; that of the best solution is 1.
CURRENT_GAIN_WEIGHT = 0.2
#: "everything" requires an improvement of gap / 2 ** k, with k uniform below this.
MAX_GAP_HALVINGS = 8

#: A neighbourhood, a scope and an effort. Each combination has its own adaptive size.
type SizeKey = tuple[str, str, str]


class LargeNeighbourhoodSearch:
    """Makes moves from a current solution, which may be worse than the run's best.

    Parameters
    ----------
    run
        Holds the best solution and the limits.
    pool
        The choices.
    run_complete_slice
        The move "complete", which resumes the run's complete search.
    """

    def __init__(
        self,
        run: BranchAndBoundRun,
        pool: ChoicePool,
        run_complete_slice: Callable[[], SearchSteps],
    ) -> None:
        self._run, self._pool, self._run_complete_slice = run, pool, run_complete_slice
        self._rng, self._draw_uniform = np.random.default_rng(run.seed), Random(run.seed + 1).random
        self._subproblem = SubproblemSolver(run, self._rng)
        self._search = self._subproblem.search
        self._neighbourhoods = Neighbourhoods(run.csp, self._search, self._rng)
        self._accept, self._last_gain = AdaptiveAnnealing(**ANNEALING_SETTINGS), 1
        self._current = self._previous_best = self._best
        self._sizes: dict[SizeKey, float] = {}
        self._resize_counts: Counter[SizeKey] = Counter()
        # Moves since the best solution improved, and since the episode's best cost did.
        self._n_non_improving = self._n_stalled = 0
        self._episode_cost = self._best.cost
        # An estimate of the work of one dive from the root to a solution.
        self._dive_work = run.complete_search.work // (run.complete_search.n_restarts + 1) // 4
        self.selector: ChoiceSelector | None = None
        self.work_at_improvement = run.work

    @property
    def _best(self) -> ScoredSolution:
        assert self._run.best is not None
        return self._run.best

    def initialize(self) -> Generator[None]:
        """Find the scopes and create the selector."""
        root_bound = yield from self._subproblem.find_scopes(self._current)
        self._run.lower_bound = max(self._run.lower_bound, root_bound)
        priors = {
            "neighbourhood": self._pool.get_priors("neighbourhood"),
            "scope": {name: 3.0 if name == TASK_ORDER else 1.0 for name in self._subproblem.scopes},
            "effort": dict.fromkeys(FAILURE_LIMITS, 1.0),
            "holding": HOLDING_PRIORS,
            **{kind: self._pool.get_priors(kind) for kind in ("ordering", "value", "phase")},
        }
        self.selector = ChoiceSelector(priors, self._pool.chain.learning, self._draw_uniform)

    def make_move(self) -> Generator[None]:
        """Select a move, make it, and reward its choices."""
        assert self.selector is not None
        yield from self._update_current_solution()
        choices, work_before = self.selector.select(terminal=("complete",)), self._run.work
        best_cost, current_cost = self._best.cost, self._current.cost
        is_complete = choices["neighbourhood"] == "complete"
        yield from (
            self._run_complete_slice() if is_complete else self._search_neighbourhood(choices)
        )
        best_gain = best_cost - (self._best if is_complete else self._current).cost
        reward = max(best_gain, CURRENT_GAIN_WEIGHT * (current_cost - self._current.cost), 0)
        self.selector.update(reward, self._run.work - work_before)

    def _update_current_solution(self) -> Generator[None]:
        """Adopt a new best solution from any source, or end a stalled episode."""
        self._n_non_improving += 1
        self._n_stalled += 1
        if self._best is not self._previous_best:
            self._current = self._previous_best = self._best
            self._n_non_improving, self.work_at_improvement = 0, self._run.work
        if self._current.cost < self._episode_cost:
            self._episode_cost, self._n_stalled = self._current.cost, 0
        elif self._n_stalled > MAX_STALLED_MOVES and self._n_non_improving > 2 * MAX_STALLED_MOVES:
            self._current = self._best
            if self._draw_uniform() < PERTURBATION_PROBABILITY:
                yield from self._perturb_solution()
            self._episode_cost, self._n_stalled = self._current.cost, 0
        self._current = yield from self._subproblem.add_auxiliary_values(self._current)

    def _perturb_solution(self) -> Generator[None]:
        """Assign random values to a random number of related variables, at any cost."""
        subproblem, search = self._subproblem, self._search
        scope_name = str(self._rng.choice(list(subproblem.scopes)))
        scope = subproblem.scopes[scope_name]
        search.return_to_solution((yield from subproblem.add_auxiliary_values(self._current)))
        size = 1 + int(self._draw_uniform() * len(scope))
        relaxed = self._neighbourhoods.select_by_graph(scope, size)
        subproblem.define_subproblem(subproblem.build_plan(scope_name, relaxed), INFINITY)
        search.set_variable_ordering(self._pool.orderings["dom/blame"])
        search.set_value_ordering("random", uses_phases=False)
        if (yield from subproblem.solve(self._set_move_limits("long"))) == FOUND:
            self._current = search.pop_improved_solution()
            if is_better(self._current, self._best):
                self._run.best = self._current

    def _search_neighbourhood(self, choices: dict[str, str]) -> Generator[None]:
        search, cost = self._search, self._current.cost
        key = name, scope_name, effort = (
            choices["neighbourhood"],
            choices["scope"],
            choices["effort"],
        )
        search.return_to_solution(self._current)
        relaxed = self._select_relaxed_variables(key)
        max_cost, change_candidates = cost - 1, relaxed[:0]
        if name == "everything":
            gap = self._best.cost - self._run.lower_bound
            max_cost = self._best.cost - max(gap >> int(self._draw_uniform() * MAX_GAP_HALVINGS), 1)
        elif (
            self._n_non_improving > PLATEAU_THRESHOLD and self._draw_uniform() < PLATEAU_PROBABILITY
        ):
            max_cost = cost + self._draw_acceptable_loss()
            change_candidates = self._rng.permutation(relaxed)
        plan = self._subproblem.build_plan(scope_name, relaxed)
        self._subproblem.define_subproblem(
            plan, max_cost, MAX_SKIPS[choices["holding"]], change_candidates
        )
        search.set_variable_ordering(self._pool.orderings[choices["ordering"]])
        search.set_value_ordering(choices["value"], choices["phase"] == "phase")
        is_exhausted = (yield from self._optimise_subproblem(effort)) == EXHAUSTED
        if self._current.cost < cost:
            self._last_gain = cost - self._current.cost
            self._accept(-self._last_gain, 0.0, 0.0)  # calibrates the temperature
        if is_exhausted and not len(plan) and not len(change_candidates):  # nothing was restricted
            self._run.lower_bound = max(self._run.lower_bound, search.objective_upper_bound + 1)
            self._run.finished = self._run.lower_bound >= self._best.cost
        if is_exhausted or self._current.cost >= cost:
            self._adapt_size(key, grows=is_exhausted)

    def _select_relaxed_variables(self, key: SizeKey) -> Integers:
        name, scope = key[0], self._subproblem.scopes[key[1]]
        initial_size = min(max(INITIAL_SIZE, INITIAL_SIZE_FRACTION * len(scope)), len(scope))
        size = round(self._sizes.setdefault(key, initial_size))
        self._search.add_work(OVERHEAD_WORK + OVERHEAD_WORK_PER_VARIABLE * len(scope))
        if name in self._pool.custom_neighbourhoods:
            return self._neighbourhoods.call_custom(self._pool.custom_neighbourhoods[name], size)
        return BUILT_IN_NEIGHBOURHOODS[name](self._neighbourhoods, scope, size)

    def _optimise_subproblem(self, effort: str) -> SearchSteps:
        """Run branch and bound in the neighbourhood, within the limits of `effort`."""
        work_budget, n_solutions = self._set_move_limits(effort), 0
        while (outcome := (yield from self._subproblem.solve(work_budget))) == FOUND:
            previous, self._current = self._current, self._search.pop_improved_solution()
            n_solutions += 1
            if n_solutions > 2:  # avoid many small steps, by requiring twice the last gain
                self._search.objective_upper_bound -= 2 * (previous.cost - self._current.cost)
            if is_better(self._current, self._best):
                self._run.best = self._current
                yield
        return outcome

    def _set_move_limits(self, effort: str) -> int:
        """Set the move's failure limit, and return its work budget per solution."""
        multiplier = 1 + self._n_non_improving // FAILURE_LIMIT_GROWTH_INTERVAL
        self._search.restart_after(FAILURE_LIMITS[effort] * multiplier)
        work = WORK_PER_FAILURE * FAILURE_LIMITS[effort] + RUN_WORK_FRACTION * self._run.work
        return int(work) + self._dive_work

    def _adapt_size(self, key: SizeKey, grows: bool) -> None:
        """Adapt a size so that about half of its moves exhaust their neighbourhood."""
        self._resize_counts[key] += 1
        factor = SIZE_FACTOR + 1 / self._resize_counts[key]
        size = self._sizes[key] * (factor if grows else 1 / factor)
        self._sizes[key] = min(max(size, 1), len(self._subproblem.scopes[key[1]]))

    def _draw_acceptable_loss(self) -> int:
        """Return the last gain if simulated annealing accepts a loss of that size, else 0."""
        anneals = self._n_non_improving > ANNEALING_THRESHOLD
        return self._last_gain * (
            anneals and self._accept(self._last_gain, 0.0, self._draw_uniform())
        )
