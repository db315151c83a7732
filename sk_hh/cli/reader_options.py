"""The options with which `evaluate`, `train` and `report` read their data."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sk_hh
from sk_hh._text import format_names
lazy from sk_hh.readers.scenario import check_any_finished

TABLE_OPTIONS = (
    *("costs", "maximize", "minimize", "feature_costs", "heuristics", "categories", "ignore"),
    *("measure", "solved", "sheets", "decimal"),
)


def check_positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"{value:g} is not a positive number")
    return value


Costs = Annotated[
    Path | None,
    Argument(exists=True, dir_okay=False, help="A table of costs, if DATA holds only features."),
]
Cutoff = Annotated[
    float | None,
    Option(callback=check_positive, help="The limit on a run, if costs are runtimes."),
]
Maximize = Annotated[bool, Option("--maximize", help="Costs are a quality: more is better.")]
Minimize = Annotated[
    bool, Option("--minimize", help="Costs are a quality, not runtimes: less is better.")
]
FeatureCosts = Annotated[
    Path | None, Option(dir_okay=False, help="A table of what the features took to compute.")
]
Solved = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="A value that means solved, in a long table. Repeatable."),
]
Sheets = Annotated[
    list[str] | None,
    Option("--sheet", metavar="NAME", help="The sheet to read, once for each workbook given."),
]
Heuristics = Annotated[
    list[str] | None,
    Option("--heuristic", metavar="NAME", help="A heuristic to read from the tables. Repeatable."),
]
Categories = Annotated[
    list[str] | None,
    Option("--category", metavar="COLUMN", help="A feature that is text. Repeatable."),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column to leave out. Repeatable.")
]
Measure = Annotated[
    str | None, Option(metavar="COLUMN", help="The column to read from a long table of costs.")
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="'.' or ',', where a table is ambiguous.")
]
Steps = Annotated[
    list[str] | None,
    Option(
        "--step", metavar="NAME", help="Use only this ASlib feature step, or 'default'. Repeatable."
    ),
]


def load_scenario(options: dict[str, Any]) -> sk_hh.Scenario:
    """Read the scenario, given a command's parameters by name."""
    path, cutoff, steps = Path(options["data"]), options["cutoff"], options["steps"]
    table_options = {name: options[name] for name in TABLE_OPTIONS if options[name]}
    if not path.is_dir():
        if steps:
            raise ValueError("--step is for ASlib scenarios")
        table_options["solved"] = parse_solved(table_options.get("solved", ()))
        scenario = sk_hh.read_tables(path, cutoff=cutoff, **table_options)
    elif table_options:
        raise ValueError(
            f"{path} is a directory, and only tables take {format_names(table_options)}"
        )
    else:
        scenario = sk_hh.read_scenario(path, steps=steps or None)
        if cutoff is not None and scenario.cutoff is None:
            raise ValueError(f"{path} measures {scenario.unit}, not runtime: it takes no --cutoff")
        scenario = replace(scenario, cutoff=cutoff or scenario.cutoff)
        if scenario.cutoff is not None:
            check_any_finished(scenario.costs, scenario.cutoff, path)
    return scenario


def parse_solved(pairs: list[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for column, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise ValueError(f"--solved takes COLUMN=VALUE, such as exit_code=0, not {column!r}")
        values.setdefault(column, []).append(value)
    return values
