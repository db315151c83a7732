"""A synthetic scenario whose best heuristics are known."""

import numpy as np
import pandas as pd

from sk_hh import CoevolutionaryChainKNN, HeuristicSelector, Scenario

CUTOFF = 100.0


def create_scenario(n_instances=90, seed=0):
    """`left` and `twin` are fast where x < 0 and `right` elsewhere; `steady` always takes 30."""
    rng = np.random.default_rng(seed)
    names = pd.Index([f"i{number}" for number in range(n_instances)], name="instance")
    x = rng.choice([-0.8, -0.5, 0.5, 0.8], n_instances)
    features = pd.DataFrame({"x": x, "noise": rng.random(n_instances)}, names)
    fast = rng.uniform(1, 2, n_instances)
    costs = {
        "left": np.where(x < 0, fast, np.inf),
        "twin": np.where(x < 0, 1.1 * fast, np.inf),
        "right": np.where(x > 0, fast, np.inf),
        "steady": 30.0,
    }
    return Scenario(features, pd.DataFrame(costs, names), CUTOFF, unit="seconds")


def get_best_heuristics(features):
    return np.where(features["x"] < 0, "left", "right")


def create_small_selector(**parameters):
    """A small forest keeps the tests fast."""
    classifier = CoevolutionaryChainKNN(n_neighbors=30, n_trees=15)
    return HeuristicSelector(classifier, **{"cutoff": CUTOFF, "random_state": 0, **parameters})
