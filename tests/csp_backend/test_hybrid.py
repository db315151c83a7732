"""The strategies "hybrid" and "cp-sat", with real worker processes."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from csp_backend import (
    CSP,
    Hybrid,
    Model,
    Strategy,
    UnsupportedError,
    count,
    improvements,
    solve,
    write,
)
from csp_backend.backends.cp_sat import client, process
from csp_backend.backends.cp_sat.messages import SolverEvent
from csp_backend.backends.hybrid.allocation import (
    BackendProgress,
    select_initial_share,
    select_share,
)
from csp_backend.constraints.predicate import Predicate
from csp_backend.generators import model_b
from tests.csp_backend.mixed_models import RandomModel


def build_nights(max_nights=2):
    """42 nights are needed. With 2 per nurse, only a linear relaxation sees that 40 are too few."""
    model = Model()
    nights = model.array("night", (20, 14), range(2))
    model.add(model.sum(day) >= 3 for day in nights.T)
    model.add(model.sum(nurse) <= max_nights for nurse in nights)
    return model, nights


def build_assignment():
    """The chain finds good solutions, and cannot prove one optimal."""
    model, nights = build_nights(max_nights=3)
    model.minimize(model.sum(nights * np.random.default_rng(0).integers(10, 99, nights.shape)))
    return model.build()


def build_layout():
    """No backend finishes this within minutes."""
    model, rng = Model(), np.random.default_rng(0)
    position = model.array("position", 40, range(40))
    model.all_different(position)
    model.minimize(sum(abs(position[a] - position[b]) for a, b in rng.integers(0, 40, (100, 2))))
    return model.build()


def list_workers(parent=None):
    workers = []
    for child in psutil.Process(parent).children():
        try:
            workers += [child] * any("cp_sat.worker" in part for part in child.cmdline())
        except psutil.NoSuchProcess:
            continue
    return workers


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def get_backend_statistics(result):
    return {row.name: row for row in result.learned.choices if row.search == "hybrid"}


@pytest.mark.parametrize(("n_jobs", "work_limit"), [(1, None), (2, None), (4, None), (1, 10**10)])
def test_cp_sat_refutes_what_the_chain_cannot(n_jobs, work_limit):
    result = solve(build_nights()[0], n_jobs=n_jobs, work_limit=work_limit, time_limit=60)
    assert (result.status, result.bound, result.strategies) == ("unsat", None, ("hybrid",))
    wait_until(lambda: not list_workers())


def test_both_backends_prove_the_same_optimum_and_the_chain_bounds_it():
    csp = build_assignment()
    hybrid, alone = solve(csp, time_limit=60), solve(csp, "cp-sat", time_limit=60)
    chain = solve(csp, "chain", work_limit=10**7)
    assert (hybrid.status, alone.status, chain.status) == ("optimal", "optimal", "sat")
    assert chain.bound <= hybrid.bound == hybrid.objective == alone.objective <= chain.objective
    assert (hybrid.gap, hybrid.relative_gap) == (0, 0)
    assert (
        chain.gap
        == chain.objective - chain.bound
        == pytest.approx(chain.relative_gap * chain.objective)
    )


def test_the_strategy_cp_sat_matches_brute_force():
    with process.reuse_workers():
        for seed in range(20):
            case = RandomModel(seed)
            rows = case.enumerate_solutions()
            best = case.select_best(map(case.objective, rows), default=None)
            result = solve(case.model, "cp-sat", n_jobs=1 + seed % 2)
            assert (result.status, result.objective) == ("optimal" if rows else "unsat", best), seed
            assert count(case.model, "cp-sat") == len(rows)


@pytest.mark.parametrize(("strategy", "n_jobs"), [("hybrid", 1), ("hybrid", 2), ("cp-sat", 1)])
def test_a_run_with_a_work_limit_repeats_exactly(strategy, n_jobs):
    csp = build_layout()
    first, second = (solve(csp, strategy, work_limit=4e8, n_jobs=n_jobs) for _ in range(2))
    assert replace(first, seconds=0, history=()) == replace(second, seconds=0, history=())
    assert [cost for _, cost in first.history] == [cost for _, cost in second.history]
    assert strategy == "cp-sat" or get_backend_statistics(first)["cp-sat"].work > 0


def test_an_easy_model_starts_no_process_and_imports_no_cp_sat_client():
    code = """import sys, csp_backend.generators as g; from csp_backend import solve
assert solve(g.quasigroup(seed=0)).status == "sat"
assert not [name for name in sys.modules if "ortools" in name or "cp_sat.client" in name]"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_cp_sat_improves_on_a_start():
    csp = build_assignment()
    start = solve(csp, "chain", work_limit=10**7)
    result = solve(csp, "cp-sat", start=start.solution)
    assert (result.history[0][1], result.status) == (start.objective, "optimal")
    assert solve(csp, "cp-sat", start={csp.names[0]: 1}).gap == 0


def test_the_hybrid_uses_custom_neighbourhoods():
    def relax_first(solution, size, rng):
        return list(solution)[:size]

    strategy = Hybrid(neighbourhoods=[relax_first])
    result = solve(build_layout(), strategy, work_limit=10**8)
    assert result.strategies == ("hybrid(relax_first)",)
    assert next(row.uses for row in result.learned.choices if row.name == "relax_first") > 0


