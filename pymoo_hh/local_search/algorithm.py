"""The search as a pymoo algorithm."""

import copy
import inspect
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, Self

import numpy as np
from pymoo.constraints.adaptive import AdaptiveConstraintHandling
from pymoo.core.algorithm import Algorithm
from pymoo.core.callback import Callback
from pymoo.core.evaluator import Evaluator
from pymoo.core.individual import Individual
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.core.result import Result
from pymoo.core.sampling import Sampling
from pymoo.core.termination import Termination

from hh_core.markov.acceptance import AcceptanceCriterion
from pymoo_hh.local_search import integrity, permutations
from pymoo_hh.local_search.budget import Budget
from pymoo_hh.local_search.heuristics import HeuristicPool, Heuristics
from pymoo_hh.local_search.initialization import InitialSolutions
from pymoo_hh.local_search.problem import (
    EvaluatedSolution,
    ObjectProblem,
    create_population,
    from_individual,
    to_individual,
)
from pymoo_hh.local_search.reports import ReportsMixin
from pymoo_hh.local_search.runner import (
    EVALUATING,
    MAX_SNAPSHOT_BYTES,
    HeuristicError,
    SearchRunner,
)
from pymoo_hh.local_search.search import SequenceSearch
from pymoo_hh.local_search.transition_model import TransitionModel, TransitionStatistics
from pymoo_hh.termination import (
    ProgressOutput,
    Stagnation,
    raise_if_terminated,
    throttle_convergence_checks,
)
lazy from hh_core.execution.executors import count_jobs
lazy from pymoo_hh.local_search.parallel import iterate_rounds

PYMOO_KEYWORDS = set(inspect.signature(Algorithm).parameters) - {"kwargs"}
PYMOO_HOOKS = ("next", "_post_advance", "infill", "advance", "_infill", "_advance")
MODIFIED_RESULT = (
    "the best solution changed after its evaluation: either a heuristic modifies its argument, as "
    "through a shallow copy, or the cost is not deterministic"
)


