"""MCHH as the sampler of an Optuna study."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from optuna import Study
from optuna.samplers import BaseSampler, NSGAIISampler
from optuna.trial import FrozenTrial, TrialState

from pymoo_hh.mchh.operators.adapters import Pool, adapt_pool
from pymoo_hh.mchh.reporting import SchedulerReportsMixin
from pymoo_hh.mchh.scheduler import OperatorScheduler
from pymoo_hh.optuna.planner import SamplerSettings, StudyPlanner

MAX_STUDIES = 16  # whose state one sampler keeps; any other is rebuilt from its trials


class MCHHSampler(SchedulerReportsMixin, BaseSampler):
    """An Optuna sampler that learns which operator to apply next.

    It reads all that it needs from the study, so it resumes a stored one and shares it with other
    workers. It avoids the regions where trials have failed. A pruned trial counts as a poor value,
    which is estimated from its intermediate values.

    Parameters
    ----------
    seed : int, optional
        With one worker, the same seed gives the same trials. Workers may share a seed.
    constraints_func : callable, optional
        From a finished trial to its constraints, each feasible at or below 0. Those that a trial
        sets with ``trial.set_constraint`` need no function.
    noisy : bool
        Whether a trial's values vary when it is repeated.
    ref_point : sequence of float, optional
        The worst value of interest in each objective, in the study's own directions.
    n_startup_trials : int
        The number of trials that are spread out at random before the operators start.
    operators : list or dict, optional
        As for :class:`MCHH`. A function gets and returns a dict of parameters in their own units.

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=MCHHSampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", -9, 9) - 2) ** 2, n_trials=30)
    >>> round(study.best_params["x"], 1)
    2.0
    """

    _NOT_STARTED_MESSAGE = (
        "MCHHSampler has not applied an operator yet: it samples at random until n_startup_trials "
        "have finished and one is complete"
    )

    def __init__(
        self,
        *,
        seed: int | None = None,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
        noisy: bool = False,
        ref_point: Sequence[float] | None = None,
        n_startup_trials: int = 10,
        operators: Pool | None = None,
    ) -> None:
        entropy = np.random.SeedSequence(seed).entropy
        if not isinstance(n_startup_trials, int | np.integer) or n_startup_trials < 0:
            raise ValueError(
                f"n_startup_trials must be an integer of at least 0, not {n_startup_trials!r}"
            )
        pool = None if operators is None else adapt_pool(operators)
        self._settings = SamplerSettings(
            entropy, constraints_func, noisy, ref_point, n_startup_trials, pool
        )
        self._planners: deque[StudyPlanner] = deque(maxlen=MAX_STUDIES)  # most recent first
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict:
        """Empty: a ``trial`` of the ``study`` reveals its conditional parameters as it runs."""
        return {}

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: dict) -> dict:
        """Empty, as is the ``search_space`` of each ``trial`` in the ``study``."""
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        """The ``trial``'s planned value of ``param_name``, within ``param_distribution``."""
        # Under HyperbandPruner, `study` is a subclass whose own method lists only one bracket.
        get_trials = partial(Study.get_trials, study, deepcopy=False)
        with self._lock:
            if (planner := self._find_planner(study, trial)) is None:
                trials = get_trials()
                planner = self._activate_planner(study, trials)
                planner.plan_trial(trial, trials)
            return planner.sample_parameter(trial, param_name, param_distribution, get_trials)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Store the constraints of a ``trial`` in the ``study``, for ``best_trials``."""
        with self._lock:
            if planner := self._find_planner(study, trial):
                planner.finish_trial(trial)
        if self._settings.constraints_func is not None and state == TrialState.COMPLETE:
            constraints = [float(each) for each in self._settings.constraints_func(trial)]
            # Here, the only public way to store them is through one of Optuna's own samplers.
            with self._lock, warnings.catch_warnings(action="ignore", category=FutureWarning):
                delegate = NSGAIISampler(constraints_func=lambda _: constraints)
            delegate.after_trial(study, trial, state, values)

    def _find_planner(self, study: Study, trial: FrozenTrial) -> StudyPlanner | None:
        """Return the planner that has planned `trial`."""
        name = study.study_name
        return next((each for each in self._planners if each.has_running_trial(name, trial)), None)

    def _activate_planner(self, study: Study, trials: list[FrozenTrial]) -> StudyPlanner:
        """Find or create the planner of `study`, and make it the most recent one."""
        identity = study.study_name, study.directions
        for planner in self._planners:
            if planner.matches_study(*identity, trials):
                self._planners.remove(planner)
                break
        else:
            planner = StudyPlanner(self._settings, self, *identity)
        self._planners.appendleft(planner)
        return planner

    def _get_scheduler(self) -> OperatorScheduler:
        if not (self._planners and self._planners[0].scheduler.is_started):
            raise AttributeError(self._NOT_STARTED_MESSAGE)
        return self._planners[0].scheduler
