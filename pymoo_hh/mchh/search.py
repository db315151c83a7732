"""The interface of operators: the state that they read, and the child that they return."""

import math
from typing import Any, NamedTuple

import numpy as np
from pymoo.core.individual import Individual
from pymoo.core.problem import Problem

from pymoo_hh.credit import Outcome
from pymoo_hh.mchh.archive import Archive, compress_large_values, expand_large_values
from pymoo_hh.mchh.space import Space
from pymoo_hh.mchh.surrogates.noise import NoiseFilter

MIN_MATING_POOL_SIZE = 12  # a smaller pool is filled with the best of the last MATING_WINDOW rows
MATING_WINDOW = 120
TOURNAMENT_PROBABILITY = 0.5  # the other parents are selected by a random scalarisation


class Child(NamedTuple):
    """The proposal of an operator.

    Parameters
    ----------
    point : ndarray
        A point of the unit cube.
    parent : int
        The archive row of the point that it was made from.
    """

    point: np.ndarray
    parent: int


class Search:
    """The state of a run that all operators share.

    Parameters
    ----------
    problem : Problem
        The problem being solved.
    space : Space
        Its ``encode`` and ``decode`` map the problem's variables to the unit cube, and back.
    rng : numpy.random.Generator
        The run's only source of randomness.
    host : Algorithm or sampler
        The pymoo algorithm or Optuna sampler that runs the chain.
    ref_point, noisy
        As for :class:`MCHH`.

    Attributes
    ----------
    problem, space, rng, host
        As given.
    archive : Archive
        Every evaluated point by row: ``points`` in the unit cube, ``F`` and ``violations``.
    population : list of int or None
        The rows that parents are selected from; None for the whole Pareto front.
    pending : dict
        Its keys are the bytes of the points that have been asked for and not yet told.
    estimates : NoiseFilter or None
        With ``noisy=True``, the source of the archive's values.
    """

    def __init__(
        self,
        problem: Problem,
        space: Space,
        rng: np.random.Generator,
        host: Any,
        ref_point: Any = None,
        noisy: bool = False,
    ) -> None:
        self.problem, self.space, self.rng, self.host = problem, space, rng, host
        constraint_count = problem.n_ieq_constr + 2 * problem.n_eq_constr
        ref_point = None if ref_point is None else _validate_ref_point(ref_point, problem.n_obj)
        self.archive = Archive(space.dimension, problem.n_obj, constraint_count, ref_point)
        self.estimates = NoiseFilter(space, problem.n_obj + constraint_count) if noisy else None
        self.population: list[int] | None = None
        self.pending: dict[bytes, list] = {}
        self.config = Individual.default_config()  # users replace it to set constraint tolerances

    def pending_points(self) -> np.ndarray:
        """The points that are being evaluated, one per row."""
        return np.array([np.frombuffer(key) for key in self.pending])

    def knows(self, points: np.ndarray) -> np.ndarray:
        """Whether each point has been evaluated or is pending.

        Parameters
        ----------
        points : ndarray
            In the unit cube, one per row.
        """
        return np.array([each in self.archive or each.tobytes() in self.pending for each in points])

    def pick(self, count: int) -> int:
        """A uniformly random index, at a third of the cost of ``rng.integers``.

        Parameters
        ----------
        count : int
            The exclusive upper bound.
        """
        return int(self.rng.random() * count)

    def parent(self) -> int:
        """Select a parent, and return its row."""
        if self.population is not None:
            return self.population[self.pick(len(self.population))]
        front = self.archive.front
        if front.size == 0:
            return self.archive.least_violating_row
        if self.rng.random() < TOURNAMENT_PROBABILITY:
            return front.select_by_tournament(self.rng)
        # Squaring moves the weights towards the boundary of the simplex.
        return front.select_by_weights(self.rng.standard_exponential(self.archive.n_obj) ** 2)

    def mates(self) -> np.ndarray:
        """The rows of the mating pool: the parents and, if these are few, good recent points."""
        archive = self.archive
        rows = archive.front.rows if self.population is None else np.array(self.population)
        if len(rows) >= MIN_MATING_POOL_SIZE:
            return rows
        start = max(0, len(archive) - MATING_WINDOW)
        violations = archive.violations[start:]
        sums = np.where(violations[:, None] == 0, archive.F[start:], 0) @ (1 / archive.front.scale)
        ranked_rows = start + np.lexsort((sums, violations))
        return np.concatenate([rows, ranked_rows[: MIN_MATING_POOL_SIZE - len(rows)]])

    def read_values(self, individual: Individual) -> tuple[np.ndarray, float]:
        """Return the objectives and constraints (an equality as two), and the violation.

        :meta private:
        """
        problem = self.problem
        F = _validate_values(individual.F, "F", problem.n_obj)
        if not problem.has_constraints():
            individual.CV = np.zeros(1)  # pymoo is slow to compute it
            return compress_large_values(F), 0.0
        G = _validate_values(individual.G, "G", problem.n_ieq_constr)
        H = _validate_values(individual.H, "H", problem.n_eq_constr)
        g_tolerance, h_tolerance = self._tolerances
        values = np.concatenate([F, G - g_tolerance, H - h_tolerance, -H - h_tolerance])
        violation = float(individual.cv)
        is_feasible = violation <= self.config.get("cv_eps", 0.0)
        return compress_large_values(values), 0.0 if is_feasible else violation

    def create_estimated_individual(self, row: int) -> Individual:
        """Copy an individual, with its expected values and their standard error ``F_error``.

        :meta private:
        """
        assert self.estimates is not None
        problem, individual = self.problem, self.archive.get_individuals([row])[0].copy(deep=False)
        means, errors = self.estimates.get_estimate(self.archive, row)
        ends = np.cumsum([problem.n_obj, problem.n_ieq_constr, problem.n_eq_constr])
        F, G, H, _ = np.split(expand_large_values(means), ends)
        g_tolerance, h_tolerance = self._tolerances
        individual.F, individual.G, individual.H = F, G + g_tolerance, H + h_tolerance
        individual.CV = None  # invalidates pymoo's cache
        individual.data = individual.data | {"F_error": errors[: problem.n_obj].copy()}
        return individual

    def create_outcome(
        self, row: int, parent: int, gain: float, reach: float, progress: float
    ) -> Outcome:
        """Return the argument of a credit rule. Its F is NaN if the evaluation failed.

        :meta private:
        """
        archive, F = self.archive, self.archive.F
        if archive.violations[row] == math.inf:
            return Outcome(np.full(archive.n_obj, np.nan), F[parent].copy(), 0.0, 0.0, 0.0, 0.0)
        parents = self.population or [parent]
        dominated = sum([archive.dominates(row, each) for each in parents]) / len(parents)
        return Outcome(F[row].copy(), F[parent].copy(), dominated, gain, reach, progress)

    @property
    def _tolerances(self) -> list[float]:
        return [self.config[kind].get("eps") or 0.0 for kind in ("cv_ieq", "cv_eq")]


