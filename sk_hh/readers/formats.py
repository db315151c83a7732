"""The cell grid of a file, in the format that its suffix names."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy from pyarrow.parquet import read_metadata

from sk_hh._text import format_names
from sk_hh.readers.cells import CellGrid, RawCells
from sk_hh.readers.delimited import read_delimited
from sk_hh.readers.errors import TableError
from sk_hh.readers.files import check_byte_count, check_cell_count
from sk_hh.readers.headers import apply_header
from sk_hh.readers.words import normalize_name

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")
PARSE_ERRORS = (ValueError, KeyError, EOFError, OSError, SyntaxError, zipfile.error, zlib.error)


def read_grids(paths: list[Path], sheets: list[str]) -> list[CellGrid]:
    """Read each file. `sheets` is empty, or names a sheet for each workbook in order."""
    workbooks = [i for i, path in enumerate(paths) if path.suffix.lower() in WORKBOOK_SUFFIXES]
    if sheets and len(sheets) != len(workbooks):
        raise TableError(
            f"the sheets {format_names(sheets)} are named for {len(workbooks)} workbooks"
        )
    sheet_by_index = dict(zip(workbooks, sheets, strict=False))
    return [_read_grid(path, sheet_by_index.get(index)) for index, path in enumerate(paths)]


def _read_grid(path: Path, sheet: str | None) -> CellGrid:
    check_byte_count(path, path.stat().st_size)
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return _read_parquet(path)
        is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        raw = _read_workbook(path, sheet) if is_workbook else read_delimited(path)
    except PARSE_ERRORS as error:
        if isinstance(error, TableError) or getattr(error, "errno", None):
            raise
        raise TableError(f"{path}: the file is truncated or damaged ({error})") from None
    return apply_header(raw, path)


def _read_parquet(path: Path) -> CellGrid:
    metadata = read_metadata(path)
    check_cell_count(path, metadata.num_rows * metadata.num_columns)
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    frame = frame.reset_index(names=[name or "" for name in frame.index.names])
    if frame.empty:
        raise TableError(f"{path}: no rows")
    columns = {
        normalize_name(str(name)): pa.chunked_array(
            pa.array(cells)
            if cells.dtype.kind in "iuf"
            else pa.array(cells.astype("string").fillna("")).cast(pa.string())
        ).combine_chunks()
        for name, cells in frame.items()
    }
    return CellGrid(path, np.arange(1, len(frame) + 1), columns)


def _read_workbook(path: Path, sheet: str | None) -> RawCells:
    with zipfile.ZipFile(path) as archive:
        check_byte_count(path, sum(member.file_size for member in archive.infolist()))
    frames = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    nonempty = [name for name, frame in frames.items() if not frame.empty]
    if sheet not in nonempty and (sheet or len(nonempty) != 1):
        raise TableError(
            f"{path} has the sheets {format_names(nonempty, 10) or 'with nothing in them'}; "
            "name one with --sheet (in Python, sheets=)"
        )
    cells = frames[sheet or nonempty[0]].fillna("").to_numpy(object)
    columns = [pa.array(column, pa.string()) for column in cells.T]
    return RawCells(columns, np.arange(1, len(cells) + 1), np.full(len(cells), len(columns)))
