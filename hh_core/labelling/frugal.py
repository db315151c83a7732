"""Adaptive capping: which solver to run next on an instance, and with which cap.

Exhaustive labelling spends most of its time on solvers that reach the cutoff. Here every solver
first gets a short probe. Until one finishes, the most probable few get the whole cutoff. After
that, the others are capped at the best runtime.
"""

import math
import random
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

PROBE_FRACTION = 0.04  # of the cutoff
MEAN_TIMEOUT_FRACTION = 0.36  # of the solvers: the timeouts after which an instance is abandoned
MIN_MEAN_TIMEOUTS = 1.5  # otherwise the second of two solvers would never be seen to win
PRIOR_SUCCESS_RATE = 0.5  # of a solver where another has failed
PRIOR_WEIGHT = 2.0  # pseudo-counts of the prior in a success rate
MIN_CAP_GROWTH = 2.0  # a rerun starts from scratch, so its cap must exceed the last by this factor


class _CappedRun(NamedTuple):
    cost: float  # infinite if it did not finish
    cap: float


class AdaptiveCapping:
    """Chooses runs from those that it has recorded. It reads and writes nothing.

    Whether an instance is complete depends on its own runs alone, so a resumed labelling repeats
    none. Runs on other instances determine only the order of the solvers.

    Examples
    --------
    >>> capping, runtimes = AdaptiveCapping(["a", "b"], cutoff=100), {"a": 10, "b": 90}
    >>> while run := capping.choose_run("instance"):
    ...     solver, cap = run
    ...     cost = runtimes[solver] if runtimes[solver] < cap else math.inf
    ...     capping.record_run("instance", solver, cost, cap)
    ...     print(solver, cap, cost)
    a 4.0 inf
    b 4.0 inf
    a 100 10
    b 10 inf
    """

    def __init__(self, solvers: Sequence[str], cutoff: float, seed: int = 0) -> None:
        self._solvers, self._cutoff, self._seed = list(solvers), cutoff, seed
        self._runs: dict[Hashable, dict[int, _CappedRun]] = defaultdict(dict)
        # Row i counts the hard instances on which solver i failed, and the last row all of them.
        shape = len(self._solvers) + 1, len(self._solvers)
        self._success_counts, self._trial_counts = np.zeros(shape), np.zeros(shape)
        self._complete_instances: set[Hashable] = set()

    def shuffle_instances[T](self, instances: Iterable[T]) -> list[T]:
        """Shuffle, so that the first family of instances does not set the solvers' order."""
        shuffled = list(instances)
        random.Random(self._seed).shuffle(shuffled)
        return shuffled

    def record_run(self, instance: Hashable, solver: str, cost: float, cap: float) -> None:
        """`cost` is infinite for an unfinished run, and `cap` too if no time would have helped."""
        runs, index = self._runs[instance], self._solvers.index(solver)
        run = _CappedRun(cost if cost < self._cutoff else math.inf, cap)
        if index not in runs or (run.cost, -cap) < (runs[index].cost, -runs[index].cap):
            runs[index] = run
        if instance not in self._complete_instances and not self._list_candidates(instance)[0]:
            self._complete_instances.add(instance)
            self._update_counts(runs)

    def choose_run(self, instance: Hashable) -> tuple[str, float] | None:
        """Return the next solver and its cap, or None if the instance is complete."""
        candidates, cap = self._list_candidates(instance)
        if not candidates:
            return None
        rates = (self._success_counts[-1] + 1) / (self._trial_counts[-1] + 2)
        runs = self._runs[instance].items()
        if failed := [index for index, run in runs if run.cost > run.cap >= self._cutoff]:
            successes = (
                self._success_counts[failed] + PRIOR_WEIGHT * (rates + PRIOR_SUCCESS_RATE) / 2
            )
            rates = (successes / (self._trial_counts[failed] + PRIOR_WEIGHT)).min(axis=0)
        return self._solvers[max(candidates, key=rates.__getitem__)], cap

    def _list_candidates(self, instance: Hashable) -> tuple[list[int], float]:
        """Return the solvers that still need a run, and its cap."""
        runs, cutoff = self._runs[instance], self._cutoff
        if untried := [index for index in range(len(self._solvers)) if index not in runs]:
            return untried, PROBE_FRACTION * cutoff
        capped = sorted(i for i, run in runs.items() if run.cost == math.inf and run.cap < cutoff)
        if (best_cost := min(run.cost for run in runs.values())) < math.inf:
            return [i for i in capped if MIN_CAP_GROWTH * runs[i].cap < best_cost], best_cost
        timeout_count = sum(cutoff <= run.cap < math.inf for run in runs.values())
        # The limit varies by instance, so that the less probable solvers are sometimes tried.
        factor = 0.5 + zlib.crc32(str(instance).encode()) / 2**32
        mean_timeouts = max(MIN_MEAN_TIMEOUTS, MEAN_TIMEOUT_FRACTION * len(self._solvers))
        return capped if timeout_count < round(factor * mean_timeouts) else [], cutoff

    def _update_counts(self, runs: dict[int, _CappedRun]) -> None:
        """Learn from a complete instance, if no probe solved it."""
        costs, caps = np.array([runs[index] for index in range(len(self._solvers))]).T
        if costs.min() < PROBE_FRACTION * self._cutoff:
            return
        is_solved = np.isfinite(costs)
        is_tried = is_solved.any() | (caps >= self._cutoff)
        rows = np.append(is_tried & ~is_solved, True)
        self._success_counts[rows] += is_solved
        self._trial_counts[rows] += is_tried
