"""A run directory, and the CSV tables that are exported beside its store."""

import csv
import json
import re
from pathlib import Path

import pandas as pd

from hh_core.execution.database import FORMAT_VERSION, STORE_FILE
from hh_core.execution.store import RunStore, StoreSettings
from hh_core.io.atomic import replace_files
from hh_core.labelling.tables import build_labels

METADATA_FILE = "labels.json"
_TABLES = ("features", "runtimes", "feature_costs", "lower_bounds", "statuses", "errors")
_FORMULA_START = re.compile(r"(?='*[-=+@\t\r])")


def create_directory(directory: Path) -> Path:
    """Create a run directory, unless that would lead to replacing files that are not ours."""
    names = [*(f"{table}.csv" for table in _TABLES), METADATA_FILE]
    existing = [name for name in names if (directory / name).exists()]
    store_path = directory / STORE_FILE
    if existing and not (store_path.exists() and store_path.stat().st_size):
        raise ValueError(
            f"{directory} has {existing[0]} but no {STORE_FILE} to resume from: "
            "choose another directory"
        )
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def write_metadata(settings: StoreSettings, directory: Path, *, is_running: bool) -> None:
    """`is_running` tells other programs that the tables may lag behind the store."""
    unit, limits, maximize, _ = settings.cost
    metadata = {"format": FORMAT_VERSION, "unit": unit, "cutoff": limits.cutoff}
    metadata["engine"] = settings.engine
    if unit == "quality":
        metadata |= {"cutoff": None, "maximize": maximize}
    if is_running:
        metadata["racing"] = True
    replace_files({directory / METADATA_FILE: f"{json.dumps(metadata, indent=2)}\n".encode()})


def write_tables(store: RunStore, directory: Path, *, is_running: bool) -> int:
    """Export the tables, and return the number of instances that they leave out."""
    labels, settings = build_labels(store), store.get_settings()
    assert settings is not None
    tables = {name: getattr(labels, name) for name in _TABLES}
    if labels.feature_costs is not None:
        tables["feature_costs"] = labels.feature_costs.to_frame()
    if labels.lower_bounds.isna().all(axis=None):
        tables["lower_bounds"] = None
    if labels.errors.empty:
        tables["errors"] = None
    files = {directory / f"{name}.csv": table for name, table in tables.items()}
    directory.mkdir(exist_ok=True)
    replace_files(
        {path: format_csv(table).encode() for path, table in files.items() if table is not None}
    )
    for path in (path for path, table in files.items() if table is None):
        path.unlink(missing_ok=True)
    write_metadata(settings, directory, is_running=is_running)
    return len(store.list_instances()) - len(labels.runtimes)


def format_csv(table: pd.DataFrame) -> str:
    """Format `table`, with an apostrophe before each text that a spreadsheet would evaluate."""

    def escape_formula(text: str) -> str:
        return f"'{text}" if _FORMULA_START.match(text) else text

    texts = table.select_dtypes(exclude="number")
    if not texts.empty:
        table = table.copy()
        table[texts.columns] = texts.map(escape_formula)
    # Minimal quoting covers only the characters of `lineterminator`.
    has_return = any("\r" in text for text in (*table.index, *table.columns, *texts.values.flat))
    return table.rename(index=escape_formula, columns=escape_formula).to_csv(
        lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    )
