"""The fast fitness, the local search and the operators, against reference computations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_multilabel_classification
from sklearn.multioutput import ClassifierChain
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler, minmax_scale

from benchmarks.sk_hh.knn_paper import compute_reference_errors
from sk_hh import CoevolutionaryChainKNN
from sk_hh.knn.search import fitness
from sk_hh.knn.search.condensing import CondensingSearch
from sk_hh.knn.search.evolution import MaskPopulation, compute_row_prices, create_offspring
from sk_hh.knn.search.fitness import MaskObjective, VoteLoss
from sk_hh.knn.settings import EvolutionSettings
from sk_hh.knn.trainer import ChainTrainer


def make_continuous_data(n_rows, n_labels, seed=0):
    """Continuous features, so that no two distances tie."""
    X, Y = make_multilabel_classification(
        n_rows, 6, n_classes=n_labels, n_labels=n_labels // 2, random_state=seed
    )
    return X + np.random.default_rng(seed).random(X.shape), Y


@pytest.mark.parametrize(("n_labels", "label"), [(4, 0), (4, 2), (4, 3), (70, 62), (70, 65)])
def test_fast_fitness_equals_refitting_the_chain(n_labels, label):
    X, Y = make_continuous_data(120, n_labels)
    rng = np.random.default_rng(0)
    model = CoevolutionaryChainKNN.paper()
    trainer = ChainTrainer(model, X, Y, rng)
    chain, neighbors = trainer.full.chain, trainer.full.neighbors
    search = CondensingSearch(model, trainer.settings, chain, neighbors, Y == 1, 1.0)
    collaborators = rng.random((n_labels, len(X))) < 0.5
    objective = search.create_objectives(collaborators[:, None].copy())(label)

    masks = rng.random((2, len(X))) < 0.5
    for mask, fast in zip(masks, objective.evaluate(masks), strict=True):
        collaborators[label] = mask
        errors = compute_reference_errors(minmax_scale(X), Y, collaborators)
        assert fast == pytest.approx(0.5 * errors[:, label].mean() + 0.5 * errors.mean())


def test_paper_predicts_as_knn_on_each_labels_rows_and_the_earlier_labels():
    X, Y = make_continuous_data(200, 4)
    model = CoevolutionaryChainKNN.paper(n_evaluations=160, random_state=0).fit(X[:120], Y[:120])
    X_scaled = MinMaxScaler().fit(X[:120]).transform(X)
    predicted = np.empty((80, 0))
    for label, kept in enumerate(model.support_):
        rows = np.hstack([X_scaled, Y[:, :label]])[:120][kept]
        knn = KNeighborsClassifier(7).fit(rows, Y[:120][kept, label])
        predicted = np.column_stack(
            [predicted, knn.predict(np.hstack([X_scaled[120:], predicted]))]
        )
    np.testing.assert_array_equal(model.predict(X[120:]), predicted)


def test_with_every_row_it_is_scikit_learns_chain_in_any_order():
    X, Y = make_continuous_data(200, 4)
    X, order = MinMaxScaler().fit(X[:120]).transform(X), [2, 0, 3, 1]
    model = CoevolutionaryChainKNN.paper(n_evaluations=0, order=order).fit(X[:120], Y[:120])
    expected = ClassifierChain(KNeighborsClassifier(7), order=order).fit(X[:120], Y[:120])
    predict_positive = np.array(model.predict_proba(X[120:]))[:, :, 1].T
    np.testing.assert_allclose(predict_positive, expected.predict_proba(X[120:]))


def test_a_row_never_votes_for_itself():
    """If it did, k = 1 would be right about every kept row."""
    rng = np.random.default_rng(0)
    X, Y = rng.random((600, 3)), rng.integers(2, size=(600, 2))
    for metric in ("euclidean", "forest", "blend"):
        model = CoevolutionaryChainKNN.paper(n_neighbors=1, metric=metric, n_trees=30)
        model.set_params(n_evaluations=4, random_state=0).fit(X, Y)
        assert model.fitness_history_ == pytest.approx(0.5, abs=0.08)


def test_the_published_budget_is_25_generations_that_improve():
    model = CoevolutionaryChainKNN.paper(random_state=0).fit(*make_continuous_data(60, 3))
    assert model.fitness_history_.shape == (25, 3)
    assert (model.fitness_history_[-1] < model.fitness_history_[0]).all()


@pytest.mark.parametrize(("size", "budget"), [(80, 2000), (8, 21), (8, 8), (8, 3), (1, 2)])
def test_the_budget_is_spent_exactly(size, budget):
    evolution = EvolutionSettings(size, budget, 0.1, False)
    assert evolution.size + sum(evolution.get_offspring_counts()) == budget


def test_uniform_crossover_gives_complementary_children():
    ranked = np.array([[True] * 2000, [False] * 2000])
    children = create_offspring(ranked, 2000, 0.0, np.random.default_rng(0))
    pairs = children[:1000].astype(int) + children[1000:]
    assert (pairs == pairs[:, :1]).all()
    assert children[:1000][pairs[:, 0] == 1].mean(axis=1) == pytest.approx(0.5, abs=0.05)
    assert children.mean() == pytest.approx(0.75, abs=0.03)  # the better wins 3 tournaments in 4


def test_mutation_flips_bits_at_its_rate():
    children = create_offspring(np.zeros((3, 5000), bool), 7, 0.1, np.random.default_rng(0))
    assert children.shape == (7, 5000)
    assert children.mean() == pytest.approx(0.1, abs=0.01)


def create_random_objective(rng, n_rows, depth, k, n_labels, max_rows):
    neighbors = np.array(
        [rng.permutation(np.delete(np.arange(n_rows), row))[:depth] for row in range(n_rows)],
        np.int32,
    )
    neighbors[np.arange(depth) >= rng.integers(depth + 3, size=(n_rows, 1))] = -1
    return MaskObjective(
        neighbors,
        weights=rng.uniform(0.01, 1, neighbors.shape),
        labels=rng.integers(2, size=(n_rows, n_labels)).astype(float),
        targets=rng.random((n_rows, n_labels)),
        priors=rng.random(n_labels),
        downstream_costs=rng.random((n_rows, 2)),
        prices=compute_row_prices(n_rows, max_rows, 0.03),
        loss=VoteLoss(
            k, threshold=0.4, brier=1.0, zero_one=0.3, missing_neighbor_cost=0.02, margin=0.35
        ),
        sample_weight=rng.uniform(0.5, 2, n_rows),
        row_costs=rng.normal(0, 0.05, n_rows),
    )


def test_votes_are_clipped_to_the_margin():
    others = np.array([np.delete(np.arange(5), row) for row in range(5)], np.int32)
    labels = np.array([[1.0], [1], [1], [1], [0]])
    costless = np.zeros(1), np.zeros((5, 2)), np.zeros(5)
    rule = VoteLoss(4, brier=1.0, margin=0.2)
    objective = MaskObjective(
        others, np.ones((5, 4)), labels, labels, *costless, rule, np.ones(5), np.zeros(5)
    )
    # Four rows get 3 votes of 4, and are right. The fifth is wrong by 0.7 - 0.3.
    assert objective.evaluate(np.ones((1, 5), bool)) == pytest.approx(0.4**2 / 5)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 8), st.integers(1, 3))
def test_local_search_equals_full_evaluation_of_every_flip(seed, depth, k, n_labels):
    rng = np.random.default_rng(seed)
    objective = create_random_objective(rng, 20, depth, k, n_labels, max_rows=rng.choice([12, 20]))
    start = rng.permutation(20) < rng.integers(12)
    fast, reference = start.copy(), start.copy()
    objective.improve(fast[None], np.arange(18), np.random.default_rng(seed))
    for bit in np.tile(np.random.default_rng(seed).permutation(18), fitness.MAX_SWEEPS):
        both = np.array([reference, reference ^ (np.arange(20) == bit)])
        reference = both[objective.evaluate(both).argmin()]
    np.testing.assert_array_equal(fast, reference)


@pytest.mark.parametrize("local_search", [False, True])
def test_a_population_keeps_required_rows_its_limit_and_its_best(local_search):
    rng = np.random.default_rng(0)
    objective, required = create_random_objective(rng, 40, 20, 3, 1, max_rows=12), np.arange(40) < 3
    population, best = (
        MaskPopulation(EvolutionSettings(5, 30, 0.2, local_search), required, 12, rng),
        [],
    )
    for n_children in population.evolution.get_offspring_counts():
        population.evolve(objective, n_children)
        best.append(population.fitness[0])
        assert population.masks[:, :3].all()
        assert population.masks.sum(axis=1).max() <= 12
    assert best == sorted(best, reverse=True)
