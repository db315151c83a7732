"""Redundant propagators for all-different variables with few spare values ("strong" mode)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from csp_backend.backends.native.lowering.layouts import DomainLayout
from csp_backend.backends.native.lowering.network import Network
from csp_backend.modelling.problem import Integers

#: Beyond this span of values, counting them at every node costs more than it saves.
MAX_VALUE_SPAN = 1024


def _compute_domain_union(
    layouts: Sequence[DomainLayout], offsets: Sequence[int]
) -> tuple[int, int]:
    """Return the least value and the union as a bitmask from it; 0 if the span is too large."""
    offset_layouts = set(zip(layouts, offsets, strict=True))
    minimum = min([layout.low + offset for layout, offset in offset_layouts])
    values = 0
    for layout, offset in offset_layouts:
        if (
            layout.is_sparse
            or layout.bounds_only
            or layout.high + offset - minimum >= MAX_VALUE_SPAN
        ):
            return minimum, 0
        values |= int.from_bytes(layout.words, "little") << layout.low + offset - minimum
    return minimum, values


def post_pigeonhole(network: Network, scope: Sequence[int], offsets: Sequence[int]) -> None:
    minimum, values = _compute_domain_union([network.layouts[index] for index in scope], offsets)
    if len(scope) > 2 and 0 < values.bit_count() <= 1.5 * len(scope):
        n_words = (values.bit_length() + 63) // 64
        network.add_propagator("pigeonhole", scope, (*offsets, minimum, n_words))


def find_permutation_cliques(
    network: Network, pairs: Integers, sizes: Integers
) -> Iterator[list[int]]:
    """Greedily find cliques of disequalities that have exactly as many values as variables."""
    has_enough_neighbours = np.bincount(pairs.ravel(), minlength=len(sizes)) >= np.maximum(
        sizes - 1, 2
    )
    neighbours: defaultdict[int, set[int]] = defaultdict(set)
    for vertex, neighbour in pairs[has_enough_neighbours[pairs].all(axis=1)].tolist():
        neighbours[vertex].add(neighbour)
        neighbours[neighbour].add(vertex)
    untried = {vertex: set(untried_neighbours) for vertex, untried_neighbours in neighbours.items()}
    remaining_attempts = 50  # most graphs have no such clique, so stop early
    for vertex, untried_neighbours in untried.items():
        while untried_neighbours and remaining_attempts > 0:
            clique = [vertex, min(untried_neighbours)]
            candidates = neighbours[vertex] & neighbours[clique[1]]
            while candidates:
                clique.append(min(candidates))
                candidates &= neighbours[clique[-1]]
            for member in clique:
                untried[member].difference_update(clique)
            layouts = [network.layouts[member] for member in clique]
            remaining_attempts -= 1
            if _compute_domain_union(layouts, [0] * len(clique))[1].bit_count() == len(clique) > 2:
                remaining_attempts += 10
                yield clique
