"""Detect knapsacks: the objective's sum, paired with each sum whose coefficients oppose it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from csp_backend.backends.native.lowering.sums import MAX_FLAT_TERMS, Coefficients, LinearCompiler
from csp_backend.backends.protocol import NO_VALUE

#: The coefficients of a sum, and its upper bound.
type Inequality = tuple[Coefficients, int]

#: Each knapsack costs a pass over its terms at every node.
MAX_KNAPSACKS = 8
#: The maximum size of the dynamic programme that bounds the objective before the search.
MAX_DP_ENTRIES = 2 * 10**7


def post_knapsacks(sums: LinearCompiler, objective: Coefficients, upper_bound: int) -> None:
    """Post knapsacks for ``objective <= upper_bound``, which includes minus the cost variable."""
    inequalities = list(_generate_inequalities(sums))
    costs = [(objective, upper_bound)]
    if len(objective) == 2:  # the objective may be one variable that another sum defines
        costs = [
            inequality
            for inequality in inequalities
            if _count_opposite_signs(inequality[0], objective)
        ][:1]
    for cost in costs:
        ranked = [
            (_count_opposite_signs(inequality[0], cost[0]), inequality)
            for inequality in inequalities
        ]
        ranked.sort(key=lambda pair: -pair[0])
        weights = [
            weight
            for n_terms, weight in ranked
            if n_terms >= max(4, len(cost[0]) / 2)
            and not (n_terms == len(cost[0]) and weight[1] == -cost[1])
        ]
        for weight in weights[:MAX_KNAPSACKS]:
            if _bound_magnitude(sums, weight) * _bound_magnitude(sums, cost) < 2**58:
                _post_knapsack(sums, weight, cost)
                _post_dp_bound(sums, weight, cost)


def _generate_inequalities(sums: LinearCompiler) -> Iterator[Inequality]:
    for coefficients, lower_bound, upper_bound in sums.long_sums:
        negated = {key: -coefficient for key, coefficient in coefficients.items()}
        for inequality in (coefficients, upper_bound), (negated, -lower_bound):
            if sums.compute_maximum(inequality[0]) > inequality[1]:
                yield inequality


def _count_opposite_signs(first: Coefficients, second: Coefficients) -> int:
    return sum([coefficient * second.get(key, 0) < 0 for key, coefficient in first.items()])


def _bound_magnitude(sums: LinearCompiler, inequality: Inequality) -> int:
    terms = [
        abs(coefficient) * max(map(abs, sums.get_term_bounds(key)))
        for key, coefficient in inequality[0].items()
    ]
    return sum(terms) + abs(inequality[1])


def _post_knapsack(sums: LinearCompiler, weight: Inequality, cost: Inequality) -> None:
    terms = [(key, weight[0].get(key, 0), cost[0].get(key, 0)) for key in weight[0] | cost[0]]
    # Scaled like this, the floors of two distinct ratios differ.
    scale = max(abs(term[1]) for term in terms) ** 2
    terms.sort(key=lambda term: -term[2] * scale // term[1] if term[1] * term[2] < 0 else math.inf)
    parameters = [entry for key, *pair in terms for entry in (*pair, key[1])]
    scope = [term[0][0] for term in terms]
    is_large = len(terms) > MAX_FLAT_TERMS
    sums.network.add_propagator(
        "knapsack", scope, (weight[1], cost[1], is_large, *parameters), costly=True
    )
    if is_large and not sums.network.initial_phases:
        sums.network.initial_phases = _solve_greedily(sums, terms, weight[1])


def _solve_greedily(
    sums: LinearCompiler, terms: Sequence[tuple[tuple[int, int], int, int]], capacity: int
) -> list[int]:
    """Return a value for each model variable: the linear relaxation, rounded to be feasible.

    `terms` are (key, weight, cost), in the order of the knapsack propagator.
    """
    values = [
        sums.get_term_bounds(key)[cost < 0 or (cost == 0 and weight < 0)]
        for key, weight, cost in terms
    ]
    excess = sum(term[1] * value for term, value in zip(terms, values, strict=True)) - capacity
    network, phases = sums.network, [NO_VALUE] * sums.network.n_model_variables
    for (key, weight, cost), value in zip(terms, values, strict=True):
        if excess > 0 and weight * cost < 0:
            low, high = sums.get_term_bounds(key)
            n_units = min(high - low, -(-excess // abs(weight)))
            value -= n_units if weight > 0 else -n_units
            excess -= n_units * abs(weight)
        if key[1] < 0 and key[0] < network.n_model_variables:
            phases[key[0]] = value
    return phases


def _post_dp_bound(sums: LinearCompiler, weight: Inequality, cost: Inequality) -> None:
    """Minimise the cost of the weighted terms by dynamic programming, and bound the others."""
    capacity, lower_bound, items = weight[1], 0, []
    for key, coefficient in weight[0].items():
        bounds, unit_cost = sums.get_term_bounds(key), cost[0].get(key, 0)
        capacity -= coefficient * bounds[coefficient < 0]
        lower_bound += unit_cost * bounds[coefficient < 0]
        n_units, n_bundled = (bounds[1] - bounds[0]) * (coefficient * unit_cost < 0), 1
        while n_units:  # binary splitting of a bounded item into 0/1 items
            n_bundled = min(n_bundled, n_units)
            items.append((n_bundled * abs(coefficient), n_bundled * abs(unit_cost)))
            n_units, n_bundled = n_units - n_bundled, 2 * n_bundled
    if 0 <= capacity * len(items) <= MAX_DP_ENTRIES:
        savings = np.zeros(capacity + 1, np.int64)
        for size, saving in items:
            if size <= capacity:
                np.maximum(savings[size:], savings[:-size] + saving, out=savings[size:])
        unweighted_terms = {
            key: -coefficient for key, coefficient in cost[0].items() if key not in weight[0]
        }
        sums.post_coefficients(unweighted_terms, lower_bound - int(savings[-1]) - cost[1])
