"""Instance selection, the trade-off front and their plots."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_iris, make_blobs, make_moons, make_multilabel_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, hamming_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sk_hh import (
    CoevolutionaryChainKNN,
    InstanceSelectionClassifier,
    InstanceSelector,
    TradeOffSearch,
    plot_kept_rows,
    plot_trade_off,
)

X, Y = make_multilabel_classification(200, 8, n_classes=3, random_state=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_a_quarter_of_the_rows_predict_as_well_as_all():
    features, classes = make_moons(4000, noise=0.3, random_state=0)
    train, test = (features[:600], classes[:600]), (features[600:], classes[600:])
    kept = InstanceSelector(random_state=0).fit_resample(*train)
    assert len(kept[0]) <= 150
    scores = [KNeighborsClassifier().fit(*rows).score(*test) for rows in (kept, train)]
    assert scores[0] > scores[1] - 0.005


def test_each_cluster_keeps_a_majority_despite_row_price():
    features, classes = make_blobs(900, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    kept = InstanceSelector(row_price=0.2, random_state=0).fit_resample(features, classes)
    assert len(kept[0]) < 100
    assert KNeighborsClassifier().fit(*kept).score(features, classes) == 1


@pytest.mark.parametrize(
    "labels",
    [
        np.column_stack([Y, np.arange(200) == 7, np.arange(200) != 9]),
        np.arange(200)[:, None] >> np.arange(8) & 1,  # every label set is unique
        np.eye(200, 80),  # more lone rows than the share allows
    ],
)
def test_no_label_loses_a_value(labels):
    _, kept = InstanceSelector(random_state=0).fit_resample(X, labels)
    assert kept.any(axis=0).all()
    assert not kept.all(axis=0).any()
    assert len(kept) <= max(50, labels.shape[1] + 5)


def test_a_class_of_one_row_is_kept():
    classes = np.where(np.arange(200) == 11, "rare", np.where(Y[:, 0], "a", "b"))
    assert "rare" in InstanceSelector(random_state=0).fit_resample(X, classes)[1]


@pytest.mark.parametrize("n_rows", [1, 5, 12, 30])
def test_enough_rows_stay_for_the_classifier(n_rows):
    selector = InstanceSelector(n_neighbors=7, row_price=100, random_state=0)
    assert len(selector.fit(X[:n_rows], Y[:n_rows]).sample_indices_) >= min(7, n_rows)


def test_enough_rows_stay_for_a_classifier_inside_a_pipeline():
    points, classes = make_moons(60, noise=0.1, random_state=0)
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(20))
    model = InstanceSelectionClassifier(pipeline, random_state=0).fit(points, classes)
    assert model.estimator_[-1].n_samples_fit_ >= 20


def test_fit_resample_preserves_container_types():
    selector = InstanceSelector(random_state=0)
    features = pd.DataFrame(X, index=np.arange(200)[::-1]).add_prefix("x").mask(X == 0)
    labels = pd.DataFrame(Y.astype(bool), index=features.index, columns=list("abc"))
    for kept, full in zip(selector.fit_resample(features, labels), (features, labels), strict=True):
        pd.testing.assert_frame_equal(kept, full.iloc[selector.sample_indices_])

    matrix, classes = selector.fit_resample(sparse.csc_matrix(X), Y[:, 0].tolist())
    assert isinstance(matrix, sparse.csc_matrix)
    np.testing.assert_array_equal(matrix.toarray(), X[selector.sample_indices_])
    assert classes == Y[selector.sample_indices_, 0].tolist()


def test_the_default_selector_and_estimator_are_tunable():
    grid = {"selector__max_share": [0.1, 0.3], "estimator__n_neighbors": [3]}
    search = GridSearchCV(InstanceSelectionClassifier(random_state=0), grid, error_score="raise")
    best = search.fit(X, Y[:, 0]).best_estimator_
    assert best.selector_.max_share == search.best_params_["selector__max_share"]
    assert best.selector_.n_neighbors == best.estimator_.n_neighbors == 3
    assert TradeOffSearch().set_params(estimator__n_trees=5).estimator.n_trees == 5


def test_sample_weights_guide_the_selection():
    points, classes = np.random.default_rng(0).random((600, 2)), np.arange(600) % 2
    model = InstanceSelectionClassifier(random_state=0)
    assert model.fit(points, classes, sample_weight=1 + 9 * classes).predict(points).mean() > 0.9
    weights = np.arange(600) % 3
    assert weights[model.fit(points, classes, weights).selector_.sample_indices_].all()


@pytest.mark.parametrize("routing", [False, True])
def test_the_kept_rows_weights_reach_the_estimator(routing):
    weights = 1.0 + np.arange(200) % 7
    with config_context(enable_metadata_routing=routing):
        last_step = LogisticRegression()
        last_step = last_step.set_fit_request(sample_weight=True) if routing else last_step
        model = InstanceSelectionClassifier(make_pipeline(last_step), random_state=0)
        rows = model.fit(X, Y[:, 0], sample_weight=weights).selector_.sample_indices_
    expected = LogisticRegression().fit(X[rows], Y[rows, 0], sample_weight=weights[rows])
    np.testing.assert_allclose(model.estimator_[-1].coef_, expected.coef_)


def test_the_meta_estimator_is_tunable_and_offers_what_its_estimator_does():
    model = InstanceSelectionClassifier(SVC(), InstanceSelector(random_state=0))
    search = GridSearchCV(model, {"selector__max_share": [0.2, 0.4]}, scoring="roc_auc", cv=2)
    assert search.fit(X, Y[:, 0]).best_score_ > 0.6
    assert not hasattr(search.best_estimator_, "predict_proba")


@pytest.fixture(scope="module")
def search():
    model = CoevolutionaryChainKNN(n_trees=15, order=[2, 0, 1])
    return TradeOffSearch(model, n_evaluations=100, random_state=0).fit(X, Y)


def test_the_front_holds_each_models_true_objectives(search):
    held_out = np.setdiff1d(np.arange(200), search.train_indices_)
    for row, model in zip(search.front_.itertuples(), search.estimators_, strict=True):
        predicted = model.predict(X[held_out])
        assert row.hamming_loss == pytest.approx(hamming_loss(Y[held_out], predicted))
        assert row.label_error == pytest.approx((predicted != Y[held_out]).mean(axis=0).max())
        assert row.rows_kept == pytest.approx(model.support_.mean())
        assert row.bytes == len(pickle.dumps(model))
        probabilities = np.array(model.predict_proba(X[held_out]))[:, :, 1].T
        precision = average_precision_score(Y[held_out], probabilities, average="micro")
        assert row.precision == pytest.approx(precision)
    assert search.front_["bytes"].max() > 4 * search.front_["bytes"].min()


def test_no_chain_of_the_front_dominates_another(search):
    scores = search.front_.to_numpy() * [1, 1, 1, 1, -1]
    assert len(scores) > 2
    assert (scores[:, None] <= scores).all(axis=2).sum() == len(scores)
    assert search.front_["rows_kept"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"shares": []}, "shares"),
        ({"shares": [0.1, 2]}, "shares"),
        ({"shares": ["half"]}, "shares"),
        ({"estimator": KNeighborsClassifier()}, "must be a CoevolutionaryChainKNN"),
        ({"estimator": CoevolutionaryChainKNN(n_evaluations=0)}, "no front"),
    ],
)
def test_invalid_search_parameters_raise_an_error(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TradeOffSearch(**parameters).fit(X, Y)


def test_the_front_plot_has_a_point_for_each_chain(search):
    points = plot_trade_off(search).collections[0].get_offsets()
    np.testing.assert_array_equal(points, search.front_[["bytes", "precision"]])


def test_the_plot_of_kept_rows_shows_the_named_labels_rows():
    labels = pd.DataFrame(Y, columns=["a", "$b^^$", "c"])
    model = CoevolutionaryChainKNN(n_trees=10, random_state=0).fit(X[:, :2], labels)
    ax = plot_kept_rows(model, X[:, :2], labels, label="$b^^$")
    ax.figure.canvas.draw()  # the name is text, not a formula
    kept_positives = model.support_[1] & (Y[:, 1] == 1)
    np.testing.assert_array_equal(ax.collections[3].get_offsets(), X[kept_positives, :2])
    with pytest.raises(ValueError, match="no label 'd'"):
        plot_kept_rows(model, X[:, :2], labels, label="d")
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        plot_kept_rows(model, X[:50, :2], labels[:50])


def test_the_plot_of_a_selector_shows_each_class():
    iris = load_iris(return_X_y=True)
    selector = InstanceSelector(random_state=0).fit(*iris)
    kept = plot_kept_rows(selector, *iris).collections[1::2]
    counts = [len(points.get_offsets()) for points in kept]
    assert counts == np.bincount(iris[1][selector.sample_indices_]).tolist()
