"""Mixed frames, stacking, groups, scorers, class weights and explanations."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import brier_score_loss, fbeta_score, get_scorer, log_loss, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import sk_hh
from sk_hh.knn.boosting import fit_boosted_trees
from sk_hh.knn.explanation import explain_predictions
from sk_hh.knn.serialization import from_arrays, to_arrays
from tests.sk_hh.knn_helpers import METRICS, create_model, predict_positive


def make_table(n_rows):
    """The class depends on `amount`, `plan` and `city`."""
    rng = np.random.default_rng(0)
    plan, city, amount = (
        rng.integers(3, size=n_rows),
        rng.integers(40, size=n_rows),
        rng.normal(size=n_rows),
    )
    X = pd.DataFrame(
        {
            "amount": np.where(rng.random(n_rows) < 0.1, np.nan, amount),
            "plan": pd.Categorical(np.array(["free", "pro", None])[plan]),
            "city": pd.array([f"city {number}" for number in city], "str"),
            "active": pd.array(rng.choice([True, False, None], n_rows), "boolean"),
            "visits": pd.array(rng.choice([1, 2, 3, None], n_rows), "Int64"),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
            "id": [f"row {row}" for row in range(n_rows)],
        }
    )
    return X, rng.random(n_rows) < expit(2 * amount + 3 * (plan == 1) + 3 * (city % 2) - 4)


X, y = make_table(1500)
X_TRAIN, Y_TRAIN, X_TEST, Y_TEST = X[:600], y[:600], X[600:], y[600:]


@pytest.fixture(scope="module")
def model():
    return create_model().fit(X_TRAIN, Y_TRAIN)


def test_a_mixed_frame_is_predicted_as_well_as_by_boosting(model):
    table = X.drop(columns=["id", "joined"]).astype({"city": "category"})
    peer = HistGradientBoostingClassifier(max_iter=30).fit(table[:600], Y_TRAIN)
    loss = brier_score_loss(Y_TEST, model.predict_proba(X_TEST))
    assert loss < brier_score_loss(Y_TEST, peer.predict_proba(table[600:]))


def test_polars_and_object_frames_give_the_same_model(model):
    expected = model.predict_proba(X_TEST)
    for frame in (pl.from_pandas(X), X.astype(object)):
        np.testing.assert_allclose(model.predict_proba(frame[600:]), expected)
        refitted = create_model().fit(frame[:600], Y_TRAIN)
        np.testing.assert_allclose(refitted.predict_proba(frame[600:]), expected)


def test_unseen_categories_and_missing_values_are_accepted(model):
    queries = X_TEST[:5].assign(plan="team", city="nowhere", amount=None, joined=pd.NaT)
    assert np.isfinite(model.predict_proba(queries)).all()
    query = pl.from_pandas(X_TEST[:1]).with_columns(
        amount=None, plan=None, joined=datetime.date(2021, 1, 1)
    )
    assert np.isfinite(model.predict_proba(query)).all()


def test_invalid_columns_are_named(model):
    with pytest.raises(ValueError, match="Column 'amount' of X was numeric"):
        model.predict(X_TEST.assign(amount="much"))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X_TEST.drop(columns="plan"))
    with pytest.raises(TypeError, match="Column 'tags'"):
        create_model().fit(X_TRAIN.assign(tags=[["a"]] * 600), Y_TRAIN)


def test_target_encoding_does_not_leak_random_labels():
    rng = np.random.default_rng(0)
    frame, labels = (
        pd.DataFrame({"key": rng.integers(300, size=900).astype(str)}),
        rng.random(900) < 0.5,
    )
    fitted = create_model().fit(frame[:600], labels[:600])
    assert log_loss(labels[600:], fitted.predict_proba(frame[600:])) < 0.72


@METRICS
def test_a_multilabel_frame_works_in_saving_the_front_and_plots(metric, tmp_path):
    features, labels = X[:150], np.column_stack([y, X["plan"] == "pro"])[:150]
    search = sk_hh.TradeOffSearch(create_model(metric=metric), shares=[0.5], n_evaluations=0)
    fitted = search.fit(features, labels, groups=np.arange(150) // 3).estimators_[0]
    sk_hh.save(fitted, tmp_path / "model")
    np.testing.assert_array_equal(sk_hh.load(tmp_path / "model").predict(X), fitted.predict(X))
    rows = search.train_indices_
    assert len(sk_hh.plot_kept_rows(fitted, features.iloc[rows], labels[rows]).collections) == 4
    assert (np.bincount(rows // 3) % 3 == 0).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_folds_trees_reproduce_its_out_of_fold_logits(n_classes):
    rng = np.random.default_rng(0)
    features = np.where(rng.random((400, 5)) < 0.2, np.nan, rng.normal(size=(400, 5)))
    classes = (~(features[:, 0] < 0.5) + (features[:, 1] > 0) * (n_classes - 2)) % n_classes
    labels, folds = np.eye(n_classes, dtype=bool)[classes][:, n_classes == 2 :], np.arange(400) % 3
    trees, logits = fit_boosted_trees(features, labels, np.ones(400), folds, rng)
    predicted = trees.select_folds(1).predict_logits(features[folds == 0])
    np.testing.assert_allclose(predicted, logits[folds == 0], atol=1e-4)
    assert (
        np.mean((logits[:, 0] > 0 if n_classes == 2 else logits.argmax(axis=1)) == classes) > 0.97
    )


@pytest.mark.parametrize(
    "name",
    ["boosting.children", "boosting.features", "boosting.roots", "categories.offsets", "originals"],
)
def test_damaged_indices_are_refused(model, name):
    arrays = to_arrays(model)
    with pytest.raises(ValueError, match="damaged"):
        from_arrays({**arrays, name: arrays[name] + 10**6})


def test_a_stored_model_of_format_3_keeps_its_predictions():
    path = Path(__file__).parent / "stored" / "format-3-table.npz"
    loaded, expected = sk_hh.load(path), json.loads(path.with_suffix(".json").read_text())
    queries = pd.DataFrame(expected["queries"])
    np.testing.assert_allclose(loaded.predict_proba(queries), expected["probabilities"], atol=1e-6)
    assert loaded.predict(queries).tolist() == expected["classes"]
    assert loaded.support_.sum() == expected["kept"]


def test_a_large_table_stores_a_sample_and_scores_every_row(monkeypatch):
    monkeypatch.setattr("sk_hh.knn.trainer.LARGE_ROWS", 500)
    monkeypatch.setattr("sk_hh.knn.trainer.SAMPLE_ROWS", 300)
    fitted = create_model().fit(X[:1000], y[:1000])
    assert len(fitted.sample_indices_) == 75 and fitted.label_error_scores_.all()
    assert fitted.score(X[1000:], y[1000:]) > 0.8


@METRICS
@pytest.mark.parametrize("max_share", [None, 0.5])
def test_groups_keep_related_rows_from_voting_for_each_other(metric, max_share):
    """A group's rows are similar and share a random label, so new groups are unpredictable."""
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    features = rng.normal(size=(100, 8))[groups] + rng.normal(0, 0.35, (600, 8))
    labels = (rng.random(100) < 0.5)[groups]
    fitted = create_model(metric=metric, max_share=max_share)
    grouped, ungrouped = (
        log_loss(
            labels[360:],
            fitted.fit(features[:360], labels[:360], groups=g).predict_proba(features[360:]),
        )
        for g in (groups[:360].astype(str), None)
    )
    assert grouped < 0.78 < ungrouped


