"""The process that runs one command or call at a time, and enforces the limits on its process tree.

It runs as a script in its own session, so it survives its parent for long enough to kill the tree.
On Linux it is a subreaper, so orphans stay its descendants. To start fast it imports nothing from
this project, and psutil only when it has to inspect a tree.

Protocol: each `ProcessRequest` arrives pickled on stdin as a plain tuple, and is answered on stdout
with a `ProcessResult`. `CANCEL` kills the current request's process, and None ends the supervisor.
"""

import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import IO, Any, NamedTuple
lazy import ctypes
lazy import fcntl
lazy import resource
lazy import shutil

lazy import psutil

IS_POSIX = os.name == "posix"
#: In the supervisor's directory: the last command's stdout, or the last call's pickled result.
OUTPUT_FILE = "output"
CANCEL = "cancel"
TRUNCATION_MARKER = b"\n[... the middle of the output is left out ...]\n"
#: A solver prints its verdict and its best objective at the end.
OUTPUT_TAIL_BYTES = 2**22
ERROR_TAIL_BYTES = 2**16
#: For a worker to start and import, and again for it to write the result.
WORKER_TIMEOUT_SECONDS = 300
#: Under a CPU limit, a run that sleeps is stopped at `factor * limit + margin` wall seconds.
WALL_LIMIT_FACTOR, WALL_LIMIT_MARGIN_SECONDS = 10, 10

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 0.25
_PR_SET_CHILD_SUBREAPER = 36  # linux/prctl.h
# A child's peak RSS includes the pages that it shared with this process before exec.
_INHERITED_MEMORY_MB = 64


class Event(StrEnum):
    EXITED = auto()
    TIMEOUT = auto()
    MEMOUT = auto()
    CANCELLED = auto()
    START_FAILED = auto()
    WRITE_FAILED = auto()
    # From a worker, in this order: READY, FINISHED, then RETURNED or RAISED.
    READY = auto()
    FINISHED = auto()
    RETURNED = auto()
    RAISED = auto()


class ProcessRequest(NamedTuple):
    arguments: list[str]
    directory: str
    environment: dict[str, str]
    seconds: float
    memory_mb: float
    limits_cpu: bool = False  # `seconds` is CPU time of the tree, not wall time
    is_call: bool = False  # `arguments` start a worker, which is reused for the next call
    stdin_path: str | None = None
    head_bytes: int = 0  # of stdout to keep, besides the tail
    grace_seconds: float = 0  # between SIGTERM and SIGKILL


class ProcessResult(NamedTuple):
    event: Event
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_mb: float = 0
    exit_code: int | None = None
    error_output: bytes = b""
    is_truncated: bool = False


