"""Plots of an evaluation. Each function draws on `ax`, or on a new figure, and returns it."""

from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hh_core.text import escape_control_characters
from sk_hh.selection.results import (
    METHODS,
    PARALLEL,
    SCHEDULE,
    SELECTOR,
    SINGLE_BEST,
    VIRTUAL_BEST,
    Evaluation,
)

STYLES: dict[str, dict[str, Any]] = {
    VIRTUAL_BEST: {"color": "black", "linestyle": ":"},
    PARALLEL: {"color": "tab:green"},
    SCHEDULE: {"color": "tab:orange"},
    SELECTOR: {"color": "tab:blue"},
    SINGLE_BEST: {"color": "black", "linestyle": "--"},
}
MARKERS = "os^Dv<>PX"
MAX_DECADES = 6  # below the cutoff; shorter runtimes are clipped
MAX_LABEL_LENGTH = 32


def plot_cactus(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot, for each method, the number of instances that it solves within each cost.

    Parameters
    ----------
    evaluation : Evaluation
        An instance whose cost depends on a capped run is not drawn.
    ax : Axes, default=None
        None is a new figure.
    """
    ax, scenario = ax or _create_axes(), evaluation.scenario
    costs, min_cost = evaluation.costs, _get_min_cost(evaluation)
    heuristics = [name for name in costs if name not in METHODS]
    for name in [*heuristics, *(method for method in STYLES if method in costs)]:
        values = costs[name][costs[name] < (scenario.cutoff or np.inf)]
        values = values.clip(lower=min_cost).sort_values(ascending=not scenario.maximize).to_numpy()
        style = STYLES.get(name, {"color": "0.75", "linewidth": 0.8})
        label = name if name in STYLES else "each heuristic" if name == heuristics[0] else None
        ax.plot(np.arange(1, len(values) + 1), values, drawstyle="steps-pre", label=label, **style)
    if scenario.cutoff:
        ax.set(yscale="log", xlabel=f"instances solved, of {len(costs)}")
    else:
        ax.set_xlabel(f"instances with at least as good a result, of {len(costs)}")
    if evaluation.bounds is not None:
        ax.set_title("Capped runs may have solved more", fontsize="medium")
    ax.set_ylabel(_format_label(scenario.unit))
    ax.legend(frameon=False)
    return ax


def plot_scatter(evaluation: Evaluation, method: str = SELECTOR, ax: Axes | None = None) -> Axes:
    """Plot each instance's cost under `method` against its cost under the single best.

    Timeouts lie on the cutoff's lines. A cost that depends on a capped run is not drawn.

    Parameters
    ----------
    evaluation : Evaluation
    method : str, default="selector"
        A column of the evaluation's costs.
    ax : Axes, default=None
        None is a new figure.
    """
    ax, scenario = ax or _create_axes(), evaluation.scenario
    # The axes show qualities in their own unit, not as gaps.
    losses = replace(evaluation, relative_gap=False).losses[[SINGLE_BEST, method]]
    plotted = (
        -losses if scenario.maximize else losses.clip(_get_min_cost(evaluation), scenario.cutoff)
    )
    gains = losses.iloc[:, 0] - losses.iloc[:, 1]
    groups = {"better": "tab:blue", "same": "0.6", "worse": "tab:red"}
    for (name, color), sign in zip(groups.items(), (1, 0, -1), strict=True):
        x, y = plotted[np.sign(gains) == sign].to_numpy().T
        ax.scatter(x, y, s=14, color=color, alpha=0.6, linewidths=0, label=f"{name} ({len(x)})")
    limits = [plotted.min(axis=None), plotted.max(axis=None)]
    ax.plot(limits, limits, color="black", linewidth=0.6)
    if scenario.cutoff:
        ax.set(xscale="log", yscale="log")
        for draw_line in (ax.axhline, ax.axvline):
            draw_line(scenario.cutoff, color="0.5", linewidth=0.6, linestyle="--")
    unit = _format_label(scenario.unit)
    ax.set(xlabel=f"{SINGLE_BEST} ({unit})", ylabel=f"{_format_label(method)} ({unit})")
    _add_side_legend(ax, None)
    return ax


def plot_instance_space(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot the instances, marked by the heuristic chosen for each.

    The axes are the first two principal components of the features' ranks.

    Parameters
    ----------
    evaluation : Evaluation
    ax : Axes, default=None
        None is a new figure.
    """
    ax = ax or _create_axes()
    ranks = pd.DataFrame(evaluation.scenario.features).rank(pct=True, na_option="top").to_numpy()
    vectors, singular_values, _ = np.linalg.svd(ranks - ranks.mean(axis=0), full_matrices=False)
    points = np.pad(vectors * singular_values, ((0, 0), (0, 1)))[:, :2]
    variance_ratios = np.append(singular_values**2 / (singular_values @ singular_values or 1), 0)

    counts = evaluation.choices.value_counts()
    most_chosen = counts.index[: len(MARKERS)]
    for name, marker in zip(most_chosen, MARKERS, strict=False):
        x, y = points[(evaluation.choices == name).to_numpy()].T
        label = f"{_format_label(name)} ({len(x)})"
        ax.scatter(x, y, s=16, marker=marker, alpha=0.75, linewidths=0, label=label)
    if len(counts) > len(most_chosen):
        x, y = points[~evaluation.choices.isin(most_chosen).to_numpy()].T
        ax.scatter(x, y, s=16, marker=".", color="black", label=f"others ({len(x)})")
    ax.set(
        xlabel=f"first component of the features ({variance_ratios[0]:.0%} of the variance)",
        ylabel=f"second component ({variance_ratios[1]:.0%})",
    )
    _add_side_legend(ax, "chosen heuristic")
    return ax


def _create_axes() -> Axes:
    return plt.subplots(figsize=(7.5, 4.5), layout="constrained")[1]


def _add_side_legend(ax: Axes, title: str | None) -> None:
    ax.legend(title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")


def _get_min_cost(evaluation: Evaluation) -> float:
    """Return the lower limit of the plotted costs, since a logarithmic axis has no zero."""
    cutoff, costs = evaluation.scenario.cutoff, evaluation.costs.to_numpy()
    if cutoff is None:
        return -np.inf
    return max(cutoff * 10.0**-MAX_DECADES, costs[costs > 0].min(initial=cutoff))


def _format_label(name: object) -> str:
    """Shorten and escape `name`: matplotlib typesets $...$ and hides labels that start with _."""
    text = escape_control_characters(name)
    text = text if len(text) <= MAX_LABEL_LENGTH else f"{text[:20]}…{text[-11:]}"
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")
