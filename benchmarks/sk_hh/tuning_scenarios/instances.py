"""Seeded instance generation, and work limits for solvers that can only limit conflicts."""

import math
from collections.abc import Callable, Mapping

import numpy as np

MAX_CONFLICTS = 10**9


def generate_instance[T](
    instance: str, generators: Mapping[str, Callable[[np.random.Generator], T]]
) -> T:
    """Call the generator of the instance "FAMILY-SEED"."""
    family, seed = instance.split("-")
    return generators[family](np.random.default_rng(int(seed)))


def sample_edges(rng: np.random.Generator, vertex_count: int, edge_count: int) -> list[list[int]]:
    """Return the edges of an Erdős-Rényi graph G(n, m)."""
    pairs = np.transpose(np.triu_indices(vertex_count, 1))
    return rng.choice(pairs, edge_count, replace=False).tolist()


def solve_within_limit(
    solve: Callable[[int], tuple[bool, float]], limit: float, work_per_conflict: float
) -> float:
    """Return the work of `solve(max_conflicts) -> (is_solved, work)`, or inf above `limit`.

    A run that stops below `limit` is repeated with more conflicts. Resuming it would reset the
    solver's schedules, and the work would then depend on `limit`.
    """
    max_conflicts = limit / work_per_conflict
    while True:
        is_solved, work = solve(math.ceil(min(max_conflicts + 1, MAX_CONFLICTS)))
        if work > limit:
            return math.inf
        if is_solved:
            return float(max(work, 1))
        max_conflicts *= 1.3 * limit / max(work, 1)
