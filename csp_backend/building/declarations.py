"""The methods of `Model` that create variables and expressions."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from csp_backend.building.builder import CSPBuilder, generate_cell_names
from csp_backend.building.expressions import (
    Array,
    Expression,
    ExpressionFactory,
    Variable,
    flatten_items,
)
from csp_backend.errors import ModelError
from csp_backend.modelling import formulas, limits
from csp_backend.modelling.problem import make_domain
from csp_backend.modelling.terms import Term, is_integer


class Declarations:
    """The base class of `Model`, whose methods add no constraint."""

    def __init__(self) -> None:
        self._builder = CSPBuilder()
        self._factory = ExpressionFactory(self._builder)

    def variable(self, name: Hashable, values: Iterable[Any]) -> Variable:
        """A new variable. Unless all its values are whole numbers, it is symbolic.

        Parameters
        ----------
        name
            Anything hashable: its key in a solution.
        values
            A range, or any hashable values. A range may be as wide as the limit of magnitude
            allows.
        """
        return self._declare_variables([name], values)[0]

    def array(self, name: str, shape: int | Sequence[int], values: Iterable[Any]) -> Array:
        """A numpy array of new variables, named like ``x[0][1]``.

        Parameters
        ----------
        name
            What the names start with.
        shape
            A size, or one for each dimension.
        values
            As for `variable`, the same for each.
        """
        extents = [int(size) if is_integer(size) else -1 for size in flatten_items(shape)]
        if not extents or min(extents) < 0:
            raise ModelError(f"the shape of {name} must be one or more sizes, not {shape!r}")
        self._builder.check_variable_count(math.prod(max(extent, 1) for extent in extents))
        variables = self._declare_variables(list(generate_cell_names(name, extents)), values)
        return np.fromiter(variables, object).reshape(extents).view(Array)

    def constants(self, values: Any) -> Array:
        """An array of integers that variables can index, as in ``model.constants(costs)[i, j]``.

        Parameters
        ----------
        values
            A numpy array, or nested lists, of whole numbers.
        """
        limits.check_term_count(np.size(values) if isinstance(values, np.ndarray) else 0)
        items = np.array(values, object, ndmin=1)
        if any(isinstance(item, list | tuple | np.ndarray) for item in items.flat):
            raise ModelError("the rows of values differ in length")
        integers = [self._factory.encode_constant(item, symbolic=False) for item in items.flat]
        return np.array(integers, object).reshape(items.shape).view(Array)

    def value(self, variables: Any, solution: Mapping[Hashable, Any]) -> Any:
        """An expression's value in a solution; for an array, its values in lists of its shape.

        Parameters
        ----------
        variables
            A variable, an expression or a constant, or an array or nested lists of them.
            A condition has the value 0 or 1.
        solution
            The `solution` of a result.
        """
        if solution is None:
            raise TypeError("solution is None: the search found none. Check the result's status")
        if not hasattr(solution, "keys"):
            raise TypeError(
                f"solution must be a result's `solution`, not {type(solution).__name__}"
            )
        if isinstance(variables, Variable) and variables.name in solution:
            return solution[variables.name]
        if isinstance(variables, Expression):
            return variables.factory.evaluate_expression(variables, solution)
        if is_integer(variables):
            return int(variables)
        if isinstance(variables, str) or not isinstance(variables, Iterable):
            raise TypeError(f"expected variables or expressions, not {variables!r}")
        return [self.value(item, solution) for item in variables]

    def sum(self, items: Any, coefficients: Any = None) -> Expression:
        """The sum of the items, each times its coefficient if those are given.

        Parameters
        ----------
        items
            Expressions or constants.
        coefficients
            An expression or a constant for each item.
        """
        operands = self._factory.convert_numeric(flatten_items(items))
        if coefficients is not None:
            factors = list(flatten_items(coefficients))
            formulas.check_equal_lengths("items and coefficients", operands, factors)
            operands = [operand * factor for operand, factor in zip(operands, factors, strict=True)]
        return self._factory.apply_operator("add", *operands or self._factory.convert_numeric([0]))

    def count(self, items: Any, values: Any) -> Expression:
        """How many of the items equal the value, or one of the values.

        Parameters
        ----------
        items
            Expressions or constants.
        values
            One expression or constant, or several.
        """
        operands, targets = self._convert_comparable(items, values)
        term = formulas.make_count(get_terms(operands), get_terms(targets))
        return self._factory.wrap_term(term, operands + targets, unsigned=True)

    def n_values(self, *items: Any, excepted: Any = ()) -> Expression:
        """How many distinct values the items take, not counting the `excepted` constants.

        Parameters
        ----------
        *items
            Expressions or constants.
        excepted
            One constant, or several.
        """
        operands, excepted_values = self._convert_comparable(items, excepted)
        term = formulas.make_distinct_count(
            get_terms(operands), get_constants(excepted_values), self._builder.domains
        )
        return self._factory.wrap_term(term, operands, unsigned=True)

    def minimum(self, *items: Any) -> Expression:
        """The least of the items.

        Parameters
        ----------
        *items
            Expressions or constants, at least one.
        """
        return self._make_extremum("min", items)

    def maximum(self, *items: Any) -> Expression:
        """The greatest of the items.

        Parameters
        ----------
        *items
            Expressions or constants, at least one.
        """
        return self._make_extremum("max", items)

    def any(self, *conditions: Any) -> Expression:
        """The condition that at least one of these holds.

        Parameters
        ----------
        *conditions
            Expressions. With none, the result is false.
        """
        return self._factory.apply_operator("or", *list(flatten_items(conditions)) or [0])

    def all(self, *conditions: Any) -> Expression:
        """The condition that all of these hold.

        Parameters
        ----------
        *conditions
            Expressions. With none, the result is true.
        """
        return self._factory.apply_operator("and", *list(flatten_items(conditions)) or [1])

    def if_else(self, condition: Any, then: Any, otherwise: Any) -> Expression:
        """`then` where the condition holds, else `otherwise`.

        Parameters
        ----------
        condition
            An expression, which holds unless it is 0.
        then, otherwise
            Each an expression or a constant. The one not taken may be undefined.
        """
        return self._factory.apply_operator("if", condition, then, otherwise)

    def _declare_variables(
        self, names: Sequence[Hashable], values: Iterable[Any]
    ) -> list[Variable]:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"expected values, such as range(10) or a list, not {values!r}")
        domain_values: Any = values
        if not (isinstance(values, range) and values.step == 1):
            domain_values = list(islice(values, limits.MAX_DOMAIN_SIZE + 1))
            limits.check_limit(
                len(domain_values), limits.MAX_DOMAIN_SIZE, "the size of a domain with gaps"
            )
        symbolic = not isinstance(domain_values, range) and not all(map(is_integer, domain_values))
        if symbolic:
            codes = make_domain(map(self._factory.declare_symbol, domain_values))
        else:
            codes = make_domain(
                domain_values if isinstance(domain_values, range) else map(int, domain_values)
            )
        indices = self._builder.declare_variables(names, codes)
        if symbolic:
            self._builder.symbols.update(dict.fromkeys(indices, self._factory.symbols))
        unsigned = not codes or codes[0] >= 0
        return [
            Variable(self._factory, index, name, unsigned, symbolic)
            for index, name in zip(indices, names, strict=True)
        ]

    def _convert_comparable(self, *nested_lists: Any) -> list[list[Expression]]:
        lists = [
            list(flatten_items(nested_list, self._factory.is_symbol))
            for nested_list in nested_lists
        ]
        expressions = iter(
            self._factory.convert_comparable(item for items in lists for item in items)
        )
        return [list(islice(expressions, len(items))) for items in lists]

    def _make_extremum(self, name: str, items: Any) -> Expression:
        operands = self._factory.convert_numeric(flatten_items(items))
        term = formulas.make_extremum(name, get_terms(operands))
        return self._factory.wrap_term(
            term, operands, all(operand.unsigned for operand in operands)
        )


def get_terms(expressions: Iterable[Expression]) -> list[Term]:
    return [expression.term for expression in expressions]


def get_constants(expressions: Iterable[Expression]) -> list[int]:
    terms = get_terms(expressions)
    constants = [term for term in terms if isinstance(term, int)]
    if len(constants) < len(terms):
        raise TypeError("excepted values must be constants")
    return constants
