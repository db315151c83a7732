"""A solver that asks a selector which strategies to run."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
lazy import pandas as pd

import csp_backend
from csp_backend import CSP, Result, Strategy
from csp_backend.modelling.problem import convert_to_csp
from csp_backend.solving.budget import SearchBudget
from csp_backend.strategy import CHAIN, StrategyLike
from sk_hh.selection.planning import Planner
lazy from csp_backend.labelling import Labels
lazy from sk_hh.csp.feature_extraction import CSPFeatures, load_model
lazy from sk_hh.selection.pipelines import unwrap_selector
lazy from sk_hh.selection.selector import HeuristicSelector

SHIPPED_MODEL_PATH = Path(__file__).with_name("shipped.npz")
#: A feature may exceed its training range by this fraction of the range, at either end.
RANGE_MARGIN = 0.1
WORK_PER_SECOND = 1.5e9  # roughly


class LearnedSolver(csp_backend.Solver):
    """Solve each instance with the strategies that a selector schedules for it.

    It is also a solver for ``constraint.Problem``. Enumeration uses the chain, since a
    selector has learned only how long a first solution takes.

    Parameters
    ----------
    model : estimator or path, default=None
        A fitted `HeuristicSelector` whose heuristics are names of strategies, alone or in a
        Pipeline or a search; or a file that holds one. None is the shipped model.
    strategies : list, default=()
        Your own strategies or orderings, if the selector was trained on some.
    head_start : int, default=10**6
        The work that the chain gets before the selector is asked. An instance that it
        solves by then, in about a millisecond, needs no features.
    time_limit, work_limit : default=None
        Limits on each call, unless `solve` is given its own.

    Examples
    --------
    >>> from csp_backend.generators import model_b
    >>> LearnedSolver().solve(model_b(tightness=0.25, seed=0), time_limit=20).status.value
    'unsat'
    """

    def __init__(
        self,
        model: Any = None,
        *,
        strategies: Iterable[StrategyLike] = (),
        head_start: int = 10**6,
        time_limit: float | None = None,
        work_limit: float | None = None,
    ) -> None:
        super().__init__(time_limit=time_limit, work_limit=work_limit)
        self._is_shipped, self.head_start = model is None, head_start
        self._transformers: list[Any] = []
        self._planner = self._load_planner(model)
        if self._planner.cutoff is not None and self._planner.unit not in SearchBudget._fields:
            raise ValueError(f"the model's costs are {self._planner.unit}, not seconds or work")
        custom = {str(each): each for each in map(Strategy.of, strategies)}
        self._strategies = {
            name: custom.get(name) or _parse_strategy(name) for name in self._planner.heuristics
        }
        self._feature_names = self._resolve_feature_names()
        low, high = self._planner.feature_range
        margin = RANGE_MARGIN * (high - low) + 1e-6  # a constant feature has rounding noise
        self._feature_bounds = low - margin, high + margin
        if head_start < 0:
            raise ValueError(f"head_start must be at least 0, not {head_start!r}")
        # Load the kernels now, so that no search is charged for it.
        csp_backend.features(CSP(("x",), (range(2),), ()), self._feature_names)
        self._build_schedule(np.nan_to_num(low), None)

    def _load_planner(self, model: Any) -> Planner:

        if model is None:
            model = _load_shipped_model()
        self.model = load_model(model) if isinstance(model, str | os.PathLike) else model
        self._transformers, selector = unwrap_selector(self.model)
        return Planner.from_selector(selector)

    @classmethod
    def from_labels(cls, labels: Labels, random_state: int | None = 0, **options: Any) -> Self:
        """Train on the result of `csp_backend.label`.

        Parameters
        ----------
        labels : Labels
        random_state : int or None, default=0
        **options
            The constructor's.
        """

        selector = HeuristicSelector(
            cutoff=labels.cutoff, unit=labels.unit, random_state=random_state
        )
        fit_parameters = {"lower_bounds": labels.lower_bounds}
        if labels.unit == "seconds":  # feature costs are measured only in seconds
            fit_parameters["feature_costs"] = labels.feature_costs
        return cls(selector.fit(labels.features, labels.runtimes, **fit_parameters), **options)

    def _resolve_feature_names(self) -> list[str]:
        """Return the model's input features, and drop its `CSPFeatures` step if it has one."""
        names, count = self._planner.features, self._planner.feature_range.shape[1]
        if self._transformers:
            if isinstance(first := self._transformers[0], CSPFeatures):
                return self._transformers.pop(0).get_feature_names_out().tolist()
            names = getattr(first, "feature_names_in_", None)
            count = getattr(first, "n_features_in_", 0)
        names = list(csp_backend.FEATURES if names is None else names)
        if count not in (0, len(names)):
            raise ValueError(
                f"the model takes {count} features and does not name them; train it "
                "on a DataFrame, or in a pipeline after CSPFeatures"
            )
        return names

    def _requires_chain(self, csp: CSP) -> bool:
        return self._is_shipped and csp.objective is not None

    def schedule(self, csp: CSP, budget: float = math.inf) -> list[tuple[Strategy, float]]:
        """Return the strategies to run in turn, each with its slot in the model's unit.

        They share the `budget`, or the model's cutoff if that is less. An instance with a feature
        outside the range of the training instances gets the chain alone. So does one
        with an objective, under the shipped model, which has seen none.

        Parameters
        ----------
        csp : CSP or Model
        budget : float, default=inf
        """
        csp = convert_to_csp(csp)
        if self._requires_chain(csp):
            return [(CHAIN, budget)]
        X: Any = np.array([list(csp_backend.features(csp, self._feature_names).values())])
        if self._transformers and hasattr(self._transformers[0], "feature_names_in_"):
            X = pd.DataFrame(X, columns=self._feature_names)
        for transformer in self._transformers:
            X = transformer.transform(X)
        X, (low, high), cutoff = np.asarray(X), self._feature_bounds, self._planner.cutoff
        if ((low > X) | (high < X)).any():
            return [(CHAIN, budget)]
        return self._build_schedule(X[0], cutoff and min(budget, cutoff))

    def _build_schedule(
        self, row: np.ndarray, budget: float | None
    ) -> list[tuple[Strategy, float]]:
        names = self._planner.features or map(str, range(len(row)))
        cores = self._planner.build_plan(dict(zip(names, row, strict=True)), budget)
        return [(self._strategies[name], length) for slots in cores for name, length in slots]

    def solve(
        self,
        csp: CSP,
        *,
        time_limit: float | None = None,
        work_limit: float | None = None,
        **options: Any,
    ) -> Result:
        """As `csp_backend.solve`. The result's `seconds` include features and selection.

        Parameters
        ----------
        csp : CSP or Model
        time_limit, work_limit : default=None
            If not given, the solver's own.
        **options
            `start`, `seed`, `n_jobs`, `relative_gap`, `progress` and `on_objective`.
        """
        csp, limit = (
            convert_to_csp(csp),
            SearchBudget.from_limits(*self._resolve_limits(time_limit, work_limit)),
        )
        unit = "work" if self._planner.unit == "work" else "seconds"

        def generate_slots() -> Iterator[tuple[Strategy, float]]:
            if self.head_start:
                yield CHAIN, self.head_start / (1 if unit == "work" else WORK_PER_SECOND)
            presolve = [] if self._requires_chain(csp) else self._planner.presolve
            yield from [(self._strategies[name], length) for name, length in presolve]
            budget = getattr(limit, unit) - sum(length for _, length in presolve)
            yield from self.schedule(csp, budget) if budget > 0 else [(CHAIN, math.inf)]

        return csp_backend.solve_in_turns(
            csp,
            generate_slots(),
            unit=unit,
            time_limit=limit.seconds,
            work_limit=limit.work,
            **options,
        )


class NumpyLearnedSolver(LearnedSolver):
    """A `LearnedSolver` that evaluates a saved model with NumPy, without importing scikit-learn."""

    def _load_planner(self, model: Any) -> Planner:
        return Planner.load(model or SHIPPED_MODEL_PATH)


@cache
def _load_shipped_model() -> Any:

    return load_model(SHIPPED_MODEL_PATH)


def _parse_strategy(name: object) -> Strategy:
    try:
        return Strategy.of(str(name))
    except ValueError as error:
        raise ValueError(
            f"the model's heuristic {name!r} is not a strategy ({error}); train on costs whose "
            "columns name strategies, and pass any of your own as `strategies`"
        ) from None
