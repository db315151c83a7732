"""Parallel search in synchronous rounds: each worker advances a copy, and the copies are merged."""

import copy
import math
import pickle
import time
import traceback
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import NamedTuple

import cloudpickle
import numpy as np

from hh_core.execution.calls import SINGLE_THREADED, FunctionSolver
from hh_core.execution.executors import LocalExecutor
from hh_core.execution.runs import (
    Instance,
    RunEnvironmentError,
    RunRequest,
    RunResult,
    RunStatus,
    summarize_failure,
)
from hh_core.execution.slots import RunCancelledError
from pymoo_hh.local_search.heuristics import AdaptiveHeuristic
from pymoo_hh.local_search.runner import HeuristicError, SearchRunner
from pymoo_hh.local_search.search import SequenceSearch

MIN_ROUND_SECONDS = 0.1
ROUND_TO_OVERHEAD_RATIO = 15  # a timed round is at least this many times its synchronisation
ROUND_COUNT = 40  # under a limit on evaluations
MIN_ROUND_EVALUATIONS, MAX_ROUND_EVALUATIONS = 10, 20_000  # for each worker
UNLIMITED_ROUND_EVALUATIONS = 1000  # if the termination has no limit
ROLE = "a worker of MarkovSearch"


class RoundTask(NamedTuple):
    packed_search: bytes
    seed: int
    max_evaluations: float
    max_seconds: float
    job_count: int


class RoundResult(NamedTuple):
    search: SequenceSearch
    error_message: str = ""
    error_traceback: str = ""
    packed_cause: bytes = b""


class Worker:
    """The function that runs in each process. It holds what is sent once: the user's code."""

    def __init__(self, runner: SearchRunner) -> None:
        self._heuristics = runner.search.pool.heuristics
        self._runner = copy.copy(runner)
        del self._runner.search

    def __call__(self, task: RoundTask | None) -> RoundResult | None:
        """Run one round. With no task, it only shows that the process has started."""
        if task is None:
            return None
        runner = self._runner
        runner.search = search = pickle.loads(task.packed_search)
        self.attach_heuristics(search)
        search.prepare_copy(task.seed, task.job_count)
        end_count = search.evaluation_count + task.max_evaluations
        deadline = min(time.time() + task.max_seconds, search.budget.get_deadline())
        try:
            while search.evaluation_count < end_count and time.time() < deadline:
                runner.run_steps(end_count - search.evaluation_count)
            search.finish_episode()
        except HeuristicError as error:
            result = RoundResult(search, str(error), traceback.format_exc())
            with suppress(Exception):  # not every exception can be pickled
                result = result._replace(packed_cause=cloudpickle.dumps(error.__cause__))
            return result
        finally:
            _detach_heuristics(search)
        return RoundResult(search)

    def attach_heuristics(self, search: SequenceSearch) -> None:
        pairs = zip(search.pool.heuristics, self._heuristics, strict=True)
        search.pool.heuristics = [sent or own for sent, own in pairs]


def iterate_rounds(
    runner: SearchRunner, job_count: int, rng: np.random.Generator
) -> Generator[None]:
    """Advance ``runner.search`` by one round for each iteration. Closing it ends the workers."""
    runner.search.finish_episode()
    worker, round_seconds = Worker(runner), math.inf
    solver = FunctionSolver(worker, ROLE, SINGLE_THREADED)
    with closing(LocalExecutor(job_count)) as executor:

        def submit_task(job: int, task: RoundTask | None) -> Future[RunResult]:
            return executor.submit(job, RunRequest(solver, Instance(ROLE, "", task)))

        if runner.search.budget.max_seconds < math.inf:
            # Starting a process takes a large part of a short run, so search here meanwhile.
            round_seconds = MIN_ROUND_SECONDS
            startups = [submit_task(job, None) for job in range(job_count)]
            while not all(future.done() for future in startups):
                search = runner.search
                runner.run_steps(search.budget.count_remaining(search.evaluation_count))
                yield

        while True:
            start_time, packed_search = time.perf_counter(), _pack_search(worker, runner.search)
            futures = [
                submit_task(job, RoundTask(packed_search, seed, count, round_seconds, job_count))
                for job, (count, seed) in enumerate(
                    zip(
                        _allocate_evaluations(runner.search, job_count),
                        rng.integers(2**63, size=job_count).tolist(),
                        strict=True,
                    )
                )
            ]
            outcomes = [_collect_round(future) for future in futures]
            if searches := [search for search, _ in outcomes if search is not None]:
                merged = merge_searches(runner.search, searches)
                worker.attach_heuristics(merged)
                runner.search = merged
            for _, error in outcomes:
                if error is not None:
                    raise error
            if round_seconds < math.inf:
                overhead = time.perf_counter() - start_time - round_seconds
                target = max(ROUND_TO_OVERHEAD_RATIO * overhead, MIN_ROUND_SECONDS)
                round_seconds = min(target, 1.5 * round_seconds)
            yield


