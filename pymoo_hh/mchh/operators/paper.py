"""The paper's four operators (section 3.2). They work on variables scaled to their bounds."""

from dataclasses import dataclass

import numpy as np

from pymoo_hh.mchh.search import Child, Operator, Search


class Clone(Operator):
    """An exact copy: the operator that a selector should learn to avoid."""

    def propose(self, search: Search) -> Child:
        parent = search.parent()
        point = search.archive.points[parent].copy()
        self._modify_point(point, search)
        return Child(point, parent)

    def _modify_point(self, point: np.ndarray, search: Search) -> None:
        pass


@dataclass
class Mutation(Clone):
    """Add Gaussian noise to one variable.

    Parameters
    ----------
    sigma : float
        The standard deviation, as a fraction of the variable's range.
    """

    sigma: float = 0.01

    def _modify_point(self, point: np.ndarray, search: Search) -> None:
        point[search.pick(len(point))] += self.sigma * search.rng.standard_normal()


class Replication(Clone):
    """Copy one variable over another."""

    def _modify_point(self, point: np.ndarray, search: Search) -> None:
        source, target = _sample_axis_pair(search)
        point[target] = point[source]


class Transposition(Clone):
    """Swap two variables, twice."""

    def _modify_point(self, point: np.ndarray, search: Search) -> None:
        for first, second in (_sample_axis_pair(search), _sample_axis_pair(search)):
            point[first], point[second] = point[second], point[first]


def _sample_axis_pair(search: Search) -> tuple[int, int]:
    dimension = search.space.dimension
    first = search.pick(dimension)
    return first, (first + 1 + search.pick(dimension - 1)) % dimension
