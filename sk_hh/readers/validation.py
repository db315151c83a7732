"""Checks that reject rows and columns that parse as numbers but would train a wrong model."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from sk_hh._text import format_names
from sk_hh.readers.cells import SAMPLE_ROWS, CellGrid
from sk_hh.readers.errors import (
    CUTOFF_ADVICE,
    IGNORE_ADVICE,
    SOLVED_ADVICE,
    TEXT_COLUMN_ADVICE,
    TableError,
)
from sk_hh.readers.statuses import is_failure_status
from sk_hh.readers.words import (
    FAILURE,
    INFINITY,
    NUMBER_LIKE,
    TIMEOUT,
    contains_pattern,
    is_failed_cost,
    is_missing,
    normalize_keyword,
)

type Statistic = Callable[[np.ndarray], Any]

SUMMARY_MESSAGE = "looks like a summary, not an instance; delete the row"
# Names are the only evidence in a short table, or for a constant column.
SUMMARY_ROW = re.compile(
    r"(#|n|no|num|number|%|grand|geo|geometric)?(of)?"
    r"(totals?|sum|mean|average|avg|median|solved|unsolved|timeouts|wins|par\d+)"
    r"(time|runtime|solved|instances)?(\(.*\))?:?"
)
ROW_INDEX = re.compile(r"index|level\d|unnamed:\d+")  # the names that pandas generates
METADATA_COLUMN = re.compile(
    rf"{ROW_INDEX.pattern}|.*seed|rep|repetition|run|trial|fold|row|no|#|(instance|job)?id"
    r"|cutoff|timeout|(time)?limit|status|solved|success|(exit|return)code"
)
#: Another measurement of a heuristic, such as greedy_memory. The group is the heuristic.
SECONDARY_MEASURE = re.compile(
    r"(.+?)[\W_]+(mem|memory|rss|nodes|conflicts|decisions|iterations|objective|std|stddev)"
    r"([\W_]+[kmg]i?b\W?)?",
    re.IGNORECASE,
)
TIME_UNIT = re.compile(r"(?<=[(\[])(ms|s|min|h)(?=[)\]]$)|(?<=_)(ms|s)$")
MAX_SUMMARY_ROWS = 8  # inspected at the end of a table
MIN_ROWS = 5  # with fewer, a numeric test matches by chance
MIN_SIGNAL_EXIT_CODE = 124  # timeout(1) exits with 124, and a shell with 128 + signal
AGGREGATES: tuple[Statistic, ...] = (np.sum, np.mean, np.median, np.min, np.max)


def check_trailing_names(grid: CellGrid, id_column: str) -> None:
    cells = grid.columns[id_column]
    for row in range(max(len(cells) - MAX_SUMMARY_ROWS, 0), len(cells)):
        if SUMMARY_ROW.fullmatch(normalize_keyword(name := str(cells[row].as_py()))):
            raise grid.create_error(row, id_column, f"{name!r} {SUMMARY_MESSAGE}")


def check_summary_rows(
    features: pd.DataFrame, costs: pd.DataFrame, cutoff: float | None, path: Path
) -> None:
    """Reject a first or trailing row that is an aggregate of the others, whatever its name."""
    values = np.hstack([costs, features])
    statistics: list[Statistic] = [
        *AGGREGATES,
        len,
        np.std,
        lambda column: column.std(ddof=1),
        lambda column: (column < (cutoff or np.inf)).sum(),
    ]
    trailing_rows = range(max(len(values) - MAX_SUMMARY_ROWS, MIN_ROWS), len(values))
    for row in (*trailing_rows, 0) if trailing_rows else ():
        if _is_aggregate(values[row], values[:row] if row else values[1:], statistics):
            raise TableError(f"{path}: {costs.index[row]!r} {SUMMARY_MESSAGE}")


def check_featureless_rows(features: pd.DataFrame, path: Path) -> None:
    """In a combined table, trailing rows without features are summaries of the costs."""
    is_blank = features.isna().to_numpy().all(axis=1)
    if (first := is_blank.argmax()) >= MIN_ROWS and is_blank[first:].all():
        advice = "or move it up if it is an instance with no features"
        raise TableError(f"{path}: {features.index[first]!r} {SUMMARY_MESSAGE}, {advice}")


def check_row_index_columns(table: pd.DataFrame, path: Path) -> None:
    for name in filter(lambda name: ROW_INDEX.fullmatch(normalize_keyword(name)), table.columns):
        if table[name].is_unique and (table[name] % 1 == 0).all():
            raise TableError(f"{path}: the column {name!r} numbers the rows; {IGNORE_ADVICE}")


def check_target_leakage(features: pd.DataFrame, costs: pd.DataFrame, path: Path) -> None:
    """Reject a feature that is a cost, or an aggregate of the costs."""
    cost_columns = costs.to_numpy()[:SAMPLE_ROWS].T
    for name, column in zip(features, features.to_numpy()[:SAMPLE_ROWS].T, strict=True):
        if name in costs.columns:
            finite = costs[name][np.isfinite(costs[name])]
            if finite.nunique() > 1 and finite.equals(features[name].reindex(finite.index)):
                raise TableError(
                    f"{path}: the feature {name!r} is that heuristic's cost, which leaks the "
                    "target; give a table that holds both features and costs only once"
                )
        elif (
            len(column) >= MIN_ROWS
            and (column > np.floor(column)).any()
            and _is_aggregate(column, cost_columns)
        ):
            cause = f"the feature {name!r} is an aggregate of the costs"
            raise TableError(f"{path}: {cause}; {IGNORE_ADVICE}")


def check_heuristic_columns(costs: pd.DataFrame, path: Path) -> None:
    """Reject metadata and mixed units in a wide table whose heuristics were not named."""
    advice = "name every heuristic with --heuristic (in Python, heuristics=)"
    columns = costs.to_numpy()[:SAMPLE_ROWS].T
    for index, name in enumerate(costs.columns):
        column, others = columns[index], np.delete(columns, index, axis=0)
        match = SECONDARY_MEASURE.fullmatch(name)
        is_secondary = match and sum(each.startswith(match[1]) for each in costs.columns) > 1
        if (
            is_secondary
            or METADATA_COLUMN.fullmatch(normalize_keyword(name))
            or (
                len(column) >= MIN_ROWS
                and (_is_counter_or_flag(column, others) or _is_aggregate(column, others))
            )
        ):
            cause = f"the column {name!r} does not look like a heuristic's costs"
            raise TableError(f"{path}: {cause}; {IGNORE_ADVICE}, or {advice}")
    if len({unit[0] for name in costs.columns if (unit := TIME_UNIT.search(name))}) > 1:
        cause = f"{format_names(costs.columns)} are not in one unit"
        raise TableError(f"{path}: {cause}; convert them or, if they are, {advice}")


def count_failure_words(grid: CellGrid, columns: Sequence[str]) -> dict[str, Counter[str]]:
    """Count, for each cost column, the words that are read as failed runs."""
    counts = {}
    for column in columns:
        texts, codes = grid.factorize(column)
        pairs = zip(texts, np.bincount(codes).tolist(), strict=True)
        counts[column] = Counter({text: count for text, count in pairs if is_failed_cost(text)})
    return counts


def check_text_columns(grid: CellGrid, failure_words: dict[str, Counter[str]]) -> None:
    """Reject a column of notes or names, which would be read as a heuristic that always fails.

    It has more distinct words than numbers, not counting the usual words for a failure and those
    that stand beside numbers in another column.
    """
    number_counts = {
        column: sum(map(bool, map(NUMBER_LIKE.match, grid.get_texts(column))))
        for column, words in failure_words.items()
        if words
    }
    for column, number_count in number_counts.items():
        others = (failure_words[c] for c, count in number_counts.items() if count and c != column)
        unexplained = failure_words[column].keys() - set().union(*others)
        words = [word for word in unexplained if not is_failure_status(word)]
        if len(words) > number_count:
            row = int(np.isin(texts := grid.get_texts(column), words).argmax())
            cause = f"{texts[row]!r} is not a number; {TEXT_COLUMN_ADVICE}"
            raise grid.create_error(row, column, cause)


def check_no_timeouts(grid: CellGrid, columns: Collection[str]) -> None:
    """Reject a timeout in a table whose cutoff is not known, since it has no cost."""
    for column in columns:
        texts, codes = grid.factorize(column)
        for code, text in enumerate(texts):
            if contains_pattern(text, TIMEOUT):
                cause = f"{text!r} is a timeout, {CUTOFF_ADVICE}"
                raise grid.create_error(int(np.argmax(codes == code)), column, cause)


def check_unread_column(grid: CellGrid, column: str, is_solved: np.ndarray) -> None:
    """Reject a column that `measure` excludes if it may mark some solved runs as failed."""
    counts = Counter(grid.get_texts(column)[is_solved])
    has_text = not all(map(NUMBER_LIKE.fullmatch, counts))
    if len(counts) > 1 and (has_text or _are_exit_codes(counts)):
        raise TableError(
            f"{grid.path}: the column {column!r} may say which runs failed; {SOLVED_ADVICE}, "
            f"or {IGNORE_ADVICE}"
        )


def check_flag_columns(grid: CellGrid, columns: Sequence[str], heuristics: Sequence[str]) -> None:
    """Reject a wide table's ``greedy_solved``, which would be dropped or become a feature."""
    prefix = re.compile(rf"({'|'.join(map(re.escape, heuristics))})[\W_]")
    for column in filter(prefix.match, set(columns).difference(heuristics)):
        counts = Counter(grid.get_texts(column))
        words = (c for c in counts if not (NUMBER_LIKE.fullmatch(c) or INFINITY.fullmatch(c)))
        has_flags = any(not (is_missing(word) or contains_pattern(word, FAILURE)) for word in words)
        if has_flags or _are_exit_codes(counts):
            raise TableError(
                f"{grid.path}: the column {column!r} may say which runs failed; replace "
                f"those runs' costs with 'failed', and {IGNORE_ADVICE}"
            )


