"""The numba type of an `Engine`, and the decorators for functions that kernels call.

Passing a hundred arrays between functions would cost more in copies and reference counts than the
search itself. So compiled code receives one pointer to a struct, whose arrays are raw pointers
without a length. With ``NUMBA_DISABLE_JIT=1`` the same code runs on numpy arrays, bounds checked.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate

from csp_backend.backends.native.engine.memory import FIELD_SLOTS, EngineStruct, Floats, State

WORD = ir.IntType(64)
INTERPRETED = numba.config.DISABLE_JIT  # type: ignore[attr-defined]


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from kernels. Called from Python, it stays plain Python."""
    return extending.register_jitable(error_model="numpy", no_cfunc_wrapper=True)(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """`jit` with forced inlining, for accessors and hot functions."""
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
    return extending.register_jitable(**options)(function)


def slice_from[Array](array: Array, start: int) -> Array:
    """Return ``array[start:]`` for an engine array. Compiled, this is pointer addition."""
    return array[start:]  # type: ignore[index]


if not INTERPRETED:

    @extending.intrinsic
    def slice_from(typing_context: Any, array: Any, start: Any) -> Any:
        return array(array, types.int64), lambda _, builder, __, a: builder.gep(a[0], [a[1]])


class EngineType(types.Type):
    """The numba type of an engine. Its name contains a digest of the engine's source.

    numba's cache ignores changes to a callee in another file, but it is keyed by signature. So a
    kernel that takes an `Engine`, ours or a user's, is never loaded for another engine version.
    """


_source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
engine_type = EngineType(f"Engine_{hashlib.sha256(_source).hexdigest()[:16]}")
extending.typeof_impl.register(EngineStruct)(lambda value, context: engine_type)
_integers = types.Array(types.int64, 1, "C", readonly=True)
_floats = types.Array(types.float64, 1, "C", readonly=True)
state_type = types.NamedTuple([*[_integers] * 3, *[_floats] * 2, engine_type], State)
ordering_type = types.FunctionType(types.int64(state_type))
propagator_type = types.FunctionType(types.boolean(engine_type, types.int64))


@extending.register_model(EngineType)
class _EngineModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: EngineType) -> None:
        super().__init__(manager, numba_type, WORD.as_pointer())


@extending.unbox(EngineType)
def _unbox(numba_type: EngineType, engine: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(engine, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), WORD.as_pointer())
    c.pyapi.decref(address)
    return extending.NativeValue(pointer)


def _get_field_type(name: str) -> types.Type:
    if name == "ordering":
        return ordering_type
    if name == "propagator_functions":
        return types.CPointer(propagator_type)
    kind = FIELD_SLOTS[name][1]
    number = types.float64 if kind in (float, Floats) else types.int64
    return number if kind in (int, float) else types.CPointer(number)


def _get_field_pointer(context: Any, builder: Any, engine: Any, name: str) -> Any:
    slot = builder.gep(engine, [WORD(FIELD_SLOTS[name][0])], inbounds=True)
    return builder.bitcast(slot, context.get_value_type(_get_field_type(name)).as_pointer())


# `AttributeTemplate` is not exported by `numba.extending`, but its `infer_getattr` requires it.
# The exported `overload_attribute` would compile a function for each of about 150 fields.
@extending.infer_getattr
class _FieldTyping(AttributeTemplate):
    key = EngineType

    def generic_resolve(self, numba_type: EngineType, name: str) -> types.Type | None:  # type: ignore[override]
        return _get_field_type(name) if name in FIELD_SLOTS else None


@extending.lower_getattr_generic(EngineType)
def _load_field(context: Any, builder: Any, numba_type: EngineType, engine: Any, name: str) -> Any:
    field = builder.load(_get_field_pointer(context, builder, engine, name))
    if isinstance(_get_field_type(name), types.CPointer):
        # Only Python reallocates arrays, so a kernel may keep their addresses in registers.
        field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


@extending.lower_setattr_generic(EngineType)
def _store_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    value = context.cast(builder, arguments[1], signature.args[1], _get_field_type(name))
    builder.store(value, _get_field_pointer(context, builder, arguments[0], name))
