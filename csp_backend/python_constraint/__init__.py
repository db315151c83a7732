"""Solve, describe and label python-constraint problems."""

from csp_backend.python_constraint.conversion import from_problem
from csp_backend.python_constraint.solver import Solver

__all__ = ["Solver", "from_problem"]