class MarkovSearch(ReportsMixin, Algorithm):
    """Local search that learns in which order, and at which strength, to apply your heuristics.

    A move is a sequence of heuristics sampled from a Markov chain; only its final solution is
    accepted or rejected. A cheap perturbation runs in episodes of many calls, each of which is
    accepted or rejected alone. A generation is one evaluation. Under a time limit the cost of a
    call is its duration. Under any other termination it is 1, so that a seed reproduces the run.

    Parameters
    ----------
    heuristics : list or dict
        :class:`Heuristic` objects and plain functions.
    start : solution, optional
        The first initial solution.
    sampling : Sampling, Population or ndarray, optional
        The source of initial solutions, for a problem that is not an :class:`ObjectProblem`.
    chain : dict, optional
        The ``chain`` of an earlier run, as a warm start. Heuristics are matched by name.
    acceptance : callable, optional
        ``acceptance(delta, progress, uniform)`` returns whether to accept a move. ``delta`` is the
        new cost minus the current cost, ``progress`` is the fraction of the budget used, and
        ``uniform`` is a random number in [0, 1). It disables episodes. By default simulated
        annealing with a self-calibrating temperature.
    learning : {"markov", "bandit", "prior"}
        For ablations: "bandit" learns one estimate for each heuristic, independent of the previous
        step, and "prior" learns nothing, so it chooses uniformly among heuristics of one kind.
    n_jobs : int, optional
        The number of worker processes; -1 for one on each core. They search copies of one solution
        in short rounds, and share their best solutions and what they have learned after each.
    **kwargs
        The keywords of pymoo's ``Algorithm``, such as ``callback`` and ``save_history``.

    Examples
    --------
    >>> from pymoo.optimize import minimize
    >>> def replace_letter(word, rng):
    ...     index = rng.integers(len(word))
    ...     return word[:index] + chr(rng.integers(97, 123)) + word[index + 1 :]
    >>> problem = ObjectProblem(lambda word: sum(map(str.__ne__, word, "markov")), "aaaaaa")
    >>> minimize(problem, MarkovSearch([replace_letter]), ("n_evals", 2000), seed=1).X
    'markov'
    """

    def __init__(
        self,
        heuristics: Heuristics,
        *,
        start: Any = None,
        sampling: Sampling | Population | np.ndarray | None = None,
        chain: TransitionStatistics | None = None,
        acceptance: AcceptanceCriterion | None = None,
        learning: str = "markov",
        n_jobs: int | None = None,
        **kwargs: Any,
    ) -> None:
        if unknown := sorted(set(kwargs) - PYMOO_KEYWORDS):
            raise TypeError(f"MarkovSearch got an unexpected keyword argument {unknown[0]!r}")
        if acceptance is not None and (not callable(acceptance) or isinstance(acceptance, type)):
            raise TypeError(f"acceptance must be a function or an instance, not {acceptance!r}")
        if chain is not None and not isinstance(chain, dict):
            raise TypeError(f"chain must be the res.algorithm.chain of a run, not {chain!r}")
        if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
            raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}")
        pool, self.n_jobs = HeuristicPool(heuristics), n_jobs
        if chain and not any(action in pool.names for _, action in chain):
            raise ValueError(f"chain contains none of these heuristics: {', '.join(pool.names)}")
        self._initial_model = TransitionModel(pool, learning, chain or {})
        self._initial_solutions = InitialSolutions(start, sampling)
        self._acceptance = acceptance
        super().__init__(**{"output": ProgressOutput(), "termination": Stagnation()} | kwargs)

    @classmethod
    def for_permutations(cls, **overrides: Any) -> Self:
        """A search for any pymoo problem whose solutions are permutations of ``range(n_var)``.

        Parameters
        ----------
        **overrides
            Any parameter of the class except ``heuristics``.
        """
        overrides.setdefault("sampling", permutations.sample_permutations)
        if overrides.get("acceptance") is None:
            overrides["acceptance"] = permutations.ACCEPTANCE
        algorithm = cls(permutations.create_heuristics(), **overrides)
        algorithm._initial_solutions.validate = permutations.validate_permutation
        return algorithm

    def _get_opt(self) -> Population | None:
        """The best solution or the front; until one is feasible, the least infeasible solution."""
        if not self.is_initialized:
            return None
        return self._to_population(self._search.optimum.get_solutions())

    def _get_pop(self) -> Population | None:
        """The current solution."""
        return self._to_population([self._search.current]) if self.is_initialized else None

    def _get_off(self) -> Population | None:
        """The solution that was evaluated last."""
        if not self.is_initialized:
            return None
        offspring = self._to_population([self._search.last_evaluated])
        offspring[0].data.setdefault("operator", self._runner.get_operator_name())
        return offspring

    def _set_optimum(self, value: Population | None = None) -> None:
        """pymoo assigns to ``opt``, ``pop`` and ``off``, but here they derive from the search."""

    opt = property(_get_opt, _set_optimum)
    pop = property(_get_pop, _set_optimum)
    off = property(_get_off, _set_optimum)

    def setup(self, problem: Problem, *args: Any, **kwargs: Any) -> Self:
        """pymoo's ``setup``. A wrapper may replace the ``_setup`` hook, so it is not used.

        :meta private:
        """
        if isinstance(self, AdaptiveConstraintHandling):
            raise TypeError(
                f"MarkovSearch cannot run inside {type(self).__name__}, which re-ranks a "
                "population as its tolerance changes. Use MarkovSearch directly, which handles "
                "constraints itself, or wrap the problem in ConstraintsAsPenalty"
            )
        initial = self._initial_solutions
        if not (initial.given or initial.sampling or isinstance(problem, ObjectProblem)):
            raise ValueError(
                "MarkovSearch has no initial solution: give it start= or sampling=, or use an "
                "ObjectProblem"
            )
        super().setup(problem, *args, **kwargs)
        model = copy.deepcopy(self._initial_model)
        search = SequenceSearch(model, problem.n_obj, self._acceptance, self.random_state)
        self._runner = SearchRunner(search, problem, initial)
        self._budget_termination: Termination | None = None
        self._pending: Population | None = None
        self._displayed_progress, self._displayed_best = -1.0, search.optimum.best
        self._verified_evaluation_count = 0
        # Whether nothing of the user's receives the populations that ask() and tell() build.
        self._is_unobserved = (
            type(self.evaluator) is Evaluator
            and self.evaluator.callback is self.archive is None
            and all(getattr(type(self), h) is getattr(MarkovSearch, h) for h in PYMOO_HOOKS)
        )
        if self.n_jobs not in (None, 1) and not self._is_unobserved:
            raise ValueError(
                f"n_jobs={self.n_jobs} evaluates in worker processes, so it cannot be combined "
                "with a custom evaluator, an archive or a wrapper of the algorithm"
            )
        return self

    def run(self) -> Result:
        """Search until the termination or Ctrl-C, and return the best solution so far."""
        raise_if_terminated(self)
        try:
            while self.has_next() and (self._pending is not None or not self.is_initialized):
                self.next()
            if self.has_next():
                self._run_to_termination()
            return self.result()
        except KeyboardInterrupt:
            if not self.is_initialized:
                raise
        self.finalize()
        warnings.warn("interrupted: the result is the best so far", stacklevel=3)
        with suppress(KeyboardInterrupt):  # a second Ctrl-C skips the verification
            self.result()
        result = self.result()
        result.message = "interrupted"
        return result

    def next(self) -> None:
        """One evaluation, in the calling process."""
        if self._pending is None and self.is_initialized and self._evaluates_directly():
            return self._advance_directly(self._runner.run_step)
        infills = self.infill()
        try:
            self.evaluator.eval(self.problem, infills, algorithm=self)
        except Exception as error:
            raise self._attach_result(self._runner.wrap_error(error, EVALUATING)) from error
        self.advance(infills=infills)

    def result(self) -> Result:
        """The result so far. Raises :class:`HeuristicError` if the cost of ``X`` is not ``F``."""
        try:
            was_modified = self._correct_optimum()
        except Exception as error:
            message = f"evaluating the best solution again failed: {type(error).__name__}: {error}"
            raise self._attach_result(HeuristicError(message)) from error
        if was_modified:
            raise self._attach_result(HeuristicError(MODIFIED_RESULT))
        result = super().result()
        result.algorithm = self
        return result

    def _run_to_termination(self) -> None:
        self._read_termination()
        if self.n_jobs not in (None, 1) and (job_count := count_jobs(self.n_jobs)) > 1:
            with closing(iterate_rounds(self._runner, job_count, self.random_state)) as rounds:
                while self.has_next():
                    self._advance_directly(next, rounds)
        search = self._search
        runs_episodes = (
            self._evaluates_directly()
            and search.budget.is_builtin
            and type(self.callback) is Callback
            and not self.save_history
        )
        while self.has_next():
            if not runs_episodes:
                self.next()
            elif search.episode is None:
                self._advance_directly(self._runner.run_step)
            else:
                max_count = search.budget.count_remaining(self.evaluator.n_eval)
                self._advance_directly(self._runner.run_steps, max_count)

    def _evaluates_directly(self) -> bool:
        return self._is_unobserved and self._runner.is_plain_problem

    def _advance_directly(self, advance: Callable[..., None], *arguments: Any) -> None:
        """Call ``advance``, which makes any number of evaluations, and do pymoo's bookkeeping."""
        self._read_termination()
        initial_count = self._runner.search.evaluation_count
        try:
            try:
                advance(*arguments)
            finally:
                count = self._runner.search.evaluation_count - initial_count
                self.evaluator.n_eval += count
                self.n_iter += count
        except HeuristicError as error:
            self._attach_result(error)
            raise
        self.n_iter -= 1  # _post_advance counts the last evaluation
        self._post_advance()
        if self.termination.has_terminated():
            self.finalize()

    def _infill(self) -> Population:
        if self._pending is None:  # each step depends on the evaluation of the previous one
            try:
                individual = Individual(X=self._runner.ask())
            except HeuristicError as error:
                self._attach_result(error)
                raise
            individual.data["operator"] = self._runner.get_operator_name()
            self._pending = create_population(self.problem, [individual])
        return self._pending

    def _advance(self, infills: Population, **kwargs: Any) -> None:
        if self._pending is None or infills is None or len(infills) != 1:
            raise ValueError("tell() needs infills with the one solution that ask() returned last")
        evaluated, runner = from_individual(self.problem, infills[0]), self._runner
        self._pending = None
        self.evaluator.n_eval = max(self.evaluator.n_eval, self._search.evaluation_count + 1)
        self._read_termination()
        try:
            is_new_best = runner.tell(evaluated)
        except HeuristicError as error:
            self._attach_result(error)
            raise
        # With a snapshot, result() need not repeat an evaluation that may be external or expensive.
        is_capped = isinstance(self.problem, ObjectProblem)
        if is_new_best and not (is_capped and runner.snapshot_bytes > MAX_SNAPSHOT_BYTES):
            evaluated.snapshot = integrity.take_snapshot(evaluated.solution)
            runner.snapshot_bytes += len(evaluated.snapshot or b"")

    _initialize_infill = _infill
    _initialize_advance = _advance

    def _post_advance(self) -> None:
        """As pymoo's, but the display is updated only at a new best and at each 1% of progress."""
        if self.save_history:
            return super()._post_advance()
        progress, best = self.termination.update(self), self._runner.search.optimum.best
        is_due = progress >= min(self._displayed_progress + 0.01, 1)
        if is_due or best is not self._displayed_best:
            self._displayed_progress, self._displayed_best = progress, best
            self.display(self)
        self.callback(self)
        self.n_iter += 1

    def _finalize(self) -> None:
        self._search.finish_episode()  # so that the tables count its calls

    def _correct_optimum(self) -> bool:
        """Verify the optimum, at most once for each evaluation. Returns whether it was modified."""
        if self._verified_evaluation_count == self._search.evaluation_count:
            return False
        self._verified_evaluation_count = self._search.evaluation_count
        solutions = self._search.optimum.get_solutions()
        return sum(integrity.correct_if_modified(self.problem, each) for each in solutions) > 0

    def _read_termination(self) -> None:
        """Derive the budget, again whenever the user has replaced the termination."""
        if self._budget_termination is not self.termination:
            self.termination: Termination = throttle_convergence_checks(self.termination)
            self._budget_termination = self.termination
            self._search.budget = Budget(self.termination, self.start_time)

    def _attach_result(self, error: HeuristicError) -> HeuristicError:
        error.add_note("The best solution so far is in this error's `result.X`.")
        with suppress(Exception):  # the cost function may be what failed
            self._correct_optimum()
        error.result = self.result()
        self.display.finalize()
        return error

    def _to_population(self, solutions: list[EvaluatedSolution]) -> Population:
        individuals = [to_individual(self.problem, solution) for solution in solutions]
        return create_population(self.problem, individuals)
