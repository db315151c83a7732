"""Lowering of `NoOverlap`."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations, compress
from typing import Any

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.timetables import post_timetable
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.modelling.limits import MAX_MAGNITUDE, check_term_count
from csp_backend.modelling.terms import variable

#: Up to this many tasks, each pair gets a precedence variable. More get only timetabling.
MAX_PAIRWISE_TASKS = 64


def post_constraint(constraint: NoOverlap, lowering: LoweringContext) -> None:
    layouts = lowering.network.layouts
    boxes = [
        [
            (lowering.define_variable(origin), lowering.define_variable(length))
            for origin, length in zip(*box, strict=True)
        ]
        for box in zip(constraint.origins, constraint.lengths, strict=True)
    ]
    min_length = min((layouts[length].low for box in boxes for _, length in box), default=0)
    if constraint.n_dimensions != 1:
        _post_pairs(constraint, lowering, combinations(boxes, 2))
        if constraint.n_dimensions == 2 and min_length >= 0 and len(boxes) > 2:
            _post_projections(lowering, boxes)
    elif len(boxes) > MAX_PAIRWISE_TASKS and min_length >= (0 if constraint.zero_ignored else 1):
        one = lowering.define_variable(1)
        post_timetable(lowering, [(*box[0], one) for box in boxes], one)
    else:
        check_term_count(3 * len(boxes) ** 2)
        has_positive_length = [layouts[box[0][1]].low > 0 for box in boxes]
        post_disjunctive(lowering, [box[0] for box in compress(boxes, has_positive_length)])
        is_unposted = [not (a and b) for a, b in combinations(has_positive_length, 2)]
        _post_pairs(constraint, lowering, compress(combinations(boxes, 2), is_unposted))


def _post_pairs(
    constraint: NoOverlap, lowering: LoweringContext, box_pairs: Iterable[tuple[Any, Any]]
) -> None:
    zero = lowering.define_variable(0)

    @cache
    def encode_zero_length(length: int) -> tuple[int, ...]:
        """Encode ``length == 0`` as the precedence ``0 + abs(length) <= 0``."""
        layout = lowering.network.layouts[length]
        if not constraint.zero_ignored or 0 not in layout.domain:
            return ()
        return (
            zero,
            length if layout.low == 0 else lowering.define_variable(("abs", variable(length))),
            zero,
        )

    for first, second in box_pairs:
        operands: list[int] = []
        for a, b in zip(first, second, strict=True):
            operands += *a, b[0], *b, a[0], *encode_zero_length(a[1]), *encode_zero_length(b[1])
        lowering.network.add_on_operands("precedence_disjunction", operands, [len(operands) // 3])


def post_disjunctive(lowering: LoweringContext, tasks: Sequence[Any]) -> None:
    """Post a unary resource. Each task is its (start, length) variables, with length > 0."""
    for first, second in combinations(tasks, 2):
        lowering.expressions.post_disjunction(first, second)
    post_edge_finding(lowering, tasks)


def post_edge_finding(lowering: LoweringContext, tasks: Sequence[Any]) -> None:
    if 2 < (n_tasks := len(tasks)) <= MAX_PAIRWISE_TASKS:
        leading_parameters = (
            n_tasks,
            lowering.network.allocate_persistent_array([*range(n_tasks)] * 2),
        )
        operands = [index for task in tasks for index in task]
        lowering.network.add_on_operands(
            "edge_finding", operands, leading_parameters, costly=True, scratch=5 * n_tasks
        )


def _post_projections(
    lowering: LoweringContext, boxes: Sequence[Sequence[tuple[int, int]]]
) -> None:
    """Post a redundant cumulative on each axis, whose capacity is the extent of the other axis."""
    layouts = lowering.network.layouts
    for time_axis, resource_axis in (0, 1), (1, 0):
        max_end = max(
            layouts[box[resource_axis][0]].high + layouts[box[resource_axis][1]].high
            for box in boxes
        )
        extent = max_end - min(layouts[box[resource_axis][0]].low for box in boxes)
        if extent <= MAX_MAGNITUDE:
            tasks = [(*box[time_axis], box[resource_axis][1]) for box in boxes]
            post_timetable(lowering, tasks, lowering.define_variable(extent))
