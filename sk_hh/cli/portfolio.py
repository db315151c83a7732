"""`sk-hh label` and `sk-hh run`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
lazy from joblib import cpu_count

from csp_backend.cli.labelling import Scheduler, handle_interruption, print_summary
from hh_core.text import escape_control_characters
from sk_hh.portfolio import cli
lazy from hh_core.labelling.tables import Labels
lazy from sk_hh.portfolio.portfolio import Portfolio

PASS_THROUGH_OPTIONS: dict[str, Any] = {
    "add_help_option": False,
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
}

PortfolioFile = Annotated[
    Path, Argument(exists=True, dir_okay=False, help="The TOML file that lists your solvers.")
]
InstancePaths = Annotated[list[Path], Argument(help="Instance files, or directories of them.")]
RunJobs = Annotated[
    int | None, Option("--jobs", "-j", min=1, help="Runs at once; by default one a core.")
]


def label_instances(
    portfolio: PortfolioFile,
    paths: InstancePaths,
    out: Annotated[Path, Option("--out", "-o", file_okay=False, help="The run directory.")],
    jobs: RunJobs = None,
    scheduler: Scheduler = None,
    frugal: Annotated[
        bool, Option("--frugal", help="Cap runs that are slower than the best.")
    ] = False,
    retry: Annotated[
        bool, Option("--retry", help="Repeat crashes, memory-outs and rejected answers.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="Seeds the order of frugal labelling.")] = 0,
) -> None:
    """Run your own solvers on instances, into a directory for `evaluate` and `train`.

    Each run is stored as it ends, and only missing runs are made.
    """
    with handle_interruption(jobs, scheduler):
        labels = Portfolio.from_toml(portfolio).label(
            paths,
            out,
            n_jobs=jobs or cpu_count(only_physical_cores=True),  # runs are timed by the clock
            scheduler=scheduler,
            progress=True,
            frugal=frugal,
            retry=retry,
            random_state=seed,
        )
    print_summary(labels, out)
    if len(labels.errors):
        typer.echo(
            f"The error output of what failed is in {escape_control_characters(out / 'errors.csv')}"
        )
    for message in (messages := _list_errors(labels)):
        typer.echo(f"error: {escape_control_characters(message)}", err=True)
    raise typer.Exit(bool(messages))


def _list_errors(labels: Labels) -> list[str]:
    """List what the user must act on. A solver's occasional failure is not listed."""
    statuses, errors = labels.statuses, labels.errors
    complete = statuses.index[~statuses.isin(["wrong", ""]).any(axis="columns")]
    lines = [f"{name}: {text}" for name, text in labels.problems.items() if name not in complete]
    for solver, messages in errors[errors["status"] == "crash"].groupby("solver")["message"]:
        if len(messages) == len(statuses):
            cause = messages.iloc[0].partition("\n")[0]
            hint = "; if that means solved, list it under ok" * ("code" in cause and solver != "")
            lines.append(f"{solver or 'the features'} failed on every instance: {cause}{hint}")
    return lines


def run_portfolio(context: typer.Context) -> None:
    """Solve an instance with the solvers that a model chooses from your own."""
    cli.app(context.args)
