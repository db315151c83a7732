"""The fitness of a row mask, and a bit-flip local search on it, with no refitting.

Each row's neighbours are listed once, excluding the row itself. Its vote under a mask is that of
the first k kept rows of its list, and flipping a bit changes only the lists that contain it.
"""

from typing import NamedTuple

import numpy as np

from hh_core.compiling import kernel, kernel_with

MAX_SWEEPS = 3  # more sweeps overfit the training rows

# A row's vote during local search. `last` is the list index of its k-th voter, and `spare` that of
# the next kept row; `depth` means none. Their rows and weights are cached here, so that evaluating
# a flip does not read the neighbour lists, which exceed the CPU caches.
VOTE_STATE = np.dtype(
    [(name, np.float64) for name in ("total", "cost", "last_weight", "spare_weight")]
    + [(name, np.int32) for name in ("found", "last", "last_row", "spare", "spare_row")],
    align=True,
)


class VoteLoss(NamedTuple):
    """The size of a vote and the weights of its loss terms."""

    n_neighbors: int
    threshold: float = 0.5  # a vote above this is a positive prediction
    brier: float = 0.0  # the weight of the vote's squared error
    zero_one: float = 0.0  # the weight of a wrong prediction
    missing_neighbor_cost: float = 0.0  # per voter short of n_neighbors
    # for the squared error, votes and targets are clipped to threshold +- margin
    margin: float = 1.0


class MaskObjective(NamedTuple):
    """The objective that one population's masks minimise."""

    neighbors: np.ndarray  # (n_rows, depth) int32, nearest first; a short list ends in -1
    weights: np.ndarray  # (n_rows, depth)
    labels: np.ndarray  # (n_rows, n_labels) 0.0 or 1.0
    targets: np.ndarray  # (n_rows, n_labels) the smoothed labels that the votes are compared with
    priors: np.ndarray  # (n_labels,) the vote when no neighbour is kept
    downstream_costs: np.ndarray  # (n_rows, 2) the other labels' loss if the prediction is 0, or 1
    prices: np.ndarray  # (n_rows,) the marginal cost of the first kept row, the second, and so on
    loss: VoteLoss
    sample_weight: np.ndarray  # (n_rows,) multiplies a row's loss
    row_costs: np.ndarray  # (n_rows,) the cost of keeping each particular row

    def evaluate(self, masks: np.ndarray) -> np.ndarray:
        """The mean loss per row under each of the (n_masks, n_rows) masks."""
        costs = np.append(0.0, self.prices.cumsum())[masks.sum(axis=1)] + masks @ self.row_costs
        _evaluate_masks(self, np.ascontiguousarray(masks.T), costs)
        return costs / masks.shape[1]

    def improve(self, masks: np.ndarray, free: np.ndarray, rng: np.random.Generator) -> None:
        """First-improvement local search over the `free` bits, in random order and in place."""
        inverted = _invert_neighbor_lists(self.neighbors, self.weights)
        for mask in masks:
            states, positive = np.zeros(len(mask), VOTE_STATE), np.zeros(self.labels.shape)
            _run_local_search(
                self, *inverted, states, positive, rng.permutation(free), mask, int(mask.sum())
            )


@kernel_with(forceinline=True)
def _compute_cost(
    loss: VoteLoss,
    positive: float,
    total: float,
    found: float,
    prior: float,
    target: float,
    negative_cost: float,
    positive_cost: float,
) -> float:
    vote = positive / total if found else prior
    negative_cost += loss.zero_one * target
    positive_cost += loss.zero_one * (1 - target)
    low, high = loss.threshold - loss.margin, loss.threshold + loss.margin
    error = min(max(vote, low), high) - min(max(target, low), high)
    return (
        (positive_cost if vote > loss.threshold else negative_cost)
        + loss.brier * error * error
        + loss.missing_neighbor_cost * (loss.n_neighbors - found)
    )


@kernel
def _evaluate_masks(objective: MaskObjective, kept: np.ndarray, costs: np.ndarray) -> None:
    """Add each mask's loss to `costs`. Masks are the columns of `kept`, so the loop vectorises."""
    neighbors, weights, labels, targets, priors, downstream_costs, _, loss, sample_weight, _ = (
        objective
    )
    size, k = len(costs), float(loss.n_neighbors)
    found, total, positive = np.empty(size), np.empty(size), np.empty(size)
    for row in range(len(neighbors)):
        for label in range(labels.shape[1]):
            for mask in range(size):
                found[mask] = total[mask] = positive[mask] = 0.0
            for index in range(neighbors.shape[1]):
                neighbor, weight = neighbors[row, index], weights[row, index]
                if neighbor < 0:
                    break
                vote, n_incomplete = weight * labels[neighbor, label], 0
                for mask in range(size):
                    is_voter = 1.0 if kept[neighbor, mask] & (found[mask] < k) else 0.0
                    found[mask] += is_voter
                    total[mask] += is_voter * weight
                    positive[mask] += is_voter * vote
                    n_incomplete += found[mask] < k
                if not n_incomplete:
                    break
            loss_inputs = (
                priors[label],
                targets[row, label],
                downstream_costs[row, 0],
                downstream_costs[row, 1],
            )
            for mask in range(size):
                cost = _compute_cost(loss, positive[mask], total[mask], found[mask], *loss_inputs)
                costs[mask] += sample_weight[row] * cost


