"""Calibration, `scoring`, small models, weights and saved classifiers."""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.metrics import average_precision_score, f1_score, get_scorer
from sklearn.model_selection import cross_val_score

import sk_hh
from sk_hh.knn.calibration import fit_calibration
from sk_hh.knn.candidates import Candidates
from sk_hh.knn.masked_chain import MaskedChain, pack_labels
from sk_hh.knn.search.prototypes import SELF_COVERAGE, select_prototypes
from sk_hh.knn.search.scores import SCORINGS, IncrementalScore
from sk_hh.knn.search.thresholds import SHARED_GENES, ThresholdCoevolution, VotePredictions
from sk_hh.knn.settings import EvolutionSettings
from sk_hh.knn.shared_chain import SharedChain
from tests.sk_hh.knn_helpers import METRICS, create_model, predict_positive

X, Y = make_multilabel_classification(1500, 20, n_classes=8, length=25, random_state=0)
TRAIN, TEST = (X[:500], Y[:500]), (X[500:], Y[500:])
STORED = Path(__file__).parent / "stored"


def create_random_chain(rng, n_labels, label_penalty):
    labels = rng.random((60, n_labels)) < 0.4
    rows = np.array([rng.permutation(60)[:12] for _ in range(60)], np.int32)
    distances = np.sort(rng.random(rows.shape) * 3)
    rows[:5, 8:], distances[:5, 8:], rows[0], distances[0] = -1, np.inf, -1, np.inf
    soft_labels, row_weights = sparse.csr_array(labels, dtype=np.float32), rng.uniform(0.5, 2, 60)
    thresholds = np.full(n_labels, 0.45)
    chain = SharedChain(
        soft_labels, row_weights, labels.mean(axis=0), thresholds, 12, label_penalty, 1.0
    )
    return chain, Candidates(rows, distances), labels


@pytest.mark.parametrize("label_penalty", [0.0, 0.3, 5.0])
@pytest.mark.parametrize("n_labels", [3, 70])
def test_shared_chain_equals_masked_chain_with_full_masks(n_labels, label_penalty):
    chain, neighbors, labels = create_random_chain(
        np.random.default_rng(0), n_labels, label_penalty
    )
    masks = np.ones((n_labels, 1, 60), bool)
    masked = MaskedChain(
        pack_labels(labels), masks, chain.priors, 0.45, 12, label_penalty, 1.0, chain.row_weights
    )
    np.testing.assert_allclose(
        chain.compute_votes(neighbors), masked.compute_votes(neighbors), atol=1e-8
    )
    weights = np.zeros((2, 60, n_labels, 12))
    chain.compute_votes(neighbors, weights[0])
    masked.compute_votes(neighbors, weights[1])
    np.testing.assert_allclose(*weights, atol=1e-8)


