"""The search loop, independent of pymoo: sample a sequence or an episode, accept, restart."""

import copy
import math
from collections.abc import Callable
from itertools import pairwise
from random import Random
from time import perf_counter
from typing import Any

import numpy as np

from hh_core.markov.acceptance import AcceptanceCriterion, AdaptiveAnnealing
from hh_core.markov.trajectory_learner import MarkovState
from pymoo_hh.local_search import replay
from pymoo_hh.local_search.budget import Budget
from pymoo_hh.local_search.episode import MetropolisEpisode
from pymoo_hh.local_search.heuristics import COMPOUND_KINDS, AdaptiveHeuristic
from pymoo_hh.local_search.integrity import RETURNED_NONE
from pymoo_hh.local_search.optimum import BestSolutionTracker, ParetoFrontTracker
from pymoo_hh.local_search.problem import EvaluatedSolution, compute_delta
from pymoo_hh.local_search.repeat_filter import RepeatFilter
from pymoo_hh.local_search.restarts import RestartPolicy
from pymoo_hh.local_search.schedule import CoolingSchedule
from pymoo_hh.local_search.statistics import HeuristicStatistics, SearchStatistics
from pymoo_hh.local_search.transition_model import (
    BETTER,
    EQUAL,
    MUCH_WORSE,
    SLIGHTLY_WORSE,
    STRENGTH_BIN_EDGES,
    TransitionModel,
)

START = -1  # in place of a heuristic's index, for an initial solution
MAX_MOVE_STEPS = 100
MEDIAN_STEP_FACTOR = 1.1  # the multiplicative step of a streaming median estimate
CURRENT_IMPROVEMENT_WEIGHT = 2.0  # in the reward; an improvement of the best has weight 1
STEP_OVERHEAD_SECONDS = 1.2e-5  # the search's own time, added to the cost of each step
MATING_POOL_SIZE = 8
EPISODE_SECONDS = 0.002  # under a time limit; long enough to amortise an episode's bookkeeping
MIN_EPISODE_LENGTH = 8  # a shorter episode saves no time, and becomes a single call
MAX_EPISODE_LENGTH, MAX_TIMED_EPISODE_LENGTH = 200, 1000
EPISODE_FRACTION = 0.02  # an episode is at most this fraction of the evaluations so far
# For each strength bin, 256 values. An episode indexes them by the first byte of a call's seed.
STRENGTH_TABLES = [np.linspace(*edges, 257)[1:].tolist() for edges in pairwise(STRENGTH_BIN_EDGES)]


