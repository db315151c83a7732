"""Decide which stored runs are those of a solver as it is now.

A run counts while the solver's fingerprint and every file that the run loaded are unchanged. A
declared version replaces both checks.
"""

from collections import defaultdict
from collections.abc import Sequence
from logging import Logger
from typing import Protocol

from hh_core.execution.dependencies import ABSENT, CREATED, MODIFIED, FileDigests, SearchPath
from hh_core.execution.fingerprints import (
    CODE,
    ENTRY,
    UNKNOWN,
    Fingerprint,
    combine_digests,
    describe_changes,
)
from hh_core.execution.runs import RunRequest, RunResult, Solver
from hh_core.execution.store import FileSet, RunStore
from hh_core.text import escape_control_characters

_VERSION_LENGTH = 16
_MAX_CHANGES_SHOWN = 3


class VersionedSolver(Solver, Protocol):
    #: Empty for a feature extractor.
    name: str
    #: Declared by the user, or None.
    version: str | None
    #: A part of the key that no declared version replaces.
    key_suffix: str

    def compute_fingerprint(self, *, format_2: bool = False) -> Fingerprint:
        """Return nothing if `name` identifies it. Format 2 also covered a command's data files."""

    def create_search_path(self) -> SearchPath: ...

    def list_possible_files(self) -> FileDigests:
        """Digest the files that a run may load, for runs that were stored without that record."""


