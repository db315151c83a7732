"""Queries on the saved arrays of a forest classifier, without scikit-learn or pandas."""

from typing import Any

import numpy as np

from sk_hh.knn.metric import proximity
from sk_hh.selection.archive import CLASSIFIER_PREFIX, Arrays
from sk_hh.selection.cost_model import Neighbors
lazy from hh_core.compiling import kernel


def _load_arrays(arrays: Arrays, prefix: str, *keys: str) -> list[Any]:
    loaded = (arrays[CLASSIFIER_PREFIX + prefix + key] for key in keys)
    return [array if array.ndim else array.item() for array in loaded]


class SavedForest:
    """A forest metric. Construction validates every index."""

    def __init__(self, arrays: Arrays) -> None:
        keys = "roots", "features", "thresholds", "links", "members", "n_rows", "n_candidates"
        *self.trees, candidate_count = _load_arrays(arrays, "forest.", *keys)
        self.row_count, self.feature_count = _load_arrays(arrays, "", "forest.n_rows", "n_features")
        proximity.validate_forest(*self.trees, self.feature_count)  # type: ignore[call-arg]
        chain = "chain." if f"{CLASSIFIER_PREFIX}chain.decay" in arrays else "sharedchain."
        neighbor_count, self.decay = _load_arrays(arrays, chain, "n_neighbors", "decay")
        self.neighbor_count = min(neighbor_count, candidate_count)
        if not 0 < self.neighbor_count <= self.row_count:
            raise ValueError(f"it has {self.neighbor_count} neighbours in {self.row_count} rows")

    @staticmethod
    def can_load(arrays: Arrays) -> bool:
        has_blend = f"{CLASSIFIER_PREFIX}blend.weights" in arrays
        return f"{CLASSIFIER_PREFIX}forest.roots" in arrays and not has_blend

    def find_neighbors(self, X: np.ndarray, compiled: bool) -> Neighbors:
        shape = len(X), self.neighbor_count
        rows, distances = np.full(shape, proximity.NO_ROW, np.int32), np.full(shape, np.inf)
        all_trees = np.ones((len(X), len(self.trees[0])), bool)
        excluded_rows = np.full(len(X), proximity.NO_ROW, np.int32)
        search: Any = (
            kernel(proximity.find_nearest_rows) if compiled else proximity.find_nearest_rows
        )
        search(*self.trees, X, all_trees, excluded_rows, rows, distances)
        return Neighbors.from_candidates((rows, distances), shape[1], self.decay, compiled)


class SavedChain:
    """A `SharedChain` and its calibration, evaluated with NumPy for all queries at once."""

    def __init__(self, arrays: Arrays, shape: tuple[int, ...]) -> None:
        (self.order,) = _load_arrays(arrays, "", "order")
        self.row_weights, self.thresholds, self.label_penalty, data, labels, starts = _load_arrays(
            arrays,
            "sharedchain.",
            *("strengths", "cuts", "link", "ballots.data", "ballots.indices", "ballots.indptr"),
        )
        keys = "odds", "priors", "yes_power", "no_power", "floor"
        self.calibration = _load_arrays(arrays, "calibration.", *keys)
        self.label_weights = arrays.get(f"{CLASSIFIER_PREFIX}label_weights", np.ones((1, 2))).T
        self.soft_labels = np.zeros(shape)
        self.soft_labels[np.arange(shape[0]).repeat(np.diff(starts)), labels] = data
        if (len(self.row_weights), len(self.order)) != shape or len(self.thresholds) != shape[1]:
            raise ValueError(f"its label chain does not match costs of the shape {shape}")

    @staticmethod
    def can_load(arrays: Arrays) -> bool:
        return arrays.get(f"{CLASSIFIER_PREFIX}sharedchain.relative") == 0

    def predict_proba(self, neighbors: Neighbors) -> np.ndarray:
        weights = neighbors.weights * self.row_weights[neighbors.rows]
        votes, factor = np.empty((len(weights), len(self.order))), np.exp(-self.label_penalty)
        for label, threshold in enumerate(self.thresholds):
            weights /= weights.sum(axis=1, keepdims=True)
            shares = self.soft_labels[neighbors.rows, label]
            votes[:, label] = (weights * shares).sum(axis=1)
            gains = np.where(votes[:, [label]] > threshold, 1 / factor, factor) - 1
            weights *= 1 + shares * gains
        odds, priors, positive_power, negative_power, floor = self.calibration
        votes = np.minimum(votes + floor * (priors - votes), 1)
        negative = ((1 - votes) ** negative_power)[:, self.order.argsort()] * self.label_weights[0]
        positive = (odds * votes**positive_power)[:, self.order.argsort()] * self.label_weights[1]
        return positive / (positive + negative)
