"""The selectors that MCHH takes: the rules that pick the next operator."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from hh_core.markov.selectors import Episode, Markov, Reinforcement, Uniform

__all__ = ["Episode", "Markov", "Reinforcement", "Selector", "TSRoulWheel", "Uniform"]


@runtime_checkable
class Selector(Protocol):
    """Selects among operators, which it identifies by their index in the pool."""

    def start(self, n_operators: int, n_obj: int) -> None:
        """Reset the state for a new run.

        Parameters
        ----------
        n_operators, n_obj : int
            The size of the pool, and the number of objectives.
        """

    def weights(self, previous: int) -> Sequence[float] | np.ndarray:
        """Non-negative weights, in proportion to which the next operator is drawn.

        Parameters
        ----------
        previous : int
            The operator of the last episode.
        """

    def learn(self, episode: Episode) -> None:
        """Learn from a finished episode.

        Parameters
        ----------
        episode : Episode
            The transition, its reward and its children.
        """


class TSRoulWheel:
    """A reconstruction of Burke, Landa Silva and Soubeiga's selector, from the paper's summary.

    Each operator has a rank for each objective, from 0 to the number of operators, which moves by
    one as a child improves that objective or does not. One roulette wheel draws an objective by its
    total rank, and a second an operator by its rank there. An operator whose child improves no
    objective is tabu until another's improves one, or all are tabu.
    """

    def start(self, n_operators: int, n_obj: int) -> None:
        self._ranks = np.zeros((n_obj, n_operators))
        self._tabu = np.zeros(n_operators, dtype=bool)

    def weights(self, previous: int) -> np.ndarray:
        roulette_weights = self._ranks + 1
        non_tabu_weights = roulette_weights * ~self._tabu
        return (roulette_weights.sum(axis=1) / non_tabu_weights.sum(axis=1)) @ non_tabu_weights

    def learn(self, episode: Episode) -> None:
        ranks = self._ranks[:, episode.operator]
        for outcome in episode.outcomes:
            improved = outcome.parent_F > outcome.F
            ranks[:] = np.minimum(np.maximum(ranks + 2 * improved - 1, 0), len(self._tabu))
            self._tabu[episode.operator] = True
            if improved.any() or self._tabu.all():
                self._tabu[:] = False


_SELECTORS_BY_NAME: dict[str, Any] = {
    "markov": Markov,
    "random": Uniform,
    "tsroulwheel": TSRoulWheel,
}


def resolve_selector(selector: str | Selector) -> Selector:
    if isinstance(selector, str):
        if selector not in _SELECTORS_BY_NAME:
            raise ValueError(
                f"unknown selector {selector!r}: choose from {', '.join(_SELECTORS_BY_NAME)}"
            )
        return _SELECTORS_BY_NAME[selector]()
    if isinstance(selector, type) or not isinstance(selector, Selector):
        raise TypeError(
            f"a selector is a name or an object with start, weights and learn, not {selector!r}"
        )
    return selector
