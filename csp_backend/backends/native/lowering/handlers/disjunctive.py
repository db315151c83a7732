"""Lowering of `Disjunctive`."""

from collections.abc import Sequence

import numpy as np

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.handlers import no_overlap
from csp_backend.backends.native.lowering.timetables import post_timetable
from csp_backend.constraints.disjunctive import Disjunctive
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.modelling.limits import check_timeout
from csp_backend.modelling.problem import Integers
from csp_backend.modelling.terms import variable

#: Without set-up times, more tasks get only timetabling.
MAX_PAIRWISE_OPTIONAL_TASKS = 256
#: With more tasks, a machine is propagated at low priority.
MAX_CHEAP_TASKS = 32
#: Machines get order variables until the model has this many conditional precedences.
MAX_CONDITIONAL_PRECEDENCES = 300_000


def post_constraint(constraint: Disjunctive, lowering: LoweringContext) -> None:
    starts = list(map(lowering.define_variable, constraint.starts))
    lengths = list(map(lowering.define_variable, constraint.lengths))
    presences = list(map(lowering.define_indicator, constraint.presences))
    n_tasks, network = len(starts), lowering.network
    network.link_presences(starts, presences)
    min_lengths = np.array([network.layouts[length].low for length in lengths], np.int64)
    if n_tasks < 2:
        return
    if constraint.setup_times is not None:
        setup_times = np.array(constraint.setup_times, np.int64)
        np.fill_diagonal(setup_times, setup_times.max())  # so that minima ignore the diagonal
        tasks = list(zip(starts, lengths, presences, strict=True))
        if (min_lengths + setup_times.min(axis=1) > 0).all():
            _post_machine(lowering, tasks, setup_times)
        else:
            _post_pairs(constraint, lowering)
    elif min_lengths.min() < 0:
        _post_pairs(constraint, lowering)
    elif n_tasks > MAX_PAIRWISE_OPTIONAL_TASKS:
        tasks = list(zip(starts, lengths, presences, strict=True))
        post_timetable(lowering, tasks, lowering.define_variable(1), has_optional_tasks=True)
    else:
        for task in np.flatnonzero(min_lengths == 0).tolist():  # a length of 0 means absent
            length, presence = variable(lengths[task]), variable(presences[task])
            presences[task] = lowering.define_indicator(("and", presence, length))
            lengths[task] = lowering.define_variable(("max", length, 1))
        _post_machine(lowering, list(zip(starts, lengths, presences, strict=True)), None)


def _post_pairs(constraint: Disjunctive, lowering: LoweringContext) -> None:
    """Post the decomposition, for tasks whose two orders may both hold."""
    for part in constraint.decompose(lowering.csp.domains):
        if isinstance(part, NoOverlap):
            no_overlap.post_constraint(part, lowering)
        else:
            lowering.post_condition(part)  # type: ignore[arg-type]


def _post_machine(
    lowering: LoweringContext, tasks: Sequence[tuple[int, int, int]], setup_times: Integers | None
) -> None:
    """Post a propagator for each (start, length, presence), and edge finding."""
    network, n_tasks = lowering.network, len(tasks)
    first_precedence = len(network.conditional_precedences) // 3
    orders: list[list[int]] = [[] for _ in tasks]
    if first_precedence + n_tasks * (n_tasks - 1) // 2 <= MAX_CONDITIONAL_PRECEDENCES:
        layout = network.get_layout(range(2))
        for second in range(n_tasks):
            check_timeout()
            for first in range(second):
                starts = tasks[first][0], tasks[second][0]
                order = network.add_auxiliary(layout, starts)
                network.conditional_precedences.extend((order, *starts))
                orders[first].append(order)
                orders[second].append(order)
    setup_handle = (
        -1 if setup_times is None else network.add_constants(setup_times.ravel().tolist())
    )
    operands = [index for task in tasks for index in task]
    first_order = orders[0][0] if orders[0] else -1
    handle = network.add_constants(
        (n_tasks, first_order, first_precedence, setup_handle, *operands)
    )
    for index, task in enumerate(tasks):
        network.candidate_cells.append(cell := network.allocate_cells([-1]))
        network.cell_references.append(len(network.parameters))
        scope = [*network.get_unfixed_variables(task), *orders[index]]
        network.add_propagator(
            "disjunctive_task", scope, (cell, index, handle), n_tasks > MAX_CHEAP_TASKS, n_tasks
        )
    # The mandatory tasks are disjoint even if each is extended by its least set-up time.
    least_setups = [0] * n_tasks if setup_times is None else setup_times.min(axis=1).tolist()
    mandatory_tasks = [
        (start, lowering.define_variable(network.layouts[length].low + setup_time))
        for (start, length, presence), setup_time in zip(tasks, least_setups, strict=True)
        if network.layouts[presence].low == 1
    ]
    no_overlap.post_edge_finding(lowering, mandatory_tasks)
