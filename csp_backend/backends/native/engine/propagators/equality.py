"""A reified equality: the control variable takes a literal iff ``left + offset == right``.

Scope: the control variable, `left` and `right`. Parameters: the offset and the literal.
"""

from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.cycles import enforce_minimum_gap
from csp_backend.backends.native.engine.domains import (
    get_common_bits,
    get_max,
    get_min,
    has_literal,
    has_value,
    keep_at_most,
    keep_literals,
    remove_bits,
    remove_literal,
    remove_value,
)
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    get_scope,
    unpack_three,
    unpack_two,
)
from hh_core.compiling import kernel


@jit
def _propagate_bounds(
    engine: PropagatorFields, control: int, literal: int, left: int, right: int, offset: int
) -> bool:
    engine.work += 10
    for _ in range(2):
        low, high = get_min(engine, left) + offset, get_max(engine, left) + offset
        if not has_literal(engine, literal):
            if low == high and not remove_value(engine, right, low):
                return False
        elif engine.sizes[control] == 1:
            if not (
                enforce_minimum_gap(engine, right, left, offset)
                and keep_at_most(engine, right, high)
            ):
                return False
        elif high < get_min(engine, right) or (low == high and not has_value(engine, right, low)):
            return remove_literal(engine, literal)
        elif low == high and engine.sizes[right] == 1:
            return keep_literals(engine, control, literal, literal)
        left, right, offset = right, left, -offset
    return True


@kernel
def propagate_equality(engine: PropagatorFields, propagator: int) -> bool:
    control, left, right = unpack_three(get_scope(engine, propagator), 0)
    offset, literal = unpack_two(get_parameters(engine, propagator), 0)
    if engine.is_wide[left] | engine.is_wide[right]:
        return _propagate_bounds(engine, control, literal, left, right, offset)
    may_be_equal = has_literal(engine, literal)
    for _ in range(2):
        if engine.sizes[control] == 1 and (may_be_equal or engine.sizes[right] == 1):
            for cell in range(engine.low_cells[left], engine.high_cells[left] + 1):
                common = get_common_bits(engine, cell, right, offset)
                engine.work += 8
                if not remove_bits(engine, cell, ~common if may_be_equal else common):
                    return False
        left, right, offset = right, left, -offset
    if engine.sizes[control] == 1:
        return True
    for cell in range(engine.low_cells[left], engine.high_cells[left] + 1):
        engine.work += 8
        if get_common_bits(engine, cell, right, offset):
            return engine.sizes[left] + engine.sizes[right] > 2 or keep_literals(
                engine, control, literal, literal
            )
    return remove_literal(engine, literal)
