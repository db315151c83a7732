"""The content of the sections on a tuning, from the summary that `Tuner.fit` stores."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hh_core.execution.runs import FAULTS, RunStatus
from sk_hh.readers.scenario import Scenario
from sk_hh.reporting import plots
from sk_hh.reporting.failures import Failure, group_failures
from sk_hh.reporting.runs import RunTable
from sk_hh.reporting.solvers import create_cactus, create_scatter_plots, summarize_solvers

MAX_EFFECT_PLOTS = 12
#: An unchanged parameter is plotted if its effect is at least this fraction of the largest.
MIN_PLOTTED_FRACTION = 0.05
#: A numeric parameter with more levels gets a curve. Other parameters get at most this many bars.
MAX_BAR_COUNT = 8
#: The scale of the effects ends at this factor, so that a crashing value does not flatten the rest.
MAX_EFFECT_FACTOR = 100.0

type Parameters = Mapping[str, Any]


class ValidationSummary(NamedTuple):
    speedup: float
    low: float
    high: float
    instance_count: int
    wrong_count: int

    @property
    def is_better(self) -> bool:
        return self.low > 1 and not self.wrong_count


class Effect(NamedTuple):
    """The model's speedup for each value of a parameter, relative to its default."""

    name: str
    values: list[Any]
    speedups: np.ndarray

    @property
    def log_range(self) -> float:
        return float(np.ptp(np.log(self.speedups)))

    @property
    def best_value(self) -> Any:
        return self.values[self.speedups.argmax()]


