"""What a report reads besides a `Scenario`: statuses, error messages and a tuning's summary."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hh_core.execution.database import STORE_FILE
from hh_core.execution.store import read_store
from hh_core.labelling.tables import FEATURES_ROLE, Labels
from sk_hh.readers.arff import read_arff
from sk_hh.readers.aslib import TEXT_COLUMNS
from sk_hh.readers.errors import TableError, require_names
from sk_hh.readers.files import read_text
from sk_hh.readers.labels import is_labels
from sk_hh.reporting.failures import Failure

# Not imported from sk_hh.tuning, which loads ConfigSpace.
SUMMARY_DOCUMENT, STATE_DOCUMENT = "tuning summary", "tuning state"


class StoredTuning(NamedTuple):
    summary: dict[str, Any] | None  # None until a tuning has ended
    run_count: int
    has_labelling: bool


def read_tuning(path: Path) -> StoredTuning | None:
    """Return the tuning in the directory `path`, or None if there is none."""
    if not (path / STORE_FILE).is_file():
        return None
    with read_store(path) as store:
        try:
            state, summary = map(store.get_document, (STATE_DOCUMENT, SUMMARY_DOCUMENT))
            if state is None:
                return None
            key = state.get("key")
        except (ValueError, AttributeError) as error:
            raise ValueError(f"{path}: the tuning's documents are damaged ({error})") from None
        run_count = sum(
            run.solver_key == key and bool(run.parameters) for run in store.iterate_runs()
        )
        return StoredTuning(summary, run_count, bool(store.get_solver_keys()))


def read_statuses(path: Path) -> tuple[pd.DataFrame | None, list[Failure]]:
    """Return each run's recorded status and the error messages, as far as `path` has them."""
    if not path.is_dir():
        return None, []
    if not is_labels(path):
        runs = read_arff(path / "algorithm_runs.arff", TEXT_COLUMNS)
        statuses = (
            runs["runstatus"].str.lower().replace({"ok": None, "not_applicable": "not applicable"})
        )
        # Of several repetitions, the first that failed names the failure.
        return statuses.groupby([runs["instance_id"], runs["algorithm"]]).first().unstack(), []
    if (path / STORE_FILE).is_file():
        labels = Labels.load(path)
        statuses, errors = labels.statuses, labels.errors.reset_index()
    else:
        statuses = _read_exported_table(path / "statuses.csv", ["instance"])
        statuses = statuses.drop_duplicates("instance").set_index("instance")
        errors = _read_exported_table(path / "errors.csv", list(Failure._fields[:4]))
    return statuses, [
        Failure(row.solver or FEATURES_ROLE, row.instance, row.status, row.message)
        for row in errors.itertuples()
    ]


def _read_exported_table(path: Path, required: list[str]) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=required)
    try:
        table = pd.read_csv(io.StringIO(read_text(path)), dtype=str, keep_default_na=False)
    except ValueError as error:
        raise TableError(f"{path}: not as labelling wrote it ({error})") from None
    require_names(path, required, list(table.columns))
    return table.fillna("")
