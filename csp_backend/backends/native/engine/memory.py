"""The engine's state: one struct of scalars and flat arrays.

Each module declares its fields in a subclass of `EngineStruct` that inherits the field groups it
reads, and `search.Engine` combines them. An array named ``*_starts`` holds the offsets of each
item's slice of the arrays declared after it, as in the CSR format.
"""

from collections.abc import Callable
from inspect import get_annotations
from typing import Any, NamedTuple, Self, get_origin

import numpy as np
from numpy.typing import NDArray

from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy

Floats = NDArray[np.float64]


INFINITY = 2**62
#: The slot index and the type of each field.
FIELD_SLOTS: dict[str, tuple[int, Any]] = {}
#: The number of slots that numba's first-class function value needs.
FUNCTION_SLOTS = 4


class EngineStruct:
    """A struct of scalars and array addresses, which compiled code receives as one pointer."""

    work: int  # steps, weighted so that each takes about a nanosecond
    work_limit: int
    scratch: Integers
    scratch_size: int

    def __init__(self, **fields: Any) -> None:
        self._bind_slots(
            np.zeros(max(slot for slot, _ in FIELD_SLOTS.values()) + FUNCTION_SLOTS, np.int64)
        )
        self.set_fields(**fields)

    def initialize(self, strategy: Strategy) -> None:
        """Allocate or copy everything that a search modifies, in a fork of a lowered model."""
        self.scratch = np.empty(self.scratch_size, np.int64)

    def _bind_slots(self, slots: Integers) -> None:
        views = {int: slots.data, float: slots.view(np.float64).data}
        vars(self).update(_slots=slots, _views=views, address=slots.ctypes.data)

    def set_fields(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    def fork(self, **fields: Any) -> Self:
        """Return a copy that shares every array except the given `fields`."""
        forked = object.__new__(type(self))
        vars(forked).update(vars(self))
        forked._bind_slots(self._slots.copy())
        forked.set_fields(**fields)
        return forked

    def __getattr__(self, name: str) -> Any:
        if name not in FIELD_SLOTS or FIELD_SLOTS[name][1] not in (int, float):
            raise AttributeError(name)
        slot, kind = FIELD_SLOTS[name]
        return self._views[kind][slot]

    def __setattr__(self, name: str, value: Any) -> None:
        slot, kind = FIELD_SLOTS[name]
        if kind is int or kind is float:
            self._views[kind][slot] = kind(value)
            return
        if kind is Integers or kind is Floats:
            value = np.ascontiguousarray(value, np.float64 if kind is Floats else np.int64)
        if isinstance(value, np.ndarray):
            self._views[int][slot] = value.ctypes.data
        vars(self)[name] = value  # keeps the array alive


def assign_slots(engine: type[EngineStruct]) -> None:
    """Assign a slot to each field of each base class of `engine`."""
    slot = 0
    for group in reversed(engine.__mro__):
        for name, kind in get_annotations(group).items():
            assert name not in FIELD_SLOTS, f"field {name} is declared twice"
            FIELD_SLOTS[name] = slot, kind
            slot += FUNCTION_SLOTS if get_origin(kind) is Callable else 1


def create_queue(items: Integers, n_items: int) -> tuple[Integers, Integers, int, int]:
    """Return a ring buffer holding `items`, its membership flags, its index mask and its tail."""
    mask = (1 << n_items.bit_length()) - 1
    queue, flags = np.empty(mask + 1, np.int64), np.zeros(n_items, np.int64)
    queue[: len(items)], flags[items] = items, 1
    return queue, flags, mask, len(items)


class State(NamedTuple):
    """The search state that an ordering receives. Each array is read-only, indexed by variable.

    Attributes
    ----------
    sizes
        The number of remaining values. A variable of size 1 is fixed.
    degrees
        The number of its constraints that have another unfixed variable.
    weighted_degrees
        The same, with each constraint counted once more for each failure that it caused.
    blame
        A count of the failures that the variable was involved in, with exponential decay.
    parameters
        The ordering's parameters, as given to `Ordering`.
    engine
        Private; the functions in `csp_backend.orderings` use it.
    """

    sizes: Integers
    degrees: Integers
    weighted_degrees: Integers
    blame: Floats
    parameters: Floats
    engine: Any
