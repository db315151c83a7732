"""Bayesian optimisation, for the first evaluations of a run."""

import numpy as np

from pymoo_hh.mchh.search import Child, Operator, Search
from pymoo_hh.mchh.surrogates.gaussian_process import GaussianProcess, encode_one_hot

MAX_EVALUATIONS = 100  # later, a fit costs more than a local model's and predicts no better
MAX_FEATURES = 40  # after one-hot encoding
MAX_OUTPUTS = 30  # objectives and constraints, each of which needs its own process
MIN_SUCCESSFUL_POINTS = 3
# The prior probability up to this many evaluations, before the selector has learned any rate.
INITIAL_PHASE_LENGTH, INITIAL_PROBABILITY = 42, 0.95
MIXED_PROBABILITY = 0.7  # afterwards, if there are both real and discrete variables
BETA_RANGE = 0.0, 1.5  # of the lower confidence bound, mean - beta * std
DISCRETE_BETA_FACTOR = 2.0  # after the initial phase, to explore other discrete values
CONSTRAINT_BETA = 0.3  # a constraint is taken at mean + CONSTRAINT_BETA * std
# The acquisition function is maximised by rounds of random search around the ELITE_COUNT best
# candidates. Each round has its number of candidates and its range of log10 step sizes.
SEARCH_ROUNDS = (300, (-1.5, -0.2)), (80, (-1.7, -0.7)), (80, (-2.5, -1.2))
ELITE_COUNT = 4
UNIFORM_CANDIDATE_COUNT = 75  # in the first round
EXPECTED_DISCRETE_RESETS = 0.5  # per candidate
OTHER_OPTION_PROBABILITY = 0.3  # of optimising an option that the best point does not use
LOG_WARP_OFFSETS = 1.0, 0.1  # times (median - min), in log(y - min + offset)
LOG_WARP_OFFSET_RANGE = 1e-9, 1e3  # times (max - min); beyond it the warp is singular or linear


class BayesianOptimization(Operator):
    """Maximise the gain of the lower confidence bound, with a Gaussian process for each output.

    An output is modelled by its logarithm if that has a higher likelihood. The operator is active
    for the first 100 evaluations.
    """

    def __init__(self) -> None:
        self._processes: list[GaussianProcess] = []

    def claim(self, search: Search) -> float:
        if not _is_applicable(search):
            return 0.0
        if len(search.archive) < INITIAL_PHASE_LENGTH:
            return INITIAL_PROBABILITY
        return MIXED_PROBABILITY * (search.space.levels.any() and not search.space.levels.all())

    def propose(self, search: Search) -> Child | None:
        if not _is_applicable(search):
            return None
        archive, space, rng = search.archive, search.space, search.rng
        rows = np.flatnonzero(archive.violations < np.inf)
        inputs = encode_one_hot(space, archive.points[rows])
        if not self._processes:
            self._processes = [GaussianProcess(inputs.shape[1]) for _ in archive.values.T]
        models = [
            _WarpedProcess(process, inputs, values)
            for process, values in zip(self._processes, archive.values[rows].T, strict=True)
        ]
        beta = rng.uniform(*BETA_RANGE) / archive.n_obj
        if len(archive) >= INITIAL_PHASE_LENGTH and space.levels.any():
            beta *= DISCRETE_BETA_FACTOR
        elites = archive.points[search.mates() if archive.n_obj > 1 else [search.parent()]]
        fixed_axes, elites = _sample_other_option(search) or ([], elites)
        for round_index, (count, log_step_range) in enumerate(SEARCH_ROUNDS):
            points = _sample_neighbors(search, elites, count, log_step_range)
            if round_index == 0:
                points[:UNIFORM_CANDIDATE_COUNT] = rng.random(
                    (UNIFORM_CANDIDATE_COUNT, space.dimension)
                )
            points[:, fixed_axes] = elites[0, fixed_axes]
            points = np.vstack(
                [elites if round_index else elites[:0], space.project_points(points)]
            )
            elites = points[_rank_candidates(search, models, points, beta)[:ELITE_COUNT]]
        nearest_row = rows[((archive.points[rows] - elites[0]) ** 2).sum(axis=1).argmin()]
        return Child(elites[0], nearest_row)


def _is_applicable(search: Search) -> bool:
    archive, space = search.archive, search.space
    return bool(
        len(archive) < MAX_EVALUATIONS
        and np.where(space.is_ordered | (space.levels == 2), 1, space.levels).sum() <= MAX_FEATURES
        and archive.values.shape[1] <= MAX_OUTPUTS
        and (archive.violations < np.inf).sum() >= MIN_SUCCESSFUL_POINTS
    )


