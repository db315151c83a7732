"""Episodes, the cooling schedule and seed replay of MarkovSearch."""

import math
import pickle
import sys
import time

import cloudpickle
import numpy as np
import pytest
from pymoo.core.termination import Termination
from pymoo.optimize import minimize

from pymoo_hh import Heuristic, HeuristicError, MarkovSearch, ObjectProblem
from pymoo_hh.local_search import schedule
from pymoo_hh.local_search.episode import MetropolisEpisode
from pymoo_hh.local_search.problem import EvaluatedSolution
from pymoo_hh.local_search.replay import ReplayQueue, SeekableGenerator, draw_seeds

TARGET = np.random.default_rng(0).integers(50, size=40).tolist()


def compute_distance(values):
    return sum(map(abs, map(int.__sub__, values, TARGET)))


def resample_entry(values, rng):
    new = values.copy()
    new[int(rng.random() * len(new))] = int(rng.random() * 50)
    return new


def add_step(values, rng, strength):
    new = values.copy()
    new[int(rng.random() * len(new))] += round((rng.random() - 0.5) * 20 * strength)
    return new


PROBLEM, POOL = ObjectProblem(compute_distance, [0] * 40), [resample_entry, add_step]


def run_search(problem=PROBLEM, pool=POOL, termination=("n_evals", 3000), **options):
    return minimize(problem, MarkovSearch(pool, **options), termination, seed=1)


