"""The process in which functions run under a supervisor.

For each line on stdin it makes the call in `CALL_FILE`, reports its progress as events on stdout,
and leaves a `CallOutput` in the output file. What the function prints goes to stderr.
"""

import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple
lazy import multiprocessing.reduction
lazy import resource

lazy import cloudpickle

from hh_core.execution.dependencies import FileDigests, FileRecorder
from hh_core.execution.supervisor import IS_POSIX, OUTPUT_FILE, Event, convert_maxrss_to_mb
lazy from hh_core.execution.fingerprints import unpack_value

#: Holds the name of the function's file, whether to record files, the instance's path, and the
#: pickled arguments.
CALL_FILE = "call"


class CallOutput(NamedTuple):
    value: bytes | None  # the pickled return value or exception
    files: FileDigests
    summary: str = ""  # of an exception: its type and message
    traceback: str = ""


def format_exception(error: BaseException) -> tuple[str, str]:
    """Return a one-line summary of `error`, and its traceback without this package's frames."""
    lines = traceback.format_exception(error)
    summary = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    return summary[:300], "".join(line for line in lines if str(Path(__file__).parent) not in line)


def serve_calls(directory: Path) -> None:
    triggers, event_descriptor = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _configure_multiprocessing()
    functions: dict[str, Callable[..., Any]] = {}
    recorder: FileRecorder | None = None

    def report_event(event: Event, wall_seconds: float = 0, cpu_seconds: float = 0) -> None:
        maxrss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if IS_POSIX else 0
        line = f"{event} {wall_seconds} {cpu_seconds} {convert_maxrss_to_mb(maxrss)}\n"
        os.write(event_descriptor, line.encode())

    def make_call(name: str, packed_arguments: bytes) -> tuple[Event, Any]:
        try:
            if name not in functions:
                functions[name] = unpack_value((directory / name).read_bytes())
        except Exception as error:
            return Event.START_FAILED, error
        try:
            arguments, keywords = pickle.loads(packed_arguments)
            with suppress(OSError):  # resets the peak RSS on Linux
                Path("/proc/self/clear_refs").write_bytes(b"5")
            report_event(Event.READY, 0, _get_cpu_seconds())
            wall_start, cpu_start = time.perf_counter(), _get_cpu_seconds()
            try:
                return Event.RETURNED, functions[name](*arguments, **keywords)
            finally:
                wall_seconds = time.perf_counter() - wall_start
                report_event(Event.FINISHED, wall_seconds, _get_cpu_seconds() - cpu_start)
        except BaseException as error:
            return Event.MEMOUT if isinstance(error, MemoryError) else Event.RAISED, error

    for _ in triggers:
        call = pickle.loads((directory / CALL_FILE).read_bytes())
        name, records_files, path, packed_arguments = call
        files: FileDigests = {}
        if records_files:
            recorder = recorder or FileRecorder()
            with recorder.record(directory, instance_path=path, function_name=name) as files:
                event, value = make_call(name, packed_arguments)
        else:
            event, value = make_call(name, packed_arguments)
        event, output = _pack_output(event, value, files)
        try:
            (directory / OUTPUT_FILE).write_bytes(pickle.dumps(tuple(output)))
        except OSError as error:
            print(error.strerror, file=sys.stderr)
            event = Event.WRITE_FAILED
        del value, output
        report_event(event)


def _pack_output(event: Event, value: Any, files: FileDigests) -> tuple[Event, CallOutput]:
    try:
        packed = cloudpickle.dumps(value)
    except Exception as error:
        packed = None
        if event == Event.RETURNED:
            event, value = Event.RAISED, error
    description = () if event == Event.RETURNED else format_exception(value)
    return event, CallOutput(packed, files, *description)


def _get_cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _configure_multiprocessing() -> None:
    """Let a function send its script's functions and classes to a process pool.

    They arrived here by value, so pickle cannot find them by name in `__main__`.
    """

    def reduce_by_value(_: object, value: Any) -> Any:
        if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
            return pickle.loads, (cloudpickle.dumps(value),)
        return NotImplemented

    multiprocessing.reduction.ForkingPickler.reducer_override = reduce_by_value  # type: ignore[method-assign]
    if sys.platform == "linux":  # a fork inherits the line above, and this process has no threads
        multiprocessing.set_start_method("fork")
