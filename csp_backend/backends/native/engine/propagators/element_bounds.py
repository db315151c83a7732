"""``items[index] == value``, on the bounds of the value and the items, which may be wide.

Parameters: the index (in range, and not wide); the value; the items.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit, get_bit_mask
from csp_backend.backends.native.engine.compiling import slice_from
from csp_backend.backends.native.engine.cycles import enforce_minimum_gap
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    get_value,
    keep_at_most,
    keep_range,
    remove_bits,
)
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    unpack_two,
)
from hh_core.compiling import kernel


@kernel
def propagate_element_bounds(engine: PropagatorFields, propagator: int) -> bool:
    parameters = get_parameters(engine, propagator)
    (index, value), items = unpack_two(parameters, 0), slice_from(parameters, 2)
    value_min, value_max = get_min(engine, value), get_max(engine, value)
    items_min, items_max = INFINITY, -INFINITY
    engine.work += 6 * engine.sizes[index]
    for cell in range(engine.low_cells[index], engine.high_cells[index] + 1):
        word, unsupported = engine.cells[cell], 0
        while word:
            position = find_lowest_bit(word)
            word &= word - 1
            item = items[get_value(engine, index, (cell << 6) + position)]
            low, high = get_min(engine, item), get_max(engine, item)
            if low > value_max or high < value_min:
                unsupported |= get_bit_mask(position)
            else:
                items_min, items_max = min(items_min, low), max(items_max, high)
        if not remove_bits(engine, cell, unsupported):
            return False
    if engine.sizes[index] == 1:
        item = items[get_min(engine, index)]
        if not (
            enforce_minimum_gap(engine, value, item, 0)
            and enforce_minimum_gap(engine, item, value, 0)
            and keep_at_most(engine, item, value_max)
        ):
            return False
    return keep_range(engine, value, items_min, items_max)
