"""The samples of a one-dimensional search, and the positions that they suggest next."""

import math
from bisect import bisect_left

from pymoo_hh.mchh.operators.interpolation import Minimum, fit_parabola, interpolate_minimum

MAX_REFINED_MINIMA = 4  # their values also locate the minimum of the global trend
MIN_DECREASE_RATIO = 0.1  # of a local minimum's predicted decrease to its gap from the best value
MIN_TREND_CLEARANCE = 1 / 16  # of the trend's minimum from any sample, relative to its bracket
MAX_STEP_HEIGHT, STEP_EPSILON = 2.0, 0.1  # STEP's cap and target improvement, in `value_spread`
KINK_THRESHOLD = 0.02  # of a parabola's depth, by which a sample must lie below its vertex


class LineSamples:
    """Immutable samples along one axis, sorted by position. An infeasible one has the value inf.

    Attributes
    ----------
    local_minima : list of int
        The indices of the samples that are below their neighbours, lowest first.
    """

    def __init__(
        self, best_position: float, samples: tuple[list[float], list[float]] | None = None
    ) -> None:
        self.positions, self.values = samples or ([best_position], [0.0])
        self.best_position, self.best_value = best_position, min(self.values)
        padded = [math.inf, *self.values, math.inf]
        minima = [i for i in range(len(self.values)) if padded[i] > padded[i + 1] <= padded[i + 2]]
        self.local_minima = sorted(minima, key=self.values.__getitem__)

    def __len__(self) -> int:
        return len(self.positions)

    def __deepcopy__(self, memo: dict) -> LineSamples:
        return self

    @property
    def value_spread(self) -> float:
        """The upper quartile of the feasible values, minus the best."""
        finite = sorted(value for value in self.values if value < math.inf)
        return finite[len(finite) * 3 // 4] - self.best_value

    @property
    def second_minimum_gap(self) -> float:
        """The second lowest local minimum minus the lowest; 0 with fewer than three."""
        minima = self.local_minima
        return self.values[minima[1]] - self.best_value if len(minima) >= 3 else 0.0

    def get_value(self, position: float) -> float | None:
        index = bisect_left(self.positions, position)
        return self.values[index] if self.positions[index : index + 1] == [position] else None

    def with_sample(self, position: float, value: float) -> LineSamples:
        if self.get_value(position) is not None:
            return self
        index = bisect_left(self.positions, position)
        positions = [*self.positions[:index], position, *self.positions[index:]]
        values = [*self.values[:index], value, *self.values[index:]]
        best_position = position if value < self.best_value else self.best_position
        return LineSamples(best_position, (positions, values))

    def predict_minima(self, assume_kink: bool) -> list[Minimum]:
        """Interpolate each local minimum, and the trend through the lowest three. Best first."""
        predictions = []
        for index in self.local_minima[:MAX_REFINED_MINIMA]:
            if minimum := interpolate_minimum(self.positions, self.values, index, assume_kink):
                decrease = self.values[index] - minimum[1]
                if decrease > MIN_DECREASE_RATIO * (self.values[index] - self.best_value):
                    value = min(minimum[1], self.best_value - MIN_DECREASE_RATIO * decrease)
                    predictions.append((minimum[0], value))
        if len(self.local_minima) >= 3:
            lowest = sorted(self.local_minima[:3])
            bracket = [self.positions[index] for index in lowest]
            trend = fit_parabola(bracket, [self.values[index] for index in lowest])
            if trend and 0 < trend[0] < 1:
                clearance = min(abs(trend[0] - position) for position in self.positions)
                if clearance > MIN_TREND_CLEARANCE * (bracket[2] - bracket[0]):
                    predictions.append(trend[:2])
        return sorted(predictions, key=lambda minimum: minimum[1])

    def split_easiest_interval(self, fraction: float, pending: list[float]) -> float:
        """Return the position at `fraction` of the interval that the STEP algorithm selects.

        That is the interval in which a parabola of the least curvature improves the best value.
        The `pending` positions count as samples of the upper quartile's value.
        """
        spread, line = self.value_spread + 1e-300, self
        for position in pending:
            line = line.with_sample(position, self.best_value + spread)
        roots = [
            math.sqrt(min((value - self.best_value) / spread, MAX_STEP_HEIGHT) + STEP_EPSILON)
            for value in line.values
        ]
        ends, roots = [0.0, *line.positions, 1.0], [roots[0], *roots, roots[-1]]
        left = max(
            range(len(ends) - 1), key=lambda i: (ends[i + 1] - ends[i]) / (roots[i] + roots[i + 1])
        )
        return ends[left] + fraction * (ends[left + 1] - ends[left])

    def vote_on_kink(self) -> int:
        """With four samples, return 1 if the best is below the others' parabola, and -1 if not."""
        best = self.local_minima[0]
        if len(self) != 4 or best in (0, 3) or math.inf in self.values:
            return 0
        positions, values = (row[:best] + row[best + 1 :] for row in (self.positions, self.values))
        if values[1] > min(values) or not (parabola := fit_parabola(positions, values)):
            return 0
        threshold = parabola[1] - KINK_THRESHOLD * (max(values) - parabola[1])
        return 1 if self.best_value < threshold else -1
