"""The selector's latency for one instance against a random forest's, and its scaling."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import sk_hh
from benchmarks.common import measure_min_seconds, print_table
from benchmarks.sk_hh.selection_asf import preprocess_features
from benchmarks.sk_hh.selection_folds import ScenarioNames, load_scenarios, split_fold
from benchmarks.sk_hh.selection_peers import ForestSelector
from sk_hh.selection.planning import Planner


def time_queries(call, rows):
    queries = [rows[row : row + 1] for row in range(min(len(rows), 10))]
    return 1e6 * measure_min_seconds(lambda: [call(query) for query in queries]) / len(queries)


def measure_scenario(scenario):
    """Return the microseconds for one query, after fitting the first fold."""
    training, test = split_fold(scenario, scenario.folds.min())
    features, queries = preprocess_features(training, test)
    selector = sk_hh.HeuristicSelector(cutoff=scenario.cutoff, maximize=scenario.maximize)
    selector.fit(training.features, training.costs)
    forest = ForestSelector(scenario)
    forest.fit(features, training.costs)
    return {
        "predict": time_queries(selector.predict, test.features.to_numpy()),
        "schedule": time_queries(selector.schedule, test.features.to_numpy()),
        "predict, DataFrame": time_queries(selector.predict, test.features),
        "forest": time_queries(forest.forest.predict, queries.to_numpy()),
    }


def measure_size(n_instances, directory):
    """Return the seconds for each step on generated tables of 30 features and 10 heuristics."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_instances, 30))).add_prefix("f").rename_axis("instance")
    logs = X.to_numpy()[:, :10] + rng.normal(0, 0.5, (n_instances, 10))
    costs = pd.DataFrame(np.exp(2 * logs), X.index).add_prefix("h")
    paths = directory / "features.csv", directory / "costs.csv"
    X.to_csv(paths[0])
    costs.to_csv(paths[1])
    selector = sk_hh.HeuristicSelector(cutoff=10)
    steps = {
        "read_tables": partial(sk_hh.read_tables, *paths, cutoff=10),
        "pandas read_csv": lambda: list(map(pd.read_csv, paths)),
        "fit": partial(selector.fit, X, costs),
        "predict": partial(selector.predict, X),
        "recommend": partial(selector.recommend, X),
        "schedule": partial(selector.schedule, X),
        "save": partial(sk_hh.save, selector, directory / "model"),
        "load": partial(sk_hh.load, directory / "model"),
        "one plan, uncompiled": lambda: Planner.load(directory / "model").build_plan(
            X.iloc[0].to_dict()
        ),
    }
    return {
        name: measure_min_seconds(step, 1 if name == "fit" else 3) for name, step in steps.items()
    }


def main(
    size: Annotated[int, typer.Option(help="Generated instances; also ten times as many.")] = 1000,
    only: ScenarioNames = "",
) -> None:
    with tempfile.TemporaryDirectory() as directory:
        measure_size(20, Path(directory))  # loads the compiled code
        sizes = {n: measure_size(n, Path(directory)) for n in (size, 10 * size)}
    print_table("Seconds, by number of instances", pd.DataFrame(sizes))
    table = pd.DataFrame(
        {name: measure_scenario(scenario) for name, scenario in load_scenarios(only)}
    ).T
    table.loc["mean"] = mean = table.mean()
    print_table("Microseconds for one instance", table)
    print_table("The forest's mean over ours", mean["forest"] / mean.drop("forest"))
