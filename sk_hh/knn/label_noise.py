"""Estimation of the rate of wrong labels, and of which rows have them.

The noise model: with probability `rate`, a row has the labels of a random other row. Each row gets
a score for how well its labels agree with its out-of-fold prediction. A permutation test turns
the scores into p-values, which are uniform for mislabelled rows and near 1 for the others. The
rate is the weight of the uniform component, and a row's posterior is its local false discovery
rate.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit, logsumexp, ndtr, ndtri, softmax

from sk_hh.knn.masked_chain import pack_labels

N_NULL_SAMPLES = 4000  # at least this many (prediction, permuted labels) pairs are scored
N_REFERENCE_ROWS = 256  # they estimate how well each label set agrees with an arbitrary row
N_KERNEL_NEIGHBORS = 48
# The p-values' histogram, up to 85% of the probability that random labels differ from a row's own.
BIN_EDGES = 0.85 * np.array([0, 0.03, 0.08, 0.15, 0.25, 0.37, 0.5, 0.65, 0.8, 1])
# The posterior's grid: the rate, and the mean and scale of the correct rows' probit p-values.
RATES, SHIFTS, SCALES = np.linspace(0, 0.5, 51), np.linspace(0, 5, 51), np.array([0.7, 0.85, 1])
CLEAN_PRIOR = 0.3  # the prior probability that the rate is 0
RATE_SCALE = 0.25  # of the half-normal prior otherwise
# A rate below MIN_RATE is treated as 0. The limit rises with the probability that two rows have
# equal labels, as overlapping classes are then hard to tell from wrong labels.
MIN_RATE, CHANCE_SLOPE = 0.04, 0.25
MIN_ROWS = 30  # with fewer, the rate is 0
MIN_ROW_WEIGHT = 0.05


class LabelNoise(NamedTuple):
    """The estimated noise in the labels of some rows."""

    rate: float
    p_values: np.ndarray  # (n_rows,) small if the labels disagree with the prediction
    posteriors: np.ndarray  # (n_rows,) the probability of having another row's labels

    def compute_row_weights(self) -> np.ndarray:
        """Each row's probability of being correct, as a positive weight."""
        return np.maximum(1 - self.posteriors, MIN_ROW_WEIGHT)


def estimate_label_noise(
    labels: np.ndarray,
    probabilities: np.ndarray,
    neighbors: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None,
) -> LabelNoise:
    """Estimate the noise from the rows' out-of-fold `probabilities`.

    For multilabel y, `neighbors` holds the stored rows' labels, each row's index among them, and
    its neighbours' indices and weights.
    """
    n_rows, rng = len(labels), np.random.default_rng(0)
    n_permutations = min(-(-N_NULL_SAMPLES // n_rows), 40)
    # Row 0 pairs each prediction with its own labels; the others pair it with random labels.
    pairings = np.array([np.arange(n_rows), *rng.integers(n_rows, size=(n_permutations, n_rows))])
    reference = rng.permutation(n_rows)[:N_REFERENCE_ROWS]
    components = [_score_likelihood(labels, probabilities, pairings, reference)]
    if neighbors:
        components.append(_score_label_sets(labels, *neighbors, pairings, reference))
    scores = np.sum([component / (component[1:].std() or 1) for component in components], axis=0)
    null = np.sort(scores[1:], axis=None)
    # Interpolation gives distinct scores distinct p-values, also beyond the null sample's range.
    knots = np.r_[scores.min() - 1, null, scores.max() + 1]
    p_values: np.ndarray = np.interp(scores[0], knots, np.linspace(0, 1, len(knots)))
    counts = np.unique(pack_labels(labels[reference]), axis=0, return_counts=True)[1]
    mismatch = 1 - (counts**2).sum() / len(reference) ** 2
    rate = _estimate_rate(p_values, mismatch) if n_rows >= MIN_ROWS and mismatch else 0.0
    # The Grenander estimator: the density of the p-values is the inverse of their isotonic spacing.
    order = p_values.argsort()
    spacings = isotonic_regression(np.diff(p_values[order], prepend=0), increasing=False).x
    posteriors: np.ndarray = np.interp(
        p_values, p_values[order], (rate * n_rows * spacings).clip(max=1)
    )
    return LabelNoise(rate, p_values, posteriors)


def _score_likelihood(
    labels: np.ndarray, probabilities: np.ndarray, pairings: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """log P(labels | row) - log P(labels), with independent labels given the row."""
    probabilities = probabilities.clip(1e-4, 1 - 1e-4)
    logits, offsets = logit(probabilities), np.log1p(-probabilities).sum(axis=1)
    _, first, inverse = np.unique(
        pack_labels(labels), axis=0, return_index=True, return_inverse=True
    )
    marginals = logsumexp(labels[first] @ logits[reference].T + offsets[reference], axis=1)[inverse]
    return np.array([(logits * labels[p]).sum(axis=1) + offsets - marginals[p] for p in pairings])


def _score_label_sets(
    labels: np.ndarray,
    stored_labels: np.ndarray,
    own_rows: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    pairings: np.ndarray,
    reference: np.ndarray,
) -> np.ndarray:
    """The same ratio by a kernel density over label sets, which captures label correlations."""
    bits = pack_labels(labels)
    rows, weights = rows[:, :N_KERNEL_NEIGHBORS], weights[:, :N_KERNEL_NEIGHBORS]
    distances = np.bitwise_count(bits[:, None] ^ bits[reference]).sum(axis=2)
    kernel = np.exp(-4 * np.arange(labels.shape[1] + 1) / (distances.mean() or 1))
    similarities = kernel[distances]
    similarities[reference, np.arange(len(reference))] = 0
    marginals, neighbor_bits = similarities.mean(axis=1) + 1e-9, pack_labels(stored_labels)[rows]
    scores = []
    for pairing in pairings:
        distances = np.bitwise_count(neighbor_bits ^ bits[pairing, None]).sum(axis=2)
        densities = (weights * kernel[distances] * (rows != own_rows[pairing, None])).sum(axis=1)
        scores.append(np.log(densities / marginals[pairing] + 0.05))
    return np.array(scores)


def _estimate_rate(p_values: np.ndarray, mismatch: float) -> float:
    """The posterior mean of the rate, if the correct rows' probit p-values are normal."""
    edges = np.append(mismatch * BIN_EDGES, 1)
    cumulative = ndtr((ndtri(edges) - SHIFTS[:, None, None]) / SCALES[:, None])
    correct = np.diff(cumulative).reshape(-1, len(edges) - 1)
    mixtures = correct + RATES[:, None, None] * (np.diff(edges) - correct)
    log_likelihoods = np.log(mixtures + 1e-300) @ np.histogram(p_values, edges)[0]
    prior = (1 - CLEAN_PRIOR) * softmax(-((RATES[1:] / RATE_SCALE) ** 2) / 2)
    posterior = softmax(logsumexp(log_likelihoods, axis=1) + np.log([CLEAN_PRIOR, *prior]))
    # With many rows, a misfit of the normal model could exceed the nonparametric bound: at least
    # rate * t of the p-values are below t.
    tails = np.geomspace(1e-3, 0.5, 12)
    counts = np.sort(p_values).searchsorted(tails)
    bound = ((counts + 2 * counts**0.5 + 3) / (len(p_values) * tails)).min()
    rate = float(min(posterior @ RATES, bound))
    deviation = (posterior @ (RATES - posterior @ RATES) ** 2) ** 0.5
    return rate if rate >= MIN_RATE + (1 - mismatch) * (CHANCE_SLOPE + 2 * deviation) else 0.0
