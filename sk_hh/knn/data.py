"""Validation of X and `sample_weight`, and helpers for dense and sparse matrices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from sk_hh.knn.categories import CategoryEncoder, fit_categories

type Matrix = Any  # a C-ordered float64 array, or a CSR one
MAX_SPARSE_DENSITY = 0.1  # a matrix with a larger fraction of nonzero values is handled as dense
MIN_RELATIVE_WEIGHT = 1e-9  # relative to the largest weight; smaller ones would be lost in rounding
N_QUANTILES, MAX_QUANTILE_ROWS = 8, 500
FEATURE_LIMIT = 1e300  # features are clipped to half of this, so that differences are finite


def validate_training_features(
    estimator: BaseEstimator, X: Any, allow_categories: bool = False
) -> tuple[Matrix, CategoryEncoder | None]:
    """Return a validated copy of X with no infinity, and the encoder of any categories in it.

    Records the features' number and names in `estimator`.
    """
    encoder = fit_categories(X) if allow_categories else None
    X = _validate(estimator, X, encoder, reset=True).copy()
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        X.sum_duplicates()
        X.eliminate_zeros()
    values = X.data if sparse.issparse(X) else X
    values.clip(-FEATURE_LIMIT / 2, FEATURE_LIMIT / 2, out=values)
    return X, encoder


def validate_query_features(
    estimator: BaseEstimator, X: Any, encoder: CategoryEncoder | None
) -> Matrix:
    """Validate X against the training features, and replace each category by its index."""
    # scikit-learn's validation takes several times as long as predicting one row.
    has_kernel_layout = (
        X.flags.carray if type(X) is np.ndarray else sparse.issparse(X) and X.format == "csr"
    )
    is_valid = (
        has_kernel_layout and X.dtype == np.float64 and X.shape[1:] == (estimator.n_features_in_,)
    )
    if is_valid and X.shape[0] and not encoder and not hasattr(estimator, "feature_names_in_"):
        return X
    return _validate(estimator, X, encoder, reset=False)


def validate_sample_weight(sample_weight: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows with positive weight, and their weights scaled to mean 1."""
    if sample_weight is None:
        return np.arange(n_rows), np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have the shape {(n_rows,)}, not {weights.shape}.")
    if not len(positions := np.flatnonzero(weights)):
        raise ValueError("sample_weight is zero for every row.")
    weights = (weights[positions] / weights.max()).clip(min=MIN_RELATIVE_WEIGHT)
    return positions, weights / weights.mean()


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Return `rows` of a user's table, in the same container type."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table.iloc[rows]
    if sparse.issparse(table):
        return table.tocsr()[rows].asformat(table.format)
    if isinstance(table, list):
        return [table[row] for row in rows]
    if nw.dependencies.is_into_dataframe(table) or nw.dependencies.is_into_series(table):
        return nw.from_native(table, allow_series=True)[rows].to_native()
    return np.asarray(table)[rows]


def iter_batches(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `count` rows. `gen_batches` is slower than one prediction."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def select_columns(X: Matrix, columns: np.ndarray) -> Matrix:
    """Return the sorted `columns` of X; X itself if these are all of them."""
    return X if len(columns) == X.shape[1] else X[:, columns]


class ReferenceValues(NamedTuple):
    """Typical training values of each feature, which explanations substitute. Empty for text."""

    columns: np.ndarray = np.empty(0, np.int32)
    values: np.ndarray = np.empty((0, 0))  # (N_QUANTILES, n_columns)


def find_reference_values(X: Matrix) -> ReferenceValues:
    """Evenly spaced quantiles of each nonzero column, from a sample of the rows."""
    columns = find_nonzero_columns(X)
    sample = X[:: -(-X.shape[0] // MAX_QUANTILE_ROWS)][:, columns]
    if is_mostly_zero(sample):
        return ReferenceValues()
    positions = (np.arange(N_QUANTILES) + 0.5) * sample.shape[0] / N_QUANTILES
    return ReferenceValues(columns, np.sort(to_dense(sample), axis=0)[positions.astype(int)])


def to_dense(X: Matrix) -> np.ndarray:
    return np.ascontiguousarray(X.toarray() if sparse.issparse(X) else X)


def is_mostly_zero(X: Matrix) -> bool:
    """Whether X is mostly zero, as text is, whether its container is dense or sparse."""
    n_values = np.count_nonzero(X.data if sparse.issparse(X) else X)
    return n_values <= MAX_SPARSE_DENSITY * X.shape[0] * X.shape[1]


def find_nonzero_columns(X: Matrix) -> np.ndarray:
    """The columns with a nonzero value, or [0] if there is none. Hashed text leaves most empty."""
    used = (
        np.unique(X.indices[X.data != 0]) if sparse.issparse(X) else np.flatnonzero(X.any(axis=0))
    )
    return used.astype(np.int32) if len(used) else np.zeros(1, np.int32)


def _validate(
    estimator: BaseEstimator, X: Any, encoder: CategoryEncoder | None, reset: bool
) -> Matrix:
    if encoder:
        if not hasattr(X, "columns"):
            X = check_array(np.asarray(X, object), dtype=None, ensure_all_finite=False)
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return check_array(encoder.to_codes(X), order="C", ensure_all_finite=False)
    return validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        dtype=np.float64,
        order="C",
        force_writeable=True,  # numba would compile again for a read-only array
        ensure_all_finite=False,
    )
