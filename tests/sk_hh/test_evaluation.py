from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sk_hh
from sk_hh.readers.scenario import FeatureStep
from sk_hh.selection.schedules import simulate_schedule
from sk_hh.selection.statistics import adjust_holm
from tests.sk_hh.selection_helpers import (
    create_scenario,
    create_small_selector,
    get_best_heuristics,
)

SCENARIO = create_scenario()


@pytest.fixture(scope="module")
def evaluation():
    return sk_hh.evaluate(
        SCENARIO, make_pipeline(StandardScaler(), create_small_selector(cutoff=None)), cv=3
    )


def test_summary_matches_manual_computation():
    costs = {"a": [1, np.inf], "single best": [6, 8], "selector": [1, 9], "virtual best": [1, 8]}
    table = pd.DataFrame(costs, dtype=float)
    scenario = sk_hh.Scenario(table, table[["a"]], cutoff=10)
    summary = sk_hh.Evaluation(scenario, table, pd.Series(["a", "a"])).summary()
    assert summary.loc["a"].tolist() == [0.5, 5.5, 50.5, (7 - 50.5) / 2.5]
    assert summary["gap closed"].tolist()[1:] == [0, 0.8, 1]


def test_schedule_time_includes_failed_slots():
    assert simulate_schedule([("a", 2), ("b", 3), ("c", 5)], {"a": 4, "b": np.nan, "c": 1}) == 6
    assert simulate_schedule([("a", 2)], {"a": 4}) == np.inf


def test_selector_beats_the_single_best(evaluation):
    assert evaluation.costs.index.equals(SCENARIO.costs.index)
    assert (evaluation.choices == get_best_heuristics(SCENARIO.features)).all()
    assert evaluation.summary().loc["selector", "gap closed"] == 1
    assert evaluation.verdict().startswith("The selector beats the single best, steady")
    assert evaluation.compare().loc["steady", "Holm p"] < 0.05


def test_feature_costs_are_charged():
    costly = replace(SCENARIO, feature_costs=pd.Series(40.0, SCENARIO.costs.index))
    result = sk_hh.evaluate(costly, create_small_selector(max_presolvers=0), cv=2)
    assert (result.costs["selector"] >= 41).all() and (result.costs["single best"] == 30).all()
    assert not result.beats_single_best() and "does not beat the single best" in result.verdict()


def test_scenario_folds_are_used_without_leakage():
    folds = (SCENARIO.features["x"] < 0).astype(int)
    result = sk_hh.evaluate(replace(SCENARIO, folds=folds), create_small_selector())
    assert np.isinf(result.costs[["single best", "selector"]]).all(axis=None)
    with pytest.raises(ValueError, match="more than once"):
        sk_hh.evaluate(SCENARIO, cv=ShuffleSplit(20, random_state=0))


def test_splits_may_be_masks_but_must_be_disjoint():
    early = np.arange(90) < 60
    result = sk_hh.evaluate(SCENARIO, create_small_selector(), cv=[(early, ~early)])
    assert result.costs.index.equals(SCENARIO.costs.index[60:])
    with pytest.raises(ValueError, match="trains on"):
        sk_hh.evaluate(SCENARIO, cv=[(np.arange(90), [-1])])


@pytest.mark.parametrize("parameters", [{"cutoff": 20}, {"maximize": True}])
def test_conflicting_cutoff_or_direction_is_rejected(parameters):
    with pytest.raises(ValueError, match="set it on the scenario"):
        sk_hh.evaluate(replace(SCENARIO, cutoff=None), sk_hh.HeuristicSelector(**parameters))


def test_scenario_requires_pandas_tables():
    with pytest.raises(TypeError, match="features must be a pandas table"):
        sk_hh.Scenario(SCENARIO.features.to_numpy(), SCENARIO.costs)


