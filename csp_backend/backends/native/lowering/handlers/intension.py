"""Lowering of `Intension`."""

from collections.abc import Sequence

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.layouts import (
    DomainLayout,
    estimate_true_fraction,
    generate_assignments,
)
from csp_backend.backends.native.lowering.patterns import find_index_variables
from csp_backend.constraints.intension import Intension
from csp_backend.modelling.evaluation import evaluate_condition
from csp_backend.modelling.limits import MAX_MAGNITUDE
from csp_backend.modelling.problem import CSP
from csp_backend.modelling.terms import Term


def prepare_domains(constraint: Intension, lowering: LoweringContext) -> None:
    match constraint.term:
        case ("eq" | "lt" | "le" | "ge" | "gt" as name, ("var", column), int(value)):
            low = value + (name == "gt") if name in ("eq", "ge", "gt") else -MAX_MAGNITUDE
            high = value - (name == "lt") if name in ("eq", "le", "lt") else MAX_MAGNITUDE
            for index in constraint.scopes[:, column].tolist():
                lowering.restrict_large_domain(index, range(low, high + 1))
    if not _needs_only_bounds(constraint.term):
        lowering.request_bitsets(constraint.scopes.ravel())
    elif columns := find_index_variables(constraint.term):
        lowering.request_bitsets(constraint.scopes[:, columns].ravel())


def post_constraint(constraint: Intension, lowering: LoweringContext) -> None:
    lowering.expressions.post_on_scopes(constraint.term, constraint.scopes.tolist())


def estimate_looseness(constraint: Intension, csp: CSP, layouts: Sequence[DomainLayout]) -> float:
    return estimate_true_fraction(
        evaluate_condition(constraint.term, generate_assignments(layouts)), layouts
    )


def _needs_only_bounds(term: Term) -> bool:
    """Whether propagation of `term` reads and changes only bounds."""
    if isinstance(term, int) or term[0] == "var":
        return True
    if term[0] in ("ne", "in", "notin", "mod", "dist") or (
        term[0] == "eq" and int in map(type, term)
    ):
        return False
    return all(map(_needs_only_bounds, term[1:]))
