"""Numeric encoding of data frames that have categorical, string or other non-numeric columns.

A categorical column becomes an indicator for each frequent category. One with many categories
also gets target encoding: each category's mean labels, cross-fitted on the training rows. A
missing value is a category of its own, and an unseen category is all zeros.
"""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype
from scipy import sparse

MAX_INDICATORS = 12  # a column with more categories has indicators only for its frequent ones
MIN_FREQUENCY = 0.04
MAX_TARGETS = 8  # more labels are reduced to this many principal components
PRIOR_COUNT = 10.0  # a category's mean is shrunk towards the overall mean by this many rows
MISSING = ""  # the key of a missing value; every other key starts with "="
NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
TEMPORAL_KINDS = ("datetime64", "datetime", "date", "timedelta64", "timedelta")


class CategoryEncoder(NamedTuple):
    """The categories of all columns, concatenated. A numeric column has none."""

    offsets: np.ndarray  # (n_features + 1,) each column's slice of the next three
    keys: np.ndarray  # (n_categories,) str
    has_indicator: np.ndarray  # (n_categories,) bool
    means: np.ndarray  # (n_categories, n_targets); n_targets is 0 until `fit_means`

    def to_codes(self, X: Any) -> np.ndarray:
        """X as floats, with each category's index in its column's keys, or -1 if it is unseen."""
        columns = get_columns(X)
        codes = np.empty((len(columns[0]), len(columns)), order="F")
        for index, column in enumerate(columns):
            keys = self.keys[self.offsets[index] : self.offsets[index + 1]]
            if len(keys):
                row_codes, found = _factorize(column)
                positions = keys.searchsorted(found).clip(max=len(keys) - 1)
                codes[:, index] = np.where(keys[positions] == found, positions, -1)[row_codes]
            else:
                codes[:, index] = _to_floats(column)
        return codes

    def transform(self, codes: np.ndarray) -> np.ndarray:
        """The features for the output of `to_codes`."""
        blocks = []
        for index, column in enumerate(codes.T):
            categories = slice(self.offsets[index], self.offsets[index + 1])
            indicated = np.flatnonzero(self.has_indicator[categories])
            is_numeric = categories.start == categories.stop
            blocks.append(column[:, None] if is_numeric else column[:, None] == indicated)
        for index in self._find_target_encoded():
            rows = self.offsets[index] + codes[:, index].astype(np.intp)
            blocks.append(self.means[rows] * (codes[:, [index]] >= 0))
        return np.hstack([*blocks, np.zeros((len(codes), 1))])  # never empty

    def fit_means(
        self, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray, folds: np.ndarray
    ) -> tuple[CategoryEncoder, np.ndarray]:
        """Return the complete encoder, and training features whose means are out of fold."""
        if not len(indices := self._find_target_encoded()):
            return self, self.transform(codes)
        targets = labels - np.average(labels, axis=0, weights=weights)
        if targets.shape[1] > MAX_TARGETS:
            targets = targets @ np.linalg.eigh(targets.T @ targets)[1][:, -MAX_TARGETS:]
        categories = self.offsets[indices] + codes[:, indices].astype(np.intp)
        entries = categories.ravel(), np.arange(len(codes)).repeat(len(indices))
        members = sparse.csr_array(
            (np.ones(categories.size), entries), (len(self.keys), len(codes))
        )

        def fit_encoder(weights: np.ndarray) -> CategoryEncoder:
            residuals = targets - weights @ targets / (weights.sum() or 1)
            sums, counts = members @ (weights[:, None] * residuals), members @ weights
            return self._replace(means=sums / (counts[:, None] + PRIOR_COUNT))

        encoder = fit_encoder(weights)
        X = encoder.transform(codes)
        for fold in np.unique(folds):
            X[folds == fold] = fit_encoder(weights * (folds != fold)).transform(
                codes[folds == fold]
            )
        return encoder, X

    def _find_target_encoded(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.offsets) > MAX_INDICATORS + 1)


def fit_categories(X: Any) -> CategoryEncoder | None:
    """Find each column's categories. Returns None unless X is a frame with a non-numeric dtype."""
    if isinstance(X, pd.DataFrame):
        is_numeric = all(map(is_numeric_dtype, X.dtypes))
    elif nw.dependencies.is_into_dataframe(X):
        is_numeric = all(dtype.is_numeric() for dtype in nw.from_native(X).schema.values())
    else:
        return None
    if is_numeric or not len(X):
        return None
    keys, has_indicator = [], []
    for column in get_columns(X):
        found, counts = np.array([], str), np.array([])
        if infer_dtype(column) not in (*NUMERIC_KINDS, *TEMPORAL_KINDS):
            row_codes, unsorted = _factorize(column)
            found, positions = np.unique(unsorted, return_inverse=True)
            counts = np.bincount(positions[row_codes], minlength=len(found))
        keys.append(found)
        min_count = 1 if len(found) <= MAX_INDICATORS + 1 else MIN_FREQUENCY * len(column)
        has_indicator.append(counts >= min_count)
    offsets = np.cumsum([0, *map(len, keys)])
    means = np.empty((offsets[-1], 0))
    return CategoryEncoder(offsets, np.concatenate(keys), np.concatenate(has_indicator), means)


def get_columns(X: Any) -> list[pd.Series]:
    """The columns of a frame or of a 2-D array."""
    if isinstance(X, pd.DataFrame) or not nw.dependencies.is_into_dataframe(X):
        return [column for _, column in pd.DataFrame(X).items()]
    columns = []
    for column in nw.from_native(X).iter_columns():
        is_categorical = column.dtype in (nw.Categorical, nw.Enum, nw.String)
        values = column.to_numpy() if column.dtype.is_numeric() else column.to_list()
        columns.append(
            pd.Series(values, name=column.name, dtype=object if is_categorical else None)
        )
    return columns


def _factorize(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index into a list of keys, whose last is MISSING."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} of X holds neither numbers nor categories: {error}."
        ) from error
    # A missing value turns a column of integers into floats, so 3.0 and 3 are one category.
    keys = [f"={int(v) if isinstance(v, float) and v.is_integer() else v}" for v in values.tolist()]
    return codes, np.array([*keys, MISSING])


def _to_floats(column: pd.Series) -> np.ndarray:
    kind = infer_dtype(column)
    if kind.startswith("date"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if kind in TEMPORAL_KINDS:
        column = pd.to_timedelta(column).dt.total_seconds()
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {column.name!r} of X was numeric in fit, but now is not: {error}."
        ) from error