@pytest.mark.parametrize("maximize", [False, True])
def test_relative_gap_stops_the_search(maximize, capsys):
    model = Model()
    x = model.variable("x", range(100, 201))
    model.maximize(x) if maximize else model.minimize(300 - x)
    result = solve(model, "dom", relative_gap=0.25, progress=True)
    assert (result.status, result.bound) == ("sat", 200 if maximize else 100)
    assert 0.24 < result.relative_gap <= 0.25
    header, *_, last = capsys.readouterr().err.splitlines()
    assert header.split()[:4] == ["seconds", "objective", "bound", "gap"]
    assert last.split()[1:4] == [str(result.objective), str(result.bound), str(result.gap)]
    with pytest.raises(ValueError, match="relative_gap"):
        solve(model, relative_gap=-1)


def test_a_large_predicate_leaves_the_search_to_the_chain():
    csp = build_layout()
    csp = replace(csp, constraints=(*csp.constraints, Predicate((0, 1, 2, 3), lambda *_: True)))
    with pytest.raises(UnsupportedError, match="2,560,000 combinations"):
        solve(csp, "cp-sat")
    assert solve(csp, work_limit=3e8).solution == solve(csp, "chain", work_limit=3e8).solution


def test_cp_sat_rejects_an_overflow_and_keeps_large_costs_exact():
    model = Model()
    x = model.variable("x", range(2**58, 2**58 + 9))
    model.add(x % 4 == 3)
    model.maximize(x)
    assert solve(model, "cp-sat").objective == 2**58 + 7
    with pytest.raises(UnsupportedError, match="CP-SAT cannot search"):
        solve(CSP(tuple(range(9)), (range(-(2**60), 2**60),) * 9, ()), "cp-sat")


@pytest.mark.parametrize("fault", ["crash", "memory", "stall", "wrong proof"])
def test_the_chain_continues_if_cp_sat_fails(fault, monkeypatch, caplog):
    if fault == "crash":
        monkeypatch.setattr(
            process.WorkerProcess, "send_message", lambda self, _: self._process.kill()
        )
    elif fault == "memory":
        monkeypatch.setattr(process, "MAX_MEMORY_FRACTION", 0)
    elif fault == "stall":
        monkeypatch.setattr(client, "STALL_SECONDS_OFFSET", -1000)
    else:
        event = SolverEvent(1, "bound", lower_bound=10**6)
        monkeypatch.setattr(process.WorkerProcess, "receive_event", lambda *_: event)
    result = solve(build_layout(), work_limit=4e8)
    assert (result.status, result.work >= 4e8) == ("sat", True)
    assert result.bound < result.objective
    assert "continues without CP-SAT" in caplog.text
    wait_until(lambda: not list_workers())


def test_the_worker_is_suspended_between_improvements_and_killed_with_the_iterator():
    iterator = improvements(build_layout(), "cp-sat")
    next(iterator)
    (worker,) = list_workers()
    wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
    assert next(iterator).status == "sat"
    del iterator
    gc.collect()
    wait_until(lambda: not worker.is_running())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_command_and_its_worker(signal_number, tmp_path):
    def restore_sigint():  # a background job inherits SIG_IGN
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    write(build_layout(), tmp_path / "layout.xml")
    command = [
        sys.executable,
        "-m",
        "csp_backend",
        "solve",
        tmp_path / "layout.xml",
        "-s",
        "cp-sat",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as run:
        assert run.stdout.readline().startswith("o ")
        (worker,) = list_workers(run.pid)
        os.kill(run.pid, signal_number)
        output = run.stdout.read()
    if signal_number != signal.SIGKILL:
        assert (run.returncode, "s SATISFIABLE" in output, "c bound" in output) == (130, True, True)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_cpu_clock_includes_the_worker():
    assert solve(build_layout(), "cp-sat", time_limit=0.3, clock=time.thread_time).seconds >= 0.3


def test_the_share_follows_recent_progress():
    progress = BackendProgress(effort=2)
    assert not progress.is_improving
    progress.record_success()
    states = []
    for progress.effort in 2.5, 3:
        states.append(progress.is_improving)
    assert states == [True, False]
    improving, idle, stalled = (
        BackendProgress(1, 1, n_successes=1),
        BackendProgress(1),
        BackendProgress(9),
    )
    assert (
        select_share(improving, idle)
        > select_share(improving, improving)
        > select_share(idle, improving)
    )
    assert select_share(idle, stalled) > select_share(idle, idle)
    assert select_initial_share(model_b(seed=0)) > select_initial_share(build_nights()[0].build())


def test_strategy_names_round_trip():
    names = ["hybrid", "chain", "cp-sat"]
    assert [str(Strategy.of(name)) for name in names] == names
    assert all(a != b for a, b in itertools.combinations(map(Strategy.of, names), 2))
    with pytest.raises(ValueError, match="chooses its own parts"):
        Strategy.of("cp-sat+lc")
