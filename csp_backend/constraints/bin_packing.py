"""The binPacking constraint."""

from collections import defaultdict
from dataclasses import dataclass

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import (
    Condition,
    Terms,
    check_equal_lengths,
    make_comparison,
    make_sum,
)
from csp_backend.modelling.problem import Constraint
from csp_backend.modelling.terms import Term


@dataclass(frozen=True, eq=False)
class BinPacking(Constraint):
    """Each item is assigned to a bin, and each bin's total size satisfies its condition.

    The bins are numbered from `first`. If that is None, any value is a bin, and the one condition
    is on every bin that has an item.
    """

    bins: tuple[Term, ...]
    sizes: tuple[Term, ...]
    conditions: tuple[Condition, ...]
    first: int | None = 0

    def __post_init__(self) -> None:
        check_equal_lengths("items and sizes", self.bins, self.sizes)

    def get_operands(self) -> Terms:
        return (
            *self.bins,
            *self.sizes,
            *[make_comparison(0, condition) for condition in self.conditions],
        )

    def get_intermediate_sums(self) -> Terms:
        return [make_sum(self.sizes)]

    def is_satisfied(self, assignment: Assignment) -> bool:
        loads: defaultdict[int, int] = defaultdict(int)
        for bin_index, size in zip(
            assignment.evaluate_all(self.bins), assignment.evaluate_all(self.sizes), strict=True
        ):
            loads[bin_index] += size
        if self.first is None:
            return all(
                assignment.is_true(make_comparison(load, self.conditions[0]))
                for load in loads.values()
            )
        conditions_by_bin = dict(enumerate(self.conditions, self.first))
        return loads.keys() <= conditions_by_bin.keys() and all(
            assignment.is_true(make_comparison(loads[bin_index], condition))
            for bin_index, condition in conditions_by_bin.items()
        )
