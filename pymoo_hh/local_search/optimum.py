"""The best solution or the Pareto front of a run, and when the search continues from it."""

import math
from operator import mul
from typing import Any

import numpy as np

from pymoo_hh.local_search.problem import EvaluatedSolution, compute_delta
lazy from pymoo_hh.mchh.front import ParetoFront  # imports numba, which one objective never needs

FINAL_PHASE_PROGRESS = 0.85  # here the search returns to its best solution
MAX_FRONT_SIZE = 256  # a solution may be large
MOVES_PER_WEIGHT_VECTOR = 25


class BestSolutionTracker:
    """The best solution of a single objective, ordered by violation and then by cost."""

    def __init__(self) -> None:
        self.best: EvaluatedSolution | None = None
        self._in_final_phase = False

    def add_solution(self, candidate: EvaluatedSolution) -> bool:
        """Keep ``candidate`` if it is a new best, and return whether it is."""
        best = self.best
        if best is None or (candidate.violation, candidate.cost) < (best.violation, best.cost):
            self.best = candidate
            return best is None or compute_delta(candidate, best) < 0
        return False

    def get_solutions(self) -> list[EvaluatedSolution]:
        return [] if self.best is None or self.best.violation == math.inf else [self.best]

    def get_costs(self) -> Any:
        """The objective values of the optimum, one row for each solution."""
        return [[best.cost] for best in self.get_solutions()]

    def select_new_current(
        self, move_count: int, progress: float, rng: np.random.Generator
    ) -> EvaluatedSolution | None:
        """The solution that must replace the current one now, if any."""
        was_final, self._in_final_phase = self._in_final_phase, progress >= FINAL_PHASE_PROGRESS
        return self.best if self._in_final_phase and not was_final else None


class ParetoFrontTracker(BestSolutionTracker):
    """The non-dominated solutions. A solution's score is a weighted sum with random weights.

    Each new weight vector starts from the member with the best weighted Tchebycheff value, so
    that non-convex parts of the front are searched too.
    """

    def __init__(self, n_obj: int) -> None:
        super().__init__()
        self._front = ParetoFront(n_obj, capacity=MAX_FRONT_SIZE)
        self._members: dict[int, EvaluatedSolution] = {}
        self._next_id = 0
        self._weights: list[float] = []

    def add_solution(self, candidate: EvaluatedSolution) -> bool:
        front = self._front
        if candidate.violation:
            candidate.score = math.inf
            return not front.size and super().add_solution(candidate)
        costs = np.array(candidate.cost)
        if not front.size:
            front.scale = _compute_scale(costs[None])
            self._weights = (1 / front.scale).tolist()
        candidate.score = sum(map(mul, self._weights, candidate.cost))
        if not front.insert(self._next_id, costs):
            return False
        self.best = self._members[self._next_id] = candidate
        self._next_id += 1
        if len(self._members) > front.size:
            self._members = {row: self._members[row] for row in front.rows.tolist()}
        return True

    def get_solutions(self) -> list[EvaluatedSolution]:
        return list(self._members.values()) or super().get_solutions()

    def get_costs(self) -> Any:
        return self._front.F.copy()

    def select_new_current(
        self, move_count: int, progress: float, rng: np.random.Generator
    ) -> EvaluatedSolution | None:
        front = self._front
        if move_count % MOVES_PER_WEIGHT_VECTOR or not front.size:
            return None
        front.update_scale(_compute_scale(front.F))
        weights = rng.standard_exponential(len(front.scale)) ** 2  # favours the front's extremes
        self._weights = (weights / weights.sum() / front.scale).tolist()
        member = self._members[front.select_by_weights(weights)]
        member.score = sum(map(mul, self._weights, member.cost))
        return member


def _compute_scale(F: np.ndarray) -> np.ndarray:
    """Each objective's range; where that is 0, its magnitude; where that is 0 too, 1."""
    extent, magnitude = np.ptp(F, axis=0), abs(F[0])
    return np.where(extent > 0, extent, np.where(magnitude > 0, magnitude, 1.0))
