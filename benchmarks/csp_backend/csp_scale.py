"""Time, work and peak memory of the native search to a first solution, as models grow tenfold."""

import time
import tracemalloc
from functools import partial

import pandas as pd

from benchmarks.common import print_table
from benchmarks.csp_backend.csp_modelling import build_knapsack
from benchmarks.csp_backend.everyday_models import build_loose_resource
from csp_backend import Model, improvements, solve
from csp_backend.generators import coloring, model_b


def build_timetable(horizon: int):
    """Fifty tasks in five sequences, which all start at different times."""
    model = Model()
    starts = [model.variable(f"t{task}", range(horizon)) for task in range(50)]
    for task in range(45):
        model.add(starts[task] + horizon // 20 <= starts[task + 5])
    model.all_different(starts)
    return model.build()


FAMILIES = {
    "colouring, vertices": (
        lambda n: coloring(vertices=n, edges=3 * n, colors=5, seed=0),
        (10_000, 100_000),
    ),
    "model B, variables": (
        lambda n: model_b(variables=n, values=8, constraints=2 * n, tightness=0.15, seed=0),
        (10_000, 100_000),
    ),
    "timetable, values": (build_timetable, (1_000, 10_000, 100_000)),
    "no_overlap, tasks": (partial(build_loose_resource, is_unary=True), (2_000, 20_000)),
    "cumulative, tasks": (build_loose_resource, (2_000, 20_000)),
    "knapsack, items": (build_knapsack, (5_000, 50_000)),
}


def find_first_solution(model):
    return next(iter(improvements(model, "chain")))


def main(only: str = "") -> None:
    """--only selects the families whose name contains it."""
    solve(build_timetable(100))
    rows = {}
    for name, (build, sizes) in FAMILIES.items():
        for size in sizes if only in name else ():
            csp, started = build(size), time.perf_counter()
            result, seconds = find_first_solution(csp), time.perf_counter() - started
            csp = build(size)
            tracemalloc.start()
            find_first_solution(csp)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows[name, size] = {
                "status": result.status,
                "seconds": seconds,
                "work (millions)": result.work / 1e6,
                "peak MB": peak / 1e6,
            }
    print_table("Lowering, solving and checking", pd.DataFrame(rows.values(), pd.Index(list(rows))))
