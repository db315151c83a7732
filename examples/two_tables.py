"""From a table of features and one of costs to a selector, here for SciPy's linear solvers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.sparse.linalg import bicgstab, cg, minres

import sk_hh

CUTOFF, SIZE = 200, 40  # matrix products, and unknowns
SOLVERS = {"cg": (cg, 1), "minres": (minres, 1), "bicgstab": (bicgstab, 2)}  # products per step
rng = np.random.default_rng(0)


def create_system():
    diagonal = np.geomspace(2, rng.uniform(10, 500), SIZE)
    diagonal[: rng.choice([0, 0, 12])] *= -1
    return np.diag(diagonal) + rng.choice([0, 0.3]) * rng.normal(size=(SIZE, SIZE))


def compute_features(matrix):
    return {
        "asymmetry": np.abs(matrix - matrix.T).mean(),
        "spread": np.ptp(matrix.diagonal()),
        "negative": (matrix.diagonal() < 0).mean(),
    }


def count_products(solver, products_per_step, matrix):
    iterates, b = [], np.ones(SIZE)
    x, _ = solver(
        matrix, b, rtol=1e-7, maxiter=CUTOFF // products_per_step, callback=iterates.append
    )
    return products_per_step * len(iterates) if np.allclose(matrix @ x, b, atol=1e-2) else "timeout"


# The two tables, as you might have them from your own experiments.
systems = {f"system-{index}": create_system() for index in range(120)}
features = {name: compute_features(matrix) for name, matrix in systems.items()}
costs = {
    name: {solver: count_products(*SOLVERS[solver], matrix) for solver in SOLVERS}
    for name, matrix in systems.items()
}
pd.DataFrame(features).T.to_csv("features.csv")
pd.DataFrame(costs).T.to_csv("products.csv")

scenario = sk_hh.read_tables("features.csv", "products.csv", cutoff=CUTOFF)
evaluation = sk_hh.evaluate(scenario, cv=3)
print(evaluation.summary().round(2), evaluation.verdict(), sep="\n")

selector = sk_hh.HeuristicSelector(cutoff=CUTOFF, unit="products", random_state=0)
selector.fit(scenario.features, scenario.costs)
print("For a new system:", selector.predict(pd.DataFrame([compute_features(create_system())]))[0])

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
sk_hh.plot_cactus(evaluation, left).set(ylabel="matrix products", title="Instances solved")
sk_hh.plot_instance_space(evaluation, right).set(title="Chosen solver")
figure.savefig("two_tables.png", dpi=110)
