"""Labels as the files of an ASlib scenario (Bischl et al., Artificial Intelligence 237, 2016)."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from hh_core.execution.runs import Limits, RunStatus
from hh_core.execution.store import NO_ENGINE, CostDefinition

_FEATURE_STEP = "all"
_FOLD_COUNT = 10
_RUN_STATUSES = "{ok, timeout, memout, not_applicable, crash, other}"
_STEP_STATUSES = "{ok, timeout, memout, presolved, crash, unknown, other}"
_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "%": r"\%", "\n": r"\n", "\r": r"\r"})


def format_scenario(name: str, labels: Any, cost: CostDefinition | None) -> dict[str, str]:
    """Return the text of each file, by its name, for a `Labels`."""
    features, instances = labels.features, list(labels.features.index)
    seconds = np.zeros(len(instances)) if labels.feature_costs is None else labels.feature_costs
    statuses = np.where(features.notna().any(axis="columns"), "ok", "other").tolist()
    folds = np.random.default_rng(0).permutation(len(instances)) % _FOLD_COUNT + 1
    measure = "quality" if labels.unit == "quality" else "runtime"
    run_columns = {"algorithm": "STRING", measure: "NUMERIC", "runstatus": _RUN_STATUSES}
    tables: dict[str, tuple[Mapping[str, str], Iterable[Sequence[object]]]] = {
        "algorithm_runs": (run_columns, _iterate_runs(labels)),
        "feature_values": (dict.fromkeys(features, "NUMERIC"), features.itertuples()),
        "feature_costs": ({_FEATURE_STEP: "NUMERIC"}, zip(instances, seconds, strict=True)),
        "feature_runstatus": (
            {_FEATURE_STEP: _STEP_STATUSES},
            zip(instances, statuses, strict=True),
        ),
        "cv": ({"fold": "NUMERIC"}, zip(instances, folds, strict=True)),
    }
    cost = cost or CostDefinition(labels.unit, Limits(labels.cutoff or math.inf))
    limits = {
        "algorithm_cutoff_time": cost.limits.cutoff,
        "algorithm_cutoff_memory": cost.limits.memory_mb,
        "features_cutoff_time": cost.feature_cutoff,
        "features_cutoff_memory": cost.limits.memory_mb,
    }
    description = {
        "scenario_id": name,
        "performance_measures": [measure],
        "performance_type": ["solution_quality" if measure == "quality" else "runtime"],
        "maximize": [labels.maximize],
        **{key: limit if limit < math.inf else "?" for key, limit in limits.items()},
        "features_deterministic": list(features),
        "features_stochastic": None,
        "number_of_feature_steps": 1,
        "feature_steps": {_FEATURE_STEP: {"provides": list(features)}},
        "default_steps": [_FEATURE_STEP],
        "metainfo_algorithms": {
            solver: {"configuration": "", "deterministic": labels.engine != NO_ENGINE}
            for solver in labels.runtimes
        },
    }
    description["lower_bounds"] = bool(labels.lower_bounds.notna().any(axis=None))
    if measure == "runtime":
        description["runtime_unit"] = labels.unit
    else:
        description["imputed_failures"] = True
    solvers = f"csp_backend, engine {labels.engine}," if labels.engine else "a portfolio"
    return {
        "description.txt": yaml.safe_dump(description),
        "readme.txt": f"Runs of {solvers} in {labels.unit}.\n",
        **{f"{name}.arff": _format_arff(name, *table) for name, table in tables.items()},
    }


def _iterate_runs(labels: Any) -> Iterator[tuple[object, ...]]:
    """ASlib allows no missing performance: a failure gets the cutoff, or the worst quality."""
    costs, imputed = labels.runtimes, labels.cutoff
    if imputed is None:
        qualities = costs.values[np.isfinite(costs.values)]
        imputed = (min if labels.maximize else max)(qualities, default=0.0)
    columns = [
        table.reindex_like(costs).values.flat
        for table in (costs, labels.lower_bounds, labels.statuses)
    ]
    pairs = ((instance, solver) for instance in costs.index for solver in costs)
    for names, cost, bound, status in zip(pairs, *columns, strict=True):
        if math.isfinite(cost):
            yield *names, cost, "ok"
        elif bound > 0:
            yield *names, bound, "other"
        elif status in (RunStatus.MEMOUT, RunStatus.CRASH):
            yield *names, imputed, status
        else:
            other = "other" if status == RunStatus.WRONG else "timeout"
            yield *names, imputed, "not_applicable" if math.isnan(cost) else other


def _format_arff(
    relation: str, columns: Mapping[str, str], rows: Iterable[Sequence[object]]
) -> str:
    columns = {"instance_id": "STRING", "repetition": "NUMERIC", **columns}
    lines = [
        f"@RELATION {relation}\n",
        *(f"@ATTRIBUTE {_format_cell(name)} {kind}" for name, kind in columns.items()),
        "\n@DATA",
        *(",".join(map(_format_cell, (name, 1, *cells))) for name, *cells in rows),
    ]
    return "\n".join(lines) + "\n"


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return value if value.isidentifier() else f"'{value.translate(_ESCAPES)}'"
    return "?" if isinstance(value, float) and not math.isfinite(value) else str(value)
