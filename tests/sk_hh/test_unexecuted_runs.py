"""A run that was never executed has a NaN cost and the lower bound 0. It neither wins nor loses."""

import numpy as np
import pandas as pd
import pytest

import sk_hh
from sk_hh.portfolio import Labels, Metered, Portfolio
from tests.sk_hh.selection_helpers import CUTOFF, create_scenario, create_small_selector

X = create_scenario(60).features
IS_EXECUTED = np.arange(60) < 20


def hide_runs(costs, *heuristics, is_executed=IS_EXECUTED):
    """Return the costs and lower bounds after labelling `heuristics` on only some instances."""
    costs = pd.DataFrame(costs, X.index, dtype=float)
    hidden = np.outer(~is_executed, costs.columns.isin(heuristics))
    return costs.mask(hidden), (costs * np.nan).mask(hidden, 0)


@pytest.mark.parametrize(
    ("parameters", "sign"),
    [
        ({}, 1),
        ({"choice": "random"}, 1),
        ({"form": "multiclass"}, 1),
        ({"cutoff": None}, 1),
        ({"cutoff": None, "maximize": True}, -1),
        ({"cutoff": None, "relative_gap": False}, 1),
    ],
)
def test_partly_labelled_fast_solver_beats_a_slow_one(parameters, sign, tmp_path):
    costs, bounds = hide_runs({"slow": 8 * sign, "fast": sign}, "fast")
    selector = create_small_selector(**parameters).fit(X, costs, lower_bounds=bounds)
    sk_hh.save(selector, tmp_path / "model")
    for model in (selector, sk_hh.load(tmp_path / "model")):
        assert set(model.predict(X)) == {"fast"} and model.single_best_ == "fast"
        assert model.recommend(X)[:, 1].all() and np.isnan(model.costs_).sum() == 40


def test_nan_without_a_bound_is_a_failure():
    costs, _ = hide_runs({"slow": 8, "fast": 1}, "fast")
    assert create_small_selector().fit(X, costs).single_best_ == "slow"


def test_solver_labelled_only_on_easy_instances_does_not_win():
    old = np.where(IS_EXECUTED, 1, 40)
    costs, bounds = hide_runs({"old": old, "new": 2 * old}, "new")
    selector = create_small_selector().fit(X, costs, lower_bounds=bounds)
    assert set(selector.predict(X)) == {"old"} and selector.single_best_ == "old"


def test_failure_rate_of_the_executed_runs_is_kept():
    costs, bounds = hide_runs({"safe": 8, "risky": np.where(np.arange(60) % 4, 1, np.inf)}, "risky")
    selector = create_small_selector().fit(X, costs, lower_bounds=bounds)
    assert selector.single_best_ == "safe" and (selector.predict(X) == "safe").mean() > 0.8


def test_imputation_follows_the_features():
    costs, bounds = hide_runs({"old": 8, "new": np.where(X["x"] < 0, 1, np.inf)}, "new")
    choices = create_small_selector().fit(X[["x"]], costs, lower_bounds=bounds).predict(X[["x"]])
    assert (choices == np.where(X["x"] < 0, "new", "old")).all()


def test_solver_with_no_executed_run_is_never_chosen_or_evaluated():
    costs, bounds = hide_runs({"new": 1, "old": 8}, "new", is_executed=np.zeros(60, bool))
    assert set(create_small_selector().fit(X, costs, lower_bounds=bounds).predict(X)) == {"old"}
    scenario = sk_hh.Scenario(X, costs, CUTOFF, lower_bounds=bounds)
    result = sk_hh.evaluate(scenario, create_small_selector(), cv=2)
    assert "new" not in result.costs and len(result.costs) == 60


def test_presolving_and_scoring_use_the_partly_labelled_solver():
    costs, bounds = hide_runs({"slow": 8, "fast": 1}, "fast")
    selector = create_small_selector().fit(X, costs, feature_costs=20, lower_bounds=bounds)
    assert [name for name, _ in selector.presolve_] == ["fast"]
    assert selector.score(X, costs, lower_bounds=bounds) == -1
    assert selector.score(X[20:], costs[20:], lower_bounds=bounds[20:]) == -8


@pytest.mark.parametrize("cutoff", [CUTOFF, None])
def test_evaluation_tests_only_complete_instances(cutoff):
    costs, bounds = hide_runs({"slow": 8, "fast": 1}, "fast")
    scenario = sk_hh.Scenario(X, costs, cutoff, lower_bounds=bounds)
    result = sk_hh.evaluate(scenario, create_small_selector(cutoff=None), cv=3)
    means = result.summary()["PAR10" if cutoff else "mean"]
    assert means[["slow", "fast", "single best", "selector"]].tolist() == [8, 1, 1, 1]
    assert result.incomplete_instances == X.index[20:].tolist()
    assert "20 instances were tested. 40 have" in result.verdict()


def test_evaluation_requires_a_complete_instance():
    costs, bounds = hide_runs({"a": 1, "b": 2}, "a")
    costs.iloc[:20, 1], bounds.iloc[:20, 1] = np.nan, 0
    with pytest.raises(ValueError, match="no instance has a run of every heuristic"):
        sk_hh.evaluate(sk_hh.Scenario(X, costs, CUTOFF, lower_bounds=bounds))


def test_solver_added_to_a_run_directory(tmp_path):
    instances = {f"i{index}": index for index in range(60)}
    solvers = {"slow": Metered(lambda index, limit: 8), "fast": Metered(lambda index, limit: 1)}
    for names, count in ((["slow"], 60), (["slow", "fast"], 20)):
        portfolio = Portfolio(
            {name: solvers[name] for name in names}, lambda index: {"n": index}, cutoff=CUTOFF
        )
        portfolio.label(dict(list(instances.items())[:count]), tmp_path / "runs")
    Labels.load(tmp_path / "runs").to_aslib(tmp_path / "aslib")
    for directory in ("runs", "aslib"):
        scenario = sk_hh.read_scenario(tmp_path / directory)
        result = sk_hh.evaluate(scenario, create_small_selector(), cv=2)
        assert set(result.choices) == {"fast"} and len(result.incomplete_instances) == 40
