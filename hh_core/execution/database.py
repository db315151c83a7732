"""Open the SQLite file of a run directory, and migrate it to the current format."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

lazy from hh_core.io.locks import hold_lock

FORMAT_VERSION = 3
STORE_FILE = "runs.sqlite"

# Script i leads from format i to format i + 1. A new store goes through all of them.
_MIGRATIONS = (
    """
    CREATE TABLE settings (unit TEXT, cutoff REAL, engine INTEGER);
    CREATE TABLE instances (name TEXT PRIMARY KEY, location TEXT, digest TEXT);
    CREATE TABLE strategies (name TEXT PRIMARY KEY, key TEXT);
    CREATE TABLE features (
        engine INTEGER, digest TEXT, features TEXT, seconds REAL, PRIMARY KEY (engine, digest)
    );
    CREATE TABLE runs (
        engine INTEGER, digest TEXT, strategy TEXT, status TEXT, seconds REAL, work INTEGER
    );
    """,
    """
    ALTER TABLE settings ADD memory_mb REAL DEFAULT 9e999;
    ALTER TABLE settings ADD maximize INTEGER DEFAULT 0;
    ALTER TABLE settings ADD describer TEXT DEFAULT '';
    ALTER TABLE strategies RENAME TO solvers;
    CREATE TABLE outputs (owner TEXT, part TEXT, PRIMARY KEY (owner, part));
    CREATE TABLE descriptions (
        engine INTEGER, describer TEXT, digest TEXT, features TEXT, seconds REAL, status TEXT,
        message TEXT, PRIMARY KEY (engine, describer, digest)
    );
    INSERT INTO descriptions SELECT engine, '', digest, features, seconds, 'ok', '' FROM features;
    DROP TABLE features;
    ALTER TABLE runs RENAME strategy TO solver;
    ALTER TABLE runs ADD verdict TEXT;
    ALTER TABLE runs ADD checked INTEGER DEFAULT 0;
    ALTER TABLE runs ADD quality REAL;
    ALTER TABLE runs ADD memory_mb REAL DEFAULT 9e999;
    ALTER TABLE runs ADD message TEXT DEFAULT '';
    UPDATE runs SET status = 'ok', verdict = status, checked = (status = 'sat')
        WHERE status != 'unknown';
    UPDATE runs SET status = 'timeout' WHERE status = 'unknown';
    """,
    """
    ALTER TABLE settings RENAME describer TO feature_key;
    ALTER TABLE settings ADD clock TEXT;
    ALTER TABLE settings ADD feature_cutoff REAL DEFAULT 9e999;
    UPDATE settings SET clock = iif(unit = 'work', 'work', iif(engine = 0, 'wall', 'cpu'));
    ALTER TABLE outputs RENAME TO format_2_outputs;
    CREATE TABLE fingerprints (key TEXT PRIMARY KEY, canonical_key TEXT, fingerprint TEXT);
    CREATE TABLE file_sets (id INTEGER PRIMARY KEY, files TEXT UNIQUE);
    CREATE TABLE documents (name TEXT PRIMARY KEY, content TEXT);
    ALTER TABLE runs RENAME seconds TO wall_seconds;
    ALTER TABLE runs RENAME checked TO is_verified;
    ALTER TABLE runs RENAME memory_mb TO memory_limit_mb;
    ALTER TABLE runs ADD cpu_seconds REAL;
    ALTER TABLE runs ADD peak_memory_mb REAL;
    ALTER TABLE runs ADD is_metered INTEGER DEFAULT 0;
    ALTER TABLE runs ADD answer_kind TEXT;
    ALTER TABLE runs ADD features TEXT;
    ALTER TABLE runs ADD seed INTEGER;
    ALTER TABLE runs ADD parameters TEXT;
    ALTER TABLE runs ADD file_set INTEGER;
    ALTER TABLE runs ADD is_stale INTEGER DEFAULT 0;
    INSERT INTO runs (engine, digest, solver, status, wall_seconds, work, message, features)
        SELECT engine, digest, describer, status, seconds, 0, message, features FROM descriptions;
    DROP TABLE descriptions;
    UPDATE runs SET cpu_seconds = wall_seconds, wall_seconds = NULL WHERE engine != 0;
    UPDATE runs SET is_metered = 1, wall_seconds = NULL WHERE engine = 0 AND work > 0;
    """,
)


@contextmanager
def open_for_writing(
    directory: Path | None, on_contention: Callable[[], object]
) -> Iterator[sqlite3.Connection]:
    """Open the store of `directory`, or one in memory. A second writer waits for the first."""
    path = directory / STORE_FILE if directory else ":memory:"
    with ExitStack() as stack:
        if directory:
            stack.enter_context(hold_lock(directory / STORE_FILE, on_contention))
        stack.enter_context(_name_file_in_errors(path))
        connection = stack.enter_context(closing(sqlite3.connect(path)))
        version = _check_database(connection, path)
        # With a write-ahead log a commit is cheap, readers do not block, and a kill is safe.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        _migrate(connection, version)
        try:
            yield connection
        finally:
            with suppress(sqlite3.Error):  # a reader still has it open, or the disk is full
                connection.execute("PRAGMA journal_mode = DELETE")  # a single file at rest


@contextmanager
def open_snapshot(directory: Path) -> Iterator[sqlite3.Connection]:
    """Open a copy in memory of a store, which may be live, read-only or of an older format."""
    path = source_path = directory / STORE_FILE
    with _name_file_in_errors(path), closing(sqlite3.connect(":memory:")) as snapshot:
        with ExitStack() as stack:
            log_path = Path(f"{path}-wal")
            if log_path.exists() and log_path.stat().st_size and not Path(f"{path}-shm").exists():
                # The writer was killed, and SQLite would have to create the log's index here.
                scratch = stack.enter_context(tempfile.TemporaryDirectory())
                source_path = shutil.copyfile(path, Path(scratch, STORE_FILE))
                shutil.copyfile(log_path, f"{source_path}-wal")
            uri = f"{source_path.absolute().as_uri()}?mode=ro"
            source = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
            _check_database(source, path)
            source.backup(snapshot)
        _migrate(snapshot, snapshot.execute("PRAGMA user_version").fetchone()[0])
        yield snapshot


def _check_database(connection: sqlite3.Connection, path: Path | str) -> int:
    """Return the format version, and refuse a damaged, foreign or newer file."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}: it needs a later release")
    if version < 1 and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise ValueError(f"{path} is another program's database")
    if (report := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise ValueError(f"{path} is damaged: {report.splitlines()[-1]}")
    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    if isinstance(path, Path) and path.stat().st_size % page_size:
        raise ValueError(f"{path} is damaged: it ends in the middle of a page")
    return max(version, 0)


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    if version < FORMAT_VERSION:
        scripts = "".join(_MIGRATIONS[version:])
        connection.executescript(f"BEGIN; {scripts} PRAGMA user_version = {FORMAT_VERSION}; COMMIT")


@contextmanager
def _name_file_in_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise OSError(f"{path}: {error}") from error
