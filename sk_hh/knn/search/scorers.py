"""Any scikit-learn scorer, applied to the validation rows' out-of-fold predictions."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from sk_hh.knn.data import take_rows
from sk_hh.knn.labels import LabelEncoding
from sk_hh.knn.training_set import TrainingSet

MAX_LABELS = 50  # with more, calling the scorer for each label's own threshold takes too long


class FixedPredictions(ClassifierMixin, BaseEstimator):
    """Returns stored predictions for any X. Labels are in the order of y."""

    def __init__(self, encoding: LabelEncoding, probabilities: np.ndarray) -> None:
        self.encoding, self.probabilities = encoding, probabilities
        self.classes_ = encoding.get_classes(probabilities.shape[1])
        self.predicted, self.has_predicted = probabilities > 0.5, False

    def predict(self, X: Any) -> Any:
        self.has_predicted = True
        return self.encoding.decode(
            self.predicted, getattr(X, "index", None) if hasattr(X, "iloc") else None
        )

    def predict_proba(self, X: Any) -> Any:
        return self.encoding.to_probabilities(self.probabilities)


class ScorerAdapter:
    """A scorer with the interface of `IncrementalScore`. Its counts are the predictions.

    `X` and `y` are the user's. `probabilities` are in the order of y, and `columns` selects the
    labels in that order from the search's predictions.
    """

    def __init__(
        self,
        scoring: Any,
        X: Any,
        y: Any,
        validation: TrainingSet,
        y_true: np.ndarray,
        estimator: FixedPredictions,
        columns: np.ndarray,
    ) -> None:
        self.scorer, self.estimator, self.columns = get_scorer(scoring), estimator, columns
        self.y_true, self.positives = y_true, validation.weights @ y_true
        # Not every scorer takes sample_weight, so the rows are resampled systematically by weight.
        totals = validation.weights.cumsum()
        self.rows = totals.searchsorted(np.arange(0.5, totals[-1]))
        estimator.probabilities = estimator.probabilities[self.rows]
        self.X, self.y = (take_rows(table, validation.indices[self.rows]) for table in (X, y))
        self.scale = abs(
            self.compute_score(y_true) - self.compute_score(np.roll(y_true, 1, axis=0))
        )

    def count(self, predicted: np.ndarray, rows: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.y_true.shape, np.int8)
        counts[rows] = predicted
        return counts

    def compute_score(self, counts: np.ndarray) -> float:
        self.estimator.predicted = np.ascontiguousarray(counts[self.rows][:, self.columns] > 0.5)
        return float(self.scorer(self.estimator, self.X, self.y))

    def estimate_sensitivity(self, label: int) -> float:
        """As for macro-F1, in units of the gap between perfect and shuffled predictions."""
        return self.scale / (self.positives[label] + 1) / len(self.positives)
