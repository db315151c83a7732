"""Evaluation in the calling process, such that an exception loses no finished evaluation."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from pymoo.core.population import Population
from pymoo.core.problem import LoopedElementwiseEvaluation, Problem

from pymoo_hh.mchh.individuals import DURATION, add_design_note, is_evaluated, mark_failed
from pymoo_hh.mchh.journal.file import Journal
lazy from pymoo_hh.mchh.portable_problem import describe_exception


class _PartialBatchError(Exception):
    """A parallel runner's batch has failed in part. Its argument lists each output or exception."""


class InProcessEvaluator:
    """Evaluates points through the algorithm's own evaluator, and appends each to the journal."""

    def __init__(self, algorithm: Any, journal: Journal | None) -> None:
        self._algorithm, self._problem, self._journal = algorithm, algorithm.problem, journal

    def evaluate_population(self, population: Population, split_batch: bool) -> None:
        """Evaluate the unevaluated points. `split_batch` gives a vectorised problem one a call."""
        problem = self._problem
        population = population[[i for i, each in enumerate(population) if not is_evaluated(each)]]
        is_looped = isinstance(problem.elementwise_runner, LoopedElementwiseEvaluation)
        if len(population) <= 1 or (is_looped if problem.elementwise else split_batch):
            self._evaluate_singly(population)
        elif problem.elementwise:
            self._evaluate_with_runner(population)
        else:
            self._evaluate_vectorized(population)

    def _evaluate_singly(self, population: Population) -> None:
        for index in range(len(population)):
            start_time, individual = time.perf_counter(), population[index]
            try:
                self._evaluate_batch(population[index : index + 1])
            except Exception as error:
                if is_evaluated(individual):  # the journal or a callback raised
                    raise
                if not isinstance(error, self._algorithm.catch):
                    add_design_note(error, individual)
                    raise
                mark_failed(individual, self._problem, describe_exception(error))
                individual.data[DURATION] = time.perf_counter() - start_time
                self._algorithm.evaluator.n_eval += 1
                if self._journal:
                    self._journal.append([individual])

    def _evaluate_vectorized(self, population: Population) -> None:
        """If the batch raises, evaluate its points singly, up to the one that raises."""
        try:
            self._evaluate_batch(population)
        except Exception as error:
            if is_evaluated(population[0]):  # the journal or a callback raised
                raise
            self._evaluate_singly(population)
            if not isinstance(error, self._algorithm.catch):
                raise

    def _evaluate_with_runner(self, population: Population) -> None:
        """Keep the results of a parallel runner's other points if one raises."""
        problem, runner = self._problem, self._problem.elementwise_runner

        def run_guarded(function: Callable, X: Any) -> list:
            with _replace_runner(problem, runner):  # the runner may pickle the problem
                results = list(runner(partial(_call_and_return_error, function), X))
            if any(isinstance(result, Exception) for result in results):
                raise _PartialBatchError(results)
            return results

        try:
            with _replace_runner(problem, run_guarded):
                return self._evaluate_batch(population)
        except _PartialBatchError as error:
            results = error.args[0]
        # The successes first, so that they are stored before an exception propagates.
        for index in sorted(range(len(results)), key=lambda i: isinstance(results[i], Exception)):
            with _replace_runner(problem, partial(_replay_result, results[index])):
                self._evaluate_singly(population[index : index + 1])

    def _evaluate_batch(self, population: Population) -> None:
        algorithm, journal = self._algorithm, self._journal
        with journal.record_dependencies() if journal else nullcontext():
            start_time = time.perf_counter()
            algorithm.evaluator.eval(self._problem, population, algorithm=algorithm)
            duration = (time.perf_counter() - start_time) / len(population)
        for individual in population:
            individual.data[DURATION] = duration
        if journal:
            journal.append(population)


@contextmanager
def _replace_runner(problem: Problem, runner: Callable) -> Iterator[None]:
    original, problem.elementwise_runner = problem.elementwise_runner, runner
    try:
        yield
    finally:
        problem.elementwise_runner = original


def _call_and_return_error(function: Callable, x: Any) -> Any:
    try:
        return function(x)
    except Exception as error:
        return error


def _replay_result(result: Any, function: Callable, X: Any) -> list:
    if isinstance(result, Exception):
        raise result
    return [result]
