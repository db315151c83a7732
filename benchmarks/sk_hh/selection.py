"""Share of the gap that the selector closes on the ASlib scenarios, with features free and paid."""

from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from sklearn.base import clone

from benchmarks.common import print_table
from benchmarks.sk_hh.selection_folds import (
    ScenarioNames,
    ShuffleSeeds,
    compute_gaps_closed,
    cross_validate_losses,
    get_feature_costs,
    load_scenarios,
    reshuffle_folds,
    simulate_schedules,
    tabulate_with_mean,
    to_schedules,
)
from sk_hh import HeuristicSelector
from sk_hh.selection.evaluation import fit_scenario


def simulate_selector(selector, test, feature_costs=0.0, n_cores=1):
    budgets = test.cutoff - feature_costs - sum(time for _, time in selector.presolve_)
    cores = zip(*selector.parallel_schedule(test.features, n_cores, budgets), strict=True)
    return np.min(
        [
            simulate_schedules(schedules, test, feature_costs, selector.presolve_)
            for schedules in cores
        ],
        axis=0,
    )


def evaluate_fold(template, training, test, fold=None) -> dict:
    cost_unaware = clone(template).fit(training.features, training.costs)
    costs = {"predict": simulate_schedules(to_schedules(cost_unaware.predict(test.features)), test)}
    if test.cutoff is None or template.max_slots == 1:
        return costs
    cost_aware, reduced_test = cost_unaware, test
    if training.feature_costs is not None:
        reduced_test = test.without_steps(fit_scenario(cost_aware := clone(template), training))
    return costs | {
        "schedule": simulate_selector(cost_unaware, test),
        "2 cores": simulate_selector(cost_unaware, test, n_cores=2),
        "paid, unaware": simulate_selector(cost_unaware, test, get_feature_costs(test)),
        "paid": simulate_selector(cost_aware, reduced_test, get_feature_costs(reduced_test)),
        "paid, 2 cores": simulate_selector(
            cost_aware, reduced_test, get_feature_costs(reduced_test), n_cores=2
        ),
    }


def measure_scenario(scenario, seed: int, paper: bool) -> pd.Series:
    create = HeuristicSelector.paper if paper else HeuristicSelector
    template = create(cutoff=scenario.cutoff, maximize=scenario.maximize, random_state=seed)
    losses = cross_validate_losses(
        reshuffle_folds(scenario, seed), partial(evaluate_fold, template)
    )
    medians = losses.clip(upper=scenario.cutoff).median()
    ratios = medians.filter(["paid, unaware", "paid"]) / medians["single best"]
    return pd.concat([compute_gaps_closed(losses), ratios.add_prefix("median ratio, ")])


def main(
    shuffles: ShuffleSeeds = "1,2",
    paper: Annotated[bool, typer.Option(help="The published settings.")] = False,
    only: ScenarioNames = "",
) -> None:
    results = {"Runtime": {}, "Quality": {}}
    for name, scenario in load_scenarios(only):
        runs = pd.DataFrame(
            measure_scenario(scenario, int(seed), paper) for seed in shuffles.split(",")
        )
        results["Runtime" if scenario.cutoff else "Quality"][name] = runs
        typer.echo(f"{name} done", err=True)
    for category, runs in results.items():
        if runs:
            print_table(
                f"{category} scenarios",
                tabulate_with_mean({name: each.mean() for name, each in runs.items()}),
            )
            print_table("The mean, shuffle by shuffle", (sum(runs.values()) / len(runs)).round(3))
