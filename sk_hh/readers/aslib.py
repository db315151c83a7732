"""Scenario directories of the Algorithm Selection Library (Bischl et al., 2016)."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from sk_hh._text import format_names
from sk_hh.readers.arff import read_arff
from sk_hh.readers.errors import TableError
from sk_hh.readers.files import read_text
from sk_hh.readers.scenario import FeatureStep, Scenario, align_instances
from sk_hh.readers.words import to_list

TEXT_COLUMNS = ("instance_id", "algorithm", "runstatus")
#: ASlib's missing value. Unquoted, it is YAML's indicator of a mapping key.
BARE_QUESTION_MARK = re.compile(r"(?m)([:\-\[,][ \t]*)\?(?=[ \t]*(?:$|[#\],}]))")


def read_aslib(directory: Path, steps: Sequence[str] | None) -> Scenario:
    """Read the first performance measure, as the median over repetitions, and the first folds."""
    path = directory / "description.txt"
    description = _read_description(path)
    measure, measure_type, maximize = (
        _get_first_entry(description, key, path)
        for key in ("performance_measures", "performance_type", "maximize")
    )
    if not isinstance(maximize, bool):
        raise TableError(f"{path}: maximize must be true or false, not {maximize!r}")
    is_runtime = measure_type == "runtime"

    features_path = directory / "feature_values.arff"
    features = read_instance_table(features_path)
    all_steps, selected_steps = _parse_steps(description, features.columns, path), None
    if steps is not None:
        selected_steps = _resolve_steps(steps, all_steps, description, path)
        provided = [name for step in selected_steps for name in all_steps[step].provides]
        features = features.loc[:, features.columns.isin(provided)]

    def align(table: pd.DataFrame, file_name: str) -> pd.DataFrame:
        return align_instances(table, directory / file_name, features.index, features_path)

    runs = _read_rows(directory / "algorithm_runs.arff", "algorithm", "runstatus", measure)

    def pivot_runs(values: pd.Series) -> pd.DataFrame:
        table = values.groupby([runs["instance_id"], runs["algorithm"]]).median().unstack()
        return align(table.rename_axis(index="instance", columns=None), "algorithm_runs.arff")

    costs, statuses, cutoff, bounds = runs[measure], runs["runstatus"].str.lower(), None, None
    if is_runtime:
        cutoff = _get_cutoff(description, costs, path)
        costs = costs.where(statuses == "ok", np.inf)
    if description.get("lower_bounds"):  # an export of ours, with capped or unexecuted runs
        run_bounds = runs[measure].where((statuses == "other") & is_runtime)
        run_bounds = run_bounds.mask(statuses == "not_applicable", 0)
        costs, bounds = costs.mask(run_bounds == 0), pivot_runs(run_bounds)

    step_costs = folds = None
    if is_runtime and (directory / "feature_costs.arff").exists():
        step_costs = read_instance_table(directory / "feature_costs.arff")
        step_costs = align(step_costs, "feature_costs.arff").fillna(0)
        step_costs = step_costs if selected_steps is None else step_costs.filter(selected_steps)
    if (directory / "cv.arff").exists():
        splits = _read_rows(directory / "cv.arff", "repetition", "fold").sort_values("repetition")
        folds = align(splits.groupby("instance_id").first(), "cv.arff")["fold"]

    may_drop_steps = steps is None and step_costs is not None
    return Scenario(
        features,
        pivot_runs(costs),
        cutoff,
        maximize,
        feature_costs=None if step_costs is None else step_costs.sum(axis=1),
        folds=folds,
        unit=str(description.get("runtime_unit", "seconds") if is_runtime else measure),
        lower_bounds=bounds,
        step_costs=step_costs if may_drop_steps else None,
        steps=all_steps if may_drop_steps else None,
    )


def _read_description(path: Path) -> dict[str, Any]:
    try:
        description = yaml.safe_load(BARE_QUESTION_MARK.sub(r"\1null", read_text(path)))
    except (yaml.YAMLError, RecursionError) as error:
        raise TableError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(description, dict):
        raise TableError(f"{path}: not a description of an ASlib scenario")
    return description


def _get_first_entry(description: dict[str, Any], key: str, path: Path) -> Any:
    value = description.get(key)
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, str | bool):
        raise TableError(f"{path}: {key} is missing")
    return value


def _get_cutoff(description: dict[str, Any], runtimes: pd.Series, path: Path) -> float:
    """Return the declared cutoff or, if there is none, just over the longest runtime."""
    cutoff = description.get("algorithm_cutoff_time")
    if cutoff in (None, "?", 0):
        cutoff = np.nextafter(runtimes[np.isfinite(runtimes)].max(), np.inf)
    if not 0 < pd.to_numeric(str(cutoff), errors="coerce") < np.inf:
        raise TableError(f"{path}: algorithm_cutoff_time must be a positive number or '?'")
    return float(cutoff)


def _parse_steps(
    description: dict[str, Any], features: Sequence[str], path: Path
) -> dict[str, FeatureStep]:
    """Return the feature steps, with a nominal attribute expanded to its one-hot columns."""
    steps = {}
    try:
        for name, entry in (description.get("feature_steps") or {}).items():
            attributes = set(to_list(entry.get("provides") or []))
            provided = [each for each in features if {each, each.partition("=")[0]} & attributes]
            steps[name] = FeatureStep(provided, to_list(entry.get("requires") or []))
    except AttributeError, TypeError:
        raise TableError(f"{path}: feature_steps must say what each step provides") from None
    return steps


def _resolve_steps(
    names: Sequence[str], steps: dict[str, FeatureStep], description: dict[str, Any], path: Path
) -> list[str]:
    """Expand ``default`` in `names`, and add the steps that they transitively require."""
    # The defaults may include steps that describe the algorithms, which a selector does not use.
    algorithm_steps = description.get("algorithm_feature_steps") or ()
    defaults = to_list(description.get("default_steps") or steps)
    defaults = [name for name in defaults if name not in algorithm_steps]
    pending = [each for name in names for each in (defaults if name == "default" else [name])]
    resolved: list[str] = []
    while pending:
        if (name := pending.pop()) not in steps:
            raise TableError(f"{path}: no feature step {name!r}; it has {format_names(steps, 20)}")
        if name not in resolved:
            resolved.append(name)
            pending += steps[name].requires
    return resolved


def read_instance_table(path: Path) -> pd.DataFrame:
    """Return each instance's mean over repetitions, with nominal attributes one-hot encoded."""
    table = _read_rows(path).drop(columns="repetition", errors="ignore")
    for name in table.select_dtypes("category"):
        indicators = pd.get_dummies(table[name], prefix=name, prefix_sep="=", dtype=float)
        indicators = indicators.where(table.pop(name).notna(), axis=0)
        table = table.join(indicators)
    return table.groupby("instance_id", sort=False).mean().rename_axis("instance")


def _read_rows(path: Path, *required: str) -> pd.DataFrame:
    """Read an ARFF file, and convert nominal attributes whose values are all numbers."""
    table = read_arff(path, TEXT_COLUMNS)
    if missing := [name for name in ("instance_id", *required) if name not in table]:
        raise TableError(f"{path}: no attribute {format_names(missing)}")
    for name in table.select_dtypes("category"):
        if pd.to_numeric(table[name].cat.categories, errors="coerce").notna().all():
            table[name] = table[name].astype(object).astype(float)
        elif name in required:
            raise TableError(f"{path}: the attribute {name!r} must be numeric")
    for name in table.columns.intersection(TEXT_COLUMNS):
        table[name] = table[name].fillna("?").astype(str)
    return table