@kernel
def _invert_neighbor_lists(
    neighbors: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Entries starts[r]:starts[r + 1] give the rows that list row r, with its index and weight."""
    n_rows, depth = neighbors.shape
    starts, reverse_weights = np.empty(n_rows + 2, np.int32), np.empty(n_rows * depth)
    reverse_rows, indices = np.empty(n_rows * depth, np.uint32), np.empty(n_rows * depth, np.int32)
    for row in range(n_rows + 2):
        starts[row] = 0
    for row in range(n_rows):
        for index in range(depth):
            neighbor = neighbors[row, index]
            starts[neighbor + 2] += neighbor >= 0
    for row in range(n_rows):
        starts[row + 2] += starts[row + 1]
    for row in range(n_rows):
        for index in range(depth):
            neighbor = neighbors[row, index]
            if neighbor >= 0:
                entry = starts[neighbor + 1]
                reverse_rows[entry], indices[entry] = row, index
                reverse_weights[entry] = weights[row, index]
                starts[neighbor + 1] += 1
    return starts, reverse_rows, indices, reverse_weights


@kernel
def _run_local_search(
    objective: MaskObjective,
    starts: np.ndarray,
    reverse_rows: np.ndarray,
    indices: np.ndarray,
    reverse_weights: np.ndarray,
    states: np.ndarray,
    positive: np.ndarray,
    order: np.ndarray,
    mask: np.ndarray,
    n_kept: int,
) -> float:
    """Improve `mask` in place. The result only keeps the compiler from dropping prefetches."""
    (
        neighbors,
        weights,
        labels,
        targets,
        priors,
        downstream_costs,
        prices,
        loss,
        sample_weight,
        _,
    ) = objective
    depth = neighbors.shape[1]

    def find_next_kept(row: int, index: int, step: int) -> tuple[int, int, float]:
        """The list index, row and weight of the next kept neighbour in direction `step`."""
        index += step
        while index < depth and not (mask[neighbors[row, index]] & (neighbors[row, index] >= 0)):
            index += step
        if index >= depth:
            return depth, 0, 0.0
        return index, neighbors[row, index], weights[row, index]

    def swap_voter(
        row: int,
        added_row: int,
        added_weight: float,
        removed_row: int,
        removed_weight: float,
        commit: bool,
    ) -> float:
        """The change in a row's loss when one voter replaces another. Weight 0 means no voter."""
        state = states[row]
        found, total = (
            state.found + (added_weight > 0) - (removed_weight > 0),
            state.total + added_weight - removed_weight,
        )
        before, cost = state.cost, 0.0
        for label in range(labels.shape[1]):
            new_positive = (
                positive[row, label]
                + added_weight * labels[added_row, label]
                - removed_weight * labels[removed_row, label]
            )
            loss_inputs = (
                priors[label],
                targets[row, label],
                downstream_costs[row, 0],
                downstream_costs[row, 1],
            )
            cost += sample_weight[row] * _compute_cost(
                loss, new_positive, total, float(found), *loss_inputs
            )
            if commit:
                positive[row, label] = new_positive
        if commit:
            state.found, state.total, state.cost = found, total, cost
        return cost - before

    def flip_bit(bit: int, entry: int, dropping: bool, commit: bool) -> float:
        row, weight = reverse_rows[entry], reverse_weights[entry]
        state = states[row]
        added_row, added_weight = (
            (state.spare_row, state.spare_weight) if dropping else (bit, weight)
        )
        removed_row, removed_weight = (
            (bit, weight) if dropping else (state.last_row, state.last_weight)
        )
        return swap_voter(row, added_row, added_weight, removed_row, removed_weight, commit)

    for row in range(len(states)):
        state = states[row]
        state.last = -1
        while state.last < depth and state.found < loss.n_neighbors:
            state.last, state.last_row, state.last_weight = find_next_kept(row, state.last, 1)
            swap_voter(row, state.last_row, state.last_weight, 0, 0.0, True)
        state.spare, state.spare_row, state.spare_weight = find_next_kept(row, state.last, 1)

    prefetched = 0.0
    for _ in range(MAX_SWEEPS):
        converged = True
        for bit in order:
            # Prefetch: cache misses overlap in this short loop, which saves a third on large data.
            for entry in range(starts[bit], starts[bit + 1]):
                row = reverse_rows[entry]
                prefetched += states[row].total + states[row].spare_row
                prefetched += positive[row, 0] + targets[row, 0] + downstream_costs[row, 0]
            dropping = mask[bit]
            change = -prices[n_kept - 1] if dropping else prices[n_kept]
            change += -objective.row_costs[bit] if dropping else objective.row_costs[bit]
            for entry in range(starts[bit], starts[bit + 1]):
                if indices[entry] <= states[reverse_rows[entry]].last:
                    change += flip_bit(bit, entry, dropping, False)
            if change > -1e-12:
                continue
            mask[bit], converged = not dropping, False
            n_kept += -1 if dropping else 1
            for entry in range(starts[bit], starts[bit + 1]):
                row = reverse_rows[entry]
                state = states[row]
                if indices[entry] <= state.last:
                    flip_bit(bit, entry, dropping, True)
                    step = -1 if state.found == loss.n_neighbors and not dropping else 1
                    state.last, state.last_row, state.last_weight = find_next_kept(
                        row, state.last, step
                    )
                if indices[entry] <= state.spare:
                    state.spare, state.spare_row, state.spare_weight = find_next_kept(
                        row, state.last, 1
                    )
        if converged:
            break
    return prefetched
