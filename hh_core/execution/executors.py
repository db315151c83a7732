"""Where runs are made: on this machine, on a dask cluster, or on any `concurrent.futures` executor.

An executor has slots, each of which takes one run at a time. So a policy can keep an instance with
the worker that has read it, and the run that a dead worker had is known.
"""

import concurrent.futures
import logging
import os
import tempfile
import time
from collections.abc import Collection, Hashable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Protocol

lazy import distributed
lazy import joblib

from hh_core.execution.runs import RunRequest, RunResult
from hh_core.execution.slots import Slot
lazy from hh_core.execution.fingerprints import pack_value, unpack_value


class Executor(Protocol):
    def list_slots(self) -> Collection[Hashable]: ...

    def submit(self, slot_id: Any, request: RunRequest) -> Future[RunResult]: ...

    def cancel_runs(self) -> None:
        """Stop the runs in progress, where that is possible. The executor stays usable."""

    def close(self) -> None: ...


def create_executor(
    n_jobs: int | None, scheduler: str | None = None, logger: logging.Logger = logging.root
) -> Executor:
    """Create the executor for a dask `scheduler` address, or for `n_jobs` as joblib counts it."""
    if scheduler is not None:
        return DaskExecutor(scheduler, logger)
    return LocalExecutor(count_jobs(n_jobs))


def count_jobs(n_jobs: int | None) -> int:
    return n_jobs if n_jobs and n_jobs > 0 else joblib.effective_n_jobs(n_jobs)


class LocalExecutor:
    """With one slot, runs are made from the calling thread; otherwise from a thread for each."""

    def __init__(self, slot_count: int) -> None:
        self.slots = [Slot(allows_in_process=slot_count == 1) for _ in range(slot_count)]
        self._threads = concurrent.futures.ThreadPoolExecutor(slot_count)
        self._futures: dict[int, Future[RunResult]] = {}

    def list_slots(self) -> range:
        return range(len(self.slots))

    def submit(self, slot_id: int, request: RunRequest) -> Future[RunResult]:
        run = partial(request.solver.run, request, self.slots[slot_id])
        if len(self.slots) > 1:
            future = self._futures[slot_id] = self._threads.submit(run)
            return future
        future = Future()
        try:
            future.set_result(run())
        except Exception as error:
            future.set_exception(error)
        return future

    def cancel_runs(self) -> None:
        busy = {slot_id: future for slot_id, future in self._futures.items() if not future.done()}
        for slot_id in busy:
            self.slots[slot_id].cancel()
        concurrent.futures.wait(busy.values())
        for slot_id in busy:
            self.slots[slot_id].resume()

    def close(self) -> None:
        for slot in self.slots:
            slot.close()
        self._threads.shutdown(wait=False, cancel_futures=True)


class FuturesExecutor:
    """Keeps `slot_count` runs on a user's `concurrent.futures.Executor`, which it leaves open."""

    def __init__(self, executor: Any, slot_count: int) -> None:
        self._executor, self._slot_count = executor, slot_count
        self._futures: dict[Any, Future[RunResult]] = {}
        self._packed_solvers: dict[int, tuple[object, bytes]] = {}

    def list_slots(self) -> Collection[Hashable]:
        return range(self._slot_count)

    def submit(self, slot_id: Any, request: RunRequest) -> Future[RunResult]:
        solver, instance = request.solver, request.instance
        if id(solver) not in self._packed_solvers:
            self._packed_solvers[id(solver)] = solver, pack_value(solver)
        is_file = instance.location and isinstance(instance.source, str | os.PathLike)
        content = Path(instance.source).read_bytes() if is_file else None
        # As bytes, so that dask does not search the arguments for keys of its own.
        packed = self._packed_solvers[id(solver)][1], pack_value(request[1:]), content
        self._futures[slot_id] = self._get_executor(slot_id).submit(_run_remotely, *packed)
        return self._futures[slot_id]

    def _get_executor(self, slot_id: Any) -> Any:
        return self._executor

    def cancel_runs(self) -> None:
        for future in self._futures.values():
            future.cancel()

    def close(self) -> None:
        self.cancel_runs()


class DaskExecutor(FuturesExecutor):
    """A slot for each thread of each dask worker. Workers may join and leave."""

    _REFRESH_SECONDS = 1

    def __init__(self, scheduler: str, logger: logging.Logger) -> None:
        try:
            client = distributed.Client(scheduler, set_as_default=False)
        except ImportError:
            raise ImportError("scheduler needs dask: install the extra `cluster`") from None
        super().__init__(client, 0)
        self._slots: list[tuple[str, int]] | None = None
        self._refresh_time, self._logger = 0.0, logger

    def list_slots(self) -> list[tuple[str, int]]:
        if self._executor.status != "running":
            raise ConnectionError("the connection to the dask scheduler was lost")
        if self._slots is None or time.monotonic() > self._refresh_time + self._REFRESH_SECONDS:
            threads = self._executor.nthreads()
            slots = [(address, index) for address in threads for index in range(threads[address])]
            for lost_slot in self._futures.keys() - slots:
                self._futures.pop(lost_slot).cancel()
            if not slots and self._slots != []:
                self._logger.warning("the cluster has no worker: waiting for one")
            self._slots, self._refresh_time = slots, time.monotonic()
        return self._slots

    def _get_executor(self, slot_id: tuple[str, int]) -> Any:
        return self._executor.get_executor(workers=slot_id[0], pure=False)

    def close(self) -> None:
        self._executor.close()


def _run_remotely(packed_solver: bytes, packed_request: bytes, content: bytes | None) -> RunResult:
    """Make a run on another machine, and leave no process or file there."""
    request = RunRequest(unpack_value(packed_solver), *unpack_value(packed_request))
    slot, source = Slot(allows_in_process=True), request.instance.source
    with tempfile.TemporaryDirectory() as directory:
        if content is not None:
            (copy := Path(directory, Path(source).name)).write_bytes(content)
            source = str(copy) if isinstance(source, str) else copy
        try:
            instance = request.instance._replace(source=source)
            return request.solver.run(request._replace(instance=instance), slot)
        finally:
            slot.close()
