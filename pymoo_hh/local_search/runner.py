"""Run a search's heuristics on a problem, and attribute each failure to its source."""

from time import perf_counter
from typing import Any

from pymoo.core.problem import Problem
lazy from pymoo.core.result import Result

from pymoo_hh.local_search import integrity
from pymoo_hh.local_search.episode import EvaluationError
from pymoo_hh.local_search.initialization import InitialSolutions
from pymoo_hh.local_search.problem import (
    EvaluatedSolution,
    evaluate_solution,
    is_plain_object_problem,
)
from pymoo_hh.local_search.search import START, SequenceSearch

CHECKED_CALL_COUNT = 8  # first calls of each heuristic whose argument is compared with a snapshot
MAX_SNAPSHOT_BYTES = 20_000_000  # in a run, since a solution may reference all the problem's data
EVALUATING = "evaluating the solution from "


class HeuristicError(RuntimeError):
    """A heuristic, the start, the cost or a worker failed. ``__cause__`` has the exception.

    Attributes
    ----------
    result : Result
        The run up to the failure, with its best solution in ``result.X``.
    """

    result: Result


class SearchRunner:
    """Connects a search to a problem. Its methods raise ``HeuristicError`` with no ``result``."""

    def __init__(
        self, search: SequenceSearch, problem: Problem, initial_solutions: InitialSolutions
    ) -> None:
        self.search, self.problem, self.initial_solutions = search, problem, initial_solutions
        self.is_plain_problem = is_plain_object_problem(problem)
        self.snapshot_bytes = 0

    def ask(self) -> Any:
        search, snapshot = self.search, None
        heuristic = search.next_heuristic
        if (
            heuristic != START
            and search.statistics.heuristics[heuristic].calls < CHECKED_CALL_COUNT
            and self.snapshot_bytes < MAX_SNAPSHOT_BYTES
        ):
            snapshot = integrity.take_snapshot(search.candidate.solution)
        try:
            solution = search.ask(self._create_start)
        except Exception as error:
            self._restore_argument(snapshot)
            raise self.wrap_error(error) from error
        if self._restore_argument(snapshot):
            destroy = f"heuristic {search.pool.names[heuristic]!r} or its repair, "
            prefix = "" if heuristic == search.heuristic else destroy
            raise self.wrap_error(ValueError(integrity.MODIFIED_ARGUMENT), prefix)
        return solution

    def tell(self, evaluated: EvaluatedSolution) -> bool:
        """Returns whether ``evaluated`` is a new best."""
        search = self.search
        if (
            search.heuristic != START
            and evaluated.solution is search.candidate.solution
            and not integrity.has_same_values(evaluated, search.candidate)
        ):
            raise self.wrap_error(ValueError(integrity.MODIFIED_ARGUMENT))
        return search.tell(evaluated)

    def run_step(self) -> None:
        """Make one evaluation."""
        solution, problem = self.ask(), self.problem
        try:
            if self.is_plain_problem:
                evaluated = problem._evaluate_object(solution)
            else:
                evaluated = evaluate_solution(problem, solution)
        except Exception as error:
            raise self.wrap_error(error, EVALUATING) from error
        self.tell(evaluated)

    def run_steps(self, max_count: float) -> None:
        """Make from 1 to ``max_count`` evaluations: the rest of an episode, or a single step."""
        problem = self.problem
        if self.search.episode is not None and self.is_plain_problem:
            compute_cost = problem._compute_feasible_cost if problem.violation else problem.cost
            try:
                self.search.run_episode_calls(max_count - 1, compute_cost)
            except EvaluationError as error:
                raise self.wrap_error(error.cause, EVALUATING) from error.cause
            except Exception as error:
                raise self.wrap_error(error) from error
        self.run_step()

    def get_operator_name(self) -> str:
        search = self.search
        return "(start)" if search.heuristic == START else search.pool.names[search.heuristic]

    def wrap_error(self, error: Exception, prefix: str = "") -> HeuristicError:
        is_start = self.search.heuristic == START
        source = "the start" if is_start else f"heuristic {self.get_operator_name()!r}"
        return HeuristicError(f"{prefix}{source} failed: {type(error).__name__}: {error}")

    def _restore_argument(self, snapshot: bytes | None) -> bool:
        """Whether the last heuristic modified its argument, which is then restored."""
        if snapshot is None:
            return False
        self.snapshot_bytes += len(snapshot)
        start_time = perf_counter()
        was_modified = integrity.restore_if_modified(self.problem, self.search.candidate, snapshot)
        self.search.step_start_time += perf_counter() - start_time  # not the heuristic's time
        return was_modified

    def _create_start(self) -> Any:
        index, rng = self.search.start_count, self.search.rng
        return self.initial_solutions.get_solution(index, self.problem, rng)
