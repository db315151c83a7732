"""The search: Thompson sampling on the cost model, with adaptive capping."""

import logging
import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from hh_core.execution.runs import FAULTS, RunRequest, RunResult, RunStatus, summarize_failure
from hh_core.text import escape_control_characters
from sk_hh.tuning.faults import MIN_G_FOR_FAULTS, MIN_G_FOR_WRONG_ANSWERS, find_unsafe_levels
from sk_hh.tuning.features import Effects, FeatureMap
from sk_hh.tuning.history import RunHistory, Trial
from sk_hh.tuning.model import LogCostModel

#: Runs of the defaults before the search starts. If all fail, tuning stops.
DEFAULT_RUN_COUNT = 3
#: The search starts with this many instances, and adds one after so many runs.
INITIAL_INSTANCE_COUNT, RUNS_PER_NEW_INSTANCE = 4, 5
#: An instance is run with a frequency proportional to its cost to the power of minus this.
COST_EXPONENT = 1.0
#: The limit on that frequency, as a factor either side of the median instance's.
MAX_FREQUENCY_FACTOR = 4.0
#: A run is capped at `MIN_CAP_FACTOR * exp(CAP_DEVIATIONS * noise)` times the incumbent's cost.
MIN_CAP_FACTOR, CAP_DEVIATIONS = 1.5, 1.0
#: The standard deviation of a Thompson sample, relative to the posterior's.
SAMPLE_SCALE = 0.6
#: The probability that a run also gives one parameter a random level, in case the model is wrong.
MUTATION_PROBABILITY = 0.25
#: Standard deviations that are added to an effect when choosing the incumbent, and the answer.
INCUMBENT_PESSIMISM, FINAL_PESSIMISM = 0.5, 0.5
#: A change that is predicted to reduce the target by less than this is reverted.
MIN_GAIN = 0.015
#: A crash counts as a run that exceeds the incumbent's log cost by more than this.
FAULT_PENALTY = 2.0
#: Added to an effect, to exclude or to force its level.
UNSAFE_PENALTY, MUTATION_BONUS = 1e9, 1e3
#: Below this, a cap would save less than restarting a worker costs.
MIN_CAP_SECONDS = 0.05
#: The model is refitted whenever the number of runs has grown by this factor.
REFIT_GROWTH = 1.07
#: The search ends after this many samples in a row that would only repeat a run.
MAX_REPEATED_SAMPLES = 30
#: Budget is reserved for this many times validation's predicted cost, up to a fraction of all.
VALIDATION_MARGIN, MAX_VALIDATION_FRACTION = 1.2, 0.3
#: It covers enough runs to put the predicted speedup this many standard errors above 1.
VALIDATION_Z_SCORE, MIN_VALIDATION_RUNS = 8, 12

logger = logging.getLogger("sk_hh.tuning")
# The matrices are small, and idle BLAS threads would spin on the cores of the runs being timed.
_single_threaded = ThreadpoolController().wrap(limits=1, user_api="blas")


