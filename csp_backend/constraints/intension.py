"""The intension constraint: a term is true. Sums, counts, minima and maxima are terms too."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from csp_backend.modelling.evaluation import Assignment, evaluate_condition
from csp_backend.modelling.formulas import is_variable
from csp_backend.modelling.problem import (
    MAX_FORMATTED_SCOPES,
    Constraint,
    Formatter,
    Group,
    Integers,
)
from csp_backend.modelling.terms import Term, apply_to_scope, renumber_variables

#: With fewer scopes, plain Python is faster than NumPy.
_MIN_VECTORIZED_SCOPES = 5


@dataclass(frozen=True, eq=False)
class Intension(Group):
    """One constraint on each row of `scopes`: `term`, whose variables are columns, is true."""

    scopes: Integers
    term: Term

    @classmethod
    def from_term(cls, term: Term) -> Intension:
        """Create the single constraint that `term`, over the model's variables, is true."""
        renamed, scope = renumber_variables(term)
        return cls(np.array([scope], dtype=np.int64), renamed)

    @classmethod
    def from_columns(cls, scopes: Integers, term: Term) -> Intension:
        """Create a group from a `term` that may use only some columns of `scopes`."""
        renamed, used_columns = renumber_variables(term)
        return cls(scopes[:, list(used_columns)], renamed)

    def get_group_key(self) -> Hashable:
        return self.term

    def is_satisfied(self, assignment: Assignment) -> bool:
        if len(self.scopes) < _MIN_VECTORIZED_SCOPES:
            return all(
                evaluate_condition(self.term, row) for row in assignment.array[self.scopes].tolist()
            )
        return bool(np.all(evaluate_condition(self.term, assignment.array[self.scopes.T])))

    def format_with(self, format_value: Formatter) -> str:
        terms = [
            apply_to_scope(self.term, scope)
            for scope in self.scopes[:MAX_FORMATTED_SCOPES].tolist()
        ]
        return "; ".join(map(format_value, terms)) + "; ..." * (len(self.scopes) > len(terms))


def convert_to_constraints(parts: Iterable[Constraint | Term]) -> list[Constraint]:
    return [Intension.from_term(part) if isinstance(part, int | tuple) else part for part in parts]


def collect_linear_terms(term: Term) -> tuple[dict[Term, int], int]:
    """Return `term` as a linear combination: the coefficient of each summand, and a constant."""
    coefficients: dict[Term, int] = defaultdict(int)

    def accumulate_term(term: Any, factor: int) -> None:
        match term:
            case int():
                coefficients[1] += factor * term
            case ("add", *operands):
                for operand in operands:
                    accumulate_term(operand, factor)
            case ("sub", left, right):
                accumulate_term(left, factor)
                accumulate_term(right, -factor)
            case ("neg", operand):
                accumulate_term(operand, -factor)
            case ("mul", int(constant), operand) | ("mul", operand, int(constant)):
                accumulate_term(operand, factor * constant)
            case _:
                coefficients[term] += factor

    accumulate_term(term, 1)
    constant = coefficients.pop(1, 0)
    return {
        summand: coefficient
        for summand, coefficient in coefficients.items()
        if coefficient or not is_variable(summand)
    }, constant
