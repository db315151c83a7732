"""The states of the Markov chain over a pool of heuristics, and their priors."""

from collections.abc import Hashable, Sequence

import numpy as np

from hh_core.markov.trajectory_learner import ActionStatistics, MarkovState, TrajectoryLearner
from pymoo_hh.local_search.heuristics import COMPOUND_KINDS, AdaptiveHeuristic, HeuristicPool

# The candidate's cost relative to the current solution's. MUCH_WORSE is above the running median
# of the positive differences.
MUCH_WORSE, SLIGHTLY_WORSE, EQUAL, BETTER = range(4)

# Prior weights of (an improvement heuristic, a perturbation, the end of the move), by the outcome
# of the last step and then by the comparison above. They favour the end, because a later step is
# credited with rewards whose cost earlier steps have paid.
PRIORS = {
    "perturbed": [(1.0, 0.006, 1.0), (1.0, 0.006, 3.0), (1.0, 0.006, 1.0), (1.0, 0.0, 1.0)],
    "improved": [(1.0, 0.001, 0.3), (1.0, 0.001, 0.1), (1.0, 0.001, 4.0), (1.0, 0.0, 1.0)],
    "failed": [(1.0, 0.001, 2.0), (1.0, 0.001, 1.0), (1.0, 0.001, 5.0), (1.0, 0.0, 4.0)],
}
PRIORS_WITHOUT_IMPROVERS = {"perturbed": [(0.0, 0.15, 1.0)] * 3 + [(0.0, 0.0, 1.0)]}
PERTURBATION_PRIORS = {"perturb": 1.0, "destroy": 1.0, "combine": 0.1}
# Prior weights of (a single call, an episode) for a perturbation that starts a move.
EPISODE_PRIOR, EPISODE_PRIOR_WITH_COMPOUND_MOVES = (0.03, 1.0), (1.0, 0.3)
PSEUDO_COUNT = 0.5  # low, since a run may have only a few dozen rewards
MIN_FIRST_STEP_EFFICIENCY = 0.35  # keeps sampling a heuristic whose rewards are rare but large
STRENGTH_BIN_EDGES = (0.01, 0.07, 0.25, 0.7, 1.0)
MAX_WARM_START_WEIGHT = 25.0  # pseudo-count of a transition's statistics from an earlier run

# (state key, action name) -> (reward, expected reward). Users store it, so the keys are a format.
type TransitionStatistics = dict[tuple[Hashable, Hashable], tuple[float, float]]


