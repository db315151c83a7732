"""The initial points of a run, and what they imply about the problem's variables."""

from typing import Any

import numpy as np
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.operators.sampling.lhs import sampling_lhs
from pymoo.operators.sampling.rnd import PermutationRandomSampling
from pymoo.problems.single.flowshop_scheduling import FlowshopScheduling
from pymoo.problems.single.traveling_salesman import TravelingSalesman

from pymoo_hh.mchh.individuals import IS_WARM_START, JOURNAL_PATH, is_evaluated
from pymoo_hh.mchh.space import Space

MIN_PERMUTATION_EVIDENCE = 3  # items, and distinct points, to rule out a coincidence


def create_initial_population(
    sampling: Any, problem: Problem, size: int, algorithm: Any
) -> Population:
    """Return the points that the parameter `sampling` stands for."""
    rng = algorithm.random_state
    if sampling is None and isinstance(problem, FlowshopScheduling | TravelingSalesman):
        sampling = PermutationRandomSampling()
    if isinstance(sampling, Population):
        return Population([individual.copy() for individual in sampling])
    if callable(sampling):
        return sampling(problem, size, random_state=rng, algorithm=algorithm)
    if sampling is None:
        space = Space(problem)
        points = sampling_lhs(size, space.dimension, random_state=rng)
        return Population.new(X=[space.decode(point) for point in points])
    X = np.array(sampling, ndmin=1)  # one point or several, each an array or a dict
    return Population.new(X=X if X.dtype == object or X.size == 0 else np.atleast_2d(X))


def infer_space(
    problem: Problem, population: Population, trust_dtype: bool, has_custom_operators: bool
) -> Space:
    """Return the problem's space, with the type of the initial points, which may be permutations.

    Parameters
    ----------
    trust_dtype : bool
        Whether integer points imply integer variables. A user may write reals as integers.
    has_custom_operators : bool
        Whether the user gave operators or a repair, which may preserve permutations.
    """
    has_one_shape = len({np.shape(individual.X) for individual in population}) == 1
    X: np.ndarray = population.get("X") if has_one_shape else np.empty(0)
    if X.ndim != 2 or X.shape[1] != problem.n_var or X.dtype.kind not in "biu":
        return Space(problem)
    if X.dtype == bool:
        return Space(problem, bool)
    items = np.unique(X)
    are_permutations = len(items) == problem.n_var >= MIN_PERMUTATION_EVIDENCE and (
        (np.sort(X) == items).all()
    )
    is_intended = (
        isinstance(problem, FlowshopScheduling | TravelingSalesman)
        or (has_custom_operators and np.array_equal(items, np.arange(problem.n_var)))
        or len(np.unique(X, axis=0)) >= MIN_PERMUTATION_EVIDENCE
    )
    if not (are_permutations and is_intended):
        return Space(problem, int if trust_dtype else None)
    if not has_custom_operators:
        raise ValueError(
            "the points are permutations, which MCHH's own operators would break: use "
            "MarkovSearch.for_permutations(), or pass operators such as pymoo's InversionMutation()"
        )
    return Space(problem, int, items)


def validate_initial_population(population: Population, space: Space) -> None:
    """Move unevaluated points inside the bounds, and mark evaluated ones as a warm start."""
    for index, individual in enumerate(population):
        try:
            x = space.make_valid(individual.X)
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(f"point {index} of sampling is invalid: {error!r}") from error
        individual.data |= {IS_WARM_START: is_evaluated(individual), JOURNAL_PATH: None}
        if is_evaluated(individual):
            individual.evaluated |= {"F", "G", "H"}
        else:
            individual.X = x


def mark_first_occurrences(population: Population, space: Space) -> np.ndarray:
    """Return a mask of the points that equal no earlier one."""
    points = np.array([space.encode(individual.X) for individual in population])
    return np.isin(np.arange(len(points)), np.unique(points, axis=0, return_index=True)[1])
