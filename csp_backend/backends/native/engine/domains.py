"""Read, prune and restore domains. A pruning function returns False on a domain wipeout.

A domain is a bitset in consecutive 64-bit *cells*. A *literal* is a bit index over all cells, so
it identifies a variable and a value. A *wide* variable is an interval without literals: its two
cells hold its bounds. Functions that take values, not literals, accept every variable.
"""

import numpy as np

from csp_backend.backends.native.engine.bits import (
    find_highest_bit,
    find_lowest_bit,
    get_bit_mask,
    popcount,
)
from csp_backend.backends.native.engine.compiling import inlined, jit
from csp_backend.backends.native.engine.memory import INFINITY, EngineStruct, create_queue
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy

#: By propagation level, the largest remaining domain size whose change is propagated.
PROPAGATION_THRESHOLDS = {"fc": 1, "partial": 3}


class DomainFields(EngineStruct):
    # The model's variables come first. Each auxiliary variable is a function of earlier ones.
    n_model_variables: int
    objective: int  # a wide auxiliary variable to minimise, or -1
    n_domain_cells: int  # followed by an entailment flag per propagator, then propagator cells
    n_cells: int
    cell_starts: Integers
    cell_variables: Integers  # the variable of each domain cell
    is_wide: Integers
    literal_counts: Integers  # the number of literals of each variable
    is_sparse: Integers  # if 0, a literal's value is literal + shift; if 1, values[literal + shift]
    value_offsets: Integers
    values: Integers

    # The current domains, and the trail that restores them.
    cells: Integers
    sizes: Integers
    low_cells: Integers  # each variable's first and last non-empty cells
    high_cells: Integers
    depth: int
    base_depth: int  # the levels that define a neighbourhood: see `fixing`
    stamp: int  # a timestamp per branch; a cell is trailed at most once per stamp
    stamps: Integers
    trail: Integers  # pairs of a cell index and its previous word
    trail_top: int
    trail_capacity: int
    processed_trail_top: int  # the end of the entries that the ordering statistics include
    block_bits: int  # log2 of the size of the blocks whose best variable is cached
    stale_blocks: Integers

    # A ring buffer of the variables whose changes are not yet propagated.
    propagation_threshold: int  # a change is queued only if at most this many values remain
    variable_queue: Integers
    is_queued: Integers
    variable_queue_mask: int
    variable_queue_head: int
    variable_queue_tail: int

    # The last failure: its factor, and the variable whose domain was wiped out.
    failed_factor: int
    wipeout_variable: int

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        for name in "cells", "sizes", "low_cells", "high_cells":
            setattr(self, name, getattr(self, name).copy())
        self.stamps = np.zeros(self.n_cells, np.int64)
        self.trail_capacity = 8 * self.n_cells + 2
        self.trail = np.empty(self.trail_capacity, np.int64)
        self.block_bits = 8 if self.n_model_variables < 2**16 else 9
        self.stale_blocks = np.zeros((len(self.sizes) >> self.block_bits) + 1, np.int64)
        self.propagation_threshold = PROPAGATION_THRESHOLDS.get(strategy.propagation, INFINITY)
        pending = (self.sizes <= self.propagation_threshold).nonzero()[0]
        self.variable_queue, self.is_queued, self.variable_queue_mask, self.variable_queue_tail = (
            create_queue(pending, len(self.sizes))
        )


@jit
def has_literal(engine: DomainFields, literal: int) -> bool:
    return engine.cells[literal >> 6] & get_bit_mask(literal) != 0


@jit
def get_first_literal(engine: DomainFields, variable: int) -> int:
    cell = engine.low_cells[variable]
    return (cell << 6) + find_lowest_bit(engine.cells[cell])


@jit
def get_last_literal(engine: DomainFields, variable: int) -> int:
    cell = engine.high_cells[variable]
    return (cell << 6) + find_highest_bit(engine.cells[cell])


@jit
def get_value(engine: DomainFields, variable: int, literal: int) -> int:
    shifted = literal + engine.value_offsets[variable]
    return engine.values[shifted] if engine.is_sparse[variable] else shifted


