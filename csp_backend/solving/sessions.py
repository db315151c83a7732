"""One solver call: it runs a schedule of strategies within the limits, and checks solutions."""

import itertools
import math
import operator
import os
import time
import weakref
from collections import UserDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from typing import Any

from csp_backend.backends.assignments import decode_solution, encode_start
from csp_backend.backends.protocol import (
    NO_BOUND,
    NO_VALUE,
    BackendRun,
    RunSettings,
    ScoredSolution,
    is_better,
)
from csp_backend.modelling.checking import find_violation
from csp_backend.modelling.formatting import format_constraint
from csp_backend.modelling.problem import CSP, Integers, convert_to_csp
from csp_backend.solving.budget import SearchBudget, Stopwatch
from csp_backend.solving.dispatch import get_backend
from csp_backend.solving.progress import ProgressDisplay
from csp_backend.solving.results import Result, Status, compute_relative_gap
from csp_backend.strategy import Strategy, StrategyLike

type StrategySchedule = Iterable[tuple[StrategyLike, float]]

#: Intermediate solutions may be checked for this many seconds plus this fraction of the time.
MIN_CHECK_SECONDS, CHECK_TIME_FRACTION = 0.05, 0.05
#: With a progress display or a `relative_gap`, the most work between two readings of the bound.
MAX_UNOBSERVED_WORK = 200_000_000


class SolveSession:
    """The state of `solve_in_turns`, with its parameters. Time counts only inside its methods."""

    def __init__(
        self,
        csp: CSP,
        schedule: StrategySchedule,
        *,
        unit: str = "seconds",
        time_limit: float | None = None,
        work_limit: float | None = None,
        clock: Callable[[], float] = time.perf_counter,
        start: Mapping[Hashable, Any] | None = None,
        seed: int | None = 0,
        n_jobs: int = 1,
        relative_gap: float = 0,
        progress: bool = False,
        expects_refutation: bool = False,
    ) -> None:
        if not 0 <= relative_gap < math.inf:
            raise ValueError(f"relative_gap must be finite and at least 0, not {relative_gap!r}")
        if unit not in SearchBudget._fields:
            raise ValueError(f"the unit must be 'seconds' or 'work', not {unit!r}")
        self.csp, self._slots, self._unit = convert_to_csp(csp), _generate_slots(schedule), unit
        self._limit = SearchBudget.from_limits(time_limit, work_limit)
        self._runs = UserDict[tuple[str, int], BackendRun]()  # a dict has no weak references
        self._stopwatch = Stopwatch(self._limit.seconds, _include_workers(clock, self._runs))
        self._settings = RunSettings(
            _create_seeds(seed, n_jobs), self._limit.work, expects_refutation
        )
        self._relative_gap, self._display = relative_gap, ProgressDisplay() if progress else None
        self._lower_bound = NO_BOUND
        self._run: BackendRun | None = None
        self._slot_end = SearchBudget()
        self._history: list[tuple[float, int]] = []
        self._check_seconds = 0.0
        self.best: ScoredSolution | None = None
        self.finished = self.is_stopped = False
        self._hint = None if start is None else encode_start(self.csp, start)
        if self._hint is not None and NO_VALUE not in self._hint:
            self._accept_start(self._hint)

    @property
    def work(self) -> int:
        return sum([run.work for run in self._runs.values()])

    @property
    def objective(self) -> int | None:
        if self.best is None or self.csp.objective is None:
            return None
        return -self.best.cost if self.csp.objective.maximize else self.best.cost

    @property
    def bound(self) -> int | None:
        if self.finished or self.csp.objective is None:
            return self.objective
        if self._lower_bound == NO_BOUND:
            return None
        cost = self._lower_bound if self.best is None else min(self._lower_bound, self.best.cost)
        return -cost if self.csp.objective.maximize else cost

    def find_better_solution(self, work_budget: float = math.inf) -> bool:
        """Search for at most `work_budget`, and return whether a better solution was found."""
        work_limit = min(self.work + work_budget, self._limit.work)
        while not (self.finished or self.is_stopped):
            if self._run is None and not self._start_next_slot():
                break
            assert self._run is not None
            step_limit = min(work_limit, self._slot_end.work)
            if self._display or self._relative_gap:
                step_limit = min(step_limit, self.work + MAX_UNOBSERVED_WORK)
            with self._stopwatch:
                has_improved = self._advance_run(self._run, step_limit)
            spent = SearchBudget(self._stopwatch.elapsed, self.work)
            self.is_stopped = any(map(operator.ge, spent, self._limit)) or self._is_within_gap()
            if self._display and not (self.finished or self.is_stopped):
                self._display.update_row(spent.seconds, self.objective, self.bound)
            if any(map(operator.ge, spent, self._slot_end)):
                self._run.pause()
                self._run = None
            if has_improved or spent.work >= work_limit:
                return has_improved
        return False

    def build_result(self, interrupted: bool = False) -> Result:
        """Return the current result, after checking its solution against the model."""
        runs, solution = self._runs.values(), None
        with self._stopwatch:
            for run in runs:  # Ctrl-C may have come between a solution and its report
                run.pause()
                self._update_best(run.best)
            if self.best is not None:
                row = self.best.values[: len(self.csp.names)]
                self._check_solution(row)
                solution = decode_solution(self.csp, row)
        if solution is None:
            status = Status.UNSAT if self.finished else Status.UNKNOWN
        else:
            is_optimal = self.objective is not None and self.bound == self.objective
            status = Status.OPTIMAL if is_optimal else Status.SAT
        return Result(
            status,
            solution,
            nodes=sum([run.nodes for run in runs]),
            work=self.work,
            seconds=self._stopwatch.elapsed,
            strategies=tuple([name for name, _ in self._runs]),
            objective=self.objective,
            history=tuple(self._history),
            learned=next(filter(None, [run.get_chain_statistics() for run in runs]), None),
            interrupted=interrupted,
            bound=self.bound,
        )

    def check_within_time_budget(self) -> None:
        """Check the best solution, unless checking has already used its time budget."""
        start_time = self._stopwatch.elapsed
        if (
            self.best is not None
            and self._check_seconds <= MIN_CHECK_SECONDS + CHECK_TIME_FRACTION * start_time
        ):
            with self._stopwatch:
                self._check_solution(self.best.values[: len(self.csp.names)])
            self._check_seconds += self._stopwatch.elapsed - start_time

    def pause(self) -> None:
        if self._run is not None:
            self._run.pause()

    def close(self) -> None:
        for run in self._runs.values():
            run.close()
        if display := self._display:
            self._display = None
            display.update_row(self._stopwatch.elapsed, self.objective, self.bound, is_final=True)

    def _is_within_gap(self) -> bool:
        if not self._relative_gap or (objective := self.objective) is None or self.bound is None:
            return False
        return compute_relative_gap(objective, self.bound) <= self._relative_gap

    def _accept_start(self, row: Integers) -> None:
        if violation := find_violation(self.csp, row):
            raise ValueError(
                f"the start is not a solution: it violates {format_constraint(self.csp, violation)}"
            )
        objective, self.finished = self.csp.objective, self.csp.objective is None
        value = 0 if objective is None else objective.evaluate(row.tolist())
        with self._stopwatch:
            self._update_best(
                ScoredSolution(-value if objective and objective.maximize else value, row)
            )

    def _start_next_slot(self) -> bool:
        with self._stopwatch:
            strategy, length = next(self._slots)
        get_backend(strategy).load_code(self.csp, strategy)
        # A user's ordering need not be hashable, and two of them may share a name.
        key = str(strategy), 0 if isinstance(strategy.ordering, str) else id(strategy.ordering)
        if key not in self._runs:
            self._stopwatch.time_limit = self._limit.seconds
            try:
                with self._stopwatch:
                    self._runs[key] = self._create_run(strategy)
            except TimeoutError:
                if self._stopwatch.elapsed < self._limit.seconds:  # a user's function raised it
                    raise
                self.is_stopped = True
                return False
        now = SearchBudget(self._stopwatch.elapsed, self.work)
        self._run = self._runs[key]
        self._slot_end = SearchBudget(**{self._unit: getattr(now, self._unit) + length})
        self._stopwatch.time_limit = min(self._limit.seconds, self._slot_end.seconds)
        return True

    def _create_run(self, strategy: Strategy) -> BackendRun:
        backend, is_timed_out = get_backend(strategy), self._stopwatch.is_timed_out
        run = backend.create_run(self.csp, strategy, self._settings, is_timed_out)
        if self._hint is not None:
            run.set_hint(self._hint)
        return run

    def _advance_run(self, run: BackendRun, work_limit: float) -> bool:
        run.best = self.best if is_better(self.best, run.best) else run.best
        run.lower_bound = max(run.lower_bound, self._lower_bound)
        self.is_stopped = True  # remains set if the run raises
        run.advance(run.work + work_limit - self.work, self._stopwatch.is_timed_out)
        self.finished, self._lower_bound = run.finished, run.lower_bound
        return self._update_best(run.best)

    def _update_best(self, solution: ScoredSolution | None) -> bool:
        if not is_better(solution, self.best):
            return False
        self.best = solution
        if (objective := self.objective) is not None:
            self._history.append((self._stopwatch.read_seconds(), objective))
        return True

    def _check_solution(self, row: Integers) -> None:
        if violation := find_violation(self.csp, row):
            description = format_constraint(self.csp, violation)
            raise RuntimeError(f"the search found a solution that violates {description}")
        objective = self.csp.objective
        if objective is not None and (value := objective.evaluate(row.tolist())) != self.objective:
            raise RuntimeError(f"the search reported objective {self.objective}, but it is {value}")


