"""A kNN classifier chain whose labels share one neighbour list.

After each label, the neighbours that disagree with the prediction lose weight. Each neighbour is in
the linked list of its next nonzero label, so the time is linear in the nonzero labels.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hh_core.compiling import kernel
from sk_hh.knn.candidates import MAX_EXPONENT, Candidates

QUEUE_END = -1
MASKED = -1.0  # the soft label of a row that the label's mask excludes


class SharedChain(NamedTuple):
    """A chain in which the same `n_neighbors` rows vote on all labels, in chain order."""

    soft_labels: sparse.csr_array  # (n_rows, n_labels) float32 in [0, 1], or MASKED
    row_weights: np.ndarray  # (n_rows,)
    priors: np.ndarray  # (n_labels,) the vote when there is no neighbour
    thresholds: np.ndarray  # (n_labels,) a vote above this is a positive prediction
    n_neighbors: int
    label_penalty: float  # each disagreement multiplies a neighbour's weight by exp(-label_penalty)
    decay: float  # a neighbour's initial weight is exp(-decay * distance) * row_weights[row]
    # votes are divided by this power of the query's largest unchained vote
    relative_power: float = 0.0

    def compute_votes(
        self, candidates: Candidates, contributions: np.ndarray | None = None
    ) -> np.ndarray:
        """As `MaskedChain.compute_votes`."""
        weights = self.compute_initial_weights(candidates)
        return self.predict_weighted(candidates.rows, weights, contributions)

    def get_masks(self) -> np.ndarray:
        """The (n_labels, n_rows) rows that each label keeps."""
        return self.soft_labels.toarray().T >= 0

    def apply_masks(self, masks: np.ndarray) -> SharedChain:
        soft_labels = np.where(masks.T, self.soft_labels.toarray(), MASKED)
        return self._replace(soft_labels=sparse.csr_array(soft_labels, dtype=np.float32))

    def get_row_labels(self) -> np.ndarray:
        """The stored rows' (n_rows, n_labels) soft labels."""
        return self.soft_labels.toarray().clip(min=0)

    def compute_initial_weights(self, candidates: Candidates) -> np.ndarray:
        nearest = Candidates(*(table[:, : self.n_neighbors] for table in candidates))
        return nearest.compute_weights(self.decay, self.row_weights)

    def predict_weighted(
        self, rows: np.ndarray, weights: np.ndarray, contributions: np.ndarray | None = None
    ) -> np.ndarray:
        """The votes of `rows` with these initial `weights`. Fills `contributions` if given."""
        votes = np.empty((len(rows), len(self.priors)))
        soft_labels = self.soft_labels.indptr, self.soft_labels.indices, self.soft_labels.data
        factor = np.exp(-min(self.label_penalty, MAX_EXPONENT))
        contributions = np.empty((0, 0, 0)) if contributions is None else contributions
        _predict_chain(
            *soft_labels,
            self.priors,
            self.thresholds,
            factor,
            self.relative_power,
            rows,
            weights,
            votes,
            contributions,
        )
        if len(contributions):
            contributions *= self.get_masks()[:, rows].swapaxes(0, 1)
        return votes


@kernel
def _predict_chain(
    starts: np.ndarray,
    labels: np.ndarray,
    shares: np.ndarray,
    priors: np.ndarray,
    thresholds: np.ndarray,
    factor: float,
    relative_power: float,
    rows: np.ndarray,
    initial_weights: np.ndarray,
    votes: np.ndarray,
    contributions: np.ndarray,
) -> None:
    n_labels, width = len(priors), initial_weights.shape[1]
    queue_heads, queue_next = np.full(n_labels, QUEUE_END, np.int32), np.empty(width, np.int32)
    entries, stops = np.empty(width, np.uint32), np.empty(width, np.uint32)
    weights, masked_weights = np.empty(width), np.zeros(n_labels)

    def enqueue(index: int) -> None:
        if entries[index] < stops[index]:
            label = np.uint32(labels[entries[index]])
            queue_next[index], queue_heads[label] = queue_heads[label], index

    for query in range(len(rows)):
        vote, total, scale = votes[query], 0.0, 1.0
        vote[:] = masked_weights[:] = 0
        for index in range(width):
            weights[index], row = initial_weights[query, index], rows[query, index]
            if weights[index] > 0:
                total += weights[index]
                entries[index], stops[index] = starts[row], starts[row + 1]
                if relative_power or factor == 1:
                    for entry in range(entries[index], stops[index]):
                        if shares[entry] >= 0:
                            vote[np.uint32(labels[entry])] += weights[index] * shares[entry]
                        else:
                            masked_weights[np.uint32(labels[entry])] += weights[index]
                if factor < 1:
                    enqueue(index)
        if not total:
            for label in range(n_labels):
                vote[label] = priors[label]
            continue
        if relative_power:
            scale = max(vote.max() / total, 1e-9) ** -relative_power

        exact_total = total
        for label in range(n_labels):
            index, positive_weight, kept_weight = queue_heads[label], 0.0, total
            if factor == 1:
                positive_weight, kept_weight = vote[label], total - masked_weights[label]
            while index != QUEUE_END:
                positive_weight += weights[index] * max(shares[entries[index]], 0)
                kept_weight -= weights[index] * (shares[entries[index]] < 0)
                index = queue_next[index]
            has_voters = kept_weight > 1e-9 * total
            vote[label] = scale * (
                min(positive_weight / kept_weight, 1.0) if has_voters else priors[label]
            )
            for index in range(width if len(contributions) and has_voters else 0):
                contributions[query, label, index] = weights[index] / kept_weight
            predicted = vote[label] > thresholds[label]
            index, queue_heads[label] = queue_heads[label], QUEUE_END
            while index != QUEUE_END:
                # Raising the weights of positive rows is equivalent to lowering all others.
                change = (1 / factor if predicted else factor) - 1
                gain = weights[index] * max(shares[entries[index]], 0) * change
                weights[index], total = weights[index] + gain, total + gain
                entries[index] += 1
                next_index = queue_next[index]
                enqueue(index)
                index = next_index
            # renormalise before rounding or overflow matters
            if not 1e-3 < total / exact_total < 1e3:
                weights /= weights.sum()
                total = exact_total = 1.0
