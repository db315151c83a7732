"""`sk-hh report`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sk_hh
from hh_core.cli import exit_on_error
from hh_core.io.atomic import open_atomic
from sk_hh._text import format_names
from sk_hh.cli import reader_options
from sk_hh.cli.printing import print_line
lazy from sk_hh.reporting.cost_tables import supply_features
lazy from sk_hh.reporting.page import render_page
lazy from sk_hh.reporting.sources import read_tuning


def write_report(
    context: typer.Context,
    data: Annotated[
        Path,
        Argument(
            exists=True,
            help="A tuning or run directory, an ASlib scenario, or a table: CSV, Excel or Parquet.",
        ),
    ],
    costs: reader_options.Costs = None,
    out: Annotated[
        Path, Option("--out", "-o", dir_okay=False, help="The HTML file to write.")
    ] = Path("report.html"),
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="The solver to compare with, instead of the best.")
    ] = None,
    cutoff: reader_options.Cutoff = None,
    maximize: reader_options.Maximize = False,
    minimize: reader_options.Minimize = False,
    feature_costs: reader_options.FeatureCosts = None,
    heuristics: reader_options.Heuristics = None,
    categories: reader_options.Categories = None,
    ignore: reader_options.Ignore = None,
    measure: reader_options.Measure = None,
    solved: reader_options.Solved = None,
    sheets: reader_options.Sheets = None,
    decimal: reader_options.Decimal = None,
    steps: reader_options.Steps = None,
) -> None:
    """Write one self-contained HTML page on a tuning, or on the runs of several solvers.

    A table of costs needs no features.
    """
    with exit_on_error():
        _check_output(out)
        tuning, scenario = read_tuning(data), None
        if tuning is None or tuning.has_labelling:
            scenario = _load_runs(context.params)
        elif tuning.summary is None:
            raise ValueError(
                f"{data}: the tuning has not finished, so it has no summary to report: it was "
                f"killed, it failed, or it is still running. Its {tuning.run_count} runs are "
                "stored; repeat its command to resume it"
            )
        elif given := [k for k, v in context.params.items() if v and k not in ("data", "out")]:
            raise ValueError(f"{data} holds a tuning, which does not take {format_names(given)}")
        page = render_page(costs or data, scenario, tuning, baseline)
        with open_atomic(out) as file:
            file.write(page.encode())
        if scenario is not None:
            print_line(f"Solvers: {format_names(scenario.costs.columns, 10)}.")
        print_line(f"Wrote {out}.")


def _check_output(out: Path) -> None:
    """Refuse to replace a file that is not an HTML page, such as the input."""
    if not out.parent.is_dir():
        raise ValueError(f"--out: the directory {out.parent} does not exist")
    if out.exists() and not out.is_file():
        raise ValueError(f"--out: {out} is not a regular file")
    if out.exists():
        with out.open("rb") as file:
            start = file.read(14).lower()
        if start not in (b"", b"<!doctype html") and out.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"{out} exists and is not an HTML page; choose another --out")


def _load_runs(options: dict[str, Any]) -> sk_hh.Scenario:
    path, cutoff = Path(options["data"]), options["cutoff"]
    if path.is_dir() and cutoff:
        recorded = reader_options.load_scenario(options | {"cutoff": None}).cutoff
        if recorded is not None and cutoff > recorded:
            raise ValueError(
                f"--cutoff {cutoff:g} exceeds {recorded:g}, the limit on the runs of {path}"
            )
    if path.is_dir() or options["costs"]:
        return reader_options.load_scenario(options)
    lists = {name: options[name] or [] for name in ("sheets", "ignore", "heuristics", "categories")}
    solved = reader_options.parse_solved(options["solved"] or [])
    paths = [path, *([Path(options["feature_costs"])] if options["feature_costs"] else [])]
    with supply_features(paths, options["measure"], solved, **lists) as (features, costs):
        return reader_options.load_scenario(options | {"data": features, "costs": costs})
