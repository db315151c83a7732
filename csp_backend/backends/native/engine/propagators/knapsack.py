"""Two bounded sums over the same terms, a weight and a cost, combined by surrogate relaxation.

The linear relaxation is solved greedily (Dantzig, 1957). Its critical item gives the multipliers
of the strongest combined inequality, whose bounds are then propagated.

Parameters: the maximum weight; the maximum cost; whether to run only at the root; each term's
weight, cost and literal (see `_sums`). Terms whose weight and cost differ in sign come first, by
increasing cost per weight.
"""

from csp_backend.backends.native.engine.compiling import slice_from
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_parameters,
    get_scope,
    suspend_below_root,
    unpack_three,
    unpack_two,
)
from csp_backend.backends.native.engine.propagators._sums import get_term_range, tighten_term
from hh_core.compiling import kernel


@kernel
def propagate_knapsack(engine: PropagatorFields, propagator: int) -> bool:
    scope, n_terms = get_scope(engine, propagator), get_arity(engine, propagator)
    parameters, spans = get_parameters(engine, propagator), engine.scratch
    (max_weight, max_cost), terms = unpack_two(parameters, 0), slice_from(parameters, 3)
    if parameters[2] and suspend_below_root(engine, propagator):
        return True
    engine.work += 8 * n_terms
    # Start with each term at its cheapest value.
    excess_weight, cost_slack = -max_weight, max_cost
    for position in range(n_terms):
        weight, cost, literal = unpack_three(terms, 3 * position)
        low, high = get_term_range(engine, scope[position], literal)
        value = low if cost > 0 or (cost == 0 and weight > 0) else high
        excess_weight, cost_slack = excess_weight + weight * value, cost_slack - cost * value
        spans[position] = high - low
    if excess_weight <= 0:
        return True
    for critical in range(n_terms):
        weight, cost = unpack_two(terms, 3 * critical)
        if weight * cost >= 0:
            return False
        if abs(weight) * spans[critical] >= excess_weight:
            break
        excess_weight -= abs(weight) * spans[critical]
        cost_slack -= abs(cost) * spans[critical]
    else:
        return False
    cost_multiplier, weight_multiplier = abs(weight), abs(cost)
    slack = cost_multiplier * cost_slack - weight_multiplier * excess_weight
    if slack < 0:
        return False
    for position in range(n_terms):
        weight, cost, literal = unpack_three(terms, 3 * position)
        reduced_cost = weight_multiplier * weight + cost_multiplier * cost
        span = abs(reduced_cost) * spans[position]
        if span > slack and not tighten_term(
            engine, scope[position], literal, reduced_cost, slack, span
        ):
            return False
    return True
