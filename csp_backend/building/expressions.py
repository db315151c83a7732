"""Python's operators over a model's variables."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from csp_backend.building.builder import CSPBuilder
from csp_backend.building.indexing import has_expression, index_by_expressions
from csp_backend.errors import ModelError
from csp_backend.modelling import formulas, limits
from csp_backend.modelling.bounds import is_within_range
from csp_backend.modelling.evaluation import evaluate_term
from csp_backend.modelling.terms import (
    Term,
    count_nodes,
    is_finite_number,
    is_integer,
    renumber_variables,
)
from hh_core.text import escape_control_characters

_ASSOCIATIVE = frozenset(["add", "mul", "and", "or", "xor"])
#: Operators whose result can be negative only if an operand is, and those where it never is.
_SIGN_PRESERVING = frozenset(["add", "mul", "div", "mod", "pow", "min", "max", "if"])
_UNSIGNED = frozenset(
    ["abs", "dist", "not", "and", "or", "xor", "imp", *formulas.COMPARISON_OPERATORS]
)


class ExpressionFactory:
    """Creates the expressions of one model, and holds the integer code of each symbol."""

    def __init__(self, builder: CSPBuilder) -> None:
        self._builder = builder
        self.symbols: list[Hashable] = []
        self._codes: dict[tuple[type, Hashable], int] = {}

    def declare_symbol(self, symbol: Hashable) -> int:
        key = _get_symbol_key(symbol)
        if key not in self._codes:
            self._codes[key] = len(self.symbols)
            self.symbols.append(key[1])
        return self._codes[key]

    def is_symbol(self, item: Any) -> bool:
        """Whether an iterable such as ``(2, 3)`` is a declared symbol, and so not a list."""
        try:
            return _get_symbol_key(item) in self._codes
        except TypeError:  # unhashable
            return False

    def encode_constant(self, value: Any, symbolic: bool) -> int:
        if symbolic:
            if (key := _get_symbol_key(value)) not in self._codes:
                raise ModelError(f"no symbolic variable takes the value {value!r}")
            return self._codes[key]
        if not is_integer(value):
            raise TypeError(_explain_non_integer(value))
        limits.check_limit(abs(int(value)), limits.MAX_MAGNITUDE, "the magnitude of a constant")
        return int(value)

    def convert_comparable(self, items: Iterable[Any]) -> list[Expression]:
        """Convert `items` to expressions that are all integers or all symbolic."""
        items = list(items)
        symbolic_flags = {item.symbolic for item in items if isinstance(item, Expression)}
        if len(symbolic_flags) > 1:
            raise TypeError("a symbolic variable cannot be compared with an integer expression")
        return [self._convert_item(item, True in symbolic_flags) for item in items]

    def convert_numeric(self, items: Iterable[Any]) -> list[Expression]:
        expressions = [self._convert_item(item, False) for item in items]
        for operand in expressions:
            if operand.symbolic:
                raise TypeError(
                    f"{operand!r} is symbolic, since its values are not all integers: it has no "
                    "order and no arithmetic. Scale fractional values to integers"
                )
        return expressions

    def _convert_item(self, item: Any, symbolic: bool) -> Expression:
        if not isinstance(item, Expression):
            value = self.encode_constant(item, symbolic)
            return Expression(self, value, unsigned=value >= 0)
        if item.factory is not self:
            raise ModelError(f"{item!r} belongs to another model")
        return item

    def wrap_term(self, term: Term, operands: Sequence[Expression], unsigned: bool) -> Expression:
        """Create the expression for `term`, which a global constraint built from `operands`."""
        # No global constraint nests its operands deeper than 3.
        depth = 3 + max((operand.depth for operand in operands), default=0)
        return Expression(self, term, unsigned, depth, count_nodes([term]))

    def select_item(self, array: np.ndarray, indices: Sequence[Any]) -> Expression:
        """Create the expression for `array` at `indices`, one for each axis."""
        if not array.size:
            raise IndexError(f"an expression cannot index an empty array of shape {array.shape}")
        items = self.convert_comparable(array.ravel().tolist())
        first, *others = positions = self.convert_numeric(indices)
        index = first.term
        for position, extent in zip(others, array.shape[1:], strict=True):
            offset = position.term
            if not is_within_range(offset, range(extent), self._builder.domains):
                offset = "element", offset, *range(extent)  # undefined, not in the adjacent row
            index = "add", ("mul", index, extent), offset
        term = "element", index, *[item.term for item in items]
        depth = 2 * len(positions) + max(operand.depth for operand in (*items, *positions))
        expression_type = SymbolicExpression if items[0].symbolic else Expression
        unsigned = all(item.unsigned for item in items)
        return expression_type(self, term, unsigned, depth, count_nodes([term]))

    def evaluate_expression(self, expression: Expression, solution: Mapping[Hashable, Any]) -> Any:
        """Return the value of `expression`, given the value of each variable by name."""
        term, scope = renumber_variables(expression.term)
        values = []
        for index in scope:
            name = self._builder.names[index]
            if name not in solution:
                raise KeyError(
                    f"the solution has no variable {escape_control_characters(name)}: "
                    "solve this model again"
                )
            values.append(self.encode_constant(solution[name], index in self._builder.symbols))
        value, is_defined = evaluate_term(term, values)
        if not is_defined:
            raise ValueError(
                "the expression is undefined in this solution: it has a division by zero, "
                "a negative exponent or an index out of range"
            )
        return self.symbols[value] if expression.symbolic else int(value)

    def apply_operator(self, name: str, *items: Any) -> Expression:
        operands = (
            self.convert_comparable(items) if name in ("eq", "ne") else self.convert_numeric(items)
        )
        unsigned = name in _UNSIGNED or (
            name in _SIGN_PRESERVING and all(operand.unsigned for operand in operands)
        )
        # Nested associative operators, as from sum(), are flattened when the term is first read.
        associative_operator = name if name in _ASSOCIATIVE else None
        depth = max(
            operand.depth
            + (associative_operator is None or operand.associative_operator != associative_operator)
            for operand in operands
        )
        n_terms = 1 + sum(operand.size for operand in operands)
        content = (
            operands if associative_operator else (name, *[operand.term for operand in operands])
        )
        return Expression(self, content, unsigned, depth, n_terms, associative_operator)


def _make_operator_method(
    compute: str | Callable[[Any, Any], Expression], reflected: bool = False
) -> Callable[[Expression, Any], Any]:
    def operator_method(self: Expression, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return np.frompyfunc(lambda operand: operator_method(self, operand), 1, 1)(
                other.view(Array)
            )
        operands = (other, self) if reflected else (self, other)
        if isinstance(compute, str):
            return self.factory.apply_operator(compute, *operands)
        return compute(*self.factory.convert_numeric(operands))

    return operator_method


def _subtract_expressions(a: Expression, b: Expression) -> Expression:
    is_sum = a.associative_operator == "add" or a.has_operator("sub")
    return a + b * -1 if is_sum else a.factory.apply_operator("sub", a, b)


def _floor_modulo(a: Expression, b: Expression) -> Expression:
    """Python's remainder, which has the divisor's sign. That of XCSP3 has the dividend's."""
    remainder = a.factory.apply_operator("mod", a, b)
    return remainder if remainder.unsigned else a.factory.apply_operator("mod", remainder + b, b)


