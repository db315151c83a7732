"""The noOverlap constraint, on tasks or on boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import Terms, check_equal_lengths, make_sum
from csp_backend.modelling.problem import Constraint, Formatter
from csp_backend.modelling.terms import Term, collect_variables


@dataclass(frozen=True, eq=False)
class NoOverlap(Constraint):
    """Boxes are disjoint. Each has an origin and a length in every dimension.

    If `zero_ignored`, one with a length of 0 may overlap any other.
    """

    origins: tuple[tuple[Term, ...], ...]
    lengths: tuple[tuple[Term, ...], ...]
    zero_ignored: bool = True

    def __post_init__(self) -> None:
        check_equal_lengths("origins and lengths", self.origins, self.lengths)
        check_equal_lengths("origins and lengths of boxes", *self.origins, *self.lengths)

    @property
    def n_dimensions(self) -> int:
        return len(self.origins[0]) if self.origins else 1

    @property
    def n_extra_terms(self) -> int:
        """The size is quadratic for boxes, which are constrained pairwise."""
        return 3 * self.n_dimensions * len(self.origins) ** 2 if self.n_dimensions > 1 else 1

    def get_operands(self) -> Terms:
        return [term for box in self.origins + self.lengths for term in box]

    def get_intermediate_sums(self) -> Terms:
        return [make_sum(axis) for axis in zip(*self.lengths, strict=True)]

    def get_start_variables(self) -> Sequence[int]:
        """Return the indices of the variables in the origins on the first axis."""
        return collect_variables([term for box in self.origins for term in box[:1]])

    def is_satisfied(self, assignment: Assignment) -> bool:
        shape = len(self.origins), self.n_dimensions
        origins, lengths = (
            np.array([assignment.evaluate_all(box) for box in boxes], np.int64).reshape(shape)
            for boxes in (self.origins, self.lengths)
        )
        if self.zero_ignored:
            origins, lengths = origins[lengths.all(axis=1)], lengths[lengths.all(axis=1)]
        ends = origins + lengths
        if self.n_dimensions == 1 and (lengths > 0).all():  # compare only adjacent tasks
            order = origins[:, 0].argsort()
            return bool((ends[order][:-1] <= origins[order][1:]).all())
        return all(
            ((ends[:box] <= origins[box]) | (ends[box] <= origins[:box])).any(axis=1).all()
            for box in range(len(origins))
        )

    def format_with(self, format_value: Formatter) -> str:
        origins, lengths = (
            format_value([box[0] for box in boxes] if self.n_dimensions == 1 else boxes)
            for boxes in (self.origins, self.lengths)
        )
        return f"no_overlap({origins}, lengths={lengths})"
