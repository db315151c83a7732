"""Solve one instance as a selector plans: presolve, compute features, and follow the schedules."""

import logging
import math
from collections.abc import Hashable, Iterator, Mapping, Set
from contextlib import closing
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

from hh_core.execution.executors import LocalExecutor
from hh_core.execution.loop import iterate_runs
from hh_core.execution.runs import (
    NO_ANSWER_MESSAGE,
    Clock,
    Instance,
    Limits,
    RunRequest,
    RunResult,
    RunStatus,
    summarize_failure,
)
from hh_core.text import escape_control_characters
from sk_hh._text import format_names
from sk_hh.portfolio.adapters import FeatureAdapter, RunOptions, SolverAdapter
from sk_hh.portfolio.settings import FEATURES_ROLE, Settings
lazy from sk_hh.selection.planning import Planner

#: The only feature of a model for which feature extraction failed on every instance.
PLACEHOLDER_FEATURE = "undescribed"
_MIN_TIME_FRACTION = 1e-9  # of the cutoff; less is rounding error

logger = logging.getLogger("sk_hh.portfolio")


class Try(NamedTuple):
    solver: str
    status: str
    seconds: float
    message: str


@dataclass(frozen=True)
class Outcome:
    """The result of `Portfolio.solve`.

    Attributes
    ----------
    solved
        Whether a solver gave an answer within the cutoff, and the check accepted it.
    solver
        The name of the winner, or None.
    answer
        What the winner returned or, if it is a command, printed. None if there is no winner.
    seconds
        The features and the runs up to the answer, less the start of workers. If all solvers are
        metered, what they consumed.
    quality
        The answer's, where the costs are a quality.
    exit_code
        The winner's, if it is a command.
    errors
        The end of the winner's error output.
    tries
        Each run that ended, as ``(solver, status, seconds, message)``.
    """

    solved: bool
    solver: str | None
    answer: Any = field(repr=False)
    seconds: float
    quality: float | None = None
    exit_code: int | None = None
    errors: str = field(default="", repr=False)
    tries: list[Try] = field(default_factory=list, repr=False)


@dataclass
class _Lane:
    """The runs of one core, as pairs of a solver and its time."""

    entries: Iterator[tuple[str, float]]
    elapsed: float
    request: RunRequest | None = None
    success: tuple[str, RunResult] | None = None


