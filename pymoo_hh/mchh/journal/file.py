"""A journal's file, in JSON Lines: a header, then one evaluation per line."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from pymoo.core.individual import Individual
from pymoo.core.problem import Problem

from hh_core.execution.dependencies import (
    MODIFIED,
    FileRecorder,
    create_module_search_path,
    digest_loaded_modules,
)
from hh_core.io.atomic import open_atomic
from hh_core.text import escape_control_characters
from pymoo_hh.mchh.individuals import JOURNAL_PATH
from pymoo_hh.mchh.journal.migration import rename_operator
from pymoo_hh.mchh.journal.records import (
    Record,
    decode_individual,
    describe_problem,
    encode_individual,
    to_json_line,
)
lazy from hh_core.io.locks import hold_lock
lazy from pymoo_hh.mchh.journal.changes import find_changes, fingerprint_problem

FORMAT, VERSION = "pymoo_hh journal", 2
MAX_LISTED_CHANGES = 10
_lock_holders: WeakValueDictionary[Path, Journal] = WeakValueDictionary()


class Journal:
    """The evaluations of one problem in a file, which one run at a time may write.

    Attributes
    ----------
    is_running : bool
        Whether `minimize` is using it. Otherwise a new journal of this process can take its lock,
        because a run under ask and tell may have been abandoned.
    """

    def __init__(self, path: str | os.PathLike, problem: Problem, version: str | None) -> None:
        self.path = Path(path).expanduser().absolute()  # a simulator may change directory
        self._problem, self._problem_version, self.is_running = problem, version, False
        self._lock: ExitStack | None = None
        self._recorder: FileRecorder | None = None
        self._size: int | None = None  # after this object's last write
        self._seen_files: dict[str, str] = {}  # digests, by path
        self._unwritten_files: dict[str, str] = {}  # digests, by portable name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_recorder": None, "is_running": False}

    def open(
        self, seed: int | None, operator_names: Collection[str] = ()
    ) -> tuple[int | None, list[Individual]]:
        """Lock the file, and create, check or migrate it. Return its seed and its evaluations."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.acquire_lock()
        try:
            return self._load_file(seed, operator_names)
        except BaseException:
            self.release_lock()
            raise

    def acquire_lock(self) -> None:
        if self._lock is not None:
            return
        if (holder := _lock_holders.get(self.path.resolve())) and not holder.is_running:
            holder.release_lock()
        lock = ExitStack()
        lock.enter_context(hold_lock(self.path, self._refuse_second_run))
        if self._size not in (None, self.path.stat().st_size if self.path.exists() else 0):
            lock.close()
            raise RuntimeError(
                f"another run has changed {self.path} since this algorithm wrote it: "
                "continue with a new MCHH(journal=...), which reads all of its evaluations"
            )
        self._lock, _lock_holders[self.path.resolve()] = lock, self

    def release_lock(self) -> None:
        if self._lock is not None:
            self._lock.close()
        self._lock, self.is_running = None, False

    def close(self) -> None:
        """Record the state that this run's evaluations left the problem in, and unlock the file."""
        try:
            if self._lock is not None and self._problem_version is None:
                first_line, _, other_lines = self.path.read_bytes().partition(b"\n")
                header, fingerprint = json.loads(first_line), fingerprint_problem(self._problem)
                if fingerprint not in header["fingerprints"]:
                    header["fingerprints"][1:] = [fingerprint]
                    self._replace_content(to_json_line(header) + other_lines)
        finally:
            self.release_lock()

    @contextmanager
    def record_dependencies(self) -> Iterator[None]:
        """Observe the modules and files that the block loads, for the next line."""
        self._recorder = self._recorder or FileRecorder()
        with self._recorder.record() as digests:
            yield
        self.add_dependencies(digests)

    def add_dependencies(self, digests: Mapping[str, str]) -> None:
        # A file that changed during the evaluation that read it is the simulator's output.
        if new := {
            item
            for item in digests.items() - self._seen_files.items()
            if not item[1].startswith(MODIFIED)
        }:
            search_path = create_module_search_path(in_process=False)
            self._seen_files.update(new)
            self._unwritten_files |= {search_path.to_name(path): each for path, each in sorted(new)}

    def append(self, individuals: Iterable[Individual]) -> None:
        """Write the evaluations that the file lacks, and wait until they are on the disk."""
        new = [each for each in individuals if each.data.get(JOURNAL_PATH) != str(self.path)]
        if not new:
            return
        self.acquire_lock()
        records = [encode_individual(each, self._problem) for each in new]
        records[0] |= {"files": self._unwritten_files} if self._unwritten_files else {}
        with self.path.open("ab") as file:
            file.write(b"".join(map(to_json_line, records)))
            file.flush()
            os.fsync(file.fileno())
            self._size, self._unwritten_files = file.tell(), {}
        for individual in new:
            individual.data[JOURNAL_PATH] = str(self.path)

    def _load_file(
        self, seed: int | None, operator_names: Collection[str]
    ) -> tuple[int | None, list[Individual]]:
        content = self.path.read_bytes() if self.path.exists() else b""
        fingerprints = [fingerprint_problem(self._problem)]
        header, records, individuals = self._parse_content(content)
        if records:
            self._check_problem(header, records, fingerprints[0])
        self.add_dependencies(digest_loaded_modules())  # also for a run under ask and tell
        if header.get("version") == 1:
            for record, individual in zip(records, individuals, strict=True):
                if isinstance(name := record.get("operator"), str):
                    name = rename_operator(name, operator_names)
                    record["operator"] = individual.data["operator"] = name
        if records and header["version"] == VERSION and self._problem_version is None:
            fingerprints = header["fingerprints"]
        elif records:  # the current problem and modules become the reference for later checks
            for record in records:
                record.pop("files", None)
            records[0]["files"] = self._unwritten_files
        header = {
            "format": FORMAT,
            "version": VERSION,
            "seed": header.get("seed", seed),
            "problem": describe_problem(self._problem),
            "problem_version": self._problem_version or header.get("problem_version"),
            "fingerprints": fingerprints,
        }
        self._size = len(content)
        if (new_content := b"".join(map(to_json_line, [header, *records]))) != content:
            self._replace_content(new_content)
        return header["seed"], individuals

    def _parse_content(self, content: bytes) -> tuple[Record, list[Record], list[Individual]]:
        """Return the header, and the evaluations in two forms. Omit a truncated last line."""
        if not content.strip():
            return {}, [], []
        first_line, *lines = content.rstrip().splitlines()
        header, records, individuals = self._parse_header(first_line), [], []
        for number, line in enumerate(lines, 2):
            if not line.strip() or (number == len(lines) + 1 and _is_truncated(line)):
                continue
            try:
                records.append(json.loads(line))
                individuals.append(decode_individual(records[-1], self._problem))
                dict(records[-1].get("files", {}))
            except (ValueError, TypeError, LookupError, RecursionError) as error:
                raise ValueError(
                    f"line {number} of {self.path} is not an evaluation of this problem "
                    f"({error!r}): correct or delete that line"
                ) from error
            individuals[-1].data[JOURNAL_PATH] = str(self.path)
        return header, records, individuals

    def _parse_header(self, line: bytes) -> Record:
        try:
            header = json.loads(line)
        except ValueError, RecursionError:
            header = None
        if not (isinstance(header, dict) and header.get("format") == FORMAT):
            raise ValueError(f"{self.path} is not a journal of MCHH: choose another file")
        if header.get("version") not in (1, VERSION):
            raise ValueError(
                f"{self.path} is a journal of version {header.get('version')!r}, and this release "
                f"reads versions 1 to {VERSION}: upgrade hyperheuristics"
            )
        is_complete = header["version"] == 1 or header.get("fingerprints")
        if not (is_complete and isinstance(header.get("problem"), dict)):
            raise ValueError(f"line 1 of {self.path} lacks its problem or its fingerprints")
        for key, expected in describe_problem(self._problem).items():
            if (stored := header["problem"].get(key)) != expected:
                self._refuse_problem(f"it has {key} {stored}, not {expected}. Choose another file")
        return header

    def _check_problem(self, header: Record, records: list[Record], fingerprint: dict) -> None:
        declared, stored = self._problem_version, header.get("problem_version")
        if declared is not None and stored not in (None, declared):
            self._refuse_problem(
                f"it has problem_version {stored!r}, not {declared!r}. Choose another file"
            )
        if declared is None and (
            changes := find_changes(header, records, self._problem, fingerprint)
        ):
            changes[MAX_LISTED_CHANGES:] = ["..."] * (len(changes) > MAX_LISTED_CHANGES)
            self._refuse_problem(
                f"these have changed: {', '.join(changes)}. Choose another file or, if the "
                f"change affects no value, pass MCHH(problem_version={stored or '1'!r})"
            )

    def _replace_content(self, content: bytes) -> None:
        with open_atomic(self.path) as file:
            file.write(content)
        self._size = len(content)

    def _refuse_problem(self, reason: str) -> NoReturn:
        reason = escape_control_characters(reason)
        raise ValueError(f"{self.path} is the journal of another problem: {reason}")

    def _refuse_second_run(self) -> NoReturn:
        raise RuntimeError(
            f"{self.path} is in use by another run: wait for it to end, or choose another file"
        )


def _is_truncated(line: bytes) -> bool:
    """Return whether `line` holds less than one complete JSON value."""
    try:
        json.JSONDecoder().raw_decode(line.decode().lstrip())
    except ValueError:
        return True
    return False
