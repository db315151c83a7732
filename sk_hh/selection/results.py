"""The results of a cross-validation, as tables and as a verdict."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from hh_core.text import escape_control_characters
from sk_hh._text import format_number
from sk_hh.readers.scenario import Scenario
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.schedules import Schedule
from sk_hh.selection.statistics import aligned_friedman, compare

SINGLE_BEST, SELECTOR, SCHEDULE, PARALLEL, VIRTUAL_BEST = METHODS = (
    "single best",
    "selector",
    "schedule",
    "parallel",
    "virtual best",
)
METHOD_LABELS = {
    SELECTOR: "The selector",
    SCHEDULE: "Its schedule",
    PARALLEL: "Its parallel schedule",
}
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The cost of each method on each test instance.

    Attributes
    ----------
    scenario : Scenario
        The test instances.
    costs : DataFrame
        A column for each heuristic, and for ``single best`` (the best on the training instances),
        ``selector`` (its one choice), ``schedule`` and ``parallel`` (if there are any) and
        ``virtual best`` (the best on each instance). A cost that depends on a capped run is NaN.
    choices : Series
        The heuristic that the selector chose for each instance.
    bounds : pair of DataFrames, or None
        If some costs depend on capped runs, the lower and upper bounds of `losses`.
    presolves : list
        Each fold's `HeuristicSelector.presolve_`.
    dropped_steps : list of lists of str
        The feature steps that each fold dropped.
    relative_gap : bool
        The selector's: whether the `losses` of a quality are relative gaps.
    incomplete_instances : list
        The instances that were not tested, because some of their runs were never executed.
    """

    scenario: Scenario
    costs: pd.DataFrame
    choices: pd.Series
    bounds: tuple[pd.DataFrame, pd.DataFrame] | None = None
    presolves: list[Schedule] = field(default_factory=list)
    dropped_steps: list[list[str]] = field(default_factory=list)
    relative_gap: bool = True
    incomplete_instances: list[Any] = field(default_factory=list)

    @property
    def _measure(self) -> CostMeasure:
        return CostMeasure(self.scenario.cutoff, self.scenario.maximize, self.relative_gap)

    @property
    def losses(self) -> pd.DataFrame:
        """The costs as values to minimise: PAR10, or the relative gap. NaN is unknown."""
        if self.bounds is not None:
            return self.bounds[0].where(self.bounds[0] == self.bounds[1])
        return pd.DataFrame(self._measure.compute_losses(self.costs.to_numpy()), *self.costs.axes)

    def summary(self) -> pd.DataFrame:
        """Return each method's success rate, means, and fraction of the gap closed.

        The gap runs from the single best's mean loss (0) to the virtual best's (1), and is NaN if
        they are equal. ``mean time`` counts a timeout as one cutoff, and ``PAR10`` as ten. A
        quality has its ``mean`` and its mean ``relative gap``. A figure that depends on capped runs
        is NaN, and three more columns then give its bounds.
        """
        losses, cutoff = self.losses, self.scenario.cutoff
        means = losses.mean(skipna=False)
        success_rates = self._measure.is_finished(self.costs.to_numpy()).mean(axis=0)
        table = pd.DataFrame({"success rate": success_rates}, means.index)
        table = table.where(means.notna(), axis=0)
        if cutoff is None:
            signed_means = replace(self, relative_gap=False).losses.mean()
            table["mean"] = -signed_means if self.scenario.maximize else signed_means
            if self.relative_gap:
                table["relative gap"] = means
        else:
            table["mean time"], table["PAR10"] = losses.clip(upper=cutoff).mean(skipna=False), means
        gap = means[SINGLE_BEST] - means[VIRTUAL_BEST]
        table["gap closed"] = (means[SINGLE_BEST] - means) / (gap or np.nan)
        if self.bounds is not None:
            table["not known"] = losses.isna().mean()
            table["PAR10 at least"], table["PAR10 at most"] = (each.mean() for each in self.bounds)
        return table.rename_axis("method")

    def compare(self, control: Any = SELECTOR) -> pd.DataFrame:
        """Apply `sk_hh.compare` to every method but the virtual best.

        Parameters
        ----------
        control : str, default="selector"
            The method that the others are tested against.
        """
        if self.bounds is not None:
            raise ValueError("capped runs cannot be ranked; label the instances in full first")
        return compare(self.losses.drop(columns=VIRTUAL_BEST), control).rename_axis("method")

    def beats_single_best(self, method: str = SELECTOR) -> bool:
        """Return whether a method's mean loss is known to be below every heuristic's.

        The single best of the folds counts as one more heuristic.

        Parameters
        ----------
        method : {"selector", "schedule", "parallel"}, default="selector"
        """
        lower, upper = self.bounds or (self.losses, self.losses)
        return bool(upper[method].mean() < lower[_find_baseline(lower)].mean())

    def verdict(self) -> str:
        """Return a line on each form of selection, and on any conflict of ranks and means."""
        methods = [method for method in METHOD_LABELS if method in self.costs]
        if self.bounds is not None:
            lines = [_format_bounded_verdict(method, *self.bounds) for method in methods]
        else:
            lines = [*map(self._format_verdict, methods)]
            lines += filter(None, map(self._explain_rank_disagreement, methods))
        if self.incomplete_instances:
            lines.append(
                f"{len(self.costs)} instances were tested. {len(self.incomplete_instances)} have "
                "runs that were never executed, and were used only for training."
            )
        return "\n".join(map(escape_control_characters, lines))

    def _format_verdict(self, method: str) -> str:
        losses, subject, summary = self.losses, METHOD_LABELS[method], self.summary()
        baseline, baseline_label = _find_baseline(losses), "the single best"
        if losses[baseline].mean() < losses[SINGLE_BEST].mean():
            baseline_label += " with hindsight"
        if baseline != SINGLE_BEST:
            baseline_label += f", {baseline}"
        column = next(name for name in ("PAR10", "relative gap", "mean") if name in summary)
        means = map(format_number, summary.loc[[method, baseline], column])
        comparison = f"{baseline_label}: {column} {' against '.join(means)}"
        if not self.beats_single_best(method):
            return f"{subject} does not beat {comparison}."
        if (p := _test_mean_gain(losses[baseline] - losses[method])) < SIGNIFICANCE_LEVEL:
            return f"{subject} beats {comparison} (p = {p:.2g})."
        return f"{subject} does not clearly beat {comparison}, which may be chance (p = {p:.2g})."

    def _explain_rank_disagreement(self, method: str) -> str | None:
        """Describe the first heuristic that ranks and means order differently against `method`."""
        losses = self.losses.drop(columns=VIRTUAL_BEST)
        means, ranks = losses.mean(), aligned_friedman(losses).ranks
        heuristics = ranks.drop(list(METHODS), errors="ignore").sort_values().index
        for other in (_find_baseline(losses), *heuristics):
            gains = losses[other] - losses[method]
            rank_gains = np.array(
                [ranks[other] - ranks[method], np.sign(gains) @ gains.abs().rank()]
            )
            if (rank_gains * (means[other] - means[method]) < 0).any():
                break
        else:
            return None
        winner, loser = (method, other) if gains.mean() > 0 else (other, method)
        labels = {method: METHOD_LABELS[method].lower(), other: other}
        gains = losses[loser] - losses[winner]
        defeats, wins = -gains[gains < 0], gains[gains > 0]
        finished = self._measure.is_finished(self.costs[[winner, loser]].to_numpy()).sum(axis=0)
        extra_solved = finished[0] - finished[1]
        text = (
            f"Means favour {labels[winner]}, but ranks favour {labels[loser]}. Ranks count how "
            f"often: {labels[winner]} loses on {len(defeats)} instances, by "
            f"{format_number(defeats.mean())} on average. Means count how much: it wins on "
            f"{len(wins)}, by {format_number(wins.mean())}"
            + (f", as it fails on {extra_solved} fewer." if extra_solved > 0 else ".")
        )
        if winner == method and (feature_costs := self.scenario.feature_costs) is not None:
            text += f" The median feature cost is {format_number(feature_costs.median())}."
        return text


