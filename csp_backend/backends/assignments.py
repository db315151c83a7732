"""Convert between a backend's rows of integers and the user's dicts."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from csp_backend.backends.protocol import NO_VALUE
from csp_backend.modelling.problem import CSP, Integers
from csp_backend.modelling.terms import is_integer

type Solution = dict[Hashable, Any]


def decode_solution(csp: CSP, row: Integers) -> Solution:
    values = row.tolist()
    user_values = map(csp.shown, range(len(values)), values) if csp.symbols else values
    return dict(zip(csp.names, user_values, strict=True))


def decode_solutions(csp: CSP, rows: Integers) -> Iterator[Solution]:
    """Decode each row by updating a copy of the previous dict, which is faster than a new one."""
    names, symbols, current = csp.names, csp.symbols, decode_solution(csp, rows[0])
    yield current.copy()
    if len(rows) == 1:
        return
    changed_rows, variables = (rows[1:] != rows[:-1]).nonzero()
    ends_row = np.append(changed_rows[1:] != changed_rows[:-1], True).tolist()
    values = rows[1:][changed_rows, variables].tolist()
    for variable, value, is_last in zip(variables.tolist(), values, ends_row, strict=True):
        current[names[variable]] = symbols[variable][value] if variable in symbols else value
        if is_last:
            yield current.copy()


def encode_start(csp: CSP, start: Mapping[Hashable, Any]) -> Integers:
    """Return the row for a user's `start`, with `NO_VALUE` for each variable that it omits."""
    if not isinstance(start, Mapping):
        raise TypeError(f"the start must map names to values, as a solution does, not {start!r}")
    indexes = {name: variable for variable, name in enumerate(csp.names)}
    row = np.full(len(indexes), NO_VALUE)
    for name, value in start.items():
        if name not in indexes:
            raise ValueError(f"the start gives a value to {name!r}, which is not a variable")
        variable = indexes[name]
        domain = csp.domains[variable]
        if variable in csp.symbols:
            matches = [each for each in domain if csp.shown(variable, each) == value]
        else:
            matches = [int(value)] if is_integer(value) and int(value) in domain else []
        if not matches:
            raise ValueError(f"the start gives {name!r} the value {value!r}, outside its domain")
        row[variable] = matches[0]
    return row
