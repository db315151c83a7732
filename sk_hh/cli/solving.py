"""`sk-hh solve` and `sk-hh train-solver`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sk_hh
from csp_backend.cli.labelling import Jobs, Scheduler, Strategies, report_problems, run_labelling
from csp_backend.cli.options import (
    Colors,
    InstanceFile,
    JsonFlag,
    Progress,
    RelativeGap,
    SearchJobs,
    SearchSeed,
    TimeLimit,
    WorkLimit,
)
from csp_backend.cli.reporting import run_search
from csp_backend.strategy import CHAIN
from hh_core.cli import exit_on_error
from hh_core.text import escape_control_characters
from sk_hh.cli.selecting import ModelOut, Seed, check_replaceable
lazy from sk_hh.csp.learned import LearnedSolver, NumpyLearnedSolver
lazy from sk_hh.csp.training_instances import generate_training_instances


def solve(
    file: InstanceFile = Path("-"),
    model: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="A trained model; default: the shipped one."),
    ] = None,
    time_limit: TimeLimit = None,
    work_limit: WorkLimit = None,
    seed: SearchSeed = 0,
    jobs: SearchJobs = 1,
    relative_gap: RelativeGap = 0,
    progress: Progress = False,
    colors: Colors = None,
    as_json: JsonFlag = False,
) -> None:
    """Solve a CSP with the strategies that a selector chooses for it.

    Prints the XCSP competition's o, s and v lines. Ctrl-C or SIGTERM prints the best solution so
    far.
    """

    def search_instance(csp: Any, **options: Any) -> Any:
        solver = NumpyLearnedSolver(model)
        options.update(relative_gap=relative_gap, progress=progress)
        return solver.solve(csp, work_limit=work_limit, seed=seed, n_jobs=jobs, **options)

    run_search(
        search_instance,
        file,
        strategy=CHAIN,
        colors=colors,
        time_limit=time_limit,
        as_json=as_json,
    )


def train_solver(
    out: ModelOut,
    paths: Annotated[
        list[Path] | None, Argument(help="Instance files, or directories to search.")
    ] = None,
    generated: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Instead of files, N instances from each generator."),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(file_okay=False, help="The run directory; by default next to --out."),
    ] = None,
    strategies: Strategies = None,
    time_limit: TimeLimit = None,
    work_limit: WorkLimit = None,
    colors: Colors = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
) -> None:
    """Run strategies on CSP instances, and train a model for `solve` on their costs.

    The runs are those of `csp-backend label`. After an interruption, the same command resumes.
    """
    if bool(paths) == bool(generated):
        raise typer.BadParameter("give either instance files and directories, or --generated")
    with exit_on_error():
        check_replaceable(out)
        instances = generate_training_instances(generated, seed) if generated else paths
        directory = labels or out.with_name(f"{out.stem}-labels")
        results = run_labelling(
            instances, directory, strategies, time_limit, work_limit, colors, jobs, scheduler
        )
        if len(results.runtimes):
            if not (results.runtimes < results.cutoff).any(axis=None):
                raise ValueError("no run finished: raise the limit (--time-limit or --work-limit)")
            sk_hh.save(LearnedSolver.from_labels(results, seed).model, out)
            typer.echo(f"The model is in {escape_control_characters(out)}")
    report_problems(results)
