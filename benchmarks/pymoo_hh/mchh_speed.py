"""MCHH's overhead for each evaluation, beside steady-state NSGA-II's (timed)."""

import time

import pandas as pd
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.algorithm import Algorithm
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.problems.many.dtlz import DTLZ2

from benchmarks.common import print_table
from pymoo_hh import MCHH, MarkovMating

PEER_EVALUATIONS = 1500  # NSGA-II's cost does not grow with the length of its run


class TimedDTLZ2(DTLZ2):
    seconds = 0.0

    def evaluate(self, *args, **kwargs):
        start = time.perf_counter()
        values = super().evaluate(*args, **kwargs)
        self.seconds += time.perf_counter() - start
        return values


def measure_overhead(problem: Problem, algorithm: Algorithm, n_evals: int) -> float:
    """Microseconds per evaluation that a whole run spends outside ``problem.evaluate``."""
    problem.seconds = 0.0
    start = time.perf_counter()
    minimize(problem, algorithm, ("n_evals", n_evals), seed=1)
    return (time.perf_counter() - start - problem.seconds) / n_evals * 1e6


def main(scale: float = 1.0) -> None:
    """--scale shortens every run, to check that the benchmark works."""
    measure_overhead(TimedDTLZ2(12), MCHH(), 300)  # compile first
    cases = {
        "MCHH.paper()": (MCHH.paper(), 12, 3, 5000),
        "MCHH(), the first 100 evaluations": (MCHH(), 12, 3, 100),
        "MCHH(), 1,000 evaluations": (MCHH(), 12, 3, 1000),
        "MCHH(), 10,000": (MCHH(), 12, 3, 10_000),
        "MCHH(), 100,000": (MCHH(), 12, 3, 100_000),
        "MCHH(), 100 variables": (MCHH(), 100, 3, 5000),
        "MCHH(), 8 objectives": (MCHH(), 17, 8, 5000),
        "MCHH(n_offsprings=8)": (MCHH(n_offsprings=8), 12, 3, 2000),
        "NSGA2(mating=MarkovMating())": (NSGA2(mating=MarkovMating()), 12, 3, 2000),
    }
    table = {}
    for case, (algorithm, n_var, n_obj, n_evals) in cases.items():
        problem = TimedDTLZ2(n_var, n_obj)
        mchh_result = measure_overhead(problem, algorithm, max(100, int(scale * n_evals)))
        peer = measure_overhead(
            problem, NSGA2(n_offsprings=1), max(200, int(scale * PEER_EVALUATIONS))
        )
        table[case] = {
            "us": mchh_result,
            "steady-state NSGA-II, us": peer,
            "ratio": mchh_result / peer,
        }
    print_table("Overhead per evaluation on DTLZ2", pd.DataFrame(table).T)
