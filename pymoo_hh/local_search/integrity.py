"""Detect a heuristic that modifies its argument, which would make a stored cost wrong."""

import pickle

import numpy as np
from pymoo.core.problem import Problem

from pymoo_hh.local_search.problem import EvaluatedSolution, evaluate_solution

MODIFIED_ARGUMENT = "it modified the solution that it was given; it must modify a deep copy"
RETURNED_NONE = "it returned None; it must return the new solution"


def take_snapshot(solution: object) -> bytes | None:
    """The pickled solution, or None if it cannot be pickled."""
    try:
        return pickle.dumps(solution)
    except Exception:  # a user's __reduce__ may raise anything
        return None


def has_same_values(first: EvaluatedSolution, second: EvaluatedSolution) -> bool:
    """Whether the costs and the violations are equal, up to rounding."""
    values = [(each.cost, each.violation) for each in (first, second)]
    return values[0] == values[1] or np.allclose(
        np.hstack(values[0]), np.hstack(values[1]), rtol=1e-9, atol=0, equal_nan=True
    )


def restore_if_modified(problem: Problem, stored: EvaluatedSolution, snapshot: bytes) -> bool:
    """Restore a solution that was modified after ``snapshot``, and return whether it was."""
    if take_snapshot(stored.solution) == snapshot or _has_stored_values(problem, stored):
        return False
    stored.solution = pickle.loads(snapshot)
    if stored.individual is not None:
        stored.individual.X = stored.solution
    return True


def correct_if_modified(problem: Problem, stored: EvaluatedSolution) -> bool:
    """Make a stored solution agree with its cost, and return whether they disagreed.

    A solution with a snapshot is restored from it. Any other gets the values that it has now.
    """
    if stored.snapshot is not None:
        return restore_if_modified(problem, stored, stored.snapshot)
    actual = evaluate_solution(problem, stored.solution)
    if has_same_values(actual, stored):
        return False
    stored.cost, stored.violation = actual.cost, actual.violation
    stored.individual = actual.individual
    return True


def _has_stored_values(problem: Problem, stored: EvaluatedSolution) -> bool:
    """Any change to a numeric array counts. Another object may only have filled a cache."""
    if isinstance(stored.solution, np.ndarray) and stored.solution.dtype != object:
        return False
    try:
        return has_same_values(evaluate_solution(problem, stored.solution), stored)
    except Exception:  # a partly destroyed solution may have no cost
        return False
