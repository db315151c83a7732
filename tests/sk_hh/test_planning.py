import json
import subprocess
import sys

import numpy as np
import pytest

import sk_hh
from sk_hh import CoevolutionaryChainKNN, HeuristicSelector
from sk_hh.selection.planning import Planner
from sk_hh.selection.saved_forest import SavedChain
from tests.sk_hh.selection_helpers import CUTOFF, create_scenario
from tests.sk_hh.test_saved_models import STORED

SCENARIO = create_scenario(60)
X = SCENARIO.features
COSTS = SCENARIO.costs * np.random.default_rng(0).lognormal(0, 1.5, (60, 4))


def flatten_schedules(cores):
    return [part for slots in cores for slot in slots for part in slot]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("planning") / "model.npz"
    sk_hh.save(HeuristicSelector(cutoff=CUTOFF, random_state=0).fit(X, COSTS, 10), path)
    return path


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_uncompiled_plan_matches_the_selector(saved, n_jobs):
    selector, planner = sk_hh.load(saved), Planner.load(saved)
    assert planner.presolve == selector.presolve_ != [] and planner.features == list(X)
    expected = selector.parallel_schedule(X[:4], n_jobs, 70)
    for row, cores in zip(X[:4].to_dict("records"), expected, strict=True):
        assert flatten_schedules(planner.build_plan(row, 70, n_jobs)) == pytest.approx(
            flatten_schedules(cores)
        )
        assert Planner.from_selector(selector).build_plan({"extra": 1, **row}, 70, n_jobs) == cores
    assert planner.rank_heuristics(row)[0] == selector.predict(X[3:4])[0]
    assert planner.build_plan(row, 0) == []


def test_planner_imports_only_numpy(saved):
    code = f"""
import sys
from sk_hh.selection.planning import Planner
assert Planner.load({str(saved)!r}).build_plan({{"x": 0.5}}, n_jobs=2)
assert not {{"numba", "pandas", "scipy", "sklearn"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_plan_without_features_covers_all_instance_families():
    selector = HeuristicSelector(CoevolutionaryChainKNN(n_trees=5), cutoff=CUTOFF)
    (slots,) = Planner.from_selector(selector.fit(X, SCENARIO.costs[["left", "right"]])).build_plan(
        None
    )
    assert min(dict(slots)[name] for name in ("left", "right")) > 2


@pytest.mark.parametrize("name", ["format-1-forest", "format-1-paper", "format-2-forest"])
def test_stored_models_reproduce_their_schedules(name):
    planner = Planner.load(STORED / f"{name}.npz")
    expected = json.loads((STORED / f"{name}.json").read_text())
    for query, slots in zip(expected["queries"], expected["schedules"], strict=True):
        (plan,) = planner.build_plan(dict(zip(planner.features, query, strict=True)))
        assert dict(plan) == pytest.approx(slots)
    suitable = planner.recommend(np.array(expected["queries"]), None).suitable
    assert [[name in row for name in planner.heuristics] for row in suitable] == expected[
        "suitable"
    ]


def test_file_without_selector_or_with_corrupt_forest_is_rejected(saved, tmp_path):
    sk_hh.save(CoevolutionaryChainKNN(n_trees=5).fit(X, COSTS < 5), path := tmp_path / "other.npz")
    with pytest.raises(ValueError, match="not a HeuristicSelector"):
        Planner.load(path)
    with np.load(saved) as arrays:
        np.savez(
            path, **{**arrays, "classifier/forest.links": 0 * arrays["classifier/forest.links"]}
        )
    with pytest.raises(ValueError, match=r"other\.npz is not a usable"):
        Planner.load(path)


@pytest.mark.parametrize("row_count", [3, 60])
def test_recommendations_match_the_selector(saved, row_count):
    selector, queries = sk_hh.load(saved), X[:row_count].to_numpy() * 1.1
    neighbors, choices, suitable, schedules = Planner.load(saved).recommend(queries, 70)
    assert choices == selector.predict(queries).tolist()
    assert suitable == [selector.heuristics_[row].tolist() for row in selector.recommend(queries)]
    assert flatten_schedules(schedules) == pytest.approx(
        flatten_schedules(selector.schedule(queries, 70))
    )
    with np.load(saved) as arrays:
        probabilities = SavedChain(arrays, COSTS.shape).predict_proba(neighbors)
    expected = np.array(selector.estimator_.predict_proba(queries))[:, :, 1].T
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(("row_count", "allowed"), [(2, set()), (60, {"numba", "scipy"})])
def test_recommend_command_imports_neither_pandas_nor_sklearn(saved, tmp_path, row_count, allowed):
    X[:row_count].to_csv(path := tmp_path / "features.csv")
    code = f"""
import sys
from sk_hh.cli import app
app(["recommend", {str(saved)!r}, {str(path)!r}, "--explain", "1"], standalone_mode=False)
print(*{{"numba", "pandas", "scipy", "sklearn"}} & set(sys.modules))
"""
    *output, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert set(modules.split()) <= allowed and "Neighbours of i1 " in "".join(output)
