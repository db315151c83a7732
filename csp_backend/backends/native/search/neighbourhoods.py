"""Select the variables that a move relaxes."""

import re
from collections.abc import Callable, Hashable
from functools import cached_property, partial

import numpy as np

from csp_backend.backends.assignments import decode_solution
from csp_backend.backends.native.engine.controller import SearchController
from csp_backend.modelling.problem import CSP, Integers
from csp_backend.strategy import Neighbourhood, get_function_name

_INTEGER = re.compile(r"\d+")


class Neighbourhoods:
    """Each `select_*` method returns `size` variables of `scope`.

    The search must be at its root, with the current solution as its phases.
    """

    def __init__(self, csp: CSP, search: SearchController, rng: np.random.Generator) -> None:
        self._csp, self._search, self._rng = csp, search, rng

    def select_at_random(self, scope: Integers, size: int) -> Integers:
        return self._rng.choice(scope, size, replace=False, shuffle=False)

    def select_by_value(self, scope: Integers, size: int) -> Integers:
        """Select the values nearest to a random variable's: in a schedule, a time window."""
        values = self._search.get_phases()[scope]
        distances = np.abs(values - values[self._rng.integers(len(scope))])
        return self._select_smallest(scope, size, distances)

    def select_by_index(self, scope: Integers, size: int) -> Integers:
        """Select whole rows or columns of the arrays, either adjacent or random ones."""
        axis, are_adjacent, centre = self._rng.integers([2, 2, len(scope)])
        indexes = self._array_indexes[axis][scope]
        if are_adjacent:
            return self._select_smallest(scope, size, np.abs(indexes - indexes[centre]))
        return self._select_smallest(scope, size, self._rng.permutation(indexes.max() + 1)[indexes])

    def select_by_graph(self, scope: Integers, size: int, by_propagation: bool = False) -> Integers:
        """Select variables near a random one in the constraint graph, or that its value prunes."""
        seed_variable = scope[self._rng.integers(len(scope))]
        related = self._search.find_related_variables(seed_variable, scope, size, by_propagation)
        if len(related) == size:
            return related
        others = scope[~np.isin(scope, related, kind="table")]
        return np.append(related, self.select_at_random(others, size - len(related)))

    def call_custom(self, function: Neighbourhood, size: int) -> Integers:
        values = self._search.get_phases()[: self._search.n_model_variables]
        self._search.add_work(100 * len(values))
        names = list(function(decode_solution(self._csp, values), size, self._rng))
        if unknown := [name for name in names if name not in self._variable_indexes]:
            raise ValueError(
                f"the neighbourhood {get_function_name(function)} returned {unknown[0]!r}, "
                "which is not the name of a variable"
            )
        return np.unique(np.array([self._variable_indexes[name] for name in names], np.int64))

    def _select_smallest(self, scope: Integers, size: int, keys: Integers) -> Integers:
        """Return the variables with the smallest keys, breaking ties at random."""
        return scope[np.argpartition(keys + self._rng.random(len(scope)), size - 1)[:size]]

    @cached_property
    def _variable_indexes(self) -> dict[Hashable, int]:
        return {name: variable for variable, name in enumerate(self._csp.names)}

    @cached_property
    def _array_indexes(self) -> list[Integers]:
        """The ranks of each variable's first and last array index; 0 for auxiliary variables."""
        indexes = [
            _INTEGER.findall(str(name).split("[", 1)[-1]) or ["0"] for name in self._csp.names
        ]
        indexes += [["0"]] * (self._search.n_variables - len(indexes))
        axes = ([float(each[axis]) for each in indexes] for axis in (0, -1))
        return [np.unique(axis, return_inverse=True)[1] for axis in axes]


BUILT_IN_NEIGHBOURHOODS: dict[str, Callable[[Neighbourhoods, Integers, int], Integers]] = {
    "everything": lambda _, scope, size: scope,
    "scatter": Neighbourhoods.select_at_random,
    "window": Neighbourhoods.select_by_value,
    "rows": Neighbourhoods.select_by_index,
    "graph": Neighbourhoods.select_by_graph,
    "propagation": partial(Neighbourhoods.select_by_graph, by_propagation=True),
}
