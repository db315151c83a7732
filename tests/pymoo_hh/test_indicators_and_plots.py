"""Reference fronts, indicators and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.problems import get_problem

import pymoo_hh
from pymoo_hh import MCHH, MarkovMating, indicators, reference_front
from tests.pymoo_hh.problems import Spy, perturb_point, run_minimize

DTLZ = [f"dtlz{number}" for number in range(1, 8)]


@pytest.mark.parametrize("name", DTLZ)
def test_fronts_agree_with_the_public_ones(name, data):
    mchh_result = reference_front(get_problem(name))
    public = np.loadtxt(data / "fronts" / f"{name}.csv", delimiter=",")
    assert indicators(mchh_result, public)["IGD+"] < 0.015
    assert indicators(public, mchh_result)["IGD+"] < 0.015


@pytest.mark.parametrize("name", DTLZ)
@pytest.mark.parametrize("n_obj", [2, 3, 4])
def test_no_point_of_the_problem_dominates_its_front(name, n_obj):
    problem = get_problem(name, n_var=8, n_obj=n_obj)
    X = np.random.default_rng(0).random((200, 8))
    X[:, n_obj - 1 :] = 0 if name in ("dtlz6", "dtlz7") else 0.5
    front = reference_front(problem)
    assert not (problem.evaluate(X)[:, None] < front - 1e-6).all(axis=2).any()


def test_indicators_by_hand():
    values = indicators(np.array([[1.0, 1.0]]), np.array([[0.0, 2.0], [2.0, 0.0]]))
    assert values == pytest.approx({"GD": np.sqrt(2), "IGD+": 1.0, "hypervolume": 0.36})


def test_a_reference_of_another_width_is_refused():
    with pytest.raises(ValueError, match="reference has shape"):
        indicators(np.ones((4, 2)), np.ones((5, 3)))


def test_a_problem_with_no_known_front_is_named():
    with pytest.raises(ValueError, match="Spy has no known Pareto front"):
        reference_front(Spy())


@pytest.mark.parametrize("algorithm", [MCHH(), NSGA2(10, mating=MarkovMating())])
def test_plots_show_the_run(algorithm):
    res = run_minimize(Spy(), algorithm)
    host = getattr(res.algorithm, "mating", res.algorithm)
    assert np.array_equal(
        pymoo_hh.plot_transitions(res).images[0].get_array(), host.transition_matrix
    )
    bands = pymoo_hh.plot_operator_use(res).patches
    assert [band.get_label() for band in bands] == host.operator_names
    assert np.allclose(bands[-1].get_data().values, 1)
    assert (np.diff(pymoo_hh.plot_convergence(res).lines[0].get_ydata()) <= 0).all()
    plt.close("all")


def test_convergence_of_one_objective_ends_at_the_result():
    res = run_minimize(get_problem("sphere"), MCHH(), 40)
    assert pymoo_hh.plot_convergence(res).lines[0].get_ydata()[-1] == res.F[0]
    plt.close("all")


def test_names_are_drawn_as_plain_text():
    names = ["_swap", "save_$5_or_$6"]
    res = run_minimize(Spy(), MCHH(dict.fromkeys(names, perturb_point)), 40)
    _, (left, middle, right) = plt.subplots(1, 3)
    pymoo_hh.plot_transitions(res, left)
    pymoo_hh.plot_operator_use(res, middle)
    for name in names:
        pymoo_hh.plot_convergence(res, ax=right, label=name)
    right.figure.canvas.draw()
    assert [text.get_text() for text in left.get_xticklabels()] == names
    assert [text.get_text() for text in middle.get_legend().get_texts()] == names[::-1]
    assert [text.get_text() for text in right.get_legend().get_texts()] == names
    assert (
        middle.get_legend().legend_handles[0].get_facecolor() == middle.patches[1].get_facecolor()
    )
    plt.close("all")
