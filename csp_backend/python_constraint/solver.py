"""The engine behind python-constraint's solver interface."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import constraint

from csp_backend.backends.assignments import Solution
from csp_backend.constraints.predicate import Predicate
from csp_backend.modelling.problem import CSP
from csp_backend.python_constraint.calls import DOMAIN_ERRORS
from csp_backend.python_constraint.conversion import build_csp, find_unconstrained_variables
from csp_backend.python_constraint.enumeration import enumerate_with_restarts, is_stateful
from csp_backend.python_constraint.preprocessing import detect_lost_solutions, preprocess_problem
from csp_backend.python_constraint.variables import Constraints, Domains
from csp_backend.strategy import CHAIN, Strategy, StrategyLike
lazy from csp_backend.solving import api
lazy from csp_backend.solving.results import Result


class Solver(constraint.Solver):
    """A solver for ``constraint.Problem``.

    Parameters
    ----------
    strategy
        Anything that `solve` accepts as a strategy. The default is the native "chain".
    time_limit, work_limit
        Limits on each call. Reaching one raises `TimeoutError`.

    Examples
    --------
    >>> problem = constraint.Problem(Solver())
    >>> problem.addVariables("ab", range(1, 4))
    >>> problem.addConstraint("a * 2 == b")
    >>> problem.getSolutions()
    [{'a': 1, 'b': 2}]
    """

    def __init__(
        self,
        strategy: StrategyLike = CHAIN,
        *,
        time_limit: float | None = None,
        work_limit: float | None = None,
    ) -> None:
        self.strategy = Strategy.of(strategy)
        self.time_limit = time_limit
        self.work_limit = work_limit

    def solve(
        self, csp: CSP, *, time_limit: float | None = None, work_limit: float | None = None
    ) -> Result:
        """Run the search for `getSolution`. A subclass may override it.

        Parameters
        ----------
        csp
            The converted problem.
        time_limit, work_limit
            Each defaults to the solver's own limit.
        """
        time_limit, work_limit = self._resolve_limits(time_limit, work_limit)
        return api.solve(csp, self.strategy, time_limit=time_limit, work_limit=work_limit)

    def _resolve_limits(
        self, time_limit: float | None, work_limit: float | None
    ) -> tuple[float | None, float | None]:
        return (
            self.time_limit if time_limit is None else time_limit,
            self.work_limit if work_limit is None else work_limit,
        )

    def getSolution(
        self, domains: Domains, constraints: Constraints, vconstraints: object
    ) -> Solution | None:
        model = _GuardedModel(domains, constraints, self.time_limit)
        result = self.solve(model.csp, time_limit=model.remaining_time, work_limit=self.work_limit)
        if result.status == "unknown":
            raise TimeoutError(
                f"time_limit={self.time_limit} or work_limit={self.work_limit} was reached before "
                "a solution was found or ruled out"
            )
        return result.solution and model.check_solution(result.solution)

    def getSolutionIter(
        self, domains: Domains, constraints: Constraints, vconstraints: object
    ) -> Iterator[Solution]:
        def start_search(elapsed: float = 0.0) -> Iterator[Solution]:
            time_limit = self.time_limit and max(self.time_limit - elapsed, 0)
            model = _GuardedModel(domains, constraints, time_limit)
            return map(model.check_solution, self._iterate_solutions(model))

        if stateful := [entry for entry in constraints if is_stateful(entry[0])]:
            return enumerate_with_restarts(start_search, domains, stateful)
        return start_search()

    def getSolutions(
        self, domains: Domains, constraints: Constraints, vconstraints: object
    ) -> list[Solution]:
        # Copying the solutions for each value of an unconstrained variable is much faster than
        # searching for them, but does not check the limits.
        is_unlimited = self.time_limit is None and self.work_limit is None
        unconstrained = find_unconstrained_variables(domains, constraints) if is_unlimited else {}
        fixed = {name: values[:1] for name, values in unconstrained.items()}
        model = _GuardedModel({**domains, **fixed}, constraints, self.time_limit)
        solutions = list(self._iterate_solutions(model))
        if model.failed_functions:
            solutions = list(map(model.check_solution, solutions))
        return _expand_solutions(solutions, unconstrained)

    def _iterate_solutions(self, model: _GuardedModel) -> Iterator[Solution]:
        return api.solutions(
            model.csp, self.strategy, time_limit=model.remaining_time, work_limit=self.work_limit
        )


_get_default_arguments = constraint.Problem._getArgs


@wraps(_get_default_arguments)
def _get_solver_arguments(problem: constraint.Problem, picklable: bool = False) -> tuple[Any, ...]:
    if not isinstance(problem.getSolver(), Solver):
        return _get_default_arguments(problem, picklable)
    error = detect_lost_solutions(problem, strict=False)
    arguments = preprocess_problem(problem, prune_arithmetic=True)
    has_values = all(arguments[0].values())
    if error and not (has_values and problem.getSolver().getSolution(*arguments)):
        raise error  # "no solution" could be wrong
    return arguments if has_values else (None, None, None)


# This private method runs python-constraint's preprocessing, which can delete solutions (see
# `preprocessing`), and may return "no solution" without calling the solver. No public hook precedes
# it, so it is wrapped. Problems with any other solver still get the original method.
constraint.Problem._getArgs = _get_solver_arguments


def _expand_solutions(solutions: list[Solution], unconstrained: Domains) -> list[Solution]:
    """Add a copy of each solution for every other assignment of the `unconstrained` variables."""
    for name, values in unconstrained.items():
        originals = solutions.copy()
        for value in values[1:]:
            for original in originals:  # not `map`, which Ctrl-C could not interrupt
                solution = original.copy()
                solution[name] = value
                solutions.append(solution)
    return solutions


class _GuardedModel:
    """A converted problem whose predicates may raise on values that another constraint forbids.

    A program may guard a division with an earlier constraint, but the engine calls predicates in
    its own order. So an error is deferred, and raised only if it recurs on a complete solution.
    """

    def __init__(
        self, domains: Domains, constraints: Constraints, time_limit: float | None
    ) -> None:
        # A negative or NaN limit is passed on, for the search to reject.
        is_timed = time_limit is not None and time_limit >= 0
        deadline = time.perf_counter() + (time_limit or 0) if is_timed else math.inf
        csp = build_csp(domains, constraints, deadline)
        # These three are keyed by the id of a function.
        self.failed_functions: dict[int, Callable[..., object]] = {}
        self._scopes: dict[int, list[tuple[int, ...]]] = {}
        wrappers: dict[int, Callable[..., object]] = {}
        guarded = list(csp.constraints)
        for index, each in enumerate(guarded):
            if isinstance(each, Predicate):
                key = id(each.function)
                wrappers[key] = wrappers.get(key) or self._defer_errors(each.function)
                self._scopes.setdefault(key, []).append(each.scope)
                guarded[index] = Predicate(each.scope, wrappers[key])
        self.csp = dataclasses.replace(csp, constraints=tuple(guarded))
        self.remaining_time = max(deadline - time.perf_counter(), 0) if is_timed else time_limit

    def _defer_errors(self, function: Callable[..., object]) -> Callable[..., object]:
        failed_functions = self.failed_functions

        def is_satisfied(*values: object) -> object:
            try:
                return function(*values)
            except DOMAIN_ERRORS:
                failed_functions[id(function)] = function
                return True

        return is_satisfied

    def check_solution(self, solution: Solution) -> Solution:
        """Return `solution`, or raise the error of a predicate that is undefined on it."""
        for key, function in self.failed_functions.items():
            for scope in self._scopes[key]:
                function(*[solution[self.csp.names[index]] for index in scope])
        return solution