class SequenceSearch:
    """A single-solution search with an ask-and-tell interface.

    Attributes
    ----------
    current : EvaluatedSolution
        The solution that each move starts from.
    candidate : EvaluatedSolution
        The result of the steps of the move so far.
    heuristic, next_heuristic : int
        The index of the heuristic that ran last and of the one that runs next, or START.
    episode : MetropolisEpisode or None
        The episode in progress.
    budget : Budget
        The owner sets it. Under a time limit a step costs its duration, and otherwise its calls.
    """

    current: EvaluatedSolution
    candidate: EvaluatedSolution
    last_evaluated: EvaluatedSolution
    budget: Budget
    _schedule: CoolingSchedule
    _mate: EvaluatedSolution
    _restart_policy: RestartPolicy

    def __init__(
        self,
        model: TransitionModel,
        n_obj: int,
        acceptance: AcceptanceCriterion | None,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.pool, self.rng = model, model.pool, rng
        self.random = Random(int(rng.integers(2**63)))  # ten times as fast as NumPy for scalars
        self.optimum = BestSolutionTracker() if n_obj == 1 else ParetoFrontTracker(n_obj)
        self.statistics = SearchStatistics(len(self.pool.names))
        self.evaluation_count = self.move_count = self.start_count = 0
        self.heuristic = self.next_heuristic = START
        self._initial_acceptance = self._acceptance = (
            AdaptiveAnnealing() if acceptance is None else acceptance
        )
        self._mating_pool: list[EvaluatedSolution] = []
        self._repeats = RepeatFilter(self.pool.kinds)
        # The median positive delta after each improvement heuristic; last, after all others.
        self._median_deltas = [0.0] * (len(self.pool.names) + 1)
        self._sequence: list[int] = []
        self._move_reward = self._strength = self.step_start_time = 0.0
        self._found_best = self._perturbed = self._declined_episode = False
        self.episode: MetropolisEpisode | None = None
        self.replay_queues: dict[tuple[int, int], replay.ReplayQueue] = {}
        self._generator = replay.SeekableGenerator()
        # Otherwise, and for compound moves, self._acceptance judges each move.
        self._uses_schedule = n_obj == 1 and acceptance is None

    def ask(self, create_start: Callable[[], Any]) -> Any:
        """The next solution to evaluate: an initial one, or the result of the next step."""
        self.heuristic = self.next_heuristic
        if self.heuristic == START:
            return create_start()
        solution = self._apply_heuristic(self.candidate.solution)
        if repair_state := self.model.after_destroy.get(self.heuristic):
            self._record_step(math.nan, 0.0)
            self.heuristic = self.model.learner.sample_action(repair_state, self.random.random())
            solution = self._apply_heuristic(solution)
        return solution

    def tell(self, evaluated: EvaluatedSolution) -> bool:
        """Process the evaluation of the last solution, and return whether it is a new best."""
        self.evaluation_count += 1
        self.last_evaluated = evaluated
        is_new_best = self._add_to_optimum(evaluated)
        if self.heuristic == START:
            self._restart_from(evaluated)
            return is_new_best
        self.statistics.heuristics[self.heuristic].new_bests += is_new_best
        if (episode := self.episode) is None:
            self._finish_step(evaluated)
            return is_new_best
        solution, score = evaluated.solution, episode.get_score(evaluated)
        episode.run_calls(1, lambda *_, **__: solution, lambda _: score, self._generator, evaluated)
        self.current = self.candidate = episode.current
        if episode.position == episode.length or not (episode.is_feasible or evaluated.violation):
            self.finish_episode()
        return is_new_best

    def run_episode_calls(self, max_count: float, compute_cost: Callable[[Any], Any]) -> None:
        """Make up to ``max_count`` calls of the episode in progress, but never its last call.

        The result is the same as with ``ask`` and ``tell``. ``compute_cost`` must return infinity
        for an infeasible solution.
        """
        episode = self.episode
        if episode is None or not episode.is_feasible:
            return
        position, best_count = episode.position, len(episode.best_scores)
        if (count := int(min(max_count, episode.length - position - 1))) < 1:
            return
        self.heuristic = self.next_heuristic
        function = self.pool.heuristics[self.heuristic].function
        try:
            episode.run_calls(count, function, compute_cost, self._generator)
        finally:
            self.evaluation_count += episode.position - position
            self.current = self.candidate = episode.current
            previous = (self.optimum.best or episode.best).score
            if self._add_to_optimum(episode.best):
                new_bests = [cost < previous for cost in episode.best_scores[best_count:]]
                self.statistics.heuristics[self.heuristic].new_bests += sum(new_bests)

    def prepare_copy(self, seed: int, job_count: int) -> None:
        """Make this copy of a search diverge from the others, for one round of a parallel run."""
        self.rng, self.random = np.random.default_rng(seed), Random(seed)
        self.budget.share_among_jobs(self.evaluation_count, job_count)
        self.step_start_time = perf_counter()
        if (episode := self.episode) is not None:
            fresh_count = episode.length - episode.replay_count
            episode.seeds[episode.replay_count :] = replay.draw_seeds(fresh_count, self.rng)
        for queue in self.replay_queues.values():
            queue.improving_seeds.clear()

    def merge_findings(self, other: SequenceSearch, weight: float) -> None:
        """Take over the optimum, the improving calls and the statistics of another copy.

        The copies began the round with one solution, so a call that improved ``other`` often
        improves this search too. ``weight`` is that of ``other`` in the mean of the statistics.
        """
        for solution in other.optimum.get_solutions():
            self.optimum.add_solution(solution)
        self._add_mate(other.current)
        for key in self.replay_queues.keys() & other.replay_queues.keys():
            seeds = other.replay_queues[key].improving_seeds
            self.replay_queues[key].seeds.extendleft(reversed(seeds))
        if self.pool.kinds == other.pool.kinds:
            self.model.learner.blend_statistics(other.model.learner, weight)

    def _get_progress(self) -> float:
        """The fraction of the budget used before the latest evaluation."""
        return self.budget.get_progress(self.evaluation_count - 1)

    def _add_to_optimum(self, evaluated: EvaluatedSolution) -> bool:
        if is_new_best := self.optimum.add_solution(evaluated):
            self._found_best = True
            if not evaluated.violation:
                self.statistics.add_optimum(self.evaluation_count, self.optimum.get_costs())
        return is_new_best

    def finish_episode(self) -> None:
        """If an episode has made calls, learn from it as from one move, and begin the next move."""
        if (episode := self.episode) is None or not episode.position:
            return
        self.episode, initial = None, episode.initial
        progress, scores = self._get_progress(), episode.best_scores
        episode.update_queue()
        self._schedule.update(
            episode.position,
            max(episode.position - episode.replay_count, 0),
            episode.count_fresh(episode.uphill),
            [before - after for before, after in pairwise(scores)],
            progress,
        )
        delta = compute_delta(episode.current, initial)
        improvement = max(episode.get_score(initial) - episode.get_score(episode.current), 0)
        reward = scores[0] - scores[-1] + CURRENT_IMPROVEMENT_WEIGHT * improvement
        self.current = initial
        totals = self._record_step(episode.current.cost, min(reward, 1e300), episode.position)
        totals.gains += len(episode.downhill)
        self.model.after_step[self.heuristic][False][EQUAL].end_count += 1
        self._restart_policy.record_improvement(episode.best, self.evaluation_count, progress)
        if episode.uphill:
            self._restart_policy.record_uphill_episode(episode.current, self.evaluation_count)
        if delta == -math.inf:
            self._reset_acceptance(progress)
        self._finish_move(delta, True, progress)

    def _plan_episode(self) -> MetropolisEpisode | None:
        """An episode of ``next_heuristic``, if its calls are cheap and the chain selects one."""
        index, learner = self.next_heuristic, self.model.learner
        if index not in self.model.episode_states or not self._uses_schedule:
            return None
        totals, length = self.statistics.heuristics[index], MAX_EPISODE_LENGTH
        if self.budget.max_seconds < math.inf and totals.seconds:
            length = int(EPISODE_SECONDS * totals.calls / totals.seconds)
        length = min(
            length, MAX_TIMED_EPISODE_LENGTH, int(EPISODE_FRACTION * self.evaluation_count)
        )
        if min(length, totals.calls) < MIN_EPISODE_LENGTH or self.current.violation == math.inf:
            return None
        if not learner.sample_action(self.model.episode_states[index], self.random.random()):
            self._declined_episode = True
            return None
        self._strength, self.step_start_time = math.nan, perf_counter()
        strength_bin, strengths = 0, None
        if states := self.model.strength_states.get(index):
            strength_bin = learner.sample_action(states[-1], self.random.random())
            strengths = STRENGTH_TABLES[strength_bin]
            self._strength = (strengths[0] + strengths[-1]) / 2
        if (queue := self.replay_queues.get((index, strength_bin))) is None:
            size = 0 if learner.learning == "prior" else replay.QUEUE_SIZE
            queue = self.replay_queues[index, strength_bin] = replay.ReplayQueue(size)
        best = self._restart_policy.best
        return MetropolisEpisode(
            length, strengths, queue, self._schedule, self.current, best, self.rng
        )

    def _apply_heuristic(self, solution: Any) -> Any:
        heuristic, arguments, keywords = self.heuristic, [solution, self.rng], {}
        if self.pool.kinds[heuristic] == "combine":
            self._mate = self._mating_pool[int(self.random.random() * len(self._mating_pool))]
            arguments.insert(1, self._mate.solution)
        if self.episode is not None:
            arguments[-1], keywords = (
                self._generator.rng,
                self.episode.prepare_call(self._generator),
            )
        else:
            self._strength, self.step_start_time = math.nan, perf_counter()
            if states := self.model.strength_states.get(heuristic):
                index = self.model.learner.sample_action(
                    states[bool(self._sequence)], self.random.random()
                )
                low, high = STRENGTH_BIN_EDGES[index : index + 2]
                self._strength = keywords["strength"] = high - (high - low) * self.random.random()
        result = self.pool.heuristics[heuristic].function(*arguments, **keywords)
        if result is None:
            raise TypeError(RETURNED_NONE)
        return result

    def _finish_step(self, result: EvaluatedSolution) -> None:
        index, pool = self.heuristic, self.pool
        heuristic: Any = pool.heuristics[index]
        step_delta = compute_delta(result, self.candidate)
        if isinstance(heuristic, AdaptiveHeuristic):
            heuristic.function.update_model(step_delta)  # type: ignore[attr-defined]
        if step_delta > 0 and heuristic.kind is None and pool.kinds[index] == "improve":
            pool.kinds[index] = "perturb"
            learning, statistics = self.model.learner.learning, self.model.export_statistics()
            self.model = TransitionModel(pool, learning, statistics)
        kind = pool.kinds[index]
        if is_improver := kind == "improve":
            self._repeats.record_call(index, step_delta < 0)
            if step_delta <= 0:
                self.candidate = result
        elif kind != "combine" or compute_delta(result, self._mate):  # ignore a copy of the mate
            self.candidate, self._repeats.candidate_calls = result, {}
            self._perturbed |= kind != "combine"

        delta = compute_delta(self.candidate, self.current)
        reward = self._update_reward(delta) if delta < 0 else 0.0
        if self._declined_episode and not self._sequence:  # an episode would have found it too
            reward = 0.0
        totals = self._record_step(result.cost, reward)
        totals.gains += step_delta < 0
        failed = is_improver and step_delta >= 0
        if failed or (is_improver and delta < 0):  # later rewards do not depend on this step
            self.model.learner.close_actions(1 + pool.takes_strength[index])
        comparison = self._classify_delta(delta, index if is_improver else -1)
        state = self.model.after_step[index][failed][comparison]
        if len(self._sequence) >= MAX_MOVE_STEPS or not self._select_heuristic(state):
            progress = self._get_progress()
            self._finish_move(delta, self._accept_move(delta, progress), progress)

    def _select_heuristic(self, state: MarkovState) -> bool:
        """Draw ``next_heuristic``. If the move ends instead, it is START and the result False."""
        action = self.model.learner.sample_action(
            state, self.random.random(), self._repeats.get_excluded()
        )
        self.next_heuristic = action if action < len(state.prior) else START
        return self.next_heuristic != START

    def _update_reward(self, delta: float) -> float:
        """The increase of the move's reward, for a candidate that is better than ``current``.

        The improvement on ``current`` counts only after a perturbation. Otherwise improvement
        heuristics and crossovers would be rewarded for reverting accepted uphill moves.
        """
        reward = max(-compute_delta(self.candidate, self._restart_policy.best), 0.0)
        if self._perturbed:
            reward -= CURRENT_IMPROVEMENT_WEIGHT * delta
        if not self._move_reward < reward < math.inf:
            return 0.0
        increase, self._move_reward = reward - self._move_reward, reward
        return increase

    def _record_step(self, cost: Any, reward: float, call_count: int = 1) -> HeuristicStatistics:
        seconds = perf_counter() - self.step_start_time
        is_timed = self.budget.max_seconds < math.inf
        self.model.learner.add_reward(
            reward, seconds + STEP_OVERHEAD_SECONDS if is_timed else call_count
        )
        self._sequence.append(self.heuristic)
        totals = self.statistics.heuristics[self.heuristic]
        totals.calls += call_count
        totals.seconds += seconds
        totals.strength += self._strength * call_count
        if self.move_count % self.statistics.trace_stride == 0:
            step = self.heuristic, self._strength, cost, reward, self.current.cost, call_count
            self.statistics.add_trace_row((self.move_count, self.evaluation_count, *step))
        return totals

    def _classify_delta(self, delta: float, median_index: int) -> int:
        """Compare ``delta`` with 0 and with a streaming median, which it also updates."""
        if delta <= 0:
            return BETTER if delta else EQUAL
        median = self._median_deltas[median_index]
        if delta <= median:
            self._median_deltas[median_index] = median / MEDIAN_STEP_FACTOR
            return SLIGHTLY_WORSE
        if delta < math.inf:
            self._median_deltas[median_index] = median * MEDIAN_STEP_FACTOR or delta
        return MUCH_WORSE

    def _finish_move(self, delta: float, is_accepted: bool, progress: float) -> None:
        self.model.learner.finish_trajectory()
        self.move_count += 1
        state, restart_policy = self.model.start_unchanged, self._restart_policy
        if is_accepted:
            if delta:
                state = self.model.start_changed[self.heuristic]
                self._add_mate(self.current)
            if delta > 0:
                restart_policy.record_uphill_move(self.candidate, self.evaluation_count)
            self.current = self.candidate
            self._repeats.current_calls = self._repeats.candidate_calls
        if delta < 0:
            self.statistics.add_sequence(self._sequence, self._found_best)
            restart_policy.record_improvement(self.current, self.evaluation_count, progress)
        if new_current := self.optimum.select_new_current(self.move_count, progress, self.rng):
            if self.current.violation and not new_current.violation:
                self._reset_acceptance(progress)
            self.current = restart_policy.best = new_current
            self._repeats.current_calls = {}
        if restart_policy.should_restart(self.evaluation_count, progress):
            self.next_heuristic = START
        else:
            self._begin_move(state)

    def _accept_move(self, delta: float, progress: float) -> bool:
        if delta == -math.inf:  # the first feasible solution: deltas change from violation to cost
            self._reset_acceptance(progress)
            return True
        if not delta and not self._perturbed:
            return True
        if delta == math.inf:
            return False
        if self._uses_schedule:
            if COMPOUND_KINDS.isdisjoint(map(self.pool.kinds.__getitem__, self._sequence)):
                gap = compute_delta(self.candidate, self._restart_policy.best)
                return self._schedule.accept_move(delta, gap, progress, self.random.random())
            if self.model.episode_states:  # episodes need the temperature to follow the progress
                self._schedule.update(1, 0, 0, [], progress)
        return self._acceptance(delta, progress, self.random.random())

    def _reset_acceptance(self, progress: float) -> None:
        self._acceptance = copy.deepcopy(self._initial_acceptance)
        self._schedule = CoolingSchedule(progress)
        self.replay_queues.clear()

    def _begin_move(self, state: MarkovState) -> None:
        """If every heuristic is excluded as a repeat, the search restarts."""
        self.candidate, self._repeats.candidate_calls = self.current, self._repeats.current_calls
        self._sequence.clear()
        self._move_reward = 0.0
        self._found_best = self._perturbed = self._declined_episode = False
        self._select_heuristic(state)
        self.episode = self._plan_episode()

    def _add_mate(self, mate: EvaluatedSolution) -> None:
        """Overwrite index i with probability 2 ** -(i + 1), so that the mates differ in age."""
        index = min(int(-math.log2(1 - self.random.random())), MATING_POOL_SIZE - 1)
        if len(self._mating_pool) < MATING_POOL_SIZE:
            self._mating_pool.append(mate)
        else:
            self._mating_pool[index] = mate

    def _restart_from(self, initial: EvaluatedSolution) -> None:
        progress = self._get_progress()
        self._add_mate(self._restart_policy.best if self.start_count else initial)
        self.start_count += 1
        self.current, self._repeats.current_calls = initial, {}
        pool_size = len(self.pool.names)
        self._restart_policy = RestartPolicy(initial, self.evaluation_count, progress, pool_size)
        self._reset_acceptance(progress)
        self._begin_move(self.model.start_unchanged)
