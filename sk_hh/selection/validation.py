"""Validation of the selector's parameters and inputs."""

from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_consistent_length, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from sk_hh._text import format_names
from sk_hh.knn.parameters import check_parameters
from sk_hh.readers.scenario import normalize_bounds, reject_durations

# Always a copy, since a read-only array would make the kernels compile again.
FLOAT_ARRAY = {"dtype": np.float64, "order": "C", "copy": True, "ensure_all_finite": False}


def check_selector_parameters(selector: Any) -> None:
    check_parameters(selector)
    check_scalar(selector.relative_gap, "relative_gap", (bool, np.bool_))
    if selector.maximize and selector.cutoff is not None:
        raise ValueError("a cutoff is for runtimes, which cannot be maximised")


def check_query(selector: Any, X: Any) -> np.ndarray:
    """Return X as floats. The columns of a plain array must be in the training order."""
    # Fast path: scikit-learn's validation takes several times as long as one prediction.
    if hasattr(selector, "heuristics_"):
        names = getattr(selector, "feature_names_in_", ())
        rows = X.to_numpy() if type(X) is pd.DataFrame and np.array_equal(X.columns, names) else X
        is_numeric = type(rows) is np.ndarray and rows.dtype.kind in "fiu" and rows.size > 0
        if is_numeric and rows.shape[1:] == (selector.n_features_in_,):
            return rows.astype(np.float64, order="C")
    check_is_fitted(selector)
    return validate_data(selector, X, reset=False, **FLOAT_ARRAY)


def to_pandas(table: Any) -> Any:
    """Convert a data frame of another library, so that its columns are matched by name too."""
    if isinstance(table, pd.DataFrame) or not nw.dependencies.is_into_dataframe(table):
        return table
    return nw.from_native(table, eager_only=True).to_pandas()


def check_runs(
    X: Any, y: Any, lower_bounds: Any, heuristics: np.ndarray | None, cutoff: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the heuristics, costs and normalised bounds. `heuristics` defaults to y's columns."""
    if (y := to_pandas(y)) is None:
        raise ValueError("HeuristicSelector requires y to be passed, but the target y is None.")
    costs = _check_matrix(X, y, "the costs", heuristics, cutoff)
    if heuristics is None:
        heuristics = np.asarray(getattr(y, "columns", range(costs.shape[1])))
    if lower_bounds is None:
        return heuristics, costs, np.full(costs.shape, np.nan)
    bounds = _check_matrix(X, to_pandas(lower_bounds), "lower_bounds", heuristics, cutoff)
    return heuristics, *normalize_bounds(costs, bounds, cutoff)


def _check_matrix(
    X: Any, table: Any, name: str, heuristics: np.ndarray | None, cutoff: float | None
) -> np.ndarray:
    """Return `table` as floats, with its columns in the order of any `heuristics`."""
    if isinstance(table, pd.DataFrame) and table.columns.has_duplicates:
        duplicates = table.columns[table.columns.duplicated()]
        raise ValueError(f"{name} have several columns {format_names(duplicates)}")
    reject_durations(table, name)
    matrix = check_array(table, ensure_2d=False, input_name="y", **FLOAT_ARRAY)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be a matrix, with a column for each heuristic")
    check_consistent_length(X, matrix)
    for row, column in np.argwhere(matrix < 0)[:1] if cutoff is not None else ():
        raise ValueError(
            f"the runtime in row {row}, column {column} is {matrix[row, column]:g}; "
            "a timeout or a failure is inf"
        )
    if heuristics is None:
        return matrix
    if (count := matrix.shape[1]) != len(heuristics):
        raise ValueError(f"{name} have {count} columns for {len(heuristics)} heuristics")
    if isinstance(table, pd.DataFrame):
        if ((indices := table.columns.get_indexer(heuristics)) >= 0).all():
            return matrix.take(indices, axis=1)
        if heuristics.tolist() != list(range(count)):
            raise ValueError(f"{name} have no column {format_names(heuristics[indices < 0])}")
    return matrix


def check_training_costs(costs: np.ndarray, bounds: np.ndarray, cutoff: float | None) -> None:
    if np.isnan(costs).all() and not (bounds > 0).any():
        raise ValueError("every cost is NaN: no run was made")
    # A table of only timeouts is valid: they are infinite, constant, or just past the cutoff.
    if cutoff and not (costs < 2 * cutoff).any() and len(np.unique(costs[np.isfinite(costs)])) > 1:
        raise ValueError(f"every run is past the cutoff of {cutoff:g}; are they in the same unit?")


def check_feature_costs(feature_costs: Any, row_count: int, cutoff: float | None) -> np.ndarray:
    """Return each instance's feature cost. A table with a column for each step is summed."""
    if cutoff is None:
        raise ValueError("feature costs can be added to runtimes only; set a cutoff")
    if np.ndim(feature_costs := to_pandas(feature_costs)) == 2:
        reject_durations(feature_costs, "feature_costs")
        feature_costs = pd.DataFrame(feature_costs).sum(axis=1)
    totals = check_per_instance(feature_costs, row_count, "feature_costs")
    if (totals < 0).any():
        raise ValueError("feature_costs must not be negative")
    return np.broadcast_to(totals, row_count)


def check_per_instance(values: Any, row_count: int, name: str) -> np.ndarray:
    """Return `values` as one finite number, or one for each instance."""
    reject_durations(to_pandas(values), name)
    array = np.asarray(values, np.float64)
    if array.shape not in ((), (row_count,)) or not np.isfinite(array).all():
        raise ValueError(f"{name} must be a finite number, or one for each of {row_count} rows")
    return array


def check_same_instances(**tables: Any) -> None:
    """Reject pandas tables whose indexes differ."""
    indexes = {n: t.index for n, t in tables.items() if isinstance(t, pd.DataFrame | pd.Series)}
    for (name, index), (other_name, other) in pairwise(indexes.items()):
        if index.equals(other):
            continue
        unmatched = index.symmetric_difference(other, sort=False)
        # A pipeline with pandas output gives a list of instances a default index.
        if not (name == "X" and len(unmatched) and index.equals(pd.RangeIndex(len(other)))):
            cause = "their order; use .loc[X.index]"
            cause = f"{format_names(unmatched)} in only one" if len(unmatched) else cause
            raise ValueError(f"the indexes of {name} and {other_name} differ: {cause}")
