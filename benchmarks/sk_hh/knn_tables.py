"""The kNN chain on UCI tables with categories and missing values, beside three standard models."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.common import CACHE, DATA, print_table
from benchmarks.sk_hh.knn_data import FIRST_SEED, average_splits, with_geometric_mean
from sk_hh import CoevolutionaryChainKNN
from sk_hh.readers.arff import read_arff

SETS = "colic,credit.a,heart.c,hypothyroid,kr.vs.kp,soybean"


def create_peers() -> dict[str, Any]:
    """Each peer enters with its defaults, and boosting and the regression also regularised."""

    def after_encoding(model: Any) -> Any:
        encoder = make_column_transformer(
            (
                OneHotEncoder(handle_unknown="ignore"),
                make_column_selector(dtype_include="category"),
            ),
            remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
            sparse_threshold=0,
        )
        return make_pipeline(encoder, model)

    return {
        "boosting": HistGradientBoostingClassifier(random_state=0),
        "boosting, L2=1": HistGradientBoostingClassifier(l2_regularization=1, random_state=0),
        "random forest": after_encoding(RandomForestClassifier(random_state=0)),
        "logistic": after_encoding(LogisticRegression(max_iter=1000)),
        "logistic, alpha=10": after_encoding(LogisticRegression(alpha=10, max_iter=1000)),
    }


def compute_brier_loss(model: Any, name: str, seed: int) -> float:
    """The loss on a random 30% of the rows, summed over the classes."""
    table = read_arff(DATA / "tables" / f"{name}.arff")
    X, y = table.iloc[:, :-1], table.iloc[:, -1].cat.codes.to_numpy()
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=seed)
    X, X_test = (part.loc[:, X.notna().any()] for part in (X, X_test))  # boosting needs a value
    errors = model.fit(X, y).predict_proba(X_test) - (y_test[:, None] == model.classes_)
    return float(np.mean((errors**2).sum(axis=1) + ~np.isin(y_test, model.classes_)))


def compute_peer_loss(method: str, name: str, seed: int) -> float:
    with warnings.catch_warnings(action="ignore"):
        return compute_brier_loss(create_peers()[method], name, seed)


def main(sets: str = SETS, splits: int = 5, first_seed: int = FIRST_SEED) -> None:
    """The best peer is picked on the test rows, for each set. Peers' losses are cached."""
    rows, get_peer_loss = [], Memory(CACHE, verbose=0).cache(compute_peer_loss)
    for name in sets.split(","):
        for seed in range(first_seed, first_seed + splits):
            losses = {
                "chain": compute_brier_loss(CoevolutionaryChainKNN(random_state=seed), name, seed)
            }
            losses |= {method: get_peer_loss(method, name, seed) for method in create_peers()}
            rows += [{"set": name, "method": m, "loss": loss} for m, loss in losses.items()]
    table: pd.DataFrame = average_splits(rows, "loss")
    print_table("Brier loss", table)
    print_table("Over the best peer's", with_geometric_mean(table / table.drop("chain").min()))
