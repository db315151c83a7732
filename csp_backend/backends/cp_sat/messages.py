"""The messages between a CP-SAT run and its worker process, besides the model itself."""

from typing import Literal, NamedTuple

from csp_backend.backends.protocol import NO_BOUND, ScoredSolution
from csp_backend.modelling.problem import Integers


class SolveRequest(NamedTuple):
    """Start an episode: one call of CP-SAT. It replaces the episode that is running."""

    episode: int
    parameters: str  # a `SatParameters` in text format
    hint: Integers | None = None
    min_cost: int = NO_BOUND
    max_cost: int | None = None  # if given, `hint` is a solution of this cost


class SolverEvent(NamedTuple):
    """An episode's progress. The counters are totals of the episode, or 0 if unknown.

    The last event has the kind "finished" for a proof or a satisfying solution, "stopped" for a
    limit, or "failed".
    """

    episode: int
    kind: Literal["solution", "bound", "finished", "stopped", "failed"]
    solution: ScoredSolution | None = None
    lower_bound: int = NO_BOUND
    deterministic_time: float = 0
    nodes: int = 0
    message: str = ""
