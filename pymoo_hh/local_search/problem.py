"""A pymoo problem whose solutions are arbitrary objects, and the record of one evaluation."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pymoo.core.evaluator import Evaluator
from pymoo.core.individual import Individual
from pymoo.core.population import Population
from pymoo.core.problem import Problem

RELATIVE_TOLERANCE = 1e-12  # a smaller cost difference is rounding error from the summation order


@dataclass(slots=True, eq=False)
class EvaluatedSolution:
    """A solution with its objective values.

    Attributes
    ----------
    cost : float or tuple of float
        The objective values.
    score : float
        The scalar that the search minimises: the cost, or a weighted sum of several.
    violation : float
        The total constraint violation. It is infinite if a cost is not finite.
    individual : Individual, optional
        pymoo's record of the evaluation.
    snapshot : bytes, optional
        The solution as it was pickled after its evaluation.
    """

    solution: Any
    cost: Any
    score: Any
    violation: float = 0.0
    individual: Individual | None = None
    snapshot: bytes | None = None

    def __deepcopy__(self, memo: dict) -> Self:
        return copy.copy(self)  # solutions are immutable by contract, so copies share them


def compute_delta(new: EvaluatedSolution, old: EvaluatedSolution) -> float:
    """``new - old``: in score if both are feasible, in violation if neither is, else infinite."""
    if not (new.violation or old.violation):
        delta = new.score - old.score
        return delta if abs(delta) > RELATIVE_TOLERANCE * abs(old.score) else 0.0
    if new.violation and old.violation:
        return 0.0 if new.violation == old.violation else new.violation - old.violation
    return math.inf if new.violation else -math.inf


class ObjectProblem(Problem):
    """A problem whose solutions are arbitrary Python objects, for :class:`MarkovSearch`.

    Parameters
    ----------
    cost : callable
        ``cost(solution)`` returns a number to minimise, or ``n_obj`` numbers. A solution whose
        cost is NaN or infinite is worse than any other.
    start : callable or solution
        ``start(rng)`` returns an initial solution, and is called again at each restart. A value
        that is not callable is the initial solution itself.
    n_obj : int
        The number of objectives.
    violation : callable, optional
        ``violation(solution)`` returns a number, or one for each constraint, that is at most 0 if
        the constraint is satisfied. Solutions are ordered by total violation, then by cost.
    """

    def __init__(
        self,
        cost: Callable[[Any], Any],
        start: Any,
        n_obj: int = 1,
        violation: Callable[[Any], Any] | None = None,
    ) -> None:
        if not callable(cost):
            raise TypeError(f"cost must be a function of a solution, not {cost!r}")
        if violation is not None and not callable(violation):
            raise TypeError(f"violation must be a function of a solution, not {violation!r}")
        if not isinstance(n_obj, int | np.integer) or n_obj < 1:
            raise ValueError(f"n_obj must be an integer of at least 1, not {n_obj!r}")
        super().__init__(
            n_var=1, n_obj=n_obj, n_ieq_constr=int(violation is not None), elementwise=True
        )
        self.cost, self.start, self.violation = cost, start, violation

    def __deepcopy__(self, memo: dict) -> Self:
        return copy.copy(self)  # copies share the user's functions and initial solution

    def _create_start(self, rng: np.random.Generator) -> Any:
        return self.start(rng) if callable(self.start) else self.start

    def _evaluate_object(self, solution: Any) -> EvaluatedSolution:
        cost = self.cost(solution)
        violation = 0.0 if self.violation is None else _sum_violations(self.violation(solution))
        return _create_record(solution, cost, violation, self.n_obj)

    def _compute_feasible_cost(self, solution: Any) -> Any:
        cost = self.cost(solution)
        return math.inf if self.violation and _sum_violations(self.violation(solution)) else cost

    def _evaluate(self, x: Any, out: dict, *args: Any, **kwargs: Any) -> None:
        evaluated = self._evaluate_object(x)
        out["F"] = evaluated.cost
        if self.violation is not None:
            out["G"] = evaluated.violation


class ObjectPopulation(Population):
    """A population whose ``X`` is a 1-D object array; NumPy would unpack nested sequences."""

    def get(self, *keys: str, to_numpy: bool = True, **kwargs: Any) -> Any:
        columns = tuple(
            np.fromiter((individual.X for individual in self), dtype=object, count=len(self))
            if key == "X" and to_numpy
            else Population.get(self, key, to_numpy=to_numpy, **kwargs)
            for key in keys
        )
        return columns[0] if len(columns) == 1 else columns


def is_plain_object_problem(problem: Problem) -> bool:
    """Whether ``problem.cost`` alone decides the objectives: no wrapper or subclass alters them."""
    return problem.callback is None and all(
        getattr(type(problem), name) is getattr(ObjectProblem, name)
        for name in ("evaluate", "do", "_evaluate")
    )


def evaluate_solution(problem: Problem, solution: Any) -> EvaluatedSolution:
    """Evaluate one solution, outside the algorithm's evaluation count."""
    if is_plain_object_problem(problem):
        return problem._evaluate_object(solution)
    population = create_population(problem, [Individual(X=solution)])
    return from_individual(problem, Evaluator().eval(problem, population)[0])


def create_population(problem: Problem, individuals: list[Individual]) -> Population:
    population_type = ObjectPopulation if isinstance(problem, ObjectProblem) else Population
    return np.fromiter(individuals, dtype=object, count=len(individuals)).view(population_type)


def to_individual(problem: Problem, evaluated: EvaluatedSolution) -> Individual:
    """pymoo's record of the evaluation, created on first use."""
    if evaluated.individual is None:
        violation = np.array([evaluated.violation])
        evaluated.individual = Individual(
            X=evaluated.solution,
            F=np.array(evaluated.cost, ndmin=1),
            G=violation[: problem.n_ieq_constr],
            H=np.empty(0),
            CV=violation,
        )
        evaluated.individual.evaluated = {"F", "G", "H"}
    return evaluated.individual


def from_individual(problem: Problem, individual: Individual) -> EvaluatedSolution:
    is_feasible = not problem.has_constraints() or individual.feas
    violation = 0.0 if is_feasible else _sum_violations(individual.cv)
    evaluated = _create_record(individual.X, individual.F, violation, problem.n_obj)
    evaluated.individual = individual
    return evaluated


def convert_cost(cost: Any, n_obj: int) -> Any:
    """A float, or a tuple of ``n_obj`` floats."""
    if n_obj == 1 and isinstance(cost, (float, int, np.number)):
        return float(cost)
    if cost is None or np.size(cost) != n_obj:
        raise ValueError(f"the cost is {cost!r}, but the problem has n_obj={n_obj}")
    costs = np.asarray(cost, dtype=float).ravel().tolist()
    return costs[0] if n_obj == 1 else tuple(costs)


def _create_record(solution: Any, cost: Any, violation: float, n_obj: int) -> EvaluatedSolution:
    cost = convert_cost(cost, n_obj)
    is_finite = math.isfinite(cost if n_obj == 1 else sum(cost))
    return EvaluatedSolution(solution, cost, cost, violation if is_finite else math.inf)


def _sum_violations(violations: Any) -> float:
    if not hasattr(violations, "__iter__"):
        violations = (violations,)
    total = float(sum([value for value in violations if not value <= 0]))
    return math.inf if math.isnan(total) else total
