"""The scikit-learn estimator that chooses among heuristics."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import validate_data

from sk_hh.knn.estimator import CoevolutionaryChainKNN
from sk_hh.selection import validation
from sk_hh.selection.censoring import estimate_capped_runs, fill_capped_runs
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.cost_model import CostModel, Neighbors, estimate_shapes
from sk_hh.selection.imputation import impute_unexecuted, impute_with_features
from sk_hh.selection.presolving import learn_presolve
from sk_hh.selection.schedules import Schedule, simulate_presolve
from sk_hh.selection.suitability import SuitabilityModel, draw_class_labels, fit_classifiers


class HeuristicSelector(BaseEstimator):
    """Learn from features and costs which heuristics to run on a new instance.

    A classifier learns which heuristics are *suitable*: close to an instance's best. The default
    one learns its metric from the costs, and the costs of an instance's neighbours then give the
    one choice and the schedule.

    Parameters
    ----------
    estimator : classifier, default=None
        Any scikit-learn classifier; it is cloned. None is a `CoevolutionaryChainKNN` with
        48 neighbours and 200 fully grown trees (fewer and smaller past 2,500 instances), which
        keeps every row. That class's `max_features`, if None, is chosen to suit the costs.
    cutoff : float, default=None
        The limit on a run. With one, costs are runtimes and the loss is PAR10: the mean
        runtime, with each timeout counted as ten cutoffs. With None, costs are any quality.
    maximize : bool, default=False
        Whether more of the quality is better.
    relative_gap : bool, default=True
        Whether the loss of a quality is its relative gap to the instance's best, which weights
        all instances equally. If False it is the quality itself.
    form : {"multilabel", "multiclass"}, default="multilabel"
        Whether the classifier learns every suitable heuristic of an instance, or one of them
        drawn at random. In the multiclass form its class is the choice.
    choice : {"best", "random"}, default="best"
        "best" takes the least expected cost on the neighbours or, with another kind of
        classifier, the most probable label. "random" draws among the recommended heuristics and
        takes the single best where there is none; the same features always get the same draw.
    tolerance : float, default=1.2
        A runtime is suitable up to this many times the instance's best, plus 1% of the mean best.
        A quality is suitable within ``tolerance - 1`` times the table's mean regret.
    max_slots : int, default=6
        The maximum number of heuristics in a schedule.
    max_presolvers : int, default=3
        The maximum number of heuristics in `presolve_`.
    unit : str, default="seconds"
        What the costs measure. It is saved with the model, as the unit of its schedules.
    n_jobs : int, default=None
        Threads for fitting the default classifier. They do not change the result.
    random_state : int, RandomState or None, default=None
        Seeds the random draws, and the classifier unless it has a seed of its own.

    Attributes
    ----------
    heuristics_ : ndarray of shape (n_heuristics,)
        The costs' column names, or their indexes if the costs were an array.
    single_best_ : str or int
        The heuristic with the least mean loss over the training instances.
    presolve_ : list of (heuristic, time) pairs
        The runs to make in turn before computing an instance's features. It is empty unless `fit`
        was given feature costs, and presolving lowers the training loss.
    estimator_ : classifier
        The fitted classifier.
    instances_ : ndarray of shape (n_instances,)
        The names of the training instances, or their indexes.
    costs_ : ndarray of shape (n_instances, n_heuristics)
        The training costs, with NaN for a run that was capped, unexecuted or missing.
    feature_range_ : ndarray of shape (2, n_features)
        Each feature's minimum and maximum training value.
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"size": range(40)})
    >>> costs = pd.DataFrame({"dive": [1] * 20 + [float("inf")] * 20, "prove": 5})
    >>> selector = HeuristicSelector(cutoff=60, random_state=0).fit(X, costs)
    >>> selector.predict(pd.DataFrame({"size": [3, 35]})).tolist()
    ['dive', 'prove']
    """

    __metadata_request__fit: ClassVar = {"feature_costs": True, "lower_bounds": True}
    __metadata_request__score: ClassVar = {"feature_costs": True, "lower_bounds": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        cutoff: float | None = None,
        maximize: bool = False,
        relative_gap: bool = True,
        form: str = "multilabel",
        choice: str = "best",
        tolerance: float = 1.2,
        max_slots: int = 6,
        max_presolvers: int = 3,
        unit: str = "seconds",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.cutoff = cutoff
        self.maximize = maximize
        self.relative_gap = relative_gap
        self.form = form
        self.choice = choice
        self.tolerance = tolerance
        self.max_slots = max_slots
        self.max_presolvers = max_presolvers
        self.unit = unit
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Create the published method: one random recommended heuristic, with no presolving.

        Parameters
        ----------
        **overrides
            Any of the constructor's parameters, overriding the published setting.
        """
        settings = {"choice": "random", "max_slots": 1, "max_presolvers": 0}
        return cls(**{"estimator": CoevolutionaryChainKNN.paper(), **settings, **overrides})

    def fit(self, X: Any, y: Any, feature_costs: Any = None, lower_bounds: Any = None) -> Self:
        """Learn from the training instances.

        Parameters
        ----------
        X : array-like of shape (n_instances, n_features)
            Features, with NaN for a missing value.
        y : array-like of shape (n_instances, n_heuristics)
            Costs. ``inf``, or a runtime at or past the cutoff, is a timeout. NaN is a failure too,
            unless `lower_bounds` has an entry for it. pandas tables must have equal indexes.
        feature_costs : float or array-like of shape (n_instances,), default=None
            The cost of computing the features, in the unit of the runtimes. `presolve_` is learned
            from it. The columns of a table are summed.
        lower_bounds : array-like of shape (n_instances, n_heuristics), default=None
            For a run that was capped below the cutoff, the time at which it was stopped; its cost
            in y is NaN or ``inf``. For a run that was never executed, 0; its cost is NaN, and is
            imputed. NaN for other runs.
        """
        self.__dict__.pop("heuristics_", None)  # a failed refit leaves the selector unfitted
        validation.check_selector_parameters(self)
        cutoff = None if self.cutoff is None else float(self.cutoff)
        measure = CostMeasure(cutoff, self.maximize, self.relative_gap)
        features = validate_data(self, X, **validation.FLOAT_ARRAY)
        validation.check_same_instances(
            X=X, y=y, lower_bounds=lower_bounds, feature_costs=feature_costs
        )
        heuristics, observed, bounds = validation.check_runs(X, y, lower_bounds, None, cutoff)
        validation.check_training_costs(observed, bounds, cutoff)
        if feature_costs is not None:
            feature_costs = validation.check_feature_costs(feature_costs, len(observed), cutoff)

        random_state = check_random_state(self.random_state)
        seed = int(random_state.randint(2**31))
        ranking = measure.rank_heuristics(impute_unexecuted(observed, bounds, measure)[0])
        costs, bounds = impute_with_features(features, observed, bounds, measure, seed)
        labels = measure.find_suitable(costs, self.tolerance)
        if self.form == "multiclass":
            labels = draw_class_labels(labels, ranking[0], random_state)
        targets = measure.compute_metric_targets(fill_capped_runs(costs, bounds, cutoff))
        knn, adapter = fit_classifiers(self.estimator, features, labels, targets, seed, self.n_jobs)
        self._suitability = SuitabilityModel(knn, adapter, self.form, ranking, seed)

        neighbors = self._suitability.get_neighbors(
            knn.metric_.find_candidates(features)
        ).exclude_self()
        estimates = estimate_capped_runs(costs, bounds, neighbors, cutoff)
        model = CostModel(*estimates, estimate_shapes(costs, neighbors, measure), measure)
        if cutoff is not None and feature_costs is not None and self.max_presolvers:
            chosen, budgets = model.choose_heuristics(neighbors), cutoff - feature_costs
            (schedules,) = model.build_schedules(neighbors, chosen, budgets, self.max_slots, 1)
            model.presolve = learn_presolve(
                costs, feature_costs, schedules.simulate(costs), cutoff, self.max_presolvers
            )

        indexes = [each.index.to_flat_index() for each in (y, X) if isinstance(each, pd.DataFrame)]
        self._cost_model = model
        self.estimator_ = adapter.classifier if adapter else knn
        self.instances_ = np.asarray(indexes[0] if indexes else range(len(costs)))
        self.costs_ = observed
        self.feature_range_ = np.array([np.fmin.reduce(features), np.fmax.reduce(features)])
        self.heuristics_: np.ndarray = heuristics
        return self

    @property
    def single_best_(self) -> Any:
        return self.heuristics_[self._suitability.ranking[0]]

    @property
    def presolve_(self) -> Schedule:
        names = self.heuristics_.tolist()
        return [(names[index], time) for index, time in self._cost_model.presolve]

    def predict(self, X: Any) -> np.ndarray:
        """Return a heuristic for each instance: a column name, or an index if y was an array.

        Parameters
        ----------
        X : array-like of shape (n_instances, n_features)
        """
        _, chosen = self._choose_heuristics(X)
        return self.heuristics_[chosen]

    def recommend(self, X: Any) -> np.ndarray:
        """Return the suitable heuristics, as a boolean array of shape (n_instances, n_heuristics).

        These are the labels with a probability above 0.5, and the choice of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_instances, n_features)
        """
        features = validation.check_query(self, X)
        candidates = self._suitability.knn.metric_.find_candidates(features)
        _, chosen = self._choose_heuristics(features, candidates)
        recommended = self._suitability.predict_proba(features, candidates) > 0.5
        recommended[np.arange(len(chosen)), chosen] = True
        return recommended

    def schedule(self, X: Any, budget: Any = None) -> list[Schedule]:
        """Return each instance's ``(heuristic, time)`` pairs, to run in order until one finishes.

        The times sum to the budget, and no heuristic appears twice. Without a cutoff, the one
        pair is the choice of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_instances, n_features)
        budget : float or array-like of shape (n_instances,), default=None
            The time to allocate, such as the cutoff less what `presolve_` and the features took.
            None is the cutoff. A budget of zero or less gives an empty schedule.
        """
        return self._build_schedules(X, budget, 1)[0]

    def parallel_schedule(self, X: Any, n_cores: int, budget: Any = None) -> list[list[Schedule]]:
        """Return each instance's schedule for each core, to run concurrently until one succeeds.

        They share no heuristic, so there are no more of them than heuristics. Each is built for
        the neighbours that the others do not solve.

        Parameters
        ----------
        X : array-like of shape (n_instances, n_features)
        n_cores : int
            How many heuristics may run at once.
        budget : float or array-like of shape (n_instances,), default=None
            The time that each core has, as for `schedule`.
        """
        check_scalar(n_cores, "n_cores", Integral, min_val=1)
        by_core = self._build_schedules(X, budget, n_cores)
        return [list(schedules) for schedules in zip(*by_core, strict=True)]

    def _build_schedules(self, X: Any, budget: Any, n_cores: int) -> list[list[Schedule]]:
        """Return the schedules, indexed by core and then by instance."""
        (neighbors, chosen), model = self._choose_heuristics(X), self._cost_model
        if budget is None:
            budget = model.cutoff or np.inf
        else:
            validation.check_same_instances(X=X, budget=budget)
            budget = validation.check_per_instance(budget, len(chosen), "budget")
        cores = model.build_schedules(neighbors, chosen, budget, self.max_slots, n_cores)
        return [core.to_lists(self.heuristics_) for core in cores]

    def explain(self, X: Any, n_neighbors: int = 5) -> list[pd.DataFrame]:
        """Return, for each instance, the training instances with the largest weights.

        Each table has a row for a neighbour: its ``weight`` among all the neighbours, and its
        cost under each heuristic.

        Parameters
        ----------
        X : array-like of shape (n_instances, n_features)
        n_neighbors : int, default=5
            The maximum number of rows in each table.
        """
        check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1)
        tables = []
        for rows, weights in self._choose_heuristics(X)[0].iter_nearest(n_neighbors):
            names = pd.Index(self.instances_[rows], name="neighbor")
            table = pd.DataFrame(self.costs_[rows], names, self.heuristics_)
            table.insert(0, "weight", weights, allow_duplicates=True)
            tables.append(table)
        return tables

    def score(
        self,
        X: Any,
        y: Any,
        feature_costs: Any = None,
        sample_weight: Any = None,
        lower_bounds: Any = None,
    ) -> float:
        """Return minus the mean loss of `predict`: PAR10, or the relative gap of a quality.

        With ``relative_gap=False`` it is the mean quality, negated if that is minimised.

        Parameters
        ----------
        X : array-like of shape (n_instances, n_features)
        y : array-like of shape (n_instances, n_heuristics)
            Costs, as for `fit`.
        feature_costs : float or array-like of shape (n_instances,), default=None
            If given, `presolve_` runs first, and the instances that it does not solve pay this.
        sample_weight : array-like of shape (n_instances,), default=None
            Each instance's weight in the mean.
        lower_bounds : array-like of shape (n_instances, n_heuristics), default=None
            As for `fit`. A capped run counts as a timeout. An unexecuted run is imputed from y,
            and ties with the instance's best if y has no run of that heuristic.
        """
        (_, chosen), model = self._choose_heuristics(X), self._cost_model
        validation.check_same_instances(
            X=X, y=y, lower_bounds=lower_bounds, feature_costs=feature_costs
        )
        _, costs, bounds = validation.check_runs(X, y, lower_bounds, self.heuristics_, model.cutoff)
        costs, _ = impute_unexecuted(costs, bounds, model.measure, tie_unobserved=True)
        runs = np.arange(len(costs)), chosen
        if feature_costs is not None:
            overheads = validation.check_feature_costs(feature_costs, len(costs), model.cutoff)
            costs[runs] = simulate_presolve(model.presolve, costs, overheads + costs[runs])
        return -float(np.average(model.measure.compute_losses(costs)[runs], weights=sample_weight))

    def _choose_heuristics(self, X: Any, candidates: Any = None) -> tuple[Neighbors, np.ndarray]:
        """Return each instance's neighbours and the index of its heuristic."""
        if candidates is None:
            X = validation.check_query(self, X)
            candidates = self._suitability.knn.metric_.find_candidates(X)
        neighbors = self._suitability.get_neighbors(candidates)
        if self.choice == "best" and self.form == "multilabel" and not self._suitability.adapter:
            return neighbors, self._cost_model.choose_heuristics(neighbors)
        return neighbors, self._suitability.choose_heuristics(X, candidates, self.choice)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "heuristics_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags
