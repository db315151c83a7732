"""Limits on time and work, and the clock that measures time against them."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple


class SearchBudget(NamedTuple):
    """An amount of time and of work. It is exhausted when either is."""

    seconds: float = math.inf
    work: float = math.inf

    @classmethod
    def from_limits(cls, time_limit: float | None, work_limit: float | None) -> SearchBudget:
        for name, limit in ("time_limit", time_limit), ("work_limit", work_limit):
            if limit is not None and not limit >= 0:
                raise ValueError(f"{name} must be None or at least 0, not {limit!r}")
        return cls(*(math.inf if limit is None else limit for limit in (time_limit, work_limit)))


class Stopwatch:
    """Accumulates the seconds spent inside its `with` blocks."""

    def __init__(self, time_limit: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self.time_limit, self._clock = time_limit, clock
        self._origin = self.elapsed = 0.0  # `elapsed` is as of the end of the last block

    def __enter__(self) -> None:
        self._origin = self._clock() - self.elapsed

    def __exit__(self, *_: object) -> None:
        self.elapsed = self.read_seconds()

    def read_seconds(self) -> float:
        return self._clock() - self._origin

    def is_timed_out(self) -> bool:
        return self.read_seconds() >= self.time_limit
