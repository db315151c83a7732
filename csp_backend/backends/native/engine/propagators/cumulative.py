"""The cumulative constraint, by timetabling on the tasks' compulsory parts.

Parameters: the number of tasks; the capacity variable; the handle of two task orders; each task's
start, length and height variables; whether tasks are optional, with a height that is 0 or one other
value. No height is negative.
"""

from typing import NamedTuple

from csp_backend.backends.native.engine.compiling import jit, slice_from
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    keep_at_least,
    keep_at_most,
    keep_range,
)
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    get_persistent_array,
    get_scratch_array,
    unpack_three,
)
from csp_backend.backends.native.engine.propagators._tasks import compute_mean_load, sort_tasks
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel


class Timetable(NamedTuple):
    # By task: its compulsory part, at INFINITY if it has none.
    part_starts: Integers
    part_ends: Integers
    part_heights: Integers
    # By segment of the resource profile: its start time and its load.
    times: Integers
    loads: Integers


@jit
def _build_profile(
    engine: PropagatorFields, timetable: Timetable, n_tasks: int, by_start: Integers
) -> tuple[int, int]:
    """Sweep over the compulsory parts. Return the number of segments and the peak load."""
    starts, ends, heights, times, loads = timetable
    by_end = slice_from(by_start, n_tasks)
    sort_tasks(engine, by_start, n_tasks, starts)
    sort_tasks(engine, by_end, n_tasks, ends)
    times[0], loads[0] = -INFINITY, 0
    n_started, n_ended, segment, load, peak = 0, 0, 0, 0, 0
    while n_ended < n_tasks and ends[by_end[n_ended]] < INFINITY:
        ending, starting = by_end[n_ended], by_start[min(n_started, n_tasks - 1)]
        if n_started < n_tasks and starts[starting] < ends[ending]:
            time, load, n_started = starts[starting], load + heights[starting], n_started + 1
        else:
            time, load, n_ended = ends[ending], load - heights[ending], n_ended + 1
        segment += time > times[segment]
        times[segment], loads[segment] = time, load
        peak = max(peak, load)
    times[segment + 1] = INFINITY
    engine.work += 10 * n_ended
    return segment + 1, peak


@jit
def _find_segment(times: Integers, n_segments: int, time: int) -> int:
    low, high = 0, n_segments - 1
    if time >= times[high]:
        return high
    while low < high:
        middle = (low + high + 1) >> 1
        if times[middle] <= time:
            low = middle
        else:
            high = middle - 1
    return low


@jit
def _get_other_load(engine: PropagatorFields, timetable: Timetable, task: int, segment: int) -> int:
    """Return a segment's load without the compulsory part of `task`."""
    engine.work += 3
    overlaps = timetable.part_starts[task] <= timetable.times[segment] < timetable.part_ends[task]
    return timetable.loads[segment] - overlaps * timetable.part_heights[task]


@jit
def _find_start_range(
    engine: PropagatorFields,
    timetable: Timetable,
    n_segments: int,
    task: int,
    start: int,
    length: int,
    max_load: int,
) -> tuple[int, int]:
    """Return the bounds of `start`, moved past segments where other tasks exceed `max_load`."""
    earliest, latest, times = get_min(engine, start), get_max(engine, start), timetable.times
    segment = _find_segment(times, n_segments, earliest)
    while times[segment] < earliest + length:
        if _get_other_load(engine, timetable, task, segment) > max_load:
            earliest = times[segment + 1]
        segment += 1
    segment = _find_segment(times, n_segments, latest + length - 1)
    while segment > 0 and times[segment + 1] > latest:
        if _get_other_load(engine, timetable, task, segment) > max_load:
            latest = times[segment] - length
        segment -= 1
    engine.work += 20
    return earliest, latest


@kernel
def propagate_cumulative(engine: PropagatorFields, propagator: int) -> bool:
    parameters = get_parameters(engine, propagator)
    n_tasks, capacity, orders = unpack_three(parameters, 0)
    tasks, times = slice_from(parameters, 3), get_scratch_array(engine, 3, n_tasks)
    timetable = Timetable(
        get_scratch_array(engine, 0, n_tasks),
        get_scratch_array(engine, 1, n_tasks),
        get_scratch_array(engine, 2, n_tasks),
        times,
        slice_from(times, 2 * n_tasks + 2),
    )
    energy, earliest_start, latest_end = 0.0, INFINITY, -INFINITY
    for task in range(n_tasks):
        start, length, height = unpack_three(tasks, 3 * task)
        min_length, min_height = get_min(engine, length), get_min(engine, height)
        part_start, part_end = get_max(engine, start), get_min(engine, start) + min_length
        if min_length > 0 and min_height > 0:
            energy += float(min_length) * min_height
            earliest_start = min(earliest_start, part_end - min_length)
            latest_end = max(latest_end, part_start + min_length)
        if part_start >= part_end or min_height == 0:
            part_start = part_end = INFINITY
        timetable.part_starts[task], timetable.part_ends[task] = part_start, part_end
        timetable.part_heights[task] = min_height
    engine.work += 10 * n_tasks
    n_segments, peak = _build_profile(
        engine, timetable, n_tasks, get_persistent_array(engine, orders)
    )
    mean_load = compute_mean_load(energy, earliest_start, latest_end)
    if not keep_at_least(engine, capacity, max(peak, mean_load)):
        return False
    max_capacity, has_optional_tasks = get_max(engine, capacity), tasks[3 * n_tasks] != 0
    for task in range(n_tasks):
        start, length, height = unpack_three(tasks, 3 * task)
        max_load, min_length = max_capacity - timetable.part_heights[task], get_min(engine, length)
        if max_load < 0:
            if not keep_at_most(engine, length, 0):
                return False
        elif min_length > 0:
            is_optional = (
                has_optional_tasks and engine.sizes[height] == 2 and get_min(engine, height) == 0
            )
            if is_optional:  # test whether the task fits anywhere at its greater height
                max_load = max_capacity - get_max(engine, height)
            if max_load < 0:
                keep_at_most(engine, height, 0)
            elif peak > max_load and engine.sizes[start] > 1:
                earliest, latest = _find_start_range(
                    engine, timetable, n_segments, task, start, min_length, max_load
                )
                if not is_optional:
                    if not keep_range(engine, start, earliest, latest):
                        return False
                elif earliest > latest:
                    keep_at_most(engine, height, 0)
            if engine.sizes[height] > 1:
                part_start, part_end = get_max(engine, start), get_min(engine, start) + min_length
                other_load, segment = 0, _find_segment(times, n_segments, part_start)
                while part_start < part_end and times[segment] < part_end:
                    other_load = max(other_load, _get_other_load(engine, timetable, task, segment))
                    segment += 1
                if not keep_at_most(engine, height, max_capacity - other_load):
                    return False
    return True
