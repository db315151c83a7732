"""Share of the gap that asf's selectors, a forest and ours close on the same reshuffled folds."""

from functools import partial
from typing import Annotated

import numpy as np
import typer
from sklearn.ensemble import RandomForestRegressor

from benchmarks.common import print_table
from benchmarks.sk_hh import selection_asf as asf
from benchmarks.sk_hh.selection import simulate_selector
from benchmarks.sk_hh.selection_folds import (
    ScenarioNames,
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
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.evaluation import fit_scenario

SHUFFLE, N_FOLDS = 1, 5


class ForestSelector:
    """One random forest on every heuristic's log runtime, or on its quality."""

    def __init__(self, scenario):
        self.measure = CostMeasure(scenario.cutoff, scenario.maximize)

    def fit(self, features, costs):
        losses = self.measure.compute_losses(costs.to_numpy())
        targets = np.log10(losses + 0.01) if self.measure.cutoff else losses
        self.forest = RandomForestRegressor(random_state=0).fit(features.to_numpy(), targets)
        self.heuristics = costs.columns

    def predict(self, features):
        return self.heuristics[self.forest.predict(features.to_numpy()).argmin(axis=1)]


def predict_with_forest(training, test) -> list:
    (features, queries), forest = asf.preprocess_features(training, test), ForestSelector(training)
    forest.fit(features, training.costs)
    return forest.predict(queries).tolist()


def evaluate_fold(name: str, tune: bool, with_forest: bool, training, test, fold) -> dict:
    """Every method pays for the features. Each of asf's selectors is tried with each presolver."""
    key, feature_costs = (
        f"{name} shuffle {SHUFFLE} fold {fold} of {N_FOLDS}",
        get_feature_costs(test),
    )
    selector = HeuristicSelector(cutoff=test.cutoff, maximize=test.maximize, random_state=0)
    reduced_test = test.without_steps(fit_scenario(selector, training))
    choices = to_schedules(selector.predict(reduced_test.features))
    costs = {
        "predict": simulate_schedules(
            choices, reduced_test, get_feature_costs(reduced_test), selector.presolve_
        )
    }
    if with_forest:
        forest = asf.load_or_compute(f"forest {key}", partial(predict_with_forest, training, test))
        costs["forest"] = simulate_schedules(to_schedules(forest), test, feature_costs)
    if test.cutoff is None:
        return costs
    costs["schedule"] = simulate_selector(selector, reduced_test, get_feature_costs(reduced_test))
    for peer in asf.SELECTORS:
        _, schedules = asf.predict_schedules(peer, key, training, test)
        costs[peer] = simulate_schedules(schedules, test, feature_costs)
        for presolver in asf.PRESOLVERS:
            costs[f"{peer}, {presolver}"] = simulate_schedules(
                schedules, test, feature_costs, asf.learn_presolve(presolver, key, training)
            )
    if tune:
        presolve, schedules = asf.predict_schedules(asf.TUNED, key, training, test)
        costs[asf.TUNED] = simulate_schedules(schedules, test, feature_costs, presolve)
    return costs


def main(
    only: ScenarioNames = "",
    forest: Annotated[bool, typer.Option(help="Also a random forest.")] = True,
    tune: Annotated[str, typer.Option(help="Scenarios on which asf is also tuned.")] = "MIP-2016",
) -> None:
    """The first run takes about 15 minutes; the peers' predictions are then cached fold by fold."""
    results = {"Runtime": {}, "Quality": {}}
    for name, scenario in load_scenarios(only):
        costs = partial(evaluate_fold, name, name in tune.split(","), forest)
        gaps = compute_gaps_closed(
            cross_validate_losses(reshuffle_folds(scenario, SHUFFLE, N_FOLDS), costs)
        )
        if scenario.cutoff:
            gaps["asf, best with hindsight"] = gaps.filter(like="asf").max()
        results["Runtime" if scenario.cutoff else "Quality"][name] = gaps
        typer.echo(f"{name}: {gaps.round(3).to_dict()}", err=True)
    for category, rows in results.items():
        if rows:
            print_table(f"{category} scenarios: gap closed", tabulate_with_mean(rows).T)
