"""MCHH on problems that played no part in its design, at 1,000 evaluations."""

import moocore
import numpy as np
import pandas as pd
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from scipy.stats import gmean

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_peers import PEERS, AlgorithmFactory, compute_capped_ratio
from benchmarks.pymoo_hh.mchh_problems import (
    BbobBiobjProblem,
    ShiftedProblem,
    compute_igd_plus,
    record_objectives,
)
from pymoo_hh import MCHH

PROBLEMS = {
    **{
        f"bbob-biobj f{n}, instance 2": lambda n=n: BbobBiobjProblem(n, 2)
        for n in (5, 13, 24, 31, 38, 49)
    },
    **{f"shifted {name}": lambda name=name: ShiftedProblem(name, 0) for name in ("wfg3", "wfg7")},
    **{name: lambda name=name: get_problem(name) for name in ("kursawe", "osy")},
}


def run_and_record(problem: Problem, create_algorithm: AlgorithmFactory, seed: int) -> np.ndarray:
    rows = record_objectives(problem)
    with np.errstate(all="ignore"):
        minimize(problem, create_algorithm(problem.n_obj), ("n_evals", 1000), seed=seed)
    return np.array(rows[:1000])


def main(seeds: int = 3) -> None:
    """The true fronts are unknown, so each reference is the non-dominated points of all runs."""
    methods = {"MCHH": lambda n_obj: MCHH()} | PEERS
    table = {}
    for name, factory in PROBLEMS.items():
        runs = {
            method: [run_and_record(factory(), create_algorithm, seed) for seed in range(seeds)]
            for method, create_algorithm in methods.items()
        }
        F = np.concatenate([run for each in runs.values() for run in each])
        front = moocore.filter_dominated(F[np.isfinite(F).all(axis=1)])
        means = pd.DataFrame(
            {k: [compute_igd_plus(run, front) for run in v] for k, v in runs.items()}
        ).mean()
        mchh_result = means.pop("MCHH")
        table[name] = {
            "best peer": means.idxmin(),
            "ratio": compute_capped_ratio(means.min(), mchh_result),
        }
    compute_ratio_table = pd.DataFrame(table.values(), table)
    print_table("Best peer's IGD+ over MCHH's", compute_ratio_table)
    print_table(
        "Over all (the mean is geometric)",
        compute_ratio_table["ratio"].agg([gmean, "median", "min"]),
    )
