"""Forest proximity: two rows are close when extra trees put them in the same leaves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from hh_core.compiling import kernel
from sk_hh.knn.candidates import Candidates
from sk_hh.knn.data import Matrix, find_nonzero_columns, select_columns
from sk_hh.knn.metric import proximity
from sk_hh.knn.metric.sparse_trees import TreeArrays
from sk_hh.knn.metric.trees import RankedFeatures, TreeBuilder

IN_BAG_SHARE = 0.65  # the fraction of the trees for which a row is in bag
MAX_MEMBERS = 32  # larger leaves are subsampled, or the search would be quadratic
DENSE_CELLS = 2**20  # sparse queries are densified in blocks of this size
LEAF = NO_ROW = -1  # local copies: numba's cache ignores changes in other files

_search = kernel(proximity.find_nearest_rows)


class ForestMetric(NamedTuple):
    """The nodes of all trees, concatenated."""

    roots: np.ndarray  # (n_trees,)
    features: np.ndarray  # (n_nodes,) indices into `columns`; LEAF at a leaf
    thresholds: np.ndarray  # (n_nodes,) greater values go right; the rest, and NaN, go left
    children: np.ndarray  # (n_nodes, 2) the two children, or a leaf's slice of `members`
    members: np.ndarray  # training rows, grouped by leaf
    n_rows: int
    columns: np.ndarray  # the nonzero columns of X
    n_candidates: int

    @property
    def decay(self) -> float:
        """A neighbour's weight is exp(-decay * distance), which equals its proximity."""
        return 1.0

    def find_candidates(self, X: Matrix) -> Candidates:
        """Each query's nearest training rows. The distance is -log(proximity)."""
        all_trees = np.ones((X.shape[0], len(self.roots)), np.bool_)
        return self.search(X, all_trees, np.full(X.shape[0], NO_ROW, np.int32))

    def search(self, X: Matrix, usable: np.ndarray, own_rows: np.ndarray) -> Candidates:
        """The same, with only each query's `usable` trees, and excluding its `own_rows` entry."""
        shape = (X.shape[0], self.n_candidates)
        rows, distances = np.full(shape, NO_ROW, np.int32), np.full(shape, np.inf)
        usable = np.ascontiguousarray(usable)
        for batch, block in _iter_dense_blocks(X, self.columns):
            _search(*self[:6], block, usable[batch], own_rows[batch], rows[batch], distances[batch])
        return Candidates(rows, distances)

    def select_rows(self, indices: np.ndarray, n_trees: int) -> ForestMetric:
        """Keep the first `n_trees`, and renumber row r to `indices[r]`, or drop it for NO_ROW.

        Splits with an empty side are pruned, so the trees shrink with the rows.
        """
        if n_trees == len(self.roots) and (indices != NO_ROW).all():
            return self
        n_nodes = np.append(self.roots, len(self.features))[n_trees]
        is_leaf, children = self.features[:n_nodes] == LEAF, self.children[:n_nodes].copy()
        members = indices[self.members[: children[is_leaf].max()]]
        children[is_leaf] = np.append(0, np.cumsum(members != NO_ROW))[children[is_leaf]]
        replacements = _find_replacements(is_leaf, children)
        kept = replacements == np.arange(n_nodes)
        new_indices = (np.cumsum(kept) - 1)[replacements]
        children[~is_leaf] = new_indices[children[~is_leaf]]
        roots = self.roots[:n_trees]
        return self._replace(
            roots=new_indices[roots[replacements[roots] != NO_ROW]],
            features=self.features[:n_nodes][kept],
            thresholds=self.thresholds[:n_nodes][kept],
            children=children[kept],
            members=members[members != NO_ROW],
            n_rows=int(indices.max() + 1),
        )


def fit_forest(
    X: Matrix, targets: np.ndarray, *, n_candidates: int, **settings: Any
) -> tuple[ForestMetric, Candidates]:
    """Grow the forest, and find each training row's out-of-bag candidates."""
    forest, out_of_bag = grow_forest(
        X, targets, np.ones(len(targets)), np.arange(len(targets)), **settings
    )
    forest = forest._replace(n_candidates=min(n_candidates, forest.n_rows))
    return forest, forest.search(X, out_of_bag, np.arange(forest.n_rows, dtype=np.int32))


