"""The `Backend` of the strategy "cp-sat": CP-SAT alone, with its default parameters."""

import math

from csp_backend.backends.chain_statistics import ChainStatistics
from csp_backend.backends.cp_sat.client import CpSatClient
from csp_backend.backends.cp_sat.parameters import format_standalone_search
from csp_backend.backends.cp_sat.process import WorkerError
from csp_backend.backends.protocol import (
    NO_BOUND,
    POLL_INTERVAL_SECONDS,
    RunSettings,
    ScoredSolution,
    TimeoutCheck,
    is_better,
)
from csp_backend.errors import UnsupportedError
from csp_backend.modelling.problem import CSP, Integers
from csp_backend.strategy import Strategy


def load_code(csp: CSP, strategy: Strategy) -> None:
    """Do nothing: only the worker imports OR-Tools."""


def prepare_model(csp: CSP, strategy: Strategy) -> None:
    """Do nothing: the worker translates the model."""


def create_run(
    csp: CSP, strategy: Strategy, settings: RunSettings, is_timed_out: TimeoutCheck
) -> CpSatRun:
    return CpSatRun(csp, settings)


class CpSatRun:
    """A `BackendRun` of one episode, or of a new one whenever the caller has a better solution."""

    def __init__(self, csp: CSP, settings: RunSettings) -> None:
        self._client = CpSatClient(csp, settings.seeds[0], settings.is_repeatable)
        self._settings = settings
        self.best: ScoredSolution | None = None
        self.lower_bound, self.finished, self.work = NO_BOUND, False, 0

    @property
    def nodes(self) -> int:
        return self._client.nodes

    @property
    def worker_seconds(self) -> float:
        return self._client.cpu_seconds

    def advance(self, work_limit: float, is_timed_out: TimeoutCheck) -> None:
        try:
            self._poll_client(is_timed_out)
        except (UnsupportedError, WorkerError) as error:
            self._client.close(is_reusable=False)
            raise UnsupportedError(f"CP-SAT cannot search this model: {error}") from error

    def _poll_client(self, is_timed_out: TimeoutCheck) -> None:
        client, settings, n_jobs = self._client, self._settings, len(self._settings.seeds)
        if not client.is_ready:
            client.prepare_worker(is_timed_out)
            self.work = client.work
            return
        if not client.is_solving or is_better(self.best, client.best):
            client.best = self.best
            parameters = format_standalone_search(n_jobs, settings.is_repeatable)
            client.start_episode(parameters, settings.work_limit - self.work)
        client.enforce_quota(n_jobs)
        client.receive_event(POLL_INTERVAL_SECONDS)
        self.best, self.finished, self.work = client.best, client.finished, client.work
        self.lower_bound = max(self.lower_bound, client.lower_bound)
        if not (client.is_solving or client.finished):
            if not settings.is_repeatable:
                raise WorkerError("it stopped at its own memory limit")
            self.work = max(self.work, math.ceil(settings.work_limit))

    def set_hint(self, values: Integers) -> None:
        self._client.hint = values

    def get_chain_statistics(self) -> ChainStatistics | None:
        return None

    def pause(self) -> None:
        self._client.suspend_worker()

    def close(self) -> None:
        self._client.close()
