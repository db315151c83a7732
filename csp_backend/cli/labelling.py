"""`csp-backend label` and `csp-backend export`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from csp_backend.cli.options import Colors, TimeLimit, WorkLimit, parse_strategy
from csp_backend.strategy import PAPER, PORTFOLIO
from hh_core.cli import exit_on_error, exit_on_sigterm
from hh_core.text import escape_control_characters
lazy from csp_backend.labelling.api import label
lazy from hh_core.execution.runs import FAULTS, RunStatus
lazy from hh_core.labelling.tables import Labels

_STRATEGY_SETS = {"paper": PAPER, "portfolio": PORTFOLIO}

Strategies = Annotated[
    list[str] | None,
    typer.Option(
        "--strategy",
        "-s",
        metavar="NAME",
        help="A strategy, 'paper' or 'portfolio' (the default). Repeat it, or use commas.",
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="Worker processes; by default one a core."),
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this dask cluster.")]


def label_instances(
    paths: Annotated[list[Path], typer.Argument(help="Instance files, or directories to search.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The run directory.")],
    strategies: Strategies = None,
    time_limit: TimeLimit = None,
    work_limit: WorkLimit = None,
    colors: Colors = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run strategies on instances, into a directory of tables.

    Costs are CPU seconds, or work with --work-limit. With no limit given, the directory's last one
    holds, or else 20 seconds. Each run is stored as it ends, and only missing runs are made.
    """
    labels = run_labelling(paths, out, strategies, time_limit, work_limit, colors, jobs, scheduler)
    report_problems(labels)


def run_labelling(
    instances: Any,
    out: Path,
    strategies: list[str] | None,
    time_limit: float | None,
    work_limit: int | None,
    colors: int | None,
    jobs: int | None,
    scheduler: str | None,
) -> Labels:
    """Check the options, label with a progress bar, and print how each strategy did."""
    names = [name.strip() for each in strategies or ["portfolio"] for name in each.split(",")]
    expanded = [item for name in names for item in _STRATEGY_SETS.get(name.lower(), [name])]
    chosen = list(map(parse_strategy, expanded))
    if time_limit is not None and work_limit is not None:
        raise typer.BadParameter("give --time-limit or --work-limit: it sets the unit of cost")
    with handle_interruption(jobs, scheduler):
        labels = label(
            instances,
            out,
            strategies=chosen,
            time_limit=time_limit,
            work_limit=work_limit,
            colors=colors,
            n_jobs=jobs or -1,
            scheduler=scheduler,
            progress=True,
        )
    print_summary(labels, out)
    return labels


@contextmanager
def handle_interruption(jobs: int | None, scheduler: str | None) -> Iterator[None]:
    """Exit with a message, after the tables are written, on bad input, Ctrl-C or SIGTERM."""
    if jobs is not None and scheduler is not None:
        raise typer.BadParameter("give --jobs or --scheduler: a cluster has its own workers")
    logging.getLogger("distributed.client").disabled = True  # a lost scheduler logs tracebacks
    try:
        with exit_on_sigterm(), exit_on_error():
            yield
    except (KeyboardInterrupt, SystemExit) as interruption:
        if getattr(interruption, "code", None) != 1:
            typer.echo("Stopped. Finished runs are kept, and the same command resumes.", err=True)
        raise


def report_problems(labels: Labels) -> None:
    if labels.problems:
        typer.echo(f"error: {len(labels.problems)} of the instances had problems:", err=True)
        for name, message in labels.problems.items():
            typer.echo(escape_control_characters(f"  {name}: {message}"), err=True)
        raise typer.Exit(1)


def print_summary(labels: Labels, out: Path) -> None:
    """Print how each solver did, and how a perfect choice among them would."""
    costs, cutoff = labels.runtimes, labels.cutoff
    limit = "" if cutoff is None else f", cut off at {cutoff:g} {labels.unit}"
    typer.echo(f"{len(costs)} instances in {escape_control_characters(out)}{limit}")
    if costs.empty:
        return
    solved = costs.where(labels.statuses == RunStatus.OK)
    best = solved.max(axis="columns") if labels.maximize else solved.min(axis="columns")
    solved = solved.assign(**{"virtual best": best})
    table = solved.count().to_frame("solved")
    for status in (RunStatus.CAPPED, *FAULTS):
        if (counts := (labels.statuses == status).sum()).any():
            table[status] = counts.reindex(table.index, fill_value=0)
    if RunStatus.CAPPED not in table and (labels.statuses != "").all(axis=None):  # means are known
        table[f"mean {labels.unit}"] = (solved if cutoff is None else solved.fillna(cutoff)).mean()
    typer.echo(
        table.rename(index=escape_control_characters).to_string(float_format="{:.4g}".format)
    )


def export_scenario(
    directory: Annotated[Path, typer.Argument(help="A directory that label wrote.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The scenario's directory.")],
    force: Annotated[bool, typer.Option("--force", help="Replace a scenario there.")] = False,
) -> None:
    """Write a run directory as an ASlib scenario."""
    with exit_on_error():
        labels = Labels.load(directory)
        labels.to_aslib(out, force=force)
    typer.echo(f"{len(labels.runtimes)} instances in {escape_control_characters(out)}")
