"""Start, throttle and kill a worker process.

In a process, unlike a thread, CP-SAT can be suspended with its learned clauses, and killed at once.
If it aborts or exhausts memory, the caller's process survives.
"""

import os
import pickle
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple
lazy import subprocess

lazy import psutil

from csp_backend.backends.cp_sat.messages import SolverEvent

#: The fraction of the memory that was available at its start which a worker may use.
MAX_MEMORY_FRACTION = 0.5
#: The main thread, an episode's, and that of the episode which replaces it.
MAX_SEQUENTIAL_THREADS = 3


class WorkerError(RuntimeError):
    """CP-SAT cannot continue on this model."""


class WorkerUsage(NamedTuple):
    cpu_seconds: float = 0
    is_parallel: bool = False  # whether CP-SAT has started the threads of its portfolio


class WorkerProcess:
    """No method blocks on the worker, which may be suspended or busy."""

    def __init__(self) -> None:
        try:
            # In its own process group it gets no Ctrl-C, and gets SIGHUP if orphaned while stopped.
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", "csp_backend.backends.cp_sat.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
                | {"OPENBLAS_NUM_THREADS": "1"},
                process_group=0,
            )
        except OSError as error:
            raise WorkerError(f"its process did not start: {error}") from error
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._events: SimpleQueue[SolverEvent | None] = SimpleQueue()
        self._finalize = weakref.finalize(
            self, _kill_process, self._process, self._requests, os.getpid()
        )
        for target, *arguments in (
            (_write_requests, self._process.stdin, self._requests),
            (_read_events, self._process, self._events),
        ):
            threading.Thread(target=target, args=arguments, daemon=True).start()
        self._max_memory = MAX_MEMORY_FRACTION * psutil.virtual_memory().available
        self._is_suspended, self._usage = False, WorkerUsage()
        self.n_episodes = self._n_reserved_cores = 0

    def kill_process(self) -> None:
        self._finalize()

    def send_message(self, message: object) -> None:
        self._requests.put(pickle.dumps(message))

    def receive_event(self, timeout: float) -> SolverEvent | None:
        try:
            event = self._events.get(timeout=timeout)
        except Empty:
            return None
        if event is None:
            raise WorkerError(f"its process exited with code {self._process.returncode}")
        return event

    def set_suspended(self, is_suspended: bool) -> None:
        if is_suspended != self._is_suspended:
            self._is_suspended = is_suspended
            with suppress(psutil.NoSuchProcess):  # `receive_event` reports the exit
                (self._process.suspend if is_suspended else self._process.resume)()

    def reserve_cores(self, n_cores: int) -> None:
        """On Linux, keep the worker off `n_cores`, so that its threads do not starve the caller."""
        if sys.platform == "linux" and n_cores != self._n_reserved_cores:
            self._n_reserved_cores, cores = n_cores, sorted(os.sched_getaffinity(0))
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                for thread in self._process.threads():
                    os.sched_setaffinity(thread.id, cores[n_cores:] or cores)

    def measure_usage(self) -> WorkerUsage:
        """Raise WorkerError if the worker uses too much memory."""
        with suppress(psutil.NoSuchProcess), self._process.oneshot():
            is_parallel = self._process.num_threads() > MAX_SEQUENTIAL_THREADS
            self._usage = WorkerUsage(sum(self._process.cpu_times()[:2]), is_parallel)
            if (memory := self._process.memory_info().rss) > self._max_memory:
                raise WorkerError(
                    f"it used {memory >> 20:,} MiB, over half of the available memory"
                )
        return self._usage


def _write_requests(stream: IO[bytes], requests: SimpleQueue[bytes | None]) -> None:
    with suppress(OSError), stream:
        for data in iter(requests.get, None):
            stream.write(data)
            stream.flush()


def _read_events(process: Any, events: SimpleQueue[SolverEvent | None]) -> None:
    with suppress(EOFError, pickle.UnpicklingError), process.stdout as stream:
        while True:
            events.put(pickle.load(stream))
    process.wait()
    events.put(None)


def _kill_process(process: Any, requests: SimpleQueue[bytes | None], owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a fork inherits the finalizer
        with suppress(psutil.NoSuchProcess):
            process.kill()
        requests.put(None)


_idle_workers: ContextVar[list[WorkerProcess] | None] = ContextVar("idle_workers", default=None)


@contextmanager
def reuse_workers() -> Iterator[None]:
    """Within this context, consecutive runs share a worker, which saves its start-up."""
    workers: list[WorkerProcess] = []
    token = _idle_workers.set(workers)
    try:
        yield
    finally:
        _idle_workers.reset(token)
        for worker in workers:
            worker.kill_process()


def has_idle_worker() -> bool:
    return bool(_idle_workers.get())


def acquire_worker() -> WorkerProcess:
    workers = _idle_workers.get()
    return workers.pop() if workers else WorkerProcess()


def release_worker(worker: WorkerProcess) -> None:
    if (workers := _idle_workers.get()) is None:
        worker.kill_process()
    else:
        worker.send_message(None)  # stops its episode
        worker.set_suspended(False)
        workers.append(worker)
