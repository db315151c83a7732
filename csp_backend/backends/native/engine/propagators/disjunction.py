"""One of two tasks ends before the other starts, and a 0/1 variable selects which.

Parameters: that variable, which is 1 if the first task precedes the second; each task's start and
length variables. The lengths have a positive sum, so the two orders exclude each other.
"""

from csp_backend.backends.native.engine.domains import get_max, get_min, has_literal, remove_literal
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    mark_entailed,
    unpack_three,
    unpack_two,
)
from csp_backend.backends.native.engine.propagators._tasks import enforce_precedence
from hh_core.compiling import kernel


@kernel
def propagate_disjunction(engine: PropagatorFields, propagator: int) -> bool:
    parameters = get_parameters(engine, propagator)
    order, first, first_length = unpack_three(parameters, 0)
    second, second_length = unpack_two(parameters, 3)
    if engine.sizes[order] > 1:
        may_precede = get_min(engine, first) + get_min(engine, first_length) <= get_max(
            engine, second
        )
        if may_precede and get_min(engine, second) + get_min(engine, second_length) <= get_max(
            engine, first
        ):
            return True
        remove_literal(engine, (engine.low_cells[order] << 6) + (0 if may_precede else 1))
    if has_literal(engine, engine.low_cells[order] << 6):  # the value 0
        first, first_length, second = second, second_length, first
    if get_max(engine, first) + get_max(engine, first_length) <= get_min(engine, second):
        mark_entailed(engine, propagator)
        return True
    return enforce_precedence(engine, first, first_length, second, 0)
