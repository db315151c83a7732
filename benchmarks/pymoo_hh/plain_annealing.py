"""Find the best first and last temperatures of plain simulated annealing on each problem."""

import inspect
import json
import math
import random
import time
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.pymoo_hh.annealing_problems import PROBLEMS

TEMPERATURES_PATH = Path(__file__).with_name("annealing_temperatures.json")
FIRST_TRAINING_SEED = 1000  # the benchmarks report instances with smaller seeds
UPDATE_INTERVAL = 100  # calls between two reads of the clock


def anneal(problem, seed, temperatures, seconds=math.inf, max_calls=math.inf):
    """Geometric cooling, with uniform choice of move and strength. Returns (best cost, calls).

    With ``temperatures=None`` it uses the textbook's first guess: the mean uphill delta of a random
    walk is accepted with probability 1/2 at first, and the temperature falls by a factor of 1,000.
    """
    start_time, rng, uniform = time.time(), np.random.default_rng(seed), random.Random(seed).random
    moves = [(move, "strength" in inspect.signature(move).parameters) for move in problem.moves]
    compute_cost, move_count, exp = problem.compute_cost, len(moves), math.exp
    solution = problem.create_start(rng)
    best = cost = compute_cost(solution)
    first, last = temperatures or guess_temperatures(problem, moves, solution, rng)
    for call_count in count(0, UPDATE_INTERVAL):
        progress = max((time.time() - start_time) / seconds, call_count / max_calls)
        if progress >= 1:
            return float(best), call_count
        temperature = first * (last / first) ** progress
        for _ in range(UPDATE_INTERVAL):
            move, takes_strength = moves[int(uniform() * move_count)]
            new = move(solution, rng, uniform()) if takes_strength else move(solution, rng)
            new_cost = compute_cost(new)
            if new_cost <= cost or uniform() < exp((cost - new_cost) / temperature):
                solution, cost = new, new_cost
                if cost < best:
                    best = cost


def guess_temperatures(problem, moves, solution, rng):
    costs = []
    for move, takes_strength in moves * 40:
        solution = move(solution, rng, rng.random()) if takes_strength else move(solution, rng)
        costs.append(problem.compute_cost(solution))
    deltas = np.diff(costs)
    first = float(deltas[deltas > 0].mean() / math.log(2))
    return first, first / 1000


def load_temperatures(name, call_count):
    """Those tuned for the nearest number of calls."""
    tuned = json.loads(TEMPERATURES_PATH.read_text())[name]
    return tuned[min(tuned, key=lambda calls: abs(math.log(int(calls) / call_count)))]


def refine_temperatures(problem, center, radius, max_calls, run_count, rng):
    """Minimise a quadratic fitted to the ranks of runs with log-uniform temperatures."""

    def create_features(points):
        return np.column_stack([np.ones(len(points)), points, points**2, points.prod(axis=1)])

    angles = np.arange(run_count) * math.pi * (3 - math.sqrt(5))  # Vogel's spiral covers a disc
    radii = np.sqrt((np.arange(run_count) + 0.5) / run_count)
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    costs = [
        anneal(
            problem,
            int(rng.integers(2**31)),
            (center * radius**point).tolist(),
            max_calls=max_calls,
        )[0]
        for point in points
    ]
    weights = np.linalg.lstsq(create_features(points), np.argsort(np.argsort(costs)))[0]
    return center * radius ** points[np.argmin(create_features(points) @ weights)]


def main(problems: str = ",".join(PROBLEMS)) -> None:
    """Tunes by evaluations on a training instance, and rewrites annealing_temperatures.json."""
    tuned = json.loads(TEMPERATURES_PATH.read_text()) if TEMPERATURES_PATH.exists() else {}
    for name in problems.split(","):
        problem, rng = PROBLEMS[name](FIRST_TRAINING_SEED), np.random.default_rng(0)
        center, tuned[name] = np.array([30.0, 1.0]), {}
        for max_calls, radius, run_count in ((20_000, 30, 24), (70_000, 5, 20), (250_000, 3, 10)):
            center = refine_temperatures(problem, center, radius, max_calls, run_count, rng)
            tuned[name][max_calls] = [float(f"{value:.3g}") for value in center]
        print(name, tuned[name], flush=True)
        TEMPERATURES_PATH.write_text(json.dumps(tuned, indent=1) + "\n")
