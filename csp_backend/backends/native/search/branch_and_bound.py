"""Complete search with a fixed strategy: to the first solution, or by branch and bound.

A run's control flow is a generator, which yields at each better solution and at each limit.
"""

from collections.abc import Generator

from csp_backend.backends.chain_statistics import ChainStatistics
from csp_backend.backends.native.engine.controller import SearchController
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagation import FOUND, PAUSED
from csp_backend.backends.native.search.creation import create_search
from csp_backend.backends.protocol import NO_BOUND, ScoredSolution, TimeoutCheck
from csp_backend.modelling.problem import CSP, Integers
from csp_backend.strategy import Strategy

#: A resumable part of a run, which returns an outcome of `SearchController.advance`.
type SearchSteps = Generator[None, None, int]


class BranchAndBoundRun:
    """A `BackendRun` with one fixed strategy."""

    worker_seconds = 0.0

    def __init__(self, csp: CSP, strategy: Strategy, seed: int, is_timed_out: TimeoutCheck) -> None:
        self.csp, self.strategy, self.seed = csp, strategy, seed
        self.complete_search = create_search(csp, strategy, seed, is_timed_out)
        self.complete_search.request_solutions(1)
        self.lower_bound = NO_BOUND
        if csp.objective is not None:
            self.lower_bound = self.complete_search.get_objective_lower_bound()
            self.complete_search.objective_upper_bound = INFINITY
        self.searches = [self.complete_search]
        self.best: ScoredSolution | None = None
        self.finished = False
        self._work_limit, self._is_timed_out = 0.0, is_timed_out
        self._bounding_solution: ScoredSolution | None = None
        self._steps = self._generate_steps()

    @property
    def work(self) -> int:
        return sum([search.work for search in self.searches])

    @property
    def nodes(self) -> int:
        return sum([search.nodes for search in self.searches])

    def advance(self, work_limit: float, is_timed_out: TimeoutCheck) -> None:
        self._work_limit, self._is_timed_out = work_limit, is_timed_out
        next(self._steps, None)

    def set_hint(self, values: Integers) -> None:
        self.complete_search.set_hint(values)

    def get_chain_statistics(self) -> ChainStatistics | None:
        return None

    def pause(self) -> None:
        """Do nothing: it searches only within `advance`."""

    def close(self) -> None:
        """Break the reference cycle through the generator, so that the engines are freed now."""
        self._steps.close()

    def _generate_steps(self) -> Generator[None]:
        while not self.finished:
            yield from self.resume_complete_search(INFINITY)

    def resume_complete_search(self, work_budget: int) -> SearchSteps:
        """Search until the next solution or reported restart, or until `work_budget` is used."""
        search = self.complete_search
        work_limit = search.work + work_budget
        while True:
            if self.best is not self._bounding_solution and self.best is not None:
                self._bounding_solution, search.objective_upper_bound = (
                    self.best,
                    self.best.cost - 1,
                )
                search.set_phases(self.best.values)
            outcome = self.advance_search(search, work_limit)
            if outcome != PAUSED or search.work >= work_limit:
                break
            yield
        self.finished = search.is_exhausted
        if outcome == FOUND:
            if self.csp.objective is None:
                self.best, self.finished = ScoredSolution(0, search.get_solutions()[0]), True
            else:
                self.best = self._bounding_solution = search.pop_improved_solution()
            yield
        return outcome

    def advance_search(self, search: SearchController, work_limit: int) -> int:
        """Advance one of `searches` until its own work reaches `work_limit`, or the run's does."""
        remaining_work = self._work_limit - self.work
        return search.advance(min(work_limit, search.work + remaining_work), self._is_timed_out)
