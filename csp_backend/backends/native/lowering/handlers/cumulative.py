"""Lowering of `Cumulative` and `OptionalCumulative`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.handlers import no_overlap
from csp_backend.backends.native.lowering.timetables import post_timetable
from csp_backend.constraints.cumulative import Cumulative, OptionalCumulative
from csp_backend.modelling.formulas import add_terms, make_sum
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.terms import variable


def post_optional_constraint(constraint: OptionalCumulative, lowering: LoweringContext) -> None:
    cumulative = constraint.cumulative
    presences = list(map(lowering.define_indicator, constraint.presences))
    starts = list(map(lowering.define_variable, cumulative.origins))
    lowering.network.link_presences(starts, presences)
    heights = tuple(
        ("mul", height, variable(presence))
        for height, presence in zip(cumulative.heights, presences, strict=True)
    )
    post_constraint(replace(cumulative, heights=heights), lowering, has_optional_tasks=True)


def post_constraint(
    constraint: Cumulative, lowering: LoweringContext, has_optional_tasks: bool = False
) -> None:
    capacity = lowering.define_variable(add_terms(constraint.capacity, -int(constraint.strict)))
    task_terms = zip(constraint.origins, constraint.lengths, constraint.heights, strict=True)
    tasks = [tuple(map(lowering.define_variable, task)) for task in task_terms]
    layouts = lowering.network.layouts
    if any(layouts[height].low < 0 for _, _, height in tasks):
        return _post_event_decomposition(lowering, tasks, capacity)
    if tasks:
        post_timetable(lowering, tasks, capacity, has_optional_tasks)
    # Tasks that each need more than half the capacity cannot overlap.
    disjunctive_tasks = [
        task[:2]
        for task in tasks
        if 2 * layouts[task[2]].low > layouts[capacity].high and layouts[task[1]].low > 0
    ]
    if len(disjunctive_tasks) <= no_overlap.MAX_PAIRWISE_TASKS:
        no_overlap.post_disjunctive(lowering, disjunctive_tasks)


def _post_event_decomposition(
    lowering: LoweringContext, tasks: Sequence[Sequence[int]], capacity: int
) -> None:
    """Bound the load at each start and end. Unlike timetabling, this allows negative heights."""
    check_term_count(20 * len(tasks) ** 2)
    intervals = [
        (variable(start), ("add", variable(start), variable(length))) for start, length, _ in tasks
    ]
    heights = [variable(task[2]) for task in tasks]
    for event_time in chain.from_iterable(intervals):
        is_running = [
            ("and", ("le", start, event_time), ("lt", event_time, end)) for start, end in intervals
        ]
        lowering.post_condition(("le", make_sum(is_running, heights), variable(capacity)))
