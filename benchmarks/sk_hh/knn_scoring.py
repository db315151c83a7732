"""`scoring=` beside peers with tuned thresholds, and an ablation of its genes."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.common import print_table
from benchmarks.sk_hh import knn_peers
from benchmarks.sk_hh.knn_data import (
    SETS,
    TEST_ROWS,
    average_splits,
    iter_splits,
    load_split,
    with_geometric_mean,
)
from sk_hh import CoevolutionaryChainKNN
from sk_hh.knn.parameters import create_rng
from sk_hh.knn.search import thresholds
from sk_hh.knn.search.scores import SCORINGS, IncrementalScore
from sk_hh.knn.settings import ChainSettings
from sk_hh.knn.trainer import ChainTrainer

THRESHOLDS = np.r_[0.01, np.arange(0.02, 0.99, 0.02)]
FIXED_GENE = thresholds.GeneSpec(1, 0, 0, 0)  # its bounds fix it at 0
# Each ablation's parameters, and the genes that it fixes.
VARIANTS: dict[str, tuple[dict[str, Any], list[str]]] = {
    "scoring": ({}, []),
    "no per-label thresholds": ({}, ["per_label"]),
    "one threshold": (
        {"chain_weight": 0},
        ["per_label", "relative_power", "slope", "log_decay_factor"],
    ),
    "no label penalty": ({"chain_weight": 0}, []),
    "no label penalty, no search": ({"chain_weight": 0, "n_evaluations": 0}, []),
}


def compute_score(scoring: str, Y: np.ndarray, predicted: np.ndarray) -> float:
    scorer = IncrementalScore(scoring, Y, np.ones(len(Y)))
    return scorer.compute_score(scorer.count(predicted, np.arange(len(Y))))


def iter_peer_predictions(
    name: str, seed: int, method: str
) -> Iterator[tuple[str, str, np.ndarray]]:
    """For each score, the predictions under one tuned threshold, and under one for each label."""
    _, _, Y, Y_test = load_split(name, seed)
    tuning = probabilities = knn_peers.get_probabilities(name, seed, method)
    # Where folds would take many minutes, the peer may tune its one threshold on the test rows.
    slow = (
        "logistic" not in method if name in TEST_ROWS else (name, method) == ("cal500", "LightGBM")
    )
    if slow:
        Y = Y_test
    else:
        tuning = knn_peers.get_probabilities(name, seed, method, folds=True)
        f1 = [
            ((tuning > t) & (Y > 0)).sum(0) / ((tuning > t).sum(0) + Y.sum(0) + 1e-9)
            for t in THRESHOLDS
        ]
        per_label = np.where(np.max(f1, axis=0) > 0, THRESHOLDS[np.argmax(f1, axis=0)], 0.5)
        yield "f1_macro", f"{method}, a threshold a label", probabilities > per_label
    for scoring in SCORINGS:
        best = THRESHOLDS[np.argmax([compute_score(scoring, Y, tuning > t) for t in THRESHOLDS])]
        yield scoring, method, probabilities > best
    if method == "balanced logistic":
        yield "f1_macro", "balanced logistic at 0.5", probabilities > 0.5


def iter_chain_scores(name: str, seed: int, ablate: bool) -> Iterator[tuple[str, str, float]]:
    """The score of each variant. The trees and the regression are fitted once for all."""
    X, X_test, Y, Y_test = load_split(name, seed)
    model, rng = CoevolutionaryChainKNN(), create_rng(seed)
    trainer = ChainTrainer(model, X, Y, rng)
    model._begin_fit(trainer)
    trainer.evolve_masks(model._run_generations)
    state, full = rng.bit_generator.state, trainer.full
    for scoring in SCORINGS:
        methods = list(VARIANTS)[: 3 if ablate else 1] + list(VARIANTS)[3:] * (
            scoring == "accuracy"
        )
        for method in methods:
            settings, fixed_genes = VARIANTS[method]
            model.set_params(**{"chain_weight": None, "n_evaluations": None, **settings})
            model.scoring, rng.bit_generator.state, trainer.full = scoring, state, full
            if model.chain_weight == 0:
                trainer.full = full._replace(chain=full.chain._replace(label_penalty=0.0))
            label_gene = FIXED_GENE if "per_label" in fixed_genes else thresholds.LABEL_SHIFT
            with (
                mock.patch.dict(thresholds.SHARED_GENES, dict.fromkeys(fixed_genes, FIXED_GENE)),
                mock.patch.object(thresholds, "LABEL_SHIFT", label_gene),
            ):
                model.model_ = trainer.build_model(
                    ChainSettings.from_estimator(model), model._run_generations
                )
            yield scoring, method, model.score(X_test, Y_test)


def main(sets: str = SETS, splits: int = 3, ablate: bool = False) -> None:
    """--ablate adds the search with some genes fixed. The peers' folds take 4 minutes at first."""
    rows = []
    for name, seed in iter_splits(sets, splits):
        Y_test = load_split(name, seed)[3]
        for scoring, method, score in iter_chain_scores(name, seed, ablate):
            rows.append({"set": name, "method": method, scoring: score})
        for peer in knn_peers.create_peers(name):
            for scoring, method, predicted in iter_peer_predictions(name, seed, peer):
                score = compute_score(scoring, Y_test, predicted)
                rows.append({"set": name, "method": method, scoring: score})

    for scoring in SCORINGS:
        table = average_splits(rows, scoring)
        table = table.loc[:, table.max() > 0]  # no method predicts all labels of any cal500 row
        ours = table.index.isin(VARIANTS)
        print_table(scoring, table)
        print_table("Over the best peer's", with_geometric_mean(table[ours] / table[~ours].max()))
        for base in table.index.intersection(
            ["balanced logistic at 0.5", "no label penalty, no search"]
        ):
            print_table(f"Over: {base}", with_geometric_mean(table[ours] / table.loc[base]))
