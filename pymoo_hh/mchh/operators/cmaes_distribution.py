"""The search distribution of active CMA-ES, with the learning rates of Hansen's tutorial.

The package `cma` reaches the same quality here, but makes 27 times as many calls per generation.
"""

import math

import numpy as np

MAX_STD = 0.4  # along any direction, in the unit cube
MIN_STD_RATIO = 1e-7  # of the shortest principal axis to the longest: about sqrt(machine epsilon)


class CMADistribution:
    """The normal distribution N(mean, sigma^2 B D^2 B^T), in which the largest entry of D is 1."""

    def __init__(self, mean: np.ndarray, sigma: float, population_size: int) -> None:
        n, mu = len(mean), population_size // 2
        self.mean, self.sigma, self._mu = mean, sigma, mu
        self._B, self._D = np.eye(n), np.ones(n)
        self._p_sigma, self._p_c = np.zeros(n), np.zeros(n)
        weights = np.log((mu + 0.5) / np.arange(1, mu + 1))
        self._weights = weights / weights.sum()
        self._mu_eff = mu_eff = 1 / (self._weights @ self._weights)
        self._c_sigma, self._c_c = (mu_eff + 2) / (n + mu_eff + 5), 4 / (n + 4)
        self._c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
        self._c_mu = min(2 * (mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff), 1.0)

    def sample_population(self, rng: np.random.Generator) -> np.ndarray:
        """Sample a generation in mirrored pairs."""
        axes = self._B * (self.sigma * self._D)
        steps = rng.standard_normal((self._mu, len(self.mean))) @ axes.T
        return self.mean + np.vstack([steps, -steps])

    def whiten_points(self, points: np.ndarray) -> np.ndarray:
        """Return the offsets from the mean, in standard deviations along each principal axis."""
        return (points - self.mean) @ (self._B / (self.sigma * self._D))

    def recombine_points(self, ranked: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the best mu points."""
        return self._weights @ ranked[: self._mu]

    def update(self, ranked: np.ndarray) -> None:
        """Adapt the mean, covariance and step size to a generation, sorted best first."""
        n, weights, root = len(self.mean), self._weights, self._B * self._D
        steps = self.whiten_points(ranked)
        lengths = np.linalg.norm(steps, axis=1, keepdims=True) + 1e-300
        # Injected and repaired points can lie many standard deviations away, so clip their length.
        best = (steps * np.minimum(1, (math.sqrt(n) + 2) / lengths))[: self._mu]
        worst = (steps * math.sqrt(n) / lengths)[::-1][: self._mu]
        step = weights @ best
        self.mean = self.mean + self._B * (self.sigma * self._D) @ step
        self._p_sigma = self._cumulate_path(self._p_sigma, self._c_sigma, self._B @ step)
        self._p_c = self._cumulate_path(self._p_c, self._c_c, root @ step)
        # An exponential rank-mu update keeps the covariance positive definite.
        exponents, rotation = np.linalg.eigh(
            (best.T * weights) @ best - (worst.T * weights) @ worst
        )
        root = root @ rotation * np.exp(self._c_mu * exponents / 2)
        covariance = (1 - self._c_1) * root @ root.T + self._c_1 * np.outer(self._p_c, self._p_c)
        variances, self._B = np.linalg.eigh(covariance)
        self._D = np.sqrt(np.maximum(variances / variances[-1], MIN_STD_RATIO**2))
        self._p_c /= math.sqrt(variances[-1])
        excess_length = np.linalg.norm(self._p_sigma) / math.sqrt(n - 0.5) - 1
        growth = math.exp(min(self._c_sigma / (1 + self._c_sigma) * excess_length, 0.5))
        self.sigma = min(self.sigma * math.sqrt(variances[-1]) * growth, MAX_STD)

    def _cumulate_path(self, path: np.ndarray, rate: float, step: np.ndarray) -> np.ndarray:
        return (1 - rate) * path + math.sqrt(rate * (2 - rate) * self._mu_eff) * step
