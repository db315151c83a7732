"""The parts of the learned metric, against reference computations."""

import numpy as np
import pytest
from joblib import Parallel
from scipy import optimize, sparse
from scipy.special import expit, logit
from sklearn.datasets import make_multilabel_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from sk_hh.knn.metric import blend, ridge, sparse_trees
from sk_hh.knn.metric.forest import fit_forest
from tests.sk_hh.knn_helpers import create_model, predict_positive


def make_topic_texts(n_rows=700):
    """Each label has 30 words of its own, which make up a fifth of a text."""
    rng = np.random.default_rng(0)
    labels = rng.random((n_rows, 40)) < 0.05
    rates = 0.02 + 0.12 * labels.repeat(30, axis=1)
    return sparse.csr_array(rng.poisson(rates)), labels


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_ridge_leave_one_out_residuals_equal_refitting(shape, container):
    rng = np.random.default_rng(0)
    Z, targets = rng.random(shape, np.float32), rng.random((shape[0], 2), np.float32)
    coefficients, errors = ridge.solve_ridge(container(Z), targets, 0.7, rng)
    reference = Ridge(0.7, fit_intercept=False)
    np.testing.assert_allclose(coefficients, reference.fit(Z, targets).coef_.T, atol=1e-4)
    for row in range(3):
        reference.fit(np.delete(Z, row, 0), np.delete(targets, row, 0))
        np.testing.assert_allclose(errors[row], targets[row] - reference.predict(Z)[row], atol=1e-4)


def test_a_large_ridge_uses_conjugate_gradients_and_cross_validation(monkeypatch):
    rng = np.random.default_rng(0)
    Z = sparse.random_array((300, 900), density=0.02, format="csr", dtype=np.float32, rng=rng)
    noise = rng.normal(size=(300, 2)).astype(np.float32)
    exact, _ = ridge.solve_ridge(Z, noise, 1.0, rng)
    monkeypatch.setattr(ridge, "MAX_EXACT", 100)
    monkeypatch.delattr(ridge, "_invert_cholesky")
    coefficients, errors = ridge.solve_ridge(Z, noise, 1.0, rng)
    np.testing.assert_allclose(coefficients, exact, atol=0.01)
    assert errors.var() > noise.var() > 10 * (noise - Z @ coefficients).var()


@pytest.mark.parametrize("seed", range(5))
def test_a_sparse_tree_takes_the_best_split_and_ends_in_pure_leaves(seed):
    rng = np.random.default_rng(seed)
    X = (rng.random((80, 40)) < 0.15) * rng.choice([-1, 1], 40)
    target_ids, weights = rng.integers(3, size=80), rng.integers(3, size=80) * 1.0
    targets = np.eye(3)[target_ids]
    ranks = sparse.csr_array(X, dtype=np.float32)
    tree = sparse_trees.grow(ranks, targets, target_ids, weights, 40, 2, 1, rng)

    def error(rows):
        mean = weights[rows] @ targets[rows] / max(weights[rows].sum(), 1)
        return weights[rows] @ ((targets[rows] - mean) ** 2).sum(axis=1)

    errors = [error(column == 0) + error(column != 0) for column in X.T]
    assert errors[tree.features[0]] == pytest.approx(min(errors))
    for row, leaf in zip(X, tree.leaves, strict=True):
        node = 0
        while tree.features[node] != sparse_trees.LEAF:
            node = tree.children[node, int(row[tree.features[node]] > tree.thresholds[node])]
        assert node == leaf
        assert error(tree.leaves == leaf) == pytest.approx(0)


def test_a_continuous_column_among_sparse_ones_is_split_repeatedly():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(600), rng.random((600, 40)) < 0.02])
    bands = np.sin(12 * X[:, 0]) > 0
    model = create_model(max_features=1.0).fit(sparse.csr_array(X[:400]), bands[:400])
    assert model.score(X[400:], bands[400:]) > 0.9


