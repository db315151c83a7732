"""Multi-objective differential evolution on a population of its own, for long runs."""

import moocore
import numpy as np

from pymoo_hh.mchh.operators.bonuses import sample_objective_weights
from pymoo_hh.mchh.operators.surrogate_assisted import SurrogatePrescreening
from pymoo_hh.mchh.operators.variation import (
    CoordinateMutation,
    DifferentialMutation,
    GaussianMutation,
)
from pymoo_hh.mchh.search import Child, Search
from pymoo_hh.mchh.surrogates.radial_basis import LocalRBFModel

POPULATION_SIZE = 40
PRIOR_PROBABILITY = 0.5
CROSSOVER_RATES = np.array([0.05, 0.3, 1.0])  # for separable problems, up to rotated ones
RATE_RESET_PROBABILITY = 0.2  # otherwise a trial inherits its target's rate, as in jDE
SCALE_FACTOR_RANGE = 0.3, 0.9
ELITE_COUNT = 5  # the base of a current-to-pbest mutation is one of the best for random weights
CANDIDATE_COUNT = 8  # trials, of which a local surrogate selects one
PRESCREENING_PROBABILITY = 0.1  # of a step as before the population started
FRONT_TARGET_PROBABILITY = 0.15  # of crossing a few variables into a point of the Pareto front
GENERATIONS_PER_RUN = 80
HYPERVOLUME_MARGIN = 8.0  # of the reference point, in extents of the rank: keeps the extremes


class SurrogateDE(SurrogatePrescreening):
    """Differential evolution, in which a local RBF model selects among several trial vectors.

    At first it varies points of the Pareto front. With several objectives and no noise, it later
    also runs steady-state GDE3 with restarts, and then has a prior probability of one half. That
    population starts at random and never imports the front, so it keeps basins that the other
    operators have left.

    Parameters
    ----------
    population_start : int or None
        The number of evaluations after which the population starts; None for never.
    """

    def __init__(self, population_start: int | None = 1000) -> None:
        self.population_start = population_start
        super().__init__(CoordinateMutation(), DifferentialMutation(), GaussianMutation())
        self._members: dict[int, float] = {}  # each one's crossover rate, by archive row
        self._trial_rates: dict[bytes, float] = {}  # of the pending trials
        self._evaluation_count = 0

    def claim(self, search: Search) -> float:
        return PRIOR_PROBABILITY * self._uses_population(search)

    def propose(self, search: Search) -> Child | None:
        rng = search.rng
        if not self._uses_population(search) or rng.random() < PRESCREENING_PROBABILITY:
            return super().propose(search)
        rate = CROSSOVER_RATES[search.pick(len(CROSSOVER_RATES))]
        if len(self._members) < POPULATION_SIZE:
            point, target = rng.random(search.space.dimension), search.parent()
        elif rng.random() < FRONT_TARGET_PROBABILITY:
            target = search.parent()
            return Child(self._create_trials(search, target, CROSSOVER_RATES[0], 1)[0], target)
        else:
            target = list(self._members)[search.pick(POPULATION_SIZE)]
            rate = rate if rng.random() < RATE_RESET_PROBABILITY else self._members[target]
            trials = self._create_trials(search, target, rate, CANDIDATE_COUNT)
            point = self._select_trial(search, target, trials)
        self._trial_rates[search.space.encode(search.space.decode(point)).tobytes()] = rate
        return Child(point, target)

    def observe(self, search: Search, row: int, parent: int) -> float:
        archive = search.archive
        rate = self._trial_rates.get(archive.points[row].tobytes())
        self._trial_rates = {k: v for k, v in self._trial_rates.items() if k in search.pending}
        if rate is None or archive.violations[row] == np.inf:
            return 0.0
        self._evaluation_count += 1
        if len(self._members) < POPULATION_SIZE:
            self._members[row] = rate
        elif parent not in self._members or not archive.dominates(parent, row):
            self._members[row] = rate
            replaces_parent = parent in self._members and archive.dominates(row, parent)
            del self._members[parent if replaces_parent else self._find_worst(search)]
        if self._evaluation_count % (GENERATIONS_PER_RUN * POPULATION_SIZE) == 0:
            self._members = {}
        return 0.0

    def _create_trials(self, search: Search, target: int, rate: float, count: int) -> np.ndarray:
        """DE/current-to-pbest/1/bin; at a low crossover rate, DE/rand/1/bin or a plain copy."""
        archive, rng, rows = search.archive, search.rng, list(self._members)
        points, x = archive.points[rows], archive.points[target]
        first, second, base = points[rng.integers(len(rows), size=(3, count))]
        scale = rng.uniform(*SCALE_FACTOR_RANGE, (count, 1))
        if rate < 0.5:
            mutants = base + scale * (first - second) * (rng.random((count, 1)) < 0.5)
        else:
            F = archive.F[rows]
            scaled = (F - F.min(axis=0)) / (np.ptp(F, axis=0) + 1e-300)
            scores = (scaled * sample_objective_weights(search)).max(axis=1)
            elites = np.lexsort((scores, archive.violations[rows]))[:ELITE_COUNT]
            mutants = x + scale * (points[rng.choice(elites, count)] - x + first - second)
        is_crossed = rng.random(mutants.shape) < rate
        is_crossed[np.arange(count), rng.integers(len(x), size=count)] = True
        mutants = np.where(search.space.is_ordered, mutants, base)
        return search.space.project_points(np.where(is_crossed, mutants, x))

    def _select_trial(self, search: Search, target: int, trials: np.ndarray) -> np.ndarray:
        """Return the trial of least predicted violation, then of largest additive epsilon."""
        archive = search.archive
        values = LocalRBFModel(archive, target).predict(trials)
        F = archive.F[list(self._members)]
        margins = (F[:, None] - values[:, : archive.n_obj]) / (np.ptp(F, axis=0) + 1e-300)
        violations = np.maximum(values[:, archive.n_obj :], 0).sum(axis=1)
        gains = margins.max(axis=2).min(axis=0)
        return trials[np.lexsort((-gains, violations, search.knows(trials)))[0]]

    def _find_worst(self, search: Search) -> int:
        """Return the most violating member, or the last rank's least contributor."""
        archive, rows = search.archive, np.array(list(self._members))
        if archive.violations[rows].any():
            return int(rows[archive.violations[rows].argmax()])
        F = archive.front.add_penalty(archive.F[rows])
        ranks = moocore.pareto_rank(F)
        rows, F = rows[ranks == ranks.max()], F[ranks == ranks.max()]
        scaled = (F - F.min(axis=0)) / (np.ptp(F, axis=0) + 1e-300)
        if archive.n_obj <= 3:
            contributions = moocore.hv_contributions(scaled, ref=1 + HYPERVOLUME_MARGIN)
        else:  # the additive epsilon, since the hypervolume's cost is exponential in n_obj
            margins = (scaled[:, None] - scaled).max(axis=2)
            contributions = (margins + np.diag(np.full(len(F), np.inf))).min(axis=0)
        return int(rows[contributions.argmin()])

    def _uses_population(self, search: Search) -> bool:
        return (
            self.population_start is not None
            and len(search.archive) >= self.population_start
            and search.archive.n_obj > 1
            and search.estimates is None
        )
