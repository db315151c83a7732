"""The selector's methods, called through a Pipeline or a fitted search."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sk_hh.knn.estimator import CoevolutionaryChainKNN
from sk_hh.knn.explanation import explain_predictions
from sk_hh.selection.selector import HeuristicSelector


class NotASelectorError(TypeError, ValueError):
    """A model, or a model file, does not end in a `HeuristicSelector`."""


def recommend(model: Any, X: Any) -> np.ndarray:
    """Call `HeuristicSelector.recommend` through a Pipeline or a search.

    Parameters
    ----------
    model : estimator
        A fitted selector, or a Pipeline or search that ends in one.
    X : array-like
        The input of the model's first step.
    """
    selector, X = _transform_query(model, X)
    return selector.recommend(X)


def schedule(model: Any, X: Any, budget: Any = None) -> list[list[tuple[Any, float]]]:
    """Call `HeuristicSelector.schedule` through a Pipeline or a search.

    Parameters
    ----------
    model, X
        As for `recommend`.
    budget : float or array-like of shape (n_instances,), default=None
        The time to allocate. None is the cutoff.
    """
    selector, X = _transform_query(model, X)
    return selector.schedule(X, budget)


def parallel_schedule(
    model: Any, X: Any, n_cores: int, budget: Any = None
) -> list[list[list[tuple[Any, float]]]]:
    """Call `HeuristicSelector.parallel_schedule` through a Pipeline or a search.

    Parameters
    ----------
    model, X, budget
        As for `schedule`.
    n_cores : int
        How many heuristics may run at once.
    """
    selector, X = _transform_query(model, X)
    return selector.parallel_schedule(X, n_cores, budget)


def explain(model: Any, X: Any, n_neighbors: int = 5) -> list[Any]:
    """Explain each prediction of a selector or of a kNN chain, also through a Pipeline or a search.

    Parameters
    ----------
    model, X
        As for `recommend`, but the model may also be or end in a `CoevolutionaryChainKNN`.
    n_neighbors : int, default=5
        The maximum number of training rows in each table, or for each label of a chain.

    Returns
    -------
    list
        For a selector, the tables of `HeuristicSelector.explain`. For a chain, a named tuple for
        each query: the ``probabilities`` of the predicted labels, the ``features`` with the
        largest effects on them, and the training ``rows`` with the largest weights in their votes.
    """
    transformers, estimator = unwrap_model(model)
    if isinstance(estimator, CoevolutionaryChainKNN):
        return explain_predictions(estimator, _apply_transformers(transformers, X), n_neighbors)
    selector, X = _transform_query(model, X)
    return selector.explain(X, n_neighbors)


def unwrap_model(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers that a query passes through, and the final estimator."""
    if isinstance(model, Pipeline):
        steps = [unwrap_model(step) for _, step in model.steps if step not in (None, "passthrough")]
        *transformers, final = (each for inner, last in steps for each in (*inner, last))
        # Samplers act only during fitting.
        return [each for each in transformers if not hasattr(each, "fit_resample")], final
    if hasattr(model, "refit"):
        check_is_fitted(model)
        if not model.refit:
            raise ValueError(f"{type(model).__name__} keeps no model when refit=False")
        return unwrap_model(model.best_estimator_)
    return [], model


def unwrap_selector(model: Any) -> tuple[list[Any], HeuristicSelector]:
    """Apply `unwrap_model` to a model that must end in a fitted selector."""
    transformers, selector = unwrap_model(model)
    if not isinstance(selector, HeuristicSelector):
        type_name = type(selector).__name__
        raise NotASelectorError(f"the model ends in a {type_name}, not a HeuristicSelector")
    check_is_fitted(selector)
    return transformers, selector


def _transform_query(model: Any, X: Any) -> tuple[HeuristicSelector, Any]:
    transformers, selector = unwrap_selector(model)
    return selector, _apply_transformers(transformers, X)


def _apply_transformers(transformers: list[Any], X: Any) -> Any:
    for transformer in transformers:
        X = transformer.transform(X)
    return X
