import itertools
import math

import numpy as np
import pytest

from csp_backend import Model, features, generators, read
from csp_backend.backends.native.engine import structure
from csp_backend.modelling.problem import CSP
from tests.csp_backend.test_search import get_allowed_pairs

PAPER_FEATURES = ["density", "tightness", "kappa", "clustering"]


def compute_paper_features(csp):
    return [features(csp)[name] for name in PAPER_FEATURES]


@pytest.mark.parametrize("values", [6, 70])
def test_features_match_their_definitions(values):
    csp = generators.geometric(variables=70, values=values, distance=0.15, seed=0)
    pairs, n = get_allowed_pairs(csp), len(csp.names)
    tightness = [1 - len(allowed) / values**2 for allowed in pairs.values()]
    edges = set(map(frozenset, pairs))
    clustering = []
    for x in range(n):
        neighbour_pairs = list(itertools.combinations([y for y in range(n) if {x, y} in edges], 2))
        clustering.append(
            np.mean([set(pair) in edges for pair in neighbour_pairs]) if neighbour_pairs else 0
        )
    kappa = -sum(math.log2(1 - each) for each in tightness) / (n * math.log2(values))
    expected = [len(pairs) / math.comb(n, 2), np.mean(tightness), kappa, np.mean(clustering)]
    assert compute_paper_features(csp) == pytest.approx(expected)


def test_an_n_ary_constraint_is_a_clique_with_its_fraction_of_forbidden_tuples():
    model = Model()
    a, b, c, _ = (model.variable(name, range(2)) for name in "abcd")
    model.add(a + b + c == 1)
    assert compute_paper_features(model) == pytest.approx(
        [3 / 6, 5 / 8, -math.log2(3 / 8) / 4, 3 / 4]
    )


def test_tightness_is_sampled_where_it_cannot_be_counted():
    model = Model()
    a, b, c = (model.variable(name, range(1000)) for name in "abc")
    model.add(a + b <= c)
    assert features(model)["tightness"] == pytest.approx(5 / 6, abs=0.05)


def test_a_huge_graph_is_measured_on_a_sample(monkeypatch):
    exact = compute_paper_features(generators.coloring(vertices=400, edges=40_000, seed=0))
    monkeypatch.setattr(structure, "MAX_EDGES", 0)
    sampled = compute_paper_features(generators.coloring(vertices=400, edges=40_000, seed=0))
    assert sampled != exact
    assert sampled == pytest.approx(exact, rel=0.02)


def test_both_forms_of_bqwh_have_the_same_features(data):
    tables = read(next((data / "csp" / "xcsp2" / "bqwh-15-106").glob("*15-106-0*")))
    assert features(tables)["density"] == pytest.approx(644 / math.comb(106, 2))
    xcsp3_models = [read(path) for path in (data / "csp" / "xcsp3" / "bqwh-15-106").glob("*106-0*")]
    assert any(
        compute_paper_features(model) == pytest.approx(compute_paper_features(tables))
        for model in xcsp3_models
    )


@pytest.mark.parametrize("domains", [(), (range(1),), (range(3), ())])
def test_degenerate_models_have_finite_features(domains):
    values = features(CSP(tuple(range(len(domains))), domains, ()))
    assert np.isfinite(list(values.values())).all()
