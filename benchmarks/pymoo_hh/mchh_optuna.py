"""MCHH beside Optuna's samplers: engineering at 40 evaluations, and tuning tasks at 80 trials.

GPSampler needs PyTorch. Its scores and times are cached.
"""

import math
import time
from typing import Annotated

import moocore
import numpy as np
import optuna
import pandas as pd
import typer
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from scipy.stats import gmean

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_peers import SEEDS, compute_capped_ratio, load_or_run, run_study
from benchmarks.pymoo_hh.mchh_problems import (
    compute_igd_plus,
    load_reference_front,
    record_objectives,
)
from pymoo_hh import MCHH
from pymoo_hh.optuna import MCHHSampler

EVALUATIONS, TRIALS = 40, 80
ENGINEERING = ("welded_beam", "truss2d", "carside", "four_bar_truss")


class FourBarTruss(Problem):
    """Stadler and Dauer's truss: volume against displacement, both smooth and unconstrained."""

    def __init__(self) -> None:
        super().__init__(n_var=4, n_obj=2, xl=np.sqrt([1, 2, 2, 1]), xu=3.0)

    def _evaluate(self, X, out, *args, **kwargs):
        root = math.sqrt(2)
        volume = 200 * X @ [2, root, root, 1]
        out["F"] = np.column_stack([volume, 0.01 * (1 / X) @ [2, 2 * root, -2 * root, 2]])

    def _calc_pareto_front(self):
        # Each weighted sum separates, and has its least where a cross-section is a root's multiple.
        X = np.linspace(1, 3, 1000)[:, None] * np.sqrt([1, 2, 0, 2])
        return moocore.filter_dominated(
            self.evaluate(np.clip(np.vstack([X / 2, X]), self.xl, self.xu))
        )


def run_engineering(name: str, seed: int, use_mchh: bool) -> dict[int, float]:
    """IGD+ after 40 evaluations, and under the key 0 the seconds."""
    problem = FourBarTruss() if name == "four_bar_truss" else get_problem(name)
    front = problem.pareto_front() if name == "four_bar_truss" else load_reference_front(name)
    rows, start = record_objectives(problem), time.process_time()
    with np.errstate(all="ignore"):
        if use_mchh:
            minimize(problem, MCHH(), ("n_evals", EVALUATIONS), seed=seed)
        else:
            sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
            run_study(problem, sampler, EVALUATIONS)
    return {EVALUATIONS: compute_igd_plus(np.array(rows), front), 0: time.process_time() - start}


