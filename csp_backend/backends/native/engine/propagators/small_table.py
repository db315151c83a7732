"""A table of at most 64 supports on one-cell domains, which is recomputed on every run.

Parameter: the handle of the support masks. Each variable has one per value and then an unused one,
as in `compact_table`.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit, get_bit_mask
from csp_backend.backends.native.engine.compiling import slice_from
from csp_backend.backends.native.engine.domains import remove_bits
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_constants,
    get_parameters,
    get_scope,
    mark_entailed,
)
from hh_core.compiling import kernel


@kernel
def propagate_small_table(engine: PropagatorFields, propagator: int) -> bool:
    scope, arity = get_scope(engine, propagator), get_arity(engine, propagator)
    all_supports = get_constants(engine, get_parameters(engine, propagator)[0])
    valid, supports, n_values = -1, all_supports, 0
    for position in range(arity):
        variable = scope[position]
        word, allowed = engine.cells[engine.low_cells[variable]], 0
        while word:
            allowed |= supports[find_lowest_bit(word)]
            word &= word - 1
        valid &= allowed
        supports = slice_from(supports, engine.literal_counts[variable] + 1)
        n_values += engine.sizes[variable]
    engine.work += 3 * n_values
    if valid == 0:
        return False
    supports, n_unfixed = all_supports, 0
    for position in range(arity):
        variable = scope[position]
        if engine.sizes[variable] > 1:
            word, unsupported = engine.cells[engine.low_cells[variable]], 0
            while word:
                index = find_lowest_bit(word)
                word &= word - 1
                unsupported |= get_bit_mask(index) * (supports[index] & valid == 0)
            # This cannot fail, since some tuple is valid.
            remove_bits(engine, engine.low_cells[variable], unsupported)
            n_unfixed += engine.sizes[variable] > 1
        supports = slice_from(supports, engine.literal_counts[variable] + 1)
    if n_unfixed <= 1:
        mark_entailed(engine, propagator)
    return True
