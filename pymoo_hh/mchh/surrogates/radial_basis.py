"""Cubic radial basis function (RBF) models with a quadratic tail, and their minimisation."""

import numpy as np
from scipy.linalg.lapack import dgesv

from hh_core.compiling import fast_math_kernel
from pymoo_hh.mchh.archive import Archive
from pymoo_hh.mchh.surrogates.failure_boundary import fit_failure_boundary

# LocalRBFModel
TAIL_PRIORS = np.array([1e3, 1e2, 1.0])  # variances of the linear, square and cross terms
NUGGET = 1e-8  # keeps the system solvable when points coincide
WHITENING_EXPONENT = 0.7  # 1 would scale each axis to the points' standard deviation along it
MIN_RELATIVE_VARIANCE = 0.01  # of an axis, relative to the mean over the axes
MAX_NEIGHBORS = 100  # bounds the cubic cost of a fit
# predict_isotropic
ISOTROPIC_TAIL_PRIORS = np.array([1e3, 0.0, 10.0])
SPHERE_PRIOR = 100.0  # the variance of the term ||x||^2
SMOOTHING = 1e-4  # the residual variance at the origin; it grows as (1 + ||x||^2)^3
MIN_RELATIVE_SQUARE = 1e-30  # of the median ||x||^2 to the largest, as most inputs may be 0
# The prox-linear method
PROX_ITERATIONS, DUAL_SWEEPS = 16, 8
INITIAL_STEP_LENGTH, STEP_INCREASE, STEP_DECREASE = 0.5, 1.6, 0.35
PENALTY_FACTOR = 100  # times the objectives' gradient norm, to exceed the Lagrange multipliers
CONSTRAINT_MARGIN = 1e-4


class LocalRBFModel:
    """An RBF model of the objectives and constraints, fitted to the neighbours of one row.

    The quadratic tail enters as a kernel with a wide prior. So the system has one equation per
    point in any dimension, and stays solvable when the points lie in a subspace.

    Attributes
    ----------
    widths : ndarray
        The typical distance of the fitted points from the centre, along each axis.
    objective_spread : float
        The mean absolute difference of their normalised objectives from the centre's.
    """

    def __init__(self, archive: Archive, center_row: int) -> None:
        self._center = center = archive.points[center_row]
        dimension, self._n_obj = len(center), archive.n_obj
        neighbor_count = min(6 * dimension + 10, MAX_NEIGHBORS)
        rows = archive.find_neighbors(center, neighbor_count, exclude_failed=True)
        if center_row < archive.scan_start:
            rows = np.append(rows, center_row)
        offsets = archive.points[rows] - center
        variances = np.einsum("ij,ij->j", offsets, offsets) / len(rows) + 1e-30
        mean = variances.sum() / dimension
        relative_variances = (variances / mean + MIN_RELATIVE_VARIANCE) ** WHITENING_EXPONENT
        self._input_scale = np.sqrt(dimension * mean * relative_variances)
        self.widths = self._input_scale / np.sqrt(dimension)
        self._nodes = np.ascontiguousarray((offsets / self._input_scale).T)
        self._center_values = archive.values[center_row]
        differences = archive.values[rows] - self._center_values
        if boundary := fit_failure_boundary(archive, center):  # modelled as one more constraint
            self._center_values = np.append(self._center_values, boundary.center_constraint)
            log_odds = boundary.predict_log_odds(archive.points[rows])
            differences = np.column_stack([differences, log_odds - boundary.intercept])
        self._output_scale = np.abs(differences).max(axis=0) + 1e-300
        self._output_scale[: self._n_obj] = archive.front.scale
        gram = _compute_gram(offsets / self._input_scale, self._nodes, TAIL_PRIORS)
        gram.flat[:: len(rows) + 1] += NUGGET
        self._coefficients = dgesv(gram.T, differences / self._output_scale, overwrite_a=True)[2]
        self.objective_spread = np.abs(differences[:, : self._n_obj] / archive.front.scale).mean()

    def predict(self, points: np.ndarray) -> np.ndarray:
        gram = _compute_gram((points - self._center) / self._input_scale, self._nodes, TAIL_PRIORS)
        return self._center_values + gram @ self._coefficients * self._output_scale

    def minimize_maximum(self, shifts: np.ndarray, radius: float | np.ndarray) -> np.ndarray:
        """Minimise max_i (normalised change in objective i + shifts[i]) in a box of `radius`.

        The predicted constraints hold at the returned point.
        """
        low = np.maximum(-self._center, -radius) / self._input_scale
        high = np.minimum(1 - self._center, radius) / self._input_scale
        constraints = (self._center_values / self._output_scale)[self._n_obj :] + CONSTRAINT_MARGIN
        step = _run_prox_linear(
            self._nodes, np.ascontiguousarray(self._coefficients.T), TAIL_PRIORS,
            np.concatenate([shifts, constraints]), self._n_obj, low, high, PROX_ITERATIONS,
        )  # fmt: skip
        return self._center + step * self._input_scale


