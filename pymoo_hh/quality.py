"""Reference fronts that need no network, and pymoo's indicators on them."""

import moocore
import numpy as np
from pymoo.core.problem import Problem
from pymoo.indicators.hv import HV
from pymoo.indicators.igd_plus import IGDPlus
from pymoo.problems.many import dtlz
from pymoo.util.ref_dirs import get_reference_directions
from pymoo.util.reference_direction import get_partition_closest_to_points
from scipy.spatial import KDTree
from scipy.stats import qmc

FRONT_POINT_COUNT = 1500


def reference_front(problem: Problem) -> np.ndarray:
    """About 1,500 points of the Pareto front of DTLZ1 to DTLZ7, computed from the formulas.

    Any other problem is asked for its own ``pareto_front()``, which pymoo may download.

    Parameters
    ----------
    problem : Problem
        A pymoo problem with several objectives.

    Examples
    --------
    >>> from pymoo.problems import get_problem
    >>> reference_front(get_problem("dtlz5")).shape
    (1500, 3)
    """
    n_obj, problem_type = problem.n_obj, type(problem)
    if problem_type in (dtlz.DTLZ1, dtlz.DTLZ2, dtlz.DTLZ3, dtlz.DTLZ4):
        partitions = get_partition_closest_to_points(FRONT_POINT_COUNT, n_obj)
        simplex = get_reference_directions("das-dennis", n_obj, n_partitions=partitions)
        return simplex / 2 if problem_type is dtlz.DTLZ1 else dtlz.generic_sphere(simplex)
    if problem_type in (dtlz.DTLZ5, dtlz.DTLZ6):
        angles = np.full((FRONT_POINT_COUNT, n_obj - 1), 0.5)
        angles[:, 0] = np.linspace(0, 1, FRONT_POINT_COUNT)
        return problem.obj_func(angles, np.zeros(FRONT_POINT_COUNT))
    if problem_type is dtlz.DTLZ7:
        # The last objective is a sum over the others, so each has the same optimal values.
        values = np.linspace(0, 1, 100_001)
        contributions = values * (1 + np.sin(3 * np.pi * values))
        optimal = values[contributions == np.maximum.accumulate(contributions)]
        X = np.zeros((FRONT_POINT_COUNT, problem.n_var))
        quantiles = qmc.Halton(n_obj - 1, scramble=False).random(FRONT_POINT_COUNT)
        X[:, : n_obj - 1] = optimal[(quantiles * len(optimal)).astype(int)]
        return moocore.filter_dominated(problem.evaluate(X))
    front = problem.pareto_front()
    if front is None:
        raise ValueError(f"{problem.name()} has no known Pareto front: pass reference points")
    return front


def indicators(F: np.ndarray, reference: Problem | np.ndarray) -> dict[str, float]:
    """Generational distance, IGD+ and hypervolume of a set of objective vectors.

    Parameters
    ----------
    F : ndarray
        The objectives, one point per row, such as ``res.F``.
    reference : Problem or ndarray
        Points of the true front, or a problem to take :func:`reference_front` of.

    Returns
    -------
    dict
        ``"GD"`` and ``"IGD+"`` in the objectives' own units. ``"hypervolume"`` in objectives
        scaled so that the reference spans 0 to 1, measured up to 1.1 in each.
    """
    if F is None or len(F) == 0:
        raise ValueError("there are no points to measure: the run found no feasible one")
    front = reference_front(reference) if isinstance(reference, Problem) else np.asarray(reference)
    F = np.atleast_2d(F)
    if front.shape[1:] != F.shape[1:]:
        raise ValueError(f"F has shape {F.shape}, but the reference has shape {front.shape}")
    low, span = front.min(axis=0), np.ptp(front, axis=0)
    scaled = (F - low) / np.where(span > 0, span, 1.0)
    return {
        # pymoo's GD, without its matrix of all distances.
        "GD": float(KDTree(front).query(F)[0].mean()),
        "IGD+": float(IGDPlus(front)(F)),
        "hypervolume": float(HV(ref_point=np.full(len(low), 1.1))(scaled)),
    }
