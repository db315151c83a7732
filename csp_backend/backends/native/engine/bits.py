"""Bit operations on 64-bit words, as LLVM intrinsics that numba does not expose."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from csp_backend.backends.native.engine.compiling import INTERPRETED, WORD

_MASK = 2**64 - 1
_ZERO_IS_UNDEFINED = ir.IntType(1)(1)


def _compile_to_intrinsic(
    emit: Callable[..., Any],
) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    """Replace a function of one word by the LLVM instructions that `emit` builds."""

    def infer_signature(typing_context: Any, word: Any) -> Any:
        return types.int64(types.int64), lambda _, builder, __, words: emit(builder, *words)

    return lambda function: function if INTERPRETED else extending.intrinsic(infer_signature)


@_compile_to_intrinsic(lambda builder, word: builder.ctpop(word))
def popcount(word: int) -> int:
    return (int(word) & _MASK).bit_count()


@_compile_to_intrinsic(lambda builder, word: builder.cttz(word, _ZERO_IS_UNDEFINED))
def find_lowest_bit(word: int) -> int:
    return (int(word) & -int(word)).bit_length() - 1


@_compile_to_intrinsic(
    lambda builder, word: builder.xor(builder.ctlz(word, _ZERO_IS_UNDEFINED), WORD(63))
)
def find_highest_bit(word: int) -> int:
    return (int(word) & _MASK).bit_length() - 1


@_compile_to_intrinsic(
    lambda builder, literal: builder.shl(WORD(1), builder.and_(literal, WORD(63)))
)
def get_bit_mask(literal: int) -> np.int64:
    """Return the mask of this literal within its cell."""
    return np.int64(1) << np.int64(literal & 63)
