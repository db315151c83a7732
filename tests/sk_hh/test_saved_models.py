import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sk_hh
from sk_hh import CoevolutionaryChainKNN, HeuristicSelector
from tests.sk_hh.selection_helpers import CUTOFF, create_scenario, create_small_selector

SCENARIO = create_scenario(40)
X, COSTS = SCENARIO.features, SCENARIO.costs.mask(np.eye(40, 4, dtype=bool))
STORED = Path(__file__).parent / "stored"


@pytest.fixture
def saved(tmp_path):
    sk_hh.save(create_small_selector().fit(X, COSTS), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "selector",
    [
        HeuristicSelector(cutoff=np.int64(100), unit="work", random_state=np.random.RandomState(0)),
        HeuristicSelector.paper(cutoff=CUTOFF),
        create_small_selector(form="multiclass"),
        create_small_selector(cutoff=None, maximize=True),
    ],
)
@pytest.mark.parametrize("named", [True, False])
def test_loaded_selector_reproduces_predictions(selector, named, tmp_path):
    features, costs = (X, COSTS) if named else (X.to_numpy(), COSTS.to_numpy())
    sk_hh.save(selector.fit(features, costs), tmp_path / "model")
    loaded = sk_hh.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(features), selector.predict(features), strict=True)
    np.testing.assert_array_equal(loaded.recommend(features), selector.recommend(features))
    assert loaded.schedule(features) == selector.schedule(features) and loaded.unit == selector.unit
    pd.testing.assert_frame_equal(loaded.explain(features)[0], selector.explain(features)[0])


def test_new_process_reproduces_schedules(tmp_path):
    search = GridSearchCV(create_small_selector(), {"tolerance": [1.5]}, cv=2).fit(X, COSTS)
    sk_hh.save(search, tmp_path / "model")
    X.to_csv(tmp_path / "features.csv")
    command = [sys.executable, "-m", "sk_hh", "recommend", "model", "features.csv", "--json"]
    answers = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert [list(map(tuple, each["schedule"])) for each in answers] == sk_hh.schedule(search, X)


@pytest.mark.parametrize("names", [COSTS.columns, pd.MultiIndex.from_product([["a", "b"]] * 2)])
def test_classifier_round_trips(names, tmp_path):
    model = CoevolutionaryChainKNN(n_trees=5).fit(X, (COSTS < 5).set_axis(names, axis=1))
    sk_hh.save(model, tmp_path / "model")
    pd.testing.assert_frame_equal(sk_hh.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["format-1-forest", "format-1-paper", "format-2-forest"])
def test_stored_models_reproduce_predictions(name):
    selector = sk_hh.load(STORED / f"{name}.npz")
    expected = json.loads((STORED / f"{name}.json").read_text())
    queries = np.array(expected["queries"])
    assert dict(selector.presolve_) == expected.get("presolve", {})
    assert selector.predict(queries).tolist() == expected["choices"]
    assert selector.recommend(queries).tolist() == expected["suitable"]
    assert list(map(dict, selector.schedule(queries))) == list(
        map(pytest.approx, expected["schedules"])
    )


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (HeuristicSelector(GaussianNB(), cutoff=CUTOFF), "GaussianNB"),
        (make_pipeline(StandardScaler(), create_small_selector()), "StandardScaler"),
    ],
)
def test_third_party_estimator_is_rejected_and_the_file_kept(saved, model, name):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match=f"cannot save a {name}"):
        sk_hh.save(model.fit(X, COSTS), saved)
    assert saved.read_bytes() == before


def test_full_disk_keeps_the_previous_file(saved, monkeypatch):
    def fail(file, array, **options):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(OSError, match="No space"):
        sk_hh.save(sk_hh.load(saved), saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("header", np.frombuffer(b'{"format": 4}', np.uint8), "newer release"),
        ("costs", np.array([print], object), "allow_pickle"),
        ("filled_costs", np.zeros((3, 4)), "has the shape"),
        ("classifier/forest.members", np.array([10**6], np.int32), "leaves"),
    ],
)
def test_damaged_file_is_rejected(saved, name, value, message):
    with np.load(saved) as arrays, (changed := saved.with_name("changed")).open("wb") as file:
        np.savez(file, **{**arrays, name: value})
    with pytest.raises(ValueError, match=f"changed is not a usable.*{message}"):
        sk_hh.load(changed)


def test_truncated_file_is_rejected(saved):
    saved.write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(ValueError, match="not a usable sk_hh model"):
        sk_hh.load(saved)


def test_format_2_quality_model_keeps_the_absolute_measure():
    """Heuristic "b" has the better mean on its training data, and "a" the better relative gap."""
    selector = sk_hh.load(STORED / "format-2-quality.npz")
    expected = json.loads((STORED / "format-2-quality.json").read_text())
    queries = np.array(expected["queries"])
    assert selector.predict(queries).tolist() == expected["choices"]
    assert selector.recommend(queries).tolist() == expected["suitable"]
    assert selector.single_best_ == expected["single_best"] == "b" and not selector.relative_gap
