"""Asynchronous evaluation, caught exceptions, timeouts and workers that die."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import psutil
import pytest
from pymoo.core.population import Population
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.problems.functional import FunctionalProblem

from benchmarks.common import ROOT
from pymoo_hh import MCHH
from tests.pymoo_hh.problems import Spy, create_mixed_problem, run_minimize

START = np.linspace([0.05] * 3, 0.95, 4)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as executor:
        yield executor


class ImmediateExecutor(Executor):
    """Results arrive in the order of submission, so that a run is reproducible."""

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def raise_in_corner(x):
    if x[0] > 0.8:
        raise RuntimeError("the mesh is invalid")
    return [np.sum((x - 0.3) ** 2), np.sum((x - 0.6) ** 2)]


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def test_a_slow_evaluation_delays_no_other_and_n_jobs_are_running(threads):
    """Three evaluations block until the fourth worker has made all the others."""
    lock, is_released, started = threading.Lock(), threading.Event(), []

    def evaluate(x):
        with lock:
            started.append(x)
            number = len(started)
        if number == 40:
            is_released.set()
        assert number > 3 or is_released.wait(60)
        return x[:2]

    res = run_minimize(Spy(evaluate), MCHH(executor=threads, n_jobs=4), 40)
    assert len(res.algorithm.table) == len(np.unique(started, axis=0)) == len(started) == 40


def test_worker_processes_evaluate_mixed_variables_and_report_outputs(tmp_path):
    class ProblemWithProcessId(Spy):
        def _evaluate(self, x, out, *args, **kwargs):
            super()._evaluate(x, out)
            out["process_id"] = os.getpid()

    mixed, callback_values = create_mixed_problem(), []
    problem = ProblemWithProcessId(mixed.f, vars=mixed.vars, n_obj=1)
    problem.callback = lambda X, out: callback_values.append(out["F"].item())
    res = run_minimize(problem, MCHH(n_jobs=2, journal=tmp_path / "run.jsonl"), 30)
    table = res.algorithm.table
    assert table["f0"].tolist() == callback_values
    assert table["f0"].tolist() == [mixed.f(x) for x in res.algorithm.evaluated.get("X")]
    assert os.getpid() not in set(table["process_id"])
    assert not any(psutil.pid_exists(int(each)) for each in table["process_id"])
    assert table["duration"].tolist() == [
        r["duration"] for r in read_records(tmp_path / "run.jsonl")
    ]


def test_a_timeout_kills_child_processes_and_a_dead_worker_is_a_failure(tmp_path):
    def evaluate(x):
        if x[0] < 0.1:
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            (tmp_path / "child").write_text(str(child.pid))
            child.wait()
        elif x[0] < 0.4:
            os.kill(os.getpid(), signal.SIGKILL)
        return raise_in_corner(x)

    path = tmp_path / "run.jsonl"
    algorithm = MCHH(sampling=START, evaluation_timeout=2, catch=RuntimeError, journal=path)
    table = run_minimize(Spy(evaluate), algorithm, 4).algorithm.table
    assert table["failed"].tolist() == [True, True, False, True]
    assert table["failure"][0] == "timed out after 2 s"
    assert table["failure"][1].startswith("the worker died: was killed by signal 9")
    assert table["failure"][3] == "raised RuntimeError: the mesh is invalid"
    child_id = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child_id) or psutil.Process(child_id).status() == "zombie"
    assert run_minimize(Spy(evaluate), algorithm, 4).algorithm.table.equals(table)


@pytest.mark.parametrize("mode", ["serial", "batches", "runner", "vectorised", "executor"])
def test_catch_turns_exceptions_into_failed_evaluations(mode, threads):
    problem, settings = Spy(raise_in_corner), {"n_offsprings": 1 if mode == "serial" else 4}
    if mode == "runner":
        problem.elementwise_runner = threads.map
    elif mode == "vectorised":
        problem.elementwise = False
        problem._evaluate = lambda X, out: out.update(F=np.array(list(map(raise_in_corner, X))))
    elif mode == "executor":
        settings = {"executor": threads, "n_jobs": 4}
    res = run_minimize(problem, MCHH(catch=(KeyError, RuntimeError), **settings), 40)
    table = res.algorithm.table
    assert len(table) == res.algorithm.evaluator.n_eval == 40
    assert table["failed"].equals(table["x0"] > 0.8)
    assert set(table["failure"].dropna()) == {"raised RuntimeError: the mesh is invalid"}
    assert (table["duration"] > 0).all()


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_another_exception_names_the_design_and_the_remedy(tmp_path, n_jobs):
    path = tmp_path / "run.jsonl"
    settings = {"journal": path, "sampling": START, "n_jobs": n_jobs}
    with pytest.raises(RuntimeError, match=r"design \[0.95, 0.95, 0.95\].*catch=\(RuntimeError,\)"):
        run_minimize(Spy(raise_in_corner), MCHH(catch=KeyError, **settings), 4)
    assert len(read_records(path)) == 3
    res = run_minimize(Spy(raise_in_corner), MCHH(catch=RuntimeError, **settings), 4)
    assert res.algorithm.table["failed"].tolist() == [False, False, False, True]


def test_running_evaluations_finish_before_an_exception_propagates(threads, caplog):
    def evaluate(x):
        deadline = time.monotonic() + 60
        while x[0] < 0.8 and "waiting for the other" not in caplog.text:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return raise_in_corner(x)

    with pytest.raises(RuntimeError, match="mesh") as caught:
        run_minimize(Spy(evaluate), MCHH(sampling=START, executor=threads, n_jobs=4))
    assert sorted(caught.value.evaluated.get("X")[:, 0]) == START[:3, 0].tolist()


def test_if_every_evaluation_fails_the_message_gives_the_cause():
    res = run_minimize(Spy(lambda x: 1 / 0), MCHH(catch=ZeroDivisionError), 15)
    assert res.X is None
    assert "ZeroDivisionError" in res.message


def test_a_journal_replays_the_order_in_which_results_arrived(tmp_path, threads):
    def evaluate(x):
        time.sleep(x[2] / 100)
        return x[0], 1 - x[0] + x[1]

    algorithm = MCHH(executor=threads, n_jobs=4, journal=tmp_path / "run.jsonl")
    first, second, third = (run_minimize(Spy(evaluate), algorithm, n) for n in (50, 70, 70))
    assert [len(each.problem.evaluated_points) for each in (first, second, third)] == [50, 20, 0]
    assert second.algorithm.table["operator"][:50].equals(first.algorithm.table["operator"])
    assert np.array_equal(third.algorithm.transition_matrix, second.algorithm.transition_matrix)


@pytest.mark.parametrize("n_jobs", [None, 2, 7])
def test_a_journal_resumes_with_another_number_of_jobs(tmp_path, n_jobs):
    path, warm_start = tmp_path / "run.jsonl", Population.new(X=START, F=START[:, :2])
    algorithm = MCHH(executor=ImmediateExecutor(), n_jobs=4, journal=path, sampling=warm_start)
    run_minimize(Spy(), algorithm, 25)
    executor = n_jobs and ImmediateExecutor()
    res = run_minimize(Spy(), MCHH(executor=executor, n_jobs=n_jobs, journal=path), 40)
    assert len(res.problem.evaluated_points) == 15
    assert len({tuple(record["X"]) for record in read_records(path)}) == 44


def test_a_kill_loses_only_the_running_evaluations(tmp_path):
    script = f"""
