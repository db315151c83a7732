"""Bounds reasoning on weighted sums, shared by the propagators of linear constraints.

`terms` holds a coefficient and a literal for each variable in the scope. If the literal is -1, the
term is the variable's value. Otherwise it is the 0/1 indicator of that literal, so that counting
needs no auxiliary variables. `max_increase` and `max_decrease` limit how far a weighted term or a
sum may be above its minimum and below its maximum.
"""

from csp_backend.backends.native.engine.compiling import inlined, jit, slice_from
from csp_backend.backends.native.engine.cycles import detect_cycle, get_path_length
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    has_literal,
    keep_literals,
    keep_range,
    remove_literal,
)
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import PropagatorFields, get_parameters
from csp_backend.modelling.problem import Integers


@inlined
def get_linear_terms(engine: PropagatorFields, propagator: int) -> Integers:
    """Return the terms of a `linear` or `long_sum` propagator, which follow its two bounds."""
    return slice_from(get_parameters(engine, propagator), 2)


@inlined
def get_coefficient(terms: Integers, position: int) -> int:
    return terms[2 * position]


@inlined
def get_term_literal(terms: Integers, position: int) -> int:
    return terms[2 * position + 1]


@inlined
def get_term_range(engine: PropagatorFields, variable: int, literal: int) -> tuple[int, int]:
    if literal >= 0:
        high = 1 if has_literal(engine, literal) else 0
        return (high if engine.sizes[variable] == 1 else 0), high
    return get_min(engine, variable), get_max(engine, variable)


@jit
def tighten_term(
    engine: PropagatorFields,
    variable: int,
    literal: int,
    coefficient: int,
    max_increase: int,
    max_decrease: int,
) -> bool:
    low, high = get_term_range(engine, variable, literal)
    if coefficient < 0:
        max_increase, max_decrease, coefficient = max_decrease, max_increase, -coefficient
    if coefficient > 1:
        max_increase, max_decrease = max_increase // coefficient, max_decrease // coefficient
    low, high = high - max_decrease, low + max_increase
    engine.work += 20
    if literal < 0:
        return keep_range(engine, variable, low, high)
    return (low <= 0 or keep_literals(engine, variable, literal, literal)) and (
        high >= 1 or remove_literal(engine, literal)
    )


@jit
def compute_sum_range(
    engine: PropagatorFields, scope: Integers, terms: Integers, n_terms: int
) -> tuple[int, int, int]:
    """Return the minimum, the maximum and the largest span of a term. Store spans in `scratch`."""
    minimum, maximum, max_span, spans = 0, 0, 0, engine.scratch
    for position in range(n_terms):
        coefficient = get_coefficient(terms, position)
        low, high = get_term_range(engine, scope[position], get_term_literal(terms, position))
        span = spans[position] = abs(coefficient) * (high - low)
        term_minimum = coefficient * (low if coefficient > 0 else high)
        minimum += term_minimum
        maximum += term_minimum + span
        max_span = max(max_span, span)
    engine.work += 4 * n_terms
    return minimum, maximum, max_span


@jit
def _detect_sum_cycle(
    engine: PropagatorFields, scope: Integers, terms: Integers, n_terms: int, raised: int
) -> bool:
    """Attribute the `raised` term's new lower bound to a term with the opposite coefficient."""
    source, max_length = -1, -1
    for position in range(n_terms):
        variable = scope[position]
        is_opposite = get_coefficient(terms, position) == -get_coefficient(terms, raised)
        if (
            is_opposite
            and engine.is_wide[variable]
            and get_path_length(engine, variable) > max_length
        ):
            source, max_length = variable, get_path_length(engine, variable)
    return source >= 0 and detect_cycle(engine, source, scope[raised])


@jit
def tighten_sum(
    engine: PropagatorFields,
    scope: Integers,
    terms: Integers,
    n_terms: int,
    max_increase: int,
    max_decrease: int,
) -> bool:
    """Tighten each term whose span, from `compute_sum_range`, exceeds the slack."""
    slack, spans = min(max_increase, max_decrease), engine.scratch
    for position in range(n_terms):
        if spans[position] > slack:
            variable, literal = scope[position], get_term_literal(terms, position)
            coefficient = get_coefficient(terms, position)
            tracks_paths = engine.work > engine.cycle_detection_start
            old_minimum = get_min(engine, variable) if tracks_paths else INFINITY
            if not tighten_term(engine, variable, literal, coefficient, max_increase, max_decrease):
                return False
            is_raised = old_minimum < get_min(engine, variable)
            if is_raised and _detect_sum_cycle(engine, scope, terms, n_terms, position):
                return False
    return True
