"""One labelling: find the missing runs, make them, and store each result as it arrives."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from logging import Logger
from pathlib import Path

from hh_core.execution.dependencies import TIMESTAMP_RESOLUTION_NS
from hh_core.execution.executors import Executor, create_executor
from hh_core.execution.instances import separate_duplicates
from hh_core.execution.loop import iterate_runs
from hh_core.execution.runs import (
    FAULTS,
    Clock,
    Instance,
    Limits,
    RunRequest,
    RunResult,
    RunStatus,
    summarize_failure,
)
from hh_core.execution.store import NO_ENGINE, CostDefinition, RunStore, StoreSettings, open_store
from hh_core.execution.versions import VersionedSolver, VersionTracker
from hh_core.labelling.costs import Observations
from hh_core.labelling.directory import create_directory, write_metadata, write_tables
from hh_core.labelling.policies import ExhaustivePolicy, FrugalPolicy
from hh_core.labelling.tables import FEATURES_ROLE, Labels, build_labels
from hh_core.progress import show_progress
from hh_core.text import escape_control_characters

DEFAULT_COST = CostDefinition("seconds", Limits(20.0, clock=Clock.CPU))
#: A pass is repeated if a solver's files changed during it.
MAX_PASSES = 3
EXPORT_INTERVAL_SECONDS = 60


@dataclass
class LabellingSession:
    """The arguments of one labelling.

    With no `cost`, the directory's last one holds. With a `frugal_seed`, adaptive capping chooses
    the runs. `retry` repeats the stored faults.
    """

    solvers: Sequence[VersionedSolver]
    extractor: VersionedSolver
    engine: int
    logger: Logger
    cost: CostDefinition | None
    n_jobs: int | None
    scheduler: str | None
    progress: bool
    frugal_seed: int | None = None
    retry: bool = False

    def label_instances(
        self,
        instances: Sequence[Instance],
        read_errors: Mapping[str, str],
        output_directory: str | os.PathLike[str] | None,
    ) -> Labels:
        """Make the runs that the directory lacks, and return the rows of `instances`."""
        report_read_errors(instances, read_errors, self.logger)
        self._errors: dict[str, list[str]] = {}  # by instance digest, of runs that are not stored
        self._reported_digests: set[str] = set()
        self._directory = None if output_directory is None else Path(output_directory)
        with (
            closing(self._create_executor()) as executor,
            open_store(self._directory and create_directory(self._directory), self.logger) as store,
        ):
            if self.engine == NO_ENGINE:  # a program may depend on a file's name or its neighbours
                instances = separate_duplicates(store.list_instances(), instances)
            self._store = store
            self._register(instances)
            self._run_passes(instances, executor)
            digests = {instance.name: instance.digest for instance in instances}
            labels = build_labels(store, digests, self._get_solver_keys())

        for name, digest in digests.items():
            stored = [labels.problems[name]] if name in labels.problems else []
            if stored and digest not in self._reported_digests:
                self._warn(f"{name}: {stored[0]}")
            if messages := stored + self._errors.get(digest, []):
                labels.problems[name] = "; ".join(messages)
        labels.problems.update(read_errors)
        return labels

    def _create_executor(self) -> Executor:
        return create_executor(self.n_jobs, self.scheduler, self.logger)

    def _get_solver_keys(self) -> dict[str, str]:
        return {solver.name: self._trackers[solver].key for solver in self.solvers}

    def _register(self, instances: Sequence[Instance]) -> None:
        """Report what has changed since the last labelling, and record this one."""
        store, is_persistent = self._store, self._directory is not None
        check_directory_kind(store, self.engine, self._directory)
        self._trackers = {
            solver: VersionTracker(solver, store, self.logger, is_persistent=is_persistent)
            for solver in (self.extractor, *self.solvers)
        }
        previous, previous_keys = store.get_settings(), store.get_solver_keys()
        cost = self.cost or (previous.cost if previous else DEFAULT_COST)
        self._settings = StoreSettings(cost, self.engine, self._trackers[self.extractor].key)
        if previous:
            self._report_settings(previous)
            previous_keys[self.extractor.name] = previous.feature_key
            previous_keys = previous_keys if previous.engine == self.engine else {}
        for name in store.register(instances, self._get_solver_keys(), self._settings):
            self._warn(f"{name} has changed: its earlier runs do not count")
        for solver, tracker in self._trackers.items():
            tracker.report_changes(previous_keys.pop(solver.name, None))
        for name in sorted(previous_keys.keys() - store.get_solver_keys().keys()):
            self._warn(f"{name} has left the portfolio and the tables; its runs are kept")
        if self.retry:
            store.delete_faults(instance.digest for instance in instances)
        if self._directory:
            with self._tolerate_locked_files():
                write_metadata(self._settings, self._directory, is_running=True)

    def _report_settings(self, previous: StoreSettings) -> None:
        if previous.engine != self.engine and self._directory:
            archive = self._directory / f"engine-{previous.engine}"
            write_tables(self._store, archive, is_running=False)
            self._store.copy_to(archive)
            self._warn(
                f"the runs of engine {previous.engine} do not count for engine {self.engine}; "
                f"they are kept in {archive}"
            )
        before, after = map(_describe_cost, (previous.cost, self._settings.cost))
        if before != after:
            self._warn(f"the limit changes from {before} to {after}")

    def _run_passes(self, instances: Sequence[Instance], executor: Executor) -> None:
        if self._directory:  # a file written just before must not look like a run's output
            time.sleep(TIMESTAMP_RESOLUTION_NS / 1e9)
        try:
            self._mark_stale_runs()
            has_stale_runs = self._run_pass(instances, executor)
            for _ in range(MAX_PASSES - 1):
                if has_stale_runs:
                    executor.close()  # its workers may hold the earlier modules
                    with closing(self._create_executor()) as executor:
                        has_stale_runs = self._run_pass(instances, executor)
            if has_stale_runs:
                self._warn("files keep changing, so runs are missing: declare a version")
        finally:
            executor.close()  # no solver keeps running during the export
            self._mark_stale_runs()
            for tracker in self._trackers.values():
                tracker.record_final_state()
            omitted_count = self._export_tables(is_running=False)
        if omitted_count > len(self._errors):
            self._warn(f"{omitted_count} instances are out of the tables until labelled again")

    def _run_pass(self, instances: Sequence[Instance], executor: Executor) -> bool:
        """Make the missing runs, and return whether any run has become stale meanwhile."""
        cost, _, feature_key = self._settings
        observations = Observations(self._store.iterate_runs(), cost, feature_key)
        solvers = {self._trackers[solver].key: solver for solver in self.solvers}
        arguments = solvers, self.extractor, instances, observations, cost
        seed = self.frugal_seed
        policy = ExhaustivePolicy(*arguments) if seed is None else FrugalPolicy(*arguments, seed)
        total, export_time, has_stale_runs = policy.count_total(), time.monotonic(), False
        with (
            show_progress("Labelling", total, is_enabled=self.progress) as update_progress,
            closing(iterate_runs(policy, executor, self.logger)) as runs,
        ):
            for request, result in runs:
                self._save_result(request, result)
                update_progress(completed=policy.completed_count)
                if time.monotonic() > export_time + EXPORT_INTERVAL_SECONDS:
                    has_stale_runs |= self._mark_stale_runs()
                    self._export_tables(is_running=True)
                    export_time = time.monotonic()
        return self._mark_stale_runs() or has_stale_runs

    def _mark_stale_runs(self) -> bool:
        return sum(tracker.mark_stale_runs() for tracker in self._trackers.values()) > 0

    def _save_result(self, request: RunRequest, result: RunResult) -> None:
        solver: VersionedSolver = request.solver  # type: ignore[assignment]
        name, digest = request.instance.name, request.instance.digest
        if result.status == RunStatus.ERROR:
            message = result.message.removeprefix(name).lstrip(":, ")
            message = f"{solver.name}: {message}" if solver.name else message
            self._errors.setdefault(digest, []).append(message)
            self._warn(f"{name}: {message}")
            return
        is_capped = solver.name and request.limits.cutoff < self._settings.cost.limits.cutoff
        if result.status == RunStatus.TIMEOUT and is_capped:
            result = result._replace(status=RunStatus.CAPPED)
        self._trackers[solver].add_run(request, result, is_remote=self.scheduler is not None)
        if result.status in FAULTS:
            self._reported_digests.add(digest)
            self._warn(f"{name}: {summarize_failure(solver.name or FEATURES_ROLE, result.message)}")

    def _export_tables(self, *, is_running: bool) -> int:
        if self._directory:
            with self._tolerate_locked_files():
                return write_tables(self._store, self._directory, is_running=is_running)
        return 0

    @contextmanager
    def _tolerate_locked_files(self) -> Iterator[None]:
        """On Windows a file that another program has open cannot be replaced."""
        try:
            yield
        except PermissionError as error:
            self._warn(
                f"{error.filename} cannot be replaced, and may be open in another program; "
                "every run is still stored"
            )

    def _warn(self, message: str) -> None:
        self.logger.warning("%s", escape_control_characters(message))


def report_read_errors(
    instances: Sequence[Instance], read_errors: Mapping[str, str], logger: Logger
) -> None:
    """Log the instances that cannot be read, or raise if no other is left."""
    messages = [escape_control_characters(f"{name}: {text}") for name, text in read_errors.items()]
    if not instances:
        raise ValueError("; ".join(["there is no instance to label", *messages]))
    for message in messages:
        logger.warning("%s", message)


def check_directory_kind(store: RunStore, engine: int, directory: Path | None) -> None:
    previous = store.get_settings()
    if previous and (previous.engine == NO_ENGINE) != (engine == NO_ENGINE):
        owner = "csp_backend's strategies" if previous.engine else "a portfolio"
        raise ValueError(f"{directory} holds the runs of {owner}: choose another directory")


def _describe_cost(cost: CostDefinition) -> str:
    cutoff, _, clock = cost.limits
    amount = f"{cutoff:g} " + {Clock.WALL: "seconds", Clock.CPU: "CPU seconds"}.get(clock, "work")
    return f"the quality after {amount}" if cost.unit == "quality" else amount