def _floor_divide(a: Expression, b: Expression) -> Expression:
    return a.factory.apply_operator("div", a if a.unsigned and b.unsigned else a - a % b, b)


class Expression:
    """An integer that depends on a model's variables. As a condition, it holds unless it is 0.

    ``+ - * // % **``, ``abs`` and the comparisons mean what they do in Python. ``& | ^ ~`` are
    and, or, exclusive or, and not.
    """

    __slots__ = ("_content", "associative_operator", "depth", "factory", "size", "unsigned")
    __array_ufunc__ = None  # numpy leaves `array == expression` to the methods here
    symbolic = False

    def __init__(
        self,
        factory: ExpressionFactory,
        content: Any,
        unsigned: bool,
        depth: int = 0,
        size: int = 1,
        associative_operator: str | None = None,
    ) -> None:
        limits.check_limit(depth, limits.MAX_EXPRESSION_DEPTH, "the depth of an expression")
        limits.check_term_count(size)
        self.factory, self._content, self.associative_operator = (
            factory,
            content,
            associative_operator,
        )
        self.unsigned, self.depth, self.size = unsigned, depth, size

    @property
    def term(self) -> Term:
        if isinstance(self._content, list):
            terms, pending = [], self._content[::-1]
            while pending:
                operand = pending.pop()
                if operand.associative_operator != self.associative_operator:
                    terms.append(operand.term)
                elif isinstance(operand._content, list):
                    pending += operand._content[::-1]
                else:
                    terms += operand._content[1:]
            self._content = (self.associative_operator, *terms)
        return self._content

    def has_operator(self, name: str) -> bool:
        return isinstance(self._content, tuple) and self._content[0] == name

    __add__, __radd__ = _make_operator_method("add"), _make_operator_method("add", reflected=True)
    __sub__, __rsub__ = (
        _make_operator_method(_subtract_expressions),
        _make_operator_method(_subtract_expressions, reflected=True),
    )
    __mul__, __rmul__ = _make_operator_method("mul"), _make_operator_method("mul")
    __floordiv__, __rfloordiv__ = (
        _make_operator_method(_floor_divide),
        _make_operator_method(_floor_divide, reflected=True),
    )
    __mod__, __rmod__ = (
        _make_operator_method(_floor_modulo),
        _make_operator_method(_floor_modulo, reflected=True),
    )
    __pow__, __rpow__ = _make_operator_method("pow"), _make_operator_method("pow", reflected=True)
    __and__, __rand__ = _make_operator_method("and"), _make_operator_method("and")
    __or__, __ror__ = _make_operator_method("or"), _make_operator_method("or")
    __xor__, __rxor__ = _make_operator_method("xor"), _make_operator_method("xor")
    __lt__, __le__ = _make_operator_method("lt"), _make_operator_method("le")
    __gt__, __ge__ = _make_operator_method("gt"), _make_operator_method("ge")
    __eq__, __ne__ = _make_operator_method("eq"), _make_operator_method("ne")
    __hash__ = object.__hash__

    def __neg__(self) -> Expression:
        return self.factory.apply_operator("neg", self)

    def __abs__(self) -> Expression:
        return self.factory.apply_operator("abs", self)

    def __invert__(self) -> Expression:
        return self.factory.apply_operator("not", self)

    def implies(self, other: Any) -> Any:
        """The condition that `other` holds if this does.

        Parameters
        ----------
        other
            A condition, or an array of conditions, which gives an array.
        """
        if isinstance(other, np.ndarray):
            return np.array(self, object).view(Array).implies(other)
        return self.factory.apply_operator("imp", self, other)

    def isin(self, values: Iterable[Any]) -> Expression:
        """The condition that this equals one of the values.

        Parameters
        ----------
        values
            A range, or expressions and constants.
        """
        if isinstance(values, range) and values.step == 1 and not self.symbolic:
            return (self >= values.start) & (self < values.stop)
        operands = self.factory.convert_comparable(
            [self, *flatten_items(values, self.factory.is_symbol)]
        )
        term = formulas.make_membership(self.term, [operand.term for operand in operands[1:]])
        return self.factory.wrap_term(term, operands, unsigned=True)

    def __truediv__(self, other: Any) -> Expression:
        raise TypeError("expressions are integers: divide with //, or multiply the other side")

    __rtruediv__ = __truediv__

    def __bool__(self) -> bool:
        raise TypeError(
            "an expression has no truth value before solving. Write (a < b) & (b < c) for "
            "a < b < c; & | ~ for and, or, not; x.isin(...) for in; and the model's own "
            "any, all, minimum, maximum and if_else"
        )

    def __index__(self) -> int:
        raise TypeError(
            "an expression is not an int, and can index only a model's array: "
            "write model.constants(items)[index], or see Model.element"
        )

    def __repr__(self) -> str:
        return f"<Expression of {self.size} operators and operands>"