def grow_forest(
    X: Matrix,
    targets: np.ndarray,
    sample_weight: np.ndarray,
    units: np.ndarray,
    *,
    n_trees: int,
    rng: np.random.Generator,
    parallel: Parallel,
    **tree_settings: Any,
) -> tuple[ForestMetric, np.ndarray]:
    """Return the forest and the (n_rows, n_trees) out-of-bag mask.

    Rows with the same number in `units` are in and out of bag together.
    """
    n_rows, columns = X.shape[0], find_nonzero_columns(X)
    ranks = RankedFeatures(X[:, columns])
    builder = TreeBuilder(ranks, targets, tree_settings)
    # Every row is out of bag for the same number of trees.
    tree_ranks = rng.permuted(np.tile(np.arange(n_trees), (units.max() + 1, 1)), axis=1)[units]
    out_of_bag = tree_ranks >= int(IN_BAG_SHARE * n_trees)

    def grow(tree: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        weights = (
            sample_weight if out_of_bag[:, tree].all() else sample_weight * ~out_of_bag[:, tree]
        )
        return _flatten_tree(builder.grow(weights, rng), ranks, rng)

    grown = parallel(delayed(grow)(*each) for each in enumerate(rng.spawn(n_trees)))
    features, thresholds, children, members = zip(*grown, strict=True)
    roots = np.cumsum([0, *map(len, features)])[:-1]
    first_members = np.cumsum([0, *map(len, members)])
    for tree in range(n_trees):
        shifts = np.where(features[tree] == LEAF, first_members[tree], roots[tree])
        children[tree][:] += shifts[:, None]
    tables = map(np.concatenate, (features, thresholds, children, members))
    return ForestMetric._make([roots, *tables, n_rows, columns, 1]), out_of_bag


def _flatten_tree(
    tree: TreeArrays, ranks: RankedFeatures, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """One tree's features, thresholds, children and members."""
    inner, leaves = tree.features != LEAF, tree.leaves
    thresholds = np.zeros(len(inner))
    thresholds[inner] = ranks.to_feature_units(tree.features[inner], tree.thresholds[inner])

    shuffled = rng.permutation(len(leaves))
    by_leaf = shuffled[np.argsort(leaves[shuffled], kind="stable")]
    sizes = np.bincount(leaves, minlength=len(inner))
    index_in_leaf = np.arange(len(leaves)) - np.repeat(sizes.cumsum() - sizes, sizes)
    sizes = sizes.clip(max=MAX_MEMBERS)
    slices = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()])
    children = np.where(inner[:, None], tree.children, slices).astype(np.int32)
    return (
        tree.features,
        thresholds,
        children,
        by_leaf[index_in_leaf < MAX_MEMBERS].astype(np.int32),
    )


def _iter_dense_blocks(X: Matrix, columns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    X = select_columns(X, columns)
    if isinstance(X, np.ndarray):
        yield slice(0, len(X)), np.ascontiguousarray(X)
        return
    height = min(max(1, DENSE_CELLS // X.shape[1]), X.shape[0])
    block = np.zeros((height, X.shape[1]))
    for start in range(0, X.shape[0], height):
        starts = X.indptr[start : start + height + 1]
        entries, n_rows = slice(starts[0], starts[-1]), len(starts) - 1
        cells = np.arange(n_rows).repeat(np.diff(starts)), X.indices[entries]
        np.add.at(block, cells, X.data[entries])
        yield slice(start, start + n_rows), block[:n_rows]
        block[cells] = 0  # resets in time linear in the nonzero entries


@kernel
def _find_replacements(is_leaf: np.ndarray, children: np.ndarray) -> np.ndarray:
    """Each node's replacement after pruning: itself, its only non-empty subtree, or NO_ROW."""
    replacements = np.empty(len(children), np.int32)
    for node in range(len(children) - 1, -1, -1):
        left, right = children[node, 0], children[node, 1]
        if is_leaf[node]:
            replacements[node] = node if left < right else NO_ROW
        elif replacements[left] == NO_ROW or replacements[right] == NO_ROW:
            replacements[node] = max(replacements[left], replacements[right])
        else:
            replacements[node] = node
    return replacements
