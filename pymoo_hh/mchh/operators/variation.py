"""Mutation and crossover operators that use no surrogate model."""

import numpy as np

from hh_core.compiling import fast_math_kernel
from pymoo_hh.mchh.search import Child, Operator, Search

BOUND_BIAS_PROBABILITY = 0.4  # of skewing a uniform sample towards a bound, where optima often lie
# Step sizes are log-uniform over this many decades below 1. Finer steps are left to the surrogates.
COORDINATE_DECADES, GAUSSIAN_DECADES, DIFFERENTIAL_DECADES = 2.5, 2, 1.3
UNIFORM_CROSSOVER_RATES = 0.1, 0.6
DIFFERENTIAL_CROSSOVER_RATES = 0.2, 1.8  # half of this range is above 1, and selects every axis
EXTRAPOLATION_PROBABILITY = 1 / 3
EXTRA_DISCRETE_CHANGES = 0.7  # expected, beyond the first: many improving moves change two values
NEIGHBORS_PER_OBJECTIVE, INTERPOLATION_TRIALS = 4, 8
MIN_COEFFICIENT, COEFFICIENT_RANGE = -0.3, 1.1  # of a neighbour's offset; negative extrapolates
# A trial's gap is multiplied by this for each coordinate that is further than that from 0.5.
OUT_OF_BOUNDS_FACTOR, MAX_CENTER_DISTANCE = 0.1, 0.52


class Variation(Operator):
    """An operator that can create many candidates at once, for :class:`SurrogatePrescreening`."""

    def propose(self, search: Search) -> Child | None:
        parent = search.parent()
        return Child(self.vary(search, parent, 1)[0], parent)

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        """Create candidates from a parent, one per row.

        Parameters
        ----------
        search : Search
            The state of the run.
        parent : int
            The parent's row in the archive.
        count : int
            The number of candidates.
        """
        raise NotImplementedError


def _repeat_parent(search: Search, parent: int, count: int) -> np.ndarray:
    return search.archive.points[parent][None].repeat(count, axis=0)


def _sample_from(search: Search, values: np.ndarray, shape: int | tuple[int, ...]) -> np.ndarray:
    return values[(search.rng.random(shape) * len(values)).astype(int)]


def sample_with_bound_bias(rng: np.random.Generator, count: int) -> np.ndarray:
    """Sample positions in [0, 1]: most are uniform, and some are at or very near a bound."""
    position, side, bias = rng.random((3, count))
    distance = position ** np.maximum(1, BOUND_BIAS_PROBABILITY / (bias + 1e-9)) ** 2
    return np.where(side < 0.5, distance, 1 - distance)


class CoordinateMutation(Variation):
    """Gaussian mutation of one variable, with a step size from 0.3% to 100% of its range."""

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        points = _repeat_parent(search, parent, count)
        axis_samples, exponents = search.rng.random((2, count))
        steps = search.rng.standard_normal(count) * 10 ** (-COORDINATE_DECADES * exponents)
        points[np.arange(count), (axis_samples * search.space.dimension).astype(int)] += steps
        return points


class RandomResetMutation(Variation):
    """Resample one variable over its whole range, with a bias towards the bounds."""

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        points = _repeat_parent(search, parent, count)
        axes = (search.rng.random(count) * search.space.dimension).astype(int)
        points[np.arange(count), axes] = sample_with_bound_bias(search.rng, count)
        return points


class UniformCrossover(Variation):
    """Take each variable from the parent or from a mate."""

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        points, rng = search.archive.points, search.rng
        mates = points[_sample_from(search, search.mates(), count)]
        from_mate = rng.random(mates.shape) < rng.uniform(*UNIFORM_CROSSOVER_RATES, (count, 1))
        return np.where(from_mate, mates, points[parent])


