"""What MarkovSearch learns, and how it treats each kind of heuristic."""

import functools
import gc
import math
import pickle
import time
import weakref
from itertools import pairwise, permutations

import matplotlib.pyplot as plt
import moocore
import numpy as np
import pytest
from alns import ALNS
from alns.accept import HillClimbing
from alns.select import RandomSelect
from alns.stop import MaxIterations
from pymoo.core.problem import ElementwiseProblem
from pymoo.optimize import minimize
from pymoo.problems.single.flowshop_scheduling import create_random_flowshop_problem

import pymoo_hh
from benchmarks.pymoo_hh.alns_problems import SequenceState, VehicleRouting
from pymoo_hh import Heuristic, MarkovSearch, ObjectProblem


def run_search(problem, heuristics, n_evals=2000, seed=1, **options):
    return minimize(problem, MarkovSearch(heuristics, **options), ("n_evals", n_evals), seed=seed)


def accept_if_not_worse(delta, progress, uniform):
    return delta <= 0


def flip_bit(bits, rng):
    index = int(rng.random() * len(bits))
    return (*bits[:index], 1 - bits[index], *bits[index + 1 :])


def sample_bits(rng):
    return tuple(rng.integers(0, 2, 12).tolist())


def create_lock_problem(code):
    """A solution is (level, keys pressed). Only the whole of `code` lowers the cost."""

    def press_key(key, state, rng):
        level, pressed = state[0], state[1] + key
        return (level - 1, "") if pressed == code else (level, pressed)

    problem = ObjectProblem(lambda state: state[0] + 50 * len(state[1]), (0, ""))
    return problem, {key: Heuristic(functools.partial(press_key, key), "perturb") for key in "abc"}


@pytest.mark.parametrize("code", ["ab", "cb"])
def test_only_markov_learning_finds_the_order_of_heuristics(code):
    chain, bandit, prior = (
        run_search(*create_lock_problem(code), 8000, learning=learning)
        for learning in ("markov", "bandit", "prior")
    )
    assert chain.F[0] < 2 * bandit.F[0] and chain.F[0] < 5 * prior.F[0]
    transitions = chain.algorithm.transitions
    assert transitions.loc["(start)", code[0]] > 0.7 and transitions.loc[code[0], code[1]] > 0.7
    assert transitions.loc[code[1], "(end)"] > 0.9
    assert chain.algorithm.sequences["sequence"][0] == " > ".join(code)


def test_warm_start_matches_heuristics_by_name():
    problem, keys = create_lock_problem("ab")
    chain = pickle.loads(pickle.dumps(run_search(problem, keys, 8000).algorithm.chain))
    reordered = dict(reversed(keys.items()))
    cold, warm = (
        np.mean([run_search(problem, reordered, 60, seed, chain=each).F[0] for seed in range(8)])
        for each in (None, chain)
    )
    assert warm < 3 * cold < 0
    with pytest.raises(ValueError, match="chain contains none of these heuristics: flip_bit"):
        MarkovSearch([flip_bit], chain=chain)


@pytest.mark.parametrize(("low", "high"), [(0, 0.06), (0.75, 1)])
def test_strength_is_learned(low, high):
    recorded = []

    def step(x, rng, strength):
        recorded.append(strength)
        return x - 1 if low < strength <= high else x + 100

    run_search(ObjectProblem(float, 0.0), [Heuristic(step, "perturb")])
    assert min(recorded) > 0 and max(recorded) <= 1
    assert np.mean([low < strength <= high for strength in recorded[-500:]]) > 0.65


