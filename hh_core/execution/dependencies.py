"""The user's files that a run was observed to load, and whether they have changed since."""

import os
import re
import stat
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
lazy import ast
lazy import hashlib
lazy import shutil

#: A digest for each file, by its path.
type FileDigests = dict[str, str]

#: In place of a digest: there is no such file.
ABSENT = ""
#: Prefix, in place of a digest: the file changed during the run.
MODIFIED = "modified"
CREATED = f"{MODIFIED}: created"
#: File timestamps come from a clock that lags by up to one scheduler tick.
TIMESTAMP_RESOLUTION_NS = 10_000_000

_PROJECT_DIRECTORY = Path(__file__).parents[2]
_LIBRARY_DIRECTORIES = tuple(
    f"{directory}{os.sep}"
    for directory in (
        *("/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib", "/usr/share"),
        sysconfig.get_path("stdlib"),
        *(_PROJECT_DIRECTORY / name for name in ("csp_backend", "hh_core", "pymoo_hh", "sk_hh")),
    )
)
_LIBRARY_PATH = re.compile(
    r"[/\\]((site|dist)-packages|__pycache__|\.cache|lib[/\\]python[\d.]+)[/\\]"
)
_BYTECODE_PATH = re.compile(r"__pycache__[/\\]([^/\\.]+)\.[^/\\]*pyc$")
_FILE_EVENTS = {"open", "subprocess.Popen", "os.system"}
_MODULE_GLOBS = "*.py", "*/*.py"
_opened_files: ContextVar[dict[str, bool] | None] = ContextVar("opened_files")
# By the id of a module's spec, which a reload replaces. The reference keeps the id unique.
_loaded_modules: dict[int, tuple[object, FileDigests]] = {}


def is_user_file(path: str) -> bool:
    return not (path.startswith(_LIBRARY_DIRECTORIES) or _LIBRARY_PATH.search(path))


def get_signature(path: str | Path) -> tuple[int, ...] | None:
    """Return metadata that any write to a regular file changes; None if there is no such file."""
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116 (called for each run)
        if stat.S_ISREG(status.st_mode):
            return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
    return None


def digest_content(path: str | Path) -> str:
    """Return the SHA-256 digest of the file's bytes, from a cache while it is unchanged."""
    signature = get_signature(path)
    # Within the timestamps' resolution, a second write could leave the signature as it is.
    if signature is None or signature[0] + TIMESTAMP_RESOLUTION_NS > time.time_ns():
        return _digest_bytes.__wrapped__(path, signature)
    return _digest_bytes(path, signature)


def digest_dependency(path: str, start_ns: float = float("inf")) -> str:
    """Digest a file, or return `MODIFIED` if it has changed since the time `start_ns`."""
    if (signature := get_signature(path)) is None:
        return ABSENT
    if signature[0] + TIMESTAMP_RESOLUTION_NS > start_ns:
        return MODIFIED
    try:
        digest = digest_content(path)
        return _digest_syntax(path, digest) if path.endswith(".py") else digest
    except OSError:
        return ABSENT


@lru_cache(maxsize=2**16)
def _digest_bytes(path: str | Path, signature: object) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=2**12)
def _digest_syntax(path: str, content_digest: str) -> str:
    """Digest a Python file's syntax tree, which ignores comments and layout."""
    try:
        tree = ast.dump(ast.parse(Path(path).read_bytes()))
    except SyntaxError, ValueError, RecursionError:
        return content_digest
    return hashlib.sha256(tree.encode(errors="replace")).hexdigest()


def digest_loaded_modules() -> FileDigests:
    """Digest the user's modules in this process, each as it was when first seen here.

    The main script is left out: a fingerprint covers the parts of it that a run can reach.
    """
    digests: FileDigests = {}
    for name, module in sys.modules.copy().items():
        with suppress(AttributeError):  # `object` does not trigger a lazy module's import
            namespace = object.__getattribute__(module, "__dict__")
            spec, path = namespace.get("__spec__"), namespace.get("__file__")
            if spec and name not in ("__main__", "__mp_main__"):
                if id(spec) not in _loaded_modules:
                    is_own = isinstance(path, str) and is_user_file(path)
                    loaded = {path: digest_dependency(path)} if is_own else {}
                    _loaded_modules[id(spec)] = spec, loaded
                digests |= _loaded_modules[id(spec)][1]
    return digests


@contextmanager
def watch_files(paths: Iterable[str]) -> Iterator[FileDigests]:
    """Yield a dict that gets the state of each file during the block when the block exits."""
    signatures = {path: get_signature(path) for path in paths}
    states: FileDigests = {}
    yield states
    for path, signature in signatures.items():
        if get_signature(path) == signature:
            states[path] = digest_dependency(path)
        else:
            states[path] = f"{MODIFIED}: {signature[:3]}" if signature else CREATED


