"""Every kind of problem gets valid points and a good answer."""

import numpy as np
import pytest
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.moo.nsga3 import NSGA3
from pymoo.core.repair import Repair
from pymoo.core.variable import Integer
from pymoo.indicators.igd_plus import IGDPlus
from pymoo.operators.crossover.sbx import SBX
from pymoo.operators.mutation.pm import PM
from pymoo.problems import get_problem
from pymoo.util.ref_dirs import get_reference_directions

from benchmarks.pymoo_hh.mchh_problems import ShiftedProblem
from pymoo_hh import MCHH, MarkovMating, indicators, reference_front
from pymoo_hh.mchh.operators.subproblem import solve_convex_qp
from pymoo_hh.operators import Clone, SurrogateCMAES, default_pool, paper_pool
from tests.pymoo_hh.problems import Spy, create_mixed_problem, perturb_point, run_minimize

for_default_and_paper = pytest.mark.parametrize("create_algorithm", [MCHH, MCHH.paper])


@pytest.mark.parametrize("name", ["dtlz1", "dtlz2", "dtlz7", "zdt1"])
def test_the_default_has_half_the_igd_plus_of_nsga2(name):
    problem = ShiftedProblem(name, seed=9)
    front = reference_front(problem.base)
    mchh_result, peer_result = (
        run_minimize(problem, each, 500).F for each in (MCHH(), NSGA2(pop_size=20))
    )
    assert 2 * indicators(mchh_result, front)["IGD+"] < indicators(peer_result, front)["IGD+"]


def test_one_objective():
    res = run_minimize(Spy(lambda x: np.sum((x - 0.3) ** 2), n_obj=1, n_var=8), MCHH(), 150)
    assert res.X.shape == (8,)
    assert res.F[0] < 1e-10


def test_many_objectives():
    problem = get_problem("dtlz2", n_var=12, n_obj=8)
    peer = NSGA3(get_reference_directions("das-dennis", 8, n_partitions=2))
    mchh_result, peer_result = (
        run_minimize(problem, each, 400).algorithm.opt.get("F") for each in (MCHH(), peer)
    )
    distance = IGDPlus(reference_front(problem))  # a hypervolume of 8 objectives takes long
    assert distance(mchh_result) < distance(peer_result)


def test_cmaes_escapes_local_minima():
    def compute_multimodal(x):
        return np.sum((x - 0.37) ** 2 + 0.002 * (1 - np.cos(100 * (x - 0.37))))

    start = np.random.default_rng(0).uniform(0.6, 1, (300, 3))
    assert (
        run_minimize(
            Spy(compute_multimodal, n_obj=1),
            MCHH([SurrogateCMAES(), Clone()], sampling=start),
            2000,
        ).F[0]
        < 1e-3
    )


def test_an_active_inequality():
    res = run_minimize(Spy(lambda x: x @ x, g=lambda x: 1 - x.sum(), n_obj=1), MCHH(), 200)
    assert res.G[0] <= 0
    assert res.F[0] == pytest.approx(1 / 3, abs=1e-3)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_curved_equality(seed):
    res = run_minimize(Spy(np.sum, h=lambda x: x @ x - 1, n_obj=1, xl=-1), MCHH(), 400, seed)
    assert abs(res.H[0]) <= 1e-4
    assert res.F[0] == pytest.approx(-np.sqrt(3), abs=0.01)


@for_default_and_paper
def test_with_no_feasible_point_the_violation_falls(create_algorithm):
    def compute_violation(x):
        return 1 + np.sum((x - 0.4) ** 2)

    assert run_minimize(Spy(g=compute_violation), create_algorithm()).X is None
    res = run_minimize(Spy(g=compute_violation), create_algorithm(return_least_infeasible=True))
    violations = [compute_violation(x) for x in res.problem.evaluated_points]
    assert res.CV.item() == min(violations) < violations[0]


@for_default_and_paper
@pytest.mark.parametrize("non_finite", [np.nan, np.inf, -np.inf])
def test_a_non_finite_objective_is_never_returned_or_rewarded(create_algorithm, non_finite):
    problem = Spy(lambda x: [x[0], non_finite if x[0] > 0.5 else 1 - x[0] + x[1]])
    res = run_minimize(problem, create_algorithm(sampling=np.array([0.505, 0.2, 0.7])), 150)
    assert np.isfinite(res.F).all()
    assert np.isfinite(res.pop.get("F")).all()
    trace = res.algorithm.trace.query("children == 1")
    failed = np.array(problem.evaluated_points)[trace["n_evals"] - 1, 0] > 0.5
    assert (trace["reward"][failed] == 0).all()


def test_a_nan_constraint_is_infeasible():
    res = run_minimize(Spy(g=lambda x: np.nan if x[0] > 0.4 else -1.0), MCHH())
    assert (res.X[:, 0] <= 0.4).all()


def test_objectives_of_any_size():
    for factor in (1e-30, 1e30):
        problem = Spy(lambda x, k=factor: [k * x[0], 1 - x[0] + (x[1] - 0.3) ** 2])
        res = run_minimize(problem, MCHH(), 200)
        assert np.ptp(res.X[:, 0]) > 0.95
        assert np.median(np.abs(res.X[:, 1] - 0.3)) < 0.01


