"""Evaluations that are useful only under noise: replicates of good points, and nearby samples."""

import numpy as np

from pymoo_hh.mchh.search import Child, Operator, Search

INITIAL_REPLICATES = 3  # to estimate the noise
MIN_PROBABILITY, MAX_PROBABILITY = 0.04, 0.7  # while progress exceeds the noise, and afterwards
PROGRESS_WINDOW = 0.3  # the last fraction of the run, whose progress is compared with the noise
SIGNIFICANT_PROGRESS = 3.0  # standard deviations of the noise
REPLICATE_PROBABILITY = 0.2  # once noise dominates; the other children are nearby samples
LOG_STEP_RANGE = -0.7, 0.0  # log10 of a step over the spread of the points near the front


class Resampling(Operator):
    """Evaluate a good point again, or sample around it at a distance where slopes exceed noise.

    Neither advances the front directly, so it has a prior probability: small while the front moves
    by more than the noise, and large afterwards. It is in the pool with ``noisy=True``.
    """

    allows_duplicates = True

    def __init__(self) -> None:
        self._replicate_count = 0

    def claim(self, search: Search) -> float:
        if search.estimates is None:
            return 0.0
        is_needed = self._replicate_count < INITIAL_REPLICATES or _is_noise_dominant(search)
        return MAX_PROBABILITY if is_needed else MIN_PROBABILITY

    def propose(self, search: Search) -> Child | None:
        archive, rng, parent = search.archive, search.rng, search.parent()
        if search.estimates is None or archive.violations[parent] == np.inf:
            return None
        point = archive.points[parent]
        if (
            self._replicate_count < INITIAL_REPLICATES
            or rng.random() < REPLICATE_PROBABILITY
            or not _is_noise_dominant(search)
        ):
            self._replicate_count += 1
            return Child(point, parent)
        others = archive.points[rng.choice(search.estimates.modeled_rows, 2 * len(point))]
        step = rng.standard_normal(len(others)) @ (others - others.mean(axis=0))
        scale = 10 ** rng.uniform(*LOG_STEP_RANGE)
        step *= search.space.is_ordered * scale * np.sqrt(2 / len(others))
        return Child(point + step, parent)


def _is_noise_dominant(search: Search) -> bool:
    """Return whether an old point is within the noise of the front's middle point."""
    archive, estimates = search.archive, search.estimates
    if estimates is None or not estimates.noise_stds.any() or archive.front.size == 0:
        return False
    old_rows = estimates.modeled_rows[estimates.modeled_rows < (1 - PROGRESS_WINDOW) * len(archive)]
    f = archive.F[archive.front.rows[archive.front.size // 2]]
    threshold = f + SIGNIFICANT_PROGRESS * estimates.noise_stds[: len(f)]
    return bool((archive.F[old_rows] <= threshold).all(axis=1).any())
