"""Timed: the kNN chain beside histogram boosting on a generated mixed table of 50,000 rows."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.common import measure_min_seconds, print_table
from sk_hh import CoevolutionaryChainKNN

N_QUERIES = 10_000


def make_table(n_rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """20 numeric columns with missing values, 6 categorical ones and a boolean one."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_rows, 20))
    logits = numbers[:, :8] @ rng.normal(size=8) / 3 + numbers[:, 8] * numbers[:, 9]
    logits += np.sin(2 * numbers[:, 10]) + 1.5 * (numbers[:, 11] > 1)
    numbers[:, 15:] = np.exp(numbers[:, 15:])
    X = pd.DataFrame(numbers).add_prefix("number").mask(rng.random(numbers.shape) < 0.03)
    for size in (3, 5, 8, 12, 40, 200):
        codes = rng.choice(size, n_rows, p=rng.dirichlet(np.ones(size)))
        X[f"category{size}"] = pd.Categorical.from_codes(codes, [f"c{i}" for i in range(size)])
        logits += rng.normal(size=size)[codes] / 2 * (numbers[:, 12] if size == 5 else 1)
    X["flag"] = rng.random(n_rows) < 0.3
    return X, rng.random(n_rows) < expit(logits + X["flag"].to_numpy() - 1)


def main(rows: int = 50_000, seed: int = 100, repeats: int = 3) -> None:
    """Boosting uses every core that OpenMP is allowed; the chain uses one job."""
    X, y = make_table(rows + N_QUERIES, seed)
    CoevolutionaryChainKNN().fit(X[:500], y[:500]).predict_proba(X[:500])  # compiles
    results = {}
    for name, model in {
        "chain": CoevolutionaryChainKNN(random_state=0),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }.items():
        results[name] = {
            "fit, s": measure_min_seconds(partial(model.fit, X[:rows], y[:rows]), repeats),
            "predict, s": measure_min_seconds(partial(model.predict_proba, X[rows:]), repeats),
            "ROC AUC": roc_auc_score(y[rows:], model.predict_proba(X[rows:])[:, 1]),
        }
    table = pd.DataFrame(results)
    print_table(
        f"{rows} rows, {N_QUERIES} queries", table.assign(ratio=table["chain"] / table["boosting"])
    )
