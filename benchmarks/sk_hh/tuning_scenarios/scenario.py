"""The list of scenarios, and the measurement of a configuration on the test instances."""

import hashlib
import importlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from ConfigSpace import ConfigurationSpace

from benchmarks.common import CACHE
from benchmarks.sk_hh.tuning_scenarios.spaces import convert_to_parameters
from hh_core.io.atomic import replace_files

# A name is "MODULE-FAMILY", and an instance is "FAMILY-SEED".
DEVELOPMENT = ("cadical-random", "clasp-queens", "cp_sat-jobshop", "highs-multicommodity")
HELD_OUT = ("cadical-coloring", "clasp-hamiltonian", "cp_sat-auction", "vrp-windows")
MIXED = "cp_sat-mixed"
MIXED_FAMILIES = ("jobshop", "knapsack", "quasigroup")

TRAINING_COUNT = 60
TEST_COUNT = 120
CUTOFF_FACTOR = 10  # cutoff / mean default cost
TIMEOUT_PENALTY = 2  # PAR2


@dataclass(frozen=True)
class Scenario:
    """A solver, its parameter space and its instances.

    `solve(instance, limit, **parameters)` returns the work, or inf if that exceeds `limit`.
    If `is_quality`, `solve(instance, **parameters)` returns an objective to minimize after a
    fixed number of iterations, or inf without a feasible solution, and every run costs 1.
    """

    name: str
    solve: Callable[..., float]
    space: ConfigurationSpace
    training: list[str]
    test: list[str]
    features: Callable[[str], dict[str, float]] | None = None
    compute_best_known: Callable[[str], float] | None = None

    @property
    def is_quality(self) -> bool:
        return self.compute_best_known is not None

    @property
    def defaults(self) -> dict[str, Any]:
        return convert_to_parameters(self.space.get_default_configuration())

    @cached_property
    def mean_default_cost(self) -> float:
        """The mean work of the defaults on the training instances, without a limit."""
        if self.is_quality:
            return 1.0
        return float(self._measure_instances(self.training, self.defaults, math.inf).mean())

    @property
    def cutoff(self) -> float:
        return 1.0 if self.is_quality else CUTOFF_FACTOR * self.mean_default_cost

    def measure_test_costs(self, parameters: Mapping[str, Any]) -> np.ndarray:
        """Return each test instance's PAR2 cost, or its relative gap (at most 1) for a quality."""
        values = self._measure_instances(self.test, convert_to_parameters(parameters), self.cutoff)
        if self.compute_best_known is None:
            return np.minimum(values, TIMEOUT_PENALTY * self.cutoff)
        best_known = self._load_or_compute(self.compute_best_known, self.test, "best known")
        return np.minimum(values / best_known - 1, 1)

    def measure_speedup(self, parameters: Mapping[str, Any]) -> float:
        """Return the mean test cost of the defaults divided by that of `parameters`."""
        default_costs = self.measure_test_costs(self.defaults)
        return float(default_costs.mean() / self.measure_test_costs(parameters).mean())

    def _measure_instances(
        self, instances: list[str], parameters: dict[str, Any], limit: float
    ) -> np.ndarray:
        arguments = () if self.is_quality else (limit,)
        return self._load_or_compute(
            lambda instance: self.solve(instance, *arguments, **parameters),
            instances,
            [parameters, limit],
        )

    def _load_or_compute(
        self, function: Callable[[str], float], instances: list[str], key: object
    ) -> np.ndarray:
        """Cache the values on disk. Delete the directory after changing a solver or generator."""
        digest = hashlib.sha256(json.dumps([key, instances], sort_keys=True).encode()).hexdigest()
        path = CACHE / "tuning_scenarios" / self.name / f"{digest[:16]}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_files({path: json.dumps(list(map(function, instances))).encode()})
        return np.array(json.loads(path.read_bytes()), dtype=float)


@cache
def load_scenario(name: str) -> Scenario:
    """Return the scenario `name`, importing only its own solver."""
    names = (*DEVELOPMENT, *HELD_OUT, MIXED)
    if name not in names:
        raise ValueError(f"name must be one of {', '.join(names)}, got {name!r}")
    module_name, family = name.split("-")
    module = importlib.import_module(f"{__spec__.parent}.{module_name}")
    families = MIXED_FAMILIES if name == MIXED else (family,)
    instances = [
        f"{families[seed % len(families)]}-{seed}" for seed in range(TRAINING_COUNT + TEST_COUNT)
    ]
    return Scenario(
        name,
        module.solve,
        module.create_space(),
        instances[:TRAINING_COUNT],
        instances[TRAINING_COUNT:],
        getattr(module, "compute_features", None),
        getattr(module, "compute_best_known", None),
    )
