"""Standalone instance selection: one mask for all labels, for any nearest-neighbour classifier."""

from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sk_hh.knn.data import take_rows, validate_sample_weight, validate_training_features
from sk_hh.knn.labels import compute_subset_accuracy, encode_target
from sk_hh.knn.metric.euclidean import fit_euclidean
from sk_hh.knn.parameters import check_parameters, create_rng, instantiate_defaults
from sk_hh.knn.search.coevolution import coevolve
from sk_hh.knn.search.evolution import MaskPopulation, compute_row_prices
from sk_hh.knn.search.fitness import MaskObjective, VoteLoss
from sk_hh.knn.settings import EvolutionSettings, compute_candidate_count

MISSING_NEIGHBOR_COST = 0.05  # per voter short of n_neighbors
# Votes are clipped to 0.5 +- MARGIN: a larger majority would spend rows that small clusters need.
MARGIN = 0.2


class InstanceSelector(BaseEstimator):
    """Keep the few rows from which kNN predicts about as well as from all of them.

    The search is that of :class:`CoevolutionaryChainKNN`, with one mask for all labels. Distances
    are Euclidean on X as it is given, as the classifier after it will see them, so scale first.
    Every class, and both values of every label, keep a row.

    Parameters
    ----------
    n_neighbors : int, default=5
        That of the classifier which will use the rows.
    max_share : float, default=0.25
        The largest share of the rows to keep. It gives way if ``n_neighbors``, or a row for each
        label, needs more.
    row_price : float, default=0.0
        A row is worth keeping only if it lowers the loss, summed over all rows, by this much.
    smoothing : float, default=0.55
        How far a row's target moves from its labels towards those of its neighbours.
    population_size, n_evaluations : int, default=2 and 4
        How many masks evolve, and how many are tried in all.
    mutation_rate : float, default=0.1
        The probability that a child's bit flips.
    random_state : int or RandomState, default=None

    Attributes
    ----------
    sample_indices_ : ndarray
        The positions of the kept rows, in order.
    n_features_in_ : int
    feature_names_in_ : ndarray, if X had names

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> X_kept, y_kept = InstanceSelector(random_state=0).fit_resample(X, y)
    >>> len(X_kept) <= len(X) / 4, set(y_kept) == set(y)
    (True, True)
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        max_share: float = 0.25,
        row_price: float = 0.0,
        smoothing: float = 0.55,
        population_size: int = 2,
        n_evaluations: int = 4,
        mutation_rate: float = 0.1,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.max_share = max_share
        self.row_price = row_price
        self.smoothing = smoothing
        self.population_size = population_size
        self.n_evaluations = n_evaluations
        self.mutation_rate = mutation_rate
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the rows, as `sample_indices_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row's loss. A row of weight 0 is never kept.
        """
        check_parameters(self)
        X, _ = validate_training_features(self, X)
        _, labels = encode_target(X, y)
        max_rows = max(int(self.max_share * len(labels)), 2 * self.n_neighbors)
        # Copies are not merged: the next classifier may need several of them to win a vote.
        rows, sample_weight = validate_sample_weight(sample_weight, len(labels))
        X, labels = X[rows], labels[rows]
        n_rows, n_labels = labels.shape
        n_candidates = compute_candidate_count(self.n_neighbors, self.max_share)
        metric, neighbors = fit_euclidean(X, n_candidates, scale=False)
        objective = MaskObjective(
            neighbors.rows,
            weights=np.ones(neighbors.rows.shape),
            labels=labels.astype(np.float64, order="C"),
            targets=neighbors.smooth_labels(labels, metric.decay, sample_weight, self.smoothing),
            priors=labels.mean(axis=0),
            downstream_costs=np.zeros((n_rows, 2)),
            prices=compute_row_prices(n_rows, max_rows, self.row_price),
            loss=VoteLoss(
                int(self.n_neighbors),
                brier=1 / n_labels / (2 * MARGIN) ** 2,  # the largest loss of a row is 1
                # With too few kept candidates, the classifier would use more distant rows.
                missing_neighbor_cost=MISSING_NEIGHBOR_COST / n_labels,
                margin=MARGIN,
            ),
            sample_weight=sample_weight,
            row_costs=np.zeros(n_rows),
        )
        self.sample_indices_ = rows[self._evolve_mask(objective, max_rows)]
        return self

    def fit_resample(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, Any]:
        """The kept rows of X and of y, each in the form that it came in.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row's loss. A row of weight 0 is never kept.
        """
        kept = self.fit(X, y, sample_weight).sample_indices_
        return take_rows(X, kept), take_rows(y, kept)

    def _evolve_mask(self, objective: MaskObjective, max_rows: int) -> np.ndarray:
        n_rows = len(objective.labels)
        if not self.n_evaluations or (max_rows >= n_rows and not self.row_price):
            return np.ones(n_rows, bool)
        rng = create_rng(self.random_state)
        evolution = EvolutionSettings(
            self.population_size, self.n_evaluations, self.mutation_rate, True
        )
        population = MaskPopulation(evolution, np.zeros(n_rows, bool), max_rows, rng)
        *_, (masks, _) = coevolve([population], lambda masks: lambda label: objective)
        mask, required = masks[0, 0], np.zeros(n_rows, bool)
        while (row := _find_required_row(objective, mask)) is not None:
            mask[row] = required[row] = True
            objective.improve(mask[None], np.flatnonzero(~required), rng)
        return mask

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


