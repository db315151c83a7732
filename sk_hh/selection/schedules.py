"""Sequential schedules, and their simulation on known runtimes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

#: (heuristic, time limit) pairs, which are run in order until one finishes.
type Schedule = list[tuple[Any, float]]


class ScheduleBatch(NamedTuple):
    """A schedule for each query. An unused slot has the time 0."""

    heuristics: np.ndarray  # (n_queries, n_slots)
    times: np.ndarray  # (n_queries, n_slots)

    def simulate(self, runtimes: np.ndarray) -> np.ndarray:
        """Return each query's time to the first success, given its row of `runtimes`."""
        slot_runtimes = np.take_along_axis(runtimes, self.heuristics, axis=1)
        starts = self.times.cumsum(axis=1) - self.times
        succeeds = (slot_runtimes <= self.times) & (self.times > 0)
        return np.where(succeeds, starts + slot_runtimes, np.inf).min(axis=1)

    def to_lists(self, names: np.ndarray) -> list[Schedule]:
        return [
            [(name, time) for name, time in zip(*row, strict=True) if time > 0]
            for row in zip(names[self.heuristics].tolist(), self.times.tolist(), strict=True)
        ]


def simulate_schedule(schedule: Schedule, runtimes: Mapping[Any, float]) -> float:
    """Return the time to the first success on one instance, or infinity."""
    elapsed = 0.0
    for heuristic, time in schedule:
        if runtimes[heuristic] <= time:
            return elapsed + runtimes[heuristic]
        elapsed += time
    return np.inf


def simulate_presolve(
    presolve: Sequence[tuple[int, float]], runtimes: np.ndarray, later_times: np.ndarray
) -> np.ndarray:
    """Return each instance's total time, if it takes `later_times` after the presolvers fail."""
    for heuristic, time in reversed(presolve):
        runtime = runtimes[:, heuristic]
        later_times = np.where(runtime <= time, runtime, time + later_times)
    return later_times
