"""The store of finished runs: any number for each solver and instance."""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from logging import Logger
from pathlib import Path
from typing import Any, NamedTuple

from hh_core.execution.database import STORE_FILE, open_for_writing, open_snapshot
from hh_core.execution.dependencies import FileDigests
from hh_core.execution.instances import InstanceRecord, merge_records
from hh_core.execution.runs import FAULTS, Clock, Instance, Limits, RunRequest, RunResult, RunStatus

#: The engine version of a user's own solvers, whose fingerprints show their changes.
NO_ENGINE = 0
_RESULT_COLUMNS = RunResult._fields[: RunResult._fields.index("files")]


class CostDefinition(NamedTuple):
    """What a run may consume, and what its cost is."""

    unit: str  # "seconds", "work" or "quality"
    limits: Limits
    maximize: bool = False
    feature_cutoff: float = math.inf


class StoreSettings(NamedTuple):
    """Those of the latest command that wrote to the store."""

    cost: CostDefinition
    engine: int  # runs count only for the engine version that made them
    feature_key: str


class StoredRun(NamedTuple):
    instance_digest: str
    solver_key: str
    memory_limit_mb: float
    seed: int | None
    parameters: dict[str, Any]
    result: RunResult


class FileSet(NamedTuple):
    """The state of the files that some runs of one solver loaded."""

    id: int
    files: FileDigests
    has_success: bool  # among the runs that were observed, which those of format 2 were not
    instance_digests: list[str]


