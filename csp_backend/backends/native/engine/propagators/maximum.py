"""The maximum of some items, on bounds. With negated signs it is a minimum or an `abs`.

Parameters: the number of items; a view of the result; a view of each item. A *view* is a variable,
a sign and an offset, and denotes ``sign * variable + offset``.
"""

from csp_backend.backends.native.engine.compiling import jit, slice_from
from csp_backend.backends.native.engine.cycles import enforce_minimum_gap
from csp_backend.backends.native.engine.domains import get_max, get_min, keep_range
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_parameters,
    unpack_three,
)
from hh_core.compiling import kernel

type View = tuple[int, int, int]


@jit
def _get_view_range(engine: PropagatorFields, view: View) -> tuple[int, int]:
    variable, sign, offset = view
    low, high = get_min(engine, variable), get_max(engine, variable)
    return (offset + low, offset + high) if sign > 0 else (offset - high, offset - low)


@jit
def _keep_view_range(engine: PropagatorFields, view: View, low: int, high: int) -> bool:
    variable, sign, offset = view
    if sign > 0:
        return keep_range(engine, variable, low - offset, high - offset)
    return keep_range(engine, variable, offset - high, offset - low)


@kernel
def propagate_maximum(engine: PropagatorFields, propagator: int) -> bool:
    parameters = get_parameters(engine, propagator)
    n_items, result, items = parameters[0], unpack_three(parameters, 1), slice_from(parameters, 4)
    result_min, result_max = _get_view_range(engine, result)
    max_low, max_high, n_supports = -INFINITY, -INFINITY, 0
    highest = support = result  # the item with the greatest minimum; one that can be the result
    engine.work += 4 * n_items
    for index in range(n_items):
        item = unpack_three(items, 3 * index)
        low, high = _get_view_range(engine, item)
        if high > result_max and not _keep_view_range(engine, item, low, result_max):
            return False
        if low > max_low:
            max_low, highest = low, item
        max_high = max(max_high, high)
        if high >= result_min:
            n_supports, support = n_supports + 1, item
    (target, target_sign, target_offset), (source, source_sign, source_offset) = result, highest
    is_precedence = target_sign > 0 and source_sign > 0
    if is_precedence and not enforce_minimum_gap(
        engine, target, source, source_offset - target_offset
    ):
        return False
    return _keep_view_range(engine, result, max_low, max_high) and (
        n_supports != 1 or _keep_view_range(engine, support, result_min, result_max)
    )
