"""One task of a large cumulative constraint, against the resource profile of the fixed tasks.

Fixing a task adds it to the profile, but does not schedule the other tasks: moving all of them at
every node would take quadratic time and trail. This is a *lazy* propagator, which the search
schedules again just before it branches on the task.

The profile is a skip list (Pugh, 1990) in trailed cells. A node is the offset of its cells: a time,
the load from then on, the previous node, and the next node on each of its levels. Tasks of similar
size share a *cache* of two cells, an interval of starts at which none of them fits.

Parameters: the profile's first cell; the capacity, start, length and height variables; the cache,
and the least length and height of its tasks; the start node and its number of levels; the same for
the end node. No height is negative.
"""

from csp_backend.backends.native.engine.compiling import jit, slice_from
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    keep_at_least,
    keep_at_most,
    keep_range,
    write_cell,
)
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    mark_entailed,
    unpack_three,
    unpack_two,
)
from hh_core.compiling import kernel

TIME, LOAD, PREVIOUS, NEXT = range(4)
#: The levels of node 0, the head of the list.
MAX_LEVELS = 10


@jit
def _find_node(engine: PropagatorFields, profile: int, time: int) -> int:
    """Return the last node at or before `time`. Store that of each level in `scratch`."""
    cells, node = slice_from(engine.cells, profile), 0
    for level in range(MAX_LEVELS - 1, -1, -1):
        while cells[cells[node + NEXT + level] + TIME] <= time:
            node = cells[node + NEXT + level]
            engine.work += 4
        engine.scratch[level] = node
    engine.work += MAX_LEVELS
    return node


@jit
def _insert_node(
    engine: PropagatorFields, profile: int, time: int, node: int, n_levels: int
) -> int:
    """Return the node at `time`. If there is none, insert `node`."""
    cells, previous = slice_from(engine.cells, profile), _find_node(engine, profile, time)
    if cells[previous + TIME] == time:
        return previous
    write_cell(engine, profile + node + TIME, time)
    write_cell(engine, profile + node + LOAD, cells[previous + LOAD])
    write_cell(engine, profile + node + PREVIOUS, previous)
    write_cell(engine, profile + cells[previous + NEXT] + PREVIOUS, node)
    for level in range(n_levels):
        link = engine.scratch[level] + NEXT + level
        write_cell(engine, profile + node + NEXT + level, cells[link])
        write_cell(engine, profile + link, node)
    engine.work += 20
    return node


@jit
def _find_earliest_start(
    engine: PropagatorFields, profile: int, start: int, length: int, max_load: int
) -> int:
    """Return the first time from `start` at which the load is at most `max_load` for `length`."""
    cells, node = slice_from(engine.cells, profile), _find_node(engine, profile, start)
    while cells[node + TIME] < start + length:
        if cells[node + LOAD] > max_load:
            start = cells[cells[node + NEXT] + TIME]
        node = cells[node + NEXT]
        engine.work += 4
    return start


@jit
def _find_latest_start(
    engine: PropagatorFields, profile: int, start: int, length: int, max_load: int
) -> int:
    cells, node = slice_from(engine.cells, profile), _find_node(engine, profile, start + length - 1)
    while cells[cells[node + NEXT] + TIME] > start and node:
        if cells[node + LOAD] > max_load:
            start = cells[node + TIME] - length
        node = cells[node + PREVIOUS]
        engine.work += 4
    return start


@jit
def _skip_cached_starts(
    engine: PropagatorFields, profile: int, cache: int, start: int, length: int, max_load: int
) -> int:
    """`_find_earliest_start`, which skips the cached interval and keeps the longest one."""
    low, high = unpack_two(engine.cells, profile + cache)
    is_cached = low <= start <= high
    first_start = low if is_cached else start
    start = _find_earliest_start(engine, profile, high if is_cached else start, length, max_load)
    if start - first_start > high - low:
        write_cell(engine, profile + cache, first_start)
        write_cell(engine, profile + cache + 1, start)
    return start


@kernel
def propagate_cumulative_task(engine: PropagatorFields, propagator: int) -> bool:
    parameters = get_parameters(engine, propagator)
    (profile, capacity), (start, length, height) = (
        unpack_two(parameters, 0),
        unpack_three(parameters, 2),
    )
    min_length, min_height = get_min(engine, length), get_min(engine, height)
    if min_length <= 0 or min_height == 0:
        return True
    max_capacity, earliest = get_max(engine, capacity), get_min(engine, start)
    max_load = max_capacity - min_height
    if max_load < 0:
        return keep_at_most(engine, length, 0)
    if engine.sizes[start] > 1:
        cache, cached_length, cached_height = unpack_three(parameters, 5)
        earliest = _skip_cached_starts(
            engine, profile, cache, earliest, cached_length, max_capacity - cached_height
        )
        earliest = _find_earliest_start(engine, profile, earliest, min_length, max_load)
        latest = _find_latest_start(engine, profile, get_max(engine, start), min_length, max_load)
        return keep_range(engine, start, earliest, latest)
    cells, end = slice_from(engine.cells, profile), earliest + min_length
    is_fixed = engine.sizes[length] == 1 and engine.sizes[height] == 1
    if is_fixed:
        mark_entailed(engine, propagator)
        _insert_node(engine, profile, end, parameters[10], parameters[11])
        _insert_node(engine, profile, earliest, parameters[8], parameters[9])
    node, peak = _find_node(engine, profile, earliest), 0
    while cells[node + TIME] < end:
        peak = max(peak, cells[node + LOAD] + min_height)
        if is_fixed:
            write_cell(engine, profile + node + LOAD, cells[node + LOAD] + min_height)
        node = cells[node + NEXT]
        engine.work += 6
    return keep_at_least(engine, capacity, peak)
