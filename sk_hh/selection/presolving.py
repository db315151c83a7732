"""Presolvers: short runs that may solve an instance before its features are computed."""

from collections.abc import Callable

import numpy as np

from sk_hh.selection.cost_measure import NEGLIGIBLE_FRACTION, CostMeasure

MAX_CUTOFF_FRACTION = 0.25  # for all presolvers together
MAX_FEATURE_COST_RATIO = 5  # to the mean feature cost; a longer run belongs in the schedule
LENGTH_FRACTIONS = 0.6 ** np.arange(16)  # of the remaining presolving time
MIN_GAIN = 0.03  # in the combined loss, where it equals 7% of the geometric mean time


def create_combined_loss(
    costs: np.ndarray, feature_costs: np.ndarray, cutoff: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function PAR10 / (the single best's PAR10) + log10(time) of solving times.

    PAR10 alone is insensitive to the time that features add to the many easy instances.
    """
    measure = CostMeasure(cutoff)
    scale = measure.compute_losses(costs).mean(axis=0).min() or cutoff
    offset = NEGLIGIBLE_FRACTION * feature_costs.mean()
    return lambda times: (
        measure.compute_losses(times) / scale + np.log10(np.minimum(times, cutoff) + offset)
    )


def learn_presolve(
    costs: np.ndarray,
    feature_costs: np.ndarray,
    schedule_times: np.ndarray,
    cutoff: float,
    max_slots: int,
) -> list[tuple[int, float]]:
    """Add ``(heuristic index, time)`` pairs greedily while each gains `MIN_GAIN`.

    `schedule_times` is each training instance's time under its schedule, without the features.
    """
    budget = min(MAX_CUTOFF_FRACTION * cutoff, MAX_FEATURE_COST_RATIO * feature_costs.mean())
    compute_loss = create_combined_loss(costs, feature_costs, cutoff)
    presolve: list[tuple[int, float]] = []
    solved_at, elapsed = np.full(len(costs), np.inf), 0.0
    best_loss = compute_loss(feature_costs + schedule_times).mean() if budget else 0
    while len(presolve) < max_slots and budget > 0:
        candidates = []
        for length in (budget - elapsed) * LENGTH_FRACTIONS:
            ends = np.minimum(solved_at, np.where(length >= costs.T, elapsed + costs.T, np.inf))
            times = np.minimum(ends, elapsed + length + feature_costs + schedule_times)
            losses = compute_loss(times).mean(axis=1)
            losses[[heuristic for heuristic, _ in presolve]] = np.inf
            heuristic = int(losses.argmin())
            candidates.append((losses[heuristic], float(length), heuristic, ends[heuristic]))
        loss, length, heuristic, ends = min(candidates, key=lambda candidate: candidate[:2])
        if loss > best_loss - MIN_GAIN:
            break
        presolve.append((heuristic, length))
        best_loss, solved_at, elapsed = loss, ends, elapsed + length
    return presolve
