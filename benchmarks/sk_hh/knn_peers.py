"""The multilabel peers. Each is fitted once per split, and its probabilities are cached."""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import CACHE
from benchmarks.sk_hh.knn_data import TEST_ROWS, TEXT, load_split, predict_positive

N_FOLDS = 3
FORESTS = {"random forest": RandomForestClassifier, "extra trees": ExtraTreesClassifier}


def create_logistic(name: str, alpha: float = 1.0, **settings: Any) -> Any:
    scaler = TfidfTransformer() if name in TEXT else StandardScaler()
    return make_pipeline(scaler, OneVsRestClassifier(LogisticRegression(alpha=alpha, **settings)))


def create_peers(name: str) -> dict[str, Any]:
    """Logistic regression enters at several strengths, as an expert would try them."""
    from lightgbm import LGBMClassifier

    strengths = (1, 0.1, 0.01) if name in TEXT else (100, 10, 1)
    return {
        **{method: forest(random_state=0) for method, forest in FORESTS.items()},
        **{f"logistic, alpha={a}": create_logistic(name, a) for a in strengths},
        "LightGBM": OneVsRestClassifier(LGBMClassifier(n_jobs=1, verbose=-1)),
        "balanced logistic": create_logistic(name, class_weight="balanced"),
    }


def get_probabilities(name: str, seed: int, method: str, folds: bool = False) -> np.ndarray:
    """For the test rows or, with `folds`, for the training rows by cross-validation."""
    path = CACHE / "knn" / f"{name}-{seed * (name not in TEST_ROWS)}-{method}-{folds}.npy"
    if not path.exists():
        X, X_test, Y, _ = load_split(name, seed)
        model = create_peers(name)[method]
        with warnings.catch_warnings(action="ignore"):  # of labels that a fold lacks
            if folds:
                probabilities = np.empty(Y.shape)
                for train, held_out in KFold(N_FOLDS, shuffle=True, random_state=0).split(Y):
                    probabilities[held_out] = predict_positive(
                        model.fit(X[train], Y[train]), X[held_out]
                    )
            else:
                probabilities = predict_positive(model.fit(X, Y), X_test)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, probabilities.astype(np.float32))
    return np.load(path)
