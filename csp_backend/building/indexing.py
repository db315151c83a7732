"""NumPy's indexing rules, for a key that contains expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def index_by_expressions(
    array: np.ndarray, key: Any, select_item: Callable[[np.ndarray, Sequence[Any]], Any]
) -> Any:
    """Return ``array[key]``, where `key` has expressions or object arrays of them on some axes.

    Each item of the result is ``select_item(candidates, indices)``: `candidates` is the subarray
    along those axes, and `indices` has an expression for each.
    """
    entries = _expand_key(key, array.ndim)
    expressions = {
        axis: np.asarray(entry, object)
        for axis, entry in enumerate(entries)
        if has_expression(entry)
    }
    # Let NumPy index an array in which such an axis has a position for each of its expressions.
    shape = list(array.shape)
    for axis, items in expressions.items():
        shape[axis], entries[axis] = items.size, np.arange(items.size).reshape(items.shape)
    coordinates = [
        np.broadcast_to(grid, shape)[tuple(entries)] for grid in np.indices(shape, sparse=True)
    ]

    def select_at(*positions: int) -> Any:
        subarray_key = tuple(
            slice(None) if axis in expressions else position
            for axis, position in enumerate(positions)
        )
        indices = [items.flat[positions[axis]] for axis, items in expressions.items()]
        return select_item(array[subarray_key], indices)

    return np.frompyfunc(select_at, array.ndim, 1)(*coordinates)


def has_expression(key: Any) -> bool:
    if isinstance(key, np.ndarray):
        return key.dtype == object and any(map(has_expression, key.flat))
    if isinstance(key, tuple | list):
        return any(map(has_expression, key))
    return hasattr(key, "factory")


def _expand_key(key: Any, n_dimensions: int) -> list[Any]:
    """Return an entry of `key` for each axis."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if any(entry is None or np.asarray(entry).dtype == bool for entry in entries):
        raise IndexError("an index cannot combine an expression with None or a boolean mask")
    ellipsis = next((axis for axis, entry in enumerate(entries) if entry is ...), len(entries))
    before, after = entries[:ellipsis], entries[ellipsis + 1 :]
    if (n_indices := len(before) + len(after)) > n_dimensions:
        raise IndexError(f"{n_indices} indices are too many for an array of ndim {n_dimensions}")
    return [*before, *[slice(None)] * (n_dimensions - n_indices), *after]
