"""Propagation to a fixpoint: binary constraints first, then cheap and costly propagators."""

import numpy as np

from csp_backend.backends.native.engine.all_different import (
    AllDifferentFields,
    propagate_all_different,
)
from csp_backend.backends.native.engine.binary import BinaryFields, revise_neighbours
from csp_backend.backends.native.engine.compiling import inlined, jit
from csp_backend.backends.native.engine.cycles import CYCLE_DETECTION_WORK
from csp_backend.backends.native.engine.memory import create_queue
from csp_backend.backends.native.engine.nogoods import NogoodFields, apply_nogoods
from csp_backend.backends.native.engine.propagators import ALL_DIFFERENT, PREDICATE
from csp_backend.backends.native.engine.propagators.predicate import (
    PredicateFields,
    prepare_predicate_call,
)
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy

# The outcomes of propagation and of the search.
CONSISTENT, FAILED, PAUSED, FOUND, EXHAUSTED = range(5)
NEEDS_PREDICATE, NEEDS_VARIABLE, NEEDS_MEMORY, RESTARTED = range(5, 9)

#: The smallest domain among this many queued variables is propagated next, as it prunes most.
QUEUE_LOOKAHEAD = 16
MAX_PRUNING_VARIABLES = 1024


class PropagationFields(BinaryFields, AllDifferentFields, PredicateFields, NogoodFields):
    watcher_starts: Integers
    costly_starts: Integers  # the index of each variable's first costly watcher
    watchers: Integers  # the propagators to run when a variable changes

    # A ring buffer of the scheduled propagators.
    propagator_queue: Integers
    is_scheduled: Integers
    propagator_queue_mask: int
    propagator_queue_head: int
    propagator_queue_tail: int
    # A second one of the same size for costly propagators, which run when the first is empty.
    costly_queue: Integers
    costly_queue_head: int
    costly_queue_tail: int

    # The cause of the last failure: a propagator or, if that is -1, a variable.
    failed_propagator: int
    source_variable: int
    pruning_variables: Integers  # a ring buffer of those that caused pruning at this node
    n_pruning_variables: int
    trigger_variables: Integers  # the variable that last scheduled each propagator

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        initial, n_propagators = (
            (self.propagator_kinds != ALL_DIFFERENT).nonzero()[0],
            len(self.propagator_kinds),
        )
        (
            self.propagator_queue,
            self.is_scheduled,
            self.propagator_queue_mask,
            self.propagator_queue_tail,
        ) = create_queue(initial, n_propagators)
        self.costly_queue = np.empty_like(self.propagator_queue)
        self.pruning_variables = np.empty(MAX_PRUNING_VARIABLES, np.int64)
        self.trigger_variables = np.zeros(n_propagators, np.int64)


@jit
def _record_pruning(engine: PropagationFields, variable: int, pruned: bool) -> None:
    engine.pruning_variables[engine.n_pruning_variables & (MAX_PRUNING_VARIABLES - 1)] = variable
    engine.n_pruning_variables += pruned


@inlined
def _pop_variable(engine: PropagationFields) -> int:
    head, mask = engine.variable_queue_head, engine.variable_queue_mask
    # A key is size * QUEUE_LOOKAHEAD + offset. The scan stops at a fixed variable.
    n_candidates = min(engine.variable_queue_tail - head, QUEUE_LOOKAHEAD)
    best = min(engine.sizes[engine.variable_queue[head & mask]], 2**32) * QUEUE_LOOKAHEAD
    index = 1
    while index < n_candidates and best >= 2 * QUEUE_LOOKAHEAD:
        size = min(engine.sizes[engine.variable_queue[(head + index) & mask]], 2**32)
        best = min(best, size * QUEUE_LOOKAHEAD + index)
        index += 1
    slot = (head + best % QUEUE_LOOKAHEAD) & mask
    variable = engine.variable_queue[slot]
    engine.variable_queue[slot] = engine.variable_queue[head & mask]
    engine.variable_queue_head = head + 1
    engine.is_queued[variable] = 0
    engine.work += 20 + index
    return variable


