"""The basis functions of the cost model, and the search for a configuration that minimises it."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from sk_hh.tuning.grid import ParameterGrid

#: A numeric parameter's effect is a Gaussian process, truncated to its leading eigenfunctions.
BASIS_SIZE, LENGTH_SCALE = 4, 0.25
#: Prior correlation between the effects of two choices of a category.
CHOICE_CORRELATION = 0.3
MAX_LOCAL_SEARCH_STEPS = 20


class Effects(NamedTuple):
    """A cost function: an effect for each level, and one for each interaction."""

    by_level: np.ndarray
    by_interaction: np.ndarray


class FeatureMap:
    """Every basis function is zero at its parameter's default.

    An indicator marks one choice of a category, or one side of a numeric parameter's default. An
    interaction is the product of two indicators.
    """

    def __init__(self, grid: ParameterGrid) -> None:
        self.grid = grid
        described = zip(grid.coordinates, grid.level_counts, grid.default, strict=True)
        bases, indicators, distances = zip(*itertools.starmap(_build_basis, described), strict=True)
        self.basis, self.indicators = block_diag(*bases), block_diag(*indicators)
        self.distances = np.concatenate(distances)  # of each level from the default
        indices = np.arange(len(bases))
        self.basis_owners = indices.repeat([basis.shape[1] for basis in bases])
        self.indicator_owners = indices.repeat([item.shape[1] for item in indicators])
        self.level_owners = indices.repeat(grid.level_counts)
        self.interactions = np.zeros((0, 2), int)
        self._moves = self._list_moves()

    def add_interaction(self, first: int, second: int) -> None:
        self.interactions = np.vstack([self.interactions, [first, second]])
        self._moves = self._list_moves()

    def evaluate_columns(
        self, table: np.ndarray, owners: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Evaluate the columns of `basis` or `indicators` on the configurations `rows`."""
        return table[(rows + self.grid.offsets)[:, owners], np.arange(len(owners))]

    def evaluate_interactions(self, configurations: np.ndarray) -> np.ndarray:
        owners = self.indicator_owners[self.interactions]
        levels = (configurations + self.grid.offsets)[:, owners]
        return self.indicators[levels, self.interactions].prod(axis=2)

    def evaluate_effects(self, effects: Effects, configurations: np.ndarray) -> np.ndarray:
        additive = effects.by_level[configurations + self.grid.offsets].sum(axis=1)
        return additive + self.evaluate_interactions(configurations) @ effects.by_interaction

    def minimize_effects(self, effects: Effects, fallback: np.ndarray) -> np.ndarray:
        """Give each parameter its best level, then run a local search on the coupled ones.

        `fallback` is a legal configuration, from which the search starts if it must.
        """
        grid = self.grid
        order = np.lexsort((effects.by_level, self.level_owners))
        current = order[grid.offsets] - grid.offsets
        if not grid.normalize(current[None])[1][0]:
            current[grid.coupled_indices] = fallback[grid.coupled_indices]
        for _ in range(MAX_LOCAL_SEARCH_STEPS):
            neighbours = np.where(self._moves < 0, current, self._moves)
            normalized, is_legal = grid.normalize(neighbours)
            costs = np.where(is_legal, self.evaluate_effects(effects, normalized), np.inf)
            if (best := int(costs.argmin())) == 0:
                break
            current = neighbours[best]
        return normalized[best]

    def _list_moves(self) -> np.ndarray:
        """Return a row for each move, with -1 where it keeps a level. The first changes nothing."""
        grid = self.grid
        owners = self.indicator_owners[self.interactions].tolist()
        groups = [[index] for index in {*grid.coupled_indices, *itertools.chain(*owners)}]
        groups += owners + [
            list(pair)
            for group in grid.forbidden_groups
            for pair in itertools.combinations(group, 2)
        ]
        moves = [np.full((1, len(grid.names)), -1)]
        for group in groups:
            # A move of two parameters tries a coarser grid.
            steps = [1 if len(group) == 1 else -(-grid.level_counts[index] // 6) for index in group]
            ranges = map(range, itertools.repeat(0), grid.level_counts[group], steps)
            levels = np.array(list(itertools.product(*ranges)))
            moves.append(np.full((len(levels), len(grid.names)), -1))
            moves[-1][:, group] = levels
        return np.vstack(moves)


def _build_basis(
    coordinates: np.ndarray | None, level_count: int, default: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one parameter's basis functions, indicators and distances from its default."""
    if coordinates is None:
        indicators = np.delete(np.eye(level_count), default, axis=1)
        distances = indicators.sum(axis=1)
        covariance = (1 - CHOICE_CORRELATION) * np.diag(distances)
        covariance += CHOICE_CORRELATION * np.outer(distances, distances)
        size = level_count - 1
    else:
        shifts = coordinates - coordinates[default]
        ramps = np.clip(np.c_[shifts, -shifts] / LENGTH_SCALE, 0, 1)
        indicators, distances = ramps[:, ramps.any(axis=0)], np.sqrt(np.abs(shifts))
        kernel = np.exp(-0.5 * (np.subtract.outer(shifts, shifts) / LENGTH_SCALE) ** 2)
        # The covariance of f(x) - f(default), with a linear trend.
        covariance = (kernel - kernel[default] - kernel[default, :, None] + 1) / 4
        covariance += 2 * np.outer(shifts, shifts)
        size = min(BASIS_SIZE, level_count - 1)
    variances, vectors = np.linalg.eigh(covariance)
    basis = (vectors * np.sqrt(variances.clip(0)))[:, level_count - size :]
    basis[default] = 0
    return basis, indicators, distances