class FileRecorder:
    """Observes the modules and the other files that calls in this process read."""

    def __init__(self) -> None:
        _install_audit_hook()
        self._modules: FileDigests = {}
        self._module_count = 0
        # Later calls may use these from a cache or a module's variable, without opening them.
        self._first_reads: dict[str, FileDigests] = {}  # by function name
        self._import_reads: FileDigests = {}

    @contextmanager
    def record(
        self,
        ignored_directory: Path | None = None,
        *,
        instance_path: str | None = None,
        function_name: str = "",
        start_ns: int | None = None,
    ) -> Iterator[FileDigests]:
        """Yield a dict that is filled when the block exits.

        `instance_path` is omitted, since the instance has its own digest. A file that was written
        after `start_ns`, by default the start of the block, is `MODIFIED`.
        """
        digests: FileDigests = {}
        opened: dict[str, bool] = {}
        start_ns, previous_modules = start_ns or time.time_ns(), self._modules
        try:
            with _opened_files.set(opened):
                yield digests
        finally:
            if self._module_count != len(sys.modules):
                self._modules, self._module_count = digest_loaded_modules(), len(sys.modules)
            paths = [path for path, is_written in opened.items() if not is_written]
            if instance_path and (signature := get_signature(instance_path)):
                paths = [path for path in paths if get_signature(path) != signature]
            reads = digest_files_read(paths, start_ns, ignored_directory)
            if self._modules != previous_modules:
                self._import_reads |= reads
            first_reads = self._first_reads.setdefault(function_name, reads)
            digests |= self._import_reads | first_reads | reads | self._modules


def to_path_string(source: object) -> str | None:
    """Return an instance's source as a string if it can be a path."""
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else None


def digest_files_read(
    paths: Iterable[str], start_ns: int, ignored_directory: Path | None = None
) -> FileDigests:
    """Digest the user's files among `paths`, which a run that began at `start_ns` has read."""
    return {
        path: digest
        for path in paths
        if is_user_file(path)
        and not (ignored_directory and Path(path).is_relative_to(ignored_directory))
        and (digest := digest_dependency(path, start_ns))
    }


@cache
def _install_audit_hook() -> None:
    def record_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _FILE_EVENTS or (opened := _opened_files.get(None)) is None:
            return
        if event != "open":
            with _opened_files.set(None):
                opened |= dict.fromkeys(_list_named_files(event, arguments), False) | opened
        elif not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
            opened[path] = opened.get(path) or bool(arguments[2] & (os.O_WRONLY | os.O_CREAT))

    sys.addaudithook(record_event)


def _list_named_files(event: str, arguments: tuple[Any, ...]) -> list[str]:
    """List the program and the existing files that a child process's command line names."""
    command, directory = (arguments[0], None) if event == "os.system" else arguments[1:3]
    words = [os.fsdecode(word) for word in (command if isinstance(command, list) else [command])]
    words += [part for word in words for part in re.split(r"[\s=]+", word)]
    base = Path(os.fsdecode(directory or "")).absolute()
    paths = {os.path.normpath(base / word) for word in words if "\0" not in word}
    files = [*filter(get_signature, paths), *filter(None, [shutil.which(words[0])])]
    return [os.path.abspath(path) for path in files + list_sibling_modules(files)]  # noqa: PTH100


def list_sibling_modules(files: list[str]) -> list[str]:
    """List the modules beside the Python scripts in `files`, whose imports were not observed."""
    directories = {Path(path).parent for path in files if path.endswith(".py")}
    paths = (path for parent in directories for glob in _MODULE_GLOBS for path in parent.glob(glob))
    main_path = getattr(sys.modules["__main__"], "__file__", None)
    return [str(path) for path in paths if str(path) != main_path]


class SearchPath:
    """Names files relative to directories, so that a project can be moved or copied."""

    def __init__(self, directories: Sequence[str | Path], loaded: Mapping[str, str] = {}) -> None:
        """`loaded` has the digests of the modules in memory, if runs are made in this process."""
        self._directories = [Path(directory).absolute() for directory in directories]
        self._loaded = loaded
        self._names: dict[str, str] = {}

    def to_name(self, path: str) -> str:
        if path not in self._names:
            file = Path(path)
            candidates = [
                file.relative_to(directory).as_posix()
                for directory in self._directories
                if file.is_relative_to(directory)
            ]
            unambiguous = [name for name in candidates if self.to_path(name) == path]
            self._names[path] = min(unambiguous, key=len, default=path)
        return self._names[path]

    def to_path(self, name: str) -> str:
        paths = [directory / name for directory in self._directories]
        return str(next(filter(get_signature, paths), paths[0]))

    def digest_current(self, name: str) -> str:
        """Digest the version of a file that a run would use now."""
        path = self.to_path(name)
        return self._loaded.get(path) or digest_dependency(path)


def create_module_search_path(*, in_process: bool) -> SearchPath:
    """Return the search path for the files of a function that runs here, or in a new worker."""
    return SearchPath([*sys.path, Path.cwd()], digest_loaded_modules() if in_process else {})


@contextmanager
def observe_python(environment: dict[str, str], directory: Path) -> Iterator[FileDigests]:
    """Make Python interpreters that start with `environment` log their files in `directory`.

    The yielded dict is filled when the block exits.
    """
    log_path = directory / "opened-files"
    search_path = [str(Path(__file__).with_name("startup")), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    environment["HYPERHEURISTICS_FILE_LOG"] = str(log_path)
    log_path.unlink(missing_ok=True)
    digests: FileDigests = {}
    start_ns = time.time_ns()
    yield digests
    entries = os.fsdecode(log_path.read_bytes()).split("\0") if log_path.exists() else []
    written = {entry[1:] for entry in entries if entry.startswith("w")}
    paths = {_BYTECODE_PATH.sub(r"\1.py", entry[1:]) for entry in entries if entry}
    digests |= digest_files_read(paths - written, start_ns, directory)
