"""Neighbour weighting and greedy schedule construction.

Uncompiled, these answer one query in less time than importing numba takes. `compiled_kernels` has
the compiled versions. Times are fractions of the cutoff. `cost_model` defines the runtime model.
"""

from typing import NamedTuple

import numpy as np

#: A new slot is tried at geometrically decreasing fractions of the budget.
MAX_FRACTION, FRACTION_RATIO, FRACTION_COUNT = 0.5, 0.4, 16
MIN_RELATIVE_GAIN = 1e-3  # in expected loss, for a new slot


class Neighborhood(NamedTuple):
    """The runs of one query's neighbours."""

    runtimes: np.ndarray  # (n_heuristics, n_neighbors)
    powers: np.ndarray  # runtimes ** shapes
    finish_probabilities: np.ndarray  # below 1 for capped runs
    min_runtimes: np.ndarray  # (n_heuristics,), infinite for an excluded heuristic
    shapes: np.ndarray  # (n_heuristics,)
    weights: np.ndarray  # (n_neighbors,)
    penalty: float  # the loss of a timeout


def compute_weights(distances: np.ndarray, decay: float, weights: np.ndarray) -> None:
    """Fill `weights` with the softmax of -decay * distances. NumPy is slower for one query."""
    for query in range(len(weights)):
        total = 0.0
        for neighbor in range(weights.shape[1]):
            if distances[query, neighbor] < np.inf:
                excess = distances[query, neighbor] - distances[query, 0]
                weights[query, neighbor] = np.exp(-decay * excess)
                total += weights[query, neighbor]
        for neighbor in range(weights.shape[1] if total else 0):
            weights[query, neighbor] /= total


