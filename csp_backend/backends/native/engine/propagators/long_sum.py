"""An incremental `linear` for long sums, which visits only the terms that are still unfixed.

Parameters: those of `linear`; the first of two trailed cells, which hold the number of unfixed
terms and the sum of the fixed ones; the handle of the term order, unfixed terms first.
"""

from csp_backend.backends.native.engine.domains import write_cell
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_persistent_array,
    get_scope,
    mark_entailed,
    unpack_two,
)
from csp_backend.backends.native.engine.propagators._sums import (
    get_coefficient,
    get_linear_terms,
    get_term_literal,
    get_term_range,
    tighten_term,
)
from hh_core.compiling import kernel


@kernel
def propagate_long_sum(engine: PropagatorFields, propagator: int) -> bool:
    scope, terms = get_scope(engine, propagator), get_linear_terms(engine, propagator)
    count_cell, order_handle = unpack_two(terms, 2 * get_arity(engine, propagator))
    order, spans = get_persistent_array(engine, order_handle), engine.scratch
    n_unfixed, fixed_sum = unpack_two(engine.cells, count_cell)
    engine.work += 4 * n_unfixed
    minimum, total_span, max_span, rank = 0, 0, 0, 0
    while rank < n_unfixed:
        position = order[rank]
        coefficient = get_coefficient(terms, position)
        low, high = get_term_range(engine, scope[position], get_term_literal(terms, position))
        if low == high:
            fixed_sum, n_unfixed = fixed_sum + coefficient * low, n_unfixed - 1
            order[rank], order[n_unfixed] = order[n_unfixed], position
        else:
            span = spans[rank] = abs(coefficient) * (high - low)
            minimum += coefficient * (low if coefficient > 0 else high)
            total_span, max_span, rank = total_span + span, max(max_span, span), rank + 1
    lower_bound, upper_bound = unpack_two(get_parameters(engine, propagator), 0)
    max_increase = upper_bound - fixed_sum - minimum
    max_decrease = fixed_sum + minimum + total_span - lower_bound
    slack = min(max_increase, max_decrease)
    if slack < 0:
        return False
    if n_unfixed < engine.cells[count_cell]:
        write_cell(engine, count_cell, n_unfixed)
        write_cell(engine, count_cell + 1, fixed_sum)
    if slack >= total_span:
        mark_entailed(engine, propagator)
    for rank in range(n_unfixed if slack < max_span else 0):
        if spans[rank] > slack:
            variable, literal = scope[order[rank]], get_term_literal(terms, order[rank])
            coefficient = get_coefficient(terms, order[rank])
            if not tighten_term(engine, variable, literal, coefficient, max_increase, max_decrease):
                return False
    return True
