"""The `label` function."""

import logging
import math
import os
from collections.abc import Iterable

from csp_backend.labelling.instances import Sources, collect_instances
from csp_backend.labelling.solvers import StrategySolver, last_instance
from csp_backend.strategy import ENGINE_VERSION, PORTFOLIO, Strategy, StrategyLike
from hh_core.execution.executors import count_jobs
from hh_core.execution.runs import Clock, Limits
from hh_core.execution.store import CostDefinition
from hh_core.labelling.session import LabellingSession
from hh_core.labelling.tables import Labels

logger = logging.getLogger("csp_backend.labelling")


def label(
    instances: Sources,
    out: str | os.PathLike[str] | None = None,
    *,
    strategies: StrategyLike | Iterable[StrategyLike] = PORTFOLIO,
    time_limit: float | None = None,
    work_limit: int | None = None,
    colors: int | None = None,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Labels:
    """Compute each instance's features, and run each strategy on it.

    A bad file or a failed run is logged, listed in the result's `problems`, and stops nothing.

    Parameters
    ----------
    instances
        Files, directories to search, and `CSP` objects: one, several, or a mapping from names.
    out
        A directory that stores each run as it ends. Only the runs that it lacks are made.
    strategies
        One or several of whatever `solve` takes as a strategy.
    time_limit, work_limit
        The cutoff of each run, in CPU seconds or in work. The one given is the unit of the costs.
        With neither, the directory's last limit holds, or 20 seconds.
    colors
        The number of colours for DIMACS graphs.
    n_jobs
        The number of worker processes, as in joblib. With one, all runs in this process.
    scheduler
        The address of a dask scheduler, whose workers then make the runs.
    progress
        Whether to show a progress bar on standard error.

    Returns
    -------
    Labels
        The rows of these instances, in the order given. The directory also keeps earlier ones.

    Examples
    --------
    >>> from csp_backend.generators import quasigroup
    >>> instances = [quasigroup(order=8, holes=30, seed=seed) for seed in range(3)]
    >>> label(instances, strategies=["dom", "kappa"], work_limit=10**7)
    <Labels of 3 instances and 2 strategies>
    """
    cost = _define_cost(time_limit, work_limit)
    modes = out is not None, scheduler is None and count_jobs(n_jobs) == 1
    solvers = [StrategySolver(strategy, *modes) for strategy in _list_strategies(strategies)]
    extractor = StrategySolver(None, *modes)
    session = LabellingSession(
        solvers, extractor, ENGINE_VERSION, logger, cost, n_jobs, scheduler, progress
    )
    found, read_errors = collect_instances(instances, colors, is_persistent=out is not None)
    try:
        return session.label_instances(found, read_errors, out)
    finally:
        vars(last_instance).clear()


def _define_cost(time_limit: float | None, work_limit: int | None) -> CostDefinition | None:
    if time_limit is not None and work_limit is not None:
        raise ValueError("give a time limit or a work limit, not both: it sets the unit of cost")
    if (cutoff := time_limit if work_limit is None else work_limit) is None:
        return None
    if not 0 < cutoff < math.inf:
        raise ValueError(f"the limit must be positive and finite, not {cutoff:g}")
    unit, clock = ("seconds", Clock.CPU) if work_limit is None else ("work", Clock.WORK)
    return CostDefinition(unit, Limits(float(cutoff), clock=clock))


def _list_strategies(strategies: StrategyLike | Iterable[StrategyLike]) -> list[Strategy]:
    if isinstance(strategies, str) or not isinstance(strategies, Iterable):
        strategies = [strategies]
    by_name: dict[str, Strategy] = {}
    for strategy in map(Strategy.of, strategies):
        if by_name.setdefault(str(strategy), strategy) != strategy:
            raise ValueError(f"two strategies are named {str(strategy)!r}: rename one function")
    if not by_name:
        raise ValueError("there is no strategy to run")
    return list(by_name.values())
