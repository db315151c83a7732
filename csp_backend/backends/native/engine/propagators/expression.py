"""An expression too large to tabulate, propagated by interval arithmetic and shaving.

Parameters: the length of a postfix program; its steps, each an operation and an operand. An
interval result contains every possible result, and is exact when the operands are single values.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit
from csp_backend.backends.native.engine.compiling import jit, slice_from
from csp_backend.backends.native.engine.domains import (
    get_max,
    get_min,
    get_value,
    keep_range,
    remove_literal,
)
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    count_unfixed,
    get_arity,
    get_parameters,
    get_scope,
    unpack_two,
)
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel

_ARITHMETIC = "abs", "add", "sub", "mul", "div", "mod", "pow", "min", "max"
OPERATIONS = "const", "var", "if", *_ARITHMETIC, "le", "eq"
CONST, VAR, IF, ABS, ADD, SUB, MUL, DIV, MOD, POW, MIN, MAX, LE, EQ = range(len(OPERATIONS))

#: The most evaluations per bound in one run, so that the search can pause promptly.
MAX_PROBES = 2048
#: The last unfixed variable is checked value by value up to this domain size.
MAX_ENUMERATED_VALUES = 2**16


@jit
def _divide_truncating(dividend: int, divisor: int) -> int:
    magnitude = abs(dividend) // abs(divisor) if divisor else 0
    return magnitude if (dividend < 0) == (divisor < 0) else -magnitude


@jit
def _compute_power(base: int, exponent: int) -> int:
    if exponent < 0:
        return 0
    result = 1
    for _ in range(
        exponent if exponent < 64 else 64 + exponent % 2
    ):  # only bases -1, 0 and 1 get this far
        result *= base
    return result


@jit
def apply_interval_operation(
    operation: int, low: int, high: int, other_low: int, other_high: int
) -> tuple[int, int]:
    """Apply an operation to two intervals. An undefined result is 0."""
    if operation == ADD:
        return low + other_low, high + other_high
    if operation == SUB:
        return low - other_high, high - other_low
    if operation == MIN:
        return min(low, other_low), min(high, other_high)
    if operation == MAX:
        return max(low, other_low), max(high, other_high)
    if operation == LE:
        return (1 if high <= other_low else 0), (1 if low <= other_high else 0)
    is_exact = low == high and other_low == other_high
    if operation == EQ:
        overlaps = 1 if low <= other_high and other_low <= high else 0
        return (overlaps if is_exact else 0), overlaps
    if operation == ABS:
        return max(max(low, -high), 0), max(-low, high)

    magnitude = max(-low, high)
    if operation == POW:
        greatest = _compute_power(low if is_exact else magnitude, other_high)
        if is_exact or (low > 0 and other_low >= 0):
            return _compute_power(low, other_low), greatest
        return (0 if low >= 0 else -max(greatest, 1)), max(greatest, 1)
    if operation == MOD:
        if is_exact:
            remainder = low - other_low * _divide_truncating(low, other_low) if other_low else 0
            return remainder, remainder
        largest = max(min(magnitude, max(-other_low, other_high) - 1), 0)
        return (-largest if low < 0 else 0), (largest if high > 0 else 0)
    if operation == MUL:
        a, b, c, d = low * other_low, low * other_high, high * other_low, high * other_high
    elif other_low <= 0 <= other_high and other_low < other_high:
        return -magnitude, magnitude
    else:
        a, b = _divide_truncating(low, other_low), _divide_truncating(low, other_high)
        c, d = _divide_truncating(high, other_low), _divide_truncating(high, other_high)
    return min(min(a, b), min(c, d)), max(max(a, b), max(c, d))


@jit
def _may_be_true(
    engine: PropagatorFields, program: Integers, probed: int, first: int, last: int
) -> bool:
    """Return whether the expression may be true with `probed` between `first` and `last`."""
    stack, top = engine.scratch, -2
    n_steps, steps = program[0], slice_from(program, 1)
    for step in range(n_steps):
        operation, operand = unpack_two(steps, 2 * step)
        if operation == CONST:
            top += 2
            low = high = operand
        elif operation == VAR:
            top += 2
            low = first if operand == probed else get_min(engine, operand)
            high = last if operand == probed else get_max(engine, operand)
        elif operation == IF:
            top -= 4
            one = top + 2 if stack[top + 1] else top + 4
            other = top + 2 if stack[top] else top + 4
            low, high = min(stack[one], stack[other]), max(stack[one + 1], stack[other + 1])
        else:
            top -= 2
            low, high = apply_interval_operation(
                operation, stack[top], stack[top + 1], stack[top + 2], stack[top + 3]
            )
        stack[top], stack[top + 1] = low, high
    engine.work += 5 * n_steps
    return stack[1] != 0


@jit
def _shave_bound(
    engine: PropagatorFields, program: Integers, variable: int, bound: int, opposite_bound: int
) -> int:
    """Move `bound` inwards past infeasible values, by exponential search, and return it."""
    direction = 1 if opposite_bound > bound else -1
    stride = 1
    for _ in range(MAX_PROBES):
        stride = min(stride, (opposite_bound - bound) * direction + 1)
        if stride <= 0:
            break
        inner = bound + (stride - 1) * direction
        if _may_be_true(engine, program, variable, min(bound, inner), max(bound, inner)):
            stride >>= 1
        else:
            bound, stride = inner + direction, 2 * stride
    return bound


@kernel
def propagate_expression(engine: PropagatorFields, propagator: int) -> bool:
    scope, program = get_scope(engine, propagator), get_parameters(engine, propagator)
    if not _may_be_true(engine, program, -1, 0, 0):
        return False
    n_unfixed = count_unfixed(engine, propagator)
    for position in range(get_arity(engine, propagator)):
        variable = scope[position]
        if engine.sizes[variable] == 1:
            continue
        if (
            n_unfixed == 1
            and engine.sizes[variable] <= MAX_ENUMERATED_VALUES
            and not engine.is_wide[variable]
        ):
            for cell in range(engine.low_cells[variable], engine.high_cells[variable] + 1):
                word = engine.cells[cell]
                while word:
                    literal = (cell << 6) + find_lowest_bit(word)
                    word &= word - 1
                    value = get_value(engine, variable, literal)
                    if not _may_be_true(
                        engine, program, variable, value, value
                    ) and not remove_literal(engine, literal):
                        return False
            continue
        first, last = get_min(engine, variable), get_max(engine, variable)
        low = _shave_bound(engine, program, variable, first, last)
        high = _shave_bound(engine, program, variable, last, first)
        if not keep_range(engine, variable, low, high):
            return False
    return True
