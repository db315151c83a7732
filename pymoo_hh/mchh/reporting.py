"""The attributes that describe a run of MCHH, MarkovMating or MCHHSampler."""

from typing import Any

import numpy as np
from pymoo.core.population import Population
from pymoo.util.display.column import Column
lazy import pandas as pd

from pymoo_hh.mchh.individuals import DURATION, FAILURE, get_extra_outputs
from pymoo_hh.mchh.scheduler import OperatorScheduler
from pymoo_hh.termination import ProgressOutput

INVALID_VALUE_CAUSE = "returned NaN, infinity or a sentinel value"


class SchedulerReportsMixin:
    """Reports on the run of an :class:`OperatorScheduler`."""

    _scheduler: OperatorScheduler
    _NOT_STARTED_MESSAGE = "this object has not run: minimize works on a copy, res.algorithm"

    @property
    def operator_names(self) -> list[str]:
        """The operators, in the order of the transition matrix."""
        return list(self._get_scheduler().names)

    @property
    def transition_matrix(self) -> np.ndarray:
        """The probability of each operator (column) after each operator (row)."""
        scheduler = self._get_scheduler()
        return np.array([scheduler.get_probabilities(row) for row in range(len(scheduler.names))])

    @property
    def trace(self) -> pd.DataFrame:
        """One row per episode.

        The columns are ``n_evals`` at its end, its number of evaluated ``children``, its
        ``operator``, its ``reward``, and the ``probabilities`` that the operator was drawn with.
        """
        rows = self._get_scheduler().trace.rows
        return pd.DataFrame(
            {
                "n_evals": rows[:, 0].astype(int),
                "children": rows[:, 1].astype(int),
                "operator": pd.Categorical.from_codes(rows[:, 2].astype(int), self.operator_names),
                "reward": rows[:, 3],
                "probabilities": list(rows[:, 4:].copy()),
            }
        )

    @property
    def evaluated(self) -> Population:
        """Every evaluated point, in order. It can be the ``sampling`` of another run."""
        archive = self._get_scheduler().search.archive
        return archive.get_individuals(np.arange(len(archive)))

    @property
    def table(self) -> pd.DataFrame:
        """One row per evaluation, in order.

        The columns are the variables by name or as ``x0, x1, ...``; the objectives ``f0, ...``
        and the constraints ``g0, ...`` and ``h0, ...`` as they were told; any other scalars that
        the problem returned; whether the point ``failed``, is ``feasible`` and is ``optimal``;
        its ``operator``, which is missing for the initial points; its ``duration`` in seconds;
        and the cause of its ``failure``. If a variable or an output has one of these names, the
        later column's name ends in ``_``.
        """
        search, evaluated = self._get_scheduler().search, self.evaluated
        archive, rows = search.archive, pd.RangeIndex(len(evaluated))
        prefix = "x" if getattr(search.problem, "vars", None) is None else ""
        variables = pd.DataFrame([each.X for each in evaluated], rows).add_prefix(prefix)
        values = [
            pd.DataFrame([np.ravel(each.get(name)) for each in evaluated], rows).add_prefix(prefix)
            for name, prefix in (("F", "f"), ("G", "g"), ("H", "h"))
        ]
        status = {
            "failed": archive.failed,
            "feasible": archive.violations == 0,
            "optimal": rows.isin(archive.find_optimum()) & (archive.violations == 0),
            "operator": [each.data.get("operator") for each in evaluated],
            "duration": np.array([each.data.get(DURATION) for each in evaluated], dtype=float),
            "failure": [
                each.data.get(FAILURE, INVALID_VALUE_CAUSE) if failed else None
                for each, failed in zip(evaluated, archive.failed, strict=True)
            ],
        }
        outputs = pd.DataFrame([get_extra_outputs(each) for each in evaluated], rows)
        table = pd.concat([variables, *values, outputs, pd.DataFrame(status, rows)], axis=1)
        table.columns = np.where(table.columns.duplicated(), table.columns + "_", table.columns)
        return table

    def _get_scheduler(self) -> OperatorScheduler:
        if not self._scheduler.is_started:
            raise AttributeError(self._NOT_STARTED_MESSAGE)
        return self._scheduler


class EvaluationOutput(ProgressOutput):
    """Adds each result's duration, and the failures so far, where evaluations may fail or hang."""

    def initialize(self, algorithm: Any) -> None:
        if algorithm._slot_count or algorithm.catch:
            self.columns.append(Column("n_failed", width=8, func=_count_failures))
            self.columns.append(Column("duration", func=_get_last_duration))
        super().initialize(algorithm)


def _count_failures(algorithm: SchedulerReportsMixin) -> int:
    return algorithm._scheduler.search.archive.failure_count


def _get_last_duration(algorithm: Any) -> float | None:
    return algorithm.off[-1].data.get(DURATION) if len(algorithm.off) else None