def add_weighted_rows(
    table: np.ndarray, rows: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add each query's weighted `rows` of `table` to its row of `sums`."""
    for query in range(len(rows)):
        for neighbor in range(rows.shape[1]):
            row, weight = rows[query, neighbor], weights[query, neighbor]
            for column in range(table.shape[1]):
                sums[query, column] += weight * table[row, column]


def prepend_slot(
    runs: Neighborhood, heuristic: int, time: float, losses: np.ndarray, new_losses: np.ndarray
) -> float:
    """Fill `new_losses` for a slot before a schedule with `losses`, and return their mean."""
    power, mean = time ** runs.shapes[heuristic], 0.0
    for neighbor in range(len(losses)):
        runtime, runtime_power = (
            runs.runtimes[heuristic, neighbor],
            runs.powers[heuristic, neighbor],
        )
        censored_power = (1 - runs.finish_probabilities[heuristic, neighbor]) * power
        failure_probability = (runtime_power + censored_power) / (runtime_power + power)
        elapsed = runtime if runtime < time else time
        new_losses[neighbor] = elapsed + failure_probability * (time - elapsed + losses[neighbor])
        mean += runs.weights[neighbor] * new_losses[neighbor]
    return mean


def evaluate_schedule(
    runs: Neighborhood, heuristics: np.ndarray, times: np.ndarray, scale: float, losses: np.ndarray
) -> float:
    """Fill `losses` for a schedule with `times` * `scale`, and return their mean."""
    mean = 0.0
    for neighbor in range(len(losses)):
        losses[neighbor] = runs.penalty - 1
    for slot in range(len(times) - 1, -1, -1):
        mean = prepend_slot(runs, heuristics[slot], times[slot] * scale, losses, losses)
    return mean


def fill_first_slot(
    runs: Neighborhood, heuristics: np.ndarray, times: np.ndarray, buffers: np.ndarray
) -> bool:
    """Give slot 0 the best heuristic and fraction of the budget. Return whether any gains."""
    scheduled, scheduled_times, losses, new_losses = (
        heuristics[1:],
        times[1:],
        buffers[0],
        buffers[1],
    )
    best_loss = (1 - MIN_RELATIVE_GAIN) * evaluate_schedule(
        runs, scheduled, scheduled_times, 1.0, losses
    )
    fraction, best_fraction, budget = MAX_FRACTION, 0.0, 0.0
    for time in scheduled_times:
        budget += time
    for _ in range(FRACTION_COUNT):
        evaluate_schedule(runs, scheduled, scheduled_times, 1 - fraction, losses)
        has_candidate = False
        for heuristic in range(len(runs.min_runtimes)):
            is_skipped = runs.min_runtimes[heuristic] > fraction * budget
            for other in scheduled:
                is_skipped |= other == heuristic
            if not is_skipped:
                has_candidate = True
                loss = prepend_slot(runs, heuristic, fraction * budget, losses, new_losses)
                if loss < best_loss:
                    best_loss, heuristics[0], best_fraction = loss, heuristic, fraction
        if not has_candidate:
            break
        fraction *= FRACTION_RATIO
    for slot in range(len(scheduled_times)):
        scheduled_times[slot] *= 1 - best_fraction
    times[0] = best_fraction * budget
    return best_fraction > 0


def reorder_slots(
    runs: Neighborhood, heuristics: np.ndarray, times: np.ndarray, losses: np.ndarray
) -> None:
    """Swap adjacent slots while that lowers the expected time. The solved set is unchanged."""
    best_loss = evaluate_schedule(runs, heuristics, times, 1.0, losses)
    for _ in range(len(times) - 1):
        for slot in range(len(times) - 2, -1, -1):
            for _ in range(2):  # the second swap undoes the first
                heuristics[slot], heuristics[slot + 1] = heuristics[slot + 1], heuristics[slot]
                times[slot], times[slot + 1] = times[slot + 1], times[slot]
                loss = evaluate_schedule(runs, heuristics, times, 1.0, losses)
                if loss < best_loss:
                    best_loss = loss
                    break


def extend_schedules(
    runtimes: np.ndarray,
    powers: np.ndarray,
    finish_probabilities: np.ndarray,
    shapes: np.ndarray,
    cutoff: float,
    penalty: float,
    rows: np.ndarray,
    weights: np.ndarray,
    excluded: np.ndarray,
    heuristics: np.ndarray,
    times: np.ndarray,
) -> None:
    """Extend each query's schedule backwards from its last slot, which holds the whole budget."""
    size = len(shapes), rows.shape[1]
    tables = np.empty(size), np.empty(size), np.empty(size)
    buffers, min_runtimes = np.empty((2, size[1])), np.empty(size[0])
    for query in range(len(rows)):
        budget = times[query, -1]
        if budget <= 0:
            continue
        runs = Neighborhood(*tables, min_runtimes, shapes, weights[query], penalty)
        for heuristic in range(size[0]):
            min_runtimes[heuristic] = np.inf
            for neighbor in range(size[1]):
                row = rows[query, neighbor]
                runtime = runs.runtimes[heuristic, neighbor] = runtimes[row, heuristic]
                runs.powers[heuristic, neighbor] = powers[row, heuristic]
                runs.finish_probabilities[heuristic, neighbor] = finish_probabilities[
                    row, heuristic
                ]
                if runtime < min_runtimes[heuristic] and weights[query, neighbor] > 0:
                    min_runtimes[heuristic] = runtime
            if excluded[query, heuristic]:
                min_runtimes[heuristic] = np.inf

        slots, lengths, first = heuristics[query], times[query], times.shape[1] - 1
        lengths[first] /= cutoff
        while first > 0 and fill_first_slot(
            runs, slots[first - 1 :], lengths[first - 1 :], buffers
        ):
            first -= 1
        reorder_slots(runs, slots[first:], lengths[first:], buffers[0])

        lengths[-1] = budget
        for slot in range(first, len(lengths) - 1):
            # Round to the precision of the budget, so that the slots sum to it exactly.
            lengths[slot] = (lengths[slot] * cutoff + budget) - budget
            lengths[-1] -= lengths[slot]
