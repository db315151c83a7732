"""A study's parameters as the unit cube, of which a trial may use only some axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial
from pymoo.core.problem import Problem
from pymoo.core.variable import Choice, Integer, Real

from pymoo_hh.mchh.space import Space

RANGE_WINDOW = 20  # the last trials with a parameter, whose ranges are merged
INACTIVE_POSITION = 0.5  # on the axis of a parameter that a trial does not use


def create_variable(distribution: Any) -> Real | Integer | Choice:
    """Return the variable for a parameter: its value, logarithm, step count or option index."""
    if isinstance(distribution, CategoricalDistribution):
        return Choice(options=list(range(len(distribution.choices))))
    low, high = distribution.low, distribution.high
    if distribution.log:
        margin = 0.5 if distribution.step else 0.0  # so that each bound has a whole cell
        return Real(bounds=(math.log(low - margin), math.log(high + margin)))
    if distribution.step:
        return Integer(bounds=(0, round((high - low) / distribution.step)))
    return Real(bounds=(low, high))


def encode_parameter(distribution: Any, value: Any) -> float:
    """Return the value of the variable for a parameter's `value`."""
    if isinstance(distribution, CategoricalDistribution):
        return int(distribution.to_internal_repr(value))
    if distribution.log:
        return math.log(value)
    return (value - distribution.low) / distribution.step if distribution.step else value


def decode_parameter(distribution: Any, number: float) -> Any:
    """The inverse of `encode_parameter`."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[int(number)]
    if distribution.log:
        return project_parameter(distribution, math.exp(number))
    step = distribution.step
    return project_parameter(distribution, distribution.low + number * step if step else number)


def project_parameter(distribution: Any, value: Any) -> Any:
    """Return the valid value of `distribution` that is nearest to `value`."""
    if isinstance(distribution, CategoricalDistribution):
        return value
    low, high, step = distribution.low, distribution.high, distribution.step
    if isinstance(distribution, FloatDistribution):
        value = low + round((value - low) / step) * step if step else value
        return float(min(max(value, low), high))
    quotient, remainder = divmod(round(value) - low, step)
    value = min(max(low + (quotient + round(remainder / step)) * step, low), high)
    # Optuna stores a parameter as a float, which may round a large integer out of its range.
    stored = float(value)
    candidates = map(int, (stored, math.nextafter(stored, low), math.nextafter(stored, high)))
    return next((x for x in candidates if low <= x <= high and (x - low) % step == 0), value)


def merge_distributions(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Return each parameter that can vary, with a range that covers its recent ranges."""
    histories: dict[str, list[Any]] = {}
    for trial in trials:
        for name, distribution in trial.distributions.items():
            histories.setdefault(name, []).append(distribution)
    merged = {}
    for name, history in sorted(histories.items()):
        last, recent = history[-1], history[-RANGE_WINDOW:]
        if not isinstance(last, CategoricalDistribution) and any(each != last for each in recent):
            low, high = min(each.low for each in recent), max(each.high for each in recent)
            step = 1 if isinstance(last, IntDistribution) else None
            last = type(last)(low, high, log=last.log, step=step)
        if not last.single():
            merged[name] = last
    return merged


class ConditionalSpace(Space):
    """A space that learns which parameters depend on a discrete one, and fixes the inactive ones.

    So a change to an inactive parameter leaves the point unchanged.
    """

    def __init__(self, distributions: dict[str, BaseDistribution], **counts: int) -> None:
        variables = {name: create_variable(each) for name, each in distributions.items()}
        self.distributions, self.problem = distributions, Problem(vars=variables, **counts)
        super().__init__(self.problem)
        self._inactive_point = super().project_points(np.full(self.dimension, INACTIVE_POSITION))
        self._inactive_variables = super().decode(self._inactive_point)
        # An axis, the axis that it depends on, and the cells of that one which deactivate it.
        self._conditions: list[tuple[int, int, np.ndarray]] = []

    def to_variables(self, params: dict[str, Any]) -> dict[str, Any]:
        return self._inactive_variables | {
            name: encode_parameter(each, params[name])
            for name, each in self.distributions.items()
            if name in params
        }

    def to_params(self, x: dict[str, Any]) -> dict[str, Any]:
        return {name: decode_parameter(each, x[name]) for name, each in self.distributions.items()}

    def infer_conditions(self, trials: Sequence[FrozenTrial]) -> None:
        """For each parameter that some trials lack, find a discrete one that predicts which."""
        active = np.array([[name in each.params for name in self.distributions] for each in trials])
        self._conditions = []
        if active.all():
            return
        points = np.array([self.encode(self.to_variables(trial.params)) for trial in trials])
        cells = np.floor(points * self.levels)
        order = np.argsort(-active.sum(axis=0), kind="stable")  # a parent precedes its children
        for axis in order[active.mean(axis=0)[order] < 1]:
            for parent in order[(self.levels[order] > 0) & (order != axis)]:
                enabling = cells[active[:, axis], parent]
                disabling = cells[~active[:, axis] & active[:, parent], parent]
                is_parent_active = active[active[:, axis], parent].all()
                if len(disabling) and is_parent_active and not np.isin(enabling, disabling).any():
                    self._conditions.append((axis, parent, np.unique(disabling)))
                    break

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest valid points, with inactive parameters at their fixed position."""
        points = super().project_points(points)
        is_inactive = np.zeros(points.shape, dtype=bool)
        for axis, parent, disabling in self._conditions:
            cells = np.floor(points[..., parent] * self.levels[parent])
            is_inactive[..., axis] = is_inactive[..., parent] | np.isin(cells, disabling)
        return np.where(is_inactive, self._inactive_point, points)

    def decode(self, point: np.ndarray) -> Any:
        return super().decode(self.project_points(point))
