"""`csp-backend solve` and `csp-backend features`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

import csp_backend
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
    parse_strategy,
)
from csp_backend.cli.reporting import read_instance, run_search
from csp_backend.errors import ModelError
from csp_backend.strategy import DEFAULT
from hh_core.cli import exit_on_error, print_error
from hh_core.text import escape_control_characters
lazy from csp_backend.labelling.instances import INSTANCE_FILE_PATTERN
lazy from hh_core.io.discovery import expand_sources, format_path
lazy from hh_core.labelling.directory import format_csv


def solve_instance(
    file: InstanceFile = Path("-"),
    strategy: Annotated[
        str,
        typer.Option(
            "--strategy", "-s", metavar="NAME", help="Such as chain, cp-sat or dom/wdeg+fc."
        ),
    ] = str(DEFAULT),
    time_limit: TimeLimit = None,
    work_limit: WorkLimit = None,
    seed: SearchSeed = 0,
    jobs: SearchJobs = 1,
    relative_gap: RelativeGap = 0,
    progress: Progress = False,
    colors: Colors = None,
    count: Annotated[bool, typer.Option("--count", help="Count the solutions.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Solve or optimise an instance, or count its solutions.

    Prints the XCSP competition's o, s and v lines. Ctrl-C or SIGTERM prints the best solution so
    far.
    """
    parsed_strategy = parse_strategy(strategy)

    def search_instance(csp: csp_backend.CSP, time_limit: float | None, on_objective: Any) -> Any:
        limits: dict[str, Any] = {"time_limit": time_limit, "work_limit": work_limit}
        if count:
            return csp_backend.count(csp, parsed_strategy, **limits)
        limits.update(relative_gap=relative_gap, progress=progress)
        return csp_backend.solve(
            csp, parsed_strategy, seed=seed, n_jobs=jobs, on_objective=on_objective, **limits
        )

    run_search(
        search_instance,
        file,
        strategy=parsed_strategy,
        colors=colors,
        time_limit=time_limit,
        as_json=as_json,
        is_counting=count,
    )


def print_features(
    files: Annotated[list[Path], typer.Argument(help="Files or directories; - is standard input.")],
    colors: Colors = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the features of instances, as CSV."""
    rows, has_errors = {}, False
    with exit_on_error():
        for _, file in expand_sources(files, INSTANCE_FILE_PATTERN):
            try:
                rows[format_path(file)] = csp_backend.features(read_instance(file, colors))
            except (ModelError, OSError, MemoryError) as error:
                print_error(error)
                has_errors = True
        if as_json:
            typer.echo(json.dumps(rows, indent=2))
        elif rows:
            index = pd.Index(list(map(escape_control_characters, rows)), name="instance")
            typer.echo(format_csv(pd.DataFrame(list(rows.values()), index)), nl=False)
    raise typer.Exit(has_errors)
