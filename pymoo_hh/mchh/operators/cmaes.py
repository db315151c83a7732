"""Surrogate-assisted CMA-ES: a few samples are evaluated, and a model ranks the rest."""

import math

import numpy as np

from pymoo_hh.mchh.operators.bonuses import has_stagnated, is_late_phase, sample_objective_weights
from pymoo_hh.mchh.operators.cmaes_distribution import CMADistribution
from pymoo_hh.mchh.operators.incumbent import Incumbent
from pymoo_hh.mchh.search import Child, Operator, Search
from pymoo_hh.mchh.surrogates.failure_boundary import fit_failure_boundary
from pymoo_hh.mchh.surrogates.radial_basis import predict_isotropic

INITIAL_SIGMA = 0.25
MAX_DIMENSION = 200  # in more, the eigendecomposition dominates the overhead of a run
RESTART_CANDIDATES = 10  # the first rows of the archive, which are space-filling
POPULATION_FACTOR = 4  # times the default population size, as predicted samples cost little
EVALUATIONS_PER_AXIS = 0.2  # a generation first evaluates (2 + 0.2 * dimension) * run_count points
# That number is multiplied by the factor if the evaluations change the predictions by more than
# this fraction of (median - best), and divided by it otherwise.
MAX_PREDICTION_DRIFT, EVALUATION_COUNT_FACTOR = 0.6, 1.25
INJECTED_COPIES = 2  # top ranks given to a better point that another operator has found
MAX_PROBABILITY, MIN_EVALUATIONS_PER_AXIS = 0.3, 30  # prior, on a non-separable single objective
MAX_TRAINING_POINTS = 150  # otherwise twice the terms of a quadratic, plus 5
TRAINING_WINDOW_FACTOR = 6  # they are the nearest among this many times as many recent points
# A run terminates at any of these:
MIN_SIGMA, MIN_SIGMA_PER_CELL = 1e-12, 0.25  # the second applies if all variables are integers
MIN_FITNESS_STD = 1e-3  # with several objectives, relative to the extent of the front
MIN_STAGNANT_SIGMA = 1e-3  # with one objective that has stagnated
SINGLE_OBJECTIVE_BONUS = 3e-3  # divided by the run count; about the gain of a successful run
# With several objectives the bonus is SMALL_FRONT_BONUS / max(front size, MIN_FRONT_SIZE)^2,
# because multimodal problems have small fronts, plus LATE_BONUS in the late phase.
SMALL_FRONT_BONUS, MIN_FRONT_SIZE, LATE_BONUS = 0.025, 5, 1e-5
BONUS_EVALUATIONS_PER_AXIS = 100  # of this operator, after which that bonus decays


