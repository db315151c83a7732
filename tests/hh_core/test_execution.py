import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from hh_core.execution.calls import FunctionSolver
from hh_core.execution.executors import FuturesExecutor, LocalExecutor
from hh_core.execution.loop import iterate_runs
from hh_core.execution.runs import Clock, Instance, Limits, RunEnvironmentError, RunRequest


def run_all(function, values, executor, limits=Limits()):
    solver = FunctionSolver(function, "f")
    requests = (RunRequest(solver, Instance("", "", value), limits) for value in values)
    policy = SimpleNamespace(ask=lambda _: next(requests, None), tell=lambda *_: None)
    with closing(executor):
        results = {item.instance.source: result for item, result in iterate_runs(policy, executor)}
    return [results[value] for value in values]


@pytest.mark.parametrize("pool_type", [None, ThreadPoolExecutor, ProcessPoolExecutor])
def test_every_executor_runs_closures_and_returns_exceptions(pool_type):
    numerator = 6
    with (pool_type or ThreadPoolExecutor)(2) as pool:
        executor = FuturesExecutor(pool, 2) if pool_type else LocalExecutor(2)
        results = run_all(lambda divisor: numerator // divisor, [3, 0, 2], executor)
    assert [result.answer for result in results] == [2, None, 3]
    assert isinstance(results[1].exception, ZeroDivisionError)
    assert results[1].message.startswith("raised ZeroDivisionError")


def test_the_cpu_clock_does_not_charge_sleep():
    def solve(mode):
        time.sleep(0.5)
        while mode == "spin":
            pass

    limits = Limits(0.3, clock=Clock.CPU)
    slept, spun = run_all(solve, ["sleep", "spin"], LocalExecutor(2), limits)
    assert (slept.status, spun.status, spun.cpu_seconds) == ("ok", "timeout", 0.3)
    assert slept.cpu_seconds < 0.3 < slept.wall_seconds


def test_peak_memory_is_measured_for_each_call():
    limits = Limits(60)
    large, small = run_all(lambda mb: len(b"x" * mb * 2**20), [200, 1], LocalExecutor(1), limits)
    assert large.peak_memory_mb > 200
    assert small.peak_memory_mb < 100 or sys.platform != "linux"


def test_closing_the_iterator_cancels_runs_and_keeps_the_executor():
    solver = FunctionSolver(time.sleep, "sleep")
    with closing(LocalExecutor(2)) as executor:
        for _ in range(2):
            requests = iter(RunRequest(solver, Instance("", "", seconds)) for seconds in (300, 0))
            policy = SimpleNamespace(ask=lambda _, r=requests: next(r, None), tell=lambda *_: None)
            with closing(iterate_runs(policy, executor)) as runs:
                assert next(runs)[0].instance.source == 0


@pytest.mark.skipif(os.name != "posix", reason="uses a POSIX resource limit")
def test_a_result_that_cannot_be_written_is_not_the_solvers_crash():
    def solve(_):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        return "x" * 10_000

    with pytest.raises(RunEnvironmentError, match="cannot write to the temporary directory"):
        run_all(solve, [0], LocalExecutor(2))


def test_an_unpicklable_result_names_its_exception():
    (result,) = run_all(lambda _: (1, multiprocessing.Lock()), [0], LocalExecutor(2))
    assert result.message.startswith("raised RuntimeError: Lock objects")


def test_a_script_function_can_be_mapped_over_a_process_pool():
    script = """
import dataclasses, multiprocessing
lazy import math
from tests.hh_core.test_execution import LocalExecutor, run_all

@dataclasses.dataclass
class Root:
    value: int

def compute_root(number):
    return Root(math.isqrt(number))

def solve(number):
    with multiprocessing.Pool(1) as pool:
        return pool.map(compute_root, [number])

(result,) = run_all(solve, [49], LocalExecutor(2))
print(result.answer or result.message)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[Root(value=7)]\n"
