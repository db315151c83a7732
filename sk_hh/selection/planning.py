"""Schedules for the commands and solvers. A saved default selector needs only NumPy."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sk_hh.selection import archive
from sk_hh.selection.cost_model import CostModel, Neighbors
from sk_hh.selection.saved_forest import SavedChain, SavedForest
from sk_hh.selection.schedules import Schedule
lazy from sk_hh.selection.persistence import read_estimator
lazy from sk_hh.selection.pipelines import NotASelectorError, unwrap_selector

MAX_PRIOR_ROWS = 200  # training instances that serve as neighbours when there are no features
MAX_UNCOMPILED_ROWS = 5  # more queries than this take longer than importing numba


class Recommendations(NamedTuple):
    neighbors: Neighbors
    choices: list[Any]
    suitable: list[list[Any]]
    schedules: list[Schedule]


@dataclass(frozen=True, eq=False)
class Planner:
    """The parts of a fitted selector that its predictions need.

    Run `presolve` in order, compute the features, and follow `build_plan` for the remaining time.
    """

    heuristics: list[Any]
    features: list[str] | None  # the training features, if their names are known
    feature_range: np.ndarray  # (2, n_features)
    unit: str
    instances: list[Any]  # the training instances
    costs: np.ndarray  # their observed costs
    _max_slots: int
    _cost_model: CostModel
    _choose_heuristics: Callable[[np.ndarray], tuple[Neighbors, np.ndarray]]
    _find_suitable: Callable[[np.ndarray, Neighbors], np.ndarray]

    @classmethod
    def from_selector(cls, selector: Any, features: list[str] | None = None) -> Planner:
        """Wrap a fitted `HeuristicSelector`. `features` applies if it has no feature names."""
        names = getattr(selector, "feature_names_in_", features)
        return cls(
            selector.heuristics_.tolist(),
            None if names is None else list(names),
            selector.feature_range_,
            selector.unit,
            selector.instances_.tolist(),
            selector.costs_,
            selector.max_slots,
            selector._cost_model,
            selector._choose_heuristics,
            lambda X, _: selector.recommend(X),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Planner:
        """Read a saved model. Only a selector with non-default settings imports scikit-learn."""
        with archive.open_archive(path) as (header, arrays):
            features = header.get("csp_features", {}).get("names")
            if (metadata := header.get("selector")) and SavedForest.can_load(arrays):
                parameters = metadata["parameters"]
                if (parameters["choice"], parameters["form"]) == ("best", "multilabel"):
                    return cls._from_arrays(
                        path, metadata, arrays, metadata["features"] or features
                    )
        try:
            return cls.from_selector(unwrap_selector(read_estimator(path)[0])[1], features)
        except NotASelectorError as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def _from_arrays(
        cls,
        path: str | os.PathLike[str],
        metadata: dict[str, Any],
        arrays: archive.Arrays,
        features: list[str] | None,
    ) -> Planner:
        forest = SavedForest(arrays)
        model = archive.load_cost_model(metadata, arrays, forest.row_count, compiled=False)
        chain = SavedChain(arrays, model.costs.shape) if SavedChain.can_load(arrays) else None

        def choose_heuristics(X: np.ndarray) -> tuple[Neighbors, np.ndarray]:
            model.compiled |= len(X) > MAX_UNCOMPILED_ROWS
            neighbors = forest.find_neighbors(X, model.compiled)
            return neighbors, model.choose_heuristics(neighbors)

        def find_suitable(X: np.ndarray, neighbors: Neighbors) -> np.ndarray:
            if chain is None:
                return read_estimator(path)[0].recommend(X)
            return chain.predict_proba(neighbors) > 0.5

        if len(metadata["instances"]) != forest.row_count:
            raise ValueError("its instance names do not match its costs")
        return cls(
            archive.load_names(metadata["heuristics"]).tolist(),
            features,
            archive.load_floats(arrays, "feature_range", (2, forest.feature_count)),
            metadata["parameters"]["unit"],
            archive.load_names(metadata["instances"]).tolist(),
            archive.load_floats(arrays, "costs", model.costs.shape),
            metadata["parameters"]["max_slots"],
            model,
            choose_heuristics,
            find_suitable,
        )

    @property
    def cutoff(self) -> float | None:
        return self._cost_model.cutoff

    @property
    def maximize(self) -> bool:
        return self._cost_model.measure.maximize

    @property
    def presolve(self) -> Schedule:
        """The ``(heuristic, time)`` pairs to run before the features."""
        return [(self.heuristics[index], time) for index, time in self._cost_model.presolve]

    def build_plan(
        self, values: Mapping[str, float] | None, budget: float | None = None, n_jobs: int = 1
    ) -> list[Schedule]:
        """Return a schedule for each core. They share no heuristic, so there may be fewer.

        Parameters
        ----------
        values : mapping from names to numbers, or None
            The instance's features; an absent one is a missing value. None, for an instance whose
            features are unavailable, gives the best plan for all training instances.
        budget : float, default=None
            The remaining time. None is the cutoff.
        n_jobs : int, default=1
            The number of cores.
        """
        cores = self._build_schedules(*self._query_instance(values), budget, n_jobs)
        return [schedule for (schedule,) in cores if schedule]

    def rank_heuristics(self, values: Mapping[str, float] | None) -> list[Any]:
        """Return every heuristic, the most promising first. `values` is as for `build_plan`."""
        neighbors, chosen = self._query_instance(values)
        losses = self._cost_model.predict_losses(neighbors)[0]
        losses[chosen] = -np.inf
        return [self.heuristics[index] for index in losses.argsort(kind="stable")]

    def recommend(self, X: np.ndarray, budget: float | None) -> Recommendations:
        """Return the results of the selector's `predict`, `recommend` and `schedule`."""
        (neighbors, chosen), names = self._query_matrix(X), np.fromiter(self.heuristics, object)
        suitable = self._find_suitable(X, neighbors) | (np.arange(len(names)) == chosen[:, None])
        (schedules,) = self._build_schedules(neighbors, chosen, budget, 1)
        suitable_names = [names[row].tolist() for row in suitable]
        return Recommendations(neighbors, names[chosen].tolist(), suitable_names, schedules)

    def _build_schedules(
        self, neighbors: Neighbors, chosen: np.ndarray, budget: float | None, n_cores: int
    ) -> list[list[Schedule]]:
        budget = (self.cutoff or np.inf) if budget is None else budget
        cores = self._cost_model.build_schedules(
            neighbors, chosen, budget, self._max_slots, n_cores
        )
        return [core.to_lists(np.fromiter(self.heuristics, object)) for core in cores]

    def _query_matrix(self, X: Any) -> tuple[Neighbors, np.ndarray]:
        X = np.array(X, np.float64, order="C")
        if X.shape[1] != (expected := self.feature_range.shape[1]):
            raise ValueError(f"the model takes {expected} features, not {X.shape[1]}")
        return self._choose_heuristics(X)

    def _query_instance(self, values: Mapping[str, float] | None) -> tuple[Neighbors, np.ndarray]:
        if values is not None:
            return self._query_matrix([[values.get(n, np.nan) for n in self.features or values]])
        count = len(self.instances)
        rows = np.linspace(0, count - 1, min(count, MAX_PRIOR_ROWS)).round().astype(np.int32)[None]
        neighbors = Neighbors(rows, np.full(rows.shape, 1 / rows.size))
        return neighbors, self._cost_model.choose_heuristics(neighbors)
