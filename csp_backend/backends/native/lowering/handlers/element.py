"""Lowering of `Element`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.handlers.table import post_on_scope
from csp_backend.backends.native.lowering.layouts import DomainLayout
from csp_backend.constraints.element import Element
from csp_backend.constraints.table import Table
from csp_backend.modelling.formulas import get_variable_indices, is_variable
from csp_backend.modelling.problem import CSP
from csp_backend.modelling.terms import renumber_variables, variable


def _get_constant_items(constraint: Element) -> list[int] | None:
    items: Any = constraint.items
    return list(items) if all(isinstance(item, int) for item in items) else None


def prepare_domains(constraint: Element, lowering: LoweringContext) -> None:
    lowering.request_bitsets(renumber_variables(constraint.index)[1])
    if (
        (constants := _get_constant_items(constraint))
        and is_variable(constraint.value)
        and constraint.relation == "eq"
    ):
        lowering.restrict_as_bitset(get_variable_indices([constraint.value])[0], constants)


def post_constraint(constraint: Element, lowering: LoweringContext) -> None:
    constants = _get_constant_items(constraint)
    if constants is None:
        items = list(map(lowering.define_variable, constraint.items))
        layouts = lowering.relations.get_layouts(items)
        value_range = range(
            min(layout.low for layout in layouts), max(layout.high for layout in layouts) + 1
        )
        index = lowering.define_variable(constraint.index, needs_bitset=True)
        value = _define_selected_item(constraint, lowering, value_range)
        lowering.expressions.post_element(
            lowering.restrict_to_values(index, range(len(items))), value, items
        )
        return
    value = lowering.restrict_to_values(
        _define_selected_item(
            constraint, lowering, range(min(constants, default=0), max(constants, default=0) + 1)
        ),
        constants,
    )
    # An index into a matrix needs no variable of its own: the table is on the row and column.
    position = lowering.normalize_term(constraint.index)
    table = (
        lowering.expressions.tabulate_term(position)
        if len(renumber_variables(position)[1]) == 2
        else None
    )
    if table is None:
        index = lowering.restrict_to_values(
            lowering.define_variable(constraint.index, needs_bitset=True), range(len(constants))
        )
        table = [index], np.arange(len(constants)).repeat(2).reshape(-1, 2)
    scope, rows = (*table[0], value), table[1]
    tuples = rows[(rows[:, -1] >= 0) & (rows[:, -1] < len(constants))]
    tuples[:, -1] = np.array(constants, np.int64)[tuples[:, -1]]
    if value in table[0]:
        post_on_scope(Table(np.array([scope]), tuples), lowering, scope)
    else:
        lowering.post_tuples(tuples.tobytes(), scope, tuples)


def _define_selected_item(
    constraint: Element, lowering: LoweringContext, value_range: range
) -> int:
    """Return the variable that equals ``items[index]``."""
    if constraint.relation == "eq":
        return lowering.define_variable(constraint.value)
    selected_item = lowering.add_range_variable(
        value_range, renumber_variables(constraint.index)[1]
    )
    lowering.post_condition((constraint.relation, variable(selected_item), constraint.value))
    return selected_item


def estimate_looseness(constraint: Element, csp: CSP, layouts: Sequence[DomainLayout]) -> float:
    return 1 / max(layout.size for layout in layouts)
