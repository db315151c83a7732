"""The estimator's parameters, with each None resolved to its default."""

import math
from typing import Any, NamedTuple


class MetricDefaults(NamedTuple):
    n_neighbors: int
    mask_share: float  # the most rows that a condensing mask keeps
    smoothing: float


METRIC_DEFAULTS = {
    "blend": MetricDefaults(96, 0.5, 0.8),
    "forest": MetricDefaults(32, 0.5, 0.8),
    "euclidean": MetricDefaults(10, 0.2, 0.4),
}
MIN_CANDIDATES, MAX_CANDIDATES = 64, 1000
MASK_BUDGET, THRESHOLD_BUDGET = 4, 16  # more mask evaluations overfit
MIN_ROWS, MIN_NEIGHBORS, MIN_TREE_SHARE = 10, 16, 0.1  # of a small model


class EvolutionSettings(NamedTuple):
    """The size, budget and operators of a population."""

    population_size: int
    n_evaluations: int
    mutation_rate: float
    local_search: bool

    @property
    def size(self) -> int:
        """The population size, limited by the evaluation budget."""
        return max(1, min(self.population_size, self.n_evaluations))

    def get_offspring_counts(self) -> list[int]:
        """The number of children in each generation. The first only evaluates the parents."""
        size, budget = self.size, self.n_evaluations
        return [min(size, budget - spent) if spent else 0 for spent in range(0, budget, size)]


class ChainSettings(NamedTuple):
    """The size of a model, and the searches that fit it."""

    stored_share: float
    tree_share: float
    # Whether masks start at random and may drop any row (the paper's search), or only edit out
    # the rows that may be mislabelled.
    condenses: bool
    mask_share: float
    n_neighbors: int
    n_candidates: int
    smoothing: float
    mask_evolution: EvolutionSettings
    threshold_evolution: EvolutionSettings

    @classmethod
    def from_estimator(cls, model: Any, stored_share: float | None = None) -> ChainSettings:
        """The settings for `stored_share` of the rows, which defaults to `max_share`."""

        def resolve(name: str, default: Any) -> Any:
            return default if getattr(model, name) is None else getattr(model, name)

        defaults, budget = METRIC_DEFAULTS[model.metric], resolve("n_evaluations", MASK_BUDGET)
        is_published = model.loss == "zero_one" and model.n_evaluations is not None
        if model._is_standalone:
            condenses = is_published or model.row_price or model.alpha < 1 or model.n_voters > 1
            stored_share = stored_share or resolve("max_share", 1.0) if budget else 1.0
            mask_share = 1.0 if is_published else defaults.mask_share
        else:  # a HeuristicSelector stores every row, so `max_share` limits the masks
            is_requested = model.n_evaluations or model.max_share or model.row_price
            condenses = (is_requested or model.metric == "euclidean") and not model.scoring
            budget, stored_share = budget * bool(condenses), 1.0
            mask_share = resolve("max_share", defaults.mask_share)
        condenses = bool(condenses and budget)

        # Neighbours scale with the square root of the stored share, and trees with the share.
        n_neighbors = max(round(defaults.n_neighbors * stored_share**0.5), MIN_NEIGHBORS)
        n_candidates = n_neighbors = int(
            resolve("n_neighbors", min(n_neighbors, defaults.n_neighbors))
        )
        if condenses:
            n_candidates = resolve("n_candidates", compute_candidate_count(n_neighbors, mask_share))
        elif stored_share == 1 and not model.scoring:
            n_candidates = resolve("n_candidates", n_neighbors)
        evolution = EvolutionSettings(
            model.population_size, budget, model.mutation_rate, model.local_search
        )
        threshold_budget = resolve("n_evaluations", THRESHOLD_BUDGET) if model.scoring else 0
        return cls(
            stored_share,
            max(stored_share, MIN_TREE_SHARE) if model.n_trees is None else 1.0,
            condenses,
            mask_share,
            n_neighbors,
            int(max(n_candidates, n_neighbors)),
            resolve("smoothing", defaults.smoothing),
            evolution,
            evolution._replace(n_evaluations=threshold_budget),
        )


def compute_candidate_count(n_neighbors: int, max_share: float) -> int:
    """The list length that is expected to contain `n_neighbors` kept rows."""
    count = min(math.ceil(n_neighbors / max_share), MAX_CANDIDATES)
    return int(max(count, MIN_CANDIDATES, n_neighbors))
