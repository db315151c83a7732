"""The table (extension) constraint: allowed or forbidden tuples."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.problem import MAX_FORMATTED_SCOPES, STAR, Formatter, Group, Integers
from csp_backend.modelling.terms import variable

#: With fewer scopes, a scan is faster than a sort.
_MIN_SORTED_SCOPES = 5


@dataclass(frozen=True, eq=False)
class Table(Group):
    """One constraint on each row of `scopes`, all allowing (or forbidding) the same `tuples`.

    Both are C-ordered matrices with a column for each position. Tuples may repeat, hold `STAR`,
    or lie outside the domains.
    """

    scopes: Integers
    tuples: Integers
    supports: bool = True

    def get_group_key(self) -> Hashable:
        return id(self.tuples), self.supports

    def merge_repeated_variables(self, scope: Sequence[int]) -> Table:
        """Return the table on `scope`, with the columns of each repeated variable merged."""
        merged: dict[int, Integers] = {}
        is_consistent = np.ones(len(self.tuples), bool)
        for index, column in zip(scope, self.tuples.T, strict=True):
            earlier = merged.get(index, column)
            is_consistent &= (earlier == column) | (earlier == STAR) | (column == STAR)
            merged[index] = np.where(earlier == STAR, column, earlier)
        tuples = np.column_stack(list(merged.values()))[is_consistent]
        return Table(np.array([list(merged)]), tuples, self.supports)

    @classmethod
    def find_violated(cls, constraints: Sequence[Table], assignment: Assignment) -> Table | None:
        by_arity = defaultdict(list)
        for table in constraints:
            by_arity[table.scopes.shape[1]].append(table)
        violations = (_find_violated_table(group, assignment.array) for group in by_arity.values())
        return next(filter(None, violations), None)

    def format_with(self, format_value: Formatter) -> str:
        scopes = self.scopes[:MAX_FORMATTED_SCOPES].tolist()
        texts = [format_value([*map(variable, scope)]) for scope in scopes]
        texts += ["..."] * (len(self.scopes) > len(scopes))
        kind = "allowed" if self.supports else "forbidden"
        return f"table({'; '.join(texts)}, {len(self.tuples)} {kind} tuples)"


def _find_violated_table(tables: list[Table], values: Integers) -> Table | None:
    """Return the first violated of `tables`, which have one arity, in one vectorised pass."""
    table_indices = np.arange(len(tables))
    rows = values[np.concatenate([table.scopes for table in tables])]
    if not len(rows):
        return None
    row_tables = table_indices.repeat([len(table.scopes) for table in tables])
    tuples = np.concatenate([table.tuples for table in tables])
    low, high = int(rows.min(initial=0)) - 1, int(rows.max(initial=0)) + 1
    radix = high - low + 1

    def encode_rows(keys: Integers, matrix: Integers) -> Integers:
        for column in matrix.T:
            keys = keys * radix + (column - low)
        return keys

    if (
        len(rows) < _MIN_SORTED_SCOPES
        or radix ** rows.shape[1] * len(tables) >= 2**62
        or STAR in tuples
    ):
        is_listed = np.concatenate(
            [_match_rows(values[table.scopes], table.tuples) for table in tables]
        )
    else:
        tuple_tables = table_indices.repeat([len(table.tuples) for table in tables])
        # `np.isin` hashes, which is many times slower on millions of tuples.
        tuple_keys, row_keys = (
            np.sort(encode_rows(tuple_tables, tuples.clip(low, high))),
            encode_rows(row_tables, rows),
        )
        is_listed = tuple_keys.searchsorted(row_keys, "right") > tuple_keys.searchsorted(row_keys)
    is_violated = is_listed != np.array([table.supports for table in tables])[row_tables]
    return tables[row_tables[is_violated.argmax()]] if is_violated.any() else None


def _match_rows(rows: Integers, tuples: Integers) -> NDArray[np.bool_]:
    """Return whether each row matches a tuple, by one scan for each distinct row."""
    row_keys = list(map(tuple, rows.tolist()))
    matches_by_row = {}
    for row in set(row_keys):
        matching = tuples
        for position, value in enumerate(row):
            column = matching[:, position]
            matching = matching[(column == value) | (column == STAR)]
        matches_by_row[row] = len(matching) > 0
    return np.array([matches_by_row[row] for row in row_keys], dtype=np.bool_)