import os, signal, sys
sys.path.append({str(ROOT)!r})
from pymoo.optimize import minimize
from pymoo.problems.functional import FunctionalProblem
from pymoo_hh import MCHH

def evaluate(x):
    with open("calls", "a") as file:
        file.write("x")
    return x @ x

def kill_first_run(algorithm):
    if algorithm.evaluator.n_eval == 15:
        os.kill(os.getpid(), signal.SIGKILL)

problem = FunctionalProblem(3, evaluate, xl=-1, xu=1)
minimize(problem, MCHH(n_jobs=2, journal="run.jsonl"), ("n_evals", 25), callback=kill_first_run)
"""
    for expected_code, expected_count in [(-signal.SIGKILL, 15), (0, 25)]:
        process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
        assert process.returncode == expected_code, process.stderr
        assert len(read_records(tmp_path / "run.jsonl")) == expected_count
    assert 25 <= len((tmp_path / "calls").read_text()) <= 26


def test_dask_workers_evaluate_and_one_that_dies_is_a_failure():
    def evaluate(x):
        if x[0] == 0.05:
            os._exit(1)
        return x @ x

    problem = FunctionalProblem(3, evaluate, xl=0, xu=1)
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(scheduler_kwargs={"allowed_failures": 0}, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        algorithm = MCHH(executor=client.get_executor(), n_jobs=2, noisy=True, sampling=START[1:])
        table = run_minimize(problem, algorithm, 20).algorithm.table
        assert np.allclose(table["f0"], (table.filter(regex="^x") ** 2).sum(axis=1))
        algorithm = MCHH(executor=client.get_executor(), n_jobs=1, sampling=START)
        table = run_minimize(problem, algorithm, 4).algorithm.table
    assert table["failed"].tolist() == [True, False, False, False]


def test_a_broken_executor_ends_the_run_with_the_remedy():
    problem = FunctionalProblem(3, lambda x: os._exit(1), xl=0, xu=1)
    with ProcessPoolExecutor(1) as executor, pytest.raises(RuntimeError, match="Without executor="):
        run_minimize(problem, MCHH(executor=executor, n_jobs=1))


def test_a_problem_that_does_not_pickle_is_refused_by_worker_processes():
    problem = get_problem("zdt1")
    problem.lock = threading.Lock()
    with pytest.raises(OSError, match=r"does not pickle.*ThreadPoolExecutor"):
        run_minimize(problem, MCHH(n_jobs=2))


def test_a_checkpoint_evaluates_the_points_that_were_running():
    algorithm = MCHH(executor=ImmediateExecutor(), n_jobs=4)
    algorithm.setup(get_problem("zdt1", n_var=4), termination=("n_evals", 40), seed=1)
    while algorithm.evaluator.n_eval < 20:
        algorithm.next()
    restored = pickle.loads(pickle.dumps(algorithm))
    with pytest.raises(ValueError, match=r"set algorithm\.executor"):
        restored.run()
    restored.executor = ImmediateExecutor()
    assert np.array_equal(restored.run().F, algorithm.run().F)
    assert len(restored.table) == 40


def test_another_termination_keeps_the_running_evaluations_and_shows_progress(capsys):
    algorithm = MCHH(executor=ImmediateExecutor(), n_jobs=4)
    res = minimize(Spy(), algorithm, ("n_gen", 18), verbose=True, progress=True, save_history=True)
    assert len(res.algorithm.table) == len(res.problem.evaluated_points) == 20
    assert "n_failed" in capsys.readouterr().out


def test_a_finite_space_is_evaluated_once_and_the_run_stops(threads):
    problem = Spy(n_var=2, xu=3, vtype=int)
    minimize(problem, MCHH(executor=threads, n_jobs=4), seed=1)
    assert len(np.unique(problem.evaluated_points, axis=0)) == len(problem.evaluated_points) == 16


@pytest.mark.parametrize(
    "settings",
    [
        {"n_jobs": 0},
        {"n_jobs": 2.0},
        {"executor": ThreadPoolExecutor},
        {"catch": "RuntimeError"},
        {"catch": KeyboardInterrupt},
        {"evaluation_timeout": 0},
    ],
)
def test_invalid_parameters_raise_errors_that_name_them(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        MCHH(**settings)
