"""MarkovSearch against the ALNS package, with the same operators and the same time (timed)."""

import time

import numpy as np
import pandas as pd
from alns import ALNS
from alns.accept import RecordToRecordTravel, SimulatedAnnealing
from alns.select import AlphaUCB, RouletteWheel
from alns.stop import MaxRuntime
from pymoo.optimize import minimize

from benchmarks.common import print_table
from benchmarks.pymoo_hh.alns_problems import FlowShop, SequenceState, VehicleRouting
from benchmarks.pymoo_hh.markov_runs import SOURCE_DIGEST, cache_result, load_taillard
from pymoo_hh import Heuristic, MarkovSearch, ObjectProblem

CASES = [("routing", 100), ("flow shop", "50x20"), ("routing", 200), ("flow shop", "50x10")]
PILOT_FRACTION = 0.1  # of the time: an uncharged pilot run from which ALNS fits its schedule


def create_problem(kind, size, number):
    return (
        VehicleRouting(size, number)
        if kind == "routing"
        else FlowShop(load_taillard(size, number)[0])
    )


def run_alns(problem, seed, seconds, iterations):
    """With the selection and acceptance of the package's own example for each problem."""
    search, start = ALNS(np.random.default_rng(seed)), problem.create_start()
    for destroy in problem.destroys:
        search.add_destroy_operator(destroy)
    for repair in problem.repairs:
        search.add_repair_operator(repair)
    counts = len(problem.destroys), len(problem.repairs)
    if isinstance(problem, VehicleRouting):
        select = RouletteWheel([25, 5, 1, 0], 0.8, *counts)
        accept = RecordToRecordTravel.autofit(start.objective(), 0.02, 0, iterations)
    else:
        select = AlphaUCB([5, 2, 1, 0.5], 0.05, *counts)
        accept = SimulatedAnnealing.autofit(start.objective(), 0.05, 0.5, iterations)
    result = search.iterate(start, select, accept, MaxRuntime(seconds))
    return result.best_state.objective(), len(result.statistics.objectives)


def create_heuristics(problem):
    return [
        *(Heuristic(destroy, "destroy") for destroy in problem.destroys),
        *(Heuristic(repair, "repair") for repair in problem.repairs),
    ]


@cache_result
def run_fitted_alns(case, seed, seconds):
    problem, start_time = create_problem(*case), time.perf_counter()
    _, iterations = run_alns(problem, seed, PILOT_FRACTION * seconds, 1000)
    iterations *= seconds / (time.perf_counter() - start_time)
    return run_alns(problem, seed, seconds, max(int(iterations), 1))[0]


@cache_result
def run_markov_search(case, seed, seconds, source_digest):
    problem = create_problem(*case)
    wrapped = ObjectProblem(SequenceState.objective, problem.create_start())
    return minimize(
        wrapped, MarkovSearch(create_heuristics(problem)), ("time", seconds), seed=seed
    ).F[0]


@cache_result
def get_best_known(kind, size, number, iterations=20_000):
    """Taillard's upper bound, or what PyVRP, a specialised solver in C++, finds."""
    if kind != "routing":
        return load_taillard(size, number)[1]
    import pyvrp

    problem, model = VehicleRouting(size, number), pyvrp.Model()
    locations = [model.add_location(x, y) for x, y in problem.locations.tolist()]
    model.add_depot(locations[0])
    for location, demand in zip(locations[1:], problem.demands[1:], strict=True):
        model.add_client(location, delivery=demand)
    model.add_vehicle_type(size // 4, capacity=problem.capacity)
    for origin, row in zip(locations, problem.distances, strict=True):
        for target, distance in zip(locations, row, strict=True):
            model.add_edge(origin, target, distance)
    return model.solve(pyvrp.stop.MaxIterations(iterations), display=False).cost()


def main(cases: int = len(CASES), instances: int = 1, seeds: int = 3, seconds: float = 5.0) -> None:
    """--cases takes the first few sizes; --instances is how many of each size."""
    rows = []
    for kind, size in CASES[:cases]:
        for case in [(kind, size, number) for number in range(1, instances + 1)]:
            costs = pd.DataFrame(
                {
                    "ALNS": run_fitted_alns(case, seed, seconds),
                    "MarkovSearch": run_markov_search(case, seed, seconds, SOURCE_DIGEST),
                }
                for seed in range(1, seeds + 1)
            )
            best = min(get_best_known(*case), costs.min(axis=None))
            rows.append((100 * (costs.mean() / best - 1)).rename(kind))
            print(*case, f"best known {best:g}", costs.to_dict("list"), flush=True)
    table = pd.DataFrame(rows).groupby(level=0).mean()
    print_table(
        f"Excess over the best known in {seconds:g} s, %",
        table.assign(ratio=table["MarkovSearch"] / table["ALNS"]),
    )
