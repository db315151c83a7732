"""Select and build the propagator for a relation that is given in extension.

Each `compile_` method returns a function that posts the relation on any scope of the same layouts.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from csp_backend.backends.native.lowering.arc_words import ArcWords
from csp_backend.backends.native.lowering.layouts import (
    MAX_TABULATED_ARITY,
    DomainLayout,
    encode_valid_tuples,
)
from csp_backend.backends.native.lowering.network import Network, compute_offsets
from csp_backend.modelling.problem import Integers

type PostFunction = Callable[[Sequence[int]], object]

#: The maximum number of assignments to enumerate for a non-binary relation.
MAX_TABULATED_ASSIGNMENTS = 2**16
#: A table whose support masks exceed this, or 16 times its size, uses tabular reduction.
MAX_MASK_WORDS = 2**25
#: A table of up to 64 tuples and this many values is propagated without state.
MAX_SMALL_TABLE_VALUES = 40


def build_conflict_matrix(
    layouts: Sequence[DomainLayout], allowed: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Convert `allowed`, indexed by value rank, to conflicts indexed by bit position."""
    if allowed.shape == (layouts[0].width, layouts[1].width):
        return ~allowed
    conflicts = np.zeros((layouts[0].width, layouts[1].width), bool)
    conflicts[layouts[0].bits[:, None], layouts[1].bits] = ~allowed
    return conflicts


def encode_allowed_tuples(layouts: Sequence[DomainLayout], allowed: NDArray[np.bool_]) -> Integers:
    return np.column_stack(
        [layout.bits[indices] for layout, indices in zip(layouts, allowed.nonzero(), strict=True)]
    )


def build_compact_table(
    layouts: Sequence[DomainLayout], positions: Integers
) -> tuple[Integers, Integers, list[int]]:
    """Return Compact-Table's support masks, each variable's first row, and the initial cells."""
    index, n_words = np.arange(len(positions)), (len(positions) + 63) // 64
    starts = compute_offsets([layout.width + 1 for layout in layouts])
    rows = np.where(positions < 0, starts[1:] - 1, starts[:-1] + positions)
    support_masks = np.zeros((starts[-1], n_words), np.int64)
    words = (rows * n_words + (index >> 6)[:, None]).ravel()
    np.add.at(support_masks.reshape(-1), words, (1 << (index & 63)).repeat(len(layouts)))
    if positions.min() < 0:
        support_masks |= support_masks[(starts[1:] - 1).repeat(np.diff(starts))]
    last_word = -1 if len(positions) % 64 == 0 else (1 << len(positions) % 64) - 1
    cells = [n_words, *[-1] * (n_words - 1), last_word]
    return support_masks, starts[:-1], cells + [0] * sum(layout.n_cells for layout in layouts)


class RelationCompiler:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.arc_words = ArcWords(network)

    def get_layouts(self, scope: Sequence[int]) -> tuple[DomainLayout, ...]:
        return tuple(map(self.network.layouts.__getitem__, scope))

    def uses_arc_words(self, layouts: Sequence[DomainLayout]) -> bool:
        return len(layouts) == 2 and self.arc_words.fits_budget(*layouts)

    def compile_flags(self, scope: Sequence[int], allowed: NDArray[np.bool_]) -> PostFunction:
        """Compile a relation from a flag for each combination of values."""
        network, layouts = self.network, self.get_layouts(scope)
        shape = tuple([layout.size for layout in layouts])
        allowed = allowed if np.shape(allowed) == shape else np.broadcast_to(allowed, shape)
        if not scope:
            network.is_infeasible |= not allowed
            return lambda scope: None
        if len(scope) == 1:
            values = layouts[0].values[allowed]
            return lambda scope: network.restrict_domain(scope[0], values)
        if self.uses_arc_words(layouts):
            relation = self.arc_words.add_relation(scope, build_conflict_matrix(layouts, allowed))
            return partial(self.arc_words.add_edge, relation)
        return self._compile_positions(
            layouts, encode_allowed_tuples(layouts, allowed), supports=True
        )

    def compile_tuples(
        self, scope: Sequence[int], tuples: Integers, supports: bool
    ) -> PostFunction:
        layouts = self.get_layouts(scope)
        positions = encode_valid_tuples(layouts, tuples)
        widths = [layout.width for layout in layouts]
        # Supports prune more than conflicts do, unless there is a single conflict.
        is_complemented = not supports and len(positions) > 1 and len(scope) <= MAX_TABULATED_ARITY
        is_complemented = is_complemented and prod(widths) <= MAX_TABULATED_ASSIGNMENTS
        if not (len(scope) == 1 or self.uses_arc_words(layouts) or is_complemented):
            return self._compile_positions(layouts, positions, supports)
        is_listed = np.zeros(widths, bool)
        has_star = (positions < 0).any(axis=1)
        is_listed[tuple(positions[~has_star].T)] = bool(len(positions))
        for row in positions[has_star].tolist():
            is_listed[tuple(slice(None) if position < 0 else position for position in row)] = True
        return self.compile_flags(
            scope, is_listed[np.ix_(*[layout.bits for layout in layouts])] == supports
        )

    def _compile_positions(
        self, layouts: Sequence[DomainLayout], positions: Integers, supports: bool
    ) -> PostFunction:
        network, n_tuples = self.network, len(positions)
        if n_tuples == 0:
            network.is_infeasible |= supports
            return lambda scope: None
        n_words = (n_tuples + 63) // 64
        network.scratch_size = max(network.scratch_size, n_words)
        n_mask_words = n_words * sum(layout.width + 1 for layout in layouts)
        if supports and n_mask_words <= min(16 * positions.size + 4096, MAX_MASK_WORDS):
            return self._compile_compact_table(layouts, positions, n_words)
        start = len(network.parameters)
        network.parameters.frombytes(positions.tobytes())

        def post_on_scope(scope: Sequence[int]) -> None:
            network.cell_references.append(len(network.parameters))
            parameters = len(network.cells), len(network.persistent_memory), supports, start
            network.add_propagator("scan_table", scope, parameters)
            network.cells.append(n_tuples)
            network.persistent_memory.frombytes(np.arange(n_tuples).tobytes())

        return post_on_scope

    def _compile_compact_table(
        self, layouts: Sequence[DomainLayout], positions: Integers, n_words: int
    ) -> PostFunction:
        network = self.network
        support_masks, starts, cells = build_compact_table(layouts, positions)
        offsets = (
            len(network.parameters) + n_words * starts,
            len(network.persistent_memory) + starts,
        )
        variable_offsets = np.column_stack(offsets).ravel().tolist()
        network.parameters.frombytes(support_masks.tobytes())
        if n_words == 1 and sum(layout.width for layout in layouts) <= MAX_SMALL_TABLE_VALUES:
            return partial(network.add_propagator, "small_table", parameters=variable_offsets[:1])
        network.persistent_memory.frombytes(bytes(8 * len(support_masks)))

        def post_on_scope(scope: Sequence[int]) -> None:
            network.cell_references.append(len(network.parameters) + 1)
            parameters = (
                n_words,
                len(network.cells),
                len(network.persistent_memory),
                *variable_offsets,
            )
            network.add_propagator("compact_table", scope, parameters)
            network.cells.extend(cells)
            network.persistent_memory.extend(range(n_words))

        return post_on_scope
