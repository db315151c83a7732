"""Models of several sizes, and their Pareto front of error against size."""

import copy
import pickle
from itertools import islice, product
from typing import Any, Self

import moocore
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupShuffleSplit
from sklearn.utils import Tags

from sk_hh.knn.data import take_rows
from sk_hh.knn.estimator import CoevolutionaryChainKNN
from sk_hh.knn.labels import align_targets
from sk_hh.knn.parameters import check_parameters, create_rng, instantiate_defaults
from sk_hh.knn.settings import ChainSettings
from sk_hh.knn.trainer import ChainTrainer
from sk_hh.knn.training_set import encode_input

OBJECTIVES = ["label_error", "hamming_loss", "rows_kept", "bytes", "precision"]
TREE_DIVISORS = (3, 9)  # each size is also tried with its trees divided by these


class TradeOffSearch(BaseEstimator):
    """Find the Pareto front of error against model size.

    The metric is learned once. A model is then made for each share of the rows, and again with
    fewer trees. The front holds those that no other dominates in the columns of
    `front_`. Errors are measured on held-out rows.

    Parameters
    ----------
    estimator : CoevolutionaryChainKNN, default=None
        Gives every setting but ``max_share`` and ``random_state``.
    shares : sequence of float, default=(0.02, 0.05, 0.1, 0.25, 0.5)
        The values of ``max_share`` to try. A model with every row is tried too.
    n_evaluations : int, default=12
        The most models with fewer trees that are tried, the largest first.
    validation_fraction : float, default=0.25
        The share of the rows that is held out.
    random_state : int or RandomState, default=None

    Attributes
    ----------
    front_ : DataFrame
        A row for each model, fewest rows first. ``label_error`` is the error rate of its worst
        label, ``rows_kept`` the share of the training rows that it stores, ``bytes`` the size of
        its pickle, and ``precision`` its micro average precision.
    estimators_ : list of CoevolutionaryChainKNN
        The fitted model for each row of ``front_``. Dropped rows and trees are not stored.
    train_indices_ : ndarray
        The rows of X that they were fitted on, which the columns of their ``support_`` follow.
    n_features_in_ : int
    feature_names_in_ : ndarray, if X had names

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> X, Y = make_multilabel_classification(200, n_classes=3, random_state=0)
    >>> search = TradeOffSearch(random_state=0).fit(X, Y)
    >>> choice = search.front_.query("bytes <= 50_000")["precision"].idxmax()
    >>> search.estimators_[choice].predict(X[:1]).shape
    (1, 3)
    """

    def __init__(
        self,
        estimator: CoevolutionaryChainKNN | None = None,
        *,
        shares: Any = (0.02, 0.05, 0.1, 0.25, 0.5),
        n_evaluations: int = 12,
        validation_fraction: float = 0.25,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.shares = shares
        self.n_evaluations = n_evaluations
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__...`` also works when `estimator` is None.

        Parameters
        ----------
        **params
        """
        default = CoevolutionaryChainKNN()
        return super().set_params(**instantiate_defaults(self, params, "estimator", default))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search for the front.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for :meth:`CoevolutionaryChainKNN.fit`. Held-out errors are weighted too, and groups
            are held out whole.
        """
        model = self._validate_estimator()
        rng = create_rng(self.random_state)
        # A copy of a training row must not be held out, so copies are merged before the split.
        data = encode_input(self, X, y, sample_weight, groups).data
        splitter = GroupShuffleSplit(
            1, test_size=self.validation_fraction, random_state=rng.integers(2**31)
        )
        train, test = map(data.take, next(splitter.split(data.labels, groups=data.get_units())))
        trainer = ChainTrainer(
            model,
            take_rows(X, train.indices),
            take_rows(y, train.indices),
            rng,
            sample_weight=train.weights,
            groups=train.groups,
        )
        model._begin_fit(trainer)
        trainer.evolve_masks(model._run_generations)

        shares = sorted({*self.shares, 1}, reverse=True)
        pruned = product(TREE_DIVISORS if model.metric != "euclidean" else (), shares)
        models = []
        for divisor, share in [*product([1], shares), *islice(pruned, self.n_evaluations)]:
            candidate = copy.copy(model).set_params(max_share=share if share < 1 else None)
            settings = ChainSettings.from_estimator(candidate)
            settings = settings._replace(tree_share=settings.tree_share / divisor)
            candidate.model_ = trainer.build_model(settings, candidate._run_generations)
            if divisor > 1:  # so that a clone fits a model of the same size
                candidate.n_trees = len(
                    getattr(candidate.metric_, "forest", candidate.metric_).roots
                )
            models.append(candidate)
        queries, y_true = take_rows(X, test.indices), take_rows(y, test.indices)
        scores = [
            _compute_objectives(candidate, queries, y_true, test.weights) for candidate in models
        ]
        table = pd.DataFrame(scores, columns=OBJECTIVES)
        best = moocore.is_nondominated(table.to_numpy(), maximise=table.columns == "precision")
        table = table[best].sort_values(["rows_kept", "bytes"])
        self.estimators_ = [models[index] for index in table.index]
        self.front_, self.train_indices_ = table.reset_index(drop=True), train.indices
        return self

    def _validate_estimator(self) -> CoevolutionaryChainKNN:
        check_parameters(self)
        model = CoevolutionaryChainKNN() if self.estimator is None else clone(self.estimator)
        if not isinstance(model, CoevolutionaryChainKNN):
            raise TypeError(f"estimator must be a CoevolutionaryChainKNN, not {model!r}.")
        check_parameters(model)
        if model.n_evaluations == 0:
            raise ValueError("An estimator with n_evaluations=0 keeps every row: it has no front.")
        if (
            np.ndim(self.shares) != 1
            or not len(self.shares)
            or not all(
                isinstance(share, int | float | np.number) and 0 < share <= 1
                for share in self.shares
            )
        ):
            raise ValueError(f"shares must be numbers above 0 and up to 1, not {self.shares!r}.")
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


def _compute_objectives(
    model: CoevolutionaryChainKNN, X: Any, y: Any, weights: np.ndarray
) -> list[float]:
    y_true, predicted = map(model.model_.encoding.binarize, align_targets(y, model.predict(X)))
    errors = np.average(y_true != predicted, axis=0, weights=weights)
    probabilities = model.model_.compute_probabilities(model._prepare_queries(X))
    cell_weights = weights.repeat(len(errors))
    precision = y_true.any() and average_precision_score(
        y_true.ravel(), probabilities.ravel(), sample_weight=cell_weights
    )
    rows_kept = len(model.sample_indices_) / len(model.originals_)
    return [errors.max(), errors.mean(), rows_kept, len(pickle.dumps(model)), float(precision)]
