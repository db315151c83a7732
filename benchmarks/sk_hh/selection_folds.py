"""The ASlib scenarios, their folds, and the gap that a method closes over them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from benchmarks.common import DATA
from sk_hh import Scenario, read_scenario
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.schedules import simulate_schedule

ScenarioNames = Annotated[str, typer.Option(help="Comma-separated scenarios. By default all.")]
ShuffleSeeds = Annotated[
    str, typer.Option(help="Comma-separated seeds of the folds; 0 is ASlib's own.")
]


def load_scenarios(only: str = "") -> Iterator[tuple[str, Scenario]]:
    for directory in sorted((DATA / "aslib").iterdir()):
        if not only or directory.name in only.split(","):
            yield directory.name, read_scenario(directory)


def reshuffle_folds(scenario: Scenario, seed: int, n_folds: int = 10) -> Scenario:
    if seed == 0:
        return scenario
    folds = np.random.default_rng(seed).permutation(len(scenario.costs)) % n_folds
    return replace(scenario, folds=pd.Series(folds, scenario.costs.index))


def split_fold(scenario: Scenario, fold: float) -> tuple[Scenario, Scenario]:
    """Return the training and the test instances."""
    is_test = scenario.folds == fold
    return scenario.take(np.flatnonzero(~is_test)), scenario.take(np.flatnonzero(is_test))


def simulate_schedules(
    schedules: list, test: Scenario, feature_costs=0.0, presolve=()
) -> np.ndarray:
    """Return each instance's cost. A quality has one slot, of unlimited length."""
    costs = test.costs.to_dict("records")
    if test.cutoff is None:
        return np.array(
            [row[schedule[0][0]] for schedule, row in zip(schedules, costs, strict=True)]
        )
    later_times = (
        sum(time for _, time in presolve)
        + feature_costs
        + np.array(list(map(simulate_schedule, schedules, costs)))
    )
    return np.minimum([simulate_schedule(presolve, row) for row in costs], later_times)


def to_schedules(choices) -> list:
    return [[(name, np.inf)] for name in choices]


def get_feature_costs(scenario: Scenario):
    return 0.0 if scenario.feature_costs is None else scenario.feature_costs.to_numpy()


def cross_validate_losses(
    scenario: Scenario, evaluate_fold: Callable[[Scenario, Scenario, float], dict]
) -> pd.DataFrame:
    """Return every instance's losses. `evaluate_fold` returns each method's test costs."""
    measure, tables = CostMeasure(scenario.cutoff, scenario.maximize), []
    for fold in sorted(scenario.folds.unique()):
        training, test = split_fold(scenario, fold)
        costs = test.costs.to_numpy()
        baselines = {
            "single best": costs[:, measure.rank_heuristics(training.costs.to_numpy())[0]],
            "virtual best": costs[
                np.arange(len(costs)), measure.compute_losses(costs).argmin(axis=1)
            ],
        }
        tables.append(pd.DataFrame({**evaluate_fold(training, test, fold), **baselines}))
    table = pd.concat(tables)
    return pd.DataFrame(measure.compute_losses(table.to_numpy()), columns=table.columns)


def compute_gaps_closed(losses: pd.DataFrame) -> pd.Series:
    means = losses.mean()
    single, virtual = means.pop("single best"), means.pop("virtual best")
    return (single - means) / (single - virtual)


def tabulate_with_mean(rows: dict[str, pd.Series]) -> pd.DataFrame:
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    return table.round(3)
