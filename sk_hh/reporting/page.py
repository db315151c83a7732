"""Assemble and render the page."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from hh_core.text import escape_control_characters
from sk_hh._text import format_number
from sk_hh.readers.scenario import Scenario
from sk_hh.reporting.comparisons import SIGNIFICANCE_LEVEL
from sk_hh.reporting.failures import group_failures
from sk_hh.reporting.runs import RunTable
from sk_hh.reporting.solvers import describe_solvers
from sk_hh.reporting.sources import StoredTuning, read_statuses
from sk_hh.reporting.tuning import describe_tuning

MAX_TEXT_LENGTH = 300  # of a name or a line of a message


def render_page(
    path: Path, scenario: Scenario | None, tuning: StoredTuning | None, baseline: str | None
) -> str:
    """Return the report on `path`, from which `scenario` and `tuning` were read."""
    environment, sections = _create_environment(), []
    if tuning and tuning.summary is not None:
        try:
            variables = describe_tuning(tuning.summary) | {"stored_run_count": tuning.run_count}
            sections.append(environment.get_template("tuning.html").render(variables))
        except (LookupError, TypeError, ValueError, AttributeError, jinja2.UndefinedError) as error:
            raise ValueError(
                f"{path}: the tuning summary is damaged or of another release ({error!r}); "
                "repeat the tuning's command to write it again"
            ) from None
    if scenario is not None:
        statuses, failures = read_statuses(path)
        variables = describe_solvers(RunTable.from_scenario(scenario, statuses), baseline)
        variables |= {"scenario": scenario, "failure_groups": group_failures(failures)}
        sections.append(environment.get_template("solvers.html").render(variables))
    return environment.get_template("page.html").render(
        title=path.resolve().name,
        sections=map(Markup, sections),
        has_unfinished_tuning=tuning and tuning.summary is None,
    )


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sk_hh.reporting"),
        autoescape=True,
        finalize=_format_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Callable[..., str]] = {
        "number": _format_number,
        "percent": _format_percent,
        "factor": _format_factor,
        "p_value": _format_p_value,
        "count_of": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    }
    environment.filters |= filters
    environment.globals["significance_level"] = SIGNIFICANCE_LEVEL
    return environment


def _format_text(value: Any) -> str:
    """Make control characters visible and shorten long text. Jinja then escapes the markup."""
    if isinstance(value, Markup):
        return value
    text, half = escape_control_characters(value), MAX_TEXT_LENGTH // 2
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:half]}…{text[-half:]}"


def _format_number(value: float) -> str:
    if math.isinf(value):
        return "∞"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else format_number(value)


def _format_percent(fraction: float) -> str:
    if math.isnan(fraction):
        return "-"
    return f"{fraction:.2%}" if fraction >= 1e-3 else f"{100 * fraction:.2g}%"


def _format_factor(factor: float) -> str:
    """Keep two significant digits of the distance from 1, since qualities differ little."""
    if not math.isfinite(factor):
        return _format_number(factor)
    digits = 1 - math.floor(math.log10(min(abs(factor - 1), factor) or 0.1))
    return f"{factor:,.{min(max(digits, 2 if factor < 10 else 1), 4)}f}\N{MULTIPLICATION SIGN}"


def _format_p_value(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.3g}" if p >= 0.01 else f"{p:.4f}"
