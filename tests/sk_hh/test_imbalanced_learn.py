"""sk_hh in imbalanced-learn's Pipeline, whose steps may drop rows."""

import numpy as np
import pytest
from sklearn.datasets import make_multilabel_classification
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sk_hh
from sk_hh import CoevolutionaryChainKNN, InstanceSelectionClassifier, InstanceSelector

imblearn = pytest.importorskip("imblearn")

X, Y = make_multilabel_classification(200, 8, n_classes=3, random_state=0)


@pytest.mark.parametrize("y", [Y, Y.sum(axis=1)])
def test_both_pipelines_give_the_same_model(y):
    selector, knn = InstanceSelector(3, random_state=0), KNeighborsClassifier(3)
    expected = imblearn.pipeline.make_pipeline(StandardScaler(), selector, knn).fit(X, y)
    model = make_pipeline(StandardScaler(), InstanceSelectionClassifier(knn, random_state=0))
    np.testing.assert_array_equal(model.fit(X, y).predict(X), expected.predict(X))
    assert knn.n_samples_fit_ <= 50


def test_a_sampler_before_a_heuristic_selector_acts_only_in_training():
    sampler = imblearn.FunctionSampler(func=lambda X, y: (X[::2], y[::2]), validate=False)
    selector = sk_hh.HeuristicSelector(CoevolutionaryChainKNN(n_trees=5), cutoff=20)
    pipeline = imblearn.pipeline.make_pipeline(sampler, selector).fit(X, 1.0 + 9 * Y)
    assert len(pipeline[-1].costs_) == 100
    assert len(sk_hh.schedule(pipeline, X)) == 200


def test_weights_follow_the_rows_that_a_sampler_keeps():
    sampler = imblearn.under_sampling.RandomUnderSampler(random_state=0)
    model = InstanceSelectionClassifier(CoevolutionaryChainKNN(n_trees=5), sampler)
    weights = np.arange(200) % 2
    model.fit(X, Y[:, 0], sample_weight=weights)
    assert weights[model.selector_.sample_indices_[model.estimator_.sample_indices_]].all()
