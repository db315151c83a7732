"""Parse the tuples of a table: vectorised if the spacing is canonical, else row by row."""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from csp_backend.building.builder import CSPBuilder
from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.elements import format_excerpt
from csp_backend.formats.notation import parse_integer
from csp_backend.modelling.limits import MAX_MAGNITUDE
from csp_backend.modelling.problem import STAR, Integers

_PARENTHESISED = re.compile(r"\s*+(?:\(([^()]*+)\)|(\S))")
_CALL = re.compile(r"[a-z]\(")
_TO_XCSP2_SEPARATORS = bytes.maketrans(b",)", b" |")
_HYBRID = re.compile(r"\.\.|[{}<>=≠≤≥﹤﹥∁]")


def split_tuples(text: str) -> Iterator[str]:
    """Yield the content of each pair of parentheses in ``(1,2)(3,4)``."""
    for match in _PARENTHESISED.finditer(text.strip()):
        if match[2]:
            raise ModelError(
                f"a tuple is malformed at {format_excerpt(text.strip()[match.start() :])}"
            )
        yield match[1]


def split_matrix_rows(text: str) -> Iterator[str]:
    """As `split_tuples`, with spaces between the items, which may be expressions."""
    if not _CALL.search(text):
        yield from (row.replace(",", " ") for row in split_tuples(text))
        return
    row: list[str] = []
    depth = 0
    for token in filter(None, re.split(r"([(),])|\s+", text)):
        depth += (token == "(") - (token == ")")
        if depth == 0 and token == ")":
            yield "".join(row[1:])
            row = []
        elif depth <= 0:
            raise ModelError(f"a tuple is malformed at {format_excerpt(token)}")
        else:
            row.append(" " if depth == 1 and token == "," else token)
    if depth:
        raise ModelError(f"a tuple is not closed at {format_excerpt(''.join(row))}")


def parse_xcsp3_tuples(
    text: str, arity: int, parse_value: Callable[[str], int], builder: CSPBuilder
) -> Integers:
    """Parse ``(1,2)(3,*)``. `parse_value` gives the integer for a word."""
    data = text.encode().strip()
    if b" " in data or b"\n" in data:
        data = re.sub(rb"\)\s+", b")", data).replace(b", ", b",")
    n_tuples = data.count(b"(")
    builder.reserve_table_cells(n_tuples * arity)
    if data.startswith(b"(") and data.count(b")(") == n_tuples - 1 and b" " not in data:
        tuples = _parse_vectorized(data.translate(_TO_XCSP2_SEPARATORS, b"("), n_tuples, arity)
        if tuples is not None:
            return tuples
    if hybrid := _HYBRID.search(text):
        example = format_excerpt(text[text.rfind("(", 0, hybrid.start()) :].partition(")")[0] + ")")
        raise UnsupportedError(f"hybrid tuples such as {example} are not supported")
    rows = ([word.strip() for word in row.split(",", arity)] for row in split_tuples(text))
    return _parse_rows(rows, arity, parse_value)


def parse_xcsp2_tuples(text: str, arity: int, builder: CSPBuilder) -> Integers:
    """Parse ``1 2|3 4``."""
    data = text.encode().strip().replace(b" |", b"|").replace(b"| ", b"|") + b"|"
    n_tuples = data.count(b"|")
    builder.reserve_table_cells(n_tuples * arity)
    tuples = _parse_vectorized(data, n_tuples, arity)
    if tuples is None:
        rows = (match[0].split(maxsplit=arity) for match in re.finditer(r"[^|]+", text))
        return _parse_rows(filter(None, rows), arity, parse_integer)
    return tuples


def _parse_vectorized(data: bytes, n_tuples: int, arity: int) -> Integers | None:
    """Parse exactly the form ``1 2|3 *|``. Return None for any other."""
    separators = (b" " * (arity - 1) + b"|") * n_tuples
    if data.translate(None, b"0123456789-*") != separators or not data.endswith(b"|"):
        return None
    if len(data) == 2 * len(separators) and (digits := data[::2]).isdigit():
        values = np.subtract(np.frombuffer(digits, np.uint8), ord("0"), dtype=np.int64)
        return values.reshape(n_tuples, arity)
    data = b" " + data.replace(b"|", b" ")
    n_stars = data.count(b"*")
    # NumPy would silently accept an empty value, or a misplaced sign or star.
    has_misplaced_sign = b"-" in data and (data.count(b"-") != data.count(b" -") or b"- " in data)
    has_misplaced_star = n_stars and not n_stars == data.count(b" *") == data.count(b"* ")
    if has_misplaced_sign or has_misplaced_star or b"  " in data:
        return None
    values = np.fromstring(data.replace(b"*", b"%d" % STAR), dtype=np.int64, sep=" ")
    if values.max() > MAX_MAGNITUDE or np.count_nonzero(values < -MAX_MAGNITUDE) != n_stars:
        return None
    return values.reshape(n_tuples, arity)


def _parse_rows(
    rows: Iterable[list[str]], arity: int, parse_value: Callable[[str], int]
) -> Integers:
    def generate_cells() -> Iterator[int]:
        for row in rows:
            if len(row) != arity:
                raise ModelError(
                    f"the tuple {format_excerpt(','.join(row))} is not of length {arity}"
                )
            yield from (STAR if word == "*" else parse_value(word) for word in row)

    return np.fromiter(generate_cells(), np.int64).reshape(-1, arity)
