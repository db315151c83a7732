"""The output of `evaluate`, `train` and `recommend`, as text or as JSON."""

import math
from collections import Counter
from collections.abc import Container
from itertools import chain
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from matplotlib.figure import Figure

import sk_hh
from hh_core.io.atomic import open_atomic
from sk_hh._text import format_names, format_number
from sk_hh.cli.printing import print_json, print_line, print_rows, print_table
lazy from sk_hh.readers.layout import NamedMatrix
lazy from sk_hh.selection.planning import Planner
lazy from sk_hh.selection.schedules import Schedule

METHOD_DESCRIPTIONS = {
    "single best": "the one heuristic that did best on the training instances",
    "selector": "the one heuristic chosen for each instance",
    "schedule": "several heuristics in turn, chosen for each instance",
    "parallel": "a schedule on each core",
    "virtual best": "the best heuristic on each instance, known only with hindsight",
}
#: The text after the percentage of each kind of run, other than failures.
RUN_DESCRIPTIONS = {
    "capped": "capped, whose times are only lower bounds",
    "unexecuted": "never executed, which are imputed for training",
    "missing": "missing, which count as failures",
}


def print_legend(methods: Container[str]) -> None:
    for name, description in METHOD_DESCRIPTIONS.items():
        if name in methods:
            print_line(f"{name}: {description}")


def print_evaluation(scenario: sk_hh.Scenario, result: sk_hh.Evaluation, as_json: bool) -> None:
    summary, tests, friedman = result.summary(), None, None
    if result.bounds is None:
        tests = result.compare()
        friedman = sk_hh.aligned_friedman(result.losses[tests.index])
    if as_json:
        print_json(
            {
                **_summarize_scenario(scenario),
                "tested_instances": len(result.costs),
                "feature_costs_charged": scenario.feature_costs is not None,
                "presolves": result.presolves,
                "dropped_steps": result.dropped_steps,
                "methods": _to_json_rows(summary),
                "friedman": friedman and {"statistic": friedman.statistic, "p": friedman.pvalue},
                "against_selector": None if tests is None else _to_json_rows(tests),
                "beats_single_best": result.beats_single_best(),
                "verdict": result.verdict(),
            }
        )
        return
    _print_scenario(scenario)
    if scenario.feature_costs is not None:
        presolving_count, fold_count = sum(map(bool, result.presolves)), len(result.presolves)
        print_line("The selector and its schedule pay for computing the features.")
        print_line(f"Presolvers were learned in {presolving_count} of {fold_count} folds.")
    for step, count in Counter(chain(*result.dropped_steps)).most_common():
        print_line(f"The feature step {step!r} was dropped in {count} of them.")
    print_table(summary.dropna(axis="columns", how="all") if tests is None else summary)
    print_legend(summary.index)
    if tests is not None and friedman is not None:
        print_line("")
        print_line(
            f"Against the selector (aligned Friedman test of all: p = {friedman.pvalue:.2g})"
        )
        print_table(tests)
    for line in result.verdict().split("\n"):
        print_line(line)


def save_plots(result: sk_hh.Evaluation, output_directory: Path) -> None:
    for name in ("cactus", "scatter", "instance_space"):
        figure = Figure(figsize=(7.5, 4.5), layout="constrained")
        getattr(sk_hh, f"plot_{name}")(result, ax=figure.subplots())
        with open_atomic(output_directory / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=110)


def print_training(
    scenario: sk_hh.Scenario,
    selector: sk_hh.HeuristicSelector,
    dropped_steps: list[str],
    path: Path,
    as_json: bool,
) -> None:
    if as_json:
        print_json(
            {
                **_summarize_scenario(scenario),
                "single_best": selector.single_best_,
                "presolve": selector.presolve_,
                "dropped_steps": dropped_steps,
                "model": str(path),
            }
        )
        return
    _print_scenario(scenario)
    if dropped_steps:
        print_line(f"Feature steps dropped for their cost: {format_names(dropped_steps, 20)}.")
    _print_presolve(selector.presolve_, selector.unit)
    print_line(f"The single best is {selector.single_best_}. Saved {path}.")


