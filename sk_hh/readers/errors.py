"""The readers' exception, and the advice that their messages share."""

from collections.abc import Collection, Iterable
from pathlib import Path

from sk_hh._text import format_names

IGNORE_ADVICE = "leave it out with --ignore (in Python, ignore=)"
SOLVED_ADVICE = (
    "say which of its values mean solved with --solved COLUMN=VALUE (in Python, solved=)"
)
CUTOFF_ADVICE = (
    "which needs the limit on a run: give --cutoff or, if the costs are a quality, "
    "--minimize or --maximize (in Python, cutoff=, minimize= or maximize=)"
)
TEXT_COLUMN_ADVICE = (
    "leave a column of text out with --ignore, or make it a feature with --category "
    "(in Python, ignore= and categories=)"
)


class TableError(ValueError):
    """A table that is invalid or ambiguous. The message names the file and the cause."""


def require_names(path: Path, names: Iterable[str], available: Collection[str]) -> None:
    """Raise unless every one of `names` is `available`."""
    known = set(available)
    if missing := [name for name in names if name not in known]:
        raise TableError(
            f"{path}: {format_names(missing)} not found among {format_names(available, 10)}"
        )