class SymbolicExpression(Expression):
    """An item that an expression selects from an array of symbolic variables."""

    __slots__ = ()
    symbolic = True


class Variable(Expression):
    """A variable of a `Model`. Its `name` is its key in a solution."""

    __slots__ = ("name", "symbolic")

    def __init__(
        self, factory: ExpressionFactory, index: int, name: Hashable, unsigned: bool, symbolic: bool
    ) -> None:
        super().__init__(factory, ("var", index), unsigned)
        self.name, self.symbolic = name, symbolic

    def __repr__(self) -> str:
        return escape_control_characters(self.name)


def _make_comparison_method(comparison: np.ufunc) -> Callable[[Array, Any], Any]:
    def operator_method(self: Array, other: Any) -> Any:
        if isinstance(other, Expression):
            return NotImplemented
        return comparison(self, np.asarray(other, dtype=object), dtype=object)

    return operator_method


def _select_item(array: np.ndarray, indices: Sequence[Any]) -> Any:
    for index in indices:
        if isinstance(index, Expression):
            return index.factory.select_item(array, indices)
    return array[tuple(indices)]


def _make_implication(premise: Any, conclusion: Any) -> Any:
    for operand in premise, conclusion:
        if isinstance(operand, Expression):
            return operand.factory.apply_operator("imp", premise, conclusion)
    return not premise or bool(conclusion)


