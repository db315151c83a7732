"""The MULAN data sets, their splits, and tables of scores on them."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from lxml import etree
from scipy import sparse
from scipy.stats import gmean
from sklearn.model_selection import train_test_split

from benchmarks.common import CACHE, DATA
from sk_hh.readers.arff import read_arff

SMALL = "cal500,emotions,flags,genbase,medical,scene,yeast"
SETS = f"{SMALL},bibtex,corel5k"
TEST_ROWS = {"bibtex": 2515, "corel5k": 500}  # of the large sets' official splits
TEXT = ("bibtex", "corel5k", "medical")  # counts of words, or of visual words
FIRST_SEED = 100  # the defaults were chosen on splits 0 and 1


@cache
def load_dataset(name: str) -> tuple[Any, np.ndarray]:
    """X, which is sparse for text, and Y."""
    return Memory(CACHE, verbose=0).cache(_read_dataset)(name)


def _read_dataset(name: str) -> tuple[Any, np.ndarray]:
    directory = next(DATA.glob(f"multilabel*/{name}"))
    labels = {item.get("name") for item in etree.parse(*directory.glob("*.xml")).iter("{*}label")}
    table = pd.concat(map(read_arff, sorted(directory.glob("*.arff"))))
    table = table.drop(columns="protein") if name == "genbase" else table  # an id
    # A nominal value becomes its position.
    values = np.column_stack(
        [c.cat.codes if c.dtype == "category" else c for _, c in table.items()]
    )
    is_label = table.columns.isin(labels)
    X = np.ascontiguousarray(values[:, ~is_label], np.float64)
    return sparse.csr_array(X) if name in TEXT else X, values[:, is_label].astype(int)


def load_split(name: str, seed: int) -> list[Any]:
    """X_train, X_test, Y_train, Y_test: random halves or, for a large set, its official split."""
    X, Y = load_dataset(name)
    if first := TEST_ROWS.get(name):  # the test file sorts first
        return [X[first:], X[:first], Y[first:], Y[:first]]
    return train_test_split(X, Y, test_size=0.5, random_state=seed)


def iter_splits(sets: str, splits: int) -> Iterator[tuple[str, int]]:
    """Each set's name with each of its seeds."""
    for name in sets.split(","):
        for number in range(1 if name in TEST_ROWS else splits):
            print(f"{name}, split {number + 1}", flush=True)
            yield name, FIRST_SEED + number


def predict_positive(model: Any, X: Any) -> np.ndarray:
    """(n_rows, n_labels) probabilities, whichever layout the model has."""
    probabilities = model.predict_proba(X)
    if not isinstance(probabilities, list):
        return probabilities
    return np.column_stack(
        [p @ (c == 1) for p, c in zip(probabilities, model.classes_, strict=True)]
    )


def average_splits(rows: list[dict[str, Any]], score: str) -> pd.DataFrame:
    """A score's mean over the splits, with a row for each method and a column for each set."""
    return pd.DataFrame(rows).pivot_table(score, "method", "set", sort=False)


def with_geometric_mean(table: pd.DataFrame) -> pd.DataFrame:
    """A table with a column for each data set, and one more over them all."""
    return table.assign(all=gmean(table, axis=1, nan_policy="omit"))
