"""Predictor-corrector continuation along a curved Pareto set."""

import math

import numpy as np

from pymoo_hh.mchh.operators.incumbent import Incumbent
from pymoo_hh.mchh.operators.interpolation import fit_parabola
from pymoo_hh.mchh.operators.line_samples import LineSamples
from pymoo_hh.mchh.operators.variation import sample_with_bound_bias
from pymoo_hh.mchh.search import Child, Operator, Search

ALL_AXES = -1  # in place of an axis, for a predicted or a merged point
TARGET_CANDIDATES = 12  # the one furthest from all earlier targets and front points is taken
MAX_COMPARED_POINTS = 200  # of each of those two kinds
MIN_CROSSOVER_MISS_RATE = 0.6  # above it, the best distance variables depend on the position
MIN_INITIAL_STEP, MAX_INITIAL_STEP = 0.002, 0.25
MAX_LINE_SAMPLES = 7  # enough to fit a V or a parabola
MIN_IMPROVEMENT = 0.002  # in the sum of the normalised objectives, to justify another sample
MAX_UNIMPROVED_AXES = 2  # after which the prediction is accepted without further correction
INITIAL_BONUS = 1e-3  # per sample, until one point is complete
REACH_PER_GAIN = 2.0  # a point with gain g is the nearest one for about 2 g of the front
# The weight of the old bonus after a point that entered the front, stayed dominated, or needed
# no correction.
SUCCESS_MEMORY, FAILURE_MEMORY, UNCORRECTED_MEMORY = 0.7, 0.3, 0.1


