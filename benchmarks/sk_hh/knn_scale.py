"""Timed: CoevolutionaryChainKNN's time and peak memory on 5,000 and on 50,000 rows."""

from functools import partial

import pandas as pd
from sklearn.datasets import make_multilabel_classification

from benchmarks.common import measure_min_seconds, print_table
from benchmarks.sk_hh.knn_speed import get_peak_megabytes
from sk_hh import CoevolutionaryChainKNN


def main(rows: int = 50_000) -> None:
    """50 features and 10 labels. Memory is the peak of the whole process so far."""
    X, Y = make_multilabel_classification(rows, 50, n_classes=10, random_state=0)
    model = CoevolutionaryChainKNN(random_state=0).fit(X[:100], Y[:100])  # compiles
    results = {}
    for size in (rows // 10, rows):
        results[size] = {
            "seconds": measure_min_seconds(partial(model.fit, X[:size], Y[:size]), repeats=1),
            "peak MB": get_peak_megabytes(),
        }
    table = pd.DataFrame(results).T
    print_table("Fitting", table.assign(growth=table["seconds"] / table["seconds"].iloc[0]))
