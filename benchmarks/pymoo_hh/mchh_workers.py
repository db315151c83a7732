"""MCHH with many workers: quality under a simulated clock, and utilisation (timed)."""

import heapq
import time
from itertools import count
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.problems.many.dtlz import DTLZ2
from scipy.stats import gmean

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_peers import SEEDS
from benchmarks.pymoo_hh.mchh_problems import (
    SUITES,
    compute_igd_plus,
    create_problem,
    load_reference_front,
    record_objectives,
)
from pymoo_hh import MCHH

MEAN_SECONDS, LOG_STD = 0.5, 0.8


def sample_duration(rng: np.random.Generator) -> float:
    return MEAN_SECONDS * rng.lognormal(-(LOG_STD**2) / 2, LOG_STD)


def simulate_workers(problem: Problem, worker_count: int, budget: int, seed: int) -> None:
    """Ask and tell in the order that ``MCHH(n_jobs=worker_count)`` would, without waiting."""
    algorithm = MCHH(n_jobs=worker_count).setup(problem, termination=("n_evals", budget), seed=seed)
    rng, queue, running, now, numbers = np.random.default_rng([seed, 6]), [], [], 0.0, count()
    while algorithm.has_next():
        while len(running) < worker_count and (queue := queue or list(algorithm.ask()[:, None])):
            heapq.heappush(running, (now + sample_duration(rng), next(numbers), queue.pop(0)))
        now, _, population = heapq.heappop(running)
        algorithm.tell(infills=algorithm.evaluator.eval(problem, population))


def compute_score(name: str, worker_count: int, budget: int, seed: int) -> float:
    problem = create_problem(name, seed)
    rows = record_objectives(problem)
    with np.errstate(all="ignore"):
        if worker_count == 1:
            minimize(problem, MCHH(), ("n_evals", budget), seed=seed)
        else:
            simulate_workers(problem, worker_count, budget, seed)
    return compute_igd_plus(np.array(rows), load_reference_front(name))


class SleepingDTLZ2(DTLZ2):
    def _evaluate(self, X, out, *args, **kwargs):
        out["start"] = [time.time()]
        time.sleep(sample_duration(np.random.default_rng()))
        super()._evaluate(X, out)
        out["end"] = [time.time()]


def measure_utilisation(worker_count: int, budget: int) -> float:
    """The busy fraction, from when the last worker starts until the last evaluation starts."""
    minimize(DTLZ2(12), MCHH(), ("n_evals", 300), seed=0)  # compile first
    algorithm = MCHH(n_jobs=worker_count)
    table = minimize(SleepingDTLZ2(12), algorithm, ("n_evals", budget), seed=1).algorithm.table
    first, last = np.sort(table["start"])[[worker_count - 1, -1]]
    busy = (table["end"].clip(first, last) - table["start"].clip(first, last)).sum()
    return busy / (worker_count * (last - first))


def main(
    parts: Annotated[list[str] | None, typer.Argument()] = None,
    suites: str = "ABCD",
    budget: int = 1000,
    seeds: int = 5,
) -> None:
    """Run the named parts, or both: quality, utilisation."""
    parts = parts or ["quality", "utilisation"]
    if "quality" in parts:
        table = {
            (suite, name): {
                workers: np.mean([compute_score(name, workers, budget, s) for s in SEEDS[:seeds]])
                for workers in (1, 8, 32)
            }
            for suite in suites
            for name in SUITES[suite]
        }
        scores = pd.DataFrame(table).T
        ratios = scores[[8, 32]].div(scores[1], axis=0)
        print_table("IGD+ over that of a serial run, by workers", ratios)
        print_table("By suite (the mean is geometric)", ratios.groupby(level=0).agg(gmean))
        print_table("Over all", ratios.agg([gmean, "median", "max"]))
    if "utilisation" in parts:
        print(f"8 workers are {measure_utilisation(8, 400):.1%} busy")
