"""The default mask search: each label edits out the rows that may be mislabelled.

The initial masks are thresholds on the rows' posterior probabilities of being mislabelled. A
mask's fitness is the Brier loss of its label's leave-one-out votes against denoised labels, plus a
penalty for each row on which it disagrees with the other populations' best masks. The labels thus
pool their evidence, and one keeps a row alone only if that clearly improves its votes.
"""

from collections.abc import Callable, Iterator

import numpy as np

from sk_hh.knn.candidates import Candidates
from sk_hh.knn.label_noise import LabelNoise
from sk_hh.knn.search.coevolution import coevolve
from sk_hh.knn.search.evolution import MaskPopulation
from sk_hh.knn.search.fitness import MaskObjective, VoteLoss
from sk_hh.knn.settings import ChainSettings
from sk_hh.knn.training_set import TrainingSet

MIN_POSTERIOR = 0.4  # a row that is less likely to be mislabelled is in every mask
INITIAL_THRESHOLDS = (0.6, 0.45)  # of the first individual and of the last
DISAGREEMENT_COST = 0.02  # of a row on which all collaborators disagree, in summed Brier loss
MIN_VALUE_COUNT = 3  # a label keeps this many rows of each value, if it has them
DEPTH = 32  # the nearest candidates, which have most of a vote's weight


class EditingSearch:
    """`neighbors` and `probabilities` are the out-of-fold predictions for the rows of `data`."""

    def __init__(
        self,
        settings: ChainSettings,
        data: TrainingSet,
        neighbors: Candidates,
        decay: float,
        probabilities: np.ndarray,
        noise: LabelNoise,
    ) -> None:
        self.evolution, self.labels, self.posteriors = (
            settings.mask_evolution,
            data.labels,
            noise.posteriors,
        )
        self.priors, self.weights = (
            data.compute_priors(),
            data.weights * noise.compute_row_weights(),
        )
        nearest = Candidates(
            *(np.ascontiguousarray(t[:, : min(DEPTH, settings.n_neighbors)]) for t in neighbors)
        )
        self.neighbors = nearest.rows, nearest.compute_weights(decay, self.weights)
        # The predictions were fitted to (1 - rate) * correct probabilities + rate * priors.
        denoised = ((probabilities - noise.rate * self.priors) / (1 - noise.rate)).clip(0, 1)
        smoothing = np.maximum(self.posteriors, settings.smoothing)[:, None]
        self.targets = self.labels + smoothing * (denoised - self.labels)

    def run(
        self, rng: np.random.Generator, n_jobs: int | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        n_rows, n_labels = self.labels.shape
        seeds = self.posteriors < np.linspace(*INITIAL_THRESHOLDS, self.evolution.size)[:, None]
        populations = [
            MaskPopulation(self.evolution, self._find_required_rows(column), n_rows, child, seeds)
            for column, child in zip(self.labels.T, rng.spawn(n_labels), strict=True)
        ]
        return coevolve(populations, self._create_objectives, n_jobs=n_jobs)

    def _create_objectives(self, masks: np.ndarray) -> Callable[[int], MaskObjective]:
        n_rows, depth = self.neighbors[0].shape
        row_costs = DISAGREEMENT_COST * (1 - 2 * masks.mean(axis=(0, 1)))
        # Relative to the collaborators' consensus, so that the fitness is a plain loss there.
        offset = row_costs[row_costs < 0].sum()
        return lambda label: MaskObjective(
            *self.neighbors,
            labels=self.labels[:, [label]].astype(np.float64, order="C"),
            targets=self.targets[:, [label]].astype(np.float64, order="C"),
            priors=self.priors[[label]],
            downstream_costs=np.full((n_rows, 2), -offset / self.weights.sum()),
            prices=np.zeros(n_rows),
            loss=VoteLoss(depth, brier=1.0),
            sample_weight=self.weights,
            row_costs=row_costs,
        )

    def _find_required_rows(self, column: np.ndarray) -> np.ndarray:
        required = self.posteriors < MIN_POSTERIOR
        for rows in (np.flatnonzero(column), np.flatnonzero(~column)):
            required[rows[self.posteriors[rows].argsort()[:MIN_VALUE_COUNT]]] = True
        return required
