"""The tables that :class:`MarkovSearch` reports."""

import numpy as np
lazy import pandas as pd

from pymoo_hh.local_search.runner import SearchRunner
from pymoo_hh.local_search.search import SequenceSearch
from pymoo_hh.local_search.transition_model import TransitionStatistics

TRACE_COLUMNS = ["move", "n_evals", "operator", "strength", "cost", "reward", "current", "children"]


class ReportsMixin:
    """Read-only views of a search, available during and after the run."""

    _runner: SearchRunner

    @property
    def operator_names(self) -> list[str]:
        """The names of the heuristics, in the order of the transition matrix."""
        return list(self._search.pool.names)

    @property
    def transitions(self) -> pd.DataFrame:
        """The recent relative frequency of each step (column) after each step (row).

        The first row is the ``(start)`` of a move, and the last column is its ``(end)``.
        """
        names = self.operator_names
        frequencies = np.roll(self._search.model.compute_frequencies(), 1, axis=0)
        return pd.DataFrame(frequencies, index=["(start)", *names], columns=[*names, "(end)"])

    @property
    def transition_matrix(self) -> np.ndarray:
        """The probability of each heuristic (column) after each heuristic (row).

        It is :attr:`transitions`, with the end of a move leading to the start of the next.
        """
        frequencies = self._search.model.compute_frequencies()
        return frequencies[:-1, :-1] + np.outer(frequencies[:-1, -1], frequencies[-1, :-1])

    @property
    def table(self) -> pd.DataFrame:
        """One row for each heuristic.

        The columns are its ``kind``; its ``calls``; their ``seconds``, evaluation included; its
        ``gains``, the calls that improved their input (for a repair, the input of its destroy);
        its ``new_bests``, or new points of the front; and its mean ``strength``.
        """
        index = pd.Index(self.operator_names, name="heuristic")
        table = pd.DataFrame(self._search.statistics.heuristics, index)
        table["strength"] /= table["calls"]
        table.insert(0, "kind", self._search.pool.kinds)
        return table

    @property
    def sequences(self) -> pd.DataFrame:
        """The moves that improved the current solution, most frequent first.

        The columns are the ``sequence`` of names, with consecutive repeats written once; ``paid``,
        the number of improving moves; and ``new_bests``, how many of those found a new best.
        """
        statistics, names = self._search.statistics, self.operator_names
        rows = [
            (" > ".join(names[i] for i in sequence), count, statistics.sequence_new_bests[sequence])
            for sequence, count in statistics.sequence_counts.most_common()
        ]
        return pd.DataFrame(rows, columns=["sequence", "paid", "new_bests"])

    @property
    def trace(self) -> pd.DataFrame:
        """One row for each step. Beyond 4,096 rows it keeps every second move, then every fourth.

        The columns are the index of the ``move``; ``n_evals`` after the call; the ``operator`` and
        its ``strength``; the resulting ``cost`` (NaN for a destroy); the chain's ``reward``; the
        ``current`` cost at the start of the move; and ``children``, the number of calls that the
        row represents. An episode is one step, whose cost is that of its final current solution.
        """
        statistics = self._search.statistics
        trace = pd.DataFrame(statistics.trace, columns=TRACE_COLUMNS)
        operators = pd.Categorical.from_codes(trace["operator"].astype(int), self.operator_names)
        return trace.assign(
            operator=operators, children=trace["children"] * statistics.trace_stride
        )

    @property
    def optima(self) -> dict[int, np.ndarray]:
        """The costs of the feasible optimum, one row for each solution, by evaluation count.

        It samples at most 256 of the optimum's changes, including the first and the last.
        """
        return {count: np.array(costs) for count, costs in self._search.statistics.optima}

    @property
    def chain(self) -> TransitionStatistics:
        """The learned statistics as a plain dict, for the ``chain`` parameter of another search."""
        return self._search.model.export_statistics()

    @property
    def n_restarts(self) -> int:
        """The number of restarts from a new initial solution."""
        return max(self._search.start_count - 1, 0)

    @property
    def _search(self) -> SequenceSearch:
        if not hasattr(self, "_runner"):
            raise AttributeError(
                "this object has not run: minimize works on a copy, which is res.algorithm"
            )
        return self._runner.search