class SurrogateCMAES(Operator):
    """CMA-ES with restarts, for ill-conditioned, multimodal or non-smooth problems.

    Successive runs minimise the sum of the objectives, each objective, then random weighted sums.
    An RBF model in the distribution's whitened coordinates ranks each generation, and only the
    best few samples are evaluated, as in lq-CMA-ES. Most of a run's children are dominated, so it
    reports an exploration bonus as its progress.

    Parameters
    ----------
    incumbent : Incumbent, optional
        That of the pool's other operators, which estimates whether the problem is separable.
    """

    def __init__(self, incumbent: Incumbent | None = None) -> None:
        self.incumbent = incumbent or Incumbent()
        self._distribution: CMADistribution | None = None
        self._run_count = self._evaluation_count = 0

    def claim(self, search: Search) -> float:
        # Otherwise the small, reliable gains of the local operators would starve it.
        is_due = len(search.archive) > MIN_EVALUATIONS_PER_AXIS * search.space.dimension
        is_due &= search.archive.n_obj == 1
        return MAX_PROBABILITY * (1 - self.incumbent.separability) * is_due

    def propose(self, search: Search) -> Child | None:
        if not 0 < search.space.is_ordered.sum() <= MAX_DIMENSION or len(search.archive) < 3:
            return None
        if self._distribution is not None and self._told_count >= round(self._required_count):
            self._finish_generation(search, self._distribution)
        distribution = self._distribution = self._distribution or self._start_run(search)
        if not self._queue:
            self._sample_generation(search, distribution)
        return Child(self._queue.pop(), self._start_row)

    def observe(self, search: Search, row: int, parent: int) -> float:
        self._evaluation_count += 1
        self._told_count += 1
        if search.archive.n_obj == 1:
            return SINGLE_OBJECTIVE_BONUS / self._run_count
        bonus = SMALL_FRONT_BONUS / max(search.archive.front.size, MIN_FRONT_SIZE) ** 2
        usage = self._evaluation_count / (BONUS_EVALUATIONS_PER_AXIS * search.space.dimension)
        return (bonus + LATE_BONUS * is_late_phase(search)) / (1 + usage**4)

    @property
    def _is_exploring(self) -> bool:
        """With one objective, every second run starts away from the best point and ignores it."""
        return self._run_count % 2 == 0

    def _start_run(self, search: Search) -> CMADistribution:
        archive, is_ordered, front = search.archive, search.space.is_ordered, search.archive.front
        schedule = [np.ones(archive.n_obj), *np.eye(archive.n_obj)][self._run_count :]
        weights = schedule[0] if schedule else sample_objective_weights(search)
        self._run_count += 1
        self._start_row = front.select_by_weights(weights) if front.size else search.parent()
        if archive.n_obj == 1 and self._is_exploring:
            self._start_row = search.pick(min(len(archive), RESTART_CANDIDATES))
        self._weights, dimension = weights / front.scale, int(is_ordered.sum())
        size = self._population_size = 2 * int(POPULATION_FACTOR * (2 + 1.5 * math.log(dimension)))
        self._required_count = min((2 + EVALUATIONS_PER_AXIS * dimension) * self._run_count, size)
        self._max_required_count = min(2 * self._required_count, size)
        self._queue: list[np.ndarray] = []
        self._told_count, self._injected_row = 0, -1
        return CMADistribution(archive.points[self._start_row, is_ordered], INITIAL_SIGMA, size)

    def _sample_generation(self, search: Search, distribution: CMADistribution) -> None:
        """Queue a new generation: its predicted next mean, then its samples from best to worst."""
        points = np.tile(search.archive.points[self._start_row], (self._population_size, 1))
        points[:, search.space.is_ordered] = distribution.sample_population(search.rng)
        self._points = search.space.project_points(points)
        self._predictions = self._predict_generation(search, distribution)
        ranked = self._points[np.lexsort(self._predictions)]
        self._queue = [*ranked[::-1], distribution.recombine_points(ranked)]

    def _finish_generation(self, search: Search, distribution: CMADistribution) -> None:
        is_ordered, old_fitness = search.space.is_ordered, self._predictions[0]
        predictions = self._predict_generation(search, distribution)
        max_drift = MAX_PREDICTION_DRIFT * (np.median(old_fitness) - old_fitness.min())
        exponent = 1 if np.std(predictions[0] - old_fitness) > max_drift else -1
        # A batch may deliver the evaluations of several generations.
        for generation in range(max(round(self._told_count / self._required_count), 1)):
            if generation:
                self._sample_generation(search, distribution)
                predictions = self._predictions
            ranked = self._points[np.lexsort(predictions)]
            ranked = self._inject_best_point(search, ranked, predictions[0].min())
            distribution.update(ranked[:, is_ordered])
        self._queue, self._told_count = [], 0
        count = self._required_count * EVALUATION_COUNT_FACTOR**exponent
        self._required_count = min(max(count, 2), self._max_required_count)
        if self._has_converged(search, predictions[0], distribution.sigma):
            self._distribution = None

    def _inject_best_point(
        self, search: Search, ranked: np.ndarray, best_fitness: float
    ) -> np.ndarray:
        archive = search.archive
        if archive.n_obj > 1 or not archive.front.size or self._is_exploring:
            return ranked
        best_row = archive.front.rows[0]
        if best_row == self._injected_row or archive.F[best_row] @ self._weights >= best_fitness:
            return ranked
        self._injected_row = best_row
        return np.vstack([archive.points[[best_row] * INJECTED_COPIES], ranked])

    def _has_converged(self, search: Search, fitness: np.ndarray, sigma: float) -> bool:
        front, levels = search.archive.front, search.space.levels[search.space.is_ordered]
        if sigma < (MIN_SIGMA_PER_CELL / levels.max() if levels.all() else MIN_SIGMA):
            return True
        if search.archive.n_obj == 1:
            return has_stagnated(search) and (sigma < MIN_STAGNANT_SIGMA or fitness.std() == 0)
        return front.size > 0 and fitness.std() <= MIN_FITNESS_STD * (front.scale @ self._weights)

    def _predict_generation(self, search: Search, distribution: CMADistribution) -> np.ndarray:
        """Return two rows: each sample's predicted weighted sum, and its predicted violation."""
        archive, is_ordered, points = search.archive, search.space.is_ordered, self._points
        dimension = len(distribution.mean)
        count = min(dimension * (dimension + 3) + 5, MAX_TRAINING_POINTS)
        rows = np.arange(max(len(archive) - TRAINING_WINDOW_FACTOR * count, 0), len(archive))
        same_options = (archive.points[rows][:, ~is_ordered] == points[0, ~is_ordered]).all(axis=1)
        rows = rows[same_options & (archive.violations[rows] < np.inf)]
        predictions = np.zeros((2, len(points)))
        if len(rows) > 1:
            inputs = distribution.whiten_points(archive.points[rows][:, is_ordered])
            nearest = np.einsum("ij,ij->i", inputs, inputs).argsort()[:count]
            queries = distribution.whiten_points(points[:, is_ordered])
            values = predict_isotropic(inputs[nearest], archive.values[rows[nearest]], queries)
            predictions[0] = archive.front.add_penalty(values[:, : archive.n_obj]) @ self._weights
            predictions[1] = np.maximum(values[:, archive.n_obj :], 0).sum(axis=1)
        if boundary := fit_failure_boundary(archive, points.mean(axis=0)):
            predictions[1] += np.maximum(boundary.predict_log_odds(points), 0)
        return predictions
