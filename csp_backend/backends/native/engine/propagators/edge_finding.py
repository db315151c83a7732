"""Quadratic edge finding on a unary resource (Baptiste, Le Pape and Nuijten, 2001).

A task that cannot end before the deadline of a set of tasks must start after all of them.
Parameters: the number of tasks; the handle of two task orders; each task's start and length.
"""

from typing import NamedTuple

from csp_backend.backends.native.engine.compiling import jit, slice_from
from csp_backend.backends.native.engine.domains import get_max, get_min, keep_range
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    get_persistent_array,
    get_scratch_array,
    unpack_two,
)
from csp_backend.backends.native.engine.propagators._tasks import sort_tasks
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel


class TaskBounds(NamedTuple):
    earliest_starts: Integers
    latest_ends: Integers
    lengths: Integers
    new_starts: Integers


@jit
def _find_edges(
    engine: PropagatorFields, bounds: TaskBounds, n_tasks: int, order: Integers
) -> bool:
    """Raise `new_starts`. Return False if some set of tasks is overloaded."""
    starts, ends, lengths, new_starts = bounds
    # By task: the earliest completion time of the set's tasks that start no earlier.
    suffix_completions = get_scratch_array(engine, 4, n_tasks)
    sort_tasks(engine, order, n_tasks, starts)
    for last_task in range(n_tasks):
        deadline = ends[last_task]
        total_length, completion = 0, -INFINITY
        for rank in range(n_tasks - 1, -1, -1):
            task = order[rank]
            if ends[task] <= deadline:
                total_length += lengths[task]
                completion = max(completion, starts[task] + total_length)
            suffix_completions[task] = completion
        if completion > deadline:
            return False
        prefix_completion = -INFINITY  # of the subsets that start before the task
        for rank in range(n_tasks):
            task = order[rank]
            start, length = starts[task], lengths[task]
            if ends[task] <= deadline:
                prefix_completion = max(prefix_completion, start + total_length)
                total_length -= length
            elif prefix_completion + length > deadline:
                new_starts[task] = max(new_starts[task], completion)
            elif start + total_length + length > deadline:
                new_starts[task] = max(new_starts[task], suffix_completions[task])
    engine.work += 4 * n_tasks * n_tasks
    return True


@kernel
def propagate_edge_finding(engine: PropagatorFields, propagator: int) -> bool:
    parameters = get_parameters(engine, propagator)
    (n_tasks, orders), tasks = unpack_two(parameters, 0), slice_from(parameters, 2)
    bounds = TaskBounds(
        get_scratch_array(engine, 0, n_tasks),
        get_scratch_array(engine, 1, n_tasks),
        get_scratch_array(engine, 2, n_tasks),
        get_scratch_array(engine, 3, n_tasks),
    )
    for is_mirrored in range(2):  # with time reversed, the same rule lowers the latest starts
        for task in range(n_tasks):
            start, length = unpack_two(tasks, 2 * task)
            min_length = get_min(engine, length)
            earliest, latest = get_min(engine, start), get_max(engine, start) + min_length
            if is_mirrored:
                earliest, latest = -latest, -earliest
            bounds.earliest_starts[task] = bounds.new_starts[task] = earliest
            bounds.latest_ends[task], bounds.lengths[task] = latest, min_length
        order = get_persistent_array(engine, orders + n_tasks * is_mirrored)
        if not _find_edges(engine, bounds, n_tasks, order):
            return False
        for task in range(n_tasks):
            low, high = bounds.new_starts[task], INFINITY
            if low > bounds.earliest_starts[task]:
                if is_mirrored:
                    low, high = -INFINITY, -low - bounds.lengths[task]
                if not keep_range(engine, tasks[2 * task], low, high):
                    return False
    return True
