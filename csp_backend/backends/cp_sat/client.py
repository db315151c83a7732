"""The caller's side of CP-SAT's search of one model: its episodes, results and CPU quota."""

import math
from time import perf_counter, process_time

from csp_backend.backends.cp_sat.flattening import CALLS_PER_STEP, flatten_model
from csp_backend.backends.cp_sat.messages import SolveRequest, SolverEvent
from csp_backend.backends.cp_sat.process import (
    WorkerError,
    WorkerProcess,
    acquire_worker,
    release_worker,
)
from csp_backend.backends.protocol import NO_BOUND, ScoredSolution, TimeoutCheck, is_better
from csp_backend.modelling.problem import CSP, Integers

WORK_PER_DETERMINISTIC_SECOND, WORK_PER_CPU_SECOND = 2_000_000_000, 1_000_000_000
#: The work charged for a call of a predicate, and the most that one step of tabulation spends.
WORK_PER_CALL, TABULATION_STEP_WORK = 1000, 5_000_000
#: The CPU seconds that the worker may save up while it uses less than its cores.
MAX_CPU_CREDIT = 0.1
#: An episode with a work budget has stalled after OFFSET + FACTOR * (the expected CPU seconds).
STALL_SECONDS_OFFSET, STALL_SECONDS_FACTOR = 20, 20


class CpSatClient:
    """Its methods raise UnsupportedError or WorkerError if CP-SAT cannot search the model.

    CP-SAT accepts no solution or bound while it runs, so each exchange starts a new *episode*.

    Parameters
    ----------
    csp
        The model.
    seed
        Seeds the episodes.
    is_repeatable
        Whether `work` comes from CP-SAT's deterministic time, or else from its CPU time.
    """

    def __init__(self, csp: CSP, seed: int, is_repeatable: bool) -> None:
        self._csp, self._seed, self._is_repeatable = csp, seed, is_repeatable
        self._flattening = flatten_model(csp)
        self._worker: WorkerProcess | None = None
        self.best: ScoredSolution | None = None
        self.hint: Integers | None = None
        self.lower_bound, self.finished, self.is_solving = NO_BOUND, False, False
        self.work = self.nodes = self.n_episodes = 0
        self.cpu_seconds, self.is_parallel = 0.0, False
        # The CPU seconds of the current episode, before and after it started its portfolio.
        self.presolve_seconds = self.search_seconds = 0.0
        self._episode_work = self._episode_nodes = 0
        self._stall_seconds, self._n_cores, self._credit = math.inf, 0, MAX_CPU_CREDIT
        self._clocks = 0.0, 0.0, 0.0

    @property
    def is_ready(self) -> bool:
        return self._worker is not None

    def prepare_worker(self, is_timed_out: TimeoutCheck) -> None:
        """Take one step of flattening the model. After the last, send it to a worker."""
        work_limit = self.work + TABULATION_STEP_WORK
        try:
            while self.work < work_limit and not is_timed_out():
                next(self._flattening)
                self.work += CALLS_PER_STEP * WORK_PER_CALL
        except StopIteration as stop:
            self._worker = worker = acquire_worker()
            worker.send_message(stop.value)
            self._clocks = perf_counter(), process_time(), worker.measure_usage().cpu_seconds

    def start_episode(self, parameters: str, work_budget: float = math.inf) -> None:
        """Search from `best` and `lower_bound`, which the caller may have improved."""
        assert self._worker is not None
        self._worker.n_episodes += 1
        parameters += f" random_seed:{(self._seed + self.n_episodes + 1) % 2**31}"
        parameters += f" max_deterministic_time:{work_budget / WORK_PER_DETERMINISTIC_SECOND}"
        request = SolveRequest(self._worker.n_episodes, parameters, self.hint, self.lower_bound)
        if self.best is not None:
            values = self.best.values[: len(self._csp.names)]
            request = request._replace(hint=values, max_cost=self.best.cost)
        self._worker.send_message(request)
        self.n_episodes, self.is_solving = self.n_episodes + 1, True
        self._episode_work = self._episode_nodes = 0
        self.presolve_seconds = self.search_seconds = 0.0
        expected_seconds = work_budget / WORK_PER_CPU_SECOND
        self._stall_seconds = STALL_SECONDS_OFFSET + STALL_SECONDS_FACTOR * expected_seconds

    def enforce_quota(self, n_cores: int, n_reserved_cores: int = 0) -> None:
        """Charge the worker's CPU time, and suspend it while that exceeds its quota.

        From now on, the worker and this process share `n_cores`; with 0 the worker is suspended.
        `n_reserved_cores` are for this process alone.
        """
        if self._worker is None:
            return
        usage = self._worker.measure_usage()
        previous, self._clocks = self._clocks, (perf_counter(), process_time(), usage.cpu_seconds)
        wall_seconds, own_seconds, worker_seconds = (
            now - before for now, before in zip(self._clocks, previous, strict=True)
        )
        allowance = self._n_cores * wall_seconds
        allowance -= min(own_seconds, allowance / 2)  # other threads must not starve the worker
        self._credit = min(self._credit + allowance - worker_seconds, MAX_CPU_CREDIT)
        self._n_cores = n_cores
        self._worker.reserve_cores(n_reserved_cores)
        self._worker.set_suspended(n_cores == 0 or self._credit < 0)
        self.cpu_seconds += worker_seconds
        self.is_parallel = usage.is_parallel
        if self.is_parallel:
            self.search_seconds += worker_seconds
        else:
            self.presolve_seconds += worker_seconds
        if not self._is_repeatable:
            self.work += int(worker_seconds * WORK_PER_CPU_SECOND)
        elif self.is_solving and self.presolve_seconds + self.search_seconds > self._stall_seconds:
            raise WorkerError(f"it did not use its work in {self._stall_seconds:.0f} CPU seconds")

    def suspend_worker(self) -> None:
        """Suspend the worker until the next call of `enforce_quota`."""
        if self._worker is not None:
            self._n_cores = 0
            self._worker.set_suspended(True)

    def receive_event(self, timeout: float) -> bool:
        """Apply the worker's next event. Return False if there is none within `timeout` seconds."""
        if self._worker is None or (event := self._worker.receive_event(timeout)) is None:
            return False
        if event.episode == self._worker.n_episodes:
            self._apply_event(event)
        return True

    def _apply_event(self, event: SolverEvent) -> None:
        if event.kind == "failed":
            raise WorkerError(event.message)
        if is_better(event.solution, self.best):
            self.best = event.solution
        self.lower_bound = max(self.lower_bound, event.lower_bound)
        if self._is_repeatable:
            work = int(event.deterministic_time * WORK_PER_DETERMINISTIC_SECOND)
            self.work += max(work - self._episode_work, 0)
            self._episode_work = max(work, self._episode_work)
        self.nodes += max(event.nodes - self._episode_nodes, 0)
        self._episode_nodes = max(event.nodes, self._episode_nodes)
        self.is_solving = event.kind in ("solution", "bound")
        is_satisfied = self._csp.objective is None and self.best is not None
        self.finished = event.kind == "finished" or is_satisfied

    def close(self, is_reusable: bool = True) -> None:
        if self._worker is not None:
            (release_worker if is_reusable else WorkerProcess.kill_process)(self._worker)
        self._worker, self.is_solving = None, False
