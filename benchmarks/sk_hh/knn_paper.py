"""Timed: the paper's fit against refitting scikit-learn's kNN chain for each evaluation."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale

from benchmarks.common import measure_min_seconds, print_table
from benchmarks.sk_hh.knn_data import load_split, with_geometric_mean
from sk_hh import CoevolutionaryChainKNN


def compute_reference_errors(
    X: np.ndarray, Y: np.ndarray, masks: np.ndarray, k: int = 7
) -> np.ndarray:
    """The leave-one-out errors of a scikit-learn kNN chain on each label's kept rows."""
    predicted = np.zeros_like(Y)
    for label, mask in enumerate(masks):
        kept = np.flatnonzero(mask)
        search = NearestNeighbors(n_neighbors=k + 1).fit(np.hstack([X, Y[:, :label]])[kept])
        nearest = kept[
            search.kneighbors(np.hstack([X, predicted[:, :label]]), return_distance=False)
        ]
        others = nearest != np.arange(len(X))[:, None]
        voters = others & (others.cumsum(axis=1) <= k)
        predicted[:, label] = (Y[nearest, label] * voters).sum(axis=1) > k / 2
    return predicted != Y


def main(sets: str = "flags,emotions,genbase,scene,yeast") -> None:
    """Refitting would take hours, so its time is extrapolated from one evaluation."""
    rows = {}
    CoevolutionaryChainKNN.paper(n_evaluations=80).fit(*load_split("flags", 0)[::2])  # compiles
    for name in sets.split(","):
        X, _, Y, _ = load_split(name, 0)
        model = CoevolutionaryChainKNN.paper(random_state=0)
        ours = measure_min_seconds(partial(model.fit, X, Y), repeats=2)
        evaluation_seconds = measure_min_seconds(
            partial(compute_reference_errors, minmax_scale(X), Y, model.support_), repeats=10
        )
        reference_seconds = evaluation_seconds * model.n_evaluations * Y.shape[1]
        rows[name] = {
            "paper() s": ours,
            "refitting s": reference_seconds,
            "times faster": reference_seconds / ours,
        }
    print_table(
        "Seconds to fit with the published settings", with_geometric_mean(pd.DataFrame(rows))
    )
