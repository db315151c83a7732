"""Delimited text: separator detection, and parsing with Arrow's CSV reader."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sk_hh.readers.cells import SAMPLE_ROWS, RawCells, to_numpy
from sk_hh.readers.errors import TableError
from sk_hh.readers.files import check_cell_count, read_text
from sk_hh.readers.words import NUMBER_LIKE

SEPARATORS = "\t;|,"  # in order of preference, since a comma may also be a decimal mark
QUOTED = r'"[^"]*"'
#: A separator that cannot be part of a number.
UNAMBIGUOUS_SEPARATOR = re.compile(r"[\t;|]|(?<!\d),|,(?!\d)")


def read_delimited(path: Path) -> RawCells:
    text = read_text(path).rstrip("\n")
    separator, width = _detect_separator(text, path)
    delimiter = separator
    if separator == " ":
        text, delimiter = _convert_spaces_to_tabs(text, width), "\t"
    elif '"' in text and ' "' in text:  # Arrow recognises a quote only at the start of a cell
        text = re.sub(rf'({QUOTED})|(?<=[{delimiter}\n]) +(?=")', r"\1", text)
    may_have_commas = '"' in text if separator == "," else separator == ";" or "," in text
    return RawCells(*_split_cells(text, delimiter, width, path), separator, may_have_commas)


def _detect_separator(text: str, path: Path) -> tuple[str, int]:
    """Return the separator that splits the most lines into equally many cells, and that width."""
    lines = islice(re.finditer(r"\S.*|\t.*", text), SAMPLE_ROWS)
    sample = re.sub(QUOTED, "_", "\n".join(line[0] for line in lines)).split("\n")
    uncommented = [line for line in sample if not line.startswith("#")]
    widths = {each: [line.count(each) + 1 for line in sample] for each in SEPARATORS}
    widths[" "] = [len(re.split(" +", line.strip())) for line in uncommented]
    # The modal width of each separator, and the number of lines that have it.
    modes = {
        each: max(Counter(w for w in counts[::-1] if w > 1).items(), key=lambda mode: mode[1])
        for each, counts in widths.items()
        if max(counts, default=1) > 1
    }
    if not modes:
        cause = "no columns; separate them by commas, semicolons, tabs or spaces"
        raise TableError(f"{path}: {cause if text.strip() else 'the file is empty'}")
    # Names and titles contain spaces, so spaces need a clear majority over another separator.
    space_weight = 0.4 if any(map(UNAMBIGUOUS_SEPARATOR.search, uncommented)) else 1
    separator = max(modes, key=lambda each: modes[each][1] * (space_weight if each == " " else 1))
    return separator, modes[separator][0]


def _convert_spaces_to_tabs(text: str, width: int) -> str:
    # gnuplot-style files put the header in a comment.
    text = re.sub(r"(?im)^ *#(?: *(?=instance\w* )|.*)", "", text)
    text = re.sub(rf"(?m)({QUOTED})|^[ \t]+|[ \t]+$", r"\1", text)
    text = re.sub(rf"({QUOTED})|[ \t]+", lambda match: match[1] or "\t", text)
    # R's write.table and pandas' to_string omit the header cell above the row names.
    header, first_row, *_ = [line.split("\t") for line in f"{text}\n".split("\n", 2)[:2]]
    has_numbers = any(map(NUMBER_LIKE.fullmatch, first_row))
    return "\t" * (len(header) + 1 == len(first_row) == width and has_numbers) + text


def _split_cells(
    text: str, delimiter: str, width: int, path: Path
) -> tuple[list[pa.Array], np.ndarray, np.ndarray]:
    """Return the columns, and each row's line number and width. Short rows are padded."""
    line_count = text.count("\n") + 1
    check_cell_count(path, line_count * width)
    # The appended blank line is the last row, unless an open quote absorbs it.
    table, ragged = _parse_rows(text + "\n\n", delimiter, width)
    row_count = len(table) + len(ragged)
    if ragged and ragged[-1].number == row_count:
        last_row = ragged[-1].text
    else:
        last_row = "".join(cells[-1].as_py() for cells in table.columns)
    if last_row:
        line = line_count - last_row.rstrip("\n").count("\n")
        raise TableError(f"{path}, line {line}: a quote is never closed")

    widths = np.full(row_count, width)
    if ragged:
        widths[[row.number - 1 for row in ragged]] = [row.actual_columns for row in ragged]
        max_width = int(widths.max())
        check_cell_count(path, row_count * max_width)
        padded = (row.text + delimiter * (max_width - row.actual_columns) + "\n" for row in ragged)
        parts = [table, _parse_rows("".join(padded), delimiter, max_width)[0]]
        file_order = np.argsort(widths != width, kind="stable").argsort()
        table = pa.concat_tables(parts, promote_options="default").take(file_order)
    columns = [
        (cells.fill_null("") if cells.null_count else cells).combine_chunks()
        for cells in table.columns
    ]
    heights = np.ones(row_count, int)
    if row_count <= line_count:  # some quoted cells span lines
        heights += sum(to_numpy(pc.count_substring(cells, "\n")) for cells in columns)
    return columns, heights.cumsum() - heights + 1, widths


def _parse_rows(
    text: str, delimiter: str, width: int
) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
    """Return the rows that have `width` cells, and the other rows unparsed."""
    content, names = text.encode(), list(map(str, range(width)))
    ragged: list[arrow_csv.InvalidRow] = []

    def collect_row(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table, ragged
