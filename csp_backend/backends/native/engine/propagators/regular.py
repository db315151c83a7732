"""The regular constraint (Pesant, 2004), for an automaton too large to unfold into tables.

The first run, at the root, covers the whole word and stores each layer's states that lie on an
accepting path. Later runs start at the end of the fixed prefix and have a bounded lookahead.

Parameters: a trailed cell that holds the prefix length plus one, or 0 before the first run; the
number of words in a set of states; the handle of the sets, two per layer (the root's and the
current one); the handle of the arcs, each a value and a target state; each state's first arc.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit, get_bit_mask
from csp_backend.backends.native.engine.compiling import inlined, jit, slice_from
from csp_backend.backends.native.engine.domains import (
    count_cells,
    find_literal,
    remove_bits,
    write_cell,
)
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_constants,
    get_parameters,
    get_persistent_array,
    get_scope,
    unpack_two,
)
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel

#: The approximate number of arcs that a run follows beyond the fixed prefix.
LOOKAHEAD_ARCS = 20_000
ROOT_STATES, CURRENT_STATES = 0, 1


@inlined
def _get_states(engine: PropagatorFields, parameters: Integers, layer: int, which: int) -> Integers:
    n_words, handle = unpack_two(parameters, 1)
    return get_persistent_array(engine, handle + (2 * layer + which) * n_words)


@jit
def _follow_arcs(
    engine: PropagatorFields, parameters: Integers, variable: int, layer: int, is_backward: bool
) -> int:
    """Visit the arcs of one layer, and return their number.

    The forward pass computes the next layer's states. The backward pass removes the states without
    a successor, and stores the supported values of `variable` in `scratch`.
    """
    prefix_cell, n_words = unpack_two(parameters, 0)
    arcs, arc_starts = get_constants(engine, parameters[3]), slice_from(parameters, 4)
    states, supported = _get_states(engine, parameters, layer, CURRENT_STATES), engine.scratch
    next_states = _get_states(engine, parameters, layer + 1, CURRENT_STATES)
    allowed = (
        next_states if is_backward else _get_states(engine, parameters, layer + 1, ROOT_STATES)
    )
    for index in range(count_cells(engine, variable) if is_backward else 0):
        supported[index] = 0
    for index in range(0 if is_backward else n_words):
        next_states[index] = 0
    n_arcs = n_words
    for index in range(n_words):
        word = states[index]
        while word:
            state, has_successor = (index << 6) + find_lowest_bit(word), False
            word &= word - 1
            for arc in range(arc_starts[state], arc_starts[state + 1]):
                value, target = unpack_two(arcs, 2 * arc)
                n_arcs += 1
                if allowed[target >> 6] & get_bit_mask(target):
                    literal = find_literal(engine, variable, value)
                    if literal >= 0 and is_backward:
                        supported[(literal >> 6) - engine.cell_starts[variable]] |= get_bit_mask(
                            literal
                        )
                        has_successor = True
                    elif literal >= 0:
                        next_states[target >> 6] |= get_bit_mask(target)
            if is_backward and not has_successor and layer >= engine.cells[prefix_cell]:
                states[index] &= ~get_bit_mask(state)
    engine.work += 4 * n_arcs
    return n_arcs


@kernel
def propagate_regular(engine: PropagatorFields, propagator: int) -> bool:
    scope, n_layers = get_scope(engine, propagator), get_arity(engine, propagator)
    parameters, supported = get_parameters(engine, propagator), engine.scratch
    prefix_cell, n_words = unpack_two(parameters, 0)
    is_first_run = engine.cells[prefix_cell] == 0
    first_layer = prefix_length = end_layer = max(engine.cells[prefix_cell] - 1, 0)
    n_arcs = 0
    while end_layer < n_layers and (is_first_run or n_arcs < LOOKAHEAD_ARCS):
        n_followed = _follow_arcs(engine, parameters, scope[end_layer], end_layer, False)
        if prefix_length == end_layer and engine.sizes[scope[end_layer]] == 1:
            prefix_length += 1
        else:
            n_arcs += n_followed
        end_layer += 1
    for layer in range(end_layer - 1, first_layer - 1, -1):
        variable = scope[layer]
        _follow_arcs(engine, parameters, variable, layer, True)
        for index in range(count_cells(engine, variable)):
            if not remove_bits(engine, engine.cell_starts[variable] + index, ~supported[index]):
                return False
    for layer in range(n_layers if is_first_run else 0):
        root_states = _get_states(engine, parameters, layer, ROOT_STATES)
        for index in range(n_words):
            root_states[index] = _get_states(engine, parameters, layer, CURRENT_STATES)[index]
    write_cell(engine, prefix_cell, prefix_length + 1)
    return True
