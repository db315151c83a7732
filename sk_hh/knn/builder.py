"""Builds calibrated models from one learned metric, for any subset of its rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sk_hh.knn.boosting import BoostedTrees
from sk_hh.knn.calibration import BetaCalibration, fit_calibration
from sk_hh.knn.candidates import Candidates
from sk_hh.knn.masked_chain import MaskedChain, pack_labels
from sk_hh.knn.metric.learning import Metric, MetricLearner
from sk_hh.knn.search.prototypes import fit_soft_labels, select_prototypes
from sk_hh.knn.settings import MIN_ROWS, ChainSettings
from sk_hh.knn.shared_chain import SharedChain
from sk_hh.knn.stacking import (
    StackedModels,
    fit_logistic,
    fit_pool_weights,
    pool_predictions,
    stack_predictions,
)
from sk_hh.knn.training_set import TrainingSet

MAX_VALIDATION_ROWS = 10_000  # where no masks evolve; each scans all stored rows
DEFAULT_CHAIN_PENALTY = 0.6  # the log weight that a neighbour loses by differing on every label
SOFT_LABEL_SMOOTHING = 0.5  # a small model's targets: this much full-model vote, the rest label
PROTOTYPE_DECAY_GAIN = 0.25  # soft labels are already averages, so a vote needs fewer rows
N_LOGISTIC_FOLDS = 5


class ValidatedChain(NamedTuple):
    """A model's parts, with the out-of-fold predictions that searches are evaluated on."""

    stored: TrainingSet
    metric: Metric
    chain: MaskedChain | SharedChain
    calibration: BetaCalibration
    stack: StackedModels | None
    validation: TrainingSet
    neighbors: Candidates  # of the validation rows, among the stored rows
    votes: np.ndarray  # (n_validation_rows, n_labels)
    probabilities: np.ndarray  # the same, calibrated and pooled


