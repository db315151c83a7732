"""Weka's ARFF format. SciPy's reader supports neither string attributes nor sparse rows."""

import os
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from sk_hh.readers.errors import TableError
from sk_hh.readers.files import check_cell_count, read_text

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
# Published files leave names such as a%20b unquoted, so % starts a comment only between values.
COMMENT = re.compile(rf"({QUOTED})|(?:^|(?<=[\s'\"}}?]))%.*|%[^,]*$")
VALUE = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{QUOTED})|[^,]*)")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
NUMERIC_TYPES = ("numeric", "real", "integer")
MISSING_NUMBERS = ("NA", "NaN", "nan")  # ARFF specifies only "?", but R writes these


def read_arff(
    path: str | os.PathLike[str], text_columns: Collection[str] | None = None
) -> pd.DataFrame:
    """Return the dense or sparse rows of a file, indexed by line number.

    Numeric attributes become floats, nominal ones categoricals in the declared order, and others
    text. If `text_columns` is given, those are text, and other string attributes must hold numbers.
    """
    path, types, rows = Path(path), {}, {}
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        line = (COMMENT.sub(r"\1", line) if "%" in line else line).strip()
        if attribute := ATTRIBUTE.match(line):
            if (name := _unquote(attribute[1])) in types:
                raise TableError(f"{path}: two attributes have the name {name!r}")
            is_nominal = attribute[2].startswith("{")
            types[name] = (
                _split_values(attribute[2].strip("{}")) if is_nominal else attribute[2].lower()
            )
        elif line and not line.startswith("@"):
            rows[line_number] = line
    check_cell_count(path, len(rows) * len(types))

    # A sparse row omits zeros, and the zero of a nominal attribute is its first value.
    zeros = [declared[0] if isinstance(declared, list) else "0" for declared in types.values()]
    cells = np.tile(np.array(zeros, object), (len(rows), 1))
    for row, (line_number, line) in zip(cells, rows.items(), strict=True):
        _parse_row(line, row, f"{path}, line {line_number}")
    columns = {}
    for (name, declared), column in zip(types.items(), cells.T, strict=True):
        is_text = declared not in NUMERIC_TYPES if text_columns is None else name in text_columns
        if isinstance(declared, list) and (text_columns is None or not is_text):
            categories = pd.Index(declared).dropna().unique()
            columns[name] = pd.Categorical.from_codes(categories.get_indexer(column), categories)
        else:
            columns[name] = column if is_text else _parse_numbers(column)
        for row in np.flatnonzero(pd.isna(columns[name]) & pd.notna(column)):
            if column[row] not in MISSING_NUMBERS:
                expected = "one of its values" if isinstance(declared, list) else "a number"
                location = f"{path}, line {list(rows)[row]}, attribute {name!r}"
                raise TableError(f"{location}: {column[row]!r} is not {expected}")
    return pd.DataFrame(columns, list(rows))


def _parse_row(line: str, row: np.ndarray, location: str) -> None:
    """Write the values of a dense or sparse `line` into `row`."""
    if not line.startswith("{"):
        if len(values := _split_values(line)) != len(row):
            raise TableError(f"{location}: {len(values)} values, {len(row)} attributes")
        row[:] = values
        return
    for entry in filter(None, map(str.strip, VALUE.findall(line[1:-1]))):
        index, *value = entry.split(maxsplit=1)
        if not (line.endswith("}") and value and index.isdecimal() and int(index) < len(row)):
            raise TableError(f"{location}: {entry!r} is not an attribute's index and its value")
        (row[int(index)],) = _split_values(value[0])


def _split_values(line: str) -> list[str | None]:
    parts = VALUE.findall(line) if "'" in line or '"' in line else line.split(",")
    return [None if value == "?" else _unquote(value) for value in map(str.strip, parts)]


def _parse_numbers(column: np.ndarray) -> np.ndarray:
    """Convert with correct rounding, which `pd.to_numeric` lacks. Invalid cells become NaN."""
    try:
        return column.astype(float)
    except ValueError:
        return pd.to_numeric(column, errors="coerce").astype(float)


def _unquote(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), value[1:-1])
    return value
