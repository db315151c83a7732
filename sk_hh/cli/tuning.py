"""`sk-hh tune`."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Option
lazy import pandas as pd
lazy from joblib import cpu_count

from csp_backend.cli.labelling import Scheduler, handle_interruption
from hh_core.cli import EXIT_INTERRUPTED
from hh_core.text import escape_control_characters
from sk_hh.cli.portfolio import InstancePaths, PortfolioFile, RunJobs
from sk_hh.cli.printing import print_table
lazy from hh_core.io.atomic import replace_files
lazy from sk_hh.portfolio.configuration import format_settings, read_settings
lazy from sk_hh.saving import save
lazy from sk_hh.tuning.tuner import Tuner
lazy from sk_hh.tuning.validation import Validation

PORTFOLIO_FILE, MODEL_FILE = "portfolio.toml", "model.npz"
_SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(min|[smhd]|$) *")


def parse_duration(text: str) -> float:
    """Convert a duration such as 90, 30m or 1h30m to seconds."""
    text = text.strip().lower()
    parts = _DURATION_PART.findall(text)
    seconds = sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in parts)
    if _DURATION_PART.sub("", text) or not seconds or (len(parts) > 1 and not parts[-1][1]):
        raise typer.BadParameter(f"{text!r} is not a duration such as 90s, 30m, 2h or 1d")
    return seconds


def tune_solver(
    portfolio: PortfolioFile,
    paths: InstancePaths,
    budget: Annotated[
        float,
        Option(parser=parse_duration, metavar="TIME", help="The sum of all runs' times, as 2h."),
    ],
    out: Annotated[Path, Option("--out", "-o", file_okay=False, help="The run directory.")],
    solver: Annotated[
        str | None, Option(metavar="NAME", help="The solver, if several have parameters.")
    ] = None,
    portfolio_size: Annotated[
        int, Option(min=1, metavar="N", help="The number of complementary configurations.")
    ] = 1,
    jobs: RunJobs = None,
    scheduler: Scheduler = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the search.")] = 0,
) -> None:
    """Tune a solver's parameters, into a TOML file and a model for `label` and `run`.

    Each run is stored as it ends. The same command resumes, also with a larger budget.
    """
    with handle_interruption(jobs, scheduler):
        if (out / PORTFOLIO_FILE).resolve() == portfolio.resolve():
            raise ValueError(f"{portfolio} would be replaced: choose another directory for --out")
        options = {"budget": budget, "portfolio_size": portfolio_size, "random_state": seed}
        tuner = Tuner.from_toml(portfolio, solver, **options)
        n_jobs = jobs or cpu_count(only_physical_cores=True)
        tuner.fit(paths, out, n_jobs=n_jobs, scheduler=scheduler, progress=True)
        settings = read_settings(portfolio)[0]
        del settings["solvers"][tuner.name]
        settings["solvers"] |= tuner.portfolio_.solvers
        save(tuner.portfolio_.selector_, out / MODEL_FILE)
        replace_files({out / PORTFOLIO_FILE: format_settings(settings, out).encode()})
    _print_results(tuner)
    files = escape_control_characters(f"{out / PORTFOLIO_FILE} {out / MODEL_FILE}")
    typer.echo(f"Use it with: sk-hh run {files} FILE")
    raise typer.Exit(EXIT_INTERRUPTED if tuner.interrupted_ else 0)


def _print_results(tuner: Tuner) -> None:
    counts = tuner.runs_["status"].value_counts()
    typer.echo(f"{counts.sum()} runs: {', '.join(f'{n} {name}' for name, n in counts.items())}")
    if tuner.interrupted_:
        typer.echo("Stopped. This is the best so far, and the same command resumes.")
    if tuner.validation_.instance_count:
        typer.echo(f"The search's winner: {_format_validation(tuner.validation_)}")
    if tuner.importances_.empty:
        typer.echo("No configuration was shown to be better, so the answer is the defaults.")
    else:
        values = {name: str(tuner.best_params_[name]) for name in tuner.importances_.index}
        table = pd.DataFrame({"value": values, "estimated speedup": tuner.importances_})
        print_table(table.loc[list(values)].rename_axis("parameter"))
    if tuner.portfolio_validation_:
        verb = "kept" if len(tuner.configurations_) > 1 else "not kept"
        typer.echo(f"The portfolio, {verb}: {_format_validation(tuner.portfolio_validation_)}")


def _format_validation(validation: Validation) -> str:
    low, high = validation.confidence_interval
    return (
        f"speedup {validation.speedup:.3g} (90% interval {low:.3g} to {high:.3g}) over the "
        f"defaults, on {validation.instance_count} held-out instances"
    ) + f", with {validation.wrong_count} wrong answers" * bool(validation.wrong_count)
