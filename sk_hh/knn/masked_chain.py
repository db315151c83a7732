"""A kNN classifier chain with a row mask for each label (the paper's equation 3).

The metric lists each query's candidates once. For each label, a candidate's distance grows by
`chain_weight` for each earlier label on which it differs from the prediction. Labels are packed
into bits in chain order, so that this Hamming distance is a popcount.
"""

from typing import NamedTuple

import numpy as np

from hh_core.compiling import kernel, kernel_with
from sk_hh.knn.candidates import NO_ROW, Candidates

MAX_EXPONENT = 25.0  # a local copy: numba's cache ignores changes in other files
# Added to the distance of a masked-out and of a kept row. A branch on the mask is unpredictable,
# and would more than double the time of a long scan.
MASK_PENALTY = np.array([np.inf, 0.0])


class MaskedChain(NamedTuple):
    """A chain in which each label's nearest kept rows vote. Labels are in chain order."""

    bits: np.ndarray  # (n_rows, n_words) uint64: the training labels
    masks: np.ndarray  # (n_labels, n_voters, n_rows) bool: the rows that each voter keeps
    priors: np.ndarray  # (n_labels,) the vote when no candidate is kept
    threshold: float  # a vote above this is a positive prediction for the later labels
    n_neighbors: int
    chain_weight: float
    decay: float  # a neighbour's weight is exp(-decay * distance) * row_weights[row]
    row_weights: np.ndarray  # (n_rows,)

    def compute_votes(
        self,
        candidates: Candidates,
        contributions: np.ndarray | None = None,
        predicted_bits: np.ndarray | None = None,
        first_label: int = 0,
    ) -> np.ndarray:
        """(n_queries, n_labels): the weighted fraction of neighbours that have each label.

        `contributions`, of shape (n_queries, n_labels, n_candidates), receives each candidate's
        weight in each vote. `predicted_bits` holds the predictions before `first_label`, and
        receives the rest.
        """
        votes = np.empty((len(candidates.rows), len(self.masks)))
        if predicted_bits is None:
            predicted_bits = np.zeros((len(votes), self.bits.shape[1]), np.uint64)
        contributions = np.empty((0, 0, 0)) if contributions is None else contributions
        _predict_chain(*self, *candidates, first_label, predicted_bits, votes, contributions)
        return votes

    def get_masks(self) -> np.ndarray:
        """The (n_labels, n_rows) rows that any voter of each label keeps."""
        return self.masks.any(axis=1)

    def apply_masks(self, masks: np.ndarray) -> MaskedChain:
        return self._replace(masks=np.ascontiguousarray(masks[:, None]))

    def get_row_labels(self) -> np.ndarray:
        """The stored rows' (n_rows, n_labels) labels."""
        packed = self.bits.view(np.uint8)
        return 1.0 * np.unpackbits(packed, axis=1, count=len(self.masks), bitorder="little")

    def count_other_errors(
        self, candidates: Candidates, predicted: np.ndarray, label: int
    ) -> np.ndarray:
        """(n_rows, 2): each row's errors on the other labels, if `label` is predicted 0, or 1."""
        flipped = predicted.copy()
        flipped[:, label] ^= True
        flipped[:, label + 1 :] = False
        packed = np.array([pack_labels(predicted), pack_labels(flipped)])
        self.compute_votes(candidates, predicted_bits=packed[1], first_label=label + 1)
        other_labels = pack_labels(np.arange(len(self.masks))[None] != label)
        errors = np.bitwise_count((packed ^ self.bits) & other_labels).sum(axis=2)
        return np.where(predicted[:, label], errors[::-1], errors).T

    def list_neighbors(
        self, candidates: Candidates, predicted: np.ndarray, label: int, depth: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each training row's `depth` nearest rows for `label`, and their weights."""
        shape = (len(predicted), min(depth, candidates.rows.shape[1]))
        rows, weights = np.full(shape, NO_ROW, np.int32), np.zeros(shape)
        all_rows = np.ones(len(predicted), np.bool_)
        model_arrays = self.bits, self.row_weights, self.chain_weight, self.decay
        _list_neighbors(
            model_arrays, *candidates, label, pack_labels(predicted), all_rows, rows, weights
        )
        return rows, weights


def pack_labels(labels: np.ndarray) -> np.ndarray:
    """Pack a boolean matrix into uint64 words of 64 labels."""
    packed = np.zeros((len(labels), (labels.shape[1] + 63) // 64 * 8), np.uint8)
    packed[:, : (labels.shape[1] + 7) // 8] = np.packbits(labels, axis=1, bitorder="little")
    return packed.view("<u8")


@kernel
def _count_bits(word: np.uint64) -> int:
    count = 0
    while word:  # compiles to the processor's popcount
        word &= word - np.uint64(1)
        count += 1
    return count


@kernel_with(forceinline=True)
def _find_voters(
    bits: np.ndarray,
    row_weights: np.ndarray,
    chain_weight: float,
    decay: float,
    rows: np.ndarray,
    distances: np.ndarray,
    label: int,
    predicted: np.ndarray,
    mask: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Fill `indices` and `weights` with one query's nearest kept candidates; return their count."""
    last_word, earlier_mask = label >> 6, (np.uint64(1) << np.uint64(label & 63)) - np.uint64(1)
    width, chain_distances = len(indices), weights  # the buffer holds distances until the last loop
    n_found, max_distance = 0, np.inf
    for candidate in range(len(rows)):
        if distances[candidate] >= max_distance:
            break
        row = np.uint32(rows[candidate])
        differences = _count_bits((bits[row, last_word] ^ predicted[last_word]) & earlier_mask)
        for word in range(last_word):
            differences += _count_bits(bits[row, word] ^ predicted[word])
        distance = distances[candidate] + chain_weight * differences
        if distance + MASK_PENALTY[np.uint8(mask[row])] >= max_distance:
            continue
        n_found += n_found < width
        index = n_found - 1
        while index > 0 and chain_distances[index - 1] > distance:
            indices[index], chain_distances[index] = indices[index - 1], chain_distances[index - 1]
            index -= 1
        indices[index], chain_distances[index] = candidate, distance
        if n_found == width:
            max_distance = chain_distances[width - 1]
    min_distance = chain_distances[0]
    for index in range(n_found):
        exponent = min(decay * (chain_distances[index] - min_distance), MAX_EXPONENT)
        weights[index] = np.exp(-exponent) if exponent else 1.0
        weights[index] *= row_weights[np.uint32(rows[indices[index]])]
    return n_found


@kernel
def _predict_chain(
    bits: np.ndarray,
    masks: np.ndarray,
    priors: np.ndarray,
    threshold: float,
    n_neighbors: int,
    chain_weight: float,
    decay: float,
    row_weights: np.ndarray,
    rows: np.ndarray,
    distances: np.ndarray,
    first_label: int,
    predicted: np.ndarray,
    votes: np.ndarray,
    contributions: np.ndarray,
) -> None:
    """Predict the labels from `first_label` on. Fills `contributions` unless it is empty."""
    n_labels, n_voters, _ = masks.shape
    model_arrays = bits, row_weights, chain_weight, decay
    indices, weights = np.empty(n_neighbors, np.int32), np.empty(n_neighbors)
    for query in range(len(rows)):
        query_rows, query_distances, predicted_bits = (
            rows[query],
            distances[query],
            predicted[query],
        )
        for label in range(first_label, n_labels):
            word, bit = label >> 6, np.uint64(1) << np.uint64(label & 63)
            vote = 0.0
            for voter in range(n_voters):
                mask = masks[label, voter]
                n_found = _find_voters(
                    *model_arrays,
                    query_rows,
                    query_distances,
                    label,
                    predicted_bits,
                    mask,
                    indices,
                    weights,
                )
                total = positive_weight = 0.0
                for index in range(n_found):
                    total += weights[index]
                    positive_weight += weights[index] * (
                        bits[query_rows[indices[index]], word] & bit != 0
                    )
                vote += positive_weight / total if n_found else priors[label]
                for index in range(n_found if len(contributions) else 0):
                    contributions[query, label, indices[index]] += weights[index] / total / n_voters
            votes[query, label] = vote / n_voters
            if votes[query, label] > threshold:
                predicted_bits[word] |= bit


@kernel
def _list_neighbors(
    model_arrays: tuple[np.ndarray, np.ndarray, float, float],
    rows: np.ndarray,
    distances: np.ndarray,
    label: int,
    predicted: np.ndarray,
    mask: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
) -> None:
    for query in range(len(rows)):
        query_rows, query_distances, predicted_bits, indices = (
            rows[query],
            distances[query],
            predicted[query],
            neighbors[query],
        )
        n_found = _find_voters(
            *model_arrays,
            query_rows,
            query_distances,
            label,
            predicted_bits,
            mask,
            indices,
            weights[query],
        )
        for index in range(n_found):
            indices[index] = query_rows[indices[index]]
