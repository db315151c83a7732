"""The regular and mdd constraints: the values form a word that an automaton accepts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from csp_backend.errors import ModelError
from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import Terms, get_variable_indices
from csp_backend.modelling.limits import MAX_STATE_SLOTS, check_limit, check_timeout
from csp_backend.modelling.problem import Constraint, Domain, Formatter
from csp_backend.modelling.terms import variable

#: `unfold_layers` returns None once it has examined, or has produced, this many transitions.
MAX_EXAMINED_TRANSITIONS, MAX_UNFOLDED_TRANSITIONS = 200_000, 2_000_000


@dataclass(frozen=True, eq=False)
class Automaton(Constraint):
    """Some path of `transitions`, each (state, value, next state), spells the scope's values."""

    scope: tuple[int, ...]
    transitions: tuple[tuple[int, int, int], ...]
    start: int
    finals: tuple[int, ...]

    @property
    def n_extra_terms(self) -> int:
        return len(self.scope) + len(self.transitions)

    def __post_init__(self) -> None:
        if len(self.scope) * 2 * (len(self.transitions) + len(self.finals)) > MAX_STATE_SLOTS:
            slots = len(self.scope) * self.count_states()
            check_limit(slots, MAX_STATE_SLOTS, "an automaton's states times its variables")

    def count_states(self) -> int:
        return 1 + max(
            self.start,
            *self.finals,
            *[max(source, target) for source, _, target in self.transitions],
            0,
        )

    def get_variable_indices(self) -> Sequence[int]:
        return self.scope

    def index_transitions(self) -> defaultdict[int, list[tuple[int, int]]]:
        transitions_by_state = defaultdict(list)
        for state, value, target in self.transitions:
            transitions_by_state[state].append((value, target))
        return transitions_by_state

    def is_satisfied(self, assignment: Assignment) -> bool:
        transitions_by_state, states = self.index_transitions(), {self.start}
        for index in self.scope:
            states = {
                successor
                for state in states
                for value, successor in transitions_by_state[state]
                if value == assignment.value_list[index]
            }
        return not states.isdisjoint(self.finals)

    def unfold_layers(self, domains: Sequence[Domain]) -> list[tuple[bytes, Any]] | None:
        """Determinise by subset construction, with one layer for each of `domains`.

        A layer is its packed (state, value, next state) rows and the subsets that it reaches.
        Returns None if the layers exceed the size limits.
        """
        transitions_by_state, layer_cache, layers = self.index_transitions(), {}, []
        states: tuple[tuple[int, ...], ...] = ((self.start,),)
        n_examined = n_steps = 0
        for domain in domains:
            if (states, id(domain)) not in layer_cache:
                check_timeout()
                values = domain if isinstance(domain, range) else set(domain)
                steps = []
                for state_id, subset in enumerate(states):
                    successors_by_value = defaultdict(set)
                    for value, target in (
                        move for state in subset for move in transitions_by_state[state]
                    ):
                        n_examined += 1
                        if value in values:
                            successors_by_value[value].add(target)
                    steps += [
                        (state_id, value, tuple(sorted(successor)))
                        for value, successor in successors_by_value.items()
                    ]
                    if n_examined > MAX_EXAMINED_TRANSITIONS:
                        return None
                state_ids = {
                    successor: state_id
                    for state_id, successor in enumerate(sorted({step[2] for step in steps}))
                }
                table = np.array(
                    [(source, value, state_ids[target]) for source, value, target in steps],
                    np.int64,
                )
                layer_cache[states, id(domain)] = table.tobytes(), tuple(state_ids)
            layers.append(layer_cache[states, id(domain)])
            n_steps, states = n_steps + len(layers[-1][0]) // 24, layers[-1][1]
            if n_steps > MAX_UNFOLDED_TRANSITIONS:
                return None
        return layers

    def format_with(self, format_value: Formatter) -> str:
        scope = format_value([*map(variable, self.scope)])
        return f"regular({scope}, {len(self.transitions)} transitions)"


def create_automaton(
    terms: Terms,
    transitions: Iterable[tuple[Hashable, int, Hashable]],
    start: Hashable,
    finals: Iterable[Hashable],
) -> Automaton:
    """Create an `Automaton` from states that are any hashable values."""
    states = {start: 0}

    def get_state_id(state: Hashable) -> int:
        return states.setdefault(state, len(states))

    numbered = tuple(
        (get_state_id(state), value, get_state_id(target)) for state, value, target in transitions
    )
    return Automaton(get_variable_indices(terms), numbered, 0, tuple(map(get_state_id, finals)))


def create_mdd(terms: Terms, transitions: Sequence[tuple[Hashable, int, Hashable]]) -> Automaton:
    sources, targets = ({arc[end] for arc in transitions} for end in (0, 2))
    if len(sources - targets) != 1 or len(targets - sources) != 1:
        raise ModelError("a decision diagram needs exactly one root and one terminal node")
    return create_automaton(terms, transitions, (sources - targets).pop(), targets - sources)
