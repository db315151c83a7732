"""The selector's classifiers, which give an instance's neighbours and its suitable heuristics."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from sk_hh.knn.candidates import Candidates
from sk_hh.knn.estimator import CoevolutionaryChainKNN
from sk_hh.selection.classifier_adapter import ClassifierAdapter
from sk_hh.selection.cost_model import Neighbors
from sk_hh.selection.out_of_bag import select_max_features

# One wrong choice can cost ten cutoffs, so the trees are deeper and the neighbours more than for
# classification. No masks are evolved, since a dropped row may be the only one with a timeout.
DEFAULT_CLASSIFIER: dict[str, Any] = {
    "metric": "forest",
    "n_neighbors": 48,
    "n_candidates": 48,
    "n_trees": 200,
    "min_samples_split": 2,
    "n_evaluations": 0,
}
MAX_FULL_DEPTH_ROWS = 2500  # with more, fully grown trees exceed the processor's caches
MAX_MIN_SAMPLES_SPLIT = 32


class SuitabilityModel(NamedTuple):
    """The fitted classifiers, which use labels and not costs."""

    knn: CoevolutionaryChainKNN
    adapter: ClassifierAdapter | None  # if the user's classifier is of another class
    form: str
    ranking: np.ndarray  # heuristic indices by mean training loss
    seed: int

    def get_neighbors(self, candidates: Candidates) -> Neighbors:
        """Return the nearest of all training rows, ignoring the classifier's masks."""
        chain = self.knn.chain_
        return Neighbors.from_candidates(candidates, chain.n_neighbors, chain.decay)

    def predict_proba(self, X: np.ndarray, candidates: Candidates) -> np.ndarray:
        """Return the (n_instances, n_heuristics) probabilities of being suitable."""
        if self.form == "multiclass":
            return np.eye(len(self.ranking))[(self.adapter or self.knn).predict(X)]
        if self.adapter:
            return self.adapter.predict_label_proba(X)
        return self.knn.model_.compute_probabilities(X, candidates)

    def choose_heuristics(self, X: np.ndarray, candidates: Candidates, choice: str) -> np.ndarray:
        """Return the most probable or a random suitable heuristic. `ranking` breaks ties."""
        probabilities = self.predict_proba(X, candidates)
        if choice == "best":
            return self.ranking[probabilities[:, self.ranking].argmax(axis=1)]
        # Hashing the row makes its draw independent of the other rows in the batch.
        draws = np.array([zlib.crc32(row.tobytes(), self.seed) for row in X]) / 2**32
        counts = (probabilities > 0.5).cumsum(axis=1)
        drawn = (counts > draws[:, None] * counts[:, -1:]).argmax(axis=1)
        return np.where(counts[:, -1] > 0, drawn, self.ranking[0])


def draw_class_labels(
    suitable: np.ndarray, fallback: int, random_state: np.random.RandomState
) -> np.ndarray:
    """Return one random suitable heuristic for each instance, or `fallback` if there is none."""
    drawn = (suitable * (1 + random_state.random_sample(suitable.shape))).argmax(axis=1)
    return np.where(suitable.any(axis=1), drawn, fallback)


def fit_classifiers(
    estimator: Any,
    X: np.ndarray,
    y: np.ndarray,
    metric_targets: np.ndarray,
    seed: int,
    n_jobs: int | None,
) -> tuple[CoevolutionaryChainKNN, ClassifierAdapter | None]:
    """Fit a kNN, whose metric is always needed, and `estimator` if it is of another class."""
    default = _create_default_classifier(len(X)).set_params(n_jobs=n_jobs)
    knn, adapter = clone(default if estimator is None else estimator), None
    for name, value in knn.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            knn.set_params(**{name: seed})
    if not isinstance(knn, CoevolutionaryChainKNN):
        knn, adapter = default.set_params(random_state=seed), ClassifierAdapter(knn, X, y)
    if knn.metric != "euclidean" and knn.max_features is None:
        knn.max_features = select_max_features(X, metric_targets, seed)
    knn._is_standalone = False  # row indices must match those of the costs
    return knn.fit(X, y, metric_targets=metric_targets), adapter


def _create_default_classifier(row_count: int) -> CoevolutionaryChainKNN:
    """Use fewer trees and larger leaves on large tables, where they are as accurate and faster."""
    classifier = CoevolutionaryChainKNN(**DEFAULT_CLASSIFIER)
    if (size_ratio := row_count / MAX_FULL_DEPTH_ROWS) > 1:
        classifier.n_trees = round(DEFAULT_CLASSIFIER["n_trees"] / min(size_ratio, 2))
        classifier.min_samples_split = min(round(4 * size_ratio - 2), MAX_MIN_SAMPLES_SPLIT)
    return classifier
