"""The reference semantics of terms, independent of every backend.

The functions accept integers and arrays alike, so they never branch on a value.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import combinations
from typing import Any

from csp_backend.modelling.terms import Term


class UndefinedValueError(Exception):
    """A term divides by zero, or has a negative exponent or an index out of range."""


class Assignment:
    """A value for each variable, as `array` and as `value_list`. Calling it evaluates a term."""

    def __init__(self, array: Any, decode_value: Callable[[int, int], Any]) -> None:
        self.array, self.value_list, self.decode_value = array, array.tolist(), decode_value

    def __call__(self, term: Term) -> int:
        value, is_defined = evaluate_term(term, self.value_list)
        if not is_defined:
            raise UndefinedValueError
        return value

    def evaluate_all(self, terms: Iterable[Term]) -> list[int]:
        values = self.value_list  # most terms are variables, which need no evaluation
        return [
            values[term[1]] if type(term) is tuple and term[0] == "var" else self(term)
            for term in terms
        ]

    def is_true(self, condition: Term) -> bool:
        return bool(evaluate_condition(condition, self.value_list))


def _select_branchless(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_false + (if_true - if_false) * condition


def _divide_truncating(dividend: Any, divisor: Any) -> Any:
    sign = 1 - 2 * ((dividend < 0) != (divisor < 0))
    return sign * (abs(dividend) // (abs(divisor) + (divisor == 0)))


def _reduce_and(truth_values: Any) -> Any:
    return reduce(operator.and_, truth_values, True)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": abs,
    "sqr": lambda a: a * a,
    "sub": operator.sub,
    "dist": lambda a, b: abs(a - b),
    "div": _divide_truncating,
    "mod": lambda a, b: a - b * _divide_truncating(a, b),
    "element": lambda index, *items: sum(item * (index == key) for key, item in enumerate(items)),
    "pow": lambda a, b: a ** (b * (b > 0)),
    "add": lambda *operands: sum(operands),
    "mul": lambda *operands: reduce(operator.mul, operands),
    "min": lambda *operands: reduce(lambda a, b: _select_branchless(a < b, a, b), operands),
    "max": lambda *operands: reduce(lambda a, b: _select_branchless(a > b, a, b), operands),
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "ge", "gt")},
    "eq": lambda first, *others: _reduce_and(first == other for other in others),
    "ne": lambda *operands: _reduce_and(a != b for a, b in combinations(operands, 2)),
    "in": lambda item, *members: sum(item == member for member in members) > 0,
    "notin": lambda item, *members: _reduce_and(item != member for member in members),
}
_LOGIC: dict[str, Callable[[list[Any]], Any]] = {
    "not": lambda truth_values: truth_values[0] == 0,
    "and": _reduce_and,
    "or": lambda truth_values: sum(truth_values) > 0,
    "xor": lambda truth_values: sum(truth_values) % 2,
    "iff": lambda truth_values: sum(truth_values) % len(truth_values) == 0,
    "imp": lambda truth_values: truth_values[0] <= truth_values[1],
}


def evaluate_condition(term: Term, values: Sequence[Any]) -> Any:
    value, is_defined = evaluate_term(term, values)
    return (value != 0) & is_defined


def evaluate_term(term: Term, values: Sequence[Any]) -> tuple[Any, Any]:
    """Return the value of `term`, and whether it is defined."""
    if isinstance(term, int):
        return term, True
    name = term[0]
    if name == "var":
        return values[term[1]], True
    if name in _LOGIC:
        return _LOGIC[name]([evaluate_condition(operand, values) for operand in term[1:]]) * 1, True
    if name == "if":
        is_true = evaluate_condition(term[1], values)
        (a, a_defined), (b, b_defined) = (
            evaluate_term(term[2], values),
            evaluate_term(term[3], values),
        )
        return _select_branchless(is_true, a, b), (is_true & a_defined) | (
            (is_true == 0) & b_defined
        )
    operands, is_defined = [], True
    for operand in (term[1], *term[2][1:]) if name in ("in", "notin") else term[1:]:
        value, is_operand_defined = evaluate_term(operand, values)
        operands.append(value)
        is_defined = is_defined & is_operand_defined
    if name in _COMPARISONS:
        return (_COMPARISONS[name](*operands) & is_defined) * 1, True
    if name in ("div", "mod"):
        is_defined = is_defined & (operands[1] != 0)
    elif name == "pow":
        is_defined = is_defined & (operands[1] >= 0)
    elif name == "element":
        is_defined = is_defined & (operands[0] >= 0) & (operands[0] < len(operands) - 1)
    return _ARITHMETIC[name](*operands), is_defined