@jit
def bisect_literal(engine: DomainFields, variable: int, value: int) -> int:
    """Return the first literal, pruned or not, with at least `value`; or one past the last."""
    low = engine.cell_starts[variable] << 6
    high = low + engine.literal_counts[variable]
    shift = engine.value_offsets[variable]
    if not engine.is_sparse[variable]:
        literal = value - shift
        return low if literal < low else high if literal > high else literal
    while low < high:
        middle = (low + high) >> 1
        if engine.values[middle + shift] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def find_literal(engine: DomainFields, variable: int, value: int) -> int:
    """Return the literal of `value` if it is in the current domain, or -1."""
    literal = bisect_literal(engine, variable, value)
    if literal == (engine.cell_starts[variable] << 6) + engine.literal_counts[variable]:
        return -1
    return (
        literal
        if get_value(engine, variable, literal) == value and has_literal(engine, literal)
        else -1
    )


@jit
def get_value_mask(engine: DomainFields, variable: int, value: int) -> int:
    """Return the mask of the 64 values from `value` that a non-sparse variable's domain has."""
    literal = value - engine.value_offsets[variable]
    cell, shift = literal >> 6, literal & 63
    word = 0
    if engine.low_cells[variable] <= cell <= engine.high_cells[variable]:
        word = (engine.cells[cell] >> shift) & (get_bit_mask(63 - shift) * 2 - 1)
    if shift and engine.low_cells[variable] <= cell + 1 <= engine.high_cells[variable]:
        word |= engine.cells[cell + 1] << (64 - shift)
    return word


@jit
def get_common_bits(engine: DomainFields, cell: int, other: int, offset: int) -> int:
    """Return the bits of `cell` whose values plus `offset` are in the domain of `other`."""
    variable, word = engine.cell_variables[cell], engine.cells[cell]
    if not (engine.is_sparse[variable] or engine.is_sparse[other]):
        return word & get_value_mask(
            engine, other, (cell << 6) + engine.value_offsets[variable] + offset
        )
    common = 0
    while word:
        literal = (cell << 6) + find_lowest_bit(word)
        word &= word - 1
        engine.work += 20
        if find_literal(engine, other, get_value(engine, variable, literal) + offset) >= 0:
            common |= get_bit_mask(literal)
    return common


@jit
def write_cell(engine: DomainFields, cell: int, word: int) -> None:
    """Write a cell, and trail its previous word for backtracking."""
    top, stamp = engine.trail_top, engine.stamp
    engine.trail[top] = cell
    engine.trail[top + 1] = engine.cells[cell]
    engine.trail_top = top + 2 * (engine.stamps[cell] != stamp)  # branch-free
    engine.stamps[cell] = stamp
    engine.cells[cell] = word


@inlined
def _record_change(engine: DomainFields, variable: int, size: int) -> None:
    engine.sizes[variable] = size
    is_new = (size <= engine.propagation_threshold) & (engine.is_queued[variable] == 0)
    engine.variable_queue[engine.variable_queue_tail & engine.variable_queue_mask] = variable
    engine.variable_queue_tail += is_new
    engine.is_queued[variable] += is_new
    engine.work += 10


@jit
def requeue_variable(engine: DomainFields, variable: int) -> None:
    """Propagate a variable again, although it has not changed."""
    _record_change(engine, variable, engine.sizes[variable])


@inlined
def remove_bits(engine: DomainFields, cell: int, bits: int) -> bool:
    word = engine.cells[cell]
    bits &= word
    if bits == 0:
        return True
    variable = engine.cell_variables[cell]
    size = engine.sizes[variable] - popcount(bits)
    if size == 0:
        engine.wipeout_variable = variable
        return False
    write_cell(engine, cell, word ^ bits)
    if word == bits:
        while engine.cells[engine.low_cells[variable]] == 0:
            engine.low_cells[variable] += 1
        while engine.cells[engine.high_cells[variable]] == 0:
            engine.high_cells[variable] -= 1
    _record_change(engine, variable, size)
    return True


@inlined
def remove_literal(engine: DomainFields, literal: int) -> bool:
    return remove_bits(engine, literal >> 6, get_bit_mask(literal))


