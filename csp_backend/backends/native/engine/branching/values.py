"""Value selection."""

import math

from csp_backend.backends.native.engine.binary import get_row_start
from csp_backend.backends.native.engine.bits import find_lowest_bit, popcount
from csp_backend.backends.native.engine.branching.tasks import TaskFields
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import (
    get_first_literal,
    get_max,
    get_min,
    get_value,
    keep_range,
    undo_trail,
)
from csp_backend.backends.native.engine.propagation import (
    FAILED,
    clear_queues,
    propagate_to_fixpoint,
)
from csp_backend.strategy import VALUE_ORDERS, Strategy

SMALLEST, LARGEST, RANDOM, PROMISE, LOWER_HALF, GREEDY = range(len(VALUE_ORDERS))
#: "greedy" probes every value of a domain up to this size, and otherwise both bounds.
MAX_PROBED_VALUES = 64
#: The work limit of one probe, during which the search cannot pause.
PROBE_WORK_LIMIT = 100_000
RANDOM_MODULUS = 2**31 - 1  # of the Park-Miller generator


class ValueFields(TaskFields):
    value_order: int
    phase_saving: int
    uses_phases: int  # during the current restart
    random_state: int

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.value_order, self.random_state = VALUE_ORDERS.index(strategy.values), 20170605
        self.phase_saving = self.uses_phases = strategy.phase_saving


@jit
def draw_integer(engine: ValueFields, bound: int) -> int:
    engine.random_state = (engine.random_state * 48271) % RANDOM_MODULUS
    return (
        engine.random_state % bound
        if bound < RANDOM_MODULUS
        else bound // RANDOM_MODULUS * engine.random_state
    )


@jit
def probe_value(engine: ValueFields, variable: int, value: int) -> bool:
    """Assign and propagate a value, to be undone by `undo_probe`. Return False on failure."""
    work_limit, engine.work_limit = engine.work_limit, engine.work + PROBE_WORK_LIMIT
    engine.stamp += 1
    is_consistent = (
        keep_range(engine, variable, value, value) and propagate_to_fixpoint(engine) != FAILED
    )
    engine.work_limit = work_limit
    return is_consistent


@jit
def undo_probe(engine: ValueFields, trail_mark: int) -> None:
    clear_queues(engine)
    undo_trail(engine, trail_mark)
    engine.stamp += 1
    engine.n_pruning_variables = 0


@jit
def _get_nth_value(engine: ValueFields, variable: int, rank: int) -> int:
    if engine.is_wide[variable]:
        return get_min(engine, variable) + rank
    cell = engine.low_cells[variable]
    while popcount(engine.cells[cell]) <= rank:
        rank -= popcount(engine.cells[cell])
        cell += 1
    word = engine.cells[cell]
    for _ in range(rank):
        word &= word - 1
    return get_value(engine, variable, (cell << 6) + find_lowest_bit(word))


@jit
def _select_by_promise(engine: ValueFields, variable: int) -> int:
    """Return the literal that maximises the product of neighbours' supports (Geelen, 1992)."""
    first_arc_word = engine.arc_word_starts[variable]
    n_arc_words = engine.arc_word_starts[variable + 1] - first_arc_word
    best, best_promise = get_first_literal(engine, variable), 0.0
    for cell in range(
        engine.low_cells[variable], engine.high_cells[variable] + 1 if n_arc_words else 0
    ):
        word = engine.cells[cell]
        while word:
            literal = (cell << 6) + find_lowest_bit(word)
            word &= word - 1
            row, promise = get_row_start(engine, variable, literal), 1.0
            for arc_word in range(n_arc_words):
                neighbour = engine.arc_word_cells[first_arc_word + arc_word]
                n_pruned = popcount(engine.cells[neighbour] & engine.rows[row + arc_word])
                promise *= 1.0 - n_pruned / engine.sizes[engine.cell_variables[neighbour]]
            if promise > best_promise:
                best, best_promise = literal, promise
    engine.work += engine.sizes[variable] * n_arc_words
    return best


@jit
def _select_by_objective(engine: ValueFields, variable: int) -> int:
    """Return the value that gives the objective the best bounds (Fages and Prud'homme, 2017)."""
    size, mark = engine.sizes[variable], engine.trail_top
    best, best_low, best_high = get_min(engine, variable), math.inf, math.inf
    for index in range(0, size, 1 if size <= MAX_PROBED_VALUES else size - 1):
        value = _get_nth_value(engine, variable, index)
        if probe_value(engine, variable, value):
            low = float(get_min(engine, engine.objective))
            high = float(get_max(engine, engine.objective))
            if low < best_low or (low == best_low and high < best_high):
                best, best_low, best_high = value, low, high
        undo_probe(engine, mark)
    return best


@jit
def choose_value(engine: ValueFields, variable: int) -> int:
    if engine.value_order == PROMISE and not engine.is_wide[variable]:
        return get_value(engine, variable, _select_by_promise(engine, variable))
    if engine.value_order == RANDOM:
        return _get_nth_value(engine, variable, draw_integer(engine, engine.sizes[variable]))
    if engine.value_order == GREEDY and engine.objective >= 0:
        return _select_by_objective(engine, variable)
    return get_max(engine, variable) if engine.value_order == LARGEST else get_min(engine, variable)