def test_relative_votes_are_divided_by_a_power_of_the_largest():
    chain, neighbors, _ = create_random_chain(np.random.default_rng(0), 5, 0.0)
    reference = chain.compute_votes(neighbors)[1:]
    expected = reference / reference.max(axis=1, keepdims=True) ** 0.7
    np.testing.assert_allclose(
        chain._replace(relative_power=0.7).compute_votes(neighbors)[1:], expected
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("scoring", SCORINGS)
def test_incremental_score_equals_scikit_learns_scorer(scoring):
    rng = np.random.default_rng(1)
    chain, neighbors, labels = create_random_chain(rng, 4, 0.0)
    search = ThresholdCoevolution(
        partial(VotePredictions, chain, neighbors),
        IncrementalScore(scoring, labels, chain.row_weights),
        list(SHARED_GENES),
        **{"threshold": 0.5, "label_penalty": 0.5, "typical_vote": 0.6, "smoothing": 1.0},
        evolution=EvolutionSettings(3, 12, 0, False),
        directions=np.ones(1),
        per_label=True,
        rng=rng,
    )

    class RulePredictor(sk_hh.CoevolutionaryChainKNN):
        classes_ = np.array([0, 1])

        def predict(self, decision):
            return decision.apply_to(chain).compute_votes(neighbors) > decision.thresholds

    for decision, score in search.run():
        reference = get_scorer(scoring)(
            RulePredictor(), decision, labels, sample_weight=chain.row_weights
        )
        assert score == pytest.approx(reference)
    assert scoring == "accuracy" or any(population.values[0] for population in search.per_label)


@pytest.fixture(scope="module")
def default_model():
    return create_model(n_trees=40).fit(*TRAIN)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("scoring", SCORINGS[1:])
def test_scoring_improves_its_score_and_keeps_the_probabilities(default_model, scoring):
    model, scorer = create_model(n_trees=40, scoring=scoring).fit(*TRAIN), get_scorer(scoring)
    assert model.score(*TEST) == pytest.approx(scorer(model, *TEST))
    assert model.score(*TEST) > 1.03 * scorer(default_model, *TEST)
    np.testing.assert_array_equal(
        predict_positive(model, TEST[0]), predict_positive(default_model, TEST[0])
    )


def test_evolved_label_penalty_improves_subset_accuracy():
    """A row has one of a few sets of labels, which thresholds alone mix up."""
    features, classes = make_classification(
        1500, 8, n_informative=5, n_classes=8, class_sep=0.5, random_state=0
    )
    labels = (np.random.default_rng(0).random((8, 12)) < 0.5)[classes]
    linked, unlinked = (
        create_model(scoring="accuracy", chain_weight=weight, order="random")
        .fit(features[:500], labels[:500])
        .score(features[500:], labels[500:])
        for weight in (None, 0)
    )
    assert linked > 1.15 * unlinked


@pytest.mark.parametrize("shares", [[0.93, 0.07], [0.86, 0.08, 0.06]])
def test_macro_f1_scoring_improves_rare_classes(shares):
    features, classes = make_classification(
        2500,
        8,
        n_informative=4,
        n_classes=len(shares),
        weights=shares,
        class_sep=0.6,
        random_state=0,
    )
    names = np.array(["b", "c", "a"])[classes]
    scores = [
        f1_score(
            names[600:],
            model.fit(features[:600], names[:600]).predict(features[600:]),
            average="macro",
        )
        for model in (create_model(scoring="f1_macro", order="random"), create_model())
    ]
    assert scores[0] > 1.02 * scores[1]
    with pytest.raises(ValueError, match="f1_samples"):
        create_model(scoring="f1_samples").fit(features, names)


@METRICS
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scoring", ["f1_macro", "accuracy"])
@pytest.mark.parametrize("n_rows", [1, 3, 40])
def test_constant_labels_and_few_rows_with_all_options(metric, scoring, n_rows):
    labels = np.column_stack([np.zeros(n_rows), np.ones(n_rows), np.arange(n_rows) == 0])
    model = create_model(metric=metric, scoring=scoring, max_share=0.3, n_evaluations=4)
    model.fit(X[:n_rows], labels, sample_weight=1 + np.arange(n_rows))
    assert (model.predict(X[:50])[:, :2] == [0, 1]).all()
    assert np.isfinite(predict_positive(model, X[:50])).all()


def test_calibration_undoes_a_known_distortion():
    rng = np.random.default_rng(0)
    probabilities = rng.beta(0.3, 1.5, (8000, 10))
    y_true, votes = rng.random(probabilities.shape) < probabilities, probabilities**0.5
    fitted = fit_calibration(votes, y_true, np.ones(8000), y_true.mean(axis=0), 8000, rng)
    assert abs(fitted.to_probabilities(votes) - probabilities).mean() < 0.01


@pytest.mark.parametrize("parameters", [{}, {"n_neighbors": 3}, {"max_share": 0.25}])
def test_probabilities_are_calibrated(parameters):
    actual = predict_positive(create_model(n_trees=40, **parameters).fit(*TRAIN), TEST[0]).ravel()
    differences = np.bincount((actual * 5).astype(int), actual - TEST[1].ravel())
    assert abs(differences).sum() / actual.size < 0.03
    assert 0 < actual.min() < actual.max() < 1


def test_lazy_greedy_selection_equals_naive_greedy():
    rng = np.random.default_rng(0)
    votes = rng.random((40, 40)) * (rng.random((40, 40)) < 0.2) * (1 - np.eye(40))
    sample_weight, chosen = rng.uniform(0.5, 2, 40), []
    cover = np.sqrt(votes + SELF_COVERAGE * np.eye(40))
    for _ in range(8):
        chosen += [
            max(range(40), key=lambda row: sample_weight @ cover[:, [*chosen, row]].max(axis=1))
        ]
    assert list(select_prototypes(sparse.csr_array(votes), sample_weight, 8)) == sorted(chosen)


def test_a_small_model_is_small_and_nearly_as_good(tmp_path):
    sizes, precisions = [], []
    for share in (None, 0.25):
        model = create_model(n_trees=None, max_share=share).fit(*TRAIN)
        sk_hh.save(model, tmp_path / "model")
        sizes.append([(tmp_path / "model").stat().st_size, len(pickle.dumps(model))])
        precisions.append(
            average_precision_score(TEST[1], predict_positive(model, TEST[0]), average="micro")
        )
    assert (np.divide(*sizes) > 4).all()
    assert precisions[1] > 0.97 * precisions[0]


@METRICS
def test_a_small_model_reports_its_rows_by_their_index_in_x(metric):
    model = create_model(metric=metric, max_share=0.1).fit(*TRAIN)
    assert model.metric_.n_rows == len(model.sample_indices_) == 50
    np.testing.assert_array_equal(np.flatnonzero(model.support_[3]), model.sample_indices_)
    rows, _ = model.neighbor_weights(X[model.sample_indices_])
    assert set(rows.ravel()) <= {-1, *model.sample_indices_}
    assert (rows[:, :3] == model.sample_indices_[:, None]).any(axis=1).mean() > 0.9


@METRICS
def test_zero_weight_drops_a_row_and_weights_are_scale_invariant(metric):
    weights = np.arange(200) % 3
    model = create_model(metric=metric).fit(X[:200], Y[:200], sample_weight=weights * 1e6)
    kept = np.flatnonzero(weights)
    without = create_model(metric=metric).fit(X[kept], Y[kept], sample_weight=weights[kept])
    np.testing.assert_array_equal(
        predict_positive(model, X[:50]), predict_positive(without, X[:50])
    )
    np.testing.assert_array_equal(model.support_[:, kept], without.support_)
    assert not model.support_[:, weights == 0].any()


@pytest.mark.parametrize("parameters", [{}, {"max_share": 0.3}, {"metric": "euclidean"}])
def test_weights_count_as_frequencies(parameters):
    rng = np.random.default_rng(0)
    features, classes = rng.random((600, 3)), np.arange(600) % 2
    model = create_model(**parameters).fit(features, classes, sample_weight=1 + 3 * classes)
    assert model.predict_proba(rng.random((300, 3)))[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_weights_are_routed():
    weights = 1 + 20 * Y[:200, 0]
    scores = partial(
        cross_val_score, X=X[:200], y=Y[:200, 0], cv=2, params={"sample_weight": weights}
    )
    expected = scores(create_model())
    with config_context(enable_metadata_routing=True):
        model = (
            create_model()
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=False)
        )
        np.testing.assert_array_equal(scores(model), expected)


@pytest.mark.parametrize("weights", [[1, -1] * 10, [1, np.nan] * 10, [0] * 20, [1] * 19])
def test_invalid_weights_raise_an_error(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        create_model().fit(X[:20], Y[:20], sample_weight=weights)


def test_validation_rows_are_subsampled(monkeypatch):
    monkeypatch.setattr("sk_hh.knn.builder.MAX_VALIDATION_ROWS", 200)
    queries, similarities = [], sk_hh.knn.metric.blend.BlendMetric.compute_similarities
    spy = lambda self, codes, *rest: queries.append(len(codes)) or similarities(self, codes, *rest)  # noqa: E731
    monkeypatch.setattr("sk_hh.knn.metric.blend.BlendMetric.compute_similarities", spy)
    model = create_model(n_evaluations=0).fit(*TRAIN)
    assert queries == [200] and model.support_.all()
    assert np.count_nonzero(model.label_error_scores_) == 200


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "parameters",
    [{}, {"scoring": "accuracy", "max_share": 0.5}, {"metric": "euclidean", "scoring": "f1_macro"}],
)
def test_save_and_load_round_trip(parameters, is_sparse, tmp_path):
    features = sparse.csr_array(X[:150] * (X[:150] > 3)) if is_sparse else X[:150]
    model = create_model(**parameters).fit(features, Y[:150], sample_weight=np.arange(150) % 4)
    sk_hh.save(model, tmp_path / "model")
    loaded = sk_hh.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(features), model.predict(features))
    np.testing.assert_array_equal(
        predict_positive(loaded, features), predict_positive(model, features)
    )
    np.testing.assert_array_equal(loaded.support_, model.support_)
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize("name", ["1-classifier", "1-euclidean", "2-classifier", "2-words"])
def test_stored_classifiers_keep_their_predictions(name):
    model = sk_hh.load(STORED / f"format-{name}.npz")
    expected = json.loads((STORED / f"format-{name}.json").read_text())
    queries = np.array(expected["queries"], float)
    np.testing.assert_allclose(
        predict_positive(model, queries), expected["probabilities"], atol=1e-5
    )
    pd.testing.assert_frame_equal(model.predict(queries), pd.DataFrame(expected["labels"]))


