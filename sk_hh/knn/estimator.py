"""The scikit-learn classifier."""

from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.metrics import f1_score, get_scorer
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from sk_hh.knn.candidates import NO_ROW
from sk_hh.knn.categories import CategoryEncoder
from sk_hh.knn.data import (
    Matrix,
    ReferenceValues,
    find_reference_values,
    to_dense,
    validate_query_features,
)
from sk_hh.knn.labels import align_targets, compute_subset_accuracy
from sk_hh.knn.masked_chain import MaskedChain
from sk_hh.knn.metric.learning import Metric
from sk_hh.knn.model import ChainModel
from sk_hh.knn.parameters import check_parameters, create_rng
from sk_hh.knn.search.scores import SCORINGS
from sk_hh.knn.settings import ChainSettings
from sk_hh.knn.shared_chain import SharedChain
from sk_hh.knn.trainer import ChainTrainer, Generations

PAPER = {
    "n_neighbors": 7,
    "metric": "euclidean",
    "weights": "uniform",
    "n_candidates": 1000,
    "chain_weight": 1.0,
    "max_share": 1.0,
    "rare_share": 0.0,
    "loss": "zero_one",
    "smoothing": 0.0,
    "alpha": 0.5,
    "local_search": False,
    "population_size": 80,
    "n_evaluations": 2000,
    "mutation_rate": 0.1,
}


