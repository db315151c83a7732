"""A compact notation for ConfigSpace spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ConfigSpace import Categorical, ConfigurationSpace, Float, InCondition, Integer

ON = [True, False]
OFF = [False, True]
LOG = "log"


def build_space(
    domains: Mapping[str, list | tuple], conditions: Mapping[tuple, str] = frozendict()
) -> ConfigurationSpace:
    """Build a space from its domains and conditions.

    A domain is a list of choices, default first, or `(lower, default, upper[, LOG])`, which is
    an integer range if `lower` is an int. A condition maps `(parent, *values)` to the
    space-separated names of the parameters that are active for those values.
    """
    space = ConfigurationSpace()
    for name, domain in domains.items():
        if isinstance(domain, list):
            space.add(Categorical(name, domain, default=domain[0]))
        else:
            lower, default, upper, *scale = domain
            create_range = Integer if isinstance(lower, int) else Float
            space.add(create_range(name, (lower, upper), default=default, log=LOG in scale))
    for (parent, *values), children in conditions.items():
        space.add([InCondition(space[child], space[parent], values) for child in children.split()])
    return space


def convert_to_parameters(configuration: Mapping[str, Any]) -> dict[str, Any]:
    """Return the active parameters as plain Python values."""
    return {
        str(name): value.item() if isinstance(value, np.generic) else value
        for name, value in configuration.items()
    }
