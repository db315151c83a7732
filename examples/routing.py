"""Solve a vehicle routing problem with six small heuristics, and plot the learned transitions."""

from itertools import combinations, pairwise

import matplotlib.pyplot as plt
import numpy as np
from pymoo.optimize import minimize

from pymoo_hh import Heuristic, MarkovSearch, ObjectProblem, plot_convergence, plot_transitions

CUSTOMER_COUNT, MAX_STOPS = 120, 22
locations = np.vstack([[50, 50], np.random.default_rng(0).uniform(0, 100, (CUSTOMER_COUNT, 2))])
distance_array = np.linalg.norm(locations[:, None] - locations, axis=2)  # location 0 is the depot
distances = distance_array.tolist()


def compute_length(routes):
    return sum(distances[a][b] for route in routes for a, b in pairwise([0, *route, 0]))


def create_start(rng):
    return (rng.permutation(CUSTOMER_COUNT) + 1).reshape(6, -1).tolist()


def remove_customers(routes, customers):
    return [
        [customer for customer in route if customer not in customers] for route in routes
    ], customers


def remove_nearby(routes, rng, strength):
    nearest = distance_array[rng.integers(CUSTOMER_COUNT) + 1, 1:].argsort() + 1
    return remove_customers(routes, nearest[: 2 + int(25 * strength)].tolist())


def remove_random(routes, rng, strength):
    return remove_customers(
        routes, (rng.permutation(CUSTOMER_COUNT)[: 2 + int(25 * strength)] + 1).tolist()
    )


def insert_best(partial, rng):
    routes, customers = partial
    for customer in rng.permutation(customers).tolist():
        _, vehicle, position = min(
            (distances[a][customer] + distances[customer][b] - distances[a][b], vehicle, position)
            for vehicle, route in enumerate(routes)
            if len(route) < MAX_STOPS
            for position, (a, b) in enumerate(pairwise([0, *route, 0]))
        )
        routes[vehicle].insert(position, customer)
    return routes


def append_random(partial, rng):
    routes, customers = partial
    for customer in customers:
        open_routes = [route for route in routes if len(route) < MAX_STOPS]
        open_routes[rng.integers(len(open_routes))].append(customer)
    return routes


def swap_tails(routes, rng):
    first, second, *others = (routes[vehicle] for vehicle in rng.permutation(len(routes)))
    cut = rng.integers(MAX_STOPS)
    return [first[:cut] + second[cut:], second[:cut] + first[cut:], *others]


def apply_two_opt(routes, rng):
    """One pass of 2-opt over each route."""
    tours = [[0, *route, 0] for route in routes]
    for tour in tours:
        for i, j in combinations(range(1, len(tour)), 2):
            a, b, c, d = tour[i - 1], tour[i], tour[j - 1], tour[j]
            if distances[a][c] + distances[b][d] < distances[a][b] + distances[c][d]:
                tour[i:j] = tour[i:j][::-1]
    return [tour[1:-1] for tour in tours]


heuristics = [
    Heuristic(swap_tails, "perturb"),
    Heuristic(remove_random, "destroy"),
    Heuristic(remove_nearby, "destroy"),
    Heuristic(append_random, "repair"),
    Heuristic(insert_best, "repair"),
    Heuristic(apply_two_opt, "improve"),
]
res = minimize(
    ObjectProblem(compute_length, create_start), MarkovSearch(heuristics), ("n_evals", 3000), seed=1
)
print(f"length {res.F[0]:.1f}", res.algorithm.table, res.algorithm.sequences.head(3), sep="\n\n")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.6), layout="constrained")
for route in filter(None, res.X):
    left.plot(*locations[[0, *route, 0]].T, marker="o", markersize=4)
left.set(title=f"Routes: length {res.F[0]:.0f}", aspect="equal", xticks=[], yticks=[])
plot_transitions(res, middle)
plot_convergence(res, ax=right)
figure.savefig("routing.png")
