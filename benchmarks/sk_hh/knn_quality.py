"""The kNN chain's probabilities beside the best peer's, with no threshold; and its small model."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, label_ranking_average_precision_score

import sk_hh
from benchmarks.common import print_table
from benchmarks.sk_hh import knn_peers
from benchmarks.sk_hh.knn_data import (
    SETS,
    average_splits,
    iter_splits,
    load_split,
    predict_positive,
    with_geometric_mean,
)

VARIANTS = {"default": {}, "max_share=0.25": {"max_share": 0.25}}


def compute_scores(Y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    confidence = np.minimum(probabilities * 10, 9).astype(int).ravel()
    return {
        "Micro average precision": average_precision_score(Y.ravel(), probabilities.ravel()),
        "Label-ranking average precision": label_ranking_average_precision_score(Y, probabilities),
        "Brier loss": np.mean((probabilities - Y) ** 2),
        "Calibration error": abs(np.bincount(confidence, (probabilities - Y).ravel())).sum()
        / Y.size,
    }


def measure_file_size(model: Any) -> int:
    with tempfile.TemporaryDirectory() as directory:
        sk_hh.save(model, path := Path(directory, "model.npz"))
        return path.stat().st_size


def main(sets: str = SETS, splits: int = 3, peers: bool = True) -> None:
    """The peers take about 5 minutes the first time, and are then read from the cache."""
    rows = []
    for name, seed in iter_splits(sets, splits):
        X, X_test, Y, Y_test = load_split(name, seed)
        for method, settings in VARIANTS.items():
            model = sk_hh.CoevolutionaryChainKNN(**settings, random_state=seed).fit(X, Y)
            row = {"set": name, "method": method, "Saved kB": measure_file_size(model) / 1000}
            rows.append(row | compute_scores(Y_test, predict_positive(model, X_test)))
        for method in knn_peers.create_peers(name) if peers else ():
            probabilities = knn_peers.get_probabilities(name, seed, method)
            rows.append({"set": name, "method": method} | compute_scores(Y_test, probabilities))

    for score in list(rows[0])[3:] if peers else ():
        table, best = average_splits(rows, score), "max" if "precision" in score else "min"
        peer_scores = table.drop(list(VARIANTS))
        print_table(score, table)
        print_table("The best peer", peer_scores.agg(f"idx{best}"))
        print_table(
            "Over the best peer's",
            with_geometric_mean(table.loc[list(VARIANTS)] / peer_scores.agg(best)),
        )
    print_table("Saved kB", average_splits(rows, "Saved kB"))
    shares = {
        score: average_splits(rows, score) for score in ("Micro average precision", "Saved kB")
    }
    ratios = {
        score: item.loc["max_share=0.25"] / item.loc["default"] for score, item in shares.items()
    }
    print_table("The small model over the default", with_geometric_mean(pd.DataFrame(ratios).T))
