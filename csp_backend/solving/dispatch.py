"""Select the backend that runs a strategy."""

from csp_backend.backends.protocol import Backend
from csp_backend.strategy import CpSat, Hybrid, Strategy
lazy from csp_backend.backends.cp_sat import backend as cp_sat_backend
lazy from csp_backend.backends.hybrid import backend as hybrid_backend
lazy from csp_backend.backends.native import backend as native_backend


def get_backend(strategy: Strategy) -> Backend:
    if isinstance(strategy, Hybrid):
        return hybrid_backend
    return cp_sat_backend if isinstance(strategy, CpSat) else native_backend
