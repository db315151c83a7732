"""Options that several commands share. A bad value is a usage error, reported before any work."""

import math
from pathlib import Path
from typing import Annotated

import typer

from csp_backend.strategy import Strategy
from hh_core.text import format_error


def parse_strategy(name: str) -> Strategy:
    try:
        return Strategy.of(name)
    except ValueError as error:
        raise typer.BadParameter(format_error(error), param_hint="--strategy") from None


def _validate_seconds(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise typer.BadParameter(f"{seconds:g} is not a positive number of seconds")
    return seconds


def _validate_gap(gap: float) -> float:
    if not 0 <= gap < math.inf:
        raise typer.BadParameter(f"{gap:g} is not a fraction of at least 0")
    return gap


InstanceFile = Annotated[
    Path, typer.Argument(help="XCSP 2, XCSP3 or DIMACS, plain or compressed; - is standard input.")
]
TimeLimit = Annotated[
    float | None,
    typer.Option(callback=_validate_seconds, metavar="SECONDS", help="The time limit of a search."),
]
WorkLimit = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="STEPS",
        help="The work limit of a search. Work is the same on every machine.",
    ),
]
Colors = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The number of colours for DIMACS graphs.")
]
SearchSeed = Annotated[
    int, typer.Option("--seed", min=0, metavar="N", help="The search's random seed.")
]
SearchJobs = Annotated[
    int,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="The number of cores to use."),
]
RelativeGap = Annotated[
    float,
    typer.Option(
        callback=_validate_gap,
        metavar="FRACTION",
        help="Stop once the objective is proved to be this close to the optimum.",
    ),
]
Progress = Annotated[
    bool, typer.Option("--progress", help="Print the objective, bound and gap to standard error.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
