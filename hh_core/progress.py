"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

lazy from rich.console import Console
lazy from rich.progress import Progress


@contextmanager
def show_progress(title: str, total: float, *, is_enabled: bool) -> Iterator[Callable[..., None]]:
    """Yield a function that takes the keywords `completed` and `description`."""
    if not (is_enabled and total):
        yield lambda **_: None
        return
    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield partial(bar.update, task)
        bar.update(task, completed=total)