def test_quality_and_a_heuristic_named_like_a_method():
    quality = -SCENARIO.costs.clip(upper=50).rename(columns={"steady": "selector", "left": "$^_"})
    scenario = sk_hh.Scenario(SCENARIO.features[["x"]], quality, maximize=True)
    result = sk_hh.evaluate(scenario, create_small_selector(cutoff=None), cv=2)
    summary = result.summary()
    assert summary.loc["selector (heuristic)", "mean"] == -30 and "schedule" not in summary.index
    assert summary.loc["selector", "gap closed"] > 0.9
    sk_hh.plot_instance_space(result, Figure().subplots()).figure.draw_without_rendering()


def test_plots_show_every_instance(evaluation):
    cactus = sk_hh.plot_cactus(evaluation, Figure().subplots())
    solved = {line.get_label(): line.get_xdata()[-1] for line in cactus.lines}
    assert (
        solved["selector"] == 90 and solved["each heuristic"] == (SCENARIO.features["x"] < 0).sum()
    )
    for plot in (sk_hh.plot_scatter, sk_hh.plot_instance_space):
        ax = plot(evaluation, ax=Figure().subplots())
        assert sum(len(points.get_offsets()) for points in ax.collections) == 90


def test_aligned_friedman_and_its_post_hoc():
    losses = pd.DataFrame(
        {"a": [3, 4, 5, 6, 1, 5], "b": [4, 3, 2, 1, 2, 6], "c": [4, 3, 5, 6, 3, 7]}
    )
    assert sk_hh.aligned_friedman(losses).statistic == pytest.approx(3.702455)  # as STAC has it
    table = sk_hh.compare(losses, "b")
    p = 2 * stats.norm.sf((13 - 37 / 6) / np.sqrt(3 * 19 / 6))
    assert table.loc["c"].tolist()[:3] == pytest.approx([13, p, 2 * p])
    assert table.loc["c", "Wilcoxon p"] == stats.wilcoxon(losses["c"], losses["b"]).pvalue
    assert sk_hh.compare(losses.assign(c=losses["a"]), "a").loc["c"].tolist()[1:] == [1, 1, 1]


def test_holm_adjustment_is_monotonic():
    adjusted = adjust_holm(pd.Series([0.04, 0.01, 0.03, 0.9]))
    assert adjusted.tolist() == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_presolve_is_applied_through_a_search_over_a_pipeline():
    costly = replace(SCENARIO, feature_costs=pd.Series(40.0, SCENARIO.costs.index))
    pipeline = make_pipeline(StandardScaler(), create_small_selector())
    search = GridSearchCV(
        pipeline, {"heuristicselector__max_slots": [2]}, cv=2, error_score="raise"
    )
    result = sk_hh.evaluate(costly, search, cv=[(np.arange(60), np.arange(60, 90))])
    (presolve,) = result.presolves
    assert {name for name, _ in presolve} in ({"left", "right"}, {"twin", "right"})
    expected = [simulate_schedule(presolve, row) for row in SCENARIO.costs[60:].to_dict("records")]
    assert result.costs["selector"].tolist() == pytest.approx(expected)


def test_capped_runs_give_bounds():
    bounds = pd.DataFrame(np.nan, SCENARIO.costs.index, SCENARIO.costs.columns).assign(steady=5.0)
    capped = replace(SCENARIO, costs=SCENARIO.costs.assign(steady=np.inf), lower_bounds=bounds)
    result = sk_hh.evaluate(capped, create_small_selector(), cv=2)
    steady = result.summary().loc["steady"]
    assert steady[["success rate", "mean time", "PAR10", "gap closed"]].isna().all()
    assert (
        steady[-3:].tolist() == pytest.approx([1, 5, 1000]) and result.costs["steady"].isna().all()
    )
    assert result.beats_single_best() and "however capped runs end" in result.verdict()
    with pytest.raises(ValueError, match="cannot be ranked"):
        result.compare()

    result = sk_hh.evaluate(
        replace(capped, lower_bounds=bounds / 10), create_small_selector(), cv=2
    )
    assert not result.beats_single_best() and "leave open" in result.verdict()
    for plot in (sk_hh.plot_cactus, sk_hh.plot_scatter):
        plot(result, ax=Figure().subplots()).figure.draw_without_rendering()


