"""The kNN chain when a quarter of the training rows have another row's labels, with ablations."""

import warnings
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
from joblib import Memory
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.multiclass import OneVsRestClassifier

from benchmarks.common import CACHE, print_table
from benchmarks.sk_hh.knn_data import (
    SMALL,
    TEXT,
    average_splits,
    iter_splits,
    load_split,
    predict_positive,
)
from benchmarks.sk_hh.knn_peers import create_logistic
from sk_hh import CoevolutionaryChainKNN

NOISE_RATE = 0.25
# The objects in sk_hh.knn that each ablation replaces.
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "masks, no row weights": {"label_noise.MIN_ROW_WEIGHT": 1.0},
    "row weights, no masks": {"search.editing.MIN_POSTERIOR": 2.0},
}


def load_noisy_split(name: str, seed: int) -> list[Any]:
    """X_train, X_test, y_train, y_test and the corrupted y_train. Digits has one class a row."""
    if name == "digits":
        split = train_test_split(*load_digits(return_X_y=True), test_size=0.5, random_state=seed)
    else:
        split = load_split(name, seed)
    rng, noisy = np.random.default_rng(seed), split[2].copy()
    rows = rng.permutation(len(noisy))[: int(NOISE_RATE * len(noisy))]
    noisy[rows] = noisy[rng.integers(len(noisy), size=len(rows))]
    return [*split, noisy]


def compute_brier_loss(model: Any, X: Any, y: np.ndarray) -> float:
    y_true = y if y.ndim == 2 else y[:, None] == model.classes_
    return float(np.mean((predict_positive(model, X) - y_true) ** 2))


def compute_cleanlab_scores(name: str, seed: int, alpha: float) -> np.ndarray:
    """cleanlab's label quality, negated, from a 5-fold cross-validated logistic regression."""
    from cleanlab import multilabel_classification, rank

    X, *_, y = load_noisy_split(name, seed)
    model, folds = create_logistic(name, alpha), KFold(5, shuffle=True, random_state=0)
    if y.ndim == 1:  # a multinomial regression
        assert isinstance(model[-1], OneVsRestClassifier)
        model.steps[-1] = "logistic", model[-1].estimator
        return -rank.get_label_quality_scores(
            y, cross_val_predict(model, X, y, cv=folds, method="predict_proba")
        )
    probabilities = np.empty(y.shape)
    with warnings.catch_warnings(action="ignore"):  # of labels that a fold lacks
        for train, test in folds.split(y):
            probabilities[test] = model.fit(X[train], y[train]).predict_proba(X[test])
    labels = [np.flatnonzero(row).tolist() for row in y]
    return -multilabel_classification.rank.get_label_quality_scores(labels, probabilities)


def main(sets: str = f"{SMALL},digits", splits: int = 3) -> None:
    """The baseline is the chain with no search. cleanlab's scores are cached."""
    rows, get_cleanlab_scores = [], Memory(CACHE, verbose=0).cache(compute_cleanlab_scores)
    for name, seed in iter_splits(sets, splits):
        X, X_test, y, y_test, noisy = load_noisy_split(name, seed)
        is_wrong = (y != noisy).reshape(len(y), -1).any(axis=1)
        for method, labels in {"clean labels": y, "no search": noisy}.items():
            model = CoevolutionaryChainKNN(n_evaluations=0, random_state=seed).fit(X, labels)
            rows.append(
                {"set": name, "method": method, "loss": compute_brier_loss(model, X_test, y_test)}
            )
        for method, replacements in ABLATIONS.items():
            with ExitStack() as stack:
                for target, value in replacements.items():
                    stack.enter_context(mock.patch(f"sk_hh.knn.{target}", value))
                model = CoevolutionaryChainKNN(random_state=seed).fit(X, noisy)
            row = {"set": name, "method": method, "loss": compute_brier_loss(model, X_test, y_test)}
            if not replacements:
                row |= {
                    "auc": roc_auc_score(is_wrong, model.label_error_scores_),
                    "kept": model.support_.mean(),
                }
            rows.append(row)
        for alpha in (1, 0.1) if name in TEXT else (1, 30):
            auc = roc_auc_score(is_wrong, get_cleanlab_scores(name, seed, alpha))
            rows.append({"set": name, "method": f"cleanlab, alpha={alpha}", "auc": auc})

    losses = average_splits(rows, "loss")
    print_table("Brier loss", losses)
    gains, added = (
        losses.loc["no search"] - losses.loc[list(ABLATIONS)],
        losses.loc["no search"] - losses.loc["clean labels"],
    )
    shares = gains / added
    print_table(
        "Share of the added loss recovered",
        shares.assign(mean=shares.mean(axis=1), pooled=gains.sum(axis=1) / added.sum()),
    )
    print_table("ROC AUC of the ranking of wrong rows", average_splits(rows, "auc"))
    print_table("Share of the rows in the masks", average_splits(rows, "kept"))
