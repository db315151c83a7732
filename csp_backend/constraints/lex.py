"""The lex constraint: lists in lexicographic order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import (
    Terms,
    check_equal_lengths,
    check_quadratic_size,
    compare_pairwise,
    get_variable_indices,
    is_variable,
    make_disjunction,
)
from csp_backend.modelling.problem import Constraint, Formatter, Parts
from csp_backend.modelling.terms import variable


@dataclass(frozen=True, eq=False)
class Lex(Constraint):
    """`left` precedes `right` lexicographically, or equals it if not `strict`."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    strict: bool

    def get_operands(self) -> Terms:
        return [*map(variable, self.left + self.right)]

    def is_satisfied(self, assignment: Assignment) -> bool:
        first, second = (
            [assignment.value_list[index] for index in side] for side in (self.left, self.right)
        )
        return first < second if self.strict else first <= second

    def format_with(self, format_value: Formatter) -> str:
        left, right = (format_value([*map(variable, side)]) for side in (self.left, self.right))
        return f"lex({left} {'<' if self.strict else '<='} {right})"


def decompose_lex(rows: Sequence[Terms], order: str) -> Parts:
    check_equal_lengths("lists", *rows)
    strict = order in ("lt", "gt")
    for left, right in pairwise(rows if order in ("lt", "le") else rows[::-1]):
        if all(map(is_variable, (*left, *right))):
            yield Lex(get_variable_indices(left), get_variable_indices(right), strict)
            continue
        check_quadratic_size([*left, *right])
        differences = compare_pairwise("ne", left, right)
        for position, no_greater in enumerate(compare_pairwise("le", left, right)):
            yield make_disjunction([*differences[:position], no_greater])
        if strict:
            yield make_disjunction(differences)
