"""The non-dominated points that parents are selected from and gains are measured against."""

import moocore
import numpy as np

from hh_core.compiling import fast_math_kernel

CAPACITY = 8192  # bounds the cost of an insertion
SURVIVING_FRACTION = 7 / 8  # of a full front, after its most crowded points are removed
ALPHA_DOMINANCE = 0.02  # points with a smaller trade-off ratio are ignored in the normalisation
SCALE_SAMPLE_SIZE = 500  # points from which the extent of the front is estimated
MIN_SCALE_FACTOR = 0.5  # per update, of one objective's scale relative to the others'
MIN_SCALE_FRACTION = 0.1  # of the full extent, once the front has MIN_SIZE_FOR_FULL_EXTENT points
MIN_SIZE_FOR_FULL_EXTENT = 100
TOURNAMENT_SIZE = 8
GREEDY_SELECTION_PROBABILITY = 0.2  # of a tournament among all points
PRIORITY_DECAY = 0.7  # applied to a parent for each child that does not enter the front
BLOCK_SIZE = 128  # points scanned between two tests for an early exit
TCHEBYCHEFF_AUGMENTATION = 0.002  # the weight of the sum term, which breaks ties
REF_POINT_PENALTY = 10.0  # per unit of normalised distance beyond the reference point


class ParetoFront:
    """Non-dominated feasible points, with a ``scale`` that normalises their extent to about 1.

    The gain of a point f is its IGD+ distance from the others, min_p ||max(p - f, 0) / scale||.
    It is 0 for a dominated point. With a reference point, objectives are compared after
    `add_penalty`, whose distances are normalised by ``penalty_scale``.
    """

    def __init__(
        self,
        n_obj: int,
        ref_point: np.ndarray | None = None,
        penalty_scale: np.ndarray | float = 1.0,
        capacity: int = CAPACITY,
    ) -> None:
        self.size, self._ref_point, self._penalty_scale = 0, ref_point, penalty_scale
        self.scale = np.ones(n_obj)
        self._rows = np.zeros(capacity, dtype=np.int64)
        self._F = np.zeros((n_obj, capacity))  # one row per objective, so that scans vectorise
        self._gains, self._priorities = np.zeros(capacity), np.zeros(capacity)
        self._scratch = np.zeros((2, capacity))

    @property
    def rows(self) -> np.ndarray:
        """The archive row of each point, in ascending order."""
        return self._rows[: self.size]

    @property
    def F(self) -> np.ndarray:
        return self._F[:, : self.size].T

    def add_penalty(self, F: np.ndarray) -> np.ndarray:
        """Add to every objective a penalty for the distance beyond the reference point.

        This preserves dominance. Only the part of the front that dominates the reference point
        stays non-dominated or, if there is none, the part nearest to it.
        """
        if self._ref_point is None:
            return F
        excess = np.linalg.norm(np.maximum(F - self._ref_point, 0) / self._penalty_scale, axis=-1)
        return F + REF_POINT_PENALTY * excess[..., None] * self._penalty_scale

    def insert(self, row: int, f: np.ndarray) -> float:
        """Insert a point unless it is weakly dominated, and return its gain."""
        if self.size == len(self._rows):
            self._truncate()
        self.size, gain = _insert_point(
            self._F, self._rows, self._gains, self._priorities, self._scratch, self.size,
            self.scale, self.add_penalty(f), row,
        )  # fmt: skip
        return gain

    def decay_priority(self, row: int) -> None:
        """Make the point in `row` less likely to win a tournament."""
        index = self.rows.searchsorted(row)
        if index < self.size and self._rows[index] == row:
            self._priorities[index] *= PRIORITY_DECAY

    def find_max_gain(self, F: np.ndarray) -> int:
        """Return the index in `F` of the largest gain or, if all are dominated, the least lag."""
        return _find_max_gain(self._F, self.size, self.scale, self.add_penalty(F), self._scratch)

    def select_by_tournament(self, rng: np.random.Generator) -> int:
        """Select a row by gain times priority, which favours sparse regions and new points."""
        if rng.random() < GREEDY_SELECTION_PROBABILITY:
            return self._rows[(self._gains[: self.size] * self._priorities[: self.size]).argmax()]
        indices = (rng.random(TOURNAMENT_SIZE) * self.size).astype(int)
        return self._rows[indices[(self._gains[indices] * self._priorities[indices]).argmax()]]

    def select_by_weights(self, weights: np.ndarray) -> int:
        """Select the row that minimises the augmented Tchebycheff function."""
        weights = weights / weights.max()
        index = _minimize_tchebycheff(self._F, self.size, self.scale, weights, self._scratch)
        return self._rows[index]

    def find_neighbors(self, f: np.ndarray, count: int) -> np.ndarray:
        """Return the rows of the `count` points nearest to `f` in objective space."""
        if self.size <= count:
            return self.rows
        offsets = (self._F[:, : self.size] - self.add_penalty(f)[:, None]) / self.scale[:, None]
        return self._rows[np.einsum("ij,ij->j", offsets, offsets).argpartition(count)[:count]]

    def update_scale(self, scale: np.ndarray) -> None:
        """Move from `scale` towards the extent of the front, without dominance-resistant points."""
        F = self.F
        sample = np.concatenate([F[:: self.size // SCALE_SAMPLE_SIZE + 1], F[F.argmin(axis=0)]])
        sample -= sample.min(axis=0)
        extent = _compute_robust_extent(sample / scale)
        if extent.max() > 0:
            scale = scale * np.maximum(extent, MIN_SCALE_FACTOR * min(extent.max(), 1.0))
        # With too small a scale, ordinary points look dominance-resistant and it cannot recover.
        if self.size >= MIN_SIZE_FOR_FULL_EXTENT:
            extent = sample.max(axis=0)
            if len(extent) > 2:  # with two objectives, only the two extreme points are outliers
                extent *= _compute_robust_extent(sample / np.where(extent > 0, extent, 1.0))
            scale = np.maximum(scale, MIN_SCALE_FRACTION * extent)
        self._gains[: self.size] *= np.exp(np.log(self.scale / scale).mean())
        self.scale = scale

    def _truncate(self) -> None:
        gains = self._gains.copy()
        gains[self.F.argmin(axis=0)] = np.inf  # keep the extreme points
        self.size = int(SURVIVING_FRACTION * self.size)
        kept = np.sort(np.argsort(-gains, kind="stable")[: self.size])
        for column in (self._rows, self._gains, self._priorities, *self._F):
            column[: self.size] = column[kept]


def _compute_robust_extent(scaled: np.ndarray) -> np.ndarray:
    """Return the range of each objective over the points that are not alpha-dominated."""
    mixed = scaled + ALPHA_DOMINANCE * scaled.sum(axis=1, keepdims=True)
    return np.ptp(scaled[moocore.is_nondominated(mixed)], axis=0)


@fast_math_kernel
def _insert_point(
    F: np.ndarray,
    rows: np.ndarray,
    gains: np.ndarray,
    priorities: np.ndarray,
    scratch: np.ndarray,
    size: int,
    scale: np.ndarray,
    f: np.ndarray,
    row: int,
) -> tuple[int, float]:
    """Append `f`, remove the points that it dominates, and return the new size and its gain."""
    worse, better = scratch[0], scratch[1]  # ||max(p - f, 0)||^2 and ||max(f - p, 0)||^2 for each p
    for index in range(size):
        worse[index] = better[index] = 0.0
    for objective in range(len(f)):
        value, weight = f[objective], 1.0 / scale[objective]
        for index in range(size):
            offset = (F[objective, index] - value) * weight
            worse[index] += offset * offset if offset > 0 else 0.0
            better[index] += offset * offset if offset < 0 else 0.0
    gain = np.inf if size else 1.0
    for index in range(size):
        gain = min(gain, worse[index])
    if gain == 0:
        return size, 0.0
    end, gain_over_survivors = 0, 1.0
    for index in range(size):
        if better[index] == 0:
            continue
        gain_over_survivors = min(gain_over_survivors, worse[index])
        if better[index] < gains[index] * gains[index]:
            gains[index] = np.sqrt(better[index])
        if end < index:
            rows[end], gains[end], priorities[end] = rows[index], gains[index], priorities[index]
            for objective in range(len(f)):
                F[objective, end] = F[objective, index]
        end += 1
    rows[end], gains[end], priorities[end] = row, np.sqrt(gain_over_survivors), 1.0
    for objective in range(len(f)):
        F[objective, end] = f[objective]
    return end + 1, np.sqrt(gain)


@fast_math_kernel
def _find_max_gain(
    F: np.ndarray, size: int, scale: np.ndarray, candidates: np.ndarray, scratch: np.ndarray
) -> int:
    worse, margin = scratch[0], scratch[1]
    best_candidate, best_gain = 0, -np.inf
    for candidate in range(len(candidates)):
        gain, start = np.inf, 0
        while start < size and gain > best_gain:
            count = min(size - start, BLOCK_SIZE)
            for index in range(count):
                worse[index], margin[index] = 0.0, -np.inf
            for objective in range(len(scale)):
                value, weight = candidates[candidate, objective], 1.0 / scale[objective]
                block = F[objective][start:]
                for index in range(count):
                    offset = (block[index] - value) * weight
                    worse[index] += offset * offset if offset > 0 else 0.0
                    margin[index] = offset if offset > margin[index] else margin[index]
            for index in range(count):
                gain = min(gain, worse[index] if margin[index] > 0 else margin[index])
            start += count
        if gain > best_gain:
            best_candidate, best_gain = candidate, gain
    return best_candidate


@fast_math_kernel
def _minimize_tchebycheff(
    F: np.ndarray, size: int, scale: np.ndarray, weights: np.ndarray, scratch: np.ndarray
) -> int:
    maxima, sums = scratch[0], scratch[1]
    for index in range(size):
        maxima[index] = sums[index] = 0.0
    for objective in range(len(scale)):
        ideal = np.inf
        for index in range(size):
            ideal = min(ideal, F[objective, index])
        for index in range(size):
            value = (F[objective, index] - ideal) / scale[objective]
            sums[index] += value
            maxima[index] = max(maxima[index], value * weights[objective])
    best_index, best_score = 0, np.inf
    for index in range(size):
        score = maxima[index] + TCHEBYCHEFF_AUGMENTATION * sums[index]
        if score < best_score:
            best_index, best_score = index, score
    return best_index
