"""The point that coordinate search improves, and what that search learns about the variables."""

import math

import numpy as np

from pymoo_hh.mchh.operators.line_samples import LineSamples
from pymoo_hh.mchh.search import Child, Search

MAX_LINE_SAMPLES = 100  # a longer line is reset, because its old samples are out of date
SYNC_INTERVAL_PER_AXIS = 1.5  # steps between two comparisons of the incumbent with the front
# A sample on a multimodal line earns MULTIMODAL_BONUS * second_minimum_gap * separability^2 *
# exp(-samples on its axis / MULTIMODAL_BONUS_DECAY), since finding a better basin takes many.
MULTIMODAL_BONUS, MULTIMODAL_BONUS_DECAY = 0.04, 30
BRACKETING_PRIORITY = 1e300  # the predicted gain of a line with at most three samples
MIN_AGREEMENT_RATIO = 4  # to conflicts, for a distance variable: most agree far from the front
NEGLIGIBLE_CHANGE = 1e-6  # in the sum of the normalised objectives
MIN_STEP_FACTOR = 0.1  # of a reset line's initial step, relative to its previous one
SEPARABILITY_TOLERANCE = 0.15  # the relative error up to which a repeated difference is unchanged
SEPARABILITY_WINDOW, SEPARABILITY_PRIOR_WEIGHT = 6, 0.3  # in tests; the prior is "separable"


