"""Fitting of one extra tree to rank-transformed features."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from sk_hh.knn.data import FEATURE_LIMIT, Matrix, is_mostly_zero
from sk_hh.knn.metric import sparse_trees
from sk_hh.knn.metric.sparse_trees import LEAF, TreeArrays

# With more targets, each tree fits this many random projections of them, which approximately
# preserve distances. With the weight column, 32 floats fill whole SIMD registers.
MAX_TARGETS = 31


class RankedFeatures:
    """Each feature as dense ranks, so that random thresholds are not wasted on long tails.

    Zero has rank zero, so sparse input stays sparse. NaN is the lowest value.
    """

    def __init__(self, X: Matrix) -> None:
        matrix = sparse.csc_array(X)
        n_features, counts = X.shape[1], np.diff(matrix.indptr)
        with_zeros = np.flatnonzero(counts < X.shape[0])
        values = np.append(
            np.nan_to_num(matrix.data, nan=-FEATURE_LIMIT), np.zeros(len(with_zeros))
        )
        features = np.append(np.repeat(np.arange(n_features), counts), with_zeros)
        order = np.lexsort((values, features))
        values, features = values[order], features[order]
        is_new_level = np.append(
            True, (values[1:] != values[:-1]) | (features[1:] != features[:-1])
        )
        self.levels = values[is_new_level]  # each feature's distinct values, concatenated
        n_levels, n_below = (
            np.bincount(features[is_new_level], each) for each in (None, self.levels < 0)
        )
        self.zeros = n_levels.cumsum() - n_levels + n_below.astype(np.intp)
        values[order] = is_new_level.cumsum() - 1 - self.zeros[features]
        values = values[: matrix.nnz]
        indices = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        self.matrix = sparse.csc_array((values.astype(np.float32), *indices), shape=X.shape)
        self.matrix = self.matrix.tocsr() if is_mostly_zero(X) else self.matrix.toarray(order="F")

    def to_feature_units(self, features: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Convert thresholds on ranks to thresholds on the original values."""
        floors = np.floor(thresholds)
        below = self.zeros[features] + floors.astype(np.intp)
        low, high = self.levels[below], self.levels[below + 1]
        between = low * (1 - (thresholds - floors)) + high * (thresholds - floors)
        return np.clip(between, low, np.nextafter(high, low))


class TreeBuilder:
    """Grows trees: with `ExtraTreeRegressor` on dense ranks, with `sparse_trees` on sparse ones."""

    def __init__(
        self, ranks: RankedFeatures, targets: np.ndarray, settings: dict[str, Any]
    ) -> None:
        self.ranks, self.targets = ranks.matrix, np.ascontiguousarray(targets, np.float64)
        n_features = self.ranks.shape[1]
        root = math.sqrt(n_features)
        self.settings = {"min_samples_split": 2, "min_samples_leaf": 1, "max_features": 1.0}
        self.settings |= settings
        if self.settings["max_features"] is None:
            self.settings["max_features"] = round(np.clip(n_features / 5, root, 8 * root))
        # A trivial fit validates the settings once, and resolves "sqrt" and fractions.
        probe = ExtraTreeRegressor(**self.settings).fit(np.zeros((1, n_features)), [0])
        self.settings["max_features"] = probe.max_features_
        if sparse.issparse(self.ranks):
            ids: dict[bytes, int] = {}
            target_ids = [ids.setdefault(row.tobytes(), len(ids)) for row in self.targets]
            self.target_ids = np.array(target_ids)
            centred = self.targets - self.targets.mean(axis=0)
            self.targets = (centred / (abs(centred).max() or 1)).astype(np.float32)

    def grow(self, weights: np.ndarray, rng: np.random.Generator) -> TreeArrays:
        """Fit a tree to the rows of positive weight."""
        targets = self.targets
        if targets.shape[1] > MAX_TARGETS:
            targets = targets @ rng.normal(size=(targets.shape[1], MAX_TARGETS)).astype(np.float32)
        if sparse.issparse(self.ranks):
            sizes = {
                name: math.ceil(size * len(weights)) if isinstance(size, float) else int(size)
                for name, size in self.settings.items()
            }
            return sparse_trees.grow(
                self.ranks, targets, self.target_ids, weights, rng=rng, **sizes
            )
        model = ExtraTreeRegressor(**self.settings, random_state=rng.integers(2**31))
        with config_context(skip_parameter_validation=True):
            tree = model.fit(self.ranks, targets, sample_weight=weights, check_input=False).tree_
        features = np.where(tree.children_left == LEAF, LEAF, tree.feature).astype(np.int32)
        children = np.column_stack([tree.children_left, tree.children_right])
        return TreeArrays(features, tree.threshold, children, tree.apply(self.ranks))
