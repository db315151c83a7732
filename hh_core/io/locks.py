"""Inter-process locks. The operating system releases one when its process dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def hold_lock(path: Path, on_contention: Callable[[], object]) -> Iterator[None]:
    """Hold the exclusive lock of `path`, which is the hidden file ``.NAME.lock`` beside it.

    If another holder has it, `on_contention` is called once. It may raise, to refuse to wait.
    """
    path = path.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)
    with suppress(Timeout):
        lock.acquire(blocking=False)
    if not lock.is_locked:
        on_contention()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
