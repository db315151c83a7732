"""Every evaluated point of a run."""

import math
from functools import cached_property
from typing import Any

import moocore
import numpy as np
from pymoo.core.population import Population

from hh_core.compiling import fast_math_kernel
from pymoo_hh.mchh.append_only_table import AppendOnlyTable
from pymoo_hh.mchh.front import ParetoFront

NO_PARENT = -1
LARGE_VALUE = 1e100  # from this magnitude values are compressed, so that their squares stay finite
# A sentinel is an objective vector that the problem returns on failure. It is at least
# MIN_SENTINEL and MIN_SENTINEL_RATIO times all other values, and occurs twice within the window.
MIN_SENTINEL, MIN_SENTINEL_RATIO, SENTINEL_WINDOW = 1e4, 100, 200
# A neighbour search scans the last max(MIN_SCAN_ROWS, SCAN_COORDINATES / dimension) rows.
MIN_SCAN_ROWS, SCAN_COORDINATES = 1000, 60_000
SMALL_SAMPLE_SIZE = 16  # up to this many feasible points, the scale is their range
# A single objective is scaled by near**NEAR_EXPONENT * typical**(1 - NEAR_EXPONENT), where these
# are the gaps from the best value to that of rank 2 * dimension + 5 and to the TYPICAL_QUANTILE.
# The first keeps rewards level during fast convergence; the second keeps slow progress cheap.
NEAR_EXPONENT, TYPICAL_QUANTILE = 0.6, 0.3
_EMPTY_OPTIMUM = np.empty(0, dtype=int), 0


