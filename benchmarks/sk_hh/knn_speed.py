"""Timed: CoevolutionaryChainKNN's fit and predictions, beside logistic regression and a forest."""

import resource
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import measure_min_seconds, print_table
from benchmarks.sk_hh.knn_data import FIRST_SEED, SETS, TEST_ROWS, load_split, with_geometric_mean
from benchmarks.sk_hh.knn_peers import create_logistic
from sk_hh import CoevolutionaryChainKNN

MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in the units of ru_maxrss


def get_peak_megabytes() -> float:
    """The process's peak resident memory so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MEGABYTE


def measure_times(name: str, queries: int) -> dict[str, float]:
    X, X_test, Y, _ = load_split(name, FIRST_SEED)
    many = X_test[np.random.default_rng(0).integers(X_test.shape[0], size=queries)]
    ours, small = CoevolutionaryChainKNN(), CoevolutionaryChainKNN(max_share=0.25)
    small.fit(X, Y).predict(many[:1])  # compiles
    # A forest takes twenty seconds on a large set.
    peer = create_logistic(name) if name in TEST_ROWS else RandomForestClassifier()
    fit, peer_fit = (measure_min_seconds(partial(model.fit, X, Y), 2) for model in (ours, peer))
    one, peer_one = (
        measure_min_seconds(partial(model.predict, many[:1]), 10) for model in (ours, peer)
    )
    batch, small_batch = (
        measure_min_seconds(partial(model.predict, many), 2) for model in (ours, small)
    )
    scoring_model = CoevolutionaryChainKNN(scoring="f1_macro")
    return {
        "fit, s": fit,
        "fit over the peer's": fit / peer_fit,
        "fit with scoring, s": measure_min_seconds(partial(scoring_model.fit, X, Y), 1),
        "one row, us": one * 1e6,
        "one row, times faster than the peer": peer_one / one,
        f"{queries} rows, s": batch,
        "max_share=0.25, times faster": batch / small_batch,
        "peak MB so far": get_peak_megabytes(),
    }


def main(sets: str = SETS, queries: int = 2000) -> None:
    """The peer is a random forest or, on a large set, logistic regression. Each has one job."""
    warnings.simplefilter("ignore")  # of labels that a split lacks
    columns = {}
    for name in sets.split(","):
        columns[name] = measure_times(name, queries)
        print_table(name, pd.Series(columns[name]))
    print_table("Fitting and predicting", with_geometric_mean(pd.DataFrame(columns)))