class Incumbent:
    """The point that :class:`CoordinateLineSearch` and :class:`GlobalLineSearch` improve.

    It keeps the samples of a line search along each axis. A sample's value is the change in the
    sum of the normalised objectives, or the sum of the absolute changes if their signs conflict.
    A line's samples stay valid while other variables change if the problem is separable.

    Attributes
    ----------
    row : int
        The incumbent's row in the archive; -1 before the first feasible point.
    best_positions : ndarray
        The best position on each line. In a batch, several can differ from the incumbent's.
    next_positions, predicted_gains : ndarray
        The next sample of each line, and its predicted improvement.
    agreement_counts, conflict_counts : ndarray
        For each axis, the samples that changed the objectives in the same direction, and in
        opposite directions.
    crossover_miss_rate : float
        The moving average of :class:`IncumbentCrossover`'s children that did not enter the front.
    separability : float
        The moving average of tests in which a line was unchanged after other variables moved.
    is_busy : ndarray of bool
        The axes whose line search waits for a result.
    """

    def __init__(self) -> None:
        self.row, self.sample_count, self.crossover_miss_rate = -1, 0, 0.5
        self.separability, self._test_count, self._next_test = 1.0, 0, 0
        self._updated_size = -1  # the archive size when `is_busy` was last computed
        # Children by their key in `search.pending`: the axis, or None for a merge, and the point.
        self._children: dict[bytes, tuple[int | None, np.ndarray]] = {}

    @property
    def is_distance_axis(self) -> np.ndarray:
        """The axes on which the objectives agree, so that one value suits the whole front."""
        mask = self.agreement_counts > MIN_AGREEMENT_RATIO * self.conflict_counts
        if mask.all() and self.conflict_counts.any():  # a front needs one position variable
            mask[self.conflict_counts.argmax()] = False
        return mask

    def prepare_step(self, search: Search) -> bool:
        """Update the state before a proposal. Return False if no point is feasible yet."""
        archive, dimension = search.archive, search.space.dimension
        if archive.front.size == 0:
            return False
        if self.row < 0:
            self._initialize(search)
        elif self.steps_since_sync >= SYNC_INTERVAL_PER_AXIS * dimension:
            self._sync_with_front(search)
        if self._updated_size != len(archive):
            self._updated_size, self.is_busy = len(archive), np.zeros(dimension, dtype=bool)
            self._children = {k: v for k, v in self._children.items() if k in search.pending}
            self.is_busy[[axis for axis, _ in self._children.values() if axis is not None]] = True
        return True

    def get_pending_positions(self, axis: int) -> list[float]:
        return [float(point[axis]) for each, point in self._children.values() if each == axis]

    def create_child(self, search: Search, axis: int, position: float) -> Child:
        self.is_busy[axis], self.predicted_gains[axis] = True, 0.0
        point = search.archive.points[self.row].copy()
        point[axis] = position
        return self._register_child(search, axis, point)

    def _register_child(self, search: Search, axis: int | None, point: np.ndarray) -> Child:
        self._children[search.space.encode(search.space.decode(point)).tobytes()] = axis, point
        return Child(point, self.row)

    def propose_separability_test(self, search: Search) -> Child | None:
        """At growing intervals, repeat a line's second best sample from the current incumbent."""
        if self.sample_count < max(self._next_test, 2 * search.space.dimension):
            return None
        axes = np.flatnonzero(self.is_distance_axis & ~self.is_busy)
        if len(axes) < 2:
            return None
        axis, point = axes[search.pick(len(axes))], search.archive.points[self.row].copy()
        line = self.lines[axis]
        if len(line) < 3 or line.best_position != point[axis]:
            return None
        value, point[axis] = sorted(zip(line.values, line.positions, strict=True))[1]
        if value == math.inf or point in search.archive:
            return None
        self._next_test = self.sample_count + 2 + self._test_count**2
        return self.create_child(search, axis, point[axis])

    def propose_merged_point(self, search: Search) -> Child | None:
        """Combine improvements that were found concurrently, on different axes."""
        differs = self.best_positions != search.archive.points[self.row]
        if not differs.any() or any(axis is None for axis, _ in self._children.values()):
            return None
        if self.best_positions in search.archive:
            self._move_to(search, self.row)
            return None
        return self._register_child(search, None, self.best_positions.copy())

    def observe(self, search: Search, row: int, parent: int) -> float:
        """Learn from a child, and return its improvement as a gain for the whole front."""
        archive = search.archive
        self.steps_since_sync += 1
        self.sample_count += 1
        changed_axes = (archive.points[row] != archive.points[parent]).nonzero()[0]
        if is_better := archive.dominates(row, self.row):
            self.row = row
        if archive.violations[row]:
            change = np.full(archive.n_obj, math.inf)
        else:
            change = (archive.F[row] - archive.F[parent]) * self.weights
        if len(changed_axes) == 1:
            progress = self._add_sample(search, changed_axes[0], row, parent, change.tolist())
        else:
            progress = -change.sum() if is_better else 0.0
            # While others are pending, the lines may have improved since a successful merge.
            if not (search.pending and archive.dominates(row, parent)):
                self._move_to(search, self.row, changed_axes)
        if progress == 0 or not 0 < (total := np.abs(change).sum()) < math.inf:
            return 0.0
        self._progress_since_sync += progress
        gain = np.linalg.norm(change / self.weights / archive.front.scale) * progress / total
        return gain if self.is_distance_axis[changed_axes].all() else gain / archive.front.size

    def _initialize(self, search: Search) -> None:
        front, dimension = search.archive.front, search.space.dimension
        self.agreement_counts, self.conflict_counts = np.zeros(dimension), np.zeros(dimension)
        self.next_positions, self.predicted_gains = np.zeros(dimension), np.zeros(dimension)
        self.best_positions, self._initial_steps = np.full(dimension, math.nan), np.ones(dimension)
        self.lines, self.weights = [LineSamples(0.0)] * dimension, 1 / front.scale
        self.steps_since_sync, self._progress_since_sync, self._kink_votes = 0, 0.0, 0
        self._move_to(search, front.select_by_weights(np.ones(search.archive.n_obj)))

    def _sync_with_front(self, search: Search) -> None:
        """Move to a point that dominates the incumbent by more than its own recent progress."""
        rows = search.archive.front.rows
        margins = search.archive.F[self.row] - search.archive.F[rows]
        totals = np.where((margins >= 0).all(axis=1), margins @ self.weights, 0.0)
        if totals.max() > self._progress_since_sync:
            self._move_to(search, rows[totals.argmax()])
        self.steps_since_sync, self._progress_since_sync = 0, 0.0

    def _move_to(self, search: Search, row: int, axes: np.ndarray | None = None) -> None:
        """Make `row` the incumbent, and reset the lines of `axes` whose best position differs."""
        self.row, point = row, search.archive.points[row]
        for axis in range(len(point)) if axes is None else axes:
            if self.best_positions[axis] != point[axis]:
                # The shift is NaN at first, which gives a step of 1 and so samples the bounds.
                shift = abs(self.best_positions[axis] - point[axis])
                step = np.maximum(2 * shift, MIN_STEP_FACTOR * self._initial_steps[axis])
                self._initial_steps[axis] = np.fmin(1.0, step)
                self._reset_line(search, axis)

    def _add_sample(self, search: Search, axis: int, row: int, parent: int, change: list) -> float:
        """Add a child that differs from `parent` on `axis` to that line. Return its progress."""
        line, position = self.lines[axis], float(search.archive.points[row, axis])
        difference = sum(change)
        if min(change) < 0 < max(change):
            self.conflict_counts[axis] += 1
            difference = sum(map(abs, change))
        elif NEGLIGIBLE_CHANGE < abs(difference) < math.inf:
            self.agreement_counts[axis] += 1
        base = line.get_value(float(search.archive.points[parent, axis]))
        if base is None and search.pending:  # the line was reset after this child was proposed
            return 0.0
        if base is None or base == math.inf or len(line) >= MAX_LINE_SAMPLES:
            self._reset_line(search, axis)
            return 0.0
        if (old_value := line.get_value(position)) is not None and difference < math.inf:
            tolerance = SEPARABILITY_TOLERANCE * (abs(old_value - base) + abs(difference))
            is_unchanged = abs(old_value - base - difference) < tolerance
            self._test_count += 1
            window = min(self._test_count + SEPARABILITY_PRIOR_WEIGHT, SEPARABILITY_WINDOW)
            self.separability += (is_unchanged - self.separability) / window
            if difference < 0 and position != line.best_position:
                self._reset_line(search, axis)
            return 0.0
        new_line = line.with_sample(position, base + difference)
        self._kink_votes += new_line.vote_on_kink()
        self._set_line(search, axis, new_line)
        count = self.agreement_counts[axis] + self.conflict_counts[axis]
        bonus = MULTIMODAL_BONUS * math.exp(-count / MULTIMODAL_BONUS_DECAY)
        bonus = bonus * new_line.second_minimum_gap * self.separability**2
        return line.best_value - new_line.best_value + bonus

    def _reset_line(self, search: Search, axis: int) -> None:
        self._set_line(search, axis, LineSamples(float(search.archive.points[self.row, axis])))

    def _set_line(self, search: Search, axis: int, line: LineSamples) -> None:
        """Store `line`, and plan its next sample. A new line first brackets its position."""
        space, self.lines[axis] = search.space, line
        self.best_positions[axis], self.predicted_gains[axis] = line.best_position, 0.0
        is_position_axis = self.conflict_counts[axis] > 1 + self.agreement_counts[axis]
        if is_position_axis or not space.is_ordered[axis]:
            return
        steps = (-self._initial_steps[axis], self._initial_steps[axis]) if len(line) < 3 else ()
        bracket = [(line.best_position + step, -math.inf) for step in steps]
        for position, value in bracket + line.predict_minima(assume_kink=self._kink_votes > 0):
            position = space.project_coordinate(axis, position)
            if value < line.best_value and line.get_value(position) is None:
                self.next_positions[axis] = position
                self.predicted_gains[axis] = (
                    BRACKETING_PRIORITY * len(line) if len(line) <= 3 else line.best_value - value
                )
                return
