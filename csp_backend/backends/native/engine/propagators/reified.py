"""A reified or half-reified inequality: ``condition`` implies ``sum >= bound``.

Scope: the terms' variables, then the control variable. Parameters: the bound; a literal of the
control variable; its polarity in the condition; whether the converse also holds; the terms (see
`_sums`).
"""

from csp_backend.backends.native.engine.compiling import slice_from
from csp_backend.backends.native.engine.domains import keep_literals, remove_literal
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_scope,
    mark_entailed,
    unpack_three,
)
from csp_backend.backends.native.engine.propagators._sums import (
    compute_sum_range,
    get_term_range,
    tighten_sum,
)
from hh_core.compiling import kernel


@kernel
def propagate_reified(engine: PropagatorFields, propagator: int) -> bool:
    scope, n_terms = get_scope(engine, propagator), get_arity(engine, propagator) - 1
    parameters, control = get_parameters(engine, propagator), scope[n_terms]
    bound, literal, polarity = unpack_three(parameters, 0)
    is_equivalence, terms = parameters[3], slice_from(parameters, 4)
    low, high = get_term_range(engine, control, literal)
    is_decided, is_true = low == high, low == polarity
    if is_decided and not is_true and not is_equivalence:
        mark_entailed(engine, propagator)
        return True
    minimum, maximum, _ = compute_sum_range(engine, scope, terms, n_terms)
    if minimum >= bound or maximum < bound:
        mark_entailed(engine, propagator)
        if minimum >= bound and not is_equivalence:
            return True
        if (minimum >= bound) == (polarity == 1):
            return keep_literals(engine, control, literal, literal)
        return remove_literal(engine, literal)
    if not is_decided:
        return True
    max_increase = (maximum if is_true else bound - 1) - minimum
    max_decrease = maximum - (bound if is_true else minimum)
    return tighten_sum(engine, scope, terms, n_terms, max_increase, max_decrease)
