"""MarkovSearch against Lean-GIHH, a bandit and its own prior, on HyFlex (timed; needs Java)."""

import numpy as np
import pandas as pd

from benchmarks.common import print_table
from benchmarks.pymoo_hh import hyflex
from benchmarks.pymoo_hh.markov_runs import SOURCE_DIGEST, cache_result

# The defaults were chosen on other instances and seeds, and without FlowShop.
INSTANCES = {
    "SAT": (4, 10, 1, 7),
    "BinPacking": (1, 8, 4, 11),
    "FlowShop": (1, 8, 3, 10),
    "TSP": (2, 6, 1, 4),
    "VRP": (1, 6, 2, 9),
}
# Each comparison has two entries: (method, fraction of the time).
COMPARISONS = {
    "gihh": (("markov", 1), ("gihh", 1)),
    "half": (("markov", 0.5), ("gihh", 1)),
    "bandit": (("markov", 1), ("bandit", 1)),
    "prior": (("markov", 1), ("prior", 1)),
}
WARM_UP_SECONDS = 0.7  # for each method, so that the JVM compiles a domain's heuristics
_warmed_up_domains = set()


def _run_method(method, domain, instance, seed, seconds):
    if method == "gihh":
        return hyflex.run_lean_gihh(domain, instance, seed, seconds)
    return hyflex.run_markov_search(domain, instance, seed, seconds, method)


@cache_result
def get_best_cost(method, domain, instance, seed, seconds, source_digest):
    if domain not in _warmed_up_domains:
        _warmed_up_domains.add(domain)
        for each in ("gihh", "markov"):
            _run_method(each, domain, 0, 0, min(seconds, WARM_UP_SECONDS))
    return _run_method(method, domain, instance, seed, seconds)


def main(
    comparisons: str = ",".join(COMPARISONS),
    domains: str = ",".join(INSTANCES),
    instances: int = 4,
    seeds: int = 3,
    seconds: float = 5.0,
) -> None:
    """--comparisons and --domains are comma-separated; --instances is for each domain."""
    rows = []
    for seed in range(1, seeds + 1):
        for domain in domains.split(","):
            for instance in INSTANCES[domain][:instances]:
                wins, costs = {}, {}
                for comparison in comparisons.split(","):
                    for method, fraction in COMPARISONS[comparison]:
                        source_digest = "" if method == "gihh" else SOURCE_DIGEST
                        costs[method, fraction] = get_best_cost(
                            method, domain, instance, seed, fraction * seconds, source_digest
                        )
                    cost, peer_cost = (costs[entry] for entry in COMPARISONS[comparison])
                    tied = np.isclose(cost, peer_cost, rtol=1e-9, atol=0)
                    wins[comparison] = 0.5 if tied else float(cost < peer_cost)
                rows.append({"domain": domain, **wins})
                summary = ", ".join(
                    f"{name} x{fraction} {x:.6g}" for (name, fraction), x in costs.items()
                )
                print(f"{domain} {instance}, seed {seed}: {summary}", flush=True)
    table = pd.DataFrame(rows).set_index("domain")
    win_rates = table.groupby("domain", sort=False).mean()
    win_rates.loc["all"] = table.mean()
    print_table(f"Fraction of {len(table)} runs of {seconds:g} s won; a tie is half", win_rates)
