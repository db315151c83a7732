"""`sk-hh evaluate`, `train` and `recommend`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sk_hh
from csp_backend.cli.options import JsonFlag
from hh_core.cli import exit_on_error
from sk_hh.cli import selection_output
from sk_hh.cli.printing import show_spinner, track_progress
from sk_hh.cli.reader_options import (
    Categories,
    Costs,
    Cutoff,
    Decimal,
    FeatureCosts,
    Heuristics,
    Ignore,
    Maximize,
    Measure,
    Minimize,
    Sheets,
    Solved,
    Steps,
    check_positive,
    load_scenario,
)
lazy from sk_hh.readers.sources import read_feature_matrix
lazy from sk_hh.selection.evaluation import fit_scenario
lazy from sk_hh.selection.planning import Planner


def _check_job_count(jobs: int) -> int:
    if jobs == 0:
        raise typer.BadParameter("use at least one core, or -1 for all")
    return jobs


Data = Annotated[
    Path,
    Argument(
        exists=True,
        help="An ASlib scenario, a run directory, or a table: CSV, Excel or Parquet.",
    ),
]
Absolute = Annotated[
    bool, Option("--absolute", help="Optimise the mean quality, not the mean relative gap.")
]
FreeFeatures = Annotated[
    bool, Option("--free-features", help="Do not charge the selector for computing features.")
]
Paper = Annotated[bool, Option("--paper", help="Use the published method, not the default one.")]
ModelOut = Annotated[Path, Option("--out", "-o", dir_okay=False, help="The model file to write.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The random seed.")]
Jobs = Annotated[
    int,
    Option("--jobs", "-j", callback=_check_job_count, metavar="N", help="Cores to use; -1 is all."),
]


def evaluate(
    context: typer.Context,
    data: Data,
    costs: Costs = None,
    cutoff: Cutoff = None,
    maximize: Maximize = False,
    minimize: Minimize = False,
    absolute: Absolute = False,
    feature_costs: FeatureCosts = None,
    free_features: FreeFeatures = False,
    heuristics: Heuristics = None,
    categories: Categories = None,
    ignore: Ignore = None,
    measure: Measure = None,
    solved: Solved = None,
    sheets: Sheets = None,
    decimal: Decimal = None,
    steps: Steps = None,
    paper: Paper = False,
    folds: Annotated[
        int | None,
        Option(min=2, metavar="N", help="Shuffled folds, instead of the scenario's own or of ten."),
    ] = None,
    cores: Annotated[
        int,
        Option(min=1, metavar="N", help="Also evaluate schedules that run N heuristics at once."),
    ] = 1,
    plots: Annotated[
        Path | None, Option(file_okay=False, help="Write three PNG plots into this directory.")
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = 1,
    as_json: JsonFlag = False,
) -> None:
    """Say by cross-validation whether selection beats the single best heuristic."""
    with exit_on_error():
        scenario = _load_selection_scenario(context.params)
        if plots:
            plots.mkdir(parents=True, exist_ok=True)
        evaluation = sk_hh.evaluate(
            scenario,
            _create_selector(paper, absolute),
            cv=folds,
            n_cores=cores,
            n_jobs=jobs,
            random_state=seed,
            progress=partial(track_progress, description="Folds"),
        )
        selection_output.print_evaluation(scenario, evaluation, as_json)
        if plots:
            selection_output.save_plots(evaluation, plots)


def train(
    context: typer.Context,
    data: Data,
    out: ModelOut,
    costs: Costs = None,
    cutoff: Cutoff = None,
    maximize: Maximize = False,
    minimize: Minimize = False,
    absolute: Absolute = False,
    feature_costs: FeatureCosts = None,
    free_features: FreeFeatures = False,
    heuristics: Heuristics = None,
    categories: Categories = None,
    ignore: Ignore = None,
    measure: Measure = None,
    solved: Solved = None,
    sheets: Sheets = None,
    decimal: Decimal = None,
    steps: Steps = None,
    paper: Paper = False,
    seed: Seed = 0,
    jobs: Jobs = 1,
    as_json: JsonFlag = False,
) -> None:
    """Train a selector on every instance, and save it."""
    with exit_on_error():
        check_replaceable(out)
        scenario = _load_selection_scenario(context.params)
        selector = _create_selector(paper, absolute).set_params(
            cutoff=scenario.cutoff,
            maximize=scenario.maximize,
            unit=scenario.unit,
            n_jobs=jobs,
            random_state=seed,
        )
        with show_spinner("Training"):
            dropped_steps = fit_scenario(selector, scenario)
        sk_hh.save(selector, out)
        selection_output.print_training(scenario, selector, dropped_steps, out, as_json)


def recommend(
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="From `sk-hh train`.")],
    features: Annotated[
        Path, Argument(exists=True, help="A table of features, or a directory as for `train`.")
    ],
    budget: Annotated[
        float | None,
        Option(callback=check_positive, help="The time for a schedule, instead of the cutoff."),
    ] = None,
    explain: Annotated[
        int,
        Option(min=0, metavar="N", help="Show the N nearest training instances and their costs."),
    ] = 0,
    decimal: Decimal = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Give each instance's best heuristic, every suitable one, and a schedule."""
    with exit_on_error():
        planner = Planner.load(model)
        if budget is not None and planner.cutoff is None:
            raise ValueError(f"{model} was trained without a cutoff, so it takes no --budget")
        matrix = read_feature_matrix(features, planner.features, decimal, sheet)
        selection_output.print_recommendations(planner, matrix, budget, explain, as_json)


def _load_selection_scenario(options: dict[str, Any]) -> sk_hh.Scenario:
    """Read the scenario, given the options that `evaluate` and `train` share."""
    scenario = load_scenario(options)
    if options["absolute"] and scenario.cutoff is not None:
        raise ValueError("--absolute is for qualities, and these costs are runtimes")
    return replace(scenario, feature_costs=None) if options["free_features"] else scenario


def _create_selector(paper: bool, absolute: bool) -> sk_hh.HeuristicSelector:
    create = sk_hh.HeuristicSelector.paper if paper else sk_hh.HeuristicSelector
    return create(relative_gap=not absolute)


def check_replaceable(out: Path) -> None:
    """Raise if `out` exists and is not a model file."""
    try:
        if out.is_file() and out.stat().st_size:
            sk_hh.load(out)
    except ValueError:
        raise ValueError(f"{out} exists and is not a model; choose another --out") from None
