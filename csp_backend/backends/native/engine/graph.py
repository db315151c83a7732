"""The constraint graph: its incidence index, current tightness and clustering."""

import math

from csp_backend.backends.native.engine.binary import BinaryFields, get_row_start
from csp_backend.backends.native.engine.bits import find_lowest_bit, get_bit_mask, popcount
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import get_common_bits
from csp_backend.backends.native.engine.memory import Floats
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel

# Special values of `factor_arc_words`: a precomputed estimate, or a pair of an allDifferent.
ESTIMATED, ALL_DIFFERENT_PAIR = -1, -2


class GraphFields(BinaryFields):
    """Built on demand. A *factor* is a constraint as orderings and features count it."""

    n_factors: int
    factor_starts: Integers
    factor_variables: Integers
    incidence_starts: Integers
    incidences: Integers  # the factors of each variable
    factor_arc_words: Integers  # the first arc word from the first variable to the second
    factor_offsets: Integers  # of a pair from an allDifferent: first + offset != second
    tightness: Floats
    unfixed_counts: Integers  # by factor, the number of unfixed variables
    unfixed_sums: Integers  # the sum of their indices, which identifies the last one
    degrees: Integers


@kernel
def build_graph_index(engine: GraphFields) -> None:
    """Deduplicate each factor's variables, and build the incidence lists and degrees."""
    end = 0
    for factor in range(engine.n_factors):
        start = end
        for index in range(engine.factor_starts[factor], engine.factor_starts[factor + 1]):
            variable = engine.factor_variables[index]
            if engine.scratch[variable] != factor:
                engine.scratch[variable], engine.factor_variables[end] = factor, variable
                engine.incidence_starts[variable + 2] += 1
                engine.unfixed_sums[factor] += variable
                end += 1
        engine.factor_starts[factor], engine.unfixed_counts[factor] = start, end - start
        if end - start != 2:
            engine.factor_arc_words[factor] = ESTIMATED
    engine.factor_starts[engine.n_factors] = end

    # Counting sort: each start is stored one index late, and filling advances it into position.
    for variable in range(engine.n_model_variables):
        engine.incidence_starts[variable + 2] += engine.incidence_starts[variable + 1]
    for factor in range(engine.n_factors):
        for index in range(engine.factor_starts[factor], engine.factor_starts[factor + 1]):
            variable = engine.factor_variables[index]
            engine.incidences[engine.incidence_starts[variable + 1]] = factor
            engine.incidence_starts[variable + 1] += 1
            engine.degrees[variable] += engine.unfixed_counts[factor] > 1

    for arc_word in range(engine.arc_word_starts[engine.n_model_variables]):
        factor = engine.arc_word_factors[arc_word]
        if engine.unfixed_counts[factor] == 2:
            first = engine.factor_variables[engine.factor_starts[factor]]
            other = engine.unfixed_sums[factor] - first
            starts_at_first = (
                engine.arc_word_starts[first] <= arc_word < engine.arc_word_starts[first + 1]
            )
            if starts_at_first and engine.arc_word_cells[arc_word] == engine.cell_starts[other]:
                engine.factor_arc_words[factor] = arc_word


@jit
def compute_tightness(engine: GraphFields, factor: int) -> float:
    """Return the fraction of the tuples of the current domains that a factor forbids."""
    arc_word = engine.factor_arc_words[factor]
    if arc_word == ESTIMATED:
        return engine.tightness[factor]
    first = engine.factor_variables[engine.factor_starts[factor]]
    other = engine.factor_variables[engine.factor_starts[factor] + 1]
    arc_word -= engine.arc_word_starts[first] + engine.cell_starts[other]
    n_conflicts = 0
    for cell in range(engine.low_cells[first], engine.high_cells[first] + 1):
        if engine.factor_arc_words[factor] == ALL_DIFFERENT_PAIR:
            n_conflicts += popcount(
                get_common_bits(engine, cell, other, engine.factor_offsets[factor])
            )
            continue
        for other_cell in range(engine.low_cells[other], engine.high_cells[other] + 1):
            word = engine.cells[cell]
            engine.work += 2 * popcount(word)
            while word:
                row = get_row_start(engine, first, (cell << 6) + find_lowest_bit(word))
                word &= word - 1
                n_conflicts += popcount(
                    engine.rows[row + arc_word + other_cell] & engine.cells[other_cell]
                )
    engine.work += 25
    return n_conflicts / (engine.sizes[first] * engine.sizes[other])


@jit
def compute_information_loss(tightness: float) -> float:
    """Return ``-log2(1 - tightness)``, capped at 40: a factor's term in kappa."""
    return -math.log2(max(1.0 - tightness, 2.0**-40))


@kernel
def measure_factors(engine: GraphFields, tightness_values: Floats, losses: Floats) -> None:
    for factor in range(engine.n_factors):
        tightness_values[factor] = compute_tightness(engine, factor)
        losses[factor] = compute_information_loss(tightness_values[factor])


@kernel
def measure_graph(
    engine: GraphFields,
    included: Integers,
    sets: Integers,
    neighbour_counts: Integers,
    triangle_counts: Integers,
) -> None:
    """Count each included variable's included neighbours, and twice the edges among them.

    `sets` is workspace: the start of each neighbour set, one dense bitset, and then the sparse
    bitsets as pairs of a word index and a word.
    """
    dense_set = engine.n_model_variables + 1
    top = dense_set + (engine.n_model_variables >> 6) + 1
    for variable in range(engine.n_model_variables):
        sets[variable] = top
        end = engine.incidence_starts[variable + 1] if included[variable] else 0
        for index in range(engine.incidence_starts[variable], end):
            factor = engine.incidences[index]
            for member in range(engine.factor_starts[factor], engine.factor_starts[factor + 1]):
                other = engine.factor_variables[member]
                if other != variable and included[other]:
                    if sets[dense_set + (other >> 6)] == 0:
                        sets[top] = other >> 6
                        top += 2
                    sets[dense_set + (other >> 6)] |= get_bit_mask(other)
        for index in range(sets[variable], top, 2):
            sets[index + 1], sets[dense_set + sets[index]] = sets[dense_set + sets[index]], 0
            neighbour_counts[variable] += popcount(sets[index + 1])
    sets[engine.n_model_variables] = top

    for variable in range(engine.n_model_variables):
        for index in range(sets[variable], sets[variable + 1], 2):
            sets[dense_set + sets[index]] = sets[index + 1]
        count = 0
        for index in range(sets[variable], sets[variable + 1], 2):
            word = sets[index + 1]
            while word:
                other = (sets[index] << 6) + find_lowest_bit(word)
                word &= word - 1
                for other_index in range(sets[other], sets[other + 1], 2):
                    count += popcount(sets[other_index + 1] & sets[dense_set + sets[other_index]])
        triangle_counts[variable] = count
        for index in range(sets[variable], sets[variable + 1], 2):
            sets[dense_set + sets[index]] = 0
