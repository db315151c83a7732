"""One fit: learn the metric, evolve masks, refit on the kept rows, shrink, evolve thresholds."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from sk_hh.knn.boosting import BoostedTrees, fit_boosted_trees, to_probabilities
from sk_hh.knn.builder import ChainBuilder, ValidatedChain
from sk_hh.knn.label_noise import LabelNoise, estimate_label_noise
from sk_hh.knn.masked_chain import MaskedChain
from sk_hh.knn.model import ChainModel
from sk_hh.knn.parameters import check_target_parameters, compute_label_weights, resolve_order
from sk_hh.knn.search.condensing import CondensingSearch
from sk_hh.knn.search.editing import EditingSearch
from sk_hh.knn.search.scorers import MAX_LABELS, FixedPredictions, ScorerAdapter
from sk_hh.knn.search.scores import SCORINGS, IncrementalScore
from sk_hh.knn.search.thresholds import (
    ProbabilityPredictions,
    ThresholdCoevolution,
    VotePredictions,
)
from sk_hh.knn.settings import ChainSettings
from sk_hh.knn.shared_chain import SharedChain
from sk_hh.knn.training_set import TrainingSet, encode_input

# Each generation's model, and each label's best fitness in chain order.
type Generations = Iterator[tuple[ChainModel, np.ndarray]]
# Advances a search by at most this many generations.
type SearchRunner = Callable[[Generations, int], Any]

N_FOLDS, N_LARGE_FOLDS = 5, 3  # of target encoding and boosting; fewer above LARGE_ROWS
MIN_STACKED_ROWS, LARGE_ROWS = 30, 10_000
SAMPLE_ROWS = 5000  # above LARGE_ROWS, a stacked model first tries a sample of this size
CLEAR_LEAD = 0.8  # it stores all rows if the sample's vote has this share of the trees' loss
PROTOTYPE_SHARE = 0.25  # otherwise it stores prototypes for this share of the sample
MIN_REFIT_SHARE = 0.02  # dropping fewer rows is not worth learning the metric again


class ChainTrainer:
    """Holds one fit's data and its full-size model, from which models of any size are derived."""

    builder: ChainBuilder
    full: ValidatedChain
    masks: np.ndarray

    def __init__(
        self,
        model: Any,
        X: Any,
        y: Any,
        rng: np.random.Generator,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        metric_targets: Any = None,
    ) -> None:
        self.model, self.X, self.y, self.rng = model, X, y, rng
        self.settings = ChainSettings.from_estimator(model, stored_share=1.0)
        # The published method, and a HeuristicSelector's classifier, are plain kNN chains.
        is_plain = model.loss == "zero_one" or not model._is_standalone
        self.input = encode_input(model, X, y, sample_weight, groups, metric_targets, not is_plain)
        data, codes, self.encoder, self.encoding, _ = self.input
        check_target_parameters(model, self.encoding)
        self.label_weights = compute_label_weights(model, self.encoding, data.compute_priors())
        self.order = resolve_order(model.order, data.labels.shape[1], rng)
        data = data._replace(labels=data.labels.take(self.order, axis=1))
        if self.encoder:
            folds = data.assign_folds(N_FOLDS, rng)
            self.encoder, features = self.encoder.fit_means(codes, data.labels, data.weights, folds)
            data = data._replace(X=features)
        self.stacks = not (is_plain or self.settings.condenses or self.encoding.multilabel)
        self.stacks &= model.metric == "blend" and len(self.encoding.classes) > 1
        data, trees = self._fit_trees(data)
        self.is_sampled = bool(trees and self.settings.mask_evolution.n_evaluations)
        self.is_sampled &= len(data.labels) > LARGE_ROWS
        if self.is_sampled:
            self._build_full(self._sample_rows(data), trees)
            self.is_sampled = not self._is_vote_clearly_better()
        if not self.is_sampled:
            self._build_full(data, trees)
        self.label_error_scores = np.zeros(len(self.input.distinct.originals))
        if model._is_standalone:
            self.noise = self._estimate_noise(data)

    def evolve_masks(self, run_search: SearchRunner) -> None:
        """Run the mask search, and replace the full-size model by that of the best masks."""
        n_generations = len(self.settings.mask_evolution.get_offspring_counts())
        if self.settings.condenses:
            run_search(self._condense(), n_generations)
            return
        self.masks = np.ones(self.full.stored.labels.shape[::-1], bool)
        run_search(self._edit(), n_generations)
        if not (n_generations and self.noise.rate):
            return
        kept = np.flatnonzero(self.masks.any(axis=0))
        factors = self.noise.compute_row_weights()[kept]
        data, trees = self.full.stored.take(kept, factors), self.builder.trees
        if len(kept) < (1 - MIN_REFIT_SHARE) * self.masks.shape[1]:
            # In the metric, a row counts in proportion to the labels that keep it.
            weighted = data.take(np.arange(len(kept)), self.masks[:, kept].mean(axis=0))
            if trees and not self.is_sampled:
                weighted, trees = self._fit_trees(weighted)
                data = data._replace(tree_logits=weighted.tree_logits)
            self.builder = ChainBuilder(self.model, weighted, trees, self.rng)
        self.full = self.builder.build(self.settings, data, self.masks[:, kept])

    def build_model(self, settings: ChainSettings, run_search: SearchRunner) -> ChainModel:
        """The model of the size that `settings` give, with its thresholds evolved."""
        validated, count = self.full, int(settings.stored_share * len(self.label_error_scores))
        if self.is_sampled:  # the vote adds little to the trees, so it should cost little
            reduced = ChainSettings.from_estimator(
                self.model, PROTOTYPE_SHARE * settings.stored_share
            )
            tree_share = min(settings.tree_share, reduced.tree_share)
            settings = reduced._replace(stored_share=settings.stored_share, tree_share=tree_share)
            count = min(count, int(PROTOTYPE_SHARE * SAMPLE_ROWS))
        if self.is_sampled or settings.stored_share < 1 or settings.tree_share < 1:
            validated = self.builder.shrink(settings, validated, count)
        self.result = self._assemble(validated)
        if n_generations := len(settings.threshold_evolution.get_offspring_counts()):
            # Thresholds that predict no positive are tried, for which some scorers warn.
            with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
                if search := self._create_threshold_search(settings, validated):
                    run_search(self._evolve_thresholds(search), n_generations)
        return self.result

    def _build_full(self, data: TrainingSet, trees: BoostedTrees | None) -> None:
        self.builder = ChainBuilder(self.model, data, trees, self.rng)
        self.full = self.builder.build(self.settings, data)

    def _assemble(self, validated: ValidatedChain) -> ChainModel:
        indices, duplicates = validated.stored.indices, self.input.distinct.duplicates
        duplicates = duplicates and duplicates.select_rows(indices, self.input.distinct.rows)
        parts = validated.metric, validated.chain, validated.calibration, validated.stack
        return ChainModel(
            self.encoding, self.order, indices, self.label_weights, *parts, duplicates
        )

    def _fit_trees(self, data: TrainingSet) -> tuple[TrainingSet, BoostedTrees | None]:
        """The boosted trees, if they apply, and `data` with their out-of-fold logits."""
        if not self.stacks or len(data.labels) < MIN_STACKED_ROWS or not data.get_units().any():
            return data, None
        folds = data.assign_folds(
            N_FOLDS if len(data.labels) <= LARGE_ROWS else N_LARGE_FOLDS, self.rng
        )
        trees, logits = fit_boosted_trees(data.X, data.labels, data.weights, folds, self.rng) or (
            None,
            None,
        )
        return data._replace(tree_logits=logits), trees

    def _sample_rows(self, data: TrainingSet) -> TrainingSet:
        """An importance sample, in which a class's size follows the root of its frequency."""
        counts = np.where(
            data.labels, data.labels.sum(axis=0), len(data.labels) - data.labels.sum(axis=0)
        )
        rates = counts.min(axis=1) ** -0.5
        rates = np.minimum(rates * SAMPLE_ROWS / rates.sum(), 1)
        rows = np.flatnonzero(self.rng.random(len(rates)) < rates)
        return data.take(rows, 1 / rates[rows])

    def _is_vote_clearly_better(self) -> bool:
        data = self.full.validation
        assert data.tree_logits is not None
        vote_loss, tree_loss = (
            data.weights @ ((probabilities - data.labels) ** 2).sum(axis=1)
            for probabilities in (
                self.full.calibration.to_probabilities(self.full.votes),
                to_probabilities(data.tree_logits),
            )
        )
        return bool(vote_loss < CLEAR_LEAD * tree_loss)

    def _estimate_noise(self, data: TrainingSet) -> LabelNoise:
        """Fill `label_error_scores`, and return the noise in the rows of the full-size model."""
        full, neighbors = self.full, None
        if self.is_sampled:
            assert data.tree_logits is not None
            probabilities = to_probabilities(data.tree_logits)
        else:
            data, probabilities = full.validation, full.probabilities
        if self.encoding.multilabel:
            weights = full.neighbors.compute_weights(full.chain.decay, full.stored.weights)
            own_rows = full.stored.indices.searchsorted(data.indices)
            neighbors = full.stored.labels, own_rows, full.neighbors.rows, weights
        noise = estimate_label_noise(data.labels, probabilities, neighbors)
        self.label_error_scores[data.indices] = 1 - noise.p_values
        self.label_error_scores = self.label_error_scores[self.input.distinct.originals]
        rows = data.indices.searchsorted(full.validation.indices)
        return LabelNoise(noise.rate, noise.p_values[rows], noise.posteriors[rows])

    def _condense(self) -> Generations:
        full = self.full
        assert isinstance(full.chain, MaskedChain)
        search = CondensingSearch(
            self.model,
            self.settings,
            full.chain,
            full.neighbors,
            full.stored.labels,
            full.metric.decay,
        )
        for masks, fitness in search.run(self.rng):
            chain = full.chain._replace(masks=masks)
            # Only calibration and `scoring` need the new votes.
            votes = None if self.model.loss == "brier" or self.model.scoring else full.votes
            self.full = self.builder.calibrate(
                self.settings,
                full.stored,
                full.metric,
                chain,
                full.validation,
                full.neighbors,
                votes,
            )
            yield self._assemble(self.full), fitness

    def _edit(self) -> Generations:
        full, model = self.full, self._assemble(self.full)
        data = full.stored
        if not self.noise.rate:  # every individual is the full mask
            errors = (
                self.settings.smoothing * (full.probabilities - data.labels)
                + data.labels
                - full.votes
            )
            while True:
                yield model, np.average(errors**2, axis=0, weights=data.weights)
        search = EditingSearch(
            self.settings, data, full.neighbors, full.chain.decay, full.probabilities, self.noise
        )
        for masks, fitness in search.run(self.rng, self.model.n_jobs):
            self.masks = masks[:, 0]
            yield model._replace(chain=full.chain.apply_masks(self.masks)), fitness

    def _evolve_thresholds(self, search: ThresholdCoevolution) -> Generations:
        for decision, score in search.run():
            self.result = self.result._replace(decision=decision)
            yield self.result, np.full(len(self.order), 1 - score)

    def _create_threshold_search(
        self, settings: ChainSettings, validated: ValidatedChain
    ) -> ThresholdCoevolution | None:
        """The search for `scoring`, or None if the scorer uses only probabilities."""
        model, encoding, data, chain = (
            self.model,
            self.encoding,
            validated.validation,
            validated.chain,
        )
        inverse = self.order.argsort()
        weighted = self.result.apply_label_weights(validated.probabilities[:, inverse])
        y_true, probabilities, columns = data.labels, validated.probabilities, inverse
        threshold, directions, label_penalty = model.threshold, np.ones(1), 0.0
        genes = ["shift", "slope"]
        predict: Any = partial(ProbabilityPredictions, weighted[:, self.order], True)
        if not encoding.multilabel:
            y_true, probabilities, class_probabilities = (
                np.asarray(encoding.to_probabilities(1.0 * table))
                for table in (y_true[:, inverse], probabilities[:, inverse], weighted)
            )
            predict, y_true = (
                partial(ProbabilityPredictions, class_probabilities, False),
                y_true.round(),
            )
            columns, genes = np.arange(y_true.shape[1])[-len(inverse) :], ["slope"]
            if len(encoding.classes) == 2:
                threshold, directions = np.array([1 - threshold, threshold]), np.array([-1, 1])
                genes = ["shift"]
        elif isinstance(chain, SharedChain):
            predict = partial(VotePredictions, chain, validated.neighbors)
            label_penalty = 0.0 if model.chain_weight is None else chain.label_penalty
            # Only subset accuracy gains from the label penalty; for an F1 it overfits.
            is_chained = model.scoring == "accuracy" and model.chain_weight is None
            genes = [
                "shift",
                *["label_penalty"] * is_chained,
                "relative_power",
                "slope",
                "log_decay_factor",
            ]

        scorer: IncrementalScore | ScorerAdapter
        if is_builtin := model.scoring in SCORINGS:
            # Subset accuracy is not defined for soft labels.
            smoothing = 0.0 if model.scoring == "accuracy" else settings.smoothing
            scorer = IncrementalScore(
                model.scoring, y_true + smoothing * (probabilities - y_true), data.weights
            )
        else:
            smoothing, estimator = 0.0, FixedPredictions(encoding, weighted)
            scorer = ScorerAdapter(model.scoring, self.X, self.y, data, y_true, estimator, columns)
            if not estimator.has_predicted:
                return None
        return ThresholdCoevolution(
            predict,
            scorer,
            genes,
            threshold=threshold,
            directions=directions,
            label_penalty=label_penalty,
            typical_vote=float(np.median(validated.votes.max(axis=1))),
            smoothing=smoothing,
            per_label=is_builtin or len(inverse) <= MAX_LABELS,
            evolution=settings.threshold_evolution,
            rng=self.rng,
        )
