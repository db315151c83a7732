"""Users' operators, credit rules and selectors, in MCHH and in MarkovMating."""

import pickle

import numpy as np
import pytest
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.moo.nsga3 import NSGA3
from pymoo.algorithms.moo.sms import SMSEMOA
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core import mixed as pymoo_mixed
from pymoo.core.duplicate import DefaultDuplicateElimination
from pymoo.core.mutation import Mutation
from pymoo.core.population import Population
from pymoo.core.variable import Real
from pymoo.operators.crossover.ox import OrderCrossover
from pymoo.operators.crossover.sbx import SBX
from pymoo.operators.crossover.ux import UX
from pymoo.operators.mutation.bitflip import BitflipMutation
from pymoo.operators.mutation.inversion import InversionMutation
from pymoo.operators.mutation.pm import PM
from pymoo.operators.mutation.rm import ChoiceRandomMutation
from pymoo.operators.sampling.rnd import PermutationRandomSampling
from pymoo.problems import get_problem
from pymoo.util.ref_dirs import get_reference_directions
from scipy.spatial.distance import pdist

from benchmarks.pymoo_hh.mchh_ablation import count_ordered_steps
from pymoo_hh import MCHH, Child, MarkovMating, Operator
from pymoo_hh.operators import Clone, SurrogateDescent
from pymoo_hh.selectors import Markov
from tests.pymoo_hh.problems import Spy, create_mixed_problem, perturb_point, run_minimize


class Midpoint(Operator):
    def propose(self, search):
        parent, points = search.parent(), search.archive.points
        return Child((points[parent] + points[search.rng.choice(search.mates())]) / 2, parent)


def test_all_kinds_of_operator_are_reproducible_and_leave_parents_unchanged():
    def mutate_in_place(x, rng):
        x[0] = rng.random()
        return x

    pool = [
        PM(),
        SBX(),
        NSGA2().mating,
        SMSEMOA().mating,
        mutate_in_place,
        Midpoint(),
        SurrogateDescent(),
    ]
    first, second = (run_minimize(Spy(), MCHH(pool, selector="random"), 150) for _ in range(2))
    names = ["PM", "SBX", "Mating", "Mating 2", "mutate_in_place", "Midpoint", "SurrogateDescent"]
    assert first.algorithm.operator_names == names
    assert first.algorithm.trace.query("children > 0")["operator"].nunique() == len(pool)
    assert np.array_equal(first.problem.evaluated_points, second.problem.evaluated_points)
    assert np.array_equal(first.algorithm.evaluated.get("X"), first.problem.evaluated_points)


def test_a_function_works_in_the_problems_units_and_is_clipped():
    step = np.array([1, 100, -np.inf])
    algorithm = MCHH([lambda x, rng: x + step], sampling=np.array([12.0, 15, 15]))
    assert np.allclose(
        run_minimize(Spy(xl=10, xu=20), algorithm, 2).problem.evaluated_points[1], [13, 20, 10]
    )


def test_mixed_variables_reach_functions_and_matings_as_dicts():
    mating = pymoo_mixed.MixedVariableMating(
        eliminate_duplicates=pymoo_mixed.MixedVariableDuplicateElimination()
    )
    res = run_minimize(create_mixed_problem(), MCHH([lambda x, rng: x | {"bolts": 7}, mating]), 60)
    assert res.X["bolts"] == 7


def test_permutations_stay_permutations():
    problem = Spy(lambda x: np.abs(np.diff(x)).sum(), n_var=7, n_obj=1, xu=6, vtype=int)
    pool = [InversionMutation(), OrderCrossover()]
    assert run_minimize(problem, MCHH(pool, sampling=PermutationRandomSampling()), 200).F[0] == 6
    assert (np.sort(problem.evaluated_points) == np.arange(7)).all()


@pytest.mark.parametrize("result", [[0.5, np.nan, 0.5], [0.5, 0.5], [[0.5] * 3], 0.5, None, "x"])
def test_an_invalid_child_names_its_operator_before_it_is_evaluated(result):
    problem = Spy()
    with pytest.raises(ValueError, match="operator 'broken' returned an invalid child"):
        run_minimize(problem, MCHH.paper(operators={"broken": lambda x, rng: result}))
    assert len(problem.evaluated_points) == 1


