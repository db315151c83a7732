"""Bounds consistency on a weighted sum.

Parameters: the sum's lower and upper bounds; the terms (see `_sums`).
"""

from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_scope,
    mark_entailed,
    unpack_two,
)
from csp_backend.backends.native.engine.propagators._sums import (
    compute_sum_range,
    get_linear_terms,
    tighten_sum,
)
from hh_core.compiling import kernel


@kernel
def propagate_linear(engine: PropagatorFields, propagator: int) -> bool:
    scope, n_terms = get_scope(engine, propagator), get_arity(engine, propagator)
    terms = get_linear_terms(engine, propagator)
    minimum, maximum, max_span = compute_sum_range(engine, scope, terms, n_terms)
    lower_bound, upper_bound = unpack_two(get_parameters(engine, propagator), 0)
    max_increase, max_decrease = upper_bound - minimum, maximum - lower_bound
    slack = min(max_increase, max_decrease)
    if slack < 0:
        return False
    if slack >= maximum - minimum:
        mark_entailed(engine, propagator)
    return slack >= max_span or tighten_sum(
        engine, scope, terms, n_terms, max_increase, max_decrease
    )
