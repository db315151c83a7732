"""A metric is learned once from the training rows, and can then store any subset of them."""

from typing import Any

import numpy as np
from joblib import Parallel
from scipy import sparse

from sk_hh.knn.candidates import NO_ROW, Candidates
from sk_hh.knn.metric.blend import INITIAL_WEIGHTS, BlendMetric, compute_hubness, fit_weights
from sk_hh.knn.metric.euclidean import EuclideanMetric, fit_scales
from sk_hh.knn.metric.forest import ForestMetric, grow_forest
from sk_hh.knn.metric.linear import fit_linear
from sk_hh.knn.settings import ChainSettings
from sk_hh.knn.training_set import TrainingSet

type Metric = BlendMetric | ForestMetric | EuclideanMetric
MIN_LISTED = 48
MIN_TREES, MAX_TREES, TREE_ROWS = 60, 150, 300_000  # the blend has TREE_ROWS / n_rows trees
MAX_WEIGHT_ROWS = 1500  # enough rows to fit the blend's four weights
N_GROUP_FOLDS = 10


class MetricLearner:
    """Holds the out-of-bag masks and leave-one-out predictions, which a model does not keep."""

    def __init__(self, model: Any, data: TrainingSet, rng: np.random.Generator) -> None:
        self.name, self.data, self.rng = model.metric, data, rng
        self.folds = None if data.groups is None else data.assign_folds(N_GROUP_FOLDS, rng)
        if self.name == "euclidean":
            self.euclidean = fit_scales(data.X)
            return
        targets = data.metric_targets
        if targets is None:  # partial standardisation, so that rare labels get splits too
            targets = data.labels / np.sqrt(data.labels.std(axis=0) + 0.02)
        n_trees = np.clip(TREE_ROWS / len(targets), MIN_TREES, MAX_TREES)
        self.forest, self.out_of_bag = grow_forest(
            data.X,
            targets,
            data.weights,
            data.get_units(),
            rng=rng,
            parallel=Parallel(model.n_jobs, require="sharedmem"),
            n_trees=int(model.n_trees or (n_trees if self.name == "blend" else MAX_TREES)),
            max_features=model.max_features,
            min_samples_split=model.min_samples_split,
            min_samples_leaf=model.min_samples_leaf,
        )
        if self.name == "blend":
            self.linear, self.codes, self.loo_embeddings = fit_linear(
                data.X, targets, data.weights, rng, self.folds
            )

    def find_rows(self, subset: TrainingSet) -> np.ndarray:
        """The indices of a subset's rows in `data`."""
        return self.data.indices.searchsorted(subset.indices)

    def build_metric(
        self, stored: TrainingSet, validation: TrainingSet, settings: ChainSettings
    ) -> tuple[Metric, Candidates]:
        """Return the metric over the `stored` rows, and the `validation` rows' candidates.

        A validation row has no candidate from its own group, itself included, and uses no tree or
        regression that was fitted to that group's labels.
        """
        rows, queries = self.find_rows(stored), self.find_rows(validation)
        metric, listed, values = self._list_neighbors(rows, queries, settings)
        if self.folds is not None:
            listed[:], values[:] = NO_ROW, 0 if self.name == "blend" else np.inf
            for fold in np.unique(self.folds[queries]):
                held_out = self.folds[queries] == fold
                if len(others := np.flatnonzero(self.folds[rows] != fold)):
                    _, found, fold_values = self._list_neighbors(
                        rows[others], queries[held_out], settings
                    )
                    cells = held_out, slice(found.shape[1])
                    listed[cells] = np.where(found == NO_ROW, NO_ROW, others[found])
                    values[cells] = fold_values
        if not isinstance(metric, BlendMetric):
            return metric, Candidates(listed, values)
        sample = self.rng.permutation(len(queries))[:MAX_WEIGHT_ROWS]
        voters = sparse.csr_array(stored.labels, dtype=np.float32), stored.weights
        targets = validation.labels[sample], validation.weights[sample]
        metric = metric._replace(
            weights=fit_weights(listed[sample], values[sample], *voters, *targets)
        )
        return metric, metric.rank_rows(listed, values)

    def _list_neighbors(
        self, rows: np.ndarray, queries: np.ndarray, settings: ChainSettings
    ) -> tuple[Metric, np.ndarray, np.ndarray]:
        """The metric over `rows`, and each query's listed rows with their distances.

        For the blend, whose weights are not yet fitted, it gives their similarity components.
        """
        n_candidates = min(settings.n_candidates, len(rows))
        indices = np.full(len(self.data.labels), NO_ROW, np.int32)
        indices[rows] = np.arange(len(rows))
        own_rows = indices[queries]
        if self.name == "euclidean":
            euclidean, candidates = self.euclidean.select_rows(
                rows, n_candidates, queries, own_rows
            )
            return euclidean, *candidates

        n_listed = min(max(n_candidates, MIN_LISTED), len(rows))
        n_trees = max(round(settings.tree_share * len(self.forest.roots)), 1)
        width = n_candidates if self.name == "forest" else (n_listed + 1) // 2
        forest = self.forest.select_rows(indices, n_trees)._replace(n_candidates=width)
        candidates = forest.search(
            self.data.X[queries], self.out_of_bag[queries, :n_trees], own_rows
        )
        if self.name == "forest":
            return forest, *candidates

        codes = self.codes[rows]
        embeddings = self.linear.embed(self.linear.predict(codes))
        hubness = compute_hubness(embeddings, self.loo_embeddings, indices, self.rng)
        parts = forest, self.linear, codes, embeddings, hubness
        blend = BlendMetric(*parts, INITIAL_WEIGHTS, n_listed, n_candidates)
        query_parts = self.codes[queries], self.loo_embeddings[queries], candidates
        return blend, *blend.compute_similarities(*query_parts, own_rows)
