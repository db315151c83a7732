"""MCHH as a pymoo algorithm."""

import inspect
import math
import os
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from numbers import Real
from typing import Any, Self

import numpy as np
from pymoo.core.algorithm import Algorithm
from pymoo.core.duplicate import DuplicateElimination, NoDuplicateElimination
from pymoo.core.individual import Individual
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.core.repair import Repair
from pymoo.core.result import Result
from pymoo.core.sampling import Sampling

from pymoo_hh.credit import Credit, advance, dominance
from pymoo_hh.mchh.archive import NO_PARENT
from pymoo_hh.mchh.evaluation import InProcessEvaluator
from pymoo_hh.mchh.individuals import FAILURE, IS_WARM_START, is_evaluated
from pymoo_hh.mchh.journal.file import Journal
from pymoo_hh.mchh.journal.replay import ReplayBuffer, attach_evaluations
from pymoo_hh.mchh.operators.adapters import Pool
from pymoo_hh.mchh.operators.pools import paper_pool
from pymoo_hh.mchh.reporting import INVALID_VALUE_CAUSE, EvaluationOutput, SchedulerReportsMixin
from pymoo_hh.mchh.sampling import (
    create_initial_population,
    infer_space,
    mark_first_occurrences,
    validate_initial_population,
)
from pymoo_hh.mchh.scheduler import OperatorScheduler, validate_count
from pymoo_hh.mchh.search import Search
from pymoo_hh.selectors import Reinforcement, Selector
from pymoo_hh.termination import (
    Stagnation,
    get_evaluation_limit,
    raise_if_terminated,
    throttle_convergence_checks,
)
lazy from hh_core.execution.executors import count_jobs
lazy from pymoo_hh.mchh.parallel import SharedExecutor, WorkerEvaluator

INITIAL_POINT_COUNT = 10  # enough to scale the objectives, and a small part of a budget of 40
MIN_INITIAL_RESULTS = 4
MAX_CONSECUTIVE_DUPLICATES = 20  # after which a search of a finite space terminates
MAX_EMPTY_TELLS = 50  # in a row, after which the pending points are taken to be abandoned
PYMOO_KEYWORDS = set(inspect.signature(Algorithm).parameters) - {"kwargs"}


