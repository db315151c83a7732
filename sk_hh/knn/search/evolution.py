"""One population of row masks, and the paper's genetic operators."""

import numpy as np

from sk_hh.knn.search.fitness import MaskObjective
from sk_hh.knn.settings import EvolutionSettings

BARRIER_STEEPNESS = 200  # the barrier grows by a factor of e for each 1/200 of the row limit


class MaskPopulation:
    """Row masks (equation 2), sorted by fitness once they have been evaluated.

    Every mask keeps the `required` rows, and at most `max_rows` in all. The initial masks are
    `seeds`, or else random.
    """

    def __init__(
        self,
        evolution: EvolutionSettings,
        required: np.ndarray,
        max_rows: int,
        rng: np.random.Generator,
        seeds: np.ndarray | None = None,
    ) -> None:
        self.evolution, self.required, self.max_rows, self.rng = evolution, required, max_rows, rng
        if seeds is None:
            seeds = rng.integers(2, size=(evolution.size, len(required)), dtype=bool)
        self.masks = self._repair(seeds.copy())
        self.fitness = np.full(evolution.size, np.nan)

    def evolve(self, objective: MaskObjective, n_children: int) -> None:
        """Run one (mu + lambda) generation. With no children, only evaluate the parents.

        Parents are evaluated again, because their collaborators may have changed.
        """
        children = self._repair(
            create_offspring(self.masks, n_children, self.evolution.mutation_rate, self.rng)
        )
        if self.evolution.local_search:
            unimproved = children if n_children else self.masks
            objective.improve(unimproved, np.flatnonzero(~self.required), self.rng)
        masks = np.concatenate([self.masks, children])
        fitness = objective.evaluate(masks)
        survivors = fitness.argsort(kind="stable")[: self.evolution.size]
        self.masks, self.fitness = masks[survivors], fitness[survivors]

    def _repair(self, masks: np.ndarray) -> np.ndarray:
        masks |= self.required
        excess = masks.sum(axis=1) - self.max_rows
        for mask in np.flatnonzero(excess > 0):
            free = self.rng.permutation(np.flatnonzero(masks[mask] & ~self.required))
            masks[mask, free[: excess[mask]]] = False
        return masks


def create_offspring(
    ranked: np.ndarray, n_children: int, mutation_rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Binary tournaments among `ranked` masks (best first), uniform crossover and bit flips."""
    n_pairs, n_rows = (n_children + 1) // 2, ranked.shape[1]
    parents = ranked[rng.integers(len(ranked), size=(2, 2, n_pairs)).min(axis=0)]
    swapped = (parents[0] ^ parents[1]) & rng.integers(2, size=(n_pairs, n_rows), dtype=bool)
    children = (parents ^ swapped).reshape(-1, n_rows)[:n_children]
    return children ^ (rng.random(children.shape, np.float32) < mutation_rate)


def compute_row_prices(n_rows: int, max_rows: int, price: float) -> np.ndarray:
    """The marginal cost of the first kept row, the second, and so on.

    An exponential barrier just below `max_rows` makes a full mask drop its least useful rows, so
    that better ones can be added, whatever the scale of the loss.
    """
    prices = np.full(n_rows, float(price))
    if max_rows < n_rows:
        prices[:max_rows] += np.exp(BARRIER_STEEPNESS * (np.arange(1, max_rows + 1) / max_rows - 1))
        prices[max_rows:] = np.inf
    return prices
