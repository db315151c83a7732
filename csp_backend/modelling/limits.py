"""Size limits of a model, which are checked before allocation, and the timeout of loading one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from csp_backend.errors import ModelError

MAX_VARIABLES = 2_000_000
#: Applies to domains with gaps. A range is limited only by `MAX_MAGNITUDE`.
MAX_DOMAIN_SIZE = 10_000_000
MAX_TABLE_CELLS = 50_000_000
#: Operators and operands of all constraints, after groups, slices and globals are expanded.
MAX_TERMS = 10_000_000
#: The states of an automaton times its variables: the search keeps two bits for each.
MAX_STATE_SLOTS = 1_000_000_000
MAX_EXPRESSION_DEPTH = 100
MAX_DECOMPRESSED_BYTES = 256 * 2**20
MAX_XML_NODES = 5_000_000
#: Values, and every intermediate result, lie within this magnitude, so 64-bit sums cannot wrap.
MAX_MAGNITUDE = 2**60


def check_limit(amount: float, limit: int, description: str) -> None:
    if amount > limit:
        raise ModelError(f"{description} exceeds the limit of {limit:,}")


def check_term_count(amount: int) -> None:
    check_limit(amount, MAX_TERMS, "the number of operators and operands")


def check_table_size(n_cells: float) -> None:
    check_limit(n_cells, MAX_TABLE_CELLS, "the number of cells in tables")


_timeout_predicate: ContextVar[Callable[[], bool] | None] = ContextVar(
    "timeout_predicate", default=None
)


@contextmanager
def apply_timeout(is_timed_out: Callable[[], bool] | None) -> Iterator[None]:
    """Within this context, `check_timeout` raises TimeoutError once `is_timed_out` returns true."""
    token = _timeout_predicate.set(is_timed_out)
    try:
        yield
    finally:
        _timeout_predicate.reset(token)


def has_timed_out() -> bool:
    is_timed_out = _timeout_predicate.get()
    return is_timed_out is not None and is_timed_out()


def check_timeout(timed_out: bool = False) -> None:
    if timed_out or has_timed_out():
        raise TimeoutError("the time limit expired before the search began")
