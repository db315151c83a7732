"""Suites whose variables do not separate: C is rotated, and D's optimal set is a curve."""

import moocore
import numpy as np
from pymoo.core.problem import Problem
from pymoo.problems import get_problem
from scipy.stats import ortho_group

from pymoo_hh import reference_front


def _get_exponents(z: np.ndarray) -> np.ndarray:
    return np.linspace(0, 1, z.shape[1])


def _compute_rosenbrock(z: np.ndarray) -> np.ndarray:
    y = 4 * z + 1
    return (100 * (y[:, 1:] - y[:, :-1] ** 2) ** 2 + (y[:, :-1] - 1) ** 2).sum(axis=1) / 10


def _compute_rastrigin(z: np.ndarray, frequency: float, amplitude: float) -> np.ndarray:
    return (z**2 + amplitude * (1 - np.cos(2 * np.pi * frequency * z))).sum(axis=1)


# Each problem's front, its number of variables, and its distance from the front.
ROTATED = {
    "ellipsoid": ("zdt1", 10, lambda z: (1000 ** _get_exponents(z) * z**2).sum(axis=1)),
    "cigar": ("dtlz2", 12, lambda z: z[:, 0] ** 2 + 1000 * (z[:, 1:] ** 2).sum(axis=1)),
    "absolute": ("dtlz2", 10, lambda z: np.abs(z).sum(axis=1)),
    "rosenbrock": ("zdt1", 8, _compute_rosenbrock),
    "powers": ("zdt1", 14, lambda z: (np.abs(3 * z) ** (2 + 4 * _get_exponents(z))).sum(axis=1)),
    "rastrigin": ("dtlz2", 8, lambda z: _compute_rastrigin(3 * z, 1, 0.1)),
    "dtlz1": ("dtlz1", 7, lambda z: 100 * _compute_rastrigin(z, 10, 1)),
    "dtlz6": ("dtlz6", 12, lambda z: (np.abs(z) ** 0.1).sum(axis=1)),
    "zdt1": ("zdt1", 14, lambda z: 9 * np.abs(z).mean(axis=1)),
    "zdt4": ("zdt1", 10, lambda z: _compute_rastrigin(10 * z, 2, 10)),
}


class RotatedProblem(Problem):
    """A front's shape, and a distance from it of z = Q (x - c), with Q and c drawn at random."""

    def __init__(self, name: str, seed: int) -> None:
        self.shape, n_var, self.distance = ROTATED[name]
        n_obj = 2 if self.shape == "zdt1" else 3
        super().__init__(n_var=n_var, n_obj=n_obj, xl=0.0, xu=1.0)
        self.base = get_problem(self.shape, n_var=n_var)
        rng, size = np.random.default_rng([seed, 2]), n_var - n_obj + 1
        self.rotation = ortho_group.rvs(size, random_state=rng)
        self.center = rng.uniform(0.3, 0.7, size)

    def _evaluate(self, X, out, *args, **kwargs):
        position, distance_variables = np.hsplit(X, [self.n_obj - 1])
        g = self.distance((distance_variables - self.center) @ self.rotation)
        if self.shape == "zdt1":
            out["F"] = np.column_stack([position, (1 + g) - np.sqrt(position[:, 0] * (1 + g))])
            return
        if self.shape == "dtlz6":
            second = (1 + 2 * g * position[:, 1]) / (2 + 2 * g)
            position = np.column_stack([position[:, 0], second])
        out["F"] = self.base.obj_func(position, g)

    def _calc_pareto_front(self):
        return reference_front(self.base)


class UFProblem(Problem):
    """UF1 to UF8 of the CEC 2009 competition, in 10 variables."""

    def __init__(self, number: int) -> None:
        self.number, n_obj = number, 3 if number == 8 else 2
        bound = 2.0 if number in (4, 8) else 1.0
        low, high = np.full(10, 0.0 if number == 3 else -bound), np.full(10, bound)
        low[: n_obj - 1], high[: n_obj - 1] = 0, 1
        super().__init__(n_var=10, n_obj=n_obj, xl=low, xu=high)

    def _evaluate(self, X, out, *args, **kwargs):
        j = np.arange(self.n_obj, 11)
        y = X[:, self.n_obj - 1 :] - self._compute_pareto_set(X, j)
        groups = [(j - 1) % self.n_obj == index for index in range(self.n_obj)]
        distances = [
            2 * self._compute_distance(y[:, group], j[group]) / group.sum() for group in groups
        ]
        out["F"] = self._compute_shape(X) + np.column_stack(distances)

    def _compute_pareto_set(self, X, j):
        x = X[:, :1]
        angle = 6 * np.pi * x + j * np.pi / 10
        if self.number == 2:
            amplitude = 0.3 * x**2 * np.cos(4 * angle) + 0.6 * x
            return amplitude * np.where(j % 2, np.cos(angle), np.sin(angle))
        if self.number == 3:
            return x ** (0.5 + 1.5 * (j - 2) / 8)
        if self.number == 8:
            return 2 * X[:, 1:2] * np.sin(2 * np.pi * x + j * np.pi / 10)
        return np.sin(angle)

    def _compute_distance(self, y, j):
        if self.number in (3, 6):
            return 4 * (y**2).sum(axis=1) - 2 * np.cos(20 * np.pi * y / np.sqrt(j)).prod(axis=1) + 2
        if self.number == 4:
            return (np.abs(y) / (1 + np.exp(2 * np.abs(y)))).sum(axis=1)
        if self.number == 5:
            return (2 * y**2 - np.cos(4 * np.pi * y) + 1).sum(axis=1)
        return (y**2).sum(axis=1)

    def _compute_shape(self, X):
        x = X[:, 0]
        if self.number == 8:
            a, b = np.pi / 2 * X[:, :2].T
            return np.column_stack([np.cos(a) * np.cos(b), np.cos(a) * np.sin(b), np.sin(a)])
        if self.number <= 4:
            return np.column_stack([x, 1 - (x**2 if self.number == 4 else np.sqrt(x))])
        if self.number == 7:
            return np.column_stack([x**0.2, 1 - x**0.2])
        gaps = {5: 0.15 * np.abs(np.sin(20 * np.pi * x)), 6: 0.7 * np.sin(4 * np.pi * x).clip(0)}
        return np.column_stack([x, 1 - x]) + gaps[self.number][:, None]

    def _calc_pareto_front(self):
        if self.number == 8:
            return reference_front(get_problem("dtlz2"))
        x = np.linspace(0, 1, 21 if self.number == 5 else 1001) ** (5 if self.number == 7 else 1)
        return moocore.filter_dominated(self._compute_shape(x[:, None]))
