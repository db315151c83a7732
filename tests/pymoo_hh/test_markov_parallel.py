"""MarkovSearch with n_jobs."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from pymoo.core.evaluator import Evaluator
from pymoo.optimize import minimize
from pymoo.problems.single.flowshop_scheduling import create_random_flowshop_problem

from pymoo_hh import HeuristicError, MarkovSearch, ObjectProblem
from pymoo_hh.local_search.parallel import merge_searches


def create_problem(n_obj=1):
    """A solution is (values, the id of the process that made it). All functions are closures."""
    target = np.random.default_rng(0).integers(50, size=60).tolist()

    def resample_entry(solution, rng):
        values = solution[0].copy()
        values[int(rng.random() * 60)] = int(rng.random() * 50)
        return values, os.getpid()

    def compute_cost(solution):
        return [sum(abs(a - b) for a, b in zip(solution[0], target, strict=True)), sum(solution[0])]

    return ObjectProblem(lambda x: compute_cost(x)[:n_obj], ([0] * 60, 0), n_obj), resample_entry


def run_search(problem, pool, termination=("n_evals", 2001), **options):
    return minimize(problem, MarkovSearch(pool, n_jobs=2, **options), termination, seed=1)


def test_seed_reproduces_a_parallel_run_with_an_exact_count():
    problem, step = create_problem()
    process_ids = set()
    first = run_search(problem, [step], callback=lambda s: process_ids.add(s.pop[0].X[1]))
    second = run_search(problem, [step])
    assert first.X[0] == second.X[0] and first.algorithm.trace.equals(second.algorithm.trace)
    assert first.algorithm.evaluator.n_eval == 2001 and first.algorithm.table["calls"].sum() == 2000
    assert (
        first.F.tolist()
        == problem.cost(first.X)
        == first.algorithm.optima[max(first.algorithm.optima)][0].tolist()
    )
    assert len(process_ids - {0}) == 2 and os.getpid() not in process_ids
    for process_id in process_ids - {0}:
        with pytest.raises(ProcessLookupError):
            os.kill(process_id, 0)


def test_merge_keeps_the_best_solution_and_replays_the_other_copys_improvements():
    problem, step = create_problem()
    searches = []
    for seed, count in enumerate((1000, 1600, 1200)):
        search = MarkovSearch([step]).setup(problem, termination=("n_evals", 9000), seed=1)
        for _ in range(1000):
            search.next()
        search._search.prepare_copy(seed, 2)
        for _ in range(count - 1000):
            search.next()
        searches.append(search._search)
    origin, better, worse = searches
    assert better.current.cost < worse.current.cost
    improving = list(worse.replay_queues[0, 0].improving_seeds)
    merged = merge_searches(origin, [worse, better])
    assert merged is better and merged.evaluation_count == 1800
    assert improving and list(merged.replay_queues[0, 0].seeds)[: len(improving)] == improving


def test_time_limit_and_several_objectives():
    problem, step = create_problem(n_obj=2)

    def stop_after_a_parallel_round(search):
        if search.pop[0].X[1] not in (0, os.getpid()):
            search.termination.terminate()

    res = run_search(problem, [step], ("time", 600), callback=stop_after_a_parallel_round)
    assert [problem.cost(x) for x in res.X] == res.F.tolist() and len(res.X) > 1
    assert any(x[1] not in (0, os.getpid()) for x in res.X)


def test_permutations_of_a_pymoo_problem():
    problem = create_random_flowshop_problem(3, 9)
    res = minimize(problem, MarkovSearch.for_permutations(n_jobs=2), ("n_evals", 200), seed=1)
    assert res.F[0] == problem.makespan(res.X) and res.algorithm.table["calls"].sum() == 199


@pytest.mark.parametrize(
    ("fail", "message"),
    [(lambda: {}["depot"], "'failing_step' failed: KeyError"), (lambda: os._exit(3), "code 3")],
)
def test_failing_worker_keeps_the_best_solution(fail, message):
    (problem, step), calls, parent_id = create_problem(), [], os.getpid()

    def failing_step(solution, rng):
        calls.append(None)
        if len(calls) > 300 and os.getpid() != parent_id:
            fail()
        return step(solution, rng)

    with pytest.raises(HeuristicError, match=message) as caught:
        run_search(problem, [failing_step])
    result = caught.value.result
    assert result.F.tolist() == problem.cost(result.X) < problem.cost(problem.start)
    assert result.algorithm.evaluator.n_eval == 601
    assert isinstance(caught.value.__cause__, KeyError) == ("KeyError" in message)


def test_ctrl_c_during_a_round_keeps_the_best_solution(tmp_path):
    (problem, step), calls, marker = create_problem(), [], str(tmp_path / "blocked")

    def blocking_step(solution, rng):
        calls.append(None)
        if len(calls) > 300:
            Path(marker).touch()
            time.sleep(600)
        return step(solution, rng)

    is_finished = threading.Event()

    def interrupt_when_blocked():
        while not is_finished.wait(0.01):
            if Path(marker).exists():
                return signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt_when_blocked).start()
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(UserWarning, match="interrupted"):
            res = run_search(problem, [blocking_step])
    finally:
        is_finished.set()
        signal.signal(signal.SIGINT, previous_handler)
    assert res.message == "interrupted" and res.algorithm.evaluator.n_eval == 601
    assert res.F.tolist() == problem.cost(res.X) < problem.cost(problem.start)


def test_invalid_use_is_rejected():
    problem, step = create_problem()
    with pytest.raises(ValueError, match="n_jobs must be a non-zero integer"):
        MarkovSearch([step], n_jobs=0)
    with pytest.raises(ValueError, match="cannot be combined with a custom evaluator"):
        run_search(problem, [step], evaluator=Evaluator(callback=print))
    with pytest.raises(HeuristicError, match="solutions that can be pickled"):
        run_search(ObjectProblem(lambda x: 0, lambda rng: threading.Lock()), [lambda x, rng: x])
