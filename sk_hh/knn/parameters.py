"""Parameter validation. A parameter name has the same range in every sk_hh estimator."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer_names
from sklearn.utils import check_random_state, check_scalar

from sk_hh.knn.labels import LabelEncoding

SCORER_NAMES = get_scorer_names()
CHOICES = {
    "metric": ("blend", "forest", "euclidean"),
    "weights": ("distance", "uniform"),
    "loss": ("brier", "zero_one"),
    "local_search": (True, False),
    "maximize": (True, False),
    "form": ("multilabel", "multiclass"),
    "choice": ("best", "random"),
}
POSITIVE_INTEGER = (Integral, 1, None, "left")
FRACTION = (Real, 0, 1, "both")
POSITIVE_FRACTION = (Real, 0, 1, "right")
NON_NEGATIVE = (Real, 0, np.inf, "left")
RANGES = {
    "n_neighbors": POSITIVE_INTEGER,
    "n_candidates": POSITIVE_INTEGER,
    "n_trees": POSITIVE_INTEGER,
    "n_voters": POSITIVE_INTEGER,
    "population_size": POSITIVE_INTEGER,
    "n_evaluations": (Integral, 0, None, "left"),
    "alpha": FRACTION,
    "mutation_rate": FRACTION,
    "rare_share": FRACTION,
    "smoothing": FRACTION,
    "threshold": FRACTION,
    "max_share": POSITIVE_FRACTION,
    "validation_fraction": (Real, 0, 1, "neither"),
    "chain_weight": NON_NEGATIVE,
    "row_price": NON_NEGATIVE,
    "positive_weight": (Real, 0, np.inf, "neither"),
    "cutoff": (Real, 0, np.inf, "neither"),
    "tolerance": (Real, 1, np.inf, "left"),
    "max_slots": POSITIVE_INTEGER,
    "max_presolvers": (Integral, 0, None, "left"),
}


def check_parameters(estimator: BaseEstimator) -> None:
    """Raise an error that names the first parameter that is out of range."""
    defaults = type(estimator)().get_params(deep=False)
    for name, value in estimator.get_params(deep=False).items():
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {CHOICES[name]}, not {value!r}.")
        if name == "scoring" and not (value is None or callable(value) or value in SCORER_NAMES):
            raise ValueError(
                f"scoring must be a scorer or one of sklearn.metrics.get_scorer_names(), "
                f"not {value!r}."
            )
        if name in RANGES and not (value is None and defaults[name] is None):
            number_type, low, high, boundaries = RANGES[name]
            check_scalar(
                value, name, number_type, min_val=low, max_val=high, include_boundaries=boundaries
            )
            if np.isnan(value):
                raise ValueError(f"{name} must be a number, not NaN.")


def check_target_parameters(model: Any, encoding: LabelEncoding) -> None:
    """Raise an error if a parameter of the chain has no meaning for this type of y."""
    if model.scoring == "f1_samples" and not encoding.multilabel:
        raise ValueError("scoring='f1_samples' needs a multilabel y, with a column for each label.")
    for name, default in {"threshold": 0.5, "positive_weight": 1}.items():
        if encoding.is_multiclass and getattr(model, name) != default:
            raise ValueError(
                f"{name}={getattr(model, name)!r} needs a binary or multilabel y, but y has "
                f"{len(encoding.classes)} classes. Use class_weight to favour a class."
            )


def compute_label_weights(model: Any, encoding: LabelEncoding, priors: np.ndarray) -> np.ndarray:
    """Each label's weights for 0 and 1, from `class_weight` and `positive_weight`."""
    class_weight, classes = model.class_weight, encoding.classes.tolist()
    weights = np.ones((len(priors), 2))
    if isinstance(class_weight, str) and class_weight == "balanced":
        frequencies = np.column_stack([1 - priors, priors])
        weights = np.where(frequencies.all(axis=1)[:, None], 1 / frequencies.clip(min=1e-12), 1)
    elif class_weight is not None:
        n_outputs = len(priors) if encoding.multilabel else 1
        mappings = [class_weight] * n_outputs if isinstance(class_weight, dict) else class_weight
        if not (isinstance(mappings, list) and [type(m) for m in mappings] == [dict] * n_outputs):
            raise ValueError(
                f"class_weight must be 'balanced', a dict, or a list of {n_outputs} dicts, "
                f"not {class_weight!r}."
            )
        for mapping in mappings:
            if mapping.keys() - classes and classes - mapping.keys():
                raise ValueError(f"class_weight has the keys {list(mapping)}, but y has {classes}.")
        table = np.array([[m.get(value, 1) for value in classes] for m in mappings], np.float64)
        if not (np.isfinite(table).all() and table.min() >= 0 and table.any(axis=1).all()):
            raise ValueError(f"class_weight must be finite, >= 0 and not all 0: {class_weight!r}.")
        weights[:] = table.T if encoding.is_multiclass else table
    return weights * [1, model.positive_weight]


def instantiate_defaults(
    estimator: BaseEstimator, parameters: dict[str, Any], name: str, default: BaseEstimator
) -> dict[str, Any]:
    """`parameters` with `default` for `name`, if that is None and has nested parameters to set."""
    is_nested = any(key.startswith(f"{name}__") for key in parameters)
    is_none = parameters.get(name, getattr(estimator, name)) is None
    return parameters | {name: default} if is_nested and is_none else parameters


def create_rng(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def resolve_order(order: Any, n_labels: int, rng: np.random.Generator) -> np.ndarray:
    if order is None:
        return np.arange(n_labels)
    if isinstance(order, str) and order == "random":
        return rng.permutation(n_labels)
    if np.ndim(order) != 1 or not np.array_equal(np.sort(order), np.arange(n_labels)):
        raise ValueError(
            f"order must be None, 'random', or a permutation of 0 to {n_labels - 1}, not {order!r}."
        )
    return np.array(order, np.intp)
