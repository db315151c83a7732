"""A parameter space, discretised. A configuration is an array with a level for each parameter."""

from collections.abc import Iterator, Mapping
from typing import Any

import ConfigSpace as cs
import numpy as np

#: Of a numeric parameter, evenly spaced on its scale. Its default is always added.
LEVEL_COUNT = 25
MAX_PARAMETER_COUNT, MAX_CHOICE_COUNT = 500, 200
_SIGNIFICANT_DIGITS = 4


class ParameterGrid:
    """An inactive parameter has its default level, so equal configurations are equal arrays.

    Attributes
    ----------
    values
        For each parameter, the Python value of each level.
    offsets
        Where each parameter's levels start in an array over all levels.
    coordinates
        For each parameter, its levels scaled to [0, 1], or None if they are unordered.
    """

    def __init__(self, space: cs.ConfigurationSpace) -> None:
        if len(space) > MAX_PARAMETER_COUNT:
            raise ValueError(
                f"the space has more than the limit of {MAX_PARAMETER_COUNT} parameters"
            )
        self.names, parameters = list(space), list(space.values())
        # In topological order, which is the space's own.
        self._conditions = [
            (index, condition)
            for index, name in enumerate(self.names)
            for condition in space.parent_conditions_of[name]
        ]
        self._forbidden_clauses = space.forbidden_clauses
        related = [
            *(item for _, condition in self._conditions for item in _list_operands(condition)),
            *(item for clause in self._forbidden_clauses for item in _list_operands(clause)),
        ]
        self.values = [
            _list_levels(
                item, [value for name, values in related if name == item.name for value in values]
            )
            for item in parameters
        ]
        self._parameters = parameters
        counts = [len(values) for values in self.values]
        self.offsets = np.cumsum([0, *counts[:-1]])
        self.level_counts = np.array(counts)
        vectors = [
            np.array([item.to_vector(value) for value in values], float)
            for item, values in zip(parameters, self.values, strict=True)
        ]
        self._vectors = np.concatenate(vectors)
        self.coordinates = [
            (vector - vector[0]) / np.ptp(vector) if item.ORDERABLE and len(vector) > 2 else None
            for item, vector in zip(parameters, vectors, strict=True)
        ]
        self.default = np.array(
            [self._find_level(index, item.default_value) for index, item in enumerate(parameters)]
        )
        #: The parameters whose value affects the activity or the legality of others.
        self.coupled_indices = sorted({self.names.index(name) for name, _ in related})
        self.forbidden_groups = [
            sorted({self.names.index(name) for name, _ in _list_operands(clause)})
            for clause in self._forbidden_clauses
        ]

    def normalize(self, configurations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Reset the inactive parameters of each row, and return which rows are legal."""
        if not self.coupled_indices:
            return configurations, np.ones(len(configurations), bool)
        vectors = self._compute_vectors(configurations)
        is_legal = np.ones(len(configurations), bool)
        for clause in self._forbidden_clauses:
            is_legal &= ~clause.is_forbidden_vector_array(vectors)
        return np.where(np.isnan(vectors.T), self.default, configurations), is_legal

    def to_parameters(self, configuration: np.ndarray) -> dict[str, Any]:
        """Return the active parameters as plain Python values."""
        is_inactive = np.isnan(self._compute_vectors(configuration[None])[:, 0]).tolist()
        columns = zip(self.names, self.values, configuration.tolist(), is_inactive, strict=True)
        return {name: values[level] for name, values, level, skip in columns if not skip}

    def from_parameters(self, parameters: Mapping[str, Any]) -> np.ndarray | None:
        """Return the nearest configuration to stored values; None if they are not of this space."""
        configuration = self.default.copy()
        for index, name in enumerate(self.names):
            if name in parameters:
                if (level := self._find_level(index, parameters[name])) is None:
                    return None
                configuration[index] = level
        return (
            configuration if self.to_parameters(configuration).keys() == parameters.keys() else None
        )

    def _find_level(self, index: int, value: Any) -> int | None:
        values, parameter = self.values[index], self._parameters[index]
        value = tuple(value) if isinstance(value, list) and value not in values else value
        if value in values:
            return values.index(value)
        if not (hasattr(parameter, "lower") and parameter.legal_value(value)):
            return None
        return int(np.abs(np.array(values) - value).argmin())

    def _compute_vectors(self, configurations: np.ndarray) -> np.ndarray:
        """Return ConfigSpace's representation, with a column for each row, and NaN if inactive."""
        vectors = self._vectors[(configurations + self.offsets).T]
        for index, condition in self._conditions:
            vectors[index, ~condition.satisfied_by_vector_array(vectors)] = np.nan
        return vectors


def _list_levels(parameter: Any, required_values: list[Any]) -> list[Any]:
    if not hasattr(parameter, "lower"):
        choices = getattr(parameter, "choices", getattr(parameter, "sequence", None))
        if len(choices := choices or [parameter.default_value]) > MAX_CHOICE_COUNT:
            raise ValueError(
                f"{parameter.name} has more than the limit of {MAX_CHOICE_COUNT} choices"
            )
        return [item.item() if isinstance(item, np.generic) else item for item in choices]
    lower, upper = parameter.lower, parameter.upper
    spaced = (np.geomspace if parameter.log else np.linspace)(
        float(lower), float(upper), LEVEL_COUNT
    )
    is_integer = isinstance(parameter.default_value, int | np.integer)
    # Round to the significant digits of the spacing, so that a narrow range keeps its levels.
    digits = _SIGNIFICANT_DIGITS - 2 - np.floor(np.log10(np.gradient(spaced)))
    rounded = [
        round(value, int(count)) for value, count in zip(spaced.tolist(), digits, strict=True)
    ]
    convert = round if is_integer else float
    values = {convert(value) for value in (*rounded[1:-1], lower, upper, *required_values)}
    default = convert(parameter.default_value)
    return sorted({default, *(item for item in values if lower <= item <= upper)})


def _list_operands(relation: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield each parameter that a condition or a clause tests, with the values that it names."""
    if hasattr(relation, "components"):
        for component in relation.components:
            yield from _list_operands(component)
        return
    values = list(relation.values) if hasattr(relation, "values") else []
    values += (
        [relation.value] if getattr(relation, "value", None) is not None and not values else []
    )
    for role in ("parent", "hyperparameter", "left", "right"):
        if hasattr(relation, role):
            yield getattr(relation, role).name, values
