"""Search quality under ill-conditioning, curved Pareto sets, failures, noise and preferences."""

import numpy as np
import pytest
from pymoo.problems import get_problem
from scipy.optimize import rosen
from scipy.stats import ortho_group

from benchmarks.pymoo_hh.mchh_problems import compute_igd_plus, record_objectives
from benchmarks.pymoo_hh.mchh_simulators import SphereProblem
from benchmarks.pymoo_hh.mchh_suites import RotatedProblem, UFProblem
from benchmarks.pymoo_hh.mchh_workers import simulate_workers
from pymoo_hh import MCHH, Child, Operator, indicators
from pymoo_hh.mchh.operators import differential_evolution
from pymoo_hh.operators import (
    CoordinateLineSearch,
    GlobalLineSearch,
    Incumbent,
    SurrogateCMAES,
    SurrogateDE,
    TrustRegionNewton,
    default_pool,
)
from pymoo_hh.selectors import Markov
from tests.pymoo_hh.problems import Spy, create_mixed_problem, run_minimize


def create_mchh_without(problem, name):
    return MCHH({key: each for key, each in default_pool(problem).items() if key != name})


def test_the_pool_has_at_most_ten_operators_for_reals_and_three_more_for_the_rest():
    for noisy in (False, True):
        assert len(default_pool(Spy(), noisy)) <= 10
        assert len(default_pool(create_mixed_problem(), noisy)) <= 13


@pytest.mark.parametrize("batch", [1, 8])
def test_rosenbrock(batch):
    problem = Spy(rosen, n_var=5, n_obj=1, xl=-2, xu=2)
    assert run_minimize(problem, MCHH(n_offsprings=batch), 500 if batch == 1 else 750).F[0] < 1e-6


@pytest.mark.parametrize("operator", [TrustRegionNewton(), SurrogateCMAES()])
def test_rotation_invariant_operators_solve_a_rotated_ellipsoid(operator):
    rotation, weights = ortho_group.rvs(4, random_state=0), np.logspace(0, 5, 4)
    problem = Spy(lambda x: weights @ (rotation @ (x - 0.4)) ** 2, n_var=4, n_obj=1)
    assert run_minimize(problem, MCHH([operator]), 300).F[0] < 1e-8


@pytest.mark.parametrize("rotated", [False, True])
def test_the_incumbent_estimates_separability(rotated):
    rotation = ortho_group.rvs(5, random_state=0) if rotated else np.eye(5)

    def compute_rastrigin(x):
        z = 8 * rotation @ (x - 0.4)
        return np.sum(z**2 + 10 * (1 - np.cos(2 * np.pi * z)))

    incumbent = Incumbent()
    pool = [CoordinateLineSearch(incumbent), GlobalLineSearch(incumbent)]
    used = run_minimize(
        Spy(compute_rastrigin, n_var=5, n_obj=1), MCHH(pool), 150
    ).algorithm._scheduler.operators[0]
    assert used.incumbent.separability < 0.5 if rotated else used.incumbent.separability == 1


def test_cmaes_injects_a_better_point_from_another_operator():
    class Oracle(Operator):
        def propose(self, search):
            """Approach the minimum of a basin that is too narrow to be found by chance."""
            return Child(np.full(4, 0.8) + 1e-3 / len(search.archive), 0)

    def compute_narrow_basin(x):
        return min(np.sum((x - 0.2) ** 2), 1e5 * np.sum((x - 0.8) ** 2) - 1)

    problem = Spy(compute_narrow_basin, n_var=4, n_obj=1)
    search = MCHH({"surrogate_cmaes": SurrogateCMAES(), "oracle": Oracle()}, selector="random")
    table = run_minimize(problem, search, 200).algorithm.table.query(
        "operator == 'surrogate_cmaes'"
    )
    assert table.filter(like="x").tail(20).median(axis=None) > 0.6


@pytest.mark.parametrize("seed", range(4))
def test_a_non_smooth_minimum_is_located(seed):
    problem = Spy(lambda x: np.abs(x - 0.3).max(), n_var=5, n_obj=1, xl=-2, xu=2)
    assert run_minimize(problem, MCHH(), 600, seed).F[0] < 3e-4


def test_a_rotated_ellipsoid_with_two_objectives():
    problem = RotatedProblem("ellipsoid", 1)
    assert indicators(run_minimize(problem, MCHH(), 800).F, problem)["IGD+"] < 0.1


def test_continuation_follows_a_curved_pareto_set():
    problem = UFProblem(1)
    mchh_result, ablated = (
        sum(
            indicators(run_minimize(problem, each, 600, seed).F, problem)["IGD+"]
            for seed in (1, 2, 3, 4)
        )
        for each in (MCHH(), create_mchh_without(problem, "predictor_corrector"))
    )
    assert 2 * mchh_result < ablated


def test_bayesian_optimization_improves_short_runs():
    problem = get_problem("zdt1", n_var=5)
    mchh_result, ablated = (
        run_minimize(problem, each, 30).F
        for each in (MCHH(), create_mchh_without(problem, "bayesian_optimization"))
    )
    assert 2 * indicators(mchh_result, problem)["IGD+"] < indicators(ablated, problem)["IGD+"]


def test_operators_of_cubic_cost_are_inactive_in_high_dimension():
    problem = Spy(lambda x: np.nan if x[0] > 0.8 else np.sum((x - 0.3) ** 2), n_var=250, n_obj=1)
    used = set(run_minimize(problem, MCHH(), 45).algorithm.table["operator"].dropna())
    assert used <= {
        "coordinate_line_search",
        "global_line_search",
        "surrogate_de",
        "surrogate_descent",
    }


