"""Credit rules: the score of a child. An episode's reward is the mean over its children."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

PROGRESS_WEIGHT = 1.3  # relative to the gain on the front


class Outcome(NamedTuple):
    """The result of one child.

    Attributes
    ----------
    F, parent_F : ndarray
        The objectives of the child and of its parent.
    dominated : float
        The fraction of the parent population that the child dominates. Where parents come from the
        front, 1 if it dominates its own parent and otherwise 0.
    gain : float
        The child's distance beyond the front, as in IGD+, in objectives scaled to the front's
        extent. Until a point is feasible, the relative reduction of the least violation.
    reach : float
        The fraction of the front that the child replaces: (1 + the points that it dominates)
        / (1 + the size of the front), or 0 if it has no gain.
    progress : float
        What its operator's ``observe`` returned, in the same unit as the gain.
    """

    F: np.ndarray
    parent_F: np.ndarray
    dominated: float
    gain: float
    reach: float
    progress: float


type Credit = Callable[[Outcome], float]


def dominance(outcome: Outcome) -> float:
    """The paper's equation 1: the fraction of the parents that the child dominates.

    Parameters
    ----------
    outcome : Outcome
        The result of the child.
    """
    return outcome.dominated


def advance(outcome: Outcome) -> float:
    """The child's gain times its reach, plus 1.3 times the progress that its operator reports.

    Parameters
    ----------
    outcome : Outcome
        The result of the child.
    """
    return outcome.gain * outcome.reach + PROGRESS_WEIGHT * outcome.progress
