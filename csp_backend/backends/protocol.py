"""The interface between `csp_backend.solving` and a backend.

The caller owns the limits, the schedule and the checking of solutions. A backend only creates
resumable runs. A run may be composed of other runs, as `parallel.ParallelRun` is.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from csp_backend.backends.chain_statistics import ChainStatistics
from csp_backend.modelling.problem import CSP, Integers
from csp_backend.strategy import Strategy

#: In a partial assignment, the value of an unassigned variable.
NO_VALUE = -(2**62)
#: The lower bound of a run that has proved none.
NO_BOUND = -(2**62)
#: How long a run waits for a thread or a process between two timeout checks.
POLL_INTERVAL_SECONDS = 0.005

#: Returns True once a run must return to its caller.
type TimeoutCheck = Callable[[], bool]


class ScoredSolution(NamedTuple):
    cost: int  # the objective, negated if it is maximised; 0 if there is none
    values: Integers  # of the model's variables; a backend may append its auxiliary variables


def is_better(solution: ScoredSolution | None, other: ScoredSolution | None) -> bool:
    return solution is not None and (other is None or solution.cost < other.cost)


class RunSettings(NamedTuple):
    seeds: Sequence[int] = (0,)  # one for each job
    work_limit: float = math.inf  # of the whole solver call
    expects_refutation: bool = False  # whether a model that is not easy is probably infeasible

    @property
    def is_repeatable(self) -> bool:
        """Whether the run's decisions must not depend on any clock."""
        return self.work_limit < math.inf


class BackendRun(Protocol):
    """A resumable search of one model with one strategy."""

    #: Between calls of `advance`, the caller may replace this with a better solution.
    best: ScoredSolution | None
    #: Whether `best` is final: it is optimal, there is no objective, or there is no solution.
    finished: bool
    #: No solution has a lower cost. Between calls of `advance`, the caller may raise it.
    lower_bound: int

    @property
    def work(self) -> int:
        """The effort so far, in units of about a nanosecond. It is exact in a repeatable run."""

    @property
    def nodes(self) -> int:
        """The number of decisions so far."""

    @property
    def worker_seconds(self) -> float:
        """The CPU time of its worker processes."""

    def advance(self, work_limit: float, is_timed_out: TimeoutCheck) -> None:
        """Search until `best` improves, the run finishes, `work` reaches the limit, or a timeout.

        It may return earlier, and is then called again. It polls `is_timed_out` every few
        milliseconds, on the calling thread.
        """

    def set_hint(self, values: Integers) -> None:
        """Try these values first. `NO_VALUE` marks a variable without a hint."""

    def get_chain_statistics(self) -> ChainStatistics | None:
        """Return what the run's Markov chains chose and learned, if it has any."""

    def pause(self) -> None:
        """Stop the threads and processes that search between calls of `advance`, until the next."""

    def close(self) -> None:
        """Release the run's memory, threads and processes."""


class Backend(Protocol):
    """A solver implementation. A module with these functions is one."""

    def load_code(self, csp: CSP, strategy: Strategy) -> None:
        """Import or compile what `strategy` needs. No time limit is charged for this."""

    def prepare_model(self, csp: CSP, strategy: Strategy) -> None:
        """Translate `csp` and cache the result with it, so that `create_run` need not."""

    def create_run(
        self, csp: CSP, strategy: Strategy, settings: RunSettings, is_timed_out: TimeoutCheck
    ) -> BackendRun:
        """Return a run that uses one core per seed. Raise TimeoutError if lowering times out."""