class ThompsonSamplingPolicy:
    """Every run tries a new configuration, the best under one sample from the posterior.

    `instances` indexes those that the search may use. `validation_runs` is the number of runs of
    the defaults, and of the winners, for which budget is reserved.
    """

    def __init__(
        self,
        history: RunHistory,
        instances: Sequence[int],
        clusters: np.ndarray,
        validation_runs: tuple[int, int],
        rng: np.random.Generator,
        *,
        is_seeded: bool,
        is_repeatable: bool,
    ) -> None:
        self._history, self._instances, self._rng = history, list(instances), rng
        self._rows = {instance: row for row, instance in enumerate(instances)}
        self._validation_runs = validation_runs
        self._is_seeded, self._is_repeatable = is_seeded, is_repeatable
        self._grid, self._features = history.grid, FeatureMap(history.grid)
        self.model = LogCostModel(self._features, clusters)
        self.incumbents = [self._grid.default] * self.model.cluster_count
        self.trajectory: list[tuple[float, float]] = []
        self._trials: list[Trial] = []
        self._tie_counts = Counter[tuple[int, float]]()
        self._run_counts = np.zeros(len(instances))
        self._requested: set[tuple[bytes, int]] = set()
        self._predicted = self._default_predicted = np.full(len(instances), np.nan)
        self._fitted_count, self._has_default_run, self._is_exhausted = 0, False, False
        self._best_qualities = self._quality_scales = np.full(len(instances), np.nan)
        self._gap_scale = 1.0
        self._is_unsafe = np.zeros(self._grid.level_counts.sum(), bool)
        for trial in history.trials:
            if trial.instance in self._rows:
                self._count_request(trial.configuration, self._rows[trial.instance])
                self._has_default_run |= self._is_default(trial) and trial.status not in FAULTS
                self._add_trial(trial)
        if self._has_default_run:
            for _ in range(2):  # the first sets the predictions that a crash's target needs
                self.refit_model(iteration_count=10)
            self.trajectory.clear()

    @_single_threaded
    def ask(self, slot_id: Hashable) -> RunRequest | None:
        history, cutoff = self._history, self._history.cost.limits.cutoff
        reserved_runs = min(sum(self._validation_runs), MAX_VALIDATION_FRACTION * history.max_runs)
        available = history.available - self._estimate_validation_cost()
        if self._is_exhausted or history.run_count + reserved_runs >= history.max_runs:
            return None
        if not (choice := self._choose_run()):
            return None
        configuration, row = choice
        cap = cutoff
        if not history.is_quality and not math.isnan(self._predicted[row]):
            factor = MIN_CAP_FACTOR * math.exp(CAP_DEVIATIONS * self.model.noise)
            floor = MIN_CAP_SECONDS * (history.cost.unit == "seconds")
            cap = min(cap, max(floor, factor * math.exp(self._predicted[row])))
        elif not history.is_quality and available > history.budget / 10:
            cap = min(cap, available)
        if cap > (history.available if history.is_quality else available) or available <= 0:
            return None
        self._count_request(configuration, row)
        seed = int(self._rng.integers(2**30)) if self._is_seeded else None
        return history.create_request(configuration, self._instances[row], cap, seed)

    @_single_threaded
    def tell(self, request: RunRequest, result: RunResult) -> None:
        trial = self._history.record_result(request, result)
        self._add_trial(trial)
        if not self._has_default_run:
            self._check_defaults(trial)
        elif len(self._trials) >= REFIT_GROWTH * self._fitted_count + 1:
            self.refit_model(iteration_count=2)
        else:
            (target,), (is_censored,) = self._compute_targets([trial])
            row = self._rows[trial.instance]
            if not math.isnan(target):
                self.model.add_observation(
                    trial.configuration, row, target, is_censored, *self._compute_weights([trial])
                )
                if math.isnan(self._predicted[row]):
                    self._update_predictions()

    def refit_model(self, iteration_count: int) -> None:
        trials, model = self._trials, self.model
        self._fitted_count = len(trials)
        if self._history.is_quality:
            self._update_quality_scales()
        targets, is_censored = self._compute_targets(trials)
        configurations = np.array([trial.configuration for trial in trials])
        is_fault = np.array([trial.status in FAULTS for trial in trials])
        self._is_unsafe = find_unsafe_levels(self._grid, configurations, is_fault, MIN_G_FOR_FAULTS)
        is_wrong = np.array([trial.status == RunStatus.WRONG for trial in trials])
        self._is_unsafe |= find_unsafe_levels(
            self._grid, configurations, is_wrong, MIN_G_FOR_WRONG_ANSWERS
        )
        is_excluded = self._is_unsafe[configurations + self._grid.offsets].any(axis=1)
        kept = np.flatnonzero(~(np.isnan(targets) | is_excluded))
        configurations, weights = configurations[kept], self._compute_weights(trials)[kept]
        rows = np.array([self._rows[trials[index].instance] for index in kept], int)
        for _ in range(-(-iteration_count // 2) if len(kept) else 0):
            model.refit(configurations, rows, targets[kept], is_censored[kept], weights)
            self.incumbents = [
                self._minimize_safely(model.get_effects(cluster, INCUMBENT_PESSIMISM), start)
                for cluster, start in enumerate(self.incumbents)
            ]
            model.set_incumbents(self.incumbents)
        self._update_predictions()
        if not np.isnan(gains := self._default_predicted - self._predicted).all():
            speedup = self.convert_gain(float(np.nanmean(gains)))
            self.trajectory.append((self._history.consumed, speedup))

    def select_configuration(self, cluster: int | None) -> tuple[np.ndarray, dict[str, float]]:
        """Return the best configuration without negligible changes, and each change's gain."""
        grid, features = self._grid, self._features
        pessimistic = self.model.get_effects(cluster, FINAL_PESSIMISM)
        configuration = self._minimize_safely(pessimistic, grid.default)
        effects = self.model.get_effects(cluster)
        while len(changed := np.flatnonzero(configuration != grid.default)):
            rows = np.tile(configuration, (len(changed) + 1, 1))
            rows[np.arange(len(changed)), changed] = grid.default[changed]
            rows, is_legal = grid.normalize(rows)
            costs = features.evaluate_effects(effects, rows)
            gains = costs[:-1] - costs[-1]
            is_kept = (gains >= MIN_GAIN) | ~is_legal[:-1]
            if is_kept.all():
                names = [grid.names[index] for index in changed]
                return configuration, dict(zip(names, map(self.convert_gain, gains), strict=True))
            configuration = rows[np.where(is_kept, np.inf, gains).argmin()]
        return configuration, {}

    def estimate_speedups(self) -> list[list[float]]:
        """Return each level's speedup over its default. An excluded level counts as a crash."""
        effects = np.where(self._is_unsafe, FAULT_PENALTY, self.model.get_effects(None).by_level)
        parts = np.split(effects, self._grid.offsets[1:])
        return [[self.convert_gain(-effect) for effect in part] for part in parts]

    def convert_gain(self, gain: float) -> float:
        """Convert a reduction of the model's target to a ratio of costs."""
        if self._history.is_quality:
            return math.exp(min(self._gap_scale * math.sinh(gain), 50))
        return math.exp(gain)

    def _minimize_safely(self, effects: Effects, fallback: np.ndarray) -> np.ndarray:
        by_level = effects.by_level + UNSAFE_PENALTY * self._is_unsafe
        return self._features.minimize_effects(effects._replace(by_level=by_level), fallback)

    def _choose_run(self) -> tuple[np.ndarray, int] | None:
        counts, default = self._run_counts, self._grid.default
        unvisited = np.flatnonzero(counts == 0)
        visited_count = len(counts) - len(unvisited)
        if not self._has_default_run or (visited_count < DEFAULT_RUN_COUNT and len(unvisited)):
            return (default, int(unvisited[0])) if len(unvisited) else None
        target_count = INITIAL_INSTANCE_COUNT + counts.sum() / RUNS_PER_NEW_INSTANCE
        is_known = ~np.isnan(self._predicted)
        if len(unvisited) and (visited_count + 1 <= target_count or not is_known.any()):
            # The first run sets the instance's scale and, with the defaults, its expected verdict.
            row = int(unvisited[0])
            incumbent = self.incumbents[self.model.clusters[row]]
            return default if self._history.has_verdicts else incumbent, row
        log_costs = np.zeros(len(counts)) if self._history.is_quality else self._predicted
        log_costs = np.nan_to_num(
            log_costs - np.median(log_costs[is_known]) if is_known.any() else 0
        )
        limit = math.log(MAX_FREQUENCY_FACTOR)
        priorities = np.log1p(counts) + np.clip(COST_EXPONENT * log_costs, -limit, limit)
        is_candidate = is_known if is_known.any() else counts > 0
        order = np.flatnonzero(is_candidate)[priorities[is_candidate].argsort(kind="stable")]
        for attempt in range(MAX_REPEATED_SAMPLES):
            row = int(order[attempt % len(order)])
            cluster = int(self.model.clusters[row])
            effects = self.model.sample_effects(cluster, self._rng, SAMPLE_SCALE * 1.3**attempt)
            if self._rng.random() < MUTATION_PROBABILITY:
                index = self._rng.integers(len(default))
                level = self._rng.integers(self._grid.level_counts[index])
                effects.by_level[self._grid.offsets[index] + level] -= MUTATION_BONUS
            configuration = self._minimize_safely(effects, self.incumbents[cluster])
            if not self._is_repeatable or (configuration.tobytes(), row) not in self._requested:
                return configuration, row
        self._is_exhausted = not len(unvisited)
        return (default, int(unvisited[0])) if len(unvisited) else None

    def _add_trial(self, trial: Trial) -> None:
        self._trials.append(trial)
        self._tie_counts[self._get_tie_key(trial)] += trial.status == RunStatus.OK

    def _get_tie_key(self, trial: Trial) -> tuple[int, float]:
        return trial.instance, trial.quality if self._history.is_quality else trial.elapsed

    def _compute_weights(self, trials: Sequence[Trial]) -> np.ndarray:
        """Runs with the same cost on one instance repeat a computation, and share one weight."""
        counts = np.array([self._tie_counts[self._get_tie_key(trial)] for trial in trials])
        return 1 / counts.clip(1)

    def _count_request(self, configuration: np.ndarray, row: int) -> None:
        self._run_counts[row] += 1
        self._requested.add((configuration.tobytes(), row))

    def _is_default(self, trial: Trial) -> bool:
        return bool((trial.configuration == self._grid.default).all())

    def _check_defaults(self, trial: Trial) -> None:
        name = self._history.instances[trial.instance].name
        if trial.status not in FAULTS:
            self._has_default_run = True
            self.refit_model(iteration_count=2)
            if trial.status != RunStatus.OK:
                logger.warning(
                    "the defaults reach the cutoff on %s", escape_control_characters(name)
                )
        elif len(self._trials) >= min(DEFAULT_RUN_COUNT, len(self._instances)):
            summary = summarize_failure(f"on {name}", trial.message)
            hint = "; if that exit code means solved, list it under ok" * ("code" in summary)
            raise ValueError(f"the solver fails with its default parameters {summary}{hint}")

    def _update_predictions(self) -> None:
        clusters = self.model.clusters
        predictions = [self.model.predict_instances(incumbent) for incumbent in self.incumbents]
        self._predicted = np.array(predictions)[clusters, np.arange(len(clusters))]
        self._default_predicted = self.model.predict_instances(self._grid.default)

    def _estimate_validation_cost(self) -> float:
        history, costs = self._history, []
        for predicted in (self._default_predicted, self._predicted):
            known = predicted[~np.isnan(predicted)] + self.model.noise**2 / 2
            if history.is_quality:
                costs.append(history.consumed / max(len(history.trials), 1))
            else:
                costs.append(
                    np.exp(known).clip(max=history.cost.limits.cutoff).sum() / max(len(known), 1)
                )
        estimate = VALIDATION_MARGIN * float(np.dot(self._validation_runs, costs))
        if not history.is_quality and costs[0] > costs[1] > 0:  # a large speedup needs fewer runs
            needed = (VALIDATION_Z_SCORE * self.model.noise / math.log(costs[0] / costs[1])) ** 2
            estimate *= min(1, max(needed, MIN_VALIDATION_RUNS) / self._validation_runs[0])
        return min(estimate, MAX_VALIDATION_FRACTION * history.budget)

    def _update_quality_scales(self) -> None:
        rows = np.array([self._rows[trial.instance] for trial in self._trials])
        qualities = np.array([trial.quality for trial in self._trials])
        rows, qualities = rows[~np.isnan(qualities)], qualities[~np.isnan(qualities)]
        self._best_qualities = np.full(len(self._instances), np.nan)
        np.fmin.at(self._best_qualities, rows, qualities)
        counts = np.bincount(rows, minlength=len(self._instances)).clip(1)
        magnitudes = np.bincount(rows, np.abs(qualities), len(counts)) / counts
        self._quality_scales = np.where(magnitudes > 0, magnitudes, 1)
        gaps = (qualities - self._best_qualities[rows]) / self._quality_scales[rows]
        self._gap_scale = float(np.quantile(gaps[gaps > 0], 0.25)) if (gaps > 0).any() else 1.0

    def _compute_targets(self, trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
        """Return log costs, or asinh of relative gaps, and which are only lower bounds."""
        rows = np.array([self._rows[trial.instance] for trial in trials], int)
        is_censored = np.array([trial.status != RunStatus.OK for trial in trials])
        is_fault = np.array([trial.status in FAULTS for trial in trials])
        if self._history.is_quality:
            gaps = np.array([trial.quality for trial in trials]) - self._best_qualities[rows]
            targets = np.arcsinh(gaps / self._quality_scales[rows] / self._gap_scale)
            is_fault = is_censored
        else:
            costs = np.array([trial.elapsed for trial in trials])
            targets = np.log(costs.clip(1e-9 * self._history.cost.limits.cutoff))
        return np.where(is_fault, self._predicted[rows] + FAULT_PENALTY, targets), is_censored
