"""Kernels run in any state of the cache, and a stale one is never loaded."""

import ast
import os
import subprocess
import sys

import pytest

from benchmarks.common import ROOT

PACKAGES = ("csp_backend", "hh_core", "pymoo_hh", "sk_hh")
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for package in PACKAGES
    for path in sorted((ROOT / package).rglob("*.py"))
}
KERNELS = """
from hh_core import compiling
from hh_core.compiling import kernel

@kernel
def inner(x):
    return x + 1

@kernel
def outer(x):
    return 2 * inner(x)

compiling.PACKAGES = (__name__,)
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
"""


def count_notices(directory, prelude="", **environment):
    """Run the kernels in a new process, and return the number of compilation notices."""
    if not (directory / "kernels.py").exists():
        (directory / "kernels.py").write_text(KERNELS)
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA")}
    run = subprocess.run(
        [sys.executable, "-B", "-c", f"import kernels\n{prelude}\nprint(kernels.outer(20))"],
        cwd=directory,
        env=inherited | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
    )
    assert run.stdout == "42\n", run.stderr
    return run.stderr.count("compiling")


@pytest.mark.parametrize(("files", "size"), [("*.nbi", 0), ("*.nbc", 100)])
def test_a_truncated_cache_is_rebuilt(tmp_path, files, size):
    assert count_notices(tmp_path) == 1
    for path in tmp_path.rglob(files):
        os.truncate(path, size)
    assert [count_notices(tmp_path), count_notices(tmp_path)] == [1, 0]


def test_kernels_run_on_a_full_disk(tmp_path):
    assert count_notices(tmp_path, FULL_DISK) == 1
    assert not list(tmp_path.rglob("*.nbc"))


def test_kernels_run_where_no_directory_is_writable(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file at the directory's path blocks even root
    assert count_notices(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == 1
    assert not list(tmp_path.rglob("*.nbi"))


def test_only_the_shared_decorator_caches():
    assert [name for name, text in SOURCES.items() if "cache=True" in text] == [
        "hh_core/compiling.py"
    ]


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, text in SOURCES.items()
        if "hh_core.compiling" in text
        and not name.startswith("csp_backend/backends/native/engine/")
    ],
)
def test_kernels_use_nothing_from_our_other_files(name):
    """numba's cache ignores changes in other files. The engine has its own digest."""
    statements = ast.parse(SOURCES[name]).body
    imported = {
        alias.asname or alias.name
        for node in statements
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith(PACKAGES)
        and not node.module.startswith(
            ("csp_backend.backends.native.engine", "csp_backend.orderings")
        )
        for alias in node.names
    }
    used = {
        part.id
        for node in statements
        if isinstance(node, ast.FunctionDef)
        and any("kernel" in ast.unparse(decorator) for decorator in node.decorator_list)
        for statement in node.body
        for part in ast.walk(statement)
        if isinstance(part, ast.Name)
    }
    assert not imported & used
