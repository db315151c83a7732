"""An adapter that lets any scikit-learn classifier predict the suitable heuristics."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils import get_tags

MAX_MAGNITUDE = 1e30  # many classifiers compute in single precision


class ClassifierAdapter:
    """Handles missing and infinite features, constant labels and multilabel targets."""

    def __init__(self, classifier: Any, X: np.ndarray, y: np.ndarray) -> None:
        """Fit `classifier` to `y`: a boolean label matrix, or a vector of classes."""
        self.imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        X = self.imputer.fit_transform(X.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
        if y.ndim == 1:
            self.classifier = (classifier if y.min() < y.max() else DummyClassifier()).fit(X, y)
            return
        self.constant_labels = y[0].astype(float)
        self.varying_labels = np.flatnonzero((y != y[0]).any(axis=0))
        if len(self.varying_labels) == 1:  # a single column would be a binary target
            self.varying_labels = self.varying_labels.repeat(2)
        tags = get_tags(classifier)
        if not (tags.target_tags.multi_output or getattr(tags.classifier_tags, "multi_label", 0)):
            classifier = OneVsRestClassifier(classifier)
        self.classifier = classifier
        if len(self.varying_labels):
            classifier.fit(X, y[:, self.varying_labels].astype(int))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classifier.predict(self._impute_features(X))

    def predict_label_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the (n_instances, n_labels) label probabilities."""
        probabilities = np.tile(self.constant_labels, (len(X), 1))
        if len(self.varying_labels):
            probabilities[:, self.varying_labels] = self._predict_scores(self._impute_features(X))
        return probabilities

    def _predict_scores(self, X: np.ndarray) -> np.ndarray:
        if hasattr(self.classifier, "predict_proba"):
            scores = self.classifier.predict_proba(X)
            return np.array(scores)[:, :, 1].T if isinstance(scores, list) else scores
        if hasattr(self.classifier, "decision_function"):
            return expit(self.classifier.decision_function(X))
        return self.classifier.predict(X)

    def _impute_features(self, X: np.ndarray) -> np.ndarray:
        return self.imputer.transform(X.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
