"""The cumulative constraint: tasks share a renewable resource."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import (
    Terms,
    check_equal_lengths,
    make_definedness_guards,
    make_sum,
    mask_terms,
)
from csp_backend.modelling.problem import Constraint, Domain, Formatter, Parts
from csp_backend.modelling.terms import Term, collect_variables


@dataclass(frozen=True, eq=False)
class Cumulative(Constraint):
    """The total height of the running tasks never exceeds `capacity`.

    If `strict`, it stays below `capacity`. A task whose length is not positive never runs.
    """

    origins: tuple[Term, ...]
    lengths: tuple[Term, ...]
    heights: tuple[Term, ...]
    capacity: Term
    strict: bool = False

    def __post_init__(self) -> None:
        check_equal_lengths(
            "origins, lengths and heights", self.origins, self.lengths, self.heights
        )

    def get_operands(self) -> Terms:
        return (*self.origins, *self.lengths, *self.heights, self.capacity)

    def get_intermediate_sums(self) -> Terms:
        return make_sum(self.lengths), make_sum(self.heights)

    def get_start_variables(self) -> Sequence[int]:
        return collect_variables(self.origins)

    def is_satisfied(self, assignment: Assignment) -> bool:
        load_changes: Counter[int] = Counter()
        for origin, length, height in zip(
            *map(assignment.evaluate_all, (self.origins, self.lengths, self.heights)), strict=True
        ):
            load_changes[origin] += height
            load_changes[origin + max(length, 0)] -= height
        limit = assignment(self.capacity) - self.strict
        return all(
            load <= limit
            for load in accumulate(load_changes[time] for time in sorted(load_changes))
        )


@dataclass(frozen=True, eq=False)
class OptionalCumulative(Constraint):
    """`cumulative`, in which a task whose presence term is 0 has a height of 0."""

    cumulative: Cumulative
    presences: tuple[Term, ...]

    def __post_init__(self) -> None:
        check_equal_lengths("origins and present", self.cumulative.origins, self.presences)

    def get_operands(self) -> Terms:
        return (*self.cumulative.get_operands(), *self.presences)

    def get_intermediate_sums(self) -> Terms:
        return self.cumulative.get_intermediate_sums()

    def get_start_variables(self) -> Sequence[int]:
        return self.cumulative.get_start_variables()

    def is_satisfied(self, assignment: Assignment) -> bool:
        heights, presences = map(assignment.evaluate_all, (self.cumulative.heights, self.presences))
        demands = [height * bool(flag) for height, flag in zip(heights, presences, strict=True)]
        return replace(self.cumulative, heights=tuple(demands)).is_satisfied(assignment)

    def decompose(self, domains: Sequence[Domain]) -> Parts:
        yield from make_definedness_guards(self.presences)
        yield replace(self.cumulative, heights=mask_terms(self.cumulative.heights, self.presences))

    def format_with(self, format_value: Formatter) -> str:
        text = self.cumulative.format_with(format_value).removesuffix(")")
        return f"{text}, present={format_value(self.presences)})"
