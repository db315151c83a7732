"""Cooperative coevolution of the decision rule, for the user's `scoring`.

There is a population for each label's threshold and for each parameter that the labels share. An
individual's fitness is the chain's leave-one-out score with the best of the other populations.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from sk_hh.knn.candidates import Candidates
from sk_hh.knn.search.scorers import ScorerAdapter
from sk_hh.knn.search.scores import IncrementalScore
from sk_hh.knn.settings import EvolutionSettings
from sk_hh.knn.shared_chain import SharedChain


class GeneSpec(NamedTuple):
    """A scalar that one population evolves, starting from 0."""

    step: float  # the initial mutation size
    low: float
    high: float
    regularization: float  # the penalty for one step from 0, in standard errors of the score


SHARED_GENES = {
    "shift": GeneSpec(0.6, -8, 8, 0.0),  # added to the logit of every threshold
    "label_penalty": GeneSpec(1.2, 0, 8, 0.0),
    "relative_power": GeneSpec(0.5, 0, 1, 0.02),
    "slope": GeneSpec(0.2, -1, 1, 0.05),  # of a threshold's logit in its label's log frequency
    "log_decay_factor": GeneSpec(0.3, -2, 2, 0.05),
}
LABEL_SHIFT = GeneSpec(0.3, -4, 4, 0.3)  # the log of a factor on one label's threshold
FINAL_STEP_SCALE = 0.3  # mutation sizes decay geometrically to this fraction


class DecisionRule(NamedTuple):
    """Converts votes to predictions. The fields override those of a `SharedChain`."""

    thresholds: np.ndarray  # for each label in chain order, or for each class
    label_penalty: float
    decay_factor: float
    relative_power: float

    def apply_to(self, chain: SharedChain) -> SharedChain:
        return chain._replace(
            thresholds=self.thresholds,
            label_penalty=self.label_penalty,
            decay=chain.decay * self.decay_factor,
            relative_power=self.relative_power,
        )

    def predict(self, probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
        """Threshold each label, or choose the class with the largest probability / threshold."""
        if multilabel:
            return probabilities > self.thresholds
        best = (probabilities / self.thresholds).argmax(axis=1)
        return best[:, None] == np.arange(len(self.thresholds))


class VotePredictions:
    """The validation rows' predictions under a rule, which changes a `SharedChain`'s votes."""

    def __init__(self, chain: SharedChain, neighbors: Candidates, rule: DecisionRule) -> None:
        self.chain, self.rows = rule.apply_to(chain), neighbors.rows
        self.weights = self.chain.compute_initial_weights(neighbors)
        self.votes = self.chain.predict_weighted(self.rows, self.weights)
        self.predicted = self.votes > rule.thresholds

    def find_changes(
        self, thresholds: np.ndarray, label: int, commit: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose predictions change with `label`'s threshold, and the new predictions."""
        is_positive = self.votes[:, label] > thresholds[label]
        rows = np.flatnonzero(is_positive != self.predicted[:, label])
        chain = self.chain._replace(thresholds=thresholds)
        votes = chain.predict_weighted(self.rows[rows], self.weights[rows])
        if commit:
            self.votes[rows] = votes
        return rows, votes > thresholds


