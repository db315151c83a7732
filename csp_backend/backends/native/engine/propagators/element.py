"""``items[index] == value`` on bitsets. Scope: the index (in range), the value, the items."""

from csp_backend.backends.native.engine.bits import find_lowest_bit
from csp_backend.backends.native.engine.compiling import slice_from
from csp_backend.backends.native.engine.domains import (
    get_common_bits,
    get_min,
    get_value,
    remove_bits,
    remove_literal,
)
from csp_backend.backends.native.engine.propagators import PropagatorFields, get_scope, unpack_two
from hh_core.compiling import kernel


@kernel
def propagate_element(engine: PropagatorFields, propagator: int) -> bool:
    scope, supported = get_scope(engine, propagator), engine.scratch
    (index, value), items = unpack_two(scope, 0), slice_from(scope, 2)
    low_cell, high_cell = engine.low_cells[value], engine.high_cells[value]
    for cell in range(low_cell, high_cell + 1):
        supported[cell - low_cell] = 0
    for index_cell in range(engine.low_cells[index], engine.high_cells[index] + 1):
        word = engine.cells[index_cell]
        while word:
            literal = (index_cell << 6) + find_lowest_bit(word)
            word &= word - 1
            item, has_support = items[get_value(engine, index, literal)], False
            for cell in range(low_cell, high_cell + 1):
                common = get_common_bits(engine, cell, item, 0)
                supported[cell - low_cell] |= common
                has_support |= common != 0
            engine.work += 8 * (high_cell - low_cell + 1)
            if not has_support and not remove_literal(engine, literal):
                return False
    for cell in range(low_cell, high_cell + 1):
        if not remove_bits(engine, cell, ~supported[cell - low_cell]):
            return False
    if engine.sizes[index] == 1:
        item = items[get_min(engine, index)]
        for cell in range(engine.low_cells[item], engine.high_cells[item] + 1):
            if not remove_bits(engine, cell, ~get_common_bits(engine, cell, value, 0)):
                return False
    return True
