"""Terminal output. Users' names are printed as plain text, with control characters escaped."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import typer
lazy import pandas as pd
lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import track
lazy from rich.status import Status
lazy from rich.table import Column, Table
lazy from rich.text import Text

from hh_core.text import escape_control_characters
from sk_hh._text import format_number

PERCENT_COLUMNS = ("success rate", "weight", "not known", "relative gap")
PIPE_WIDTH = 10_000  # prevents wrapping in a file or a pipe


def print_line(text: str) -> None:
    typer.echo(escape_control_characters(text))


def print_table(table: pd.DataFrame) -> None:
    table = table.reset_index(allow_duplicates=True)
    print_rows(list(table.columns), list(table.itertuples(index=False)))


def print_rows(header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> None:
    columns = [
        Column(
            Text(escape_control_characters(name)),
            justify="right" if rows and isinstance(rows[0][index], float) else "left",
            overflow="fold",
        )
        for index, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, map(_format_cell, row, header)))
    Console(width=None if Console().is_terminal else PIPE_WIDTH).print(table)


def _format_cell(value: Any, column: object) -> str:
    if not isinstance(value, float):
        return escape_control_characters(value)
    if column == "gap closed" and not math.isnan(value):
        return f"{value:.2f}"
    is_percentage = column in PERCENT_COLUMNS and not math.isnan(value)
    return f"{value:.1%}" if is_percentage else format_number(value)


def print_json(document: Any) -> None:
    """Print strict JSON, in which infinity and NaN are null."""
    strict = json.loads(json.dumps(document), parse_constant=lambda _: None)
    typer.echo(json.dumps(strict, indent=2))


def track_progress(
    items: Iterable[Any], description: str, total: int | None = None
) -> Iterable[Any]:
    """Show a progress bar on standard error, if that is a terminal."""
    console = Console(stderr=True)
    disable = not console.is_terminal
    return track(items, description, total, console=console, transient=True, disable=disable)


def show_spinner(description: str) -> Status:
    """Return a context manager that shows a spinner on standard error."""
    return Console(stderr=True).status(description)
