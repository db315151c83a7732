"""What MCHH stores on pymoo's individuals, beside their variables and values."""

from typing import Any

import numpy as np
from pymoo.core.individual import Individual
from pymoo.core.problem import Problem

# Keys of `Individual.data`, which also holds the problem's own outputs.
DURATION = "evaluation_duration"  # in seconds
FAILURE = "evaluation_failure"  # why the evaluation returned no values
IS_WARM_START = "is_warm_start"  # it was given with values, so it does not count in the budget
JOURNAL_PATH = "journal_path"  # of the journal that holds it


def is_evaluated(individual: Individual) -> bool:
    return np.size(individual.F) > 0


def mark_failed(individual: Individual, problem: Problem, cause: str) -> None:
    """Complete an evaluation that returned nothing, with NaN for every value."""
    counts = problem.n_obj, problem.n_ieq_constr, problem.n_eq_constr
    individual.F, individual.G, individual.H = (np.full(count, np.nan) for count in counts)
    individual.evaluated |= {"F", "G", "H"}
    individual.data[FAILURE] = cause


def add_design_note(error: BaseException, individual: Individual) -> None:
    """Name the design whose evaluation raised `error`, and the remedy."""
    x = individual.X.tolist() if isinstance(individual.X, np.ndarray) else individual.X
    error.add_note(
        f"Raised by the design {x!r}. To count such designs as failed evaluations and continue, "
        f"pass MCHH(catch=({type(error).__name__},))."
    )


def get_extra_outputs(individual: Individual) -> dict[str, Any]:
    """Return the scalar numbers and strings that the problem returned beside F, G and H."""
    values = {name: individual.data.get(name) for name in sorted(individual.evaluated)}
    return {
        name: np.asarray(value).item()
        for name, value in values.items()
        if np.isscalar(value) and np.asarray(value).dtype.kind in "biufU"
    }
