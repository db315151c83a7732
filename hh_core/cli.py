"""Process start-up, error reporting and exit codes shared by both commands."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

lazy import typer

from hh_core.text import format_error

EXIT_INTERRUPTED = 130  # 128 + SIGINT
#: Allocations between garbage collections. The default spends a tenth of import time collecting.
GC_THRESHOLD = 200_000


def create_app(description: str) -> typer.Typer:
    """Create a typer application with plain-text help."""
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run_app(module_name: str, program_name: str) -> None:
    """Import `module_name` and run its `app`, with no traceback on Ctrl-C."""
    gc.set_threshold(GC_THRESHOLD)
    try:
        import_module(module_name).app(prog_name=program_name)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    finally:
        gc.freeze()  # skips collecting numba's and scikit-learn's objects at exit


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, so that clean-up runs."""
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)


def print_error(error: BaseException) -> None:
    print(f"error: {format_error(error)}", file=sys.stderr, flush=True)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with code 1 and a message, not a traceback, on invalid input or an I/O failure."""
    try:
        yield
    except BrokenPipeError:  # redirect stdout, or flushing it at exit raises again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print_error(error)
        sys.exit(1)
