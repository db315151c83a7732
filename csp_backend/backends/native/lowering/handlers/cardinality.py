"""Lowering of `Cardinality`."""

from typing import Any

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.handlers.bin_packing import post_loads
from csp_backend.constraints.cardinality import Cardinality
from csp_backend.modelling.terms import collect_variables, variable


def prepare_domains(constraint: Cardinality, lowering: LoweringContext) -> None:
    lowering.request_bitsets(collect_variables(constraint.terms))


def post_constraint(constraint: Cardinality, lowering: LoweringContext) -> None:
    items = [lowering.define_variable(term, needs_bitset=True) for term in constraint.terms]
    if constraint.has_constant_values:
        conditions: Any = dict(zip(constraint.values, constraint.get_conditions(), strict=True))
        if constraint.closed:
            items = [lowering.restrict_to_values(operand, conditions) for operand in items]
        return post_loads(lowering, items, [1] * len(items), conditions)
    terms, values = (
        [*map(variable, items)],
        [variable(lowering.define_variable(operand)) for operand in constraint.values],
    )
    for condition in constraint.generate_count_conditions(terms, values):
        lowering.post_condition(condition)
