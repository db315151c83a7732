"""Suite E: one objective, on COCO's 24 bbob functions in 5 and 10 variables."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
from pymoo.core.problem import Problem
from scipy.optimize import dual_annealing

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_peers import load_or_run
from pymoo_hh import MCHH

TARGETS = np.logspace(2, -8, 51)
BUDGETS = (20, 100)  # evaluations per variable
FIRST_INSTANCE = 11  # the defaults were tuned on instances below this


class RunFinishedError(Exception):
    """The budget is spent, or the last target is reached."""


class BbobFunction(Problem):
    """A bbob function that records each evaluation's difference from the optimum."""

    def __init__(
        self,
        number: int,
        n_var: int,
        instance: int,
        budget: int = BUDGETS[-1],
        target: float = TARGETS[-1],
    ) -> None:
        import cocoex

        super().__init__(n_var=n_var, n_obj=1, xl=-5.0, xu=5.0)
        self.function = cocoex.BareProblem("bbob", number, n_var, instance)
        self.target = target
        self.minimum, self.budget, self.errors = self.function.best_value(), budget * n_var, []

    def __call__(self, x) -> float:
        value = self.function(np.asarray(x, dtype=float))
        self.errors.append(value - self.minimum)
        if len(self.errors) >= self.budget or self.errors[-1] <= self.target:
            raise RunFinishedError
        return value

    def _evaluate(self, X, out, *args, **kwargs):
        out["F"] = np.array([self(x) for x in X])


def run_mchh(function: BbobFunction, seed: int, **settings) -> None:
    algorithm = MCHH(**settings).setup(
        function, termination=("n_evals", function.budget), seed=seed
    )
    while algorithm.has_next():
        algorithm.next()


def run_lq_cma(function: BbobFunction, seed: int) -> None:
    import cma

    rng = np.random.default_rng(seed)
    options = {"seed": seed, "verbose": -9, "bounds": [-5, 5]}
    cma.fmin_lq_surr2(function, lambda: rng.uniform(-4, 4, function.n_var), 2, options, restarts=9)


def run_bobyqa(function: BbobFunction, seed: int) -> None:
    import nlopt

    rng = np.random.default_rng(seed)
    while True:
        solver = nlopt.opt(nlopt.LN_BOBYQA, function.n_var)
        solver.set_lower_bounds(function.xl)
        solver.set_upper_bounds(function.xu)
        solver.set_min_objective(lambda x, gradient: function(x))
        solver.set_xtol_abs(1e-10)
        with suppress(nlopt.RoundoffLimited):
            solver.optimize(rng.uniform(-4, 4, function.n_var))


def run_dual_annealing(function: BbobFunction, seed: int) -> None:
    dual_annealing(function, list(zip(function.xl, function.xu, strict=True)), seed=seed)


PEERS = {"lq-CMA-ES": run_lq_cma, "BOBYQA": run_bobyqa, "dual annealing": run_dual_annealing}


def compute_best_errors(method: Callable, function: BbobFunction, seed: int) -> np.ndarray:
    """The least error after each evaluation."""
    with suppress(RunFinishedError):
        method(function, seed)
    return np.minimum.accumulate(function.errors)


def compute_target_fractions(
    method: Callable, number: int, n_var: int, instance: int
) -> dict[int, float]:
    """The fraction of the targets that one run reaches within each budget."""
    minimum = compute_best_errors(method, BbobFunction(number, n_var, instance), instance)
    return {n: float((minimum[: n * n_var][-1] <= TARGETS).mean()) for n in BUDGETS}


def get_peer_fractions(peer: str, number: int, n_var: int, instance: int) -> dict[int, float]:
    def run() -> dict[int, float]:
        return compute_target_fractions(PEERS[peer], number, n_var, instance)

    return {n: load_or_run(peer, f"bbob-f{number}-{n_var}", instance, n, run) for n in BUDGETS}


def main(instances: int = 2) -> None:
    """Each instance is run once, with its number as the seed."""
    rows = {}
    for instance in range(FIRST_INSTANCE, FIRST_INSTANCE + instances):
        for number in range(1, 25):
            for n_var in (5, 10):
                case = number, n_var, instance
                rows["MCHH", *case] = compute_target_fractions(run_mchh, *case)
                rows |= {(peer, *case): get_peer_fractions(peer, *case) for peer in PEERS}
    table = pd.DataFrame(rows).T.rename_axis(["method", "function", "variables", "instance"])
    print_table(
        "Fraction of targets", table.groupby(["function", "method"]).mean().unstack().round(2)
    )
    means = table.groupby("method").mean()
    means.loc["MCHH over the best peer"] = means.loc["MCHH"] / means.drop("MCHH").max()
    print_table("Over all functions, by evaluations per variable", means)
