"""Operators that improve the incumbent one variable at a time, and copy its values to the front."""

import numpy as np

from pymoo_hh.mchh.operators.bonuses import compute_warmup_bonus
from pymoo_hh.mchh.operators.incumbent import BRACKETING_PRIORITY, Incumbent
from pymoo_hh.mchh.operators.surrogate_assisted import CANDIDATE_COUNT, select_best_candidate
from pymoo_hh.mchh.operators.variation import (
    DifferentialMutation,
    FrontInterpolation,
    sample_with_bound_bias,
)
from pymoo_hh.mchh.search import Child, Operator, Search
from pymoo_hh.mchh.surrogates.radial_basis import LocalRBFModel

# GlobalLineSearch
CONFLICT_WEIGHT, AGREEMENT_PSEUDOCOUNT = 3, 0.1  # in an axis's rate of agreement
MIN_SCALED_GAIN = 0.01  # with one objective, a larger predicted gain on any axis goes first
MIN_RELATIVE_GAIN = 0.001  # of `value_spread`: a larger one on the selected axis goes first
SPLIT_RANGE = 0.3, 0.7  # random, since bisection could alias with a periodic function
# IncumbentCrossover
MISS_RATE_WINDOW = 5
RESET_PROBABILITY, EXTRAPOLATION_PROBABILITY = 0.22, 0.22  # the other children interpolate
EXPECTED_RESET_AXES = 2


class _IncumbentOperator(Operator):
    def __init__(self, incumbent: Incumbent) -> None:
        self.incumbent = incumbent

    def propose(self, search: Search) -> Child | None:
        is_ready = self.incumbent.prepare_step(search)
        return self._create_child(search, self.incumbent) if is_ready else None

    def observe(self, search: Search, row: int, parent: int) -> float:
        progress = self.incumbent.observe(search, row, parent)
        return progress + compute_warmup_bonus(search, self.incumbent.sample_count)

    def _create_child(self, search: Search, incumbent: Incumbent) -> Child | None:
        raise NotImplementedError


class CoordinateLineSearch(_IncumbentOperator):
    """Move one variable of the incumbent to the interpolated minimum that promises most.

    Parameters
    ----------
    incumbent : Incumbent
        Shared with the other operators of the pool.
    """

    def _create_child(self, search: Search, incumbent: Incumbent) -> Child | None:
        child = incumbent.propose_separability_test(search)
        if child := child or incumbent.propose_merged_point(search):
            return child
        gains = incumbent.predicted_gains * ~incumbent.is_busy
        axis = int(gains.argmax())
        if gains[axis] > 0:
            return incumbent.create_child(search, axis, incumbent.next_positions[axis])
        incumbent.steps_since_sync += 1
        return None


class GlobalLineSearch(CoordinateLineSearch):
    """Look for a better basin along the incumbent's least sampled axis, as in Brent-STEP.

    Parameters
    ----------
    incumbent : Incumbent
        Shared with the other operators of the pool.
    """

    def _create_child(self, search: Search, incumbent: Incumbent) -> Child | None:
        if child := incumbent.propose_separability_test(search):
            return child
        gain, scale = (
            (incumbent.predicted_gains * ~incumbent.is_busy).max(),
            search.archive.front.scale @ incumbent.weights,
        )
        is_large_gain = search.archive.n_obj == 1 and gain > MIN_SCALED_GAIN * scale
        if gain >= BRACKETING_PRIORITY or is_large_gain:
            return super()._create_child(search, incumbent)
        if search.pending and (child := incumbent.propose_merged_point(search)):
            return child
        sparsity = [min(len(line.local_minima), 2) / len(line) for line in incumbent.lines]
        agreements, conflicts = incumbent.agreement_counts, incumbent.conflict_counts
        agreement_rates = (agreements + AGREEMENT_PSEUDOCOUNT) / (
            agreements + CONFLICT_WEIGHT * conflicts + AGREEMENT_PSEUDOCOUNT
        )
        # A multimodal line has several intervals that are worth sampling concurrently.
        is_available = np.array([len(line.local_minima) > 1 for line in incumbent.lines])
        is_available = search.space.is_ordered & (
            ~incumbent.is_busy | is_available & bool(search.pending)
        )
        scores = agreement_rates * sparsity * is_available * (1 + search.rng.random(len(sparsity)))
        for axis in np.flatnonzero(incumbent.is_busy).tolist():
            scores[axis] /= 1 + len(incumbent.get_pending_positions(axis))
        axis = int(scores.argmax())
        if scores[axis] == 0:
            return None
        line = incumbent.lines[axis]
        pending = incumbent.get_pending_positions(axis)
        is_promising = incumbent.predicted_gains[axis] > MIN_RELATIVE_GAIN * line.value_spread
        if is_promising and incumbent.next_positions[axis] not in pending:
            return incumbent.create_child(search, axis, incumbent.next_positions[axis])
        position = line.split_easiest_interval(search.rng.uniform(*SPLIT_RANGE), pending)
        return incumbent.create_child(search, axis, position)


class IncumbentCrossover(_IncumbentOperator):
    """Combine the incumbent's distance variables with new values of the position variables.

    Distance variables are those on which all objectives agree. The position variables are reset,
    extrapolated or interpolated; in the last two cases a local RBF model selects among ten.

    Parameters
    ----------
    incumbent : Incumbent
        Shared with the other operators of the pool.
    """

    def _create_child(self, search: Search, incumbent: Incumbent) -> Child | None:
        is_distance, is_front_small = incumbent.is_distance_axis, search.archive.front.size < 3
        if is_distance.all() or (is_front_small and not is_distance.any()):
            return None
        parent, rng = search.parent(), search.rng
        mode = rng.random() if is_distance.any() else 1.0  # with nothing to copy, interpolate
        if is_front_small or mode < RESET_PROBABILITY:
            point = search.archive.points[parent].copy()
            axes = rng.permutation(np.flatnonzero(~is_distance))
            axes = axes[: rng.geometric(1 / EXPECTED_RESET_AXES)]
            point[axes] = sample_with_bound_bias(rng, len(axes))
            return Child(np.where(is_distance, incumbent.best_positions, point), parent)
        extrapolates = mode < RESET_PROBABILITY + EXTRAPOLATION_PROBABILITY
        variation = DifferentialMutation() if extrapolates else FrontInterpolation()
        points = variation.vary(search, parent, CANDIDATE_COUNT)
        points = np.where(is_distance, incumbent.best_positions, points)
        model = LocalRBFModel(search.archive, parent)
        return Child(select_best_candidate(search, model, points), parent)

    def observe(self, search: Search, row: int, parent: int) -> float:
        is_miss, incumbent = search.archive.front.rows[-1] != row, self.incumbent
        incumbent.crossover_miss_rate += (
            is_miss - incumbent.crossover_miss_rate
        ) / MISS_RATE_WINDOW
        return 0.0