class PredictorCorrector(Operator):
    """Fill a gap of the front where the best values of some variables depend on the others.

    The predictor picks new position variables, on which the objectives conflict, and interpolates
    the rest from the nearest points of the front. The corrector then runs a line search on each
    of the rest. Only the last sample may enter the front, so every sample reports the recent mean
    gain per sample as its progress.

    Parameters
    ----------
    incumbent : Incumbent
        Classifies the variables into position and distance variables.
    """

    def __init__(self, incumbent: Incumbent) -> None:
        self.incumbent, self._bonus = incumbent, INITIAL_BONUS
        self._correctors: list[_Corrector] = []  # several only with several workers
        # The corrector and axis of each child, by its key in `search.pending`.
        self._waiting: dict[bytes, tuple[_Corrector, int]] = {}
        self._targets: list[np.ndarray] = []
        self._curvatures: dict[int, float] = {}

    def propose(self, search: Search) -> Child | None:
        if self.incumbent.row < 0:
            return None
        for key in [key for key in self._waiting if key not in search.pending]:
            corrector, axis = self._waiting.pop(key)  # the scheduler rejected this child
            corrector.finish_axis(search, axis)
        for corrector in list(self._correctors):
            if proposal := corrector.propose_correction(search):
                return self._register_child(search, corrector, *proposal)
            if not corrector.busy_axes:
                self._correctors.remove(corrector)
                self._update_bonus(search, corrector)
        if (prediction := self._predict_point(search)) is None:
            return None
        self._correctors.append(prediction[0])
        return self._register_child(search, prediction[0], ALL_AXES, prediction[1])

    def observe(self, search: Search, row: int, parent: int) -> float:
        # The point differs from its key after a repair or rounding.
        finished = [key for key in self._waiting if key not in search.pending]
        key = search.archive.points[row].tobytes()
        if finished:
            corrector, axis = self._waiting.pop(key if key in finished else finished[0])
            corrector.observe(search, axis, row)
        return self._bonus

    def _register_child(
        self, search: Search, corrector: _Corrector, axis: int, child: Child
    ) -> Child | None:
        key = search.space.encode(search.space.decode(child.point)).tobytes()
        if key in self._waiting:
            corrector.finish_axis(search, axis)
            return None
        self._waiting[key] = corrector, axis
        corrector.busy_axes.add(axis)
        return child

    def _predict_point(self, search: Search) -> tuple[_Corrector, Child] | None:
        archive, rng, is_distance = search.archive, search.rng, self.incumbent.is_distance_axis
        is_position = ~is_distance & (self.incumbent.conflict_counts > 0)
        correctable_axes = np.flatnonzero(is_distance & search.space.is_ordered)
        is_curved = self.incumbent.crossover_miss_rate > MIN_CROSSOVER_MISS_RATE
        if not (is_curved and is_position.any() and len(correctable_axes)):
            return None
        rows = archive.front.rows[:: archive.front.size // MAX_COMPARED_POINTS + 1]
        front_points = archive.points[rows]
        candidates = sample_with_bound_bias(rng, TARGET_CANDIDATES * len(is_position))
        candidates = candidates.reshape(TARGET_CANDIDATES, -1)
        differences = candidates[:, None] - np.array([*self._targets, *front_points])
        target = candidates[(differences[..., is_position] ** 2).sum(axis=2).min(axis=1).argmax()]
        offsets = (front_points - target)[:, is_position]
        distances = np.linalg.norm(offsets, axis=1)
        first = distances.argmin()
        point, initial_step = front_points[first].copy(), MAX_INITIAL_STEP
        is_opposite = offsets @ offsets[first] < 0
        if is_opposite.any():  # the target lies between two points of the front
            second = np.flatnonzero(is_opposite)[distances[is_opposite].argmin()]
            shift = (front_points[second] - point) * search.space.is_ordered
            point += shift * distances[first] / (distances[first] + distances[second])
            step = np.abs(shift[is_distance]).max() / 4
            initial_step = min(max(step, MIN_INITIAL_STEP), MAX_INITIAL_STEP)
        point[is_position] = target[is_position]
        self._targets = [*self._targets[-MAX_COMPARED_POINTS:], point]
        axes = rng.permutation(correctable_axes).tolist()
        corrector = _Corrector(axes, initial_step, archive.F[rows], self._curvatures)
        return corrector, Child(point, rows[first])

    def _update_bonus(self, search: Search, corrector: _Corrector) -> None:
        """Move the bonus towards a finished point's credit per sample."""
        gain = corrector.compute_gain(search)
        credit = gain * min(REACH_PER_GAIN * gain, 1.0) / max(corrector.sample_count, 1)
        memory = FAILURE_MEMORY if corrector.has_improved else UNCORRECTED_MEMORY
        memory = SUCCESS_MEMORY if gain else memory
        self._bonus = memory * self._bonus + (1 - memory) * credit


class _Corrector:
    """Line searches from one predicted point, along `axes` from last to first.

    With several workers the searches run concurrently, and a last child merges their results.
    """

    def __init__(
        self,
        axes: list[int],
        initial_step: float,
        front_F: np.ndarray,
        curvatures: dict[int, float],
    ) -> None:
        self._axes, self._initial_step, self._front_F = axes, initial_step, front_F
        self._curvatures = curvatures  # by axis, and shared with the other correctors
        self._row, self._finished_axis_count = -1, 0
        self.sample_count, self.has_improved, self._is_concurrent = 0, False, False
        self.busy_axes: set[int] = set()
        self._searches: dict[int, tuple[LineSamples, int]] = {}  # each with its best row, by axis
        self._unmerged: dict[int, float] = {}  # best positions that `_row` lacks, by axis

    def propose_correction(self, search: Search) -> tuple[int, Child] | None:
        """Return an axis and its next sample; None while all are busy, or at the end."""
        points = search.archive.points
        while self._row >= 0:
            axis = next((each for each in self._searches if each not in self.busy_axes), None)
            if axis is None and not self._axes:
                break
            if axis is None:
                axis = self._axes.pop()
                self._is_concurrent |= bool(self._searches)
                self._searches[axis] = LineSamples(float(points[self._row, axis])), self._row
            line, row = self._searches[axis]
            if (position := self._find_next_position(search, axis, line)) is not None:
                point = points[row].copy()
                point[axis] = position
                return axis, Child(point, row)
            self.has_improved |= line.best_value < -MIN_IMPROVEMENT
            self._finished_axis_count += 1
            self.finish_axis(search, axis)
            if self._finished_axis_count >= MAX_UNIMPROVED_AXES and not self.has_improved:
                self._axes = []
        if self.busy_axes or not self._unmerged:
            return None
        point = points[self._row].copy()
        point[list(self._unmerged)], self._unmerged = list(self._unmerged.values()), {}
        return ALL_AXES, Child(point, self._row)

    def finish_axis(self, search: Search, axis: int) -> None:
        """End the line search on `axis`, and keep its best position."""
        self.busy_axes.discard(axis)
        if axis in self._searches:
            row, points = self._searches.pop(axis)[1], search.archive.points
            changed_axes = np.flatnonzero(points[row] != points[self._row]).tolist()
            if changed_axes == [axis] or not self._is_concurrent:
                self._row = row
            elif axis in changed_axes:
                self._unmerged[axis] = float(points[row, axis])

    def observe(self, search: Search, axis: int, row: int) -> None:
        archive = search.archive
        self.sample_count += 1
        self.busy_axes.discard(axis)
        if axis == ALL_AXES:
            self._row, self._axes = row, [] if archive.violations[row] else self._axes
            return
        (line, best_row), change = self._searches[axis], math.inf
        if not archive.violations[row]:
            change = ((archive.F[row] - archive.F[best_row]) / archive.front.scale).sum()
        line = line.with_sample(float(archive.points[row, axis]), line.best_value + change)
        self._searches[axis] = line, row if change < 0 else best_row

    def compute_gain(self, search: Search) -> float:
        """Return the point's IGD+ distance beyond the front that it was predicted from."""
        archive = search.archive
        if not self.has_improved or archive.violations[self._row]:
            return 0.0
        margins = np.maximum(self._front_F - archive.F[self._row], 0) / archive.front.scale
        return float(np.linalg.norm(margins, axis=1).min())

    def _find_next_position(self, search: Search, axis: int, line: LineSamples) -> float | None:
        positions, values, best = line.positions, line.values, line.best_position
        if len(line) == 1:
            options = [best + (self._initial_step if best < 0.5 else -self._initial_step)]
        elif len(line) == 2:
            other = sum(positions) - best
            options = [2 * best - other, (best + other) / 2]
            if axis in self._curvatures and math.inf not in values:  # a Newton step
                slope = (values[1] - values[0]) / (positions[1] - positions[0])
                options.insert(0, sum(positions) / 2 - slope / (2 * self._curvatures[axis]))
        else:
            if len(line) == 3 and (parabola := fit_parabola(positions, values)):
                self._curvatures[axis] = parabola[2]
            minima = line.predict_minima(assume_kink=False) if len(line) < MAX_LINE_SAMPLES else []
            options = [each for each, value in minima if value < line.best_value - MIN_IMPROVEMENT]
        projected = (search.space.project_coordinate(axis, option) for option in options)
        return next((each for each in projected if line.get_value(each) is None), None)
