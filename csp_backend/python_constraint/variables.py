"""Integer encodings of python-constraint's variables, whose values may be any objects."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from csp_backend.constraints.table import Table
from csp_backend.modelling.limits import MAX_MAGNITUDE
from csp_backend.modelling.problem import Domain, make_domain
from csp_backend.modelling.terms import Term, variable

#: The values of each variable, and each constraint with its scope, as python-constraint has them.
type Domains = Mapping[Hashable, Sequence[Any]]
type Constraints = Sequence[tuple[Any, Sequence[Hashable]]]


class EncodedVariable(NamedTuple):
    #: The variable's index in the `CSP`.
    id: int
    name: Hashable
    domain: Domain
    #: The user's value for each integer; None if the integers are the user's values.
    symbols: Any
    #: Whether each integer equals the value that it encodes, so that terms can compute with it.
    is_numeric: bool
    #: Whether the integers come from `share_encoding`.
    has_shared_encoding: bool = False

    @property
    def term(self) -> Term:
        return variable(self.id)

    @property
    def magnitude(self) -> int:
        """The largest absolute value of the domain, and at least 1."""
        return max(-self.domain[0], self.domain[-1], 1)

    @property
    def values(self) -> Sequence[Any]:
        """The user's values, in the order of `domain`."""
        symbols = self.symbols
        return self.domain if symbols is None else [symbols[integer] for integer in self.domain]


def encode_variable(index: int, name: Hashable, values: Sequence[Any]) -> EncodedVariable:
    value_types = set(map(type, values))
    if all(issubclass(value_type, Integral) for value_type in value_types):
        integers = make_domain(values if value_types == {int} else map(int, values))
        if len(integers) == len(values):
            low, high = integers[0], integers[-1]
            if value_types == {int} and max(-low, high) <= MAX_MAGNITUDE:
                return EncodedVariable(index, name, integers, None, is_numeric=True)
            # Booleans and NumPy integers keep their types through a dense lookup table.
            if low >= 0 and high < 4 * len(values) + 1000:
                by_integer = {int(value): value for value in values}
                symbols = [by_integer.get(integer) for integer in range(high + 1)]
                return EncodedVariable(index, name, integers, symbols, is_numeric=True)
    return EncodedVariable(index, name, range(len(values)), list(values), is_numeric=False)


def share_encoding(variables: Sequence[EncodedVariable]) -> Sequence[EncodedVariable]:
    """Re-encode `variables` so that equal values have equal integers in all of them.

    A variable with a duplicate or unhashable value keeps its encoding.
    """
    if all(each.is_numeric for each in variables):
        return variables
    integers = set().union(*{each.domain for each in variables if each.is_numeric})
    codes: dict[Any, int] = {integer: integer for integer in integers}
    unused_codes = itertools.filterfalse(integers.__contains__, itertools.count())

    def encode_values(values: Sequence[Any]) -> dict[str, Any]:
        try:
            codes.update(zip([v for v in values if v not in codes], unused_codes, strict=False))
        except TypeError:
            return {}
        symbols = {codes[value]: value for value in values}
        if len(symbols) < len(values):
            return {}
        return {"domain": make_domain(symbols), "symbols": symbols, "has_shared_encoding": True}

    # The fields to replace, by the ids of a domain's values. Numeric variables have the key None.
    fields: dict[tuple[int, ...] | None, dict[str, Any]] = {None: {"has_shared_encoding": True}}
    encoded = []
    for each in variables:
        key = None if each.is_numeric else tuple(map(id, each.symbols))
        if key not in fields:
            fields[key] = encode_values(each.symbols)
        encoded.append(each._replace(**fields[key]))
    return encoded


def get_ids(variables: Iterable[EncodedVariable]) -> tuple[int, ...]:
    return tuple([each.id for each in variables])


def count_assignments(variables: Iterable[EncodedVariable]) -> int:
    return math.prod([len(each.domain) for each in variables])


def create_contradiction(variable_id: int) -> Table:
    """Return a unary constraint that allows no value."""
    return Table(np.array([[variable_id]], dtype=np.int64), np.empty((0, 1), dtype=np.int64))
