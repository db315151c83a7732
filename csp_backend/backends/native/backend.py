"""The native `Backend`, and the instance features that only it computes."""

from typing import Any

from csp_backend.backends.native.engine.loading import (
    compile_ordering,
    get_ordering,
    load_neighbourhood_kernels,
    load_search_kernels,
)
from csp_backend.backends.native.engine.structure import measure_structure
from csp_backend.backends.native.lowering.lowered import LoweredModel, load_lowering_kernels
from csp_backend.backends.native.search.branch_and_bound import BranchAndBoundRun
from csp_backend.backends.native.search.chain import ChainRun
from csp_backend.backends.native.search.creation import create_search, list_member_strategies
from csp_backend.backends.parallel import ParallelRun
from csp_backend.backends.protocol import BackendRun, RunSettings, TimeoutCheck
from csp_backend.modelling.problem import CSP
from csp_backend.strategy import CHAIN, Chain, Strategy

PROBE_WORK = 100_000


def load_code(csp: CSP, strategy: Strategy) -> None:
    load_search_kernels()
    load_lowering_kernels()
    for member in list_member_strategies(strategy):
        compile_ordering(get_ordering(member))
    if isinstance(strategy, Chain) and csp.objective is not None:
        load_neighbourhood_kernels()


def prepare_model(csp: CSP, strategy: Strategy) -> None:
    create_search(csp, strategy)


def create_run(
    csp: CSP, strategy: Strategy, settings: RunSettings, is_timed_out: TimeoutCheck
) -> BackendRun:
    run_type: Any = ChainRun if isinstance(strategy, Chain) else BranchAndBoundRun
    runs = [run_type(csp, strategy, seed, is_timed_out) for seed in settings.seeds]
    return runs[0] if len(runs) == 1 else ParallelRun(runs, settings.is_repeatable)


def compute_structural_features(csp: CSP) -> dict[str, float]:
    return measure_structure(LoweredModel.get_or_create(csp).create_graph_engine())


def compute_probing_features(csp: CSP) -> dict[str, float]:
    """Describe the start of a search. Its limit is in work, so every machine gives the same."""
    search = create_search(csp, CHAIN)
    search.request_solutions(1, store=False)
    search.advance(PROBE_WORK, lambda: False)
    return {
        "probe_fixed": search.max_fixed / max(search.n_model_variables, 1),
        "probe_failure_rate": search.failures / max(search.nodes + search.failures, 1),
        "probe_node_work": search.work / max(search.nodes, 1),
    }
