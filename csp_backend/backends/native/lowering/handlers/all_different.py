"""Lowering of `AllDifferent`."""

import math
from collections import Counter
from collections.abc import Sequence

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.layouts import DomainLayout
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.modelling.problem import CSP
from csp_backend.modelling.terms import match_offset_variable


def prepare_domains(constraint: AllDifferent, lowering: LoweringContext) -> None:
    lowering.request_bitsets(constraint.get_variable_indices())


def post_constraint(constraint: AllDifferent, lowering: LoweringContext) -> None:
    if not constraint.terms:
        return
    terms = [
        match_offset_variable(term) or (lowering.define_variable(term, needs_bitset=True), 0)
        for term in constraint.terms
    ]
    scope, offsets = zip(*terms, strict=True)
    is_pairwise = lowering.network.factor in lowering.pairwise_scopes
    has_bounds_only = any(layout.bounds_only for layout in lowering.relations.get_layouts(scope))
    parameters = (
        *offsets,
        is_pairwise,
        has_bounds_only,
        len(constraint.excepted),
        *constraint.excepted,
    )
    lowering.network.add_propagator("all_different", scope, parameters)
    if not constraint.excepted:
        lowering.network.is_infeasible |= len(set(terms)) < len(terms)
        lowering.all_different_scopes.append((scope, offsets))


def estimate_looseness(
    constraint: AllDifferent, csp: CSP, layouts: Sequence[DomainLayout]
) -> float:
    """Assume that each term is uniform on a domain of the most common size."""
    size = max(
        Counter(layout.size for layout in layouts).most_common(1)[0][0], len(constraint.terms)
    )
    return math.prod(1 - n_used / size for n_used in range(len(constraint.terms)))
