"""Permutation moves that screen random candidates with an online linear surrogate model.

The predicted cost difference is the sum of the weights of the features that a move adds, minus
those that it removes. A feature is a pair of adjacent items for a reversal, an (item, position)
pair for a swap, and an (item, segment of positions) pair for a shift. A Kalman filter with a
diagonal covariance estimates the weights.
"""

import math

import numpy as np

from hh_core.compiling import kernel

REVERSE, SWAP, SHIFT = range(3)
SEGMENT_COUNT = 6  # few, so that nearby positions share a weight
MAX_FEATURE_COUNT = 262_139  # a prime; beyond 512 items features are hashed, to bound memory
MIN_VARIANCE = 0.1  # of a weight, initially 1: true weights drift as the permutation changes
ERROR_WINDOW = 100  # predictions in the moving average of the absolute error
INFEASIBLE_DELTA = 3  # the cost difference assumed for an infeasible move, in mean errors
OVERSAMPLING = 4  # candidates drawn for each one compared, in case those are all tabu


class ScreenedMove:
    """Draws candidate moves, and applies the non-tabu one with the least lower confidence bound.

    ``tabu_table`` holds the hashes of recent permutations, and is shared by a search's moves.
    """

    def __init__(self, move: int, candidate_count: int, tabu_table: np.ndarray) -> None:
        self._move, self._candidate_count, self._tabu_table = move, candidate_count, tabu_table
        self._model = np.empty((0, 2), dtype=np.float32)  # (weight, variance) of each feature
        self._features = np.zeros((2, 2), dtype=np.int64)  # added and removed by the last move
        self._changed_count = self._update_count = 0
        self._mean_error = 0.0

    def __call__(self, permutation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if (size := len(permutation)) < 2:
            return permutation.copy()
        if not len(self._model):
            count = min(size * (SEGMENT_COUNT if self._move == SHIFT else size), MAX_FEATURE_COUNT)
            self._model = np.tile(np.array([0, 1], np.float32), (count, 1))
        neighbor, self._changed_count = _select_neighbor(
            self._move, permutation, rng.random((OVERSAMPLING * self._candidate_count, 2)),
            self._model, self._mean_error, self._tabu_table, self._features,
        )  # fmt: skip
        return neighbor

    def update_model(self, delta: float) -> None:
        """Learn from the cost difference of the last move."""
        if math.isinf(delta):
            delta = math.copysign(INFEASIBLE_DELTA * self._mean_error, delta)
        error = _update_weights(self._model, self._features, self._changed_count, delta)
        self._update_count += 1
        self._mean_error += (error - self._mean_error) / min(self._update_count, ERROR_WINDOW)


@kernel
def _select_neighbor(
    move: int,
    permutation: np.ndarray,
    uniforms: np.ndarray,
    model: np.ndarray,
    mean_error: float,
    tabu_table: np.ndarray,
    features: np.ndarray,
) -> tuple[np.ndarray, int]:
    size, best_bound, best_hash = len(permutation), np.inf, 0
    best = positions = (0, 1)
    for draw in range(len(uniforms)):
        if best_bound < np.inf and draw * OVERSAMPLING >= len(uniforms):
            break
        source, target = int(uniforms[draw, 0] * size), int(uniforms[draw, 1] * (size - 1))
        target += target >= source
        positions = (source, target) if move == SHIFT or source < target else (target, source)
        count = _write_features(move, permutation, positions, len(model), features)
        prediction, variance = _predict_delta(model, features, count)
        bound = prediction - mean_error * math.sqrt(variance)
        if bound < best_bound:
            key = _hash_permutation(_apply_move(move, permutation, positions))
            if tabu_table[key % len(tabu_table)] != key:
                best_bound, best, best_hash = bound, positions, key
    if best_bound == np.inf:
        best = positions
    tabu_table[best_hash % len(tabu_table)] = best_hash
    count = _write_features(move, permutation, best, len(model), features)
    return _apply_move(move, permutation, best), count


@kernel
def _apply_move(move: int, permutation: np.ndarray, positions: tuple[int, int]) -> np.ndarray:
    source, target = positions
    neighbor = permutation.copy()
    if move == SWAP:
        neighbor[source] = permutation[target]
    else:
        step = 1 if source < target else -1
        for i in range(source, target, step):
            neighbor[i] = permutation[i + step if move == SHIFT else source + target - i]
    neighbor[target] = permutation[source]
    return neighbor


@kernel
def _hash_permutation(permutation: np.ndarray) -> int:
    key = 0
    for item in permutation:
        key = (key * 1_000_003 + item + 1) % 8_796_093_022_151  # a prime that avoids overflow
    return key


@kernel
def _write_features(
    move: int,
    permutation: np.ndarray,
    positions: tuple[int, int],
    feature_count: int,
    features: np.ndarray,
) -> int:
    """Write the added features to row 0 and the removed ones to row 1; return the row length."""
    size = len(permutation)
    source, target = positions
    item, other = permutation[source], permutation[target]
    added, removed = features[0], features[1]
    if move != REVERSE:
        width = SEGMENT_COUNT if move == SHIFT else size
        old, new = source * width // size, target * width // size
        added[0], added[1] = item * width + new, other * width + old
        removed[0], removed[1] = item * width + old, other * width + new
        count = 0 if old == new else 1 if move == SHIFT else 2
    else:
        before, after = permutation[source - 1], permutation[(target + 1) % size]
        added[0], added[1] = _index_edge(item, after, size), _index_edge(other, before, size)
        removed[0], removed[1] = _index_edge(other, after, size), _index_edge(item, before, size)
        count = 0 if after == item else 2  # reversing the whole cycle keeps every edge
    if size * size > feature_count:
        features %= feature_count
    return count


@kernel
def _index_edge(first: int, second: int, size: int) -> int:
    return min(first, second) * size + max(first, second)


@kernel
def _predict_delta(model: np.ndarray, features: np.ndarray, count: int) -> tuple[float, float]:
    prediction = variance = 0.0
    for column in range(count):
        added, removed = features[0, column], features[1, column]
        prediction += model[added, 0] - model[removed, 0]
        variance += model[added, 1] + model[removed, 1]
    return prediction, variance


@kernel
def _update_weights(model: np.ndarray, features: np.ndarray, count: int, delta: float) -> float:
    """One Kalman update. Returns the absolute prediction error in standard deviations."""
    prediction, variance = _predict_delta(model, features, count)
    variance += 1  # observation noise
    for row in range(2):
        for feature in features[row, :count]:
            gain = model[feature, 1] / variance
            model[feature, 0] += (1 - 2 * row) * gain * (delta - prediction)
            model[feature, 1] = max(model[feature, 1] * (1 - gain), MIN_VARIANCE)
    return abs(delta - prediction) / math.sqrt(variance)
