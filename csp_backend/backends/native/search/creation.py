"""Create a search from a model and a strategy."""

from csp_backend.backends.native.engine.controller import SearchController
from csp_backend.backends.native.lowering.lowered import LoweredModel
from csp_backend.backends.native.lowering.python_calls import PredicateEvaluator
from csp_backend.backends.protocol import TimeoutCheck
from csp_backend.modelling.limits import apply_timeout
from csp_backend.modelling.problem import CSP
from csp_backend.strategy import Chain, Strategy

#: The orderings that read neither degrees nor tightness.
ORDERINGS_WITHOUT_GRAPH = ("dom", "dom/blame", "dom/misses", "conflict", "first", "earliest")


def list_member_strategies(strategy: Strategy) -> list[Strategy]:
    """Return `strategy` and, if it is a chain, the orderings that the user added to it."""
    return [strategy, *(strategy.own["ordering"].values() if isinstance(strategy, Chain) else ())]


def create_search(
    csp: CSP, strategy: Strategy, seed: int = 0, is_timed_out: TimeoutCheck | None = None
) -> SearchController:
    """Lower `csp` if that is not cached, and return a new search. A timeout raises TimeoutError."""
    lowered = LoweredModel.get_or_create(csp, is_timed_out)
    orderings = [
        member.ordering
        for member in list_member_strategies(strategy)
        if member.ordering not in ORDERINGS_WITHOUT_GRAPH
    ]
    with apply_timeout(is_timed_out):
        engine = lowered.create_engine(
            is_strong=strategy.propagation == "strong",
            needs_graph=bool(orderings),
            needs_tightness=any(not isinstance(each, str) or each == "kappa" for each in orderings),
        )
    evaluator = PredicateEvaluator(csp, lowered.lowering.predicates)
    search = SearchController(engine, strategy, seed, evaluator.serve_callback)

    precedences = lowered.network.precedences
    starts = [*precedences[1::3], *precedences[2::3]]
    for constraint in csp.constraints:
        starts += constraint.get_start_variables()
    if starts:
        search.set_tasks(starts, precedences)
    return search