class TransitionModel:
    """A move is one trajectory of this chain, with a heuristic at each step.

    Attributes
    ----------
    start_unchanged : MarkovState
        The first state of a move, if the previous move left the current cost unchanged.
    start_changed : list of MarkovState
        The first state otherwise, indexed by the previous move's last heuristic.
    after_step : list
        ``after_step[heuristic][failed][comparison]``. Only an improvement heuristic can fail.
    after_destroy : dict
        For each destroy heuristic, the state that selects its repair.
    strength_states : dict
        For each heuristic with a strength, the states that select its bin in the first step of a
        move, in later steps, and in an episode.
    episode_states : dict
        For each perturbation, the state that selects between a single call and an episode.
    """

    def __init__(
        self, pool: HeuristicPool, learning: str, warm_start: TransitionStatistics
    ) -> None:
        self.pool, self.learner = pool, TrajectoryLearner(learning, PSEUDO_COUNT)
        self._warm_start = warm_start
        self._statistics: dict[tuple[Hashable, Hashable], ActionStatistics] = {}
        self._matrix_rows: list[tuple[int, MarkovState]] = []
        self._improvers = np.array([kind == "improve" for kind in pool.kinds], dtype=float)
        self._perturbers = np.array([PERTURBATION_PRIORS.get(kind, 0.0) for kind in pool.kinds])
        first_prior = self._improvers + self._perturbers
        self.start_unchanged, *self.start_changed = [
            self._add_state(key, -1, first_prior, "start")
            for key in ("stuck", *(("fresh", name) for name in pool.names))
        ]
        self.after_step = [self._add_step_states(index) for index in range(len(pool.names))]
        self.after_destroy = {
            index: self._add_state(
                ("repairing", pool.names[index]),
                index,
                np.bincount(repairs, minlength=len(pool.names)),
                "repairing",
            )
            for index, repairs in pool.repairs.items()
        }
        self.strength_states = {
            index: [self._add_strength_state(name, context) for context in (False, True, "episode")]
            for index, name in enumerate(pool.names)
            if pool.takes_strength[index]
        }
        has_compound_moves = not COMPOUND_KINDS.isdisjoint(pool.kinds)
        prior = EPISODE_PRIOR_WITH_COMPOUND_MOVES if has_compound_moves else EPISODE_PRIOR
        self.episode_states = {
            index: self._register_state(
                ("episode", name), self.learner.add_state(prior), (False, True)
            )
            for index, name in enumerate(pool.names)
            if pool.kinds[index] == "perturb"
            and not isinstance(pool.heuristics[index], AdaptiveHeuristic)
        }

    def export_statistics(self) -> TransitionStatistics:
        """The warm start for another model whose heuristics have these names."""
        return {
            key: (statistics.reward, statistics.expected_reward)
            for key, statistics in self._statistics.items()
            if statistics.reward or statistics.expected_reward
        }

    def compute_frequencies(self) -> np.ndarray:
        """Recent transition frequencies. The last row is a move's start, the last column its end.

        A row that was never visited holds the model's probabilities.
        """
        counts = np.zeros((len(self.pool.names) + 1,) * 2)
        for row, state in self._matrix_rows:
            probabilities = self.learner.get_probabilities(state)
            probabilities.append(max(1 - sum(probabilities), 0) if state.end_weight else 0)
            observed = [*(levels[0].count for levels in state.statistics), state.end_count]
            counts[row] += observed + 1e-9 * np.array(probabilities)
        return counts / counts.sum(axis=1, keepdims=True)

    def _add_step_states(self, index: int) -> list[list[MarkovState]]:
        priors = PRIORS if self._improvers.any() else PRIORS_WITHOUT_IMPROVERS
        outcomes = {"destroy": [], "improve": ["improved", "failed"]}
        return [
            [
                self._add_state(
                    (outcome, self.pool.names[index], comparison),
                    index,
                    _distribute(improve, self._improvers) + _distribute(perturb, self._perturbers),
                    (outcome, comparison),
                    end,
                )
                for comparison, (improve, perturb, end) in enumerate(priors[outcome])
            ]
            for outcome in outcomes.get(self.pool.kinds[index], ["perturbed"])
        ]

    def _add_state(
        self, key: Hashable, row: int, prior: np.ndarray, group: Hashable, end_weight: float = 0.0
    ) -> MarkovState:
        min_efficiency = MIN_FIRST_STEP_EFFICIENCY if group == "start" else 0.0
        state = self.learner.add_state(
            prior.tolist(), group, end_weight, "heuristics", min_efficiency
        )
        self._matrix_rows.append((row, state))
        return self._register_state(key, state, self.pool.names)

    def _add_strength_state(self, name: str, context: Hashable) -> MarkovState:
        state = self.learner.add_state(
            [1.0] * (len(STRENGTH_BIN_EDGES) - 1),
            ("strength", name),
            min_efficiency=MIN_FIRST_STEP_EFFICIENCY if context == "episode" else 0.0,
        )
        return self._register_state(("strength", name, context), state, STRENGTH_BIN_EDGES[1:])

    def _register_state(
        self, key: Hashable, state: MarkovState, actions: Sequence[Hashable]
    ) -> MarkovState:
        """Name the state's statistics for export, and add those of the warm start."""
        for action, levels in zip(actions, state.statistics, strict=True):
            self._statistics[key, action] = levels[0]
            reward, expected = self._warm_start.get((key, action), (0.0, 0.0))
            weight = MAX_WARM_START_WEIGHT / max(reward, expected, MAX_WARM_START_WEIGHT)
            for statistics in levels:
                statistics.reward += weight * reward
                statistics.expected_reward += weight * expected
        return state


def _distribute(total: float, weights: np.ndarray) -> np.ndarray:
    """Scale ``weights`` to sum to ``total``, unless all are 0."""
    return total / (sum(weights.tolist()) or 1) * weights
