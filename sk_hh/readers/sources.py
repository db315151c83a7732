"""The public readers."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from sk_hh.readers import validation
from sk_hh.readers.errors import TableError, require_names
from sk_hh.readers.formats import read_grids
from sk_hh.readers.layout import (
    NamedMatrix,
    TableLayout,
    detect_layout,
    expand_categories,
    find_unread_columns,
    read_matrix,
    split_features_and_costs,
)
from sk_hh.readers.numbers import detect_decimal_mark
from sk_hh.readers.words import normalize_name, parse_cost_word, parse_feature_word, to_list
lazy from sk_hh.readers.aslib import read_aslib, read_instance_table
lazy from sk_hh.readers.labels import is_labels, read_labels
lazy from sk_hh.readers.scenario import Scenario, align_instances, check_any_finished


def read_features(
    path: str | os.PathLike[str],
    names: Iterable[str] | None = None,
    *,
    decimal: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table of features, with a row for each instance.

    Parameters
    ----------
    path : path-like
        A table as for `read_tables`, an ASlib ``feature_values.arff``, or a directory as for
        `read_scenario`.
    names : list of str, default=None
        The features to read, such as a selector's ``feature_names_in_``. Other columns may then
        hold anything. None is every column.
    decimal : {".", ","}, default=None
        The decimal mark, needed only where the file is ambiguous.
    sheet : str, default=None
        The sheet to read, of a workbook that has several.
    """
    names = None if names is None else to_list(names)
    return read_feature_matrix(Path(path), names, decimal, sheet).to_frame()


def read_feature_matrix(
    path: Path, names: list[str] | None, decimal: str | None, sheet: str | None
) -> NamedMatrix:
    """Implement `read_features`, without importing pandas for a wide CSV table."""
    if path.is_dir() or path.suffix.lower() == ".arff":
        frame = read_scenario(path).features if path.is_dir() else read_instance_table(path)
        require_names(path, names := list(frame) if names is None else names, list(frame))
        return NamedMatrix(frame[names].to_numpy(copy=True), list(frame.index), names)
    table = detect_layout(read_grids([path], [] if sheet is None else [sheet])[0])
    unread = find_unread_columns(table, names, None)
    mark = detect_decimal_mark(table.grid, _get_numeric_columns(table, unread), decimal)
    return read_matrix(table, parse_feature_word, mark, names)


def read_tables(
    features: str | os.PathLike[str],
    costs: str | os.PathLike[str] | None = None,
    *,
    cutoff: float | None = None,
    maximize: bool = False,
    minimize: bool = False,
    feature_costs: str | os.PathLike[str] | None = None,
    heuristics: Sequence[str] | None = None,
    measure: str | None = None,
    solved: Mapping[str, Any] | None = None,
    categories: Sequence[str] = (),
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    sheets: Sequence[str] = (),
) -> Scenario:
    """Read tables of features and costs, wide or long, and join them by instance name.

    Parameters
    ----------
    features : path-like
        Delimited text, plain or compressed; an Excel workbook; or Parquet.
    costs : path-like, default=None
        None if the first table holds the costs too. In a wide one, `heuristics` names them. In a
        long one, the features are the columns that are constant within each instance.
    cutoff : float, default=None
        The limit on a run, if the costs are runtimes.
    maximize, minimize : bool, default=False
        Whether the costs are a quality of which more, or less, is better. With neither and no
        cutoff they are minimised too, but a timeout among them is rejected, and so are failures
        whose penalty would decide which heuristic is best.
    feature_costs : path-like, default=None
        A table of the time that each instance's features took. Its columns are summed.
    heuristics : list of str, default=None
        The heuristics to read. None is all of them.
    measure : str, default=None
        The column to read from a long table of costs that has several.
    solved : mapping from columns to a value or a list of them, default=None
        In a long table, the values that mean solved, as in ``{"exit_code": [10, 20]}``. Any other
        value there makes the run a failure.
    categories : list of str, default=()
        Categorical features. Each becomes a feature ``column=value`` for each of its values.
    ignore : list of str, default=()
        Columns to leave out, such as notes.
    decimal : {".", ","}, default=None
        The decimal mark, needed only where a file is ambiguous.
    sheets : list of str, default=()
        The sheet to read from each of the files that is a workbook, in their order.

    Raises
    ------
    TableError
        A `ValueError` that names the file, the position and the cause.
    """
    if minimize and maximize:
        raise ValueError("the costs cannot be both minimised and maximised")
    categories, ignore = _normalize_names(categories), _normalize_names(ignore)
    heuristics = None if heuristics is None else _normalize_names(heuristics)
    solved = {column: list(map(str, np.ravel(each))) for column, each in (solved or {}).items()}
    features_path, costs_path = Path(features), Path(costs or features)
    paths = [Path(path) for path in (features, costs, feature_costs) if path]
    grids = read_grids(paths, to_list(sheets))
    require_names(features_path, ignore, [column for grid in grids for column in grid.columns])
    tables = [
        detect_layout(grid.drop_columns(ignore), solved, categories, is_only_table=not costs)
        for grid in grids
    ]
    feature_table, cost_table = (
        tables[:2] if costs else split_features_and_costs(tables[0], heuristics, measure)
    )
    require_names(costs_path, solved, cost_table.statuses)
    unread = find_unread_columns(cost_table, heuristics, measure)
    # One mark for each file, so the features and the costs of a combined table share theirs.
    marks = [
        detect_decimal_mark(table.grid, _get_numeric_columns(table, categories + unread), decimal)
        for table in tables
    ]
    names = expand_categories(feature_table, categories) if categories else None
    X = read_matrix(feature_table, parse_feature_word, marks[0], names).to_frame()
    y = read_matrix(cost_table, parse_cost_word, marks[bool(costs)], heuristics, measure).to_frame()

    is_wide, is_undeclared = not cost_table.key_columns, cutoff is None and not maximize | minimize
    failing_columns = _find_failing_columns(cost_table, y, unread)
    failure_words = validation.count_failure_words(cost_table.grid, failing_columns)
    if not (is_wide and heuristics):
        validation.check_text_columns(cost_table.grid, failure_words)
    if is_undeclared:
        status_columns = [column for column in cost_table.statuses if column not in solved]
        validation.check_no_timeouts(cost_table.grid, failing_columns + status_columns)
    validation.check_row_index_columns(X, features_path)
    if is_wide and heuristics:
        other_columns = unread if costs else feature_table.value_columns
        validation.check_flag_columns(cost_table.grid, other_columns, heuristics)
    elif is_wide:
        validation.check_heuristic_columns(y, costs_path)
    y = align_instances(y, costs_path, X.index, features_path)
    validation.check_target_leakage(X, y, features_path)
    validation.check_summary_rows(X, y, cutoff, costs_path)
    if not costs:
        validation.check_featureless_rows(X, features_path)
    if cutoff is not None:
        validation.check_nonnegative(y, costs_path)
        check_any_finished(y, cutoff, costs_path)
        validation.check_time_unit(y, cutoff, costs_path)
    elif is_undeclared:
        validation.check_failure_penalty(y, costs_path)
    return Scenario(
        X,
        y,
        cutoff,
        maximize,
        _read_feature_costs(tables[-1], marks[-1], X.index, features_path)
        if feature_costs
        else None,
        unit="seconds" if cutoff is not None else measure or ("quality" if maximize else "cost"),
        left_out=(*ignore, *unread),
        failure_words=dict(sum(failure_words.values(), Counter()).most_common()),
    )


