"""`sk-hh demo`: three jobs from end to end, with no data files."""

from typing import Annotated

import typer

import csp_backend
import sk_hh
from sk_hh.cli.printing import print_table, track_progress
from sk_hh.cli.selecting import Seed
from sk_hh.cli.selection_output import print_legend

CUTOFF = 0.05  # seconds: each heuristic misses it on some kind of instance
CITY_COUNT, TOUR_COUNT = 50, 3000
EVALUATION_COUNT = 300


def run_demo(
    instances: Annotated[
        int, typer.Option(min=2, metavar="N", help="Instances to generate of each kind.")
    ] = 24,
    seed: Seed = 0,
) -> None:
    """Choose a solver for each instance, string moves together, and spare a simulator."""
    _demonstrate_selection(instances, seed)
    _demonstrate_local_search(seed)
    _demonstrate_mchh(seed)


def _demonstrate_selection(count_per_family: int, seed: int) -> None:
    import numpy as np

    from csp_backend.generators import FAMILIES

    typer.echo(
        f"1. Several solvers: which of five suits each of {count_per_family * len(FAMILIES)} CSPs?"
    )
    typer.echo(f"Kinds: {', '.join(FAMILIES)}.")
    rng = np.random.default_rng(seed)
    kinds = [(name, number) for name in FAMILIES for number in range(count_per_family)]
    instances = {
        f"{name}-{number}": FAMILIES[name](seed=rng)
        for name, number in track_progress(kinds, "Generating")
    }
    labels = csp_backend.label(
        instances, strategies=csp_backend.PAPER, time_limit=CUTOFF, progress=True
    )
    feature_costs = None if labels.feature_costs is None else 1000 * labels.feature_costs
    scenario = sk_hh.Scenario(
        labels.features,
        1000 * labels.runtimes,
        1000 * CUTOFF,
        feature_costs=feature_costs,
        unit="ms",
    )
    positions = np.arange(len(labels.features))
    result = sk_hh.evaluate(scenario, cv=[(positions[::2], positions[1::2])], random_state=seed)
    typer.echo(
        f"Trained on half, tested on the rest. Times are in ms, cut off at {scenario.cutoff:g};"
        "\nthe selector and its schedule pay for computing the features."
    )
    print_table(result.summary())
    print_legend(result.costs.columns)
    typer.echo(result.verdict())


def _demonstrate_local_search(seed: int) -> None:
    import pandas as pd
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.operators.crossover.ox import OrderCrossover
    from pymoo.operators.mutation.inversion import InversionMutation
    from pymoo.operators.sampling.rnd import PermutationRandomSampling
    from pymoo.optimize import minimize
    from pymoo.problems.single.traveling_salesman import create_random_tsp_problem

    from pymoo_hh import MarkovSearch

    typer.echo(f"\n2. A few moves: the shortest of {TOUR_COUNT} tours of {CITY_COUNT} cities")
    problem = create_random_tsp_problem(CITY_COUNT, seed=seed)
    genetic = GA(
        20, PermutationRandomSampling(), crossover=OrderCrossover(), mutation=InversionMutation()
    )
    ours, theirs = (
        minimize(problem, algorithm, ("n_evals", TOUR_COUNT), seed=seed)
        for algorithm in (MarkovSearch.for_permutations(), genetic)
    )
    lengths = {"MarkovSearch": ours.F[0], "pymoo's GA": theirs.F[0]}
    print_table(pd.DataFrame({"length": lengths}).rename_axis("algorithm"))
    typer.echo("MarkovSearch learned to call the moves that pay:")
    print_table(ours.algorithm.table[["calls", "gains"]].astype(float))


def _demonstrate_mchh(seed: int) -> None:
    import pandas as pd
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem

    from pymoo_hh import MCHH, indicators

    typer.echo(f"\n3. An expensive simulator: DTLZ2's three objectives in {EVALUATION_COUNT} runs")
    problem = get_problem("dtlz2")
    algorithms = {"MCHH": MCHH(), "MCHH as published": MCHH.paper(), "NSGA-II": NSGA2(20)}
    scores = {
        name: indicators(
            minimize(problem, each, ("n_evals", EVALUATION_COUNT), seed=seed).F, problem
        )
        for name, each in algorithms.items()
    }
    print_table(pd.DataFrame(scores).T.rename_axis("algorithm"))
    typer.echo("GD and IGD+ are distances from the true front. More hypervolume is better.")
