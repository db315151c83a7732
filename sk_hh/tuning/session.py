"""One tuning: split the instances, resume from the store, search, select and validate."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from hh_core.execution.executors import Executor
from hh_core.execution.loop import Policy, iterate_runs
from hh_core.execution.runs import FAULTS, Clock, Instance, Limits, RunRequest, RunResult
from hh_core.execution.store import NO_ENGINE, RunStore, StoreSettings
from hh_core.execution.versions import VersionTracker
from hh_core.labelling.costs import observe_cost
from sk_hh.portfolio.adapters import FeatureAdapter, RunOptions, SolverAdapter
from sk_hh.portfolio.settings import Settings
from sk_hh.portfolio.solving import PLACEHOLDER_FEATURE
from sk_hh.tuning.grid import ParameterGrid
from sk_hh.tuning.history import RunHistory
from sk_hh.tuning.portfolios import cluster_instances
from sk_hh.tuning.search import ThompsonSamplingPolicy, logger
from sk_hh.tuning.validation import Validation, ValidationPolicy
lazy from sk_hh.selection.selector import HeuristicSelector

#: The share of the instances that is held out, and the most that are.
HELD_OUT_FRACTION, MAX_HELD_OUT_COUNT = 0.4, 100
MIN_INSTANCE_COUNT = 3
#: A solver that takes a seed is validated with as many seeds as give about this many runs.
SEEDED_RUN_COUNT = 20
STATE_DOCUMENT = "tuning state"


@dataclass
class TuningOutcome:
    configuration: np.ndarray  # the search's winner, whether or not it was validated
    gains: dict[str, float]
    validation: Validation = field(default_factory=Validation)
    members: dict[str, np.ndarray] = field(default_factory=dict)
    selector: Any = None
    portfolio_validation: Validation | None = None
    is_interrupted: bool = False


@dataclass
class TuningSession:
    settings: Settings  # of one solver
    options: RunOptions
    grid: ParameterGrid
    instances: Sequence[Instance]
    store: RunStore
    executor: Executor
    budget: float
    max_runs: float
    portfolio_size: int
    seed: int
    is_remote: bool
    update_progress: Callable[..., None]

    def tune_solver(self) -> TuningOutcome:
        """Run all phases. After Ctrl-C, return the best so far."""
        self._resume()
        outcome = None
        try:
            if self.portfolio_size > 1:
                self._compute_features()
            self._prepare_search()
            if self._state.get("finished") != self._describe_task():
                self._run_policy(self.search)
            outcome = self._select_winners()
            self.store.set_document(
                STATE_DOCUMENT, self._state | {"finished": self._describe_task()}
            )
            self._validate(outcome)
        except KeyboardInterrupt:
            if not (self.history.trials and hasattr(self, "search")):
                raise
            outcome = outcome or self._select_winners()
            outcome.is_interrupted = True
        finally:
            self.executor.close()
            for tracker in self._trackers.values():
                if tracker.mark_stale_runs():
                    logger.warning("the solver changed during tuning: run it again")
                    self.store.set_document(STATE_DOCUMENT, self._state | {"finished": None})
                tracker.record_final_state()
        return outcome

    def _describe_task(self) -> str:
        task = self.budget, self.max_runs, self.portfolio_size, self.settings.cost, self.grid.values
        digests = sorted(instance.digest for instance in self.instances)
        return hashlib.sha256(ascii((task, digests, self._key)).encode()).hexdigest()

    def _resume(self) -> None:
        """Split the instances, and read the stored runs of this solver."""
        store, settings, (name,) = self.store, self.settings, self.settings.solvers
        self._solver = SolverAdapter(name, settings, self.options)
        self._extractor = FeatureAdapter(settings, self.options)
        self._trackers = {
            adapter: VersionTracker(
                adapter, store, logger, is_persistent=self.options.records_files
            )
            for adapter in (self._solver, self._extractor)
        }
        self._key, feature_key = (tracker.key for tracker in self._trackers.values())
        self._state = store.get_document(STATE_DOCUMENT) or {}
        self._trackers[self._solver].report_changes(self._state.get("key"))
        if sum(tracker.mark_stale_runs() for tracker in self._trackers.values()):
            self._state.pop("finished", None)
        store.register(self.instances, {}, StoreSettings(settings.cost, NO_ENGINE, feature_key))
        self._split_instances()
        store.set_document(STATE_DOCUMENT, self._state)

        limits = self.budget, self.max_runs
        self.history = RunHistory(
            self._solver, self.grid, self.instances, settings.cost, *limits, self._save_run
        )
        indices = {instance.digest: index for index, instance in enumerate(self.instances)}
        self._features: dict[int, dict[str, float]] = {}
        runs = [run for run in store.iterate_runs() if run.instance_digest in indices]
        # If the defaults failed, the user may have mended the cause.
        has_usable_run = any(run.parameters and run.result.status not in FAULTS for run in runs)
        for digest, key, memory_limit_mb, seed, parameters, result in runs:
            if key == feature_key:
                self._features[indices[digest]] = result.features or {}
            elif key == self._key and parameters and has_usable_run:
                configuration = self.grid.from_parameters(parameters)
                if configuration is not None and observe_cost(
                    result, memory_limit_mb, settings.cost
                ):
                    self.history.add_trial(configuration, indices[digest], seed, result)

    def _split_instances(self) -> None:
        """An instance keeps the role that it first had in this directory, and so does its copy."""
        digests = [instance.digest.partition("/")[0] for instance in self.instances]
        distinct = list(dict.fromkeys(digests))
        if len(distinct) < MIN_INSTANCE_COUNT:
            raise ValueError(
                f"tuning needs at least {MIN_INSTANCE_COUNT} different instances, to validate its "
                f"answer on some that the search did not use; there are {len(distinct)}"
            )
        roles = self._state.setdefault("is_held_out", {})
        rng = np.random.default_rng(self.seed)
        target = min(max(2, round(HELD_OUT_FRACTION * len(distinct))), MAX_HELD_OUT_COUNT)
        missing = target - sum(roles.get(digest, False) for digest in distinct)
        for index in rng.permutation(len(distinct)):
            if distinct[index] not in roles:
                roles[distinct[index]] = missing > 0
                missing -= 1
        order = rng.permutation(len(digests)).tolist()
        self.held_out = [index for index in order if roles[digests[index]]]
        self.searched = [index for index in order if not roles[digests[index]]]
        if not self.searched:
            raise ValueError("all these instances are held out in this directory: add others")
        if self._state.get("key") != self._key:
            self._state |= {"key": self._key, "trajectory": []}

    def _prepare_search(self) -> None:
        clusters = np.zeros(len(self.searched), int)
        if self.portfolio_size > 1:
            table = self._get_feature_table(self.searched)
            clusters = cluster_instances(table, self.portfolio_size, self.seed)
        self._is_seeded = self._solver.is_seeded and "seed" not in self.grid.names
        seed_count = SEEDED_RUN_COUNT // len(self.held_out) or 1
        self._seeds = list(range(1, seed_count + 1)) if self._is_seeded else [None]
        run_count = len(self.held_out) * len(self._seeds)
        self.search = ThompsonSamplingPolicy(
            self.history,
            self.searched,
            clusters,
            (run_count, run_count * (2 if clusters.any() else 1)),
            np.random.default_rng([self.seed, len(self.history.trials)]),
            is_seeded=self._is_seeded,
            is_repeatable=self.settings.is_metered and not self._is_seeded,
        )

    def _compute_features(self) -> None:
        settings = self.settings
        limits = Limits(settings.feature_cutoff, settings.memory_mb, Clock(settings.clock))
        indices = {id(instance): index for index, instance in enumerate(self.instances)}
        requests = (
            RunRequest(self._extractor, instance, limits)
            for index, instance in enumerate(self.instances)
            if index not in self._features
        )

        def record_features(request: RunRequest, result: RunResult) -> None:
            self._features[indices[id(request.instance)]] = result.features or {}
            if result.features is not None:
                self._save_run(request, result)
            if result.message:
                logger.warning(
                    "the features failed on %r: %r", request.instance.name, result.message
                )

        self._run_policy(SimpleNamespace(ask=lambda _: next(requests, None), tell=record_features))

    def _get_feature_table(self, indices: Sequence[int]) -> pd.DataFrame:
        table = pd.DataFrame.from_dict(self._features, "index", float).reindex(indices)
        return table if len(table.columns) else table.assign(**{PLACEHOLDER_FEATURE: 0.0})

    def _select_winners(self) -> TuningOutcome:
        """Fit a new model, so that the answer depends on the stored runs alone."""
        self.trajectory = [*self._state.get("trajectory", []), *self.search.trajectory]
        self._state["trajectory"] = self.trajectory = self.trajectory[
            :: 1 + len(self.trajectory) // 500
        ]
        self.store.set_document(STATE_DOCUMENT, self._state)
        self._prepare_search()
        search = self.search
        search.refit_model(iteration_count=6)
        search.model.pool_variances()
        outcome = TuningOutcome(*search.select_configuration(None))
        count = search.model.cluster_count
        members = [search.select_configuration(cluster)[0] for cluster in range(count)]
        members = list({member.tobytes(): member for member in members}.values())
        if len(members) > 1:
            (name,) = self.settings.solvers
            outcome.members = {f"{name}-{number}": item for number, item in enumerate(members, 1)}
            outcome.selector = self.fit_selector(outcome.members)
        return outcome

    def fit_selector(self, members: Mapping[str, np.ndarray]) -> HeuristicSelector:
        """Train on the model's predictions of each member's cost, which needs no further run."""
        unit, limits, *_ = self.settings.cost
        table = {name: self.search.model.predict_instances(item) for name, item in members.items()}
        costs = np.exp(pd.DataFrame(table, self.searched).dropna())
        if costs.empty:
            costs = pd.DataFrame(1.0, self.searched, list(members))
        cutoff = None if unit == "quality" else limits.cutoff
        costs = costs if cutoff is None else costs.clip(upper=cutoff * (1 - 1e-9))
        selector = HeuristicSelector(cutoff=cutoff, unit=unit, random_state=self.seed)
        return selector.fit(self._get_feature_table(list(costs.index)), costs)

    def _validate(self, outcome: TuningOutcome) -> None:
        candidates = [[outcome.configuration] * len(self.held_out)]
        if outcome.members:
            choices = outcome.selector.predict(self._get_feature_table(self.held_out))
            candidates.append([outcome.members[name] for name in choices])
        elif not outcome.gains:
            outcome.validation = Validation(1.0, (1.0, 1.0))
            return
        policy = ValidationPolicy(self.history, self.held_out, candidates, self._seeds)
        try:
            self._run_policy(policy)
        finally:
            outcome.validation, *others = map(policy.compare_candidate, candidates)
            outcome.portfolio_validation = others[0] if others else None

    def _run_policy(self, policy: Policy) -> None:
        history = self.history
        with closing(iterate_runs(policy, self.executor, logger)) as runs:
            for _ in runs:
                fraction = max(
                    history.consumed / history.budget, len(history.trials) / history.max_runs
                )
                description = "Validating" if isinstance(policy, ValidationPolicy) else "Tuning"
                with suppress(AttributeError, IndexError):
                    description += f", estimated speedup {self.search.trajectory[-1][1]:.3g}"
                self.update_progress(completed=fraction, description=description)

    def _save_run(self, request: RunRequest, result: RunResult) -> None:
        tracker = self._trackers[request.solver]  # type: ignore[index]
        tracker.add_run(request, result, is_remote=self.is_remote)