def _include_workers(
    clock: Callable[[], float], runs: Mapping[Any, BackendRun]
) -> Callable[[], float]:
    """Return `clock`, plus the CPU time of the runs' worker processes if it is a CPU clock."""
    if clock not in (time.thread_time, time.process_time):
        return clock
    get_runs = weakref.ref(runs)  # the runs hold this clock, and a cycle would keep their arrays
    return lambda: clock() + sum([run.worker_seconds for run in (get_runs() or {}).values()])


def _create_seeds(seed: int | None, n_jobs: int) -> list[int]:
    """Return a seed for each job."""
    if seed is not None and operator.index(seed) < 0:
        raise ValueError(f"the seed must be at least 0, not {seed!r}")
    if operator.index(n_jobs) < 1 and n_jobs != -1:
        raise ValueError(f"n_jobs must be at least 1, or -1 for one per CPU, not {n_jobs!r}")
    n_runs = (os.cpu_count() or 1) if n_jobs == -1 else n_jobs
    return [int(seed or 0) + (job << 32) for job in range(n_runs)]


def _generate_slots(schedule: StrategySchedule) -> Iterator[tuple[Strategy, float]]:
    """Yield the schedule's slots, then repeat them for ever, doubling after each repetition."""
    slots, parsed = [], ((Strategy.of(strategy), length) for strategy, length in schedule)
    for slot in list(parsed) if isinstance(schedule, Sized) else parsed:
        if not slot[1] > 0:
            raise ValueError(f"each slot needs a positive length, and {slot[0]} has {slot[1]}")
        slots.append(slot)
        yield slot
    if not slots:
        raise ValueError("a schedule needs a slot of positive length")
    for n_doublings in itertools.count():
        yield from ((strategy, length * 2.0**n_doublings) for strategy, length in slots)
