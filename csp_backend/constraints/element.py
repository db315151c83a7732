"""The element constraint: the item of a list or a matrix at a variable index."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import (
    ORDER_OPERATORS,
    Condition,
    Terms,
    add_terms,
    make_comparison,
    make_membership,
    transpose_rows,
)
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.problem import Constraint, Parts
from csp_backend.modelling.terms import Term, count_nodes

RANKS = ("any", "first", "last")


@dataclass(frozen=True, eq=False)
class Element(Constraint):
    """``items[index] == value``, with `index` in range from 0 and every term defined.

    Another `relation` replaces the equality.
    """

    items: tuple[Term, ...]
    index: Term
    value: Term
    relation: str = "eq"

    def get_operands(self) -> Terms:
        return (self.value, self.index, *self.items)

    def is_satisfied(self, assignment: Assignment) -> bool:
        value, index, *items = assignment.evaluate_all(self.get_operands())
        return 0 <= index < len(items) and getattr(operator, self.relation)(items[index], value)


def decompose_element(
    items: Terms, index: Term, condition: Condition, start: int = 0, rank: str = "any"
) -> Parts:
    """Require that ``items[index - start]`` satisfies `condition`.

    With a `rank` of "first" or "last", no earlier or later item satisfies it.
    """
    name, value = condition
    if name in ("ne", "in", "notin") or rank != "any":
        check_term_count(len(items) * count_nodes([index, make_comparison(0, condition)]))
    if name in ("eq", *ORDER_OPERATORS) and not isinstance(value, range):
        yield Element(tuple(items), add_terms(index, -start), value, name)
    else:
        yield make_membership(index, range(start, start + len(items)))
        for position, item in enumerate(items, start):
            yield ("or", ("ne", index, position), make_comparison(item, condition))
    if rank != "any":
        for position, item in enumerate(items, start):
            is_skipped = ("gt" if rank == "first" else "lt", index, position)
            yield ("imp", is_skipped, ("not", make_comparison(item, condition)))


def decompose_matrix_element(
    rows: Sequence[Terms], row: Term, column: Term, condition: Condition
) -> Parts:
    width = len(transpose_rows(rows))
    yield make_membership(column, range(width))
    cells = [cell for matrix_row in rows for cell in matrix_row]
    yield from decompose_element(cells, ("add", ("mul", row, width), column), condition)
