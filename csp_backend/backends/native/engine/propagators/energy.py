"""The capacity of a large cumulative constraint is at least its mean load. Only run at the root.

Parameters: the number of tasks; the capacity variable; each task's start, length and height.
"""

from csp_backend.backends.native.engine.compiling import slice_from
from csp_backend.backends.native.engine.domains import get_max, get_min, keep_at_least
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    suspend_below_root,
    unpack_three,
    unpack_two,
)
from csp_backend.backends.native.engine.propagators._tasks import compute_mean_load
from hh_core.compiling import kernel


@kernel
def propagate_energy(engine: PropagatorFields, propagator: int) -> bool:
    if suspend_below_root(engine, propagator):
        return True
    parameters = get_parameters(engine, propagator)
    (n_tasks, capacity), tasks = unpack_two(parameters, 0), slice_from(parameters, 2)
    energy, earliest_start, latest_end = 0.0, INFINITY, -INFINITY
    for task in range(n_tasks):
        start, length, height = unpack_three(tasks, 3 * task)
        min_length, min_height = get_min(engine, length), get_min(engine, height)
        if min_length > 0 and min_height > 0:
            energy += float(min_length) * min_height
            earliest_start = min(earliest_start, get_min(engine, start))
            latest_end = max(latest_end, get_max(engine, start) + min_length)
    engine.work += 6 * n_tasks
    return keep_at_least(engine, capacity, compute_mean_load(energy, earliest_start, latest_end))
