"""What stored runs say about costs under the current limits."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hh_core.execution.runs import NO_ANSWER_MESSAGE, Clock, RunResult, RunStatus
from hh_core.execution.store import CostDefinition, StoredRun


class Observation(NamedTuple):
    result: RunResult
    status: RunStatus  # under the current limits
    cost: float  # inf for a failure, NaN if capped
    lower_bound: float = math.nan  # where it was stopped, if below the cutoff

    @property
    def is_final(self) -> bool:
        return math.isnan(self.lower_bound)


def observe_cost(
    result: RunResult, memory_limit_mb: float, cost: CostDefinition
) -> Observation | None:
    """Return what the run would have cost under `cost`; None if it does not tell."""
    status, (cutoff, memory_mb, clock) = result.status, cost.limits
    is_memout = status == RunStatus.MEMOUT
    if not result.is_metered and (
        memory_mb > memory_limit_mb if is_memout else memory_mb < memory_limit_mb
    ):
        return None
    if cost.unit == "quality":
        return Observation(result, status, math.inf if result.quality is None else result.quality)
    if (elapsed := result.get_elapsed(clock)) is None:
        return None
    if elapsed >= cutoff:
        return Observation(result, RunStatus.TIMEOUT, math.inf)
    if status in (RunStatus.TIMEOUT, RunStatus.CAPPED):
        value = math.inf if status == RunStatus.TIMEOUT else math.nan
        return Observation(result, status, value, elapsed)
    return Observation(result, status, elapsed if status == RunStatus.OK else math.inf)


class Observations:
    """For each instance digest, its features and each solver key's most informative run."""

    def __init__(self, runs: Iterable[StoredRun], cost: CostDefinition, feature_key: str) -> None:
        self.features: dict[str, RunResult] = {}
        self.costs: dict[str, dict[str, Observation]] = defaultdict(dict)
        self.evidence: dict[str, set[str | None]] = defaultdict(set)
        for digest, key, memory_limit_mb, _, parameters, result in runs:
            if parameters:  # a run of a tuning
                continue
            if key == feature_key:
                self.features[digest] = result
                continue
            self.evidence[key] |= {result.answer_kind, result.verdict}
            new, old = observe_cost(result, memory_limit_mb, cost), self.costs[digest].get(key)
            # Keep the first final run, or else the highest bound.
            if new and not (old and (old.is_final or new.lower_bound <= old.lower_bound)):
                self.costs[digest][key] = new
        for row in self.costs.values():
            for key, (result, status, *_) in row.items():
                if status == RunStatus.OK and result.lacks_answer(self.evidence[key]):
                    row[key] = _mark_failure(result, RunStatus.CRASH, NO_ANSWER_MESSAGE)


def get_feature_seconds(result: RunResult, clock: Clock) -> float:
    seconds = result.cpu_seconds if clock == Clock.CPU else result.wall_seconds
    return seconds or result.wall_seconds or result.cpu_seconds or 0.0


def find_contradictions(row: Mapping[str, Observation]) -> dict[str, Observation]:
    """Return the runs on one instance whose verdicts are outvoted, marked as wrong.

    A verified solution decides, or else a majority. With neither, no run is trusted.
    """
    results = {name: observation.result for name, observation in row.items()}
    verdicts = {
        name: result.verdict
        for name, result in results.items()
        if result.status == RunStatus.OK and result.verdict is not None
    }
    if len(set(verdicts.values())) < 2:
        return {}
    verified = [verdict for name, verdict in verdicts.items() if results[name].is_verified]
    (leader, votes), *others = Counter(verified or verdicts.values()).most_common()
    accepted = None if others and others[0][1] == votes else leader
    wrong = {}
    for name, verdict in verdicts.items():
        if verdict != accepted:
            opponent = next(
                other
                for other, other_verdict in verdicts.items()
                if other_verdict != verdict and accepted in (None, other_verdict)
            )
            message = f"its answer, {verdict}, contradicts {opponent}'s, {verdicts[opponent]}"
            wrong[name] = _mark_failure(results[name], RunStatus.WRONG, message)
    return wrong


def _mark_failure(result: RunResult, status: RunStatus, message: str) -> Observation:
    return Observation(result._replace(status=status, message=message), status, math.inf)