class Array(np.ndarray):
    """A numpy array of expressions. Its comparisons give arrays, and expressions can index it."""

    __lt__, __le__ = _make_comparison_method(np.less), _make_comparison_method(np.less_equal)
    __gt__, __ge__ = _make_comparison_method(np.greater), _make_comparison_method(np.greater_equal)
    __eq__, __ne__ = _make_comparison_method(np.equal), _make_comparison_method(np.not_equal)

    def __getitem__(self, key: Any) -> Any:
        try:
            return super().__getitem__(key)
        except IndexError:
            if not has_expression(key):
                raise
        result = index_by_expressions(self, key, _select_item)
        return result.view(Array) if isinstance(result, np.ndarray) else result

    def implies(self, other: Any) -> Any:
        """The conditions that each item of `other` holds if the corresponding item here does.

        Parameters
        ----------
        other
            A condition, or an array of them. The shapes are broadcast.
        """
        return np.frompyfunc(_make_implication, 2, 1)(self, np.asarray(other, dtype=object))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(Array) if array.ndim else array.item()


def flatten_items(items: Any, is_atom: Callable[[Any], bool] = lambda _: False) -> Iterator[Any]:
    """Yield the leaves of nested lists, tuples, arrays and generators."""
    is_nested = not isinstance(items, Expression | int | str | bytes) and isinstance(
        items, Iterable
    )
    if not is_nested or is_atom(items):
        yield items
    else:
        if isinstance(items, np.ndarray):
            limits.check_term_count(items.size)
        elif isinstance(items, range):
            limits.check_term_count(len(items[: limits.MAX_TERMS + 1]))
        for item in items.ravel().tolist() if isinstance(items, np.ndarray) else items:
            yield from flatten_items(item, is_atom)


def _explain_non_integer(value: Any) -> str:
    if value is None:
        return (
            "expected an expression, not None. Methods such as all_different add themselves to the "
            "model unconditionally and return None, so they cannot be part of an expression"
        )
    if isinstance(value, list | tuple) or np.ndim(value):
        return (
            f"expected one expression, not a sequence of {len(value)}. Combine them with the "
            "model's all, any or sum"
        )
    advice = ". Scale the numbers to integers: count cents, not euros" * is_finite_number(value)
    return f"expected an integer, not {value!r}{advice}"


def _get_symbol_key(symbol: Any) -> tuple[type, Hashable]:
    """Distinguish 1, 1.0 and True, so that a solution contains the value that was declared."""
    value = symbol.item() if isinstance(symbol, np.generic) else symbol
    return type(value), value
