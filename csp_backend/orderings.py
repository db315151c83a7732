"""Building blocks for custom variable orderings, callable from numba and from Python."""

from csp_backend.backends.native.engine.branching.orderings import choose, describe
from csp_backend.backends.native.engine.memory import State
from csp_backend.strategy import ORDERINGS, Ordering

__all__ = ["ORDERINGS", "Ordering", "State", "choose", "describe"]
