"""The blend's linear parts: scaled features ("codes") and embeddings of ridge predictions.

Both are quantised to 8 bits. That makes a stored row small and every dot product exact, so a
query's neighbours do not depend on the other queries in its batch.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hh_core.compiling import kernel
from sk_hh.knn.data import Matrix, find_nonzero_columns, is_mostly_zero, select_columns, to_dense
from sk_hh.knn.metric.ridge import fit_ridge

MAX_CODE = 127  # the largest quantised feature or coefficient
MAX_DEVIATIONS = 4.0  # dense features are clipped at this many standard deviations
EMBEDDING_NORM = 255  # of a quantised embedding
BIAS_COMPONENT = 0.2  # an embedding's constant last entry; it dominates if no label is predicted
MAX_COEFFICIENTS, MIN_TERMS = 2**25, 5000  # above the first, the rarest terms are omitted


class LinearEmbedding(NamedTuple):
    """The feature scaling and the ridge regression on it."""

    is_text: bool  # whether X is mostly zero, and is therefore weighted by tf-idf
    columns: np.ndarray  # (n_columns,) of X
    centers: np.ndarray  # (n_columns,); empty for text
    scales: np.ndarray  # (n_columns,)
    coefficients: np.ndarray  # (n_columns, n_targets) int8
    steps: np.ndarray  # (n_targets,) the quantisation step of code * coefficient
    intercepts: np.ndarray  # (n_targets,)
    target_weights: np.ndarray  # (n_targets,) larger for rare labels

    @property
    def unit(self) -> float:
        """The quantisation step of a code, for rows of about unit norm."""
        return (
            1 / MAX_CODE if self.is_text else MAX_DEVIATIONS / MAX_CODE / len(self.columns) ** 0.5
        )

    def quantize(self, X: Matrix) -> Matrix:
        """The scaled features as int8: CSR for text, and otherwise dense."""
        X = select_columns(X, self.columns)
        if self.is_text:
            return _quantize_text(sparse.csr_array(X, copy=True), self.scales)
        X = to_dense(X)
        return _quantize_dense(X, self.centers, self.scales)

    def predict(self, codes: Matrix) -> np.ndarray:
        if self.is_text:
            sums = np.zeros((codes.shape[0], len(self.steps)), np.int32)
            _multiply_sparse(codes.indptr, codes.indices, codes.data, self.coefficients, sums)
        else:
            sums = codes @ self.coefficients.astype(np.float64)
        return sums * self.steps + self.intercepts

    def embed(self, predictions: np.ndarray) -> np.ndarray:
        """Weight the predictions, normalise each row, and quantise to uint8."""
        vectors = np.full((len(predictions), len(self.target_weights) + 1), BIAS_COMPONENT)
        vectors[:, :-1] = predictions.clip(0, 1) * self.target_weights
        vectors *= EMBEDDING_NORM / np.sqrt((vectors**2).sum(axis=1, keepdims=True))
        return np.rint(vectors).astype(np.uint8)


def fit_linear(
    X: Matrix,
    targets: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    folds: np.ndarray | None,
) -> tuple[LinearEmbedding, Matrix, np.ndarray]:
    """Return the model, the training rows' codes, and their leave-one-out embeddings."""
    low, ranges = targets.min(axis=0), np.ptp(targets, axis=0)
    targets = (targets - low) / np.where(ranges, ranges, 1)
    if targets.shape[1] == 1:  # a cosine needs two dimensions
        targets = np.hstack([targets, 1 - targets])
    linear = _fit_scales(X, max(MAX_COEFFICIENTS // targets.shape[1], MIN_TERMS))
    codes = linear.quantize(X)
    Z = codes.astype(np.float32) * np.float32(linear.unit)
    coefficients, left_out = fit_ridge(Z, targets, weights, rng, folds)
    steps = abs(coefficients[:-1]).max(axis=0).astype(np.float64).clip(min=1e-30) / MAX_CODE
    linear = linear._replace(
        coefficients=np.rint(coefficients[:-1] / steps).astype(np.int8),
        steps=steps * linear.unit,
        intercepts=coefficients[-1].astype(np.float64),
        target_weights=(targets.std(axis=0) + 0.02) ** -0.5,
    )
    return linear, codes, linear.embed(left_out)


def _fit_scales(X: Matrix, max_terms: int) -> LinearEmbedding:
    columns, unfitted = find_nonzero_columns(X), [np.empty(0)] * 4
    X = X[:, columns]
    if is_mostly_zero(X):
        counts = np.bincount(sparse.csr_array(X).indices, minlength=len(columns))
        most_frequent = np.sort(np.argsort(-counts, kind="stable")[:max_terms])
        X, counts = sparse.csr_array(X[:, most_frequent]), counts[most_frequent].clip(min=1)
        # Dividing by the column's mean makes counts and tf-idf input nearly equivalent.
        means = np.bincount(X.indices, _scale_sublinearly(X.data), len(counts)) / counts
        idf = 1 + np.log((1 + X.shape[0]) / (1 + counts))
        scales = idf / np.where(means, means, 1)
        return LinearEmbedding(True, columns[most_frequent], np.empty(0), scales, *unfitted)
    values: Any = np.ma.masked_invalid(to_dense(X))
    magnitudes = abs(values).max(axis=0).filled(0).clip(min=1e-300)  # so that no square overflows
    values /= magnitudes
    centers, deviations = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    scales = (
        MAX_CODE / MAX_DEVIATIONS / np.where(deviations > 1e-14, deviations * magnitudes, np.inf)
    )
    return LinearEmbedding(False, columns, centers * magnitudes, scales, *unfitted)


def _scale_sublinearly(values: np.ndarray) -> np.ndarray:
    """Sublinear term frequency: the square root."""
    return np.sqrt(abs(np.nan_to_num(values)))


def _quantize_text(X: sparse.csr_array, scales: np.ndarray) -> sparse.csr_array:
    X.sum_duplicates()
    values = np.copysign(_scale_sublinearly(X.data) * scales[X.indices], X.data).clip(-1e100, 1e100)
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    lengths = np.sqrt(np.bincount(rows, values**2))[rows].clip(min=1e-100)
    codes = np.rint(MAX_CODE * values / lengths).astype(np.int8)
    return sparse.csr_array((codes, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)


@kernel
def _quantize_dense(X: np.ndarray, centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    codes = np.empty(X.shape, np.int8)
    for row in range(len(X)):
        for column in range(X.shape[1]):
            code = np.rint((X[row, column] - centers[column]) * scales[column])
            codes[row, column] = 0 if np.isnan(code) else min(max(code, -MAX_CODE), MAX_CODE)
    return codes


@kernel
def _multiply_sparse(
    starts: np.ndarray, columns: np.ndarray, codes: np.ndarray, table: np.ndarray, sums: np.ndarray
) -> None:
    """``sums += codes @ table``. SciPy would first copy the whole table to a wider dtype."""
    for row in range(len(sums)):
        for entry in range(starts[row], starts[row + 1]):
            column, code = columns[entry], np.int32(codes[entry])
            for target in range(sums.shape[1]):
                sums[row, target] += code * table[column, target]
