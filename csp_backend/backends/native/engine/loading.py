"""Compile the kernels, or load them from the cache, before a search is timed."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba import int64
from numba.extending import is_jitted

from csp_backend.backends.native.engine.branching.orderings import (
    choose_built_in,
    pop_python_choice,
)
from csp_backend.backends.native.engine.compiling import (
    INTERPRETED,
    engine_type,
    ordering_type,
    state_type,
)
from csp_backend.backends.native.engine.memory import State
from csp_backend.backends.native.engine.neighbourhoods import grow_along_graph, grow_by_propagation
from csp_backend.backends.native.engine.propagators import load_propagators
from csp_backend.backends.native.engine.search import (
    Engine,
    return_to_root,
    run_search,
    set_ordering,
)
from csp_backend.strategy import ORDERINGS, Ordering, Strategy


class NeighbourhoodKernels(NamedTuple):
    return_to_root: Callable[..., None]
    grow_along_graph: Callable[..., int]
    grow_by_propagation: Callable[..., int]


@cache
def load_search_kernels() -> tuple[Callable[[Engine, Any], None], Callable[[State], int]]:
    """Return `set_ordering` and `run_search`, with one signature that serves every ordering."""
    if INTERPRETED:
        return set_ordering, run_search
    kernels = set_ordering.compile((engine_type, ordering_type)), run_search.compile((state_type,))
    if run_search.stats.cache_misses:  # compile everything now, so that no later search waits
        load_propagators(Engine)
        load_neighbourhood_kernels()
    return kernels


@cache
def load_neighbourhood_kernels() -> NeighbourhoodKernels:
    if INTERPRETED:
        return NeighbourhoodKernels(return_to_root, grow_along_graph, grow_by_propagation)
    signature = engine_type, int64[::1], int64[::1], int64
    return NeighbourhoodKernels(
        return_to_root.compile((engine_type,)),
        grow_along_graph.compile(signature),
        grow_by_propagation.compile(signature),
    )


def get_ordering(strategy: Strategy) -> Ordering:
    ordering = strategy.ordering
    if isinstance(ordering, str):
        return Ordering(ordering, choose_built_in, (ORDERINGS.index(ordering),))
    return ordering if isinstance(ordering, Ordering) else Ordering(str(strategy), ordering)


def compile_ordering(ordering: Ordering) -> Any:
    """Return the function that the search calls: the ordering's own, if it is a numba function."""
    function: Any = ordering.function if is_jitted(ordering.function) else pop_python_choice
    if is_jitted(function) and (state_type,) not in function.signatures:
        function.compile(ordering_type.signature)
    return function
