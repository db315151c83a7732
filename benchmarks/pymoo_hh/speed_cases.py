"""The optimisers' cases for `speed`."""

import tempfile
from pathlib import Path

import optuna
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.indicators.igd_plus import IGDPlus
from pymoo.operators.crossover.ox import OrderCrossover
from pymoo.operators.mutation.inversion import InversionMutation
from pymoo.operators.sampling.rnd import PermutationRandomSampling
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.problems.single.traveling_salesman import create_random_tsp_problem

import pymoo_hh
from benchmarks.common import bind_draw, create_scatter_baseline
from pymoo_hh.optuna import MCHHSampler


def create_optimiser_cases(scale: int) -> dict:
    problem = get_problem("dtlz2", n_var=17)

    def create_run(algorithm, problem=problem):
        return lambda: minimize(problem, algorithm, ("n_evals", 300 * scale), seed=31)

    def run_with_journal():
        with tempfile.TemporaryDirectory(dir=".") as directory:
            create_run(pymoo_hh.MCHH(journal=Path(directory, "run.jsonl")))()

    def suggest_sphere(trial):
        return sum((trial.suggest_float(name, 0, 1) - 0.3) ** 2 for name in "abcde")

    def create_study_run(sampler):
        return lambda: optuna.create_study(sampler=sampler(seed=31)).optimize(
            suggest_sphere, 50 * scale
        )

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tour = create_random_tsp_problem(50, seed=31)
    mating = {"crossover": OrderCrossover(), "mutation": InversionMutation()}
    result, front = create_run(pymoo_hh.MCHH())(), pymoo_hh.reference_front(problem)
    steady = "steady-state NSGA-II", create_run(NSGA2(n_offsprings=1))
    scoring = "pymoo's IGD+", lambda: IGDPlus(front)(result.F)
    plot = create_scatter_baseline(300 * scale)
    return {
        "`MCHH()`": (create_run(pymoo_hh.MCHH()), *steady),
        "`MCHH.paper()`": (create_run(pymoo_hh.MCHH.paper()), *steady),
        "`MCHH(n_offsprings=8)`": (create_run(pymoo_hh.MCHH(n_offsprings=8)), *steady),
        "`MCHH(noisy=True)`": (create_run(pymoo_hh.MCHH(noisy=True)), *steady),
        "`MCHH(journal=...)`": (run_with_journal, *steady),
        "`MCHHSampler`": (
            create_study_run(MCHHSampler),
            "TPE",
            create_study_run(optuna.samplers.TPESampler),
        ),
        "`MarkovSearch.for_permutations()`": (
            create_run(pymoo_hh.MarkovSearch.for_permutations(), tour),
            "pymoo's GA",
            create_run(GA(20, PermutationRandomSampling(), **mating), tour),
        ),
        "`MarkovMating`": (
            create_run(NSGA2(mating=pymoo_hh.MarkovMating())),
            "NSGA-II",
            create_run(NSGA2()),
        ),
        "`indicators`": (lambda: pymoo_hh.indicators(result.F, front), *scoring),
        "`reference_front`": (lambda: pymoo_hh.reference_front(problem), *scoring),
        "`plot_transitions`": (bind_draw(pymoo_hh.plot_transitions, result), *plot),
        "`plot_operator_use`": (bind_draw(pymoo_hh.plot_operator_use, result), *plot),
        "`plot_convergence`": (bind_draw(pymoo_hh.plot_convergence, result, front), *plot),
    }
