"""Parsing of numbers, with one decimal mark for a whole file."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sk_hh.readers.cells import SAMPLE_ROWS, CellGrid, take_rows, to_numpy
from sk_hh.readers.errors import TEXT_COLUMN_ADVICE, TableError
from sk_hh.readers.words import INFINITY

type WordParser = Callable[[str], float | None]

MARK_NAMES = {".": "point", ",": "comma"}
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
OTHER_THOUSANDS_SEPARATORS = " '\u2019\u00a0\u202f"  # valid with either mark
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{OTHER_THOUSANDS_SEPARATORS}]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, thousands in THOUSANDS_SEPARATORS.items()
}


def read_numbers(grid: CellGrid, column: str, parse_word: WordParser, mark: str) -> np.ndarray:
    """Return a column as floats. `parse_word` converts the cells that are not numbers."""
    cells = grid.columns[column]
    if cells.type != pa.string():
        return np.array(cells.cast(pa.float64(), safe=False))
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # a failing cast is slow, so try a sample first
            cells[:SAMPLE_ROWS].cast(pa.float64())
            return to_numpy(cells.cast(pa.float64())).copy()
    is_plain = pc.match_substring_regex(cells, rf"^-?[0-9]+([{mark}][0-9]*)?$")
    numbers, other_rows = np.empty(len(cells)), np.flatnonzero(~to_numpy(is_plain))
    plain_cells = pc.replace_substring(cells.filter(is_plain), mark, ".")
    numbers[to_numpy(is_plain)] = to_numpy(plain_cells.cast(pa.float64()))

    encoded = take_rows(cells, other_rows).dictionary_encode()
    values = [_parse_cell(text, mark, parse_word) for text in encoded.dictionary.to_pylist()]
    if None in values:
        row = other_rows[np.argmax(to_numpy(encoded.indices) == values.index(None))]
        raise _create_number_error(grid, row, column, mark)
    numbers[other_rows] = np.array(values, float)[to_numpy(encoded.indices)]
    return numbers


def detect_decimal_mark(grid: CellGrid, columns: Sequence[str], decimal: str | None) -> str:
    """Return `decimal` if given, or else the mark of the first unambiguous number."""
    if decimal not in (None, *MARK_NAMES):
        raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    if decimal or not grid.may_have_commas:
        return decimal or "."
    default_mark, ambiguity = "," if grid.separator == ";" else ".", None
    for row, column, text, marks in _iter_marked_numbers(grid, columns):
        if len(marks) == 1:
            return marks
        # 1.234 and 1,234 fit both marks. Only the separator's conventional mark is assumed.
        if default_mark not in text and not text.startswith(">"):
            cause = f"in {text!r} the mark may be a decimal one or separate thousands"
            advice = "name the decimal mark with --decimal (in Python, decimal=)"
            ambiguity = ambiguity or grid.create_error(row, column, f"{cause}; {advice}")
    if ambiguity:
        raise ambiguity
    return default_mark


def _iter_marked_numbers(
    grid: CellGrid, columns: Sequence[str]
) -> Iterator[tuple[int, str, str, str]]:
    """Yield the row, column, text and possible decimal marks of each number with a mark."""
    for column in columns:
        if (cells := grid.columns[column]).type != pa.string():
            continue
        for row in np.flatnonzero(to_numpy(pc.match_substring_regex(cells, "[.,]"))).tolist():
            text = cells[row].as_py()
            number = text.lstrip(">= ")
            if marks := "".join(m for m in MARK_NAMES if NUMBER_PATTERNS[m].fullmatch(number)):
                yield row, column, text, marks


def _parse_cell(text: str, mark: str, parse_word: WordParser) -> float | None:
    if NUMBER_PATTERNS[mark].fullmatch(text):
        digits = re.sub(f"[{THOUSANDS_SEPARATORS[mark]}{OTHER_THOUSANDS_SEPARATORS}]", "", text)
        return float(digits.replace(mark, ".").replace("\u2212", "-"))
    if infinity := INFINITY.fullmatch(text):
        return float(infinity[1] + "inf")
    return parse_word(text)


def _create_number_error(grid: CellGrid, row: int, column: str, mark: str) -> TableError:
    text, other_mark = grid.columns[column][row].as_py(), THOUSANDS_SEPARATORS[mark]
    cause = f"{text!r} is not a number"
    if NUMBER_PATTERNS[other_mark].fullmatch(text):
        cause += f" with the decimal mark {mark!r}"
        for other_row, _, other_text, marks in _iter_marked_numbers(grid, list(grid.columns)):
            if marks == mark:
                cause = (
                    f"{text!r} has a decimal {MARK_NAMES[other_mark]}, but {other_text!r} in line "
                    f"{grid.lines[other_row]} has a decimal {MARK_NAMES[mark]}"
                )
                break
    elif not any(NUMBER_PATTERNS[mark].fullmatch(cell) for cell in grid.factorize(column)[0]):
        cause += f"; {TEXT_COLUMN_ADVICE}"
    return grid.create_error(row, column, cause)