def test_an_operator_that_returns_none_observes_nothing():
    class Idle(Operator):
        def propose(self, search):
            return None

        def observe(self, search, row, parent):
            return 1.0

    algorithm = run_minimize(Spy(), MCHH([Idle()]), 15).algorithm
    assert algorithm.evaluator.n_eval == 15
    assert (algorithm.trace["reward"] == 0).all()


def test_an_operators_own_error_names_it():
    with pytest.raises(ZeroDivisionError, match="raised by operator 'faulty'"):
        run_minimize(Spy(), MCHH({"faulty": lambda x, rng: 1 / 0}))


@pytest.mark.parametrize("create_algorithm", [MCHH, MCHH.paper])
@pytest.mark.parametrize(
    "pool", [[lambda x, rng: x / 2, lambda x, rng: x**0.5], [perturb_point], [Clone(), Clone()]]
)
def test_small_pools_run_to_the_end(create_algorithm, pool):
    algorithm = run_minimize(Spy(), create_algorithm(operators=pool), 40).algorithm
    assert algorithm.evaluator.n_eval == 40
    assert algorithm.transition_matrix.shape == (len(pool), len(pool))
    assert np.allclose(algorithm.transition_matrix.sum(axis=1), 1)


def test_the_matrix_follows_the_pools_order_and_favours_the_successful_operator():
    pool = {"useless": lambda x, rng: 1 - rng.random(3) / 100, "useful": perturb_point}
    algorithm = run_minimize(Spy(), MCHH(pool), 200).algorithm
    assert algorithm.operator_names == ["useless", "useful"]
    assert (algorithm.transition_matrix[:, 1] > 0.7).all()


def test_the_chain_learns_an_order_that_a_bandit_cannot():
    assert count_ordered_steps("markov", 1) > 1.5 * count_ordered_steps(Markov(shrinkage=np.inf), 1)


class RoundRobin:
    def start(self, n_operators, n_obj):
        self.next = np.roll(np.eye(n_operators), 1, axis=1)

    def weights(self, previous):
        return self.next[previous]

    def learn(self, episode):
        assert episode.reward == np.mean([outcome.F[0] for outcome in episode.outcomes])


def test_a_users_selector_and_credit():
    algorithm = MCHH(
        [perturb_point] * 3, selector=RoundRobin(), credit=lambda o: o.F[0], episode_length=2
    )
    trace = run_minimize(Spy(), algorithm, 60).algorithm.trace
    assert (np.diff(trace["operator"].cat.codes) % 3 == 1).all()
    assert (trace["reward"] > 0).all()


def test_invalid_weights_and_credits_raise():
    class Broken(RoundRobin):
        def weights(self, previous):
            return [0, 0]

    with pytest.raises(ValueError, match="selector Broken must give 2"):
        run_minimize(Spy(), MCHH([perturb_point] * 2, selector=Broken()))
    with pytest.raises(ValueError, match="credit rule gave nan"):
        run_minimize(Spy(), MCHH(credit=lambda outcome: np.nan))


DIRECTIONS = get_reference_directions("das-dennis", 2, n_partitions=19)


@pytest.mark.parametrize(
    ("host", "name"),
    [
        (NSGA2, "zdt1"),
        (SMSEMOA, "zdt1"),
        (lambda **settings: NSGA3(DIRECTIONS, **settings), "zdt1"),
        (GA, "sphere"),
    ],
)
def test_the_mating_improves_each_host(host, name):
    problem = get_problem(name, n_var=10)
    baseline = run_minimize(problem, host(pop_size=20), 300)
    mchh_result = run_minimize(problem, host(pop_size=20, mating=MarkovMating()), 300)
    assert mchh_result.F.sum(axis=-1).mean() < baseline.F.sum(axis=-1).mean()
    assert mchh_result.algorithm.mating.trace["children"].sum() == 280
    assert np.allclose(mchh_result.algorithm.mating.transition_matrix.sum(axis=1), 1)


