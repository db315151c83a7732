"""A Python predicate as a constraint. It is called once at most one variable is unfixed.

The request is in `scratch`: that variable's position, its number of values, and a value for each
position. Its values are in `predicate_values`, which Python overwrites with the rejected ones.
"""

import numpy as np

from csp_backend.backends.native.engine.bits import find_lowest_bit
from csp_backend.backends.native.engine.compiling import jit, slice_from
from csp_backend.backends.native.engine.domains import (
    find_literal,
    get_min,
    get_value,
    remove_literal,
)
from csp_backend.backends.native.engine.propagators import (
    PREDICATE,
    PropagatorFields,
    get_arity,
    get_scope,
    mark_entailed,
)
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy
from hh_core.compiling import kernel


class PredicateFields(PropagatorFields):
    pending_predicate: int  # the propagator that is waiting for Python
    predicate_values: Integers
    n_rejected_values: int  # -1 until Python has answered

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.predicate_values = np.empty(
            self.literal_counts.max() + 1 if PREDICATE in self.propagator_kinds else 0, np.int64
        )
        self.n_rejected_values = -1


@jit
def prepare_predicate_call(engine: PredicateFields, propagator: int) -> bool:
    """Write the request. Return False if the predicate cannot be called yet."""
    scope, arguments = get_scope(engine, propagator), slice_from(engine.scratch, 2)
    n_unfixed, unfixed_position = 0, 0
    for position in range(get_arity(engine, propagator)):
        variable = scope[position]
        arguments[position] = get_min(engine, variable)
        if engine.sizes[variable] > 1:
            n_unfixed, unfixed_position = n_unfixed + 1, position
    variable = scope[unfixed_position]
    if n_unfixed > 1 or (n_unfixed and engine.is_wide[variable]):
        return False
    engine.predicate_values[0], n_values = get_min(engine, variable), engine.is_wide[variable]
    for cell in range(
        engine.low_cells[variable],
        0 if engine.is_wide[variable] else engine.high_cells[variable] + 1,
    ):
        word = engine.cells[cell]
        while word:
            engine.predicate_values[n_values] = get_value(
                engine, variable, (cell << 6) + find_lowest_bit(word)
            )
            word &= word - 1
            n_values += 1
    engine.pending_predicate, engine.scratch[0], engine.scratch[1] = (
        propagator,
        unfixed_position,
        n_values,
    )
    engine.work += 10_000 + 300 * n_values
    return True


@kernel
def propagate_predicate(engine: PredicateFields, propagator: int) -> bool:
    """Remove the values that Python rejected, if it has answered."""
    if engine.n_rejected_values < 0:
        return True
    variable = get_scope(engine, propagator)[engine.scratch[0]]
    n_rejected, engine.n_rejected_values = engine.n_rejected_values, -1
    if n_rejected == engine.sizes[variable]:
        return False
    for index in range(n_rejected):
        remove_literal(engine, find_literal(engine, variable, engine.predicate_values[index]))
    mark_entailed(engine, propagator)
    return True
