"""The allDifferent constraint, on terms or on lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import (
    Terms,
    check_equal_lengths,
    compare_pairwise,
    make_conjunction,
    make_disjunction,
)
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.problem import Constraint, Parts
from csp_backend.modelling.terms import Term, count_nodes


@dataclass(frozen=True, eq=False)
class AllDifferent(Constraint):
    """Every term is defined, and no two are equal unless their value is `excepted`."""

    terms: tuple[Term, ...]
    excepted: tuple[int, ...] = ()

    def get_operands(self) -> Terms:
        return self.terms

    def is_satisfied(self, assignment: Assignment) -> bool:
        values = [
            value for value in assignment.evaluate_all(self.terms) if value not in self.excepted
        ]
        return len(set(values)) == len(values)


def decompose_different_lists(rows: Sequence[Terms], excepted: Sequence[Terms]) -> Parts:
    check_equal_lengths("lists", *rows, *excepted)
    check_term_count(2 * len(rows) * (1 + len(excepted)) * sum(map(count_nodes, rows)))
    for first, second in combinations(rows, 2):
        exemptions = [
            make_conjunction(compare_pairwise("eq", first, excepted_row))
            for excepted_row in excepted
        ]
        yield make_disjunction([*compare_pairwise("ne", first, second), *exemptions])
