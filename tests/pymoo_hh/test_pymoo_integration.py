"""MCHH under pymoo's terminations, tolerances, samplings and wrappers, and under ask and tell."""

import numpy as np
import pytest
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.constraints.eps import AdaptiveEpsilonConstraintHandling
from pymoo.core.individual import Individual, default_config
from pymoo.core.population import Population
from pymoo.core.repair import Repair
from pymoo.operators.mutation.inversion import InversionMutation
from pymoo.operators.sampling.rnd import (
    BinaryRandomSampling,
    FloatRandomSampling,
    IntegerRandomSampling,
    PermutationRandomSampling,
)
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.problems.single.flowshop_scheduling import create_random_flowshop_problem
from pymoo.termination import get_termination
from pymoo.termination.collection import TerminationCollection
from pymoo.termination.default import DefaultSingleObjectiveTermination
from pymoo.termination.ftol import SingleObjectiveSpaceTermination
from pymoo.termination.robust import RobustTermination

from pymoo_hh import MCHH, MarkovMating, indicators
from tests.pymoo_hh.problems import Spy, run_minimize


def test_pymoos_default_termination_counts_generations_of_100_evaluations():
    termination = DefaultSingleObjectiveTermination(period=5)
    res = minimize(get_problem("rastrigin", n_var=5), MCHH(), termination, seed=1)
    assert res.F[0] < 1e-6
    assert 500 <= res.algorithm.evaluator.n_eval < 3000
    assert res.algorithm.termination.max_gen.n_max_gen == 100_000


@pytest.mark.parametrize("wrap", [lambda each: each, TerminationCollection])
def test_a_period_counts_hundreds_of_evaluations(wrap):
    termination = wrap(RobustTermination(SingleObjectiveSpaceTermination(), period=2))
    res = minimize(Spy(lambda x: 1.0, n_obj=1), MCHH(), termination, seed=1)
    assert res.algorithm.evaluator.n_eval == 210


def test_the_users_tolerance_for_equalities(monkeypatch):
    def create_strict_config():
        config = default_config()
        config["cv_eq"]["eps"] = 1e-9
        return config

    monkeypatch.setattr(Individual, "default_config", create_strict_config)
    res = run_minimize(Spy(lambda x: x @ x, h=lambda x: x.sum() - 1, n_obj=1), MCHH(), 300)
    assert abs(res.H[0]) <= 1e-9
    assert res.F[0] == pytest.approx(1 / 3, abs=1e-3)


@pytest.mark.parametrize("decimals", [10, 3])
def test_points_that_are_told_rounded_are_credited(decimals):
    problem = get_problem("zdt1", n_var=6)
    algorithm = MCHH().setup(problem, termination=("n_evals", 250), seed=1)
    while algorithm.has_next():
        pop = Population.new(X=algorithm.ask().get("X").round(decimals))
        algorithm.tell(infills=algorithm.evaluator.eval(problem, pop))
    assert algorithm.trace["children"].sum() == 240
    assert indicators(algorithm.result().F, problem)["IGD+"] < 0.01


@pytest.mark.parametrize("low", [0.5, 0.999])
def test_evaluated_points_outside_tightened_bounds_are_not_returned(low):
    first = run_minimize(Spy(lambda x: x @ x, n_obj=1), MCHH(), 40).algorithm.evaluated
    res = run_minimize(Spy(lambda x: x @ x, n_obj=1, xl=low), MCHH(sampling=first), 60)
    assert np.allclose(res.X, low, atol=1e-3)
    assert (low <= res.X).all()
    assert len(res.algorithm.table) == 100
    assert not res.algorithm.table["failed"].any()


@pytest.mark.parametrize("sampling", [PermutationRandomSampling(), None])
def test_permutations_override_the_problems_bounds(sampling):
    problem = create_random_flowshop_problem(5, 10)
    res = run_minimize(problem, MCHH([InversionMutation()], sampling=sampling), 60)
    assert (np.sort(res.algorithm.evaluated.get("X")) == np.arange(10)).all()


@pytest.mark.parametrize(
    ("problem", "algorithm"),
    [
        (create_random_flowshop_problem(5, 10), MCHH()),
        (Spy(n_var=6, xu=5), MCHH(sampling=PermutationRandomSampling())),
        (
            Spy(np.sum, n_var=6, n_obj=1, xu=5),
            GA(10, sampling=PermutationRandomSampling(), mating=MarkovMating()),
        ),
    ],
)
def test_permutations_without_operators_raise_and_recommend_markov_search(problem, algorithm):
    with pytest.raises(ValueError, match=r"MarkovSearch\.for_permutations\(\)"):
        run_minimize(problem, algorithm)


