"""A Markov chain that learns transition probabilities by Monte Carlo credit assignment."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

EFFICIENCY_EXPONENT = 3.0  # a larger one starves actions that only enable later rewards
COST_EXPONENT = 0.7  # at 1, cheap actions with no reward would dominate the call count
MAX_SHRINKAGE_WEIGHT = 3.0  # pseudo-count of the group's estimate in an action's efficiency
PRIOR_HALF_LIFE = 20.0  # excess reward that halves log(prior), for a prior below 1
REWARD_WINDOW = 20  # rewarded trajectories in the moving averages of reward size and rate
MIN_REWARD, MAX_REWARD = 0.03, 10.0  # clip normalised rewards, so that no outlier dominates
INITIAL_REWARD_COUNT = 5  # rewards during which the reward scale may drop without smoothing
DECAY_FACTOR, DECAY_COST_RATIO = 0.87, 1.1  # decay whenever the total cost grows by this ratio
MAX_CACHED_DRAWS = 48  # draws from a state between two computations of its weights


@dataclass(slots=True)
class ActionStatistics:
    """Decayed sums over the uses of an action, each up to the end of its trajectory.

    ``reward`` is normalised, so that a typical reward is 1. ``expected_reward`` is ``cost`` times
    the chain's overall reward rate at the time of each use.
    """

    reward: float = 0.0
    expected_reward: float = 0.0
    cost: float = 0.0
    count: float = 0.0


@dataclass(eq=False)
class MarkovState:
    """One row of the transition matrix. :meth:`TrajectoryLearner.add_state` has the parameters.

    Attributes
    ----------
    statistics : list of tuple
        For each action, its statistics in this state, then in the group, then in the family.
        Each level includes the one before it.
    end_count : float
        The decayed number of trajectories that ended here.
    """

    prior: Sequence[float]
    end_weight: float
    min_efficiency: float
    statistics: list[tuple[ActionStatistics, ...]]
    end_count: float = 0.0
    # Cached weights, and the cumulative distribution for each set of excluded actions.
    scores: Sequence[float] = ()
    weights: Sequence[float] = ()
    distributions: dict[tuple[int, ...], list[float]] = field(default_factory=dict)
    cached_draws_left: int = 0
    update_count: int = 0


class TrajectoryLearner:
    """Samples a trajectory of actions, collects its rewards and costs, and learns at its end.

    An action's *efficiency* is the reward that followed it, divided by the reward expected for the
    same cost at the chain's overall rate. The estimate is shrunk towards the action's efficiency in
    the state's group, and that towards its efficiency in the family. With
    ``score = prior * efficiency ** 3``, a trajectory continues with odds ``sum(score) : end``. The
    next action is then drawn in proportion to ``score / cost ** 0.7``. A prior below 1 tends to 1
    as the action's reward exceeds the expected one. The units of reward and cost do not matter.

    Parameters
    ----------
    learning : {"markov", "bandit", "prior"}
        "bandit" uses the family's efficiency in every state, and "prior" learns nothing.
    pseudo_count : float
        Added to both the reward and the expected reward, so that unused actions are retried.

    Examples
    --------
    >>> from random import Random
    >>> learner, uniform = TrajectoryLearner(), Random(0).random
    >>> first = learner.add_state([1, 1])
    >>> second = [learner.add_state([1, 1], group="second") for _ in range(2)]
    >>> for _ in range(500):
    ...     a = learner.sample_action(first, uniform())
    ...     b = learner.sample_action(second[a], uniform())
    ...     learner.add_reward(reward=float((a, b) == (0, 1)), cost=1.0)
    ...     learner.finish_trajectory()
    >>> learner.get_probabilities(first)[0] > 0.8 and learner.get_probabilities(second[0])[1] > 0.8
    True
    """

    def __init__(self, learning: str = "markov", pseudo_count: float = 1.0) -> None:
        if learning not in ("markov", "bandit", "prior"):
            raise ValueError(f"unknown learning {learning!r}: choose from markov, bandit, prior")
        self.learning, self.pseudo_count = learning, pseudo_count
        self.states: list[MarkovState] = []
        self._statistics: dict[Hashable, ActionStatistics] = defaultdict(ActionStatistics)
        self._overall = self._statistics["overall"]
        # The actions of the current trajectory: their statistics, with the trajectory's reward and
        # cost before an open action, or with the final reward and cost of a closed one.
        self._open_actions: list[tuple[tuple[ActionStatistics, ...], float, float]] = []
        self._closed_actions: list[tuple[tuple[ActionStatistics, ...], float, float]] = []
        self._reward = self._cost = 0.0  # of the current trajectory
        self._reward_count = 0
        self._reward_scale = self._recent_reward = self._recent_cost = 0.0
        self._total_cost = self._next_decay_cost = 0.0

    def add_state(
        self,
        prior: Sequence[float],
        group: Hashable = None,
        end_weight: float = 0.0,
        family: Hashable = None,
        min_efficiency: float = 0.0,
    ) -> MarkovState:
        """Add a state.

        Parameters
        ----------
        prior : sequence of float
            The initial weight of each action; 0 forbids it.
        group : hashable, optional
            States of one group have the same actions and share statistics.
        end_weight : float
            The weight of ending the trajectory here, which is action ``len(prior)``.
        family : hashable, optional
            Groups of one family share statistics in the same way.
        min_efficiency : float
            A lower bound on the efficiency, for actions whose rewards are too rare to estimate.
        """
        levels = [key for key in enumerate((len(self.states), group, family)) if key[1] is not None]
        statistics = [
            tuple(self._statistics[level, action] for level in levels)
            for action in range(len(prior))
        ]
        self.states.append(MarkovState(prior, end_weight, min_efficiency, statistics))
        return self.states[-1]

    def sample_action(
        self, state: MarkovState, uniform: float, excluded: tuple[int, ...] = ()
    ) -> int:
        """Draw an action. ``len(state.prior)`` ends the trajectory, also if all are excluded.

        Parameters
        ----------
        state : MarkovState
            The current state.
        uniform : float
            A uniform random number in [0, 1).
        excluded : tuple of int
            Actions that this draw must not return.
        """
        if state.cached_draws_left <= 0:
            state.scores, state.weights = self._compute_weights(state)
            state.distributions.clear()
            state.update_count += 1
            state.cached_draws_left = min(state.update_count // 3, MAX_CACHED_DRAWS)
        state.cached_draws_left -= 1
        if excluded not in state.distributions:
            state.distributions[excluded] = _compute_distribution(state, excluded)
        action = bisect(state.distributions[excluded], uniform)
        if action == len(state.prior):
            state.end_count += 1
        else:
            self._open_actions.append((state.statistics[action], self._reward, self._cost))
        return action

    def add_reward(self, reward: float, cost: float) -> None:
        """Credit every open action of the trajectory.

        Parameters
        ----------
        reward, cost : float
            The increments since the last call: finite and non-negative.
        """
        self._reward += reward
        self._cost += cost

    def close_actions(self, count: int) -> None:
        """Exclude the latest open actions from all later rewards and costs.

        Parameters
        ----------
        count : int
            The number of actions.
        """
        for statistics, reward, cost in self._open_actions[-count:]:
            self._closed_actions.append((statistics, self._reward - reward, self._cost - cost))
        del self._open_actions[-count:]

    def finish_trajectory(self) -> None:
        """Update the statistics from the trajectory, and begin the next one."""
        self.close_actions(len(self._open_actions))
        normalized_reward = self._normalize_reward(self._reward) if self._reward else 0.0
        self._recent_cost += self._cost
        rate = self._recent_reward / self._recent_cost if self._recent_cost else 0.0
        self._closed_actions.append(((self._overall,), self._reward, self._cost))
        for levels, reward, cost in self._closed_actions:
            for statistics in levels:
                statistics.count += 1
                statistics.cost += cost
                statistics.expected_reward += rate * cost
                if reward:
                    statistics.reward += normalized_reward * (reward / self._reward)
        self._closed_actions.clear()
        self._total_cost += self._cost
        self._reward = self._cost = 0.0
        if self._total_cost > self._next_decay_cost and self._reward_count > REWARD_WINDOW:
            self._next_decay_cost = self._total_cost * DECAY_COST_RATIO
            self._decay_statistics()

    def get_probabilities(self, state: MarkovState) -> list[float]:
        """The probability of each action. The remainder to 1 is that of ending the trajectory.

        Parameters
        ----------
        state : MarkovState
            The current state.
        """
        scores, weights = self._compute_weights(state)
        total = _add_end_weight(sum(weights), scores, state.end_weight)
        return [weight / total for weight in weights]

    def blend_statistics(self, other: TrajectoryLearner, weight: float) -> None:
        """Move the statistics towards those of a learner with the same states.

        Parameters
        ----------
        other : TrajectoryLearner
            The learner to learn from.
        weight : float
            Its weight in the mean, from 0 to 1.
        """
        for key, statistics in self._statistics.items():
            for name in ActionStatistics.__slots__:
                own, theirs = getattr(statistics, name), getattr(other._statistics[key], name)
                setattr(statistics, name, own + weight * (theirs - own))

    def _normalize_reward(self, reward: float) -> float:
        """Divide by a moving average, since rewards shrink by orders of magnitude in a run."""
        self._reward_count += 1
        scale = self._reward_scale or reward
        if self._reward_count <= INITIAL_REWARD_COUNT:  # the first descent has outsized rewards
            scale = min(scale, 2 * reward)
        normalized = min(max(reward / scale, MIN_REWARD), MAX_REWARD)
        window = min(self._reward_count, REWARD_WINDOW / 2)
        self._reward_scale = scale * (1 + (normalized - 1) / window)
        self._recent_reward = self._recent_reward * (1 - 1 / REWARD_WINDOW) + normalized
        self._recent_cost *= 1 - 1 / REWARD_WINDOW
        return normalized

    def _compute_weights(self, state: MarkovState) -> tuple[Sequence[float], Sequence[float]]:
        """Each action's score, and its sampling weight ``score / cost ** COST_EXPONENT``."""
        if self.learning == "prior":
            return state.prior, state.prior
        scores, costs = [0.0] * len(state.prior), [0.0] * len(state.prior)
        baseline, _ = self._estimate_efficiency((self._overall,))  # below 1 while rewards decline
        for action, prior in enumerate(state.prior):
            if prior:
                levels = state.statistics[action][-1 if self.learning == "bandit" else 0 :]
                efficiency, costs[action] = self._estimate_efficiency(levels)
                excess = levels[0].reward - levels[0].expected_reward
                if excess > 0 and prior < 1 and self.learning == "markov":
                    prior **= PRIOR_HALF_LIFE / (PRIOR_HALF_LIFE + excess)
                efficiency = max(efficiency / baseline, state.min_efficiency)
                scores[action] = prior * efficiency**EFFICIENCY_EXPONENT
        min_cost = min(filter(None, costs), default=1.0)  # assumed for unused actions
        return scores, [
            score * (min_cost / cost) ** COST_EXPONENT if cost else score
            for score, cost in zip(scores, costs, strict=True)
        ]

    def _estimate_efficiency(self, levels: tuple[ActionStatistics, ...]) -> tuple[float, float]:
        """An action's efficiency and mean cost, by shrinkage from the last level to the first."""
        reward = expected = self.pseudo_count
        cost, parent = 0.0, None
        for level in reversed(levels):
            if parent is not None:  # the parent's other members are the prior of this level
                reward += parent.reward - level.reward
                expected += parent.expected_reward - level.expected_reward
                if expected > MAX_SHRINKAGE_WEIGHT:
                    reward = reward * MAX_SHRINKAGE_WEIGHT / expected
                    expected = MAX_SHRINKAGE_WEIGHT
            if level.count:
                cost = (level.cost + cost) / (level.count + (cost > 0))
            parent = level
        return (reward + levels[0].reward) / (expected + levels[0].expected_reward), cost

    def _decay_statistics(self) -> None:
        for statistics in self._statistics.values():
            statistics.reward *= DECAY_FACTOR
            statistics.expected_reward *= DECAY_FACTOR
            statistics.cost *= DECAY_FACTOR
            statistics.count *= DECAY_FACTOR
        for state in self.states:
            state.end_count *= DECAY_FACTOR


def _add_end_weight(weight_sum: float, scores: Sequence[float], end_weight: float) -> float:
    """The normalising constant that gives odds ``sum(scores) : end_weight`` of continuing."""
    return weight_sum * (1 + end_weight / sum(scores)) if weight_sum else 1.0


def _compute_distribution(state: MarkovState, excluded: Collection[int]) -> list[float]:
    """The cumulative probabilities of the actions."""
    scores, weights = list(state.scores), list(state.weights)
    for action in excluded:
        scores[action] = weights[action] = 0.0
    cumulative = list(accumulate(weights))
    total = _add_end_weight(cumulative[-1], scores, state.end_weight)
    return [weight / total for weight in cumulative]
