"""MCHH against the best of pymoo's algorithms on suites A to D, at a fixed budget.

The peers' scores are cached. Filling the cache takes about 4 CPU seconds a problem for 1,000
evaluations, and a minute for 10,000.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_peers import (
    SEEDS,
    compute_capped_ratio,
    compute_scores,
    find_best_peer,
    load_or_run,
)
from benchmarks.pymoo_hh.mchh_problems import SUITES
from pymoo_hh import MCHH


def main(
    suites: str = "CD",
    only: str = "",
    budget: int = 1000,
    seeds: int = 5,
    race: bool = True,
    against: str = "",
) -> None:
    """--only picks problems, with commas between; --no-race runs every peer on every seed.

    --against NAME compares with the scores cached under that name, and makes those that are
    missing. So run it first with another version of `pymoo_hh`, to compare with that one.
    """
    table = {}
    for suite in suites:
        for name in [each for each in SUITES[suite] if not only or each in only.split(",")]:
            runs = {
                s: partial(compute_scores, lambda n_obj: MCHH(), name, s, budget)
                for s in SEEDS[:seeds]
            }
            if against:
                kept = [load_or_run(against, name, seed, budget, run) for seed, run in runs.items()]
                peer, peer_result = against, np.mean(kept)
            else:
                peer, peer_result = find_best_peer(name, budget, race)
            mchh_result = np.mean([run()[budget] for run in runs.values()])
            table[suite, name] = ratio = compute_capped_ratio(peer_result, mchh_result)
            print(
                f"{name}: {ratio:.2f} ({mchh_result:.3g} against {peer}'s {peer_result:.3g})",
                flush=True,
            )
    summary = pd.Series(table).groupby(level=0).agg([gmean, "median", "min"])
    print_table("The other's IGD+ over MCHH's", summary)
