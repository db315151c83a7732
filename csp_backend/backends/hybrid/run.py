"""What both schedulers of the hybrid share: the warm-up, the exchange, and the fallback."""

import logging
from dataclasses import replace
from functools import cached_property

from csp_backend.backends.chain_statistics import ChainStatistics, ChoiceStatistics
from csp_backend.backends.cp_sat.process import WorkerError, has_idle_worker
from csp_backend.backends.hybrid.allocation import (
    BackendProgress,
    select_initial_share,
    select_share,
)
from csp_backend.backends.protocol import (
    NO_BOUND,
    BackendRun,
    RunSettings,
    ScoredSolution,
    TimeoutCheck,
    is_better,
)
from csp_backend.errors import ModelError
from csp_backend.modelling.problem import CSP, Integers
lazy from csp_backend.backends.cp_sat.client import CpSatClient

logger = logging.getLogger("csp_backend")

#: The chain runs alone for this much work; for the second if a worker needs no start-up, or has a
#: core of its own.
WARM_UP_WORK, SHORT_WARM_UP_WORK = 100_000_000, 20_000_000
#: The chain's work between two decisions of the scheduler.
NATIVE_STEP_WORK = 10_000_000


class HybridRun:
    """A `BackendRun` of the chain and CP-SAT. A subclass decides which of them runs."""

    def __init__(self, csp: CSP, native: BackendRun, settings: RunSettings) -> None:
        self._csp, self._native, self._settings = csp, native, settings
        self._n_jobs = len(settings.seeds)
        is_start_cheap = self._n_jobs > 1 or has_idle_worker()
        self._warm_up_work = SHORT_WARM_UP_WORK if is_start_cheap else WARM_UP_WORK
        self._client: CpSatClient | None = None
        self._hint: Integers | None = None
        self._has_cp_sat_failed = False
        self._native_progress, self._cp_sat_progress = BackendProgress(), BackendProgress()
        self.best: ScoredSolution | None = None
        self.lower_bound, self.finished = NO_BOUND, False

    @property
    def work(self) -> int:
        return self._native.work + (self._client.work if self._client else 0)

    @property
    def nodes(self) -> int:
        return self._native.nodes + (self._client.nodes if self._client else 0)

    @property
    def worker_seconds(self) -> float:
        return self._client.cpu_seconds if self._client else 0

    def advance(self, work_limit: float, is_timed_out: TimeoutCheck) -> None:
        if self._has_cp_sat_failed or self._native.work < self._warm_up_work:
            self._advance_native(work_limit, is_timed_out)
            return
        if self._client is None:
            self._client = CpSatClient(
                self._csp, self._settings.seeds[0], self._settings.is_repeatable
            )
            self._client.hint = self._hint
        if self._should_advance_native(self._client, is_timed_out):
            self._advance_native(work_limit, is_timed_out)

    def _should_advance_native(self, client: CpSatClient, is_timed_out: TimeoutCheck) -> bool:
        """Take CP-SAT's step. If it fails, the chain continues alone."""
        try:
            is_native_turn = self._schedule_step(client, is_timed_out)
            self._merge_cp_sat_results(client)
        except (ModelError, WorkerError) as error:
            level = logging.WARNING if isinstance(error, WorkerError) else logging.INFO
            logger.log(level, "The chain continues without CP-SAT: %s", error)
            self._has_cp_sat_failed = True
            client.close(is_reusable=False)
            return False
        return is_native_turn and not self.finished

    def _schedule_step(self, client: CpSatClient, is_timed_out: TimeoutCheck) -> bool:
        """Start, poll or suspend CP-SAT, and return whether the chain takes a step."""
        raise NotImplementedError

    def _advance_native(self, work_limit: float, is_timed_out: TimeoutCheck) -> None:
        native = self._native
        native.best = self.best if is_better(self.best, native.best) else native.best
        native.lower_bound = max(native.lower_bound, self.lower_bound)
        try:
            native.advance(
                native.work + min(work_limit - self.work, NATIVE_STEP_WORK), is_timed_out
            )
        finally:  # Ctrl-C must not lose a solution
            self._merge_results(native, self._native_progress)

    def _merge_cp_sat_results(self, client: CpSatClient) -> None:
        if self.best is not None and (
            (client.finished and is_better(self.best, client.best))
            or client.lower_bound > self.best.cost
        ):
            raise WorkerError("its proof or bound contradicts a known solution")
        self._merge_results(client, self._cp_sat_progress)

    def _merge_results(self, source: BackendRun | CpSatClient, progress: BackendProgress) -> None:
        if is_better(source.best, self.best):
            self.best = source.best
            progress.record_success()
        if source.lower_bound > self.lower_bound:
            self.lower_bound, progress.effort_at_bound = source.lower_bound, progress.effort
        is_gap_closed = self.best is not None and self.lower_bound >= self.best.cost
        self.finished = self.finished or source.finished or is_gap_closed

    def _share_results(self, client: CpSatClient) -> None:
        """Prepare `client` for an episode from the best solution and bound of both backends."""
        client.best, client.lower_bound = self.best, self.lower_bound

    def _get_native_share(self) -> float:
        if self.best is None:
            return self._initial_share
        return select_share(self._native_progress, self._cp_sat_progress)

    @cached_property
    def _initial_share(self) -> float:
        return select_initial_share(self._csp, self._settings.expects_refutation)

    def set_hint(self, values: Integers) -> None:
        self._hint = values
        self._native.set_hint(values)

    def get_chain_statistics(self) -> ChainStatistics | None:
        statistics, client = self._native.get_chain_statistics(), self._client
        if client is None or not client.n_episodes:
            return statistics
        statistics = statistics or ChainStatistics((), {})
        rows = (
            ("chain", 1, self._native_progress.n_successes, self._native.work),
            ("cp-sat", client.n_episodes, self._cp_sat_progress.n_successes, client.work),
        )
        choices = [ChoiceStatistics("hybrid", "backend", *row) for row in rows]
        return replace(statistics, choices=(*choices, *statistics.choices))

    def pause(self) -> None:
        self._native.pause()
        if self._client:
            self._client.suspend_worker()

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._native.close()
