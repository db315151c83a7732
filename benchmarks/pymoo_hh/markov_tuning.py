"""Tune MarkovSearch's constants with Tuner, on problems that no benchmark reports."""

from contextlib import ExitStack
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from ConfigSpace import ConfigurationSpace, Float
from pymoo.optimize import minimize

from benchmarks.pymoo_hh import markov_training_problems as training
from pymoo_hh import MarkovSearch, ObjectProblem
from pymoo_hh.local_search import replay, schedule, transition_model
from sk_hh.portfolio import Metered
from sk_hh.tuning import Tuner

# Each constant is tuned from half to twice its value.
CONSTANTS = {
    "INITIAL_TEMPERATURE": schedule,
    "FINAL_TEMPERATURE": schedule,
    "DESCENT_TEMPERATURE": schedule,
    "STALL_FRACTION": schedule,
    "MIN_GAP": schedule,
    "GAP_PER_UPHILL_MOVE": schedule,
    "REPLAY_FRACTION": replay,
    "NEAR_MISS_RATE": replay,
    "MIN_FIRST_STEP_EFFICIENCY": transition_model,
}
PROBLEMS = training.create_problems()
REFERENCE_SEEDS = range(10_000, 10_008)


def create_move(problem, move):
    def apply_with_strength(solution, rng, strength):
        return training.apply_move(move, problem.value_count, solution, strength, rng.random())

    if move in training.MOVES_WITH_STRENGTH:
        return apply_with_strength
    return lambda solution, rng: apply_with_strength(solution, rng, 0.0)


def run_search(name, n_evals, seed):
    problem = PROBLEMS[name]
    cost = partial(training.compute_cost, problem.kind, problem.first, problem.second)
    search = MarkovSearch([create_move(problem, move) for move in problem.moves])
    wrapped = ObjectProblem(cost, problem.create_start)
    return minimize(wrapped, search, ("n_evals", n_evals), seed=seed).F[0]


@cache
def compute_reference(name, n_evals):
    """The mean and the standard deviation of the final cost with the current constants."""
    costs = [run_search(name, n_evals, seed) for seed in REFERENCE_SEEDS]
    return np.mean(costs), max(np.std(costs), 0.004 * np.mean(costs))


def compute_loss(instance, limit, **constants):
    """A metered solver whose work is 2 ** z, for the standard score z of the final cost."""
    mean, deviation = compute_reference(*instance[:2])
    with ExitStack() as stack:
        for name, value in constants.items():
            stack.enter_context(patch.object(CONSTANTS[name], name, value))
        cost = run_search(*instance)
    loss = float(2 ** np.clip((cost - mean) / deviation, -2, 2))
    return loss if loss <= limit else np.inf


def main(runs: int = 400, n_evals: int = 20_000) -> None:
    """--runs is the approximate number of runs, each of --n-evals evaluations."""
    space = ConfigurationSpace()
    for name, module in CONSTANTS.items():
        value = getattr(module, name)
        space.add(Float(name, (value / 2, value * 2), default=value, log=True))
    instances = [(name, n_evals, seed) for name in PROBLEMS for seed in range(10)]
    tuner = Tuner(Metered(compute_loss), space, cutoff=5, budget=1.25 * runs, random_state=0)
    tuner.fit(instances)
    print(tuner.best_params_, tuner.validation_, tuner.importances_, sep="\n")
