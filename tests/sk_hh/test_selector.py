import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.multioutput import ClassifierChain
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sk_hh
from csp_backend import features, write
from csp_backend.generators import coloring, model_b
from sk_hh import CoevolutionaryChainKNN, HeuristicSelector
from sk_hh.csp import CSPFeatures
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.schedules import simulate_schedule
from tests.sk_hh.selection_helpers import (
    CUTOFF,
    create_scenario,
    create_small_selector,
    get_best_heuristics,
)

TRAINING, TEST = create_scenario(), create_scenario(30, seed=1)
X, COSTS = TRAINING.features, TRAINING.costs


@pytest.fixture(scope="module")
def selector():
    return HeuristicSelector(cutoff=CUTOFF, random_state=0).fit(X, COSTS)


def test_choice_and_suitable_set(selector):
    assert (selector.predict(TEST.features) == get_best_heuristics(TEST.features)).all()
    on_left = (TEST.features["x"] < 0).to_numpy()
    expected = np.column_stack([on_left, on_left, ~on_left, np.zeros(30, bool)])
    np.testing.assert_array_equal(selector.recommend(TEST.features), expected, strict=True)
    assert selector.single_best_ == "steady"


def test_arrays_give_indices_and_are_not_modified():
    features, costs = X.to_numpy(copy=True), COSTS.to_numpy(copy=True)
    features.flags.writeable = costs.flags.writeable = False
    fitted = create_small_selector().fit(features, costs)
    assert fitted.predict([[-0.5, 0.5], [0.5, 0.5]]).tolist() == [0, 2]
    assert type(fitted.schedule(features[:1])[0][0][0]) is int


def test_score_is_minus_par10_with_columns_matched_by_name(selector):
    queries = pd.DataFrame({"x": [-0.5] * 4, "noise": 0.5})
    costs = pd.DataFrame({"steady": 1, "right": 1, "twin": 1, "left": [4, np.inf, np.nan, CUTOFF]})
    assert selector.score(queries, costs) == -(4 + 3 * 10 * CUTOFF) / 4
    assert selector.score(queries[:1], costs[:1], feature_costs=2) == -6
    assert selector.score(queries[:1], costs[:1], feature_costs=[96]) == -10 * CUTOFF
    with pytest.raises(ValueError, match="no column 'left'"):
        selector.score(queries, costs.rename(columns={"left": "other"}))


@pytest.mark.parametrize("safe_time", [3, 50, 80])
def test_safe_heuristic_beats_one_that_usually_wins(safe_time):
    rng = np.random.default_rng(0)
    costs = {"risky": np.where(rng.random(300) < 0.7, 1, np.inf), "safe": safe_time}
    fitted = create_small_selector().fit(rng.random((300, 3)), pd.DataFrame(costs))
    assert (fitted.predict(rng.random((100, 3))) == "safe").mean() > 0.8


def test_schedules_solve_more_than_a_single_choice():
    rng = np.random.default_rng(0)
    costs = np.where(np.eye(3)[rng.integers(3, size=300)], rng.uniform(1, 5, (300, 3)), np.inf)
    uninformative = rng.random((300, 3))
    schedules = (
        create_small_selector().fit(uninformative[:200], costs[:200]).schedule(uninformative[200:])
    )
    assert (
        np.mean(
            [simulate_schedule(*pair) < CUTOFF for pair in zip(schedules, costs[200:], strict=True)]
        )
        > 0.9
    )


@pytest.mark.parametrize("max_slots", [1, 2, 6])
def test_schedule_sums_to_the_budget_and_contains_the_choice(max_slots):
    rng = np.random.default_rng(0)
    uninformative, costs = rng.random((80, 3)), rng.lognormal(4, 3, (80, 8))
    fitted = create_small_selector(max_slots=max_slots).fit(uninformative, costs)
    budgets = rng.uniform(0, 2 * CUTOFF, 80)
    schedules = fitted.schedule(uninformative, budgets)
    for plan, budget, choice in zip(schedules, budgets, fitted.predict(uninformative), strict=True):
        times = dict(plan)
        assert len(times) == len(plan) <= max_slots and choice in times
        assert min(times.values()) > 0 and sum(times.values()) == budget
    assert max(map(len, schedules)) > 1 or max_slots == 1
    assert fitted.schedule(uninformative[:2], [0, -1]) == [[], []]