@pytest.mark.parametrize("groups", [[1] * 20, [1, None] * 10, [1, 2]])
def test_invalid_groups_raise_an_error(groups):
    with pytest.raises(ValueError, match="groups"):
        create_model().fit(X[:20], y[:20], groups=groups)


def compute_profit(estimator, X, y):
    predicted = estimator.predict(X)
    return np.mean(10 * (predicted & y) - predicted)


@pytest.mark.parametrize("scoring", ["recall", make_scorer(fbeta_score, beta=4), compute_profit])
def test_any_scorer_moves_the_thresholds(model, scoring):
    fitted, scorer = create_model(scoring=scoring).fit(X_TRAIN, Y_TRAIN), get_scorer(scoring)
    assert fitted.score(X_TEST, Y_TEST) == scorer(fitted, X_TEST, Y_TEST)
    assert fitted.score(X_TEST, Y_TEST) > 1.1 * scorer(model, X_TEST, Y_TEST)


def test_a_scorer_of_probabilities_leaves_the_predictions(model):
    fitted = create_model(scoring="roc_auc").fit(X_TRAIN, Y_TRAIN)
    np.testing.assert_array_equal(fitted.predict(X_TEST), model.predict(X_TEST))
    assert fitted.score(X_TEST, Y_TEST) == get_scorer("roc_auc")(model, X_TEST, Y_TEST)


