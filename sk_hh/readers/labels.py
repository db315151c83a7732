"""The run directory that `sk-hh label` and `csp-backend label` write."""

import io
import json
from pathlib import Path

import pandas as pd

from hh_core.execution.database import FORMAT_VERSION, STORE_FILE
from hh_core.labelling.directory import METADATA_FILE
from hh_core.labelling.tables import Labels
from sk_hh.readers.files import read_text
from sk_hh.readers.scenario import Scenario, TableError


def is_labels(directory: Path) -> bool:
    return (directory / METADATA_FILE).is_file() or (directory / STORE_FILE).is_file()


def read_labels(directory: Path) -> Scenario:
    """Read the store or, in a copy of the directory that lacks it, the exported tables."""
    if not (directory / STORE_FILE).is_file():
        return _read_exported_tables(directory)
    labels = Labels.load(directory)
    if labels.runtimes.empty:
        raise TableError(f"{directory}: no run has finished yet")
    tables = labels.features, labels.runtimes, labels.cutoff, labels.maximize, labels.feature_costs
    return Scenario(*tables, None, labels.unit, labels.lower_bounds)


def _read_exported_tables(directory: Path) -> Scenario:
    path = directory / METADATA_FILE
    try:
        metadata = json.loads(read_text(path))
        version, unit, cutoff = int(metadata["format"]), str(metadata["unit"]), metadata["cutoff"]
        cutoff = None if cutoff is None else float(cutoff)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise TableError(f"{path}: needs a format, a unit and a cutoff ({error!r})") from None
    if version > FORMAT_VERSION:
        raise TableError(f"{path}: format {version} needs a newer release of hyperheuristics")
    features = _read_table(directory / "features.csv", None)
    costs = _read_table(directory / "runtimes.csv", features.index)
    feature_costs, bounds = (
        None,
        pd.DataFrame(index=costs.index, columns=costs.columns, dtype=float),
    )
    if (path := directory / "feature_costs.csv").exists():
        feature_costs = _read_table(path, features.index).sum(axis="columns")
    if (path := directory / "lower_bounds.csv").exists():
        bounds = _read_table(path, features.index).reindex_like(costs)
    bounds = bounds.mask(costs.isna() & bounds.isna(), 0)  # runs that were not made
    maximize = bool(metadata.get("maximize"))
    return Scenario(features, costs, cutoff, maximize, feature_costs, None, unit, bounds)


def _read_table(path: Path, instances: pd.Index | None) -> pd.DataFrame:
    if not (text := read_text(path)).endswith("\n"):
        raise TableError(f"{path}: the last line is truncated; restore {STORE_FILE} beside it")
    try:
        table = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
        table = table.set_index(table.columns[0]).replace("", "nan").astype(float)
    except ValueError as error:
        raise TableError(f"{path}: not as labelling wrote it ({error})") from None
    if instances is not None and len(differing := instances.symmetric_difference(table.index)):
        raise TableError(f"{path}: {differing[0]!r} is in only one of it and features.csv")
    return table if instances is None else table.loc[instances]