def describe_tuning(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the variables of the template `tuning.html`."""
    defaults, best = summary["defaults"], summary["best_params"]
    validation, portfolio = map(
        _parse_validation, (summary["validation"], summary["portfolio_validation"])
    )
    changed = list(dict.fromkeys([*summary["importances"], *_list_differences(defaults, best)]))
    configurations = summary["configurations"]
    varied = [
        name for item in configurations.values() for name in _list_differences(defaults, item)
    ]
    effects = [
        Effect(name, effect["values"], np.array(effect["speedups"], float).clip(1e-9, 1e9))
        for name, effect in summary["effects"].items()
    ]
    effects.sort(key=lambda item: (item.name not in changed, -item.log_range))
    threshold = MIN_PLOTTED_FRACTION * max(item.log_range for item in effects)
    plotted = [item for item in effects if item.name in changed or item.log_range >= threshold]
    failures = (
        Failure(
            summary["name"],
            run["instance"],
            run["status"],
            run["message"] or "",
            _select_changes(defaults, run["parameters"]),
        )
        for run in summary["runs"]
        if run["status"] in FAULTS
    )
    return {
        "summary": summary,
        "is_quality": summary["unit"] == "quality",
        "run_count": sum(summary["status_counts"].values()),
        "validation": validation,
        "portfolio_validation": portfolio,
        "changed": changed,
        "portfolio_parameters": list(dict.fromkeys(varied)),
        "held_out": _describe_held_out_runs(summary),
        "trajectory": _plot_trajectory(summary, portfolio or validation),
        "effects": effects,
        "effect_plots": _plot_effects(plotted[:MAX_EFFECT_PLOTS], defaults, best),
        "failure_groups": group_failures(failures),
    }


def _parse_validation(fields: dict[str, Any] | None) -> ValidationSummary | None:
    if fields is None:
        return None
    low, high = fields["confidence_interval"]
    return ValidationSummary(
        fields["speedup"], low, high, fields["instance_count"], fields["wrong_count"]
    )


def _list_differences(defaults: Parameters, parameters: Parameters) -> list[str]:
    """List the parameters that have different values, or are active on only one side."""
    return [
        name
        for name in {**defaults, **parameters}
        if name not in defaults or name not in parameters or defaults[name] != parameters[name]
    ]


def _select_changes(defaults: Parameters, parameters: Parameters) -> dict[str, Any]:
    names = _list_differences(defaults, parameters)
    return {name: parameters[name] for name in names if name in parameters}


def _describe_held_out_runs(summary: dict[str, Any]) -> dict[str, Any] | None:
    """Compare the defaults with each configuration that ran on the held-out instances.

    Besides the answer, these are a rejected winner, a portfolio's members, and the winners from
    before the tuning was resumed.
    """
    defaults, is_quality = summary["defaults"], summary["unit"] == "quality"
    named = [("defaults", defaults), ("tuned", summary["best_params"])]
    named += summary["configurations"].items()
    held_out = [run for run in summary["runs"] if run["phase"] == "validation"]
    for run in reversed(held_out):
        if all(run["parameters"] != parameters for _, parameters in named):
            number = len(named) - len(summary["configurations"]) - 1
            named.append((f"candidate {number}", run["parameters"]))
    # By index in `named`, since a user's solver may be called "tuned".
    columns: dict[int, dict[str, tuple[float, float, str]]] = {0: {}}
    for run in held_out:
        index = [parameters for _, parameters in named].index(run["parameters"])
        cost, bound = math.inf, math.nan
        if run["status"] == RunStatus.OK:
            cost = run["quality" if is_quality else "elapsed"]
        elif run["status"] == RunStatus.CAPPED:
            cost, bound = math.nan, run["elapsed"]
        row = json.dumps([run["instance"], run["seed"]])
        columns.setdefault(index, {})[row] = cost, bound, run["status"]
    if len(columns) < 2:
        return None
    indices = sorted(columns)[: len(plots.COLORS)]
    rows = list(dict.fromkeys(row for index in indices for row in columns[index]))
    cells = [[columns[i].get(row, (math.nan, 0, "")) for i in indices] for row in rows]
    costs, bounds, statuses = map(pd.DataFrame, np.array(cells, object).transpose(2, 0, 1))
    scenario = Scenario(
        costs[[]],
        costs.astype(float),
        None if is_quality else summary["cutoff"],
        summary["maximize"],
        unit=summary["unit"],
        lower_bounds=bounds.astype(float),
    )
    runs = RunTable.from_scenario(scenario, statuses)
    runs.solvers[:] = [named[index][0] for index in indices]
    colors = dict(enumerate((plots.ORANGE, plots.BLUE, *plots.COLORS[2:])[: len(indices)]))
    return {
        "runs": runs,
        "summaries": summarize_solvers(runs),
        "changes": [_select_changes(defaults, named[index][1]) for index in indices],
        "hidden_count": len(columns) - len(indices),
        "has_candidates": indices[-1] >= 2 + len(summary["configurations"]),
        "cactus": create_cactus(runs, colors, False),
        "scatter_plots": create_scatter_plots(runs, [(0, index) for index in list(colors)[1:]]),
    }


def _plot_trajectory(summary: dict[str, Any], validation: ValidationSummary | None) -> list[str]:
    points = np.array(summary["trajectory"], float).reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1) & (points[:, 1] > 0)]
    interval = None
    if validation and validation.instance_count:
        interval = validation.low, validation.speedup, validation.high
    return [
        plots.plot_trajectory(size, points, summary["consumed"], interval)
        for size in ((plots.WIDE_SIZE[0], 2.8), plots.NARROW_SIZE)
        if len(points)
    ]


def _plot_effects(
    effects: list[Effect], defaults: Parameters, best: Parameters
) -> list[dict[str, Any]]:
    """Return a curve or bars for each effect, all on one scale."""
    speedups = np.concatenate([[1.0], *(effect.speedups for effect in effects)])
    low, high = np.clip([speedups.min(), speedups.max()], 1 / MAX_EFFECT_FACTOR, MAX_EFFECT_FACTOR)
    panels = []
    for name, values, speedups in effects:
        # An inactive parameter is not among the defaults, but its default has no effect.
        default = values.index(defaults[name]) if name in defaults else abs(speedups - 1).argmin()
        tuned = values.index(best[name]) if name in best else default
        markers = {plots.BLACK: default} | ({} if tuned == default else {plots.ORANGE: tuned})
        panel: dict[str, Any] = {"name": name, "image": None, "bars": []}
        if len(values) > MAX_BAR_COUNT and all(type(item) in (int, float) for item in values):
            order = np.argsort(values)
            markers = {color: order.tolist().index(level) for color, level in markers.items()}
            curve = np.array(values, float)[order], speedups[order].clip(low, high)
            panel["image"] = plots.plot_effect(plots.SMALL_SIZE, *curve, markers, (low, high))
        else:
            ranked = dict.fromkeys([default, tuned, *np.argsort(-speedups, kind="stable")])
            widths = np.log(speedups.clip(low, high)) / (math.log(max(high, 1 / low)) or 1)
            roles = {tuned: "tuned", default: "default"}
            panel["bars"] = [
                (values[level], speedups[level], widths[level], roles.get(level, ""))
                for level in sorted(list(ranked)[:MAX_BAR_COUNT])
            ]
            panel["hidden_count"] = len(values) - len(panel["bars"])
        panels.append(panel)
    return panels
