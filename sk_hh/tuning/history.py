"""The runs of one tuning: their outcomes, the budget that they have used, and their storage."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hh_core.execution.runs import (
    FAULTS,
    NO_ANSWER_MESSAGE,
    Instance,
    RunRequest,
    RunResult,
    RunStatus,
    Solver,
)
from hh_core.execution.store import CostDefinition
from sk_hh.tuning.grid import ParameterGrid

#: A run is charged at least this fraction of the budget, so that free runs cannot go on forever.
MIN_CHARGE_FRACTION = 1e-5
#: The same for a crash, which a metered solver reports at no cost.
MIN_FAULT_CHARGE_FRACTION = 2e-4
ROUNDING_MARGIN = 1e-9


class Trial(NamedTuple):
    configuration: np.ndarray
    instance: int  # an index
    seed: int | None
    status: RunStatus
    elapsed: float
    quality: float  # signed so that less is better; NaN if there is none
    message: str


class RunHistory:
    """Creates requests and records results, so that every phase shares one budget."""

    def __init__(
        self,
        solver: Solver,
        grid: ParameterGrid,
        instances: Sequence[Instance],
        cost: CostDefinition,
        budget: float,
        max_runs: float,
        save_run: Callable[[RunRequest, RunResult], None],
    ) -> None:
        self.grid, self.instances, self.cost = grid, instances, cost
        self.budget, self.max_runs = budget, max_runs
        self.trials: list[Trial] = []
        self.consumed = 0.0
        self.has_verdicts = False
        self._solver, self._save_run = solver, save_run
        self._running: dict[int, tuple[RunRequest, np.ndarray, int]] = {}  # by the request's id
        self._verdicts: dict[int, tuple[int, str]] = {}  # by instance: its authority and itself
        self.evidence: set[str | None] = set()

    @property
    def is_quality(self) -> bool:
        return self.cost.unit == "quality"

    @property
    def available(self) -> float:
        """The budget that is neither consumed nor reserved by the limits of runs in progress."""
        reserved = sum(request.limits.cutoff for request, *_ in self._running.values())
        return self.budget * (1 - ROUNDING_MARGIN) - self.consumed - reserved

    @property
    def run_count(self) -> int:
        return len(self.trials) + len(self._running)

    @property
    def running_count(self) -> int:
        return len(self._running)

    def create_request(
        self, configuration: np.ndarray, instance: int, cap: float, seed: int | None
    ) -> RunRequest:
        limits = self.cost.limits._replace(cutoff=float(cap))
        parameters = self.grid.to_parameters(configuration)
        request = RunRequest(self._solver, self.instances[instance], limits, parameters, seed)
        self._running[id(request)] = request, configuration, instance
        return request

    def record_result(self, request: RunRequest, result: RunResult) -> Trial:
        _, configuration, instance = self._running.pop(id(request))
        if result.status == RunStatus.TIMEOUT and request.limits.cutoff < self.cost.limits.cutoff:
            result = result._replace(status=RunStatus.CAPPED)
        if result.status == RunStatus.ERROR:
            result = result._replace(status=RunStatus.CRASH)
        else:
            self._save_run(request, result)
        return self.add_trial(configuration, instance, request.seed, result)

    def add_trial(
        self, configuration: np.ndarray, instance: int, seed: int | None, result: RunResult
    ) -> Trial:
        """Add a result that is new, or that was read from the store."""
        status, message, cutoff = result.status, result.message, self.cost.limits.cutoff
        elapsed = result.get_elapsed(self.cost.limits.clock) or 0.0
        self.evidence |= {result.answer_kind, result.verdict}
        if status == RunStatus.OK and result.lacks_answer(self.evidence):
            status, message = RunStatus.CRASH, NO_ANSWER_MESSAGE
        elif status == RunStatus.OK and result.verdict is not None:
            is_default = bool((configuration == self.grid.default).all())
            if expected := self._find_contradiction(instance, result, is_default):
                status = RunStatus.WRONG
                message = f"its answer, {result.verdict}, contradicts {expected}"
        if status not in FAULTS and not self.is_quality:  # the cutoff may have changed since
            is_stopped = status != RunStatus.OK
            status = (
                RunStatus.TIMEOUT
                if elapsed >= cutoff
                else RunStatus.CAPPED
                if is_stopped
                else status
            )
        minimum = MIN_FAULT_CHARGE_FRACTION if status in FAULTS else MIN_CHARGE_FRACTION
        self.consumed += max(elapsed, minimum * self.budget if self.budget < math.inf else 0)
        quality = math.nan if status != RunStatus.OK or result.quality is None else result.quality
        sign = -1 if self.cost.maximize else 1
        self.trials.append(
            Trial(configuration, instance, seed, status, elapsed, sign * quality, message)
        )
        return self.trials[-1]

    def _find_contradiction(self, instance: int, result: RunResult, is_default: bool) -> str:
        """A verified solution outranks the defaults' verdict, which outranks the first one."""
        self.has_verdicts = True
        authority = 2 * result.is_verified + is_default, str(result.verdict)
        if instance not in self._verdicts or authority[0] > self._verdicts[instance][0]:
            self._verdicts[instance] = authority
        expected = self._verdicts[instance][1]
        return "" if result.verdict == expected else expected
