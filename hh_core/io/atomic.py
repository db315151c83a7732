"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path`, with its permissions, when the block exits."""
    target = path.resolve()  # preserves a symbolic link
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            yield file
            _sync_file(file)
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        if error.filename not in (None, str(temporary_path)):
            raise  # concerns another file
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):  # already renamed, or never created
            temporary_path.unlink()


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Replace no file until all are written, so that a full disk leaves the previous set."""
    with ExitStack() as stack:
        for path, content in contents.items():
            file = stack.enter_context(open_atomic(path))
            file.write(content)
            _sync_file(file)


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
