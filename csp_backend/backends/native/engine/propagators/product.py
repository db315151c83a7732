"""``x * y == z``, on bounds. Parameters: those three variables."""

from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import get_max, get_min, keep_range, remove_value
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    unpack_three,
)
from hh_core.compiling import kernel


@jit
def _tighten_factor(engine: PropagatorFields, x: int, y: int, z: int) -> bool:
    """Restrict `x` to the range of the quotients of `z` by `y`."""
    low, high = get_min(engine, z), get_max(engine, z)
    if (low > 0 or high < 0) and not remove_value(engine, y, 0):
        return False
    y_min, y_max = get_min(engine, y), get_max(engine, y)
    if y_min <= 0 <= y_max:
        return low <= 0 <= high or keep_range(engine, x, -max(-low, high), max(-low, high))
    x_min = -max(max(-low // y_min, -low // y_max), max(-high // y_min, -high // y_max))
    x_max = max(max(low // y_min, low // y_max), max(high // y_min, high // y_max))
    return keep_range(engine, x, x_min, x_max)


@kernel
def propagate_product(engine: PropagatorFields, propagator: int) -> bool:
    x, y, z = unpack_three(get_parameters(engine, propagator), 0)
    a, b = get_min(engine, x) * get_min(engine, y), get_min(engine, x) * get_max(engine, y)
    c, d = get_max(engine, x) * get_min(engine, y), get_max(engine, x) * get_max(engine, y)
    engine.work += 50
    if not keep_range(engine, z, min(min(a, b), min(c, d)), max(max(a, b), max(c, d))):
        return False
    if x == y and get_min(engine, x) >= 0:
        low, high = int(get_min(engine, z) ** 0.5), int(get_max(engine, z) ** 0.5)
        if not keep_range(engine, x, low - 1, high + 1):  # a float root may be off by 1
            return False
    return _tighten_factor(engine, x, y, z) and _tighten_factor(engine, y, x, z)
