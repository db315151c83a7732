"""Stacking for single-label y: the vote, boosted trees and a logistic regression.

A vote cannot represent sharp rules as well as trees, nor a linear boundary as well as a
regression. The three out-of-fold predictions are combined by a logarithmic opinion pool:
``softmax(sum of weight * log probability)``.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from sk_hh.knn.boosting import BoostedTrees
from sk_hh.knn.data import Matrix
from sk_hh.knn.metric.linear import LinearEmbedding

INITIAL_WEIGHTS = np.array([0.45, 0.4, 0.15])  # of the vote, the trees and the regression
REGULARIZATION = 2.0  # L2 penalty on the distance from INITIAL_WEIGHTS, beside the summed loss
L2_PENALTY = 2.0  # of the regression, for standardised features


class StackedModels(NamedTuple):
    """The models that are pooled with the vote. Classes are in chain order."""

    trees: BoostedTrees
    coefficients: np.ndarray  # (n_columns + 1, n_classes) on the blend's codes; intercepts last
    weights: np.ndarray  # (3,)

    def pool(self, X: Matrix, linear: LinearEmbedding, probabilities: np.ndarray) -> np.ndarray:
        """Combine the calibrated votes of the queries X with the other two predictions."""
        linear_logits = linear.quantize(X) @ self.coefficients[:-1] + self.coefficients[-1]
        members = stack_predictions(probabilities, self.trees.predict_logits(X), linear_logits)
        return pool_predictions(members, self.weights)[:, -probabilities.shape[1] :]


def stack_predictions(
    probabilities: np.ndarray, tree_logits: np.ndarray, linear_logits: np.ndarray
) -> np.ndarray:
    """The members' (n_rows, n_classes, 3) log probabilities."""
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
        tree_logits = np.hstack([np.zeros_like(tree_logits), tree_logits])
    logits = np.log(probabilities.clip(min=1e-5)), tree_logits, linear_logits
    return log_softmax(np.stack(logits, axis=2), axis=1).clip(min=-20)


def pool_predictions(members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return softmax(members @ weights, axis=1)


def fit_pool_weights(members: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The members' weights that minimise the Brier loss for the rows' `classes`."""
    y_true = np.eye(members.shape[1])[classes]

    def compute_loss(pool_weights: np.ndarray) -> tuple[float, np.ndarray]:
        pooled, deviation = pool_predictions(members, pool_weights), pool_weights - INITIAL_WEIGHTS
        derivatives = 2 * weights[:, None] * (pooled - y_true) * pooled
        derivatives -= pooled * derivatives.sum(axis=1, keepdims=True)
        loss = weights @ ((pooled - y_true) ** 2).sum(axis=1)
        gradient = np.tensordot(derivatives, members) + 2 * REGULARIZATION * deviation
        return loss + REGULARIZATION * deviation @ deviation, gradient

    return optimize.minimize(compute_loss, INITIAL_WEIGHTS, jac=True, bounds=[(0, 3)] * 3).x


def fit_logistic(
    linear: LinearEmbedding,
    codes: Matrix,
    classes: np.ndarray,
    n_classes: int,
    weights: np.ndarray,
    folds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean coefficients of the folds' regressions, and the out-of-fold logits."""
    scale = linear.unit * (5 if linear.is_text else codes.shape[1] ** 0.5)
    Z, logits = codes * scale, np.empty((len(classes), n_classes))
    coefficients = np.zeros((folds.max() + 1, Z.shape[1] + 1, n_classes))
    for fold, fitted in enumerate(coefficients):
        is_train = folds != fold
        present = np.unique(classes[is_train])
        fitted[-1] = np.where(np.isin(np.arange(n_classes), present), 0, -10)
        if len(present) > 1:
            model = LogisticRegression(alpha=L2_PENALTY, tol=1e-3, max_iter=60)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(Z[is_train], classes[is_train], sample_weight=weights[is_train])
            fitted[:, present[-len(model.coef_) :]] = np.vstack(
                [model.coef_.T * scale, model.intercept_]
            )
        logits[~is_train] = codes[~is_train] @ fitted[:-1] + fitted[-1]
    return coefficients.mean(axis=0), logits
