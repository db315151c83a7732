"""A table of supports, by Compact-Table (Demeulenaere et al., 2016).

Parameters: the number of words in a bitset of tuples; the first trailed cell; the handle of the
word order; for each variable, the handles of its support bitsets and of its residues. A variable
has one bitset per value, then one of the tuples in which it is a star. The trailed cells hold the
number of non-zero words, the bitset of valid tuples, and each domain as of the previous run.
"""

from typing import NamedTuple

from csp_backend.backends.native.engine.bits import find_lowest_bit, get_bit_mask, popcount
from csp_backend.backends.native.engine.compiling import jit, slice_from
from csp_backend.backends.native.engine.domains import count_cells, remove_bits, write_cell
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_constants,
    get_parameters,
    get_persistent_array,
    get_scope,
    mark_entailed,
    unpack_three,
    unpack_two,
)
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel


class ValidTuples(NamedTuple):
    """A reversible sparse bitset."""

    n_words: int
    count_cell: int  # holds the number of non-zero words
    first_cell: int
    order: Integers  # word indexes, non-zero ones first


@jit
def _update_table(
    engine: PropagatorFields,
    valid: ValidTuples,
    variable: int,
    supports: Integers,
    old_domain: int,
    n_removed: int,
) -> bool:
    """Invalidate the tuples that `variable` no longer allows. Return whether there were any."""
    n_active, order, mask = engine.cells[valid.count_cell], valid.order, engine.scratch
    is_incremental = 0 < n_removed < engine.sizes[variable]
    for rank in range(n_active):
        mask[rank] = 0
    for offset in range(count_cells(engine, variable)):
        word = engine.cells[engine.cell_starts[variable] + offset]
        word ^= engine.cells[old_domain + offset] if is_incremental else 0
        while word:
            tuples = slice_from(supports, ((offset << 6) + find_lowest_bit(word)) * valid.n_words)
            word &= word - 1
            engine.work += 4 + n_active
            for rank in range(n_active):
                mask[rank] |= tuples[order[rank]]
    starred = slice_from(supports, engine.literal_counts[variable] * valid.n_words)
    has_changed = False
    for rank in range(n_active - 1, -1, -1):
        index = order[rank]
        allowed = ~mask[rank] | starred[index] if is_incremental else mask[rank]
        word = engine.cells[valid.first_cell + index]
        if word & ~allowed:
            has_changed = True
            write_cell(engine, valid.first_cell + index, word & allowed)
            if word & allowed == 0:
                n_active -= 1
                order[rank], order[n_active] = order[n_active], index
    engine.work += 5 * engine.cells[valid.count_cell]
    write_cell(engine, valid.count_cell, n_active)
    return has_changed


@jit
def _find_unsupported(
    engine: PropagatorFields, valid: ValidTuples, word: int, supports: Integers, residues: Integers
) -> int:
    """Return the values in one word of a domain that are in no valid tuple."""
    unsupported, work = 0, 0
    while word:
        position = find_lowest_bit(word)
        word &= word - 1
        tuples = slice_from(supports, position * valid.n_words)
        index, rank = residues[position], 0
        while engine.cells[valid.first_cell + index] & tuples[index] == 0:
            if rank == engine.cells[valid.count_cell]:
                unsupported |= get_bit_mask(position)
                break
            index = valid.order[rank]
            rank += 1
        residues[position] = index
        work += 5 + 2 * rank
    engine.work += work
    return unsupported


@kernel
def propagate_compact_table(engine: PropagatorFields, propagator: int) -> bool:
    scope, arity = get_scope(engine, propagator), get_arity(engine, propagator)
    parameters = get_parameters(engine, propagator)
    n_words, count_cell, order = unpack_three(parameters, 0)
    valid = ValidTuples(n_words, count_cell, count_cell + 1, get_persistent_array(engine, order))
    handles, old_domain = slice_from(parameters, 3), valid.first_cell + n_words
    n_changed, last_changed = 0, -1
    for position in range(arity):
        variable = scope[position]
        first_cell, n_cells = engine.cell_starts[variable], count_cells(engine, variable)
        n_removed = -engine.sizes[variable]  # stays negative on the first run
        for offset in range(n_cells):
            n_removed += popcount(engine.cells[old_domain + offset])
        if n_removed:
            supports = get_constants(engine, handles[2 * position])
            has_changed = _update_table(engine, valid, variable, supports, old_domain, n_removed)
            if has_changed or n_removed < 0:
                n_changed, last_changed = n_changed + 1, position
            if engine.cells[count_cell] == 0:
                return False
            for offset in range(n_cells):
                write_cell(engine, old_domain + offset, engine.cells[first_cell + offset])
        old_domain += n_cells
        engine.work += 3 + n_cells
    if n_changed == 0:
        return True
    old_domain, n_unfixed = valid.first_cell + n_words, 0
    for position in range(arity):
        variable = scope[position]
        if engine.sizes[variable] > 1 and (n_changed > 1 or position != last_changed):
            support_handle, residue_handle = unpack_two(handles, 2 * position)
            for cell in range(engine.low_cells[variable], engine.high_cells[variable] + 1):
                offset = cell - engine.cell_starts[variable]
                supports = get_constants(engine, support_handle + (offset << 6) * n_words)
                residues = get_persistent_array(engine, residue_handle + (offset << 6))
                unsupported = _find_unsupported(
                    engine, valid, engine.cells[cell], supports, residues
                )
                if unsupported:
                    remove_bits(engine, cell, unsupported)  # cannot fail: some tuple is valid
                    write_cell(engine, old_domain + offset, engine.cells[cell])
        n_unfixed += engine.sizes[variable] > 1
        old_domain += count_cells(engine, variable)
    if n_unfixed <= 1:
        mark_entailed(engine, propagator)
    return True