class MCHH(SchedulerReportsMixin, Algorithm):
    """The Markov chain hyper-heuristic: an optimiser that learns which operator to apply next.

    Parameters
    ----------
    operators : list or dict, optional
        Functions ``(x, rng) -> child``, pymoo mutations, crossovers and matings, and
        :class:`Operator` objects, in any mix. By default, a pool that suits the problem's
        variables.
    credit : callable
        Scores a child's :class:`Outcome`.
    selector : {"markov", "random", "tsroulwheel"} or Selector
        Selects the next operator, and learns from each episode.
    episode_length : int
        The number of children that an operator creates before the next is selected.
    pop_size : int, optional
        The mu of a (mu + lambda) strategy, in which a child replaces a parent that it dominates.
        By default parents come from the whole Pareto front, which converges much faster.
    n_offsprings : int
        The children of one generation, which the problem evaluates together.
    sampling : Sampling, Population or points, optional
        The initial points: arrays or, with mixed variables, dicts. Individuals that have values
        are not evaluated again. By default a Latin hypercube of ten points.
    repair : Repair, optional
        Applied to every point before it is evaluated.
    eliminate_duplicates : bool or DuplicateElimination
        Whether to skip a child that has been evaluated before. An object also compares it
        with the parents, by its own rule.
    journal : str or path, optional
        A file to which each evaluation is appended. If it exists, the run resumes from it, unless
        the problem's code, attributes or files have changed.
    problem_version : str or int, optional
        Replaces that check: a journal resumes unless it was written with another version.
    noisy : bool
        Whether a point's values vary between evaluations. The result then holds expected values.
    ref_point : sequence of float, optional
        The worst value of interest in each objective, or ``inf``. The search focuses on the part
        of the front that dominates it or, if there is none, on the part nearest to it.
    avoid_failures : bool
        Whether to skip a child whose evaluation is predicted to fail.
    n_jobs : int, optional
        The number of evaluations to keep running, each in a worker process; -1 for one per CPU.
        A new point is proposed whenever one finishes. A worker that dies is a failed evaluation.
    executor : concurrent.futures.Executor, optional
        Runs the evaluations instead of local workers. ``n_jobs`` then defaults to -1.
    catch : exception class or tuple of them
        The exceptions that make an evaluation a failed one. Any other ends the run.
    evaluation_timeout : float, optional
        The seconds after which an evaluation fails. It runs in a worker process, which is then
        killed with its child processes.
    **kwargs
        The keywords of pymoo's ``Algorithm``, such as ``callback`` and ``save_history``.

    Examples
    --------
    >>> from pymoo.optimize import minimize
    >>> from pymoo.problems import get_problem
    >>> res = minimize(get_problem("zdt1", n_var=5), MCHH(), ("n_evals", 200), seed=1)
    >>> res.F.shape[1], res.algorithm.evaluator.n_eval
    (2, 200)
    """

    # pymoo's binary tournament reads this from its host, when a Mating is one of the operators.
    tournament_type = "comp_by_dom_and_crowding"
    is_initialized: bool
    _queue: Population
    termination: Any

    def __init__(
        self,
        operators: Pool | None = None,
        *,
        credit: Credit = advance,
        selector: str | Selector = "markov",
        episode_length: int = 1,
        pop_size: int | None = None,
        n_offsprings: int = 1,
        sampling: Sampling | Population | np.ndarray | list | dict | None = None,
        repair: Repair | None = None,
        eliminate_duplicates: bool | DuplicateElimination = True,
        journal: str | os.PathLike | None = None,
        problem_version: str | int | None = None,
        noisy: bool = False,
        ref_point: Sequence[float] | np.ndarray | None = None,
        avoid_failures: bool = True,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        catch: type[Exception] | Sequence[type[Exception]] = (),
        evaluation_timeout: float | None = None,
        **kwargs: Any,
    ) -> None:
        if unknown := sorted(set(kwargs) - PYMOO_KEYWORDS):
            raise TypeError(f"MCHH got an unexpected keyword argument {unknown[0]!r}")
        self._scheduler = OperatorScheduler(
            operators, credit, selector, episode_length, avoid_failures
        )
        if repair is not None and not isinstance(repair, Repair):
            raise TypeError(f"repair must be a pymoo Repair, not {repair!r}")
        super().__init__(**{"output": EvaluationOutput(), "termination": Stagnation()} | kwargs)
        self.pop_size = None if pop_size is None else validate_count("pop_size", pop_size)
        self.n_offsprings = validate_count("n_offsprings", n_offsprings)
        self.sampling, self.repair = sampling, repair
        self.eliminate_duplicates = eliminate_duplicates
        self.journal = None if journal is None else os.fspath(journal)
        self.problem_version = None if problem_version is None else str(problem_version)
        self.noisy, self.ref_point, self._has_ended = noisy, ref_point, False
        self.n_jobs, self.evaluation_timeout = n_jobs, evaluation_timeout
        self.catch = tuple(catch) if isinstance(catch, list | tuple) else (catch,)
        _validate_evaluation_settings(n_jobs, executor, self.catch, evaluation_timeout)
        self.executor = None if executor is None else SharedExecutor(executor)

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published settings: a (1 + 1) strategy, four operators and episodes of five.

        Parameters
        ----------
        **overrides
            Any parameter of the class. ``selector="random"`` and ``"tsroulwheel"`` give the
            paper's two baselines, which select again in every generation.
        """
        selector = overrides.pop("selector", "markov")
        generations = 1 if selector in ("random", "tsroulwheel") else 5
        batch_size = validate_count("n_offsprings", overrides.get("n_offsprings", 1))
        settings: dict[str, Any] = {
            "operators": paper_pool(),
            "credit": dominance,
            "selector": Reinforcement() if selector == "markov" else selector,
            "episode_length": generations * batch_size,
            "pop_size": 1,
            "eliminate_duplicates": False,
            "avoid_failures": False,
        }
        return cls(**settings | overrides)

    @property
    def opt(self) -> Population | None:
        """Every non-dominated point so far. It is computed on access, as it can be large."""
        if not self.is_initialized:
            return None
        return self._get_population(self._scheduler.search.archive.find_optimum())

    @opt.setter
    def opt(self, value: None) -> None:
        """pymoo assigns to this and to ``pop``, but both derive from the archive."""

    @property
    def pop(self) -> Population | None:
        """The parents."""
        if not self.is_initialized:
            return None
        search = self._scheduler.search
        rows = search.population or search.archive.find_optimum()
        return self._get_population(rows if len(rows) else [0])

    @pop.setter
    def pop(self, value: Population | None) -> None:
        pass

    def setup(self, problem: Problem, *args: Any, **kwargs: Any) -> Self:
        """Prepare a run, and replay its journal if it has one.

        Parameters
        ----------
        problem : Problem
            The problem to be solved.
        *args, **kwargs
            As for pymoo's ``Algorithm.setup``, such as ``termination`` and ``seed``.
        """
        # Not in `_setup`, which pymoo's wrappers for constraint handling replace.
        super().setup(problem, *args, **kwargs)
        self._told_count = self._empty_tell_count = 0
        self._empty_batch: Population | None = None
        self._journal: Journal | None = None
        self._workers: WorkerEvaluator | None = None
        self._window: list[Individual] = []  # the points that workers have or will get next
        self._slot_count = self._count_slots()
        if self.journal is None:
            self._start_search()
            return self
        journal = self._journal = Journal(self.journal, problem, self.problem_version)
        # A run without a seed stores a random one, so that it can be replayed.
        seed = secrets.randbits(32) if self._integer_seed is None else self._integer_seed
        stored_seed, stored = journal.open(seed, self._scheduler.user_pool or ())
        try:
            if self.seed is None:
                self.random_state = np.random.default_rng(stored_seed)
            warm_start = [each for each in stored if each.data.get(IS_WARM_START)]
            if self.sampling is None and warm_start:
                self.sampling = Population(warm_start)
            self._start_search()
            self._replay_journal(journal, stored)
        except BaseException:
            journal.release_lock()
            raise
        return self

    def run(self) -> Result:
        """Run until the termination. An error or Ctrl-C says where the finished evaluations are."""
        if self._has_ended:
            raise_if_terminated(self)
        if journal := self._journal:
            journal.acquire_lock()
            journal.is_running = True
        try:
            return super().run()
        except BaseException as error:
            if journal:
                error.add_note(f"The finished evaluations are in {journal.path}.")
            else:
                finished = filter(is_evaluated, dict.fromkeys([*self.evaluated, *self._queue]))
                attach_evaluations(error, self.problem, self._integer_seed, list(finished))
            raise
        finally:
            if journal:
                journal.close()

    def next(self) -> None:
        """Run one generation, or wait for one worker. After an interruption it continues."""
        if self._slot_count:
            return self._wait_for_worker()
        if len(self._queue) == 0 and self._scheduler.search.pending:
            self._scheduler.cancel_pending()  # the user asked for them, and never told them
        population = self._queue = self.infill()
        # Unless the user asks for batches, each initial point reaches the journal as it finishes.
        split_batch = self._journal is not None and self.n_offsprings == 1
        InProcessEvaluator(self, self._journal).evaluate_population(population, split_batch)
        self._finish_generation(population)

    def result(self) -> Result:
        """The result so far. If every evaluation failed, its ``message`` gives the first cause."""
        result, archive = super().result(), self._scheduler.search.archive
        if 0 < len(archive) == archive.failure_count:
            cause = archive.get_individuals([0])[0].data.get(FAILURE, INVALID_VALUE_CAUSE)
            result.message = f"Every evaluation failed. The first: {cause}."
        return result

    def _count_slots(self) -> int:
        """Return the number of concurrent evaluations; 0 to evaluate in this process."""
        if self.executor is not None:
            return count_jobs(self.n_jobs or -1)
        if self.n_jobs in (None, 1):
            return int(self.evaluation_timeout is not None)
        return count_jobs(self.n_jobs)

    def _wait_for_worker(self) -> None:
        """Keep every worker busy, and tell the next result. At the end, wait for all of them."""
        self._fill_window(self._finish_generation)
        workers = self._workers = self._workers or WorkerEvaluator(
            self, self._window, self._slot_count, self._journal
        )
        try:
            if (individual := workers.wait_for_result()) is None:  # no new point exists
                self.termination.terminate()
            self._finish_generation(Population([individual] if individual else []))
        except BaseException as error:
            self._stop_workers(workers, wait=isinstance(error, Exception))  # Ctrl-C does not wait
            raise
        if not self.has_next():
            self._stop_workers(workers, wait=True)
            self._finalize()

    def _fill_window(self, tell: Callable[[Population], None]) -> None:
        """Ask for a point for each idle worker. Points that have values go to `tell` first."""
        if any(map(is_evaluated, self._queue)):
            batch = self.infill()
            mask = np.array([is_evaluated(each) for each in batch])
            self._queue = batch[~mask]
            tell(batch[mask])
        while len(self._window) < self._slot_count and len(batch := self.infill()):
            self._window.append(batch[0])
            self._queue = batch[1:]

    def _stop_workers(self, workers: WorkerEvaluator, wait: bool) -> None:
        try:
            for individual in workers.drain_results() if wait else ():
                self._record_population(Population([individual]))
        finally:
            self._workers = None
            workers.close()

    def _finish_generation(self, population: Population) -> None:
        """Do as `advance` does, without computing the optimum that it returns."""
        if not self.is_initialized or self.archive is not None:
            self.advance(infills=population)
            return
        self.off = population
        self._advance(infills=population)
        self._post_advance()
        if self.termination.has_terminated():
            self.finalize()

    def _start_search(self) -> None:
        """Start the scheduler, and queue the initial points."""
        problem, rng, uniform_sample = self.problem, self.random_state, self.random_state.random()
        # With workers, enough that the first operator has several results to start from.
        size = max(INITIAL_POINT_COUNT, self.n_offsprings, self._slot_count + MIN_INITIAL_RESULTS)
        size = self._limit_to_budget(self.pop_size or size)
        population = create_initial_population(self.sampling, problem, size, self)
        if len(population) == 0:
            raise ValueError("sampling holds no point")
        is_custom = self._scheduler.user_pool is not None or self.repair is not None
        space = infer_space(problem, population, callable(self.sampling), is_custom)
        self.sampling = None  # so that each snapshot of `save_history` does not copy it
        search = Search(problem, space, rng, self, self.ref_point, self.noisy)
        self._scheduler.start(search, uniform_sample)
        is_new = np.array([not is_evaluated(individual) for individual in population])
        if is_new.any():
            population[is_new] = self._repair_population(population[is_new])
        validate_initial_population(population, space)
        # By their bytes, as ask and tell may return these points in new objects.
        self._warm_start = Counter(space.encode(each.X).tobytes() for each in population[~is_new])
        is_kept = is_new & (self._allows_duplicates or mark_first_occurrences(population, space))
        is_kept &= is_kept.cumsum() <= self._limit_to_budget(len(population))
        self._queue = population[~is_new | is_kept]  # to be asked for before any child
        self._scheduler.add_pending(self._queue)

    def _replay_journal(self, journal: Journal, stored: list[Individual]) -> None:
        """Repeat the stored run without evaluating, to restore the operators and the selector.

        If this run diverges, as with another seed, the remaining evaluations are told at once.
        """
        replay = ReplayBuffer(stored, self._scheduler.search.space)
        for index, individual in enumerate(self._queue):
            if is_evaluated(individual):
                self._scheduler.search.read_values(individual)  # validates them
                self._queue[index] = journal_copy = replay.pop_evaluation(individual)
                if journal_copy.data.get(IS_WARM_START):
                    _require_same_values(individual, journal_copy, f"point {index} of sampling")
        journal.append(filter(is_evaluated, self._queue))
        while replay.remaining and self._slot_count:
            self._replay_worker_result(replay)
        while replay.remaining:
            batch = [
                each if is_evaluated(each) else replay.pop_evaluation(each)
                for each in self.infill()
            ]
            told = [each for each in batch if is_evaluated(each)]
            self._queue = Population([each for each in batch if not is_evaluated(each)])
            if replay.remaining and (len(self._queue) or not batch):
                self._scheduler.cancel_pending(self._queue)
                told, self._queue = told + replay.pop_all(), Population()
            self._tell_silently(Population(told))
        if not self.has_next():
            self._scheduler.update_estimates(force=True)

    def _replay_worker_result(self, replay: ReplayBuffer) -> None:
        """Do as `_wait_for_worker` did. The journal's order is that in which results arrived."""
        self._fill_window(self._tell_silently)
        if (index := replay.find_next(self._window)) is not None:
            told = [replay.pop_evaluation(self._window.pop(index))]
        else:
            self._scheduler.cancel_pending()
            told = replay.pop_all()
            self._queue, self._window = Population(), []
        self._tell_silently(Population(told))

    def _record_population(self, population: Population) -> None:
        self.off = population
        (self._advance if self.is_initialized else self._initialize_advance)(infills=population)
        self.is_initialized = True

    def _tell_silently(self, population: Population) -> None:
        """Advance without the display, the history and the callback."""
        self._record_population(population)
        self.termination = throttle_convergence_checks(self.termination)
        self.termination.update(self)
        self.n_iter += 1

    def _initialize_infill(self) -> Population:
        return self._infill()

    def _infill(self) -> Population:
        scheduler, queue, self._queue = self._scheduler, self._queue, Population()
        if len(queue):
            return queue
        count = self._limit_to_budget(self.n_offsprings, scheduler.pending_count)
        if self.is_initialized:
            population = scheduler.ask(count, self.repair, self.eliminate_duplicates, force=True)
        else:  # workers ask before any result has been told
            samples = [
                scheduler.search.space.sample_uniformly(self.random_state) for _ in range(count)
            ]
            population = self._repair_population(Population([Individual(X=x) for x in samples]))
            scheduler.add_pending(population)
        self._empty_batch = None if len(population) else population
        return population

    def _repair_population(self, population: Population) -> Population:
        if self.repair is None or len(population) == 0:
            return population
        return self.repair(self.problem, population, random_state=self.random_state, algorithm=self)

    def _initialize_advance(self, infills: Population, **kwargs: Any) -> None:
        if len(infills) == 0:
            raise ValueError("the first tell needs at least one evaluated point")
        rows = [row for row, _ in self._tell_population(infills)]
        if self.pop_size is not None:
            self._scheduler.search.population = rows[: self.pop_size]
            self._select_survivors([(row, rows[0]) for row in rows[self.pop_size :]])

    def _advance(self, infills: Population, **kwargs: Any) -> bool:
        self._empty_tell_count += infills is self._empty_batch
        if len(infills):
            self._empty_tell_count = 0
        elif self._empty_tell_count >= MAX_EMPTY_TELLS:
            self._scheduler.cancel_pending()
        self._select_survivors(self._tell_population(infills))
        return len(infills) > 0 or not self._scheduler.search.pending

    def _tell_population(self, population: Population) -> list[tuple[int, int]]:
        """Record evaluations, and return the archive rows of each point and its parent."""
        scheduler, search = self._scheduler, self._scheduler.search
        for individual in population:
            search.read_values(individual)  # raises before an invalid one reaches the journal
        is_warm = [self._identify_warm_start(individual) for individual in population]
        if self._journal:
            self._journal.append(
                each for each, warm in zip(population, is_warm, strict=True) if not warm
            )
        rows = [
            scheduler.tell(each, None, warm and search.space.make_valid(each.X) is not each.X)
            for each, warm in zip(population, is_warm, strict=True)
        ]
        scheduler.update_estimates()
        if population is self._queue:
            self._queue = population[:0]
        self._told_count += is_warm.count(False)
        # Terminations read the evaluator's count, and ask and tell may bypass the evaluator.
        self.evaluator.n_eval = max(self.evaluator.n_eval, self._told_count)
        if (
            search.space.cardinality < math.inf
            and not self._allows_duplicates
            and (
                scheduler.consecutive_duplicates >= MAX_CONSECUTIVE_DUPLICATES
                or scheduler.is_space_exhausted()
            )
        ):
            self.termination.terminate()
        return rows

    def _identify_warm_start(self, individual: Individual) -> bool:
        """Return whether `individual` was given with its values, here or to the journal's run."""
        if self._warm_start:
            key = self._scheduler.search.space.encode(individual.X).tobytes()
            if key in self._warm_start:
                individual.data[IS_WARM_START] = True
                self._warm_start[key] -= 1
                if not self._warm_start[key]:
                    del self._warm_start[key]
        return bool(individual.data.get(IS_WARM_START))

    def _limit_to_budget(self, count: int, pending_count: int = 0) -> int:
        """Reduce `count` to the evaluations that remain in the budget, after the pending ones."""
        spent = max(self.evaluator.n_eval, self._told_count + pending_count)
        remaining = get_evaluation_limit(self.termination) - spent
        is_limited = remaining < count and (remaining > 0 or pending_count)
        return max(math.ceil(remaining), 0) if is_limited else count

    @property
    def _integer_seed(self) -> int | None:
        return int(self.seed) if isinstance(self.seed, int | np.integer) else None

    @property
    def _allows_duplicates(self) -> bool:
        rule = self.eliminate_duplicates
        return bool(self.noisy or not rule or isinstance(rule, NoDuplicateElimination))

    def _post_advance(self) -> None:
        self.termination = throttle_convergence_checks(self.termination)
        super()._post_advance()

    def _finalize(self) -> None:
        self._has_ended = True
        self._scheduler.update_estimates(force=True)
        if self._journal and not (self._journal.is_running or self._workers):
            self._journal.close()

    def _set_optimum(self) -> None:
        pass

    def _select_survivors(self, children: list[tuple[int, int]]) -> None:
        """Let each child replace a parent that it dominates, its own if possible."""
        search = self._scheduler.search
        if (parents := search.population) is None:
            return
        for row, parent in children:
            dominated = [each for each in parents if search.archive.dominates(row, each)]
            if parent == NO_PARENT and len(parents) < (self.pop_size or 0):
                parents.append(row)  # an initial point that was told late
            elif dominated:
                parents[parents.index(parent if parent in dominated else dominated[0])] = row

    def _get_population(self, rows: Any) -> Population:
        search = self._scheduler.search
        if search.estimates is None:
            return search.archive.get_individuals(rows)
        return Population([search.create_estimated_individual(row) for row in rows])


def _validate_evaluation_settings(n_jobs: Any, executor: Any, catch: tuple, timeout: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}")
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
    if executor is not None and hasattr(executor, "get_executor"):
        raise TypeError("executor is a dask client: pass client.get_executor()")
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in catch):
        raise TypeError(f"catch must hold subclasses of Exception, not {catch!r}")
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise ValueError(
            f"evaluation_timeout must be a positive number of seconds, not {timeout!r}"
        )


def _require_same_values(given: Individual, stored: Individual, description: str) -> None:
    for name in "FGH":
        values = np.ravel(stored.get(name))
        if len(values) and not np.array_equal(np.ravel(given.get(name)), values, equal_nan=True):
            raise ValueError(
                f"{description} has {name} = {given.get(name)}, and the journal has {values} for "
                "it: choose another journal"
            )
