"""The request for a run, its result, and the protocol of whatever makes runs."""

import math
from collections.abc import Mapping, Set
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from hh_core.execution.dependencies import FileDigests
from hh_core.execution.slots import Slot


class RunStatus(StrEnum):
    OK = "ok"
    TIMEOUT = "timeout"
    CAPPED = "capped"  # stopped by a policy, below the cutoff
    MEMOUT = "memout"
    CRASH = "crash"
    WRONG = "wrong"
    ERROR = "error"  # the run could not be made; it is never stored


#: The failures that a longer cutoff would not prevent.
FAULTS = (RunStatus.CRASH, RunStatus.MEMOUT, RunStatus.WRONG)
NO_ANSWER_MESSAGE = "gave no answer, though it does on other instances"


class Clock(StrEnum):
    WALL = "wall"
    CPU = "cpu"
    WORK = "work"  # the solver's own counter


class AnswerKind(StrEnum):
    EMPTY = "empty"  # None, or no output
    UNRECOGNISED = "unrecognised"
    RECOGNISED = "recognised"  # a verdict, a quality, or an answer that passed a check


class Limits(NamedTuple):
    cutoff: float = math.inf
    memory_mb: float = math.inf
    clock: Clock = Clock.WALL


class RunResult(NamedTuple):
    status: RunStatus
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    work: float = 0
    is_metered: bool = False  # `work` is its cost on every clock
    quality: float | None = None
    verdict: str | None = None  # two that differ contradict each other
    is_verified: bool = False  # the verdict comes with a solution that was checked
    answer_kind: AnswerKind | None = None
    features: dict[str, float] | None = None
    message: str = ""  # the cause of a failure on one line, then the end of the error output
    files: FileDigests | None = None  # those that the run was observed to load
    # The remaining fields are not stored.
    answer: Any = None
    exception: BaseException | None = None
    exit_code: int | None = None
    error_output: str = ""
    is_truncated: bool = False

    def get_elapsed(self, clock: Clock) -> float | None:
        """Return what the run consumed on `clock`; None if that was not measured."""
        if self.is_metered or clock == Clock.WORK:
            return self.work
        return self.cpu_seconds if clock == Clock.CPU else self.wall_seconds

    def lacks_answer(self, evidence: Set[str | None]) -> bool:
        """`evidence` has the answer kinds and the verdicts of the solver's other runs."""
        if self.answer_kind == AnswerKind.EMPTY:
            return AnswerKind.RECOGNISED in evidence
        return self.answer_kind == AnswerKind.UNRECOGNISED and {"sat", "unsat"} <= evidence


class Instance(NamedTuple):
    name: str
    digest: str  # of its content; runs are stored under it
    source: Any  # a path or a value
    location: str | None = None  # the resolved path of a file


class RunRequest(NamedTuple):
    solver: Solver
    instance: Instance
    limits: Limits = Limits()
    parameters: Mapping[str, Any] = frozendict()
    seed: int | None = None


class Solver(Protocol):
    def run(self, request: RunRequest, slot: Slot) -> RunResult:
        """Make one run. Threads may call this concurrently, each with its own `slot`."""


class RunEnvironmentError(OSError):
    """No run can succeed until the user acts: a program is missing, or a disk is full."""


def summarize_failure(role: str, message: str) -> str:
    """Return the cause in a result's `message`, and the last line of its error output."""
    cause, *output = message.splitlines() or [""]
    is_traceback = any(line.startswith("Traceback (most") for line in output)
    return ": ".join([role, cause, *([] if is_traceback and "raised" in cause else output[-1:])])
