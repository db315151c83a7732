"""MCHH satisfies the contract of a pymoo algorithm."""

import copy
import pickle
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest
from pymoo.core.evaluator import Evaluator
from pymoo.core.population import Population
from pymoo.core.termination import TerminateIfAll, TerminateIfAny
from pymoo.operators.sampling.rnd import FloatRandomSampling
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.termination import get_termination
from pymoo.termination.collection import TerminationCollection
from pymoo.termination.default import DefaultMultiObjectiveTermination
from pymoo.util.archive import MultiObjectiveArchive

from pymoo_hh import MCHH, Stagnation
from tests.pymoo_hh.problems import Spy, create_mixed_problem, find_non_dominated, run_minimize

for_default_and_paper = pytest.mark.parametrize("create_algorithm", [MCHH, MCHH.paper])


@for_default_and_paper
def test_result_is_every_non_dominated_evaluated_point(create_algorithm):
    problem = Spy()
    res = run_minimize(
        problem,
        create_algorithm(),
        300,
        callback=lambda algorithm: algorithm.n_gen % 7 or algorithm.opt,
    )
    assert sorted(map(tuple, res.F)) == sorted(
        find_non_dominated([problem.f(x) for x in problem.evaluated_points])
    )
    assert np.array_equal(res.F, [problem.f(x) for x in res.X])


@for_default_and_paper
def test_a_seed_determines_the_run_even_with_tied_violations(create_algorithm):
    runs = []
    for global_seed in (0, 1):
        np.random.seed(global_seed)  # noqa: NPY002
        runs.append(
            run_minimize(
                Spy(g=lambda x: float(x[0] < 0.97)), create_algorithm()
            ).problem.evaluated_points
        )
    assert np.array_equal(*runs)


@for_default_and_paper
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_a_checkpoint_resumes_exactly_and_shares_no_state(create_algorithm, duplicate):
    problem = get_problem("dtlz1")
    uninterrupted = run_minimize(problem, create_algorithm(), 200)
    algorithm = create_algorithm().setup(problem, termination=("n_evals", 200), seed=1)
    while algorithm.evaluator.n_eval < 103:
        algorithm.next()
    checkpoint = duplicate(algorithm)
    algorithm.random_state.random()
    algorithm.run()
    assert np.array_equal(checkpoint.run().X, uninterrupted.X)
    assert np.array_equal(checkpoint.transition_matrix, uninterrupted.algorithm.transition_matrix)
    assert not np.array_equal(algorithm.evaluated.get("X"), checkpoint.evaluated.get("X"))


@for_default_and_paper
@pytest.mark.parametrize("n_evals", [5, 100])
def test_batches_spend_exactly_the_budget(create_algorithm, n_evals):
    assert (
        len(run_minimize(Spy(), create_algorithm(n_offsprings=8), n_evals).problem.evaluated_points)
        == n_evals
    )


@pytest.mark.parametrize(
    ("combine", "expected_count"),
    [(TerminateIfAny, 30), (TerminationCollection, 30), (TerminateIfAll, 50)],
)
def test_a_budget_inside_a_combined_termination_is_exact(combine, expected_count):
    termination = combine(get_termination("n_evals", 30), get_termination("n_evals", 50))
    assert (
        len(minimize(Spy(), MCHH(n_offsprings=8), termination, seed=1).problem.evaluated_points)
        == expected_count
    )


@pytest.mark.parametrize(
    "termination", [("n_gen", 30), DefaultMultiObjectiveTermination(n_max_gen=40)]
)
def test_pymoos_terminations(termination):
    assert len(minimize(Spy(), MCHH(), termination, seed=1).F) > 0


def test_a_time_limit_stops_the_run(monkeypatch):
    problem = Spy()
    monkeypatch.setattr(time, "time", lambda: float(len(problem.evaluated_points)))
    minimize(problem, MCHH(), ("time", 25), seed=1)
    assert len(problem.evaluated_points) == 25


def test_the_default_termination_waits_for_convergence():
    algorithm = MCHH()
    assert isinstance(algorithm.termination, Stagnation)
    algorithm.termination.period = 150
    res = minimize(get_problem("zdt1", n_var=4), algorithm, seed=1)
    assert 300 <= res.algorithm.evaluator.n_eval < 3000
    assert np.median(res.F[:, 1] - (1 - np.sqrt(res.F[:, 0]))) < 1e-3


@pytest.mark.parametrize("problem", [Spy(lambda x: np.nan, n_obj=1), Spy(g=lambda x: 1.0)])
def test_stagnation_ends_a_run_without_a_feasible_point(problem):
    assert minimize(problem, MCHH(), Stagnation(period=30), seed=1).algorithm.evaluator.n_eval == 60


def test_ask_and_tell_with_new_objects_equals_minimize():
    problem = Spy()
    algorithm = MCHH(n_offsprings=4).setup(problem, termination=("n_evals", 80), seed=1)
    while algorithm.has_next():
        pop = Population.new(X=algorithm.ask().get("X"))
        algorithm.evaluator.eval(problem, pop)
        algorithm.tell(infills=pop)
    assert np.array_equal(algorithm.result().F, run_minimize(Spy(), MCHH(n_offsprings=4), 80).F)


