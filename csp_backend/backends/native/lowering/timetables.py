"""Post the propagators of a cumulative resource, on (start, length, height) variables."""

from collections.abc import Sequence

import numpy as np

from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators.cumulative_task import MAX_LEVELS, NEXT
from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.layouts import DomainLayout
from csp_backend.backends.native.lowering.network import Network

#: More tasks get lazy propagators, as eager timetabling takes quadratic time and memory in a dive.
MAX_EAGER_TASKS = 1000
#: Each cache of start times costs one pass over the profile in a dive.
MAX_CACHES = 512


def post_timetable(
    lowering: LoweringContext,
    tasks: Sequence[Sequence[int]],
    capacity: int,
    has_optional_tasks: bool = False,
) -> None:
    n_tasks, network = len(tasks), lowering.network
    operands = [index for task in tasks for index in task]
    scope = network.get_unfixed_variables([*operands, capacity])
    if n_tasks > MAX_EAGER_TASKS:
        network.add_propagator("energy", scope, (n_tasks, capacity, *operands), costly=True)
        return _post_lazy_tasks(network, tasks, capacity)
    orders = network.allocate_persistent_array([*range(n_tasks)] * 2)
    parameters = n_tasks, capacity, orders, *operands, has_optional_tasks
    network.add_propagator("cumulative", scope, parameters, costly=True, scratch=7 * n_tasks + 4)


def _post_lazy_tasks(network: Network, tasks: Sequence[Sequence[int]], capacity: int) -> None:
    network.has_lazy_propagators = True
    tail = NEXT + MAX_LEVELS
    profile = network.allocate_cells([-INFINITY, 0, 0, *[tail] * MAX_LEVELS, INFINITY, 0, 0, tail])
    sizes = [
        tuple(_get_least_positive(network.layouts[index]) for index in task[1:]) for task in tasks
    ]
    # First-fit decreasing, by height and then length. Eager propagation has a similar effect.
    for rank, index in enumerate(sorted(range(len(tasks)), key=lambda task: sizes[task][::-1])):
        network.tie_breakers.update(
            dict.fromkeys(network.get_inputs(tasks[index][0]), rank / len(tasks))
        )
    sizes = _round_sizes(sizes)
    caches = {size: network.allocate_cells([0, 0]) - profile for size in dict.fromkeys(sizes)}
    level_counts = np.random.default_rng(0).geometric(0.75, (len(tasks), 2)).clip(max=MAX_LEVELS)
    for task, size, node_levels in zip(tasks, sizes, level_counts.tolist(), strict=True):
        parameters = [profile, capacity, *task, caches[size], *size]
        for n_levels in node_levels:
            parameters += network.allocate_cells([0] * (NEXT + n_levels)) - profile, n_levels
        # The search branches on the inputs of an auxiliary start, so they too schedule the task.
        scope = network.get_unfixed_variables([*task, *network.get_inputs(task[0])])
        network.cell_references.append(len(network.parameters))
        network.add_propagator("cumulative_task", scope, parameters)


def _get_least_positive(layout: DomainLayout) -> int:
    return max(layout.domain[1] if layout.low == 0 < layout.high else layout.low, 1)


def _round_sizes(sizes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Round each (length, height) down to fewer significant bits, until few are distinct."""
    n_bits = 8
    while len(set(sizes)) > MAX_CACHES and n_bits:
        sizes = [
            tuple(value & -(1 << max(value.bit_length() - n_bits, 0)) for value in size)
            for size in sizes
        ]
        n_bits -= 1
    return sizes