class _ChildProcess:
    """A child, and the threads that turn its output and its exit into events."""

    def __init__(self, request: ProcessRequest, output_path: Path) -> None:
        self.events: queue.SimpleQueue[ProcessResult | None] = queue.SimpleQueue()
        self.error_output, self.is_truncated, self.peak_memory_mb = bytearray(), False, 0.0
        self.request, self.is_reused, self.write_error = request, False, ""
        self.parent_death_pipe = os.pipe() if sys.platform == "linux" else ()
        with ExitStack() as files, ExitStack() as on_failure:
            for descriptor in self.parent_death_pipe:
                on_failure.callback(os.close, descriptor)
            stdin: Any = subprocess.PIPE if request.is_call else subprocess.DEVNULL
            if request.stdin_path:
                stdin = files.enter_context(Path(request.stdin_path).open("rb"))
            self.start_time = time.perf_counter()
            self.popen: Any = subprocess.Popen(
                request.arguments,
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=request.directory,
                env=request.environment,
                start_new_session=True,
                pass_fds=self.parent_death_pipe[:1],
            )
            on_failure.pop_all()
        if self.parent_death_pipe:
            # If this process is killed, the write end closes and the kernel SIGKILLs the group.
            read_end = self.parent_death_pipe[0]
            with suppress(ProcessLookupError):
                fcntl.fcntl(read_end, fcntl.F_SETOWN, -self.popen.pid)
            fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
        self.waiter = _start_thread(self._wait_for_exit)
        self.readers = [
            _start_thread(self._read_events if request.is_call else self._save_stdout, output_path),
            _start_thread(_read_tail, self.popen.stderr, self.error_output, ERROR_TAIL_BYTES),
        ]

    def _wait_for_exit(self) -> None:
        if IS_POSIX:
            _, status, usage = os.wait4(self.popen.pid, 0)
            self.popen.returncode = os.waitstatus_to_exitcode(status)
            self.peak_memory_mb = max(self.peak_memory_mb, convert_maxrss_to_mb(usage.ru_maxrss))
        self.popen.wait()
        self.events.put(ProcessResult(Event.EXITED, time.perf_counter() - self.start_time))

    def _read_events(self, _: Path) -> None:
        with self.popen.stdout, open(self.popen.stdout.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                event, *measurements = line.decode().split()
                wall_seconds, cpu_seconds, peak_memory_mb = map(float, measurements)
                self.peak_memory_mb = max(self.peak_memory_mb, peak_memory_mb)
                self.events.put(ProcessResult(Event(event), wall_seconds, cpu_seconds))

    def _save_stdout(self, output_path: Path) -> None:
        tail, remaining_bytes, pipe = bytearray(), self.request.head_bytes, self.popen.stdout
        try:
            with output_path.open("wb") as file:
                while remaining_bytes and (chunk := pipe.read(min(remaining_bytes, 2**16))):
                    remaining_bytes -= file.write(chunk)
                self.is_truncated = _read_tail(pipe, tail, OUTPUT_TAIL_BYTES) > len(tail)
                file.write(TRUNCATION_MARKER * self.is_truncated + tail)
        except OSError as error:
            self.write_error = str(error.strerror)
            self.events.put(ProcessResult(Event.WRITE_FAILED))


class Supervisor:
    def __init__(self, directory: Path, parent_id: int) -> None:
        self._output_path, self._parent_id = directory / OUTPUT_FILE, parent_id
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._is_shutting_down = self._is_cancelled = False
        self._child: _ChildProcess | None = None
        self._is_subreaper = sys.platform == "linux" and not ctypes.CDLL(None).prctl(
            _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
        )

    def serve_requests(self) -> None:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_: self._shut_down())
        _start_thread(self._read_requests)
        try:
            while not self._should_exit():
                with suppress(queue.Empty):
                    if request := self._requests.get(timeout=0.5):
                        event, *fields = self._execute(ProcessRequest(*request))
                        pickle.dump((str(event), *fields), sys.stdout.buffer)
                        sys.stdout.buffer.flush()
        finally:
            self._kill_tree()

    def _read_requests(self) -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while request := pickle.load(sys.stdin.buffer):
                self._is_cancelled = request == CANCEL
                self._interrupt_wait() if self._is_cancelled else self._requests.put(request)
        self._shut_down()

    def _shut_down(self) -> None:
        self._is_shutting_down = True
        self._requests.put(None)
        self._interrupt_wait()

    def _interrupt_wait(self) -> None:
        if child := self._child:
            child.events.put(None)

    def _should_exit(self) -> bool:
        # EOF is not enough: a fork of the parent may keep the pipe open.
        return self._is_shutting_down or (IS_POSIX and os.getppid() != self._parent_id)

    def _execute(self, request: ProcessRequest) -> ProcessResult:
        idle = self._child
        if idle and (idle.request[:3] != request[:3] or not idle.events.empty()):
            self._kill_tree()
        cpu_before = _get_reaped_cpu_seconds()
        try:
            child = self._child = self._child or _ChildProcess(request, self._output_path)
        except (OSError, ValueError) as error:
            return ProcessResult(Event.START_FAILED, error_output=os.fsencode(str(error)))
        result = (self._run_call if request.is_call else self._run_command)(child, request)
        event = result.event
        if child.peak_memory_mb > max(request.memory_mb, _INHERITED_MEMORY_MB):
            event = event if event in (Event.TIMEOUT, Event.CANCELLED) else Event.MEMOUT
        # On Windows a launcher stands between this process and the worker.
        if event not in (Event.RETURNED, Event.RAISED) or len(_list_tree()) > 1 + (not IS_POSIX):
            self._kill_tree()
        if event == Event.MEMOUT and child.is_reused:  # earlier calls may still hold memory
            return self._execute(request)
        if child.write_error:
            return ProcessResult(Event.WRITE_FAILED, error_output=child.write_error.encode())
        child.is_reused = True
        if not request.is_call:
            cpu_seconds = _get_reaped_cpu_seconds() - cpu_before
            result = result._replace(cpu_seconds=cpu_seconds if IS_POSIX else result.wall_seconds)
        return result._replace(
            event=event,
            peak_memory_mb=child.peak_memory_mb,
            exit_code=child.popen.returncode,
            error_output=bytes(child.error_output),
            is_truncated=child.is_truncated,
        )

    def _run_command(self, child: _ChildProcess, request: ProcessRequest) -> ProcessResult:
        result = self._wait_for_event(child, request, child.start_time)
        if result.event == Event.TIMEOUT and request.grace_seconds and IS_POSIX:
            _signal_processes(_list_tree(), signal.SIGTERM)
            deadline = time.perf_counter() + request.grace_seconds
            # A scan can miss a process whose parent exits during it, so it takes two in a row.
            empty_scan_count = 0
            while time.perf_counter() < deadline and empty_scan_count < 2:
                time.sleep(_MIN_POLL_SECONDS)
                is_running = any(map(_is_running, _list_tree()))
                empty_scan_count = 0 if is_running else empty_scan_count + 1
        return result

    def _run_call(self, child: _ChildProcess, request: ProcessRequest) -> ProcessResult:
        """Time only the call: neither loading the function nor saving its result."""
        child.error_output.clear()
        child.peak_memory_mb = 0
        with suppress(OSError):  # the worker has died, which its exit event reports
            child.popen.stdin.write(b"\n")
        untimed = request._replace(seconds=WORKER_TIMEOUT_SECONDS, limits_cpu=False)
        ready = self._wait_for_event(child, untimed, time.perf_counter())
        if ready.event != Event.READY:
            return ProcessResult(
                Event.START_FAILED if ready.event == Event.TIMEOUT else ready.event
            )
        start = time.perf_counter()
        result = self._wait_for_event(child, request, start, ready.cpu_seconds)
        if result.event != Event.FINISHED:
            return result._replace(wall_seconds=time.perf_counter() - start)
        untimed = untimed._replace(memory_mb=math.inf)
        return result._replace(
            event=self._wait_for_event(child, untimed, time.perf_counter()).event
        )

    def _wait_for_event(
        self, child: _ChildProcess, request: ProcessRequest, start: float, cpu_offset: float = 0
    ) -> ProcessResult:
        """Wait for the child's next event, or until its tree exceeds a limit."""
        wall_limit, interval, cpu_seconds = request.seconds, _MIN_POLL_SECONDS, 0.0
        if request.limits_cpu:
            wall_limit = WALL_LIMIT_FACTOR * request.seconds + WALL_LIMIT_MARGIN_SECONDS
        while not self._should_exit():
            if self._is_cancelled:
                return ProcessResult(Event.CANCELLED)
            timeout = max(0, min(start + wall_limit - time.perf_counter(), interval))
            with suppress(queue.Empty):
                if result := child.events.get(timeout=timeout):
                    return result
            elapsed = time.perf_counter() - start
            if request.limits_cpu or request.memory_mb < math.inf or elapsed >= wall_limit:
                poll_start, tree = time.thread_time(), _list_tree()
                cpu_seconds = max(0, _sum_over(tree, _get_cpu_seconds) - cpu_offset)
                if elapsed >= wall_limit or (request.limits_cpu and cpu_seconds >= request.seconds):
                    return ProcessResult(Event.TIMEOUT, elapsed, cpu_seconds)
                memory_mb = _measure_memory_mb(tree, request.memory_mb)
                child.peak_memory_mb = max(child.peak_memory_mb, memory_mb)
                if memory_mb > request.memory_mb:
                    return ProcessResult(Event.MEMOUT, elapsed, cpu_seconds)
                # Polling takes at most a tenth of a core, whatever the number of processes.
                interval = 10 * (time.thread_time() - poll_start)
                interval = min(max(_MIN_POLL_SECONDS, interval), _MAX_POLL_SECONDS)
        sys.exit()

    def _kill_tree(self) -> None:
        """Kill the child and all its descendants, and wait until they have exited."""
        child, self._child = self._child, None
        if child is None:
            return
        descendants = [] if self._is_subreaper else _list_tree()  # before they are orphaned
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.popen.pid, signal.SIGKILL) if IS_POSIX else child.popen.kill()
        child.waiter.join()
        _signal_processes(descendants)
        while self._is_subreaper and _reap_children() and _signal_processes(_list_tree()):
            time.sleep(0.001)
        for reader in child.readers:
            reader.join(timeout=5)  # a process that could not be killed may hold the pipe
        for descriptor in child.parent_death_pipe:
            os.close(descriptor)
        if child.popen.stdin:
            child.popen.stdin.close()


