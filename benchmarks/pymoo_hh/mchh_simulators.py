"""MCHH where evaluations fail, are noisy or come in batches, beside CMA-ES."""

from typing import Annotated

import numpy as np
import pandas as pd
import typer
from pymoo.core.problem import Problem
from pymoo.optimize import minimize

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_single import (
    FIRST_INSTANCE,
    BbobFunction,
    compute_best_errors,
    run_mchh,
)
from pymoo_hh import MCHH

N_VAR = 5
BATCH_FUNCTIONS = (1, 2, 8, 10, 14)  # bbob's sphere, two ellipsoids, Rosenbrock and powers
BATCH_TARGET = 1e-3


class SphereProblem(Problem):
    """A sphere, with noise or with a tilted half-space of NaN that holds its centre."""

    def __init__(self, seed: int, noise: float = 0.0, depth: float = 0.0) -> None:
        super().__init__(n_var=N_VAR, n_obj=1, xl=-5.0, xu=5.0)
        self.rng, self.noise, self.depth = np.random.default_rng([seed, 3]), noise, depth
        self.center, normal = self.rng.uniform(-2, 2, N_VAR), self.rng.standard_normal(N_VAR)
        self.normal, self.values = normal / np.linalg.norm(normal), []

    def compute_error(self, X: np.ndarray) -> np.ndarray:
        return ((X - self.center) ** 2).sum(axis=-1) - self.depth**2

    def is_failure(self, X: np.ndarray) -> np.ndarray:
        return ((X - self.center) @ self.normal < self.depth) & (self.depth > 0)

    def _evaluate(self, X, out, *args, **kwargs):
        F = self.compute_error(X) + self.noise * self.rng.standard_normal(len(X))
        F[self.is_failure(X)] = np.nan
        out["F"] = F
        self.values.extend(F)


def run_cma_es(problem: SphereProblem, budget: int, seed: int, handler: bool = False) -> np.ndarray:
    """The mean of CMA-ES's last distribution. Its start succeeds, and failures rank last."""
    import cma

    options = {"seed": seed, "verbose": -9, "bounds": [-5, 5], "maxfevals": budget}
    starts = np.random.default_rng(seed).uniform(-4, 4, (100, N_VAR))
    start = next(x for x in starts if not problem.is_failure(x))
    _, strategy = cma.fmin2(
        lambda x: np.nan_to_num(problem.evaluate(np.array(x))[0], nan=1e9),
        start,
        2,
        options,
        noise_handler=cma.NoiseHandler(N_VAR) if handler else None,
    )
    return strategy.result.xfavorite


def compare_with_failures(seed: int, budget: int) -> dict:
    mchh_result, peer_result = SphereProblem(seed, depth=1.0), SphereProblem(seed, depth=1.0)
    minimize(mchh_result, MCHH(), ("n_evals", budget), seed=seed)
    run_cma_es(peer_result, budget, seed)
    row = {}
    for name, problem in (("MCHH", mchh_result), ("CMA-ES", peer_result)):
        values = problem.values[:budget]
        row |= {(name, "error"): np.nanmin(values), (name, "failed"): np.isnan(values).mean()}
    return row


def compare_with_noise(seed: int, budget: int) -> dict:
    problem = SphereProblem(seed, noise=1.0)
    res = minimize(problem, MCHH(noisy=True), ("n_evals", budget), seed=seed)
    row = {
        ("MCHH", "error"): problem.compute_error(res.X),
        ("MCHH", "estimate minus truth"): res.F[0] - problem.compute_error(res.X),
        ("MCHH", "stated error"): res.opt[0].get("F_error")[0],
    }
    for name, handler in (("CMA-ES", False), ("CMA-ES with its noise handler", True)):
        row[name, "error"] = problem.compute_error(
            run_cma_es(SphereProblem(seed, noise=1.0), budget, seed, handler)
        )
    return row


def count_evaluations_to_target(number: int, seed: int, batch: int) -> float:
    errors = compute_best_errors(
        lambda function, seed: run_mchh(function, seed, n_offsprings=batch),
        BbobFunction(number, 10, seed, budget=300, target=BATCH_TARGET),
        seed,
    )
    return len(errors)


def main(parts: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 5) -> None:
    """Run the named parts, or all: failing, noisy, batches."""
    numbers = range(FIRST_INSTANCE, FIRST_INSTANCE + seeds)
    for part in parts or ["failing", "noisy", "batches"]:
        if part == "batches":
            table = pd.DataFrame(
                {
                    batch: {
                        f"f{number}": np.mean(
                            [count_evaluations_to_target(number, s, batch) for s in numbers]
                        )
                        for number in BATCH_FUNCTIONS
                    }
                    for batch in (1, 8)
                }
            )
            table["ratio"] = table[8] / table[1]
            print_table(
                f"Evaluations to reach {BATCH_TARGET} in 10 variables, at most 3,000", table
            )
            continue
        run = {"failing": compare_with_failures, "noisy": compare_with_noise}[part]
        means = {n: pd.DataFrame([run(seed, n) for seed in numbers]).mean() for n in (500, 1000)}
        print_table(f"A {part} sphere, by evaluations", pd.DataFrame(means))
