"""The learned solver, its commands and EHH."""

import itertools
import json
import subprocess
import sys

import constraint
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import sk_hh
from csp_backend import FEATURES, PORTFOLIO, Model, Strategy, features, read, solve, write
from csp_backend.generators import coloring, hard_core, model_b, quasigroup
from csp_backend.orderings import ORDERINGS, Ordering
from sk_hh import HeuristicSelector
from sk_hh.cli import app
from sk_hh.csp import EHH, CSPFeatures, LearnedSolver
from sk_hh.csp.ehh import apply_nearest_rule
from sk_hh.csp.training_instances import generate_training_instances


def build_square(seed):
    return quasigroup(order=8, holes=30 + seed % 9, seed=seed)


def build_graph(seed):
    return coloring(vertices=20, edges=40 + seed % 9, seed=seed)


INSTANCES = [build(seed) for build in (build_square, build_graph) for seed in range(12)]


def build_costs(for_squares="kappa", for_graphs="dom+fc"):
    return pd.DataFrame(
        {for_squares: [1] * 12 + [np.inf] * 12, for_graphs: [np.inf] * 12 + [1] * 12}
    )


def fit_on_instances(*steps, table=None):
    pipeline = make_pipeline(CSPFeatures(), *steps, HeuristicSelector(cutoff=20, random_state=0))
    return pipeline.fit(INSTANCES, build_costs() if table is None else table)


def fit_on_features(*steps):
    table = pd.DataFrame(map(features, INSTANCES))[["variables", "density"]]
    return make_pipeline(*steps, HeuristicSelector(cutoff=20, random_state=0)).fit(
        table, build_costs()
    )


@pytest.mark.parametrize("build", [fit_on_instances, fit_on_features])
@pytest.mark.parametrize("steps", [(), (StandardScaler(),)])
def test_the_solver_runs_the_selected_strategy(build, steps):
    solver = LearnedSolver(build(*steps), head_start=0)
    for csp, name in (build_square(13), "kappa"), (build_graph(13), "dom+fc"):
        result, direct = solver.solve(csp), solve(csp, name)
        assert result.strategies == (name,)
        assert (result.solution, result.work) == (direct.solution, direct.work)


def test_an_instance_outside_the_training_range_gets_the_default():
    result = LearnedSolver(fit_on_instances(), head_start=0).solve(hard_core(seed=0))
    assert (result.status, result.strategies) == ("unsat", ("chain",))


def test_an_easy_instance_is_solved_before_the_selector_is_asked():
    assert LearnedSolver(fit_on_instances()).solve(build_square(13)).strategies == ("chain",)


def test_limits_cover_the_head_start_and_the_schedule():
    hard = model_b(variables=28, values=27, constraints=378, tightness=0.235, seed=0)
    result = LearnedSolver().solve(hard, work_limit=3 * 10**6)
    assert result.status == "unknown" and len(result.strategies) > 1
    assert result.work == pytest.approx(3 * 10**6, rel=0.01)
    ticks = itertools.count()
    assert LearnedSolver(time_limit=9).solve(hard, clock=lambda: next(ticks)).status == "unknown"
    assert LearnedSolver(head_start=0).solve(hard, time_limit=0).status == "unknown"


def test_the_shipped_model_knows_the_portfolio_and_saves_work():
    solver = LearnedSolver()
    assert solver.model.heuristics_.tolist() == list(PORTFOLIO)
    assert solver.model.instances_[0] in generate_training_instances(1)
    instances = [model_b(variables=24, constraints=220, tightness=0.28, seed=s) for s in range(5)]
    learned, default = ([each(csp) for csp in instances] for each in (solver.solve, solve))
    assert [each.status for each in learned] == [each.status for each in default]
    assert sum(each.work for each in learned) < sum(each.work for each in default)


def test_custom_orderings_are_matched_by_name():
    def select_last(state):
        return np.flatnonzero(state.sizes > 1)[-1]

    model = fit_on_instances(table=build_costs(for_squares="select_last"))
    with pytest.raises(ValueError, match="'select_last' is not a strategy"):
        LearnedSolver(model)
    solver = LearnedSolver(model, strategies=[select_last], head_start=0)
    assert solver.solve(build_square(13)).strategies == ("select_last",)


def test_a_model_of_other_features_is_refused():
    selector = HeuristicSelector(cutoff=20).fit(pd.DataFrame({"clauses": range(24)}), build_costs())
    with pytest.raises(ValueError, match="no feature is named 'clauses'"):
        LearnedSolver(selector)


