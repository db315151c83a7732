from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

from csp_backend import ModelError, features, generators, read, solve
from csp_backend.cli import app
from csp_backend.generators import FAMILIES
from hh_core.execution.fingerprints import compute_digest


def get_scopes(csp):
    return [tuple(scope) for each in csp.constraints for scope in each.scopes.tolist()]


@pytest.mark.parametrize("family", FAMILIES.values())
def test_the_seed_determines_the_instance(family):
    first, repeated, other = (compute_digest(family(seed=seed)) for seed in (1, 1, 2))
    assert first == repeated != other


@pytest.mark.parametrize(("tightness", "forbidden"), [(0, 0), (0.2, 5), (0.8, 20), (1, 25)])
def test_model_b_has_exact_counts(tightness, forbidden):
    csp = generators.model_b(variables=9, values=5, constraints=36, tightness=tightness, seed=0)
    assert sorted(get_scopes(csp)) == [(a, b) for a in range(9) for b in range(a + 1, 9)]
    for table in csp.constraints:
        tuple_count = len(np.unique(table.tuples, axis=0))
        assert (25 - tuple_count if table.supports else tuple_count) == forbidden


def test_a_large_sparse_graph_does_not_list_all_pairs():
    pairs = get_scopes(generators.coloring(vertices=200_000, edges=1000, seed=0))
    assert len(set(pairs)) == 1000
    assert all(0 <= a < b < 200_000 for a, b in pairs)


@pytest.mark.parametrize(("distance", "expected"), [(0, 0), (1.5, 45)])
def test_geometric_joins_near_points(distance, expected):
    assert generators.geometric(variables=10, distance=distance, seed=0).n_constraints == expected


def test_satellites_link_only_to_the_main_component():
    components = [
        [max(v - 17, 0) // 8 for v in pair] for pair in get_scopes(generators.composed(seed=0))
    ]
    counts = Counter("main" if b == 0 else "link" if a == 0 else a == b for a, b in components)
    assert counts == {"main": 200, "link": 200, True: 220}


@pytest.mark.parametrize("seed", range(5))
def test_quasigroups_are_balanced_and_satisfiable(seed):
    csp = generators.quasigroup(order=10, holes=53, seed=seed)
    assert Counter(len(each.terms) for each in csp.constraints) == {5: 14, 6: 6}
    assert solve(csp).status == "sat"


@pytest.mark.parametrize("seed", range(5))
def test_hard_cores_are_unsatisfiable(seed):
    assert solve(generators.hard_core(booleans=30, clauses=80, seed=seed)).status == "unsat"


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        ("model_b", {"variables": 5}, "constraints must lie between 0 and 10"),
        ("model_b", {"tightness": float("nan")}, "tightness"),
        ("model_b", {"values": 10**6}, "cells in tables"),
        ("geometric", {"variables": 10**6}, "cells in tables"),
        ("quasigroup", {"order": 5}, "holes"),
        ("coloring", {"edges": -1}, "edges"),
        ("hard_core", {"clauses": 3}, "clauses"),
    ],
)
def test_an_invalid_parameter_is_named_in_the_error(family, arguments, message):
    with pytest.raises(ModelError, match=message):
        FAMILIES[family](seed=0, **arguments)


@pytest.mark.parametrize(
    ("family", "series"),
    [("composed", "composed-25-10-20"), ("quasigroup", "bqwh-15-106"), ("hard_core", "ehi-85")],
)
def test_defaults_resemble_the_real_series(data, family, series):
    files = sorted((data / "csp" / "xcsp3" / series).iterdir())[:5]
    real = [features(read(path)) for path in files]
    generated = [features(FAMILIES[family](seed=seed)) for seed in range(5)]
    for name in ("density", "tightness", "kappa", "clustering"):
        actual, expected = (np.mean([row[name] for row in rows]) for rows in (generated, real))
        assert actual == pytest.approx(expected, rel=0.1), name


@pytest.mark.parametrize(("out", "count"), [("model_b-001.xml", "1"), (".", "3")])
def test_the_command_replaces_a_file_only_if_forced(tmp_path, out, count):
    existing_file = tmp_path / "model_b-001.xml"
    existing_file.write_text("original")
    arguments = ["generate", "model-b", "--count", count, "--out", str(tmp_path / out)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1
    assert "model_b-001.xml exists" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
    assert CliRunner().invoke(app, [*arguments, "--force"]).exit_code == 0
    assert "<instance" in existing_file.read_text()


@pytest.mark.parametrize("population, size", [(225, 50), (9, 4), (4, 0), (1, 1), (2000, 7)])
def test_vectorised_subsets_equal_those_of_numpy_choice(population, size):
    rng, repeated = np.random.default_rng(0), np.random.default_rng(0)
    expected = [
        repeated.choice(population, size, replace=False, shuffle=False) for _ in range(1100)
    ]
    assert np.array_equal(generators._sample_subsets(1100, population, size, rng), expected)
    assert rng.integers(2**30) == repeated.integers(2**30)
