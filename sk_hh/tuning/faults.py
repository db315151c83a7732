"""Find the parameter values that cause crashes, memory-outs or wrong answers.

A value that fails on some instances can be the fastest on the rest, so a model of cost alone would
keep choosing it.
"""

import numpy as np
from scipy.special import xlogy

from sk_hh.tuning.grid import ParameterGrid

#: Of the likelihood-ratio test. A wrong answer needs less evidence, as it is never noise.
MIN_G_FOR_FAULTS, MIN_G_FOR_WRONG_ANSWERS = 12.0, 4.0
#: Faults inside an excluded region are at least this many times as frequent as outside.
MIN_RISK_RATIO = 5.0


def find_unsafe_levels(
    grid: ParameterGrid, configurations: np.ndarray, is_fault: np.ndarray, min_statistic: float
) -> np.ndarray:
    """Return a mask over all levels, by a greedy cover of the faults.

    A candidate region is one choice, or all values beyond a threshold as seen from the default.
    """
    is_unsafe = np.zeros(grid.level_counts.sum(), bool)
    levels = configurations + grid.offsets
    while is_fault.any():
        run_counts, fault_counts = (
            _accumulate_outwards(grid, np.bincount(rows.ravel(), minlength=len(is_unsafe)))
            for rows in (levels, levels[is_fault])
        )
        other_runs, other_faults = len(levels) - run_counts, is_fault.sum() - fault_counts
        statistics = 2 * (
            _compute_log_likelihood(fault_counts, run_counts)
            + _compute_log_likelihood(other_faults, other_runs)
            - _compute_log_likelihood(is_fault.sum(), np.array(len(levels)))
        )
        statistics[fault_counts * other_runs <= MIN_RISK_RATIO * other_faults * run_counts] = 0
        if statistics.max() < min_statistic:
            break
        level = int(statistics.argmax())
        index = int(np.searchsorted(grid.offsets, level, "right")) - 1
        start, stop = grid.offsets[index], grid.offsets[index] + grid.level_counts[index]
        if grid.coordinates[index] is None:
            is_unsafe[level] = True
        elif level < start + grid.default[index]:
            is_unsafe[start : level + 1] = True
        else:
            is_unsafe[level:stop] = True
        is_outside = ~is_unsafe[levels].any(axis=1)
        levels, is_fault = levels[is_outside], is_fault[is_outside]
    return is_unsafe


def _accumulate_outwards(grid: ParameterGrid, counts: np.ndarray) -> np.ndarray:
    """Convert counts by level to counts by region. The default's region is empty."""
    for part, default, coordinates in zip(
        np.split(counts, grid.offsets[1:]), grid.default, grid.coordinates, strict=True
    ):
        part[default] = 0
        if coordinates is not None:
            part[:default] = part[:default].cumsum()
            part[default + 1 :] = part[:default:-1].cumsum()[::-1]
    return counts


def _compute_log_likelihood(fault_counts: np.ndarray, run_counts: np.ndarray) -> np.ndarray:
    rates = fault_counts / run_counts.clip(1)
    return xlogy(fault_counts, rates) + xlogy(run_counts - fault_counts, 1 - rates)
