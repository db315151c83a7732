"""The default masks: finding and dropping mislabelled rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score

import sk_hh
from sk_hh.knn.candidates import Candidates
from sk_hh.knn.label_noise import estimate_label_noise
from sk_hh.knn.masked_chain import MaskedChain, pack_labels
from sk_hh.knn.shared_chain import SharedChain
from tests.sk_hh.knn_helpers import create_model, predict_positive

X, CLASSES = make_classification(
    1200,
    10,
    n_informative=8,
    n_classes=8,
    n_clusters_per_class=1,
    class_sep=2.5,
    flip_y=0,
    random_state=0,
)
Y = (np.random.default_rng(0).random((8, 10)) < 0.3)[CLASSES]
N_TRAIN = 500


def corrupt(y, rate=0.25):
    """The training labels, with a share of the rows given another row's, and which rows changed."""
    rng = np.random.default_rng(0)
    noisy = y[np.where(rng.random(N_TRAIN) < rate, rng.permutation(N_TRAIN), np.arange(N_TRAIN))]
    return noisy, (noisy != y[:N_TRAIN]).reshape(N_TRAIN, -1).any(axis=1)


def compute_test_loss(model):
    return np.mean((predict_positive(model, X[N_TRAIN:]) - Y[N_TRAIN:]) ** 2)


@pytest.fixture(scope="module")
def noisy_model():
    return create_model(n_trees=40).fit(X[:N_TRAIN], corrupt(Y)[0])


def test_masks_recover_most_of_the_loss_from_wrong_labels(noisy_model):
    clean, unmasked = (
        compute_test_loss(create_model(n_trees=40, n_evaluations=0).fit(X[:N_TRAIN], labels))
        for labels in (Y[:N_TRAIN], corrupt(Y)[0])
    )
    assert unmasked - compute_test_loss(noisy_model) > 0.6 * (unmasked - clean)


def test_wrong_rows_are_ranked_first_dropped_and_not_stored(noisy_model):
    is_wrong, support = corrupt(Y)[1], noisy_model.support_
    assert roc_auc_score(is_wrong, noisy_model.label_error_scores_) > 0.97
    assert support[:, is_wrong].mean() < 0.25 < 0.95 < support[:, ~is_wrong].mean()
    np.testing.assert_array_equal(noisy_model.sample_indices_, np.flatnonzero(support.any(axis=0)))
    assert noisy_model.metric_.n_rows < 0.9 * N_TRAIN
    assert noisy_model.fitness_history_.shape == (2, 10)


def test_masks_and_scores_are_saved(noisy_model, tmp_path):
    sk_hh.save(noisy_model, tmp_path / "model")
    loaded = sk_hh.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.support_, noisy_model.support_)
    np.testing.assert_allclose(loaded.label_error_scores_, noisy_model.label_error_scores_, 1e-6)
    assert compute_test_loss(loaded) == compute_test_loss(noisy_model)


def test_clean_data_keep_their_rows():
    assert create_model().fit(X[:N_TRAIN], Y[:N_TRAIN]).support_.all()


def test_wrong_classes_are_dropped_but_a_rare_class_is_kept():
    classes, is_wrong = corrupt(CLASSES)
    classes[:2] = 99
    model = create_model().fit(X[:N_TRAIN], classes)
    assert model.support_[:, is_wrong].mean() < 0.3
    assert model.support_[-1, :2].all()


def test_masks_combine_with_max_share_and_scoring():
    labels, is_wrong = corrupt(Y)
    model = create_model(max_share=0.3, scoring="f1_macro").fit(X[:N_TRAIN], labels)
    assert len(model.sample_indices_) == 150 and is_wrong[model.sample_indices_].mean() < 0.08
    assert len(model.fitness_history_) == 2 + 8
    assert model.score(X[N_TRAIN:], Y[N_TRAIN:]) > 0.8


def test_max_share_is_continuous_at_one():
    default, full, nearly_full = (
        predict_positive(create_model(max_share=share).fit(X[:300], Y[:300]), X[N_TRAIN:])
        for share in (None, 1.0, 0.99)
    )
    np.testing.assert_array_equal(default, full)
    assert abs(nearly_full - full).mean() < 0.01


@pytest.mark.parametrize("rate", [0, 0.1, 0.3])
def test_the_rate_is_estimated(rate):
    rng = np.random.default_rng(0)
    probabilities = rng.beta(0.1, 0.3, (2000, 12))
    labels = rng.random(probabilities.shape) < probabilities
    is_wrong = rng.random(2000) < rate
    labels[is_wrong] = labels[rng.integers(2000, size=is_wrong.sum())]
    noise = estimate_label_noise(labels, probabilities, None)
    assert noise.rate == pytest.approx(rate, abs=0.03)
    assert np.mean((noise.posteriors > 0.5) != is_wrong) < 0.04


@pytest.mark.parametrize("label_penalty", [0.0, 1e-9])
def test_masked_rows_abstain_as_in_the_masked_chain(label_penalty):
    rng = np.random.default_rng(0)
    labels, masks = rng.random((30, 4)) < 0.4, rng.random((4, 30)) < 0.5
    rows = np.array([rng.permutation(30)[:4] for _ in range(50)], np.int32)
    candidates = Candidates(rows, np.sort(rng.random(rows.shape)))
    weights, priors = rng.uniform(0.5, 2, 30), labels.mean(axis=0)
    soft_labels = sparse.csr_array(labels, dtype=np.float32)
    chains = (
        SharedChain(soft_labels, weights, priors, np.full(4, 0.5), 4, label_penalty, 1.0),
        MaskedChain(pack_labels(labels), masks, priors, 0.5, 4, 0.0, 1.0, weights),
    )
    contributions = np.zeros((2, 50, 4, 4))
    votes = [
        c.apply_masks(masks).compute_votes(candidates, out)
        for c, out in zip(chains, contributions, strict=True)
    ]
    np.testing.assert_allclose(*votes, atol=1e-7)
    np.testing.assert_allclose(*contributions, atol=1e-7)