def test_duration_is_a_cost_only_under_a_time_limit(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("pymoo_hh.local_search.search.perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "time", lambda: now[0])

    def advance_clock(seconds, x, rng):
        now[0] += seconds
        return x - 1

    pool = {name: Heuristic(functools.partial(advance_clock, seconds), "perturb")
            for name, seconds in {"fast": 0.001, "slow": 0.05}.items()}  # fmt: skip
    problem = ObjectProblem(float, 0.0)
    timed = minimize(problem, MarkovSearch(pool), ("time", 3), seed=1).algorithm.table
    assert timed["seconds"]["slow"] < 0.6 and 3 <= timed["seconds"].sum() < 3.06
    counted = run_search(problem, pool).algorithm.table
    assert 0.35 < counted["calls"]["slow"] / 2000 < 0.65


def test_kind_of_a_plain_function_is_inferred():
    def clear_bit(bits, rng):
        return min(bits, flip_bit(bits, rng), key=sum)

    def cross_over(bits, other, rng):
        return bits[:6] + other[6:]

    search = MarkovSearch([flip_bit, clear_bit, cross_over, lambda x, rng: x, lambda x, rng: x])
    res = minimize(ObjectProblem(sum, sample_bits), search, ("n_evals", 500), seed=1)
    assert res.algorithm.table["kind"].to_dict() == {
        "flip_bit": "perturb", "clear_bit": "improve", "cross_over": "combine",
        "<lambda>": "improve", "<lambda> 2": "improve",
    }  # fmt: skip
    assert res.F[0] == 0


def test_idempotent_improvement_heuristic_is_rarely_repeated():
    def round_to_integer(x, rng):
        return round(x)

    def perturb(x, rng):
        return x + rng.choice([-0.9, 0.1, 0.2, 1.1])

    pool = [Heuristic(perturb, "perturb"), Heuristic(round_to_integer, "improve")]
    steps = run_search(ObjectProblem(lambda x: x + 5 * (x % 1), 0), pool).algorithm.trace[
        "operator"
    ]
    assert sum(pair == ("round_to_integer", "round_to_integer") for pair in pairwise(steps)) < 50


def test_destroy_is_followed_by_its_repairs_and_never_evaluated():
    def destroy(tag, x, rng):
        return [tag, x]

    def repair(tags, partial, rng):
        assert partial[0] in tags
        return partial[1] + rng.normal()

    second = Heuristic(functools.partial(repair, "bc"), "repair", "second")
    pool = [
        Heuristic(functools.partial(destroy, "a"), "destroy", "a", repairs=["first"]),
        Heuristic(functools.partial(destroy, "b"), "destroy", "b", repairs=[second]),
        Heuristic(functools.partial(destroy, "c"), "destroy", "c"),
        Heuristic(functools.partial(repair, "ac"), "repair", "first"),
        second,
    ]
    res = run_search(ObjectProblem(abs, 9.0), pool, 500)  # abs raises on a list
    steps = res.algorithm.trace["operator"]
    assert {a + " " + b for a, b in pairwise(steps) if len(a) == 1} == {
        "a first", "b second", "c first", "c second"
    }  # fmt: skip
    assert res.algorithm.table["calls"].sum() == 2 * 499


def test_operators_of_the_alns_package_work_unchanged():
    routing, peer = VehicleRouting(40, seed=0), ALNS(np.random.default_rng(0))
    for destroy in routing.destroys:
        peer.add_destroy_operator(destroy)
    peer.add_repair_operator(routing.insert_cheapest)
    start = routing.create_start()
    peer_result = peer.iterate(start, RandomSelect(2, 1), HillClimbing(), MaxIterations(100))
    pool = [Heuristic(each, "destroy", name) for name, each in peer.destroy_operators]
    pool += [Heuristic(each, "repair", name) for name, each in peer.repair_operators]
    res = run_search(ObjectProblem(SequenceState.objective, start), pool, 1000)
    assert res.F[0] == routing.compute_cost(res.X.sequences) <= peer_result.best_state.objective()
    assert sorted(each for route in res.X.sequences for each in route) == list(range(1, 41))


@pytest.mark.parametrize("kind", [None, "perturb", "improve", "combine"])
def test_pool_of_identity_functions_restarts_and_terminates(kind):
    identity = Heuristic(lambda bits, rng, other=None: bits, kind)
    res = run_search(ObjectProblem(sum, sample_bits), [identity], 3000)
    assert res.algorithm.evaluator.n_eval == 3000 and res.algorithm.n_restarts > 0


def test_crossover_alone_improves_on_every_initial_solution():
    starts = []

    def start(rng):
        starts.append(rng.integers(0, 2, 60))
        return starts[-1]

    def cross_over(bits, other, rng):
        return np.where(rng.random(60) < 0.5, bits, other)

    assert (
        run_search(ObjectProblem(np.sum, start), [cross_over]).F[0] < min(map(np.sum, starts)) - 5
    )


def test_restart_escapes_a_local_optimum():
    basin_costs = iter([5.0, 3.0, 0.0, *[9.0] * 100])
    problem = ObjectProblem(sum, lambda rng: (next(basin_costs), 1.0))
    assert run_search(problem, [lambda x, rng: (x[0], int(rng.integers(3)))], 4000).F[0] == 0


@pytest.mark.parametrize("acceptance", [None, accept_if_not_worse])
def test_default_acceptance_moves_uphill_from_a_local_optimum(acceptance):
    pool = [Heuristic(flip_bit, "perturb")]
    res = run_search(ObjectProblem(sum, (0,) * 12), pool * 9, 2500, acceptance=acceptance)
    assert res.algorithm.trace["current"].any() == (acceptance is None)


def test_several_objectives_give_the_whole_front():
    values = np.random.default_rng(0).integers(-9, 10, (10, 2))
    problem = ObjectProblem(lambda bits: np.array(bits) @ values, (0,) * 10, n_obj=2)
    res = run_search(problem, [flip_bit], 4000)
    all_points = np.array(list(np.ndindex(*[2] * 10))) @ values
    assert set(map(tuple, res.F)) == set(map(tuple, moocore.filter_dominated(all_points)))
    assert [tuple(problem.cost(x)) for x in res.X] == list(map(tuple, res.F))


@pytest.mark.parametrize("n_obj", [1, 2])
def test_violation_has_priority_over_cost(n_obj):
    weights, values = np.random.default_rng(0).integers(1, 20, (2, 12))
    problem = ObjectProblem(
        lambda bits: [-values @ bits, sum(bits)][:n_obj],
        (1,) * 12,
        n_obj,
        violation=lambda bits: [weights @ bits - 50, -1],
    )
    res = run_search(problem, [flip_bit], 10_000)
    all_points = np.array(list(np.ndindex(*[2] * 12)))
    assert (
        res.F.reshape(-1, n_obj)[:, 0].min()
        == -(all_points[all_points @ weights <= 50] @ values).max()
    )
    assert not res.CV.any()


def test_violation_is_minimised_if_nothing_is_feasible():
    problem = ObjectProblem(lambda bits: -sum(bits), sample_bits, violation=lambda x: 1 + sum(x))
    assert run_search(problem, [flip_bit], 300).X is None
    res = run_search(problem, [flip_bit], 300, return_least_infeasible=True)
    assert (res.X, res.CV[0]) == ((0,) * 12, 1)


@pytest.mark.parametrize("invalid_cost", [math.nan, math.inf, -math.inf, 1e300])
def test_non_finite_cost_is_worse_than_any_other(invalid_cost):
    problem = ObjectProblem(lambda bits: invalid_cost if bits[0] else sum(bits), (1,) * 12)
    res = run_search(problem, [flip_bit], 600)
    assert res.F[0] == 0 and np.isfinite(res.algorithm.transition_matrix).all()


class Solution:
    """Raises if it is copied or compared."""

    def __init__(self, value):
        self.value = value

    def __reduce_ex__(self, protocol):
        raise AssertionError("copied")

    def __eq__(self, other):
        raise AssertionError("compared")

    __hash__ = object.__hash__


@pytest.mark.parametrize(("n_obj", "max_live_count"), [(1, 20), (2, 300)])
def test_solutions_are_not_copied_and_memory_is_bounded(n_obj, max_live_count):
    alive, sizes = weakref.WeakSet(), []

    def move(solution, rng):
        alive.add(new := Solution(solution.value + rng.normal()))
        return new

    def cross_over(solution, other, rng):
        return move(other, rng)

    def record_sizes(algorithm):
        if algorithm.n_gen % 6000 == 0:
            gc.collect()
            sizes.append((len(alive), len(algorithm.trace), len(algorithm.optima)))

    problem = ObjectProblem(lambda x: [x.value, -x.value][:n_obj], Solution(0), n_obj)
    run_search(problem, [move, cross_over], 12_000, start=Solution(1), callback=record_sizes)
    assert (np.array(sizes) <= [max_live_count, 4096, 256]).all()


def test_the_tables_and_plots_agree_with_the_calls():
    costs = []

    def cost(bits):
        costs.append(sum(bits))
        return costs[-1]

    pool = [
        Heuristic(flip_bit, "perturb"),
        Heuristic(lambda x, rng: (0, *x[:-1]), "improve", "shift"),
    ]
    res = run_search(ObjectProblem(cost, (1,) * 40), pool, 250)
    search = res.algorithm
    assert search.trace["cost"].tolist() == costs[1:-1]  # the last call verifies the result
    assert search.table["calls"].to_dict() == search.trace["operator"].value_counts().to_dict()
    bests = np.minimum.accumulate(costs)
    assert search.table["new_bests"].sum() == (np.diff(bests) < 0).sum()
    assert all(bests[n_evals - 1] == F for n_evals, F in search.optima.items())
    assert search.transition_matrix.shape == (2, 2)
    assert np.allclose(search.transition_matrix.sum(axis=1), 1)
    assert np.array_equal(pymoo_hh.plot_transitions(res).images[0].get_array(), search.transitions)
    assert [band.get_label() for band in pymoo_hh.plot_operator_use(res).patches] == [
        "flip_bit",
        "shift",
    ]
    assert pymoo_hh.plot_convergence(res).lines[0].get_xydata()[-1].tolist() == [250, res.F[0]]
    biobjective = run_search(
        ObjectProblem(lambda x: (sum(x), sum(x[:9]) - sum(x)), (1,) * 20, 2), [flip_bit], 300
    )
    distances = pymoo_hh.plot_convergence(biobjective).lines[0].get_ydata()
    assert distances[-1] < distances[0] / 5
    plt.close("all")


def test_permutations_reach_the_optimum_of_a_small_flow_shop():
    problem = create_random_flowshop_problem(4, 7)  # its xl and xu are wrong
    res = minimize(problem, MarkovSearch.for_permutations(), ("n_evals", 600), seed=1)
    assert res.F[0] == pytest.approx(min(map(problem.makespan, permutations(range(7)))))
    assert sorted(res.X) == list(range(7))


@pytest.mark.parametrize("size", [1, 2, 3, 9])
def test_every_point_is_a_permutation_and_pymoos_constraints_hold(size):
    class Sorting(ElementwiseProblem):
        def _evaluate(self, x, out, *args, **kwargs):
            assert sorted(x) == list(range(size)) and x.dtype.kind == "i"
            out["F"], out["H"] = (np.diff(x) < 0).sum(), x[0] - (size - 1)

    problem = Sorting(n_var=size, n_eq_constr=1)
    res = minimize(problem, MarkovSearch.for_permutations(), ("n_evals", 600), seed=1)
    assert res.X[0] == size - 1 and res.F[0] <= 2


def test_start_that_is_not_a_permutation_is_rejected():
    search = MarkovSearch.for_permutations(start=[1, 2, 3])
    with pytest.raises(pymoo_hh.HeuristicError, match=r"permutation of range\(3\)"):
        minimize(create_random_flowshop_problem(2, 3), search, ("n_evals", 9))


def test_screening_solves_a_tour_in_few_evaluations():
    """Unscreened moves leave 40 cities on a circle far from sorted after so few evaluations."""
    cities = np.exp(2j * np.pi * np.arange(40) / 40)
    recorded = []

    def compute_length(order):
        recorded.append(tuple(order))
        return abs(cities[order] - cities[np.roll(order, 1)]).sum()

    problem = ObjectProblem(compute_length, lambda rng: rng.permutation(40))
    search = MarkovSearch.for_permutations()
    res = minimize(problem, search, ("n_evals", 1500), seed=1)
    assert len(set(recorded)) > 0.99 * len(recorded)
    assert res.F[0] < 1.1 * 2 * np.pi
    minimize(problem, search, ("n_evals", 1500), seed=1)
    assert recorded[:1501] == recorded[1501:]  # each run starts with an untrained model


def test_pickled_permutation_search_resumes_exactly():
    search = MarkovSearch.for_permutations()
    search.setup(create_random_flowshop_problem(4, 12), termination=("n_evals", 300), seed=1)
    for _ in range(150):
        search.next()
    restored = pickle.loads(pickle.dumps(search))
    assert restored.run().algorithm.trace.equals(search.run().algorithm.trace)


def test_no_restart_while_uphill_moves_reach_new_costs():
    """The initial solution is optimal, so only newly visited costs can postpone a restart."""
    problem, pool = ObjectProblem(abs, 0.0), [Heuristic(lambda x, rng: x + rng.normal(), "perturb")]
    assert run_search(problem, pool, acceptance=lambda *move: True).algorithm.n_restarts == 0
    assert run_search(problem, pool, acceptance=accept_if_not_worse).algorithm.n_restarts > 0
