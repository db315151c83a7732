"""Plots as data URIs of SVG images.

They hold only numbers: the page sets names, axis labels and legends around them as HTML text.
"""

import base64
import io
import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from sk_hh.reporting.runs import UNEXECUTED, RunTable

BLUE, ORANGE, GRAY, BLACK = "#0072b2", "#d55e00", "#b4bac2", "#1c2128"
#: Okabe and Ito's palette for colour-blind readers, with two of Tol's colours.
COLORS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
MAX_DECADES = 6  # below the largest value of a logarithmic axis; smaller values are clipped
MAX_CURVE_POINTS = 250
MAX_VECTOR_POINTS = 300  # a scatter plot with more has its points rasterised
#: In inches, for wide and for narrow screens.
WIDE_SIZE, NARROW_SIZE, SQUARE_SIZE, SMALL_SIZE = (7, 3.8), (3.5, 3), (3, 2.9), (3, 1.7)
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",  # makes the output reproducible
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#6a737d",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff2",
    "xtick.minor.size": 0,
    "ytick.minor.size": 0,
}


def _render_svg[**P](
    draw: Callable[Concatenate[Axes, P], None],
) -> Callable[Concatenate[tuple[float, float], P], str]:
    """Turn a function that draws on axes into one that takes a size and returns a data URI."""

    @wraps(draw)
    def render(size: tuple[float, float], /, *args: P.args, **kwargs: P.kwargs) -> str:
        with matplotlib.style.context(["default", _STYLE]):
            figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *args, **kwargs)
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(buffer, format="svg", dpi=130, metadata=metadata)
        return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"

    return render


@_render_svg
def plot_cactus(ax: Axes, runs: RunTable, colors: dict[int, str], has_virtual_best: bool) -> None:
    """Plot the sorted runtimes, or relative gaps, of the solvers in `colors`."""
    cutoff, values = runs.measure.cutoff, np.where(runs.is_solved, runs.max_losses, np.nan)
    if cutoff is None:
        _set_gap_scale(ax, values[runs.is_solved])
    else:
        floor = _get_min_runtime(runs)
        values = values.clip(floor)
        ax.set_ylim(floor / 1.3, cutoff * 1.3)
        _set_log_scale(ax, ax.yaxis)
        ax.axhline(cutoff, color=BLACK, linewidth=0.7, linestyle="--")
    for solver, color in reversed(colors.items()):
        style = {"linewidth": 0.8, "zorder": 1.5} if color == GRAY else {"linewidth": 1.6}
        _draw_sorted_curve(ax, values[:, solver], color=color, **style)
    if has_virtual_best:
        _draw_sorted_curve(ax, np.fmin.reduce(values, axis=1), color=BLACK, linestyle=":")
    ax.set_xlim(0, len(values) * 1.02)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


@_render_svg
def plot_scatter(ax: Axes, runs: RunTable, baseline: int, solver: int) -> None:
    """Plot the solver's runtime against the baseline's, or the difference of their gaps."""
    pair, cutoff = [baseline, solver], runs.measure.cutoff
    if cutoff is None:
        is_drawn = runs.is_solved[:, pair].all(axis=1)
        x, y = runs.costs[:, baseline], runs.max_losses[:, solver] - runs.max_losses[:, baseline]
        ax.axhline(0, color=BLACK, linewidth=0.7)
        ax.yaxis.set_major_formatter(_format_percent_tick)
        limit = 1.1 * abs(y[is_drawn]).max(initial=0) or 0.01
        ax.set_ylim(-limit, limit)
        _set_value_scale(ax, x[is_drawn])
    else:
        is_drawn, floor = (runs.statuses[:, pair] != UNEXECUTED).all(axis=1), _get_min_runtime(runs)
        x, y = runs.min_losses[:, pair].clip(floor, cutoff).T
        margin = (cutoff / floor) ** 0.04
        ax.set(xlim=(floor / margin, cutoff * margin), ylim=(floor / margin, cutoff * margin))
        _set_log_scale(ax, ax.xaxis)
        _set_log_scale(ax, ax.yaxis)
        ax.plot([floor, cutoff], [floor, cutoff], color=BLACK, linewidth=0.7)
        ax.plot([floor, cutoff, cutoff], [cutoff, cutoff, floor], "--", color=BLACK, linewidth=0.7)
    (baseline_low, baseline_high), (low, high) = map(runs.get_outcome_bounds, pair)
    outcomes = np.select([high < baseline_low, baseline_high < low], [BLUE, ORANGE], "#6a737d")
    is_capped, is_dense = runs.is_censored[:, pair].any(axis=1), is_drawn.sum() > MAX_VECTOR_POINTS
    style = {"markersize": 4.5, "alpha": 0.7}
    if is_dense:  # without antialiasing, the raster image compresses better
        style = {"markersize": 2.2, "alpha": 0.5, "antialiased": False}
    for color in np.unique(outcomes):
        for is_hollow in (False, True):
            mask = is_drawn & (outcomes == color) & (is_capped == is_hollow)
            fill = {"markerfacecolor": "none"} if is_hollow else {"markeredgewidth": 0}
            ax.plot(x[mask], y[mask], "o", color=color, rasterized=is_dense, **style | fill)


