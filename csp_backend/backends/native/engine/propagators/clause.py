"""A disjunction of literals, by unit propagation.

Parameters: for each variable in the scope, a literal and its polarity (1 if positive).
"""

from csp_backend.backends.native.engine.domains import keep_literals, remove_literal
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_scope,
    mark_entailed,
    unpack_two,
)
from csp_backend.backends.native.engine.propagators._sums import get_term_range
from hh_core.compiling import kernel


@kernel
def propagate_clause(engine: PropagatorFields, propagator: int) -> bool:
    scope, literals = get_scope(engine, propagator), get_parameters(engine, propagator)
    unit = -1
    for position in range(get_arity(engine, propagator)):
        literal, polarity = unpack_two(literals, 2 * position)
        low, high = get_term_range(engine, scope[position], literal)
        engine.work += 2
        if low != high:
            if unit >= 0:
                return True
            unit = position
        elif low == polarity:
            mark_entailed(engine, propagator)
            return True
    if unit < 0:
        return False
    mark_entailed(engine, propagator)
    literal, polarity = unpack_two(literals, 2 * unit)
    if polarity:
        return keep_literals(engine, scope[unit], literal, literal)
    return remove_literal(engine, literal)