def convert_maxrss_to_mb(maxrss: int) -> float:
    return maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _get_reaped_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if IS_POSIX else 0


def _get_cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:4])  # user and system, its reaped children's included


def _list_tree() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _is_running(process: psutil.Process) -> bool:
    return bool(_sum_over([process], lambda item: item.status() != psutil.STATUS_ZOMBIE))


def _sum_over(processes: list[psutil.Process], measure: Callable[[Any], float]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += measure(process)
    return total


def _measure_memory_mb(tree: list[psutil.Process], limit_mb: float) -> float:
    """Sum the RSS. Above the limit, sum the PSS, which is slower but counts shared pages once."""
    memory_mb = _sum_over(tree, lambda process: process.memory_info().rss) / 2**20
    if memory_mb > limit_mb and len(tree) > 1 and sys.platform == "linux":
        return _sum_over(tree, lambda process: process.memory_full_info().pss) / 2**20
    return memory_mb


def _signal_processes(processes: list[psutil.Process], number: int | None = None) -> bool:
    """Send a signal, by default a kill, and return whether that was permitted for all."""
    is_permitted = True
    for process in processes:
        try:
            process.send_signal(number) if number else process.kill()
        except psutil.Error as error:
            is_permitted &= not isinstance(error, psutil.AccessDenied)
    return is_permitted


def _reap_children() -> bool:
    """Reap the children that have exited, and return whether any remain."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _read_tail(pipe: IO[bytes], tail: bytearray, max_bytes: int) -> int:
    """Read to EOF, keep the last `max_bytes` in `tail`, and return the number of bytes read."""
    byte_count = 0
    with pipe:
        while chunk := pipe.read(2**16):
            byte_count += len(chunk)
            tail += chunk
            del tail[:-max_bytes]
    return byte_count


def _start_thread(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    try:
        Supervisor(Path(sys.argv[1]), int(sys.argv[2])).serve_requests()
    except SystemExit, BrokenPipeError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(0)  # a normal exit would block on closing stdin, which a thread still reads
