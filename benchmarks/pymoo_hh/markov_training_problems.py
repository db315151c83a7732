"""Compiled problems on integer vectors, on which MarkovSearch's constants are tuned.

No benchmark reports results on them. They are compiled so that tuning can afford many runs.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from hh_core.compiling import fast_math_kernel, kernel

SWAP, REVERSE, SHIFT, SHIFT_BLOCK, SWAP_NEARBY, REASSIGN, REASSIGN_SEVERAL = range(7)
MOVES_WITH_STRENGTH = (SHIFT_BLOCK, SWAP_NEARBY, REASSIGN_SEVERAL)
TOUR, QUADRATIC, FLOW_SHOP, TARDINESS, TRUCKS, GRAPH, LINEAR, MAKESPAN = range(8)
PENALTY = 1000.0


class TrainingProblem(NamedTuple):
    """``value_count`` is 0 for a permutation. ``compute_cost`` defines the two matrices."""

    kind: int
    size: int
    value_count: int
    first: np.ndarray
    second: np.ndarray
    moves: tuple[int, ...]

    def create_start(self, rng):
        if self.value_count:
            return rng.integers(self.value_count, size=self.size)
        return rng.permutation(self.size)


@kernel
def apply_move(move, value_count, solution, strength, uniform):
    """All random choices are digits of ``uniform``, since passing a Generator is slow."""
    size, new, digits = len(solution), solution.copy(), int(uniform * 2.0**53)
    digits, i = divmod(digits, size)
    span = 1 + int(strength * (size - 2)) if move == SWAP_NEARBY else size - 1
    j = (i + 1 + digits % span) % size
    low, high = min(i, j), max(i, j) + 1
    if move in (SWAP, SWAP_NEARBY):
        new[i], new[j] = solution[j], solution[i]
    elif move == REVERSE:
        for k in range(low, high):
            new[k] = solution[low + high - 1 - k]
    elif move in (SHIFT, SHIFT_BLOCK):
        length = min(1 + int(8 * strength) if move == SHIFT_BLOCK else 1, high - low - 1)
        offset = length if i < j else high - low - length
        for k in range(low, high):
            new[k] = solution[k + offset if k + offset < high else k + offset - high + low]
    else:
        for _ in range(1 + int(5 * strength) if move == REASSIGN_SEVERAL else 1):
            digits, step = divmod(digits, value_count - 1)
            new[i] = (new[i] + 1 + step) % value_count
            digits, i = divmod(digits, size)
    return new


@fast_math_kernel
def compute_cost(kind, first, second, x):
    total = 0.0
    if kind == TOUR:  # first: distances
        for i in range(len(x)):
            total += first[x[i - 1], x[i]]
    elif kind == QUADRATIC:  # first: rows of (i, j, weight); second: distances
        for k in range(len(first)):
            total += first[k, 2] * second[x[int(first[k, 0])], x[int(first[k, 1])]]
    elif kind == FLOW_SHOP:  # first: jobs x machines
        completion_times = np.zeros(first.shape[1])
        for job in x:
            total = 0.0
            for machine in range(first.shape[1]):
                total = max(total, completion_times[machine]) + first[job, machine]
                completion_times[machine] = total
    elif kind == TARDINESS:  # first: rows of (duration, due date, weight)
        time = 0.0
        for job in x:
            time += first[job, 0]
            total += first[job, 2] * max(time - first[job, 1], 0.0)
    elif kind == TRUCKS:  # first: distances; second: one row of demands, 0 for a depot visit
        load = 0.0
        for i in range(len(x)):
            total += first[x[i - 1], x[i]]
            load += second[0, x[i]]
            if second[0, x[i]] == 0 or i == len(x) - 1:
                total += PENALTY * max(load - 100.0, 0.0)
                load = 0.0
    elif kind == GRAPH:  # first: rows of (i, j, penalty if equal, weight); second: pair costs
        for k in range(len(first)):
            a, b = np.uint32(x[np.uint32(first[k, 0])]), np.uint32(x[np.uint32(first[k, 1])])
            total += first[k, 2] * (a == b) + first[k, 3] * second[a, b]
    elif kind == LINEAR:  # first: the costs, then the constraints; second: one row of bounds
        for row in range(len(first)):
            value = 0.0
            for i in range(len(x)):
                value += first[row, i] * x[i]
            total += PENALTY * max(value - second[0, row], 0.0) if row else value + second[0, 0]
    else:  # first: jobs x machines
        loads = np.zeros(first.shape[1])
        for job in range(len(x)):
            loads[x[job]] += first[job, x[job]]
        total = loads.max()
    return total


def create_problems(seed=0):
    rng, empty = np.random.default_rng(seed), np.zeros((1, 1))

    def draw_distances(size):
        points = rng.uniform(0, 100, (size, 2))
        return cdist(points, points)

    def draw_edges(size, count, *columns):
        pairs = np.transpose(np.triu_indices(size, 1))
        pairs = pairs[rng.choice(len(pairs), count, replace=False)]
        return np.column_stack([pairs, *(np.broadcast_to(c, count) for c in columns)]) * 1.0

    durations = rng.integers(1, 100, 100)
    jobs = [durations, rng.uniform(0.1, 0.6, 100) * durations.sum(), rng.integers(1, 10, 100)]
    demands = np.array([[*rng.integers(3, 19, 50), *[0] * 5]], dtype=float)
    weights = rng.integers(1, 100, (3, 80))
    profits = weights.mean(axis=0).round() + rng.integers(0, 50, 80)
    capacities = np.array([[profits.sum() * 0.6, *weights.sum(axis=1) // 3]])
    gaps = abs(np.arange(7)[:, None] - np.arange(7))
    ordering, values = (REVERSE, SHIFT, SWAP), (REASSIGN, SWAP)
    specifications = {
        "tour": (TOUR, 80, 0, draw_distances(80), empty, ordering),
        "long tour": (TOUR, 200, 0, draw_distances(200), empty, (REVERSE, SHIFT_BLOCK)),
        "layout": (
            QUADRATIC, 30, 0, draw_edges(30, 150, rng.integers(1, 10, 150)), draw_distances(30),
            (SWAP, SHIFT, REVERSE),
        ),
        "flow shop": (FLOW_SHOP, 25, 0, rng.integers(1, 100, (25, 10)) * 1.0, empty, ordering),
        "tardiness": (TARDINESS, 100, 0, np.column_stack(jobs), empty, (SWAP_NEARBY, SHIFT)),
        "trucks": (TRUCKS, 55, 0, draw_distances(55), demands, ordering),
        "colouring": (GRAPH, 60, 3, draw_edges(60, 240, 1, 0), np.zeros((3, 3)), values),
        "spin glass": (
            GRAPH, 100, 2, draw_edges(100, 250, rng.normal(size=250), 0.5), np.ones((2, 2)),
            (REASSIGN_SEVERAL, SWAP),
        ),
        "exams": (
            GRAPH, 45, 7, draw_edges(45, 220, PENALTY, rng.integers(1, 4, 220)),
            np.where(gaps < 3, 3.0 - gaps, 0), values,
        ),
        "knapsack": (LINEAR, 80, 2, np.vstack([-profits, weights]), capacities, values),
        "makespan": (MAKESPAN, 60, 8, rng.integers(10, 100, (60, 8)) * 1.0, empty, values),
        "frequencies": (
            GRAPH, 70, 7, draw_edges(70, 200, 0, rng.lognormal(0, 1.5, 200)),
            np.where(gaps < 3, 1.0, 0.05), (REASSIGN, REASSIGN_SEVERAL, SWAP),
        ),
    }  # fmt: skip
    return {name: TrainingProblem(*fields) for name, fields in specifications.items()}
