"""Non-parametric comparisons of methods that ran on the same instances."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats


class FriedmanResult(NamedTuple):
    """The statistic, p-value and mean ranks of the aligned Friedman test."""

    statistic: float
    pvalue: float
    ranks: pd.Series


def aligned_friedman(losses: Any) -> FriedmanResult:
    """Rank all losses together after subtracting each instance's mean (Hodges and Lehmann).

    Parameters
    ----------
    losses : array-like of shape (n_instances, n_methods)
        Finite values to minimise.

    Examples
    --------
    >>> losses = {'a': [3, 4, 5, 6, 1, 5], 'b': [4, 3, 2, 1, 2, 6], 'c': [4, 3, 5, 6, 3, 7]}
    >>> result = aligned_friedman(losses)
    >>> round(result.statistic, 4), result.ranks.round(2).tolist()
    (3.7025, [9.33, 6.17, 13.0])
    """
    table = pd.DataFrame(losses)
    values = table.to_numpy(float)
    n, k = values.shape
    if n < 1 or k < 2 or not np.isfinite(values).all():
        raise ValueError("the test needs finite losses of at least two methods")
    # Sorting makes equal rows give equal means whatever the order of their columns.
    aligned = k * values - np.sort(values, axis=1).sum(axis=1, keepdims=True)
    ranks = stats.rankdata(aligned).reshape(n, k)
    numerator = (ranks.sum(axis=0) ** 2).sum() - k * n**2 / 4 * (k * n + 1) ** 2
    denominator = k * n * (k * n + 1) * (2 * k * n + 1) / 6 - (ranks.sum(axis=1) ** 2).sum() / k
    statistic = float((k - 1) * numerator / denominator)
    mean_ranks = pd.Series(ranks.mean(axis=0), table.columns)
    return FriedmanResult(statistic, float(stats.chi2.sf(statistic, k - 1)), mean_ranks)


def compare(losses: Any, control: Any) -> pd.DataFrame:
    """Test each method against a control.

    Parameters
    ----------
    losses : DataFrame of shape (n_instances, n_methods)
        Finite values to minimise.
    control : column name

    Returns
    -------
    DataFrame
        A row for each method, best first: its mean aligned Friedman ``rank``; the two-sided
        ``p`` of that rank against the control's; ``Holm p``, which is ``p`` adjusted for the
        number of comparisons; and ``Wilcoxon p``, of the signed-rank test on the pair alone.
    """
    table = pd.DataFrame(losses)
    if control not in table.columns:
        raise ValueError(f"the control {control!r} is not one of {table.columns.tolist()}")
    ranks = aligned_friedman(table).ranks
    n, k = table.shape
    z = (ranks.drop(control) - ranks[control]) / np.sqrt(k * (k * n + 1) / 6)
    p = pd.Series(2 * stats.norm.sf(z.abs()), z.index)
    differences = table.drop(columns=control).sub(table[control], axis=0)
    wilcoxon = differences.apply(lambda each: stats.wilcoxon(each).pvalue if each.any() else 1.0)
    columns = {"rank": ranks, "p": p, "Holm p": adjust_holm(p), "Wilcoxon p": wilcoxon}
    return pd.DataFrame(columns, ranks.sort_values(kind="stable").index)


def adjust_holm(p: pd.Series) -> pd.Series:
    """Return the p-values after Holm's step-down adjustment."""
    ascending = p.sort_values()
    return (ascending * np.arange(len(p), 0, -1)).cummax().clip(upper=1)[p.index]
