"""Estimates for capped runs, whose runtimes are right-censored below the cutoff.

The tail is modelled as Pareto: a run that has lasted until b lasts until t with probability
(b / t)^a. The exponent a is the maximum-likelihood estimate for the heuristic on the instance's
neighbours. It is 0 if no long run finished, and the capped run is then a failure.
"""

import numpy as np

from sk_hh.selection.cost_model import Neighbors

PRIOR_EXPOSURE = 0.1  # shrinks a neighbourhood's exponent towards the heuristic's global one
INITIAL_ESTIMATE_FACTOR = 10


def fill_capped_runs(costs: np.ndarray, bounds: np.ndarray, cutoff: float | None) -> np.ndarray:
    """Replace each capped run with a multiple of its bound, for fitting the metric."""
    estimates = (INITIAL_ESTIMATE_FACTOR * bounds).clip(max=np.nextafter(cutoff or np.inf, 0))
    return np.where(np.isnan(bounds), costs, estimates)


def estimate_capped_runs(
    costs: np.ndarray, bounds: np.ndarray, neighbors: Neighbors, cutoff: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each run's time given that it finishes within `cutoff`, and that probability.

    `bounds` is NaN except for capped runs. `neighbors` are leave-one-out.
    """
    capped = ~np.isnan(bounds)
    if cutoff is None or not capped.any():
        return costs, np.ones(costs.shape)
    tail_start = bounds[capped].min()
    durations = np.where(capped, bounds, np.nan_to_num(costs.clip(max=cutoff)))
    exposures = np.log(np.maximum(durations / tail_start, 1))
    events = ((costs > tail_start) & (costs < cutoff)).astype(float)
    global_exponents = events.sum(axis=0) / (exposures.sum(axis=0) + 1)
    exponents = (neighbors.average_rows(events) + PRIOR_EXPOSURE * global_exponents) / (
        neighbors.average_rows(exposures) + PRIOR_EXPOSURE
    )
    finish_probabilities = np.where(capped, 1 - (bounds / cutoff) ** exponents, 1.0)
    return np.where(capped, np.sqrt(bounds * cutoff), costs), finish_probabilities
