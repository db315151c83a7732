"""Extra trees on sparse rows, in time linear in the nonzero entries.

scikit-learn's sparse splitter searches a column for each candidate feature at every node. Here one
pass over a node's entries evaluates all candidate features.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hh_core.compiling import fast_math_kernel, kernel_with

LEAF = -1
# A term's presence is more informative than its count, so most splits are next to zero.
PRESENCE_SPLIT_PROBABILITY = 0.9


class TreeArrays(NamedTuple):
    """A fitted tree. A parent precedes its children."""

    features: np.ndarray  # (n_nodes,) LEAF at a leaf
    thresholds: np.ndarray  # (n_nodes,) greater values go right
    children: np.ndarray  # (n_nodes, 2)
    leaves: np.ndarray  # (n_rows,) the leaf of every row, in bag or not


def grow(
    ranks: sparse.csr_array,
    targets: np.ndarray,
    target_ids: np.ndarray,
    weights: np.ndarray,
    max_features: int,
    min_samples_split: int,
    min_samples_leaf: int,
    rng: np.random.Generator,
) -> TreeArrays:
    """Grow one tree on integer `ranks`. Rows of weight 0 are only assigned to leaves.

    Rows with equal targets have the same entry in `target_ids`.
    """
    n_rows, n_features = ranks.shape
    tree = TreeArrays(
        np.full(2 * n_rows, LEAF, np.int32),
        np.zeros(2 * n_rows),
        np.zeros((2 * n_rows, 2), np.int32),
        np.zeros(n_rows, np.int32),
    )
    # The last column holds the weight, so that one loop sums targets and weights.
    sums = (np.column_stack([targets, np.ones(n_rows)]) * weights[:, None]).astype(np.float32)
    densities = np.bincount(ranks.indices, minlength=n_features) / n_rows
    n_nodes = _grow_nodes(
        (ranks.indptr.view(np.uint32), ranks.indices.view(np.uint32), ranks.data),
        sums,
        target_ids,
        PRESENCE_SPLIT_PROBABILITY * (1 - densities),
        max_features / n_features,
        min_samples_split,
        min_samples_leaf,
        rng.permutation(n_rows).astype(np.uint32),
        np.uint64(rng.integers(2**63)),
        tree,
    )
    return TreeArrays(
        tree.features[:n_nodes], tree.thresholds[:n_nodes], tree.children[:n_nodes], tree.leaves
    )


@kernel_with(forceinline=True)
def _hash_uniform(seed: np.uint64, index: int) -> float:
    """A multiplicative hash of the arguments, uniform on [0, 1)."""
    mixed = (seed + np.uint64(index)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.uint32(mixed >> np.uint64(32)) / 2.0**32


@fast_math_kernel
def _grow_nodes(
    matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
    sums: np.ndarray,
    target_ids: np.ndarray,
    presence_probabilities: np.ndarray,
    feature_share: float,
    min_samples_split: int,
    min_samples_leaf: int,
    rows: np.ndarray,
    seed: np.uint64,
    tree: TreeArrays,
) -> int:
    """Fill `tree`, and return its node count. Each node owns a slice of `rows`."""
    starts, columns, values = matrix
    n_features, width = len(presence_probabilities), sums.shape[1]
    # For each candidate split: the count and the sums of the rows on its nonzero side.
    thresholds, counts = np.zeros(n_features, np.float32), np.full(n_features, -1, np.int32)
    nonzero_side_sums, total = (
        np.zeros((n_features, width), np.float32),
        np.zeros(width, np.float32),
    )
    tried, entries = np.empty(n_features, np.uint32), np.empty(n_features + 1, np.uint32)
    spans = np.empty((len(tree.features), 2), np.int64)
    # A node's candidate features are a window of these flags, at a random offset.
    feature_flags = np.empty(2 * n_features, np.uint8)
    for index in range(len(feature_flags)):
        feature_flags[index] = _hash_uniform(seed, -index) < feature_share

    def find_best_split(
        start: int, stop: int, salt: np.uint64, use_all_features: bool
    ) -> tuple[int, float]:
        window = feature_flags[int(_hash_uniform(salt, -1) * n_features) :]
        offset, n_tried, n_in_bag = int(_hash_uniform(salt, -2) * (stop - start)), 0, 0
        total[:], target_id, pure = 0, -1, True
        for index in range(start + offset, stop + offset):
            row = rows[index if index < stop else index - (stop - start)]
            if sums[row, width - 1] == 0:
                continue
            pure &= target_id == -1 or target_id == target_ids[row]
            n_in_bag, n_entries, target_id = n_in_bag + 1, 0, target_ids[row]
            for column in range(width):
                total[column] += sums[row, column]
            # branch-free, as the test is unpredictable
            for entry in range(starts[row], starts[row + 1]):
                entries[np.uint32(n_entries)] = entry
                n_entries += window[columns[np.uint32(entry)]] | use_all_features
            for entry_index in range(n_entries):
                feature, value = columns[entries[entry_index]], values[entries[entry_index]]
                if counts[feature] < 0:  # `offset` makes this a random row with the feature
                    present = (
                        not use_all_features
                        and _hash_uniform(salt, feature) < presence_probabilities[feature]
                    )
                    magnitude = 0.5 if present else abs(value) - 0.5
                    thresholds[feature], counts[feature] = magnitude if value > 0 else -magnitude, 0
                    tried[n_tried], n_tried = feature, n_tried + 1
                if (value - thresholds[feature]) * thresholds[feature] > 0:
                    counts[feature] += 1
                    for column in range(width):
                        nonzero_side_sums[feature, column] += sums[row, column]

        best, best_gain, total_weight = LEAF, -1.0, total[width - 1]
        splittable = n_in_bag >= min_samples_split and not pure
        for feature in tried[:n_tried]:
            side_weight, squared_difference = nonzero_side_sums[feature, width - 1], np.float32(0)
            side_share = side_weight / total_weight
            for column in range(width):
                squared_difference += (
                    nonzero_side_sums[feature, column] - side_share * total[column]
                ) ** 2
                nonzero_side_sums[feature, column] = 0
            if splittable and min_samples_leaf <= counts[feature] <= n_in_bag - min_samples_leaf:
                # the reduction in squared error
                gain = squared_difference / (side_weight * (1 - side_share))
                if gain > best_gain and side_share < 1:
                    best, best_gain = feature, gain
            counts[feature] = -1
        return best, thresholds[max(best, 0)] if splittable else np.nan

    spans[0, 0], spans[0, 1], n_nodes = 0, len(rows), 1
    pending, n_pending = np.zeros(len(rows) + 1, np.int32), 1
    while n_pending:
        n_pending -= 1
        node = pending[n_pending]
        start, stop = spans[node]
        feature, threshold = LEAF, 0.0
        for attempt in range(3 if stop - start >= min_samples_split else 0):
            salt = seed + np.uint64(3 * node + attempt + 1) * np.uint64(2**32)
            feature, threshold = find_best_split(start, stop, salt, attempt == 2)
            if feature != LEAF or np.isnan(threshold):
                break
        if feature == LEAF:
            for index in range(start, stop):
                tree.leaves[rows[index]] = node
            continue
        middle = start
        for index in range(start, stop):
            row = rows[index]
            entry, left = starts[row], starts[row + 1] - starts[row]
            while left > 1:  # binary search
                half = left >> 1
                entry += half * (columns[np.uint32(entry + half)] <= feature)
                left -= half
            if (values[entry] if left and columns[entry] == feature else 0) <= threshold:
                rows[index], rows[middle] = rows[middle], row
                middle += 1
        tree.features[node], tree.thresholds[node] = feature, threshold
        for side, span in enumerate(((start, middle), (middle, stop))):
            tree.children[node, side] = pending[n_pending] = n_nodes
            spans[n_nodes, 0], spans[n_nodes, 1] = span
            n_nodes, n_pending = n_nodes + 1, n_pending + 1
    return n_nodes