def test_the_mating_takes_parents_from_its_host():
    def check_parent(x, rng):
        assert (x == algorithm.pop.get("X")).all(axis=1).any()
        return perturb_point(x, rng)

    algorithm = NSGA2(10, mating=MarkovMating([check_parent]))
    run_minimize(Spy(), algorithm, copy_algorithm=False)
    assert algorithm.mating.trace["children"].sum() == 90


def test_the_mating_follows_its_hosts_rule_on_duplicates():
    def run_one_generation(rule, operator):
        algorithm = NSGA2(10, mating=MarkovMating([operator]), eliminate_duplicates=rule)
        return run_minimize(Spy(), algorithm, 20).problem.evaluated_points

    assert len(run_one_generation(True, Clone())) == 10
    assert len(run_one_generation(False, Clone())) == 20
    assert (
        pdist(run_one_generation(DefaultDuplicateElimination(epsilon=0.15), perturb_point)).min()
        > 0.15
    )


def test_the_mating_resumes_from_a_pickle_and_learns_through_ask_and_tell():
    problem = get_problem("zdt1", n_var=5)
    uninterrupted = run_minimize(problem, NSGA2(10, mating=MarkovMating()))
    algorithm = NSGA2(10, mating=MarkovMating()).setup(
        problem, termination=("n_evals", 100), seed=1
    )
    while algorithm.has_next():
        pop = Population.new(X=algorithm.ask().get("X"))
        algorithm.tell(infills=algorithm.evaluator.eval(problem, pop))
        algorithm = pickle.loads(pickle.dumps(algorithm))
    assert np.array_equal(algorithm.result().F, uninterrupted.F)


def test_the_mating_on_mixed_variables():
    algorithm = pymoo_mixed.MixedVariableGA(pop_size=10, mating=MarkovMating())
    assert run_minimize(create_mixed_problem(), algorithm, 200).F[0] < 1e-3


def list_changed_variables(operator):
    """The variables in which any child of one fixed parent differs from it."""
    start = {"material": "wood", "bolts": 7, "coat": False, "width": 2.0}
    mate = {"material": None, "bolts": 12, "coat": True, "width": 3.5}
    problem = create_mixed_problem()
    problem.f = lambda x: 0.0  # so that `start` stays the parent
    run_minimize(problem, MCHH([operator], sampling=[start, mate], eliminate_duplicates=False), 150)
    for x in problem.evaluated_points:
        assert [type(x[name]) for name in ("bolts", "coat", "width")] == [int, bool, float]
    return {name for x in problem.evaluated_points[2:] for name in x if x[name] != start[name]}


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (PM(), {"bolts", "width"}),
        (SBX(), {"bolts", "width"}),
        (BitflipMutation(), {"coat"}),
        (ChoiceRandomMutation(), {"material"}),
        (UX(), {"material", "bolts", "coat", "width"}),
        (pymoo_mixed.MixedVariableMating(), {"material", "bolts", "coat", "width"}),
    ],
)
def test_on_mixed_variables_a_pymoo_operator_varies_those_of_its_type(operator, expected):
    assert list_changed_variables(operator) == expected


def test_a_mating_for_arrays_runs_on_mixed_variables():
    assert {"bolts", "width"} <= list_changed_variables(NSGA2().mating)


def test_a_users_mutation_receives_mixed_variables_as_dicts():
    class CoatMutation(Mutation):
        def _do(self, problem, X, **kwargs):
            return np.array([x | {"coat": True} for x in X])

    assert list_changed_variables(CoatMutation()) == {"coat"}


def test_an_operator_without_a_variable_of_its_type_raises_before_any_evaluation():
    problem = Spy(lambda x: x["a"], vars={"a": Real(bounds=(0, 1))}, n_obj=1)
    with pytest.raises(ValueError, match="'BitflipMutation' varies Binary variables"):
        run_minimize(problem, MCHH([BitflipMutation()]))
    assert not problem.evaluated_points
