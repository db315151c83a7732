"""MarkovSearch.for_permutations() against pymoo's GA, at equal evaluations."""

import numpy as np
import pandas as pd
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.problem import Problem
from pymoo.operators.crossover.ox import OrderCrossover
from pymoo.operators.mutation.inversion import InversionMutation
from pymoo.operators.sampling.rnd import PermutationRandomSampling
from pymoo.optimize import minimize
from scipy.spatial.distance import cdist

from benchmarks.common import print_table
from benchmarks.pymoo_hh.markov_runs import SOURCE_DIGEST, cache_result, load_taillard
from hh_core.compiling import kernel
from pymoo_hh import MarkovSearch

CASES = [
    ("tour", 30),
    ("tour", 60),
    ("flow shop", "20x10"),
    ("flow shop", "50x10"),
    ("assignment", 20),
    ("assignment", 36),
]
TOUR, FLOW_SHOP, ASSIGNMENT = range(3)


@kernel
def compute_cost(kind, matrix, flows, order):
    total = 0.0
    if kind == TOUR:
        for position in range(len(order)):
            total += matrix[order[position - 1], order[position]]
    elif kind == ASSIGNMENT:
        for a in range(len(order)):
            for b in range(a):
                total += flows[a, b] * matrix[order[a], order[b]]
    else:
        completion_times = np.zeros(len(matrix))
        for job in order:
            total = 0.0
            for machine in range(len(matrix)):
                total = completion_times[machine] = (
                    max(total, completion_times[machine]) + matrix[machine, job]
                )
    return total


class PermutationProblem(Problem):
    """Cities in a square, one of Taillard's flow shops, or a quadratic assignment in a square."""

    def __init__(self, kind, size, number):
        if kind == "flow shop":
            times = load_taillard(size, number)[0].astype(float)
            self.arguments = FLOW_SHOP, times, times
        else:
            rng = np.random.default_rng(number)
            locations = rng.random((size, 2))
            flows = rng.integers(1, 10, (size, size)) * (rng.random((size, size)) < 0.4) * 1.0
            self.arguments = (
                TOUR if kind == "tour" else ASSIGNMENT,
                cdist(locations, locations),
                flows,
            )
        size = self.arguments[1].shape[1]
        super().__init__(n_var=size, xl=0, xu=size - 1, vtype=int)

    def _evaluate(self, X, out, *args, **kwargs):
        out["F"] = np.array([compute_cost(*self.arguments, order) for order in X])


@kernel
def _anneal(kind, matrix, flows, steps, rng):
    order = rng.permutation(matrix.shape[1])
    best = current = compute_cost(kind, matrix, flows, order)
    initial_temperature = current / len(order) / (4, 12, 4)[kind]
    for step in range(steps):
        a, b = rng.integers(0, len(order)), rng.integers(0, len(order))
        new = order.copy()
        if kind == TOUR:
            new[a : b + 1] = order[a : b + 1][::-1]
        elif kind == FLOW_SHOP and step % 2:
            new[min(a, b) : max(a, b) + 1] = np.roll(
                order[min(a, b) : max(a, b) + 1], np.sign(a - b)
            )
        else:
            new[a], new[b] = order[b], order[a]
        value = compute_cost(kind, matrix, flows, new)
        if value - current < initial_temperature * 0.1 ** (step / steps) * rng.exponential():
            order, current, best = new, value, min(best, value)
    return best


@cache_result
def get_best_known(kind, size, number):
    """The best of four annealing runs of 500,000 steps, or Taillard's upper bound if lower."""
    arguments, rng = PermutationProblem(kind, size, number).arguments, np.random.default_rng(0)
    bound = load_taillard(size, number)[1] if kind == "flow shop" else np.inf
    return min(bound, *(_anneal(*arguments, 500_000, rng) for _ in range(4)))


@cache_result
def run_genetic_algorithm(case, seed, n_evals):
    """As in pymoo's guide to permutations."""
    ga = GA(
        pop_size=20,
        sampling=PermutationRandomSampling(),
        crossover=OrderCrossover(),
        mutation=InversionMutation(),
        eliminate_duplicates=True,
    )
    return minimize(PermutationProblem(*case), ga, ("n_evals", n_evals), seed=seed).F[0]


@cache_result
def run_markov_search(case, seed, n_evals, source_digest):
    search = MarkovSearch.for_permutations()
    return minimize(PermutationProblem(*case), search, ("n_evals", n_evals), seed=seed).F[0]


def main(instances: int = 2, seeds: int = 2, n_evals: int = 5000) -> None:
    """--instances is how many of each size."""
    rows = []
    for kind, size in CASES:
        for case in [(kind, size, number) for number in range(1, instances + 1)]:
            costs = pd.DataFrame(
                {
                    "GA": run_genetic_algorithm(case, seed, n_evals),
                    "MarkovSearch": run_markov_search(case, seed, n_evals, SOURCE_DIGEST),
                }
                for seed in range(1, seeds + 1)
            )
            best = min(get_best_known(*case), costs.min(axis=None))
            rows.append({"kind": kind, "size": size, **100 * (costs.mean() / best - 1)})
            print(*case, f"best known {best:.6g}", costs.round(3).to_dict("list"), flush=True)
    for by in (["kind", "size"], ["kind"]):
        table = pd.DataFrame(rows).groupby(by, sort=False)[["GA", "MarkovSearch"]].mean()
        print_table(
            f"Excess over the best known after {n_evals} evaluations, %",
            table.assign(ratio=table["MarkovSearch"] / table["GA"]),
        )
