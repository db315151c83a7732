"""Each query's nearest stored rows, as a metric lists them and a chain votes among them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hh_core.compiling import kernel

NO_ROW = -1  # padding of a short neighbour list
MAX_EXPONENT = 25.0  # keeps the smallest weight above the rounding error of a sum of weights


class Candidates(NamedTuple):
    """Each query's nearest training rows, nearest first."""

    rows: np.ndarray  # (n_queries, n_candidates) int32
    distances: np.ndarray  # (n_queries, n_candidates), infinite for NO_ROW

    def exclude_rows(self, own_rows: np.ndarray) -> Candidates:
        """Remove from each list the query's own row or, if that is absent, the last entry."""
        is_removed = self.rows == own_rows[:, None]
        is_removed[:, -1] |= ~is_removed.any(axis=1)
        return Candidates(*(table[~is_removed].reshape(len(own_rows), -1) for table in self))

    def compute_weights(self, decay: float, row_weights: np.ndarray) -> np.ndarray:
        """Each candidate's normalised weight in its query's vote, without the chain term."""
        rows, distances = np.ascontiguousarray(self.rows), np.ascontiguousarray(self.distances)
        return _compute_shares(rows, distances, float(decay), row_weights)

    def to_matrix(self, decay: float, row_weights: np.ndarray) -> sparse.csr_array:
        """The same weights as an (n_queries, n_stored_rows) matrix."""
        n_queries, width = self.rows.shape
        entries = self.compute_weights(decay, row_weights).ravel(), self.rows.clip(min=0).ravel()
        shape = n_queries, len(row_weights)
        return sparse.csr_array((*entries, np.arange(n_queries + 1) * width), shape)

    def smooth_labels(
        self, labels: np.ndarray, decay: float, row_weights: np.ndarray, smoothing: float
    ) -> np.ndarray:
        """Return ``labels + smoothing * (votes - labels)``, for leave-one-out candidates."""
        votes = self.to_matrix(decay, row_weights) @ labels.astype(np.float64)
        return labels + smoothing * (votes - labels)


@kernel
def _compute_shares(
    rows: np.ndarray, distances: np.ndarray, decay: float, row_weights: np.ndarray
) -> np.ndarray:
    shares = np.zeros(rows.shape)
    for query in range(len(rows)):
        total = 0.0
        for index in range(rows.shape[1]):
            row = rows[query, index]
            if row != NO_ROW:
                exponent = decay * (distances[query, index] - distances[query, 0])
                shares[query, index] = np.exp(-min(exponent, MAX_EXPONENT)) * row_weights[row]
                total += shares[query, index]
        for index in range(rows.shape[1]):
            shares[query, index] /= max(total, 1e-300)
    return shares
