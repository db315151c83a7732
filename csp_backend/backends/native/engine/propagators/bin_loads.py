"""Bin packing: each load is the total size of the bin's items. Unit sizes give a cardinality.

Scope: each item's bin, then the loads. Parameters: the number of items; the smallest value that
denotes a bin; the length of the range of such values; each item's size; for each value in that
range, the position of its load or -1.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit, get_bit_mask
from csp_backend.backends.native.engine.compiling import inlined, slice_from
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    get_value,
    keep_literals,
    keep_range,
    remove_bits,
)
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_scope,
    get_scratch_array,
    unpack_three,
)
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel


@inlined
def _get_bin(engine: PropagatorFields, parameters: Integers, item: int, literal: int) -> int:
    n_items, first_value, n_values = unpack_three(parameters, 0)
    bins = slice_from(parameters, 3 + n_items)
    index = get_value(engine, item, literal) - first_value
    return bins[index] if 0 <= index < n_values else -1


@kernel
def propagate_bin_loads(engine: PropagatorFields, propagator: int) -> bool:
    items, parameters = get_scope(engine, propagator), get_parameters(engine, propagator)
    n_items, item_sizes = parameters[0], slice_from(parameters, 3)
    loads, n_bins = slice_from(items, n_items), get_arity(engine, propagator) - n_items
    required, possible = get_scratch_array(engine, 0, n_bins), get_scratch_array(engine, 1, n_bins)
    for bin_index in range(n_bins):
        required[bin_index] = possible[bin_index] = 0
    max_unpacked_size = 0
    for position in range(n_items):
        item, size = items[position], item_sizes[position]
        packed_size = size if engine.sizes[item] == 1 else 0
        max_unpacked_size = max(max_unpacked_size, size - packed_size)
        engine.work += 3 + 2 * engine.sizes[item]
        for cell in range(engine.low_cells[item], engine.high_cells[item] + 1):
            word = engine.cells[cell]
            while word:
                bin_index = _get_bin(engine, parameters, item, (cell << 6) + find_lowest_bit(word))
                word &= word - 1
                if bin_index >= 0:
                    required[bin_index] += packed_size
                    possible[bin_index] += size
    max_increases, max_decreases, min_slack = required, possible, INFINITY  # reusing the memory
    engine.work += 8 * n_bins
    for bin_index in range(n_bins):
        load, low, high = loads[bin_index], required[bin_index], possible[bin_index]
        if not keep_range(engine, load, low, high):
            return False
        increase, decrease = get_max(engine, load) - low, high - get_min(engine, load)
        max_increases[bin_index], max_decreases[bin_index] = increase, decrease
        if high > low:
            min_slack = min(min_slack, min(increase, decrease))
    for position in range(n_items if max_unpacked_size > min_slack else 0):
        item, size = items[position], item_sizes[position]
        if engine.sizes[item] == 1 or size <= min_slack:
            continue
        engine.work += 2 * engine.sizes[item]
        for cell in range(engine.low_cells[item], engine.high_cells[item] + 1):
            word, unsupported = engine.cells[cell], 0
            while word:
                literal = (cell << 6) + find_lowest_bit(word)
                word &= word - 1
                bin_index = _get_bin(engine, parameters, item, literal)
                if bin_index >= 0 and size > max_increases[bin_index]:
                    unsupported |= get_bit_mask(literal)
                is_needed = bin_index >= 0 and size > max_decreases[bin_index]
                if is_needed and not keep_literals(engine, item, literal, literal):
                    return False
            if not remove_bits(engine, cell, unsupported):
                return False
    return True