class SchedulePolicy:
    """Follows a planner's schedules for one instance, with a lane for each slot.

    `evidence` has, by solver, the kinds of answer that it gave in training.
    """

    def __init__(
        self,
        settings: Settings,
        options: RunOptions,
        executor: LocalExecutor,
        instance: Any,
        evidence: Mapping[str, Set[str | None]],
    ) -> None:
        settings.check_instance_type(instance)
        self._settings, self._options, self._executor = settings, options, executor
        self._instance, self._evidence = Instance(str(instance)[:80], "", instance), evidence
        self._deadline, self._elapsed = settings.cutoff, 0.0
        self._tries: list[Try] = []
        self._insufficient_seconds: dict[str, float] = {}  # by solver
        self._lane_indices: dict[str, int] = {}  # by solver
        self._lanes: dict[Hashable, _Lane] = {}  # by slot

    def solve_instance(self, planner: Planner, n_jobs: int) -> Outcome:
        settings = self._settings
        if unknown := [name for name in planner.heuristics if name not in settings.solvers]:
            raise ValueError(
                f"the model chooses among solvers that the portfolio lacks: {format_names(unknown)}"
            )
        self._run_lanes(lanes := [_Lane(iter(planner.presolve), 0)])
        if not lanes[0].success and self._elapsed < self._deadline:
            features = self._compute_features(planner)
            ranking = planner.rank_heuristics(features)
            schedules = planner.build_plan(features, self._deadline - self._elapsed, n_jobs)
            self._lane_indices = {
                name: index for index, schedule in enumerate(schedules) for name, _ in schedule
            }
            lanes = [
                _Lane(self._extend_schedule(schedule, ranking, index), self._elapsed)
                for index, schedule in enumerate(schedules)
            ]
            # Metered lanes run in turn, since only their meters tell which is first.
            for group in ([lane] for lane in lanes) if settings.is_metered else [lanes]:
                self._run_lanes(group)
        sign = -1 if settings.maximize else 1
        successes = [(*lane.success, lane.elapsed) for lane in lanes if lane.success]
        if not successes:
            return Outcome(False, None, None, self._elapsed, tries=self._tries)
        name, result, elapsed = min(
            successes, key=lambda success: (sign * (success[1].quality or 0), success[2])
        )
        if result.is_truncated:
            _warn(f"{name} printed more than is kept: the middle is left out")
        details = result.quality, result.exit_code, result.error_output, self._tries
        return Outcome(True, name, result.answer, elapsed, *details)

    def ask(self, slot_id: Hashable) -> RunRequest | None:
        if (lane := self._lanes.get(slot_id)) is None or lane.success:
            return None
        for name, seconds in lane.entries:
            seconds = min(seconds, self._deadline - lane.elapsed)
            tolerance = _MIN_TIME_FRACTION * self._settings.cutoff
            if seconds > self._insufficient_seconds.get(name, 0) + tolerance:
                solver = SolverAdapter(name, self._settings, self._options)
                limits = self._settings.limits._replace(cutoff=seconds)
                lane.request = RunRequest(solver, self._instance, limits)
                return lane.request
        return None

    def tell(self, request: RunRequest, result: RunResult) -> None:
        lane = next(lane for lane in self._lanes.values() if lane.request is request)
        name, status, message = request.solver.name, result.status, result.message  # type: ignore[attr-defined]
        if status == RunStatus.OK and result.lacks_answer(self._evidence.get(name, set())):
            status, message = RunStatus.CRASH, NO_ANSWER_MESSAGE
        elif status == RunStatus.ERROR:
            status = RunStatus.CRASH
        seconds = min(result.get_elapsed(request.limits.clock) or 0, request.limits.cutoff)
        lane.elapsed += seconds
        self._elapsed = max(self._elapsed, lane.elapsed)
        self._tries.append(Try(name, str(status), seconds, message))
        is_timeout = status == RunStatus.TIMEOUT
        self._insufficient_seconds[name] = request.limits.cutoff if is_timeout else math.inf
        if status == RunStatus.OK:
            lane.success = name, result
            if self._settings.is_metered:
                self._deadline = lane.elapsed

    def _run_lanes(self, lanes: list[_Lane]) -> None:
        """Run until a lane succeeds or, for a quality, until all have ended."""
        self._lanes = dict(enumerate(lanes))
        with closing(iterate_runs(self, self._executor, logger)) as runs:
            for _ in runs:
                if not self._settings.quality and any(lane.success for lane in lanes):
                    break

    def _extend_schedule(
        self, schedule: list[tuple[str, float]], ranking: list[str], lane_index: int
    ) -> Iterator[tuple[str, float]]:
        """The last solver has all the remaining time. If it fails early, the next best has."""
        yield from schedule[:-1]
        for name in [name for name, _ in schedule[-1:]] + ranking:
            if self._lane_indices.setdefault(name, lane_index) == lane_index:
                yield name, math.inf

    def _compute_features(self, planner: Planner) -> dict[str, float] | None:
        if planner.features == [PLACEHOLDER_FEATURE]:
            return None
        settings = self._settings
        remaining = math.inf if settings.is_metered else self._deadline - self._elapsed
        limits = Limits(
            min(settings.feature_cutoff, remaining), settings.memory_mb, Clock(settings.clock)
        )
        requests = iter(
            [RunRequest(FeatureAdapter(settings, self._options), self._instance, limits)]
        )
        policy = SimpleNamespace(ask=lambda _: next(requests, None), tell=lambda *_: None)
        ((_, result),) = iterate_runs(policy, self._executor, logger)
        self._elapsed += 0 if settings.is_metered else result.get_elapsed(limits.clock) or 0
        features = result.features
        if result.status != RunStatus.OK:
            _warn(f"continuing without {summarize_failure(FEATURES_ROLE, result.message)}")
        elif features and planner.features and features.keys().isdisjoint(planner.features):
            raise ValueError(
                f"the model was trained on the features {format_names(planner.features)}, "
                f"but the portfolio's are {format_names(list(features))}"
            )
        return features or None


def _warn(message: str) -> None:
    logger.warning("%s", escape_control_characters(message))
