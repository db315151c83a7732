"""Plots of a run. Each takes a result, an algorithm or a mating, and returns its axes."""

from typing import Any

import matplotlib.pyplot as plt
import moocore
import numpy as np
from matplotlib.axes import Axes
from pymoo.core.problem import Problem

from pymoo_hh.quality import reference_front

CHECKPOINT_COUNT = 60  # at which the front of a run is measured
MAX_REFERENCE_POINTS = 2000
LABELED_CURVE = "convergence"  # the group id of the curves that belong in the legend


def plot_transitions(run: Any, ax: Axes | None = None) -> Axes:
    """The transition matrix, with each probability in percent.

    For :class:`MarkovSearch` it also shows how moves start, and where they end.

    Parameters
    ----------
    run : Result, algorithm or mating
        The run to plot.
    ax : Axes, optional
        Where to draw. By default a new figure.
    """
    reporter, ax = _get_reporter(run), _get_axes(ax)
    if (table := getattr(reporter, "transitions", None)) is not None:
        matrix, rows, columns = table.to_numpy(), list(table.index), list(table.columns)
    else:
        matrix, rows, columns = (
            reporter.transition_matrix,
            reporter.operator_names,
            reporter.operator_names,
        )
    ax.imshow(matrix, cmap="Blues", vmin=0)
    for (row, column), probability in np.ndenumerate(matrix):
        color = "white" if probability > 0.6 * matrix.max() else "black"
        color = color if probability >= 0.005 else "lightgrey"
        ax.text(column, row, f"{100 * probability:.0f}", ha="center", va="center", color=color)
    ax.set_xticks(
        range(len(columns)),
        columns,
        rotation=45,
        ha="right",
        rotation_mode="anchor",
        parse_math=False,
    )
    ax.set_yticks(range(len(rows)), rows, parse_math=False)
    ax.set(xlabel="next operator", ylabel="previous operator", title="Transitions (%)")
    return ax


def plot_operator_use(run: Any, ax: Axes | None = None) -> Axes:
    """Each operator's fraction of the children, in up to 25 equal intervals of the run.

    Parameters
    ----------
    run : Result, algorithm or mating
        The run to plot. For :class:`MarkovSearch`, each call of a heuristic counts as a child.
    ax : Axes, optional
        Where to draw. By default a new figure.
    """
    reporter, ax = _get_reporter(run), _get_axes(ax)
    trace, names = reporter.trace.query("children > 0"), reporter.operator_names
    if trace.empty:
        raise ValueError("no episode has finished yet")
    edges = np.histogram_bin_edges(trace["n_evals"], np.clip(len(trace) // 20, 1, 25))
    counts, *_ = np.histogram2d(
        trace["operator"].cat.codes,
        trace["n_evals"],
        [np.arange(len(names) + 1), edges],
        weights=trace["children"],
    )
    fractions = counts / np.maximum(counts.sum(axis=0), 1)
    tops = fractions.cumsum(axis=0)
    colors = plt.get_cmap("tab10" if len(names) <= 10 else "tab20")
    bands = []
    for index, name in enumerate(names):
        bottom, color = tops[index] - fractions[index], colors(index % colors.N)
        bands += [
            ax.stairs(tops[index], edges, baseline=bottom, fill=True, label=name, color=color)
        ]
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1), title="Operator use")
    ax.set(xlabel="evaluations", ylabel="fraction of children")
    _add_legend(ax, bands, loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)
    return ax


def plot_convergence(
    run: Any,
    reference: Problem | np.ndarray | None = None,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """IGD+ of all feasible points so far against evaluations; with one objective, the best value.

    Parameters
    ----------
    run : Result, algorithm or mating
        The run to plot.
    reference : Problem or ndarray, optional
        The true front, as for :func:`indicators`. By default the run's own final front.
    ax : Axes, optional
        Where to draw. By default a new figure.
    label : str, optional
        A name for the curve, to draw several runs on the same axes.
    """
    optima, ax = _collect_optima(_get_reporter(run)), _get_axes(ax)
    counts = np.array(list(optima))
    if optima[counts[-1]].shape[1] == 1:
        values = [F.min() for F in optima.values()]
        (line,) = ax.step(counts, values, where="post", label=label)
        ax.set(ylabel="best value", yscale="log" if values[-1] > 0 else "linear")
    else:
        final = np.vstack(list(optima.values()))
        front = moocore.filter_dominated(final) if reference is None else reference
        front = reference_front(front) if isinstance(front, Problem) else front
        front = front[:: len(front) // MAX_REFERENCE_POINTS + 1]
        nearest = np.minimum.accumulate(
            [_compute_igd_plus_terms(F, front) for F in optima.values()]
        )
        distances = nearest.mean(axis=1)
        (line,) = ax.plot(counts[distances > 0], distances[distances > 0], label=label)
        ax.set(ylabel="IGD+ to the final front" if reference is None else "IGD+", yscale="log")
    ax.set(xlabel="evaluations", title="Convergence")
    if label is not None:
        line.set_gid(LABELED_CURVE)
        labeled = ax.get_legend_handles_labels()[0]
        curves = [each for each in ax.lines if each.get_gid() == LABELED_CURVE]
        _add_legend(ax, list(dict.fromkeys([*curves, *labeled])))
    return ax


def _add_legend(ax: Axes, artists: list[Any], **options: Any) -> None:
    """Show labels as plain text. By default a leading _ hides one, and $ starts a formula."""
    legend = ax.legend(artists, [""] * len(artists), frameon=False, **options)
    texts = legend.get_texts()[:: -1 if options.get("reverse") else 1]
    for text, artist in zip(texts, artists, strict=True):
        text.set(text=artist.get_label(), parse_math=False)


def _compute_igd_plus_terms(F: np.ndarray, front: np.ndarray) -> np.ndarray:
    """Return each reference point's distance from `F`. Unlike their mean, these accumulate."""
    squares = sum(
        np.maximum(values[:, None] - best, 0) ** 2
        for values, best in zip(F.T, front.T, strict=True)
    )
    return np.sqrt(np.min(squares, axis=0, initial=np.inf))


def _collect_optima(reporter: Any) -> dict[int, np.ndarray]:
    """Map evaluation counts to feasible objective vectors that include each new optimum."""
    if hasattr(type(reporter), "optima"):
        if optima := reporter.optima:
            return optima | {reporter.evaluator.n_eval: optima[max(optima)]}
    else:
        F, feasible = reporter.evaluated.get("F", "feas")
        rows = np.flatnonzero(feasible & np.isfinite(F).all(axis=1))
        if len(rows) and F.shape[1] == 1:
            running_min = np.minimum.accumulate(F[rows])
            return dict(zip(rows + 1, running_min[:, None], strict=True))
        if len(rows):
            counts = np.unique(np.linspace(rows[0] + 1, len(F), CHECKPOINT_COUNT, dtype=int))
            return dict(zip(counts, np.split(F[rows], rows.searchsorted(counts[:-1])), strict=True))
    raise ValueError("the run found no feasible point")


def _get_reporter(run: Any) -> Any:
    algorithm = getattr(run, "algorithm", run)
    reporter = getattr(algorithm, "mating", algorithm)
    if not hasattr(type(reporter), "transition_matrix"):
        raise TypeError(
            f"expected a run of MCHH, MarkovSearch or MarkovMating, not {type(algorithm).__name__}"
        )
    return reporter


def _get_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax
