"""The Python interface of the engine. Code outside this package searches only through it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.extending import is_jitted

from csp_backend.backends.native.engine.branching.values import RANDOM_MODULUS
from csp_backend.backends.native.engine.loading import (
    compile_ordering,
    get_ordering,
    load_neighbourhood_kernels,
    load_search_kernels,
)
from csp_backend.backends.native.engine.memory import INFINITY, State
from csp_backend.backends.native.engine.predicate_calls import PredicateCall
from csp_backend.backends.native.engine.propagation import (
    NEEDS_MEMORY,
    NEEDS_PREDICATE,
    NEEDS_VARIABLE,
    PAUSED,
)
from csp_backend.backends.native.engine.search import Engine
from csp_backend.backends.protocol import NO_VALUE, ScoredSolution, TimeoutCheck
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import VALUE_ORDERS, Strategy

# The work between two timeout checks grows from the minimum, for short limits, to a few ms.
MIN_SLICE_WORK, MAX_SLICE_WORK = 200_000, 4_000_000
#: The work limit of all the probes that grow one neighbourhood.
PROBING_WORK_LIMIT = 2_000_000
_NO_TASKS, _NO_PRECEDENCES = np.empty(0, np.int64), np.empty((0, 3), np.int64)


class SearchController:
    """Configures and resumes one tree search.

    Parameters
    ----------
    engine
        A fork of a lowered model, which the controller then owns.
    strategy
        The initial orderings, the propagation level and the restart policy.
    seed
        If not 0, it seeds the random value ordering and perturbs the initial blame.
    call_predicate
        Answers a NEEDS_PREDICATE outcome. It returns False if it timed out.
    """

    def __init__(
        self,
        engine: Engine,
        strategy: Strategy,
        seed: int,
        call_predicate: Callable[[PredicateCall, TimeoutCheck], bool],
    ) -> None:
        self._engine, self._call_predicate = engine, call_predicate
        self._predicate_call = PredicateCall(engine)
        self._set_ordering, self._run_search = load_search_kernels()
        engine.initialize(strategy)
        self.n_model_variables, self.n_variables = engine.n_model_variables, len(engine.sizes)
        if seed:
            rng = np.random.default_rng(seed)
            engine.random_state = int(rng.integers(1, RANDOM_MODULUS))
            engine.blame *= rng.uniform(0.5, 1.5, len(engine.blame))
        arrays = engine.sizes, engine.degrees, engine.weighted_degrees, engine.blame
        self._state_arrays = [
            _make_read_only(array[: engine.n_model_variables]) for array in arrays
        ]
        self.task_starts, self.precedences = _NO_TASKS, _NO_PRECEDENCES
        self._ordering_function: Any = None
        self.set_variable_ordering(strategy)

    # Counters and domains

    @property
    def work(self) -> int:
        return self._engine.work

    @property
    def nodes(self) -> int:
        return self._engine.nodes

    @property
    def failures(self) -> int:
        return self._engine.failures

    @property
    def n_restarts(self) -> int:
        return self._engine.n_restarts

    @property
    def n_solutions(self) -> int:
        return self._engine.n_solutions

    @property
    def max_fixed(self) -> int:
        """The size of the largest partial assignment since the last restart."""
        return self._engine.max_fixed

    @property
    def is_exhausted(self) -> bool:
        return self._engine.depth < 0

    def add_work(self, work: int) -> None:
        """Charge the search for something done in Python."""
        self._engine.work += work

    def get_unfixed_mask(self) -> np.ndarray:
        return self._engine.sizes > 1

    def get_objective_lower_bound(self) -> int:
        """Return the least cost that the current node allows."""
        return int(self._engine.cells[self._engine.low_cells[self._engine.objective]])

    @property
    def objective_upper_bound(self) -> int:
        """The greatest cost of the next solution. Until it is set, the objective is ignored."""
        return self._engine.objective_upper_bound

    @objective_upper_bound.setter
    def objective_upper_bound(self, bound: int) -> None:
        self._engine.objective_upper_bound = min(max(bound, -INFINITY), INFINITY - 1)

    # Branching and restarts

    def set_tasks(self, starts: Sequence[int], precedences: Sequence[int]) -> None:
        """Declare the start variables, and flat triples of an order variable and two starts."""
        engine, self.task_starts = self._engine, np.unique(np.array(starts, np.int64))
        rows = np.array(precedences, np.int64), engine.conditional_precedences
        self.precedences = np.concatenate(rows).reshape(-1, 3)
        engine.is_start[self.task_starts], engine.has_starts = 1, True
        engine.precedence_variables, engine.first_starts, engine.second_starts = self.precedences.T
        engine.n_precedences = len(precedences) // 3

    def set_variable_ordering(self, strategy: Strategy) -> None:
        """Select variables as `strategy` does, from the next decision on."""
        engine, self._ordering = self._engine, get_ordering(strategy)
        if self._ordering_function is not self._ordering.function:
            self._ordering_function = self._ordering.function
            self._set_ordering(engine, compile_ordering(self._ordering))
        parameters = _make_read_only(np.array(self._ordering.parameters, np.float64))
        self._state = State._make([*self._state_arrays, parameters, engine])
        engine.last_conflict, engine.order_tasks = strategy.last_conflict, strategy.order_tasks

    def set_value_ordering(self, name: str, uses_phases: bool) -> None:
        self._engine.set_fields(value_order=VALUE_ORDERS.index(name), uses_phases=uses_phases)

    def get_phases(self) -> Integers:
        """Return a view of the saved value of each variable."""
        return self._engine.phases[: self.n_variables]

    def set_phases(self, values: Integers) -> None:
        """Save these values, until a solution replaces them."""
        self._engine.phases[: len(values)], self._engine.phases_are_locked = values, True

    def set_hint(self, values: Integers) -> None:
        """Until the first restart, branch first on the assignments in `values`."""
        self.set_phases(values)
        variables = np.flatnonzero(values != NO_VALUE)[::-1]
        self._engine.set_fields(
            uses_phases=True, hinted_variables=variables, n_hinted=len(variables)
        )

    def restart_after(self, n_failures: int) -> None:
        self._engine.failure_limit = self.failures + n_failures

    def report_restarts(self, from_work: int) -> None:
        """Make `advance` return RESTARTED at each restart once `work` reaches `from_work`."""
        self._engine.restart_report_work = from_work

    def get_restart_interval(self) -> float:
        """Return the current term of the engine's geometric sequence of failure limits."""
        return self._engine.restart_interval

    def pop_restart_statistics(self) -> tuple[float, int]:
        """Return and reset the sum of the failures' depths in bits, and `max_fixed`."""
        statistics = self._engine.failure_depth_sum, self.max_fixed
        self._engine.set_fields(failure_depth_sum=0, max_fixed=0)
        return statistics

    # Neighbourhoods

    def enable_neighbourhoods(self) -> None:
        """Keep the objective bound off the root, so that each neighbourhood can have its own."""
        relaxed = np.empty(self.n_variables, np.int64)
        self._engine.set_fields(objective_bound_depth=1, relaxed_variables=relaxed)
        self._visited = np.empty(self._engine.n_domain_cells + 1, np.int64)

    def return_to_solution(self, solution: ScoredSolution) -> None:
        """Backtrack to the root, and make `solution` the centre of the next neighbourhood."""
        load_neighbourhood_kernels().return_to_root(self._engine)
        self.set_phases(solution.values)

    def set_neighbourhood(
        self, plan: Integers, max_skips: int, change_candidates: Integers
    ) -> None:
        """Make `advance` fix the variables in `plan` and search the others. See `fixing`.

        Up to `max_skips` conflicting variables stay unfixed. If there are `change_candidates`, one
        of them must change its value.
        """
        engine = self._engine
        if len(engine.presence_links):
            plan = self._adapt_plan_to_optional_tasks(plan)
        engine.relaxed_variables[: len(change_candidates)] = change_candidates
        engine.set_fields(fixing_plan=plan, fixing_plan_size=len(plan), plan_batch_size=len(plan))
        engine.set_fields(n_plan_applied=0, n_plan_pending=0, n_solutions=0, is_fixing=True)
        engine.set_fields(n_skips_left=max_skips, n_change_candidates=len(change_candidates))

    def _adapt_plan_to_optional_tasks(self, plan: Integers) -> Integers:
        """Fix the presence of each task that `plan` orders or bounds. Omit absent tasks' orders."""
        engine = self._engine
        is_planned = np.zeros(self.n_variables, bool)
        is_planned[plan[plan >= 0]] = True
        _, first_starts, second_starts = self.precedences[is_planned[self.precedences[:, 0]]].T
        is_restricted = np.zeros(self.n_variables, bool)
        for starts in first_starts, second_starts, ~plan[plan < 0]:
            is_restricted[starts] = True
        starts, presences = engine.presence_links.reshape(-1, 2).T
        engine.work += 20 * len(self.precedences)
        has_value = engine.phases[np.maximum(plan, ~plan)] != NO_VALUE
        return np.append(presences[is_restricted[starts]], plan[has_value])

    def find_related_variables(
        self, seed_variable: int, candidates: Integers, size: int, by_propagation: bool
    ) -> Integers:
        """Return up to `size` of `candidates`, near `seed_variable` in the graph or by probing."""
        engine, kernels = self._engine, load_neighbourhood_kernels()
        grow = kernels.grow_by_propagation if by_propagation else kernels.grow_along_graph
        marks = np.zeros(self.n_variables, np.int64)
        marks[candidates] = 1
        engine.relaxed_variables[0] = seed_variable
        engine.work_limit = engine.work + PROBING_WORK_LIMIT
        return engine.relaxed_variables[: grow(engine, marks, self._visited, size)].copy()

    # Searching

    def request_solutions(self, count: int, store: bool = True) -> None:
        """Make `advance` return FOUND after `count` further solutions."""
        capacity = count * store
        solutions = np.empty(capacity * self.n_model_variables, np.int64)
        self._engine.set_fields(
            solutions=solutions, solution_capacity=capacity, n_solutions=0, solution_limit=count
        )

    def get_solutions(self) -> Integers:
        """Return a row for each solution stored since `request_solutions`."""
        n_rows = min(self.n_solutions, self._engine.solution_capacity)
        n_columns = self.n_model_variables
        return self._engine.solutions[: n_rows * n_columns].reshape(n_rows, n_columns)

    def pop_improved_solution(self) -> ScoredSolution:
        """Return the solution just found under an objective bound, and request the next."""
        self._engine.n_solutions = 0
        return ScoredSolution(self.objective_upper_bound + 1, self.get_phases().copy())

    def advance(self, work_limit: float, is_timed_out: TimeoutCheck) -> int:
        """Search, and return FOUND, EXHAUSTED, RESTARTED, or PAUSED at a limit."""
        engine, outcome = self._engine, PAUSED
        while True:
            if outcome == PAUSED:
                work = engine.work
                # Return stored solutions now, since the next one may take long to find.
                has_solutions = engine.solution_capacity and engine.n_solutions
                if work >= work_limit or has_solutions or (work and is_timed_out()):
                    return PAUSED
                slice_work = min(max(work // 16, MIN_SLICE_WORK), MAX_SLICE_WORK)
                engine.work_limit = min(work + slice_work, math.ceil(min(work_limit, INFINITY)))
            elif outcome == NEEDS_MEMORY:
                engine.grow_buffers()
            elif outcome in (NEEDS_PREDICATE, NEEDS_VARIABLE):
                if is_timed_out():
                    return PAUSED
                if outcome == NEEDS_VARIABLE:
                    self._call_ordering()
                elif not self._call_predicate(self._predicate_call, is_timed_out):
                    return PAUSED
                # The engine must consume the answer now: the caller may reconfigure it at a pause.
                engine.work_limit = max(engine.work_limit, engine.work + 1)
            else:
                return outcome
            outcome = self._run_search(self._state)

    def _call_ordering(self) -> None:
        engine, function = self._engine, self._ordering.function
        # A compiled ordering returns to Python only if its choice is invalid.
        choice = engine.python_choice if is_jitted(function) else function(self._state)
        is_index = hasattr(choice, "__index__") and 0 <= choice < engine.n_model_variables
        if not is_index or engine.sizes[operator.index(choice)] == 1:
            raise ValueError(
                f"the ordering {self._ordering.name} returned {choice!r}, "
                "which is not the index of a variable with more than one value left"
            )
        engine.python_choice = choice
        engine.work += engine.n_model_variables


def _make_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