def test_children_can_be_told_late_and_out_of_order():
    problem = Spy()
    algorithm = MCHH().setup(problem, seed=1)
    algorithm.next()
    for _ in range(20):
        for pop in reversed([algorithm.ask() for _ in range(4)]):
            algorithm.tell(infills=Evaluator().eval(problem, pop))
    assert algorithm.trace["children"].sum() == 80
    assert len(np.unique(problem.evaluated_points, axis=0)) == len(problem.evaluated_points)


def test_telling_a_point_without_values_is_refused():
    algorithm = MCHH().setup(Spy())
    with pytest.raises(ValueError, match="0 values of F, not 2"):
        algorithm.tell(infills=algorithm.ask())


def test_a_warm_start_is_not_evaluated_again():
    first = run_minimize(Spy(), MCHH(), 60)
    X, F = first.algorithm.evaluated.get("X", "F")
    for start in (first.algorithm.evaluated, Population.new(X=X, F=F)):
        second = run_minimize(Spy(), MCHH(sampling=start), 10)
        assert len(second.problem.evaluated_points) == 10
        assert set(map(tuple, second.F)) == find_non_dominated(second.algorithm.evaluated.get("F"))
        assert np.array_equal(second.algorithm.evaluated.get("X")[:60], X)


def test_sampling_by_array_or_operator():
    start = np.array([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])
    assert np.array_equal(
        run_minimize(Spy(), MCHH(sampling=start), 30).problem.evaluated_points[:2], start
    )
    assert (
        len(run_minimize(Spy(), MCHH(sampling=FloatRandomSampling()), 30).problem.evaluated_points)
        == 30
    )


DESIGN = {"material": "wood", "bolts": 3, "coat": False, "width": 2.0}


@pytest.mark.parametrize("start", [DESIGN, [DESIGN], np.array([DESIGN, DESIGN | {"bolts": 4}])])
def test_sampling_by_dicts(start):
    assert (
        run_minimize(create_mixed_problem(), MCHH(sampling=start), 20).problem.evaluated_points[0]
        == DESIGN
    )


def test_initial_points_are_made_valid():
    problem = Spy(xu=9, vtype=int)
    assert run_minimize(problem, MCHH(sampling=[2.4, 30, -1]), 5).problem.evaluated_points[
        0
    ].tolist() == [2, 9, 0]


@pytest.mark.parametrize(
    ("problem", "start", "message"),
    [
        (Spy(), [], "no point"),
        (Spy(), [0.5, 0.5], "point 0 of sampling.*shape"),
        (Spy(), [[0.5] * 3, [0.5, np.nan, 0.5]], "point 1 of sampling.*NaN"),
        (create_mixed_problem(), {"material": "wood"}, "point 0 of sampling.*bolts"),
        (
            create_mixed_problem(),
            DESIGN | {"material": "tin"},
            "'tin' is not an option of material",
        ),
    ],
)
def test_invalid_sampling_raises_before_any_evaluation(problem, start, message):
    with pytest.raises(ValueError, match=message):
        run_minimize(problem, MCHH(sampling=start))
    assert not problem.evaluated_points


def test_history_shows_each_generation_and_grows_linearly():
    fronts, sizes = [], []
    for n_evals in (100, 300):
        fronts.clear()
        res = run_minimize(get_problem("dtlz2", n_var=4), MCHH(), n_evals, save_history=True,
                  callback=lambda algorithm: fronts.append(algorithm.opt.get("F")))  # fmt: skip
        sizes.append(len(pickle.dumps(res.history)))
    assert sizes[1] < 4.5 * sizes[0]
    for generation in (0, 57, -1):
        assert np.array_equal(res.history[generation].opt.get("F"), fronts[generation])
    assert res.history[57].trace["children"].sum() == 57


def test_a_users_archive_gets_the_children():
    res = run_minimize(Spy(), MCHH(archive=MultiObjectiveArchive()), 60)
    assert set(map(tuple, res.archive.get("F"))) == set(map(tuple, res.F))


@pytest.mark.parametrize(
    ("name", "column"), [("dtlz7", "n_nds"), ("welded_beam", "cv_min"), ("sphere", "f_min")]
)
def test_verbose_needs_no_network(name, column, capsys, monkeypatch):
    downloads = []
    monkeypatch.setattr(urllib.request, "urlretrieve", lambda *args: downloads.append(args))
    res = run_minimize(get_problem(name), MCHH(), 25, verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert column in lines[1]
    assert lines[-1].endswith(res.algorithm.trace["operator"].iloc[-1])
    assert not downloads


@for_default_and_paper
def test_a_misspelt_keyword_is_refused(create_algorithm):
    with pytest.raises(TypeError, match="n_ofsprings"):
        create_algorithm(n_ofsprings=8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_offsprings": 0}, "n_offsprings"),
        ({"pop_size": 2.5}, "pop_size"),
        ({"selector": "best"}, "choose from markov"),
        ({"selector": object()}, "start, weights and learn"),
        ({"operators": []}, "empty"),
        ({"operators": [3]}, "not 3"),
        ({"credit": "gain"}, "credit"),
        ({"repair": round}, "pymoo Repair"),
    ],
)
def test_invalid_parameters_raise_errors_that_name_them(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MCHH(**settings)


def test_importing_the_package_loads_neither_numba_nor_pymoo():
    code = "import sys, pymoo_hh; sys.exit('numba' in sys.modules or 'pymoo' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