def test_verdict_explains_disagreement_of_ranks_and_means(evaluation):
    fast = np.r_[np.ones(29), np.inf]
    table = pd.DataFrame({"a": fast, "single best": fast, "selector": 2.0, "virtual best": 1.0})
    scenario = sk_hh.Scenario(table, table[["a"]], cutoff=10)
    assert sk_hh.Evaluation(scenario, table, table["a"]).verdict().split("\n")[1] == (
        "Means favour the selector, but ranks favour a. Ranks count how often: the selector loses "
        "on 29 instances, by 1 on average. Means count how much: it wins on 1, by 98, as it fails "
        "on 1 fewer."
    )
    assert "anks" not in evaluation.verdict()


def test_two_cores_help_with_uninformative_features():
    uninformative = replace(SCENARIO, features=SCENARIO.features[["noise"]])
    result = sk_hh.evaluate(uninformative, create_small_selector(max_slots=1), cv=2, n_cores=2)
    assert result.summary().loc["parallel", "PAR10"] < 0.6 * result.losses["selector"].mean()


def test_folds_run_on_a_backend_without_generators():
    with joblib.parallel_config(backend="multiprocessing"):
        result = sk_hh.evaluate(
            SCENARIO, create_small_selector(), cv=3, n_jobs=2, progress=lambda x, total: x
        )
    assert (result.choices == get_best_heuristics(SCENARIO.features)).all()


def test_step_is_dropped_if_it_costs_more_than_it_gains():
    steps = {
        "x": FeatureStep(["x"], []),
        "probe": FeatureStep(["noise"], []),
        "more": FeatureStep(["again"], ["probe"]),
    }
    step_costs = pd.DataFrame({"x": 1.0, "probe": 20.0, "more": 0.0}, SCENARIO.costs.index)
    costs = SCENARIO.costs.assign(
        left=SCENARIO.costs["left"] + 50, right=SCENARIO.costs["right"] + 50
    )
    scenario = replace(
        SCENARIO,
        features=SCENARIO.features.assign(again=SCENARIO.features["noise"]),
        costs=costs[["left", "right"]],
        feature_costs=step_costs.sum(axis=1),
        step_costs=step_costs,
        steps=steps,
    )
    result = sk_hh.evaluate(scenario, create_small_selector(), cv=2)
    assert result.dropped_steps == [["more", "probe"]] * 2
    assert result.costs["selector"].tolist() == pytest.approx(
        (1 + costs[["left", "right"]].min(axis=1)).tolist()
    )
    assert sk_hh.costly_steps(replace(scenario, feature_costs=None)) == []

    expensive = step_costs.assign(x=10.0, probe=0.0)  # and worth it
    assert (
        sk_hh.costly_steps(
            replace(scenario, feature_costs=expensive.sum(axis=1), step_costs=expensive)
        )
        == []
    )


def test_step_is_kept_if_presolving_spares_most_instances_its_cost(monkeypatch):
    # Only every fifth instance needs "x". Charged to all, it costs more than it gains.
    costs = SCENARIO.costs[["left", "right"]] + 10
    costs[np.arange(90) % 5 > 0] = 0.1
    step_costs = pd.DataFrame({"x": 25.0, "noise": 0.0}, costs.index)
    scenario = replace(
        SCENARIO,
        features=SCENARIO.features.assign(noise=1.0),
        costs=costs,
        feature_costs=step_costs["x"],
        step_costs=step_costs,
        steps={name: FeatureStep([name], []) for name in step_costs},
    )
    assert sk_hh.costly_steps(scenario) == []
    monkeypatch.setattr("sk_hh.selection.feature_steps.MAX_PRESOLVERS", 0)
    assert sk_hh.costly_steps(scenario) == ["x"]
