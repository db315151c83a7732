"""Lowering of `Automaton`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.layouts import DomainLayout, pack_bits
from csp_backend.constraints.automaton import Automaton
from csp_backend.modelling.problem import CSP


def prepare_domains(constraint: Automaton, lowering: LoweringContext) -> None:
    alphabet = {value for _, value, _ in constraint.transitions}
    for index in constraint.scope:
        lowering.restrict_as_bitset(index, alphabet)


def post_constraint(constraint: Automaton, lowering: LoweringContext) -> None:
    network, alphabet = lowering.network, {value for _, value, _ in constraint.transitions}
    scope = [
        lowering.restrict_to_values(index, alphabet)
        if network.layouts[index].bounds_only
        else index
        for index in constraint.scope
    ]
    layers = constraint.unfold_layers([network.layouts[index].domain for index in scope])
    if layers is None:
        return _post_regular(constraint, lowering, scope)
    state_before = lowering.define_variable(0)
    for symbol_variable, (steps, subsets) in zip(scope, layers, strict=True):
        state_after = network.add_auxiliary(
            network.get_layout(range(len(subsets))), [symbol_variable]
        )
        lowering.post_tuples(
            steps,
            (state_before, symbol_variable, state_after),
            np.frombuffer(steps, np.int64).reshape(-1, 3),
        )
        state_before = state_after
    finals, states = set(constraint.finals), layers[-1][1] if layers else [(constraint.start,)]
    accepting = [state_id for state_id, subset in enumerate(states) if finals.intersection(subset)]
    network.restrict_domain(state_before, np.array(accepting, np.int64))


def _post_regular(constraint: Automaton, lowering: LoweringContext, scope: Sequence[int]) -> None:
    network, n_states = lowering.network, constraint.count_states()
    arcs = np.array(sorted(constraint.transitions), np.int64).reshape(-1, 3)
    n_words = (n_states + 63) // 64
    state_masks = np.full((len(scope) + 1, 2, n_words), -1)
    for mask_index, states in ((0, 1), [constraint.start]), ((-1, 0), constraint.finals):
        state_masks[mask_index] = np.frombuffer(
            pack_bits(np.isin(np.arange(n_states), states)), np.int64
        )
    parameters = (
        len(network.cells),
        n_words,
        len(network.persistent_memory),
        len(network.parameters),
    )
    network.cells.append(0)
    network.persistent_memory.frombytes(state_masks.tobytes())
    network.parameters.frombytes(arcs[:, 1:].tobytes())
    network.cell_references.append(len(network.parameters))
    starts = arcs[:, 0].searchsorted(np.arange(n_states + 1)).tolist()
    network.add_propagator("regular", scope, (*parameters, *starts), costly=True)


def estimate_looseness(constraint: Automaton, csp: CSP, layouts: Sequence[DomainLayout]) -> float:
    """Exact, unless a word has several paths."""
    transitions_by_state, probabilities = constraint.index_transitions(), {constraint.start: 1.0}
    for layout in layouts:
        next_probabilities: defaultdict[int, float] = defaultdict(float)
        for state, probability in probabilities.items():
            for value, target in transitions_by_state[state]:
                next_probabilities[target] += probability * (value in layout.domain) / layout.size
        probabilities = next_probabilities
    return min(sum(probabilities.get(state, 0.0) for state in set(constraint.finals)), 1.0)