def test_a_pruned_forest_finds_the_same_stored_rows():
    rng = np.random.default_rng(0)
    X = rng.random((200, 4))
    settings = {"n_trees": 6, "n_candidates": 200, "rng": rng, "parallel": Parallel(1)}
    forest, _ = fit_forest(X, X[:, :2], **settings, min_samples_split=5)
    kept = np.arange(0, 200, 5)
    indices = np.full(200, -1, np.int32)
    indices[kept] = np.arange(40)
    pruned = forest.select_rows(indices, 6)
    for full, subset in zip(
        *(f.find_candidates(X[kept]).rows for f in (forest, pruned)), strict=True
    ):
        assert set(subset[subset >= 0]) == set(indices[full[full >= 0]]) - {-1}
    assert len(pruned.features) < 0.7 * len(forest.features)
    assert (pruned.find_candidates(X).rows[:, 0] >= 0).all()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_blend_lists_the_forests_rows_and_the_best_by_cosine(is_sparse):
    X, Y = (
        make_topic_texts(300) if is_sparse else make_multilabel_classification(300, random_state=0)
    )
    metric = create_model(n_neighbors=50).fit(X, Y).metric_
    codes, trees = metric.linear.quantize(X[:9]), metric.forest.find_candidates(X[:9])
    embeddings = metric.linear.embed(metric.linear.predict(codes))
    rows, similarities = metric.compute_similarities(codes, embeddings, trees)

    cosines = 1.0 * embeddings @ metric.embeddings.T / 255**2
    queries, stored = (sparse.csr_array(item).toarray() * 1.0 for item in (codes, metric.codes))
    for query, listed in enumerate(rows):
        nearest = trees.rows[query][trees.rows[query] >= 0]
        keys = cosines[query] - metric.hubness / 2
        assert len(set(listed)) == 50 and list(listed[: len(nearest)]) == list(nearest)
        assert keys[listed[len(nearest) :]].min() >= np.delete(keys, listed).max() - 1e-5
        np.testing.assert_allclose(
            similarities[query, :, 0], 10 * cosines[query, listed], atol=1e-5
        )
        differences = ((queries[query] - stored[listed]) ** 2).sum(axis=1)
        differences = -2 * stored[listed] @ queries[query] if is_sparse else differences
        np.testing.assert_allclose(
            similarities[query, :, 1], -5 * metric.linear.unit**2 * differences, atol=1e-4
        )


def test_the_blends_weights_minimise_the_calibrated_error():
    rng = np.random.default_rng(0)
    labels, y_true = rng.random((50, 3)) < 0.4, rng.random((200, 3)) < 0.4
    rows = rng.integers(50, size=(200, 8), dtype=np.int32)
    similarities = rng.normal(size=(200, 8, 4)).astype(np.float32)
    similarities[:, :, 1] += (labels[rows] == y_true[:, None]).sum(axis=2)
    row_weights, sample_weight = rng.uniform(0.5, 2, 50), rng.uniform(0.5, 2, 200)
    priors = (sample_weight @ y_true + 0.5) / (sample_weight.sum() + 1)

    def loss(fitted):
        weights = np.exp(similarities @ fitted[:4]) * row_weights[rows]
        votes = np.einsum("qr,qrl->ql", weights / weights.sum(axis=1, keepdims=True), labels[rows])
        log_odds = logit(votes + blend.PRIOR_SHARE * (priors - votes))
        return sample_weight @ ((expit(fitted[4] * log_odds + fitted[5]) - y_true) ** 2).sum(axis=1)

    def compute_objective(fitted):
        penalty = blend.REGULARIZATION * ((fitted - start) ** 2).sum()
        return loss(fitted) / loss(start) * sample_weight.sum() + penalty

    start = np.append(blend.INITIAL_WEIGHTS, blend.IDENTITY_CALIBRATION)
    soft_labels = sparse.csr_array(labels, dtype=np.float32)
    fitted = blend.fit_weights(rows, similarities, soft_labels, row_weights, y_true, sample_weight)
    reference = optimize.minimize(compute_objective, start, bounds=[(0, None)] * 5 + [(None, None)])
    np.testing.assert_allclose(fitted, reference.x[:4], atol=0.03)


def test_on_text_the_blend_beats_the_forest_and_logistic_regression():
    X, Y = make_topic_texts()

    def precision(actual):
        return average_precision_score(Y[500:], actual, average="micro")

    peer = make_pipeline(TfidfTransformer(), OneVsRestClassifier(LogisticRegression()))
    counts = precision(predict_positive(create_model().fit(X[:500], Y[:500]), X[500:]))
    assert counts > 1.2 * precision(
        predict_positive(create_model(metric="forest").fit(X[:500], Y[:500]), X[500:])
    )
    assert counts > precision(peer.fit(X[:500], Y[:500]).predict_proba(X[500:]))
    X = TfidfTransformer().fit_transform(X)
    assert (
        precision(predict_positive(create_model().fit(X[:500], Y[:500]), X[500:])) > 0.95 * counts
    )


def test_text_stays_sparse_and_predictions_are_batch_independent(monkeypatch):
    X, Y = make_topic_texts(300)
    dense = sparse.csr_array.toarray

    def check_toarray(matrix, *arguments, **options):
        assert matrix.shape[1] != X.shape[1]
        return dense(matrix, *arguments, **options)

    monkeypatch.setattr("sk_hh.knn.metric.forest.DENSE_CELLS", 9000)
    for kind in (sparse.csr_array, sparse.csc_array):
        monkeypatch.setattr(kind, "toarray", check_toarray)
    model = create_model().fit(X, Y)
    together = predict_positive(model, X)
    np.testing.assert_array_equal(predict_positive(model, X[7:8]), together[7:8])
    np.testing.assert_array_equal(predict_positive(model, dense(X)[:20]), together[:20])
    assert np.isfinite(predict_positive(model, X[:1] * 0)).all()


def test_the_blend_matches_the_forest_on_xor():
    X = np.random.default_rng(0).random((2600, 4))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5)
    models = (
        create_model(n_trees=80, metric=name).fit(X[:600], y[:600]) for name in ("blend", "forest")
    )
    blended, forest = (model.score(X[600:], y[600:]) for model in models)
    assert blended > forest - 0.01
