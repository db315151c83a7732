"""MarkovSearch against plain simulated annealing with the same moves (timed, or by evaluations)."""

import numpy as np
import pandas as pd
from pymoo.optimize import minimize

from benchmarks.common import print_table
from benchmarks.pymoo_hh.annealing_problems import PROBLEMS
from benchmarks.pymoo_hh.plain_annealing import anneal, load_temperatures
from pymoo_hh import MarkovSearch, ObjectProblem

PILOT_SECONDS = 0.05  # an uncharged run, whose speed selects the peer's tuned temperatures
# Each comparison: MarkovSearch's fraction of the budget, and its opponent.
COMPARISONS = {"tuned": (1, "tuned"), "guess": (0.5, "guess"), "uniform": (1, "uniform")}


def run_markov_search(problem, seed, termination, **options):
    wrapped = ObjectProblem(problem.compute_cost, problem.create_start)
    return minimize(wrapped, MarkovSearch(problem.moves, **options), termination, seed=seed).F[0]


def run_opponent(opponent, name, problem, seed, termination):
    if opponent == "uniform":
        return run_markov_search(problem, seed, termination, learning="prior")
    kind, limit = termination
    temperatures, call_count = None, limit
    if opponent == "tuned":
        if kind == "time":
            call_count = anneal(problem, 0, (1, 1), PILOT_SECONDS)[1] * limit / PILOT_SECONDS
        temperatures = load_temperatures(name, call_count)
    limits = {"seconds" if kind == "time" else "max_calls": limit}
    return anneal(problem, seed, temperatures, **limits)[0]


def summarize_pairs(rows):
    """From rows of (problem, comparison, our cost, their cost): wins and change in mean cost."""
    runs = pd.DataFrame(rows, columns=["problem", "comparison", "ours", "theirs"])
    is_tie = np.isclose(runs["ours"], runs["theirs"], rtol=1e-9, atol=0)
    runs["wins"] = np.where(is_tie, 0.5, runs["ours"] < runs["theirs"])
    table = runs.groupby(["problem", "comparison"], sort=False).mean()
    table["cost %"] = 100 * (table.pop("ours") / table.pop("theirs") - 1)
    table = table.unstack().swaplevel(axis=1).sort_index(axis=1)
    table.loc["mean"] = table.mean()
    return table


def main(
    seconds: float = 1.0,
    n_evals: int = 0,
    seeds: int = 5,
    first_seed: int = 1,
    comparisons: str = ",".join(COMPARISONS),
    problems: str = ",".join(PROBLEMS),
) -> None:
    """--n-evals replaces --seconds. Each seed is also a new instance. Lists are comma-separated."""
    kind, limit = ("n_evals", n_evals) if n_evals else ("time", seconds)
    rows = []
    for name in problems.split(","):
        for seed in range(first_seed, first_seed + seeds):
            problem, our_costs = PROBLEMS[name](seed), {}
            for comparison in comparisons.split(","):
                fraction, opponent = COMPARISONS[comparison]
                if fraction not in our_costs:
                    our_costs[fraction] = run_markov_search(problem, seed, (kind, fraction * limit))
                cost = run_opponent(opponent, name, problem, seed, (kind, limit))
                rows.append((name, comparison, our_costs[fraction], cost))
    print_table(f"MarkovSearch against each opponent, {kind}={limit:g}", summarize_pairs(rows))