class ChainBuilder:
    """Learns the metric from `data`, and any logistic regression to stack with `trees`."""

    def __init__(
        self, model: Any, data: TrainingSet, trees: BoostedTrees | None, rng: np.random.Generator
    ) -> None:
        self.model, self.data, self.trees, self.rng = model, data, trees, rng
        self.learner = MetricLearner(model, data, rng)
        if trees:
            self.coefficients, self.linear_logits = fit_logistic(
                self.learner.linear,
                self.learner.codes,
                _get_classes(data.labels),
                max(data.labels.shape[1], 2),
                data.weights,
                data.assign_folds(N_LOGISTIC_FOLDS, rng),
            )

    def build(
        self, settings: ChainSettings, stored: TrainingSet, masks: np.ndarray | None = None
    ) -> ValidatedChain:
        """The model that stores a subset of `data`, with an (n_labels, n_rows) mask over it."""
        validation = stored
        if len(stored.labels) > MAX_VALIDATION_ROWS and not settings.mask_evolution.n_evaluations:
            rows = self.rng.choice(len(stored.labels), MAX_VALIDATION_ROWS, replace=False)
            validation = stored.take(np.sort(rows))
        metric, neighbors = self.learner.build_metric(stored, validation, settings)
        chain = self._create_chain(settings, metric, stored, stored.compute_priors())
        chain = chain if masks is None else chain.apply_masks(masks)
        return self.calibrate(settings, stored, metric, chain, validation, neighbors)

    def shrink(self, settings: ChainSettings, full: ValidatedChain, count: int) -> ValidatedChain:
        """A model that stores `count` prototypes of the rows of `full`, or all if it has fewer."""
        data, masks, count = full.stored, full.chain.get_masks(), max(count, MIN_ROWS)
        if count >= len(data.labels):
            return self.build(settings, data, masks)
        full_votes = full.neighbors.to_matrix(full.metric.decay, data.weights)
        rows = select_prototypes(full_votes, data.weights, count)
        stored = data.take(rows)
        metric, neighbors = self.learner.build_metric(stored, data, settings)
        chain = self._create_chain(settings, metric, stored, full.chain.priors)
        # With groups, fitted soft labels would leak each group's labels into its own votes.
        if isinstance(chain, MaskedChain) or data.groups is not None:
            chain = chain.apply_masks(masks[:, rows])
            return self.calibrate(settings, stored, metric, chain, data, neighbors)

        # Soft labels take full effect once half of the rows are dropped, and none if no row is.
        strength = min(2 * (1 - count / len(data.labels)), 1.0)
        chain = chain._replace(decay=chain.decay * (1 + strength * PROTOTYPE_DECAY_GAIN))
        if self.model.chain_weight is None:  # the default penalty would only cost time
            chain = chain._replace(label_penalty=0.0)
        targets = data.labels + SOFT_LABEL_SMOOTHING * (
            full_votes @ (1.0 * data.labels) - data.labels
        )
        weights = neighbors.to_matrix(chain.decay, stored.weights)
        soft_labels, votes = fit_soft_labels(weights, targets, data.weights, rows, self.rng)
        votes = strength * votes + (1 - strength) * (weights @ (1.0 * stored.labels))
        soft_labels = strength * soft_labels + (1 - strength) * chain.soft_labels
        chain = chain._replace(soft_labels=soft_labels.astype(np.float32))
        return self.calibrate(settings, stored, metric, chain, data, neighbors, votes)

    def calibrate(
        self,
        settings: ChainSettings,
        stored: TrainingSet,
        metric: Metric,
        chain: MaskedChain | SharedChain,
        validation: TrainingSet,
        neighbors: Candidates,
        votes: np.ndarray | None = None,
    ) -> ValidatedChain:
        """Fit the calibration and any stacking weights to the validation rows' votes."""
        votes = chain.compute_votes(neighbors) if votes is None else votes
        calibration, stack = BetaCalibration.create_identity(votes.shape[1]), None
        labels, weights = validation.labels, validation.weights
        if self.model.loss == "brier":
            total_weight = max(stored.weights.sum(), weights.sum())
            calibration = fit_calibration(
                votes, labels, weights, chain.priors, total_weight, self.rng
            )
        probabilities = calibration.to_probabilities(votes)
        if self.trees and (n_folds := round(settings.stored_share * len(self.trees.roots))):
            assert validation.tree_logits is not None
            linear_logits = self.linear_logits[self.learner.find_rows(validation)]
            members = stack_predictions(probabilities, validation.tree_logits, linear_logits)
            pool_weights = fit_pool_weights(members, _get_classes(labels), weights)
            stack = StackedModels(self.trees.select_folds(n_folds), self.coefficients, pool_weights)
            probabilities = pool_predictions(members, pool_weights)[:, -labels.shape[1] :]
        return ValidatedChain(
            stored, metric, chain, calibration, stack, validation, neighbors, votes, probabilities
        )

    def _create_chain(
        self, settings: ChainSettings, metric: Metric, stored: TrainingSet, priors: np.ndarray
    ) -> MaskedChain | SharedChain:
        model, (n_rows, n_labels) = self.model, stored.labels.shape
        n_neighbors = min(settings.n_neighbors, n_rows)
        # The vote whose odds `positive_weight` raises to `threshold`.
        odds = float(model.positive_weight)
        threshold = model.threshold / (odds + model.threshold * (1 - odds))
        chain_weight = model.chain_weight
        if chain_weight is None:
            chain_weight = DEFAULT_CHAIN_PENALTY / n_labels / metric.decay
        decay = metric.decay if model.weights == "distance" else 0.0
        if settings.condenses or settings.n_candidates > settings.n_neighbors:
            masks = np.ones((n_labels, 1, n_rows), bool)
            vote = threshold, n_neighbors, float(chain_weight), decay
            return MaskedChain(pack_labels(stored.labels), masks, priors, *vote, stored.weights)
        return SharedChain(
            sparse.csr_array(stored.labels, dtype=np.float32),
            stored.weights,
            priors,
            np.full(n_labels, threshold),
            n_neighbors,
            float(chain_weight * metric.decay),
            decay,
        )


def _get_classes(labels: np.ndarray) -> np.ndarray:
    """The class numbers of single-label rows."""
    return labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0].astype(np.intp)
