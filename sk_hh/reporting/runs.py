"""The runs of several solvers on the same instances, with bounds on the loss of each."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from hh_core.execution.runs import RunStatus
from sk_hh.readers.scenario import Scenario
from sk_hh.selection.cost_measure import MAX_GAP, PAR_FACTOR, CostMeasure

UNEXECUTED, MISSING, FAILED, UNSOLVED = "not run", "missing", "failed", "timeout or failure"


@dataclass(frozen=True)
class RunTable:
    """Each array has a row for each instance and a column for each solver.

    A loss is a PAR10 runtime or a relative gap. `min_losses` and `max_losses` differ only for a
    capped or unexecuted run.
    """

    solvers: list[str]
    measure: CostMeasure
    unit: str
    costs: np.ndarray  # NaN unless the run is solved
    statuses: np.ndarray
    min_losses: np.ndarray
    max_losses: np.ndarray

    @classmethod
    def from_scenario(cls, scenario: Scenario, recorded: pd.DataFrame | None = None) -> Self:
        """`recorded` has the statuses that the source gives, which name the kinds of failure."""
        cutoff, table = scenario.cutoff, scenario.costs
        measure, costs = CostMeasure(cutoff, scenario.maximize), table.to_numpy(float)
        bounds = np.full(costs.shape, np.nan)
        if scenario.lower_bounds is not None:
            bounds = scenario.lower_bounds.to_numpy(float)
        recorded = (pd.DataFrame() if recorded is None else recorded).reindex_like(table)
        is_solved, losses = measure.is_finished(costs), measure.compute_losses(costs)
        rules = [
            (is_solved, RunStatus.OK.value),
            (bounds > 0, RunStatus.CAPPED.value),
            (bounds == 0, UNEXECUTED),
            (np.isfinite(costs), RunStatus.TIMEOUT.value),
            (recorded.notna() & ~recorded.isin(["", RunStatus.OK]), recorded.to_numpy(object)),
            (np.isnan(costs), MISSING),
        ]
        masks, names = zip(*rules, strict=True)
        return cls(
            [str(name) for name in table.columns],
            measure,
            scenario.unit,
            np.where(is_solved, costs, np.nan),
            np.select(list(map(np.asarray, masks)), names, UNSOLVED if cutoff else FAILED),
            np.where(np.isnan(bounds), losses, bounds),
            losses,
        )

    @property
    def is_solved(self) -> np.ndarray:
        return ~np.isnan(self.costs)

    @property
    def is_censored(self) -> np.ndarray:
        return self.min_losses < self.max_losses

    @property
    def failure_loss(self) -> float:
        return MAX_GAP if self.measure.cutoff is None else PAR_FACTOR * self.measure.cutoff

    def rank_solvers(self) -> list[int]:
        """Return the column indices by the upper bound on the mean loss, least first."""
        return np.lexsort((self.min_losses.mean(axis=0), self.max_losses.mean(axis=0))).tolist()

    def get_outcome_bounds(self, solver: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds by which a solver's runs are ordered against another's.

        A capped run needs more than its cap, and an unexecuted one may beat the best known result.
        """
        low, high = self.min_losses[:, solver], self.max_losses[:, solver]
        return np.where(low < high, np.where(low > 0, np.nextafter(low, np.inf), -1), low), high
