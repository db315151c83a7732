"""The disjunctive constraint: a machine with optional tasks and sequence-dependent set-up times."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import (
    Terms,
    add_terms,
    check_equal_lengths,
    make_definedness_guards,
    make_sum,
    mask_terms,
)
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.problem import Constraint, Domain, Formatter, Parts
from csp_backend.modelling.terms import Term, collect_variables, count_nodes


@dataclass(frozen=True, eq=False)
class Disjunctive(Constraint):
    """The present tasks run one at a time. A task is present unless its presence term is 0.

    Without `setup_times`, they satisfy `NoOverlap`, which ignores a task of length 0. With them,
    each two are in an order i, j with ``starts[i] + lengths[i] + setup_times[i][j] <= starts[j]``,
    whether or not they are adjacent, and whatever their lengths. No set-up time is negative.
    """

    starts: tuple[Term, ...]
    lengths: tuple[Term, ...]
    presences: tuple[Term, ...]
    setup_times: tuple[tuple[int, ...], ...] | None = None

    def __post_init__(self) -> None:
        check_equal_lengths(
            "origins, lengths and present", self.starts, self.lengths, self.presences
        )

    @property
    def n_extra_terms(self) -> int:
        return len(self.setup_times or ()) ** 2 + 1

    def get_operands(self) -> Terms:
        return (*self.starts, *self.lengths, *self.presences)

    def get_intermediate_sums(self) -> Terms:
        return [make_sum([*self.lengths, *map(max, self.setup_times or ())])]

    def get_start_variables(self) -> Sequence[int]:
        return collect_variables(self.starts)

    def is_satisfied(self, assignment: Assignment) -> bool:
        starts, lengths, presences = (
            np.array(assignment.evaluate_all(terms), np.int64)
            for terms in (self.starts, self.lengths, self.presences)
        )
        tasks = np.flatnonzero(presences)
        starts, lengths = starts[tasks], lengths[tasks]
        if not self.setup_times:
            origins, extents = (
                tuple((value,) for value in values.tolist()) for values in (starts, lengths)
            )
            return NoOverlap(origins, extents).is_satisfied(assignment)
        setup_times = np.array(self.setup_times, np.int64)[np.ix_(tasks, tasks)]
        precedes = (starts + lengths)[:, None] + setup_times <= starts
        return bool((precedes | precedes.T | np.eye(len(tasks), dtype=bool)).all())

    def decompose(self, domains: Sequence[Domain]) -> Parts:
        yield from make_definedness_guards(self.get_operands())
        if self.setup_times is None:
            lengths = mask_terms(self.lengths, self.presences)
            yield NoOverlap(tuple(zip(self.starts)), tuple(zip(lengths)))
            return
        check_term_count(len(self.starts) * 3 * count_nodes(self.get_operands()))
        for pair in combinations(range(len(self.starts)), 2):
            precedences = [
                (
                    "le",
                    add_terms(("add", self.starts[i], self.lengths[i]), self.setup_times[i][j]),
                    self.starts[j],
                )
                for i, j in (pair, pair[::-1])
            ]
            absences = [("not", self.presences[i]) for i in pair if self.presences[i] != 1]
            yield ("or", *absences, *precedences)

    def format_with(self, format_value: Formatter) -> str:
        arguments = [format_value(self.starts), f"lengths={format_value(self.lengths)}"]
        if any(presence != 1 for presence in self.presences):
            arguments.append(f"present={format_value(self.presences)}")
        if self.setup_times:
            arguments.append(f"setup_times={format_value(self.setup_times)}")
        return f"no_overlap({', '.join(arguments)})"
