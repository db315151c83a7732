"""sk_hh accepts the instances and labels that csp_backend does."""

import pytest
from typer.testing import CliRunner

from csp_backend import Model, features, write
from csp_backend.generators import coloring
from sk_hh.cli import app
from sk_hh.csp import CSPFeatures


def test_features_take_the_mapping_that_label_takes():
    instances = {f"graph-{seed}": coloring(seed=seed) for seed in range(2)}
    expected = [list(features(each).values()) for each in instances.values()]
    assert CSPFeatures().transform(instances).tolist() == expected


def test_a_model_is_accepted_in_place_of_a_csp():
    model = Model()
    model.array("x", 3, range(2))
    assert CSPFeatures(["variables"]).transform([model]).tolist() == [[3]]
    with pytest.raises(TypeError, match="put a single one in a list"):
        CSPFeatures().transform(model)


def test_no_solver_is_trained_on_time_outs_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(coloring(seed=0), "graph.xml")
    result = CliRunner().invoke(app, "train-solver graph.xml --work-limit 10 --jobs 1 --out m.npz")
    assert result.exit_code == 1
    assert "raise the limit" in result.output
    assert not (tmp_path / "m.npz").exists()
