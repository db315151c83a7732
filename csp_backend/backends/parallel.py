"""Several runs in threads, which share their best solution."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from csp_backend.backends.chain_statistics import ChainStatistics
from csp_backend.backends.protocol import (
    NO_BOUND,
    POLL_INTERVAL_SECONDS,
    BackendRun,
    ScoredSolution,
    TimeoutCheck,
    is_better,
)
from csp_backend.modelling.problem import Integers

# Each run's work per round grows from the minimum, for easy models, to about 20 ms.
MIN_ROUND_WORK, MAX_ROUND_WORK = 500_000, 20_000_000


class ParallelRun:
    """A `BackendRun` composed of two or more others. The first uses the calling thread.

    If `is_repeatable`, the runs wait for each other after each round, a fixed amount of work.
    Otherwise none waits, so the first searches as fast as it would alone.
    """

    worker_seconds = 0.0

    def __init__(self, runs: Sequence[BackendRun], is_repeatable: bool) -> None:
        self._runs, self._executor = runs, ThreadPoolExecutor(len(runs) - 1)
        self._is_repeatable, self._stop = is_repeatable, threading.Event()
        self._futures: list[Future[None]] = []
        self.best: ScoredSolution | None = None
        self.lower_bound, self.finished = NO_BOUND, False

    @property
    def work(self) -> int:
        return sum(run.work for run in self._runs)

    @property
    def nodes(self) -> int:
        return sum(run.nodes for run in self._runs)

    def advance(self, work_limit: float, is_timed_out: TimeoutCheck) -> None:
        """Execute one round of the first run. Only the calling thread reads the clock."""
        first, *others = self._runs
        round_work = min(max(first.work // 8, MIN_ROUND_WORK), MAX_ROUND_WORK)
        budget = min(round_work, (work_limit - self.work) / len(self._runs))
        if not self._futures:
            self._stop.clear()
            self._futures = [self._executor.submit(self._run_rounds, run, budget) for run in others]
        is_pausing = True
        try:
            self._run_round(first, budget, is_timed_out)
            while self._is_repeatable and not is_timed_out():
                if not wait(self._futures, POLL_INTERVAL_SECONDS).not_done:
                    break
            is_pausing = self._is_repeatable or any(future.done() for future in self._futures)
        finally:
            if is_pausing or first.finished:
                self.pause()
            else:
                self._merge_results()

    def _run_rounds(self, run: BackendRun, work_budget: float) -> None:
        self._run_round(run, work_budget, self._stop.is_set)
        while not (self._is_repeatable or run.finished or self._stop.is_set()):
            self._run_round(run, MAX_ROUND_WORK, self._stop.is_set)

    def _run_round(self, run: BackendRun, work_budget: float, is_timed_out: TimeoutCheck) -> None:
        run.best = self.best if is_better(self.best, run.best) else run.best
        run.lower_bound = max(run.lower_bound, self.lower_bound)
        work_limit = run.work + work_budget
        while not run.finished and run.work < work_limit and not (run.work and is_timed_out()):
            run.advance(work_limit, is_timed_out)

    def _merge_results(self) -> None:
        for run in self._runs:
            self.best = best if is_better(best := run.best, self.best) else self.best
            self.lower_bound = max(self.lower_bound, run.lower_bound)

    def pause(self) -> None:
        self._stop.set()
        wait(self._futures)
        futures, self._futures = self._futures, []
        self._merge_results()
        for future in futures:
            future.result()
        self.finished = any(run.finished for run in self._runs)

    def set_hint(self, values: Integers) -> None:
        for run in self._runs:
            run.set_hint(values)

    def get_chain_statistics(self) -> ChainStatistics | None:
        return self._runs[0].get_chain_statistics()

    def close(self) -> None:
        self._stop.set()
        self._executor.shutdown()
        for run in self._runs:
            run.close()
