"""Detection of exact and near copies among the training rows.

A copy would vote for its left-out original, which makes every leave-one-out estimate optimistic.
Copies are therefore merged into one row, and the model is calibrated for new rows. A
query that is itself a copy of a training row is recognised by a `DuplicateIndex`.

Equal features do not always mean a copy: on discrete data, independent rows collide. Rows are
merged only if their labels agree far more often than those of ordinary neighbours.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.sparsefuncs import mean_variance_axis

from sk_hh.knn.data import (
    Matrix,
    find_nonzero_columns,
    iter_batches,
    select_columns,
    validate_sample_weight,
)

SKETCH_WIDTH = 32  # rows are compared in a count sketch of this dimension
MAX_VALUE = 1e15  # features are clipped to this, so that their variance is finite
N_NEIGHBORS, N_PROBES = 64, 256  # the neighbours of a sample of rows show whether copies exist
MAX_RADIUS = 1 / 3  # of a near copy, relative to the distance of the last neighbour
FALSE_MATCH_RATE = 0.02  # the expected number of independent rows within that radius
MIN_COPY_SHARE = 0.1  # fewer copies barely affect leave-one-out estimates
MAX_DISAGREEMENT = 0.25  # of the copies' labels, relative to that of ordinary neighbours
MIN_GROUPS, MIN_GROUPS_PER_CLASS = 20, 3  # fewer groups are clusters, not copies
BLOCK_CELLS = 2**21


class DuplicateIndex(NamedTuple):
    """Finds the training row that a query is a copy of."""

    columns: np.ndarray  # (n_columns,) the nonzero columns of X
    projection: sparse.csr_array  # (n_columns, width) the count sketch
    center: np.ndarray  # (width,)
    points: np.ndarray  # (n_rows, width) float32 sketches
    radii: np.ndarray  # (n_rows,) a query within this distance is a copy
    labels: np.ndarray  # (n_rows, n_labels) bool, in the order of y
    confidence: float  # the weight of a matched row's labels in a probability

    def sketch(self, X: Matrix) -> np.ndarray:
        points = _to_finite(X, self.columns) @ self.projection
        points = points.toarray() if sparse.issparse(points) else points
        return (points - self.center).clip(-MAX_VALUE, MAX_VALUE).astype(np.float32, order="C")

    def adjust(self, X: Matrix, probabilities: np.ndarray) -> np.ndarray:
        """Move the probabilities of each query that is a copy towards its original's labels."""
        queries, points = self.sketch(X), self.points.astype(np.float64)
        norms = (points**2).sum(axis=1)
        batches = iter_batches(len(queries), BLOCK_CELLS // len(points))
        nearest = np.concatenate([(norms - 2 * queries[b] @ points.T).argmin(1) for b in batches])
        is_copy = np.linalg.norm(queries - points[nearest], axis=1) <= self.radii[nearest]
        errors = self.labels[nearest] - probabilities
        return probabilities + self.confidence * is_copy[:, None] * errors

    def select_rows(self, rows: np.ndarray, indexed_rows: np.ndarray) -> DuplicateIndex:
        """The index over `rows`, which are some of the sorted `indexed_rows` that it covers."""
        kept = indexed_rows.searchsorted(rows)
        return self._replace(
            points=self.points[kept], radii=self.radii[kept], labels=self.labels[kept]
        )


class DistinctRows(NamedTuple):
    """The rows of positive weight, without the copies of earlier rows."""

    rows: np.ndarray
    weights: np.ndarray  # with mean 1
    originals: np.ndarray  # (n_samples,) the row that each row was merged into, or itself
    duplicates: DuplicateIndex | None  # over `rows`, if any were merged


def select_distinct_rows(
    X: Matrix, labels: np.ndarray, sample_weight: Any, merge: bool = True
) -> DistinctRows:
    """Drop the rows of weight 0 and, with `merge`, the copies of other rows."""
    rows, weights = validate_sample_weight(sample_weight, len(labels))
    originals = np.arange(len(labels))
    merged, index = find_duplicates(X[rows], labels[rows]) if merge else (rows, None)
    if index is None:
        return DistinctRows(rows, weights, originals, None)
    distinct, originals[rows] = np.unique(merged), rows[merged]
    # A copy adds no information, so a merged row has the mean weight rather than the sum.
    weights = np.bincount(merged, weights)[distinct] / np.bincount(merged)[distinct]
    index = index.select_rows(rows[distinct], rows)
    return DistinctRows(rows[distinct], weights / weights.mean(), originals, index)


def find_duplicates(X: Matrix, labels: np.ndarray) -> tuple[np.ndarray, DuplicateIndex | None]:
    """Return each row's original (itself or an earlier row), and an index over all rows.

    The index is None if there are too few copies to matter.
    """
    all_rows, index = np.arange(len(labels)), _fit_sketch(X)
    points = index.sketch(X)
    keys = (points * np.sqrt(np.arange(2, 2 + points.shape[1]))).sum(axis=1)
    _, distinct, distinct_ids = np.unique(keys, return_index=True, return_inverse=True)
    is_multiclass = (labels.sum(axis=1) == 1).all()
    min_groups = max(MIN_GROUPS, MIN_GROUPS_PER_CLASS * labels.shape[1] * is_multiclass)
    if len(distinct) < min_groups:
        return all_rows, None

    search = NearestNeighbors(n_neighbors=min(N_NEIGHBORS, len(distinct) // 2), algorithm="brute")
    search.fit(points[distinct].astype(np.float64))
    probes = np.random.default_rng(0).permutation(all_rows)[:N_PROBES]
    neighbors, is_close = _find_close_rows(search, points[probes])
    group_ids = distinct_ids
    if is_close[:, 1].mean() > MIN_COPY_SHARE:  # column 0 is the probe itself
        all_neighbors, all_close = _find_close_rows(search, points[distinct])
        edges = np.nonzero(all_close)[0], all_neighbors[all_close]
        graph = sparse.coo_array((np.ones(len(edges[0])), edges), (len(distinct),) * 2)
        group_ids = connected_components(graph, directed=False)[1][distinct_ids]
    _, first_rows, sizes = np.unique(group_ids, return_index=True, return_counts=True)
    originals, n_copies = first_rows[group_ids], len(labels) - len(first_rows)
    is_repeated = sizes[group_ids[probes]] > 1
    if n_copies < MIN_COPY_SHARE * len(labels) or len(first_rows) < min_groups:
        return all_rows, None

    # Compare the copies' label disagreement with that of the nearest row outside the group.
    outsiders = distinct[neighbors[np.arange(len(probes)), is_close.sum(axis=1).clip(min=1)]]
    baseline = (labels[probes] != labels[outsiders])[is_repeated].sum() / max(is_repeated.sum(), 1)
    differences = (labels != labels[originals]).sum(axis=1)
    disagreement = (differences.sum() + 1) / n_copies
    if disagreement > MAX_DISAGREEMENT * baseline:
        return all_rows, None
    is_mixed = np.bincount(group_ids, differences)[group_ids] > 0
    originals, radii = np.where(is_mixed, all_rows, originals), np.where(is_mixed, -1.0, 0.0)
    distances = np.linalg.norm(points - points[originals], axis=1)
    np.maximum.at(radii, originals[~is_mixed], 2 * distances[~is_mixed])
    confidence = float(1 - disagreement / baseline)
    return originals, index._replace(
        points=points, radii=radii, labels=labels, confidence=confidence
    )


def _to_finite(X: Matrix, columns: np.ndarray) -> Matrix:
    X = select_columns(X, columns).copy()
    values = X.data if sparse.issparse(X) else X
    np.nan_to_num(values, copy=False).clip(-MAX_VALUE, MAX_VALUE, out=values)
    return X


def _fit_sketch(X: Matrix) -> DuplicateIndex:
    """An index with no rows, whose sketch standardises the features."""
    columns = find_nonzero_columns(X)
    X, n_columns = _to_finite(X, columns), len(columns)
    means, variances = mean_variance_axis(X, 0) if sparse.issparse(X) else (X.mean(0), X.var(0))
    # The floor keeps the noise in a nearly constant column from being amplified.
    deviations = np.sqrt(np.maximum(variances, 0.01 * np.median(variances)))
    rng = np.random.default_rng(0)
    factors = rng.choice([-1, 1], n_columns) * rng.uniform(0.9, 1.1, n_columns)
    factors /= np.where(deviations > 1e-12 * abs(means), deviations, np.inf)
    entries = np.arange(n_columns), np.arange(n_columns) % SKETCH_WIDTH
    projection = sparse.csr_array((factors, entries))
    empty = np.empty(0)
    return DuplicateIndex(columns, projection, means @ projection, empty, empty, empty, 0.0)


def _find_close_rows(search: NearestNeighbors, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's neighbours, and which of them are too close to be independent rows."""
    distances, neighbors = search.kneighbors(points.astype(np.float64))
    last, middle = distances[:, [-1, search.n_neighbors // 2]].clip(min=1e-30).T
    # In intrinsic dimension d, the number of rows within a radius r is proportional to r**d.
    inverse_dimension = np.median(np.log2(last / middle))
    radius = min((FALSE_MATCH_RATE / search.n_neighbors) ** inverse_dimension, MAX_RADIUS)
    return neighbors, distances < radius * distances[:, -1:]
