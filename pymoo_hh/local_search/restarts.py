"""When the search restarts from a new initial solution."""

import math

from pymoo_hh.local_search.optimum import FINAL_PHASE_PROGRESS
from pymoo_hh.local_search.problem import EvaluatedSolution, compute_delta

STAGNATION_EVALUATIONS = 300  # for each heuristic: the minimum without a new best before a restart
STAGNATION_RATIO = 4  # the minimum of (evaluations since the best) / (evaluations to find it)
MAX_VISITED_SCORES = 1000
MAX_TRAP_SCORES = 5


class RestartPolicy:
    """Detects stagnation since the last restart. ``best`` is the best solution since then."""

    def __init__(
        self, initial: EvaluatedSolution, evaluation_count: int, progress: float, pool_size: int
    ) -> None:
        self.best = initial
        self._start_evaluation, self._start_progress = evaluation_count, progress
        self._visited_scores: set[float] = set()
        self._min_stagnation = STAGNATION_EVALUATIONS * pool_size
        self._restart_evaluation: float = evaluation_count + self._min_stagnation
        self._max_restart_progress = FINAL_PHASE_PROGRESS

    def record_improvement(
        self, current: EvaluatedSolution, evaluation_count: int, progress: float
    ) -> None:
        if compute_delta(current, self.best) < 0:
            self.best = current
            stagnation = STAGNATION_RATIO * (evaluation_count - self._start_evaluation)
            self._restart_evaluation = evaluation_count + max(self._min_stagnation, stagnation)
            used = max(progress - self._start_progress, 0)
            self._max_restart_progress = FINAL_PHASE_PROGRESS - STAGNATION_RATIO * used

    def record_uphill_move(self, current: EvaluatedSolution, evaluation_count: int) -> None:
        """Postpone the restart while accepted uphill moves reach scores not visited before."""
        if current.score not in self._visited_scores:
            if len(self._visited_scores) == MAX_VISITED_SCORES:
                self._visited_scores.clear()
            self._visited_scores.add(current.score)
            earliest = evaluation_count + self._min_stagnation
            self._restart_evaluation = max(self._restart_evaluation, earliest)

    def record_uphill_episode(self, current: EvaluatedSolution, evaluation_count: int) -> None:
        """A cooling schedule revisits scores by design, so it continues unless it has very few."""
        self.record_uphill_move(current, evaluation_count)
        if len(self._visited_scores) > MAX_TRAP_SCORES:
            self._restart_evaluation = math.inf

    def should_restart(self, evaluation_count: int, progress: float) -> bool:
        """Whether the search stagnates, and enough budget remains to reach its best again."""
        return (
            evaluation_count >= self._restart_evaluation and progress < self._max_restart_progress
        )
