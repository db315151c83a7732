"""An episode: many calls of one perturbation in a Metropolis loop with no other bookkeeping."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from pymoo_hh.local_search.integrity import MODIFIED_ARGUMENT, RETURNED_NONE
from pymoo_hh.local_search.problem import RELATIVE_TOLERANCE, EvaluatedSolution, convert_cost
from pymoo_hh.local_search.replay import ReplayQueue, SeekableGenerator, draw_seeds
from pymoo_hh.local_search.schedule import CoolingSchedule


class EvaluationError(Exception):
    """The cost function, as opposed to the heuristic, raised ``cause``."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class MetropolisEpisode:
    """The pre-drawn random numbers of an episode's calls, and their outcomes so far.

    While ``current`` is infeasible, the score of a solution is its violation.

    Attributes
    ----------
    initial, current, best : EvaluatedSolution
        The current solution at the start and now, and the best one since the last restart.
    position : int
        The number of calls made.
    best_scores : list of float
        The score of ``best`` at the start, then after each improvement.
    uphill, downhill, near_misses : list of int
        The indices of the calls that were accepted with a positive or negative delta, and of those
        that were rejected with a delta below the queue's threshold.
    """

    def __init__(
        self,
        length: int,
        strengths: list[float] | None,
        queue: ReplayQueue,
        schedule: CoolingSchedule,
        current: EvaluatedSolution,
        best: EvaluatedSolution,
        rng: np.random.Generator,
    ) -> None:
        self.length, self.strengths, self.queue = length, strengths, queue
        self.initial, self.current, self.best = current, current, best
        self.is_feasible = not current.violation
        self.seeds = queue.pop_seeds(length)
        self.replay_count = len(self.seeds)
        self.seeds += draw_seeds(length - self.replay_count, rng)
        # P(delta <= T * Exp(1)) = exp(-delta / T), which is the Metropolis criterion.
        self._tolerance = RELATIVE_TOLERANCE * abs(self.get_score(current))
        exponentials = rng.standard_exponential(length)
        self._thresholds = (schedule.temperature * exponentials + self._tolerance).tolist()
        self._max_gap = schedule.max_gap
        self._near_miss_delta = queue.get_threshold(schedule.scale)
        self.position = 0
        self.best_scores = [self.get_score(best)]
        self.uphill: list[int] = []
        self.downhill: list[int] = []
        self.near_misses: list[int] = []

    def get_score(self, evaluated: EvaluatedSolution) -> float:
        if not self.is_feasible:
            return evaluated.violation
        return math.inf if evaluated.violation else evaluated.score

    def count_fresh(self, indices: list[int]) -> int:
        """How many of these calls were not replays."""
        return len(indices) - bisect_left(indices, self.replay_count)

    def prepare_call(self, generator: SeekableGenerator) -> dict[str, float]:
        """Seek to the next call's seed, and return its keyword arguments."""
        generator.state[:] = seed = self.seeds[self.position]
        return {"strength": self.strengths[seed[0]]} if self.strengths else {}

    def run_calls(
        self,
        call_count: int,
        function: Callable[..., Any],
        compute_cost: Callable[[Any], Any],
        generator: SeekableGenerator,
        evaluated: EvaluatedSolution | None = None,
    ) -> None:
        """Make the next calls. The state stays consistent if one raises.

        ``evaluated`` is the record of the result, for a single call that was made elsewhere.
        """
        solution, score = self.current.solution, self.get_score(self.current)
        best_solution, best_score = self.best.solution, self.get_score(self.best)
        seeds, thresholds, strengths = self.seeds, self._thresholds, self.strengths
        rng, rng_state = generator.rng, generator.state
        tolerance, max_gap, near_miss_delta = self._tolerance, self._max_gap, self._near_miss_delta
        index, has_moved = self.position, False
        try:
            for index in range(self.position, self.position + call_count):
                rng_state[:] = seed = seeds[index]
                if strengths is None:
                    new = function(solution, rng)
                else:
                    new = function(solution, rng, strength=strengths[seed[0]])
                if new is None:
                    raise TypeError(RETURNED_NONE)
                try:
                    cost = compute_cost(new)
                    try:
                        cost = float(cost)
                    except TypeError:
                        cost = convert_cost(cost, 1)
                except Exception as error:
                    raise EvaluationError(error) from error
                delta = cost - score
                if new is solution:
                    if evaluated is None and not math.isclose(cost, score):
                        raise ValueError(MODIFIED_ARGUMENT)
                elif delta <= thresholds[index] and (delta <= 0 or cost - best_score <= max_gap):
                    if delta > tolerance:
                        self.uphill.append(index)
                    elif delta < -tolerance:
                        if cost == -math.inf:
                            continue
                        self.downhill.append(index)
                    solution, score, has_moved = new, cost, True
                    if cost < best_score:
                        if cost < best_score - tolerance:
                            self.best_scores.append(cost)
                        best_solution, best_score = new, cost
                elif delta < near_miss_delta:
                    self.near_misses.append(index)
            index += 1
        finally:
            self.position = index
            if best_score < self.get_score(self.best):
                self.best = evaluated or EvaluatedSolution(best_solution, best_score, best_score)
            if has_moved:
                self.current = evaluated or EvaluatedSolution(solution, score, score)

    def update_queue(self) -> None:
        fresh_count = self.position - self.replay_count
        self.queue.update_threshold(self.count_fresh(self.near_misses), fresh_count)
        self.queue.seeds.extend(map(self.seeds.__getitem__, self.near_misses))
        self.queue.improving_seeds.extend(map(self.seeds.__getitem__, self.downhill))
