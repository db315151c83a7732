"""InstanceSelector beside imbalanced-learn's condensed and edited nearest neighbours."""

from functools import partial

import numpy as np
import pandas as pd
from imblearn.under_sampling import CondensedNearestNeighbour, EditedNearestNeighbours
from scipy.sparse import issparse
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler

from benchmarks.common import measure_min_seconds, print_table
from benchmarks.sk_hh.knn_data import (
    SMALL,
    average_splits,
    iter_splits,
    load_split,
    with_geometric_mean,
)
from sk_hh import InstanceSelector

SETS = {
    "wine": partial(datasets.load_wine, return_X_y=True),
    "cancer": partial(datasets.load_breast_cancer, return_X_y=True),
    "digits": partial(datasets.load_digits, return_X_y=True),
    "moons": partial(datasets.make_moons, 1000, noise=0.3, random_state=0),
    "clusters": partial(
        datasets.make_classification, 1000, 10, n_informative=6, n_classes=3, random_state=0
    ),
}


def create_samplers(seed: int) -> dict:
    return {
        "InstanceSelector": InstanceSelector(random_state=seed),
        "condensed": CondensedNearestNeighbour(random_state=seed),
        "edited": EditedNearestNeighbours(),
        "edited, all classes": EditedNearestNeighbours(sampling_strategy="all"),
    }


def split_in_halves(name: str, seed: int) -> tuple[np.ndarray, ...]:
    X, y = SETS[name]()
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=seed)
    scaler = MinMaxScaler().fit(X)
    return scaler.transform(X), scaler.transform(X_test), y, y_test


def evaluate_on_mulan(splits: int) -> None:
    """The Hamming loss of kNN on the selected rows, and on as many random ones."""
    rows = []
    for name, seed in iter_splits(SMALL, splits):
        X, X_test, Y, Y_test = (x.toarray() if issparse(x) else x for x in load_split(name, seed))
        X, X_test = map(MinMaxScaler().fit(X).transform, (X, X_test))
        selected = InstanceSelector(7, random_state=seed).fit(X, Y).sample_indices_
        first = np.arange(len(selected))  # the split shuffled the rows
        for method, kept in {"all": slice(None), "selected": selected, "random": first}.items():
            predicted = KNeighborsClassifier(7).fit(X[kept], Y[kept]).predict(X_test)
            rows.append({"set": name, "method": method, "loss": np.mean(predicted != Y_test)})
    losses = average_splits(rows, "loss")
    print_table(
        "Hamming loss over that with all rows", with_geometric_mean(losses / losses.loc["all"])
    )


def main(splits: int = 5, timed: bool = False, mulan: bool = False) -> None:
    """Accuracy and size; with --timed, seconds to select; with --mulan, on multilabel data."""
    if mulan:
        return evaluate_on_mulan(splits)
    rows = []
    InstanceSelector().fit(*SETS["wine"]())  # compiles
    for name in SETS:
        for seed in range(1 if timed else splits):
            X, X_test, y, y_test = split_in_halves(name, seed)
            for method, sampler in {"all rows": None, **create_samplers(seed)}.items():
                row = {"method": method, "set": name}
                if timed and sampler:
                    seconds = measure_min_seconds(partial(sampler.fit_resample, X, y), repeats=2)
                    rows.append(row | {"Seconds": seconds})
                elif not timed:
                    kept = sampler.fit_resample(X, y) if sampler else (X, y)
                    for k in (5, 1):  # condensing is designed for one neighbour
                        knn = KNeighborsClassifier(k).fit(*kept)
                        row[f"Accuracy, k={k}"] = knn.score(X_test, y_test)
                    rows.append(row | {"Share of the rows kept": len(kept[0]) / len(X)})
    scores = pd.DataFrame(rows).groupby(["method", "set"], sort=False).mean()
    for title, column in scores.items():
        print_table(title, with_geometric_mean(column.unstack("set", sort=False)))