def check_nonnegative(times: pd.DataFrame, path: Path) -> None:
    if (is_negative := (times.to_numpy() < 0).any(axis=1)).any():
        raise TableError(
            f"{path}: a negative time for {format_names(times.index[is_negative])}; "
            "write 'timeout' or 'failed' for a run that did not finish"
        )


def check_total_column(times: pd.DataFrame, path: Path) -> None:
    """Reject a total among the feature costs, since their columns are summed."""
    columns = times.to_numpy()[:SAMPLE_ROWS].T
    for index in (0, -1) if len(times) >= MIN_ROWS else ():
        if _is_aggregate(columns[index], np.delete(columns, index, axis=0), [np.sum]):
            name = times.columns[index]
            raise TableError(f"{path}: the column {name!r} is the others' sum; {IGNORE_ADVICE}")


def check_time_unit(times: pd.DataFrame, cutoff: float, path: Path) -> None:
    """Reject runtimes that spread far past the cutoff: timeouts are constant or close to it."""
    best = np.fmin.reduce(times.to_numpy(), axis=1)
    late = np.unique(best[np.isfinite(best) & (best > 2 * cutoff)])
    if len(late) > len(best) / 2 and late[-1] > 10 * cutoff:
        raise TableError(
            f"{path}: most instances' best runs are far past the cutoff of {cutoff:g}; give "
            "it in the table's unit, such as milliseconds, or write 'timeout' for those runs"
        )


