"""The optimisers that MCHH is measured against, and their cached scores."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pymoo.algorithms.moo.cmopso import CMOPSO
from pymoo.algorithms.moo.gde3 import GDE3
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.moo.nsga3 import NSGA3
from pymoo.algorithms.moo.sms import SMSEMOA
from pymoo.core.algorithm import Algorithm
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.util.ref_dirs import get_reference_directions

from benchmarks.common import CACHE
from benchmarks.pymoo_hh.mchh_problems import (
    SUITES,
    compute_igd_plus,
    create_problem,
    load_reference_front,
    record_objectives,
)

BUDGETS = (300, 1000, 10_000)
SEEDS = range(1, 6)
MAX_RATIO = 10.0
AlgorithmFactory = Callable[[int], Algorithm]  # from the number of objectives


def create_nsga3(n_obj: int, pop_size: int) -> NSGA3:
    partitions = pop_size - 1 if n_obj == 2 else {10: 3, 20: 4, 100: 12}[pop_size]
    directions = get_reference_directions("das-dennis", n_obj, n_partitions=partitions)
    return NSGA3(directions, pop_size=pop_size)


FAMILIES = {
    "NSGA-II": lambda n_obj, pop_size: NSGA2(pop_size=pop_size),
    "NSGA-III": create_nsga3,
    "SMS-EMOA": lambda n_obj, pop_size: SMSEMOA(pop_size=pop_size),
    "GDE3": lambda n_obj, pop_size: GDE3(pop_size=pop_size),
    "CMOPSO": lambda n_obj, pop_size: CMOPSO(pop_size=pop_size),
}
PEERS: dict[str, AlgorithmFactory] = {
    f"{family} {size}": lambda n_obj, create_algorithm=create_algorithm, size=size: (
        create_algorithm(n_obj, size)
    )
    for family, create_algorithm in FAMILIES.items()
    for size in (10, 20, 100)
}


def compute_scores(
    create_algorithm: AlgorithmFactory, name: str, seed: int, budget: int
) -> dict[int, float]:
    """IGD+ of one run at each budget up to this one."""
    problem = create_problem(name, seed)
    rows = record_objectives(problem)
    with np.errstate(all="ignore"):
        minimize(problem, create_algorithm(problem.n_obj), ("n_evals", budget), seed=seed)
    F = np.array(rows)
    return {n: compute_igd_plus(F[:n], load_reference_front(name)) for n in BUDGETS if n <= budget}


def load_or_run(label: str, name: str, seed: int, budget: int, run: Callable[[], dict]) -> float:
    """A peer's score does not change with our code, so each run is made once."""
    path = CACHE / "mchh" / f"{label} {name} {seed}.json"
    if not path.exists() or str(budget) not in json.loads(path.read_text()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run()))
    return json.loads(path.read_text())[str(budget)]


def get_peer_score(peer: str, name: str, seed: int, budget: int) -> float:
    return load_or_run(
        peer, name, seed, budget, lambda: compute_scores(PEERS[peer], name, seed, budget)
    )


def find_best_peer(name: str, budget: int, race: bool = True) -> tuple[str, float]:
    """The peer with the least mean IGD+ on a problem, and that mean.

    In a race all peers run on the first seed, and the three best of those on the other seeds.
    Long runs omit the populations of 10, unless one was the best at 1,000 evaluations.
    """
    peers = list(PEERS)
    if race and budget > 1000:
        early_best, _ = find_best_peer(name, 1000)
        peers = [peer for peer in peers if peer == early_best or not peer.endswith(" 10")]
    if race:
        peers = sorted(peers, key=lambda peer: get_peer_score(peer, name, SEEDS[0], budget))[:3]
    means = {
        peer: float(np.mean([get_peer_score(peer, name, seed, budget) for seed in SEEDS]))
        for peer in peers
    }
    return min(means.items(), key=lambda item: item[1])


def run_study(problem: Problem, sampler: Any, n_trials: int) -> None:
    """Solve a pymoo problem with an Optuna sampler."""
    import optuna

    def objective(trial: optuna.Trial) -> list[float]:
        bounds = enumerate(zip(problem.xl, problem.xu, strict=True))
        x = np.array([trial.suggest_float(f"x{index}", *bound) for index, bound in bounds])
        (F,), (G,) = problem.evaluate(x[None], return_values_of=["F", "G"])
        for index, value in enumerate(G):
            trial.set_constraint(str(index), value)
        return F.tolist()

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(directions=["minimize"] * problem.n_obj, sampler=sampler)
    study.optimize(objective, n_trials=n_trials)


def compute_ratio_table(
    create_algorithm: AlgorithmFactory, seeds: range, budget: int, suites: str, race: bool = True
) -> pd.DataFrame:
    """The best peer's mean IGD+ over this algorithm's: by problem (row) and budget (column)."""
    table = {}
    for suite in suites:
        for name in SUITES[suite]:
            mchh_result = pd.DataFrame(
                [compute_scores(create_algorithm, name, seed, budget) for seed in seeds]
            ).mean()
            table[suite, name] = {
                n: get_ratio_to_best_peer(name, n, mchh_result[n], race) for n in mchh_result.index
            }
    return pd.DataFrame(table).T


def get_ratio_to_best_peer(name: str, budget: int, score: float, race: bool = True) -> float:
    return compute_capped_ratio(find_best_peer(name, budget, race)[1], score)


def compute_capped_ratio(peer: float, score: float) -> float:
    return MAX_RATIO if MAX_RATIO * score <= peer else peer / score
