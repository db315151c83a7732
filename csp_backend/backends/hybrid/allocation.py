"""The chain's share of the effort, from the recent progress of both backends."""

from dataclasses import dataclass

from csp_backend.constraints.intension import Intension
from csp_backend.constraints.table import Table
from csp_backend.modelling.problem import CSP

#: A backend is improving if its last success is within the larger of an amount of its effort, in
#: seconds, and a fraction of it.
MIN_RECENT_EFFORT, RECENT_EFFORT_FRACTION = 0.1, 0.25
#: The chain's share, by whether it and CP-SAT are improving. If neither is, a proof is the goal.
SHARES = {(True, False): 0.85, (True, True): 0.5, (False, True): 0.2, (False, False): 0.25}
#: The chain's least share once CP-SAT has improved neither solution nor bound for the larger
#: of an effort, in seconds, and a fraction of its effort.
STALLED_SHARE, MIN_STALLED_EFFORT, STALLED_EFFORT_FRACTION = 0.55, 1.2, 0.5
#: The chain's share until there is a solution: in general, for a network of relations, and if a
#: refutation is expected.
INITIAL_SHARE, RELATIONAL_SHARE, REFUTATION_SHARE = 0.4, 0.93, 0.15


@dataclass
class BackendProgress:
    """A backend's effort, and its successes: the times that it improved the best solution."""

    effort: float = 0
    effort_at_success: float = 0
    effort_at_bound: float = 0  # when it last raised the lower bound
    n_successes: int = 0

    def record_success(self) -> None:
        self.effort_at_success, self.n_successes = self.effort, self.n_successes + 1

    @property
    def is_improving(self) -> bool:
        window = max(MIN_RECENT_EFFORT, RECENT_EFFORT_FRACTION * self.effort)
        return self.n_successes > 0 and self.effort - self.effort_at_success < window

    @property
    def is_stalled(self) -> bool:
        window = max(MIN_STALLED_EFFORT, STALLED_EFFORT_FRACTION * self.effort)
        return self.effort - max(self.effort_at_success, self.effort_at_bound) > window


def select_share(native: BackendProgress, cp_sat: BackendProgress) -> float:
    """Return the chain's share once there is a solution."""
    share = SHARES[native.is_improving, cp_sat.is_improving]
    return max(share, STALLED_SHARE) if cp_sat.is_stalled else share


def select_initial_share(csp: CSP, expects_refutation: bool = False) -> float:
    """Tables and binary constraints suit bitwise propagation, and have no linear relaxation."""
    is_relational = csp.objective is None and all(
        isinstance(constraint, Table)
        or (isinstance(constraint, Intension) and constraint.scopes.shape[1] <= 2)
        for constraint in csp.constraints
    )
    if is_relational:
        return RELATIONAL_SHARE
    return REFUTATION_SHARE if expects_refutation else INITIAL_SHARE
