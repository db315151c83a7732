"""Lowering of `Lex`."""

from collections.abc import Sequence

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.layouts import DomainLayout
from csp_backend.constraints.lex import Lex
from csp_backend.modelling.problem import CSP
from csp_backend.modelling.terms import Term, variable


def post_constraint(constraint: Lex, lowering: LoweringContext) -> None:
    """Post the recurrence ``in_order[i] = left[i] < right[i] + in_order[i + 1]``."""
    in_order: Term = int(len(constraint.left) + constraint.strict <= len(constraint.right))
    for left, right in reversed(list(zip(constraint.left, constraint.right, strict=False))):
        comparison = "lt", variable(left), ("add", variable(right), in_order)
        in_order = variable(lowering.expressions.define_variable(comparison))
    lowering.expressions.post_condition(("eq", in_order, 1))


def estimate_looseness(constraint: Lex, csp: CSP, layouts: Sequence[DomainLayout]) -> float:
    return 0.5
