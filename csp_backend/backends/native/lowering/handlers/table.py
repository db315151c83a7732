"""Lowering of `Table`."""

from collections.abc import Sequence

import numpy as np

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.layouts import (
    DomainLayout,
    count_assignments,
    encode_valid_tuples,
)
from csp_backend.constraints.table import Table
from csp_backend.modelling.formulas import make_conjunction, make_disjunction
from csp_backend.modelling.limits import MAX_DOMAIN_SIZE
from csp_backend.modelling.problem import CSP, STAR
from csp_backend.modelling.terms import variable

#: A larger domain is reduced to the table's values before it gets a bitset.
_MAX_UNFILTERED_VALUES = 1024


def prepare_domains(constraint: Table, lowering: LoweringContext) -> None:
    for column, indices in zip(constraint.tuples.T, constraint.scopes.T, strict=True):
        lowering.request_bitsets(indices, MAX_DOMAIN_SIZE)
        large_variables = [
            index
            for index in set(indices.tolist())
            if len(lowering.csp.domains[index]) > _MAX_UNFILTERED_VALUES
        ]
        if large_variables and constraint.supports and STAR not in column:
            values = np.unique(column).tolist()
            for index in large_variables:
                lowering.restrict_as_bitset(index, values)


def post_constraint(constraint: Table, lowering: LoweringContext) -> None:
    for scope in constraint.scopes.tolist():
        post_on_scope(constraint, lowering, scope)
        lowering.network.factor += 1


def post_on_scope(constraint: Table, lowering: LoweringContext, scope: Sequence[int]) -> None:
    if not scope:
        lowering.network.is_infeasible |= bool(len(constraint.tuples)) != constraint.supports
    elif len(set(scope)) < len(scope):
        post_on_scope(
            constraint.merge_repeated_variables(scope), lowering, list(dict.fromkeys(scope))
        )
    elif any(layout.bounds_only for layout in lowering.relations.get_layouts(scope)):
        matches = [
            make_conjunction(
                [
                    ("eq", variable(index), cell)
                    for index, cell in zip(scope, row, strict=True)
                    if cell != STAR
                ]
            )
            for row in constraint.tuples.tolist()
        ]
        lowering.post_condition(
            make_disjunction(matches) if constraint.supports else ("not", make_disjunction(matches))
        )
    else:
        lowering.post_tuples(constraint, scope, constraint.tuples, constraint.supports)


def estimate_looseness(constraint: Table, csp: CSP, layouts: Sequence[DomainLayout]) -> float:
    """Exact, unless tuples with stars overlap."""
    if any(layout.bounds_only for layout in layouts):
        return (
            min(len(constraint.tuples) / count_assignments(layouts), 1)
            if constraint.supports
            else 1.0
        )
    positions = encode_valid_tuples(layouts, constraint.tuples)
    hashes = positions @ (np.random.PCG64(0).random_raw(len(layouts)) | 1).view(np.int64)
    distinct = np.unique(hashes, return_index=True)[1]
    sizes = np.array([layout.size for layout in layouts])
    listed_fraction = min(
        float(np.where(positions[distinct] < 0, 1, 1 / sizes).prod(axis=1).sum()), 1.0
    )
    return listed_fraction if constraint.supports else 1 - listed_fraction
