"""The notation that XCSP 2 and XCSP3 share: integers, domains, expressions and their arguments."""

import re
from collections.abc import Callable
from itertools import chain
from typing import Any

from csp_backend.building.builder import CSPBuilder
from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.elements import format_excerpt
from csp_backend.modelling import limits
from csp_backend.modelling.formulas import make_comparison
from csp_backend.modelling.limits import check_limit, check_term_count
from csp_backend.modelling.problem import Domain
from csp_backend.modelling.terms import OPERATORS, Term

INTEGER = re.compile(r"[+-]?[0-9]+")
_EXPRESSION_TOKEN = re.compile(r"([^\s(),]++)\s*+(\(?)|\S")


def split_words(text: str) -> list[str]:
    words = text.split(maxsplit=limits.MAX_TERMS)
    check_term_count(len(words))
    return words


def parse_integer(word: str) -> int:
    if not INTEGER.fullmatch(word):
        if word.lstrip("+-") == "infinity":
            raise UnsupportedError(f"the bound {word} is not supported")
        raise ModelError(f"{format_excerpt(word)} is not an integer")
    if len(word) > 30 or abs(value := int(word)) > limits.MAX_MAGNITUDE:
        raise ModelError(f"{format_excerpt(word)} exceeds the limit of {limits.MAX_MAGNITUDE:,}")
    return value


def parse_interval(word: str) -> range:
    """Parse ``3..7`` or ``3``."""
    low, dots, high = word.partition("..")
    values = range(parse_integer(low), parse_integer(high if dots else low) + 1)
    if not values:
        raise ModelError(f"the interval {word} ends before it starts")
    return values


def parse_domain(text: str, builder: CSPBuilder) -> Domain:
    intervals: list[range] = []
    for interval in sorted(
        map(parse_interval, split_words(text)), key=lambda interval: interval.start
    ):
        if intervals and interval.start <= intervals[-1].stop:
            intervals[-1] = range(intervals[-1].start, max(interval.stop, intervals[-1].stop))
        else:
            intervals.append(interval)
    n_values = sum(map(len, intervals))
    if len(intervals) == 1:
        return intervals[0]
    check_limit(n_values, limits.MAX_DOMAIN_SIZE, "the size of a domain with gaps")
    builder.reserve_terms(n_values)  # values with gaps are stored one by one
    return tuple(chain.from_iterable(intervals))


def parse_expression(text: str, parse_leaf: Callable[[str], Term]) -> Term:
    """Parse functional notation, such as ``eq(add(x,1),y)``. `parse_leaf` gives a word's term."""
    check_term_count(text.count(","))
    calls: list[list[Any]] = [[]]
    expects_operand = True
    for token in _EXPRESSION_TOKEN.finditer(text):
        word, parenthesis = token.groups()
        if word and expects_operand and parenthesis:
            check_limit(len(calls), limits.MAX_EXPRESSION_DEPTH, "the depth of an expression")
            calls.append([word])
        elif word and expects_operand:
            calls[-1].append(parse_leaf(word))
            expects_operand = False
        elif token[0] == "," and len(calls) > 1 and not expects_operand:
            expects_operand = True
        elif token[0] == ")" and len(calls) > 1 and (not expects_operand or len(calls[-1]) == 1):
            name, *operands = calls.pop()
            if name == "set" and calls[-1][:1] + calls[-1][2:] not in (["in"], ["notin"]):
                raise UnsupportedError("set is supported only as the right side of in and notin")
            calls[-1].append(_make_call(name, operands))
            expects_operand = False
        else:
            raise ModelError(
                f"the expression is malformed at {format_excerpt(text[token.start() :])}"
            )
    if len(calls) > 1 or expects_operand:
        raise ModelError(f"the expression {format_excerpt(text)} is incomplete")
    return calls[0][0]


def _make_call(name: str, operands: list[Any]) -> Term:
    if name not in OPERATORS:
        raise UnsupportedError(f"the operator {format_excerpt(name)} is not supported")
    min_operands, max_operands = OPERATORS[name]
    if not min_operands <= len(operands) <= (max_operands or len(operands)):
        expected = min_operands if max_operands else f"at least {min_operands}"
        raise ModelError(f"the number of operands of {name} is {len(operands)}, not {expected}")
    if name in ("in", "notin"):
        item, members = operands
        if (
            isinstance(members, int)
            or members[0] != "set"
            or (not isinstance(item, int) and item[0] == "set")
        ):
            raise ModelError(f"{name} takes an expression and then a set(...)")
        if len(members) == 1 or not all(isinstance(member, int) for member in members[1:]):
            return make_comparison(item, (name, members[1:]))
    return (name, *operands)
