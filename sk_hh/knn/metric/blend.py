"""The default metric: a learned weighted sum of four similarity components.

They are the cosine between two rows' label embeddings (ridge predictions), minus the squared
distance between their scaled features, the log of their forest proximity, and minus the stored
row's hubness. The weights minimise the Brier loss of leave-one-out votes.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from hh_core.compiling import fast_math_kernel, kernel
from sk_hh.knn.candidates import Candidates
from sk_hh.knn.data import Matrix, iter_batches
from sk_hh.knn.metric.forest import ForestMetric
from sk_hh.knn.metric.linear import LinearEmbedding

NO_ROW, EMBEDDING_NORM = -1, 255  # local copies: numba's cache ignores changes in other files
# In the order cosine, feature distance, forest proximity, hubness.
INITIAL_WEIGHTS = np.array([1.0, 0.2, 0.3, 0.5])
# A slope and an intercept on the votes' logits are fitted with the weights. Otherwise a component
# that only sharpens the votes, as calibration will, would get weight.
IDENTITY_CALIBRATION = np.array([1.0, 0.0])
SIMILARITY_SCALE = 10.0
REGULARIZATION = 3.0  # L2 penalty on the distance from INITIAL_WEIGHTS, in units of one row's loss
BACKGROUND_SHARE = 0.002  # the forest component is log(1 + normalised proximity / this)
HUB_NEIGHBORS, HUB_QUERIES = 10, 2000
PRIOR_SHARE = 0.05  # shrinkage of a vote towards the prior, which keeps its logit finite
BLOCK_CELLS = 2**21
MAX_INTEGER_PRODUCT_QUERIES = 2  # for more queries, a float32 copy and BLAS are faster


class BlendMetric(NamedTuple):
    """The stored rows' representation for each component, and the components' weights."""

    forest: ForestMetric
    linear: LinearEmbedding
    codes: Matrix  # (n_rows, n_columns) int8
    embeddings: np.ndarray  # (n_rows, n_targets + 1) uint8
    hubness: np.ndarray  # (n_rows,) float32: the mean cosine to a row's nearest queries
    weights: np.ndarray  # (4,)
    n_listed: int  # the length of the shortlist, which the forest and the cosine fill
    n_candidates: int

    @property
    def n_rows(self) -> int:
        return len(self.embeddings)

    @property
    def decay(self) -> float:
        """A neighbour's weight is exp(-decay * distance)."""
        return 1.0

    def find_candidates(self, X: Matrix) -> Candidates:
        """Each query's nearest training rows."""
        found = []
        for batch in iter_batches(X.shape[0], BLOCK_CELLS // max(self.n_rows, 1000)):
            block = X if batch.stop - batch.start == X.shape[0] else X[batch]
            codes = self.linear.quantize(block)
            embeddings = self.linear.embed(self.linear.predict(codes))
            shortlist = self.compute_similarities(
                codes, embeddings, self.forest.find_candidates(block)
            )
            found.append(self.rank_rows(*shortlist))
        return Candidates(*map(np.concatenate, zip(*found, strict=True)))

    def compute_similarities(
        self,
        codes: Matrix,
        embeddings: np.ndarray,
        forest_candidates: Candidates,
        own_rows: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_queries, n_listed) shortlist and its (n_queries, n_listed, 4) components.

        `own_rows` is each query's index among the stored rows, which is excluded, or NO_ROW.
        """
        own_rows = np.full(len(embeddings), NO_ROW, np.int32) if own_rows is None else own_rows
        rows = np.empty((len(embeddings), self.n_listed), np.int32)
        similarities = np.empty((*rows.shape, len(INITIAL_WEIGHTS)), np.float32)
        if len(rows) <= MAX_INTEGER_PRODUCT_QUERIES:
            _shortlist_rows(
                _multiply_embeddings(embeddings, self.embeddings),
                self.hubness,
                *forest_candidates,
                own_rows,
                rows,
                similarities,
            )
        else:
            stored = self.embeddings.astype(np.float32)
            for batch in iter_batches(len(rows), BLOCK_CELLS // self.n_rows):
                products = embeddings[batch].astype(np.float32) @ stored.T
                lists = (
                    forest_candidates.rows[batch],
                    forest_candidates.distances[batch],
                    own_rows[batch],
                )
                _shortlist_rows(products, self.hubness, *lists, rows[batch], similarities[batch])
        if self.linear.is_text:
            csr_arrays = [(m.indptr, m.indices, m.data) for m in (codes, self.codes)]
            _fill_sparse_distances(*csr_arrays, codes.shape[1], rows, similarities)
        else:
            _fill_dense_distances(codes, self.codes, rows, similarities)
        similarities[:, :, 1] *= -SIMILARITY_SCALE / 2 * self.linear.unit**2
        return rows, similarities

    def rank_rows(self, rows: np.ndarray, similarities: np.ndarray) -> Candidates:
        """The `n_candidates` nearest of the shortlisted `rows`."""
        distances = np.where(rows == NO_ROW, np.inf, -(similarities @ self.weights))
        nearest = np.arange(len(rows))[:, None], distances.argsort(axis=1)[:, : self.n_candidates]
        return Candidates(rows[nearest], distances[nearest])


def compute_hubness(
    stored: np.ndarray, queries: np.ndarray, own_rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each stored embedding's mean cosine to its nearest `queries`, excluding its own row."""
    sample = rng.permutation(len(queries))[:HUB_QUERIES]
    count = min(max(HUB_NEIGHBORS * len(sample) // len(queries), 3), len(sample))
    queries, means = queries[sample].astype(np.float32), []
    for batch in iter_batches(len(stored), BLOCK_CELLS // len(sample)):
        products = stored[batch].astype(np.float32) @ queries.T
        products[np.arange(batch.start, batch.stop)[:, None] == own_rows[sample]] = 0
        means.append(np.partition(products, -count, axis=1)[:, -count:].mean(axis=1))
    # The jitter breaks ties between equal rows at random rather than by index.
    return (np.concatenate(means) + rng.random(len(stored), np.float32)) / EMBEDDING_NORM**2


def fit_weights(
    rows: np.ndarray,
    similarities: np.ndarray,
    soft_labels: sparse.csr_array,
    row_weights: np.ndarray,
    y_true: np.ndarray,
    sample_weight: np.ndarray,
) -> np.ndarray:
    """Fit the component weights that minimise the Brier loss of the shortlisted `rows`' votes.

    `soft_labels` and `row_weights` describe the stored rows; `y_true` and `sample_weight` the
    queries.
    """
    priors = (sample_weight @ y_true + 0.5) / (sample_weight.sum() + 1)
    loss_inputs = y_true.astype(np.float32, order="C"), priors, sample_weight
    label_arrays = soft_labels.indptr, soft_labels.indices, soft_labels.data, row_weights

    start = np.append(INITIAL_WEIGHTS, IDENTITY_CALIBRATION)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.zeros(len(parameters))
        arrays = rows, similarities, label_arrays, *loss_inputs
        return _compute_brier_loss(parameters, *arrays, gradient), gradient

    row_loss = compute_loss(start)[0] / sample_weight.sum() or 1.0

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), deviation = compute_loss(parameters), parameters - start
        return (
            value / row_loss + REGULARIZATION * deviation @ deviation,
            gradient / row_loss + 2 * REGULARIZATION * deviation,
        )

    bounds = [(0, None)] * len(INITIAL_WEIGHTS) + [(0.2, 8), (-8, 8)]
    options = {"maxfun": 25, "ftol": 1e-4}
    result = optimize.minimize(compute_objective, start, jac=True, bounds=bounds, options=options)
    return result.x[: len(INITIAL_WEIGHTS)]


@kernel
def _multiply_embeddings(queries: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """``queries @ stored.T`` for uint8 matrices."""
    products = np.empty((len(queries), len(stored)), np.float32)
    for query in range(len(queries)):
        for row in range(len(stored)):
            total = np.int32(0)
            for target in range(queries.shape[1]):
                total = np.int32(total + np.int32(queries[query, target]) * stored[row, target])
            products[query, row] = total
    return products


@fast_math_kernel
def _shortlist_rows(
    products: np.ndarray,
    hubness: np.ndarray,
    nearest_rows: np.ndarray,
    distances: np.ndarray,
    own_rows: np.ndarray,
    rows: np.ndarray,
    similarities: np.ndarray,
) -> None:
    """Shortlist the forest's rows, then the best by cosine. Fills components 0, 2 and 3."""
    n_rows, width = len(hubness), rows.shape[1]
    keys, bins = np.empty(n_rows, np.int32), np.zeros(n_rows, np.int32)
    counts, remaining = np.empty(1024, np.int32), np.empty(n_rows + 1, np.int32)
    # hubness / 2, in the keys' fixed-point scale
    hub_penalties = (hubness * (8 * EMBEDDING_NORM**2)).astype(np.int32)
    for query in range(len(rows)):
        for row in range(n_rows):
            keys[row] = np.int32(products[query, row]) * 16 - hub_penalties[row] + 2**20
        found, total = 0, 0.0
        while found < min(nearest_rows.shape[1], width) and nearest_rows[query, found] != NO_ROW:
            rows[query, found], keys[nearest_rows[query, found]] = nearest_rows[query, found], 0
            similarities[query, found, 2] = np.exp(-distances[query, found])
            total += similarities[query, found, 2]
            found += 1
        for index in range(found):
            similarities[query, index, 2] = np.log(
                1 + similarities[query, index, 2] / total / BACKGROUND_SHARE
            )
        if own_rows[query] != NO_ROW:
            keys[own_rows[query]] = 0
        # Radix selection: each pass takes the bins that fit entirely, then splits the boundary bin.
        n_remaining = n_rows
        for shift in (12, 2):
            counts[:] = 0
            for index in range(n_remaining):
                bins[index] = (keys[index if shift == 12 else remaining[index]] >> shift) & 1023
                counts[np.uint32(bins[index])] += 1
            boundary_bin, n_free = 1023, width - found
            while boundary_bin > 0 and counts[boundary_bin] <= n_free:
                boundary_bin, n_free = boundary_bin - 1, n_free - counts[boundary_bin]
            n_boundary = 0
            for index in range(n_remaining):
                if bins[index] >= boundary_bin:
                    row = index if shift == 12 else remaining[index]
                    if bins[index] > boundary_bin:
                        rows[query, found], similarities[query, found, 2], found = row, 0, found + 1
                    elif keys[row]:
                        remaining[n_boundary], n_boundary = row, n_boundary + 1
            n_remaining = n_boundary
        for index in range(found, width):
            rows[query, index] = remaining[index - found] if index - found < n_remaining else NO_ROW
            similarities[query, index, 2] = 0
        for index in range(width):
            row = max(rows[query, index], 0)
            similarities[query, index, 0] = (
                SIMILARITY_SCALE / EMBEDDING_NORM**2 * products[query, row]
            )
            similarities[query, index, 3] = -SIMILARITY_SCALE * hubness[row]


@fast_math_kernel
def _fill_dense_distances(
    queries: np.ndarray, stored: np.ndarray, rows: np.ndarray, similarities: np.ndarray
) -> None:
    """Set component 1 to the squared distance between codes."""
    for query in range(len(rows)):
        for index in range(rows.shape[1]):
            row, total = max(rows[query, index], 0), 0
            for column in range(queries.shape[1]):
                difference = np.int32(queries[query, column]) - np.int32(stored[row, column])
                total += int(np.int32(difference * difference))
            similarities[query, index, 1] = total


@fast_math_kernel
def _fill_sparse_distances(
    queries: tuple[np.ndarray, np.ndarray, np.ndarray],
    stored: tuple[np.ndarray, np.ndarray, np.ndarray],
    n_columns: int,
    rows: np.ndarray,
    similarities: np.ndarray,
) -> None:
    """The same for CSR rows, up to a constant: they have equal norms, so -2 * dot suffices."""
    starts, columns, codes = stored
    dense_query = np.zeros(n_columns, np.int8)
    for query in range(len(rows)):
        for entry in range(queries[0][query], queries[0][query + 1]):
            dense_query[queries[1][entry]] = queries[2][entry]
        for index in range(rows.shape[1]):
            row, total = max(rows[query, index], 0), 0
            for entry in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
                total += codes[np.uint32(entry)] * dense_query[np.uint32(columns[np.uint32(entry)])]
            similarities[query, index, 1] = -2 * total
        for entry in range(queries[0][query], queries[0][query + 1]):
            dense_query[queries[1][entry]] = 0


@fast_math_kernel
def _compute_brier_loss(
    parameters: np.ndarray,
    rows: np.ndarray,
    similarities: np.ndarray,
    label_arrays: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    y_true: np.ndarray,
    priors: np.ndarray,
    sample_weight: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the Brier loss of the queries' votes, and add its gradient to `gradient`."""
    starts, labels, shares, row_weights = label_arrays
    weights, calibration_slope, shift = parameters[:-2], parameters[-2], parameters[-1]
    neighbor_weights, votes, loss = np.empty(rows.shape[1]), np.empty(len(priors)), 0.0
    for query in range(len(rows)):
        width, max_logit, total = 0, -np.inf, 0.0
        while width < rows.shape[1] and rows[query, width] != NO_ROW:
            neighbor_weights[width] = 0
            for component in range(len(weights)):
                neighbor_weights[width] += (
                    weights[component] * similarities[query, width, component]
                )
            max_logit, width = max(max_logit, neighbor_weights[width]), width + 1
        votes[:] = 0
        for index in range(width):
            row = rows[query, index]
            neighbor_weights[index] = np.exp(neighbor_weights[index] - max_logit) * row_weights[row]
            total += neighbor_weights[index]
            for entry in range(starts[row], starts[row + 1]):
                votes[labels[entry]] += neighbor_weights[index] * shares[entry]
        mean_derivative = 0.0
        for label in range(len(votes) if width else 0):
            vote = votes[label] / total
            smoothed_vote = vote + PRIOR_SHARE * (priors[label] - vote)
            log_odds = np.log(smoothed_vote / (1 - smoothed_vote))
            probability = 1 / (1 + np.exp(-calibration_slope * log_odds - shift))
            loss += sample_weight[query] * (probability - y_true[query, label]) ** 2
            error = 2 * (probability - y_true[query, label]) * probability * (1 - probability)
            gradient[-2] += sample_weight[query] * error * log_odds
            gradient[-1] += sample_weight[query] * error
            # `votes` is reused for d(loss) / d(vote).
            votes[label] = (
                error
                * calibration_slope
                * (1 - PRIOR_SHARE)
                / (smoothed_vote * (1 - smoothed_vote))
            )
            mean_derivative += votes[label] * vote
        for index in range(width):
            row, derivative = rows[query, index], -mean_derivative
            for entry in range(starts[row], starts[row + 1]):
                derivative += votes[labels[entry]] * shares[entry]
            derivative *= sample_weight[query] * neighbor_weights[index] / total
            for component in range(len(weights)):
                gradient[component] += derivative * similarities[query, index, component]
    return loss
