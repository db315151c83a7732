"""`Tuner` on real solvers, beside the cached results of `tuning_peers`.

Costs are the solvers' own counters, so only the overhead depends on the machine.
"""

import heapq
import json
import math
import time
from collections.abc import Hashable
from concurrent.futures import Future
from statistics import geometric_mean
from typing import Annotated, Any
from unittest import mock

import numpy as np
import pandas as pd
import typer

from benchmarks.common import CACHE, print_table
from benchmarks.sk_hh.tuning_peers import load_peer_results
from benchmarks.sk_hh.tuning_scenarios import HELD_OUT, MIXED, load_scenario
from hh_core.execution.executors import LocalExecutor
from hh_core.execution.runs import RunRequest, RunResult
from hh_core.io.atomic import replace_files
from sk_hh.portfolio import Metered
from sk_hh.tuning import Tuner

#: A fast configuration gets many runs for its budget, each with a real cost that is not counted.
MAX_RUNS_PER_DEFAULT_RUN = 5


class SimulatedWorkers(LocalExecutor):
    """Makes runs in turn, and delivers them in the order in which parallel workers would."""

    def __init__(self, worker_count: int) -> None:
        super().__init__(1)
        self._worker_count, self._time = worker_count, 0.0
        self._running: list[tuple[float, int, Future, RunResult]] = []

    def list_slots(self) -> range:
        return range(self._worker_count)

    def submit(self, slot_id: Hashable, request: RunRequest) -> Future:
        result, future = super().submit(0, request).result(), Future()
        heapq.heappush(self._running, (self._time + result.work, id(future), future, result))
        return future

    def finish_next_run(self, *_: Any) -> Any:
        self._time, _, future, result = heapq.heappop(self._running)
        future.set_result(result)
        return mock.Mock(done={future})


def run_tuner(name: str, budget: int, seed: int, workers: int, portfolio_size: int) -> dict:
    scenario = load_scenario(name)
    options = {
        "random_state": seed,
        "portfolio_size": portfolio_size,
        "features": scenario.features,
    }
    if scenario.is_quality:
        options |= {"quality": True, "cutoff": 60, "budget": 60 * budget, "max_runs": budget}
    else:
        options |= {"cutoff": scenario.cutoff, "budget": budget * scenario.mean_default_cost}
        options["max_runs"] = MAX_RUNS_PER_DEFAULT_RUN * budget
    solver = scenario.solve if scenario.is_quality else Metered(scenario.solve)
    tuner, instances = Tuner(solver, scenario.space, **options), {i: i for i in scenario.training}
    if workers == 1:
        tuner.fit(instances)
    else:
        executor = SimulatedWorkers(workers)
        with (
            mock.patch("sk_hh.tuning.tuner.create_executor", return_value=executor),
            mock.patch("hh_core.execution.loop.wait", executor.finish_next_run),
        ):
            tuner.fit(instances)
    costs = {key: scenario.measure_test_costs(item) for key, item in tuner.configurations_.items()}
    choices = list(costs) * len(scenario.test)
    if len(costs) > 1:
        features = pd.DataFrame(map(scenario.features, scenario.test))
        choices = tuner.portfolio_.selector_.predict(features)
    mean_cost = np.mean([costs[choice][index] for index, choice in enumerate(choices)])
    speedup = scenario.measure_test_costs(scenario.defaults).mean() / mean_cost
    return {"speedup": speedup, "run_count": len(tuner.runs_), "changes": len(tuner.importances_)}


def measure_tuner(name: str, budget: int, seed: int, workers: int, portfolio_size: int) -> dict:
    """Results are cached: delete the directory after changing the tuner."""
    label = f"Tuner{f', {workers} workers' * (workers > 1)}"
    label += f", portfolio of {portfolio_size}" * (portfolio_size > 1)
    path = CACHE / "tuning" / f"{name}_{budget}_{seed}_{workers}_{portfolio_size}.json"
    if not path.exists():
        result = run_tuner(name, budget, seed, workers, portfolio_size)
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_files({path: json.dumps(result).encode()})
    row = {"peer": label, "scenario": name, "budget": budget, "seed": seed}
    return row | json.loads(path.read_bytes())


def measure_overhead(run_count: int) -> float:
    """Return the milliseconds for each run, with 50 parameters and a solver that takes no time."""
    space = {f"p{index}": (0.0, 1.0) if index % 2 else [0, 1, 2] for index in range(50)}
    rng = np.random.default_rng(0)

    def solve(instance: int, limit: float, **parameters: float) -> float:
        return math.exp(parameters["p1"] - 0.3 * parameters["p2"] + 0.3 * rng.standard_normal())

    tuner = Tuner(Metered(solve), space, cutoff=20, budget=20 * run_count, max_runs=run_count)
    start = time.perf_counter()
    tuner.fit(range(100))
    return 1000 * (time.perf_counter() - start) / len(tuner.runs_)


def main(
    scenarios: Annotated[list[str], typer.Option("--scenario", help=f"Also {MIXED}.")] = HELD_OUT,
    budgets: Annotated[list[int], typer.Option("--budget", help="In default runs.")] = (100, 400),
    seed_count: int = 3,
    workers: Annotated[int, typer.Option(help="Simulated on the solver's counter.")] = 1,
    portfolio_size: int = 1,
    overhead: Annotated[bool, typer.Option(help="Time the tuner itself instead.")] = False,
) -> None:
    if overhead:
        overheads = {count: measure_overhead(count) for count in (1000, 10_000)}
        print_table("Milliseconds for each run", pd.Series(overheads).rename_axis("runs"))
        return
    rows = [
        measure_tuner(name, budget, seed, workers, portfolio_size)
        for seed in range(seed_count)
        for budget in budgets
        for name in scenarios
    ]
    results = pd.concat([pd.DataFrame(rows), load_peer_results()])
    speedups = results[results["scenario"].isin(scenarios)].groupby(["budget", "peer", "scenario"])
    table = speedups["speedup"].agg(geometric_mean).unstack()
    summary = {"mean": table.agg(geometric_mean, axis="columns")}
    summary["worst run"] = speedups["speedup"].min().unstack().min(axis="columns")
    summary["runs"] = speedups.size().unstack().sum(axis="columns")
    print_table("Speedup over the defaults on the test instances", table.assign(**summary))
