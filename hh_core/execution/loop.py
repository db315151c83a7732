"""The loop that asks a policy for requests, runs them, and tells it the results."""

import logging
from collections.abc import Generator, Hashable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from typing import Protocol

from hh_core.execution.executors import Executor
from hh_core.execution.runs import RunEnvironmentError, RunRequest, RunResult, RunStatus
from hh_core.execution.slots import RunCancelledError
from hh_core.text import escape_control_characters

_POLL_SECONDS = 0.5  # between checks for slots that have joined or left


class Policy(Protocol):
    def ask(self, slot_id: Hashable) -> RunRequest | None:
        """Return the next run for an idle slot, or None if there is none until the next result."""

    def tell(self, request: RunRequest, result: RunResult) -> None: ...


def iterate_runs(
    policy: Policy, executor: Executor, logger: logging.Logger = logging.root
) -> Generator[tuple[RunRequest, RunResult]]:
    """Keep the executor's slots busy, and yield each result after the policy has been told.

    The iteration ends when nothing is running and the policy asks for nothing. Closing the
    iterator cancels the runs in progress. A run whose supervisor or cluster worker dies is retried
    once. `RunEnvironmentError` propagates; any other exception becomes a result with status ERROR.
    """
    running: dict[Future[RunResult], tuple[Hashable, RunRequest, bool]] = {}
    retries: list[RunRequest] = []
    try:
        while True:
            busy_slots = {slot_id for slot_id, *_ in running.values()}
            for slot_id in (slot_ids := executor.list_slots()):
                is_retry = bool(retries)
                if slot_id not in busy_slots and (
                    request := retries.pop() if is_retry else policy.ask(slot_id)
                ):
                    running[_submit(executor, slot_id, request)] = slot_id, request, is_retry
            if slot_ids and not running:
                return
            # With no slots, the future that never completes makes this a sleep.
            done = wait(running or [Future()], _POLL_SECONDS, FIRST_COMPLETED).done
            for future in [future for future in running if future in done or future.cancelled()]:
                _, request, is_retry = running.pop(future)
                try:
                    result = future.result()
                except (RunCancelledError, BrokenExecutor, CancelledError) as error:
                    if not is_retry:
                        name = escape_control_characters(request.instance.name)
                        logger.warning("%s: a worker died; trying once more", name)
                        retries.append(request)
                        continue
                    message = f"its worker died twice, perhaps for lack of memory ({error})"
                    result = RunResult(RunStatus.ERROR, message=message.removesuffix(" ()"))
                except RunEnvironmentError:
                    raise
                except Exception as error:
                    prefix = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
                    result = RunResult(RunStatus.ERROR, message=f"{prefix}{error}", exception=error)
                policy.tell(request, result)
                yield request, result
    finally:
        executor.cancel_runs()


def _submit(executor: Executor, slot_id: Hashable, request: RunRequest) -> Future[RunResult]:
    try:
        return executor.submit(slot_id, request)
    except Exception as error:  # the request does not pickle, or its file cannot be read
        future: Future[RunResult] = Future()
        future.set_exception(error)
        return future
