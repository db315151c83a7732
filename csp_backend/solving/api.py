"""Find one solution, an optimal one, each improving one, all of them, or their number."""

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from csp_backend.backends.assignments import Solution, decode_solutions
from csp_backend.backends.native.backend import load_code
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.search.creation import create_search
from csp_backend.modelling.problem import CSP, Integers, convert_to_csp
from csp_backend.solving.budget import SearchBudget, Stopwatch
from csp_backend.solving.dispatch import get_backend
from csp_backend.solving.results import Result
from csp_backend.solving.sessions import SolveSession, StrategySchedule
from csp_backend.strategy import CHAIN, DEFAULT, Strategy, StrategyLike

#: The approximate number of values that enumeration fetches from the search per batch.
MAX_BATCH_VALUES = 2**14
#: The work that `improvements` spends on an optimality proof before it yields a solution.
PROOF_LOOKAHEAD_WORK = 20_000_000


def solve(
    csp: CSP,
    strategy: StrategyLike = DEFAULT,
    *,
    time_limit: float | None = None,
    work_limit: float | None = None,
    start: Mapping[Hashable, Any] | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
    relative_gap: float = 0,
    progress: bool = False,
    on_objective: Callable[[int], object] | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> Result:
    """Find a solution, the best one if there is an objective, or prove that there is none.

    At a limit, or at Ctrl-C once there is one, the result has the best solution so far.

    Parameters
    ----------
    csp
        The problem, or a `Model` of it.
    strategy
        "hybrid", "chain" or "cp-sat"; a `Strategy`, `Chain` or `Hybrid`; a strategy's name; or an
        ordering function.
    time_limit, work_limit
        When to stop, in seconds and in `Result.work`.
    start
        A solution to improve on. One that leaves variables out only says which values to try first.
    seed
        Seeds the search. With the same seed and work limit, a run repeats exactly.
    n_jobs
        How many cores to use; -1 for all. The searches share their best solution, and the work
        limit is for all of them together.
    relative_gap
        Stop once `Result.relative_gap` is at most this. The status is then "sat", unless it is 0.
    progress
        Whether to print the objective, the bound and the gap to standard error as they change.
    on_objective
        Is called with each better value of the objective.
    clock
        The function that measures seconds; ``time.thread_time`` makes them CPU seconds.

    Examples
    --------
    >>> from csp_backend import Model
    >>> model = Model()
    >>> x, y = model.variable("x", range(5)), model.variable("y", range(5))
    >>> model.add(x * y == 12, x < y)
    >>> solve(model).solution
    {'x': 3, 'y': 4}
    """
    return solve_in_turns(
        csp,
        [(strategy, math.inf)],
        time_limit=time_limit,
        work_limit=work_limit,
        start=start,
        seed=seed,
        n_jobs=n_jobs,
        relative_gap=relative_gap,
        progress=progress,
        on_objective=on_objective,
        clock=clock,
    )


def solve_in_turns(
    csp: CSP,
    schedule: StrategySchedule,
    *,
    unit: str = "seconds",
    on_objective: Callable[[int], object] | None = None,
    **options: Any,
) -> Result:
    """`solve` with several strategies, each of which runs for its slot until one finishes.

    If none does, the schedule repeats, and its slots double in length after each repetition. Each
    strategy resumes where it stopped, and all share the best solution.

    Parameters
    ----------
    csp
        The problem, or a `Model` of it.
    schedule
        Pairs of a strategy and the length of its slot. A strategy that appears again resumes.
        A generator is asked for each pair only when that slot starts, and its time is counted.
    unit
        What the lengths measure: "seconds" or "work".
    on_objective, **options
        As for `solve`.

    Examples
    --------
    >>> from csp_backend.generators import hard_core
    >>> result = solve_in_turns(hard_core(seed=0), [("deg", 1e6), ("wdeg", 1e9)], unit="work")
    >>> result.status.value, result.strategies
    ('unsat', ('deg', 'wdeg'))
    """
    with closing(SolveSession(csp, schedule, unit=unit, **options)) as session:
        try:
            while session.find_better_solution():
                if on_objective and session.objective is not None:
                    session.check_within_time_budget()
                    on_objective(session.objective)
            return session.build_result()
        except KeyboardInterrupt:
            if session.objective is None:
                raise
            return session.build_result(interrupted=True)


class Improvements(Iterator[Result]):
    """The iterator that `improvements` returns."""

    def __init__(self, session: SolveSession) -> None:
        self._session, self._has_pending_solution = session, session.best is not None

    def __next__(self) -> Result:
        try:
            return self._find_next_result(self._session)
        finally:
            self._session.pause()

    def _find_next_result(self, session: SolveSession) -> Result:
        if not (self._has_pending_solution or session.find_better_solution()):
            session.close()
            raise StopIteration
        result = session.build_result()
        self._has_pending_solution = session.find_better_solution(PROOF_LOOKAHEAD_WORK)
        return (
            session.build_result()
            if session.finished and not self._has_pending_solution
            else result
        )

    @property
    def result(self) -> Result:
        """What `solve` would return if it stopped here."""
        return self._session.build_result()


def improvements(csp: CSP, strategy: StrategyLike = DEFAULT, **options: Any) -> Improvements:
    """Yield a `Result` for each improving solution. The search is paused between them.

    The last is "optimal" if its proof follows at once. A later proof shows in the iterator's
    ``result``, as do "unsat" and "unknown", for which nothing is yielded.

    Parameters
    ----------
    csp, strategy, **options
        As for `solve`, without `on_objective`. A `start` that is a solution is yielded first.

    Examples
    --------
    >>> from csp_backend import Model
    >>> model = Model()
    >>> x = model.variable("x", range(3))
    >>> model.maximize(x)
    >>> [(each.objective, each.status.value) for each in improvements(model, "dom")]
    [(0, 'sat'), (1, 'sat'), (2, 'optimal')]
    """
    return Improvements(SolveSession(csp, [(Strategy.of(strategy), math.inf)], **options))


def solutions(
    csp: CSP,
    strategy: StrategyLike = DEFAULT,
    *,
    time_limit: float | None = None,
    work_limit: float | None = None,
) -> Iterator[Solution]:
    """Yield each solution once, lazily. The objective is ignored.

    Parameters
    ----------
    csp, strategy, time_limit, work_limit
        As for `solve`. A limit raises TimeoutError.
    """
    enumeration = _Enumeration(csp, strategy, time_limit, work_limit)

    def generate_batches() -> Iterator[Iterator[Solution]]:
        batch_size, csp = 1, enumeration.csp
        while len(rows := enumeration.fetch_solutions(batch_size)):
            yield decode_solutions(csp, rows)
            batch_size = min(4 * batch_size, MAX_BATCH_VALUES // (len(csp.names) + 1) + 1)
        if not enumeration.search.is_exhausted:
            raise TimeoutError("the limit was reached before the last solution")

    return itertools.chain.from_iterable(generate_batches())


def count(
    csp: CSP,
    strategy: StrategyLike = DEFAULT,
    *,
    time_limit: float | None = None,
    work_limit: float | None = None,
) -> int:
    """Return the number of solutions. The objective is ignored.

    Parameters
    ----------
    csp, strategy, time_limit, work_limit
        As for `solve`. A limit raises TimeoutError.
    """
    enumeration = _Enumeration(csp, strategy, time_limit, work_limit)
    enumeration.fetch_solutions(INFINITY, store=False)
    search = enumeration.search
    if not search.is_exhausted:
        raise TimeoutError(f"the limit was reached after {search.n_solutions} solutions")
    return search.n_solutions


def prepare(csp: CSP, strategies: Iterable[StrategyLike] = ()) -> None:
    """Compile and lower in advance, so that later searches are not charged for it.

    Parameters
    ----------
    csp
        The lowered model is cached in it, so a `Model` must be built first.
    strategies
        The strategies that will be run.
    """
    for strategy in map(Strategy.of, [CHAIN, *strategies]):
        backend = get_backend(strategy)
        backend.load_code(csp, strategy)
        backend.prepare_model(csp, strategy)


class _Enumeration:
    """A resumable enumeration of solutions. It always uses the native search."""

    def __init__(
        self, csp: CSP, strategy: StrategyLike, time_limit: float | None, work_limit: float | None
    ) -> None:
        csp, strategy, limit = (
            convert_to_csp(csp),
            Strategy.of(strategy),
            SearchBudget.from_limits(time_limit, work_limit),
        )
        self._stopwatch, self._work_limit = Stopwatch(limit.seconds), limit.work
        self.csp = csp
        load_code(csp, strategy)
        with self._stopwatch:
            self.search = create_search(csp, strategy, is_timed_out=self._stopwatch.is_timed_out)

    def fetch_solutions(self, batch_size: int, store: bool = True) -> Integers:
        """Return up to `batch_size` further solutions; none at exhaustion or at a limit."""
        self.search.request_solutions(batch_size, store)
        with self._stopwatch:
            self.search.advance(self._work_limit, self._stopwatch.is_timed_out)
        return self.search.get_solutions()
