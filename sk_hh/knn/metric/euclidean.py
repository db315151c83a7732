"""Euclidean distance between min-max scaled features."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import row_norms
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

from sk_hh.knn.candidates import NO_ROW, Candidates
from sk_hh.knn.data import Matrix, find_nonzero_columns, iter_batches

MAX_SCALED_VALUE = 1e100  # scaled values are clipped to this, so that their squares are finite
DECAY_NEIGHBORS = 10  # on average, weights fall by a factor of e over this many neighbours
DISTANCE_BITS = 32  # distances are rounded to this many bits, so that rounding errors break no ties
NORM_SHARE = 2.0**-8  # the weight of the query's squared norm in the rounding error's scale
EXTRA_NEIGHBORS = 16  # searched beyond the requested count, so that most ties need no second search
BATCH_CELLS = 2**22  # queries times neighbours in one search


class EuclideanMetric(NamedTuple):
    """The scaled training rows, and the min-max scaling for queries."""

    rows: Matrix
    columns: np.ndarray  # the columns of X that `rows`, `offsets`, `ranges` and `means` describe
    offsets: np.ndarray
    ranges: np.ndarray
    means: np.ndarray  # of the scaled features; imputed for missing values
    n_candidates: int = 1
    decay: float = 1.0  # a neighbour's weight is exp(-decay * distance)
    exact: bool = True  # False in saved models of format 1, in which rounding errors break ties

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    def find_candidates(self, X: Matrix) -> Candidates:
        """Each query's nearest training rows. Distances are squared."""
        # Building a space-partitioning tree would cost more than a few queries.
        search = NearestNeighbors(algorithm="brute").fit(self.rows)
        queries = self._scale(X[:, self.columns])
        if self.exact:
            return _find_nearest(search, queries, self.n_candidates)
        distances, found = search.kneighbors(queries, self.n_candidates)
        return Candidates(found.astype(np.int32), distances**2)

    def select_rows(
        self, rows: np.ndarray, n_candidates: int, validation_rows: np.ndarray, own_rows: np.ndarray
    ) -> tuple[EuclideanMetric, Candidates]:
        """Return the metric that stores only `rows`, and the candidates of `validation_rows`.

        `own_rows` is each validation row's index in `rows`, which is excluded, or NO_ROW.
        """
        metric = self._replace(rows=self.rows[rows], n_candidates=min(n_candidates, len(rows)))
        if len(rows) == 1:
            shape = (len(validation_rows), 1)
            return metric, Candidates(np.full(shape, NO_ROW, np.int32), np.full(shape, np.inf))
        count = min(n_candidates + 1, len(rows))
        search = NearestNeighbors(n_neighbors=count).fit(metric.rows)
        found = _find_nearest(search, self.rows[validation_rows], count).exclude_rows(own_rows)
        spreads = np.ptp(found.distances[:, :DECAY_NEIGHBORS], axis=1)
        spreads = spreads[spreads > 1e-9 * found.distances[:, -1]]  # ignore ties
        return metric._replace(decay=float(1 / np.median(spreads)) if len(spreads) else 1.0), found

    def _scale(self, X: Matrix) -> Matrix:
        with np.errstate(over="ignore"):
            if isinstance(self.rows, np.ndarray):
                scaled = ((X.toarray() if sparse.issparse(X) else X) - self.offsets) / self.ranges
                return np.where(
                    np.isnan(scaled), self.means, scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
                )
            X = sparse.csr_array(X, copy=True)
            scaled = X.data / self.ranges[X.indices]
            X.data = np.where(
                np.isnan(scaled),
                self.means[X.indices],
                scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE),
            )
            return X


def fit_euclidean(
    X: Matrix, n_candidates: int, scale: bool = True
) -> tuple[EuclideanMetric, Candidates]:
    """Scale the features, and find each training row's candidates among the other rows."""
    all_rows = np.arange(X.shape[0])
    return fit_scales(X, scale).select_rows(all_rows, n_candidates, all_rows, all_rows)


def fit_scales(X: Matrix, scale: bool = True) -> EuclideanMetric:
    """Fit the scaling. The result's `rows` are X scaled to unit range, with means imputed."""
    columns = find_nonzero_columns(X)
    X = X[:, columns]
    if sparse.issparse(X):
        low, high = np.nan_to_num(min_max_axis(X, axis=0, ignore_nan=True))
        offsets = np.zeros_like(low)  # centring changes no distance, and would make X dense
    else:
        low, high = np.nan_to_num([np.fmin.reduce(X), np.fmax.reduce(X)])
        offsets = low
    ranges = np.where(scale & (high > low), high - low, 1.0)
    metric = EuclideanMetric(X, columns, offsets, ranges, means=np.full_like(low, np.nan))
    means, _ = mean_variance_axis(sparse.csr_array(metric._scale(X)), axis=0)
    metric = metric._replace(means=np.nan_to_num(means))
    return metric._replace(rows=metric._scale(X))


def _find_nearest(
    search: NearestNeighbors, queries: Matrix, count: int, n_extra: int = EXTRA_NEIGHBORS
) -> Candidates:
    """The `count` nearest rows, with ties broken by index, from a search for `n_extra` more."""
    n_requested, shape = min(count + n_extra, search.n_samples_fit_), (queries.shape[0], count)
    nearest = Candidates(np.empty(shape, np.int32), np.empty(shape))
    for batch in iter_batches(shape[0], BATCH_CELLS // n_requested):
        distances, rows = search.kneighbors(queries[batch], n_requested)
        distances **= 2
        # Rounding errors scale with the distance and with the query's squared norm.
        magnitude = distances[:, -1] + NORM_SHARE * row_norms(queries[batch], squared=True)
        resolution = np.ldexp(
            1.0, np.frexp(magnitude.clip(min=MAX_SCALED_VALUE**-2))[1] - DISTANCE_BITS
        )[:, None]
        distances = np.round(distances / resolution) * resolution
        order = np.lexsort((rows, distances))[:, :count]
        nearest.rows[batch] = np.take_along_axis(rows, order, axis=1)
        nearest.distances[batch] = distances[:, :count]
        tied = batch.start + np.flatnonzero(distances[:, count - 1] == distances[:, -1])
        if len(tied) and n_requested < search.n_samples_fit_:  # the tie may extend past the list
            nearest.rows[tied], nearest.distances[tied] = _find_nearest(
                search, queries[tied], count, 4 * n_extra + count
            )
    return nearest
