"""`Tuner`."""

import math
import numbers
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import pandas as pd

from hh_core.execution.executors import count_jobs, create_executor
from hh_core.execution.instances import separate_duplicates
from hh_core.execution.runs import FAULTS
from hh_core.execution.store import NO_ENGINE, open_store
from hh_core.labelling.directory import METADATA_FILE, create_directory
from hh_core.labelling.session import check_directory_kind, report_read_errors
from hh_core.progress import show_progress
from sk_hh.portfolio.adapters import RunOptions, SolverAdapter
from sk_hh.portfolio.configuration import read_settings
from sk_hh.portfolio.instances import collect_instances
from sk_hh.portfolio.portfolio import Portfolio, convert_seed
from sk_hh.portfolio.settings import validate_positive
from sk_hh.portfolio.solvers import Command, SolverLike
from sk_hh.tuning.grid import ParameterGrid
from sk_hh.tuning.portfolios import bind_parameters, fit_constant_selector
from sk_hh.tuning.search import logger
from sk_hh.tuning.session import STATE_DOCUMENT, TuningOutcome, TuningSession
from sk_hh.tuning.spaces import convert_space, parse_space_table, read_space

SUMMARY_DOCUMENT = "tuning summary"
_PORTFOLIO_SETTINGS = (
    *("features", "cutoff", "memory_mb", "check", "verdict"),
    *("quality", "maximize", "feature_cutoff", "clock"),
)


