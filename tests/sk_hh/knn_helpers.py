"""Small models and shared markers for the kNN chain's tests."""

import numpy as np
import pytest

from sk_hh import CoevolutionaryChainKNN

METRICS = pytest.mark.parametrize("metric", ["blend", "forest", "euclidean"])


def create_model(**parameters):
    return CoevolutionaryChainKNN(**{"n_trees": 12, "random_state": 0, **parameters})


def predict_positive(model, X):
    """The (n_queries, n_labels) probabilities of a multilabel model."""
    return np.array(model.predict_proba(X))[:, :, 1].T
