"""The hybrid without a work limit: CP-SAT keeps running, and is suspended to share the cores."""

from time import perf_counter

from csp_backend.backends.cp_sat.parameters import format_portfolio
from csp_backend.backends.hybrid.run import HybridRun
from csp_backend.backends.protocol import POLL_INTERVAL_SECONDS, TimeoutCheck, is_better
lazy from csp_backend.backends.cp_sat.client import CpSatClient

#: The chain's turn starts when it is this many seconds behind its share, and ends as far ahead.
TURN_HYSTERESIS_SECONDS = 0.02
#: With several jobs, the chain's threads run for this multiple of its share of the wall time.
PARALLEL_DUTY_FACTOR = 1.25
#: An episode is replaced by one from the chain's better solution once it has searched for
#: max(its presolve, MIN_SECONDS) * GROWTH ** episodes, or a multiple while the chain is improving.
RESTART_MIN_SECONDS, RESTART_GROWTH, IMPROVING_RESTART_FACTOR = 0.1, 1.5, 3


class TimeSharingRun(HybridRun):
    """With one job the backends alternate. With more, CP-SAT gets the remaining cores."""

    _is_native_turn = False
    _deficit = 0.0  # the seconds by which the chain is behind its share

    def advance(self, work_limit: float, is_timed_out: TimeoutCheck) -> None:
        start_time, native_work = perf_counter(), self._native.work
        super().advance(work_limit, is_timed_out)
        seconds = perf_counter() - start_time
        native_seconds = seconds * (self._native.work > native_work)
        self._native_progress.effort += native_seconds
        if self._client:
            self._cp_sat_progress.effort = self._client.cpu_seconds
            factor = PARALLEL_DUTY_FACTOR if self._n_jobs > 1 else 1
            duty_cycle = min(factor * self._get_native_share(), 1)
            self._deficit += duty_cycle * seconds - native_seconds
            if self._n_jobs > 1:  # turns on a core that CP-SAT left idle are free
                self._deficit = max(self._deficit, -2 * TURN_HYSTERESIS_SECONDS)

    def _schedule_step(self, client: CpSatClient, is_timed_out: TimeoutCheck) -> bool:
        if abs(self._deficit) > TURN_HYSTERESIS_SECONDS:
            self._is_native_turn = self._deficit > 0
        if not client.is_ready:
            if not self._is_native_turn:
                client.prepare_worker(is_timed_out)
            return self._is_native_turn
        if not client.is_solving or self._should_restart(client):
            self._share_results(client)
            has_objective = self._csp.objective is not None
            client.start_episode(
                format_portfolio(self._n_jobs, has_objective, self._settings.expects_refutation)
            )
        has_idle_core = self._n_jobs > 1 and not client.is_parallel  # presolve is sequential
        runs_native = self._is_native_turn or has_idle_core
        if self._n_jobs == 1:
            client.enforce_quota(0 if runs_native else 1)
        else:
            is_contended = runs_native and not has_idle_core
            client.enforce_quota(self._n_jobs, self._n_jobs // 2 if is_contended else 0)
        if not runs_native:
            self._native.pause()
        has_event = client.receive_event(0 if runs_native else 2 * POLL_INTERVAL_SECONDS)
        while has_event and client.is_solving and not client.finished:
            has_event = client.receive_event(0)
        return runs_native

    def _should_restart(self, client: CpSatClient) -> bool:
        seconds = max(client.presolve_seconds, RESTART_MIN_SECONDS)
        seconds *= RESTART_GROWTH ** (client.n_episodes - 1)
        if self._native_progress.is_improving:
            seconds *= IMPROVING_RESTART_FACTOR
        return is_better(self.best, client.best) and client.search_seconds > seconds
