"""The search loop: propagate, branch, and on failure refute the last decision.

Compiled code cannot read a clock or handle signals. So the loop returns after a bounded amount of
work, or when it needs Python, and resumes on the next call.
"""

import math
from collections.abc import Callable

from csp_backend.backends.native.engine.branching.decisions import (
    backtrack_to,
    make_decision,
    refute_last_decision,
)
from csp_backend.backends.native.engine.branching.statistics import (
    record_failure,
    record_fixed_variable,
    record_immediate_failure,
    update_ordering_statistics,
)
from csp_backend.backends.native.engine.branching.tasks import select_precedence
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    keep_at_most,
    requeue_variable,
)
from csp_backend.backends.native.engine.fixing import (
    FixingFields,
    fix_next_batch,
    retry_smaller_batch,
)
from csp_backend.backends.native.engine.memory import INFINITY, State, assign_slots
from csp_backend.backends.native.engine.nogoods import record_nogoods
from csp_backend.backends.native.engine.propagation import (
    CONSISTENT,
    EXHAUSTED,
    FAILED,
    FOUND,
    NEEDS_MEMORY,
    NEEDS_VARIABLE,
    RESTARTED,
    propagate_to_fixpoint,
)
from csp_backend.backends.protocol import NO_VALUE
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy
from hh_core.compiling import kernel

# The failure limit of the first restart, and its geometric growth factor.
FIRST_FAILURE_LIMIT, RESTART_GROWTH = 50, 1.2
# Outcome: the objective's upper bound is infeasible. No constraint is blamed.
_BOUND_FAILED = -1


class Engine(FixingFields):
    """The complete state of one search."""

    ordering: Callable[[State], int]
    python_choice: int  # the variable that a Python ordering returned, or -1
    last_conflict: int
    conflict_variable: int
    hinted_variables: Integers  # branched on first, last entry first, until the first restart
    n_hinted: int
    has_lazy_propagators: int  # if so, a variable is propagated again before a decision on it
    refreshed_variable: int  # the variable that was propagated for the next decision, or -1
    failure_limit: int  # the failure count at which to restart
    restart_interval: float
    n_restarts: int
    restart_report_work: int  # from this work count on, each restart returns to Python
    failure_depth_sum: float  # the sum of -log2(node_fraction) over failures

    objective_upper_bound: int  # INFINITY if the objective is ignored
    objective_bound_depth: int  # 1 if the bound may be relaxed later, so must not prune the root

    solutions: Integers  # a row per solution; those beyond the capacity are only counted
    solution_capacity: int
    n_solutions: int
    solution_limit: int

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.python_choice = self.conflict_variable = self.refreshed_variable = -1
        self.failure_limit = FIRST_FAILURE_LIMIT if strategy.restarts else INFINITY
        self.restart_interval = FIRST_FAILURE_LIMIT
        self.restart_report_work = self.objective_upper_bound = INFINITY


assign_slots(Engine)


@jit
def _restart_search(engine: Engine) -> None:
    record_nogoods(engine)
    engine.node_fraction = 1.0
    backtrack_to(engine, 0)
    engine.n_restarts += 1
    engine.restart_interval *= RESTART_GROWTH
    engine.failure_limit = engine.failures + int(engine.restart_interval)
    engine.conflict_variable, engine.n_hinted = -1, 0
    # Disable phase saving on every fourth restart, for diversification.
    engine.uses_phases = engine.phase_saving and engine.n_restarts % 4 != 3


@jit
def _record_solution(engine: Engine) -> None:
    if engine.n_solutions < engine.solution_capacity:
        for variable in range(engine.n_model_variables):
            engine.solutions[engine.n_solutions * engine.n_model_variables + variable] = get_min(
                engine, variable
            )
        engine.work += 2 * engine.n_model_variables
    engine.n_solutions += 1
    if engine.objective_upper_bound == INFINITY:
        engine.failure_limit = INFINITY  # a restart could find this solution again
        return
    n_variables = engine.cell_variables[engine.n_domain_cells - 1] + 1
    for variable in range(n_variables):
        # The order variable of an absent task is unfixed.
        is_fixed = engine.sizes[variable] == 1
        engine.phases[variable] = get_min(engine, variable) if is_fixed else NO_VALUE
    engine.phases_are_locked = 1
    engine.objective_upper_bound = get_min(engine, engine.objective) - 1
    engine.work += 2 * n_variables


