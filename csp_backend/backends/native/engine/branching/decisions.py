"""Decisions and backtracking.

A bitset variable is branched on as ``x = v``, then ``x != v``. A wide variable cannot represent
holes, so its range is split.
"""

import numpy as np

from csp_backend.backends.native.engine.branching.statistics import release_unfixed_variables
from csp_backend.backends.native.engine.branching.tasks import select_task_order
from csp_backend.backends.native.engine.branching.values import (
    LOWER_HALF,
    ValueFields,
    choose_value,
)
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import (
    find_literal,
    get_max,
    get_min,
    has_value,
    keep_literals,
    keep_range,
    remove_literal,
    undo_trail,
)
from csp_backend.backends.native.engine.nogoods import SPLIT
from csp_backend.backends.native.engine.propagation import clear_queues
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy


class DecisionFields(ValueFields):
    nodes: int
    needs_bisection: Integers  # by variable: its last refutation removed only one value

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.needs_bisection = np.zeros(len(self.sizes), np.int64)


@jit
def push_level(engine: DecisionFields) -> None:
    """Open a decision level that `backtrack_to` can undo."""
    if engine.depth == 0:  # changes at the root are never undone
        engine.trail_top = engine.processed_trail_top = engine.n_refutations = 0
    engine.trail_marks[engine.depth] = engine.trail_top
    engine.refutation_marks[engine.depth] = engine.n_refutations
    engine.depth += 1
    engine.stamp += 1
    engine.work += 60


@jit
def backtrack_to(engine: DecisionFields, depth: int) -> None:
    clear_queues(engine)
    undo_trail(engine, engine.trail_marks[depth])
    release_unfixed_variables(engine)
    engine.depth = depth
    engine.n_refutations = engine.refutation_marks[depth]
    engine.stamp += 1


@jit
def make_decision(engine: DecisionFields, variable: int, precedence: int) -> None:
    """Branch on `variable`. If it orders two tasks, `precedence` is their index; else -1."""
    value = engine.phases[variable]
    uses_phase = engine.uses_phases != 0 and has_value(engine, variable, value)
    if not uses_phase:
        value = (
            choose_value(engine, variable)
            if precedence < 0
            else select_task_order(engine, precedence)
        )
    bisects = not uses_phase and engine.value_order == LOWER_HALF and engine.sizes[variable] > 2
    depth, fraction = engine.depth, engine.node_fraction
    push_level(engine)
    if engine.is_wide[variable] or bisects:
        engine.decisions[depth] = SPLIT
        engine.node_fraction *= _split_range(
            engine, variable, value, bisects or engine.needs_bisection[variable] != 0
        )
    else:
        literal = engine.decisions[depth] = find_literal(engine, variable, value)
        engine.node_fraction /= engine.sizes[variable]
        keep_literals(engine, variable, literal, literal)
    engine.decision_variables[depth] = variable
    engine.alternative_fractions[depth] = fraction - engine.node_fraction
    engine.decision_counts[variable] += 1
    engine.nodes += 1


@jit
def _split_range(engine: DecisionFields, variable: int, value: int, bisects: bool) -> float:
    """Keep a subrange that contains `value`, and return its fraction of the domain."""
    low, high, size = get_min(engine, variable), get_max(engine, variable), engine.sizes[variable]
    split_value = (low + high) >> 1 if bisects else min(value, high - 1)
    if value <= split_value:
        engine.alternative_lows[engine.depth - 1] = split_value + 1
        engine.alternative_highs[engine.depth - 1] = high
        keep_range(engine, variable, low, split_value)
    else:
        engine.alternative_lows[engine.depth - 1] = low
        engine.alternative_highs[engine.depth - 1] = split_value
        keep_range(engine, variable, split_value + 1, high)
    engine.needs_bisection[variable] = 0
    return engine.sizes[variable] / size


@jit
def refute_last_decision(engine: DecisionFields) -> None:
    backtrack_to(engine, engine.depth - 1)
    literal, variable = engine.decisions[engine.depth], engine.decision_variables[engine.depth]
    engine.node_fraction = engine.alternative_fractions[engine.depth]
    if literal == SPLIT:
        size = engine.sizes[variable]
        keep_range(
            engine,
            variable,
            engine.alternative_lows[engine.depth],
            engine.alternative_highs[engine.depth],
        )
        engine.needs_bisection[variable] = engine.sizes[variable] == size - 1
    else:
        engine.refutations[engine.n_refutations] = literal
        engine.n_refutations += 1
        remove_literal(engine, literal)
