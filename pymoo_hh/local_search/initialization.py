"""The initial solutions of a search and of its restarts."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from pymoo.core.population import Population
from pymoo.core.problem import Problem

from pymoo_hh.local_search.problem import ObjectProblem


class InitialSolutions:
    """Each solution that the user gave, then those of ``sampling`` or of the problem's ``start``.

    If there is neither, the given solutions repeat.
    """

    def __init__(self, start: Any, sampling: Any) -> None:
        self.given: tuple = () if start is None else (start,)
        self.sampling = sampling if callable(sampling) else None
        if isinstance(sampling, Population):
            self.given += tuple(individual.X for individual in sampling)
        elif isinstance(sampling, np.ndarray):
            self.given += tuple(sampling if sampling.dtype == object else np.atleast_2d(sampling))
        elif sampling is not self.sampling:
            raise TypeError(
                f"sampling must be a pymoo Sampling, a Population or an array, not {sampling!r}; "
                "give a single solution as start="
            )
        self.validate: Callable[[Any, Problem], Any] | None = None

    def __deepcopy__(self, memo: dict) -> Self:
        return copy.copy(self)  # solutions are never copied

    def get_solution(self, index: int, problem: Problem, rng: np.random.Generator) -> Any:
        if index >= len(self.given) and self.sampling is not None:
            solution = self.sampling(problem, 1, random_state=rng)[0].X
        elif index >= len(self.given) and isinstance(problem, ObjectProblem):
            solution = problem._create_start(rng)
        else:
            solution = self.given[index % len(self.given)]
        return solution if self.validate is None else self.validate(solution, problem)