@pytest.fixture
def clock(monkeypatch):
    """A list with the simulated time, which only the test advances."""
    now = [0.0]
    monkeypatch.setattr("pymoo_hh.local_search.search.perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_seekable_generator_agrees_with_numpys_state_setter():
    generator, reference = SeekableGenerator(), np.random.Generator(np.random.SFC64())
    for seed in draw_seeds(3, np.random.default_rng(0)) * 2:
        generator.state[:] = seed
        words = {"state": np.frombuffer(seed, np.uint64)[:4]}
        reference.bit_generator.state |= {"state": words, "has_uint32": 0, "uinteger": 0}
        # An odd number of 32-bit outputs leaves one buffered, which the next seed must discard.
        assert (
            generator.rng.integers(99, size=3).tolist() == reference.integers(99, size=3).tolist()
        )


def run_episode(length, temperature, max_gap, step, queue=None):
    cooling = schedule.CoolingSchedule(0.0)
    cooling.temperature, cooling.max_gap, cooling.scale = temperature, max_gap, 0.1
    start, rng = EvaluatedSolution(0.0, 0.0, 0.0), np.random.default_rng(0)
    episode = MetropolisEpisode(length, None, queue or ReplayQueue(0), cooling, start, start, rng)
    episode.run_calls(length, step, float, SeekableGenerator())
    episode.update_queue()
    return episode


def test_episode_accepts_with_the_metropolis_probability_within_the_gap():
    episode = run_episode(20_000, 2.0, math.inf, lambda x, rng: x + 3)
    assert len(episode.uphill) / 20_000 == pytest.approx(math.exp(-3 / 2), abs=0.01)
    assert run_episode(1000, 2.0, 10.0, lambda x, rng: x + 3).current.cost == 9


def test_near_misses_are_replayed_with_the_same_random_numbers():
    queue, deltas = ReplayQueue(400), []

    def step(x, rng):
        deltas.append(rng.random())
        return x + deltas[-1]

    run_episode(1000, 0.0, 0.0, step, queue)
    episode = run_episode(100, 0.0, 0.0, step, queue)
    near_misses = [delta for delta in deltas[:1000] if delta < 0.1]
    assert episode.replay_count == len(near_misses) // 4 > 15
    assert deltas[1000:][: episode.replay_count] == near_misses[: episode.replay_count]


@pytest.mark.parametrize("violation", [None, lambda values: max(60 - values[0] - values[1], 0)])
def test_episodes_give_the_same_run_as_single_evaluations(violation):
    problem = ObjectProblem(compute_distance, [0] * 40, violation=violation)
    batched = run_search(problem).algorithm
    stepped = MarkovSearch(POOL).setup(problem, termination=("n_evals", 3000), seed=1)
    while stepped.evaluator.n_eval < 1500 or not stepped._search.episode:
        stepped.tell(stepped.evaluator.eval(problem, stepped.ask()))
    stepped.next()
    for resumed in (pickle.loads(cloudpickle.dumps(stepped)), stepped):
        assert resumed.run().X == batched.opt[0].X
        assert resumed.trace.equals(batched.trace)
        assert resumed.table.drop(columns="seconds").equals(batched.table.drop(columns="seconds"))
    assert batched.trace["children"].max() > 50


@pytest.mark.parametrize("termination", [("n_evals", 2345), ("n_gen", 2345)])
def test_limits_and_tables_count_every_call(termination):
    costs = []
    problem = ObjectProblem(lambda x: costs.append(compute_distance(x)) or costs[-1], [0] * 40)
    res = run_search(problem, termination=termination)
    search = res.algorithm
    assert search.evaluator.n_eval == len(costs) - 1 == 2345 and res.F[0] == min(costs)
    assert search.table["calls"].sum() == search.trace["children"].sum() == 2344
    assert search.table["new_bests"].sum() == (np.diff(np.minimum.accumulate(costs)) < 0).sum()


def test_callback_and_custom_termination_see_every_evaluation():
    class StopAt(Termination):
        def _update(self, algorithm):
            return float(algorithm.evaluator.n_eval == 1777)

    assert run_search(termination=StopAt()).algorithm.evaluator.n_eval == 1777
    counts = []
    run_search(callback=lambda search: counts.append(search.evaluator.n_eval))
    assert counts == list(range(1, 3001))


@pytest.mark.parametrize(("seconds", "expected_length"), [(1e-3, 1), (1e-4, 20), (2e-5, 100)])
def test_episode_length_adapts_to_the_duration_of_a_call(clock, seconds, expected_length):
    def timed_step(values, rng):
        clock[0] += seconds
        return resample_entry(values, rng)

    search = run_search(pool=[timed_step], termination=("time", 6000 * seconds)).algorithm
    lengths = search.trace["children"] / search._search.statistics.trace_stride
    assert lengths.max() == pytest.approx(expected_length, abs=1)
    assert clock[0] <= (6001 + expected_length) * seconds


def test_episodes_make_few_function_calls_for_each_evaluation():
    call_count = 0

    def count_call(frame, event, argument):
        nonlocal call_count
        call_count += event == "call" and frame.f_code.co_filename != __file__

    search = MarkovSearch([resample_entry]).setup(PROBLEM, termination=("n_evals", 20_000), seed=1)
    for _ in range(10_000):  # until episodes have their full length
        search.next()
    sys.setprofile(count_call)
    try:
        search.run()
    finally:
        sys.setprofile(None)
    assert call_count < 3 * 10_000  # a single step makes about 50


@pytest.mark.parametrize(
    ("misbehave", "message"),
    [
        (lambda values: 1 / 0, "^heuristic 'step' failed: ZeroDivisionError"),
        (lambda values: None, "^heuristic 'step' failed.*returned None"),
        (lambda values: 3, "^evaluating the solution from heuristic 'step' failed: TypeError"),
        (lambda values: values.__setitem__(0, 999) or values, "must modify a deep copy"),
    ],
)
def test_failure_inside_an_episode_keeps_a_valid_best_solution(misbehave, message):
    results = []

    def step(values, rng):
        if len(results) >= 2000 and isinstance(rng.bit_generator, np.random.SFC64):
            return misbehave(values)
        results.append(resample_entry(values, rng))
        return results[-1]

    with pytest.raises(HeuristicError, match=message) as caught:
        run_search(pool=[step])
    result = caught.value.result
    assert result.F[0] == compute_distance(result.X) == min(map(compute_distance, results)) or (
        "deep copy" in message and result.F[0] == compute_distance(result.X)
    )
    assert result.algorithm.evaluator.n_eval == len(results) + 1


@pytest.mark.parametrize("invalid_cost", [math.nan, math.inf, -math.inf])
def test_episode_rejects_a_non_finite_cost(invalid_cost):
    problem = ObjectProblem(lambda x: invalid_cost if x[0] % 2 else compute_distance(x), [0] * 40)
    res = run_search(problem)
    assert res.X[0] % 2 == 0 and res.F[0] == compute_distance(res.X) < 60


def test_unit_of_cost_does_not_change_the_run():
    scaled = ObjectProblem(lambda values: 2.0**-30 * compute_distance(values), [0] * 40)
    assert run_search(scaled).X == run_search().X


def calibrate_schedule(margins):
    """A schedule after a descent with one of ``margins`` at each call, and then none."""
    cooling = schedule.CoolingSchedule(0.0)
    for call in range(1000):
        cooling.update(1, 1, 0, margins[call : call + 1], call / 20_000)
    return cooling


def test_resolved_penalties_do_not_raise_the_temperature():
    regular = np.random.default_rng(0).exponential(1, 20).tolist()
    plain, penalised = calibrate_schedule(regular), calibrate_schedule([1000.0] * 80 + regular)
    assert 0 < penalised.temperature == plain.temperature < 10


def test_penalties_that_persist_are_annealed_first():
    cooling = calibrate_schedule([1.0] * 100)
    assert cooling.temperature < 10
    cooling = schedule.CoolingSchedule(0.0)
    for call in range(1000):
        margins = [1.0] if call < 100 else [1000.0] if call == 700 else []
        cooling.update(1, 1, 0, margins, call / 20_000)
    assert cooling.temperature > 100
    cooling.update(1, 1, 0, [], 0.5)
    assert cooling.temperature < 10


def test_learning_avoids_a_useless_move_and_the_ablation_does_not():
    pool = [Heuristic(resample_entry, "perturb"), Heuristic(lambda x, rng: [0] * 40, "perturb")]
    learned, uniform = (
        run_search(pool=pool, termination=("n_evals", 6000), learning=learning).algorithm.table
        for learning in ("markov", "prior")
    )
    assert learned["calls"].iloc[1] < 1000 and uniform["calls"].iloc[1] > 2000
