"""Evaluate Python predicates for the search, and tabulate those that are called often.

A predicate starts as the `predicate` propagator, which calls back to Python. Memory is reserved for
its table: empty arc words if it is binary, and compact-table cells otherwise. Once a search has
made half the calls that tabulation takes, it installs the table in its own copy of the arrays.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from csp_backend.backends.native.engine.predicate_calls import PredicateCall
from csp_backend.backends.native.lowering.layouts import DomainLayout, count_assignments, pack_bits
from csp_backend.backends.native.lowering.relations import (
    RelationCompiler,
    build_compact_table,
    build_conflict_matrix,
    encode_allowed_tuples,
)
from csp_backend.constraints.predicate import Predicate
from csp_backend.modelling.problem import CSP

#: The work of one call to Python, as in the `predicate` propagator.
CALL_WORK = 300
#: A callback from compiled code takes about as long as this many calls.
CALLS_PER_CALLBACK = 30


class PredicateEntry(NamedTuple):
    predicate: Predicate
    layouts: tuple[DomainLayout, ...]
    table_key: Hashable  # equal for predicates that can share a table; None if too large
    first_cell: int | None  # among the network's cells; None if it has arc words instead


class PredicateRegistry(dict[int, PredicateEntry]):
    """The Python predicates of a model, by propagator index."""

    def __init__(self, relations: RelationCompiler) -> None:
        self._relations = relations
        self._placeholders: dict[tuple[DomainLayout, ...], int] = {}
        self.placeholder_factors: list[int] = []

    def add(self, predicate: Predicate, table_key: Hashable) -> None:
        network, arc_words, scope = (
            self._relations.network,
            self._relations.arc_words,
            predicate.scope,
        )
        layouts, first_cell = self._relations.get_layouts(scope), None
        if table_key and self._relations.uses_arc_words(layouts):
            if layouts not in self._placeholders:
                self._placeholders[layouts] = arc_words.add_placeholder_relation(scope)
            arc_words.add_edge(self._placeholders[layouts], scope)
            self.placeholder_factors.append(network.factor)
        elif table_key:
            first_cell = len(network.cells)
            n_words = count_assignments(layouts) // 64 + 1
            network.cells.frombytes(
                bytes(8 * (1 + n_words + sum(layout.n_cells for layout in layouts)))
            )
            network.scratch_size = max(network.scratch_size, n_words)
        propagator = network.add_propagator("predicate", scope, ())
        self[propagator] = PredicateEntry(predicate, layouts, table_key, first_cell)


class PredicateEvaluator:
    """Serves the predicate callbacks of one search."""

    def __init__(self, csp: CSP, registry: PredicateRegistry) -> None:
        self._csp, self._registry = csp, registry
        self._n_calls: Counter[Hashable] = Counter()
        self._tables: dict[Hashable, NDArray[np.bool_] | None] = {}
        self._compact_tables: dict[Hashable, tuple[list[int], list[int]]] = {}

    def serve_callback(self, call: PredicateCall, is_timed_out: Callable[[], bool]) -> bool:
        """Answer `call`. Return False, and leave it pending, once `is_timed_out`."""
        predicate, layouts, key, first_cell = self._registry[call.propagator]
        if key and key not in self._tables and 2 * self._n_calls[key] >= count_assignments(layouts):
            domains = [layout.domain for layout in layouts]
            try:
                results = predicate.evaluate_combinations(self._csp, domains, is_timed_out)
            except Exception:  # the function may raise only on values that the search never reaches
                results = []
            if results is None:
                return False
            call.add_work(CALL_WORK * count_assignments(layouts))
            shape = [layout.size for layout in layouts]
            self._tables[key] = np.reshape(results, shape) if any(results) else None

        allowed = self._tables.get(key)
        if allowed is not None and first_cell is not None:
            if key not in self._compact_tables:
                support_masks, first_rows, cells = build_compact_table(
                    layouts, encode_allowed_tuples(layouts, allowed)
                )
                handles = call.store_support_masks(support_masks, first_rows)
                self._compact_tables[key] = handles, cells
            call.replace_with_compact_table(*self._compact_tables[key], first_cell)
            return True

        results = predicate.evaluate_combinations(self._csp, call.get_domains(), is_timed_out)
        if results is None:
            return False
        call.set_results(results)
        self._n_calls[key] += len(results) + CALLS_PER_CALLBACK
        if allowed is not None:
            conflicts = build_conflict_matrix(layouts, allowed)
            call.replace_with_arc_words(
                [
                    np.frombuffer(pack_bits(matrix), np.int64).reshape(len(matrix), -1)
                    for matrix in (conflicts, conflicts.T)
                ]
            )
        return True
