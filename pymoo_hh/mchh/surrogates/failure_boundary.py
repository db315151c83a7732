"""A local classifier of failed evaluations (a hidden constraint), by logistic regression."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import expit

from pymoo_hh.mchh.archive import Archive

SAMPLES_PER_AXIS, MAX_SAMPLES = 16, 200
RIDGE_PENALTY = 1e-3  # small, so that separable data get about the maximum-margin boundary
QUADRATIC_FEATURE_WEIGHT = 0.3  # relative to the linear features: a boundary is locally flat
NEWTON_ITERATIONS = 10  # the odds converge to within a few percent
TARGET_LOG_ODDS = -1.0  # a failure probability of 0.27


class FailureBoundary(NamedTuple):
    """The log-odds of failure, intercept + gradient . d + curvature * ||d||^2, d = x - center."""

    center: np.ndarray
    intercept: float
    gradient: np.ndarray
    curvature: float

    def predict_log_odds(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.center
        return self.intercept + offsets @ self.gradient + self.curvature * (offsets**2).sum(axis=-1)

    @property
    def center_constraint(self) -> float:
        """The value at the centre of the constraint log-odds <= max(target, intercept)."""
        return self.intercept - max(TARGET_LOG_ODDS, self.intercept)


def fit_failure_boundary(archive: Archive, center: np.ndarray) -> FailureBoundary | None:
    """Fit the neighbours of `center`. Return None unless they include both classes."""
    if archive.failure_count == 0:
        return None
    rows = archive.find_neighbors(center, min(SAMPLES_PER_AXIS * (len(center) + 1), MAX_SAMPLES))
    failed = archive.failed[rows]
    if failed.all() or not failed.any():
        return None
    offsets = archive.points[rows] - center
    squares = (offsets**2).sum(axis=1)
    near, far = np.sqrt(squares[failed].min()) + 1e-150, np.sqrt(squares.max()) + 1e-150
    quadratic = squares * (QUADRATIC_FEATURE_WEIGHT / far)
    features = np.column_stack([np.full(len(rows), near), offsets, quadratic])
    # Unit-length rows give near and far points equal influence on the normal vector.
    features *= (np.where(failed, 1, -1) / np.linalg.norm(features, axis=1))[:, None]
    weights = _fit_logistic_regression(features)
    curvature = weights[-1] * QUADRATIC_FEATURE_WEIGHT / far / near
    return FailureBoundary(center, weights[0], weights[1:-1] / near, curvature)


def _fit_logistic_regression(signed_features: np.ndarray) -> np.ndarray:
    """Run Newton's method on rows of features that are multiplied by their labels, 1 or -1."""
    sample_count, feature_count = signed_features.shape
    if feature_count > sample_count:  # the weights lie in the row space
        basis, reduced = np.linalg.qr(signed_features.T)
        return basis @ _fit_logistic_regression(reduced.T)
    weights, ridge = np.zeros(feature_count), RIDGE_PENALTY * np.eye(feature_count)
    for _ in range(NEWTON_ITERATIONS):
        errors = expit(-signed_features @ weights)
        hessian = (signed_features.T * (errors * (1 - errors))) @ signed_features + ridge
        weights += dposv(hessian, errors @ signed_features - RIDGE_PENALTY * weights)[1]
    return weights
