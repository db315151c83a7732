"""The result of a search."""

from dataclasses import dataclass, field
from enum import StrEnum

from csp_backend.backends.assignments import Solution
from csp_backend.backends.chain_statistics import ChainStatistics


class Status(StrEnum):
    SAT = "sat"
    OPTIMAL = "optimal"
    UNSAT = "unsat"
    UNKNOWN = "unknown"


def compute_relative_gap(objective: int, bound: int) -> float:
    return abs(objective - bound) / max(abs(objective), 1)


@dataclass(frozen=True)
class Result:
    """The outcome of a search and its cost.

    Attributes
    ----------
    status
        "optimal" once that is proved; "sat" for any other solution; "unsat"; or "unknown" if a
        limit was reached first.
    solution
        A value for each name, or None.
    nodes
        The number of decisions.
    work
        Steps of propagation and of ordering; the same on every machine. CP-SAT adds its
        deterministic time under a work limit, and otherwise its CPU time.
    seconds
        Includes lowering the model, the first time that it is used, but never compilation.
    strategies
        The names of the strategies that ran, in the order in which they started.
    objective
        The solution's objective; None where there is no objective or no solution.
    history
        The seconds and the objective of each improvement.
    learned
        The chain's `choices` and `transitions`, and each backend's totals if CP-SAT ran; None if
        no choice was made.
    interrupted
        Whether Ctrl-C ended the search.
    bound
        No solution has a better objective: this is proved. None where there is no objective, the
        status is "unsat", or no search has started.
    """

    status: Status
    solution: Solution | None
    nodes: int
    work: int
    seconds: float
    strategies: tuple[str, ...]
    objective: int | None = None
    history: tuple[tuple[float, int], ...] = field(default=(), repr=False)
    learned: ChainStatistics | None = field(default=None, repr=False)
    interrupted: bool = False
    bound: int | None = None

    @property
    def gap(self) -> int | None:
        """``abs(objective - bound)``, or None if either is None."""
        if self.objective is None or self.bound is None:
            return None
        return abs(self.objective - self.bound)

    @property
    def relative_gap(self) -> float | None:
        """``gap / max(abs(objective), 1)``, or None."""
        if self.objective is None or self.bound is None:
            return None
        return compute_relative_gap(self.objective, self.bound)

    @property
    def finished(self) -> bool:
        """Whether the result is final: a proof, or a solution to a problem without an objective."""
        if self.status == Status.SAT:
            return self.objective is None
        return self.status != Status.UNKNOWN