class Archive:
    """Every evaluated point. Its row is its index in the order of evaluation.

    Attributes
    ----------
    points : ndarray
        The points, in the unit cube.
    values : ndarray
        Their objectives, then their constraints, each feasible at or below 0.
    violations : ndarray
        0 for a feasible point; infinite for one that failed or lies outside the bounds.
    failed : ndarray of bool
        Where a value is not finite or is a sentinel. A value of 1e100 or more is a sentinel if
        the same objective or constraint has also had a non-zero value of smaller magnitude.
    """

    def __init__(
        self, dimension: int, n_obj: int, constraint_count: int, ref_point: np.ndarray | None = None
    ) -> None:
        self.n_obj, self.ref_point, self.failure_count = n_obj, ref_point, 0
        self._sentinels: list[list[float]] = []
        self._value_limits = [math.inf] * (n_obj + constraint_count)
        self._points = AppendOnlyTable(np.empty((0, dimension)))
        self._values = AppendOnlyTable(np.empty((0, n_obj + constraint_count)))
        self._metadata = AppendOnlyTable(np.empty((0, 3)))  # violation, parent, failed
        self._optimum = _EMPTY_OPTIMUM  # its rows, and the archive size for which they hold

    def __len__(self) -> int:
        return len(self._points)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the caches, which are rebuilt from the tables on demand."""
        state = vars(self) | {"_optimum": _EMPTY_OPTIMUM}
        state.pop("_index", None)
        return state

    def __contains__(self, point: np.ndarray) -> bool:
        return point.tobytes() in self._index.rows

    @property
    def points(self) -> np.ndarray:
        return self._points.rows

    @property
    def values(self) -> np.ndarray:
        return self._values.rows

    @property
    def F(self) -> np.ndarray:
        return self._values.rows[:, : self.n_obj]

    @property
    def violations(self) -> np.ndarray:
        return self._metadata.rows[:, 0]

    @property
    def failed(self) -> np.ndarray:
        return self._metadata.rows[:, 2] > 0

    @property
    def scan_start(self) -> int:
        """The first row that a neighbour search scans."""
        return max(0, len(self) - max(MIN_SCAN_ROWS, SCAN_COORDINATES // self.points.shape[1]))

    @property
    def front(self) -> ParetoFront:
        return self._index.front

    @property
    def least_violating_row(self) -> int:
        return self._index.least_violating_row

    def get_row(self, point: np.ndarray) -> int:
        return self._index.rows[point.tobytes()]

    def get_individuals(self, rows: Any) -> Population:
        return self._points.objects[rows].view(Population)

    def find_neighbors(
        self, center: np.ndarray, count: int, exclude_failed: bool = False
    ) -> np.ndarray:
        """Return up to `count` recent rows nearest to `center`, unordered."""
        start = self.scan_start
        distances = _compute_squared_distances(self.points[start:], center)
        if exclude_failed:
            distances[self.violations[start:] == np.inf] = np.inf
        rows = distances.argpartition(min(count, len(distances)) - 1)[:count]
        return start + rows[distances[rows] < np.inf]

    def add(
        self, point: np.ndarray, values: np.ndarray, violation: float, parent: int, individual: Any
    ) -> tuple[float, float]:
        """Record an evaluation, and return its gain and its reach (see :class:`Outcome`)."""
        listed = values.tolist()
        if math.inf in self._value_limits:
            self._update_value_limits(listed)
        failed = (
            not all(map(float.__lt__, listed, self._value_limits))
            or -math.inf in listed
            or math.isnan(violation)
            or self._detect_sentinel(point, listed[: self.n_obj])
        )
        if failed:
            violation, self.failure_count = math.inf, self.failure_count + 1
        index = self._index
        self._points.append(point, individual)
        self._values.append(values)
        self._metadata.append((violation, parent, failed))
        old_size = index.front.size
        gain = index.add(self, len(self) - 1, violation, parent)
        removed_count = old_size + 1 - index.front.size
        return gain, min(1.0, (1 + removed_count) / (old_size + 1)) if gain else 0.0

    def replace_values(self, values: np.ndarray, violations: np.ndarray) -> None:
        """Replace the values and violations of all rows. Deep copies keep the old tables."""
        self._values = AppendOnlyTable(values)
        self._metadata = AppendOnlyTable(np.column_stack([violations, self._metadata.rows[:, 1:]]))
        self._optimum = _EMPTY_OPTIMUM
        vars(self).pop("_index", None)

    def dominates(self, row: int, other_row: int) -> bool:
        """Constraint-domination: the smaller violation, or Pareto dominance if both are 0."""
        violations = self.violations
        if violations.item(row) or violations.item(other_row):
            return violations.item(row) < violations.item(other_row)
        f, other_f = self.F[row].tolist(), self.F[other_row].tolist()
        return f != other_f and all(map(float.__le__, f, other_f))

    def find_optimum(self) -> np.ndarray:
        """Return the non-dominated feasible rows, or else the least violating finite one."""
        rows, size = self._optimum
        if size < len(self):
            rows = self._filter_optimum(np.concatenate([rows, np.arange(size, len(self))]))
            self._optimum = rows, len(self)
        return rows

    def _filter_optimum(self, rows: np.ndarray) -> np.ndarray:
        violations = self.violations[rows]
        if violations.min() > 0:
            return rows[[violations.argmin()]] if violations.min() < np.inf else rows[:0]
        rows = rows[violations == 0]
        if self.n_obj == 1:
            return rows[[self.F[rows, 0].argmin()]]
        return rows[moocore.is_nondominated(self.F[rows])]

    def _update_value_limits(self, values: list[float]) -> None:
        for column, value in enumerate(values):
            if self._value_limits[column] == math.inf and 0 < abs(value) < LARGE_VALUE:
                self._value_limits[column] = LARGE_VALUE
                self._mark_failed(self.values[:, column] >= LARGE_VALUE)

    def _detect_sentinel(self, point: np.ndarray, f: list[float]) -> bool:
        """Return whether `f` is a sentinel. A new one marks its earlier rows as failed."""
        if min(f) < MIN_SENTINEL or f in self._sentinels:
            return f in self._sentinels
        window = slice(-SENTINEL_WINDOW, None)
        is_equal = np.equal(self.F[window], f).all(axis=1)
        if not (self.points[window][is_equal] != point).any():
            return False
        others = np.abs(self.F[window][(self.violations[window] < np.inf) & ~is_equal])
        if len(others) == 0 or (MIN_SENTINEL_RATIO * others > f).any():
            return False
        self._sentinels.append(f)
        self._mark_failed(np.equal(self.F, f).all(axis=1))
        return True

    def _mark_failed(self, mask: np.ndarray) -> None:
        if mask.any():
            self.replace_values(self.values, np.where(mask, np.inf, self.violations))
            self._metadata.rows[mask, 2] = True
            self.failure_count = int(self.failed.sum())

    @cached_property
    def _index(self) -> _ArchiveIndex:
        index = _ArchiveIndex(self.n_obj, self.ref_point)
        for row, (violation, parent, _) in enumerate(self._metadata.rows.tolist()):
            index.add(self, row, violation, int(parent))
        return index


class _ArchiveIndex:
    """The state that derives from an archive's tables, updated incrementally."""

    def __init__(self, n_obj: int, ref_point: np.ndarray | None) -> None:
        self.front = ParetoFront(n_obj, ref_point)
        self.rows: dict[bytes, int] = {}
        self.least_violating_row = self._feasible_count = 0
        self._next_scale_update = 2

    def add(self, archive: Archive, row: int, violation: float, parent: int) -> float:
        self.rows.setdefault(archive.points[row].tobytes(), row)
        if self.front.size == 0:
            min_violation = archive.violations[self.least_violating_row]
            if violation <= min_violation:
                self.least_violating_row = row
            if violation > 0:
                return 1 - violation / min_violation if violation < min_violation else 0.0
        gain = self.front.insert(row, archive.F[row]) if violation == 0 else 0.0
        if gain == 0 and parent != NO_PARENT:
            self.front.decay_priority(parent)
        self._feasible_count += violation == 0
        if self._feasible_count == self._next_scale_update:
            self._update_scale(archive, row)
        return gain

    def _update_scale(self, archive: Archive, row: int) -> None:
        count, front = self._feasible_count, self.front
        is_small_sample = count <= SMALL_SAMPLE_SIZE
        # The interval doubles at first, then grows linearly so that the total cost stays small.
        self._next_scale_update += count if count < SMALL_SAMPLE_SIZE else 10 + row // 50
        if not is_small_sample and archive.n_obj > 1:
            return front.update_scale(front.scale)
        feasible_rows = np.flatnonzero(archive.violations[: row + 1] == 0)
        F = archive.F[feasible_rows]
        if is_small_sample:
            spread = np.ptp(F, axis=0)
        else:
            typical_rank = int(TYPICAL_QUANTILE * count)
            ranks = [min(typical_rank, 2 * archive.points.shape[1] + 5), typical_rank]
            near, typical = np.partition(F, ranks, axis=0)[ranks] - F.min()
            spread = near**NEAR_EXPONENT * typical ** (1 - NEAR_EXPONENT)
        scale = np.where(spread > 0, spread, 1.0 if is_small_sample else front.scale)
        if archive.ref_point is not None and is_small_sample:
            self.front = front = ParetoFront(archive.n_obj, archive.ref_point, scale)
            for feasible_row, f in zip(feasible_rows.tolist(), F, strict=True):
                front.insert(feasible_row, f)
        front.update_scale(scale)


def compress_large_values(values: np.ndarray) -> np.ndarray:
    """Map |v| > L = LARGE_VALUE to L * (1 + log(|v| / L)), which preserves order."""
    if max(map(abs, values.tolist())) <= LARGE_VALUE:
        return values
    ratios = np.maximum(np.abs(values) / LARGE_VALUE, 1)
    return np.where(ratios > 1, np.sign(values) * LARGE_VALUE * (1 + np.log(ratios)), values)


def expand_large_values(values: np.ndarray) -> np.ndarray:
    """The inverse of `compress_large_values`."""
    ratios = np.maximum(np.abs(values) / LARGE_VALUE, 1)
    return np.where(ratios > 1, np.sign(values) * LARGE_VALUE * np.exp(ratios - 1), values)


@fast_math_kernel
def _compute_squared_distances(points: np.ndarray, center: np.ndarray) -> np.ndarray:
    distances = np.empty(len(points))
    for row in range(len(points)):
        total = 0.0
        for axis in range(len(center)):
            total += (points[row, axis] - center[axis]) * (points[row, axis] - center[axis])
        distances[row] = total
    return distances
