"""Detection of a table's layout, wide or long, and its conversion to a matrix."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from sk_hh._text import format_names
from sk_hh.readers import validation
from sk_hh.readers.cells import CellGrid
from sk_hh.readers.errors import TableError, require_names
from sk_hh.readers.files import check_cell_count
from sk_hh.readers.headers import INSTANCE_NAMES, OTHER_ID_NAMES
from sk_hh.readers.numbers import WordParser, read_numbers
from sk_hh.readers.statuses import StatusColumns, find_failed_runs, is_status_column
from sk_hh.readers.words import (
    NUMBER_LIKE,
    normalize_keyword,
    normalize_name,
    parse_feature_word,
)

KEY_NAMES = ("heuristic", "algorithm", "solver", "strategy", "method", "algo", "feature")
CONFIGURATION_NAMES = ("configuration", "config", "variant", "version", "options", "settings")
REPETITION_NAMES = ("repetition", "rep", "seed", "run", "trial")
ROW_INDEX_NAMES = ("", "Unnamed: 0")  # pandas writes the first, and reads it back as the second
ID_COLUMN = re.compile(r"(.*[\W_])?(id|name|no|job|task|case|#)", re.IGNORECASE)
MAX_CATEGORIES = 100


class TableLayout(NamedTuple):
    """A cell grid with the role of each column."""

    grid: CellGrid
    instances: np.ndarray  # the instance name of each row
    value_columns: list[str]
    #: In a long table, the columns that name a row's heuristic or feature. Empty if wide.
    key_columns: Sequence[str] = ()
    statuses: StatusColumns = frozendict()


class NamedMatrix(NamedTuple):
    """Values with a row for each instance."""

    values: np.ndarray
    instances: list[str]
    columns: list[str]

    def to_frame(self) -> pd.DataFrame:
        index = pd.Index(self.instances, name="instance")
        return pd.DataFrame(self.values, index, self.columns, copy=False)


def detect_layout(
    grid: CellGrid,
    solved: Mapping[str, Collection[str]] = frozendict(),
    categories: Collection[str] = (),
    is_only_table: bool = False,
) -> TableLayout:
    """Find the instance column and, in a long table, the key and status columns."""
    if len(grid.columns) < 2:
        raise TableError(f"{grid.path}: no column beside the instance names")
    id_column = _find_id_column(grid, is_only_table)
    columns = [
        column
        for column in grid.columns
        if column != id_column
        and not (column in ROW_INDEX_NAMES and all(map(str.isdigit, grid.factorize(column)[0])))
    ]
    validation.check_trailing_names(grid, id_column)
    instances = grid.get_names(id_column)
    if len(set(instances)) == len(instances):
        return TableLayout(grid, instances, columns)
    if not (keys := _find_key_columns(grid, instances, columns, categories)):
        hint = f"names are read from the column {id_column!r}; a long table needs one 'heuristic'"
        _check_unique_rows(grid, [instances], hint)
    columns = [column for column in columns if column not in keys]
    if (repetition := grid.find_column(*REPETITION_NAMES)) in columns:
        has_repeats = pd.MultiIndex.from_arrays([instances, _get_keys(grid, keys)]).has_duplicates
        if has_repeats or all(map(NUMBER_LIKE.fullmatch, grid.factorize(repetition)[0])):
            columns.remove(repetition)
    statuses = {
        column: solved.get(column)
        for column in columns
        if column in solved or (column not in categories and is_status_column(grid, column))
    }
    columns = [column for column in columns if column not in statuses]
    return TableLayout(grid, instances, columns, keys, statuses)


def split_features_and_costs(
    table: TableLayout, heuristics: list[str] | None, measure: str | None
) -> tuple[TableLayout, TableLayout]:
    """Split a table that holds both."""
    grid, instances, columns, keys, _ = table
    if keys:
        cost_columns = [
            column
            for column in columns
            if normalize_keyword(column) == normalize_keyword(measure or "")
            or _count_values_by_instance(grid, instances, column).max() > 1
        ]
    elif heuristics is not None:
        require_names(grid.path, cost_columns := heuristics, columns)
    else:
        raise TableError(
            f"{grid.path} is one table; give the table of costs after it, or name each of "
            "its columns of costs with --heuristic (in Python, heuristics=)"
        )
    if not (feature_columns := [column for column in columns if column not in cost_columns]):
        raise TableError(f"{grid.path} holds only costs; give the table of features before it")
    first_rows = np.flatnonzero(~pd.Index(instances).duplicated())
    features = TableLayout(grid.select_rows(first_rows), instances[first_rows], feature_columns)
    return features, table._replace(value_columns=cost_columns)


def expand_categories(table: TableLayout, categories: Sequence[str]) -> list[str]:
    """Return the feature names, with a one-hot ``column=value`` for each value of `categories`."""
    require_names(table.grid.path, categories, table.value_columns)
    names = [column for column in table.value_columns if column not in categories]
    for column in categories:
        values = sorted(set(table.grid.get_names(column, required=False)) - {""})
        if len(values) > MAX_CATEGORIES:
            cause = f"{len(values)} values, past the limit of {MAX_CATEGORIES} for a category"
            raise TableError(f"{table.grid.path}, column {column!r}: {cause}")
        names += [f"{column}={value}" for value in values]
    return names


def read_matrix(
    table: TableLayout,
    parse_word: WordParser,
    mark: str,
    names: Sequence[str] | None = None,
    measure: str | None = None,
) -> NamedMatrix:
    """Return the features or heuristics in `names`, or all of them.

    `measure` selects the value column of a long table.
    """
    grid, names = table.grid, None if names is None else list(dict.fromkeys(names))
    if table.key_columns:
        wide = _pivot_to_wide(table, parse_word, mark, measure)
        names = list(wide) if names is None else names
        require_names(grid.path, keys := list(map(normalize_name, names)), list(wide))
        return NamedMatrix(wide[keys].to_numpy(copy=True), list(wide.index), names)
    if measure is not None:
        raise TableError(f"{grid.path}: a measure is a column of a long table, and this is wide")
    if not (names := table.value_columns if names is None else names):
        raise TableError(f"{grid.path}: no column is left to read numbers from")
    available, columns = set(table.value_columns), []
    for name in names:
        # A saved model may have a name that was not normalised.
        if (name := name if name in available else normalize_name(name)) in available:
            columns.append(read_numbers(grid, name, parse_word, mark))
        elif category := next((c for c in table.value_columns if name.startswith(f"{c}=")), None):
            value = name.removeprefix(f"{category}=")
            columns.append(grid.get_names(category, required=False) == value)
        else:
            require_names(grid.path, [name], table.value_columns)
    return NamedMatrix(np.array(columns, float).T, table.instances.tolist(), names)


def _find_id_column(grid: CellGrid, is_only_table: bool) -> str:
    if column := grid.find_column(*INSTANCE_NAMES):
        return column
    first = next(iter(grid.columns))
    is_row_index = not first or validation.ROW_INDEX.fullmatch(normalize_keyword(first))
    has_key = grid.find_column(*KEY_NAMES)
    if (is_row_index or has_key) and (column := grid.find_column(*OTHER_ID_NAMES)):
        return column
    if is_row_index or normalize_keyword(first) in OTHER_ID_NAMES or ID_COLUMN.fullmatch(first):
        return first
    cells = list(filter(None, grid.factorize(first)[0]))
    # Integers are names if the join with another table confirms them, or one has a leading zero.
    are_integer_names = all(map(str.isdigit, cells)) and (
        not is_only_table or any(re.match(r"0\d", cell) for cell in cells)
    )
    if all(map(NUMBER_LIKE.fullmatch, cells)) and not are_integer_names:
        raise TableError(
            f"{grid.path}: the first column, {first!r}, holds measurements rather than names; "
            "give the table a column of names called 'instance'"
        )
    return first


def _find_key_columns(
    grid: CellGrid, instances: np.ndarray, columns: list[str], categories: Collection[str]
) -> list[str]:
    """Return the heuristic column and any configuration column, or none for a wide table."""
    if (key := grid.find_column(*KEY_NAMES)) not in columns:
        if len(columns) < 2:
            return []
        # The second column is a key if its names recur, and vary within most instances.
        key = columns[0]
        texts = grid.factorize(key)[0]
        counts = _count_values_by_instance(grid, instances, key)
        are_names = all(text[:1].isalpha() and parse_feature_word(text) is None for text in texts)
        recur = len(texts) < counts.sum() or len(counts) == 1
        if not (are_names and recur and (counts > 1).mean() >= 0.5):
            return []
    configurations = [
        column
        for column in columns
        if normalize_keyword(column) in CONFIGURATION_NAMES
        and column not in (key, *categories)
        # A number that is constant for each instance is a feature.
        and not (
            all(map(NUMBER_LIKE.fullmatch, grid.factorize(column)[0]))
            and _count_values_by_instance(grid, instances, column).max() == 1
        )
    ]
    return [key, *configurations]


def _count_values_by_instance(grid: CellGrid, instances: np.ndarray, column: str) -> pd.Series:
    return pd.Series(grid.factorize(column)[1]).groupby(instances).nunique()


def _get_keys(grid: CellGrid, key_columns: Sequence[str]) -> np.ndarray:
    """Return each row's heuristic name: ``solver`` or ``solver/configuration``."""
    keys = grid.get_names(key_columns[0])
    for column in key_columns[1:]:
        suffixes = grid.get_names(column, required=False)
        keys = np.where(suffixes == "", keys, keys + "/" + suffixes)
    return keys


