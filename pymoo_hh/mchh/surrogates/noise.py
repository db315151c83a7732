"""Estimates of expected values from noisy evaluations."""

import math

import numpy as np

from pymoo_hh.mchh.append_only_table import AppendOnlyTable
from pymoo_hh.mchh.archive import Archive
from pymoo_hh.mchh.space import Space
from pymoo_hh.mchh.surrogates.gaussian_process import GaussianProcess, encode_one_hot

FIRST_FIT_SIZE, REFIT_GROWTH = 12, 1.05  # archive sizes: at the first fit, and between two
MAX_MODELED_LAG = 30.0  # behind the front, in standard deviations of the noise
MIN_MODELED_POINTS, MAX_MODELED_POINTS, INDUCING_POINTS = 40, 4000, 100
FRONT_SAMPLE_SIZE = 50  # points from which the lag is measured


class NoiseFilter:
    """Estimates each evaluated point's expected values from its replicates and its neighbours.

    A Gaussian process smooths each objective and constraint near the front. The estimate is the
    precision-weighted mean of its prediction and the point's sample mean. The archive receives
    the estimate plus one standard error, so that points are compared pessimistically.

    Attributes
    ----------
    noise_stds : ndarray
        The standard deviation of each value, from replicates. Values with 0 are not smoothed.
    modeled_rows : ndarray
        The rows that the processes were fitted to.
    """

    def __init__(self, space: Space, value_count: int) -> None:
        self._space, self._next_fit_size = space, FIRST_FIT_SIZE
        self._means = self._errors = np.empty((0, value_count))
        self._observations = AppendOnlyTable(self._means)
        feature_count = encode_one_hot(space, np.zeros((1, space.dimension))).shape[1]
        self._processes = [GaussianProcess(feature_count) for _ in range(value_count)]
        self.noise_stds: np.ndarray = np.zeros(value_count)
        self.modeled_rows = np.empty(0, dtype=int)

    def add_observation(
        self, archive: Archive, point: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Record an evaluation, and return the values that the archive holds until the next fit."""
        self._observations.append(values)
        if point in archive and archive.violations[archive.get_row(point)] < np.inf:
            return archive.values[archive.get_row(point)].copy()
        return values + self.noise_stds

    def get_estimate(self, archive: Archive, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected values of `row`, and their standard errors."""
        if (first_row := archive.get_row(archive.points[row])) < len(self._means):
            row = row if row < len(self._means) else first_row
            return self._means[row], self._errors[row]
        return self._observations.rows[row], self.noise_stds

    def update_archive(self, archive: Archive, force: bool = False) -> None:
        """Refit and replace the archive's values, if it has grown enough or `force` is set."""
        rows = np.flatnonzero(archive.violations < np.inf)
        is_due = force or len(archive) >= self._next_fit_size
        if not is_due or len(archive) == len(self._means) or len(rows) < 3:
            return
        self._next_fit_size = math.ceil(REFIT_GROWTH * len(archive)) + 2
        observed = self._observations.rows[rows]
        _, first, group, counts = np.unique(
            archive.points[rows], axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        group, sums = group.ravel(), np.zeros((len(first), observed.shape[1]))
        np.add.at(sums, group, observed - observed[first][group])  # exactly 0 without noise
        means, counts = (observed[first] + sums / counts[:, None])[group], counts[group]
        modeled = self._select_near_front(archive, rows)
        if len(replicates := modeled[counts[modeled] > 1]):
            squares = ((observed - means)[replicates] ** 2).sum(axis=0)
            self.noise_stds = np.sqrt(squares / (1 - 1 / counts[replicates]).sum())
        errors = self.noise_stds / np.sqrt(counts[:, None])
        inputs = encode_one_hot(self._space, archive.points[rows[modeled]])
        for column in self.noise_stds.nonzero()[0]:
            means[modeled, column], errors[modeled, column] = _smooth_values(
                self._processes[column], inputs, observed[modeled, column], means[modeled, column],
                counts[modeled], self.noise_stds[column] ** 2,
            )  # fmt: skip
        self.modeled_rows = rows[modeled]
        self._means = self._observations.rows.copy()
        self._errors = np.zeros(self._means.shape)
        self._means[rows], self._errors[rows] = means, errors
        values, violations = self._means + self._errors, archive.violations.copy()
        if self.noise_stds[archive.n_obj :].any():
            violations[rows] = np.maximum(values[rows, archive.n_obj :], 0).sum(axis=1)
        archive.replace_values(values, violations)

    def _select_near_front(self, archive: Archive, rows: np.ndarray) -> np.ndarray:
        """Return the indices in `rows` whose additive epsilon to the optimum is small."""
        optimum = archive.F[archive.find_optimum()]
        scale = self.noise_stds[: archive.n_obj] + 1e-9 * archive.front.scale
        sample = optimum[:: len(optimum) // FRONT_SAMPLE_SIZE + 1]
        lags = ((archive.F[rows][:, None] - sample) / scale).max(axis=2).min(axis=1)
        max_lag = max(MAX_MODELED_LAG, np.sort(lags)[:MIN_MODELED_POINTS][-1])
        return np.flatnonzero(lags <= max_lag)[-MAX_MODELED_POINTS:]


def _smooth_values(
    process: GaussianProcess,
    inputs: np.ndarray,
    observed: np.ndarray,
    sample_means: np.ndarray,
    replicate_counts: np.ndarray,
    noise_variance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Shrink `sample_means` towards the process's predictions. Return means and standard errors."""
    inducing = np.unique(np.linspace(0, len(observed) - 1, INDUCING_POINTS).astype(int))
    process.fit(inputs[inducing], observed[None, inducing], np.zeros(1))
    process.fit_sparse(inputs, observed)
    predicted, stds = process.predict(inputs)
    model_variances = max(np.mean((observed - predicted) ** 2) - noise_variance, 0.0) + stds**2
    weights = model_variances / (model_variances + noise_variance / replicate_counts)
    means = predicted + weights * (sample_means - predicted)
    return means, np.sqrt(weights * noise_variance / replicate_counts)
