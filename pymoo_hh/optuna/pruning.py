"""Estimates of the values that pruned trials would have had."""

from collections.abc import Sequence

import numpy as np
from optuna.trial import FrozenTrial

BEST_PRUNED_QUANTILE = 0.25  # of the complete trials' values; no pruned trial is rated better


def impute_values(
    pruned: Sequence[FrozenTrial], complete: Sequence[FrozenTrial], signs: np.ndarray
) -> np.ndarray:
    """Return the objectives of each pruned trial, multiplied by `signs` so that less is better.

    A trial's last intermediate value is ranked among those of the complete trials at that step,
    and is mapped to the final value of the same rank (quantile mapping). Beyond the worst, the map
    is linear. A trial with no comparable value gets the worst of all values.
    """
    finals = np.array([trial.values for trial in complete]) * signs
    is_finite = np.isfinite(finals).all(axis=1)
    F = np.full((len(pruned), len(signs)), np.nan)
    if not is_finite.any():
        return F
    if len(signs) == 1:  # Optuna has no intermediate values for several objectives
        for step in {trial.last_step for trial in pruned} - {None}:
            pairs = np.column_stack([_get_values_at(complete, step) * signs, finals])
            if len(pairs := pairs[np.isfinite(pairs).all(axis=1)]):
                rows = [row for row, trial in enumerate(pruned) if trial.last_step == step]
                values = _get_values_at([pruned[row] for row in rows], step) * signs
                F[rows, 0] = _map_quantiles(values, *np.sort(pairs, axis=0).T)
    finals = finals[is_finite]
    F = np.where(np.isfinite(F), F, np.vstack([finals, F[np.isfinite(F).all(axis=1)]]).max(axis=0))
    return np.maximum(F, np.nextafter(np.quantile(finals, BEST_PRUNED_QUANTILE, axis=0), np.inf))


def _get_values_at(trials: Sequence[FrozenTrial], step: int | None) -> np.ndarray:
    return np.array([trial.intermediate_values.get(step, np.nan) for trial in trials])  # type: ignore[arg-type]


def _map_quantiles(values: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    slope = np.ptp(targets) / np.ptp(sources) if np.ptp(sources) and np.ptp(targets) else 1.0
    return np.interp(values, sources, targets) + slope * np.maximum(values - sources[-1], 0)
