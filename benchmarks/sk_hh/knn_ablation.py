"""What each of CoevolutionaryChainKNN's settings adds: change one, and measure again."""

from typing import Annotated, Any

import pandas as pd
import typer
from sklearn.metrics import average_precision_score, hamming_loss

from benchmarks.common import print_table
from benchmarks.sk_hh.knn_data import (
    average_splits,
    iter_splits,
    load_split,
    predict_positive,
    with_geometric_mean,
)
from sk_hh import CoevolutionaryChainKNN

SETS = "emotions,flags,genbase,medical,scene,yeast"
CHANGES: dict[str, list[dict[str, Any]]] = {
    "default": [
        {"metric": "forest"},
        {"metric": "euclidean"},
        {"weights": "uniform"},
        {"n_neighbors": 32},
        {"n_trees": 40},
        {"min_samples_split": 2},
        {"loss": "zero_one"},
        {"chain_weight": 0},
    ],
    "condensing": [
        {"n_evaluations": 0},
        {"local_search": False},
        {"smoothing": 0},
        {"rare_share": 0},
    ],
    "paper": [
        {"n_evaluations": 0},
        {"n_voters": 10},
        {"alpha": 1},
        {"chain_weight": 0},
        {"order": "random"},
    ],
}


def create_model(start: str, **changes: Any) -> CoevolutionaryChainKNN:
    if start == "paper":
        return CoevolutionaryChainKNN.paper(**changes)
    condensing = {"metric": "euclidean", "row_price": 0.01} if start == "condensing" else {}
    return CoevolutionaryChainKNN(**condensing, **changes)


def main(
    sets: str = SETS,
    splits: int = 2,
    start: Annotated[str, typer.Option(help="default, condensing or paper")] = "default",
) -> None:
    """Scores are over those of `start`, as geometric means over the sets."""
    rows = []
    for name, seed in iter_splits(sets, splits):
        X, X_test, Y, Y_test = load_split(name, seed)
        for change in [{}, *CHANGES[start]]:
            model = create_model(start, **change, random_state=seed).fit(X, Y)
            probabilities = predict_positive(model, X_test)
            rows.append(
                {
                    "set": name,
                    "method": ", ".join(f"{key}={value}" for key, value in change.items())
                    or "none",
                    "precision": average_precision_score(Y_test, probabilities, average="micro"),
                    "Brier": ((probabilities - Y_test) ** 2).mean(),
                    "Hamming": hamming_loss(Y_test, probabilities > 0.5),
                    "kept": model.support_.mean(),
                }
            )
    scores = list(rows[0])[2:]
    overall = pd.DataFrame(
        {item: with_geometric_mean(average_splits(rows, item))["all"] for item in scores}
    )
    print_table("With no change", overall.loc["none"])
    print_table(
        "Over that, and the share of rows",
        (overall / overall.loc["none"]).assign(kept=overall["kept"]),
    )
