"""The `Backend` of the strategy "hybrid"."""

from csp_backend.backends.hybrid.run import HybridRun
from csp_backend.backends.hybrid.time_sharing import TimeSharingRun
from csp_backend.backends.hybrid.work_sharing import WorkSharingRun
from csp_backend.backends.native import backend as native_backend
from csp_backend.backends.native.backend import load_code, prepare_model
from csp_backend.backends.protocol import RunSettings, TimeoutCheck
from csp_backend.modelling.problem import CSP
from csp_backend.strategy import Strategy

__all__ = ["create_run", "load_code", "prepare_model"]


def create_run(
    csp: CSP, strategy: Strategy, settings: RunSettings, is_timed_out: TimeoutCheck
) -> HybridRun:
    """The chain gets a thread for every two jobs."""
    seeds = settings.seeds[: max(len(settings.seeds) // 2, 1)]
    native = native_backend.create_run(csp, strategy, settings._replace(seeds=seeds), is_timed_out)
    run_type = WorkSharingRun if settings.is_repeatable else TimeSharingRun
    return run_type(csp, native, settings)
