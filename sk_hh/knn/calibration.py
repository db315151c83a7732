"""Beta calibration of votes, with parameters shared by all labels."""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

# The two exponents, the coefficient of the prior's logit, the intercept, and the logit of `floor`.
INITIAL_PARAMETERS = np.array([1.0, 1.0, 0.0, 0.0, -3.5])
# positive exponents keep the map increasing
BOUNDS = [(0.05, 10), (0.05, 10), (-2, 2), (-10, 10), (-7, 7)]
REGULARIZATION = 0.5  # L2 penalty on the distance from INITIAL_PARAMETERS
# The objective is Brier loss plus this multiple of log loss. Log loss alone is dominated by the
# many low votes; Brier loss alone drives their probabilities to zero.
LOG_LOSS_SHARE = 0.04
MAX_CELLS = 30_000  # with more (row, label) pairs, an importance sample is used


class BetaCalibration(NamedTuple):
    """A label's odds are ``odds * vote**positive_power / (1 - vote)**negative_power``.

    The vote is first shrunk towards the label's prior by the fraction `floor`.
    """

    odds: np.ndarray  # (n_labels,)
    priors: np.ndarray  # (n_labels,)
    positive_power: float = 1.0
    negative_power: float = 1.0
    floor: float = 0.0

    @classmethod
    def create_identity(cls, n_labels: int) -> BetaCalibration:
        return cls(np.ones(n_labels), np.zeros(n_labels))

    def scale_odds(self, factor: float) -> BetaCalibration:
        """Return a copy whose odds are multiplied by `factor`."""
        return self._replace(odds=self.odds * factor)

    def to_probabilities(self, votes: np.ndarray) -> np.ndarray:
        votes = np.minimum(votes + self.floor * (self.priors - votes), 1)
        positive = self.odds * votes**self.positive_power
        return positive / (positive + (1 - votes) ** self.negative_power)


def fit_calibration(
    votes: np.ndarray,
    y_true: np.ndarray,
    sample_weight: np.ndarray,
    priors: np.ndarray,
    total_weight: float,
    rng: np.random.Generator,
) -> BetaCalibration:
    """Fit to leave-one-out `votes`. `priors` are label frequencies in rows of `total_weight`."""
    # Importance sampling: most pairs are uninformative negatives with a vote near 0.
    rates = np.where(y_true, 1, votes + 0.01) * ((priors > 0) & (priors < 1))
    rates *= MAX_CELLS / max(rates.sum(), 1) if votes.size > MAX_CELLS else 100
    rows, labels = np.nonzero(rng.random(votes.shape, np.float32) < rates)
    weights, positive = sample_weight[rows] / rates[rows, labels].clip(max=1), y_true[rows, labels]
    # Leave-one-out priors, since a prior that includes the row leaks its label.
    other_weight = total_weight - sample_weight[rows]
    other_positives = priors[labels] * total_weight - sample_weight[rows] * positive
    loo_priors = (other_positives.clip(0, other_weight) + 0.5) / (other_weight + 1)
    raw_votes, prior_logits = votes[rows, labels], logit(loo_priors)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        floor, deviation = expit(parameters[4]), parameters - INITIAL_PARAMETERS
        vote = raw_votes + floor * (loo_priors - raw_votes)
        terms = np.array([np.log(vote), -np.log1p(-vote), prior_logits, np.ones(len(vote))])
        logits = parameters[:4] @ terms
        p = expit(logits)
        log_losses = np.logaddexp(0, logits) - positive * logits
        losses = (p - positive) ** 2 + LOG_LOSS_SHARE * log_losses
        logit_gradients = weights * (p - positive) * (2 * p * (1 - p) + LOG_LOSS_SHARE)
        vote_derivatives = parameters[0] / vote + parameters[1] / (1 - vote)
        floor_derivatives = vote_derivatives * (vote - raw_votes) * (1 - floor)
        gradient = np.append(terms @ logit_gradients, floor_derivatives @ logit_gradients)
        penalty = REGULARIZATION * deviation @ deviation
        return weights @ losses + penalty, gradient + 2 * REGULARIZATION * deviation

    positive_power, negative_power, prior_slope, intercept, floor = optimize.minimize(
        compute_loss, INITIAL_PARAMETERS, jac=True, bounds=BOUNDS, options={"ftol": 1e-6}
    ).x.tolist()
    smoothed_priors = (priors * total_weight + 0.5) / (total_weight + 1)
    odds = np.exp(prior_slope * logit(smoothed_priors) + intercept)
    return BetaCalibration(odds, priors, positive_power, negative_power, float(expit(floor)))