class DifferentialMutation(Variation):
    """Add a scaled difference of two mates, as in DE/current/1/bin.

    One child in three instead moves away from a single mate, which extends the front.
    """

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        points, (low, high) = search.archive.points, DIFFERENTIAL_CROSSOVER_RATES
        first, second = points[_sample_from(search, search.mates(), (2, count))]
        scale, rate, mode = search.rng.random((3, count, 1))
        is_crossed = search.rng.random(first.shape) < low + (high - low) * rate
        difference = is_crossed * (first - second) * 10 ** (-DIFFERENTIAL_DECADES * scale)
        outward = scale * (points[parent] - second)
        return points[parent] + np.where(mode < EXTRAPOLATION_PROBABILITY, outward, difference)


class GaussianMutation(Variation):
    """Isotropic Gaussian mutation of all variables, with a log-uniform step size."""

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        dimension, rng = search.space.dimension, search.rng
        scale = 10 ** (-GAUSSIAN_DECADES * rng.random((count, 1))) / np.sqrt(dimension)
        return search.archive.points[parent] + scale * rng.standard_normal((count, dimension))


class DiscreteMutation(Variation):
    """Change a few discrete variables: flip a bit, change a choice, or move an integer by one."""

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        space, rng, points = search.space, search.rng, _repeat_parent(search, parent, count)
        is_discrete, levels = space.levels > 0, np.maximum(space.levels, 1)
        if not is_discrete.any():
            return points
        rate = EXTRA_DISCRETE_CHANGES / is_discrete.sum()
        is_changed = (rng.random(points.shape) < rate) & is_discrete
        is_changed[np.arange(count), _sample_from(search, is_discrete.nonzero()[0], count)] = True
        samples = rng.random(points.shape)
        adjacent = points + np.sign(samples - 0.5) / levels
        other_option = (points + (1 + np.floor(samples * (levels - 1))) / levels) % 1
        return np.where(is_changed, np.where(space.is_ordered, adjacent, other_option), points)


class FrontInterpolation(Variation):
    """Interpolate between a parent and its neighbours on the front, towards the widest gap."""

    def vary(self, search: Search, parent: int, count: int) -> np.ndarray:
        archive = search.archive
        if archive.front.size < 3 or archive.violations[parent]:
            return DifferentialMutation().vary(search, parent, count)
        F, point = archive.F, archive.points[parent]
        rows = archive.front.find_neighbors(F[parent], NEIGHBORS_PER_OBJECTIVE * archive.n_obj)
        F_offsets = (F[rows] - F[parent]) / archive.front.scale
        samples = search.rng.random((count, INTERPOLATION_TRIALS, 4))
        return _interpolate_into_gaps(point, archive.points[rows] - point, F_offsets, samples)


@fast_math_kernel
def _interpolate_into_gaps(
    point: np.ndarray, offsets: np.ndarray, F_offsets: np.ndarray, samples: np.ndarray
) -> np.ndarray:
    """For each child, try combinations a * u + b * v of two neighbours' offsets.

    Keep the one whose linearly predicted objectives are furthest from every neighbour's.
    """
    children = np.empty((len(samples), len(point)))
    for child in range(len(samples)):
        max_gap = -1.0
        for trial in range(samples.shape[1]):
            sample = samples[child, trial]
            u, v = int(sample[0] * len(offsets)), int(sample[1] * len(offsets))
            a = MIN_COEFFICIENT + COEFFICIENT_RANGE * sample[2]
            b = MIN_COEFFICIENT + COEFFICIENT_RANGE * sample[3]
            gap = np.inf
            for neighbor in range(len(offsets)):
                square = 0.0
                for k in range(F_offsets.shape[1]):
                    difference = a * F_offsets[u, k] + b * F_offsets[v, k] - F_offsets[neighbor, k]
                    square += difference * difference
                gap = square if square < gap else gap
            for axis in range(len(point)):
                position = point[axis] + a * offsets[u, axis] + b * offsets[v, axis]
                if abs(position - 0.5) > MAX_CENTER_DISTANCE:
                    gap *= OUT_OF_BOUNDS_FACTOR
            if gap > max_gap or trial == 0:
                max_gap = gap
                for axis in range(len(point)):
                    children[child, axis] = (
                        point[axis] + a * offsets[u, axis] + b * offsets[v, axis]
                    )
    return children
