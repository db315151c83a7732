"""Small forests whose out-of-bag neighbours estimate test performance without refitting."""

import math
from typing import Any

import numpy as np
from joblib import Parallel

from sk_hh.knn.data import FEATURE_LIMIT
from sk_hh.knn.metric.forest import fit_forest
from sk_hh.selection.cost_model import Neighbors

TREE_COUNT, NEIGHBOR_COUNT, MAX_ROWS = 30, 32, 500
MIN_SUBSET_SIZE = 8
MAX_ERROR_RATIO = 0.93  # all features take several times as long, so they must clearly gain


def select_max_features(X: np.ndarray, targets: np.ndarray, seed: int) -> int:
    """Return the forest's `max_features`: a subset or all, by out-of-bag absolute error.

    A subset decorrelates the trees, which is best with many weakly informative features. With a
    few informative ones among many, it makes the trees split mostly on noise.
    """
    feature_count = X.shape[1]
    if (subset_size := get_subset_size(feature_count)) == feature_count:
        return feature_count
    sample = np.random.default_rng(seed).permutation(len(X))[:MAX_ROWS]
    X, targets = X[sample], targets[sample]

    def compute_error(max_features: int) -> float:
        rows, weights = find_out_of_bag_neighbors(X, targets, seed, max_features=max_features)
        return abs(np.einsum("rn,rnt->rt", weights, targets[rows]) - targets).sum()

    use_all = compute_error(feature_count) < MAX_ERROR_RATIO * compute_error(subset_size)
    return feature_count if use_all else subset_size


def get_subset_size(feature_count: int) -> int:
    size = max(round(math.sqrt(feature_count)), feature_count // 5, MIN_SUBSET_SIZE)
    return min(size, feature_count)


def find_out_of_bag_neighbors(
    X: np.ndarray, targets: np.ndarray, seed: int, n_trees: int = TREE_COUNT, **tree_settings: Any
) -> Neighbors:
    """Return each row's neighbours in the trees that were fitted without it."""
    forest, candidates = fit_forest(
        X.clip(-FEATURE_LIMIT / 2, FEATURE_LIMIT / 2),
        targets,
        n_trees=n_trees,
        n_candidates=NEIGHBOR_COUNT,
        rng=np.random.default_rng(seed),
        parallel=Parallel(1),
        **tree_settings,
    )
    return Neighbors.from_candidates(candidates, NEIGHBOR_COUNT, forest.decay)
