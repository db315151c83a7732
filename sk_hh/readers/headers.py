"""Header detection, and removal of the rows that hold no data."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sk_hh._text import format_names
from sk_hh.readers.cells import SAMPLE_ROWS, CellGrid, RawCells, take_rows, to_numpy
from sk_hh.readers.errors import TableError
from sk_hh.readers.words import (
    NUMBER_LIKE,
    normalize_keyword,
    normalize_name,
    parse_feature_word,
)

INSTANCE_NAMES = ("instance", "instanceid", "instancename")
OTHER_ID_NAMES = ("problem", "benchmark", "dataset", "file", "filename", "name", "id", "instances")
MAX_HEADER_ROWS = 20  # inspected for a header of several rows


def apply_header(raw: RawCells, path: Path) -> CellGrid:
    """Name the columns. Drop titles, blank rows, rules, comments and repeats of the header."""
    columns, lines, widths = list(map(pc.utf8_trim_whitespace, raw.columns)), raw.lines, raw.widths
    filled = np.array([to_numpy(pc.binary_length(cells)) > 0 for cells in columns]).T
    is_comment = to_numpy(pc.starts_with(columns[0], "#")) & ~filled[:, 1:].any(axis=1)
    rows = _drop_matching_rows(
        columns,
        np.flatnonzero(~is_comment),
        lambda cells, _: pc.binary_length(pc.ascii_ltrim(cells, "-:=`")).cast(pa.bool_()),
    )
    sample = list(
        zip(*(take_rows(cells, rows[:SAMPLE_ROWS]).to_pylist() for cells in columns), strict=True)
    )
    header_index = _find_header(
        [row[:width] for row, width in zip(sample, widths[rows], strict=False)]
    )
    _check_single_header(sample, header_index, lines[rows], path)
    if header_index is None:
        raise TableError(
            f"{path}: no header row names every column; start the table with one, "
            "and call the column of instance names 'instance'"
        )
    header_row = rows[header_index]
    header_line = lines[header_row]
    rows = _drop_matching_rows(
        columns,
        rows[header_index + 1 :],
        lambda cells, column: pc.not_equal(cells, column[header_row]),
    )
    if not len(rows):
        raise TableError(f"{path}: no rows under the header in line {header_line}")

    width = np.flatnonzero(filled[header_row])[-1] + 1
    for row in rows[(widths[rows] < width) | filled[rows, width:].any(axis=1)][:1]:
        raise TableError(
            f"{path}, line {lines[row]}: {widths[row]} cells separated by {raw.separator!r}, "
            f"but the header in line {header_line} has {width}"
        )
    used = np.flatnonzero(filled[header_row] | filled[rows].any(axis=0))
    names = [normalize_name(sample[header_index][index]) for index in used]
    if "" in names[1:]:
        raise TableError(f"{path}, line {header_line}: a column with values has no name")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        cause = f"more than one column is named {format_names(repeated)}"
        raise TableError(f"{path}, line {header_line}: {cause}")
    named = {name: columns[index] for name, index in zip(names, used, strict=True)}
    return CellGrid(path, lines, named, raw.separator, raw.may_have_commas).select_rows(rows)


def _drop_matching_rows(
    columns: list[pa.Array], rows: np.ndarray, differs: Callable[[pa.Array, pa.Array], pa.Array]
) -> np.ndarray:
    """Keep the `rows` for which `differs(cells, column)` is true in at least one column."""
    matching = rows
    for column in columns:
        if len(matching):
            matching = matching[~to_numpy(differs(take_rows(column, matching), column))]
    return rows[~np.isin(rows, matching)]


def _find_header(sample: list[tuple[str, ...]]) -> int | None:
    """Return the first row that names the instance column or else all other columns."""
    filled = [{index for index, cell in enumerate(cells) if cell} for cells in sample]
    widths = Counter(len(cells) for cells in sample[::-1] if len(cells) > 1)
    width = max(widths, key=widths.__getitem__, default=0)
    used = sorted(index for index in set().union(*filled) if index < width)
    for row, cells in enumerate(sample):
        keywords = list(map(normalize_keyword, cells))
        if len(filled[row]) > 1 and set(keywords) & set(INSTANCE_NAMES):
            return row
        if len(used) > 1 and filled[row].issuperset(used[1:]):
            has_numbers = any(NUMBER_LIKE.fullmatch(cells[index]) for index in used[1:])
            if has_numbers and keywords[used[0]] not in ("", *OTHER_ID_NAMES):
                break
            # A title that contains separators can resemble a header. The real one then follows.
            next_rows = sample[row + 1 : row + 2]
            return row + any(normalize_keyword(each[0]) in INSTANCE_NAMES for each in next_rows)
    return None


def _check_single_header(
    sample: list[tuple[str, ...]], header_index: int | None, lines: np.ndarray, path: Path
) -> None:
    """Reject a header of several rows, as BenchExec, Sparkle and a pandas MultiIndex write."""
    for data_index, data_row in enumerate(sample[:MAX_HEADER_ROWS]):  # noqa: B007
        if numeric := [i for i, cell in enumerate(data_row) if i and NUMBER_LIKE.fullmatch(cell)]:
            break
    else:
        return
    text_rows = [
        row
        for row, cells in enumerate(sample[:data_index])
        if any(parse_feature_word(cells[index]) is None for index in numeric)
    ]
    if len(text_rows) < 2:
        return
    if header_index is not None:
        names = [name for name in sample[header_index] if name]
        is_complete = all(sample[header_index][index] for index in numeric)
        has_subheader = any(row > header_index and not sample[row][0] for row in text_rows)
        if is_complete and len(set(names)) == len(names) and not has_subheader:
            return  # the other rows are titles, or runs that all failed
    raise TableError(
        f"{path}, lines {lines[text_rows[0]]} to {lines[data_index - 1]}: the table has several "
        "header rows; merge them into one, with a column 'instance' and one column for each "
        "heuristic, or write one row for each run with the columns instance, solver, time, status"
    )