class VersionTracker:
    """Stores one solver's runs under its key, and marks those whose files have changed."""

    def __init__(
        self, solver: VersionedSolver, store: RunStore, logger: Logger, *, is_persistent: bool
    ) -> None:
        self._solver, self._store, self._logger = solver, store, logger
        self._role = solver.name or "the feature extractor"
        is_observed = is_persistent and solver.version is None
        self._fingerprint = solver.compute_fingerprint() if is_observed else {}
        self._search_path = solver.create_search_path()
        self.key = self._format_key(self._fingerprint)
        if stored := store.get_fingerprint(self.key):
            self.key = stored[0]
        elif self._fingerprint:
            self._adopt_format_2_runs()
            store.add_fingerprint(self.key, self.key, self._fingerprint)
        if solver.version is not None:
            store.mark_stale(self.key, [])

    def report_changes(self, previous_key: str | None) -> None:
        """Say why the runs stored under `previous_key` do not count, if that is so."""
        if previous_key not in (None, self.key):
            changes, previous = [], self._store.get_fingerprint(previous_key or "")
            if previous and self._fingerprint:
                changes = describe_changes(previous[1], self._fingerprint)
            self._warn(changes, previous_key or "")
        elif any(digest.startswith(UNKNOWN) for digest in self._fingerprint.values()):
            self._logger.warning(
                "%s reads a value that does not pickle, so a change could not be noticed: its runs "
                "are never reused unless it declares a version",
                escape_control_characters(self._role),
            )

    def add_run(self, request: RunRequest, result: RunResult, *, is_remote: bool) -> None:
        """Store a run. Another machine's files are represented by this machine's copies."""
        files = self._name_files(result.files or {})
        if is_remote:
            files = {name: self._search_path.digest_current(name) for name in files}
        self._store.add_run(self.key, request, result._replace(files=files))

    def mark_stale_runs(self) -> bool:
        """Compare the recorded files with the current ones; return whether a run became stale."""
        if not self._fingerprint:
            return False
        file_sets = self._store.list_file_sets(self.key)
        names = {name for file_set in file_sets for name in file_set.files} - _find_outputs(
            file_sets
        )
        search_path = self._solver.create_search_path()
        current = {name: search_path.digest_current(name) for name in names}
        changes = {
            set_id: changed
            for set_id, files, *_ in file_sets
            if (
                changed := [name for name in files if current.get(name, files[name]) != files[name]]
            )
        }
        if self._store.mark_stale(self.key, changes):
            self._warn(list(changes.values())[-1], self.key)
            return True
        return False

    def record_final_state(self) -> None:
        """Accept the state that the runs themselves led to, such as a counter, as this version.

        The runs may be those of another solver that shares the variable.
        """
        if self._fingerprint:
            fingerprint = self._solver.compute_fingerprint()
            self._store.add_fingerprint(self._format_key(fingerprint), self.key, fingerprint)

    def _format_key(self, fingerprint: Fingerprint) -> str:
        version = self._solver.version
        if fingerprint:
            parts = [*(path, fingerprint[path]) for path in sorted(fingerprint)]
            version = combine_digests(parts)[:_VERSION_LENGTH]
        return self._solver.name + (
            "" if version is None else f"#{version}{self._solver.key_suffix}"
        )

    def _name_files(self, files: FileDigests) -> FileDigests:
        return {self._search_path.to_name(path): digest for path, digest in files.items()}

    def _warn(self, changes: list[str], previous_key: str) -> None:
        message = f"{self._role} has changed"
        if changes:
            hidden_count = len(changes) - _MAX_CHANGES_SHOWN
            rest = [f"{hidden_count} more"] * (hidden_count > 0)
            message += f" ({', '.join(changes[:_MAX_CHANGES_SHOWN] + rest)})"
        message += ": its earlier runs do not count"
        version = previous_key.rpartition("#")[2].removesuffix(self._solver.key_suffix)
        if changes and len(version) == _VERSION_LENGTH:
            message += f". If the change is harmless, declare the version {version!r} to keep them"
        self._logger.warning("%s", escape_control_characters(message))

    def _adopt_format_2_runs(self) -> None:
        """Format 2's key was a digest of the fingerprint, less the parts that runs had changed."""
        settings, name = self._store.get_settings(), self._solver.name
        stored_key = self._store.get_solver_keys().get(name) if name else settings and settings[2]
        if not stored_key or self._store.get_fingerprint(str(stored_key)):
            return
        fingerprint = self._solver.compute_fingerprint(format_2=True)
        outputs = self._store.get_format_2_outputs(f"{name}#{fingerprint[CODE]}")
        paths = [path for path in fingerprint if outputs.isdisjoint((path, path.split(ENTRY)[0]))]
        digest = combine_digests([*(path, fingerprint[path]) for path in sorted(paths)])
        if stored_key == f"{name}#{digest}":
            output_digests = {fingerprint.get(path) for path in outputs}
            files = self._name_files(self._solver.list_possible_files())
            files = {name: state for name, state in files.items() if state not in output_digests}
            self._store.adopt_runs(f"{name}#{digest}", self.key, files)


def _find_outputs(file_sets: Sequence[FileSet]) -> set[str]:
    """Find the files that the solver writes.

    It has created them, modifies them in every success, or modifies them in every run on some
    instance. One modification of an existing file could be an edit by the user, so it takes two.
    """
    all_states = defaultdict[str, list[str]](list)
    success_states = defaultdict[str, list[str]](list)
    instance_states = defaultdict[tuple[str, str], set[str]](set)  # by name and instance digest
    for _, files, has_success, instance_digests in file_sets:
        for name, state in files.items():
            all_states[name] += [state] * (state != ABSENT)
            success_states[name] += [state] * has_success
            for digest in instance_digests if has_success or state.startswith(MODIFIED) else ():
                instance_states[name, digest].add(state)
    outputs = {
        name
        for (name, _), states in instance_states.items()
        if len(states) > 1 and all(state.startswith(MODIFIED) for state in states)
    }
    for name, states in all_states.items():
        distinct = set(success_states[name] or states)
        is_always_modified = all(state.startswith(MODIFIED) for state in distinct)
        if states[:1] == [CREATED] or (
            is_always_modified and (len(distinct) > 1 or MODIFIED in distinct)
        ):
            outputs.add(name)
    return outputs