def test_schedule_starts_with_the_fastest_heuristic():
    costs = np.random.default_rng(0).lognormal([-7, -4, -3], 0.5, (90, 3))
    schedules = create_small_selector().fit(X, costs).schedule(TEST.features)
    assert all(plan[0][0] == 0 and plan[0][1] > 0.01 for plan in schedules)


@pytest.mark.parametrize("sign", [1, -1])
def test_quality_of_either_direction_and_sign(sign):
    quality = sign * (COSTS.clip(upper=50) - 1000)
    quality.iloc[::7, 3] = np.nan
    fitted = create_small_selector(cutoff=None, maximize=sign < 0).fit(X, quality)
    assert (fitted.predict(X) == get_best_heuristics(X)).all() and fitted.score(X, quality) == 0
    fitted.set_params(relative_gap=False).fit(X, quality)
    assert (fitted.predict(X) == get_best_heuristics(X)).all()
    assert fitted.score(X, quality) == pytest.approx(1000 - COSTS.min(axis=1).mean())
    assert fitted.schedule(X[:1]) == [[(get_best_heuristics(X)[0], np.inf)]]


@pytest.mark.parametrize("parameters", [{}, {"cutoff": None}, {"choice": "random"}])
def test_missing_run_is_never_the_best(parameters):
    costs = COSTS.assign(never=np.nan, partly=np.where(X["x"] < 0, 0.1, np.nan))
    costs.iloc[:3], costs.iloc[3] = np.inf, np.nan
    fitted = create_small_selector(**parameters).fit(X, costs)
    on_right = TEST.features[TEST.features["x"] > 0]
    assert not fitted.recommend(on_right)[:, -2:].any()


def test_training_and_scoring_agree_that_a_missing_run_is_a_failure():
    rng = np.random.default_rng(0)
    uninformative = rng.random((400, 3))
    costs = pd.DataFrame(
        {"incomplete": np.where(rng.random(400) < 0.5, 1, np.nan), "complete": 5.0}
    )
    fitted = HeuristicSelector(cutoff=300, random_state=0).fit(uninformative[:200], costs[:200])
    assert fitted.score(uninformative[200:], costs[200:]) == -5


def test_one_informative_feature_among_many_is_found():
    noise = np.random.default_rng(0).random((120, 30))
    training, test = np.column_stack([X, noise[:90]]), np.column_stack([TEST.features, noise[90:]])
    fitted = create_small_selector().fit(training, COSTS)
    assert fitted.estimator_.max_features == 32
    assert (fitted.predict(test) == get_best_heuristics(TEST.features)).mean() > 0.7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("create", [create_small_selector, HeuristicSelector.paper])
@pytest.mark.parametrize(
    "costs",
    [[[1, 2]], [[1], [2], [np.inf]], [[np.inf, np.inf]] * 3, [[0, 0]] * 3, [[0, 1], [0, np.nan]]],
)
def test_degenerate_tables(create, costs):
    extreme = np.array([[np.nan, 1e300], [np.nan, -np.inf], [np.nan, 0]])
    fitted = create(cutoff=CUTOFF, random_state=0).fit(extreme[: len(costs)], costs)
    assert fitted.recommend(extreme)[np.arange(3), fitted.predict(extreme)].all()
    assert all(sum(time for _, time in plan) == CUTOFF for plan in fitted.schedule(extreme))


def test_suitable_runs():
    costs = np.array([[10, 11.9, 12.2, np.nan], [np.inf, 100, np.nan, 101]])
    assert CostMeasure(100).find_suitable(costs, 1.2).tolist() == [[1, 1, 0, 0], [0, 0, 0, 0]]
    accuracy = np.array([[0.9, 0.89, 0.8, np.inf]])
    assert CostMeasure(None, True).find_suitable(accuracy, 1.3).tolist() == [[1, 1, 0, 0]]


