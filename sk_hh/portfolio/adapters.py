"""A portfolio's solvers and its feature extractor, as solvers of the execution layer."""

import json
import math
import numbers
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
lazy import inspect

from hh_core.execution.calls import FunctionSolver, format_message, mark_timeout
from hh_core.execution.dependencies import (
    FileDigests,
    SearchPath,
    digest_content,
    digest_dependency,
    digest_loaded_modules,
    list_sibling_modules,
)
from hh_core.execution.runs import (
    Instance,
    Limits,
    RunEnvironmentError,
    RunRequest,
    RunResult,
    RunStatus,
)
from hh_core.execution.slots import Slot
from sk_hh.portfolio import statistics
from sk_hh.portfolio.command_files import fingerprint_command
from sk_hh.portfolio.commands import (
    MAX_OUTPUT_BYTES,
    CommandRunner,
    get_instance_path,
    is_program_missing,
    read_output,
)
from sk_hh.portfolio.judging import AnswerJudge
from sk_hh.portfolio.settings import FEATURES_ROLE, Settings
from sk_hh.portfolio.solvers import Command, Metered, get_declared_version
lazy from hh_core.execution import fingerprints

#: For an optimiser to print its best solution after SIGTERM.
GRACE_SECONDS = 1.0
#: A missing program is an error only if it is missing on each of this many other instances too.
MAX_PROBE_COUNT, PROBE_SECONDS = 50, 1.0


@dataclass(frozen=True)
class RunOptions:
    """What differs between labelling, tuning and solving."""

    records_files: bool = False
    is_single_job: bool = False
    output_bytes: int = MAX_OUTPUT_BYTES
    spools_output: bool = False  # a command's answer is an open file, not text
    instances: Sequence[Instance] | None = None  # all that will be run, if that is known


