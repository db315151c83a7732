"""CoevolutionaryChainKNN's scikit-learn interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.datasets import load_iris, make_multilabel_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, hamming_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sk_hh import (
    CoevolutionaryChainKNN,
    HeuristicSelector,
    InstanceSelectionClassifier,
    InstanceSelector,
    TradeOffSearch,
)
from sk_hh.knn.serialization import from_arrays, to_arrays
from tests.sk_hh.knn_helpers import METRICS, create_model, predict_positive

X, Y = make_multilabel_classification(120, 8, n_classes=3, random_state=0)


def get_expected_failures(estimator):
    reason = "as in a random forest, the random draws depend on the number of rows"
    failures = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    if getattr(estimator, "scoring", None):
        for check in ("check_classifier_multioutput", "check_classifiers_train"):
            failures[check] = "as in TunedThresholdClassifierCV, the thresholds have moved"
    return failures


@parametrize_with_checks(
    [
        create_model(n_trees=4),
        create_model(n_trees=4, scoring="f1_macro", max_share=0.5, n_evaluations=2),
        CoevolutionaryChainKNN.paper(population_size=4, n_evaluations=8),
        InstanceSelector(),
        InstanceSelectionClassifier(),
        TradeOffSearch(create_model(n_trees=3, n_evaluations=1), shares=(0.5,), n_evaluations=1),
        HeuristicSelector(create_model(n_trees=3, n_evaluations=1, max_features=2)),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learns_contract(estimator, check):
    check(estimator)


def test_the_forest_metric_finds_the_features_that_matter():
    features = np.random.default_rng(0).random((600, 30))
    labels = features[:, :3] > 0.5
    model = create_model(n_trees=30).fit(features[:300], labels[:300])
    knn = KNeighborsClassifier().fit(features[:300], labels[:300])
    losses = [hamming_loss(labels[300:], item.predict(features[300:])) for item in (model, knn)]
    assert losses[0] < losses[1] / 2


def test_the_metric_can_learn_from_other_targets():
    features = np.random.default_rng(0).random((300, 5))
    model = create_model(metric="forest").fit(
        features, features[:, 0] > 0.5, metric_targets=features[:, 4]
    )
    rows, _ = model.neighbor_weights(features)
    differences = np.abs(features[rows[:, 1]] - features).mean(axis=0)
    assert differences[4] < differences[0] / 2


@METRICS
def test_evolved_rows_beat_as_many_random_rows(metric):
    features = np.random.default_rng(0).random((3000, 2))
    labels = np.sin(9 * features) > features[:, ::-1]
    model = create_model(metric=metric, n_trees=40, max_share=0.15)
    model._is_standalone = False
    model.fit(features[:600], labels[:600])
    evolved = hamming_loss(labels[600:], model.predict(features[600:]))
    np.random.default_rng(0).permuted(model.chain_.masks, axis=2, out=model.chain_.masks)
    assert evolved < 0.8 * hamming_loss(labels[600:], model.predict(features[600:]))


@pytest.mark.parametrize(
    ("parameters", "share"),
    [
        ({"alpha": 0.9}, 0.5),
        ({"metric": "euclidean", "alpha": 0.9}, 0.2),
        ({"max_share": 0.1}, 0.1),
    ],
)
def test_no_label_keeps_more_than_its_share(parameters, share):
    support = create_model(**parameters).fit(X, Y).support_
    assert support.shape == (3, 120)
    assert 0 < support.mean(axis=1).max() <= share


def test_row_price_reduces_the_support_and_zero_budget_keeps_all():
    free = create_model(row_price=1e-9).fit(X, Y).support_.sum()
    assert create_model(row_price=0.1).fit(X, Y).support_.sum() < 0.7 * free
    assert create_model(n_evaluations=0, max_share=0.2).fit(X, Y).support_.all()


@METRICS
@pytest.mark.parametrize("budget", [0, 4])
def test_neighbor_weights_reproduce_the_uncalibrated_votes(metric, budget):
    model = create_model(
        metric=metric, n_voters=2, order=[1, 2, 0], loss="zero_one", n_evaluations=budget
    )
    model.fit(X, Y, sample_weight=np.arange(120) % 3)
    rows, weights = model.neighbor_weights(X[:20])
    np.testing.assert_allclose(
        np.einsum("qlc,qcl->ql", weights, Y[rows]), predict_positive(model, X[:20])
    )
    assert not weights[~model.support_[:, rows].swapaxes(0, 1)].any()


@METRICS
@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_fewer_rows_than_neighbors(metric, n_rows):
    model = create_model(n_neighbors=7, metric=metric).fit(X[:n_rows], Y[:n_rows])
    assert np.isfinite(predict_positive(model, X)).all()


def test_a_small_mask_uses_all_its_rows_and_an_empty_mask_the_prior():
    model = CoevolutionaryChainKNN.paper(n_evaluations=0).fit(X, Y)
    model.chain_.masks[0] = False
    model.chain_.masks[1, 0, 3:] = False
    np.testing.assert_allclose(
        predict_positive(model, X[:1])[0, :2], [Y[:, 0].mean(), Y[:3, 1].mean()]
    )


@METRICS
def test_constant_labels_and_a_label_with_one_row(metric):
    labels = np.column_stack([np.zeros(120), np.ones(120), np.arange(120) == 7])
    model = create_model(metric=metric).fit(X, labels)
    np.testing.assert_array_equal(model.predict(X)[:, :2], labels[:, :2])
    assert model.support_[2, 7]


@pytest.mark.parametrize(
    "y",
    [
        Y.astype(bool),
        Y.astype(np.float32),
        2 * Y - 1,
        np.where(Y, "yes", "no"),
        Y[:, :1],
        np.array(["ant", "bee", "cat", "dog"])[Y.sum(axis=1)],
        np.array(["ant", "bee", "cat", "dog"])[Y.sum(axis=1, keepdims=True)],
    ],
)
def test_predictions_have_the_shape_and_dtype_of_y(y):
    predicted = create_model().fit(X, y).predict(X)
    assert (predicted.shape, predicted.dtype) == (y.shape, y.dtype)
    assert (predicted == y).mean() > 0.7


@pytest.mark.parametrize(
    "y",
    [
        pd.DataFrame(Y, columns=["b", "a", "c"]).astype({"b": bool, "a": "Int64", "c": "int8"}),
        pd.DataFrame(Y, columns=pd.MultiIndex.from_product([["a"], [3, 1, 2]])),
        pd.DataFrame({"animal": np.array(["ant", "bee", "cat", "dog"])[Y.sum(axis=1)]}),
    ],
)
def test_predicted_frames_keep_names_and_dtypes(y):
    features = pd.DataFrame(X, index=np.arange(120) * 3).add_prefix("x")
    predicted = create_model().fit(features, y).predict(features[5:])
    pd.testing.assert_series_equal(predicted.dtypes, y.dtypes)
    pd.testing.assert_index_equal(predicted.index, features.index[5:])
    assert (predicted.to_numpy() == y.to_numpy()[5:]).mean() > 0.7


@METRICS
def test_sparse_and_dense_input_give_equal_predictions(metric):
    rng = np.random.default_rng(0)
    features = np.where(rng.random(X.shape) < 0.4, 0, X + rng.normal(size=X.shape))
    features[::9, 2] = np.nan
    dense = create_model(metric=metric).fit(features, Y).predict(features)
    model = create_model(metric=metric).fit(sparse.coo_array(features), sparse.csr_array(Y))
    for queries in (features, sparse.csc_matrix(features)):
        np.testing.assert_array_equal(model.predict(queries).toarray(), dense)


@METRICS
@pytest.mark.filterwarnings("error")
def test_missing_and_huge_features_do_not_affect_other_features(metric):
    rng = np.random.default_rng(0)
    features = rng.random((200, 5))
    labels = features[:, 0] > 0.5
    features[::3, 1], features[:, 2] = np.nan, np.nan
    features[:4, 3] = [np.inf, -np.inf, 1.7e308, -1.7e308]
    features[:, 4] *= 1e200
    before = features.copy()
    assert create_model(metric=metric).fit(features, labels).score(features, labels) > 0.9
    np.testing.assert_array_equal(features, before)


def test_the_forest_learns_from_a_value_being_missing():
    features = np.random.default_rng(0).integers(3, size=(90, 2)).astype(float)
    features[::3, 0] = np.nan
    missing = np.isnan(features[:, 0])
    assert create_model().fit(features, missing).score(features, missing) == 1


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.where(np.arange(120)[:, None] == 4, np.nan, Y), "NaN, first in row 4, column 0"),
        (pd.DataFrame({"a": Y[:, 0], "b": [1, None] * 60}), "NaN, first in row 1, column 'b'"),
        (["a", None] * 60, "NaN, first in row 1"),
        (Y * [1, 2, 3], "must hold two values"),
        (X[:, 0] / 7, "continuous"),
        (Y[1:], "inconsistent numbers of samples"),
    ],
)
def test_invalid_labels_raise_an_error_and_leave_the_model_unfitted(y, message):
    model = create_model().fit(X, Y)
    with pytest.raises(ValueError, match=message):
        model.fit(X[:, :2], y)
    with pytest.raises(NotFittedError):
        model.predict(X[:, :2])
    with pytest.raises(NotFittedError):
        model.support_.mean()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("metric", "cosine"),
        ("n_neighbors", 0),
        ("n_neighbors", 2.5),
        ("n_trees", 0),
        ("scoring", "auc"),
        ("class_weight", "even"),
        ("class_weight", {2: 1}),
        ("class_weight", {0: -1}),
        ("max_share", 0),
        ("alpha", np.nan),
        ("order", [0, 0, 1]),
        ("order", "best"),
        ("max_features", "some"),
    ],
)
def test_invalid_parameters_are_named_in_the_error(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        create_model(**{name: value}).fit(X, Y)


@pytest.mark.parametrize("n_labels", [2, 3])
def test_every_kind_of_scorer(n_labels):
    scoring = ["roc_auc", "average_precision", "f1_micro"]
    scores = cross_validate(
        create_model(), X, Y[:, :n_labels], cv=2, scoring=scoring, error_score="raise"
    )
    assert min(scores[f"test_{name}"].min() for name in scoring) > 0.55
    pairs = cross_val_predict(create_model(), X, Y[:, :n_labels], cv=2, method="predict_proba")
    assert np.shape(pairs) == (n_labels, 120, 2)


def test_a_grid_search_over_a_pipeline():
    grid = {"coevolutionarychainknn__metric": ["forest", "euclidean"]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), create_model()), grid, scoring="neg_log_loss"
    )
    assert search.fit(*load_iris(return_X_y=True)).best_score_ > -0.5


def test_a_tie_predicts_negative_or_the_first_class():
    model = CoevolutionaryChainKNN.paper(n_neighbors=2, n_evaluations=0)
    model.fit([[0], [1]], [[0, 1], [1, 0]])
    np.testing.assert_array_equal(predict_positive(model, [[0.5]]), [[0.5, 0.5]])
    np.testing.assert_array_equal(model.predict([[0.5]]), [[0, 0]])
    assert model.fit([[0], [1]], ["b", "a"]).predict([[0.5]]) == "a"
    assert model.set_params(n_neighbors=3).fit([[0], [1], [2]], [3, 2, 1]).predict([[0]]) == 1


@pytest.mark.parametrize("threshold", [0.3, 0.5])
def test_predict_is_predict_proba_above_the_threshold(threshold):
    model = create_model(threshold=threshold).fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), predict_positive(model, X) > threshold)


def test_the_model_depends_on_the_seed_and_not_on_the_threads():
    one, two = (
        to_arrays(create_model(n_jobs=n_jobs, order="random", n_evaluations=4).fit(X, Y))
        for n_jobs in (1, 2)
    )
    for name in one.keys() - {"parameters"}:
        np.testing.assert_array_equal(one[name], two[name])
    assert (
        predict_positive(create_model(random_state=1).fit(X, Y), X)
        != predict_positive(create_model().fit(X, Y), X)
    ).any()


class StopAtSecondGeneration(FitCallback):
    def on_fit_task_end(self, estimator, context):
        return context.task_id == 1


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_callbacks_see_each_generation_and_can_stop_the_search(scoring):
    monitor = ScoringMonitor(scoring_train="f1_micro")
    model = create_model(n_evaluations=20, scoring=scoring)
    model.set_callbacks(monitor, StopAtSecondGeneration()).fit(X, Y)
    assert len(model.fitness_history_) == 2
    assert list(monitor.get_logs().train_scores_as_pandas["task_name"]).count("generation") == 2


@pytest.mark.parametrize("routing", [False, True])
def test_callbacks_receive_the_sample_weights(routing):
    weights = 1 + 20.0 * Y[:, 0]
    with config_context(enable_metadata_routing=routing):
        scorer = get_scorer("neg_brier_score")
        monitor = ScoringMonitor(
            scoring_train={
                "brier": scorer.set_score_request(sample_weight=True) if routing else scorer
            }
        )
        model = create_model().set_callbacks(monitor).fit(X, Y[:, 0], sample_weight=weights)
        expected = scorer(model, X, Y[:, 0], sample_weight=weights)
    logs = monitor.get_logs().train_scores_as_pandas
    assert logs.query("task_name == 'fit'")["brier"].item() == pytest.approx(expected)


def test_validation_data_are_routed_to_callbacks():
    monitor = ScoringMonitor(scoring_val="accuracy")
    with config_context(enable_metadata_routing=True):
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model = create_model().set_callbacks(monitor)
        model.fit(X[:80], Y[:80], X_val=X[80:], y_val=Y[80:])
    logs = monitor.get_logs().val_scores_as_pandas
    assert logs.query("task_name == 'fit'")["accuracy"].item() == model.score(X[80:], Y[80:])
    with pytest.raises(TypeError, match=r"X_val.*enable_metadata_routing"):
        create_model().fit(X, Y, X_val=X)


@METRICS
def test_array_and_pickle_round_trips(metric):
    features, labels = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y).add_prefix("y")
    model = create_model(metric=metric, order=np.array([2, 0, 1])).fit(features, labels)
    arrays = to_arrays(model)
    assert not any(array.dtype.hasobject for array in arrays.values())
    for restored in (from_arrays(arrays), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(restored.predict(features), model.predict(features))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("forest.links", np.zeros_like),
        ("forest.members", lambda members: members + 1),
        ("forest.features", lambda features: features * 9),
        ("forest.roots", lambda roots: roots - 1),
        ("forest.thresholds", lambda thresholds: thresholds[:-1]),
        ("chain.masks", lambda masks: masks[:, :, 1:]),
        ("chain.masks", np.ravel),
        ("chain.n_neighbors", np.zeros_like),
        ("order", np.zeros_like),
        ("sample_indices", lambda rows: rows + 1),
        ("blend.profiles", lambda embeddings: embeddings[1:]),
        ("blend.codes", lambda codes: codes[:, 1:]),
        ("blend.hubness", lambda hubness: hubness[1:]),
        ("blend.n_listed", lambda count: count * 2),
        ("linear.columns", lambda columns: columns + 1),
        ("linear.coefficients", lambda coefficients: coefficients[1:]),
        ("linear.words", np.logical_not),
        ("sharedchain.ballots.indices", lambda labels: labels + 1),
        ("sharedchain.strengths", lambda row_weights: row_weights[1:]),
        ("decision.cuts", lambda thresholds: thresholds[1:]),
    ],
)
def test_damaged_arrays_never_reach_compiled_code(name, damage):
    parameters = (
        {"n_evaluations": 1, "alpha": 0.9} if name.startswith("chain") else {"scoring": "f1_micro"}
    )
    arrays = to_arrays(create_model(**parameters).fit(X, Y))
    with pytest.raises(ValueError, match="damaged"):
        from_arrays({**arrays, name: np.asarray(damage(arrays[name]))})
