"""The MCHH paper's study: Table 1, Figures 4 to 13, and its run on WFG."""

from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import moocore
import numpy as np
import pandas as pd
from pymoo.core.problem import Problem
from pymoo.indicators.gd import GD
from pymoo.optimize import minimize
from pymoo.util.ref_dirs import get_reference_directions
from scipy.stats import mannwhitneyu

from benchmarks.common import CACHE, print_table
from benchmarks.pymoo_hh.mchh_problems import create_standard_problem, record_objectives
from pymoo_hh import MCHH, reference_front
from pymoo_hh.operators import paper_pool

EVALUATIONS = 1000
CHECKPOINTS = np.array([1, 20, 50, *range(100, EVALUATIONS + 1, 100)])
DTLZ = [f"dtlz{number}" for number in range(1, 8)]
WFG = [f"wfg{number}" for number in range(4, 10)]  # those whose front is an ellipsoid
FIGURES = {"dtlz1": (4, 5, 6, 7, 12), "dtlz2": (8, 9, 10, 11, 13)}
OPERATORS = list(paper_pool())
METHODS = {
    **{name: MCHH.paper(operators={name: operator}) for name, operator in paper_pool().items()},
    "random": MCHH.paper(selector="random"),
    "TSRoulWheel": MCHH.paper(selector="tsroulwheel"),
    "MCHH.paper()": MCHH.paper(),
    "MCHH()": MCHH(),
}
PUBLISHED = pd.DataFrame(
    [
        [189.80, 29.87, 53.22, 186.59, 51.06, 29.36, 22.05],
        [0.13, 0.025, 0.023, 0.072, 0.013, 0.026, 0.012],
        [819.95, 170.41, 469.98, 840.74, 158.19, 176.80, 90.78],
        [27.19, 5.78, 15.28, 27.49, 5.21, 5.95, 3.08],
        [0.92, 0.33, 0.27, 0.90, 0.13, 0.37, 0.06],
        [1.05, 1.46, 1.42, 0.64, 2.36, 1.38, 0.63],
        [14.57, 12.95, 6.04, 5.47, 5.59, 12.96, 5.04],
    ],
    index=DTLZ,
    columns=list(METHODS)[:-1],
)


class Trial(NamedTuple):
    """One run. All but the last field have an entry for each checkpoint."""

    distance: list[float]
    hypervolume: list[float]
    matrices: list[np.ndarray]
    igd_plus: float


def compute_true_front(problem: Problem) -> np.ndarray:
    if problem.name().startswith("DTLZ"):
        return reference_front(problem)
    simplex = get_reference_directions("das-dennis", 3, n_partitions=53)
    return simplex / np.linalg.norm(simplex, axis=1, keepdims=True) * [2, 4, 6]


def run_trial(name: str, method: str, seed: int, front: np.ndarray) -> Trial:
    """One run. The seed determines its start, which is thus the same for the paper's methods."""
    problem, matrices = create_standard_problem(name), []
    rows = record_objectives(problem)
    checkpoints = CHECKPOINTS.tolist() if name in FIGURES else [EVALUATIONS]

    def record_matrix(algorithm: MCHH) -> None:
        if len(rows) in checkpoints:
            matrices.append(algorithm.transition_matrix)

    minimize(problem, METHODS[method], ("n_evals", EVALUATIONS), seed=seed, callback=record_matrix)
    F = np.array(rows)
    archives = [moocore.filter_dominated(F[:count]) for count in checkpoints]
    return Trial(
        [GD(front)(archive) for archive in archives],
        [moocore.hypervolume(archive, ref=100) / 100**3 for archive in archives],
        matrices,
        moocore.igd_plus(archives[-1], front),
    )


def draw_figures(name: str, trials: dict[str, list[Trial]], path: Path) -> None:
    figure, axes = plt.subplot_mosaic("aaabbb;ccddee", figsize=(12, 7.5), layout="constrained")
    for method, runs in trials.items():
        axes["a"].semilogy(CHECKPOINTS, np.mean([run.distance for run in runs], 0), label=method)
        axes["b"].semilogy(CHECKPOINTS, 1 - np.mean([run.hypervolume for run in runs], 0))
    figure.legend(loc="outside upper center", ncols=len(trials), frameon=False)
    axes["c"].boxplot([[run.distance[-1] for run in runs] for runs in trials.values()])
    axes["c"].set_xticklabels(trials, rotation=45, ha="right")
    axes["c"].set_yscale("log")
    matrices = np.mean([run.matrices for run in trials["MCHH.paper()"]], axis=0)
    axes["d"].plot(CHECKPOINTS, matrices.mean(axis=1))  # in the colours of the legend
    figure.colorbar(axes["e"].imshow(matrices[-1], cmap="Blues", vmin=0), shrink=0.8)
    axes["e"].set_xticks(range(4), OPERATORS, rotation=45, ha="right")
    axes["e"].set_yticks(range(4), OPERATORS)
    titles = [
        ("generational distance", "evaluations"),
        ("share of [0, 100]³ outside the hypervolume", "evaluations"),
        ("final generational distance", ""),
        ("weight into each operator", "evaluations"),
        ("final transitions", "next operator"),
    ]
    for key, number, (title, label) in zip("abcde", FIGURES[name], titles, strict=True):
        axes[key].set(title=f"Figure {number}: {title}", xlabel=label)
    figure.savefig(path, dpi=80)


def show_tables(trials: dict[str, dict[str, list[Trial]]], title: str) -> None:
    def extract_table(value) -> pd.DataFrame:
        return pd.DataFrame(trials).T.map(lambda runs: [value(run) for run in runs])

    distances = extract_table(lambda run: run.distance[-1])
    print_table(f"{title}: mean final generational distance", distances.map(np.mean))
    print_table("Its standard error", distances.map(lambda values: pd.Series(values).sem()))
    print_table("Mean final IGD+", extract_table(lambda run: run.igd_plus).map(np.mean))
    baselines = distances.drop(columns=["MCHH.paper()", "MCHH()"])
    p_values = {
        name: row.map(
            lambda values, mchh_result=distances.at[name, "MCHH.paper()"]: _test_less(
                mchh_result, values
            )
        )
        for name, row in baselines.iterrows()
    }
    print_table("p that MCHH.paper() is no nearer (Mann-Whitney)", pd.DataFrame(p_values).T)


def _test_less(first: list[float], second: list[float]) -> float:
    return mannwhitneyu(first, second, alternative="less").pvalue


def main(quick: bool = False, figures: Path = CACHE) -> None:
    """30 trials on DTLZ and 5 on WFG, or 3 and 1 with --quick. Plots are saved in --figures."""
    figures.mkdir(parents=True, exist_ok=True)
    print_table("Table 1 as published", PUBLISHED)
    for title, names, count in [
        ("Table 1", DTLZ, 3 if quick else 30),
        ("WFG", WFG, 1 if quick else 5),
    ]:
        trials = {}
        for name in names:
            front = compute_true_front(create_standard_problem(name))
            trials[name] = {
                method: [run_trial(name, method, seed, front) for seed in range(count)]
                for method in METHODS
            }
            if name in FIGURES:
                paper_trials = {key: runs for key, runs in trials[name].items() if key != "MCHH()"}
                draw_figures(name, paper_trials, figures / f"mchh-{name}.png")
                matrix = np.mean([run.matrices[-1] for run in trials[name]["MCHH.paper()"]], 0)
                print_table(
                    f"Final transitions on {name}", pd.DataFrame(matrix, OPERATORS, OPERATORS)
                )
        show_tables(trials, title)
    print(f"\nFigures 4 to 13 are in {figures}")