class RunStore:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get_settings(self) -> StoreSettings | None:
        row = self._connection.execute(
            "SELECT unit, cutoff, memory_mb, clock, maximize, feature_cutoff, engine, feature_key"
            " FROM settings"
        ).fetchone()
        if row is None:
            return None
        unit, cutoff, memory_mb, clock, maximize, feature_cutoff, engine, feature_key = row
        limits = Limits(cutoff, memory_mb, Clock(clock))
        cost = CostDefinition(unit, limits, bool(maximize), feature_cutoff)
        return StoreSettings(cost, engine, feature_key)

    def list_instances(self) -> list[InstanceRecord]:
        query = "SELECT name, location, digest FROM instances ORDER BY name"
        return [InstanceRecord(*row) for row in self._connection.execute(query)]

    def get_solver_keys(self) -> dict[str, str]:
        return dict(self._connection.execute("SELECT name, key FROM solvers ORDER BY rowid"))

    def iterate_runs(self) -> Iterator[StoredRun]:
        """Yield the current engine's runs that are not stale, in the order of their completion."""
        rows = self._connection.execute(
            f"SELECT digest, solver, memory_limit_mb, seed, parameters, {','.join(_RESULT_COLUMNS)}"
            " FROM runs JOIN settings USING (engine) WHERE NOT is_stale ORDER BY runs.rowid"
        )
        for digest, key, memory_limit_mb, seed, parameters, status, *fields in rows:
            result = RunResult(RunStatus(status), *fields)
            if result.features is not None:
                result = result._replace(features=json.loads(str(result.features)))
            yield StoredRun(
                digest, key, memory_limit_mb, seed, json.loads(parameters or "{}"), result
            )

    def register(
        self, instances: Sequence[Instance], solver_keys: Mapping[str, str], settings: StoreSettings
    ) -> list[str]:
        """Record what a command is about to run, and return the changed instances' names."""
        (unit, limits, maximize, feature_cutoff), engine, feature_key = settings
        previous = self.get_settings()
        with self._connection as connection:
            if previous and previous.engine != engine:
                connection.execute("DELETE FROM instances WHERE location IS NULL")
            # A model must not choose a solver that has left the portfolio.
            if engine == NO_ENGINE or (previous and previous.engine != engine):
                connection.execute("DELETE FROM solvers")
            connection.execute("DELETE FROM settings")
            connection.execute(
                "INSERT INTO settings (unit, cutoff, memory_mb, clock, maximize, feature_cutoff,"
                " engine, feature_key) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (unit, *limits, maximize, feature_cutoff, engine, feature_key),
            )
            records, changed_names = merge_records(self.list_instances(), instances)
            connection.execute("DELETE FROM instances")
            connection.executemany("INSERT OR REPLACE INTO instances VALUES (?, ?, ?)", records)
            connection.executemany(
                "INSERT INTO solvers VALUES (?, ?)"
                " ON CONFLICT (name) DO UPDATE SET key = excluded.key",
                solver_keys.items(),
            )
        return changed_names

    def add_run(self, solver_key: str, request: RunRequest, result: RunResult) -> None:
        features = None if result.features is None else json.dumps(result.features)
        parameters = (
            json.dumps(dict(request.parameters), default=repr) if request.parameters else None
        )
        identity = request.instance.digest, solver_key, request.limits.memory_mb, request.seed
        values = result._replace(features=features)[: len(_RESULT_COLUMNS)]  # type: ignore[arg-type]
        with self._connection as connection:
            connection.execute(
                "INSERT INTO runs (engine, digest, solver, memory_limit_mb, seed, parameters,"
                f" file_set, {','.join(_RESULT_COLUMNS)})"
                f" SELECT engine, ?, ?, ?, ?, ?, ?{', ?' * len(values)} FROM settings",
                (*identity, parameters, self._add_file_set(result.files or {}), *values),
            )

    def delete_faults(self, instance_digests: Iterable[str]) -> None:
        """Delete these instances' crashes, memory-outs and wrong answers."""
        with self._connection as connection:
            connection.execute(
                "DELETE FROM runs WHERE status IN (?, ?, ?) AND parameters IS NULL"
                " AND digest IN (SELECT value FROM json_each(?))",
                (*FAULTS, json.dumps(list(instance_digests))),
            )

    def get_document(self, name: str) -> Any:
        """Return the JSON document that a policy stored under `name`, or None."""
        query = "SELECT content FROM documents WHERE name = ?"
        row = self._connection.execute(query, [name]).fetchone()
        return row and json.loads(row[0])

    def set_document(self, name: str, content: Any) -> None:
        with self._connection as connection:
            connection.execute(
                "REPLACE INTO documents VALUES (?, ?)", (name, json.dumps(content, default=repr))
            )

    def get_fingerprint(self, key: str) -> tuple[str, dict[str, str]] | None:
        """Return the key under which the runs of `key` are stored, and its fingerprint."""
        query = "SELECT canonical_key, fingerprint FROM fingerprints WHERE key = ?"
        row = self._connection.execute(query, [key]).fetchone()
        return row and (row[0], json.loads(row[1]))

    def add_fingerprint(self, key: str, canonical_key: str, fingerprint: dict[str, str]) -> None:
        with self._connection as connection:
            row = key, canonical_key, json.dumps(fingerprint)
            connection.execute("INSERT OR IGNORE INTO fingerprints VALUES (?, ?, ?)", row)

    def list_file_sets(self, solver_key: str) -> list[FileSet]:
        rows = self._connection.execute(
            "SELECT id, files, max(status = 'ok' AND cpu_seconds IS NOT NULL),"
            " json_group_array(digest) FROM runs JOIN file_sets ON id = file_set"
            " WHERE solver = ? GROUP BY id ORDER BY min(runs.rowid)",
            [solver_key],
        )
        return [
            FileSet(set_id, json.loads(files), has_success, json.loads(digests))
            for set_id, files, has_success, digests in rows
        ]

    def mark_stale(self, solver_key: str, file_set_ids: Iterable[int]) -> int:
        """Mark exactly the runs with these file sets as stale. Return how many are newly so."""
        is_listed = "file_set IN (SELECT value FROM json_each(?))"
        values = solver_key, json.dumps(list(file_set_ids))
        with self._connection as connection:
            update = "UPDATE runs SET is_stale = {} WHERE solver = ? AND {} " + is_listed
            connection.execute(update.format(0, "is_stale AND NOT"), values)
            return connection.execute(update.format(1, "NOT is_stale AND"), values).rowcount

    def get_format_2_outputs(self, owner: str) -> set[str]:
        query = "SELECT part FROM format_2_outputs WHERE owner = ?"
        return {part for (part,) in self._connection.execute(query, [owner])}

    def adopt_runs(self, old_key: str, new_key: str, files: FileDigests) -> None:
        """Move runs of an earlier format, which recorded no files, to a key of this one."""
        with self._connection as connection:
            connection.execute(
                "UPDATE runs SET solver = ?, file_set = ? WHERE solver = ?",
                (new_key, self._add_file_set(files), old_key),
            )
            for table, column in (("solvers", "key"), ("settings", "feature_key")):
                update = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                connection.execute(update, (new_key, old_key))

    def copy_to(self, directory: Path) -> None:
        with closing(sqlite3.connect(directory / STORE_FILE)) as copy:
            self._connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def _add_file_set(self, files: FileDigests) -> int:
        text = [json.dumps(files, sort_keys=True)]
        self._connection.execute("INSERT OR IGNORE INTO file_sets (files) VALUES (?)", text)
        return self._connection.execute(
            "SELECT id FROM file_sets WHERE files = ?", text
        ).fetchone()[0]


@contextmanager
def open_store(directory: Path | None, logger: Logger) -> Iterator[RunStore]:
    """Open the store of `directory` for writing, or a store in memory."""
    message = "%s is in use by another command: waiting for it to end"
    with open_for_writing(directory, lambda: logger.warning(message, directory)) as connection:
        yield RunStore(connection)


@contextmanager
def read_store(directory: Path) -> Iterator[RunStore]:
    if not (directory / STORE_FILE).is_file():
        raise ValueError(f"{directory} is not a run directory: it has no {STORE_FILE}")
    with open_snapshot(directory) as connection:
        yield RunStore(connection)
