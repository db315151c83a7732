"""A fitted chain, and prediction from encoded features."""

from typing import NamedTuple

import numpy as np

from sk_hh.knn.calibration import BetaCalibration
from sk_hh.knn.candidates import Candidates
from sk_hh.knn.data import Matrix
from sk_hh.knn.duplicates import DuplicateIndex
from sk_hh.knn.labels import LabelEncoding
from sk_hh.knn.masked_chain import MaskedChain
from sk_hh.knn.metric.blend import BlendMetric
from sk_hh.knn.metric.learning import Metric
from sk_hh.knn.search.thresholds import DecisionRule
from sk_hh.knn.shared_chain import SharedChain
from sk_hh.knn.stacking import StackedModels


class ChainModel(NamedTuple):
    """The parts of a fitted model. The results of its methods have labels in the order of y."""

    encoding: LabelEncoding
    order: np.ndarray  # (n_labels,) the labels' indices in y, in chain order
    sample_indices: np.ndarray  # (n_rows,) the stored rows' indices in X
    label_weights: np.ndarray  # (n_labels, 2) in the order of y: the weights of 0 and of 1
    metric: Metric
    chain: MaskedChain | SharedChain
    calibration: BetaCalibration
    stack: StackedModels | None = None
    duplicates: DuplicateIndex | None = None
    decision: DecisionRule | None = None

    def compute_probabilities(self, X: Matrix, candidates: Candidates | None = None) -> np.ndarray:
        """The (n_queries, n_labels) probabilities. For multiclass y they are not normalised."""
        votes = self.chain.compute_votes(candidates or self.metric.find_candidates(X))
        probabilities = self.calibration.to_probabilities(votes)
        if self.stack:
            assert isinstance(self.metric, BlendMetric)
            probabilities = self.stack.pool(X, self.metric.linear, probabilities)
        probabilities = probabilities.take(self.order.argsort(), axis=1)
        if self.duplicates:
            probabilities = self.duplicates.adjust(X, probabilities)
        return self.apply_label_weights(probabilities)

    def apply_label_weights(self, probabilities: np.ndarray) -> np.ndarray:
        """The posteriors after multiplying each class's prior by its weight."""
        if (self.label_weights == 1).all():
            return probabilities
        positive = (probabilities + 1e-12) * self.label_weights[:, 1]
        if self.encoding.is_multiclass:
            return positive / positive.sum(axis=1, keepdims=True)
        return positive / (positive + (1 + 1e-12 - probabilities) * self.label_weights[:, 0])

    def predict(self, X: Matrix, threshold: float) -> np.ndarray:
        """The (n_queries, n_labels) boolean predictions."""
        rule, encoding = self.decision, self.encoding
        if rule and encoding.multilabel and isinstance(self.chain, SharedChain):
            votes = rule.apply_to(self.chain).compute_votes(self.metric.find_candidates(X))
            predicted = (votes > rule.thresholds).take(self.order.argsort(), axis=1)
            return (
                self.duplicates.adjust(X, 1.0 * predicted) > 0.5 if self.duplicates else predicted
            )
        probabilities = self.compute_probabilities(X)
        if rule and not encoding.multilabel:
            predicted = rule.predict(np.asarray(encoding.to_probabilities(probabilities)), False)
            return predicted[:, -len(self.order) :]
        if encoding.is_multiclass:
            return probabilities.argmax(axis=1)[:, None] == np.arange(len(self.order))
        return probabilities > (rule.thresholds[self.order.argsort()] if rule else threshold)

    def compute_neighbor_weights(self, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The candidates' stored rows, and their (n_queries, n_labels, n_candidates) weights."""
        candidates = self.metric.find_candidates(X)
        weights = np.zeros((X.shape[0], len(self.order), candidates.rows.shape[1]))
        self.chain.compute_votes(candidates, weights)
        return candidates.rows, weights[:, self.order.argsort()]

    def get_masks(self) -> np.ndarray:
        """The (n_labels, n_rows) stored rows that may vote for each label."""
        return self.chain.get_masks()[self.order.argsort()]
