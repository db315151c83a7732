"""`csp-backend conflict`."""

import json
from dataclasses import asdict
from pathlib import Path
from time import perf_counter

import typer

import csp_backend
from csp_backend.cli.options import (
    Colors,
    InstanceFile,
    JsonFlag,
    SearchJobs,
    SearchSeed,
    TimeLimit,
)
from csp_backend.cli.reporting import check_input_is_piped, interrupt_on_sigterm, read_instance
from hh_core.cli import EXIT_INTERRUPTED, exit_on_error


def print_conflict(
    file: InstanceFile = Path("-"),
    time_limit: TimeLimit = None,
    seed: SearchSeed = 0,
    jobs: SearchJobs = 1,
    colors: Colors = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a minimal set of an instance's constraints that cannot hold together.

    A limit, Ctrl-C or SIGTERM prints the smallest conflict so far.
    """
    check_input_is_piped(file)
    start_time = perf_counter()
    with exit_on_error(), interrupt_on_sigterm():
        try:
            csp = read_instance(file, colors, time_limit)
            seconds = time_limit and max(time_limit - (perf_counter() - start_time), 0)
            conflict = csp_backend.find_conflict(csp, time_limit=seconds, seed=seed, n_jobs=jobs)
        except (KeyboardInterrupt, TimeoutError) as error:
            is_interrupted = isinstance(error, KeyboardInterrupt)
            conflict = csp_backend.Conflict(csp_backend.Status.UNKNOWN, interrupted=is_interrupted)
        typer.echo(json.dumps(asdict(conflict)) if as_json else str(conflict))
    raise typer.Exit(EXIT_INTERRUPTED if conflict.interrupted else 0)
