"""Seconds to solve large and slow models, and to read and lower the competition models."""

import math
import time

import numpy as np
import pandas as pd

from benchmarks.common import DATA, print_table
from benchmarks.csp_backend.everyday_models import build_loose_resource
from csp_backend import Model, prepare, read, solve


def build_knapsack(n_items: int) -> Model:
    rng, model = np.random.default_rng(0), Model()
    weights, profits = rng.integers(10, 1000, (2, n_items))
    is_selected = model.array("taken", n_items, range(2))
    model.add(is_selected @ weights <= weights.sum() // 2)
    model.maximize(is_selected @ profits)
    return model


def build_coprime_chain(length: int) -> Model:
    model = Model()
    x = model.array("x", length, range(100))
    for i in range(length - 1):
        model.predicate(lambda a, b, i=i: math.gcd(a + i, b) == 1, x[i : i + 2])
    return model


def build_slow_predicate(n_values: int) -> Model:
    model = Model()
    model.predicate(lambda a, b: time.sleep(0.001), model.array("x", 2, range(n_values)))
    return model


CASES = [
    (build_loose_resource, 1000, 10),
    (build_knapsack, 60, 10),
    (build_coprime_chain, 1000, 10),
    (build_slow_predicate, 100, 0.1),
]


def main(every: int = 1) -> None:
    """--every takes a sample of the competition models."""
    prepare(warmup_csp := build_knapsack(20).build())
    solve(warmup_csp)
    for build, size, time_limit in CASES:
        model, start_time = build(size), time.perf_counter()
        status = solve(model, time_limit=time_limit).status
        name, elapsed = build.__name__.removeprefix("build_"), time.perf_counter() - start_time
        print(f"{name}({size}): {status}, {elapsed:.3f} s", flush=True)

    seconds = {}
    for path in sorted((DATA / "models").glob("*.xml*"))[::every]:
        start_time = time.perf_counter()
        prepare(read(path))
        seconds[path.name] = time.perf_counter() - start_time
    print_table(
        "Reading and lowering a competition model", pd.Series(seconds).describe(percentiles=[0.9])
    )
