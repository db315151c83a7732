"""The value precedence constraint: values first occur in a given order."""

from collections.abc import Sequence

from csp_backend.constraints.automaton import Automaton, create_automaton
from csp_backend.errors import ModelError
from csp_backend.modelling.formulas import Terms, collect_domain_values
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.problem import Domain


def create_precedence_automaton(
    terms: Terms, values: Sequence[int], covered: bool, domains: Sequence[Domain]
) -> Automaton:
    """Create an automaton whose state is the number of `values` that have occurred."""
    ranks = {value: rank for rank, value in enumerate(values)}
    if len(ranks) < len(values):
        raise ModelError("the values of a precedence repeat")
    alphabet = collect_domain_values(terms, domains)
    states = range(len(values) + 1)
    check_term_count(len(states) * len(alphabet))
    transitions = [
        (n_seen, value, n_seen + (ranks.get(value) == n_seen))
        for n_seen in states
        for value in alphabet
        if ranks.get(value, 0) <= n_seen
    ]
    return create_automaton(terms, transitions, 0, states[-1:] if covered else states)