@pytest.mark.parametrize(
    ("sampling", "operators", "bounds", "kind"),
    [
        (BinaryRandomSampling(), None, {}, "b"),
        (BinaryRandomSampling(), None, {"xl": None, "xu": None}, "b"),
        (IntegerRandomSampling(), None, {"xu": 9}, "i"),
        (PermutationRandomSampling(), [InversionMutation()], {"xl": None, "xu": None}, "i"),
    ],
)
def test_children_have_the_samplings_type(sampling, operators, bounds, kind):
    problem = Spy(lambda x: np.arange(10)[x].sum(), n_var=10, n_obj=1, **bounds)
    run_minimize(problem, MCHH(operators, sampling=sampling), 40)
    assert {x.dtype.kind for x in problem.evaluated_points} == {kind}


def test_an_integer_literal_start_leaves_the_variables_real():
    res = run_minimize(
        Spy(lambda x: np.sum((x - 0.3) ** 2), n_obj=1, xu=2), MCHH(sampling=[0, 1, 2]), 60
    )
    assert res.F[0] < 0.01


def test_a_sentinel_value_marks_a_failure_as_inf_does():
    def run_with_sentinel(sentinel):
        problem = Spy(
            lambda x: [sentinel] * 2 if x[1] > 0.5 else [x[0], 1 - x[0] + (x[1] - 0.4) ** 2]
        )
        return run_minimize(problem, MCHH(), 150)

    assert np.array_equal(
        run_with_sentinel(1e300).problem.evaluated_points,
        run_with_sentinel(np.inf).problem.evaluated_points,
    )
    table = run_with_sentinel(1e9).algorithm.table
    assert table["failed"].equals(table["x1"] > 0.5)


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize(("n_var", "xu"), [(2, 1), (2, 7)])
def test_a_finite_space_is_evaluated_once_and_the_run_stops(n_var, xu, batch):
    problem = Spy(n_var=n_var, xu=xu, vtype=int)
    minimize(problem, MCHH(n_offsprings=batch), seed=1)
    assert (
        len(np.unique(problem.evaluated_points, axis=0))
        == len(problem.evaluated_points)
        == (xu + 1) ** n_var
    )


def test_a_terminated_run_raises_and_continues_under_a_new_termination():
    finished = run_minimize(Spy(), MCHH(), 30).algorithm
    with pytest.raises(ValueError, match=r"ended after 30 evaluations.*algorithm\.termination ="):
        run_minimize(Spy(), finished, 60)
    finished.termination = get_termination("n_evals", 60)
    assert minimize(Spy(), finished).algorithm.evaluator.n_eval == 60


@pytest.mark.parametrize("max_pending", [1, 16])
def test_the_budget_counts_pending_points_and_results_that_bypass_the_evaluator(max_pending):
    problem, pending = Spy(), []
    algorithm = MCHH().setup(problem, termination=("n_evals", 100), seed=1)
    while algorithm.has_next():
        while len(pending) < max_pending and len(pop := algorithm.ask()):
            pending.append(pop)
        pop = pending.pop(len(pending) // 2)
        algorithm.tell(infills=pop.set("F", problem.evaluate(pop.get("X"))))
    assert len(problem.evaluated_points) == 100
    assert not pending


def test_points_that_are_never_told_do_not_stall_the_run():
    problem = Spy()
    algorithm = MCHH().setup(problem, termination=("n_evals", 20), seed=1)
    algorithm.next()
    algorithm.ask()
    while algorithm.has_next():
        algorithm.tell(infills=algorithm.evaluator.eval(problem, algorithm.ask()))
    assert len(problem.evaluated_points) == 20


def test_pymoos_epsilon_wrapper_runs_and_returns_a_feasible_point():
    problem = Spy(lambda x: x @ x, g=lambda x: 1 - x.sum(), n_obj=1)
    res = run_minimize(problem, AdaptiveEpsilonConstraintHandling(MCHH()), 150)
    assert len(problem.evaluated_points) == 150
    assert res.G[0] <= 0
    assert res.F[0] == pytest.approx(1 / 3, abs=1e-3)


def test_repairs_and_samplings_are_given_the_algorithm():
    class HalvingRepair(Repair):
        def _do(self, problem, X, algorithm, **kwargs):
            return X / algorithm.n_offsprings

    class BatchSizedSampling(FloatRandomSampling):
        def _do(self, problem, n_samples, algorithm, **kwargs):
            return super()._do(problem, algorithm.n_offsprings, **kwargs)

    res = run_minimize(
        Spy(), MCHH(repair=HalvingRepair(), sampling=BatchSizedSampling(), n_offsprings=2), 20
    )
    assert np.max(res.problem.evaluated_points) <= 0.5
