"""Decorators that compile numba kernels and cache them where possible.

numba invalidates a cached kernel only when the kernel's own file changes. So a kernel must receive
functions and constants of our other files as arguments. The solver's engine is exempt, because its
type's name contains a digest of its source.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

PACKAGES = ("csp_backend.", "hh_core.", "pymoo_hh.", "sk_hh.")
CACHE_FAILURES = (OSError, EOFError, pickle.UnpicklingError)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on the first call. If the cache is unusable, the kernel is compiled again."""
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        dispatcher: Any = njit(cache=True, **options)(function)
    except RuntimeError:  # no cache directory is writable
        return njit(**options)(function)
    if dispatcher is not function:  # they are identical under NUMBA_DISABLE_JIT
        dispatcher.compile = partial(_compile_with_cache_recovery, dispatcher, dispatcher.compile)
    return dispatcher


def kernel_with(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a `kernel` decorator with additional numba options."""
    return partial(kernel, **options)


# Without "nnan" and "ninf", since kernels use infinity as an initial value.
fast_math_kernel = kernel_with(fastmath={"reassoc", "contract", "nsz"})


def _compile_with_cache_recovery(
    dispatcher: Any, compile_: Callable[[Any], Any], signature: Any
) -> Any:
    """Wrap a dispatcher's `compile`, which is where numba reads and writes its cache.

    numba lets cache errors propagate and has no public hook for them. Without this wrapper a full
    disk fails the first call of every kernel, and a truncated cache file fails it in every process
    until the file is deleted. A wrapper around the call would miss kernels that call each other.
    """
    # Loading may fail, and then saving. After a failed save, the last attempt finds it in memory.
    for _ in range(2):
        try:
            return compile_(signature)
        except CACHE_FAILURES:
            for index_file in Path(dispatcher.stats.cache_path).glob(
                f"*.{dispatcher.__name__}-*.nbi"
            ):
                with suppress(OSError):
                    index_file.unlink()
    return compile_(signature)


@cache
def _print_notice_once() -> None:
    print("hyperheuristics: compiling; later runs load it from a cache.", file=sys.stderr)


class _CompilationListener(event.Listener):
    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""  # None if made by exec
        if module.startswith(PACKAGES):
            _print_notice_once()

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())