class ProbabilityPredictions:
    """The same for fixed probabilities."""

    def __init__(self, probabilities: np.ndarray, multilabel: bool, rule: DecisionRule) -> None:
        self.probabilities, self.multilabel, self.rule = probabilities, multilabel, rule
        self.predicted = rule.predict(probabilities, multilabel)

    def find_changes(
        self, thresholds: np.ndarray, label: int, commit: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        predicted = self.rule._replace(thresholds=thresholds).predict(
            self.probabilities, self.multilabel
        )
        rows = np.flatnonzero(predicted[:, label] != self.predicted[:, label])
        return rows, predicted[rows]


class ScalarPopulation:
    """A population of values of one gene, best first."""

    def __init__(self, gene: GeneSpec, size: int, rng: np.random.Generator) -> None:
        self.gene, self.size, self.rng, self.values = gene, size, rng, np.zeros(1)

    def evolve(
        self, evaluate: Callable[[float], float], error: float, n_children: int, step_scale: float
    ) -> None:
        """Run one (mu + lambda) generation. `error` is the standard error of `evaluate`.

        Parents are evaluated again, because their collaborators may have changed.
        """
        step, low, high, regularization = self.gene
        parents = self.values[self.rng.integers(len(self.values), size=(2, n_children)).min(axis=0)]
        # Mirrored sampling: two children try both directions.
        signs = self.rng.choice([-1, 1]) * (-1) ** np.arange(n_children)
        children = parents + signs * step_scale * step * self.rng.uniform(0.3, 1.7, n_children)
        values = np.array(list(dict.fromkeys([*self.values, *children.clip(low, high)])))
        fitness = list(map(evaluate, values)) - regularization * error * (values / step) ** 2
        self.values = values[np.argsort(-fitness, kind="stable")[: self.size]]


class ThresholdCoevolution:
    """The populations of one search.

    `predict` gives the validation rows' predictions under a rule. `genes` names the SHARED_GENES
    that evolve from `threshold` and `label_penalty`. `typical_vote` is the median of the rows'
    largest votes. `smoothing` is that of the scorer's labels, which reduces its variance.
    `directions` are the signs of the shared shift, which are opposite for two classes. `per_label`
    is whether each label's own threshold evolves.
    """

    def __init__(
        self,
        predict: Callable[[DecisionRule], VotePredictions | ProbabilityPredictions],
        scorer: IncrementalScore | ScorerAdapter,
        genes: list[str],
        *,
        threshold: float | np.ndarray,
        directions: np.ndarray,
        label_penalty: float,
        typical_vote: float,
        smoothing: float,
        per_label: bool,
        evolution: EvolutionSettings,
        rng: np.random.Generator,
    ) -> None:
        self.predict, self.scorer, self.evolution = predict, scorer, evolution
        self.initial_logit = logit(np.clip(threshold, 1e-3, 1 - 1e-3))
        self.label_penalty, self.smoothing = label_penalty, smoothing
        self.directions, self.evolves_labels = directions, per_label
        self.typical_vote = max(typical_vote, 1e-3)
        create_population = partial(ScalarPopulation, size=evolution.size, rng=rng)
        self.shared = {name: create_population(SHARED_GENES[name]) for name in genes}
        self.per_label = [create_population(LABEL_SHIFT) for _ in scorer.positives]
        log_counts = np.log(scorer.positives + 1)
        self.log_frequencies = log_counts - np.average(log_counts, weights=scorer.positives + 1)

    def run(self) -> Iterator[tuple[DecisionRule, float]]:
        """After each generation, yield the rule of the best individuals and its score."""
        offspring_counts, positives = self.evolution.get_offspring_counts(), self.scorer.positives
        score = self._create_state().score
        for generation, scale in enumerate(
            np.geomspace(1, FINAL_STEP_SCALE, len(offspring_counts))
        ):
            n_children = offspring_counts[generation] or self.evolution.size
            error = abs(score) * len(self.scorer.y_true) ** -0.5 / 2
            for name, population in self.shared.items():
                population.evolve(partial(self._evaluate_shared, name), error, n_children, scale)
            state = self._create_state()
            # Per-label shifts start halfway, or they would compensate for the shared genes.
            is_active = (generation >= len(offspring_counts) // 2) & (positives > 0)
            is_active &= self.evolves_labels
            for label in np.flatnonzero(is_active).tolist():
                population = self.per_label[label]
                error = self.scorer.estimate_sensitivity(label) * positives[label] ** 0.5
                base = state.thresholds[label], population.values[0]
                evaluate = partial(state.evaluate_shift, label, *base)
                population.evolve(evaluate, error * (1 - self.smoothing) ** 2, n_children, scale)
                evaluate(population.values[0], commit=True)
            yield self._create_rule(), (score := state.score)

    def _create_rule(self, **overrides: float) -> DecisionRule:
        """The rule of the best individuals, with `overrides` for some shared genes."""
        best = {name: population.values[0] for name, population in self.shared.items()}
        genes = dict.fromkeys(SHARED_GENES, 0.0) | best | overrides
        shifts = genes["shift"] * self.directions + genes["slope"] * self.log_frequencies
        # The second factor makes a typical row's predictions independent of relative_power.
        power = float(genes["relative_power"])
        thresholds = expit(self.initial_logit + shifts) * self.typical_vote**-power
        thresholds *= np.exp([population.values[0] for population in self.per_label])
        label_penalty = float(self.label_penalty + genes["label_penalty"])
        decay_factor = float(np.exp(genes["log_decay_factor"]))
        return DecisionRule(thresholds, label_penalty, decay_factor, power)

    def _create_state(self, **overrides: float) -> _ScoreState:
        rule = self._create_rule(**overrides)
        return _ScoreState(self.predict(rule), self.scorer, rule.thresholds)

    def _evaluate_shared(self, name: str, value: float) -> float:
        return self._create_state(**{name: value}).score


class _ScoreState:
    """One rule's predictions and score. A new threshold updates only the rows that it changes."""

    def __init__(
        self,
        predictions: VotePredictions | ProbabilityPredictions,
        scorer: IncrementalScore | ScorerAdapter,
        thresholds: np.ndarray,
    ) -> None:
        self.predictions, self.scorer, self.thresholds = predictions, scorer, thresholds
        self.counts = scorer.count(predictions.predicted, np.arange(len(predictions.predicted)))
        self.score = scorer.compute_score(self.counts)

    def evaluate_shift(
        self, label: int, threshold: float, old_shift: float, shift: float, commit: bool = False
    ) -> float:
        """The score if `label`'s `old_shift`, which gave `threshold`, is replaced by `shift`."""
        thresholds = self.thresholds.copy()
        thresholds[label] = threshold * np.exp(shift - old_shift)
        if thresholds[label] == self.thresholds[label]:
            return self.score
        rows, predicted = self.predictions.find_changes(thresholds, label, commit)
        before = self.scorer.count(self.predictions.predicted[rows], rows)
        counts = self.counts + self.scorer.count(predicted, rows) - before
        score = self.scorer.compute_score(counts)
        if commit:
            self.predictions.predicted[rows] = predicted
            self.counts, self.thresholds, self.score = counts, thresholds, score
        return score
