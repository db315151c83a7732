"""Expected losses and schedules, from the costs of an instance's neighbours.

A heuristic's runtime is modelled as log-logistic with a neighbour's runtime r as its median: a run
of length t succeeds with probability t^s / (t^s + r^s). The shape s is large for a heuristic whose
runtime differs little between neighbours.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sk_hh.selection import kernels
from sk_hh.selection.cost_measure import PAR_FACTOR, CostMeasure
from sk_hh.selection.schedules import ScheduleBatch
lazy import sk_hh.selection.compiled_kernels as compiled_kernels

SHAPE_RANGE = 2.0, 20.0
MIN_RUNTIME = 1e-12  # as a fraction of the cutoff; keeps r^s positive
FAILED_POWER = 1e300  # r^s of a failed run
LOG_OFFSET = 1e-3
TIE_BREAK_WEIGHT = 1e-9  # of the mean training loss, added to each expected loss
COVERED_WEIGHT = 0.03  # of a neighbour that another core solves, since it may be solved sooner


def _get_kernels(compiled: bool) -> Any:
    return compiled_kernels if compiled else kernels


class Neighbors(NamedTuple):
    """Each query's nearest training rows. Entries of weight 0 are padding."""

    rows: np.ndarray  # (n_queries, n_neighbors) int32
    weights: np.ndarray  # (n_queries, n_neighbors), summing to 1

    @classmethod
    def from_candidates(
        cls,
        candidates: tuple[np.ndarray, np.ndarray],
        count: int,
        decay: float,
        compiled: bool = True,
    ) -> Neighbors:
        """Take the first `count` candidates, weighted in proportion to exp(-decay * distance)."""
        rows = np.ascontiguousarray(candidates[0][:, :count])
        weights = np.zeros(rows.shape)
        _get_kernels(compiled).compute_weights(candidates[1], decay, weights)
        return cls(rows, weights)

    def reweight(self, factors: np.ndarray) -> Neighbors:
        weights = self.weights * factors
        return Neighbors(self.rows, weights / weights.sum(axis=1, keepdims=True).clip(1e-300))

    def average_rows(self, table: np.ndarray, compiled: bool = True) -> np.ndarray:
        """Return, for each query, the weighted mean of its neighbours' rows of `table`."""
        means = np.zeros((len(self.rows), table.shape[1]))
        _get_kernels(compiled).add_weighted_rows(table, *self, means)
        return means

    def iter_nearest(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each query's `count` rows with the largest positive weights, and those weights."""
        for rows, weights in zip(*self, strict=True):
            order = np.argsort(-weights, kind="stable")[: min(count, (weights > 0).sum())]
            yield rows[order], weights[order]

    def exclude_self(self) -> Neighbors:
        """Return the leave-one-out neighbours, if the queries are the training instances."""
        return self.reweight(self.rows != np.arange(len(self.rows))[:, None])


class CostModel:
    """The training costs, in the layout of the kernels.

    A capped run has an estimate in `costs` and a value below 1 in `finish_probabilities`.
    `presolve` holds the ``(heuristic index, time)`` pairs that run before the features.
    """

    def __init__(
        self,
        costs: np.ndarray,
        finish_probabilities: np.ndarray,
        shapes: np.ndarray,
        measure: CostMeasure,
        presolve: Sequence[tuple[int, float]] = (),
        compiled: bool = True,
    ) -> None:
        self.costs, self.finish_probabilities, self.shapes = costs, finish_probabilities, shapes
        self.measure, self.cutoff = measure, measure.cutoff
        self.presolve, self.compiled = list(presolve), compiled
        losses = measure.compute_losses(costs)
        if self.cutoff is not None:
            self.runtimes = (losses / self.cutoff).clip(MIN_RUNTIME)
            self.powers = np.where(measure.is_finished(costs), self.runtimes**shapes, FAILED_POWER)
            penalty = PAR_FACTOR * self.cutoff
            # A few timeouts dominate PAR10, so the loss adds scale * log10(runtime), where the
            # scale is the single best's PAR10.
            expected_par10 = penalty + finish_probabilities * (losses - penalty)
            scale = expected_par10.mean(axis=0).min() or self.cutoff
            log_terms, log_penalty = (
                scale * np.log10(each / scale + LOG_OFFSET) for each in (losses, penalty)
            )
            losses = losses + self.powers / (1 + self.powers) * (penalty - losses) + log_terms
            losses += (1 - finish_probabilities) * (penalty + log_penalty - losses)
        self.losses = losses + TIE_BREAK_WEIGHT * losses.mean(axis=0)

    def predict_losses(self, neighbors: Neighbors) -> np.ndarray:
        """Return the (n_queries, n_heuristics) expected losses of running one heuristic."""
        return neighbors.average_rows(self.losses, self.compiled)

    def choose_heuristics(self, neighbors: Neighbors) -> np.ndarray:
        return self.predict_losses(neighbors).argmin(axis=1)

    def build_schedules(
        self, neighbors: Neighbors, chosen: np.ndarray, budgets: Any, max_slots: int, n_cores: int
    ) -> list[ScheduleBatch]:
        """Return schedules for each core that share no heuristic. The first contain `chosen`."""
        heuristic_count = len(self.shapes)
        primaries = self._choose_primaries(neighbors, chosen, min(n_cores, heuristic_count))
        shape = len(chosen), 1 if self.cutoff is None else min(max_slots, heuristic_count)
        cores = [ScheduleBatch(np.zeros(shape, np.intp), np.zeros(shape)) for _ in primaries]
        for core, primary in zip(cores, primaries, strict=True):
            core.heuristics[:, -1], core.times[:, -1] = primary, budgets
        for core in cores if self.cutoff is not None else ():
            self._add_slots(core, [other for other in cores if other is not core], neighbors)
        return cores

    def _choose_primaries(
        self, neighbors: Neighbors, chosen: np.ndarray, count: int
    ) -> list[np.ndarray]:
        """Extend `chosen` greedily to `count` heuristics that minimise the expected least loss."""
        primaries, (rows, weights) = [chosen], neighbors
        while len(primaries) < count:
            min_losses = np.min([self.losses[rows, each[:, None]] for each in primaries], axis=0)
            expected = TIE_BREAK_WEIGHT * self.predict_losses(neighbors)
            for row, weight, min_loss in zip(rows.T, weights.T, min_losses.T, strict=True):
                expected += weight[:, None] * np.minimum(self.losses[row], min_loss[:, None])
            expected[np.arange(len(rows)), primaries] = np.inf
            primaries.append(expected.argmin(axis=1))
        return primaries

    def _add_slots(
        self, core: ScheduleBatch, other_cores: list[ScheduleBatch], neighbors: Neighbors
    ) -> None:
        """Extend `core` in place, for the neighbours that `other_cores` do not solve."""
        excluded = np.zeros((len(core.times), len(self.shapes)), np.bool_)
        if other_cores:
            heuristics, times = (np.hstack(field) for field in zip(*other_cores, strict=True))
            excluded[np.nonzero(times > 0)[0], heuristics[times > 0]] = True
            failure_probabilities = np.ones(neighbors.rows.shape)
            for heuristic, time in zip(heuristics.T, times.T, strict=True):
                power = ((time.clip(0) / self.cutoff) ** self.shapes[heuristic])[:, None]
                runs = neighbors.rows, heuristic[:, None]
                success = self.finish_probabilities[runs] * power / (power + self.powers[runs])
                failure_probabilities *= 1 - success
            neighbors = neighbors.reweight(failure_probabilities + COVERED_WEIGHT)
        tables = self.runtimes, self.powers, self.finish_probabilities, self.shapes
        _get_kernels(self.compiled).extend_schedules(
            *tables, self.cutoff, PAR_FACTOR, *neighbors, excluded, *core
        )


def estimate_shapes(costs: np.ndarray, neighbors: Neighbors, measure: CostMeasure) -> np.ndarray:
    """Return 1 / mean |log runtime - log runtime of the nearest neighbour| for each heuristic."""
    if measure.cutoff is None:
        return np.ones(costs.shape[1])
    logs = np.log((measure.compute_losses(costs) / measure.cutoff).clip(MIN_RUNTIME))
    nearest = neighbors.rows[np.arange(len(costs)), neighbors.weights.argmax(axis=1)]
    finished, observed = measure.is_finished(costs), ~np.isnan(costs)
    usable = (finished | finished[nearest]) & observed & observed[nearest]
    deviations = (abs(logs - logs[nearest]) * usable).sum(axis=0) / usable.sum(axis=0).clip(1)
    return np.asarray((1 / deviations.clip(MIN_RUNTIME)).clip(*SHAPE_RANGE))
