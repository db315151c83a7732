"""allDifferent with offsets, propagated as pairwise disequalities when a variable is fixed.

Parameters: each variable's offset; whether each pair is a separate factor; whether any variable is
wide; the number of excepted values; those values.
"""

from csp_backend.backends.native.engine.compiling import inlined, slice_from
from csp_backend.backends.native.engine.domains import (
    find_literal,
    get_min,
    remove_literal,
    remove_value,
)
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_scope,
    unpack_three,
)
from csp_backend.modelling.problem import Integers


class AllDifferentFields(PropagatorFields):
    member_starts: Integers
    members: Integers  # each variable's indexes in `scopes` that belong to an allDifferent
    member_propagators: Integers


@inlined
def propagate_all_different(engine: AllDifferentFields, variable: int) -> bool:
    """Remove a fixed variable's value from the other variables of each allDifferent."""
    for member in range(engine.member_starts[variable], engine.member_starts[variable + 1]):
        propagator = engine.member_propagators[member]
        scope, arity = get_scope(engine, propagator), get_arity(engine, propagator)
        offsets = get_parameters(engine, propagator)
        has_pair_factors, has_wide, n_excepted = unpack_three(offsets, arity)
        excepted_values = slice_from(offsets, arity + 3)
        position = engine.members[member] - engine.scope_starts[propagator]
        value = get_min(engine, variable) + offsets[position]
        is_excepted = False
        for index in range(n_excepted):
            is_excepted |= excepted_values[index] == value
        if is_excepted:
            continue
        engine.work += 4 * arity
        for other in range(arity):
            literal = find_literal(engine, scope[other], value - offsets[other])
            if literal >= 0 and other != position and not remove_literal(engine, literal):
                later = max(position, other)
                pair = later * (later - 1) // 2 + min(position, other)
                engine.failed_factor = (
                    engine.propagator_factors[propagator] + pair * has_pair_factors
                )
                return False
        for other in range(arity * has_wide):  # wide variables have no literals
            if other != position and not remove_value(engine, scope[other], value - offsets[other]):
                engine.failed_factor = engine.propagator_factors[propagator]
                return False
    return True