def test_paper_choice_is_random_and_independent_of_the_batch():
    fitted = HeuristicSelector.paper(cutoff=CUTOFF, random_state=0).fit(X, COSTS)
    assert fitted.estimator_.n_neighbors == 7
    choices = fitted.predict(TEST.features)
    assert set(choices[TEST.features["x"] < 0]) == {"left", "twin"}
    assert set(choices[TEST.features["x"] > 0]) == {"right"}
    assert fitted.predict(TEST.features[::-1]).tolist() == choices[::-1].tolist()
    assert fitted.schedule(TEST.features) == [[(choice, CUTOFF)] for choice in choices]


def test_paper_falls_back_on_the_single_best():
    all_negative = CoevolutionaryChainKNN.paper(n_evaluations=0, n_neighbors=90)
    costs = np.where(np.eye(4)[np.arange(90) % 4], 1, [9, 9, 5, 9])
    fitted = HeuristicSelector.paper(estimator=all_negative, cutoff=CUTOFF).fit(X, costs)
    assert set(fitted.predict(X)) == {2}


@pytest.mark.parametrize("form", ["multilabel", "multiclass"])
@pytest.mark.parametrize(
    "classifier",
    [
        RandomForestClassifier(5),
        KNeighborsClassifier(),
        GaussianNB(),
        RidgeClassifier(),
        make_pipeline(StandardScaler(), SVC()),
        CoevolutionaryChainKNN(n_trees=15),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_any_classifier_in_either_form(classifier, form, monkeypatch):
    monkeypatch.setitem(sk_hh.selection.suitability.DEFAULT_CLASSIFIER, "n_trees", 5)
    with_missing = X.assign(noise=X["noise"].mask(X["noise"] < 0.1))
    fitted = HeuristicSelector(classifier, cutoff=CUTOFF, form=form, random_state=0)
    assert fitted.fit(with_missing, COSTS).score(TEST.features, TEST.costs) > -2
    assert (fitted.recommend(TEST.features).sum(axis=1).max() == 1) == (form == "multiclass")
    assert len(fitted.schedule(with_missing)) == 90


def test_another_classifier_makes_the_choice():
    constant = DummyClassifier(strategy="constant", constant=1)
    fitted = HeuristicSelector(constant, cutoff=CUTOFF, form="multiclass").fit(X, COSTS)
    assert set(fitted.predict(X)) == {"twin"}
    one_varies = COSTS[["left", "steady"]].assign(steady=np.inf)
    fitted = HeuristicSelector(ClassifierChain(LogisticRegression()), cutoff=CUTOFF)
    assert set(fitted.fit(X, one_varies).predict(X)) == {"left"}


def test_explanations_are_neighbours_with_their_costs(selector):
    (table,) = selector.explain(pd.DataFrame({"x": [0.8], "noise": [0.5]}), n_neighbors=4)
    assert len(table) == 4 and (X.loc[table.index, "x"] > 0).all()
    assert table["weight"].is_monotonic_decreasing and 0 < table["weight"].sum() <= 1
    np.testing.assert_array_equal(table[COSTS.columns], COSTS.loc[table.index])


def test_results_are_independent_of_threads_and_pickling(selector):
    threaded = HeuristicSelector(cutoff=CUTOFF, random_state=0, n_jobs=2).fit(X, COSTS)
    assert pickle.loads(pickle.dumps(threaded)).schedule(X) == selector.schedule(X)


def test_model_selection_needs_no_routing():
    pipeline = make_pipeline(StandardScaler(), "passthrough", create_small_selector())
    grid = {"heuristicselector__estimator__n_neighbors": [1, 9]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, COSTS)
    choices = search.predict(TEST.features)
    assert sk_hh.recommend(search, TEST.features)[:, 2].tolist() == (choices == "right").tolist()
    assert sk_hh.schedule(search, TEST.features, 5)[0][0][0] == choices[0]
    assert len(sk_hh.explain(search, TEST.features)) == 30
    assert cross_val_score(create_small_selector(), X, COSTS, cv=2).mean() > -30
    assert (cross_val_predict(create_small_selector(), X, COSTS, cv=2) == "right").any()
    with pytest.raises(TypeError, match="StandardScaler"):
        sk_hh.recommend(make_pipeline(StandardScaler()), X)


def test_csp_features_from_files_and_models(tmp_path):
    models = [create(seed=seed) for create in (coloring, model_b) for seed in range(4)]
    write(models[0], path := tmp_path / "first.xml")
    table = CSPFeatures().set_output(transform="pandas").fit_transform([path, *models[1:]])
    pd.testing.assert_frame_equal(table, pd.DataFrame(map(features, models)))

    costs = pd.DataFrame({"dom": [1] * 4 + [9] * 4, "kappa": 5}, list("abcdefgh"))
    pipeline = make_pipeline(CSPFeatures(), create_small_selector()).fit(models, costs)
    sk_hh.save(pipeline, tmp_path / "model")
    for model in (pipeline, sk_hh.load(tmp_path / "model")):
        assert model.predict([str(path), model_b(seed=9)]).tolist() == ["dom", "kappa"]
    with pytest.raises(ValueError, match="no feature is named 'size'"):
        CSPFeatures(["size"]).transform(models)
    with pytest.raises(TypeError, match="in a list"):
        CSPFeatures().transform(path)


@pytest.mark.parametrize(
    ("parameters", "costs", "message"),
    [
        ({}, COSTS[::-1], "their order"),
        ({}, COSTS.rename({"i3": "other"}), "'i3', 'other' in only one"),
        ({}, COSTS["left"], "a column for each heuristic"),
        ({}, COSTS.to_numpy()[1:], "inconsistent numbers"),
        ({}, COSTS.assign(steady=-1), "row 0, column 3 is -1"),
        ({}, COSTS * 1000, "every run is past the cutoff"),
        ({}, COSTS * np.nan, "no run was made"),
        ({}, COSTS[["left", "left"]], "several columns 'left'"),
        ({}, COSTS.assign(steady=pd.Timedelta(seconds=30)), "durations"),
        ({"cutoff": 0}, COSTS, "cutoff"),
        ({"maximize": True}, COSTS, "cannot be maximised"),
        ({"form": "binary"}, COSTS, "form must be"),
        ({"tolerance": 0.2}, COSTS, "tolerance"),
    ],
)
def test_invalid_input_is_rejected(parameters, costs, message):
    with pytest.raises(ValueError, match=message):
        create_small_selector(**parameters).fit(X, costs)


def test_columns_named_by_numbers_are_matched_by_name_too():
    numbered = COSTS.set_axis(range(4), axis=1)
    fitted = create_small_selector().fit(X, numbered)
    par10 = COSTS["left"].where(X["x"] < 0, COSTS["right"]).mean()
    for costs in (numbered[[3, 2, 1, 0]], COSTS, COSTS.to_numpy()):
        assert fitted.score(X, costs) == pytest.approx(-par10)


def test_failed_refit_leaves_the_selector_unfitted():
    fitted = create_small_selector().fit(X, COSTS)
    with pytest.raises(ValueError, match="no run was made"):
        fitted.fit(X[["x"]], COSTS * np.nan)
    with pytest.raises(NotFittedError):
        fitted.predict(np.zeros((1, 1)))


def test_invalid_queries_are_rejected(selector):
    with pytest.raises(NotFittedError):
        HeuristicSelector().predict(X.to_numpy())
    with pytest.raises(ValueError, match="same order"):
        selector.predict(X[["noise", "x"]])
    with pytest.raises(ValueError, match="budget must be"):
        selector.schedule(X, budget=np.nan)
    with pytest.raises(ValueError, match="n_neighbors"):
        selector.explain(X, -1)


def test_search_score_is_independent_of_metadata_routing():
    def compute_best_score():
        grid = {"heuristicselector__tolerance": [1.5]}
        pipeline = make_pipeline(StandardScaler(), create_small_selector())
        return GridSearchCV(pipeline, grid, cv=2, refit=False).fit(X, COSTS).best_score_

    with config_context(enable_metadata_routing=True):
        routed = compute_best_score()
    assert routed == compute_best_score()


def test_score_uses_sample_weight(selector):
    queries = pd.DataFrame({"x": [-0.5] * 2, "noise": 0.5})
    costs = pd.DataFrame(1.0, queries.index, COSTS.columns).assign(left=[4, 8])
    assert selector.score(queries, costs, sample_weight=[3, 1]) == -5


def test_polars_frames_are_matched_by_name_as_pandas_ones_are():
    features, costs = pl.from_pandas(X), pl.from_pandas(COSTS)
    fitted = create_small_selector().fit(features, costs, feature_costs=pl.Series([0.0] * 90))
    assert fitted.feature_names_in_.tolist() == list(X)
    assert fitted.schedule(features) == create_small_selector().fit(X, COSTS).schedule(X)
    assert fitted.score(features, costs[:, ::-1]) == fitted.score(X, COSTS)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(features[:, ::-1])


def test_pipeline_from_models_may_have_pandas_output():
    models = [create(seed=seed) for create in (coloring, model_b) for seed in range(4)]
    costs = pd.DataFrame({"dom": [1] * 4 + [9] * 4, "kappa": 5}, list("abcdefgh"))
    pipeline = make_pipeline(CSPFeatures(), create_small_selector()).set_output(transform="pandas")
    assert pipeline.fit(models, costs).score(models, costs) == -3
    assert pipeline[-1].instances_.tolist() == list("abcdefgh")


@pytest.mark.parametrize(
    "rows", [["d/b.xml", "d/a.xml"], ["b.xml", "a.xml"], ["b", "a"], ["c", "a"]]
)
def test_files_in_another_order_than_their_costs_are_rejected(rows):
    costs = pd.DataFrame({"dom": [1, 2]}, rows)
    for instances in (["d/a.xml", "d/b.xml"], {"a": None, "b": None}):
        with pytest.raises(ValueError, match="in the order of the costs"):
            make_pipeline(CSPFeatures(), create_small_selector()).fit(instances, costs)
    CSPFeatures().fit([f"d/{row[-5:][0]}.xml" for row in rows], costs)


def test_presolve_is_learned_only_for_expensive_features():
    for spent in (None, 0, COSTS[["steady"]] / 3000):
        assert create_small_selector().fit(X, COSTS, feature_costs=spent).presolve_ == []
    fitted = create_small_selector().fit(X, COSTS, feature_costs=20)
    times = dict(fitted.presolve_)
    assert len(times) == 2 and "right" in times and all(1.5 < time < 5 for time in times.values())
    assert fitted.score(TEST.features, TEST.costs, feature_costs=20) > -6
    assert HeuristicSelector.paper(cutoff=CUTOFF).fit(X, COSTS, feature_costs=20).presolve_ == []


def test_no_presolver_runs_where_nothing_is_solved_before_the_features():
    assert create_small_selector().fit(X, COSTS + 40, feature_costs=2).presolve_ == []


def test_capped_run_is_between_a_success_and_a_timeout():
    # "reliable" always takes 20, but was mostly stopped at 2. "erratic" is fast, or never finishes.
    rng = np.random.default_rng(0)
    uninformative, erratic = rng.random((300, 2)), np.where(rng.random(300) < 0.7, 1, np.inf)
    capped = erratic == 1
    costs = pd.DataFrame({"erratic": erratic, "reliable": np.where(capped, np.nan, 20)})
    bounds = pd.DataFrame({"reliable": np.where(capped, 2, np.nan), "erratic": np.nan})

    def compute_expected_losses(costs, **metadata):
        fitted = create_small_selector().fit(uninformative, costs, **metadata)
        return fitted._cost_model.predict_losses(fitted._choose_heuristics(uninformative)[0]).mean(
            axis=0
        )

    full = compute_expected_losses(costs.assign(reliable=20))[1]
    assert (
        full
        < compute_expected_losses(costs, lower_bounds=bounds)[1]
        < 0.8 * compute_expected_losses(costs)[1]
    )


def test_heuristic_that_was_only_ever_capped_is_not_chosen():
    costs = pd.DataFrame({"stopped": np.inf, "slow": 60.0}, X.index)
    fitted = create_small_selector().fit(
        X, costs, lower_bounds=costs.assign(stopped=1, slow=np.nan)
    )
    assert fitted.schedule(X[:9]) == [[("slow", CUTOFF)]] * 9
    assert np.isnan(fitted.costs_[:, 0]).all()


@pytest.mark.parametrize("n_cores", [1, 2, 9])
def test_cores_share_no_heuristic_and_each_fills_its_budget(n_cores):
    rng = np.random.default_rng(0)
    uninformative, costs = rng.random((60, 3)), rng.lognormal(4, 3, (60, 6))
    fitted = create_small_selector().fit(uninformative, costs)
    schedules = fitted.parallel_schedule(uninformative, n_cores, 50)
    for cores, choice in zip(schedules, fitted.predict(uninformative), strict=True):
        names = [name for slots in cores for name, _ in slots]
        assert len(cores) == min(n_cores, 6) and len(set(names)) == len(names)
        assert choice in dict(cores[0]) and all(sum(dict(slots).values()) == 50 for slots in cores)


def test_second_core_gets_a_complementary_heuristic():
    costs = COSTS[["left", "twin", "right"]]
    uninformative = np.zeros((90, 1))
    (cores,) = (
        create_small_selector(max_slots=1)
        .fit(uninformative, costs)
        .parallel_schedule(uninformative[:1], 2)
    )
    assert {name for ((name, _),) in cores} == {"left", "right"}


def test_default_forest_grows_more_slowly_than_the_instances(monkeypatch):
    monkeypatch.setattr(sk_hh.selection.suitability, "MAX_FULL_DEPTH_ROWS", 100)
    rng = np.random.default_rng(0)
    tables = [(rng.random((n, 2)), rng.random((n, 3))) for n in (100, 500)]
    small, large = (HeuristicSelector().fit(*each).estimator_.metric_ for each in tables)
    assert len(large.features) < 1.5 * len(small.features)


def test_default_classifier_evolves_no_masks(selector):
    assert selector.estimator_.n_evaluations == 0 and selector.estimator_.support_.all()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"feature_costs": -1}, "must not be negative"),
        ({"feature_costs": [1, 2]}, "one for each of 90"),
        ({"feature_costs": COSTS["steady"][::-1]}, "their order"),
        ({"lower_bounds": COSTS[["left"]]}, "1 columns for 4"),
    ],
)
def test_invalid_metadata_is_rejected(metadata, message):
    with pytest.raises(ValueError, match=message):
        create_small_selector().fit(X, COSTS, **metadata)


@pytest.mark.parametrize(
    "durations",
    [
        timedelta(seconds=3),
        [timedelta(seconds=3)] * 90,
        np.timedelta64(3, "s"),
        pd.Series(pd.Timedelta("3s"), X.index),
        pl.Series([timedelta(seconds=3)] * 90),
        pl.DataFrame({"parse": [timedelta(seconds=3)] * 90, "probe": 1.0}),
        pa.array([timedelta(seconds=3)] * 90),
    ],
    ids=lambda durations: type(durations).__name__,
)
def test_durations_are_rejected(selector, durations):
    with pytest.raises(ValueError, match="feature_costs must be numbers, not durations"):
        create_small_selector().fit(X, COSTS, feature_costs=durations)
    with pytest.raises(ValueError, match="budget must be numbers, not durations"):
        selector.schedule(X, durations)
