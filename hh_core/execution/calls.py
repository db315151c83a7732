"""Call a Python function as a run: in this thread, or in a supervised worker process."""

import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

lazy import cloudpickle

from hh_core.execution.dependencies import FileRecorder, to_path_string
from hh_core.execution.runs import (
    Clock,
    Limits,
    RunEnvironmentError,
    RunRequest,
    RunResult,
    RunStatus,
)
from hh_core.execution.slots import Slot, SupervisorClient
from hh_core.execution.supervisor import Event, ProcessRequest, ProcessResult
lazy from hh_core.execution.fingerprints import pack_value
lazy from hh_core.execution.worker import CALL_FILE, CallOutput, format_exception

#: Of the error output, in a result's message.
MAX_MESSAGE_CHARACTERS = 2000
#: For workers that would otherwise each start a thread for every core.
SINGLE_THREADED = frozendict(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
_WORKER_SCRIPT = (
    "import pathlib, sys; sys.path[:] = sys.argv[2:];"
    "from hh_core.execution.worker import serve_calls; serve_calls(pathlib.Path(sys.argv[1]))"
)
_STATUS_BY_EVENT = {Event.TIMEOUT: RunStatus.TIMEOUT, Event.MEMOUT: RunStatus.MEMOUT}


class FunctionSolver:
    """The solver that calls ``function(instance.source, **parameters)``.

    Parameters
    ----------
    function
        Closures and lambdas work. A worker sees the globals as they were at the first call.
    role
        Its name in error messages.
    environment
        Additional environment variables of the workers.
    records_files
        Whether results list the files that the call loaded.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        environment: Mapping[str, str] = frozendict(),
        *,
        records_files: bool = False,
    ) -> None:
        self.function, self.role, self.records_files = function, role, records_files
        self._environment = dict(environment)
        self._packed: bytes | None = None
        self._recorder: FileRecorder | None = None

    def run(self, request: RunRequest, slot: Slot) -> RunResult:
        arguments, limits = (request.instance.source,), request.limits
        if slot.allows_in_process and limits.cutoff == limits.memory_mb == math.inf:
            return self.call_in_process(arguments, request.parameters)
        return self.call_in_worker(slot, arguments, request.parameters, limits)

    def call_in_process(
        self, arguments: tuple[Any, ...], keywords: Mapping[str, Any] = frozendict()
    ) -> RunResult:
        recording: Any = nullcontext()
        if self.records_files:
            self._recorder = self._recorder or FileRecorder()
            recording = self._recorder.record(instance_path=to_path_string(arguments[0]))
        with recording as files:
            wall_start, cpu_start = time.perf_counter(), time.thread_time()
            try:
                result = RunResult(RunStatus.OK, answer=self.function(*arguments, **keywords))
            except Exception as error:
                summary, traceback = format_exception(error)
                result = RunResult(
                    RunStatus.MEMOUT if isinstance(error, MemoryError) else RunStatus.CRASH,
                    message=format_message(f"raised {summary}", traceback),
                    exception=error,
                    error_output=traceback,
                )
            seconds = time.perf_counter() - wall_start, time.thread_time() - cpu_start
        return result._replace(wall_seconds=seconds[0], cpu_seconds=seconds[1], files=files)

    def call_in_worker(
        self, slot: Slot, arguments: tuple[Any, ...], keywords: Mapping[str, Any], limits: Limits
    ) -> RunResult:
        client = slot.get_supervisor("functions")
        instance_path = to_path_string(arguments[0]) if self.records_files else None
        self._write_call(client, instance_path, cloudpickle.dumps((arguments, dict(keywords))))
        # Unbuffered, so that its output survives a kill.
        command = [sys.executable, "-P", "-u", "-c", _WORKER_SCRIPT, str(client.directory)]
        command += [*map(str, sys.path), str(Path(__file__).parents[2])]
        process = client.run_process(
            ProcessRequest(
                command,
                str(Path.cwd()),
                dict(os.environ) | self._environment,
                limits.cutoff,
                limits.memory_mb,
                limits.clock == Clock.CPU,
                is_call=True,
            )
        )
        output = CallOutput(None, {})
        with suppress(FileNotFoundError):
            if process.event not in (Event.WRITE_FAILED, Event.TIMEOUT, Event.EXITED):
                with suppress(EOFError, pickle.UnpicklingError):  # killed while it wrote
                    output = CallOutput(*pickle.loads(client.output_path.read_bytes()))
        if process.event == Event.START_FAILED and output.summary:
            raise RunEnvironmentError(f"{self.role}: it cannot be run: {output.summary}")
        error_output = process.error_output + output.traceback.encode(errors="replace")
        result = convert_process_result(
            process._replace(error_output=error_output),
            self.role,
            limits,
            is_success=process.event == Event.RETURNED,
            cause=output.summary and f"raised {output.summary}",
        )._replace(files=output.files)
        if output.value and result.status == RunStatus.OK:
            return result._replace(answer=pickle.loads(output.value))
        with suppress(Exception):  # not every exception can be rebuilt from its arguments
            if output.value and output.summary:
                return result._replace(exception=pickle.loads(output.value))
        return result

    def _write_call(
        self, client: SupervisorClient, instance_path: str | None, packed_arguments: bytes
    ) -> None:
        try:
            packed = self._packed = self._packed or pack_value(self.function)
        except Exception as error:
            message = f"it cannot be sent to another process: {format_exception(error)[0]}"
            raise RunEnvironmentError(f"{self.role}: {message}") from None
        try:
            if packed not in client.function_files:
                name = f"function-{len(client.function_files)}"
                (client.directory / name).write_bytes(packed)
                client.function_files[packed] = name
            call = (
                client.function_files[packed],
                self.records_files,
                instance_path,
                packed_arguments,
            )
            (client.directory / CALL_FILE).write_bytes(pickle.dumps(call))
            client.output_path.unlink(missing_ok=True)
        except OSError as error:
            raise RunEnvironmentError(_describe_write_error(self.role, error.strerror)) from None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": None, "_recorder": None}


def convert_process_result(
    process: ProcessResult, role: str, limits: Limits, *, is_success: bool, cause: str = ""
) -> RunResult:
    """Convert a supervisor's report. `is_success` says whether the process ended normally."""
    error_output = process.error_output.decode(errors="replace")
    last_line = error_output.strip().rpartition("\n")[2]
    if process.event == Event.START_FAILED:
        raise RunEnvironmentError(f"{role}: it cannot be run: {last_line or 'loading timed out'}")
    if process.event == Event.WRITE_FAILED:
        raise RunEnvironmentError(_describe_write_error(role, last_line))
    result = RunResult(
        _STATUS_BY_EVENT.get(process.event, RunStatus.OK if is_success else RunStatus.CRASH),
        process.wall_seconds,
        process.cpu_seconds,
        process.peak_memory_mb,
        exit_code=process.exit_code,
        error_output=error_output,
        is_truncated=process.is_truncated,
    )
    if (
        result.status == RunStatus.TIMEOUT
        or (result.get_elapsed(limits.clock) or 0) >= limits.cutoff
    ):
        return mark_timeout(result, limits)
    if result.status == RunStatus.MEMOUT:
        is_limited = limits.memory_mb < math.inf and not cause
        cause = f"used more than {limits.memory_mb:g} MB" if is_limited else "ran out of memory"
    elif result.status == RunStatus.CRASH and not cause:
        code = process.exit_code or 0
        cause = f"exited with code {code}"
        if code < 0:
            cause = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return result._replace(message=cause and format_message(cause, error_output))


def mark_timeout(result: RunResult, limits: Limits) -> RunResult:
    """Return `result` as a timeout that consumed exactly the cutoff on the limited clock."""
    field = {Clock.WALL: "wall_seconds", Clock.CPU: "cpu_seconds"}.get(limits.clock, "work")
    elapsed: dict[str, Any] = {"work" if result.is_metered else field: limits.cutoff}
    return result._replace(status=RunStatus.TIMEOUT, message="", **elapsed)


def format_message(cause: str, error_output: str) -> str:
    """Return `cause` on one line, then the end of `error_output`, without control characters."""
    text = f"{cause}\n{error_output[-MAX_MESSAGE_CHARACTERS:].strip()}".strip()
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def _describe_write_error(role: str, reason: str | None) -> str:
    return f"{role}: cannot write to the temporary directory ({reason}): free space, or set TMPDIR"