def test_unnamed_features_of_another_number_are_refused():
    with pytest.raises(ValueError, match="takes 4 features"):
        LearnedSolver(HeuristicSelector(cutoff=20).fit(np.eye(24, 4), build_costs()))


def test_a_nested_pipeline_is_followed():
    preprocessing = make_pipeline(CSPFeatures(), StandardScaler())
    model = make_pipeline(preprocessing, HeuristicSelector(cutoff=20, random_state=0))
    solver = LearnedSolver(model.fit(INSTANCES, build_costs()), head_start=0)
    assert solver.solve(build_square(13)).strategies == ("kappa",)


def test_it_is_a_python_constraint_solver():
    problem = constraint.Problem(LearnedSolver(head_start=0))
    problem.addVariables("abc", range(1, 6))
    problem.addConstraint(lambda a, b, c: a * a + b * b == c * c and a < b, "abc")
    assert problem.getSolution() == {"a": 3, "b": 4, "c": 5}
    assert problem.getSolutions() == [{"a": 3, "b": 4, "c": 5}]


def test_one_command_trains_and_another_solves(tmp_path):
    (directory := tmp_path / "instances").mkdir()
    for number, csp in enumerate(INSTANCES[8:16]):
        write(csp, directory / f"{number}.xml")
    model, run = tmp_path / "own.npz", CliRunner().invoke
    options = ["-o", str(model), "-j", "1", "-s", "dom,kappa", "--work-limit", "1000000"]
    assert run(app, ["train-solver", str(directory), *options]).exit_code == 0
    assert sk_hh.load(model).heuristics_.tolist() == ["dom", "kappa"]
    assert set(sk_hh.load(model).feature_names_in_) <= set(FEATURES)
    solved = run(app, ["solve", str(directory / "0.xml"), "--model", str(model), "--json"])
    assert json.loads(solved.stdout)["status"] == "sat"
    assert "s SATISFIABLE" in run(app, ["solve", str(directory / "0.xml")]).stdout
    timed_out = run(app, ["solve", str(directory / "0.xml"), "--time-limit", "1e-9"])
    assert timed_out.exit_code == 0 and "before the search began" in timed_out.stdout

    rejected = run(app, ["solve", str(directory / "0.xml"), "--model", str(directory / "1.xml")])
    assert rejected.exit_code == 1 and "1.xml is not a usable" in rejected.stderr
    original = (directory / "1.xml").read_bytes()
    assert run(app, ["train-solver", str(directory), "-o", str(directory / "1.xml")]).exit_code == 1
    assert (directory / "1.xml").read_bytes() == original


def test_the_apply_nearest_rule_fires():
    """A distant rule never applies, so the search equals that of the near rule's ordering."""
    csp = model_b(variables=15, values=6, constraints=60, tightness=0.3, seed=1)
    nodes = {name: solve(csp, name).nodes for name in ("dom", "deg", "kappa")}
    assert len(set(nodes.values())) == 3
    for name in nodes:
        rules = (9, 9, 9, ORDERINGS.index("wdeg"), 0.5, 0.3, 1, ORDERINGS.index(name))
        assert solve(csp, Ordering("rules", apply_nearest_rule, rules)).nodes == nodes[name]


def test_ehh_learns_to_avoid_an_ordering_that_fails():
    instances = [hard_core(seed=seed) for seed in range(2)]
    ehh = EHH(["deg", "dom/wdeg"], pop_size=6, n_evaluations=15, work_limit=10**8, random_state=0)
    ehh.fit(instances)
    works = [solve(csp, ehh.ordering_).work for csp in instances]
    assert ehh.work_ == pytest.approx(np.mean(works))
    assert ehh.work_ < np.mean([solve(csp, "deg", work_limit=10**8).work for csp in instances])
    assert "dom/wdeg" in set(ehh.rules_["ordering"])


def test_an_empty_model_has_an_empty_solution():
    assert LearnedSolver(head_start=0).solve(Model()).solution == {}
    assert LearnedSolver().schedule(Model())[0][0] == Strategy.of("chain")


def test_the_command_chooses_as_the_class_does_without_scikit_learn(tmp_path):
    csp, file = model_b(tightness=0.25, seed=0), tmp_path / "hard.xml"
    write(csp, file)
    code = f"""
import sys
from sk_hh.cli import app
app(["solve", {str(file)!r}, "--json"], standalone_mode=False)
assert not {{"sklearn", "pandas"}} & set(sys.modules)
"""
    printed = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    expected = LearnedSolver().solve(read(file))
    assert (printed["strategies"], printed["work"]) == (list(expected.strategies), expected.work)
