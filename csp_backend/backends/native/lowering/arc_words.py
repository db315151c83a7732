"""Binary constraints, as bit matrices of conflicts and then as the engine's arc words."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csp_backend.backends.native.engine.binary import (
    fill_arc_words,
    fill_conflict_matrices,
    transpose_matrices,
)
from csp_backend.backends.native.engine.search import Engine
from csp_backend.backends.native.lowering.layouts import DomainLayout, pack_bits
from csp_backend.backends.native.lowering.network import Network, compute_offsets
from csp_backend.constraints.table import Table
from csp_backend.modelling.problem import Integers

# A small matrix is always built. A larger one is built while the total is within the budget.
MAX_SMALL_MATRIX_WORDS, MAX_MATRIX_WORDS, TOTAL_MATRIX_WORDS = 128, 2**15, 2**24


def _count_matrix_words(first_width: Any, second_width: Any) -> Any:
    return first_width * ((second_width + 63) >> 6) + second_width * ((first_width + 63) >> 6)


class ArcWords:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.budget = TOTAL_MATRIX_WORDS
        self.matrices = array("q")
        self.relations = array("q")  # rows for `fill_conflict_matrices`
        self.placeholders: dict[int, list[int]] = {}
        self.tuples = np.empty((0, 2), np.int64)
        self.edges = array("q")  # rows of (first variable, second variable, relation, factor)

    def fits_budget(self, first: DomainLayout, second: DomainLayout) -> bool:
        words = _count_matrix_words(first.width, second.width)
        return not (first.bounds_only or second.bounds_only) and (
            words <= MAX_SMALL_MATRIX_WORDS or words <= min(MAX_MATRIX_WORDS, self.budget)
        )

    def add_relation(self, scope: Sequence[int], conflicts: NDArray[np.bool_]) -> int:
        """Add a conflict matrix, with a flag for each pair of bits, and return its index."""
        start, forward = len(self.matrices), pack_bits(conflicts)
        self.matrices.frombytes(forward.ljust(8 * _count_matrix_words(*conflicts.shape), b"\0"))
        self.relations.extend((*scope, start, 0, 0, 0))
        return len(self.relations) // 6 - 1

    def add_placeholder_relation(self, scope: Sequence[int]) -> int:
        """Add an empty conflict matrix that is never skipped, since a search may fill it."""
        widths = [self.network.layouts[index].width for index in scope]
        relation = self.add_relation(scope, np.zeros(widths, bool))
        self.placeholders[relation] = widths
        return relation

    def add_edge(self, relation: int, scope: Sequence[int]) -> None:
        layouts = self.network.layouts
        self.budget -= _count_matrix_words(layouts[scope[0]].width, layouts[scope[1]].width)
        self.edges.extend((*scope, relation, self.network.factor))

    def add_tables(
        self, tables: list[Table], first_factors: list[int]
    ) -> Iterator[tuple[Table, list[int], int]]:
        """Add binary tables in bulk. Yield (table, scope, factor) for each that does not fit."""
        counts = [len(table.scopes) for table in tables]
        scopes = np.concatenate([table.scopes for table in tables])
        source_tables = np.arange(len(tables)).repeat(counts)
        factors = (
            np.arange(len(scopes)) + (first_factors - compute_offsets(counts)[:-1])[source_tables]
        )
        ids_by_layout: dict[DomainLayout, int] = {}
        layout_ids = np.array(
            [
                ids_by_layout.setdefault(layout, len(ids_by_layout))
                for layout in self.network.layouts
            ]
        )
        widths = np.array([layout.width for layout in ids_by_layout])
        first, second = layout_ids[scopes[:, 0]], layout_ids[scopes[:, 1]]
        words = _count_matrix_words(widths[first], widths[second])
        fits_budget = (words <= MAX_MATRIX_WORDS) & (words.cumsum() <= self.budget)
        is_accepted = (fits_budget | (words <= MAX_SMALL_MATRIX_WORDS)) & (
            scopes[:, 0] != scopes[:, 1]
        )
        is_accepted &= (widths[first] > 0) & (widths[second] > 0)  # both have bitsets
        self.budget -= int(words[is_accepted].sum())

        # Consecutive scopes of one table share a matrix if they have the same layouts.
        rows = is_accepted.nonzero()[0]
        keys = ((source_tables * len(ids_by_layout) + first) * len(ids_by_layout) + second)[rows]
        is_first = np.diff(keys, prepend=-1) != 0
        first_rows = rows[is_first]
        relations = is_first.cumsum() - 1 + len(self.relations) // 6
        self.edges.frombytes(np.column_stack([scopes[rows], relations, factors[rows]]).tobytes())
        self.tuples = np.concatenate([table.tuples for table in tables])
        tuple_starts = compute_offsets([len(table.tuples) for table in tables])
        supports = np.array([table.supports for table in tables])
        starts, table_indices = compute_offsets(words[first_rows]), source_tables[first_rows]
        columns = [
            scopes[first_rows],
            len(self.matrices) + starts[:-1],
            tuple_starts[table_indices],
        ]
        columns += [tuple_starts[table_indices + 1], supports[table_indices]]
        self.relations.frombytes(np.column_stack(columns).tobytes())
        self.matrices.frombytes(bytes(8 * starts[-1]))
        for row in (~is_accepted).nonzero()[0]:
            yield tables[source_tables[row]], scopes[row].tolist(), int(factors[row])

    def install_arc_words(self, engine: Engine) -> Integers:
        """Store the arc words in `engine`, and return the variable pairs that must differ."""
        matrices = np.frombuffer(self.matrices, np.int64)
        relations = np.frombuffer(self.relations, np.int64).reshape(-1, 6)
        edges = np.frombuffer(self.edges, np.int64).reshape(-1, 4)
        conflict_counts = np.zeros((len(relations), 3), np.int64)
        fill_conflict_matrices(engine, relations, self.tuples, matrices)
        transpose_matrices(engine, relations, matrices, conflict_counts)
        for placeholder, sizes in self.placeholders.items():
            conflict_counts[placeholder] = *sizes, 1

        first, second, relation, factor = edges.T
        widths, n_cells = engine.literal_counts, engine.cell_starts[1:] - engine.cell_starts[:-1]
        start = relations[relation, 2]
        transposed = start + widths[first] * n_cells[second]
        directed_arcs = np.empty((2, len(edges), 5), np.int64)
        directed_arcs[0].T[:] = first, second, start, conflict_counts[relation, 0], factor
        directed_arcs[1].T[:] = second, first, transposed, conflict_counts[relation, 1], factor
        arcs = directed_arcs.reshape(-1, 5)
        arcs = arcs[np.lexsort((-arcs[:, 3].astype(np.int32), arcs[:, 0]))]

        n_arc_words = np.bincount(arcs[:, 0], n_cells[arcs[:, 1]], len(widths)).astype(np.int64)
        arc_word_starts, row_starts = (
            compute_offsets(n_arc_words),
            compute_offsets(widths * (n_arc_words + (n_arc_words > 0))),
        )
        engine.set_fields(
            arc_word_starts=arc_word_starts,
            arc_word_cells=np.empty(arc_word_starts[-1], np.int64),
            arc_word_factors=np.empty(arc_word_starts[-1], np.int64),
            row_starts=row_starts,
            rows=np.zeros(row_starts[-1], np.int64),
        )
        fill_arc_words(engine, arcs, matrices)
        scratch_size = 2 * int(n_arc_words.max(initial=0)) + 1
        self.network.scratch_size = max(self.network.scratch_size, scratch_size)
        return edges[conflict_counts[relation, 2] == 0, :2]
