"""Operators that optimise a local RBF model before they spend an evaluation."""

import numpy as np

from pymoo_hh.mchh.operators.variation import Variation
from pymoo_hh.mchh.search import Child, Operator, Search
from pymoo_hh.mchh.surrogates.radial_basis import LocalRBFModel

CANDIDATE_COUNT = 10  # per variation; more mostly exploit the model's errors
LOG_SHIFT_RANGE = -1.7, 0.3  # log10 of the objectives' random shift over the model's spread
LOG_RADIUS_RANGE = -0.5, 0.4  # log10 of the step bound over the model's widths


def select_best_candidate(
    search: Search, model: LocalRBFModel, candidates: np.ndarray
) -> np.ndarray:
    """Return the new candidate of least predicted violation, then of largest predicted gain."""
    archive, points = search.archive, search.space.project_points(candidates)
    values = model.predict(points)
    violations = np.maximum(values[:, archive.n_obj :], 0).sum(axis=1)
    violations[search.knows(points)] = np.inf
    is_eligible = ~(violations > violations.min())
    return points[is_eligible][archive.front.find_max_gain(values[is_eligible, : archive.n_obj])]


class _LocalModelOperator(Operator):
    def propose(self, search: Search) -> Child | None:
        archive, parent = search.archive, search.parent()
        if archive.violations[parent] == np.inf or len(archive) < 3:
            return None
        point = self._create_point(search, parent, LocalRBFModel(archive, parent))
        return Child(point, parent) if np.isfinite(point).all() else None

    def _create_point(self, search: Search, parent: int, model: LocalRBFModel) -> np.ndarray:
        raise NotImplementedError


class SurrogatePrescreening(_LocalModelOperator):
    """Create ten candidates with each given operator, and keep the best by a local RBF model.

    Parameters
    ----------
    variation, *others : Variation
        The mutations and crossovers of this module that create the candidates.
    """

    def __init__(self, variation: Variation, *others: Variation) -> None:
        self.variations = [variation, *others]

    def _create_point(self, search: Search, parent: int, model: LocalRBFModel) -> np.ndarray:
        candidates = [each.vary(search, parent, CANDIDATE_COUNT) for each in self.variations]
        return select_best_candidate(search, model, np.concatenate(candidates))


class SurrogateDescent(_LocalModelOperator):
    """Minimise a randomly shifted Tchebycheff function of a local RBF model, near the parent."""

    def _create_point(self, search: Search, parent: int, model: LocalRBFModel) -> np.ndarray:
        rng = search.rng
        shift_scale = model.objective_spread * 10 ** rng.uniform(*LOG_SHIFT_RANGE)
        shifts = shift_scale * rng.standard_normal(search.archive.n_obj)
        return model.minimize_maximum(shifts, model.widths * 10 ** rng.uniform(*LOG_RADIUS_RANGE))
