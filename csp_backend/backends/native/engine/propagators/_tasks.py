"""Functions shared by the scheduling propagators."""

from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.cycles import enforce_minimum_gap
from csp_backend.backends.native.engine.domains import get_max, get_min, keep_at_most
from csp_backend.backends.native.engine.propagators import PropagatorFields
from csp_backend.modelling.problem import Integers


@jit
def enforce_precedence(
    engine: PropagatorFields, start: int, length: int, successor: int, setup_time: int
) -> bool:
    """Enforce ``start + length + setup_time <= successor`` on the bounds of three variables."""
    if not enforce_minimum_gap(engine, successor, start, get_min(engine, length) + setup_time):
        return False
    latest_end = get_max(engine, successor) - setup_time
    return keep_at_most(engine, start, latest_end - get_min(engine, length)) and keep_at_most(
        engine, length, get_max(engine, successor) - setup_time - get_min(engine, start)
    )


@jit
def compute_mean_load(energy: float, earliest_start: int, latest_end: int) -> int:
    """Return the ceiling of the mean load. The factor keeps rounding errors from raising it."""
    return int(energy / (latest_end - earliest_start) * (1 - 1e-9)) + 1 if energy else 0


@jit
def sort_tasks(engine: PropagatorFields, order: Integers, n_tasks: int, keys: Integers) -> None:
    """Sort `order` by `keys`. Insertion sort suits an order that changes little between runs."""
    n_moves = 0
    for index in range(1, n_tasks):
        task, slot = order[index], index
        key = keys[task]
        while slot > 0 and keys[order[slot - 1]] > key:
            order[slot] = order[slot - 1]
            slot -= 1
        order[slot] = task
        n_moves += index - slot
    engine.work += 2 * (n_tasks + n_moves)