def print_recommendations(
    planner: Planner,
    features: NamedMatrix,
    budget: float | None,
    neighbor_count: int,
    as_json: bool,
) -> None:
    neighbors, choices, suitable, schedules = planner.recommend(features.values, budget)
    columns: dict[str, Any] = {"instance": features.instances, "choice": choices}
    # For each instance, the name, weight and costs of each of its nearest training instances.
    explanations = [
        [
            (planner.instances[row], weight, planner.costs[row].tolist())
            for row, weight in zip(rows, weights.tolist(), strict=True)
        ]
        for rows, weights in (neighbors.iter_nearest(neighbor_count) if neighbor_count else ())
    ]
    if as_json:
        columns["suitable"] = suitable
        if planner.cutoff is not None:
            columns["schedule"] = schedules
        if planner.presolve:
            columns["presolve"] = [planner.presolve] * len(choices)
        if explanations:
            columns["neighbors"] = [
                [_to_json_neighbor(*row, planner.heuristics) for row in rows]
                for rows in explanations
            ]
        records = zip(*columns.values(), strict=True)
        print_json([dict(zip(columns, record, strict=True)) for record in records])
        return

    columns["suitable"] = [", ".join(map(str, names)) for names in suitable]
    if planner.cutoff is not None:
        columns[f"schedule ({planner.unit})"] = list(map(_format_schedule, schedules))
    _print_presolve(planner.presolve, planner.unit)
    print_rows(list(columns), list(zip(*columns.values(), strict=True)))
    for instance, rows in zip(features.instances, explanations, strict=False):
        print_line(f"Neighbours of {instance} (inf is a timeout, - a run without a cost)")
        header = ["neighbor", "weight", *planner.heuristics]
        print_rows(header, [(name, weight, *costs) for name, weight, costs in rows])


def _print_presolve(presolve: Schedule, unit: str) -> None:
    if presolve:
        runs = _format_schedule(presolve)
        print_line(f"Before computing the features, run in turn: {runs} ({unit}).")


def _format_schedule(schedule: Schedule) -> str:
    return ", ".join(f"{name} {format_number(time)}" for name, time in schedule)


def _to_json_neighbor(
    name: Any, weight: float, costs: list[float], heuristics: list[Any]
) -> dict[str, Any]:
    return {"instance": name, "weight": weight, "costs": dict(zip(heuristics, costs, strict=True))}


def _to_json_rows(table: pd.DataFrame) -> dict[str, dict[str, float]]:
    return table.rename(columns=lambda name: name.lower().replace(" ", "_")).to_dict("index")


def _summarize_scenario(scenario: sk_hh.Scenario) -> dict[str, Any]:
    return {
        "instances": len(scenario.features),
        "features": scenario.features.shape[1],
        "heuristics": scenario.costs.columns.tolist(),
        "cutoff": scenario.cutoff,
        "maximize": scenario.maximize,
        "unit": scenario.unit,
        "left_out": scenario.left_out,
        "failure_words": scenario.failure_words,
        "shares": _compute_run_fractions(scenario),
    }


def _compute_run_fractions(scenario: sk_hh.Scenario) -> dict[str, float]:
    costs = scenario.costs
    bounds = costs * math.nan if scenario.lower_bounds is None else scenario.lower_bounds
    masks = {
        "failed": costs.abs() >= (scenario.cutoff or math.inf),
        "capped": bounds > 0,
        "unexecuted": bounds == 0,
        "missing": costs.isna() & bounds.isna(),
    }
    return {name: float(mask.mean(axis=None)) for name, mask in masks.items()}


def _print_scenario(scenario: sk_hh.Scenario) -> None:
    if scenario.cutoff is not None:
        objective = f"cutoff {format_number(scenario.cutoff)} {scenario.unit}"
    elif scenario.maximize:
        objective = f"maximising {scenario.unit}"
    else:
        objective = f"minimising {scenario.unit} (for runtimes, --cutoff gives PAR10 and schedules)"
    sizes = *scenario.features.shape, scenario.costs.shape[1]
    print_line("{} instances, {} features, {} heuristics; {}.".format(*sizes, objective))
    lists = {
        "Heuristics": scenario.costs,
        "Features": scenario.features,
        "Left out": scenario.left_out,
    }
    print_line(
        " ".join(f"{k}: {format_names(names, 10)}." for k, names in lists.items() if len(names))
    )
    fractions = _compute_run_fractions(scenario)
    parts = [
        f"{fractions['failed']:.1%} {'timeouts or failures' if scenario.cutoff else 'failures'}"
    ]
    parts += [f"{fractions[k]:.1%} {text}" for k, text in RUN_DESCRIPTIONS.items() if fractions[k]]
    print_line(f"Runs: {'; '.join(parts)}.")
    if words := [f"{word!r} ({count})" for word, count in scenario.failure_words.items()]:
        suffix = f" and {len(words) - 20} more" if len(words) > 20 else ""
        print_line(f"Words read as failures: {', '.join(words[:20])}{suffix}.")