def check_failure_penalty(costs: pd.DataFrame, path: Path) -> None:
    """Reject failures without a cutoff if the size of their penalty decides the single best."""
    failed, results = np.isinf(costs), costs[np.isfinite(costs)]
    best, worst = results.min(axis=None), results.max(axis=None)
    if failed.any(axis=None) and best >= 0:
        single_best = costs.mask(failed, 2 * worst - best).mean().idxmin()
        if single_best != costs.mask(failed, 10 * worst).mean().idxmin():
            raise TableError(f"{path}: {single_best!r} has a failed run, {CUTOFF_ADVICE}")


def _are_exit_codes(counts: Counter[str]) -> bool:
    """Return whether the counted cells are integers of which one dominates."""
    numbers = pd.to_numeric(list(counts), errors="coerce").astype(float)
    if len(counts) < 2 or not (np.isfinite(numbers) & (numbers == numbers.round())).all():
        return False
    in_usual_range = numbers.min() <= 1 or MIN_SIGNAL_EXIT_CODE <= numbers.max() < 256
    return max(counts.values()) >= max(counts.total() / 4, 2 if in_usual_range else MIN_ROWS + 1)


def _is_counter_or_flag(column: np.ndarray, others: np.ndarray) -> bool:
    """Return whether `column` holds integers of another kind than the `others` columns."""
    if not np.isfinite(column).all() or (column % 1).any():
        return False
    value_count, fractional_count = len(set(column)), (others > np.floor(others)).any(axis=1).sum()
    is_row_index = column[0] in (0, 1) and (np.diff(column) == 1).all()
    is_flag = value_count == 2 and 0 in column and (others > 1).any() and others.all(axis=1).any()
    return bool(is_row_index or is_flag or (value_count > 2 and fractional_count > 1))


def _is_aggregate(
    vector: np.ndarray, others: np.ndarray, statistics: Sequence[Statistic] = AGGREGATES
) -> bool:
    """Return whether `vector` is one statistic of `others` along axis 0, and no copy of a row."""
    indices = np.flatnonzero(np.isfinite(vector))
    if len(others) < 2 or len(indices) < 2:
        return False
    if len(vector) > len(others) and not np.ptp(vector[indices]):
        return False
    for index in indices:
        finite = others[:, index][np.isfinite(others[:, index])]
        if len(finite) == 0 or (len(finite) == 1 and vector[index] not in (finite[0], 1)):
            return False
        if len(finite) > 1:
            statistics = [each for each in statistics if _rounds_to(each(finite), vector[index])]
        if not statistics:
            return False
    return not np.isclose(others[:, indices], vector[indices], rtol=1e-2, atol=0).all(axis=1).any()


def _rounds_to(exact: float, value: float) -> bool:
    roundings = (round(float(exact), digits) for digits in (1, 2, 3))
    return abs(value - exact) <= 1e-3 * abs(exact) or value in roundings
