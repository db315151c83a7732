"""Find instance files, and name them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any


def list_files(directory: Path) -> list[Path]:
    """List the files at any depth, sorted, without hidden ones. Links are followed once."""
    files, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, onerror=_raise, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def expand_path(
    path: Path, pattern: re.Pattern[str] | None = None, excluded_directory: Path | None = None
) -> list[Path]:
    """List the files under `path` whose names match `pattern`; `[path]` if there are none."""
    files = list_files(path) if path.is_dir() else []
    if excluded_directory and path.resolve() in (excluded := excluded_directory.resolve()).parents:
        files = [file for file in files if excluded not in file.resolve().parents]
    return [file for file in files if not pattern or pattern.search(file.name)] or [path]


def expand_sources(
    sources: Any, pattern: re.Pattern[str] | None = None, excluded_directory: Path | None = None
) -> Iterator[tuple[str | None, Any]]:
    """Yield each instance with its name, which is None unless `sources` is a mapping.

    `sources` is one source, several, or a mapping. Outside a mapping, paths are expanded.
    """
    if isinstance(sources, Mapping):
        if repeated := [name for name, count in Counter(map(str, sources)).items() if count > 1]:
            raise ValueError(f"two instances are named {repeated[0]!r}")
        yield from ((str(name), source) for name, source in sources.items())
        return
    is_collection = isinstance(sources, Iterable) and not isinstance(sources, str)
    for source in sources if is_collection else [sources]:
        if isinstance(source, str | os.PathLike):
            paths = expand_path(Path(source), pattern, excluded_directory)
            yield from ((None, path) for path in paths)
        else:
            yield None, source


def format_path(path: Path) -> str:
    """Return the path as text that can be stored, whatever bytes it holds."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")


def _raise(error: OSError) -> None:
    raise error
