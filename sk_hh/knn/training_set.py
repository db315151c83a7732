"""The training rows as the kernels take them, and the encoding of the user's input."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length

from sk_hh.knn.categories import CategoryEncoder
from sk_hh.knn.data import Matrix, validate_training_features
from sk_hh.knn.duplicates import DistinctRows, select_distinct_rows
from sk_hh.knn.labels import LabelEncoding, encode_target


class TrainingSet(NamedTuple):
    """Distinct rows of positive weight. Every field has a row for each, or is None."""

    indices: np.ndarray  # in the user's X
    X: Matrix
    labels: np.ndarray  # bool, in chain order
    weights: np.ndarray  # with mean 1
    groups: np.ndarray | None = None  # integers
    metric_targets: np.ndarray | None = None
    tree_logits: np.ndarray | None = None  # the boosted trees' out-of-fold predictions

    def take(self, rows: np.ndarray, factors: Any = 1.0) -> TrainingSet:
        """The subset `rows`, with their weights multiplied by `factors`."""
        subset = TrainingSet._make(None if field is None else field[rows] for field in self)
        weights = subset.weights * factors
        return subset._replace(weights=weights / weights.mean())

    def get_units(self) -> np.ndarray:
        """Consecutive numbers for the units that are left out together: groups, or else rows."""
        if self.groups is None:
            return np.arange(len(self.labels))
        return np.unique(self.groups, return_inverse=True)[1]

    def assign_folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Each row's random fold. A group is in one fold, so there may be fewer than `n_folds`."""
        units = self.get_units()
        return rng.permutation(units.max() + 1)[units] % n_folds

    def compute_priors(self) -> np.ndarray:
        return np.average(self.labels, axis=0, weights=self.weights).clip(0, 1)


class EncodedInput(NamedTuple):
    """The validated arguments of `fit`."""

    data: TrainingSet  # with labels in the order of y, and no target encoding yet
    codes: Matrix  # of the same rows: X, with each category's index in its place
    encoder: CategoryEncoder | None
    encoding: LabelEncoding
    distinct: DistinctRows


def encode_input(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    metric_targets: Any = None,
    merge_duplicates: bool = True,
) -> EncodedInput:
    """Validate the arguments of `fit`, and record the features' number and names in `estimator`."""
    codes, encoder = validate_training_features(estimator, X, allow_categories=True)
    encoding, labels = encode_target(codes, y)
    features = encoder.transform(codes) if encoder else codes
    distinct = select_distinct_rows(features, labels, sample_weight, merge_duplicates)
    rows = distinct.rows
    if metric_targets is not None:
        metric_targets = check_array(
            metric_targets, ensure_2d=False, dtype=np.float64, input_name="metric_targets"
        )
        check_consistent_length(labels, metric_targets)
        metric_targets = np.ascontiguousarray(metric_targets.reshape(len(labels), -1)[rows])
    if groups is not None:
        groups = _validate_groups(groups, len(labels), rows)
    if len(rows) < len(labels):
        codes, features, labels = codes[rows], features[rows], labels[rows]
    data = TrainingSet(rows, features, labels, distinct.weights, groups, metric_targets)
    return EncodedInput(data, codes, encoder, encoding, distinct)


def _validate_groups(groups: Any, n_samples: int, rows: np.ndarray) -> np.ndarray:
    """The group numbers of `rows`."""
    groups = np.asarray(groups, object)
    if groups.shape != (n_samples,):
        raise ValueError(f"groups must have the shape {(n_samples,)}, not {groups.shape}.")
    numbers = pd.factorize(groups)[0]
    if (numbers < 0).any():
        raise ValueError(f"groups has a missing value, first in row {numbers.argmin()}.")
    if not np.ptp(numbers[rows]):
        raise ValueError("groups must have at least 2 distinct values among the weighted rows.")
    return numbers[rows]
