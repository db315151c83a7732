"""One module per propagator. Module NAME has the kernel ``propagate_NAME(engine, propagator)``.

A kernel prunes domains and returns False on failure. It runs again whenever a variable in its
scope changes, and must be exact once all are fixed. It reads its data through the accessors below,
and its module documents the layout of its parameters. Modules named ``_*`` hold shared functions.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba import int64

from csp_backend.backends.native.engine.compiling import (
    INTERPRETED,
    engine_type,
    inlined,
    jit,
    propagator_type,
    slice_from,
)
from csp_backend.backends.native.engine.cycles import CycleFields
from csp_backend.backends.native.engine.domains import write_cell
from csp_backend.backends.native.engine.memory import FUNCTION_SLOTS
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy
from hh_core.compiling import kernel

_MODULES = [module.name for module in pkgutil.iter_modules(__path__)]
#: Kind 0 is `engine.all_different`, which runs when a variable is fixed and has no kernel.
KINDS = ("all_different", *sorted(name for name in _MODULES if not name.startswith("_")))
ALL_DIFFERENT, PREDICATE, LINEAR, LONG_SUM = map(
    KINDS.index, ("all_different", "predicate", "linear", "long_sum")
)
_FUNCTIONS: Any = np.zeros(FUNCTION_SLOTS * len(KINDS), object if INTERPRETED else np.int64)
_loaded: set[int] = set()


class PropagatorFields(CycleFields):
    propagator_functions: Any  # by kind; called by address, so each is compiled separately
    propagator_kinds: Integers
    propagator_factors: Integers
    scope_starts: Integers
    scopes: Integers
    parameter_starts: Integers
    parameters: Integers
    persistent_memory: Integers  # state that is not restored on backtracking

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.persistent_memory, self.propagator_functions = (
            self.persistent_memory.copy(),
            _FUNCTIONS,
        )
        load_propagators(type(self), np.bincount(self.propagator_kinds).nonzero()[0].tolist())


@kernel
def _register_function(
    engine: PropagatorFields, kind: int, run: Callable[[PropagatorFields, int], bool]
) -> None:
    engine.propagator_functions[kind] = run


def load_propagators(
    engine: type[PropagatorFields], kinds: Iterable[int] = range(len(KINDS))
) -> None:
    """Compile the kernels of `kinds`, or load them from the cache."""
    for kind in kinds:
        if kind != ALL_DIFFERENT and kind not in _loaded:
            run = getattr(
                importlib.import_module(f"{__name__}.{KINDS[kind]}"), f"propagate_{KINDS[kind]}"
            )
            register = _register_function
            if not INTERPRETED:
                run.compile(propagator_type.signature)
                register = _register_function.compile((engine_type, int64, propagator_type))
            register(engine(propagator_functions=_FUNCTIONS), kind, run)
            _loaded.add(kind)


@inlined
def get_scope(engine: PropagatorFields, propagator: int) -> Integers:
    """Return the propagator's variables. Only the first `get_arity` entries are its own."""
    return slice_from(engine.scopes, engine.scope_starts[propagator])


@inlined
def get_arity(engine: PropagatorFields, propagator: int) -> int:
    return engine.scope_starts[propagator + 1] - engine.scope_starts[propagator]


@inlined
def get_parameters(engine: PropagatorFields, propagator: int) -> Integers:
    """Return the parameters that the propagator was posted with."""
    return slice_from(engine.parameters, engine.parameter_starts[propagator])


@inlined
def get_constants(engine: PropagatorFields, handle: int) -> Integers:
    """Return a read-only array, such as a table, whose handle is one of the parameters."""
    return slice_from(engine.parameters, handle)


@inlined
def get_persistent_array(engine: PropagatorFields, handle: int) -> Integers:
    """Return an array that lasts between runs and is not restored on backtracking."""
    return slice_from(engine.persistent_memory, handle)


@inlined
def get_scratch_array(engine: PropagatorFields, index: int, length: int) -> Integers:
    """Return array number `index` of the temporary memory, divided into arrays of `length`."""
    return slice_from(engine.scratch, index * length)


@inlined
def unpack_two(array: Integers, start: int) -> tuple[int, int]:
    """Return ``array[start : start + 2]`` as a tuple, to bind its items to names."""
    return array[start], array[start + 1]


@inlined
def unpack_three(array: Integers, start: int) -> tuple[int, int, int]:
    return array[start], array[start + 1], array[start + 2]


@inlined
def count_unfixed(engine: PropagatorFields, propagator: int) -> int:
    scope, n_unfixed = get_scope(engine, propagator), 0
    for position in range(get_arity(engine, propagator)):
        n_unfixed += engine.sizes[scope[position]] > 1
    return n_unfixed


@jit
def mark_entailed(engine: PropagatorFields, propagator: int) -> None:
    """Stop scheduling a propagator until the search backtracks."""
    write_cell(engine, engine.n_domain_cells + propagator, 1)


@jit
def suspend_below_root(engine: PropagatorFields, propagator: int) -> bool:
    """Return whether a decision was made, and if so stop scheduling a redundant propagator."""
    if engine.depth > engine.base_depth:
        mark_entailed(engine, propagator)
    return engine.depth > engine.base_depth
