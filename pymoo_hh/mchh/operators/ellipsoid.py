"""A derivative-free trust-region method whose ellipsoid adapts to the estimated Hessian."""

import math
from typing import NamedTuple

import numpy as np

from pymoo_hh.mchh.archive import LARGE_VALUE
from pymoo_hh.mchh.operators.subproblem import solve_subproblem
from pymoo_hh.mchh.search import Child, Search
from pymoo_hh.mchh.space import Space
from pymoo_hh.mchh.surrogates.failure_boundary import fit_failure_boundary
from pymoo_hh.mchh.surrogates.taylor import INITIAL_LOG_PRIORS, fit_taylor_model

MIN_SEMI_AXIS, MAX_SEMI_AXIS, MIN_AXIS_RATIO = 1e-15, 0.4, 1e-7  # in the unit cube
MAX_DIMENSION = 40  # in more, the training points say too little about the Hessian for their cost
MIN_CONTINUOUS_LEVELS = 50  # an integer with at least this many values is treated as continuous
TRAINING_POINTS_PER_TERM, MAX_TRAINING_POINTS = 1.3, 110  # per term of a quadratic
# A step scales each axis by curvature**-SHAPE_LEARNING_RATE; 0.5 would whiten the Hessian at once.
SHAPE_LEARNING_RATE = 0.18
MAX_LOG_CURVATURE = math.log(30.0)  # relative to the geometric mean, in one fit
CURVATURE_FLOOR = 0.2  # times the directional derivative: less has no effect within the region
MIN_SUCCESS_RATIO, MIN_EXPANSION_RATIO = 0.1, 0.6  # of the actual to the predicted reduction
EXPANSION, CONTRACTION = 2.0, 0.8  # slow contraction, as a small region converges to local optima
# The relative gradient error above which a geometry step comes first: always, and after a failure.
MAX_GRADIENT_ERROR, MAX_GRADIENT_ERROR_AFTER_FAILURE = 1.0, 0.1
GEOMETRY_STEP_FACTOR, MIN_GEOMETRY_STEP = 0.7, 0.1  # times the step length, and its lower bound
BATCH_STEP_FACTORS = 0.3, 2.0  # multiples of the step in a batch, which act as a line search
MAX_CORRECTIONS = 3  # second-order corrections of one step
MAX_CORRECTION_MARGIN = 5e-5  # inside a constraint: half of pymoo's tolerance for an equality
CONSTRAINT_MARGIN = 1e-3  # inside each linearised constraint, relative to the region


class _ModelStep(NamedTuple):
    """The result of one model fit, in the coordinates of the region."""

    step: np.ndarray
    predicted_reduction: float
    uncertain_directions: np.ndarray  # one per row, by decreasing variance of the gradient
    gradient_error: float  # along the first, relative to the directional derivative
    basis_change: np.ndarray  # towards an isotropic Hessian


class _TrialStep(NamedTuple):
    point: np.ndarray
    predicted_reduction: float
    length: float