def _format_bounded_verdict(method: str, lower: pd.DataFrame, upper: pd.DataFrame) -> str:
    low, high = lower[method].mean(), upper[method].mean()
    baseline_low, baseline_high = (each[_find_baseline(each)].mean() for each in (lower, upper))
    subject, limits = METHOD_LABELS[method], (low, high, baseline_low, baseline_high)
    figures = "PAR10 {} to {} against {} to {}".format(*map(format_number, limits))
    if high < baseline_low or low >= baseline_high:
        verb = "beats" if high < baseline_low else "does not beat"
        return f"{subject} {verb} the single best however capped runs end: {figures}."
    return (
        f"Capped runs leave open whether {subject.lower()} beats the single best: {figures}. "
        "Labelling without caps decides it."
    )


def _find_baseline(losses: pd.DataFrame) -> Any:
    """Return the column with the least mean among the heuristics and the single best."""
    return losses.mean().drop([*METHOD_LABELS, VIRTUAL_BEST], errors="ignore").idxmin()


def _test_mean_gain(gains: pd.Series) -> float:
    """Return the one-sided p-value of a paired t-test. A rank test would ignore the mean."""
    if len(gains) < 2:
        return 1.0
    return float(stats.t.sf(gains.mean() / gains.sem(), len(gains) - 1)) if gains.sem() else 0.0
