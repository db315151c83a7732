"""Read an instance, run a search and print its outcome, for both `solve` commands."""

import json
import signal
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from html import escape
from pathlib import Path
from time import perf_counter
from typing import NoReturn

import typer

import csp_backend
from csp_backend.strategy import Strategy
from hh_core.cli import EXIT_INTERRUPTED, exit_on_error
from hh_core.text import escape_control_characters
lazy from csp_backend.solving.dispatch import get_backend

_STATUS_LINES = {"sat": "SATISFIABLE", "unsat": "UNSATISFIABLE", "optimal": "OPTIMUM FOUND"}


def read_instance(
    file: Path, colors: int | None = None, time_limit: float | None = None
) -> csp_backend.CSP:
    """Read `file`, or standard input if it is "-"."""
    source = sys.stdin.buffer if str(file) == "-" else file
    return csp_backend.read(source, colors=colors, time_limit=time_limit)


def check_input_is_piped(file: Path) -> None:
    if str(file) == "-" and sys.stdin.isatty():
        raise typer.BadParameter("give a file, or pipe one to standard input", param_hint="FILE")


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Within this context, SIGTERM raises KeyboardInterrupt."""
    previous_handler = signal.signal(signal.SIGTERM, _raise_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def _hide_optional_numba_imports() -> Iterator[None]:
    """Make the modules that numba imports if it can, and that no search needs, look absent.

    numba has no setting for this, and importing them adds 40% to the time of a small `solve`.
    """
    absent = [name for name in ("scipy", "cffi", "coverage", "yaml") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def run_search(
    search: Callable[..., csp_backend.Result | int],
    file: Path,
    *,
    strategy: Strategy,
    colors: int | None,
    time_limit: float | None,
    as_json: bool,
    is_counting: bool = False,
) -> NoReturn:
    """Call `search(csp, time_limit=, on_objective=)`, print its outcome and exit.

    `search` returns a `Result`, or the number of solutions if `is_counting`. The kernels of
    `strategy` are loaded first, outside `time_limit`. Ctrl-C and SIGTERM print the best solution
    so far, or the status "unknown".
    """
    check_input_is_piped(file)
    printed_objectives: set[int | None] = {None}

    def print_objective(objective: int | None) -> None:
        if not as_json and objective not in printed_objectives:
            typer.echo(f"o {objective}")
            printed_objectives.add(objective)

    outcome, is_interrupted, start_time = None, False, perf_counter()
    with exit_on_error(), interrupt_on_sigterm():
        try:
            with _hide_optional_numba_imports():
                csp = read_instance(file, colors, time_limit)
                remaining_time = time_limit and max(time_limit - (perf_counter() - start_time), 0)
                get_backend(strategy).load_code(csp, strategy)
            outcome = search(csp, time_limit=remaining_time, on_objective=print_objective)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the output must not be truncated
        except KeyboardInterrupt:
            is_interrupted = True
        except TimeoutError as error:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            typer.echo(f"c {escape_control_characters(error)}", err=as_json)
        except csp_backend.UnsupportedError:
            if not as_json:
                _print_status("unsupported")
            raise
        if is_counting or isinstance(outcome, int):
            _print_count(outcome, as_json)
        else:
            status, seconds = csp_backend.Status.UNKNOWN, perf_counter() - start_time
            result = outcome or csp_backend.Result(
                status, None, 0, 0, seconds, (), interrupted=is_interrupted
            )
            # An interrupt can come between a solution and its line.
            print_objective(result.objective)
            _print_result(result, as_json)
            is_interrupted = result.interrupted
    raise typer.Exit(EXIT_INTERRUPTED if is_interrupted else 0)


def _raise_interrupt(*_: object) -> NoReturn:
    # `timeout` signals both the process and its group. The repeat must not interrupt the output.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _print_count(solution_count: object, as_json: bool) -> None:
    """`solution_count` is None if the search did not finish."""
    status = "unknown" if solution_count is None else "sat" if solution_count else "unsat"
    if as_json:
        typer.echo(json.dumps({"status": status, "count": solution_count}))
        return
    _print_status(status)
    if solution_count is not None:
        typer.echo(f"d FOUND SOLUTIONS {solution_count}")


def _print_result(result: csp_backend.Result, as_json: bool) -> None:
    """Print `result` as JSON, or in the XCSP competition's output format."""
    if as_json:
        gaps = {"gap": result.gap, "relative_gap": result.relative_gap}
        learned = result.learned and asdict(result.learned)
        typer.echo(json.dumps({**vars(result), "learned": learned, **gaps}))
        return
    if result.strategies:
        typer.echo(f"c strategy {', '.join(result.strategies)}")
    typer.echo(f"c {result.nodes} nodes, {result.work} work, {result.seconds:.3f} seconds")
    if result.bound is not None:
        gaps_text = "" if result.gap is None else f", gap {result.gap} ({result.relative_gap:.2%})"
        typer.echo(f"c bound {result.bound}{gaps_text}")
    _print_status(result.status)
    if result.solution is not None:
        names, values = _format_list(result.solution), _format_list(result.solution.values())
        body = f"<list> {names} </list> <values> {values} </values>"
        solution_type = "optimum" if result.status == "optimal" else "solution"
        cost = "" if result.objective is None else f' cost="{result.objective}"'
        typer.echo(f'v <instantiation type="{solution_type}"{cost}> {body} </instantiation>')


def _print_status(status: str) -> None:
    typer.echo(f"s {_STATUS_LINES.get(status, status.upper())}")


def _format_list(items: Iterable[Hashable]) -> str:
    """Return `items` as one line of XML text, with no character that a terminal would interpret."""
    return escape(escape_control_characters(" ".join(map(str, items))), quote=False)
