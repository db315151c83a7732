"""Symbolic integers, whose operators build terms with Python's semantics."""

import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any, NoReturn

from csp_backend.modelling.limits import MAX_EXPRESSION_DEPTH, MAX_MAGNITUDE
from csp_backend.modelling.terms import Term

#: The maximum number of branch points in a traced function. Each adds up to two levels to its term.
MAX_BRANCHES = 24
_MAX_TERM_DEPTH = MAX_EXPRESSION_DEPTH - 2 * MAX_BRANCHES - 2
_MAX_TERM_SIZE = 5000
_MAX_EXPONENT = 60


class UntraceableError(Exception):
    """The function performs an operation that has no exact equivalent as a term."""


class SymbolicInteger:
    """An `int` or `bool` in the interval [`low`, `high`], whose value is `term`.

    An operator is defined only if it cannot raise for any value in that interval. Every other use
    (indexing, hashing, formatting, an operand that is not an integer) raises and ends the trace.
    `decide` returns the outcome of a branch condition on the current execution path.
    """

    def __init__(
        self,
        decide: Callable[[Term], bool],
        term: Term,
        low: int,
        high: int,
        is_bool: bool = False,
        size: int = 1,
        depth: int = 1,
    ) -> None:
        if max(-low, high) > MAX_MAGNITUDE or size > _MAX_TERM_SIZE or depth > _MAX_TERM_DEPTH:
            raise UntraceableError
        self.decide, self.term, self.low, self.high = decide, term, low, high
        self.is_bool, self.size, self.depth = is_bool, size, depth

    def _coerce_operand(self, value: object) -> SymbolicInteger:
        if isinstance(value, SymbolicInteger):
            return value
        if not isinstance(value, int):
            raise UntraceableError
        return SymbolicInteger(self.decide, int(value), int(value), int(value), type(value) is bool)

    def _apply_operator(
        self, name: str, low: int, high: int, *others: SymbolicInteger, is_bool: bool = False
    ) -> SymbolicInteger:
        # (a + b) + c becomes one n-ary sum, so that a long sum does not exceed the depth limit.
        extends_sum = name == "add" and isinstance(self.term, tuple) and self.term[0] == "add"
        head: Any = self.term if extends_sum else (name, self.term)
        size = self.size + 1 + sum(other.size for other in others)
        depth = 1 + max([self.depth - extends_sum, *(other.depth for other in others)])
        term = (*head, *(other.term for other in others))
        return SymbolicInteger(self.decide, term, low, high, is_bool, size, depth)

    def _apply_arithmetic(self, name: str, operand: object) -> SymbolicInteger:
        other, operation = self._coerce_operand(operand), getattr(operator, name)
        extremes = [operation(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        return self._apply_operator(name, min(extremes), max(extremes), other)

    def _apply_comparison(self, name: str, operand: object) -> SymbolicInteger:
        return self._apply_operator(name, 0, 1, self._coerce_operand(operand), is_bool=True)

    def _apply_bitwise(self, name: str, operand: object) -> SymbolicInteger:
        """A bitwise operator equals the logical one only on operands in {0, 1}."""
        other = self._coerce_operand(operand)
        if min(self.low, other.low) < 0 or max(self.high, other.high) > 1:
            raise UntraceableError
        return self._apply_operator(name, 0, 1, other, is_bool=self.is_bool and other.is_bool)

    def _apply_reflected(
        self, operation: Callable[[Any, Any], Any], operand: object
    ) -> SymbolicInteger:
        return operation(self._coerce_operand(operand), self)

    def __mod__(self, operand: object) -> SymbolicInteger:
        divisor = self._coerce_operand(operand)
        if divisor.low <= 0:
            raise UntraceableError
        dividend = self
        if self.low < 0:  # "mod" truncates and Python floors: a % d == mod(mod(a, d) + d, d)
            remainder = self._apply_operator("mod", 1 - divisor.high, divisor.high - 1, divisor)
            dividend = remainder + divisor
        return dividend._apply_operator("mod", 0, divisor.high - 1, divisor)

    def __floordiv__(self, operand: object) -> SymbolicInteger:
        divisor = self._coerce_operand(operand)
        multiple = self - self % divisor  # divides exactly, so truncation equals the floor
        dividend = self if self.low >= 0 else multiple
        return dividend._apply_operator("div", min(multiple.low, 0), max(self.high, 0), divisor)

    def __pow__(self, exponent: object) -> SymbolicInteger:
        if type(exponent) is not int or not 1 <= exponent <= _MAX_EXPONENT:
            raise UntraceableError
        high = max(-self.low, self.high) ** exponent
        low = 0 if self.low >= 0 else -high
        return self._apply_operator("pow", low, high, self._coerce_operand(exponent))

    def __neg__(self) -> SymbolicInteger:
        return self._apply_operator("neg", -self.high, -self.low)

    def __abs__(self) -> SymbolicInteger:
        return self._apply_operator("abs", 0, max(-self.low, self.high))

    def __bool__(self) -> bool:
        return self.decide(self.term if (self.low, self.high) == (0, 1) else ("ne", self.term, 0))

    def _raise_untraceable(self, *_: object) -> NoReturn:
        raise UntraceableError

    __add__: Any = partialmethod(_apply_arithmetic, "add")
    __sub__: Any = partialmethod(_apply_arithmetic, "sub")
    __mul__: Any = partialmethod(_apply_arithmetic, "mul")
    __radd__, __rmul__ = __add__, __mul__
    __rsub__: Any = partialmethod(_apply_reflected, operator.sub)
    __rmod__: Any = partialmethod(_apply_reflected, operator.mod)
    __rfloordiv__: Any = partialmethod(_apply_reflected, operator.floordiv)
    __eq__: Any = partialmethod(_apply_comparison, "eq")
    __ne__: Any = partialmethod(_apply_comparison, "ne")
    __lt__: Any = partialmethod(_apply_comparison, "lt")
    __le__: Any = partialmethod(_apply_comparison, "le")
    __gt__: Any = partialmethod(_apply_comparison, "gt")
    __ge__: Any = partialmethod(_apply_comparison, "ge")
    __and__: Any = partialmethod(_apply_bitwise, "and")
    __or__: Any = partialmethod(_apply_bitwise, "or")
    __xor__: Any = partialmethod(_apply_bitwise, "xor")
    __hash__ = __repr__ = __format__ = _raise_untraceable
