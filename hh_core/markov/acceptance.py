"""Acceptance criteria: whether a candidate replaces the current solution."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

IMPROVEMENT_WINDOW = 51  # recent improvements, of which a quantile is the temperature scale
MIN_TEMPERATURE_FACTOR = 0.03
UPHILL_COOLING = 1.1  # divides the temperature factor when a worse candidate is accepted
NEW_BEST_COOLING = 1.6  # divides it at a new best

# (candidate cost - current cost, fraction of the budget used, uniform number in [0, 1)) -> accept
type AcceptanceCriterion = Callable[[float, float, float], bool]


@dataclass
class AdaptiveAnnealing:
    """The Metropolis criterion, ``P(accept) = exp(-delta / T)``, with feedback control of T.

    T is a factor times a quantile of recent improvements, so the unit of cost does not matter. The
    factor rises with each non-improving candidate, and falls with each accepted uphill move and
    each new best. So T stays low while the best cost improves. Otherwise it rises until accepted
    uphill moves are a fraction ``initial_uphill_rate * (1 - progress) ** 2`` of the non-improving
    candidates.

    Parameters
    ----------
    initial_uphill_rate : float
        The target fraction at ``progress=0``.
    max_temperature_factor : float
        The factor is at most about ``max_temperature_factor * (1 - progress)``.
    warmup_count : int
        The factor is at most about ``(candidate count / warmup_count) ** 2``, since a short run
        cannot
        recover from uphill moves.
    quantile : float
        The quantile of recent improvements. Many improvements only revert an uphill move and are
        smaller than T, so a low quantile keeps T low.
    """

    initial_uphill_rate: float = 0.3
    max_temperature_factor: float = 4.0
    warmup_count: int = 300
    quantile: float = 0.6

    def __post_init__(self) -> None:
        self._factor, self._candidate_count = MIN_TEMPERATURE_FACTOR, 0
        self._gap = 0.0  # current cost - best cost
        self._min_delta = math.inf
        self._improvements: deque[float] = deque()
        self._sorted_improvements: list[float] = []

    def __call__(self, delta: float, progress: float, uniform: float) -> bool:
        self._candidate_count += 1
        if delta < 0:
            self._record_improvement(-delta)
            return True
        remaining = 1 - progress
        max_factor = min(
            (self._candidate_count / self.warmup_count) ** 2,
            self.max_temperature_factor * remaining,
        )
        self._factor *= UPHILL_COOLING ** (self.initial_uphill_rate * remaining * remaining)
        self._factor = min(self._factor, MIN_TEMPERATURE_FACTOR + max_factor)
        if delta == 0:
            return True
        if improvements := self._sorted_improvements:
            scale = improvements[int(self.quantile * len(improvements))]
        else:  # the initial solution is a local optimum
            scale = self._min_delta = min(self._min_delta, delta)
        if delta > -self._factor * scale * math.log1p(-uniform):
            return False
        self._gap += delta
        self._factor /= UPHILL_COOLING
        return True

    def _record_improvement(self, improvement: float) -> None:
        ordered = self._sorted_improvements
        if len(ordered) == IMPROVEMENT_WINDOW:
            del ordered[bisect_left(ordered, self._improvements.popleft())]
        self._improvements.append(improvement)
        insort(ordered, improvement)
        if improvement > self._gap and not math.isclose(improvement, self._gap, rel_tol=1e-6):
            self._factor = max(self._factor / NEW_BEST_COOLING, MIN_TEMPERATURE_FACTOR)
        self._gap = max(self._gap - improvement, 0.0)
