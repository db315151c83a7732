"""Journals of version 1, which release 0.2.0 wrote."""

import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from pymoo.core.problem import Problem

from pymoo_hh.mchh.journal.records import Record, to_json_line, to_json_value

# Version 1 names an operator by its key in the default pool or, in a list, by its class.
RENAMED_OPERATORS = {
    "survey": "bayesian_optimization",
    "refine": "coordinate_line_search",
    "probe": "global_line_search",
    "graft": "incumbent_crossover",
    "trace": "predictor_corrector",
    "screen": "surrogate_de",
    "descend": "surrogate_descent",
    "evolve": "surrogate_cmaes",
    "newton": "trust_region_newton",
    "scout": "trust_region_restart",
    "switch": "discrete_mutation",
    "mix": "uniform_crossover",
    "screen switch": "discrete_prescreening",
    "resample": "resampling",
    "Survey": "BayesianOptimization",
    "Refine": "CoordinateLineSearch",
    "Probe": "GlobalLineSearch",
    "Graft": "IncumbentCrossover",
    "Trace": "PredictorCorrector",
    "Screen": "SurrogatePrescreening",
    "Descend": "SurrogateDescent",
    "Evolve": "SurrogateCMAES",
    "Newton": "TrustRegionNewton",
    "Scout": "TrustRegionRestart",
    "Switch": "DiscreteMutation",
    "Mix": "UniformCrossover",
    "Resample": "Resampling",
    "Nudge": "CoordinateMutation",
    "Reset": "RandomResetMutation",
    "Differential": "DifferentialMutation",
    "Gaussian": "GaussianMutation",
    "Fill": "FrontInterpolation",
}


def rename_operator(name: str, user_names: Collection[str]) -> str:
    """Return the current name of an operator, unless the user's pool has one called `name`."""
    stem, _, number = name.rpartition(" ")
    stem, suffix = (stem, f" {number}") if number.isdigit() else (name, "")
    return name if name in user_names else RENAMED_OPERATORS.get(stem, stem) + suffix


def find_changed_attributes(header: Record, problem: Problem) -> list[str]:
    """Return the attributes that differ from the numbers and checksums in a version 1 header."""
    return [
        name
        for name, stored in header.get("data", {}).items()
        if _summarize_attribute(name, vars(problem).get(name)) not in (None, stored)
    ]


def _summarize_attribute(name: str, value: Any) -> Any:
    content = None
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        return to_json_value(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        content = value.tobytes()
    elif isinstance(value, str | os.PathLike):
        content = os.fsencode(value)
    elif isinstance(value, list | tuple | dict):
        if not value:
            return 0
        with suppress(TypeError, RecursionError):  # JSON cannot represent it
            content = to_json_line({name: value})
    return None if content is None else f"crc32 {zlib.crc32(content):08x}"
