"""`LearnedSolver` against fixed strategies, on instances that it was not trained on."""

import dataclasses
import time
from enum import StrEnum

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold

from benchmarks.common import CACHE, measure_min_seconds, print_table
from benchmarks.csp_backend.csp_corpus import PAPER_SERIES, load_csps, load_manifest
from csp_backend import PAPER, PORTFOLIO, label, prepare, solve
from csp_backend.generators import FAMILIES
from sk_hh.csp import LearnedSolver
from sk_hh.csp.learned import WORK_PER_SECOND

WORK_LIMIT = 10**9
TEST_SEED = 2017


class Part(StrEnum):
    PAPER = "paper"
    CORPUS = "corpus"
    TRAINED = "trained"


def create_fixed_solver(strategy):
    return lambda csp, **limits: solve(csp, strategy, **limits)


def time_solvers(solvers: dict, instances: dict, limit: float) -> pd.DataFrame:
    """Return each call's wall time. Each gets a fresh copy of the model, so includes lowering."""
    prepare(next(iter(instances.values())), PAPER)

    def time_call(solver, csp):
        started = time.perf_counter()
        solver(dataclasses.replace(csp), time_limit=limit)
        return time.perf_counter() - started

    rows = [[time_call(solver, csp) for solver in solvers.values()] for csp in instances.values()]
    return pd.DataFrame(rows, pd.Index(list(instances)), list(solvers))


def sum_by_series(seconds: pd.DataFrame) -> pd.DataFrame:
    table = seconds.groupby(level=0).sum()
    table.loc["all"] = seconds.sum()
    table.loc["all, over learned"] = seconds.sum() / seconds["learned"].sum()
    return table


def load_by_series(rows: pd.DataFrame) -> dict:
    return {(rows.loc[path, "series"], path): csp for path, csp in load_csps(rows).items()}


def benchmark_paper_families(n_each: int, limit: float) -> None:
    rows = load_manifest()
    instances = load_by_series(rows[rows["series"].isin(PAPER_SERIES)])
    for name, family in FAMILIES.items():
        instances |= {(name, n): family(seed=[TEST_SEED, n]) for n in range(n_each)}
    learned = LearnedSolver()
    solvers = {"learned": learned.solve, "default": create_fixed_solver("chain")}
    seconds = time_solvers(
        solvers | {name: create_fixed_solver(name) for name in PAPER}, instances, limit
    )
    print_table(f"Total seconds, each run cut off at {limit:g}", sum_by_series(seconds))

    def time_selection(csp):
        copy = dataclasses.replace(csp)
        prepare(copy, ["chain"])
        return 1000 * measure_min_seconds(lambda: learned.schedule(copy), repeats=1)

    milliseconds = pd.Series({key: time_selection(csp) for key, csp in instances.items()})
    print_table("Median ms of features and prediction", milliseconds.groupby(level=0).median())


def benchmark_corpus(limit: float) -> None:
    solvers = {"learned": LearnedSolver().solve, "default": create_fixed_solver("chain")}
    seconds = time_solvers(solvers, load_by_series(load_manifest()), limit)
    table = sum_by_series(seconds)
    differs = (table["learned"] - table["default"]).abs() > limit / 10
    print_table(
        f"Total seconds, cut off at {limit:g}", table[differs | table.index.str.startswith("all")]
    )


def measure_work(solver: LearnedSolver, csp) -> float:
    """Return a call's work, including the time of selection converted to work."""
    result = solver.solve(csp, work_limit=WORK_LIMIT)
    if result.status == "unknown":
        return np.inf
    if result.work <= solver.head_start:
        return result.work
    copy = dataclasses.replace(csp)
    prepare(copy, ["chain"])
    return result.work + WORK_PER_SECOND * measure_min_seconds(
        lambda: solver.schedule(copy), repeats=1
    )


def cross_validate_on_corpus() -> None:
    rows = load_manifest()
    instances = load_csps(rows)
    labels = label(instances, CACHE / "corpus", strategies=PORTFOLIO, work_limit=WORK_LIMIT)
    costs, names = labels.runtimes.copy(), labels.runtimes.index
    series = rows.loc[names, "series"]
    splits = {
        "learned on the other half": KFold(2, shuffle=True, random_state=0).split(names),
        "learned on other series": GroupKFold(5).split(names, groups=series),
    }
    for method, folds in splits.items():
        for train, test in folds:
            tables = {name: getattr(labels, name).iloc[train] for name in ("features", "runtimes")}
            solver = LearnedSolver.from_labels(dataclasses.replace(labels, **tables))
            costs.loc[names[test], method] = [
                measure_work(solver, instances[n]) for n in names[test]
            ]
    costs["virtual best"] = labels.runtimes.min(axis=1)
    costs /= WORK_LIMIT
    table = pd.DataFrame({"solved": (costs < 1).sum()})
    for measure, penalty in ("mean", 1), ("PAR10", 10):
        means = table[measure] = costs.where(costs < 1, penalty).mean()
        single_best = means[list(PORTFOLIO)].min()
        table[f"gap closed, {measure}"] = (single_best - means) / (
            single_best - means["virtual best"]
        )
    print_table(f"Work on {len(costs)} instances, in cutoffs of {WORK_LIMIT:,}", table)


def main(part: Part, generated: int = 50, limit: float = 1) -> None:
    """paper and corpus time the shipped model; trained trains on a part of the corpus."""
    if part == Part.PAPER:
        benchmark_paper_families(generated, limit)
    elif part == Part.CORPUS:
        benchmark_corpus(limit)
    else:
        cross_validate_on_corpus()
