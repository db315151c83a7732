"""Merge thousands of ``term <= variable`` on one variable, as on a makespan, into one maximum.

Otherwise each change to that variable would run a propagator for every term.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from csp_backend.backends.native.lowering.sums import MAX_FLAT_TERMS
from csp_backend.constraints.intension import Intension
from csp_backend.modelling.problem import Constraint
from csp_backend.modelling.terms import Term, apply_to_scope, variable


def _match_upper_bound(constraint: Constraint) -> tuple[Intension, Term, int] | None:
    """Match a group of ``term <= variable``, and return it, the term and the variable's column."""
    if isinstance(constraint, Intension) and constraint.scopes.shape[1] > 1:
        match constraint.term:
            case ("le", term, ("var", column)) | ("ge", ("var", column), term):
                return constraint, term, column
    return None


def merge_upper_bounds(constraints: Sequence[Constraint], n_variables: int) -> Sequence[Constraint]:
    if n_variables <= MAX_FLAT_TERMS:
        return constraints
    matches = list(filter(None, map(_match_upper_bound, constraints)))
    bounds = [group.scopes[:, column] for group, _, column in matches]
    is_merged = np.bincount(np.concatenate([np.empty(0, np.int64), *bounds])) > MAX_FLAT_TERMS
    terms_by_bound: dict[int, list[Term]] = defaultdict(list)
    remainders: dict[Constraint, list[Intension]] = {}
    for (group, term, column), group_bounds in zip(matches, bounds, strict=True):
        if (is_merged_row := is_merged[group_bounds]).any():
            for scope in group.scopes[is_merged_row].tolist():
                terms_by_bound[scope[column]].append(apply_to_scope(term, scope))
            remaining_scopes = group.scopes[~is_merged_row]
            remainders[group] = [group.with_scopes(remaining_scopes)][: len(remaining_scopes)]
    # ``max(terms) <= bound`` would be lowered as a constraint on each term again.
    maxima = [
        Intension.from_term(("le", ("sub", ("max", *terms), variable(bound)), 0))
        for bound, terms in terms_by_bound.items()
    ]
    return [part for each in constraints for part in remainders.get(each, [each])] + maxima
