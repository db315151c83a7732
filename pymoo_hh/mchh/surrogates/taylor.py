"""The gradient and Hessian at a point, estimated from scattered evaluations around it."""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from hh_core.compiling import fast_math_kernel

# log10 of the prior variances, relative to that of the isotropic quadratic term, of: the linear
# terms, the other quadratic terms, the higher-order terms, and the residual.
INITIAL_LOG_PRIORS = (1.0, -1.0, -3.0, -5.0)
MIN_LOG_PRIORS, MAX_LOG_PRIORS = (-2.0, -5.0, -14.0, -14.0), (6.0, 0.5, 0.0, 1.0)
LOG_PRIOR_STEP = 0.8  # of the stochastic hill climbing on the marginal likelihood
NUGGET = 1e-13  # a few hundred times the rounding error


class TaylorModel:
    """A second-order Taylor expansion at the origin, by Gaussian process regression.

    The kernel is a polynomial of degree four, so near points determine the gradient and far ones
    the Hessian. With few points the Hessian stays isotropic. In a basis that earlier fits have
    whitened, that is a least-change update, as in a quasi-Newton method.

    Parameters
    ----------
    inputs : ndarray
        The points, one per row, in the coordinates of the trust region.
    differences : ndarray
        Each function (column) at each point, minus its value at the origin. The first function is
        the objective.
    log_priors : ndarray
        As `INITIAL_LOG_PRIORS`.
    """

    def __init__(self, inputs: np.ndarray, differences: np.ndarray, log_priors: np.ndarray) -> None:
        self._inputs, self.log_priors, self._priors = inputs, log_priors, 10**log_priors
        gram, self._norms = _compute_gram(inputs @ inputs.T, self._priors)
        self._cholesky, error_code = dpotrf(gram.T, lower=True, overwrite_a=True, clean=False)
        self.negative_log_likelihood = math.inf
        if not error_code:
            self._whitened = self._solve_triangular(differences / self._norms[:, None])
            self._variance = self._whitened[:, 0] @ self._whitened[:, 0] / len(inputs) + 1e-300
            half_log_det = np.log(self._cholesky.diagonal() * self._norms).sum()
            self.negative_log_likelihood = len(inputs) / 2 * math.log(self._variance) + half_log_det

    def compute_derivatives(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each function's gradient, one per row, and the Hessian of their weighted sum."""
        inputs, (linear, quadratic, *_) = self._inputs, self._priors
        coefficients = self._solve_triangular(self._whitened, transpose=1) / self._norms[:, None]
        combined = coefficients @ weights
        hessian = 2 * quadratic * (inputs.T * combined) @ inputs
        hessian.flat[:: len(hessian) + 1] += 2 * combined @ (inputs**2).sum(axis=1)
        return linear * coefficients.T @ inputs, hessian

    def compute_gradient_covariance(self) -> np.ndarray:
        """Return the posterior covariance of the objective's gradient."""
        linear = self._priors[0]
        explained = self._solve_triangular(linear * self._inputs / self._norms[:, None])
        return self._variance * (linear * np.eye(explained.shape[1]) - explained.T @ explained)

    def _solve_triangular(self, right_side: np.ndarray, transpose: int = 0) -> np.ndarray:
        return dtrtrs(self._cholesky, right_side, lower=True, trans=transpose)[0]


def fit_taylor_model(
    inputs: np.ndarray, differences: np.ndarray, log_priors: np.ndarray, rng: np.random.Generator
) -> TaylorModel:
    """Return the more likely of the fits with `log_priors` and with one of them perturbed."""
    perturbed = log_priors.copy()
    perturbed[int(rng.random() * len(perturbed))] += LOG_PRIOR_STEP * (
        1 if rng.random() < 0.5 else -1
    )
    perturbed = np.minimum(np.maximum(perturbed, MIN_LOG_PRIORS), MAX_LOG_PRIORS)
    models = (TaylorModel(inputs, differences, each) for each in (log_priors, perturbed))
    return min(models, key=lambda model: model.negative_log_likelihood)


@fast_math_kernel
def _compute_gram(dots: np.ndarray, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gram matrix scaled to a unit diagonal, and the scale factors."""
    count = len(dots)
    linear, quadratic, higher_order, residual = priors[0], priors[1], priors[2], priors[3]
    gram, squares, norms = np.empty((count, count)), np.empty(count), np.empty(count)
    for row in range(count):
        squares[row] = dots[row, row]
    for row in range(count):
        square = squares[row]
        for column in range(count):
            dot = dots[row, column]
            tail = quadratic + higher_order * dot * (1 + higher_order * dot)
            gram[row, column] = square * squares[column] + dot * (linear + dot * tail)
        gram[row, row] += residual * square * (1 + square) + NUGGET * gram[row, row]
        norms[row] = np.sqrt(gram[row, row])
    for row in range(count):
        for column in range(count):
            gram[row, column] /= norms[row] * norms[column]
    return gram, norms