class _Adapter:
    """What a solver and the feature extractor share: invocation, and identity in a store."""

    key_suffix = ""

    def __init__(self, name: str, target: Any, settings: Settings, options: RunOptions) -> None:
        self.name, self.version = name, get_declared_version(target)
        self._target, self._settings, self._options = target, settings, options
        self._records_files = options.records_files and self.version is None
        self._role, self._has_started = name or FEATURES_ROLE, False
        self._is_in_process = False
        if isinstance(target, Command):
            self._runner = CommandRunner(
                target,
                self._role,
                records_files=self._records_files,
                rounds_cutoff=settings.cutoff.is_integer(),
                head_bytes=options.output_bytes if name else MAX_OUTPUT_BYTES,
                grace_seconds=GRACE_SECONDS if settings.quality and name else 0,
            )
        else:
            function = target.function if isinstance(target, Metered) else target
            self._function = FunctionSolver(function, self._role, records_files=self._records_files)

    def __reduce__(self) -> tuple[Any, ...]:
        options = RunOptions(self._options.records_files, output_bytes=self._options.output_bytes)
        return type(self), (*filter(None, [self.name]), self._settings, options)

    def run(self, request: RunRequest, slot: Slot) -> RunResult:
        instance = request.instance
        path = Path(instance.source) if instance.location else None
        if path and not instance.digest.startswith(digest_content(path)):
            raise ValueError("the file changed during the labelling")
        result = self._run(request, slot)
        if path and result.files:  # its digest is the instance's own
            result.files.pop(os.path.abspath(path), None)  # noqa: PTH100
            result.files.pop(instance.location or "", None)
        return result

    def create_search_path(self) -> SearchPath:
        directories: list[Any] = [*sys.path, Path.cwd()]
        if isinstance(self._target, Command):
            directories[:0] = [self._target.folder or Path.cwd(), *os.get_exec_path()]
        return SearchPath(directories, digest_loaded_modules() if self._is_in_process else {})

    def list_possible_files(self) -> FileDigests:
        if self._is_in_process:
            return digest_loaded_modules()
        if isinstance(self._target, Command):
            files = self._runner.files or []
            return {path: digest_dependency(path) for path in files + list_sibling_modules(files)}
        return {path: digest_dependency(path) for path in digest_loaded_modules()}

    def _run(self, request: RunRequest, slot: Slot) -> RunResult:
        raise NotImplementedError

    def _run_command(self, request: RunRequest, slot: Slot) -> tuple[RunResult, Path]:
        """Return the result, and the file that has the command's stdout."""
        client, source = slot.get_supervisor("commands"), request.instance.source
        result = self._runner.run_command(client, source, *request[2:])
        if is_program_missing(result):
            self._confirm_start(request, slot, result)
            return result._replace(status=RunStatus.CRASH), client.output_path
        self._has_started = True
        return result, client.output_path

    def _confirm_start(self, request: RunRequest, slot: Slot, result: RunResult) -> None:
        """Raise unless the command starts on some other instance."""
        if self._has_started or (instances := self._options.instances) is None:
            return
        limits = request.limits._replace(cutoff=PROBE_SECONDS)
        for instance in instances[:: -(-len(instances) // MAX_PROBE_COUNT)]:
            if instance is not request.instance:
                client = slot.get_supervisor("commands")
                probe = self._runner.run_command(client, instance.source, limits, *request[3:])
                if not is_program_missing(probe):
                    self._has_started = True
                    return
        cause = result.error_output.strip().rpartition("\n")[2]
        raise RunEnvironmentError(f"{self._role}: it cannot be run: {cause}")


class SolverAdapter(_Adapter):
    def __init__(self, name: str, settings: Settings, options: RunOptions) -> None:
        super().__init__(name, settings.solvers[name], settings, options)
        self._is_in_process = options.is_single_job and isinstance(self._target, Metered)
        self._judge = AnswerJudge(self._target, settings, records_files=self._records_files)
        # A quality holds only for the time in which it was reached.
        self.key_suffix = f"@{settings.cutoff:g}{settings.clock}" if settings.quality else ""

    @property
    def is_seeded(self) -> bool:
        if isinstance(self._target, Command):
            return self._target.mentions("seed")
        try:
            return "seed" in inspect.signature(self._function.function).parameters
        except ValueError:  # a built-in function
            return False

    def compute_fingerprint(self, *, format_2: bool = False) -> fingerprints.Fingerprint:
        settings = self._settings
        components = {"": self._target, "time": settings.quality and settings.cutoff}
        components |= {role: getattr(settings, role) for role in ("check", "verdict", "quality")}
        parts = {role: _fingerprint(item, format_2) for role, item in components.items() if item}
        code = [role + part.pop(fingerprints.CODE) for role, part in parts.items()]
        variables = {role + path: part[path] for role, part in parts.items() for path in part}
        return {fingerprints.CODE: fingerprints.combine_digests(code), **variables}

    def _run(self, request: RunRequest, slot: Slot) -> RunResult:
        start_ns = time.time_ns()
        if isinstance(self._target, Command):
            result, output_path = self._run_command(request, slot)
            result = self._judge.judge_result(result, request, slot, output_path, start_ns)
            if self._options.spools_output and result.status == RunStatus.OK:
                return result._replace(answer=_copy_to_temporary_file(output_path))
            return result
        keywords = ({} if request.seed is None else {"seed": request.seed}) | {**request.parameters}
        if isinstance(self._target, Metered):
            return self._run_metered(request, slot, keywords)
        arguments = (request.instance.source,)
        result = self._function.call_in_worker(slot, arguments, keywords, request.limits)
        return self._judge.judge_result(result, request, slot, None, start_ns)

    def _run_metered(self, request: RunRequest, slot: Slot, keywords: dict[str, Any]) -> RunResult:
        arguments = request.instance.source, request.limits.cutoff
        if slot.allows_in_process:
            result = self._function.call_in_process(arguments, keywords)
        else:
            result = self._function.call_in_worker(slot, arguments, keywords, Limits())
        result, work = result._replace(is_metered=True), result.answer
        if result.status != RunStatus.OK:
            return result
        if not isinstance(work, numbers.Real) or isinstance(work, bool) or not float(work) >= 0:
            message = f"it returned {work!r:.40}, not what it consumed or inf"
            return result._replace(status=RunStatus.CRASH, message=message)
        if float(work) > request.limits.cutoff or float(work) >= self._settings.cutoff:
            return mark_timeout(result, request.limits)
        return result._replace(work=float(work))


class FeatureAdapter(_Adapter):
    def __init__(self, settings: Settings, options: RunOptions) -> None:
        if settings.features is None:
            options = RunOptions()
        super().__init__("", settings.features or _compute_statistics, settings, options)
        self._is_in_process = options.is_single_job and settings.is_metered

    def compute_fingerprint(self, *, format_2: bool = False) -> fingerprints.Fingerprint:
        return _fingerprint(self._settings.features or f"statistics {statistics.VERSION}", format_2)

    def list_possible_files(self) -> FileDigests:
        return super().list_possible_files() if self._settings.features else {}

    def _run(self, request: RunRequest, slot: Slot) -> RunResult:
        settings, arguments = self._settings, (request.instance.source,)
        if isinstance(self._target, Command):
            result, output_path = self._run_command(request, slot)
        elif settings.features is None or (slot.allows_in_process and settings.is_metered):
            result = self._function.call_in_process(arguments)
        else:
            result = self._function.call_in_worker(slot, arguments, {}, request.limits)
        if result.status != RunStatus.OK:
            timeout_message = f"they took more than {request.limits.cutoff:g} seconds"
            return result._replace(features={}, message=result.message or timeout_message)
        try:
            is_command = isinstance(self._target, Command)
            values = json.loads(read_output(output_path)) if is_command else result.answer
            return result._replace(features=_validate_features(values))
        except (ValueError, RecursionError, OverflowError) as error:
            prefix = "the output is not JSON: " if isinstance(error, json.JSONDecodeError) else ""
            message = format_message(f"{prefix}{error}", "")
            return result._replace(status=RunStatus.CRASH, features={}, message=message)


def _fingerprint(component: Any, format_2: bool) -> fingerprints.Fingerprint:
    if isinstance(component, Command):
        return fingerprint_command(component, with_data_files=format_2)
    if isinstance(component, Metered):
        fingerprint = fingerprints.compute_fingerprint(component.function)
        return fingerprint | {fingerprints.CODE: f"{fingerprint[fingerprints.CODE]} metered"}
    if callable(component):
        return fingerprints.compute_fingerprint(component)
    return {fingerprints.CODE: repr(component)}


def _copy_to_temporary_file(path: Path) -> Any:
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    with path.open("rb") as file:
        shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


def _compute_statistics(instance: Any) -> dict[str, float]:
    if path := get_instance_path(instance):
        return statistics.compute_file_statistics(path)
    return statistics.compute_value_statistics(instance)


def _validate_features(values: Any) -> dict[str, float]:
    if not hasattr(values, "items"):
        raise ValueError(f"they must map names to numbers, not be a {type(values).__name__}")
    for name, value in values.items():
        if value is not None and (isinstance(value, str) or not hasattr(value, "__float__")):
            raise ValueError(f"the feature {name!r} is {value!r:.40}, not a number")
    return {
        str(name): math.nan if value is None else float(value) for name, value in values.items()
    }