def predict_isotropic(inputs: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Fit a rotation-invariant model to `inputs` at many scales, and predict at `points`."""
    squares = np.einsum("ij,ij->i", inputs, inputs)
    scale = max(np.median(squares), MIN_RELATIVE_SQUARE * squares.max()) + 1e-300
    inputs, points = inputs / np.sqrt(scale), points / np.sqrt(scale)
    nodes, baseline = np.ascontiguousarray(inputs.T), values[squares.argmin()]
    sphere = SPHERE_PRIOR * squares / scale
    gram = _compute_gram(inputs, nodes, ISOTROPIC_TAIL_PRIORS) + np.outer(squares / scale, sphere)
    gram.flat[:: len(gram) + 1] += SMOOTHING * (1 + squares / scale) ** 3
    coefficients = dgesv(gram.T, values - baseline, overwrite_a=True)[2]
    basis = _compute_gram(points, nodes, ISOTROPIC_TAIL_PRIORS)
    return baseline + (basis + np.outer((points**2).sum(axis=1), sphere)) @ coefficients


@fast_math_kernel
def _compute_gram(points: np.ndarray, nodes: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the kernel between each row of `points` and each column of `nodes`."""
    gram, scratch = np.empty((len(points), nodes.shape[1])), np.empty((3, nodes.shape[1]))
    for row in range(len(points)):
        _evaluate_basis(points[row], nodes, priors, scratch, gram[row])
    return gram


@fast_math_kernel
def _evaluate_basis(
    point: np.ndarray, nodes: np.ndarray, priors: np.ndarray, scratch: np.ndarray, basis: np.ndarray
) -> None:
    """Fill `basis` at `point`. Leave the distances and dot products in scratch[0] and [1]."""
    distances, dots, squares = scratch[0], scratch[1], scratch[2]
    for node in range(len(basis)):
        distances[node] = dots[node] = squares[node] = 0.0
    for axis in range(len(point)):
        position, coordinates = point[axis], nodes[axis]
        for node in range(len(basis)):
            product = position * coordinates[node]
            distances[node] += (position - coordinates[node]) * (position - coordinates[node])
            dots[node] += product
            squares[node] += product * product
    linear, square, cross = priors[0], priors[1], priors[2]
    for node in range(len(basis)):
        distance, dot = np.sqrt(distances[node]), dots[node]
        distances[node] = distance
        basis[node] = (
            distance * distance * distance
            + linear * (1 + dot)
            + square * squares[node]
            + cross * dot * dot
        )


@fast_math_kernel
def _run_prox_linear(
    nodes: np.ndarray,
    coefficients: np.ndarray,
    priors: np.ndarray,
    intercepts: np.ndarray,
    n_obj: int,
    low: np.ndarray,
    high: np.ndarray,
    iteration_count: int,
) -> np.ndarray:
    """Minimise the largest objective plus an exact penalty on the constraints, from the origin."""
    dimension, node_count = nodes.shape
    value_count = len(intercepts)
    scratch, gradients = np.empty((3, node_count)), np.empty((value_count, dimension))
    basis, best, trial = np.empty(node_count), np.empty(dimension), np.empty(dimension)
    values, trial_values = np.empty(value_count), np.empty(value_count)
    duals = np.empty(value_count)
    for axis in range(dimension):
        trial[axis] = best[axis] = 0.0
    for index in range(value_count):
        duals[index] = 1.0 / n_obj if index < n_obj else 0.0
    best_merit, step_size, penalty = np.inf, 0.0, 0.0
    for _ in range(iteration_count):
        _evaluate_basis(trial, nodes, priors, scratch, basis)
        max_objective, violation = -np.inf, 0.0
        for index in range(value_count):
            value = intercepts[index]
            for node in range(node_count):
                value += coefficients[index, node] * basis[node]
            trial_values[index] = value
            if index < n_obj and value > max_objective:
                max_objective = value
            if index >= n_obj and value > 0:
                violation += value
        if step_size == 0 or max_objective + penalty * violation < best_merit:
            squared_norm = 1e-300
            for axis in range(dimension):
                best[axis] = position = trial[axis]
                for node in range(node_count):  # the partial derivative of each basis function
                    other = nodes[axis, node]
                    basis[node] = 3 * scratch[0, node] * (position - other) + other * (
                        priors[0]
                        + 2 * priors[1] * position * other
                        + 2 * priors[2] * scratch[1, node]
                    )
                for index in range(value_count):
                    derivative = 0.0
                    for node in range(node_count):
                        derivative += coefficients[index, node] * basis[node]
                    gradients[index, axis] = derivative
                    squared_norm += derivative * derivative if index < n_obj else 0.0
            for index in range(value_count):
                values[index] = trial_values[index]
            if step_size == 0:
                step_size = INITIAL_STEP_LENGTH / np.sqrt(squared_norm)
                penalty = PENALTY_FACTOR * np.sqrt(squared_norm)
            best_merit = max_objective + penalty * violation
            step_size *= STEP_INCREASE
        else:
            step_size *= STEP_DECREASE
        _take_prox_step(best, values, gradients, n_obj, step_size, penalty, low, high, duals, trial)
    return best


@fast_math_kernel
def _take_prox_step(
    start: np.ndarray,
    values: np.ndarray,
    gradients: np.ndarray,
    n_obj: int,
    step_size: float,
    penalty: float,
    low: np.ndarray,
    high: np.ndarray,
    duals: np.ndarray,
    point: np.ndarray,
) -> None:
    """Minimise the linearised merit plus ||step||^2 / (2 step_size), by dual coordinate ascent.

    The objectives' duals sum to 1, so they are updated in pairs. A constraint's dual lies in
    [0, penalty]. The result is written to `point`.
    """
    value_count, dimension = gradients.shape
    for axis in range(dimension):
        point[axis] = start[axis]
        for index in range(value_count):
            point[axis] -= step_size * duals[index] * gradients[index, axis]
    for sweep in range(DUAL_SWEEPS):
        for index in range(value_count):
            paired = 1.0 if index < n_obj else 0.0
            other = (index + 1 + sweep) % n_obj
            residual, curvature = values[index] - paired * values[other], 1e-300
            for axis in range(dimension):
                slope = gradients[index, axis] - paired * gradients[other, axis]
                residual += slope * (_clip(point[axis], low[axis], high[axis]) - start[axis])
                curvature += step_size * slope * slope
            max_change = duals[other] if index < n_obj else penalty - duals[index]
            change = _clip(residual / curvature, -duals[index], max_change)
            duals[index] += change
            duals[other] -= paired * change
            for axis in range(dimension):
                point[axis] -= (
                    step_size * change * (gradients[index, axis] - paired * gradients[other, axis])
                )
    for axis in range(dimension):
        point[axis] = _clip(point[axis], low[axis], high[axis])


@fast_math_kernel
def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
