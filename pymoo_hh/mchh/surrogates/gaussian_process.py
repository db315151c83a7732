"""Gaussian process regression with automatic relevance determination (ARD)."""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dtrtri

from hh_core.compiling import fast_math_kernel
from pymoo_hh.mchh.space import Space

# Each length scale has a log-normal prior with the median PRIOR_LENGTH * sqrt(feature_count).
PRIOR_LENGTH, PRIOR_LOG_STD = 0.5, 1.2
MIN_NOISE, INITIAL_NOISE = 1e-8, 1e-4  # variances, relative to the signal variance
COLD_START_ITERATIONS, WARM_START_ITERATIONS = 12, 2  # of Rprop, per fit
RPROP_STEP_RANGE = 0.05, 0.6  # in the logarithm of a hyperparameter
RPROP_INCREASE, RPROP_DECREASE = 1.3, 0.5


def encode_one_hot(space: Space, points: np.ndarray) -> np.ndarray:
    """Replace the axis of each categorical variable with one column per option."""
    is_categorical = (space.levels > 2) & ~space.is_ordered
    if not is_categorical.any():
        return points
    columns = [
        (points[:, [axis]] * space.levels[axis]).astype(int) == np.arange(space.levels[axis])
        for axis in is_categorical.nonzero()[0]
    ]
    return np.hstack([points[:, ~is_categorical], np.hstack(columns) / 2])


class GaussianProcess:
    """A Matérn 5/2 process. Each fit takes a few steps towards the MAP hyperparameters."""

    def __init__(self, feature_count: int) -> None:
        self._prior_mean = math.log(PRIOR_LENGTH * math.sqrt(feature_count))
        # The logarithms of the length scales, then of the noise variance.
        self._theta = np.append(np.full(feature_count, self._prior_mean), math.log(INITIAL_NOISE))
        self._steps = np.full(feature_count + 1, RPROP_STEP_RANGE[1] / 2)
        self._signs = np.zeros(feature_count + 1)

    def __getstate__(self) -> dict:
        """Keep only the state from which the next fit starts."""
        return {name: vars(self)[name] for name in ("_prior_mean", "_theta", "_steps", "_signs")}

    def fit(self, inputs: np.ndarray, targets: np.ndarray, log_jacobian_costs: np.ndarray) -> int:
        """Fit the most likely row of `targets`, and return its index.

        The rows are transformations of the same values. `log_jacobian_costs` holds their negative
        log-Jacobians, which make the likelihoods comparable.
        """
        iteration_count = WARM_START_ITERATIONS if self._signs.any() else COLD_START_ITERATIONS
        for iteration in range(iteration_count + 1):
            scaled = inputs * np.exp(-self._theta[:-1])
            gram, derivatives = _compute_matern(scaled, scaled)
            noise = math.exp(self._theta[-1])
            gram.flat[:: len(gram) + 1] += noise
            cholesky = dpotrf(gram, lower=True)[0]
            inverse = dpotri(cholesky, lower=True)[0]
            inverse += np.tril(inverse, -1).T
            means = targets @ inverse.sum(axis=0) / inverse.sum()
            centered = targets - means[:, None]
            weights = centered @ inverse
            variances = np.maximum((weights * centered).mean(axis=1), 1e-300)
            best = int((len(inputs) / 2 * np.log(variances) + log_jacobian_costs).argmin())
            if iteration < iteration_count:
                # Twice the gradient of the log-likelihood with respect to the Gram matrix.
                gradient = np.outer(weights[best], weights[best] / variances[best]) - inverse
                self._take_rprop_step(scaled, gradient * derivatives, noise * gradient.trace() / 2)
        self._inputs, self._mean, self._variance = scaled, means[best], variances[best]
        self._weights, self._whitening = weights[best], dtrtri(cholesky, lower=True)[0].T
        self._inducing_covariance: np.ndarray | None = None
        return best

    def fit_sparse(self, inputs: np.ndarray, values: np.ndarray) -> None:
        """Condition on many points, with those of the last `fit` as inducing points."""
        identity = np.eye(len(self._inputs))
        gram = _compute_matern(self._inputs, self._inputs)[0] + MIN_NOISE * identity
        self._whitening = dtrtri(dpotrf(gram, lower=True)[0], lower=True)[0].T
        basis = self.compute_correlations(inputs) @ self._whitening
        noise = math.exp(self._theta[-1])
        covariance = self._inducing_covariance = np.linalg.inv(identity + basis.T @ basis / noise)
        self._weights = self._whitening @ covariance @ basis.T @ (values - self._mean) / noise

    def compute_correlations(
        self, points: np.ndarray, others: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the correlations of `points` with `others`, by default the fitted points."""
        scales = np.exp(-self._theta[:-1])
        scaled_others = self._inputs if others is None else others * scales
        return _compute_matern(points * scales, scaled_others)[0]

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and standard deviation at each point."""
        correlations = self.compute_correlations(points)
        basis = correlations @ self._whitening
        variances = 1 - np.einsum("ij,ij->i", basis, basis)
        if self._inducing_covariance is not None:
            variances += np.einsum("ij,ij->i", basis @ self._inducing_covariance, basis)
        means = self._mean + correlations @ self._weights
        return means, np.sqrt(self._variance * np.maximum(variances, 0))

    def _take_rprop_step(
        self, scaled: np.ndarray, pair_weights: np.ndarray, noise_gradient: float
    ) -> None:
        """Ascend the log-posterior of the hyperparameters."""
        gradient = pair_weights.sum(axis=0) @ scaled**2 - ((pair_weights @ scaled) * scaled).sum(0)
        gradient -= (self._theta[:-1] - self._prior_mean) / PRIOR_LOG_STD**2
        signs = np.sign(np.append(gradient, noise_gradient))
        factors = np.where(signs * self._signs < 0, RPROP_DECREASE, RPROP_INCREASE)
        self._steps, self._signs = np.clip(self._steps * factors, *RPROP_STEP_RANGE), signs
        self._theta = self._theta + signs * self._steps
        self._theta[-1] = min(max(self._theta[-1], math.log(MIN_NOISE)), 0.0)


def _compute_matern(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlations k(r), and their derivatives with respect to -r^2 / 2."""
    distances = _compute_distances(points, np.ascontiguousarray(others.T))
    decay = np.exp(-distances)
    linear = (1 + distances) * decay
    return linear + distances * distances * decay / 3, 5 / 3 * linear


@fast_math_kernel
def _compute_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return sqrt(5) times the distance from each row of `points` to each column of `others`."""
    distances = np.zeros((len(points), others.shape[1]))
    for row in range(len(points)):
        sums = distances[row]
        for axis in range(len(others)):
            for column in range(len(sums)):
                sums[column] += (points[row, axis] - others[axis, column]) ** 2
        for column in range(len(sums)):
            sums[column] = np.sqrt(5 * sums[column])
    return distances
