"""Backward elimination of the feature steps that cost more than they gain."""

from collections.abc import Mapping

import numpy as np

from sk_hh.readers.scenario import FeatureStep, Scenario
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.cost_model import CostModel, estimate_shapes
from sk_hh.selection.imputation import impute_scenario_costs
from sk_hh.selection.out_of_bag import find_out_of_bag_neighbors, get_subset_size
from sk_hh.selection.presolving import MIN_GAIN, create_combined_loss, learn_presolve
from sk_hh.selection.schedules import simulate_presolve

MAX_ROWS, TREE_COUNT, MAX_SLOTS, MAX_PRESOLVERS = 1000, 100, 6, 3


def costly_steps(scenario: Scenario, random_state: int = 0) -> list[str]:
    """Return the feature steps that a selector does better without, once it pays for them.

    Steps are tried from the most expensive, each with those that require it. A step is dropped if
    that lowers the out-of-bag PAR10 of the schedules, with the presolvers learned for each set of
    steps.

    Parameters
    ----------
    scenario : Scenario
        One with no `step_costs`, or whose `feature_costs` are not their sum, has no costly step.
    random_state : int, default=0
        Seeds the forests.

    Returns
    -------
    list of str
        For `Scenario.without_steps`. At least one feature remains.
    """
    steps, step_costs, cutoff = scenario.steps, scenario.step_costs, scenario.cutoff
    if steps is None or step_costs is None or scenario.feature_costs is None or cutoff is None:
        return []
    if not np.allclose(step_costs.sum(axis=1), scenario.feature_costs):
        return []
    kept = scenario.take(
        np.random.default_rng(random_state).permutation(len(step_costs))[:MAX_ROWS]
    )
    costs = impute_scenario_costs(kept, CostMeasure(cutoff))
    compute_loss = create_combined_loss(costs, scenario.feature_costs.to_numpy(float), cutoff)

    def compute_par10(subset: Scenario, schedule_times: np.ndarray) -> float:
        feature_costs = np.asarray(subset.feature_costs, float)
        presolve = learn_presolve(costs, feature_costs, schedule_times, cutoff, MAX_PRESOLVERS)
        totals = simulate_presolve(presolve, costs, feature_costs + schedule_times)
        return CostMeasure(cutoff).compute_losses(totals).mean()

    dropped: list[str] = []
    times = None
    for step in step_costs.filter(steps).mean().sort_values(ascending=False).index:
        removed = set(_add_dependents({step}, steps)).difference(dropped)
        candidate = kept.without_steps(removed)
        if not removed or candidate.features.empty:
            continue
        times = _simulate_out_of_bag(kept, costs, random_state) if times is None else times
        losses = [compute_loss(times + np.asarray(s.feature_costs)) for s in (kept, candidate)]
        if np.subtract(*losses).mean() < MIN_GAIN:
            continue  # the step is too cheap to matter, even if its features are useless
        candidate_times = _simulate_out_of_bag(candidate, costs, random_state)
        if compute_par10(candidate, candidate_times) < compute_par10(kept, times):
            dropped, kept, times = sorted([*dropped, *removed]), candidate, candidate_times
    return dropped


def _add_dependents(names: set[str], steps: Mapping[str, FeatureStep]) -> set[str]:
    closure = names | {name for name, step in steps.items() if names.intersection(step.requires)}
    return names if closure == names else _add_dependents(closure, steps)


def _simulate_out_of_bag(scenario: Scenario, costs: np.ndarray, seed: int) -> np.ndarray:
    """Return each instance's time under the schedule that its out-of-bag neighbours give."""
    X, measure = np.array(scenario.features, float, order="C"), CostMeasure(scenario.cutoff)
    targets, max_features = measure.compute_metric_targets(costs), get_subset_size(X.shape[1])
    neighbors = find_out_of_bag_neighbors(X, targets, seed, TREE_COUNT, max_features=max_features)
    shapes = estimate_shapes(costs, neighbors, measure)
    model = CostModel(costs, np.ones(costs.shape), shapes, measure)
    chosen = model.choose_heuristics(neighbors)
    return model.build_schedules(neighbors, chosen, measure.cutoff, MAX_SLOTS, 1)[0].simulate(costs)
