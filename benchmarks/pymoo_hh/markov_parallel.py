"""MarkovSearch with two jobs against one job with a larger budget (timed; needs two free cores)."""

from benchmarks.common import print_table
from benchmarks.pymoo_hh.annealing_problems import PROBLEMS
from benchmarks.pymoo_hh.markov_annealing import run_markov_search, summarize_pairs


def main(seconds: float = 4.0, speedup: float = 1.6, seeds: int = 2) -> None:
    """Two jobs get --seconds, and one job gets --speedup times as long."""
    rows = []
    for name, create_problem in PROBLEMS.items():
        for seed in range(1, seeds + 1):
            problem = create_problem(seed)
            parallel = run_markov_search(problem, seed, ("time", seconds), n_jobs=2)
            serial = run_markov_search(problem, seed, ("time", speedup * seconds))
            rows.append((name, "one job", parallel, serial))
    print_table(
        f"Two jobs in {seconds:g} s against one in {speedup * seconds:g} s", summarize_pairs(rows)
    )
