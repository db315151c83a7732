"""The mapping between a problem's variables and the unit cube, in which operators work."""

import math
from typing import Any

import numpy as np
from pymoo.core.problem import Problem
from pymoo.core.variable import Binary, Choice, Integer

MAX_EXACT_INTEGER = 2**52  # above it, a float cannot hold the cell boundary n + 0.5
MAX_INT64_FLOAT = math.nextafter(2.0**63, 0)  # the largest float that converts to int64


class Space:
    """Maps a problem's values to points of the unit cube, and back.

    The cube has one axis for each variable that is not fixed by its bounds. The axis of a
    discrete variable is divided into equal cells, and a valid point lies at the centre of one.

    Parameters
    ----------
    problem : Problem
        Defines the variables and their bounds.
    dtype : type, optional
        The type of the variables, if the problem has no ``vtype``.
    permuted_items : ndarray, optional
        The sorted values of which every point is a permutation. They override the bounds.

    Attributes
    ----------
    dimension : int
        The number of axes.
    levels : ndarray
        The number of values on each axis; 0 for a real variable.
    is_ordered : ndarray of bool
        False for binary and categorical variables.
    cardinality : float
        The number of valid points; infinite with a real variable.
    """

    def __init__(
        self, problem: Problem, dtype: type | None = None, permuted_items: np.ndarray | None = None
    ) -> None:
        self._variables: dict[str, Any] | None = getattr(problem, "vars", None)
        self._permuted_items = permuted_items
        self._dtype: type = float
        if self._variables is None:
            kind = np.dtype(dtype if problem.vtype is None else problem.vtype).kind
            self._dtype = {"b": bool, "i": int, "u": int}.get(kind, float)
            low, high = (0, 1) if self._dtype is bool and problem.xl is None else problem.bounds()
            if permuted_items is not None:
                low, high = permuted_items[0], permuted_items[-1]
            names = [f"x[{index}]" for index in range(problem.n_var)]
            domains = [(low, high, self._dtype is not float, True)]
        else:
            names = list(self._variables)
            domains = [get_numeric_domain(variable) for variable in self._variables.values()]
        if not names:
            raise ValueError("the problem must set n_var or vars")
        low, high, is_discrete, is_ordered = (
            np.broadcast_to(np.array(column, dtype=float).ravel(), len(names))
            for column in zip(*domains, strict=True)
        )
        self._low = np.where(is_discrete, np.ceil(low), low)
        self._high = np.where(is_discrete, np.floor(high), high)
        for name, lower, upper in zip(names, self._low, self._high, strict=True):
            if not -np.inf < lower <= upper < np.inf:
                raise ValueError(
                    f"variable {name} needs finite bounds with a value between them, "
                    f"not {lower} to {upper}"
                )
        if self._dtype is int:
            self._low, self._high = np.clip([self._low, self._high], -(2.0**63), MAX_INT64_FLOAT)
        self._free = np.flatnonzero(self._low < self._high)
        if len(self._free) == 0:
            raise ValueError("every variable is fixed by its bounds: there is nothing to optimise")
        self.dimension = len(self._free)
        self._origin = (self._low - is_discrete / 2)[self._free]
        self._width = (self._high - self._low + is_discrete)[self._free]
        self.levels = np.where(is_discrete[self._free], self._width, 0)
        self.is_ordered = (is_ordered[self._free] > 0) & (self.levels != 2)
        self._discrete = np.flatnonzero(is_discrete)
        factors = self.levels if permuted_items is None else np.arange(1.0, len(names) + 1)
        self.cardinality = math.prod(factors.tolist()) if factors.all() else math.inf

    def encode(self, x: Any) -> np.ndarray:
        """Return the point of the unit cube for `x`, an array or a dict of variables."""
        numbers = self._to_numbers(x)
        if self.dimension < len(numbers):
            numbers = numbers[self._free]
        return (numbers - self._origin) / self._width

    def decode(self, point: np.ndarray) -> Any:
        """Return the valid variables nearest to `point`, as an array or a dict."""
        numbers = self._origin + point * self._width
        if self.dimension < len(self._low):
            numbers, free_numbers = self._low.copy(), numbers
            numbers[self._free] = free_numbers
        if len(self._discrete):
            numbers[self._discrete] = np.rint(numbers[self._discrete])
        numbers = np.minimum(np.maximum(numbers, self._low), self._high)
        if self._variables is None:
            return numbers.astype(self._dtype, copy=False)
        return {
            name: to_value(variable, number)
            for (name, variable), number in zip(self._variables.items(), numbers, strict=True)
        }

    def sample_uniformly(self, rng: np.random.Generator) -> Any:
        """Return random valid variables."""
        if self._permuted_items is not None:
            return rng.permutation(self._permuted_items)
        return self.decode(rng.random(self.dimension))

    def make_valid(self, x: Any) -> Any:
        """Return `x` itself if it is valid, and otherwise the nearest valid variables."""
        point = self.encode(x)
        if np.isnan(point).any():
            raise ValueError("it contains NaN")
        nearest = self.decode(point)
        is_valid = np.allclose(self._to_numbers(nearest), self._to_numbers(x), rtol=1e-12, atol=0)
        return x if is_valid else nearest

    def project_coordinate(self, axis: int, position: float) -> float:
        """Return the exact result of decoding and encoding `position` on `axis`."""
        origin, width, variable = self._origin[axis], self._width[axis], self._free[axis]
        number = origin + position * width
        number = np.rint(number) if self.levels[axis] else number
        return float((min(max(number, self._low[variable]), self._high[variable]) - origin) / width)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest valid points of the unit cube."""
        points = np.minimum(np.maximum(points, 0.0), 1.0)
        if len(self._discrete) == 0:
            return points
        levels = np.maximum(self.levels, 1)
        centers = (np.minimum(np.floor(points * levels), levels - 1) + 0.5) / levels
        return np.where(self.levels > 0, centers, points)

    def _to_numbers(self, x: Any) -> np.ndarray:
        if self._variables is not None:
            x = [to_number(name, variable, x[name]) for name, variable in self._variables.items()]
        numbers = np.asarray(x, dtype=float)
        if numbers.shape != self._low.shape:
            raise ValueError(f"expected shape {self._low.shape}, not {numbers.shape}")
        return numbers


def get_numeric_domain(variable: Any) -> tuple[Any, Any, bool, bool]:
    """Return the bounds of `to_number`, and whether `variable` is discrete and is ordered."""
    if isinstance(variable, Choice | Binary):
        return 0, len(variable.options) - 1 if isinstance(variable, Choice) else 1, True, False
    low, high = variable.bounds
    if offset := _get_offset(variable):
        low, high = 0, int(high) - offset
    return low, high, isinstance(variable, Integer), True


def to_number(name: str, variable: Any, value: Any) -> Any:
    """Return the index of a `Choice`'s option, or the value of any other variable."""
    if not isinstance(variable, Choice):
        return int(value) - offset if (offset := _get_offset(variable)) else value
    options = list(variable.options)
    if value not in options:
        raise ValueError(f"{value!r} is not an option of {name}")
    return options.index(value)


def to_value(variable: Any, number: float) -> Any:
    """The inverse of `to_number`."""
    if isinstance(variable, Choice):
        return variable.options[int(number)]
    if isinstance(variable, Integer):  # float(high) may be above high
        return min(_get_offset(variable) + int(number), int(variable.ub))
    return variable.vtype(number)


def _get_offset(variable: Any) -> int:
    """Return the lower bound of an `Integer` if floats cannot represent it, and otherwise 0."""
    is_large = isinstance(variable, Integer) and MAX_EXACT_INTEGER < abs(variable.lb or 0) < np.inf
    return int(variable.lb) if is_large else 0