def test_a_fixed_variable_stays_under_every_operator():
    problem = Spy(xl=np.array([0, 1, -2]), xu=np.array([3, 1, 5]))
    pool = (
        default_pool(problem) | paper_pool() | {"pm": PM(), "sbx": SBX(), "function": perturb_point}
    )
    res = run_minimize(problem, MCHH(pool, selector="random"), 500)
    points = np.array(problem.evaluated_points)
    unused = set(pool) - set(res.algorithm.trace.query("children > 0")["operator"])
    assert unused <= {"clone", "transposition", "incumbent_crossover", "predictor_corrector"}
    assert (points[:, 1] == 1).all()
    assert ((problem.xl <= points) & (points <= problem.xu)).all()


@for_default_and_paper
def test_one_variable(create_algorithm):
    assert len(run_minimize(Spy(n_var=1), create_algorithm()).problem.evaluated_points) == 100


def test_integers():
    target = np.array([-7, 0, 13, 20, 4])
    problem = Spy(lambda x: np.abs(x - target).sum(), n_var=5, n_obj=1, xl=-20, xu=20, vtype=int)
    assert np.array_equal(run_minimize(problem, MCHH(), 200).X, target)
    points = np.array(problem.evaluated_points)
    assert points.dtype == int
    assert np.abs(points).max() <= 20
    assert len(np.unique(points, axis=0)) == 200


def test_binary():
    target = np.arange(30) % 3 == 0
    problem = Spy(lambda x: np.sum(x != target), n_var=30, n_obj=1, xl=None, xu=None, vtype=bool)
    assert np.array_equal(run_minimize(problem, MCHH(), 300).X, target)
    assert np.array(problem.evaluated_points).dtype == bool


def test_a_run_ends_when_every_point_has_been_evaluated():
    problem = Spy(n_var=2, vtype=bool)
    run_minimize(problem, MCHH(), 30)
    assert len(np.unique(problem.evaluated_points, axis=0)) == 4


def test_mixed_variables():
    problem = create_mixed_problem()
    res = run_minimize(problem, MCHH(), 200)
    best = {"material": "steel", "bolts": 7, "coat": True, "width": pytest.approx(1.5)}
    assert best == res.X
    for x in problem.evaluated_points:
        assert [type(x[name]) for name in ("bolts", "coat", "width")] == [int, bool, float]
        assert 2 <= x["bolts"] <= 12
        assert 1 <= x["width"] <= 4


class SumToOne(Repair):
    def _do(self, problem, X, **kwargs):
        return (X + 1e-9) / (X + 1e-9).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "create_algorithm",
    [MCHH, MCHH.paper, lambda repair: NSGA2(10, mating=MarkovMating(), repair=repair)],
)
def test_every_evaluated_point_is_repaired(create_algorithm):
    points = run_minimize(Spy(), create_algorithm(repair=SumToOne())).problem.evaluated_points
    assert np.allclose(np.sum(points, axis=1), 1)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"xl": None, "xu": None}, r"x\[0\] needs finite bounds"),
        ({"xu": np.array([1, np.inf, 1])}, r"x\[1\] needs finite bounds"),
        ({"xl": np.array([0, 0, 2])}, r"x\[2\] needs finite bounds"),
        ({"xl": 1}, "every variable is fixed"),
    ],
)
def test_invalid_bounds_raise_errors_that_name_the_variable(bounds, message):
    with pytest.raises(ValueError, match=message):
        run_minimize(Spy(**bounds), MCHH())


def test_incumbent_crossover_fills_a_front_without_distance_variables():
    problem = Spy(lambda x: [x.sum(), np.sum((x - 1) ** 2)])
    table = run_minimize(problem, MCHH(), 200).algorithm.table
    assert table["optimal"][table["operator"] == "incumbent_crossover"].sum() >= 5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_inconsistent_constraints_give_no_warning():
    normals, slacks = np.array([[0, 1.0], [0, -1.0]]), np.array([-0.5, -0.5])
    for slope in np.geomspace(1, 1e9, 30):
        step, _ = solve_convex_qp(np.array([slope, 0.0]), np.ones(2), normals, slacks)
        assert not np.isnan(step).any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("offset", [-2.0, -0.1, 1.0])
@pytest.mark.parametrize("noisy", [False, True])
def test_costs_near_the_largest_float(offset, noisy):
    problem = Spy(lambda x: 1e300 * (np.sum((x - 0.3) ** 2) + offset), n_obj=1)
    res = run_minimize(problem, MCHH(noisy=noisy), 150)
    assert np.allclose(res.X, 0.3, atol=0.01)
    assert res.F[0] == pytest.approx(problem.f(res.X))


def test_one_of_two_objectives_near_the_largest_float():
    problem = Spy(lambda x: [1e300 * x[0], 1 - x[0] + (x[1] - 0.3) ** 2])
    res = run_minimize(problem, MCHH(), 200)
    assert np.ptp(res.X[:, 0]) > 0.9
    assert not res.algorithm.table["failed"].any()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "bounds", [(0, 2**63 - 1), (-(2**63), 2**63 - 1), (2**63 - 40, 2**63 - 1), (2**70, 2**70 + 40)]
)
def test_integers_near_the_64_bit_limit(bounds, sign):
    low, high = bounds
    variables = {"n": Integer(bounds=bounds)}
    problem = Spy(lambda x: sign * (x["n"] - low) / (high - low), vars=variables, n_obj=1)
    assert run_minimize(problem, MCHH(), 30).X["n"] == (low if sign > 0 else high)
    values = [x["n"] for x in problem.evaluated_points]
    assert len(set(values)) == 30
    assert low <= min(values) <= max(values) <= high


def test_an_integer_array_does_not_overflow():
    problem = Spy(lambda x: -np.sum(x / 2**63), n_obj=1, xu=2**63 - 1, vtype=int)
    run_minimize(problem, MCHH(), 40)
    assert np.min(problem.evaluated_points) >= 0
