"""Frugal labelling replayed on ASlib: the CPU time that it spends, and the gap that it loses."""

import math
from functools import partial

import numpy as np
import pandas as pd
import typer

from benchmarks.common import print_table
from benchmarks.sk_hh.selection_folds import (
    ScenarioNames,
    ShuffleSeeds,
    compute_gaps_closed,
    cross_validate_losses,
    load_scenarios,
    reshuffle_folds,
    simulate_schedules,
    tabulate_with_mean,
    to_schedules,
)
from hh_core.labelling.frugal import AdaptiveCapping
from sk_hh import HeuristicSelector


def replay_labelling(scenario, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """The costs and lower bounds that the policy learns, and the time of its runs, reruns too."""
    truth, cutoff = scenario.costs.to_dict("index"), scenario.cutoff
    policy, consumed = AdaptiveCapping(list(scenario.costs), cutoff, seed), 0.0
    costs, bounds = {name: {} for name in truth}, {name: {} for name in truth}
    for name in policy.shuffle_instances(truth):
        while run := policy.choose_run(name):
            solver, cap = run
            cost = truth[name][solver] if truth[name][solver] < cap else math.inf
            policy.record_run(name, solver, cost, cap)
            consumed += min(cost, cap)
            capped = cost == math.inf and cap < cutoff
            costs[name][solver], bounds[name][solver] = (np.nan, cap) if capped else (cost, np.nan)
    tables = (pd.DataFrame(each).T.reindex_like(scenario.costs) for each in (costs, bounds))
    return *tables, consumed


def evaluate_fold(seed: int, times: list, training, test, fold) -> dict:
    """Only the training instances are labelled, and the test instances are scored in full."""
    make = partial(HeuristicSelector, cutoff=training.cutoff, random_state=seed)
    costs, bounds, consumed = replay_labelling(training, seed)
    times.append((consumed, training.costs.clip(upper=training.cutoff).sum().sum()))
    selectors = {
        "full": make().fit(training.features, training.costs),
        "frugal": make().fit(training.features, costs, lower_bounds=bounds),
    }
    results = {}
    for name, selector in selectors.items():
        results[f"schedule, {name}"] = simulate_schedules(selector.schedule(test.features), test)
        results[f"predict, {name}"] = simulate_schedules(
            to_schedules(selector.predict(test.features)), test
        )
    return results


def measure_scenario(scenario, seed: int) -> pd.Series:
    times = []
    gaps = compute_gaps_closed(
        cross_validate_losses(reshuffle_folds(scenario, seed), partial(evaluate_fold, seed, times))
    )
    frugal, full = np.mean(times, axis=0) / 3600
    return pd.Series({"share": frugal / full, "hours": frugal, "full hours": full, **gaps})


def main(shuffles: ShuffleSeeds = "1,2", only: ScenarioNames = "") -> None:
    results = {}
    for name, scenario in load_scenarios(only):
        if scenario.cutoff:
            results[name] = pd.DataFrame(
                measure_scenario(scenario, int(s)) for s in shuffles.split(",")
            )
            typer.echo(f"{name} done", err=True)
    print_table(
        "CPU time, and gap closed",
        tabulate_with_mean({name: each.mean() for name, each in results.items()}),
    )
    print_table("The mean, shuffle by shuffle", (sum(results.values()) / len(results)).round(3))