def read_scenario(
    folder: str | os.PathLike[str], *, steps: Sequence[str] | None = None
) -> Scenario:
    """Read an ASlib scenario, or the run directory of ``sk-hh label`` or ``csp-backend label``.

    Parameters
    ----------
    folder : path-like
    steps : list of str, default=None
        For ASlib, the feature steps to read and to charge for, with those that they require.
        ``"default"`` stands for the scenario's default steps. None is every step, and lets
        `evaluate` drop those that `costly_steps` finds.

    Raises
    ------
    TableError
        A `ValueError` that names the file, the position and the cause.
    """
    directory = Path(folder)
    if is_labels(directory):
        if steps is not None:
            raise TableError(f"{directory}: only an ASlib scenario has feature steps")
        return read_labels(directory)
    if (directory / "description.txt").is_file():
        return read_aslib(directory, None if steps is None else to_list(steps))
    if not directory.is_dir():
        raise TableError(f"{directory}: no such directory")
    raise TableError(
        f"{directory}: neither an ASlib scenario (no description.txt) "
        "nor a run directory (no runs.sqlite)"
    )


def _normalize_names(names: Iterable[str]) -> list[str]:
    return [normalize_name(str(name)) for name in to_list(names)]


def _get_numeric_columns(table: TableLayout, excluded: list[str]) -> list[str]:
    return [column for column in table.value_columns if column not in excluded]


def _find_failing_columns(table: TableLayout, costs: pd.DataFrame, unread: list[str]) -> list[str]:
    """Return the columns of `table` that may contain a word for a failure."""
    has_failures = np.isinf(costs.to_numpy()).any(axis=0)
    columns = _get_numeric_columns(table, unread)
    if table.key_columns:
        return columns
    return [column for column in costs.columns[has_failures] if column in columns]


def _read_feature_costs(
    table: TableLayout, mark: str, instances: pd.Index, features_path: Path
) -> pd.Series:
    path, times = table.grid.path, read_matrix(table, parse_cost_word, mark).to_frame()
    validation.check_row_index_columns(times, path)
    validation.check_nonnegative(times, path)
    validation.check_total_column(times, path)
    for row, column in np.argwhere(np.isinf(times.to_numpy()))[:1]:
        name, step = times.index[row], times.columns[column]
        raise TableError(f"{path}: the time of {step!r} for {name!r} is not a finite number")
    return align_instances(times, path, instances, features_path).sum(axis=1)
