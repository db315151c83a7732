"""Bitwise arc consistency on binary constraints, towards all neighbours of a variable at once.

An *arc word* is one 64-bit cell of a neighbour's domain. Each value of a variable has a row with
one conflict mask per arc word. The AND of the rows of the remaining values is the set of
unsupported neighbour values. This vectorises, whereas arc-by-arc revision mispredicts branches.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit, get_bit_mask, popcount
from csp_backend.backends.native.engine.compiling import inlined, jit
from csp_backend.backends.native.engine.domains import (
    DomainFields,
    count_cells,
    find_literal,
    get_value,
    remove_bits,
)
from csp_backend.modelling.problem import STAR, Integers
from hh_core.compiling import kernel


class BinaryFields(DomainFields):
    # Each variable's arc words, sorted so that those most likely to be pruned come first.
    arc_word_starts: Integers
    arc_word_cells: Integers
    arc_word_factors: Integers
    row_starts: Integers
    rows: Integers  # per variable: the active arc word count by domain size; then the rows


@jit
def get_row_start(engine: BinaryFields, variable: int, literal: int) -> int:
    n_arc_words = engine.arc_word_starts[variable + 1] - engine.arc_word_starts[variable]
    position = literal - (engine.cell_starts[variable] << 6)
    return engine.row_starts[variable] + engine.literal_counts[variable] + position * n_arc_words


@inlined
def revise_neighbours(engine: BinaryFields, variable: int) -> bool:
    first_arc_word = engine.arc_word_starts[variable]
    n_arc_words = engine.arc_word_starts[variable + 1] - first_arc_word
    size = engine.sizes[variable]
    n_active = engine.rows[engine.row_starts[variable] + size - 1] if n_arc_words else 0
    if n_active == 0:
        return True
    engine.work += 2 * n_active + size * (4 + (n_active >> 2))

    unsupported = engine.scratch
    for arc_word in range(n_active):
        unsupported[arc_word] = -1
    for cell in range(engine.low_cells[variable], engine.high_cells[variable] + 1):
        word, first_row = engine.cells[cell], get_row_start(engine, variable, cell << 6)
        while word:
            row = first_row + find_lowest_bit(word) * n_arc_words
            word &= word - 1
            for arc_word in range(n_active):
                unsupported[arc_word] &= engine.rows[row + arc_word]

    # Collect the arc words to prune before pruning any, which needs no branches.
    end = n_active
    for arc_word in range(n_active):
        engine.scratch[end] = arc_word
        end += (
            engine.cells[engine.arc_word_cells[first_arc_word + arc_word]] & unsupported[arc_word]
            != 0
        )
    for index in range(n_active, end):
        arc_word = engine.scratch[index]
        if not remove_bits(
            engine, engine.arc_word_cells[first_arc_word + arc_word], unsupported[arc_word]
        ):
            engine.failed_factor = engine.arc_word_factors[first_arc_word + arc_word]
            return False
    return True


@kernel
def fill_conflict_matrices(
    engine: BinaryFields, relations: Integers, tuples: Integers, matrices: Integers
) -> None:
    """Fill in the conflict bit matrices of binary tables.

    A row of `relations` holds two variables, the matrix's start, the start and end of its tuples,
    and whether the tuples are supports.
    """
    for index in range(len(relations)):
        left, right, start = relations[index, 0], relations[index, 1], relations[index, 2]
        stride = count_cells(engine, right)
        left_base, right_base = engine.cell_starts[left] << 6, engine.cell_starts[right] << 6
        for row in range(relations[index, 3], relations[index, 4]):
            left_value, right_value = tuples[row, 0], tuples[row, 1]
            first = 0 if left_value == STAR else find_literal(engine, left, left_value) - left_base
            column = (
                0 if right_value == STAR else find_literal(engine, right, right_value) - right_base
            )
            if first < 0 or column < 0:
                continue
            for position in range(
                first, engine.literal_counts[left] if left_value == STAR else first + 1
            ):
                if right_value == STAR:
                    for cell in range(stride):
                        matrices[start + position * stride + cell] = -1
                else:
                    matrices[start + position * stride + (column >> 6)] |= get_bit_mask(column)
        if relations[index, 5]:
            for cell in range(start, start + engine.literal_counts[left] * stride):
                matrices[cell] = ~matrices[cell]


@kernel
def transpose_matrices(
    engine: BinaryFields, relations: Integers, matrices: Integers, max_conflicts: Integers
) -> None:
    """Write each matrix's transpose after it, and compute its conflict count in each direction.

    A row of `relations` starts as in `fill_conflict_matrices`. Columns 0 and 1 of `max_conflicts`
    receive the largest number of a variable's values that conflict with one value of the other
    variable. While its domain is larger than that, it prunes nothing. Column 2 is 1 if the two may
    be equal.
    """
    for index in range(len(relations)):
        left, right, start = relations[index, 0], relations[index, 1], relations[index, 2]
        left_cells, right_cells = count_cells(engine, left), count_cells(engine, right)
        transposed = start + engine.literal_counts[left] * right_cells
        for row in range(engine.literal_counts[left]):
            if engine.cells[engine.cell_starts[left] + (row >> 6)] & get_bit_mask(row) == 0:
                continue
            value = get_value(engine, left, (engine.cell_starts[left] << 6) + row)
            equal_column = find_literal(engine, right, value) - (engine.cell_starts[right] << 6)
            if (
                equal_column >= 0
                and matrices[start + row * right_cells + (equal_column >> 6)]
                & get_bit_mask(equal_column)
                == 0
            ):
                max_conflicts[index, 2] = 1
            n_conflicts = 0
            for cell in range(right_cells):
                word = matrices[start + row * right_cells + cell]
                word &= engine.cells[engine.cell_starts[right] + cell]
                n_conflicts += popcount(word)
                while word:
                    column = (cell << 6) + find_lowest_bit(word)
                    word &= word - 1
                    matrices[transposed + column * left_cells + (row >> 6)] |= get_bit_mask(row)
            max_conflicts[index, 1] = max(max_conflicts[index, 1], n_conflicts)
        for column in range(engine.literal_counts[right]):
            n_conflicts = 0
            for cell in range(left_cells):
                n_conflicts += popcount(matrices[transposed + column * left_cells + cell])
            max_conflicts[index, 0] = max(max_conflicts[index, 0], n_conflicts)


@kernel
def fill_arc_words(engine: BinaryFields, arcs: Integers, matrices: Integers) -> None:
    """Copy matrices into rows. An arc is (source, target, matrix, max conflicts, factor)."""
    arc_word = 0
    for index in range(len(arcs)):
        variable, neighbour, matrix = arcs[index, 0], arcs[index, 1], arcs[index, 2]
        stride = count_cells(engine, neighbour)
        n_arc_words = engine.arc_word_starts[variable + 1] - engine.arc_word_starts[variable]
        for cell in range(stride):
            engine.arc_word_cells[arc_word] = engine.cell_starts[neighbour] + cell
            engine.arc_word_factors[arc_word] = arcs[index, 4]
            row = get_row_start(engine, variable, engine.cell_starts[variable] << 6) + arc_word
            row -= engine.arc_word_starts[variable]
            for position in range(engine.literal_counts[variable]):
                engine.rows[row + position * n_arc_words] = matrices[
                    matrix + position * stride + cell
                ]
            arc_word += 1
        for size in range(arcs[index, 3]):
            engine.rows[engine.row_starts[variable] + size] += stride
