"""Explanations of the chain's predictions: the features that mattered, and the rows that voted."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_scalar

from sk_hh.knn.categories import get_columns
from sk_hh.knn.data import Matrix, iter_batches
from sk_hh.knn.estimator import CoevolutionaryChainKNN

BATCH_CELLS = 2**22  # perturbed queries * features


class PredictionExplanation(NamedTuple):
    """Why the chain predicts some labels, or a class, for one query.

    Attributes
    ----------
    probabilities : Series
        Of the predicted class or labels; if no label is predicted, of the most probable one.
    features : DataFrame
        For each of those, the features with the largest effects: ``label``, ``feature``, ``value``
        and ``effect``. The effect is the mean fall in the probability when the feature is
        replaced by typical training values, or when a term is removed from a text.
    rows : DataFrame
        For each of those, the training rows with the largest weights in the vote: ``label``,
        ``row`` (its index in the training X), ``weight`` and ``vote`` (1 for, 0 against).
    """

    probabilities: pd.Series
    features: pd.DataFrame
    rows: pd.DataFrame

    def __str__(self) -> str:
        tables = self.probabilities.reset_index(), self.features, self.rows
        return "\n\n".join(t.to_string(index=False, float_format="{:.3g}".format) for t in tables)


def explain_predictions(
    model: CoevolutionaryChainKNN, X: Any, n_neighbors: int = 5, n_features: int = 5
) -> list[PredictionExplanation]:
    """Explain each query, with at most `n_neighbors` rows and `n_features` features a label."""
    check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1)
    check_scalar(n_features, "n_features", Integral, min_val=1)
    codes = model._validate_queries(X)
    fitted, encoding = model.model_, model.model_.encoding
    queries = model._encode_queries(codes)
    predicted, probabilities = (
        fitted.predict(queries, model.threshold),
        _predict(model, codes, True),
    )
    votes = fitted.chain.get_row_labels()[:, fitted.order.argsort()]
    names = encoding.columns if encoding.multilabel else encoding.classes
    label_names = pd.Index(
        names.tolist() or range(predicted.shape[1]), name="label", tupleize_cols=False
    )
    if is_binary := len(label_names) > predicted.shape[1]:
        predicted, votes = np.hstack([~predicted, predicted]), np.hstack([1 - votes, votes])
    values = get_columns(X) if model.encoder_ else None

    explanations = []
    for query in range(len(predicted)):
        labels = np.flatnonzero(predicted[query])
        labels = labels if len(labels) else probabilities[[query]].argmax(axis=1)
        columns, numbers, effects = _compute_effects(model, codes[[query]])
        shown = np.array([values[c].iloc[query] for c in columns], object) if values else numbers
        feature_names = (
            model.feature_names_in_[columns] if hasattr(model, "feature_names_in_") else columns
        )
        rows, weights = fitted.compute_neighbor_weights(queries[[query]])
        feature_records, row_records = [], []
        for label, name in zip(labels, label_names[labels], strict=True):
            for i in np.argsort(-abs(effects[:, label]), kind="stable")[:n_features]:
                feature_records.append((name, feature_names[i], shown[i], effects[i, label]))
            label_weights = weights[0, 0 if is_binary else label]
            for i in np.argsort(-label_weights)[
                : min(n_neighbors, np.count_nonzero(label_weights))
            ]:
                row = rows[0, i]
                row_records.append(
                    (name, fitted.sample_indices[row], label_weights[i], votes[row, label])
                )
        explanations.append(
            PredictionExplanation(
                pd.Series(probabilities[query, labels], label_names[labels], name="probability"),
                pd.DataFrame(feature_records, columns=["label", "feature", "value", "effect"]),
                pd.DataFrame(row_records, columns=["label", "row", "weight", "vote"]),
            )
        )
    return explanations


def _predict(model: CoevolutionaryChainKNN, codes: Matrix, match_copies: bool) -> np.ndarray:
    """The probability of each label of multilabel y, or else of each class."""
    fitted = model.model_ if match_copies else model.model_._replace(duplicates=None)
    probabilities = fitted.compute_probabilities(model._encode_queries(codes))
    if fitted.encoding.multilabel:
        return probabilities
    return np.asarray(fitted.encoding.to_probabilities(probabilities))


def _compute_effects(
    model: CoevolutionaryChainKNN, query: Matrix
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that are perturbed, the query's values in them, and their effects."""
    query = sparse.csr_array(query)
    columns, replacements = model.reference_
    if not len(columns):  # text, or a model saved without reference values
        columns = np.unique(query.indices)
        replacements = np.zeros((1, len(columns)))
    values = query[:, columns].toarray()[0]
    n_copies, baseline = len(replacements), _predict(model, query, False)
    effects = np.empty((len(columns), baseline.shape[1]))
    for batch in iter_batches(len(columns), BATCH_CELLS // (n_copies * max(query.nnz, 1))):
        changed, new_values = columns[batch].repeat(n_copies), replacements[:, batch].T.ravel()
        copies = query[np.zeros(len(changed), int)].tocoo()
        is_kept = copies.col != changed[copies.row]
        entries = (
            np.r_[copies.row[is_kept], np.arange(len(changed))],
            np.r_[copies.col[is_kept], changed],
        )
        perturbed = sparse.csr_array(
            (np.r_[copies.data[is_kept], new_values], entries), copies.shape
        )
        perturbed.eliminate_zeros()
        probabilities = _predict(model, perturbed, False)
        effects[batch] = baseline - probabilities.reshape(-1, n_copies, baseline.shape[1]).mean(
            axis=1
        )
    return columns, values, effects
