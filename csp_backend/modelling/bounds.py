"""Bounds on the value of a term, by interval arithmetic on the variables' domains."""

from collections.abc import Sequence
from functools import reduce

from csp_backend.modelling.formulas import ORDER_OPERATORS, bound_magnitude, get_max_magnitude
from csp_backend.modelling.problem import Domain
from csp_backend.modelling.terms import Term

_NEVER_NEGATIVE = ("abs", "dist", "sqr", "eq", "ne", "and", "or", "not", "in", *ORDER_OPERATORS)


def is_within_range(term: Term, values: range, domains: Sequence[Domain]) -> bool:
    """Whether the bounds of `term` show that it takes only `values`."""
    low, high = _compute_bounds(term, domains)
    return low in values and high in values


def compute_range(term: Term, domains: Sequence[Domain]) -> range:
    """Return a range that contains every value of `term`."""
    low, high = _compute_bounds(term, domains)
    return range(low, high + 1)


def _compute_bounds(term: Term, domains: Sequence[Domain]) -> tuple[int, int]:
    match term:
        case int():
            return term, term
        case ("var", index):
            return (domains[index][0], domains[index][-1]) if domains[index] else (0, 0)
        case ("sub", left, right):
            return _compute_bounds(("add", left, ("mul", right, -1)), domains)
        case ("mul", *factors):
            return reduce(
                _multiply_intervals, [_compute_bounds(operand, domains) for operand in factors]
            )
        case ("element", _, *items):
            lows, highs = zip(*[_compute_bounds(item, domains) for item in items], strict=True)
            return min(lows), max(highs)
        case ("add" | "min" | "max" as name, *operands):
            lows, highs = zip(
                *[_compute_bounds(operand, domains) for operand in operands], strict=True
            )
            combine = {"add": sum, "min": min, "max": max}[name]
            return combine(lows), combine(highs)  # type: ignore[operator]
    max_magnitude = bound_magnitude(term, lambda index: get_max_magnitude(domains[index]))
    return 0 if term[0] in _NEVER_NEGATIVE else -max_magnitude, max_magnitude


def _multiply_intervals(first: tuple[int, int], second: tuple[int, int]) -> tuple[int, int]:
    corners = [a * b for a in first for b in second]
    return min(corners), max(corners)