def merge_searches(origin: SequenceSearch, copies: list[SequenceSearch]) -> SequenceSearch:
    """The copy with the best current solution, with the findings and the counts of all copies."""
    merged = min(copies, key=lambda search: (search.current.violation, search.current.score))
    statistics, evaluation_count = origin.statistics, origin.evaluation_count
    initial_totals = copy.deepcopy(statistics.heuristics)
    for search in copies:
        offset = evaluation_count - origin.evaluation_count
        statistics.merge_round(search.statistics, initial_totals, offset)
        evaluation_count += search.evaluation_count - origin.evaluation_count
    for count, search in enumerate((each for each in copies if each is not merged), 2):
        merged.merge_findings(search, 1 / count)
    if any(search.statistics.optima for search in copies):
        statistics.add_optimum(evaluation_count, merged.optimum.get_costs())
    merged.statistics, merged.evaluation_count = statistics, evaluation_count
    merged.budget = origin.budget
    return merged


def _allocate_evaluations(search: SequenceSearch, job_count: int) -> list[float]:
    """Each job's limit for one round. Together they do not exceed the termination's limit."""
    budget = search.budget
    if budget.max_seconds < math.inf:
        count = math.inf
    elif budget.max_evaluations < math.inf:
        count = budget.max_evaluations // (ROUND_COUNT * job_count)
        count = min(max(count, MIN_ROUND_EVALUATIONS), MAX_ROUND_EVALUATIONS)
    else:
        count = UNLIMITED_ROUND_EVALUATIONS
    total = min(count * job_count, budget.count_remaining(search.evaluation_count))
    return [total if total == math.inf else (total + job) // job_count for job in range(job_count)]


def _detach_heuristics(search: SequenceSearch) -> None:
    """Keep only the heuristics whose state is learned, so that the user's are not sent again."""
    pool = search.pool
    pool.heuristics = [h if isinstance(h, AdaptiveHeuristic) else None for h in pool.heuristics]  # type: ignore[misc]


def _pack_search(worker: Worker, search: SequenceSearch) -> bytes:
    statistics = search.statistics
    try:
        _detach_heuristics(search)
        search.statistics = statistics.copy_totals()
        return cloudpickle.dumps(search)
    except Exception as error:
        message = f"n_jobs needs solutions that can be pickled: {type(error).__name__}: {error}"
        raise HeuristicError(message) from error
    finally:
        search.statistics = statistics
        worker.attach_heuristics(search)


def _collect_round(
    future: Future[RunResult],
) -> tuple[SequenceSearch | None, HeuristicError | None]:
    """A worker's search, unless it was lost, and its failure, if any."""
    try:
        run = future.result()
    except (RunCancelledError, RunEnvironmentError) as cause:
        return None, HeuristicError(str(cause))
    if run.status != RunStatus.OK:
        return None, HeuristicError(summarize_failure(ROLE, run.message))
    result: RoundResult = run.answer
    if not result.error_message:
        return result.search, None
    error = HeuristicError(result.error_message)
    error.add_note(f"In {ROLE}:\n{result.error_traceback}")
    with suppress(Exception):  # not every exception can be rebuilt from its arguments
        error.__cause__ = pickle.loads(result.packed_cause)
    return result.search, error
