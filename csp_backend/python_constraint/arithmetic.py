"""Translate python-constraint's sums and products. `bound` is "min", "exact" or "max"."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, cast

import constraint

from csp_backend.constraints.intension import Intension
from csp_backend.modelling.limits import MAX_MAGNITUDE
from csp_backend.modelling.problem import Constraint
from csp_backend.modelling.terms import Term
from csp_backend.python_constraint.calls import MAX_UNANALYSED_ASSIGNMENTS, TranslationContext
from csp_backend.python_constraint.variables import (
    EncodedVariable,
    count_assignments,
    create_contradiction,
)

#: Pairs of a coefficient and a variable.
type Addends = Sequence[tuple[Any, EncodedVariable]]

_COMPARISONS = {"min": "ge", "exact": "eq", "max": "le"}
#: python-constraint rounds a sum of floats to ten decimal places before it compares.
_ROUNDING_TOLERANCE = 1e-10
_FIXED_POINT_MAGNITUDE = 2**40


def translate_sum(original: Any, context: TranslationContext, *, bound: str) -> list[Constraint]:
    addends, limit = _get_addends(original, context.variables), getattr(original, f"_{bound}sum")
    predicate = context.create_predicate(original, context.variables)
    return _translate_addends(addends, bound, limit, predicate)


def translate_variable_sum(
    original: Any, context: TranslationContext, *, bound: str
) -> list[Constraint]:
    variables = [context.variables_by_name[n] for n in (*original.sum_vars, original.target_var)]
    addends = [*_get_addends(original, variables[:-1]), (-1, variables[-1])]
    return _translate_addends(addends, bound, 0, context.create_predicate(original, variables))


def translate_product(
    original: Any, context: TranslationContext, *, bound: str
) -> list[Constraint]:
    factors, limit = context.variables, getattr(original, f"_{bound}prod")
    if _is_product_in_range(factors) and _is_in_range(limit):
        return [create_comparison(("mul", *(v.term for v in factors)), bound, limit, factors)]
    # Calls cache data in the constraint, which would make the user's object look preprocessed.
    duplicate = getattr(constraint, f"{bound.title()}ProdConstraint")(limit)
    return [context.create_predicate(duplicate, factors)]


def translate_variable_product(
    original: Any, context: TranslationContext, *, bound: str
) -> list[Constraint]:
    names = *original.product_vars, original.target_var
    *factors, target = [context.variables_by_name[name] for name in names]
    if factors and _is_product_in_range(factors) and target.is_numeric:
        product = ("mul", *(each.term for each in factors))
        return [Intension.from_term((_COMPARISONS[bound], product, target.term))]
    return [context.create_predicate(original, [*factors, target])]


def _get_addends(original: Any, variables: Sequence[EncodedVariable]) -> Addends:
    return list(zip(original._multipliers or [1] * len(variables), variables, strict=False))


def _translate_addends(
    addends: Addends, bound: str, limit: Any, predicate: Constraint
) -> list[Constraint]:
    """Return a linear constraint for integers, and otherwise `predicate` with a relaxation."""
    variables = [each for _, each in addends]
    if not _is_in_range(limit):
        return [predicate]
    if (
        all(isinstance(weight, Integral) and each.is_numeric for weight, each in addends)
        and sum(abs(int(weight)) * each.magnitude for weight, each in addends) <= MAX_MAGNITUDE
    ):
        total = ("add", *(("mul", int(weight), each.term) for weight, each in addends))
        return [create_comparison(total, bound, limit, variables)]
    numbers = [number for weight, each in addends for number in (weight, *each.values)]
    is_small = count_assignments(variables) <= MAX_UNANALYSED_ASSIGNMENTS
    if is_small or not all(map(_is_in_range, numbers)):
        return [predicate]
    return [*_relax_sum(addends, bound, limit), predicate]


def _relax_sum(addends: Addends, bound: str, limit: float) -> list[Constraint]:
    """Return a fixed-point relaxation, with enough slack to cover every rounding error."""
    products = [[float(weight * value) for value in each.values] for weight, each in addends]
    magnitude = sum(max(map(abs, row)) for row in products) + abs(float(limit))
    scale = _FIXED_POINT_MAGNITUDE / max(magnitude, 1)
    # The values may be float32, so each addition may have a relative error of up to 2**-22.
    slack = scale * _ROUNDING_TOLERANCE + (len(addends) + 1) * _FIXED_POINT_MAGNITUDE * 2**-22
    terms = []
    for (_, each), row in zip(addends, products, strict=True):
        term, error = _approximate_table(each, [round(scale * number) for number in row])
        terms.append(term)
        slack += error
    total, target = ("add", *terms), scale * float(limit)
    at_least = Intension.from_term(("ge", total, math.floor(target - slack)))
    at_most = Intension.from_term(("le", total, math.ceil(target + slack)))
    return [*{"min": [at_least], "exact": [at_least, at_most], "max": [at_most]}[bound]]


def _approximate_table(variable: EncodedVariable, table: Sequence[int]) -> tuple[Term, int]:
    """Return a term for `table`, which has an entry for each value, and its maximum error."""
    integers = variable.domain
    entries = list(zip(integers, table, strict=True))
    slope = round((table[-1] - table[0]) / max(integers[-1] - integers[0], 1))
    error = max(abs(table[0] + slope * (i - integers[0]) - entry) for i, entry in entries)
    if error <= integers[-1] - integers[0] + 1:
        return ("add", table[0] - slope * integers[0], ("mul", slope, variable.term)), error
    lookup = ("add", *(("mul", entry, ("eq", variable.term, i)) for i, entry in entries))
    # The "max" changes no value. It keeps the lookup a single addend, with tight bounds.
    return ("max", lookup, min(table)), 0


def create_comparison(
    term: Term, bound: str, limit: Any, variables: Sequence[EncodedVariable]
) -> Constraint:
    """Compare the integer `term` with `limit`, which may be fractional."""
    integer_limit = math.ceil(limit) if bound == "min" else math.floor(limit)
    if bound == "exact" and integer_limit != limit:
        return create_contradiction(variables[0].id)
    return Intension.from_term((_COMPARISONS[bound], term, integer_limit))


def _is_product_in_range(factors: Sequence[EncodedVariable]) -> bool:
    is_numeric = all(each.is_numeric for each in factors)
    return is_numeric and math.prod(each.magnitude for each in factors) <= MAX_MAGNITUDE


def _is_in_range(number: Any) -> bool:
    return isinstance(number, Real) and abs(cast(Any, number)) <= MAX_MAGNITUDE
