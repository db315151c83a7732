"""Nearest-neighbour search by forest proximity. It needs only NumPy, and also runs uncompiled.

A command that predicts for one instance therefore imports neither numba nor scikit-learn.
"""

from typing import Any

import numpy as np

LEAF = NO_ROW = -1  # local copies: numba's cache ignores changes in other files


def find_nearest_rows(
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    members: np.ndarray,
    n_rows: int,
    X: np.ndarray,
    usable: np.ndarray,
    own_rows: np.ndarray,
    rows: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Fill `rows` and `distances`, excluding each query's entry of `own_rows`."""
    similarity, touched = np.zeros(n_rows), np.empty(n_rows + 1, np.int32)
    nodes, leaves = np.empty(len(roots) + 1, np.int32), np.empty(len(roots) + 1, np.int32)
    for query in range(len(X)):
        n_nodes = n_leaves = n_touched = 0
        for tree in range(len(roots)):
            nodes[n_nodes] = roots[tree]
            n_nodes += usable[query, tree]
        # All trees descend one level per pass, without branches, so their memory reads overlap.
        while n_nodes:
            n_inner = 0
            for tree in range(n_nodes):
                node = np.uint32(nodes[tree])
                feature = features[node]
                right = X[query, np.uint32(max(feature, 0))] > thresholds[node]
                nodes[n_inner], leaves[n_leaves] = children[node, np.uint8(right)], node
                n_inner += feature != LEAF
                n_leaves += feature == LEAF
            n_nodes = n_inner

        for leaf in range(n_leaves):
            start, stop = children[leaves[leaf], 0], children[leaves[leaf], 1]
            share = 1 / max(stop - start - (own_rows[query] != NO_ROW), 1)
            for member in range(start, stop):
                row = np.uint32(members[np.uint32(member)])
                touched[n_touched] = row
                n_touched += similarity[row] == 0
                similarity[row] += share

        query_rows, query_scores, n_found = rows[query], distances[query], 0
        for visit in range(n_touched):
            row = np.uint32(touched[visit])
            score, similarity[row] = similarity[row], 0
            if row == own_rows[query] or (n_found == len(query_rows) and score <= query_scores[-1]):
                continue
            n_found += n_found < len(query_rows)
            index = n_found - 1
            while index > 0 and query_scores[index - 1] < score:
                query_rows[index], query_scores[index] = (
                    query_rows[index - 1],
                    query_scores[index - 1],
                )
                index -= 1
            query_rows[index], query_scores[index] = row, score
        for index in range(n_found):
            query_scores[index] = -np.log(query_scores[index])


def validate_forest(
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    members: np.ndarray,
    n_rows: int,
    n_features: int,
) -> None:
    """Raise ValueError unless every index that the search follows is in bounds."""
    n_nodes = len(features)
    require(
        has_layout(roots, np.int64, len(roots)) and has_layout(members, np.int32, len(members)),
        "trees",
    )
    require(
        has_layout(features, np.int32, n_nodes) and has_layout(children, np.int32, n_nodes, 2),
        "trees",
    )
    require(has_layout(thresholds, np.float64, n_nodes) and isinstance(n_rows, int), "trees")
    require((roots >= 0) & (roots < n_nodes), "roots")
    require((features >= LEAF) & (features < n_features), "features")
    require((members >= 0) & (members < n_rows), "leaves")
    inner = np.flatnonzero(features != LEAF)
    require(
        (children[inner] > inner[:, None]) & (children[inner] < n_nodes), "branches"
    )  # no cycles
    starts, stops = children[features == LEAF].T
    require((starts >= 0) & (starts < stops) & (stops <= len(members)), "leaves")


def require(condition: Any, part: str) -> None:
    if not np.all(condition):
        raise ValueError(f"the model's arrays are damaged: its {part} do not fit the rest")


def has_layout(array: Any, dtype: type, *shape: int) -> bool:
    return array.dtype == dtype and array.shape == shape
