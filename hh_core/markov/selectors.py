"""Adaptive operator selection: transition weights that are learned from rewards."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

PRIOR_COUNT = 0.5  # pseudo-episodes of average reward per operator, so unused ones are retried
MEAN_WINDOW = 30  # episodes in the moving average of rewards; short, as gains shrink fast
MEMORY_GROWTH_INTERVAL = 20  # episodes per unit of memory: a long run changes more slowly


class Episode(NamedTuple):
    """The consecutive steps of one operator.

    Parameters
    ----------
    previous, operator : int
        The indices in the pool of the previous episode's operator, and of this one's.
    reward : float
        The mean credit of its children.
    outcomes : sequence of Outcome
        The result of each child.
    """

    previous: int
    operator: int
    reward: float
    outcomes: Sequence[Any] = ()


@dataclass
class Markov:
    """The default chain: probability matching on a power of each transition's recent reward.

    Rewards are divided by their moving average, since gains shrink by orders of magnitude in a run.
    A transition's rate is its discounted mean reward, shrunk towards its operator's overall rate.
    Each row is a mixture of these learned probabilities and the operators' prior probabilities
    (see :meth:`Operator.claim`).

    Parameters
    ----------
    memory : float
        The number of episodes over which old rewards decay by a factor e, at the start.
        It grows by a twentieth of the episodes so far.
    greed : float
        The exponent of the rates.
    exploration : float
        The probability of a uniform choice.
    shrinkage : float
        The weight of the operator's overall rate, in episodes. With ``inf`` the previous
        operator is ignored, which makes this a multi-armed bandit.
    """

    memory: float = 100.0
    greed: float = 3.5
    exploration: float = 0.05
    shrinkage: float = 10.0

    def __post_init__(self) -> None:
        if not (self.memory > 0 and self.shrinkage > 0 and self.greed >= 0):
            raise ValueError(f"memory and shrinkage must be positive, greed at least 0: {self}")
        if not 0 <= self.exploration <= 1:
            raise ValueError(f"exploration must be from 0 to 1, not {self.exploration}")

    def start(self, n_operators: int, *context: object) -> None:
        # Rewards and counts for each transition; the last row holds each operator's totals.
        self._sums = np.zeros((n_operators + 1, 2, n_operators))
        self._mean_reward, self._episode_count = 0.0, 0
        self._priors: Mapping[int, float] = {}

    def set_priors(self, priors: Mapping[int, float]) -> None:
        """Set the prior probabilities.

        Parameters
        ----------
        priors : mapping
            The weight in the mixture of some operators, by index. The remainder is learned.
        """
        self._priors = priors

    def weights(self, previous: int) -> list[float]:
        powers = []  # Python floats: on so few numbers, NumPy's call overhead dominates
        columns = zip(*self._sums[previous].tolist(), *self._sums[-1].tolist(), strict=True)
        for reward, count, all_rewards, all_counts in columns:
            overall = (all_rewards + PRIOR_COUNT) / (all_counts + PRIOR_COUNT)
            rate = overall + (reward - overall * count) / (count + self.shrinkage)
            powers.append(abs(rate) ** self.greed)
        scale, floor = (1 - self.exploration) / sum(powers), self.exploration / len(powers)
        probabilities = [scale * power + floor for power in powers]
        for index, prior in self._priors.items():
            probabilities = [(1 - prior) * each for each in probabilities]
            probabilities[index] += prior
        return probabilities

    def learn(self, episode: Episode) -> None:
        self._episode_count += 1
        reward = max(episode.reward, 0.0)
        self._mean_reward += (reward - self._mean_reward) / min(self._episode_count, MEAN_WINDOW)
        relative = reward / self._mean_reward if self._mean_reward else 0.0
        self._sums *= math.exp(-1 / (self.memory + self._episode_count / MEMORY_GROWTH_INTERVAL))
        for row in (episode.previous, -1):
            self._sums[row, 0, episode.operator] += relative
            self._sums[row, 1, episode.operator] += 1


@dataclass
class Reinforcement:
    """The paper's chain (section 2.2.2).

    An episode changes the weight of the transition that led to it. Its row is then normalised.

    Parameters
    ----------
    alpha : float
        The increase of that weight if the reward is above ``gamma``.
    beta : float
        Its decrease, down to 0, if the reward is below.
    gamma : float
        The reward threshold.
    """

    alpha: float = 0.1
    beta: float = 0.1
    gamma: float = 0.25

    def start(self, n_operators: int, *context: object) -> None:
        self._matrix = np.full((n_operators, n_operators), 1 / n_operators)

    def weights(self, previous: int) -> np.ndarray:
        return self._matrix[previous]

    def learn(self, episode: Episode) -> None:
        row = self._matrix[episode.previous]
        if episode.reward > self.gamma:
            row[episode.operator] += self.alpha
        elif episode.reward < self.gamma:
            row[episode.operator] = max(row[episode.operator] - self.beta, 0.0)
        row[:] = row / row.sum() if row.any() else 1 / len(row)


class Uniform:
    """Uniformly random selection."""

    def start(self, n_operators: int, *context: object) -> None:
        self._weights = np.ones(n_operators)

    def weights(self, previous: int) -> np.ndarray:
        return self._weights

    def learn(self, episode: Episode) -> None:
        pass
