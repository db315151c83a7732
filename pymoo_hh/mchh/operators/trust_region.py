"""Operators that run a trust-region method: from the best point, and from new starting points."""

import numpy as np

from pymoo_hh.mchh.operators.bonuses import (
    compute_warmup_bonus,
    has_stagnated,
    is_late_phase,
    sample_objective_weights,
)
from pymoo_hh.mchh.operators.ellipsoid import TrustRegion, find_continuous_axes
from pymoo_hh.mchh.operators.incumbent import Incumbent
from pymoo_hh.mchh.search import Child, Operator, Search

INITIAL_RADIUS = 0.15  # in the unit cube: about the spacing of the initial design
# TrustRegionNewton
MIN_RESTART_RADIUS = 0.03  # from a point of the front, which is already nearly optimal
MIN_RADIUS = 1e-10  # below it, rounding hides any reduction
MIN_REDUCTION = 1e-4  # in the normalised objectives; a smaller one counts as a stalled step
MAX_STALLED_STEPS_PER_AXIS = 3
# TrustRegionRestart
FINAL_RADIUS = 0.003  # at which the depth of the basin is known well enough
FRONT_SAMPLE_SIZE = 100
SAME_BASIN_DISTANCE = 0.04  # the mean absolute difference per axis from a point of the front
BASIN_HOPPING_PROBABILITY = 0.25  # of a start near the front; the others are uniform
LOG_HOP_RANGE = -1.5, -0.6  # log10 of the standard deviation of such a perturbation
BOUND_MARGIN = 0.1  # of a uniform start, so that its region fits in the cube
BONUS, LATE_BONUS = 5e-6, 2e-5  # below, then about equal to, the credit on a converged front
STAGNATION_BONUS = 5e-4  # with one objective: near that of SurrogateCMAES
BONUS_DECAY_STEPS = 300  # the bonus is divided by (1 + steps / BONUS_DECAY_STEPS)^2
SAME_BASIN_PENALTY_STEPS = 90


class TrustRegionNewton(Operator):
    """A derivative-free trust-region method on a quadratic model, with an adaptive ellipsoid.

    With one objective it starts from the best point. With several it reduces their sum without
    increasing any: first from the incumbent, then from other parents.

    Parameters
    ----------
    incumbent : Incumbent, optional
        That of the pool's other operators.
    """

    def __init__(self, incumbent: Incumbent | None = None) -> None:
        self.incumbent = incumbent or Incumbent()
        self._region: TrustRegion | None = None
        self._stalled_count = self._sample_count = 0

    def propose(self, search: Search) -> Child | None:
        archive, best_row = search.archive, search.archive.least_violating_row
        if not find_continuous_axes(search.space).any() or archive.violations[best_row] == np.inf:
            return None
        region = self._region = self._region or TrustRegion(
            search, search.parent(), np.ones(archive.n_obj), INITIAL_RADIUS
        )
        if archive.front.size and archive.n_obj == 1:
            best_row, region.weights = archive.front.rows[0], 1 / archive.front.scale
        elif archive.front.size:
            max_stalled = MAX_STALLED_STEPS_PER_AXIS * search.space.dimension
            if region.objective_bounds is None or self._stalled_count > max_stalled:
                self._restart_region(search, region)
            assert region.objective_bounds is not None
            bounds, rows = (
                np.maximum(region.objective_bounds, archive.F[region.row]),
                archive.front.rows,
            )
            rows = rows[(archive.F[rows] <= bounds).all(axis=1)]
            best_row = (
                rows[(archive.F[rows] @ region.weights).argmin()] if len(rows) else region.row
            )
        if region.compute_merit(search, best_row) < region.compute_merit(search, region.row):
            region.move_to(search, best_row)
        return region.propose(search) if region.radius > MIN_RADIUS else None

    def observe(self, search: Search, row: int, parent: int) -> float:
        assert self._region is not None
        reduction, front = self._region.observe(search, row), search.archive.front
        if search.archive.n_obj == 1:
            self._sample_count += 1
            return reduction + compute_warmup_bonus(search, self._sample_count)
        reduction *= float((1 / (front.scale * self._region.weights)).min())
        self._stalled_count = 0 if reduction > MIN_REDUCTION else self._stalled_count + 1
        # IncumbentCrossover copies an improvement in the distance variables to the whole front.
        is_shared = self.incumbent.row >= 0 and self.incumbent.is_distance_axis.any()
        return reduction / search.archive.n_obj / (1 if is_shared else max(front.size, 1))

    def _restart_region(self, search: Search, region: TrustRegion) -> None:
        if region.objective_bounds is None and self.incumbent.row >= 0:
            region.restart_at(self.incumbent.row, INITIAL_RADIUS)
        else:
            region.restart_at(search.parent(), max(region.radius, MIN_RESTART_RADIUS))
        region.weights, self._stalled_count = 1 / search.archive.front.scale, 0
        region.objective_bounds = search.archive.F[region.row].copy()


class TrustRegionRestart(Operator):
    """Multi-start and basin hopping: the trust-region method on a random weighted sum.

    It starts from a uniform point or a perturbed point of the front. Most of its children are
    dominated, so it reports an exploration bonus as its progress. The bonus decays with each step,
    and faster when a run converges to a known basin.
    """

    def __init__(self) -> None:
        self._region: TrustRegion | None = None
        self._step_count, self._radius = 0, INITIAL_RADIUS

    def propose(self, search: Search) -> Child | None:
        rng, dimension, parent = search.rng, search.space.dimension, search.parent()
        if not find_continuous_axes(search.space).any():
            return None
        if self._region is not None and self._region.radius > FINAL_RADIUS:
            return self._region.propose(search)
        self._region, self._radius = None, INITIAL_RADIUS
        if rng.random() > BASIN_HOPPING_PROBABILITY:
            return Child(rng.uniform(BOUND_MARGIN, 1 - BOUND_MARGIN, dimension), parent)
        self._radius = 10 ** rng.uniform(*LOG_HOP_RANGE)
        perturbation = self._radius * rng.standard_normal(dimension)
        return Child(search.archive.points[parent] + perturbation, parent)

    def observe(self, search: Search, row: int, parent: int) -> float:
        self._step_count += 1
        archive, region = search.archive, self._region
        if region is not None:
            region.observe(search, row)
            if region.row == row:
                self._check_termination(search, region)
        elif archive.violations[row] < np.inf:
            weights = sample_objective_weights(search) / archive.front.scale
            self._region = TrustRegion(search, row, weights, self._radius, archive.ref_point)
        if archive.n_obj == 1 and has_stagnated(search):
            return STAGNATION_BONUS
        bonus = LATE_BONUS if is_late_phase(search) else BONUS
        return bonus / (1 + self._step_count / BONUS_DECAY_STEPS) ** 2

    def _check_termination(self, search: Search, region: TrustRegion) -> None:
        """End the run if it is in a known basin, or has become the best point in a new one."""
        archive, rows = search.archive, search.archive.front.rows
        others = rows[rows != region.row][:: len(rows) // FRONT_SAMPLE_SIZE + 1]
        distances = np.abs(archive.points[others] - archive.points[region.row]).mean(axis=1)
        distance = distances.min(initial=1.0)
        if distance < SAME_BASIN_DISTANCE:
            self._region, self._step_count = None, self._step_count + SAME_BASIN_PENALTY_STEPS
        elif (
            distance > 2 * SAME_BASIN_DISTANCE
            and region.row in rows
            and rows[(archive.F[rows] @ region.weights).argmin()] == region.row
        ):
            self._region, self._step_count = None, self._step_count // 2
