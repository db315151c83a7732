"""Status columns of a long table, and the runs that they mark as failed."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from sk_hh.readers.cells import CellGrid
from sk_hh.readers.errors import SOLVED_ADVICE
from sk_hh.readers.words import (
    FAILURE,
    NUMBER_LIKE,
    contains_pattern,
    is_missing,
    normalize_keyword,
)

#: For each status column, the values that mean solved, or None to classify its words.
type StatusColumns = Mapping[str, Collection[str] | None]

STATUS_NAMES = ("status", "runstatus")
RESULT_NAMES = ("result", "outcome")  # these may also hold numeric values
FLAG_NAMES = ("solved", "success")
FLAG_VALUES = {"true": False, "yes": False, "false": True, "no": True}  # whether the run failed
SUCCESS = re.compile(
    r"(ok|solved|success|done|finished|completed?|opt(imal|imum)?|(un)?sat(isfiable)?)"
    r"(found|verified|checked|correct|proved|proven)?"
)
NEGATION = re.compile(r"^no\b|\b(not|other|wrong|incorrect|invalid)\b|notapplicable")


def is_status_column(grid: CellGrid, column: str) -> bool:
    keyword = normalize_keyword(column)
    return keyword in STATUS_NAMES or (
        keyword in (*RESULT_NAMES, *FLAG_NAMES)
        and not any(map(NUMBER_LIKE.fullmatch, grid.factorize(column)[0]))
    )


def is_failure_status(cell: str) -> bool:
    return contains_pattern(cell, FAILURE) or contains_pattern(cell, NEGATION)


def find_failed_runs(grid: CellGrid, statuses: StatusColumns, has_value: np.ndarray) -> np.ndarray:
    """Return the mask of runs that any status column marks as failed.

    An unrecognised status may mean success, so it is an error on a run that has a value.
    """
    failed, unrecognized = np.zeros(len(has_value), bool), {}
    for column, solved_values in statuses.items():
        texts, codes = grid.factorize(column)
        results = [_classify_status(text, column, solved_values) for text in texts]
        failed |= np.array(results, bool)[codes]
        unrecognized[column] = np.array([result is None for result in results])[codes]
    for column, mask in unrecognized.items():
        for row in np.flatnonzero(mask & has_value & ~failed)[:1]:
            cause = f"{grid.get_texts(column)[row]!r} is not a known status; {SOLVED_ADVICE}"
            raise grid.create_error(row, column, cause)
    return failed


def _classify_status(cell: str, column: str, solved_values: Collection[str] | None) -> bool | None:
    """Return whether the run failed, or None if the status is missing or unrecognised."""
    # pandas writes 0 as 0.0 in a column with missing values.
    if cell.lower().removesuffix(".0") in map(str.lower, solved_values or ()):
        return False
    if is_missing(cell):
        return None
    keyword = normalize_keyword(cell).replace("(", "").replace(")", "")
    if solved_values is not None:
        return True
    if normalize_keyword(column) in FLAG_NAMES and keyword in FLAG_VALUES:
        return FLAG_VALUES[keyword]
    if SUCCESS.fullmatch(keyword):
        return False
    # "ok, no errors" negates its failure word.
    return None if re.search(r".\b(no|without|0)\b", cell) else is_failure_status(cell) or None
