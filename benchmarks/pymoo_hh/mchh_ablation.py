"""Ablations of MCHH: selectors, batches, operators, and the chain inside NSGA-II."""

from itertools import product
from typing import Annotated

import moocore
import numpy as np
import pandas as pd
import typer
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.problems.functional import FunctionalProblem
from scipy.stats import gmean

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_peers import PEERS, SEEDS, AlgorithmFactory, compute_ratio_table
from benchmarks.pymoo_hh.mchh_problems import compute_igd_plus
from pymoo_hh import MCHH, MarkovMating
from pymoo_hh.operators import SurrogateDE, default_pool
from pymoo_hh.selectors import Markov

REAL, BINARY = get_problem("zdt1"), Problem(n_var=2, n_obj=2, vtype=bool)
DISCRETE = ("discrete_mutation", "uniform_crossover", "discrete_prescreening")


def create_factory_without(*names: str, example_problem: Problem = REAL) -> AlgorithmFactory:
    return lambda n_obj: MCHH(
        {k: v for k, v in default_pool(example_problem).items() if k not in names}
    )


VARIANTS: dict[str, AlgorithmFactory] = {
    "default": lambda n_obj: MCHH(),
    "uniform": lambda n_obj: MCHH(selector="random"),
    "bandit": lambda n_obj: MCHH(selector=Markov(shrinkage=np.inf)),
    "batches": lambda n_obj: MCHH(n_offsprings=8),
    "population": lambda n_obj: MCHH(default_pool(REAL) | {"surrogate_de": SurrogateDE()}),
    "paper": lambda n_obj: MCHH.paper(),
    "nsga2": PEERS["NSGA-II 20"],
    "nsga2-markov": lambda n_obj: NSGA2(pop_size=20, mating=MarkovMating()),
    "no-incumbent": create_factory_without(
        "coordinate_line_search", "global_line_search", "incumbent_crossover", "predictor_corrector"
    ),
    "no-models": create_factory_without(
        "bayesian_optimization",
        "surrogate_de",
        "surrogate_descent",
        "trust_region_newton",
        "trust_region_restart",
        "surrogate_cmaes",
    ),
    **{f"no-{name}": create_factory_without(name) for name in default_pool(REAL)},
}


class BinaryProblem(Problem):
    """Two random objectives of 50 bits: linear under a knapsack's limit, or with paired terms."""

    def __init__(self, seed: int, paired: bool) -> None:
        super().__init__(n_var=50, n_obj=2, n_ieq_constr=int(not paired), vtype=bool)
        rng = np.random.default_rng([seed, 5])
        self.values, self.sizes = rng.random((2, 50)), rng.random(50)
        self.pairs = paired * rng.normal(size=(2, 50, 50)) * (rng.random((2, 50, 50)) < 0.05)

    def _evaluate(self, X, out, *args, **kwargs):
        out["F"] = -(X @ self.values.T + np.einsum("ni,kij,nj->nk", X, self.pairs, X))
        if self.n_ieq_constr:
            out["G"] = X @ self.sizes - self.sizes.sum() / 3


def ablate_discrete_operators(seeds: range) -> pd.DataFrame:
    """IGD+ without each discrete operator over that with all, against the front of all runs."""
    factories = {"all": create_factory_without(example_problem=BINARY)} | {
        n: create_factory_without(n, example_problem=BINARY) for n in DISCRETE
    }
    table = {}
    for paired, seed in product((False, True), seeds):
        fronts = {
            name: minimize(
                BinaryProblem(seed, paired), create_algorithm(2), ("n_evals", 500), seed=seed
            ).F
            for name, create_algorithm in factories.items()
        }
        best = moocore.filter_dominated(np.vstack(list(fronts.values())))
        kind = "paired terms" if paired else "knapsack"
        table[kind, seed] = {name: compute_igd_plus(F, best) for name, F in fronts.items()}
    means = pd.DataFrame(table).T.groupby(level=0).mean()
    return means.div(means.pop("all"), axis=0)


def count_ordered_steps(selector: str | Markov, seed: int) -> float:
    """Useful steps in 1,000 evaluations, on a problem whose operators only work in one order.

    The objective is the largest of four variables and each operator shrinks one of them, so a
    step helps only when it follows that of the variable before.
    """

    def create_shrinking_operator(index: int):
        return lambda x, rng: x * np.where(np.arange(4) == index, 0.99, 1.0)

    problem = FunctionalProblem(4, np.max, xl=0.0, xu=1.0)
    algorithm = MCHH(
        [create_shrinking_operator(index) for index in range(4)],
        selector=selector,
        sampling=0.99 ** (np.arange(4) / 4),
        eliminate_duplicates=False,
    )
    res = minimize(problem, algorithm, ("n_evals", 1000), seed=seed)
    return 4 * np.log(res.F[0]) / np.log(0.99)


def main(
    variants: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: int = 5,
    budget: int = 1000,
    suites: str = "CD",
) -> None:
    """Run the named variants, or all, on the suites. "order" and "discrete" have their own."""
    known = ["order", "discrete", *VARIANTS]
    if unknown := set(variants or ()) - set(known):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    for variant in variants or known:
        if variant == "order":
            selectors = {"chain": "markov", "bandit": Markov(shrinkage=np.inf), "uniform": "random"}
            steps = {
                k: [count_ordered_steps(v, seed) for seed in SEEDS] for k, v in selectors.items()
            }
            print_table("Useful steps on the ordered problem", pd.DataFrame(steps).mean())
            continue
        if variant == "discrete":
            print_table(
                "IGD+ without an operator, over that with all",
                ablate_discrete_operators(SEEDS[:seeds]),
            )
            continue
        table = compute_ratio_table(VARIANTS[variant], SEEDS[:seeds], budget, suites)
        means = table.groupby(level=0).agg(gmean)
        means.loc["both"] = table.agg(gmean)
        means.loc["worst"] = table.min()
        print_table(f"{variant}: best peer's IGD+ over this one's", means)
