"""PyVRP's iterated local search, judged by the distance after a fixed number of iterations."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import pyvrp
from ConfigSpace import ConfigurationSpace, ForbiddenAndConjunction, ForbiddenEqualsClause
from pyvrp import search
from pyvrp.exceptions import PenaltyBoundWarning
from pyvrp.stop import MaxIterations

from benchmarks.sk_hh.tuning_scenarios.instances import generate_instance
from benchmarks.sk_hh.tuning_scenarios.spaces import LOG, OFF, ON, build_space

ITERATION_COUNT = 30
BEST_KNOWN_ITERATION_COUNT = 600

OPERATORS = {
    **dict.fromkeys(["Relocate1", "Relocate2", "Swap11", "Swap21", "Swap22", "SwapTails"], ON),
    **dict.fromkeys(["Relocate3", "Swap31", "Swap32", "Swap33"], OFF),
}
SEARCH = {
    "num_iters_no_improvement": (2, 150_000, 150_000, LOG),
    "history_length": (1, 300, 1000, LOG),
    "exhaustive_on_best": ON,
}
PENALTY = {
    "solutions_between_updates": (1, 500, 1000, LOG),
    "penalty_increase": (1.0, 1.5, 4.0),
    "penalty_decrease": (0.1, 0.9, 1.0),
    "target_feasible": (0.1, 0.65, 1.0),
    "feas_tolerance": (0.0, 0.05, 0.2),
    "min_penalty": (0.01, 0.1, 1.0, LOG),
    "max_penalty": (2.0, 100_000.0, 1_000_000.0, LOG),
}
NEIGHBORHOOD = {
    "weight_wait_time": (0.01, 0.2, 5.0, LOG),
    "num_neighbours": (3, 50, 60, LOG),
    "symmetric_proximity": ON,
}
PERTURBATION = {"min_perturbations": (1, 1, 10, LOG), "max_perturbations": (10, 25, 50, LOG)}


def create_space() -> ConfigurationSpace:
    space = build_space(OPERATORS | SEARCH | PENALTY | NEIGHBORHOOD | PERTURBATION)
    space.add(
        ForbiddenAndConjunction(  # the search needs an operator that moves single clients
            ForbiddenEqualsClause(space["Relocate1"], False),
            ForbiddenEqualsClause(space["Swap11"], False),
        )
    )
    return space


def generate_time_windows(rng: np.random.Generator) -> pyvrp.ProblemData:
    """Capacitated vehicle routing with time windows, for uniformly distributed clients."""
    client_count, horizon = 50, 8000
    points = np.vstack([[500, 500], rng.integers(0, 1000, (client_count, 2))])
    distances = np.linalg.norm(points[:, None] - points, axis=2).round().astype(np.int64)
    window_starts = rng.integers(0, horizon - 3000, client_count).tolist()
    clients = [
        pyvrp.Client(
            location,
            delivery=[int(rng.integers(1, 30))],
            service_duration=100,
            tw_early=start,
            tw_late=start + int(rng.integers(800, 2000)),
        )
        for location, start in enumerate(window_starts, 1)
    ]
    return pyvrp.ProblemData(
        locations=[pyvrp.Location(x, y) for x, y in points.tolist()],
        clients=clients,
        depots=[pyvrp.Depot(0)],
        vehicle_types=[pyvrp.VehicleType(15, capacity=[150], tw_late=horizon)],
        distance_matrices=[distances],
        duration_matrices=[distances],
    )


@cache
def load_data(instance: str) -> pyvrp.ProblemData:
    return generate_instance(instance, {"windows": generate_time_windows})


def run_search(instance: str, iteration_count: int, parameters: dict[str, Any]) -> float:
    def select_parameters(group: dict[str, Any]) -> dict[str, Any]:
        return {name: parameters[name] for name in group if name in parameters}

    settings = pyvrp.SolveParams(
        ils=pyvrp.IteratedLocalSearchParams(**select_parameters(SEARCH)),
        penalty=pyvrp.PenaltyParams(**select_parameters(PENALTY)),
        neighbourhood=search.NeighbourhoodParams(**select_parameters(NEIGHBORHOOD)),
        perturbation=search.PerturbationParams(**select_parameters(PERTURBATION)),
        operators=[
            getattr(search, name)
            for name, choices in OPERATORS.items()
            if parameters.get(name, choices[0])
        ],
    )
    stop = MaxIterations(iteration_count)
    with warnings.catch_warnings(action="ignore", category=PenaltyBoundWarning):
        return float(
            pyvrp.solve(load_data(instance), stop, collect_stats=False, params=settings).cost()
        )


def solve(instance: str, **parameters: Any) -> float:
    return run_search(instance, ITERATION_COUNT, parameters)


def compute_best_known(instance: str) -> float:
    """Return the minimum distance of two long runs, with settings scaled to their length."""
    settings = [
        {"history_length": 30, "solutions_between_updates": 20, "max_penalty": 100.0},
        {"history_length": 60, "max_perturbations": 40, "num_neighbours": 20},
    ]
    return min(run_search(instance, BEST_KNOWN_ITERATION_COUNT, item) for item in settings)