def _sample_other_option(search: Search) -> tuple[list[int], np.ndarray] | None:
    """Sometimes return a categorical axis to fix, and the best point with a non-leading option.

    An option with a few random points looks worse than one whose real variables are optimised.
    """
    archive, space = search.archive, search.space
    axes = np.flatnonzero(~space.is_ordered & (space.levels > 1))
    is_applicable = archive.n_obj == 1 and len(axes) and not space.levels.all()
    if not is_applicable or search.rng.random() > OTHER_OPTION_PROBABILITY:
        return None
    axis = int(axes[search.pick(len(axes))])
    ranked = archive.points[np.lexsort((archive.F[:, 0], archive.violations))]
    ranks = np.sort(np.unique(ranked[:, axis], return_index=True)[1])[1:]
    return ([axis], ranked[[ranks[search.pick(len(ranks))]]]) if len(ranks) else None


class _WarpedProcess:
    """A Gaussian process on the values or on log(values - min + offset), whichever is likelier."""

    def __init__(self, process: GaussianProcess, inputs: np.ndarray, values: np.ndarray) -> None:
        self.process, self._min, self._range = process, values.min(), np.ptp(values) or 1.0
        scaled, (low, high) = (values - self._min) / self._range, LOG_WARP_OFFSET_RANGE
        offsets = np.multiply(LOG_WARP_OFFSETS, np.median(scaled))
        offsets = np.append(offsets, self._min / self._range)  # the plain logarithm
        offsets = offsets[(offsets > low) & (offsets < high)]
        logs = np.log(scaled + offsets[:, None])
        index = process.fit(inputs, np.vstack([scaled, logs]), np.append(0, logs.sum(axis=1)))
        self._offset = offsets[index - 1] if index else None

    def predict_quantile(self, inputs: np.ndarray, z_scores: float | np.ndarray) -> np.ndarray:
        means, stds = self.process.predict(inputs)
        scaled = means + z_scores * stds
        if self._offset is not None:
            scaled = np.exp(np.minimum(scaled, 50)) - self._offset
        return self._min + self._range * scaled


def _sample_neighbors(
    search: Search, centers: np.ndarray, count: int, log_step_range: tuple[float, float]
) -> np.ndarray:
    """Apply Gaussian steps to random subsets of the axes, and reset some discrete variables."""
    rng, space = search.rng, search.space
    points = centers[rng.integers(len(centers), size=count)]
    is_moved = rng.random(points.shape) < rng.uniform(1 / space.dimension, 1, (count, 1))
    steps = 10 ** rng.uniform(*log_step_range, (count, 1)) * rng.standard_normal(points.shape)
    reset_rate = EXPECTED_DISCRETE_RESETS / space.dimension
    is_reset = (space.levels > 0) & (rng.random(points.shape) < reset_rate)
    moved = points + is_moved * steps * space.is_ordered
    return np.where(is_reset, rng.random(points.shape), moved)


def _rank_candidates(
    search: Search, models: list[_WarpedProcess], points: np.ndarray, beta: float
) -> np.ndarray:
    """Order `points`: new ones first, then by predicted failure, violation and gain."""
    archive, front, n_obj = search.archive, search.archive.front, search.archive.n_obj
    inputs, front_F = encode_one_hot(search.space, points), front.F
    z_scores = np.full(len(points), -beta)
    if search.pending:  # kriging believer: assume that pending points attain their bounds
        pending = encode_one_hot(search.space, search.pending_points())
        correlations = models[0].process.compute_correlations(inputs, pending).max(axis=1)
        z_scores *= np.sqrt(1 - correlations.clip(max=1) ** 2)
        believed = [model.predict_quantile(pending, -beta) for model in models[:n_obj]]
        front_F = np.vstack([front_F, front.add_penalty(np.column_stack(believed))])
    bounds = [model.predict_quantile(inputs, z_scores) for model in models[:n_obj]]
    violations = sum(
        (
            np.maximum(model.predict_quantile(inputs, CONSTRAINT_BETA), 0)
            for model in models[n_obj:]
        ),
        np.zeros(len(points)),
    )
    margins = (front_F[:, None] - front.add_penalty(np.column_stack(bounds))) / front.scale
    max_margins = margins.max(axis=2)
    gains = np.where(max_margins > 0, np.linalg.norm(np.maximum(margins, 0), axis=2), max_margins)
    is_near_failure = np.zeros(len(points), dtype=bool)
    if archive.failure_count:
        squares = ((points[:, None] - archive.points) ** 2).sum(axis=2)
        is_near_failure = archive.failed[squares.argmin(axis=1)]
    return np.lexsort(
        (-gains.min(axis=0, initial=np.inf), violations, is_near_failure, search.knows(points))
    )