@inlined
def _enqueue_watchers(
    engine: PropagationFields, variable: int, start: int, end: int, queue: Integers, tail: int
) -> int:
    for index in range(start, end):
        propagator = engine.watchers[index]
        is_new = (
            engine.is_scheduled[propagator] | engine.cells[engine.n_domain_cells + propagator] == 0
        )
        queue[tail & engine.propagator_queue_mask] = propagator
        tail += is_new
        engine.trigger_variables[propagator] = variable
        engine.is_scheduled[propagator] += is_new
    return tail


@inlined
def _schedule_watchers(engine: PropagationFields, variable: int) -> None:
    start, end = engine.watcher_starts[variable], engine.watcher_starts[variable + 1]
    if start < end:
        costly = engine.costly_starts[variable]
        engine.propagator_queue_tail = _enqueue_watchers(
            engine, variable, start, costly, engine.propagator_queue, engine.propagator_queue_tail
        )
        engine.costly_queue_tail = _enqueue_watchers(
            engine, variable, costly, end, engine.costly_queue, engine.costly_queue_tail
        )
        engine.work += 2 * (end - start)


@jit
def propagate_to_fixpoint(engine: PropagationFields) -> int:
    engine.cycle_detection_start = engine.work + CYCLE_DETECTION_WORK
    while engine.work < engine.work_limit:
        if engine.variable_queue_head != engine.variable_queue_tail:
            variable = _pop_variable(engine)
            engine.failed_factor = engine.failed_propagator = -1
            engine.source_variable = variable
            change_count = engine.trail_top + engine.variable_queue_tail
            if not revise_neighbours(engine, variable):
                return FAILED
            if engine.sizes[variable] == 1 and not (
                propagate_all_different(engine, variable)
                and (engine.is_wide[variable] == 1 or apply_nogoods(engine, variable))
            ):
                return FAILED
            _record_pruning(
                engine, variable, engine.trail_top + engine.variable_queue_tail != change_count
            )
            _schedule_watchers(engine, variable)
            continue
        if engine.propagator_queue_head == engine.propagator_queue_tail:
            if engine.costly_queue_head == engine.costly_queue_tail:
                return CONSISTENT
            engine.propagator_queue[engine.propagator_queue_tail & engine.propagator_queue_mask] = (
                engine.costly_queue[engine.costly_queue_head & engine.propagator_queue_mask]
            )
            engine.propagator_queue_tail += 1
            engine.costly_queue_head += 1

        propagator = engine.propagator_queue[
            engine.propagator_queue_head & engine.propagator_queue_mask
        ]
        kind = engine.propagator_kinds[propagator]
        if (
            kind == PREDICATE
            and engine.n_rejected_values < 0
            and prepare_predicate_call(engine, propagator)
        ):
            return NEEDS_PREDICATE
        engine.propagator_queue_head += 1
        engine.is_scheduled[propagator] = 0
        engine.work += 20
        change_count = engine.variable_queue_tail
        consistent = engine.propagator_functions[kind](engine, propagator)
        _record_pruning(
            engine, engine.trigger_variables[propagator], engine.variable_queue_tail != change_count
        )
        if not consistent:
            engine.failed_factor, engine.failed_propagator = (
                engine.propagator_factors[propagator],
                propagator,
            )
            return FAILED
    return PAUSED


@jit
def clear_queues(engine: PropagationFields) -> None:
    while engine.variable_queue_head != engine.variable_queue_tail:
        engine.is_queued[
            engine.variable_queue[engine.variable_queue_head & engine.variable_queue_mask]
        ] = 0
        engine.variable_queue_head += 1
    while engine.propagator_queue_head != engine.propagator_queue_tail:
        engine.is_scheduled[
            engine.propagator_queue[engine.propagator_queue_head & engine.propagator_queue_mask]
        ] = 0
        engine.propagator_queue_head += 1
    while engine.costly_queue_head != engine.costly_queue_tail:
        engine.is_scheduled[
            engine.costly_queue[engine.costly_queue_head & engine.propagator_queue_mask]
        ] = 0
        engine.costly_queue_head += 1
