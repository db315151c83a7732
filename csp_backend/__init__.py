"""Read, solve, describe and race constraint satisfaction problems."""

lazy from csp_backend.building.model import Model
lazy from csp_backend.errors import ModelError, UnsupportedError
lazy from csp_backend.formats.reading import read
lazy from csp_backend.formats.xcsp3.writing import write
lazy from csp_backend.labelling.api import label
lazy from csp_backend.modelling.problem import CSP
lazy from csp_backend.python_constraint import Solver, from_problem
lazy from csp_backend.solving.api import (
    count,
    improvements,
    prepare,
    solutions,
    solve,
    solve_in_turns,
)
lazy from csp_backend.solving.conflicts import Conflict, find_conflict
lazy from csp_backend.solving.features import FEATURES, features
lazy from csp_backend.solving.results import Result, Status
lazy from csp_backend.strategy import DEFAULT, PAPER, PORTFOLIO, Chain, Hybrid, Strategy

__all__ = [
    "CSP",
    "DEFAULT",
    "FEATURES",
    "PAPER",
    "PORTFOLIO",
    "Chain",
    "Conflict",
    "Hybrid",
    "Model",
    "ModelError",
    "Result",
    "Solver",
    "Status",
    "Strategy",
    "UnsupportedError",
    "count",
    "features",
    "find_conflict",
    "from_problem",
    "improvements",
    "label",
    "prepare",
    "read",
    "solutions",
    "solve",
    "solve_in_turns",
    "write",
]