def _find_required_row(objective: MaskObjective, mask: np.ndarray) -> int | None:
    """A row to add if the mask lacks a label value or has fewer than `n_neighbors` rows."""
    values = np.hstack([objective.labels, 1 - objective.labels])
    missing = values.any(axis=0) & ~values[mask].any(axis=0)
    if missing.any():
        smoothed = np.hstack([objective.targets, 1 - objective.targets])
        return int((values * (1 + smoothed))[:, missing].sum(axis=1).argmax())
    if mask.sum() < min(objective.loss.n_neighbors, len(mask)):
        return int(mask.argmin())
    return None


def _create_selector(estimator: Any) -> InstanceSelector:
    """The default selector, with the `n_neighbors` of `estimator` or of its last step."""
    last_step = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    return InstanceSelector(getattr(last_step, "n_neighbors", None) or 5)


def _get_weight_params(estimator: Any, sample_weight: Any) -> dict[str, Any]:
    """The arguments that pass `sample_weight` to `estimator.fit`; empty if it takes none."""
    if not isinstance(estimator, Pipeline):
        is_supported = hasattr(estimator, "fit") and has_fit_parameter(estimator, "sample_weight")
        return {"sample_weight": sample_weight} if is_supported else {}
    name, last_step = estimator.steps[-1]
    prefix = "" if get_config()["enable_metadata_routing"] else f"{name}__"
    return {prefix + k: v for k, v in _get_weight_params(last_step, sample_weight).items()}


def _estimator_has(method: str) -> Any:
    return lambda self: hasattr(getattr(self, "estimator_", self._get_estimator()), method)


class InstanceSelectionClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """A classifier fitted on selected rows, for scikit-learn's pipelines, which cannot drop rows.

    Parameters
    ----------
    estimator : classifier, default=None
        None is :class:`~sklearn.neighbors.KNeighborsClassifier`.
    selector : object with ``fit_resample``, default=None
        None is an :class:`InstanceSelector` with the ``n_neighbors`` of the estimator or of its
        last step, if it has one.
    random_state : int or RandomState, default=None
        Seeds the selector. None leaves the selector its own seed.

    Attributes
    ----------
    estimator_, selector_ : the fitted clones
    classes_, n_features_in_, feature_names_in_ : those of ``estimator_``

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = InstanceSelectionClassifier(random_state=0).fit(X, y)
    >>> model.estimator_.n_samples_fit_ < 40, model.score(X, y) > 0.9
    (True, True)
    """

    def __init__(
        self,
        estimator: Any = None,
        selector: Any = None,
        *,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.selector = selector
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select rows, and fit the estimator on them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row's loss. A row of weight 0 is never kept. The weights of the
            kept rows also go to the estimator, if its `fit` takes them.
        """
        estimator = clone(self._get_estimator())
        self.selector_ = (
            _create_selector(estimator) if self.selector is None else clone(self.selector)
        )
        if self.random_state is not None and "random_state" in self.selector_.get_params():
            self.selector_.set_params(random_state=self.random_state)
        if sample_weight is None:
            self.estimator_ = estimator.fit(*self.selector_.fit_resample(X, y))
            return self

        selector_params = _get_weight_params(self.selector_, sample_weight)
        X, y = self.selector_.fit_resample(X, y, **selector_params)
        rows, estimator_params = getattr(self.selector_, "sample_indices_", None), {}
        if rows is not None:
            weights = np.asarray(sample_weight, np.float64)
            estimator_params = _get_weight_params(
                estimator, weights[rows] if weights.ndim else weights.item()
            )
        if not selector_params and not estimator_params:
            raise TypeError(
                f"sample_weight cannot be used: {type(self.selector_).__name__} does not take it, "
                f"and it cannot be passed on to {type(estimator).__name__}."
            )
        self.estimator_ = estimator.fit(X, y, **estimator_params)
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Nested ones also work when `estimator` or `selector` is None.

        Parameters
        ----------
        **params
        """
        params = instantiate_defaults(self, params, "estimator", KNeighborsClassifier())
        nested = {key: params.pop(key) for key in list(params) if key.startswith("selector__")}
        super().set_params(**params)  # first, since the default selector depends on the estimator
        default = _create_selector(self._get_estimator())
        return super().set_params(**instantiate_defaults(self, nested, "selector", default))

    def predict(self, X: Any) -> Any:
        """The fitted estimator's predictions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
        """
        check_is_fitted(self)
        return self.estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """The fitted estimator's probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
        """
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """The fitted estimator's scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
        """
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Subset accuracy: the fraction of rows whose labels are all correct.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
        sample_weight : array-like of shape (n_samples,), default=None
        """
        return compute_subset_accuracy(y, self.predict(X), sample_weight)

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def _get_estimator(self) -> Any:
        return KNeighborsClassifier() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self._get_estimator())
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        tags.target_tags, tags.classifier_tags = inner.target_tags, inner.classifier_tags
        return tags
