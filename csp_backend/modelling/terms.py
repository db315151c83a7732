"""Integer expressions, as plain nested tuples.

A term is an ``int``, a variable ``("var", index)``, or ``(operator, *operands)`` with XCSP3's
operators. ``("in", term, ("set", 1, 2))`` tests membership. False is 0 and anything else is true.
``div`` and ``mod`` round towards zero. Division by zero and a negative exponent are undefined,
which makes the nearest enclosing comparison or truth test false; ``if`` ignores the branch that it
does not take.

One operator is not XCSP3's. ``("element", index, *items)`` is ``items[index]``, counted from 0. It
has at least one item, and is undefined if the index is out of range or any operand is undefined.
"""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any
lazy from decimal import Decimal

import numpy as np

type Term = int | tuple[Any, ...]

#: The minimum and maximum number of operands of each operator. None is unbounded.
OPERATORS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(["neg", "abs", "sqr", "not"], (1, 1)),
    **dict.fromkeys(["sub", "div", "mod", "pow", "dist", "imp", "in", "notin"], (2, 2)),
    **dict.fromkeys(["lt", "le", "ge", "gt"], (2, 2)),
    **dict.fromkeys(["add", "mul", "min", "max", "and", "or", "xor"], (1, None)),
    **dict.fromkeys(["eq", "ne", "iff"], (2, None)),  # all equal, all different, all equivalent
    "if": (3, 3),
    "set": (0, None),
}


def is_integer(value: Any) -> bool:
    """Whether `value` is a whole number of any numeric type, such as 4, 4.0 or True."""
    if isinstance(value, int | numbers.Integral | np.bool_):
        return not isinstance(value, np.timedelta64)  # which NumPy registers as an integer
    return is_finite_number(value) and value == int(value)


def is_finite_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and math.isfinite(value)


def variable(index: int) -> Term:
    return ("var", index)


def substitute_variables(term: Term, replacement: Callable[[int], Term]) -> Term:
    """Replace each variable by what `replacement` gives for its index."""
    if isinstance(term, int):
        return term
    if term[0] == "var":
        return replacement(term[1])
    return (term[0], *[substitute_variables(operand, replacement) for operand in term[1:]])


def renumber_variables(term: Term) -> tuple[Term, tuple[int, ...]]:
    """Renumber the variables of `term` 0, 1, ... by first occurrence; also return their indices."""
    positions: dict[int, int] = {}
    renamed = substitute_variables(
        term, lambda index: ("var", positions.setdefault(index, len(positions)))
    )
    return renamed, tuple(positions)


def count_nodes(terms: Iterable[Term]) -> int:
    """Return the total number of operators and operands in `terms`."""
    n_nodes = 0
    for term in terms:
        n_nodes += 1 if isinstance(term, int) or term[0] == "var" else 1 + count_nodes(term[1:])
    return n_nodes


def match_offset_variable(term: Term) -> tuple[int, int] | None:
    """Return ``(index, offset)`` if `term` is a variable plus a constant, else None."""
    match term:
        case ("var", index):
            return index, 0
        case ("add", ("var", index), int(offset)) | ("add", int(offset), ("var", index)):
            return index, offset
        case ("sub", ("var", index), int(offset)):
            return index, -offset
    return None


def collect_variables(terms: Iterable[Term]) -> tuple[int, ...]:
    """Return the indices of the variables in `terms`, by first occurrence."""
    return renumber_variables(("set", *terms))[1]


def apply_to_scope(term: Term, scope: Sequence[int]) -> Term:
    """Replace variable i by the variable ``scope[i]``: the inverse of `renumber_variables`."""
    return substitute_variables(term, lambda position: ("var", scope[position]))
