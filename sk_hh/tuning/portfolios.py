"""Cluster instances by their features, and turn tuned configurations into a `Portfolio`."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.cluster import KMeans

from sk_hh.portfolio.portfolio import Portfolio
from sk_hh.portfolio.solvers import Command, Metered, SolverLike
from sk_hh.portfolio.solving import PLACEHOLDER_FEATURE
lazy from sk_hh.selection.selector import HeuristicSelector

#: A cluster needs about this many instances for its own configuration.
MIN_CLUSTER_SIZE = 3


def cluster_instances(features: pd.DataFrame, cluster_count: int, seed: int) -> np.ndarray:
    """Run k-means on the features' ranks, which do not depend on their scales."""
    ranks = features.rank(pct=True).fillna(0).to_numpy(float)
    distinct_count = len(np.unique(ranks, axis=0)) if ranks.size else 1
    cluster_count = min(cluster_count, distinct_count, len(ranks) // MIN_CLUSTER_SIZE)
    if cluster_count < 2:
        return np.zeros(len(ranks), int)
    labels = KMeans(cluster_count, n_init=10, random_state=seed).fit_predict(ranks)
    return np.unique(labels, return_inverse=True)[1]


def bind_parameters(solver: SolverLike, parameters: Mapping[str, Any]) -> SolverLike:
    """Return a solver that takes no parameters, and runs `solver` with these."""
    if isinstance(solver, Command):
        command = copy.copy(solver)
        command.words, command.version = solver.fill({}, parameters), None
        return command
    if isinstance(solver, Metered):
        return Metered(partial(solver.function, **parameters))
    return partial(solver, **parameters)


def fit_constant_selector(portfolio: Portfolio) -> HeuristicSelector:
    """Return a selector that always chooses the only solver, and needs no features."""
    cost = portfolio._get_settings().cost
    cutoff = None if portfolio.quality else cost.limits.cutoff
    features = pd.DataFrame({PLACEHOLDER_FEATURE: [0.0, 0.0]})
    costs = pd.DataFrame(cost.limits.cutoff / 2, features.index, list(portfolio.solvers))
    return HeuristicSelector(cutoff=cutoff, unit=cost.unit, random_state=0).fit(features, costs)
