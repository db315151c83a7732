"""MarkovSearch's overhead for each call of a heuristic, beside plain annealing's (timed)."""

import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
from pymoo.optimize import minimize

from benchmarks.common import print_table
from benchmarks.pymoo_hh.plain_annealing import anneal
from pymoo_hh import Heuristic, MarkovSearch, ObjectProblem


def resample(x, rng):
    return rng.random()


def resample_with_strength(x, rng, strength):
    return rng.random()


def descend(x, rng):
    return min(x, rng.random())


# The heuristics change a float, and the cost is that float.
POOLS = {
    "three cheap moves": [Heuristic(resample, "perturb")] * 3,
    "three cheap moves with a strength": [Heuristic(resample_with_strength, "perturb")] * 3,
    "destroy and repair": [Heuristic(resample, "destroy"), Heuristic(descend, "repair")],
}


def call_heuristic(call_count):
    """The work that is not overhead."""
    rng, compute_cost = np.random.default_rng(0), float
    for _ in range(call_count):
        compute_cost(resample(0.0, rng))
    return call_count


def run_plain_annealing(seconds):
    problem = SimpleNamespace(moves=[resample] * 3, compute_cost=float, create_start=lambda _: 1.0)
    return anneal(problem, 1, (0.01, 0.001), seconds)[1]


def run_markov_search(pool, seconds):
    res = minimize(ObjectProblem(float, 1.0), MarkovSearch(pool), ("time", seconds), seed=1)
    return sum(totals.calls for totals in res.algorithm._search.statistics.heuristics)


def measure_microseconds(run, *arguments):
    start_time = time.perf_counter()
    call_count = run(*arguments)
    return 1e6 * (time.perf_counter() - start_time) / call_count


def main(seconds: float = 1.0) -> None:
    """--seconds is the length of each run."""
    totals = {"plain annealing": measure_microseconds(run_plain_annealing, seconds)}
    for name, pool in POOLS.items():
        totals[name] = measure_microseconds(run_markov_search, pool, seconds)
    baseline = measure_microseconds(call_heuristic, 1_000_000)
    print_table("Overhead for each call, in microseconds", pd.Series(totals) - baseline)
