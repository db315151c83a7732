"""The paper's mask search: random initial masks, from which any row may be dropped."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.stats import nbinom

from sk_hh.knn.candidates import Candidates
from sk_hh.knn.masked_chain import MaskedChain
from sk_hh.knn.search.coevolution import coevolve
from sk_hh.knn.search.evolution import MaskPopulation, compute_row_prices
from sk_hh.knn.search.fitness import MaskObjective, VoteLoss
from sk_hh.knn.settings import MIN_CANDIDATES, MIN_ROWS, ChainSettings

# The probability that a truncated neighbour list has too few kept rows for a full vote.
TRUNCATION_PROBABILITY = 1e-7


class CondensingSearch:
    """`chain` keeps every row, and `neighbors` are those rows' leave-one-out candidates."""

    def __init__(
        self,
        model: Any,
        settings: ChainSettings,
        chain: MaskedChain,
        neighbors: Candidates,
        labels: np.ndarray,
        decay: float,
    ) -> None:
        self.model, self.evolution = model, settings.mask_evolution
        self.chain, self.neighbors, self.labels = chain, neighbors, labels
        self.targets = neighbors.smooth_labels(labels, decay, chain.row_weights, settings.smoothing)
        self.max_rows = max(int(settings.mask_share * len(labels)), min(len(labels), MIN_ROWS))
        # The fitness reads `depth` neighbours of a row: its voters and the masked-out rows.
        share = min(self.max_rows / len(labels), 0.5)
        depth = chain.n_neighbors + int(
            nbinom.isf(TRUNCATION_PROBABILITY, chain.n_neighbors, share)
        )
        # Local search leaves some regions far sparser than a random mask would.
        self.depth = max(depth, MIN_CANDIDATES) if self.evolution.local_search else depth

    def run(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        populations = [  # step 1
            MaskPopulation(self.evolution, self._find_required_rows(column), self.max_rows, child)
            for column, child in zip(self.labels.T, rng.spawn(self.labels.shape[1]), strict=True)
        ]
        return coevolve(populations, self.create_objectives, self.model.n_voters, self.model.n_jobs)

    def create_objectives(self, masks: np.ndarray) -> Callable[[int], MaskObjective]:
        """Equation 6 for each label, given the collaborators' `masks`.

        The other labels depend on a mask only through its binary prediction. Their errors, which
        equation 5 needs, are therefore counted once for each of the two predictions.
        """
        model, chain = self.model, self.chain._replace(masks=masks)
        predicted = chain.compute_votes(self.neighbors) > chain.threshold
        n_rows, n_labels = predicted.shape
        hamming_weight = (1 - float(model.alpha)) / n_labels
        loss_weight = {model.loss: model.alpha + hamming_weight}

        def create_objective(label: int) -> MaskObjective:
            costs = np.zeros((n_rows, 2))
            if hamming_weight:
                costs += hamming_weight * chain.count_other_errors(self.neighbors, predicted, label)
            return MaskObjective(
                *chain.list_neighbors(self.neighbors, predicted, label, self.depth),
                labels=self.labels[:, [label]].astype(np.float64, order="C"),
                targets=self.targets[:, [label]].astype(np.float64, order="C"),
                priors=chain.priors[[label]],
                downstream_costs=costs,
                prices=compute_row_prices(n_rows, self.max_rows, model.row_price),
                loss=VoteLoss(chain.n_neighbors, chain.threshold, **loss_weight),
                sample_weight=chain.row_weights,
                row_costs=np.zeros(n_rows),
            )

        return create_objective

    def _find_required_rows(self, column: np.ndarray) -> np.ndarray:
        """The rows of a rare value, whose benefit leave-one-out votes cannot measure."""
        rarer = column if column.mean() <= 0.5 else ~column
        return rarer & (rarer.sum() <= min(self.model.rare_share * len(column), self.max_rows / 2))
