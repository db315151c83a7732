"""A cooling schedule that calibrates itself on the cost differences of an initial descent.

A *margin* is the amount by which a new best improves on the previous one.
"""

import math
from collections import deque
from itertools import pairwise

# The initial descent.
DESCENT_TEMPERATURE, DESCENT_MAX_GAP = 0.2, 1.2  # in units of the scale
MIN_DESCENT_CALLS, MIN_DESCENT_PROGRESS = 300, 0.04
STALL_FRACTION = 0.08  # it ends when at most this fraction of its new bests is in its second half
SCALE_QUANTILE = 0.3
MIN_SAMPLE_SIZE, MAX_MARGINS = 3, 1000
CALIBRATION_INTERVAL = 1.12  # the ratio of the call counts at consecutive calibrations
# Penalty terms: margins above a jump by PENALTY_RATIO in their sorted list.
PENALTY_RATIO = 15.0
LATE_PENALTY_FRACTION = 0.5  # one after this fraction of the descent suggests that some remain
PENALTY_TEMPERATURE = 0.25  # cooling then starts at this multiple of the smallest one,
PENALTY_COOLING_FRACTION = 0.4  # and rejoins the regular schedule after this fraction of it
# Cooling. The temperatures are in units of the scale, at the reference budget ratio.
INITIAL_TEMPERATURE, FINAL_TEMPERATURE = 4.0, 0.22
REFERENCE_BUDGET_RATIO = 20.0  # remaining budget / budget used by the descent
INITIAL_EXPONENT, FINAL_EXPONENT = 0.3, 0.2  # of the budget ratio, in the two temperatures
QUENCH_FRACTION = 0.03  # the last part of the cooling, in which the temperature falls to 0
# Feedback from the rate of accepted uphill moves.
INITIAL_UPHILL_RATE, FINAL_UPHILL_RATE = 0.1, 0.005
FEEDBACK_GAIN, FEEDBACK_LEAK = 0.05, 4.0
RATE_WINDOW = 0.03  # the time constant of the observed rate, as a fraction of the budget
# The gap between the current and the best score, in units of the temperature.
MIN_GAP, GAP_PER_UPHILL_MOVE = 2.0, 0.04


