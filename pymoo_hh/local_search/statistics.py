"""The statistics of a run, in memory that does not grow with the run's length."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

MAX_TRACE_ROWS, MAX_OPTIMA = 4096, 256  # more than a plot can resolve
MAX_SEQUENCES = 1000  # beyond this count, the less frequent half is dropped


@dataclass(slots=True)
class HeuristicStatistics:
    """One row of ``MarkovSearch.table``, except that ``strength`` is the sum over the calls."""

    calls: int = 0
    seconds: float = 0.0
    gains: int = 0
    new_bests: int = 0
    strength: float = 0.0


class ImmutableRows(list):
    """A list whose deep copy shares the rows, which keeps ``save_history`` fast."""

    def __deepcopy__(self, memo: dict) -> Self:
        return type(self)(self)


class SearchStatistics:
    """Totals for each heuristic, counts of improving sequences, and downsampled histories.

    Attributes
    ----------
    trace : list of tuple
        (move index, evaluation count, heuristic, strength, cost, reward, current cost, calls) for
        each step of every ``trace_stride``-th move.
    optima : list of tuple
        (evaluation count, costs of the optimum), for a sample of the changes of the optimum.
    """

    def __init__(self, pool_size: int) -> None:
        self.heuristics = [HeuristicStatistics() for _ in range(pool_size)]
        self.sequence_counts: Counter[tuple[int, ...]] = Counter()
        self.sequence_new_bests: Counter[tuple[int, ...]] = Counter()
        self.trace, self.optima = ImmutableRows(), ImmutableRows()
        self.trace_stride = self._optima_interval = 1

    def add_trace_row(self, row: tuple) -> None:
        self.trace.append(row)
        if len(self.trace) > MAX_TRACE_ROWS:
            self._set_trace_stride(2 * self.trace_stride)

    def add_sequence(self, heuristics: list[int], is_new_best: bool) -> None:
        sequence = tuple(heuristic for heuristic, _ in groupby(heuristics))
        self.sequence_counts[sequence] += 1
        self.sequence_new_bests[sequence] += is_new_best
        self._drop_rare_sequences()

    def add_optimum(self, evaluation_count: int, costs: Any) -> None:
        """Keep the first optimum, and the last one in each interval of evaluations."""
        optima, interval = self.optima, self._optima_interval
        if len(optima) > 1 and optima[-1][0] // interval == evaluation_count // interval:
            optima.pop()
        optima.append((evaluation_count, costs))
        while len(optima) > MAX_OPTIMA:
            self._optima_interval *= 2
            optima[1:] = {row[0] // self._optima_interval: row for row in optima[1:]}.values()

    def copy_totals(self) -> SearchStatistics:
        """A copy without the histories, for one round of a parallel run."""
        statistics = SearchStatistics(0)
        statistics.heuristics = [replace(totals) for totals in self.heuristics]
        statistics.trace_stride = self.trace_stride
        return statistics

    def merge_round(
        self, other: SearchStatistics, initial: list[HeuristicStatistics], evaluation_offset: int
    ) -> None:
        """Add what ``other`` has recorded since it was copied with the totals ``initial``."""
        for own, after, before in zip(self.heuristics, other.heuristics, initial, strict=True):
            for name in HeuristicStatistics.__slots__:
                setattr(
                    own, name, getattr(own, name) + getattr(after, name) - getattr(before, name)
                )
        self.sequence_counts += other.sequence_counts
        self.sequence_new_bests += other.sequence_new_bests
        self._drop_rare_sequences()
        if other.trace_stride > self.trace_stride:
            self._set_trace_stride(other.trace_stride)
        for move, evaluation_count, *step in other.trace:
            if move % self.trace_stride == 0:
                self.add_trace_row((move, evaluation_count + evaluation_offset, *step))

    def _set_trace_stride(self, stride: int) -> None:
        self.trace_stride = stride
        self.trace[:] = [row for row in self.trace if row[0] % stride == 0]

    def _drop_rare_sequences(self) -> None:
        if len(self.sequence_counts) > MAX_SEQUENCES:
            for rare, _ in self.sequence_counts.most_common()[MAX_SEQUENCES // 2 :]:
                del self.sequence_counts[rare], self.sequence_new_bests[rare]