def _validate_ref_point(ref_point: Any, n_obj: int) -> np.ndarray | None:
    point = np.array(ref_point, dtype=float, ndmin=1)
    if point.shape != (n_obj,) or not (point > -np.inf).all():
        raise ValueError(
            f"ref_point must have a number for each of the {n_obj} objectives, or inf for one "
            f"without a threshold, not {ref_point!r}"
        )
    return compress_large_values(point) if n_obj > 1 else None


def _validate_values(values: Any, name: str, expected_count: int) -> np.ndarray:
    values = np.asarray(values if expected_count else (), dtype=float).ravel()
    if len(values) != expected_count:
        raise ValueError(
            f"a point was told with {len(values)} values of {name}, not {expected_count}"
        )
    return values


class Operator:
    """Base class for an operator that reads the state of the run or learns from its children."""

    allows_duplicates = False  # whether it may propose a point that has been evaluated

    def claim(self, search: Search) -> float:
        """Its prior probability in the default selector, to which its learned one is added.

        Parameters
        ----------
        search : Search
            The state of the run.
        """
        return 0.0

    def propose(self, search: Search) -> Child | None:
        """Create a child, or return None to skip this step.

        Parameters
        ----------
        search : Search
            The state of the run.
        """
        raise NotImplementedError

    def observe(self, search: Search, row: int, parent: int) -> float:
        """Learn from an evaluated child, and return any progress that the front does not show.

        Parameters
        ----------
        search : Search
            The state of the run.
        row, parent : int
            The archive rows of the child and of its parent.
        """
        return 0.0