@jit
def keep_literals(engine: DomainFields, variable: int, low: int, high: int) -> bool:
    """Keep the literals from `low` to `high` inclusive."""
    cell = engine.low_cells[variable]
    while cell <= engine.high_cells[variable]:
        kept = 0 if cell < low >> 6 or cell > high >> 6 else -1
        if cell == low >> 6:
            kept &= -get_bit_mask(low)
        if cell == high >> 6:
            kept &= get_bit_mask(high) * 2 - 1
        if not remove_bits(engine, cell, ~kept):
            return False
        cell = high >> 6 if low >> 6 <= cell < high >> 6 else cell + 1
        engine.work += 3
    return True


@inlined
def get_min(engine: DomainFields, variable: int) -> int:
    if engine.is_wide[variable]:
        return engine.cells[engine.low_cells[variable]]
    return get_value(engine, variable, get_first_literal(engine, variable))


@inlined
def get_max(engine: DomainFields, variable: int) -> int:
    if engine.is_wide[variable]:
        return engine.cells[engine.high_cells[variable]]
    return get_value(engine, variable, get_last_literal(engine, variable))


@jit
def has_value(engine: DomainFields, variable: int, value: int) -> bool:
    if engine.is_wide[variable]:
        return get_min(engine, variable) <= value <= get_max(engine, variable)
    return find_literal(engine, variable, value) >= 0


@jit
def keep_range(engine: DomainFields, variable: int, low: int, high: int) -> bool:
    """Keep the values from `low` to `high` inclusive."""
    minimum, maximum = get_min(engine, variable), get_max(engine, variable)
    if low <= minimum and maximum <= high:
        return True
    low, high = max(low, minimum), min(high, maximum)
    if low > high:
        engine.wipeout_variable = variable
        return False
    if not engine.is_wide[variable]:
        first = bisect_literal(engine, variable, low)
        end = bisect_literal(engine, variable, high + 1)
        return keep_literals(engine, variable, first, end - 1)
    if low > minimum:
        write_cell(engine, engine.low_cells[variable], low)
    if high < maximum:
        write_cell(engine, engine.high_cells[variable], high)
    _record_change(engine, variable, high - low + 1)
    return True


@inlined
def keep_at_least(engine: DomainFields, variable: int, value: int) -> bool:
    return value <= get_min(engine, variable) or keep_range(engine, variable, value, INFINITY)


@inlined
def keep_at_most(engine: DomainFields, variable: int, value: int) -> bool:
    return value >= get_max(engine, variable) or keep_range(engine, variable, -INFINITY, value)


@jit
def remove_value(engine: DomainFields, variable: int, value: int) -> bool:
    """Remove a value. For a wide variable this has an effect only at a bound."""
    if not engine.is_wide[variable]:
        literal = find_literal(engine, variable, value)
        return literal < 0 or remove_literal(engine, literal)
    low, high = get_min(engine, variable), get_max(engine, variable)
    return keep_range(engine, variable, low + (value == low), high - (value == high))


@jit
def undo_trail(engine: DomainFields, mark: int) -> None:
    """Restore every cell that was written since the trail had length `mark`."""
    top = engine.trail_top
    engine.work += 2 * (top - mark)
    while top > mark:
        top -= 2
        cell, word = engine.trail[top], engine.trail[top + 1]
        if cell < engine.n_domain_cells:
            variable = engine.cell_variables[cell]
            if engine.is_wide[variable]:
                engine.sizes[variable] += abs(word - engine.cells[cell])
            else:
                engine.sizes[variable] += popcount(word ^ engine.cells[cell])
                low, high = engine.low_cells[variable], engine.high_cells[variable]
                engine.low_cells[variable] = cell if cell < low else low
                engine.high_cells[variable] = cell if cell > high else high
            engine.stale_blocks[variable >> engine.block_bits] = 1
        engine.cells[cell] = word
    engine.trail_top = engine.processed_trail_top = mark


@jit
def count_cells(engine: DomainFields, variable: int) -> int:
    return engine.cell_starts[variable + 1] - engine.cell_starts[variable]
