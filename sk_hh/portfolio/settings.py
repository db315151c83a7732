"""A portfolio's solvers, limits and rules, validated."""

import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hh_core.execution.runs import Clock, Limits
from sk_hh.portfolio.command_files import check_command_files
from sk_hh.portfolio.solvers import Command, Metered, SolverLike
lazy from hh_core.execution.store import CostDefinition

FEATURES_ROLE, CHECK_ROLE = "the features", "the check"
#: The default `feature_cutoff` as a fraction of the cutoff, so that solving has as long.
FEATURE_CUTOFF_FRACTION = 0.5


@dataclass
class Settings:
    """The parameters of `Portfolio`. A limit that is None gets its default."""

    solvers: Mapping[str, SolverLike]
    features: Command | Callable[[Any], Mapping[str, float]] | None
    check: Command | Callable[[Any, Any], bool] | None
    verdict: Callable[[Any], object] | None
    quality: bool | Callable[[Any], float]
    maximize: bool
    cutoff: float
    memory_mb: float
    feature_cutoff: float
    clock: str

    def __post_init__(self) -> None:
        if not self.solvers:
            raise ValueError("there is no solver to run")
        for name, solver in self.solvers.items():
            if not isinstance(name, str) or not name.strip() or name == "instance":
                raise ValueError(f"{name!r} cannot be a solver's name")
            if not (isinstance(solver, Command | Metered) or callable(solver)):
                raise TypeError(f"{name} must be a Command, a Metered or a function: {solver!r}")
            if isinstance(solver, Metered) and self.quality:
                raise ValueError(f"{name} is metered, so its cost cannot be a quality")
            if isinstance(solver, Command) and solver.quality and not self.quality:
                raise ValueError(f"{name} has a quality: set the portfolio's quality to true")
        for name in ("features", "check"):
            value = getattr(self, name)
            if not (value is None or isinstance(value, Command) or callable(value)):
                raise TypeError(f"{name} must be a Command or a function, not {value!r}")
        if not (isinstance(self.quality, bool) or callable(self.quality)):
            raise TypeError(f"quality must be True, False or a function, not {self.quality!r}")
        if self.maximize and not self.quality:
            raise ValueError("maximize is for a quality: set quality to true")
        if self.clock not in (Clock.WALL, Clock.CPU):
            raise ValueError(f"clock must be 'wall' or 'cpu', not {self.clock!r}")
        self.cutoff = validate_positive("cutoff", self.cutoff)
        self.memory_mb = validate_positive("memory_mb", self.memory_mb, math.inf)
        default = FEATURE_CUTOFF_FRACTION * self.cutoff
        self.feature_cutoff = validate_positive("feature_cutoff", self.feature_cutoff, default)

    @property
    def is_metered(self) -> bool:
        return all(isinstance(solver, Metered) for solver in self.solvers.values())

    @property
    def limits(self) -> Limits:
        return Limits(
            self.cutoff, self.memory_mb, Clock.WORK if self.is_metered else Clock(self.clock)
        )

    @property
    def cost(self) -> CostDefinition:
        unit = "quality" if self.quality else "work" if self.is_metered else "seconds"
        return CostDefinition(unit, self.limits, self.maximize, self.feature_cutoff)

    def list_commands(self) -> list[tuple[str, Command]]:
        roles = [*self.solvers.items(), (FEATURES_ROLE, self.features), (CHECK_ROLE, self.check)]
        return [(role, value) for role, value in roles if isinstance(value, Command)]

    def check_programs(self) -> None:
        for role, command in self.list_commands():
            check_command_files(command, role)

    def check_instance_type(self, instance: Any) -> None:
        commands = self.list_commands()
        if commands and not isinstance(instance, str | os.PathLike | numbers.Real):
            role, type_name = commands[0][0], type(instance).__name__
            raise TypeError(f"{role}: a command takes a file, and not a {type_name}")


def validate_positive(name: str, value: Any, default: float | None = None) -> float:
    if value is None and default is not None:
        return default
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}")
    return float(value)
