"""The tables that are derived from a store."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from hh_core.execution.runs import FAULTS, RunStatus, summarize_failure
from hh_core.execution.store import CostDefinition, RunStore, read_store
from hh_core.io.atomic import replace_files
from hh_core.labelling.costs import Observations, find_contradictions, get_feature_seconds
lazy from hh_core.labelling.aslib import format_scenario

FEATURES_ROLE = "the features"
_NOT_MADE = {"status": "", "cost": math.nan, "lower_bound": 0.0}


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """Features and costs, with a row for each instance.

    Attributes
    ----------
    features
        A column for each feature. A row is empty where feature extraction failed.
    runtimes
        A column for each solver or strategy. ``inf`` is a timeout or another failure, and NaN a
        run that was capped or not made.
    feature_costs
        The seconds that the features took; None when the unit is another.
    unit
        ``"seconds"``, ``"work"`` or ``"quality"``.
    cutoff
        The limit on each run, in that unit; None for a quality.
    engine
        The version of the CSP engine that made the runs, or 0 for a portfolio.
    problems
        A one-line summary of the failures, by instance.
    lower_bounds
        Shaped as `runtimes`. For a run that was stopped below the cutoff, what it had consumed;
        0 for a run that was not made; NaN elsewhere.
    statuses
        Shaped as `runtimes`: ``"ok"``, ``"timeout"``, ``"capped"``, ``"memout"``, ``"crash"``,
        ``"wrong"``, or ``""`` for a run not made.
    errors
        A row for each crash, memory-out, wrong answer and failed feature extraction: its
        `instance` as the index, `solver` (empty for the features), `status`, and a `message` that
        has the cause and the end of the error output.
    maximize
        Whether the costs are a quality of which more is better.
    """

    features: pd.DataFrame
    runtimes: pd.DataFrame
    feature_costs: pd.Series | None
    unit: str
    cutoff: float | None
    engine: int
    problems: dict[str, str]
    lower_bounds: pd.DataFrame = field(default_factory=pd.DataFrame)
    statuses: pd.DataFrame = field(default_factory=pd.DataFrame)
    errors: pd.DataFrame = field(default_factory=pd.DataFrame)
    maximize: bool = False
    _cost: CostDefinition | None = field(default=None, init=False)
    _evidence: dict[str, set[str | None]] = field(default_factory=dict, init=False)

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> Labels:
        """Load a whole run directory, even if its labelling was killed or is in progress.

        Parameters
        ----------
        folder
            It is only read.
        """
        with read_store(Path(folder)) as store:
            return build_labels(store)

    def to_aslib(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write an ASlib scenario with up to ten folds.

        Parameters
        ----------
        folder
            Where to write. It gives the scenario its name.
        force
            Whether to replace a scenario that is there.
        """
        if self.runtimes.empty:
            raise ValueError("there are no runs to export")
        directory = Path(folder)
        files = format_scenario(directory.resolve().name, self, self._cost)
        if not force and (existing := [name for name in files if (directory / name).exists()]):
            raise FileExistsError(
                f"{folder} has {existing[0]}: choose another directory, "
                "or give --force or force=True"
            )
        directory.mkdir(parents=True, exist_ok=True)
        replace_files({directory / name: text.encode() for name, text in files.items()})

    def __repr__(self) -> str:
        row_count, column_count = self.runtimes.shape
        kind = "strategies" if self.engine else "solvers"
        return f"<Labels of {row_count} instances and {column_count} {kind}>"


def build_labels(
    store: RunStore,
    instance_digests: Mapping[str, str] | None = None,
    solver_keys: Mapping[str, str] | None = None,
) -> Labels:
    """Tabulate the named instances and solvers, by default all, less those that have no run."""
    if (settings := store.get_settings()) is None:
        raise ValueError("the directory holds no runs yet")
    if instance_digests is None:
        instance_digests = {record.name: record.digest for record in store.list_instances()}
    solver_keys, cost = solver_keys or store.get_solver_keys(), settings.cost
    observations = Observations(store.iterate_runs(), cost, settings.feature_key)
    rows, extractions, errors, problems = {}, [], [], {}
    for name, digest in instance_digests.items():
        stored = observations.costs[digest]
        row = {solver: stored[key] for solver, key in solver_keys.items() if key in stored}
        if not row or digest not in observations.features:
            continue
        rows[name] = row = row | find_contradictions(row)
        extractions.append(observations.features[digest])
        faults = {solver: item.result for solver, item in row.items() if item.status in FAULTS}
        if extractions[-1].status != RunStatus.OK:
            faults[""] = extractions[-1]
        errors += [(name, role, str(item.status), item.message) for role, item in faults.items()]
        if faults:
            problems[name] = "; ".join(
                summarize_failure(role or FEATURES_ROLE, item.message)
                for role, item in faults.items()
            )

    index = pd.Index(list(rows), name="instance")
    solvers_run = {solver for row in rows.values() for solver in row}
    columns = [solver for solver in solver_keys if solver in solvers_run]

    def build_table(attribute: str, dtype: type) -> pd.DataFrame:
        cells = [
            [dtype(getattr(row.get(name), attribute, _NOT_MADE[attribute])) for name in columns]
            for row in rows.values()
        ]
        return pd.DataFrame(cells, index, columns, dtype=dtype)

    seconds = [get_feature_seconds(item, cost.limits.clock) for item in extractions]
    failures = pd.DataFrame(errors, columns=["instance", "solver", "status", "message"])
    labels = Labels(
        features=pd.DataFrame([item.features or {} for item in extractions], index, dtype=float),
        runtimes=build_table("cost", float),
        feature_costs=pd.Series(seconds, index, float, "cost") if cost.unit == "seconds" else None,
        unit=cost.unit,
        cutoff=None if cost.unit == "quality" else cost.limits.cutoff,
        engine=settings.engine,
        problems=problems,
        lower_bounds=build_table("lower_bound", float),
        statuses=build_table("status", str),
        errors=failures.set_index("instance"),
        maximize=cost.maximize,
    )
    object.__setattr__(labels, "_cost", cost)
    labels._evidence.update({name: observations.evidence[key] for name, key in solver_keys.items()})
    return labels