@pytest.mark.parametrize("parameters", [{}, {"row_price": 0.01}])
def test_a_named_scorer_on_multilabel_y_in_another_order(parameters):
    labels = np.column_stack([y, y & (X["amount"] > 1), X["amount"] < -1.5])
    scores = [
        get_scorer("recall_macro")(
            create_model(scoring=s, order=[2, 0, 1], **parameters).fit(X[:300], labels[:300]),
            X_TEST,
            labels[600:],
        )
        for s in ("recall_macro", None)
    ]
    assert scores[0] > 1.1 * scores[1]


def test_class_weight_multiplies_the_class_probabilities(tmp_path):
    classes = np.array(["a", "b", "c"])[y + 1 * (X["amount"] > 1)][:200]
    default = create_model().fit(X[:200], classes).predict_proba(X_TEST)
    balanced = 1 / np.unique(classes, return_counts=True)[1]
    for class_weight, factors in [({"b": 5}, [1, 5, 1]), ("balanced", balanced)]:
        sk_hh.save(
            create_model(class_weight=class_weight).fit(X[:200], classes), tmp_path / "model"
        )
        loaded, expected = sk_hh.load(tmp_path / "model"), default * factors
        np.testing.assert_allclose(
            loaded.predict_proba(X_TEST), expected / expected.sum(axis=1)[:, None], atol=1e-8
        )
        assert loaded.class_weight == class_weight


def test_class_weight_for_each_label():
    labels = np.column_stack([y, ~y])[:200]
    default, weighted = (
        predict_positive(create_model(class_weight=w, order=[1, 0]).fit(X[:200], labels), X_TEST)
        for w in (None, [{1: 3}, {0: 2}])
    )
    np.testing.assert_allclose(weighted / (1 - weighted), default / (1 - default) * [3, 0.5])


def test_an_explanation_names_the_deciding_features_and_the_heaviest_rows(model):
    queries = X_TEST[:20]
    explanations = explain_predictions(model, queries, n_neighbors=3, n_features=2)
    features = pd.concat(explanation.features for explanation in explanations)
    assert features["feature"].isin(["amount", "plan", "city"]).mean() > 0.85
    first, (rows, weights) = explanations[0], model.neighbor_weights(queries[:1])
    assert first.probabilities.to_dict() == {
        model.predict(queries)[0]: model.predict_proba(queries)[0].max()
    }
    assert first.rows["row"].tolist() == rows[0, np.argsort(-weights[0, 0])[:3]].tolist()
    assert (first.rows["vote"] == (Y_TRAIN[first.rows["row"]] == first.rows["label"])).all()
    assert first.features["value"].tolist() == queries.iloc[0][first.features["feature"]].tolist()
    assert "effect" in str(first)


def test_an_explanation_of_text_names_the_deciding_term():
    counts = sparse.random_array((400, 60), density=0.08, format="csr", rng=0).ceil()
    labels = pd.DataFrame(counts[:, [7, 21]].toarray() > 0, columns=["a", "b"])
    query = counts[[np.flatnonzero(labels["b"] & ~labels["a"])[0]]]
    pipeline = make_pipeline(Binarizer(), create_model(order=[1, 0])).fit(counts, labels)
    (explanation,) = sk_hh.explain(pipeline, query)
    assert explanation.features.iloc[0][["label", "feature"]].tolist() == ["b", 21]
    assert explanation.rows["vote"].all()
