"""Compare a winner with the defaults on instances that the search did not use."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from hh_core.execution.runs import RunRequest, RunResult, RunStatus
from sk_hh.tuning.history import RunHistory, Trial

CONFIDENCE = 0.9
#: A run that does not solve its instance costs this many times the cutoff (PAR2).
FAILURE_FACTOR = 2.0


@dataclass(frozen=True)
class Validation:
    """The comparison of the search's winner with the defaults.

    Attributes
    ----------
    speedup
        The defaults' mean cost over the winner's, where a failure costs twice the cutoff. For a
        quality, a cost is 1 plus the relative gap to the better of the two. NaN with no instance.
    confidence_interval
        The 90% interval of `speedup`, so its lower end is a one-sided bound at 95%.
    instance_count
        The number of instances on which both were run.
    wrong_count
        The winner's wrong answers on them.
    """

    speedup: float = math.nan
    confidence_interval: tuple[float, float] = (0.0, math.inf)
    instance_count: int = 0
    wrong_count: int = 0

    @property
    def is_better(self) -> bool:
        """Whether the winner is shown to be better than the defaults."""
        return self.confidence_interval[0] > 1 and not self.wrong_count


class ValidationPolicy:
    """Runs the defaults and each candidate on one instance after another, while the budget lasts.

    A candidate has a configuration for each of `instances`.
    """

    def __init__(
        self,
        history: RunHistory,
        instances: Sequence[int],
        candidates: Sequence[Sequence[np.ndarray]],
        seeds: Sequence[int | None],
    ) -> None:
        self._history, self._instances, self._seeds = history, instances, seeds
        self._trials = {_get_key(*trial[:3]): trial for trial in history.trials}
        runs = {
            _get_key(configuration, instance, seed): (configuration, instance, seed)
            for seed in seeds
            for instance, *configurations in zip(instances, *candidates, strict=True)
            for configuration in (history.grid.default, *configurations)
        }
        self._pending = [
            run
            for key, run in reversed(runs.items())
            if key not in self._trials or self._trials[key].status == RunStatus.CAPPED
        ]

    def ask(self, slot_id: Hashable) -> RunRequest | None:
        history, cutoff = self._history, self._history.cost.limits.cutoff
        cap = min(cutoff, history.available)
        # A run gets less than the cutoff only if no run in progress can return its reserve.
        must_wait = cap < cutoff and (history.running_count or history.is_quality)
        is_spent = cap < 1e-6 * history.budget < math.inf or history.run_count >= history.max_runs
        if not self._pending or must_wait or is_spent:
            return None
        configuration, instance, seed = self._pending.pop()
        return history.create_request(configuration, instance, cap, seed)

    def tell(self, request: RunRequest, result: RunResult) -> None:
        trial = self._history.record_result(request, result)
        self._trials[_get_key(*trial[:3])] = trial

    def compare_candidate(self, configurations: Sequence[np.ndarray]) -> Validation:
        default, costs, wrong_count = self._history.grid.default, [], 0
        for instance, configuration in zip(self._instances, configurations, strict=True):
            pairs = []
            for seed in self._seeds:
                keys = _get_key(default, instance, seed), _get_key(configuration, instance, seed)
                if all(key in self._trials for key in keys):
                    baseline, trial = (self._trials[key] for key in keys)
                    wrong_count += trial.status == RunStatus.WRONG
                    pairs += self._compute_costs(baseline, trial)
            costs += [np.mean(pairs, axis=0)] if pairs else []
        if not costs:
            return Validation()
        speedup, interval = estimate_ratio(*np.array(costs).T)
        return Validation(speedup, interval, len(costs), wrong_count)

    def _compute_costs(self, baseline: Trial, trial: Trial) -> list[tuple[float, float]]:
        """Return the pair of costs, or nothing if the budget ended before they could be ranked."""
        if self._history.is_quality:
            if math.isnan(baseline.quality) or math.isnan(trial.quality):
                return [(1.0 + math.isnan(baseline.quality), 1.0 + math.isnan(trial.quality))]
            scale = max(abs(baseline.quality), abs(trial.quality)) or 1
            gap = (baseline.quality - trial.quality) / scale
            return [(1 + max(gap, 0), 1 + max(-gap, 0))]
        cutoff = self._history.cost.limits.cutoff
        first, second = (
            max(item.elapsed, 1e-9 * cutoff)
            if item.status in (RunStatus.OK, RunStatus.CAPPED)
            else FAILURE_FACTOR * cutoff
            for item in (baseline, trial)
        )
        return [] if trial.status == RunStatus.CAPPED and second < first else [(first, second)]


def estimate_ratio(first: np.ndarray, second: np.ndarray) -> tuple[float, tuple[float, float]]:
    """Return the ratio of paired means, and a t interval on its logarithm by the delta method."""
    ratio, count = float(first.mean() / second.mean()), len(first)
    if count < 2:
        return ratio, (0.0, math.inf)
    error = np.std(first / first.mean() - second / second.mean(), ddof=1) / math.sqrt(count)
    margin = math.exp(special.stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error)
    return ratio, (ratio / margin, ratio * margin)


def _get_key(configuration: np.ndarray, instance: int, seed: int | None) -> tuple[object, ...]:
    return configuration.tobytes(), instance, seed
