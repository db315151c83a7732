"""The phases of a run, and the exploration bonuses of operators whose reward is delayed."""

import numpy as np

from pymoo_hh.mchh.search import Search

WARMUP_SAMPLES_PER_AXIS, WARMUP_BONUS = 3, 0.02  # enough samples for a parabola; a large gain
STAGNATION_EVALUATIONS_PER_AXIS = 8
LATE_PHASE_EVALUATIONS_PER_AXIS = 120


def compute_warmup_bonus(search: Search, sample_count: int) -> float:
    """With one objective, return a bonus for the samples that precede a first improvement."""
    is_warming_up = sample_count <= WARMUP_SAMPLES_PER_AXIS * search.space.dimension
    return WARMUP_BONUS if search.archive.n_obj == 1 and is_warming_up else 0.0


def has_stagnated(search: Search) -> bool:
    """With one objective, return whether the best point is old."""
    rows, max_age = search.archive.front.rows, STAGNATION_EVALUATIONS_PER_AXIS
    return len(rows) > 0 and len(search.archive) - rows[0] > max_age * search.space.dimension


def is_late_phase(search: Search) -> bool:
    """Return whether local search has had time to converge, so that exploration costs little."""
    return len(search.archive) > LATE_PHASE_EVALUATIONS_PER_AXIS * search.space.dimension


def sample_objective_weights(search: Search) -> np.ndarray:
    """Sample weights that sum to 1, biased towards the vertices of the simplex."""
    weights = search.rng.standard_exponential(search.archive.n_obj) ** 3
    return weights / weights.sum()
