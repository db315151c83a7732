"""The content of the sections that compare solvers."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sk_hh._text import format_names
from sk_hh.reporting import plots
from sk_hh.reporting.comparisons import Comparison, compare_pair, compare_solvers
from sk_hh.reporting.runs import RunTable

MAX_TESTED_SOLVERS, MAX_SCATTER_PLOTS = 40, 9
#: With no more solvers than this, every pair has a scatter plot.
MAX_SOLVERS_FOR_ALL_PAIRS = 4


class SolverSummary(NamedTuple):
    name: str
    solved_count: int
    censored_count: int
    mean_loss: tuple[float, float]  # its lower and upper bound
    median_loss: float  # of the solved runs
    median_cost: float = math.nan
    best_count: int = 0
    unique_count: int = 0
    status_counts: Counter[str] | None = None


class ScatterPlot(NamedTuple):
    baseline: str
    solver: str
    comparison: Comparison  # of `solver` against `baseline`
    image: str


def describe_solvers(runs: RunTable, baseline_name: str | None) -> dict[str, Any]:
    """Return the variables of the template `solvers.html`."""
    order = runs.rank_solvers()
    if baseline_name is not None and baseline_name not in runs.solvers:
        names = format_names(runs.solvers, 30)
        raise ValueError(f"--baseline {baseline_name!r} is not one of the solvers: {names}")
    baseline = order[0] if baseline_name is None else runs.solvers.index(baseline_name)
    others = [solver for solver in order if solver != baseline]
    tested = [item for item in order if item in (baseline, *others[: MAX_TESTED_SOLVERS - 1])]
    pairs = [(baseline, solver) for solver in others[:MAX_SCATTER_PLOTS]]
    if len(order) <= MAX_SOLVERS_FOR_ALL_PAIRS:
        pairs += itertools.combinations(others, 2)
    highlighted = [item for item in order if item in (baseline, *others[: len(plots.COLORS) - 1])]
    colors = dict.fromkeys(tested, plots.GRAY) | dict(zip(highlighted, plots.COLORS, strict=False))
    return {
        "runs": runs,
        "ranks": {solver: rank for rank, solver in enumerate(order, 1)},
        "summaries": summarize_solvers(runs),
        "virtual_best": _summarize_virtual_best(runs),
        "statuses": [name for name, _ in Counter(runs.statuses[~runs.is_solved]).most_common()],
        "baseline": baseline,
        "tested": tested,
        "pair_count": math.comb(len(order), 2),
        "comparisons": compare_solvers(runs, tested),
        "cactus": create_cactus(runs, colors, len(order) > 1 and runs.measure.cutoff is not None),
        "scatter_plots": create_scatter_plots(runs, pairs),
    }


def summarize_solvers(runs: RunTable) -> list[SolverSummary]:
    is_solved, losses = runs.is_solved, runs.max_losses
    is_best = is_solved & (losses == losses.min(axis=1, keepdims=True))
    # No other solver solved the instance, nor could have in a run that was capped or not made.
    is_unique = is_solved & ((is_solved | runs.is_censored).sum(axis=1, keepdims=True) == 1)
    return [
        _summarize_losses(
            name, runs.min_losses[:, index], losses[:, index], is_solved[:, index]
        )._replace(
            median_cost=pd.Series(runs.costs[:, index]).dropna().median(),
            best_count=int(is_best[:, index].sum()),
            unique_count=int(is_unique[:, index].sum()),
            status_counts=Counter(runs.statuses[:, index]),
        )
        for index, name in enumerate(runs.solvers)
    ]


def create_cactus(runs: RunTable, colors: dict[int, str], has_virtual_best: bool) -> dict[str, Any]:
    return {
        "images": [
            plots.plot_cactus(size, runs, colors, has_virtual_best)
            for size in (plots.WIDE_SIZE, plots.NARROW_SIZE)
        ],
        "legend": [(runs.solvers[i], color) for i, color in colors.items() if color != plots.GRAY],
        "gray_count": list(colors.values()).count(plots.GRAY),
        "has_virtual_best": has_virtual_best,
    }


def create_scatter_plots(runs: RunTable, pairs: Sequence[tuple[int, int]]) -> list[ScatterPlot]:
    return [
        ScatterPlot(
            runs.solvers[baseline],
            runs.solvers[solver],
            compare_pair(runs, solver, baseline),
            plots.plot_scatter(plots.SQUARE_SIZE, runs, baseline, solver),
        )
        for baseline, solver in pairs
    ]


def _summarize_virtual_best(runs: RunTable) -> SolverSummary:
    low, high = runs.min_losses.min(axis=1), runs.max_losses.min(axis=1)
    return _summarize_losses("virtual best", low, high, runs.is_solved.any(axis=1))


def _summarize_losses(
    name: str, low: np.ndarray, high: np.ndarray, is_solved: np.ndarray
) -> SolverSummary:
    median = float(np.median(high[is_solved])) if is_solved.any() else math.nan
    censored_count = int((~is_solved & (low < high)).sum())
    mean_loss = float(low.mean()), float(high.mean())
    return SolverSummary(name, int(is_solved.sum()), censored_count, mean_loss, median)
