"""Branching on the order of two tasks that may not overlap (after Grimes and Hebrard, 2015)."""

import math

import numpy as np

from csp_backend.backends.native.engine.branching.statistics import StatisticsFields
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import get_max, get_min
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy


class TaskFields(StatisticsFields):
    is_start: Integers  # by variable
    has_starts: int
    # By precedence: a 0/1 variable, which is 1 if the first task precedes the second.
    precedence_variables: Integers
    first_starts: Integers
    second_starts: Integers
    n_precedences: int  # the unconditional ones, which come first
    # Rows of (order variable, first start, second start) that apply if both tasks are present.
    conditional_precedences: Integers
    # Trailed cells, each with an undecided conditional precedence that applies, or -1.
    candidate_cells: Integers
    n_candidate_cells: int
    presence_links: Integers  # rows of (start, presence) for the optional tasks
    order_tasks: int

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.is_start = np.zeros(len(self.sizes), np.int64)


@jit
def select_precedence(engine: TaskFields) -> int:
    """Return the undecided precedence with the least ratio of domain sizes to blame, or -1."""
    best, best_score = -1, math.inf
    for index in range(engine.n_precedences + engine.n_candidate_cells):
        precedence = index
        if index >= engine.n_precedences:
            candidate = engine.cells[engine.candidate_cells[index - engine.n_precedences]]
            if candidate < 0:
                continue
            precedence = engine.n_precedences + candidate
        if engine.sizes[engine.precedence_variables[precedence]] > 1:
            first, second = engine.first_starts[precedence], engine.second_starts[precedence]
            total_size = engine.sizes[first] + engine.sizes[second]
            score = total_size / (_get_blame(engine, first) + _get_blame(engine, second))
            if score < best_score:
                best, best_score = precedence, score
            engine.work += 4
    engine.work += engine.n_precedences + engine.n_candidate_cells
    return best


@jit
def _get_blame(engine: TaskFields, variable: int) -> float:
    return engine.blame[variable] if variable < engine.n_model_variables else engine.blame_increment


@jit
def select_task_order(engine: TaskFields, precedence: int) -> int:
    """Return the value that schedules first the task whose start range has the earlier midpoint."""
    first, second = engine.first_starts[precedence], engine.second_starts[precedence]
    return int(
        get_min(engine, first) + get_max(engine, first)
        <= get_min(engine, second) + get_max(engine, second)
    )