class CoolingSchedule:
    """Geometric cooling between multiples of a scale, with a bound on the gap to the best score.

    Attributes
    ----------
    scale : float
        A low quantile of the margins by which the descent improved the best score. Penalty terms
        do not affect it, since they cause the largest and the earliest margins.
    max_gap : float
        No uphill move may end more than this above the best score. It is proportional to the
        number of uphill moves that the remaining budget is expected to accept, and so to revert.
    """

    def __init__(self, progress: float) -> None:
        self.temperature = self.scale = self.max_gap = 0.0
        self._start_progress = self._progress = progress
        self._cooling_start: float | None = None
        self._budget_ratio = 1.0
        self._call_count = self._next_calibration = 0.0
        self._margins: deque[tuple[float, float]] = deque(maxlen=MAX_MARGINS)  # (calls, margin)
        self._min_deltas: list[float] = []  # the smallest positive ones, in ascending order
        self._log_correction = self._penalty_temperature = 0.0
        self._recent_uphill, self._recent_calls = 1.0, 100.0

    def accept_move(self, delta: float, gap: float, progress: float, uniform: float) -> bool:
        """Judge a move outside an episode. ``gap`` is its score minus the best score."""
        threshold = -self.temperature * math.log1p(-uniform)
        is_accepted = delta <= 0 or (delta <= threshold and gap <= self.max_gap)
        if delta > 0 and self._cooling_start is None:
            self._min_deltas = sorted([*self._min_deltas, delta])[:MIN_SAMPLE_SIZE]
        self.update(1, 1, is_accepted and delta > 0, [-gap] if gap < 0 else [], progress)
        return is_accepted

    def update(
        self,
        call_count: int,
        fresh_count: int,
        uphill_count: int,
        margins: list[float],
        progress: float,
    ) -> None:
        """Advance by ``call_count`` calls, whose new bests improved by ``margins``.

        ``fresh_count`` of them were not replays, and of those ``uphill_count`` went uphill.
        """
        if progress < self._progress:  # a new cycle, or an extended budget
            self._start_progress = 0.0
            self._cooling_start = None if self._cooling_start is None else 0.0
        elapsed, self._progress = max(progress - self._progress, 0.0), progress
        self._call_count += call_count
        if self._cooling_start is None:
            self._margins.extend([(self._call_count, margin) for margin in margins])
            if self._call_count >= self._next_calibration:
                self._calibrate_scale(progress)
            return

        fraction = (progress - self._cooling_start) / (1 - self._cooling_start)
        rate = INITIAL_UPHILL_RATE * (FINAL_UPHILL_RATE / INITIAL_UPHILL_RATE) ** fraction
        # A leaky integrator. At its fixed point, log_correction = (1 - observed / target) / leak.
        expected = rate * fresh_count
        error = expected - uphill_count - FEEDBACK_LEAK * expected * self._log_correction
        self._log_correction += error / (1 / FEEDBACK_GAIN + FEEDBACK_LEAK * expected)
        initial = INITIAL_TEMPERATURE * self._budget_ratio**INITIAL_EXPONENT
        final = FINAL_TEMPERATURE * self._budget_ratio**FINAL_EXPONENT
        factor = initial * (final / initial) ** fraction * min((1 - fraction) / QUENCH_FRACTION, 1)
        self.temperature = self.scale * factor * math.exp(self._log_correction)
        if self._penalty_temperature > self.temperature > 0:
            weight = max(1 - fraction / PENALTY_COOLING_FRACTION, 0.0)
            self.temperature *= (self._penalty_temperature / self.temperature) ** weight

        decay = math.exp(-elapsed / RATE_WINDOW)
        self._recent_uphill = decay * self._recent_uphill + uphill_count
        self._recent_calls = decay * self._recent_calls + fresh_count
        used = max(progress - self._start_progress, MIN_DESCENT_PROGRESS)
        remaining_calls = self._call_count * (1 - progress) / used
        remaining_uphill = remaining_calls * self._recent_uphill / self._recent_calls
        self.max_gap = self.temperature * (MIN_GAP + GAP_PER_UPHILL_MOVE * remaining_uphill)

    def _calibrate_scale(self, progress: float) -> None:
        """Estimate the scale, and start cooling if the descent has stalled."""
        self._next_calibration = CALIBRATION_INTERVAL * self._call_count
        ordered = sorted([margin for _, margin in self._margins] + self._min_deltas)
        jumps = (b for a, b in pairwise(ordered[MIN_SAMPLE_SIZE - 1 :]) if b > PENALTY_RATIO * a)
        min_penalty = next(jumps, math.inf)
        regular = [(time, margin) for time, margin in self._margins if margin < min_penalty]
        if len(regular) > MIN_SAMPLE_SIZE:
            margins = sorted(margin for _, margin in regular[len(regular) // 4 :])
            self.scale = margins[int(SCALE_QUANTILE * len(margins))]
        elif self._min_deltas:  # the initial solution is close to a local optimum
            self.scale = self._min_deltas[-1]
        self.temperature = DESCENT_TEMPERATURE * self.scale
        self.max_gap = DESCENT_MAX_GAP * self.scale
        used = progress - self._start_progress
        recent_count = sum(time > self._call_count / 2 for time, _ in regular)
        if (
            self.scale
            and self._call_count >= MIN_DESCENT_CALLS
            and used >= MIN_DESCENT_PROGRESS
            and progress < 1
            and recent_count <= STALL_FRACTION * len(regular)
        ):
            self._cooling_start = progress
            self._budget_ratio = (1 - progress) / used / REFERENCE_BUDGET_RATIO
            late = LATE_PENALTY_FRACTION * self._call_count
            if any(time > late and margin >= min_penalty for time, margin in self._margins):
                self._penalty_temperature = PENALTY_TEMPERATURE * min_penalty
