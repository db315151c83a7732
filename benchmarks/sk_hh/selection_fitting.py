"""The selector's CPU time to fit the first fold, beside asf's pairwise selector."""

import time

import pandas as pd

from benchmarks.common import print_table
from benchmarks.sk_hh.selection_asf import create_selector, preprocess_features, to_par10
from benchmarks.sk_hh.selection_folds import ScenarioNames, load_scenarios, split_fold
from sk_hh import HeuristicSelector


def time_fit(model, X, costs):
    start = time.process_time()
    model.fit(X, costs)
    return time.process_time() - start


def measure_scenario(scenario):
    training, test = split_fold(scenario, scenario.folds.min())
    selector = HeuristicSelector(cutoff=scenario.cutoff, maximize=scenario.maximize, random_state=0)
    selector.fit(training.features[:20], training.costs[:20])  # loads the compiled code
    pairwise, features = (
        create_selector("asf pairwise", scenario),
        preprocess_features(training, test)[0],
    )
    return {
        "selector": time_fit(selector, training.features, training.costs),
        "asf pairwise": time_fit(
            pairwise, features, to_par10(training) if scenario.cutoff else training.costs
        ),
    }


def main(only: ScenarioNames = "") -> None:
    table = pd.DataFrame(
        {name: measure_scenario(scenario) for name, scenario in load_scenarios(only)}
    ).T
    table.loc["total"] = table.sum()
    print_table("CPU seconds", table.assign(ratio=table["asf pairwise"] / table["selector"]))