class TrustRegion:
    """An ellipsoid around the current iterate, in which a quadratic model is trusted.

    Parameters
    ----------
    row : int
        The archive row of the first iterate.
    weights : ndarray
        Of the objectives, in the sum that is minimised.
    radius : float
        The initial radius, in the unit cube.
    objective_bounds : ndarray, optional
        Upper bounds on the objectives, which act as constraints.
    """

    def __init__(
        self,
        search: Search,
        row: int,
        weights: np.ndarray,
        radius: float,
        objective_bounds: np.ndarray | None = None,
    ) -> None:
        self.row, self.weights, self.objective_bounds = row, weights, objective_bounds
        self._axes = find_continuous_axes(search.space)
        self._basis = self._initial_basis = radius * np.eye(self._axes.sum())
        self._log_priors, self._duals = np.array(INITIAL_LOG_PRIORS), np.zeros(0)
        self._model_step: _ModelStep | None = None
        self._fitted_size = self._proposal_count = 0  # the archive size, and proposals since
        self._trial: _TrialStep | None = None
        self._has_failed = False
        self._row_to_correct: int | None = None  # it reduced the objective but is infeasible

    @property
    def radius(self) -> float:
        """The longest semi-axis."""
        return float(np.linalg.norm(self._basis, axis=0).max())

    def compute_merit(self, search: Search, row: int) -> tuple[float, float]:
        """Return the violation and the weighted sum, to be minimised lexicographically."""
        violation = search.archive.violations[row]
        return violation, 0.0 if violation else search.archive.F[row] @ self.weights

    def move_to(self, search: Search, row: int) -> None:
        """Accept a better point from another operator, and expand if it is far away."""
        points = search.archive.points
        step = np.linalg.solve(self._basis, (points[row] - points[self.row])[self._axes])
        factor = min(max(1.0, np.linalg.norm(step) / EXPANSION), EXPANSION)
        self._transform_basis(factor * np.eye(len(step)))
        self._set_iterate(search, row)
        self._has_failed, self._fitted_size = False, 0

    def restart_at(self, row: int, radius: float) -> None:
        """Start again from `row`, and keep the shape of the ellipsoid."""
        self.row, self._has_failed, self._fitted_size = row, False, 0
        self._trial = self._row_to_correct = None
        self._transform_basis(radius / self.radius * np.eye(len(self._basis)))

    def propose(self, search: Search) -> Child:
        """Return the model's minimiser, or a geometry step where its gradient is uncertain."""
        if self._row_to_correct is not None:
            return self._propose_correction(search, self._row_to_correct)
        if self._fitted_size != len(search.archive):
            self._model_step = self._fit_model(search)
            self._fitted_size, self._proposal_count = len(search.archive), 0
        self._proposal_count += 1
        model, size, rng = self._model_step, len(self._basis), search.rng
        if model is None:
            return self._create_child(search, rng.standard_normal(size) / math.sqrt(size))
        length = float(np.linalg.norm(model.step))
        max_error = MAX_GRADIENT_ERROR_AFTER_FAILURE if self._has_failed else MAX_GRADIENT_ERROR
        if self._proposal_count == (2 if model.gradient_error > max_error else 1):
            child = self._create_child(search, model.step)
            self._trial = _TrialStep(child.point, model.predicted_reduction, length)
            self._correction_count = 0
            return child
        # The rest of a batch samples along the step and across it.
        cycle, index = divmod(max(self._proposal_count - 2, 0), size)
        lateral = model.uncertain_directions[index] * max(length, MIN_GEOMETRY_STEP) / (1 + cycle)
        is_first = self._proposal_count == 1
        step = model.step * (GEOMETRY_STEP_FACTOR if is_first else rng.uniform(*BATCH_STEP_FACTORS))
        step += rng.choice((-GEOMETRY_STEP_FACTOR, GEOMETRY_STEP_FACTOR)) * lateral
        return self._create_child(search, step)

    def observe(self, search: Search, row: int) -> float:
        """Update the region with an evaluated child. Return the reduction in the weighted sum."""
        old, new = self.compute_merit(search, self.row), self.compute_merit(search, row)
        reduction = old[0] - new[0] if old[0] or new[0] else old[1] - new[1]
        factor = 1.0
        if self._trial is not None and _is_same_point(search, self._trial.point, row):
            if self._needs_correction(search, row):
                self._row_to_correct = row
                return 0.0
            factor, self._trial = self._update_step_status(self._trial, reduction), None
        model, self._model_step = self._model_step, None
        self._transform_basis(factor * (model.basis_change if model else np.eye(len(self._basis))))
        if reduction > 0:
            self._set_iterate(search, row)
        return reduction if reduction > 0 and not old[0] else 0.0

    def _update_step_status(self, trial: _TrialStep, reduction: float) -> float:
        """Apply the ratio test, and return the factor for the radius."""
        self._has_failed = not reduction > MIN_SUCCESS_RATIO * trial.predicted_reduction
        if not self._has_failed:
            expands = reduction > MIN_EXPANSION_RATIO * trial.predicted_reduction
            return max(trial.length * (EXPANSION if expands else 1.0), CONTRACTION)
        if self._correction_count:
            return CONTRACTION ** (1 + self._correction_count) * min(trial.length, 1.0)
        model = self._model_step
        if model is None or model.gradient_error < MAX_GRADIENT_ERROR_AFTER_FAILURE:
            return CONTRACTION * max(trial.length, CONTRACTION)
        return math.sqrt(CONTRACTION)

    def _set_iterate(self, search: Search, row: int) -> None:
        if search.archive.violations[self.row] and not search.archive.violations[row]:
            self._basis = self._initial_basis  # the current basis was fitted to the violation
        self.row = row

    def _needs_correction(self, search: Search, row: int) -> bool:
        archive = search.archive
        return bool(
            not archive.violations[self.row]
            and 0 < archive.violations[row] < np.inf
            and (archive.F[row] - archive.F[self.row]) @ self.weights < 0
            and self._correction_count < MAX_CORRECTIONS
            and len(self._jacobian)
        )

    def _propose_correction(self, search: Search, row: int) -> Child:
        """Return a second-order correction: the least step to the linearised feasible set."""
        archive, self._row_to_correct = search.archive, None
        constraints = archive.values[row, archive.n_obj :]
        excess = constraints[constraints > 0]
        point = archive.points[row].copy()
        is_interior = np.abs(point[self._axes] - 0.5) < 0.5  # a variable at its bound stays there
        point[self._axes] -= np.linalg.lstsq(
            self._jacobian[constraints > 0] * is_interior,
            excess + np.minimum(excess / 4, MAX_CORRECTION_MARGIN),
        )[0]
        point = search.space.project_points(point)
        self._correction_count += 1
        self._trial = self._trial and self._trial._replace(point=point)
        return Child(point, self.row)

    def _create_child(self, search: Search, step: np.ndarray) -> Child:
        point = search.archive.points[self.row].copy()
        point[self._axes] += self._basis @ step
        return Child(search.space.project_points(point), self.row)

    def _transform_basis(self, matrix: np.ndarray) -> None:
        directions, lengths, _ = np.linalg.svd(self._basis @ matrix)
        min_length = max(MIN_AXIS_RATIO * lengths[0], MIN_SEMI_AXIS)
        self._basis = directions * np.clip(lengths, min_length, MAX_SEMI_AXIS)

    @property
    def _inverse_transpose(self) -> np.ndarray:
        """Of the basis, whose columns are orthogonal."""
        return self._basis / (self._basis**2).sum(axis=0)

    def _select_training_points(self, search: Search) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest rows in the region's norm, and their coordinates in its basis."""
        archive, size, start = search.archive, len(self._basis), search.archive.scan_start
        offsets = archive.points[start:] - archive.points[self.row]
        inputs = offsets[:, self._axes] @ self._inverse_transpose
        squares = np.einsum("ij,ij->i", inputs, inputs)
        is_usable = (squares > 0) & (archive.violations[start:] < np.inf)
        if not self._axes.all():
            is_usable &= ~offsets[:, ~self._axes].any(axis=1)
        rows = is_usable.nonzero()[0]
        count = int(TRAINING_POINTS_PER_TERM * size * (size + 3) / 2) + 2
        count = max(min(count, MAX_TRAINING_POINTS), 2 * size)
        if len(rows) > count:
            rows = rows[squares[rows].argpartition(count)[:count]]
        return start + rows, inputs[rows]

    def _get_model_targets(self, search: Search, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the changes in the objective and constraints at `rows`; the iterate's constraints.

        While the iterate is infeasible, the objective is the sum of its violated constraints.
        """
        archive, n_obj = search.archive, search.archive.n_obj
        values = archive.values[self.row]
        differences, constraints = archive.values[rows] - values, values[n_obj:]
        if archive.violations[self.row]:
            return differences[:, n_obj:] @ (constraints > 0)[:, None], constraints[:0]
        if self.objective_bounds is not None:
            bound_constraints = np.clip(values[:n_obj] - self.objective_bounds, -LARGE_VALUE, 0)
            constraints = np.concatenate([bound_constraints, constraints])
        objective = differences[:, :n_obj] @ self.weights
        constraint_differences = differences[:, len(values) - len(constraints) :]
        return np.column_stack([objective, constraint_differences]), constraints

    def _fit_model(self, search: Search) -> _ModelStep | None:
        archive = search.archive
        rows, inputs = self._select_training_points(search)
        if len(rows) < 2:
            return None
        targets, constraints = self._get_model_targets(search, rows)
        scales = np.abs(targets).max(axis=0) + 1 / LARGE_VALUE
        model = fit_taylor_model(inputs, targets / scales, self._log_priors, search.rng)
        if not (math.isfinite(model.negative_log_likelihood) and targets[:, 0].any()):
            return None
        self._log_priors = model.log_priors
        duals = self._duals if len(self._duals) == len(constraints) else np.zeros(len(constraints))
        lagrangian_weights = np.append(1.0, duals * scales[1:] / scales[0])
        gradients, hessian = model.compute_derivatives(lagrangian_weights)
        problem_constraints = archive.values[self.row, archive.n_obj :]
        first = len(gradients) - min(len(problem_constraints), len(constraints))
        self._jacobian = (gradients * scales[:, None])[first:] @ self._inverse_transpose.T
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
        normals, slacks = self._add_domain_constraints(
            search, gradients[1:], -constraints / scales[1:]
        )
        gradient = gradients[0] @ eigenvectors
        step, duals = solve_subproblem(gradient, eigenvalues, normals @ eigenvectors, slacks)
        self._duals = duals[: len(constraints)] * scales[0] / scales[1:]
        reduction = -(gradient @ step + eigenvalues @ step**2 / 2)
        if archive.violations[self.row]:  # stop just inside, since an equality has two sides
            excess = np.maximum(problem_constraints, 0).sum()
            target = excess + min(excess / 4, MAX_CORRECTION_MARGIN)
            fraction = min(target / (reduction * scales[0] + 1e-300), 1.0)
            step, reduction = fraction * step, fraction * reduction
        slope = abs(gradient @ step) / (np.linalg.norm(step) + 1e-100) + 1e-100
        variances, directions = np.linalg.eigh(model.compute_gradient_covariance())
        logs = np.log(np.abs(eigenvalues) + CURVATURE_FLOOR * slope)
        logs = np.clip(logs - logs.mean(), -MAX_LOG_CURVATURE, MAX_LOG_CURVATURE)
        return _ModelStep(
            step=eigenvectors @ step,
            predicted_reduction=reduction * scales[0],
            uncertain_directions=directions.T[::-1],
            gradient_error=math.sqrt(max(variances[-1], 0)) / slope,
            basis_change=eigenvectors * np.exp(-SHAPE_LEARNING_RATE * (logs - logs.mean())),
        )

    def _add_domain_constraints(
        self, search: Search, normals: np.ndarray, slacks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Extend ``normals @ step <= slacks`` with the bounds and any failure boundary."""
        center, basis = search.archive.points[self.row], self._basis
        margins = np.minimum(CONSTRAINT_MARGIN * np.linalg.norm(normals, axis=1), slacks / 2)
        normals = np.vstack([normals, basis, -basis])
        slacks = np.r_[slacks - margins, 1 - center[self._axes], center[self._axes]]
        if boundary := fit_failure_boundary(search.archive, center):
            normals = np.vstack([normals, boundary.gradient[self._axes] @ basis])
            slacks = np.append(slacks, -boundary.center_constraint)
        return normals, np.maximum(slacks, 0)


def find_continuous_axes(space: Space) -> np.ndarray:
    """Return a mask of the axes that a trust region moves; none if they exceed MAX_DIMENSION."""
    mask = space.is_ordered & ((space.levels == 0) | (space.levels >= MIN_CONTINUOUS_LEVELS))
    return mask & (mask.sum() <= MAX_DIMENSION)


def _is_same_point(search: Search, point: np.ndarray, row: int) -> bool:
    """Return whether `row` is the evaluation of `point`. With none pending, it may be repaired."""
    distance = np.abs(search.archive.points[row] - point).max()
    return bool(distance < 10 * MIN_SEMI_AXIS) or not search.pending
