"""`Portfolio`: label, fit, solve."""

import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

lazy from sklearn.base import clone

from hh_core.execution.executors import LocalExecutor, count_jobs
from hh_core.execution.runs import RunStatus
from sk_hh.portfolio.adapters import FeatureAdapter, RunOptions, SolverAdapter
from sk_hh.portfolio.commands import MAX_OUTPUT_BYTES, get_instance_path
from sk_hh.portfolio.configuration import read_settings
from sk_hh.portfolio.settings import Settings
from sk_hh.portfolio.solvers import Command, SolverLike
from sk_hh.portfolio.solving import PLACEHOLDER_FEATURE, Outcome, SchedulePolicy, logger
lazy from hh_core.execution.store import NO_ENGINE
lazy from hh_core.labelling.session import LabellingSession
lazy from hh_core.labelling.tables import Labels
lazy from sk_hh.portfolio.instances import collect_instances
lazy from sk_hh.selection.planning import Planner
lazy from sk_hh.selection.selector import HeuristicSelector

#: Of a command's stdout, where no function or check reads it.
LABELLING_OUTPUT_BYTES = 2**24


class Portfolio:
    """Solvers to choose among, and the choice once it is learned.

    Parameters
    ----------
    solvers
        By name: a `Command`; a function ``f(instance) -> answer``, which runs in another process;
        or a `Metered` function.
    features
        ``features(instance) -> {name: number}``, or a `Command` that prints that as JSON. By
        default, statistics of the file itself.
    cutoff
        The limit on a run, and on `solve` as a whole, in seconds. If all solvers are
        metered, it is in their unit.
    memory_mb
        The limit on the memory of a run and all its processes, in MiB.
    check
        ``check(instance, answer)`` is false for a wrong answer, which then counts as a failure. A
        `Command` gets the answer as the file ``{answer}``, or else on its standard input.
    verdict
        ``verdict(answer)`` gives what all right answers have in common, such as the optimum, so
        that contradictions are found. By default only a yes or a no is compared.
    quality
        Whether a run's cost is the quality of its answer, and not its time. True takes the number
        that a function returns or a command prints; or give ``quality(answer) -> number``.
    maximize
        Whether more quality is better.
    feature_cutoff
        The limit on an instance's features, in seconds. By default half the cutoff.
    clock
        ``"wall"`` charges and limits elapsed time, and ``"cpu"`` the CPU time of a run's processes.

    Attributes
    ----------
    selector_ : HeuristicSelector
        What `fit` has learned. `sk_hh.save` stores it, and a loaded one may be put here.
    labels_ : Labels
        What it was learned from.

    Examples
    --------
    >>> from sk_hh.portfolio import Metered
    >>> def make_solver(cost):
    ...     return Metered(lambda n, limit: cost(n) if cost(n) <= limit else float("inf"))
    >>> scan, index = make_solver(lambda n: n), make_solver(lambda n: 300 + n / 10)
    >>> solvers = {"scan": scan, "index": index}
    >>> portfolio = Portfolio(solvers, features=lambda n: {"n": n}, cutoff=500)
    >>> portfolio.fit(range(10, 1000, 20), random_state=0).solve(800).solver
    'index'
    """

    def __init__(
        self,
        solvers: Mapping[str, SolverLike],
        features: Command | Callable[[Any], Mapping[str, float]] | None = None,
        *,
        cutoff: float,
        memory_mb: float | None = None,
        check: Command | Callable[[Any, Any], bool] | None = None,
        verdict: Callable[[Any], object] | None = None,
        quality: bool | Callable[[Any], float] = False,
        maximize: bool = False,
        feature_cutoff: float | None = None,
        clock: str = "wall",
    ) -> None:
        if not isinstance(solvers, Mapping):
            raise TypeError("solvers must map a name to each solver")
        self.solvers, self.features, self.cutoff = dict(solvers), features, cutoff
        self.memory_mb, self.check, self.verdict = memory_mb, check, verdict
        self.quality, self.maximize, self.feature_cutoff = quality, maximize, feature_cutoff
        self.clock = clock
        self._idle_executors: dict[int, LocalExecutor] = {}  # by slot count
        self._accepts_strings: bool | None = None  # as values, not as paths; known after labelling
        self._get_settings()

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        """The portfolio that `sk-hh label` and `sk-hh run` take.

        Parameters
        ----------
        path
            The TOML file. Its commands run in its directory.
        """
        try:
            return cls(**read_settings(Path(path))[0])
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def label(
        self,
        instances: Any,
        out: str | os.PathLike[str] | None = None,
        *,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        progress: bool = False,
        frugal: bool = False,
        retry: bool = False,
        random_state: Any = None,
    ) -> Labels:
        """Describe each instance, and run each solver on it.

        Parameters
        ----------
        instances
            Files and directories, one or several; or a mapping from names to anything that pickles.
        out
            A directory that stores each run as it ends. Only the runs that it lacks are made.
        n_jobs
            How many runs go on at once, as in joblib. Under the wall clock, leave each its
            own core.
        scheduler
            The address of a dask scheduler, whose workers then make the runs.
        progress
            Whether to show a progress bar on standard error.
        frugal
            Whether to cap runs that are slower than the best. Its cost is then a lower bound.
        retry
            Whether to repeat the stored runs that crashed, ran out of memory or were rejected.
        random_state
            Seeds the order in which frugal labelling takes the instances.

        Returns
        -------
        Labels
            The rows of these instances, in the order given. The directory also keeps earlier ones.
        """
        settings, directory = self._get_settings(), None if out is None else Path(out)
        if frugal and self.quality:
            raise ValueError("frugal labelling needs runtimes: a run cut short has another quality")
        if scheduler is None:  # otherwise the programs need only be on the workers
            settings.check_programs()
        found, read_errors = collect_instances(instances, settings, directory)
        self._accepts_strings = any(isinstance(instance.source, str) for instance in found)
        reads_output = self.check or self.verdict or callable(self.quality)
        options = RunOptions(
            records_files=out is not None,
            is_single_job=scheduler is None and count_jobs(n_jobs) == 1,
            output_bytes=MAX_OUTPUT_BYTES if reads_output else LABELLING_OUTPUT_BYTES,
            instances=found,
        )
        session = LabellingSession(
            [SolverAdapter(name, settings, options) for name in settings.solvers],
            FeatureAdapter(settings, options),
            NO_ENGINE,
            logger,
            settings.cost,
            n_jobs,
            scheduler,
            progress,
            convert_seed(random_state) if frugal else None,
            retry,
        )
        return session.label_instances(found, read_errors, directory)

    def fit(
        self,
        instances: Any,
        out: str | os.PathLike[str] | None = None,
        *,
        random_state: Any = None,
        selector: Any = None,
        **options: Any,
    ) -> Self:
        """Make the runs that are missing, and train `selector_` on them.

        Parameters
        ----------
        instances, out
            As for `label`.
        random_state
            Seeds the selector, and the order of frugal labelling.
        selector
            A `HeuristicSelector` with settings of your own. It is cloned, and given the cutoff.
        **options
            `label`'s: `frugal`, `n_jobs`, `scheduler`, `progress` and `retry`.
        """
        selector = HeuristicSelector() if selector is None else clone(selector)
        labels = self.label(instances, out, random_state=random_state, **options)
        return self._fit_selector(labels, selector, random_state)

    def solve(self, instance: Any, n_jobs: int | None = 1) -> Outcome:
        """Solve an instance within the cutoff, with the solvers that `selector_` schedules for it.

        Parameters
        ----------
        instance
            A file, or a value like those that were labelled.
        n_jobs
            How many solvers run at once, as in joblib. When one wins the rest are stopped; for a
            quality, all finish and the best wins.
        """
        if not hasattr(self, "selector_"):
            raise ValueError("the portfolio has no selector_ yet: call fit, or set a loaded one")
        return self._follow_planner(Planner.from_selector(self.selector_), instance, n_jobs)

    def close(self) -> None:
        """End the idle processes that `solve` keeps for its next call, as exiting Python does."""
        while self._idle_executors:
            self._idle_executors.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_executors": {}}

    def __repr__(self) -> str:
        return f"<Portfolio of {', '.join(self.solvers)}>"

    def _fit_selector(self, labels: Labels, selector: Any, random_state: Any) -> Self:
        if not (labels.statuses == RunStatus.OK).any(axis=None):
            causes = [f"{name}: {message}" for name, message in labels.problems.items()]
            cause = causes[0] if causes else "raise the cutoff"
            raise ValueError(f"no run succeeded, so there is nothing to learn; {cause}")
        features = labels.features
        if features.columns.empty:
            logger.warning("no instance has features: all get the same schedule")
            features = features.assign(**{PLACEHOLDER_FEATURE: 0.0})
        selector.set_params(cutoff=labels.cutoff, maximize=labels.maximize, unit=labels.unit)
        if random_state is not None:
            selector.set_params(random_state=convert_seed(random_state))
        bounds = labels.lower_bounds if labels.lower_bounds.notna().any(axis=None) else None
        self.selector_ = selector.fit(
            features, labels.runtimes, feature_costs=labels.feature_costs, lower_bounds=bounds
        )
        # On the selector, so that it also holds in another portfolio that is given the selector.
        self.selector_._answer_evidence = {
            name: sorted(map(str, filter(None, kinds))) for name, kinds in labels._evidence.items()
        }
        self.labels_ = labels
        return self

    def _follow_planner(
        self, planner: Planner, instance: Any, n_jobs: int | None, options: RunOptions | None = None
    ) -> Outcome:
        settings, job_count = self._get_settings(), count_jobs(n_jobs)
        settings.check_programs()
        if isinstance(instance, str) and not self._accepts_strings:
            has_commands = any(isinstance(solver, Command) for solver in self.solvers.values())
            if self._accepts_strings is False or has_commands or get_instance_path(instance):
                instance = Path(instance)
        if path := get_instance_path(instance):
            if path.exists() and not (path.is_file() or path.is_dir()):
                raise ValueError(f"{path} is not a regular file, and must be read more than once")
            path.open("rb").close()
        stored = getattr(getattr(self, "selector_", None), "_answer_evidence", {})
        if not stored and hasattr(self, "labels_"):
            stored = self.labels_._evidence
        evidence = {name: set(kinds) for name, kinds in stored.items()}
        with self._borrow_executor(1 if settings.is_metered else job_count) as executor:
            policy = SchedulePolicy(settings, options or RunOptions(), executor, instance, evidence)
            return policy.solve_instance(planner, job_count)

    @contextmanager
    def _borrow_executor(self, slot_count: int) -> Iterator[LocalExecutor]:
        executor = self._idle_executors.pop(slot_count, None) or LocalExecutor(slot_count)
        try:
            yield executor
        except BaseException:
            executor.close()
            raise
        self._idle_executors[slot_count] = executor

    def _get_settings(self) -> Settings:
        """Validate the parameters as they are now."""
        return Settings(**{item.name: getattr(self, item.name) for item in fields(Settings)})


def convert_seed(random_state: Any) -> int:
    """None becomes 0, so that a resumed labelling keeps its order."""
    if random_state is None or isinstance(random_state, numbers.Integral):
        return int(random_state or 0)
    return int.from_bytes(random_state.bytes(4))
