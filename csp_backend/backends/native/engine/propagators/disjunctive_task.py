"""One task of a machine with optional tasks and set-up times, against each of the other tasks.

Each pair has a 0/1 order variable, which is 1 if the task with the lower index comes first. It
applies only if both tasks are present, and otherwise stays unfixed. Every length plus set-up time
is positive, so the two orders exclude each other.

Parameters: a trailed cell for an undecided precedence, on which the search may branch; the index of
the task; the handle of the machine. The machine's constants: the number of tasks; the first order
variable, or -1 if it has none; the index of its first conditional precedence; the handle of the
set-up matrix, or -1; each task's start, length and 0/1 presence variables.
"""

from typing import NamedTuple

from csp_backend.backends.native.engine.compiling import inlined, jit, slice_from
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    keep_at_most,
    keep_range,
    write_cell,
)
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_constants,
    get_parameters,
    mark_entailed,
    unpack_three,
)
from csp_backend.backends.native.engine.propagators._tasks import enforce_precedence
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel

#: A task with more undecided orders offers none for branching: fixing its start is cheaper.
MAX_UNDECIDED_ORDERS = 64


class Machine(NamedTuple):
    n_tasks: int
    first_order: int
    setup_handle: int
    tasks: Integers


@inlined
def _get_pair_index(task: int, other: int) -> int:
    high = max(task, other)
    return (high * (high - 1) >> 1) + min(task, other)


@inlined
def _get_setup_time(engine: PropagatorFields, machine: Machine, first: int, second: int) -> int:
    if machine.setup_handle < 0:
        return 0
    return get_constants(engine, machine.setup_handle)[first * machine.n_tasks + second]


@inlined
def _get_first_task(engine: PropagatorFields, machine: Machine, task: int, other: int) -> int:
    """Return the task that the pair's order variable puts first, or -1 if it is unfixed."""
    order = machine.first_order + _get_pair_index(task, other)
    if machine.first_order < 0 or engine.sizes[order] > 1:
        return -1
    return min(task, other) if get_min(engine, order) else max(task, other)


@jit
def _fix_order(engine: PropagatorFields, machine: Machine, first: int, second: int) -> bool:
    order, value = machine.first_order + _get_pair_index(first, second), int(first < second)
    return machine.first_order < 0 or keep_range(engine, order, value, value)


@jit
def _enforce_order(engine: PropagatorFields, machine: Machine, first: int, second: int) -> bool:
    start, length, _ = unpack_three(machine.tasks, 3 * first)
    engine.work += 15
    setup_time = _get_setup_time(engine, machine, first, second)
    return _fix_order(engine, machine, first, second) and enforce_precedence(
        engine, start, length, machine.tasks[3 * second], setup_time
    )


@jit
def _select_undecided_task(
    engine: PropagatorFields,
    machine: Machine,
    task: int,
    n_undecided: int,
    predecessor: int,
    successor: int,
) -> int:
    """Return the undecided task in `scratch` with the smallest domain, or -1.

    A task before `predecessor` or after `successor` is instead ordered by transitivity.
    """
    best, best_size = -1, INFINITY
    engine.work += 8 * n_undecided
    for index in range(n_undecided):
        other = engine.scratch[index]
        if predecessor >= 0 and _get_first_task(engine, machine, other, predecessor) == other:
            _fix_order(engine, machine, other, task)
        elif successor >= 0 and _get_first_task(engine, machine, successor, other) == successor:
            _fix_order(engine, machine, task, other)
        elif engine.sizes[machine.tasks[3 * other]] < best_size:
            best, best_size = other, engine.sizes[machine.tasks[3 * other]]
    return best if n_undecided <= MAX_UNDECIDED_ORDERS else -1


@kernel
def propagate_disjunctive_task(engine: PropagatorFields, propagator: int) -> bool:
    candidate_cell, task, handle = unpack_three(get_parameters(engine, propagator), 0)
    constants = get_constants(engine, handle)
    n_tasks, first_order, first_precedence = unpack_three(constants, 0)
    machine = Machine(n_tasks, first_order, constants[3], slice_from(constants, 4))
    start, length, presence = unpack_three(machine.tasks, 3 * task)
    if get_max(engine, presence) == 0:
        mark_entailed(engine, propagator)
        return True
    is_present, min_length = get_min(engine, presence) == 1, get_min(engine, length)
    earliest, latest = get_min(engine, start), get_max(engine, start)  # if the task is present
    n_undecided, predecessor, successor = 0, -1, -1
    predecessor_time, successor_time = -INFINITY, INFINITY
    engine.work += 3 * n_tasks
    for other in range(n_tasks):
        other_start, other_length, other_presence = unpack_three(machine.tasks, 3 * other)
        is_optional = engine.sizes[other_presence] > 1
        if other == task or not (is_present if is_optional else get_min(engine, other_presence)):
            continue
        engine.work += 16
        other_earliest, other_latest = get_min(engine, other_start), get_max(engine, other_start)
        gap = min_length + _get_setup_time(engine, machine, task, other)
        other_gap = get_min(engine, other_length) + _get_setup_time(engine, machine, other, task)
        latest_before, earliest_after = other_latest - gap, other_earliest + other_gap
        first = _get_first_task(engine, machine, task, other)
        may_precede = earliest <= latest_before and first != other
        may_follow = earliest_after <= latest and first != task
        has_fixed_lengths = engine.sizes[length] == 1 and engine.sizes[other_length] == 1
        is_decided = first >= 0 and has_fixed_lengths  # then only the starts can be pruned
        if is_optional:
            if not (may_precede or may_follow or keep_at_most(engine, other_presence, 0)):
                return False
        elif may_precede and may_follow:
            engine.scratch[n_undecided] = other
            n_undecided += 1
        elif may_precede:
            prunes = not is_decided or latest > latest_before or earliest + gap > other_earliest
            if is_present and prunes and not _enforce_order(engine, machine, task, other):
                return False
            latest = min(latest, latest_before)
            if other_earliest < successor_time:
                successor, successor_time = other, other_earliest
        elif may_follow:
            prunes = (
                not is_decided or earliest < earliest_after or other_latest + other_gap > latest
            )
            if is_present and prunes and not _enforce_order(engine, machine, other, task):
                return False
            earliest = max(earliest, earliest_after)
            if other_earliest > predecessor_time:
                predecessor, predecessor_time = other, other_earliest
        else:
            return keep_at_most(engine, presence, 0)
    if is_present and first_order >= 0:
        other = _select_undecided_task(engine, machine, task, n_undecided, predecessor, successor)
        candidate = first_precedence + _get_pair_index(task, other) if other >= 0 else -1
        if candidate != engine.cells[candidate_cell]:
            write_cell(engine, candidate_cell, candidate)
    return True
