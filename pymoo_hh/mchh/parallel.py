"""Asynchronous evaluation in worker processes or on a user's executor."""

import logging
import math
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from itertools import count
from typing import Any

from pymoo.core.individual import Individual
from pymoo.core.population import Population

from hh_core.execution.calls import SINGLE_THREADED, FunctionSolver
from hh_core.execution.executors import FuturesExecutor, LocalExecutor
from hh_core.execution.loop import iterate_runs
from hh_core.execution.runs import Instance, Limits, RunRequest, RunResult, RunStatus
from pymoo_hh.mchh.individuals import DURATION, add_design_note, mark_failed
from pymoo_hh.mchh.journal.file import Journal
from pymoo_hh.mchh.portable_problem import PortableProblem

logger = logging.getLogger("pymoo_hh")


class SharedExecutor:
    """A user's executor, which survives the deep copy that `minimize` makes of an algorithm."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def __deepcopy__(self, memo: dict) -> SharedExecutor:
        return self

    def __reduce__(self) -> tuple:
        return SharedExecutor, (None,)

    def submit(self, function: Callable, *arguments: Any) -> Future:
        if self._executor is None:
            raise ValueError("a pickle does not hold the executor: set algorithm.executor again")
        return self._executor.submit(function, *arguments)


class WorkerEvaluator:
    """The policy that evaluates the individuals of `window`, a list that the algorithm refills.

    A copy or a pickle of it is None, and the copied algorithm then starts its own workers.
    """

    def __init__(
        self, algorithm: Any, window: list[Individual], slot_count: int, journal: Journal | None
    ) -> None:
        self._problem, self._evaluator = algorithm.problem, algorithm.evaluator
        self._window, self._journal, self._is_draining = window, journal, False
        self._limits = Limits(cutoff=algorithm.evaluation_timeout or math.inf)
        call = PortableProblem(self._problem, self._evaluator.evaluate_values_of, algorithm.catch)
        environment = SINGLE_THREADED if slot_count > 1 else {}
        self._solver = FunctionSolver(call, "the problem", environment, records_files=bool(journal))
        self._executor = (
            LocalExecutor(slot_count)
            if algorithm.executor is None
            else FuturesExecutor(algorithm.executor, slot_count)
        )
        self._submitted: dict[str, Individual] = {}  # by the name of the request's instance
        self._numbers = count(self._evaluator.n_eval + 1)
        self._runs = iterate_runs(self, self._executor, logger)

    def __reduce__(self) -> tuple:
        return type(None), ()

    def ask(self, slot_id: Hashable) -> RunRequest | None:
        waiting = (each for each in self._window if each not in self._submitted.values())
        if self._is_draining or (individual := next(waiting, None)) is None:
            return None
        # The name also keeps dask from merging the replicates of one point.
        self._submitted[name := f"evaluation {next(self._numbers)}"] = individual
        instance = Instance(name, "", Population([individual]).get("X"))
        return RunRequest(self._solver, instance, self._limits)

    def tell(self, request: RunRequest, result: RunResult) -> None:
        """Results are read from the iterator instead."""

    def wait_for_result(self) -> Individual | None:
        """Start waiting individuals, and return the next one to finish; None if there is none."""
        run = next(self._runs, None)
        return run and self._store_result(*run)

    def drain_results(self) -> Iterator[Individual]:
        """Start no more evaluations, and yield the running ones that finish without an error."""
        self._is_draining = True
        for request, result in self._runs:
            if self._find_fatal_error(result) is None:
                yield self._store_result(request, result)

    def close(self) -> None:
        """Kill the running evaluations, and stop the workers."""
        self._runs.close()
        self._executor.close()

    def _store_result(self, request: RunRequest, result: RunResult) -> Individual:
        individual = self._submitted.pop(request.instance.name)
        if (error := self._find_fatal_error(result)) is not None:
            if result.status != RunStatus.ERROR:
                add_design_note(error, individual)
            if self._submitted:
                logger.warning("%r: waiting for the other running evaluations", error)
            raise error
        population, outputs = Population([individual]), result.answer
        if isinstance(outputs, dict):
            if self._problem.callback is not None:
                self._problem.callback(request.instance.source, outputs)
            population.set(*(item for pair in outputs.items() for item in pair))
            individual.evaluated.update(outputs)
        elif result.status == RunStatus.TIMEOUT:
            mark_failed(individual, self._problem, f"timed out after {self._limits.cutoff:g} s")
        else:
            cause = outputs or "the worker died: " + result.message.partition("\n")[0]
            mark_failed(individual, self._problem, cause)
        individual.data[DURATION] = result.wall_seconds
        self._window.remove(individual)
        if self._journal:
            self._journal.add_dependencies(result.files or {})
            self._journal.append([individual])
        self._evaluator.n_eval += 1
        # It evaluates nothing, but runs its callback, and attaches a wrapper's tolerances.
        return self._evaluator.eval(self._problem, population, skip_already_evaluated=True)[0]

    def _find_fatal_error(self, result: RunResult) -> BaseException | None:
        """Return what ends the run; None for a success, a timeout or the death of a worker."""
        error = result.exception
        if isinstance(error, SystemExit) or type(error).__name__ == "KilledWorker":  # dask's
            return None
        if error is None and result.message.startswith("raised "):  # it does not unpickle
            return RuntimeError(f"the problem {result.message}")
        if error is None and result.status == RunStatus.ERROR:
            if isinstance(self._executor, LocalExecutor):
                return None
            return RuntimeError(
                f"the executor is broken: {result.message}. Without executor=, MCHH replaces a "
                "worker that dies and counts its design as a failed evaluation"
            )
        if error is not None and error.__traceback__ is None and result.error_output:
            error.add_note(f"In the worker:\n{result.error_output.strip()}")
        return error
