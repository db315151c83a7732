"""The model is independent of the containers of X and y, and of scikit-learn's configuration."""

import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_multilabel_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sk_hh import (
    CoevolutionaryChainKNN,
    InstanceSelectionClassifier,
    InstanceSelector,
    TradeOffSearch,
    plot_kept_rows,
)
from sk_hh.knn.metric.euclidean import fit_euclidean
from sk_hh.knn.serialization import from_arrays, to_arrays
from tests.sk_hh.knn_helpers import METRICS, create_model, predict_positive

X, Y = make_multilabel_classification(150, 8, n_classes=5, random_state=0)
FEATURES, LABELS = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y, columns=list("edcba"))
STRING_LABELS = LABELS.map({0: "no", 1: "yes"}.get)
TIED_FEATURES = np.random.default_rng(0).integers(4, size=(150, 5)).astype(float)


@METRICS
def test_the_layout_of_x_and_y_does_not_change_the_model(metric):
    expected = predict_positive(create_model(metric=metric).fit(X, Y), X)
    for features, labels in [
        (FEATURES, LABELS),
        (np.asfortranarray(X), np.asfortranarray(Y)),
        (pl.from_pandas(FEATURES), pl.from_pandas(STRING_LABELS)),
    ]:
        model = create_model(metric=metric).fit(features, labels)
        np.testing.assert_array_equal(predict_positive(model, features), expected)


@pytest.mark.parametrize(
    "model",
    [
        create_model(metric="euclidean"),
        CoevolutionaryChainKNN.paper(n_evaluations=80, random_state=0),
    ],
)
def test_ties_are_independent_of_column_order(model):
    expected = predict_positive(model.fit(TIED_FEATURES, Y), TIED_FEATURES)
    for features in (TIED_FEATURES[:, ::-1], sparse.csr_array(TIED_FEATURES[:, [2, 0, 4, 1, 3]])):
        np.testing.assert_allclose(
            predict_positive(model.fit(features, Y), features), expected, atol=1e-7
        )


def test_distance_ties_are_broken_by_row_index():
    metric, neighbors = fit_euclidean(TIED_FEATURES, 6)
    exact = ((TIED_FEATURES[:, None] - TIED_FEATURES) ** 2).sum(
        axis=2
    )  # whole numbers, as the ranges are equal
    np.testing.assert_array_equal(
        metric.find_candidates(TIED_FEATURES).rows, exact.argsort(stable=True)[:, :6]
    )
    np.fill_diagonal(exact, np.inf)
    np.testing.assert_array_equal(neighbors.rows, exact.argsort(stable=True)[:, :6])


def test_selected_rows_are_independent_of_column_order():
    one, two = (
        InstanceSelector(random_state=0).fit(x / 3, Y)
        for x in (TIED_FEATURES, TIED_FEATURES[:, ::-1])
    )
    np.testing.assert_array_equal(one.sample_indices_, two.sample_indices_)


@pytest.mark.parametrize(
    "model", [create_model(), InstanceSelectionClassifier(create_model(), random_state=0)]
)
@pytest.mark.parametrize(
    "labels",
    [
        *(LABELS.astype(dtype) for dtype in ("Int64", "boolean", "category")),
        *(STRING_LABELS, STRING_LABELS.astype("category"), pl.from_pandas(STRING_LABELS)),
    ],
)
def test_score_takes_every_frame_that_fit_takes(model, labels):
    weights = np.arange(150)
    is_correct = (model.fit(X, Y).predict(X) == Y).all(axis=1)
    score = model.fit(X, labels).score(X, labels, weights)
    assert score == pytest.approx(np.average(is_correct, weights=weights))


def test_score_matches_columns_by_name_and_refuses_other_labels():
    model = create_model().fit(X, LABELS)
    assert model.score(X, LABELS[list("abcde")]) == model.score(X, Y)
    for labels, message in [
        (LABELS.add_prefix("y"), "was fitted on"),
        (Y[:, :3], "3 columns"),
        (STRING_LABELS, "values such as"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.score(X, labels)


@pytest.mark.parametrize(
    "labels",
    [
        pl.from_pandas(LABELS).cast({"a": pl.Boolean, "b": pl.UInt8, "c": pl.Float32}),
        pl.from_pandas(STRING_LABELS).cast({"a": pl.Categorical, "b": pl.Enum(["no", "yes"])}),
        pa.Table.from_pandas(LABELS.astype({"a": bool})),
    ],
)
def test_polars_and_arrow_predictions_keep_their_schema(labels):
    features = pl.from_pandas(FEATURES)
    model = create_model().fit(features, labels)
    for item in (model, from_arrays(to_arrays(model))):
        predicted = item.predict(features)
        assert (type(predicted), predicted.schema) == (type(labels), labels.schema)
    assert model.score(features, labels) == create_model().fit(X, Y).score(X, Y)


@pytest.mark.filterwarnings("error")
def test_polars_frames_keep_their_names_through_selection():
    features, labels = pl.from_pandas(FEATURES), pl.from_pandas(LABELS)
    selector = InstanceSelector(random_state=0)
    for given in ((features, labels), (features, labels["a"])):
        for kept, full in zip(selector.fit_resample(*given), given, strict=True):
            assert kept.equals(full[selector.sample_indices_])
    model = InstanceSelectionClassifier(random_state=0).fit(features, labels)
    assert list(model.feature_names_in_) == features.columns
    assert model.predict(features).shape == Y.shape
    search = TradeOffSearch(create_model(), shares=[0.5], random_state=0).fit(features, labels)
    assert search.estimators_[0].predict(features).columns == labels.columns


def test_a_missing_label_in_a_polars_frame_is_named():
    with pytest.raises(ValueError, match="row 1, column 'b'"):
        create_model().fit(X, pl.DataFrame({"a": Y[:, 0], "b": [1, None] * 75}))


@pytest.mark.parametrize("model", [create_model(), InstanceSelectionClassifier(random_state=0)])
@pytest.mark.parametrize(
    "setting", [{"enable_metadata_routing": True}, {"transform_output": "pandas"}]
)
def test_a_search_over_a_pipeline_under_scikit_learns_settings(model, setting):
    search = GridSearchCV(make_pipeline(StandardScaler(), model), {}, cv=2, error_score="raise")
    expected = search.fit(FEATURES, LABELS).best_score_
    with config_context(**setting):
        assert search.fit(FEATURES, LABELS).best_score_ == expected


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_the_plot_of_kept_rows_under_output_as_frames(output):
    with config_context(transform_output=output):
        ax = plot_kept_rows(create_model().fit(FEATURES, LABELS), FEATURES, LABELS)
    assert sum(len(points.get_offsets()) for points in ax.collections) == 150
    plt.close("all")


@METRICS
def test_empty_columns_change_nothing_and_use_no_memory(metric):
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices * 2**20, narrow.indptr), (150, 2**23))
    expected = predict_positive(create_model(metric=metric).fit(narrow, Y), narrow)
    tracemalloc.start()
    model = create_model(metric=metric).fit(wide, Y)
    actual, peak = predict_positive(model, wide), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(actual, expected)
    assert peak < 2**23 * 8  # one row of floats
    assert sum(array.nbytes for array in to_arrays(model).values()) < 2**20
