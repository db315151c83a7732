"""The global cardinality constraint."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import (
    Condition,
    Terms,
    check_equal_lengths,
    make_comparison,
    make_count,
    make_membership,
)
from csp_backend.modelling.problem import Constraint
from csp_backend.modelling.terms import Term


@dataclass(frozen=True, eq=False)
class Cardinality(Constraint):
    """Each of the `values` occurs among the terms as often as `occurs` says.

    If `closed`, no other value occurs.
    """

    terms: tuple[Term, ...]
    values: tuple[Term, ...]
    occurs: tuple[Term | range, ...]
    closed: bool = False

    def __post_init__(self) -> None:
        check_equal_lengths("values and their occurrences", self.values, self.occurs)

    @property
    def has_constant_values(self) -> bool:
        """Whether the values are distinct constants."""
        return len({value for value in self.values if isinstance(value, int)}) == len(self.values)

    @property
    def n_extra_terms(self) -> int:
        return 1 if self.has_constant_values else 3 * len(self.terms) * len(self.values)

    def get_conditions(self) -> list[Condition]:
        return [
            ("in" if isinstance(occurrences, range) else "eq", occurrences)
            for occurrences in self.occurs
        ]

    def get_operands(self) -> Terms:
        return (
            *self.terms,
            *self.values,
            *[term for term in self.occurs if not isinstance(term, range)],
        )

    def is_satisfied(self, assignment: Assignment) -> bool:
        counts, values = (
            Counter(assignment.evaluate_all(self.terms)),
            assignment.evaluate_all(self.values),
        )
        return (not self.closed or counts.keys() <= set(values)) and all(
            counts[value] in occurrences
            if isinstance(occurrences, range)
            else counts[value] == assignment(occurrences)
            for value, occurrences in zip(values, self.occurs, strict=True)
        )

    def generate_count_conditions(self, terms: Terms, values: Terms) -> Iterator[Term]:
        for value, condition in zip(values, self.get_conditions(), strict=True):
            yield make_comparison(make_count(terms, [value]), condition)
        yield from (make_membership(term, values) for term in terms if self.closed)