@METRICS
def test_a_loaded_model_can_be_saved_again(metric, tmp_path):
    model = first = create_model(metric=metric).fit(*TRAIN)
    for _ in range(2):
        sk_hh.save(model, tmp_path / "model.npz")
        model = sk_hh.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        predict_positive(model, TEST[0]), predict_positive(first, TEST[0])
    )


@pytest.mark.parametrize("loss", ["brier", "zero_one"])
def test_positive_weight_multiplies_the_odds(loss):
    create = partial(create_model, loss=loss, chain_weight=0)
    reference, weighted = (
        predict_positive(create(positive_weight=w).fit(*TRAIN), TEST[0]) for w in (1, 3)
    )
    np.testing.assert_allclose(weighted, 3 * reference / (3 * reference + 1 - reference))
    classes = (create(positive_weight=w).fit(TRAIN[0], TRAIN[1][:, 0]) for w in (1, 3))
    reference, weighted = (model.predict_proba(TEST[0])[:, 1] for model in classes)
    np.testing.assert_allclose(weighted, 3 * reference / (3 * reference + 1 - reference))


@pytest.mark.parametrize("parameters", [{"threshold": 0.3}, {"positive_weight": 2}])
def test_binary_parameters_are_refused_for_multiclass_y(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))}=.* y has 3 classes"):
        create_model(**parameters).fit(X[:60], np.arange(60) % 3)


def test_the_threshold_starts_the_search_for_binary_y():
    models = (create_model(scoring="accuracy", threshold=t, n_evaluations=2) for t in (0.1, 0.9))
    low, high = (model.fit(TRAIN[0], TRAIN[1][:, 0]).predict(TEST[0]).mean() for model in models)
    assert low > high + 0.2


def test_min_samples_leaf_bounds_the_leaves():
    forest = create_model(metric="forest", min_samples_leaf=7).fit(*TRAIN).metric_
    assert np.diff(forest.children[forest.features == -1]).min() >= 7


@pytest.mark.parametrize("share", [1.0, 0.08])
def test_a_prediction_is_independent_of_its_batch(share):
    sparse_features = X * (np.random.default_rng(0).random(X.shape) < share)
    model = create_model().fit(sparse_features[:500], Y[:500])
    queries = sparse.csr_array(sparse_features[500:520])
    alone = np.vstack([predict_positive(model, queries[[row]]) for row in range(20)])
    np.testing.assert_allclose(alone, predict_positive(model, queries), rtol=1e-12)