def _pivot_to_wide(
    table: TableLayout, parse_word: WordParser, mark: str, measure: str | None
) -> pd.DataFrame:
    """Return the median over repetitions for each instance and key."""
    grid, instances, columns, key_columns, statuses = table
    unread = find_unread_columns(table, None, measure)
    if len(measured := [column for column in columns if column not in unread]) != 1:
        raise TableError(
            f"{grid.path}: a long table needs one column of values, and this one has "
            f"{format_names(columns, 10) or 'none'}; name it with --measure (in Python, measure=)"
        )
    numbers = read_numbers(grid, measured[0], parse_word, mark)
    numbers[find_failed_runs(grid, statuses, np.isfinite(numbers))] = parse_word("failed")
    for column in unread:
        validation.check_unread_column(grid, column, np.isfinite(numbers))

    keys, repetition = _get_keys(grid, key_columns), grid.find_column(*REPETITION_NAMES)
    identity = [instances, keys, *([grid.get_texts(repetition)] if repetition else [])]
    _check_unique_rows(grid, identity, "number repeated runs in a column 'repetition'")
    (row_codes, row_names), (key_codes, key_names) = pd.factorize(instances), pd.factorize(keys)
    check_cell_count(grid.path, len(row_names) * len(key_names))
    wide = pd.Series(numbers).groupby([row_codes, key_codes]).median().unstack()
    return wide.set_axis(row_names).set_axis(key_names, axis=1)


def find_unread_columns(
    table: TableLayout, heuristics: list[str] | None, measure: str | None
) -> list[str]:
    """Return the value columns that `heuristics` or `measure` excludes."""
    if not table.key_columns:
        return [column for column in table.value_columns if heuristics and column not in heuristics]
    return [
        column
        for column in table.value_columns
        if measure and normalize_keyword(column) != normalize_keyword(measure)
    ]


def _check_unique_rows(grid: CellGrid, identity: list[np.ndarray], hint: str) -> None:
    rows = pd.MultiIndex.from_arrays(identity)
    for row in np.flatnonzero(rows.duplicated())[:1]:
        raise TableError(
            f"{grid.path}, line {grid.lines[row]}: {format_names(rows[row])} is also in line "
            f"{grid.lines[rows.tolist().index(rows[row])]}; delete one of them ({hint})"
        )
