"""Prototype selection: which rows a small model stores, and their soft labels."""

import heapq

import numpy as np
from scipy import sparse

from sk_hh.knn.metric.ridge import solve_ridge

SELF_COVERAGE = 0.15  # a row covers itself as a neighbour with this vote weight would
PENALTY = 0.3  # ridge penalty on a soft label's distance from the row's smoothed label
MIN_SOFT_LABEL = 0.03  # smaller soft labels are stored as 0


def select_prototypes(votes: sparse.csr_array, sample_weight: np.ndarray, count: int) -> np.ndarray:
    """Select `count` rows by lazy greedy maximisation of a facility-location objective.

    `votes[r, n]` is row n's weight in row r's vote. The objective sums, over all rows, the square
    root of the largest weight of a selected row. It is submodular, so a row's gain is recomputed
    only when it reaches the top of the heap.
    """
    coverage = sparse.csc_array(votes + SELF_COVERAGE * sparse.eye_array(len(sample_weight))).sqrt()
    coverage.data *= sample_weight[coverage.indices]
    best_coverage = np.zeros(len(sample_weight))
    chosen: list[int] = []
    heap = [(-gain, row) for row, gain in enumerate(coverage.sum(axis=0).tolist())]
    heapq.heapify(heap)
    while len(chosen) < count:
        _, row = heapq.heappop(heap)
        entries = slice(coverage.indptr[row], coverage.indptr[row + 1])
        covered = coverage.indices[entries]
        new_coverage = np.maximum(best_coverage[covered], coverage.data[entries])
        gain = (new_coverage - best_coverage[covered]).sum()
        if heap and -gain > heap[0][0]:
            heapq.heappush(heap, (-gain, row))
        else:
            best_coverage[covered] = new_coverage
            chosen.append(row)
    return np.sort(chosen)


def fit_soft_labels(
    votes: sparse.csr_array,
    targets: np.ndarray,
    sample_weight: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> tuple[sparse.csr_array, np.ndarray]:
    """Fit the soft labels of the stored `rows` by least squares; also return calibration votes.

    `votes[r, n]` is the weight of `rows[n]` in row r's vote, whose target is `targets[r]`. The
    labels of dropped rows thus contribute to the soft labels of their neighbours.
    """
    sqrt_weights = np.sqrt(sample_weight)[:, None]
    Z = sparse.csr_array(votes.multiply(sqrt_weights), dtype=np.float32)
    residuals = ((targets - votes @ targets[rows]) * sqrt_weights).astype(np.float32)
    changes, errors = solve_ridge(Z, residuals, PENALTY, rng)
    soft_labels = np.minimum(targets[rows] + changes, 1, dtype=np.float32)
    soft_labels[soft_labels < MIN_SOFT_LABEL] = 0
    stored = sparse.csr_array(soft_labels)
    # In-sample votes are overconfident, and leave-one-out ones ignore the clipping: average them.
    return stored, ((votes @ stored).toarray() + (targets - errors / sqrt_weights).clip(0, 1)) / 2