class Tuner:
    """Finds the parameters with which a solver is fastest, or gives the best quality.

    Parameters
    ----------
    solver
        A `Command` with the word ``{parameters}``; a function ``f(instance, **parameters)``; or a
        `Metered` function ``f(instance, limit, **parameters)``. Only active parameters are passed.
        A command with ``{seed}``, or a function with the parameter `seed`, gets each run's seed.
    space
        A ``ConfigurationSpace``, a dict that it accepts, or the path of a PCS, JSON or YAML file.
        Its defaults must be the solver's.
    cutoff
        The limit on a run: seconds, or a metered solver's own unit.
    budget
        The limit on the sum of all runs' times, validation included, in the same unit.
    max_runs
        A limit on the number of runs, besides `budget`.
    portfolio_size
        The number of complementary configurations to tune for `portfolio_`.
    features, memory_mb, check, verdict, quality, maximize, feature_cutoff, clock
        As for `Portfolio`. The features are computed only if `portfolio_size` exceeds 1.
    name
        The solver's name in the run directory and in `portfolio_`.
    random_state
        Seeds the search and the choice of validation instances.

    Attributes
    ----------
    best_params_ : dict
        The active parameters of the winner if validation shows it to be better, and otherwise the
        defaults. After Ctrl-C, the best so far.
    validation_ : Validation
        The winner against the defaults, on instances that the search did not use.
    importances_ : Series
        For each changed parameter, the factor by which reverting it alone is predicted to raise
        the cost. Largest first.
    configurations_ : dict
        The parameters of each solver of `portfolio_`, by name.
    portfolio_validation_ : Validation or None
        The selector's choice against the defaults, if the search found several configurations.
    runs_ : DataFrame
        A row for each run: `instance`, `phase`, `seed`, `status`, `elapsed`, `quality`, `message`
        and `parameters`.
    interrupted_ : bool
        Whether Ctrl-C ended `fit`.

    Examples
    --------
    >>> from sk_hh.portfolio import Metered
    >>> def solve(size, limit, strategy, verbose):
    ...     return size * {"plain": 3, "greedy": 1, "random": 9}[strategy]
    >>> space = {"strategy": ["plain", "greedy", "random"], "verbose": [False, True]}
    >>> tuner = Tuner(Metered(solve), space, cutoff=500, budget=10_000).fit(range(10, 30))
    >>> tuner.best_params_, round(tuner.validation_.speedup, 1)
    ({'strategy': 'greedy', 'verbose': False}, 3.0)
    """

    _portfolio: Portfolio | None
    _fixed_seed: dict[str, int]
    _accepts_strings: bool
    _evidence: list[str]

    def __init__(
        self,
        solver: SolverLike,
        space: Any,
        *,
        cutoff: float,
        budget: float,
        max_runs: int | None = None,
        portfolio_size: int = 1,
        features: Command | Callable[[Any], Mapping[str, float]] | None = None,
        memory_mb: float | None = None,
        check: Command | Callable[[Any, Any], bool] | None = None,
        verdict: Callable[[Any], object] | None = None,
        quality: bool | Callable[[Any], float] = False,
        maximize: bool = False,
        feature_cutoff: float | None = None,
        clock: str = "wall",
        name: str = "solver",
        random_state: Any = None,
    ) -> None:
        self.solver, self.space, self.cutoff, self.budget = solver, space, cutoff, budget
        self.max_runs, self.portfolio_size, self.features = max_runs, portfolio_size, features
        self.memory_mb, self.check, self.verdict = memory_mb, check, verdict
        self.quality, self.maximize, self.feature_cutoff = quality, maximize, feature_cutoff
        self.clock, self.name, self.random_state = clock, name, random_state

    @classmethod
    def from_toml(
        cls, path: str | os.PathLike[str], name: str | None = None, **options: Any
    ) -> Self:
        """Read the TOML file that `sk-hh tune` takes.

        Parameters
        ----------
        path
            The TOML file. Its commands run in its directory.
        name
            The solver to tune, if several have `parameters`.
        **options
            `budget`, and any other parameter of `Tuner` that the file lacks.
        """
        try:
            settings, spaces = read_settings(Path(path))
            if name is None and len(spaces) == 1:
                (name,) = spaces
            if name is None or name not in spaces:
                choices = f"name one of {', '.join(spaces)}" if spaces else "no solver has them"
                raise ValueError(f"tuning needs one solver with parameters: {choices}")
            table = spaces[name]
            is_file = isinstance(table, str)
            space = read_space(Path(path).parent / table) if is_file else parse_space_table(table)
            solver = settings.pop("solvers")[name]
            tuner = cls(solver, space, name=name, **settings | options)
            tuner._create_portfolio({name: solver})
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        return tuner

    def fit(
        self,
        instances: Any,
        out: str | os.PathLike[str] | None = None,
        *,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        progress: bool = False,
    ) -> Self:
        """Search, then validate the winner.

        Parameters
        ----------
        instances
            As for `Portfolio.label`. Two in five are held out for validation.
        out
            A directory that stores each run as it ends. With it, `fit` resumes after a kill or with
            a larger budget.
        n_jobs
            How many runs go on at once, as in joblib.
        scheduler
            The address of a dask scheduler, whose workers then make the runs.
        progress
            Whether to show a progress bar on standard error.
        """
        settings = self._create_portfolio({self.name: self.solver})._get_settings()
        grid, directory = (
            ParameterGrid(convert_space(self.space)),
            None if out is None else Path(out),
        )
        budget = validate_positive("budget", self.budget)
        max_runs = validate_positive("max_runs", self.max_runs, math.inf)
        if not isinstance(self.portfolio_size, numbers.Integral) or self.portfolio_size < 1:
            raise ValueError(
                f"portfolio_size must be a whole number above 0: {self.portfolio_size!r}"
            )
        if budget < settings.cutoff * (2 if self.quality else 0):
            raise ValueError(
                f"budget {budget:g} must be several times the cutoff {settings.cutoff:g}"
            )
        if isinstance(self.solver, Command) and not self.solver.mentions("parameters"):
            raise ValueError("the command needs the word {parameters}, where they are inserted")
        if scheduler is None:
            settings.check_programs()
        found, read_errors = collect_instances(instances, settings, directory)
        report_read_errors(found, read_errors, logger)
        is_single_job = scheduler is None and count_jobs(n_jobs) == 1
        with (
            closing(create_executor(n_jobs, scheduler, logger)) as executor,
            open_store(directory and create_directory(directory), logger) as store,
            show_progress("Tuning", 1, is_enabled=progress) as update_progress,
        ):
            check_directory_kind(store, NO_ENGINE, directory)
            is_labelled = directory and (directory / METADATA_FILE).exists()
            if is_labelled and not store.get_document(STATE_DOCUMENT):
                raise ValueError(f"{directory} holds a labelling: choose another directory")
            found = separate_duplicates(store.list_instances(), found)
            session = TuningSession(
                settings,
                RunOptions(directory is not None, is_single_job, instances=found),
                grid,
                found,
                store,
                executor,
                budget,
                max_runs,
                int(self.portfolio_size),
                convert_seed(self.random_state),
                scheduler is not None,
                update_progress,
            )
            self._set_results(session, session.tune_solver())
            store.set_document(SUMMARY_DOCUMENT, self._summarize(session))
        return self

    @property
    def portfolio_(self) -> Portfolio:
        """A fitted `Portfolio` of `configurations_`."""
        if not hasattr(self, "configurations_"):
            raise AttributeError("the tuner has no portfolio_ yet: call fit")
        if self._portfolio is None:
            solvers = {
                name: bind_parameters(self.solver, self._fixed_seed | parameters)
                for name, parameters in self.configurations_.items()
            }
            self._portfolio = self._create_portfolio(solvers)
            self._portfolio.selector_ = self._selector or fit_constant_selector(self._portfolio)
            self._portfolio.selector_._answer_evidence = dict.fromkeys(solvers, self._evidence)
            self._portfolio._accepts_strings = self._accepts_strings
        return self._portfolio

    def _create_portfolio(self, solvers: Mapping[str, SolverLike]) -> Portfolio:
        return Portfolio(solvers, **{name: getattr(self, name) for name in _PORTFOLIO_SETTINGS})

    def _set_results(self, session: TuningSession, outcome: TuningOutcome) -> None:
        grid, validation = session.grid, outcome.validation
        self.validation_, self.portfolio_validation_ = validation, outcome.portfolio_validation
        self.interrupted_ = outcome.is_interrupted
        is_refuted = validation.wrong_count or validation.confidence_interval[1] < 1
        is_accepted = validation.is_better or (outcome.is_interrupted and not is_refuted)
        self.best_params_ = grid.to_parameters(
            outcome.configuration if is_accepted else grid.default
        )
        gains = pd.Series(outcome.gains if is_accepted else {}, dtype=float, name="speedup")
        self.importances_ = gains.sort_values(ascending=False).rename_axis("parameter")
        self.configurations_, self._selector = {self.name: self.best_params_}, None
        joint = outcome.portfolio_validation
        if joint and joint.is_better and not (is_accepted and joint.speedup < validation.speedup):
            self._selector = outcome.selector
            self.configurations_ = {
                name: grid.to_parameters(member) for name, member in outcome.members.items()
            }
        self._portfolio = None
        self._evidence = sorted(map(str, filter(None, session.history.evidence)))
        self._accepts_strings = any(isinstance(item.source, str) for item in session.instances)
        takes_seed = SolverAdapter(self.name, session.settings, RunOptions()).is_seeded
        self._fixed_seed = (
            {"seed": 0} if takes_seed and not isinstance(self.solver, Command) else {}
        )
        held_out, sign = set(session.held_out), -1 if self.maximize else 1
        rows = [
            (
                session.instances[trial.instance].name,
                "validation" if trial.instance in held_out else "search",
                *(
                    trial.seed,
                    str(trial.status),
                    trial.elapsed,
                    sign * trial.quality,
                    trial.message,
                ),
                grid.to_parameters(trial.configuration),
            )
            for trial in session.history.trials
        ]
        columns = "instance phase seed status elapsed quality message parameters"
        self.runs_ = pd.DataFrame(rows, columns=columns.split())

    def _summarize(self, session: TuningSession) -> dict[str, Any]:
        """Return what `sk-hh report` shows, as JSON values."""
        grid, search = session.grid, session.search
        effects = zip(grid.names, grid.values, search.estimate_speedups(), strict=True)
        runs = self.runs_.astype(object).where(self.runs_.notna(), None)
        is_listed = (runs["phase"] == "validation") | runs["status"].isin(FAULTS)
        return {
            "name": self.name,
            "unit": session.settings.cost.unit,
            "cutoff": session.settings.cutoff,
            "maximize": self.maximize,
            "budget": session.budget,
            "consumed": session.history.consumed,
            "interrupted": self.interrupted_,
            "defaults": grid.to_parameters(grid.default),
            "best_params": self.best_params_,
            "configurations": self.configurations_,
            "importances": self.importances_.to_dict(),
            "validation": asdict(self.validation_),
            "portfolio_validation": self.portfolio_validation_
            and asdict(self.portfolio_validation_),
            "trajectory": session.trajectory,
            "effects": {
                name: {"values": values, "speedups": item} for name, values, item in effects
            },
            "status_counts": runs["status"].value_counts().to_dict(),
            "runs": runs[is_listed].to_dict("records"),
        }