class CoevolutionaryChainKNN(
    CallbackSupportMixin, MultiOutputMixin, ClassifierMixin, BaseEstimator
):
    """A chain of kNN classifiers on a learned metric, whose training rows are coevolved.

    There is one classifier for each label, or for each class of multiclass y. Each sees the
    features and the labels predicted before it, and has a population that evolves a mask of the
    rows. By default the masks drop mislabelled rows, and the probabilities are calibrated. Most
    uses need only `scoring`, `max_share`, `class_weight` and `threshold`. :meth:`paper` gives the
    published settings.

    Parameters
    ----------
    n_neighbors : int, default=None
        The number of rows in a vote. None is 96 for the blend, and fewer in a small model; 32
        for the forest metric; and 10 for the Euclidean.
    scoring : str or callable, default=None
        A scikit-learn scorer or its name. The decision thresholds evolve to maximise it, and
        `score` returns it. It does not change the probabilities.
    max_share : float, default=None
        The largest fraction of the training rows that the model stores, though it may always
        store 10. None is 1.
    class_weight : dict, list of dicts or "balanced", default=None
        The weight of each class, which multiplies its probability before normalisation. For
        multilabel y, a dict for each label or one for all.
    threshold : float, default=0.5
        A label is predicted when its probability is strictly above this. Multiclass y takes the
        most probable class, and allows only 0.5. With `scoring`, the search starts here.
    metric : {"blend", "forest", "euclidean"}, default="blend"
        In "forest", two rows are close when extra trees put them in the same leaves. "blend" adds
        ridge predictions and feature distances and, for single-label y, pools the vote with
        boosted trees and a logistic regression. "euclidean" uses features scaled to [0, 1].
    weights : {"distance", "uniform"}, default="distance"
        Whether nearer rows have larger weights.
    n_candidates : int, default=None
        Voters come from this many of a query's nearest rows. None is `n_neighbors` or, with
        condensing masks, that divided by their share, but between 64 and 1000.
    n_trees : int, default=None
        The size of the metric's forest. None is 150; the blend takes fewer, down to 60, above
        2,000 rows. A small model keeps `max_share` of them, but at least a tenth, if this is None.
    max_features : int, float or str, default=None
        As in :class:`~sklearn.tree.ExtraTreeRegressor`, but empty columns do not count. None is a
        fifth of the features, but between 1 and 8 times the square root of their number.
    min_samples_split, min_samples_leaf : int, default=5 and 1
        As in :class:`~sklearn.tree.ExtraTreeRegressor`.
    order : array-like of int or "random", default=None
        The labels' order in the chain. None is their order in y.
    chain_weight : float, default=None
        The distance added for each earlier label on which a row differs from the prediction.
        With the Euclidean metric, 1 makes a label one more feature, and 0 makes the labels
        independent. None is a small weight, and one that evolves for ``scoring="accuracy"``.
    positive_weight : float, default=1.0
        A factor on the odds of each label, for binary or multilabel y.
    loss : {"brier", "zero_one"}, default="brier"
        The loss of a leave-one-out vote. With "zero_one" a probability is the uncalibrated vote,
        duplicates are not merged, and an explicit `n_evaluations` selects condensing masks.
    population_size : int, default=2
        The number of individuals in each population.
    n_evaluations : int, default=None
        How many individuals each population evaluates. None is 4 for a mask and 16 for a
        threshold. 0 turns every search off, and keeps every distinct row.
    smoothing : float, default=None
        How far a row's target moves from its label towards its neighbours' vote, which
        regularises the searches. None is 0.8, or 0.4 for the Euclidean metric.
    local_search : bool, default=True
        Whether each new mask is improved by bit flips before it is evaluated.
    mutation_rate : float, default=0.02
        The probability that a bit of a new mask flips.
    row_price : float, default=0.0
        A mask keeps a row only if it lowers the summed loss by this much. A positive value
        selects condensing masks, which start at random and may drop any row.
    alpha : float, default=1.0
        A mask's fitness is ``alpha`` times the label's loss plus the rest times the chain's
        Hamming loss. A value below 1 selects condensing masks.
    n_voters : int, default=1
        How many of each population's best masks have their votes averaged. A value above 1
        selects condensing masks.
    rare_share : float, default=0.05
        A condensing mask keeps every row of a label value with at most this frequency.
    n_jobs : int, default=None
        The number of threads for fitting. The model does not depend on it.
    random_state : int or RandomState, default=None
        Seeds the trees, the folds and the searches.

    Attributes
    ----------
    classes_ : ndarray, or a list of them for multilabel y
    sample_indices_ : ndarray
        The indices of the training rows that the model stores.
    support_ : bool ndarray of shape (n_labels, n_samples)
        Each label's mask of the rows that may vote. Two classes are one label. A copy of an
        earlier row has that row's entries, and is not stored.
    label_error_scores_ : ndarray of shape (n_samples,)
        From 0 to 1, and higher for a training row whose labels are more likely wrong. A row of
        weight 0 has 0.
    fitness_history_ : ndarray of shape (n_generations, n_labels)
        The best fitness of each label's population; lower is better. The masks' generations come
        first. Those of `scoring` follow, with one minus the chain's leave-one-out score.
    order_ : ndarray of shape (n_labels,)
    n_features_in_ : int
    feature_names_in_ : ndarray, if X had names

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> X, Y = make_multilabel_classification(200, n_classes=3, random_state=0)
    >>> model = CoevolutionaryChainKNN(scoring="f1_macro", random_state=0).fit(X, Y)
    >>> model.predict(X[:2]).shape, len(model.predict_proba(X[:2]))
    ((2, 3), 3)
    >>> len(model.set_params(max_share=0.25).fit(X, Y).sample_indices_)
    50
    """

    model_: ChainModel
    encoder_: CategoryEncoder | None
    reference_: ReferenceValues
    originals_: np.ndarray  # the row that each training row was merged into, or itself
    fitness_history_: np.ndarray
    label_error_scores_: np.ndarray
    _is_standalone = True  # False in a HeuristicSelector, whose costs need every row stored

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        scoring: Any = None,
        max_share: float | None = None,
        class_weight: Any = None,
        threshold: float = 0.5,
        metric: str = "blend",
        weights: str = "distance",
        n_candidates: int | None = None,
        n_trees: int | None = None,
        max_features: float | str | None = None,
        min_samples_split: int = 5,
        min_samples_leaf: int = 1,
        order: Any = None,
        chain_weight: float | None = None,
        positive_weight: float = 1.0,
        row_price: float = 0.0,
        rare_share: float = 0.05,
        loss: str = "brier",
        smoothing: float | None = None,
        alpha: float = 1.0,
        local_search: bool = True,
        population_size: int = 2,
        n_evaluations: int | None = None,
        mutation_rate: float = 0.02,
        n_voters: int = 1,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.scoring = scoring
        self.metric = metric
        self.weights = weights
        self.n_candidates = n_candidates
        self.n_trees = n_trees
        self.max_features = max_features
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.order = order
        self.chain_weight = chain_weight
        self.positive_weight = positive_weight
        self.class_weight = class_weight
        self.threshold = threshold
        self.max_share = max_share
        self.row_price = row_price
        self.rare_share = rare_share
        self.loss = loss
        self.smoothing = smoothing
        self.alpha = alpha
        self.local_search = local_search
        self.population_size = population_size
        self.n_evaluations = n_evaluations
        self.mutation_rate = mutation_rate
        self.n_voters = n_voters
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The estimator with the published settings.

        Parameters
        ----------
        **overrides
            Parameters that replace the published ones.
        """
        return cls(**{**PAPER, **overrides})

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: Any,
        metric_targets: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Learn the metric, evolve the masks, refit on the kept rows, and evolve any thresholds.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            NaN is a missing value. A frame may have string, categorical, boolean and date columns.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a column for each label.
        metric_targets : array-like of shape (n_samples, n_targets), default=None
            Real values, such as costs, for the metric to learn from instead of y.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the metric, the votes, the calibration and the searches. Only
            the ratios matter. A row of weight 0 is left out.
        groups : array-like of shape (n_samples,), default=None
            Rows with equal values are related, and do not vote for each other in training.
        **params
            Metadata for the callbacks. It needs scikit-learn's metadata routing.
        """
        self.__dict__.pop("model_", None)  # a failed refit must not leave parts of two models
        check_parameters(self)
        settings = ChainSettings.from_estimator(self)
        evolutions = settings.mask_evolution, settings.threshold_evolution
        n_generations = sum(len(evolution.get_offspring_counts()) for evolution in evolutions)
        context = self._init_callback_context(max_subtasks=n_generations)
        begin, end = ({"estimator": self, "X": X, "y": y} for _ in range(2))
        begin["metadata"], end["metadata"] = self._route_callback_metadata(sample_weight, params)
        context.call_on_fit_task_begin(**begin)
        is_stopped = False

        def run_search(generations: Generations, count: int) -> None:
            nonlocal is_stopped
            while count and not is_stopped:
                subcontext = context.subcontext("generation").call_on_fit_task_begin(**begin)
                self._run_generations(generations, 1)
                is_stopped = subcontext.call_on_fit_task_end(**end, reconstruction_attributes={})
                count -= 1

        rng = create_rng(self.random_state)
        trainer = ChainTrainer(
            self,
            X,
            y,
            rng,
            sample_weight=sample_weight,
            groups=groups,
            metric_targets=metric_targets,
        )
        self._begin_fit(trainer)
        trainer.evolve_masks(run_search)
        self.model_ = trainer.build_model(settings, run_search)
        context.call_on_fit_task_end(**end, reconstruction_attributes={})
        return self

    def predict(self, X: Any) -> Any:
        """Labels or classes, with the names, dtype and container that y had.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_queries, n_features)
        """
        queries, index = self._prepare_queries(X), X.index if isinstance(X, pd.DataFrame) else None
        return self.model_.encoding.decode(self.model_.predict(queries, self.threshold), index)

    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """An (n_queries, n_classes) array; for multilabel y, a list with one for each label.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_queries, n_features)
        """
        queries = self._prepare_queries(X)
        return self.model_.encoding.to_probabilities(self.model_.compute_probabilities(queries))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score that `scoring` names or, with none, the subset accuracy.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_queries, n_features)
        y : the true labels, in any form that `fit` takes
        sample_weight : array-like of shape (n_queries,), default=None
        """
        if self.scoring in (None, "accuracy"):
            return compute_subset_accuracy(y, self.predict(X), sample_weight)
        if self.scoring not in SCORINGS:
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            return float(get_scorer(self.scoring)(self, X, y, **weights))
        pair, encoding = align_targets(y, self.predict(X)), self.model_.encoding
        y_true, predicted = map(encoding.binarize if encoding.multilabel else np.ravel, pair)
        average = self.scoring.removeprefix("f1_")
        return f1_score(
            y_true, predicted, average=average, sample_weight=sample_weight, zero_division=0
        )

    def neighbor_weights(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The training rows behind each vote.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        rows : ndarray of shape (n_queries, n_candidates)
            Training rows, nearest first. A short list is padded with -1.
        weights : ndarray of shape (n_queries, n_labels, n_candidates)
            Their weights in each label's vote. All are 0 where the label keeps none of them; its
            vote is then its frequency in the training rows.
        """
        queries = self._prepare_queries(X)
        rows, weights = self.model_.compute_neighbor_weights(queries)
        return np.where(rows == NO_ROW, NO_ROW, self.sample_indices_[rows]), weights

    @property
    def metric_(self) -> Metric:
        return self.model_.metric

    @property
    def chain_(self) -> MaskedChain | SharedChain:
        return self.model_.chain

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        check_is_fitted(self)
        return self.model_.encoding.get_classes(len(self.order_))

    @property
    def order_(self) -> np.ndarray:
        return self.model_.order

    @property
    def sample_indices_(self) -> np.ndarray:
        return self.model_.sample_indices

    @property
    def support_(self) -> np.ndarray:
        check_is_fitted(self)
        support = np.zeros((len(self.order_), len(self.originals_)), bool)
        support[:, self.sample_indices_] = self.model_.get_masks()
        return support[:, self.originals_]

    def _begin_fit(self, trainer: ChainTrainer) -> None:
        """Set the fitted attributes that no search changes."""
        self.encoder_, self.reference_ = trainer.encoder, find_reference_values(trainer.input.codes)
        self.label_error_scores_ = trainer.label_error_scores
        self.originals_ = trainer.input.distinct.originals
        self.fitness_history_ = np.empty((0, len(trainer.order)))

    def _run_generations(self, generations: Generations, count: int) -> None:
        for self.model_, fitness in islice(generations, count):
            self.fitness_history_ = np.vstack(
                [self.fitness_history_, fitness[self.order_.argsort()]]
            )

    def _route_callback_metadata(self, sample_weight: Any, params: dict[str, Any]) -> list[Any]:
        """The metadata for the callbacks' begin hooks, and for their end hooks."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)["callback"]
            return [routed.get(hook) for hook in ("on_fit_task_begin", "on_fit_task_end")]
        if params:
            raise TypeError(
                f"fit got the unexpected arguments {sorted(params)}. Metadata for callbacks needs "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return [weights, weights]

    def _validate_queries(self, X: Any) -> Matrix:
        if not self.__sklearn_is_fitted__():  # the full check is slow beside one prediction
            check_is_fitted(self)
        return validate_query_features(self, X, self.encoder_)

    def _encode_queries(self, codes: Matrix) -> Matrix:
        return self.encoder_.transform(to_dense(codes)) if self.encoder_ else codes

    def _prepare_queries(self, X: Any) -> Matrix:
        return self._encode_queries(self._validate_queries(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_label = True
        return tags