@jit
def _enforce_objective_bound(engine: Engine) -> bool:
    if (
        engine.objective_upper_bound == INFINITY
        or engine.depth < engine.objective_bound_depth
        or get_max(engine, engine.objective) <= engine.objective_upper_bound
    ):
        return True
    engine.stamp += 1  # so that the ordering statistics see cells this node has already trailed
    return keep_at_most(engine, engine.objective, engine.objective_upper_bound)


@jit
def _get_priority_variable(engine: Engine) -> int:
    """Return the first unfixed one of the refreshed, hinted and last-conflict variables, or -1."""
    if engine.refreshed_variable >= 0 and engine.sizes[engine.refreshed_variable] > 1:
        return engine.refreshed_variable
    if engine.conflict_variable >= 0 and engine.sizes[engine.conflict_variable] == 1:
        engine.conflict_variable = -1
    while engine.n_hinted and engine.sizes[engine.hinted_variables[engine.n_hinted - 1]] == 1:
        engine.n_hinted -= 1
    return (
        engine.hinted_variables[engine.n_hinted - 1]
        if engine.n_hinted
        else engine.conflict_variable
    )


@jit
def _refresh_variable(engine: Engine, variable: int) -> bool:
    """Schedule the lazy propagators of `variable`. Return False if they need not run first."""
    if not engine.has_lazy_propagators or variable == engine.refreshed_variable:
        engine.refreshed_variable = -1
        return False
    engine.refreshed_variable = variable
    engine.stamp += 1  # so that the ordering statistics see the next change
    requeue_variable(engine, variable)
    return True


@kernel
def set_ordering(engine: Engine, ordering: Callable[[State], int]) -> None:
    """Store the ordering. Unboxing it on every call would take longer than a short search."""
    engine.ordering = ordering


@kernel
def return_to_root(engine: Engine) -> None:
    """Undo all decisions and fixings."""
    if engine.depth:
        backtrack_to(engine, 0)
    engine.base_depth, engine.conflict_variable = 0, -1


@kernel
def run_search(state: State) -> int:
    engine = state.engine
    if engine.stamp == 0:
        engine.stamp = 1
        for variable in range(engine.n_model_variables):
            if engine.sizes[variable] == 1:
                record_fixed_variable(engine, variable)
    while engine.depth >= 0:
        if (
            engine.trail_top + 4 * engine.n_cells + 2 > engine.trail_capacity
            or engine.depth == engine.max_depth
        ):
            return NEEDS_MEMORY
        outcome = (
            propagate_to_fixpoint(engine) if _enforce_objective_bound(engine) else _BOUND_FAILED
        )
        if outcome == CONSISTENT:
            update_ordering_statistics(engine)
            if engine.is_fixing:
                if fix_next_batch(engine):
                    continue
            elif engine.n_fixed == engine.n_model_variables:
                _record_solution(engine)
            elif engine.failures >= engine.failure_limit and engine.depth:
                if engine.base_depth:
                    return RESTARTED
                _restart_search(engine)
                if engine.work >= engine.restart_report_work:
                    return RESTARTED
                engine.max_fixed = 0
                continue
            else:
                precedence = select_precedence(engine) if engine.order_tasks else -1
                variable = (
                    engine.precedence_variables[precedence]
                    if precedence >= 0
                    else _get_priority_variable(engine)
                )
                if variable < 0:
                    variable = engine.ordering(state)
                    if not 0 <= variable < engine.n_model_variables or engine.sizes[variable] == 1:
                        engine.python_choice = variable
                        return NEEDS_VARIABLE
                if precedence >= 0 or not _refresh_variable(engine, variable):
                    make_decision(engine, variable, precedence)
                continue
        elif outcome == FAILED and not engine.is_fixing:
            record_failure(engine)
            if engine.restart_report_work < INFINITY:  # only the chain reads it
                engine.failure_depth_sum -= math.log2(engine.node_fraction + 1e-300)
            if engine.depth > engine.base_depth:
                variable = engine.decision_variables[engine.depth - 1]
                if engine.n_refutations == engine.refutation_marks[engine.depth - 1]:
                    record_immediate_failure(engine, variable)
                if (
                    engine.last_conflict
                    and engine.conflict_variable < 0
                    and variable < engine.n_model_variables
                ):
                    engine.conflict_variable = variable
        elif outcome > FAILED:
            return outcome

        if engine.depth > engine.base_depth and not engine.is_fixing:
            refute_last_decision(engine)
        elif engine.depth == 0:
            engine.depth = -1
        elif not (engine.is_fixing and retry_smaller_batch(engine)):
            return FOUND if engine.n_solutions == engine.solution_limit else EXHAUSTED
        if engine.n_solutions == engine.solution_limit:
            return FOUND
    return EXHAUSTED
