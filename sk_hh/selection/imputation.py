"""Hot-deck ratio imputation of runs that were never executed, which have the lower bound 0.

An unexecuted run copies the run of a donor instance, scaled by the ratio of the two instances' best
costs under the other heuristics. A heuristic therefore keeps its observed failure rate and its
standing against the others, whether it was run on the easy instances or on the hard ones.
"""

import numpy as np

from sk_hh.readers.scenario import Scenario
from sk_hh.selection.censoring import fill_capped_runs
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.cost_model import Neighbors
from sk_hh.selection.out_of_bag import find_out_of_bag_neighbors


def impute_scenario_costs(scenario: Scenario, measure: CostMeasure) -> np.ndarray:
    """Return the costs of `scenario` after `impute_unexecuted`."""
    costs = np.array(scenario.costs, float, order="C")
    if scenario.lower_bounds is None:
        return costs
    return impute_unexecuted(costs, scenario.lower_bounds.to_numpy(float), measure)[0]


def impute_with_features(
    X: np.ndarray, costs: np.ndarray, bounds: np.ndarray, measure: CostMeasure, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `impute_unexecuted`, with donors that are near in the feature space."""
    if not (bounds == 0).any():
        return costs, bounds
    initial_costs = fill_capped_runs(*impute_unexecuted(costs, bounds, measure), measure.cutoff)
    neighbors = find_out_of_bag_neighbors(X, measure.compute_metric_targets(initial_costs), seed)
    return impute_unexecuted(costs, bounds, measure, neighbors, seed)


def impute_unexecuted(
    costs: np.ndarray,
    bounds: np.ndarray,
    measure: CostMeasure,
    neighbors: Neighbors | None = None,
    seed: int = 0,
    tie_unobserved: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return costs and bounds without unexecuted runs.

    Heuristics are imputed from the most complete to the least, each relative to those before it.
    One with no run at all fails everywhere or, with `tie_unobserved`, ties with the best.
    """
    if not (unexecuted := bounds == 0).any():
        return costs, bounds
    rng = np.random.default_rng(seed)
    costs, bounds = costs.copy(), np.where(unexecuted, np.nan, bounds)
    sign = -1 if measure.maximize else 1
    references = np.full(len(costs), np.inf)  # each instance's best signed cost so far
    for heuristic in unexecuted.sum(axis=0).argsort(kind="stable"):
        is_recipient, has_reference = unexecuted[:, heuristic], np.isfinite(references)
        if is_recipient.all() and not tie_unobserved:
            continue
        # Instances that the other heuristics solve and those that they do not are separate strata.
        for stratum in (has_reference, ~has_reference):
            rows, is_donor = np.flatnonzero(is_recipient & stratum), ~is_recipient & stratum
            if not is_donor.any():
                costs[rows, heuristic] = sign * references[rows]  # a tie with the best
                continue
            donors = _draw_donors(rows, is_donor, neighbors, rng)
            for table in (costs, bounds):
                values = sign * table[donors, heuristic]
                table[rows, heuristic] = sign * _rescale(
                    values, references[donors], references[rows], measure
                )
        column = costs[:, heuristic]
        references = np.fmin(
            references, np.where(measure.is_finished(column), sign * column, np.inf)
        )
    return costs, np.where(bounds < (measure.cutoff or 0), bounds, np.nan)


def _draw_donors(
    rows: np.ndarray, is_donor: np.ndarray, neighbors: Neighbors | None, rng: np.random.Generator
) -> np.ndarray:
    """Draw by weight among each row's neighbours, or else use all donors equally often."""
    donors = np.resize(rng.permutation(np.flatnonzero(is_donor)), len(rows))
    if neighbors is None:
        return donors
    candidates = neighbors.rows[rows]
    weights = neighbors.weights[rows] * is_donor[candidates]
    drawn = (weights / rng.exponential(size=weights.shape)).argmax(axis=1)
    return np.where(weights.any(axis=1), candidates[np.arange(len(rows)), drawn], donors)


@np.errstate(all="ignore")
def _rescale(
    values: np.ndarray, source: np.ndarray, target: np.ndarray, measure: CostMeasure
) -> np.ndarray:
    """Move `values` from the reference `source` to `target`, preserving the gap to it."""
    is_relative = measure.cutoff is not None or measure.relative_gap
    ratios = np.where(is_relative & (source != 0) & (target != 0), abs(target / source), 1)
    rescaled = target + (values - source) * ratios
    if measure.cutoff is not None:
        rescaled = rescaled.clip(0)
    return np.where(np.isfinite(source) & measure.is_finished(values), rescaled, values)