def test_an_optimum_on_the_failure_boundary():
    problem = SphereProblem(1, depth=1.0)
    assert run_minimize(problem, MCHH(), 500).F[0] < 0.005
    assert np.isnan(problem.values).mean() < 0.3


def test_predicted_failures_of_a_users_operator_are_skipped():
    def compute_failure_rate(avoid):
        problem = Spy(lambda x: np.nan if x[0] + x[1] > 1 else x[2], n_obj=1)
        algorithm = MCHH([lambda x, rng: rng.random(3)], avoid_failures=avoid)
        return run_minimize(problem, algorithm, 200).algorithm.table["failed"].mean()

    assert compute_failure_rate(True) < compute_failure_rate(False) / 3


def test_random_failures_do_not_prevent_convergence():
    rng = np.random.default_rng(0)
    problem = Spy(lambda x: np.nan if rng.random() < 0.2 else np.sum((x - 0.3) ** 2), n_obj=1)
    assert run_minimize(problem, MCHH(), 200).F[0] < 1e-6


def test_under_noise_the_result_is_good_and_within_its_standard_error():
    problem = SphereProblem(1, noise=1.0)
    res = run_minimize(problem, MCHH(noisy=True), 400)
    truth, error = problem.compute_error(res.X), res.opt[0].get("F_error")[0]
    assert truth < 0.15
    assert abs(res.F[0] - truth) < 3 * error < 0.6
    assert res.algorithm.table["f0"].tolist() == problem.values


def test_under_noise_the_front_is_unbiased_and_an_exact_constraint_holds():
    rng = np.random.default_rng(0)

    def compute_exact(x):
        return np.array([x[0], 1 - x[0] + (x[1] - 0.5) ** 2])

    problem = Spy(lambda x: compute_exact(x) + rng.normal(0, 0.1, 2), g=lambda x: 0.2 - x[0])
    res = run_minimize(problem, MCHH(noisy=True), 300)
    truth = np.array([compute_exact(x) for x in res.X])
    assert np.abs(res.F - truth).mean() < 0.04
    assert np.median(truth.sum(axis=1)) < 1.02
    assert np.array_equal(res.G[:, 0], 0.2 - res.X[:, 0])
    assert res.G.max() <= 0


def test_noisy_converges_without_noise():
    res = run_minimize(Spy(lambda x: np.sum((x - 0.3) ** 2), n_obj=1), MCHH(noisy=True), 150)
    assert res.F[0] == np.sum((res.X - 0.3) ** 2) < 1e-8


@pytest.mark.parametrize("ref_point", [[0.3, 0.6], [0.15, np.inf]])
def test_a_reference_point_focuses_the_search(ref_point):
    problem = get_problem("zdt1", n_var=6)
    front = problem.pareto_front(2000)
    expected = front[(front <= ref_point).all(axis=1)]
    focused, unfocused = (
        run_minimize(problem, MCHH(ref_point=each), 200).F for each in (ref_point, None)
    )
    assert 2 * indicators(focused, expected)["IGD+"] < indicators(unfocused, expected)["IGD+"]


def test_an_unattainable_reference_point_leads_to_the_nearest_part():
    problem = Spy(lambda x: [x[0], 1 - x[0] + (x[1] - 0.3) ** 2])
    positions = run_minimize(problem, MCHH(ref_point=[0.1, 0.5]), 45).algorithm.table["f0"][15:]
    assert 0.1 < positions.median() < 0.5
    assert (positions - positions.median()).abs().median() < 0.05


@pytest.mark.parametrize("ref_point", [[1.0], [1.0, np.nan]])
def test_an_invalid_reference_point_raises(ref_point):
    with pytest.raises(ValueError, match="ref_point must have a number for each of the 2"):
        run_minimize(Spy(), MCHH(ref_point=ref_point))


@pytest.mark.parametrize("n_obj", [2, 4])
def test_the_de_population_converges_under_a_constraint_and_failures(n_obj, monkeypatch):
    monkeypatch.setattr(differential_evolution, "GENERATIONS_PER_RUN", 12)  # so that it restarts
    dtlz2 = get_problem("dtlz2", n_var=6, n_obj=n_obj)
    problem = Spy(
        lambda x: dtlz2.evaluate(x) + (np.nan if x[5] > 0.9 else 0),
        lambda x: 0.1 - x[0],
        n_var=6,
        n_obj=n_obj,
    )
    res = run_minimize(problem, MCHH([SurrogateDE(population_start=180)]), 900)
    distances = ((res.algorithm.evaluated.get("X")[:, n_obj - 1 :] - 0.5) ** 2).sum(axis=1)
    assert np.median(distances[600:700]) < np.median(distances[180:220]) / 4
    assert (res.X[:, 0] >= 0.1).all()


def test_priors_are_mixed_into_the_chain():
    selector = Markov()
    selector.start(4)
    selector.set_priors({2: 0.6})
    assert selector.weights(0) == pytest.approx([0.1, 0.1, 0.7, 0.1])


def test_eight_workers_correct_several_points_of_a_curved_pareto_set_at_once():
    problem = UFProblem(1)
    rows = record_objectives(problem)
    simulate_workers(problem, 8, 800, seed=1)
    assert compute_igd_plus(np.array(rows), problem.pareto_front()) < 0.04