class SyntheticTask:
    """A synthetic loss whose optima depend on the seed. Its minimum is 0."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 4])
        self.best = dict(zip("abcdefg", rng.uniform(0.15, 0.85, 7), strict=True))
        self.order = rng.permutation(3)

    def suggest_offset(self, trial, name: str, low: float, high: float, log: bool = True) -> float:
        """How far a parameter lies from its best value, as a fraction of its range."""
        suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        value, scale = suggest(name, low, high, log=log), math.log if log else float
        best = scale(low) + self.best[name[0]] * (scale(high) - scale(low))
        if isinstance(low, int):
            best = scale(round(math.exp(best) if log else best))
        return (scale(value) - best) / (scale(high) - scale(low))

    def suggest_option(
        self, trial, name: str, options: list[str], step: float
    ) -> tuple[str, float]:
        choice = trial.suggest_categorical(name, options)
        return choice, step * self.order[options.index(choice)]

    def network(self, trial) -> float:
        """An optimiser with settings of its own, and a rate that is tied to the batch."""
        optimiser, loss = self.suggest_option(trial, "optimiser", ["sgd", "adam", "rms"], 0.05)
        batch, rate = (
            self.suggest_offset(trial, "a_batch", 8, 512),
            self.suggest_offset(trial, "b_rate", 1e-5, 1.0),
        )
        loss += 4 * (rate - 0.5 * batch) ** 2 + 0.3 * batch**2 + 8 * max(rate - 0.2, 0)
        loss += 0.5 * self.suggest_offset(trial, "c_decay", 1e-7, 0.1) ** 2
        if optimiser == "sgd":
            loss += self.suggest_offset(trial, "d_momentum", 0.0, 0.99, log=False) ** 2
        elif optimiser == "adam":
            loss += self.suggest_offset(trial, "e_beta", 1e-3, 0.5) ** 2
            loss += 0.2 * self.suggest_offset(trial, "f_epsilon", 1e-9, 1e-3) ** 2
        return 1 - math.exp(-loss)

    def model_families(self, trial) -> float:
        """Three kinds of model that share no parameter."""
        family, loss = self.suggest_option(trial, "family", ["svm", "forest", "boost"], 0.04)
        if family == "svm":
            cost, width = (
                self.suggest_offset(trial, "a_c", 1e-3, 1e3),
                self.suggest_offset(trial, "b_gamma", 1e-5, 10.0),
            )
            return loss + math.tanh(3 * (cost + width) ** 2 + 0.5 * (cost - width) ** 2)
        if family == "forest":
            depth = self.suggest_offset(trial, "c_depth", 2, 64)
            return (
                loss
                + depth**2
                + 0.3 * abs(self.suggest_offset(trial, "d_share", 0.1, 1.0, log=False))
            )
        rate, trees = (
            self.suggest_offset(trial, "e_rate", 1e-3, 1.0),
            self.suggest_offset(trial, "f_trees", 10, 1000),
        )
        return (
            loss
            + (rate + trees) ** 2
            + 0.2 * rate**2
            + self.suggest_offset(trial, "g_l2", 1e-4, 10.0) ** 2
        )

    def layers(self, trial) -> float:
        """A number of layers, each with its width."""
        count = trial.suggest_int("layers", 1, 3)
        loss = (
            0.05 * self.order[count - 1] + 2 * self.suggest_offset(trial, "a_rate", 1e-5, 0.1) ** 2
        )
        loss += 0.4 * self.suggest_offset(trial, "b_dropout", 0.0, 0.7, log=False) ** 2
        return (
            loss
            + sum(self.suggest_offset(trial, f"{c}_units", 4, 512) ** 2 for c in "cde"[:count])
            / count
        )


TASKS = ("network", "model_families", "layers")


def compute_regret(task: str, seed: int, sampler: optuna.samplers.BaseSampler) -> float:
    study = optuna.create_study(sampler=sampler)
    study.optimize(getattr(SyntheticTask(seed), task), n_trials=TRIALS)
    return study.best_value


def get_tpe_regret(task: str, seed: int, grouped: bool) -> float:
    def run() -> dict[int, float]:
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=grouped, group=grouped)
        return {TRIALS: compute_regret(task, seed, sampler)}

    return load_or_run(f"TPE {grouped}", task, seed, TRIALS, run)


def get_gp_result(name: str, seed: int, key: int) -> float:
    return load_or_run(
        "GPSampler", name, seed, key, lambda: run_engineering(name, seed, use_mchh=False)
    )


def main(parts: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 5) -> None:
    """Run the named parts, or both: engineering, tuning."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    parts, table = parts or ["engineering", "tuning"], {}
    if "engineering" in parts:
        run_engineering("truss2d", 0, use_mchh=True)  # compile first
        for name in ENGINEERING:
            mchh_result = pd.DataFrame(
                [run_engineering(name, seed, True) for seed in SEEDS[:seeds]]
            ).mean()
            peer_result = {
                n: np.mean([get_gp_result(name, s, n) for s in SEEDS[:seeds]])
                for n in mchh_result.index
            }
            ratio = compute_capped_ratio(peer_result[EVALUATIONS], mchh_result[EVALUATIONS])
            table[name] = {
                "ratio": ratio,
                "MCHH, s": mchh_result[0],
                "GPSampler, s": peer_result[0],
            }
        rows = pd.DataFrame(table).T
        print_table("GPSampler's IGD+ over MCHH's", pd.concat([rows, rows.agg([gmean])]))
    if "tuning" in parts:
        numbers = range(1, 2 * seeds + 1)
        regrets = {
            task: {
                "MCHHSampler": np.mean(
                    [compute_regret(task, s, MCHHSampler(seed=s)) for s in numbers]
                ),
                "TPE": np.mean([get_tpe_regret(task, s, False) for s in numbers]),
                "TPE, grouped": np.mean([get_tpe_regret(task, s, True) for s in numbers]),
            }
            for task in TASKS
        }
        rows = pd.DataFrame(regrets).T
        rows["ratio"] = rows["MCHHSampler"] / rows[["TPE", "TPE, grouped"]].min(axis=1)
        print_table("Mean regret, on twice as many seeds", pd.concat([rows, rows.agg([gmean])]))
