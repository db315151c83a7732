"""A disjunction of precedences, as between two boxes that must not overlap.

Parameters: the number of precedences; for each, the variables of ``start + length <= successor``.
"""

from csp_backend.backends.native.engine.compiling import slice_from
from csp_backend.backends.native.engine.domains import get_max, get_min
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    mark_entailed,
    unpack_three,
)
from csp_backend.backends.native.engine.propagators._tasks import enforce_precedence
from hh_core.compiling import kernel


@kernel
def propagate_precedence_disjunction(engine: PropagatorFields, propagator: int) -> bool:
    parameters = get_parameters(engine, propagator)
    n_precedences, precedences = parameters[0], slice_from(parameters, 1)
    only_feasible = -1
    for index in range(n_precedences):
        start, length, successor = unpack_three(precedences, 3 * index)
        engine.work += 5
        if get_min(engine, start) + get_min(engine, length) <= get_max(engine, successor):
            if get_max(engine, start) + get_max(engine, length) <= get_min(engine, successor):
                mark_entailed(engine, propagator)
                return True
            if only_feasible >= 0:
                return True
            only_feasible = index
    if only_feasible < 0:
        return False
    start, length, successor = unpack_three(precedences, 3 * only_feasible)
    return enforce_precedence(engine, start, length, successor, 0)
