"""The heuristics, sampling and acceptance criterion of ``MarkovSearch.for_permutations``."""

from typing import Any

import numpy as np
from pymoo.core.population import Population
from pymoo.core.problem import Problem

from hh_core.markov.acceptance import AdaptiveAnnealing
from pymoo_hh.local_search.heuristics import AdaptiveHeuristic
from pymoo_hh.local_search.problem import ObjectProblem
lazy from pymoo_hh.local_search import screening  # imports numba

TABU_TABLE_SIZE = 4093  # a prime, for a direct-mapped hash table of recent permutations
# Screened moves make small improvements, so the default temperature would be too low.
ACCEPTANCE = AdaptiveAnnealing(
    initial_uphill_rate=0.3, max_temperature_factor=8.0, warmup_count=600, quantile=0.25
)


def sample_permutations(
    problem: Problem, size: int, random_state: np.random.Generator
) -> Population:
    if isinstance(problem, ObjectProblem):
        return Population.new(X=[problem._create_start(random_state)])
    return Population.new(X=[random_state.permutation(problem.n_var) for _ in range(size)])


def validate_permutation(start: Any, problem: Problem) -> np.ndarray:
    permutation = np.asarray(start)
    size = permutation.size if isinstance(problem, ObjectProblem) else problem.n_var
    if permutation.ndim != 1 or not np.array_equal(np.sort(permutation), np.arange(size)):
        raise ValueError(f"{start!r} is not a permutation of range({size})")
    return permutation.astype(int)


def create_heuristics() -> list[AdaptiveHeuristic]:
    """A move compares more candidates if its features predict the cost difference better."""
    tabu_table = np.zeros(TABU_TABLE_SIZE, dtype=np.int64)
    return [
        AdaptiveHeuristic(screening.ScreenedMove(move, candidates, tabu_table), "perturb", name)
        for name, move, candidates in (
            ("reverse", screening.REVERSE, 8),
            ("swap", screening.SWAP, 3),
            ("shift", screening.SHIFT, 4),
        )
    ]
