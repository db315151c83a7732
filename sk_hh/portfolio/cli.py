"""`sk-hh run`. It parses its own arguments, as importing typer would double its start-up time."""

import argparse
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hh_core.cli import exit_on_error, exit_on_sigterm
from hh_core.text import escape_control_characters, escape_lines
lazy from sk_hh.portfolio.adapters import RunOptions
lazy from sk_hh.portfolio.portfolio import Portfolio
lazy from sk_hh.selection.planning import Planner

#: When no solver succeeds. `timeout` uses the same code.
EXIT_UNSOLVED = 124
#: Of a solver's stdout, kept on disk until it has won.
MAX_SPOOLED_BYTES = 2**30
_DESCRIPTOR_PATH = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/\d+")


def app(arguments: Sequence[str] | None = None, prog_name: str = "sk-hh") -> None:
    """Run the command and exit. By default `arguments` are those after `run`."""
    options = _create_parser(prog_name).parse_args(sys.argv[2:] if arguments is None else arguments)
    with exit_on_sigterm(), exit_on_error():
        sys.exit(_solve_file(**vars(options)))


def _create_parser(program_name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"{program_name} run",
        description="Solve an instance with the solvers that a model chooses from your own. Prints "
        f"the winner's output and exits with its code, or with {EXIT_UNSOLVED} if none succeeds.",
        allow_abbrev=False,
    )
    parser.add_argument("portfolio", type=Path, help="the TOML file that lists your solvers")
    parser.add_argument("model", type=Path, help="what `train` or `tune` saved")
    parser.add_argument("file", type=Path, help="the instance, or - for standard input")
    parser.add_argument("-j", "--jobs", type=_parse_count, default=1, help="solvers to run at once")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the runs on stderr")
    return parser


def _parse_count(word: str) -> int:
    if not word.isdecimal() or not int(word):
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number above 0")
    return int(word)


def _solve_file(portfolio: Path, model: Path, file: Path, jobs: int, verbose: bool) -> int:
    with closing(Portfolio.from_toml(portfolio)) as solvers:
        # The supervisor starts while NumPy loads, and removes its directory on any exit.
        with solvers._borrow_executor(jobs) as executor:
            directory = executor.slots[0].get_supervisor("commands").directory
            instance = _copy_if_stream(file, directory / f"instance{''.join(file.suffixes)}")
        options = RunOptions(output_bytes=MAX_SPOOLED_BYTES, spools_output=True)
        outcome = solvers._follow_planner(Planner.load(model), instance, jobs, options)
    for name, status, seconds, message in outcome.tries if verbose or not outcome.solved else ():
        line = f"{escape_control_characters(name)}: {status}, {seconds:.3g} s"
        print(escape_lines(f"{line}: {message}") if message else line, file=sys.stderr)
    if not outcome.solved:
        print(f"error: no solver succeeded on {escape_control_characters(file)}", file=sys.stderr)
        return EXIT_UNSOLVED
    print(outcome.errors, end="", file=sys.stderr, flush=True)
    with outcome.answer as output:
        shutil.copyfileobj(output, sys.stdout.buffer)
    sys.stdout.buffer.flush()
    return outcome.exit_code or 0


def _copy_if_stream(file: Path, copy: Path) -> Path:
    """A pipe can be read only once, and a descriptor's path means another file in a solver."""
    is_stdin = str(file) == "-"
    if not (is_stdin or file.is_fifo() or _DESCRIPTOR_PATH.fullmatch(str(file))):
        return file
    with sys.stdin.buffer if is_stdin else file.open("rb") as stream, copy.open("wb") as target:
        shutil.copyfileobj(stream, target)
    return copy
