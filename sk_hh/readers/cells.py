"""A table's cells as Arrow arrays.

pyarrow imports pandas to convert Python and NumPy objects, so `to_numpy` and `take_rows` exchange
buffers instead.
"""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sk_hh.readers.errors import TableError
from sk_hh.readers.words import normalize_keyword, normalize_name

SAMPLE_ROWS = 200  # inspected to detect the separator, the header and derived columns


class RawCells(NamedTuple):
    """Every row of a file, including titles and the header."""

    columns: list[pa.Array]
    lines: np.ndarray  # the line number of each row
    widths: np.ndarray  # the cell count of each row, before padding
    separator: str = ","
    may_have_commas: bool = True  # if false, the decimal mark is a point


class CellGrid(NamedTuple):
    """The data rows by column name: text or, from Parquet, numbers."""

    path: Path
    lines: np.ndarray
    columns: dict[str, pa.Array]
    separator: str = ","
    may_have_commas: bool = True

    def create_error(self, row: int, column: str, cause: str) -> TableError:
        return TableError(f"{self.path}, line {self.lines[row]}, column {column!r}: {cause}")

    def find_column(self, *keywords: str) -> str | None:
        """Return the column whose normalised name is the earliest of `keywords`."""
        columns = {normalize_keyword(column): column for column in reversed(self.columns)}
        return next((columns[keyword] for keyword in keywords if keyword in columns), None)

    def factorize(self, column: str) -> tuple[list[str], np.ndarray]:
        """Return the distinct texts in order of appearance, and each row's index into them."""
        encoded = self.columns[column].cast(pa.string()).dictionary_encode("encode")
        return [text or "" for text in encoded.dictionary.to_pylist()], to_numpy(encoded.indices)

    def get_texts(self, column: str) -> np.ndarray:
        texts, codes = self.factorize(column)
        return np.array(texts, object)[codes]

    def get_names(self, column: str, required: bool = True) -> np.ndarray:
        texts, codes = self.factorize(column)
        names = list(map(normalize_name, texts))
        if required and "" in names:
            row = int(np.argmax(codes == names.index("")))
            raise self.create_error(row, column, "the name is missing")
        return np.array(names, object)[codes]

    def select_rows(self, rows: np.ndarray) -> CellGrid:
        columns = {name: take_rows(cells, rows) for name, cells in self.columns.items()}
        return self._replace(lines=self.lines[rows], columns=columns)

    def drop_columns(self, names: Collection[str]) -> CellGrid:
        columns = {name: cells for name, cells in self.columns.items() if name not in names}
        return self._replace(columns=columns)


def to_numpy(array: pa.Array) -> np.ndarray:
    """Convert a numeric or boolean array that has no nulls."""
    if array.type == pa.bool_():
        return np.from_dlpack(array.cast(pa.uint8())).astype(bool)
    return np.from_dlpack(array)


def take_rows(array: pa.Array, rows: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return array.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer]))
