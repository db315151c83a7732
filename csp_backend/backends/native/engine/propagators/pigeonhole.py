"""The pigeonhole rule for allDifferent with offsets: n variables need at least n values.

Parameters: each variable's offset; the smallest value; the number of words that the values span.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit, popcount
from csp_backend.backends.native.engine.domains import get_value_mask, keep_literals
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_scope,
    mark_entailed,
    unpack_two,
)
from hh_core.compiling import kernel


@kernel
def propagate_pigeonhole(engine: PropagatorFields, propagator: int) -> bool:
    """Fail with too few values. With exactly enough, assign each value that one variable has."""
    scope, arity = get_scope(engine, propagator), get_arity(engine, propagator)
    offsets, unique_values = get_parameters(engine, propagator), engine.scratch
    min_value, n_words = unpack_two(offsets, arity)
    n_values, n_unfixed = 0, 0
    for word in range(n_words):
        seen, repeated, n_unfixed = 0, 0, 0
        for position in range(arity):
            variable = scope[position]
            # A fixed variable's value has already been removed from the others.
            if engine.sizes[variable] > 1:
                mask = get_value_mask(engine, variable, min_value + (word << 6) - offsets[position])
                repeated |= seen & mask
                seen |= mask
                n_unfixed += 1
        n_values += popcount(seen)
        unique_values[word] = seen & ~repeated
    engine.work += 3 * arity * n_words
    if n_unfixed <= 2:
        mark_entailed(engine, propagator)
    if n_values != n_unfixed:
        return n_values > n_unfixed
    for word in range(n_words):
        for position in range(arity if unique_values[word] else 0):
            variable, first_value = scope[position], min_value + (word << 6) - offsets[position]
            required = get_value_mask(engine, variable, first_value) & unique_values[word]
            if required:
                literal = first_value + find_lowest_bit(required) - engine.value_offsets[variable]
                if popcount(required) > 1 or not keep_literals(engine, variable, literal, literal):
                    return False
    return True
