"""The tables of one algorithm selection problem, aligned by instance name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sk_hh._text import format_names
from sk_hh.readers.errors import TableError

INSTANCE_TABLES = ("features", "costs", "feature_costs", "folds", "lower_bounds", "step_costs")


class FeatureStep(NamedTuple):
    """A group of features that are computed together."""

    provides: list[str]  # feature names
    requires: list[str]  # step names


@dataclass(frozen=True, eq=False)
class Scenario:
    """Features and costs of the same instances, in the same order.

    Attributes
    ----------
    features : DataFrame of shape (n_instances, n_features)
        NaN is a missing value.
    costs : DataFrame of shape (n_instances, n_heuristics)
        ``inf`` is a timeout or a failure. NaN is a failure too, unless `lower_bounds` has an
        entry for the run.
    cutoff : float or None
        The limit on a run, or None if costs are not runtimes or no limit is known.
    maximize : bool
        Whether ``costs`` holds a quality of which more is better.
    feature_costs : Series or None
        The cost of computing each instance's features, in the unit of the runtimes.
    folds : Series or None
        The test fold of each instance.
    unit : str
        What the costs measure, for tables and plots.
    lower_bounds : DataFrame or None
        The time at which each capped run was stopped, 0 for a run that was never executed, and NaN
        for the other runs. None if there are no such runs.
    step_costs : DataFrame of shape (n_instances, n_steps) or None
        `feature_costs` by feature step, if training may drop steps.
    steps : mapping from names to (provides, requires) or None
        The features of each of those steps, and the steps that it depends on.
    left_out : tuple of str
        The columns that the reader's options excluded.
    failure_words : mapping from str to int
        The words among the costs that were read as failed runs, with their counts.
    """

    features: pd.DataFrame
    costs: pd.DataFrame
    cutoff: float | None = None
    maximize: bool = False
    feature_costs: pd.Series | None = None
    folds: pd.Series | None = None
    unit: str = "cost"
    lower_bounds: pd.DataFrame | None = None
    step_costs: pd.DataFrame | None = None
    steps: Mapping[str, FeatureStep] | None = None
    left_out: tuple[str, ...] = ()
    failure_words: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, table in self._get_tables().items():
            if not isinstance(table, pd.DataFrame | pd.Series):
                raise TypeError(f"{name} must be a pandas table, not a {type(table).__name__}")
            if not table.index.equals(self.features.index):
                raise ValueError(f"features and {name} must list the same instances in one order")
            if name not in ("features", "folds"):
                reject_durations(table, name)
        if self.lower_bounds is not None:
            if set(self.lower_bounds.columns) != set(self.costs.columns):
                raise ValueError("costs and lower_bounds must have the same columns")
            bounds = self.lower_bounds[self.costs.columns]
            is_timeout = self.costs.isna() & (bounds >= (self.cutoff or np.inf))
            costs = self.costs.mask(is_timeout, np.inf)
            arrays = normalize_bounds(costs.to_numpy(float), bounds.to_numpy(float), self.cutoff)
            costs, bounds = (pd.DataFrame(array, *self.costs.axes) for array in arrays)
            object.__setattr__(self, "costs", costs)
            object.__setattr__(self, "lower_bounds", bounds if bounds.count().any() else None)

    def _get_tables(self) -> dict[str, Any]:
        tables = {name: getattr(self, name) for name in INSTANCE_TABLES}
        return {name: table for name, table in tables.items() if table is not None}

    def take(self, positions: np.ndarray) -> Scenario:
        """Return the scenario restricted to some instances.

        Parameters
        ----------
        positions : array-like of int
            The row indices to keep.
        """
        return replace(
            self, **{n: table.iloc[positions] for n, table in self._get_tables().items()}
        )

    def without_steps(self, dropped: Collection[str]) -> Scenario:
        """Return the scenario without some steps' features and costs.

        Parameters
        ----------
        dropped : list of str
            Names from `steps`.
        """
        if not dropped:
            return self
        if self.steps is None or self.step_costs is None or not set(dropped) <= set(self.steps):
            raise ValueError(f"the scenario lacks some of the steps {format_names(dropped)}")
        steps = {name: step for name, step in self.steps.items() if name not in dropped}
        removed = {feature for name in dropped for feature in self.steps[name].provides}
        removed -= {feature for step in steps.values() for feature in step.provides}
        step_costs = self.step_costs.drop(columns=list(dropped), errors="ignore")
        return replace(
            self,
            features=self.features.drop(columns=list(removed), errors="ignore"),
            feature_costs=step_costs.sum(axis=1),
            step_costs=step_costs,
            steps=steps,
        )


def normalize_bounds(
    costs: np.ndarray, bounds: np.ndarray, cutoff: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return costs and bounds in which every run has at most one of the two.

    A bound in (0, cutoff) marks a capped run. Beside a NaN cost, a bound of 0, or any
    bound on a quality, marks an unexecuted run and becomes 0.
    """
    bounds = np.where(np.isfinite(costs), np.nan, bounds)
    if cutoff is None:
        if (np.isinf(costs) & (bounds > 0)).any():
            raise ValueError("lower_bounds of capped runs are for runtimes; set a cutoff")
        bounds = np.where(np.isnan(bounds), np.nan, 0)
    is_kept = np.where(bounds == 0, np.isnan(costs), (bounds > 0) & (bounds < (cutoff or 0)))
    return np.where(is_kept, np.nan, costs), np.where(is_kept, bounds, np.nan)


def reject_durations(values: Any, name: str) -> None:
    """Reject timedeltas, which would be cast to a count of their internal unit."""
    if isinstance(values, pd.DataFrame):
        columns = [column for _, column in values.select_dtypes(exclude=float).items()]
    else:
        columns = [np.ravel(values)]
    if any(pd.api.types.infer_dtype(column).startswith("timedelta") for column in columns):
        raise ValueError(
            f"{name} must be numbers, not durations; convert them to the cutoff's unit, "
            "for example with .dt.total_seconds()"
        )


def check_any_finished(costs: pd.DataFrame, cutoff: float, source: object) -> None:
    """Reject runtimes that are all timeouts."""
    if not (costs.to_numpy(float) < cutoff).any():
        raise TableError(
            f"{source}: every run is past the cutoff of {cutoff:g}, so there is nothing to learn; "
            "are the cutoff and the runtimes in the same unit, and not in seconds and milliseconds?"
        )


def align_instances(
    table: pd.DataFrame, path: Path, instances: pd.Index, instances_path: Path
) -> pd.DataFrame:
    """Return `table`, read from `path`, in the order of `instances`."""
    if table.index.equals(instances):
        return table
    differences = [
        f"{format_names(names)} in {present} but not in {absent}"
        for names, present, absent in (
            (instances.difference(table.index), instances_path, path),
            (table.index.difference(instances), path, instances_path),
        )
        if len(names)
    ]
    if differences:
        raise TableError("the tables list different instances: " + "; ".join(differences))
    return table.loc[instances]
