"""Copies of training rows must not bias leave-one-out estimates."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification, make_moons
from sklearn.metrics import log_loss

import sk_hh
from sk_hh.knn.duplicates import find_duplicates
from tests.sk_hh.knn_helpers import create_model

X, y = make_classification(1300, 12, n_informative=5, class_sep=0.3, flip_y=0.05, random_state=0)
X_TRAIN, Y_TRAIN, X_TEST, Y_TEST = X[:300], y[:300], X[300:], y[300:]


def repeat_rows(counts, jitter=0.0):
    """The shuffled training rows, each `counts` times, with Gaussian noise."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.arange(300).repeat(counts))
    return X_TRAIN[rows] + jitter * rng.normal(size=(len(rows), 12)), Y_TRAIN[rows]


def compute_test_loss(features, labels, **parameters):
    model = create_model(n_trees=40, **parameters).fit(features, labels)
    return log_loss(Y_TEST, model.predict_proba(X_TEST))


@pytest.mark.parametrize(
    ("metric", "counts", "jitter"),
    [
        ("blend", 5, 0),
        ("blend", 5, 0.01),
        ("blend", np.tile([1, 1, 4], 100), 0),
        ("forest", 2, 0.05),
        ("euclidean", 12, 1e-6),
    ],
)
def test_copies_leave_the_log_loss_about_the_same(metric, counts, jitter):
    expected = compute_test_loss(X_TRAIN, Y_TRAIN, metric=metric)
    assert compute_test_loss(*repeat_rows(counts, jitter), metric=metric) < 1.06 * expected


def test_near_copies_of_texts_are_found():
    rng = np.random.default_rng(0)
    texts = (rng.random((100, 3000)) < 0.02).repeat(4, axis=0)
    texts[np.arange(400), rng.integers(3000, size=400)] = True
    labels = (rng.random((100, 5)) < 0.3).repeat(4, axis=0)
    originals, _ = find_duplicates(sparse.csr_array(texts, dtype=float), labels)
    assert (originals == np.arange(400) // 4 * 4).mean() > 0.9
    assert (originals // 4 == np.arange(400) // 4).all()


def test_independent_rows_are_not_merged():
    rng = np.random.default_rng(0)
    discrete = rng.integers(3, size=(1000, 4)).astype(float)
    noisy = (discrete[:, 0] > 0) ^ (rng.random(1000) < 0.05)
    for features, classes in [
        (X, y),
        make_moons(1000, noise=0.1, random_state=0),
        (discrete, noisy),
    ]:
        assert find_duplicates(features, classes[:, None] == 1)[1] is None


def test_queries_that_repeat_training_rows_get_their_labels(tmp_path):
    """Neither parity nor a random label for each cluster can be learned from other rows."""
    bits = np.random.default_rng(0).integers(2, size=(1500, 7)).astype(float)
    points, clusters = make_blobs(1500, 20, centers=100, cluster_std=0.3, random_state=0)
    for features, classes in [(bits, bits.sum(axis=1) % 2), (points, clusters % 2)]:
        sk_hh.save(create_model().fit(features[:1000], classes[:1000]), tmp_path / "model")
        probabilities = sk_hh.load(tmp_path / "model").predict_proba(features[1000:])
        assert log_loss(classes[1000:], probabilities) < 0.05


def test_the_front_holds_out_no_copy_of_a_training_row():
    search = sk_hh.TradeOffSearch(create_model(), shares=[0.5], n_evaluations=0, random_state=0)
    assert search.fit(*repeat_rows(5)).front_["hamming_loss"].min() > 0.1
