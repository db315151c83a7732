"""The Python interface of a search that is waiting for the result of a predicate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from csp_backend.backends.native.engine.propagators import (
    KINDS,
    get_arity,
    load_propagators,
)
from csp_backend.backends.native.engine.search import Engine
from csp_backend.modelling.problem import Integers

COMPACT_TABLE = KINDS.index("compact_table")


class PredicateCall:
    """Reads and answers the pending request of a `predicate` propagator, or replaces it.

    A replacement lasts for the rest of the search. It modifies copies of the shared arrays.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._used_lengths: dict[str, int] = {}

    @property
    def propagator(self) -> int:
        return self._engine.pending_predicate

    def get_domains(self) -> list[list[int]]:
        """Return the values of each variable in the scope. At most one has several."""
        engine, arity = self._engine, get_arity(self._engine, self.propagator)
        position, n_values, *values = engine.scratch[: 2 + arity].tolist()
        domains = [[value] for value in values]
        domains[position] = engine.predicate_values[:n_values].tolist()
        return domains

    def set_results(self, results: Sequence[bool]) -> None:
        """Answer with the predicate's result for each combination of `get_domains`."""
        engine = self._engine
        rejected = engine.predicate_values[: len(results)][np.logical_not(results)]
        engine.predicate_values[: len(rejected)] = rejected
        engine.n_rejected_values = len(rejected)

    def add_work(self, work: int) -> None:
        self._engine.work += work

    def replace_with_arc_words(self, matrices: Sequence[Integers]) -> None:
        """Fill a binary predicate's arc words from each variable's packed conflict matrix."""
        engine, propagator = self._engine, self.propagator
        for position, matrix in enumerate(matrices):
            variable = engine.scopes[engine.scope_starts[propagator] + position]
            factors = engine.arc_word_factors[
                engine.arc_word_starts[variable] : engine.arc_word_starts[variable + 1]
            ]
            rows = self._get_private_array("rows")[
                engine.row_starts[variable] + len(matrix) : engine.row_starts[variable + 1]
            ].reshape(len(matrix), -1)
            rows[:, factors == engine.propagator_factors[propagator]] = matrix
        # Mark the propagator as entailed. The write is not trailed, so it is permanent.
        engine.cells[engine.n_domain_cells + propagator] = 1

    def store_support_masks(self, support_masks: Integers, first_rows: Integers) -> list[int]:
        """Store a table, and return each variable's handles for `replace_with_compact_table`."""
        masks = self._append_words("parameters", support_masks.ravel())
        residues = self._append_words("persistent_memory", np.zeros(len(support_masks)))
        handles = masks + support_masks.shape[1] * first_rows, residues + first_rows
        return np.column_stack(handles).ravel().tolist()

    def replace_with_compact_table(
        self, handles: Sequence[int], cells: Sequence[int], first_cell: int
    ) -> None:
        """Make this a `compact_table`, with initial `cells` at the reserved `first_cell`."""
        engine, n_words = self._engine, cells[0]
        load_propagators(Engine, [COMPACT_TABLE])
        first_cell += engine.n_domain_cells + len(engine.propagator_kinds)
        engine.cells[first_cell : first_cell + len(cells)] = cells
        order = self._append_words("persistent_memory", range(n_words))
        start = self._append_words("parameters", (n_words, first_cell, order, *handles))
        self._get_private_array("parameter_starts")[self.propagator] = start
        self._get_private_array("propagator_kinds")[self.propagator] = COMPACT_TABLE

    def _get_private_array(self, name: str) -> Integers:
        """Return the engine's array `name`, copied on first use so that it is not shared."""
        if name not in self._used_lengths:
            setattr(self._engine, name, getattr(self._engine, name).copy())
            self._used_lengths[name] = len(getattr(self._engine, name))
        return getattr(self._engine, name)

    def _append_words(self, name: str, words: Any) -> int:
        array, start = self._get_private_array(name), self._used_lengths[name]
        end = self._used_lengths[name] = start + len(words)
        if end > len(array):
            setattr(self._engine, name, array := np.resize(array, 2 * end))
        array[start:end] = words
        return start
