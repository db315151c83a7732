"""Cross-fitted gradient boosting with histogram trees, for single-label y.

One model is trained for each fold's complement, so every row has an out-of-fold prediction, and
all stop together when the out-of-fold log loss stops falling. A query gets their mean logits. A
leaf holds a Newton step for every class, so a round grows one tree whatever the class count.

scikit-learn's `HistGradientBoostingClassifier` exposes no public form of its trees, which a saved
model needs, and grows a tree per class.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from hh_core.compiling import fast_math_kernel, kernel
from sk_hh.knn.data import Matrix, find_nonzero_columns, select_columns, to_dense

LEAF = -1
# A problem that needs many rounds has little noise, so the learning rate grows with the round.
LEARNING_RATES = np.linspace(0.1, 0.6, 120)
EARLY_STOPPING_ROUNDS = 8
MIN_IMPROVEMENT = 1e-3  # relative, of the out-of-fold loss
L2_PENALTY = 1.0  # on leaf values
MIN_HESSIAN = 0.05  # of a leaf, summed over the classes
FEATURE_SHARE = 0.5  # the probability that a feature is a candidate at a node
MAX_LEAVES, ROWS_PER_LEAF = 31, 30
MAX_TREE_CELLS = 60_000  # leaves * bins * outputs, which a tree's time follows
MIN_BINS, MAX_BINS, ROWS_PER_BIN = 16, 255, 8
# A larger problem is not boosted: bins * outputs, columns, and rows * columns.
MAX_HISTOGRAM_CELLS, MAX_COLUMNS, MAX_DENSE_CELLS = 50_000, 1000, 2**26


class BoostedTrees(NamedTuple):
    """The nodes of all folds' trees, concatenated. Siblings are adjacent."""

    columns: np.ndarray  # the columns of X that `features` indexes
    roots: np.ndarray  # (n_folds, n_rounds) int64
    features: np.ndarray  # (n_nodes,) int32; LEAF at a leaf
    thresholds: np.ndarray  # (n_nodes,) greater values go right
    nan_is_right: np.ndarray  # (n_nodes,) bool
    children: np.ndarray  # (n_nodes,) int32: the left child, or a leaf's row of `values`
    values: np.ndarray  # (n_leaves, n_outputs) float32; two classes have one output
    intercepts: np.ndarray  # (n_outputs,)

    def predict_logits(self, X: Matrix) -> np.ndarray:
        X = to_dense(select_columns(X, self.columns))
        logits = np.zeros((len(X), len(self.intercepts)))
        trees = self.features, self.thresholds, self.nan_is_right, self.children, self.values
        _sum_leaf_values(X, self.roots.ravel(), *trees, logits)
        return logits / len(self.roots) + self.intercepts

    def select_folds(self, n_folds: int) -> BoostedTrees:
        """The models of the first `n_folds`."""
        if n_folds >= len(self.roots):
            return self
        nodes = slice(self.roots[n_folds, 0])
        return self._replace(
            roots=self.roots[:n_folds],
            features=self.features[nodes],
            thresholds=self.thresholds[nodes],
            nan_is_right=self.nan_is_right[nodes],
            children=self.children[nodes],
            values=self.values[: (self.features[nodes] == LEAF).sum()],
        )


class BinnedFeatures(NamedTuple):
    """Quantile bins, numbered consecutively over the features. NaN is a feature's first bin."""

    bins: np.ndarray  # (n_features, n_rows) uint16
    offsets: np.ndarray  # (n_features + 1,) each feature's first bin
    modes: np.ndarray  # (n_features,) each feature's most frequent bin
    starts: np.ndarray  # (n_rows + 1,) with `entries`, each row's bins other than the modes
    entries: np.ndarray


