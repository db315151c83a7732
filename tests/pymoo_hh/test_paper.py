"""The published method, against updates worked out by hand."""

import numpy as np
import pytest
from pymoo.problems import get_problem

from pymoo_hh import MCHH, Episode, Outcome
from pymoo_hh.operators import paper_pool
from pymoo_hh.selectors import Reinforcement, TSRoulWheel
from tests.pymoo_hh.problems import Spy, run_minimize


def dominates(a, b):
    return (a <= b).all() and (a < b).any()


def test_reinforcement_by_hand():
    selector = Reinforcement()
    selector.start(4, 3)
    selector.learn(Episode(0, 1, 0.4, []))
    selector.learn(Episode(1, 2, 0.2, []))
    selector.learn(Episode(2, 2, 0.25, []))
    for _ in range(5):
        selector.learn(Episode(3, 0, 0.0, []))
    assert np.allclose(selector.weights(0), np.array([0.25, 0.35, 0.25, 0.25]) / 1.1)
    assert np.allclose(selector.weights(1), np.array([0.25, 0.25, 0.15, 0.25]) / 0.9)
    assert np.allclose(selector.weights(2), 0.25)
    assert np.allclose(selector.weights(3), [0, 1 / 3, 1 / 3, 1 / 3])


def test_tsroulwheel_by_hand():
    def learn_step(operator, F):
        selector.learn(Episode(0, operator, 0, [Outcome(np.array(F), np.ones(2), 0, 0, 0, 0)]))
        return selector.weights(0) / selector.weights(0).sum()

    selector = TSRoulWheel()
    selector.start(2, 2)
    # The weights are 2:1 on the first objective, drawn 3 times in 5, and 1:1 on the second.
    assert learn_step(0, [0, 2])[0] == pytest.approx(3 / 5 * 2 / 3 + 2 / 5 / 2)
    assert np.allclose(learn_step(1, [1, 1]), [1, 0])
    assert np.allclose(learn_step(0, [1, 1]), [0.5, 0.5])


@pytest.mark.parametrize(("mu", "children"), [(1, 1), (3, 4)])
def test_rewards_are_equation_1_and_the_matrix_follows_from_them(mu, children):
    fractions, parents = [], []

    def record_generation(algorithm):
        if parents:
            fractions.extend(dominates(a, b) for a in algorithm.off.get("F") for b in parents[-1])
        parents.append(algorithm.pop.get("F"))

    algorithm = MCHH.paper(pop_size=mu, n_offsprings=children)
    res = run_minimize(
        get_problem("dtlz2"), algorithm, mu + 200 * children, callback=record_generation
    )
    trace = res.algorithm.trace
    assert np.allclose(trace["reward"], np.reshape(fractions, (40, -1)).mean(axis=1))
    assert trace["reward"].max() > 0.25 / mu
    codes = trace["operator"].cat.codes.to_numpy()
    for index in range(2, len(trace) - 1):
        later = np.flatnonzero(codes[index:-1] == codes[index - 1])
        if len(later):
            row = trace["probabilities"][index].copy()
            row[codes[index]] += 0.1 * np.sign(trace["reward"][index] - 0.25)
            row = row.clip(0)
            assert np.allclose(trace["probabilities"][index + later[0] + 1], row / row.sum())


def test_the_parent_is_replaced_only_by_a_child_that_dominates_it():
    res = run_minimize(get_problem("dtlz2"), MCHH.paper(), 300)
    parent, *children = res.algorithm.evaluated.get("F")
    for child in children:
        parent = child if dominates(child, parent) else parent
    assert np.array_equal(res.pop.get("F"), [parent])


@pytest.mark.parametrize("selector", ["random", "tsroulwheel"])
def test_the_baselines_select_again_for_every_child(selector):
    assert len(run_minimize(Spy(), MCHH.paper(selector=selector), 51).algorithm.trace) == 50


def test_the_four_operators():
    start = np.linspace(1, 9, 6)

    def create_children(name):
        problem = Spy(lambda x: [0, 0], n_var=6, xu=10)
        run_minimize(problem, MCHH.paper(operators=[paper_pool()[name]], sampling=start), 300)
        return np.array(problem.evaluated_points[1:]).round(9)

    start = start.round(9)
    assert (create_children("clone") == start).all()
    steps = create_children("mutation") - start
    assert ((steps != 0).sum(axis=1) == 1).all()
    assert steps.sum(axis=1).std() == pytest.approx(0.1, rel=0.15)
    copies = create_children("replication")
    assert ((copies != start).sum(axis=1) == 1).all()
    assert np.isin(copies, start).all()
    swaps = create_children("transposition")
    assert (np.sort(swaps) == start).all()
    assert set((swaps != start).sum(axis=1)) == {0, 3, 4}
