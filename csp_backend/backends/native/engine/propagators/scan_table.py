"""Simple tabular reduction, for a table of conflicts or one too large for `compact_table`.

Parameters: the trailed cell that counts valid tuples; the handle of their order, valid ones first;
whether they are supports; the handle of the tuples. An entry is a position in a domain, or -1 for
a star.
"""

from csp_backend.backends.native.engine.bits import get_bit_mask
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import (
    count_cells,
    has_literal,
    remove_bits,
    write_cell,
)
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    count_unfixed,
    get_arity,
    get_constants,
    get_parameters,
    get_persistent_array,
    get_scope,
    unpack_three,
)
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel


@jit
def _remove_invalid_tuples(
    engine: PropagatorFields,
    scope: Integers,
    arity: int,
    count_cell: int,
    order: Integers,
    tuples: Integers,
) -> int:
    """Return the number of tuples that are still valid."""
    n_valid = engine.cells[count_cell]
    engine.work += 4 * n_valid * arity
    for rank in range(n_valid - 1, -1, -1):
        index = order[rank]
        for position in range(arity):
            entry = tuples[index * arity + position]
            first_literal = engine.cell_starts[scope[position]] << 6
            if entry >= 0 and not has_literal(engine, first_literal + entry):
                n_valid -= 1
                order[rank], order[n_valid] = order[n_valid], index
                break
    write_cell(engine, count_cell, n_valid)
    return n_valid


@kernel
def propagate_scan_table(engine: PropagatorFields, propagator: int) -> bool:
    """Keep the values of valid supports, or remove valid conflicts from the last variable."""
    scope, arity = get_scope(engine, propagator), get_arity(engine, propagator)
    parameters, occurring = get_parameters(engine, propagator), engine.scratch
    count_cell, order_handle, are_supports = unpack_three(parameters, 0)
    order, tuples = get_persistent_array(engine, order_handle), get_constants(engine, parameters[3])
    n_unfixed = count_unfixed(engine, propagator)
    if n_unfixed > 1 and not are_supports:
        return True
    n_valid = _remove_invalid_tuples(engine, scope, arity, count_cell, order, tuples)
    if n_valid == 0 or n_unfixed == 0:
        return (n_valid > 0) == (are_supports != 0)
    for position in range(arity):
        variable = scope[position]
        if engine.sizes[variable] == 1:
            continue
        for offset in range(count_cells(engine, variable)):
            occurring[offset] = 0
        star_mask = 0
        for rank in range(n_valid):
            entry = tuples[order[rank] * arity + position]
            if entry < 0:
                star_mask = -1
            else:
                occurring[entry >> 6] |= get_bit_mask(entry)
        for offset in range(count_cells(engine, variable)):
            cell, mask = engine.cell_starts[variable] + offset, occurring[offset] | star_mask
            if not remove_bits(engine, cell, ~mask if are_supports else mask):
                return False
    return True