def fit_boosted_trees(
    X: Matrix, labels: np.ndarray, weights: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> tuple[BoostedTrees, np.ndarray] | None:
    """Return the model and the out-of-fold logits, or None if X is too wide."""
    columns, (n_rows, n_outputs) = find_nonzero_columns(X), labels.shape
    max_bins = MAX_HISTOGRAM_CELLS // (len(columns) * n_outputs)
    if max_bins < 4 or len(columns) > MAX_COLUMNS or n_rows * len(columns) > MAX_DENSE_CELLS:
        return None
    X = to_dense(select_columns(X, columns))
    n_bins = max(min(MAX_BINS, max_bins - 2, n_rows // ROWS_PER_BIN), MIN_BINS)
    binned, edges = _bin_features(X, n_bins)
    if len(edges) * n_outputs > MAX_HISTOGRAM_CELLS:
        return None
    priors = (weights @ labels + 0.5) / (weights.sum() + 1)
    intercepts = np.log(priors / (1 - priors) if n_outputs == 1 else priors)
    fold_rows = [np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)]
    logits = np.tile(intercepts, (len(fold_rows), n_rows, 1))
    max_leaves = min(n_rows // ROWS_PER_LEAF, MAX_TREE_CELLS // (len(edges) * n_outputs))
    n_leaves = int(np.clip(max_leaves, 4, MAX_LEAVES))
    histograms = np.empty((n_leaves, len(edges), 2 * n_outputs))

    rounds: list[list[tuple[np.ndarray, ...]]] = []
    best_loss, best_logits, n_rounds = np.inf, logits[0], 0
    while len(rounds) < min(n_rounds + EARLY_STOPPING_ROUNDS, len(LEARNING_RATES)):
        rounds.append([])
        for rows, fold_logits in zip(fold_rows, logits, strict=True):
            p = to_probabilities(fold_logits)
            derivatives = np.hstack([labels - p, p * (1 - p)]) * weights[:, None]
            is_candidate = rng.random((2 * n_leaves, len(columns))) < FEATURE_SHARE
            is_candidate[0] |= ~is_candidate[0].any() or len(columns) < 8
            tree = _grow_tree(binned, derivatives, rows.copy(), is_candidate, histograms)
            tree[-1][:] *= LEARNING_RATES[len(rounds) - 1]
            _update_logits(binned.bins, *tree, fold_logits)
            rounds[-1].append(tree)
        held_out = logits[folds, np.arange(n_rows)]
        p = to_probabilities(held_out)
        likelihoods = np.where(labels, p, 1 - p) if n_outputs == 1 else p[labels]
        loss = -weights @ np.log(likelihoods.ravel() + 1e-6)
        if loss < best_loss - MIN_IMPROVEMENT * abs(loss):
            best_loss, best_logits, n_rounds = loss, held_out, len(rounds)

    trees = [tree for fold_trees in zip(*rounds[:n_rounds], strict=True) for tree in fold_trees]
    sizes = [len(tree[0]) for tree in trees]
    features, left_bins, children, values = map(np.concatenate, zip(*trees, strict=True))
    roots, is_leaf = np.cumsum(sizes) - sizes, features == LEAF
    children = np.where(is_leaf, is_leaf.cumsum() - 1, children + roots.repeat(sizes))
    return BoostedTrees(
        columns,
        roots.reshape(-1, n_rounds),
        features,
        edges[left_bins[:, 1]],
        left_bins[:, 0] > binned.offsets[features],
        children.astype(np.int32),
        values[is_leaf].astype(np.float32),
        intercepts,
    ), best_logits


def to_probabilities(logits: np.ndarray) -> np.ndarray:
    return expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)


def _bin_features(X: np.ndarray, n_bins: int) -> tuple[BinnedFeatures, np.ndarray]:
    """Return the bins of X, and each bin's inclusive upper edge."""
    bins, edges, offsets = np.empty(X.shape[::-1], np.uint16), [], [0]
    for feature, column in enumerate(np.ascontiguousarray(X.T)):
        values = np.sort(column[~np.isnan(column)])
        levels = values[np.diff(values, append=np.inf) > 0]
        lower = levels[:-1]
        if len(lower) > n_bins:
            lower = np.intersect1d(lower, values[np.arange(n_bins) * len(values) // n_bins])
        midpoints = (lower + levels[levels.searchsorted(lower, "right")]) / 2
        edges.append(np.r_[-np.inf, midpoints, np.inf])
        bins[feature] = offsets[-1] + np.where(np.isnan(column), 0, edges[-1].searchsorted(column))
        offsets.append(offsets[-1] + len(edges[-1]))
    modes = np.array([np.bincount(row).argmax() for row in bins])
    is_stored = modes != bins.T
    starts = np.append(0, is_stored.sum(axis=1).cumsum())
    binned = BinnedFeatures(bins, np.array(offsets), modes, starts, bins.T[is_stored])
    return binned, np.concatenate(edges)


@fast_math_kernel
def _fill_histogram(
    binned: BinnedFeatures, derivatives: np.ndarray, rows: np.ndarray, histogram: np.ndarray
) -> None:
    """Sum the `rows`' derivatives by bin. A feature's mode gets the total minus its other bins."""
    width = derivatives.shape[1]
    total, remainder = np.zeros(width), np.empty(width)
    histogram[:] = 0
    for row in rows:
        for column in range(width):
            total[column] += derivatives[row, column]
        entries = binned.entries[binned.starts[row] : binned.starts[row + 1]]
        if width == 2:  # a constant width is about twice as fast
            gradient, hessian = derivatives[row, 0], derivatives[row, 1]
            for entry in entries:
                histogram[entry, 0] += gradient
                histogram[entry, 1] += hessian
            continue
        for entry in entries:
            for column in range(width):
                histogram[entry, column] += derivatives[row, column]
    for feature, mode in enumerate(binned.modes):
        for column in range(width):
            remainder[column] = total[column]
        for index in range(binned.offsets[feature], binned.offsets[feature + 1]):
            for column in range(width):
                remainder[column] -= histogram[index, column]
        for column in range(width):
            histogram[mode, column] = remainder[column]


@fast_math_kernel
def _find_split(
    histogram: np.ndarray, offsets: np.ndarray, is_candidate: np.ndarray, values: np.ndarray
) -> tuple[float, int, int, int]:
    """Return the best split's gain, feature, and first and last left bins. Sets the leaf `values`.

    NaN goes right if the left bins start after its bin.
    """
    n_outputs = len(values)
    total, left = histogram[: offsets[1]].sum(axis=0), np.empty(2 * n_outputs)
    base, total_hessian = 0.0, total[n_outputs:].sum()
    for k in range(n_outputs):
        values[k] = total[k] / (total[n_outputs + k] + L2_PENALTY)
        base += total[k] ** 2 / (total[n_outputs + k] + L2_PENALTY)
    best = 1e-9, LEAF, 0, 0
    for feature in np.flatnonzero(is_candidate):
        nan_bin = offsets[feature]
        for first in range(nan_bin, nan_bin + 1 + (histogram[nan_bin, n_outputs] > 1e-9)):
            left[:] = 0
            for last in range(first, offsets[feature + 1] - 1):
                if not histogram[last, n_outputs]:  # an empty bin
                    continue
                gain, left_hessian = -base, 0.0
                for k in range(n_outputs):
                    h = n_outputs + k
                    left[k] += histogram[last, k]
                    left[h] += histogram[last, h]
                    gain += left[k] ** 2 / (left[h] + L2_PENALTY)
                    gain += (total[k] - left[k]) ** 2 / (total[h] - left[h] + L2_PENALTY)
                    left_hessian += left[h]
                if gain > best[0] and MIN_HESSIAN < left_hessian < total_hessian - MIN_HESSIAN:
                    best = gain, int(feature), first, last
    return best


@kernel
def _grow_tree(
    binned: BinnedFeatures,
    derivatives: np.ndarray,
    rows: np.ndarray,
    is_candidate: np.ndarray,
    histograms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Grow a tree, best leaf first. Returns its nodes' features, bins, left children and values.

    Each leaf owns a slice of `rows` and one of `histograms`.
    """
    size = 2 * len(histograms) - 1
    features, left_bins = np.zeros(size, np.int32), np.zeros((size, 2), np.int32)
    children, slots = np.zeros(size, np.int32), np.zeros(size, np.int32)
    starts, stops, gains = np.zeros(size, np.int64), np.full(size, len(rows)), np.zeros(size)
    values, right_rows = np.zeros((size, derivatives.shape[1] // 2)), np.empty_like(rows)
    _fill_histogram(binned, derivatives, rows, histograms[0])
    n_nodes = 1
    while True:
        for node in range(max(n_nodes - 2, 0), n_nodes):
            gains[node], features[node], left_bins[node, 0], left_bins[node, 1] = _find_split(
                histograms[slots[node]], binned.offsets, is_candidate[node], values[node]
            )
        parent = gains.argmax()
        if n_nodes == size or features[parent] == LEAF or not gains[parent]:
            break
        bins, middle, n_right = binned.bins[features[parent]], starts[parent], 0
        for row in rows[starts[parent] : stops[parent]]:  # a stable, branch-free partition
            rows[middle] = right_rows[n_right] = row
            is_right = (bins[row] < left_bins[parent, 0]) | (bins[row] > left_bins[parent, 1])
            middle, n_right = middle + (not is_right), n_right + is_right
        rows[middle : stops[parent]] = right_rows[:n_right]
        left, right = n_nodes, n_nodes + 1
        starts[left], stops[left], starts[right], stops[right] = (
            starts[parent],
            middle,
            middle,
            stops[parent],
        )
        # The larger child's histogram is the parent's minus the smaller child's.
        small, large = (right, left) if n_right < middle - starts[parent] else (left, right)
        slots[small], slots[large] = right // 2, slots[parent]
        histogram, parent_histogram = histograms[slots[small]], histograms[slots[large]]
        _fill_histogram(binned, derivatives, rows[starts[small] : stops[small]], histogram)
        parent_histogram -= histogram
        children[parent], gains[parent], n_nodes = left, 0, n_nodes + 2
    features[children == 0] = LEAF
    return features[:n_nodes], left_bins[:n_nodes], children[:n_nodes], values[:n_nodes]


@kernel
def _update_logits(
    bins: np.ndarray,
    features: np.ndarray,
    left_bins: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Add one tree's leaf values to the logits of all training rows, in and out of the fold."""
    for row in range(len(logits)):
        node = 0
        while features[node] != LEAF:
            index = bins[features[node], row]
            node = children[node] + ((index < left_bins[node, 0]) | (index > left_bins[node, 1]))
        for k in range(logits.shape[1]):
            logits[row, k] += values[node, k]


@kernel
def _sum_leaf_values(
    X: np.ndarray,
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    nan_is_right: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    logits: np.ndarray,
) -> None:
    nodes, leaves = np.empty(len(roots) + 1, np.uint32), np.empty(len(roots) + 1, np.uint32)
    for row in range(len(X)):
        n_nodes, n_leaves = len(roots), 0
        for tree in range(n_nodes):
            nodes[tree] = roots[tree]
        while n_nodes:  # all trees descend one level per pass, which needs no branch
            n_inner = 0
            for tree in range(n_nodes):
                node = nodes[tree]
                feature, child = features[node], children[node]
                value = X[row, np.uint32(max(feature, 0))]
                is_right = (value > thresholds[node]) | (np.isnan(value) & nan_is_right[node])
                nodes[np.uint32(n_inner)], leaves[np.uint32(n_leaves)] = child + is_right, child
                n_inner += feature != LEAF
                n_leaves += feature == LEAF
            n_nodes = n_inner
        for k in range(logits.shape[1]):
            total = 0.0
            for leaf in leaves[:n_leaves]:
                total += values[leaf, k]
            logits[row, k] = total
