"""Fix part of a solution, so that the search explores a neighbourhood of it.

`fixing_plan` lists the variables to fix at their values in `phases`; ``~v`` only bounds `v` from
above. They are fixed in batches that double on success and shrink on failure. Those levels end at
`base_depth`, above which the search never backtracks.
"""

from csp_backend.backends.native.engine.branching.decisions import (
    DecisionFields,
    backtrack_to,
    push_level,
)
from csp_backend.backends.native.engine.branching.values import draw_integer
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    has_value,
    keep_range,
    remove_value,
)
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.modelling.problem import Integers


class FixingFields(DecisionFields):
    is_fixing: int
    fixing_plan: Integers
    fixing_plan_size: int
    n_plan_applied: int  # entries that are consistent or were skipped
    n_plan_pending: int  # entries in the batch being propagated
    plan_batch_size: int  # the size of the next batch
    n_skips_left: int  # how many more conflicting variables may stay unfixed
    relaxed_variables: Integers
    n_change_candidates: int  # one of this many `relaxed_variables` must change value


@jit
def fix_next_batch(engine: FixingFields) -> bool:
    """Fix the next batch from a consistent node. Return False on an immediate failure."""
    engine.n_plan_applied += engine.n_plan_pending
    engine.n_plan_pending = min(
        engine.plan_batch_size, engine.fixing_plan_size - engine.n_plan_applied
    )
    if engine.n_plan_pending == 0 and engine.depth:
        engine.is_fixing = 0
        engine.stamp += 1  # so that the ordering statistics see the next change
        return engine.n_change_candidates == 0 or _exclude_current_solution(engine)
    push_level(engine)
    engine.base_depth = engine.depth
    engine.plan_batch_size = min(2 * engine.plan_batch_size, engine.fixing_plan_size)
    engine.work += 5 * engine.n_plan_pending
    for index in range(engine.n_plan_applied, engine.n_plan_applied + engine.n_plan_pending):
        variable = max(engine.fixing_plan[index], ~engine.fixing_plan[index])
        value = engine.phases[variable]
        if not keep_range(
            engine, variable, value if engine.fixing_plan[index] >= 0 else -INFINITY, value
        ):
            return False
    return True


@jit
def retry_smaller_batch(engine: FixingFields) -> bool:
    """Shrink a failed batch, or skip its only variable. Return False to abandon the plan."""
    if engine.n_skips_left == 0 or engine.n_plan_pending == 0:
        return False
    backtrack_to(engine, engine.depth - 1)
    if engine.n_plan_pending == 1:
        engine.n_plan_applied += 1
        engine.n_skips_left -= 1
    engine.base_depth = engine.depth
    engine.plan_batch_size = max(engine.n_plan_pending // 4, 1)
    engine.n_plan_pending = 0
    return True


@jit
def _exclude_current_solution(engine: FixingFields) -> bool:
    """Remove one value of the current solution, so that a non-improving move changes it."""
    for index in range(engine.n_change_candidates):
        variable = engine.relaxed_variables[index]
        value = engine.phases[variable]
        if not has_value(engine, variable, value):
            return True
        if engine.sizes[variable] > 1:
            low, high = get_min(engine, variable), get_max(engine, variable)
            if not engine.is_wide[variable] or not low < value < high:
                return remove_value(engine, variable, value)
            if draw_integer(engine, 2):
                return keep_range(engine, variable, low, value - 1)
            return keep_range(engine, variable, value + 1, high)
    return False
