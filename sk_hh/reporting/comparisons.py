"""Paired tests of solver against solver, corrected for the number of pairs."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from sk_hh.reporting.runs import RunTable
from sk_hh.selection.statistics import adjust_holm

SIGNIFICANCE_LEVEL = 0.05
#: With more nonzero differences, the signed-rank test uses the normal approximation.
MAX_EXACT_COUNT = 50


class Comparison(NamedTuple):
    """The first solver against the second. The counts are of instances."""

    wins: int
    losses: int
    ties: int
    undecided: int
    test: str
    direction: int  # 1 if the test favours the first solver, and -1 if the second
    p: float
    adjusted_p: float = math.nan

    @property
    def verdict(self) -> int:
        """`direction` if the difference is significant, and otherwise 0."""
        return self.direction if self.adjusted_p < SIGNIFICANCE_LEVEL else 0

    def swap_solvers(self) -> Comparison:
        return self._replace(wins=self.losses, losses=self.wins, direction=-self.direction)


def compare_solvers(runs: RunTable, solvers: Sequence[int]) -> dict[tuple[int, int], Comparison]:
    """Compare each ordered pair of `solvers`.

    Holm's correction counts every pair of `runs`, since `solvers` are chosen by their results.
    """
    pairs = list(itertools.combinations(solvers, 2))
    results = [compare_pair(runs, *pair) for pair in pairs]
    p_values = np.ones(math.comb(len(runs.solvers), 2))
    p_values[: len(pairs)] = [result.p for result in results]
    comparisons = {}
    adjusted = adjust_holm(pd.Series(p_values))
    for (first, second), result, adjusted_p in zip(pairs, results, adjusted, strict=False):
        comparisons[first, second] = result._replace(adjusted_p=adjusted_p)
        comparisons[second, first] = comparisons[first, second].swap_solvers()
    return comparisons


def compare_pair(runs: RunTable, first: int, second: int) -> Comparison:
    """Use the signed-rank test if every loss is known, and otherwise a worst-case sign test.

    Censoring depends on the outcome, so dropping the undecided instances would bias the test.
    """
    (first_low, first_high), (second_low, second_high) = map(
        runs.get_outcome_bounds, (first, second)
    )
    is_known = (first_low == first_high) & (second_low == second_high)
    wins, losses = int((first_high < second_low).sum()), int((second_high < first_low).sum())
    ties = int((is_known & (first_high == second_high)).sum())
    if is_known.all():
        test, tails = "Wilcoxon", _compute_signed_rank_tails(second_high - first_high)
    else:
        possible_losses = (first_high > second_low).sum()
        possible_wins = (second_high > first_low).sum()
        successes, trials = [wins - 1, losses - 1], [wins + possible_losses, losses + possible_wins]
        test, tails = "sign", stats.binom.sf(successes, trials, 0.5)
    direction, p = int(np.sign(tails[1] - tails[0])), min(1.0, 2 * float(min(tails)))
    return Comparison(wins, losses, ties, len(is_known) - wins - losses - ties, test, direction, p)


def _compute_signed_rank_tails(differences: np.ndarray) -> tuple[float, float]:
    """Return the one-sided p-values for a positive and for a negative shift.

    With tied ranks SciPy's exact test enumerates all 2^n sign patterns, and only up to n = 13, so
    the null distribution is computed here by convolution.
    """
    differences = differences[differences != 0]
    if len(differences) > MAX_EXACT_COUNT:
        z = stats.wilcoxon(differences, alternative="greater", method="asymptotic").zstatistic
        return stats.norm.sf(z), stats.norm.cdf(z)
    ranks = (2 * stats.rankdata(abs(differences))).astype(int)  # doubled, to be integers
    probabilities = np.zeros(ranks.sum() + 1)
    probabilities[0] = 1
    for rank in ranks:
        probabilities = (probabilities + np.roll(probabilities, rank)) / 2
    statistic = ranks[differences > 0].sum()
    return probabilities[statistic:].sum(), probabilities[: statistic + 1].sum()
