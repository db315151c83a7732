"""Conversion of costs to losses: PAR10 for runtimes, and relative gaps for solution qualities."""

from dataclasses import dataclass

import numpy as np

PAR_FACTOR = 10.0  # PAR10: a timeout costs ten times the cutoff
MAX_GAP = 2.0  # the supremum of the relative gap, which a failed run gets
NEGLIGIBLE_FRACTION = 0.01  # of a typical cost; smaller differences hardly affect the mean


@dataclass(frozen=True)
class CostMeasure:
    """Costs are runtimes if there is a `cutoff`, and otherwise qualities.

    Quality matrices have a row for each instance, since a gap is relative to the row's best.
    """

    cutoff: float | None
    maximize: bool = False
    relative_gap: bool = True

    def is_finished(self, costs: np.ndarray) -> np.ndarray:
        return np.isfinite(costs) if self.cutoff is None else costs < self.cutoff

    def compute_losses(self, costs: np.ndarray) -> np.ndarray:
        """Return finite values to minimise: PAR10, relative gaps, or signed qualities."""
        finished = self.is_finished(costs)
        if self.cutoff is not None:
            return np.where(finished, costs, PAR_FACTOR * self.cutoff)
        values = np.where(finished, -costs if self.maximize else costs, np.inf)
        if self.relative_gap:
            return _compute_relative_gaps(values)
        if not finished.any():
            return np.zeros(costs.shape)
        best, worst = values[finished].min(), values[finished].max()
        return np.where(finished, values, worst + (worst - best or 1.0))

    def rank_heuristics(self, costs: np.ndarray) -> np.ndarray:
        """Return the column indices by mean loss. The first is the single best."""
        return self.compute_losses(costs).mean(axis=0).argsort(kind="stable")

    def find_suitable(self, costs: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the mask of finished runs that are within `tolerance` of their instance's best."""
        finished, losses = self.is_finished(costs), self.compute_losses(costs)
        if not finished.any():
            return finished
        best = losses.min(axis=1, keepdims=True)
        if self.cutoff is None:
            margin = (tolerance - 1) * (losses - best)[finished].mean()
        else:
            mean_best = best[finished.any(axis=1)].mean()
            margin = (tolerance - 1) * best + NEGLIGIBLE_FRACTION * mean_best
        return finished & (losses <= best + margin)

    def compute_metric_targets(self, costs: np.ndarray) -> np.ndarray:
        """Return the forest's regression targets: weighted, row-centred regrets.

        Regrets of log runtimes remove the instance's difficulty. Each heuristic is weighted by its
        squared soft win count, or the dominated ones, which vary most, would determine the metric.
        """
        losses = self.compute_losses(costs)
        if self.cutoff is not None:
            losses = np.log(losses + (NEGLIGIBLE_FRACTION * losses.mean(axis=0).min() or 1.0))
        regrets = losses - losses.min(axis=1, keepdims=True)
        if not regrets.any():
            return regrets
        regrets /= regrets.mean()
        softmin = np.exp(-4 * regrets)
        wins = regrets.std(axis=1) @ (softmin / softmin.sum(axis=1, keepdims=True))
        weights = wins**2 / (wins @ wins)
        return (regrets - (regrets @ weights)[:, None]) * np.sqrt(weights)


@np.errstate(all="ignore")
def _compute_relative_gaps(values: np.ndarray) -> np.ndarray:
    """Return r = (value - best) / |best| for each row, compressed to 2 - 1/r above 1.

    The bound keeps an instance whose best is near 0 from dominating the mean. If the best is
    exactly 0, the runner-up's value replaces |best|. A failed run is ``inf`` in `values`.
    """
    best = values.min(axis=1, keepdims=True)
    runner_up = np.where(values > best, values, np.inf).min(axis=1, keepdims=True)
    ratios = (values - best) / np.where(best == 0, runner_up, abs(best))
    return np.where(np.isinf(values), MAX_GAP, np.where(ratios > 1, MAX_GAP - 1 / ratios, ratios))
