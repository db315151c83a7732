"""Accuracy and F1 scores from counts that are additive over rows.

When a few rows' predictions change, the score is updated from those rows alone.
"""

import numpy as np

SCORINGS = ("accuracy", "f1_macro", "f1_micro", "f1_samples")


class IncrementalScore:
    """One of SCORINGS, as scikit-learn defines it. An F1 of 0 / 0 is 0.

    `y_true` is (n_rows, n_labels) and binary; for an F1 it may hold probabilities.
    """

    def __init__(self, name: str, y_true: np.ndarray, sample_weight: np.ndarray) -> None:
        self.name, self.y_true, self.sample_weight = name, y_true, sample_weight
        self.positives, self.row_totals = sample_weight @ y_true, y_true.sum(axis=1)
        self.total_weight = float(sample_weight.sum())

    def count(self, predicted: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The counts that `rows` contribute with these predictions."""
        n_labels = predicted.shape[1]
        indices, labels = np.divmod(np.flatnonzero(predicted), n_labels)
        hits, weights = self.y_true[rows[indices], labels], self.sample_weight[rows]
        if self.name in ("f1_macro", "f1_micro"):
            terms = weights[indices] * hits, weights[indices]
            return np.array([np.bincount(labels, term, n_labels) for term in terms], np.float64)
        numerators = 2 * np.bincount(indices, hits, len(rows))
        denominators = np.bincount(indices, minlength=len(rows)) + self.row_totals[rows]
        if self.name == "accuracy":
            return weights @ (numerators == denominators)
        return weights @ _divide(numerators, denominators)

    def compute_score(self, counts: np.ndarray) -> float:
        if self.name == "f1_macro":
            return float(_divide(2 * counts[0], counts[1] + self.positives).mean())
        if self.name == "f1_micro":
            return float(_divide(2 * counts[0].sum(), counts[1].sum() + self.positives.sum()))
        return float(counts / self.total_weight)

    def estimate_sensitivity(self, label: int) -> float:
        """The approximate change in the score when one prediction of `label` changes."""
        if self.name == "f1_macro":
            return 1 / (self.positives[label] + 1) / len(self.positives)
        return 1 / (self.positives.sum() + 1 if self.name == "f1_micro" else self.total_weight)


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.maximum(denominator, 1e-300)