@_render_svg
def plot_trajectory(
    ax: Axes, trajectory: np.ndarray, consumed: float, interval: Sequence[float] | None
) -> None:
    """`interval` is the validation's lower bound, estimate and upper bound."""
    ax.axhline(1, color=BLACK, linewidth=0.7)
    ax.plot(*trajectory.T, drawstyle="steps-post", color=BLUE, marker=".", markevery=[-1])
    values = [1, *trajectory[:, 1]]
    if interval:
        values += [value for value in interval if 0 < value < math.inf]
        bounds = np.clip(interval[::2], min(values) / 2, max(values) * 2)
        ax.plot([consumed] * 2, bounds, color=ORANGE, linewidth=2)
        ax.plot(consumed, interval[1], "o", color=ORANGE)
    ax.set_xlim(0, 1.03 * max(consumed, trajectory[:, 0].max()) or 1)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(_format_tick)
    _set_speedup_scale(ax, min(values), max(values))


@_render_svg
def plot_effect(
    ax: Axes,
    values: np.ndarray,
    speedups: np.ndarray,
    markers: dict[str, int],
    limits: tuple[float, float],
) -> None:
    """Plot a numeric parameter's effect. `markers` maps a colour to the level that it marks."""
    ax.axhline(1, color=BLACK, linewidth=0.7)
    ax.plot(values, speedups, color=BLUE)
    for color, level in markers.items():
        ax.plot(values[level], speedups[level], "o", color=color)
    _set_value_scale(ax, values)
    _set_speedup_scale(ax, *limits)


def _draw_sorted_curve(ax: Axes, values: np.ndarray, **style: Any) -> None:
    values = np.sort(values[~np.isnan(values)])
    if count := len(values):
        # Evenly spaced along both axes, so that a steep tail keeps its shape.
        levels = np.geomspace(values[values > 0].min(initial=1), values[-1] or 1, MAX_CURVE_POINTS)
        kept = np.r_[np.linspace(0, count - 1, MAX_CURVE_POINTS), values.searchsorted(levels)]
        indices = np.unique(kept.astype(int).clip(max=count - 1))
        x, y = np.r_[0, indices + 1], np.r_[values[0], values[indices]]
        drawstyle = "steps-pre" if count <= MAX_CURVE_POINTS else "default"
        ax.plot(x, y, drawstyle=drawstyle, marker=".", markevery=[-1], **style)


def _get_min_runtime(runs: RunTable) -> float:
    cutoff, losses = runs.measure.cutoff or math.inf, runs.min_losses
    return max(cutoff * 10.0**-MAX_DECADES, losses[losses > 0].min(initial=cutoff / 3))


def _set_log_scale(ax: Axes, axis: Axis) -> None:
    ax.set(**{"xscale" if axis is ax.xaxis else "yscale": "log"})
    low, high = axis.get_view_interval()
    subs = [1] if high > 150 * low else [1, 3] if high > 15 * low else [1, 2, 5]
    axis.set_major_locator(LogLocator(subs=subs, numticks=6 if ax.bbox.width < 400 else 9))
    axis.set_major_formatter(_format_tick)
    axis.set_minor_formatter(NullFormatter())


def _set_value_scale(ax: Axes, values: np.ndarray) -> None:
    """Use a logarithmic x axis for positive values that crowd at the low end of a linear one."""
    if len(values) and values.min() > 0 and np.median(values) < values.max() / 4 > 5 * values.min():
        margin = (values.max() / values.min()) ** 0.04
        ax.set_xlim(values.min() / margin, values.max() * margin)
        _set_log_scale(ax, ax.xaxis)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        ax.xaxis.set_major_formatter(_format_tick)


def _set_speedup_scale(ax: Axes, low: float, high: float) -> None:
    margin = max((high / low) ** 0.08, 1.001)
    ax.set_ylim(low / margin, high * margin)
    if high > 6 * low:
        _set_log_scale(ax, ax.yaxis)
    else:
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_formatter(_format_tick)


def _set_gap_scale(ax: Axes, gaps: np.ndarray) -> None:
    """Use a scale that is linear near 0, and logarithmic above if the gaps are skewed."""
    gaps = gaps[gaps > 0]
    top = gaps.max(initial=0) or 0.01
    if len(gaps) and top > 20 * np.median(gaps):
        threshold = 10 ** np.floor(np.log10(max(np.quantile(gaps, 0.2), top * 1e-5)))
        ax.set_yscale("symlog", linthresh=threshold)
        ax.set_ylim(-0.1 * threshold, 1.3 * top)
    else:
        ax.set_ylim(-0.03 * top, 1.05 * top)
    ax.yaxis.set_major_formatter(_format_percent_tick)


def _format_percent_tick(value: float, _: object) -> str:
    return f"{100 * value:.4g}%"


def _format_tick(value: float, _: object = None) -> str:
    for factor, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if factor <= abs(value) < 1000 * factor:
            return f"{value / factor:.6g}{prefix}"
    return f"{value:.6g}"
