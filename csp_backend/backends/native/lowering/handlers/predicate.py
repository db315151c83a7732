"""Lowering of `Predicate`."""

from collections.abc import Sequence

import numpy as np

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.layouts import (
    MAX_TABULATED_ARITY,
    DomainLayout,
    count_assignments,
    estimate_true_fraction,
    generate_assignments,
)
from csp_backend.constraints.predicate import Predicate
from csp_backend.modelling.limits import MAX_DOMAIN_SIZE, check_timeout, has_timed_out
from csp_backend.modelling.problem import CSP

#: A function is tabulated before the search if that takes at most this many calls, or about as
#: many as the search would make anyway. Otherwise `python_calls` tabulates it on demand.
MAX_EAGER_CALLS = 256
#: The maximum number of calls to tabulate a function, before or during the search.
MAX_PREDICATE_CALLS = 2**16


def prepare_domains(constraint: Predicate, lowering: LoweringContext) -> None:
    lowering.request_bitsets(constraint.scope, MAX_DOMAIN_SIZE)


def post_constraint(constraint: Predicate, lowering: LoweringContext) -> None:
    predicate, post_functions = constraint.merge_repeated_variables(), lowering.post_functions
    scope, layouts = predicate.scope, lowering.relations.get_layouts(predicate.scope)
    symbols = tuple([id(lowering.csp.symbols.get(index)) for index in scope])
    key = id(constraint.function), tuple(map(scope.index, constraint.scope)), layouts, symbols
    n_calls, sizes = count_assignments(layouts), [layout.size for layout in layouts]
    can_tabulate = n_calls <= MAX_PREDICATE_CALLS and len(scope) <= MAX_TABULATED_ARITY
    can_tabulate = can_tabulate and not any(layout.bounds_only for layout in layouts)
    # Each constraint that shares the function evaluates a whole domain at least once.
    expected_calls = lowering.function_use_counts[id(constraint.function)] * max(sizes, default=0)
    if (
        key not in post_functions
        and can_tabulate
        and n_calls <= max(MAX_EAGER_CALLS, 2 * expected_calls)
    ):
        post_functions[key] = None
        try:
            results = predicate.evaluate_combinations(
                lowering.csp, [layout.domain for layout in layouts], has_timed_out
            )
        except Exception:  # the function may raise only on values that the search never reaches
            if not scope:
                raise
        else:
            check_timeout(results is None)
            post_functions[key] = lowering.relations.compile_flags(
                scope, np.array(results).reshape(sizes)
            )
    if post := post_functions.get(key):
        post(scope)
    else:
        lowering.predicates.add(
            predicate, key if can_tabulate and key not in post_functions else None
        )


def estimate_looseness(constraint: Predicate, csp: CSP, layouts: Sequence[DomainLayout]) -> float:
    def is_allowed(values: Sequence[int]) -> bool:
        check_timeout()
        try:
            return bool(constraint.function(*map(csp.shown, constraint.scope, values)))
        except Exception:  # the search may never reach these values
            return False

    samples = [
        column.ravel().tolist() for column in np.broadcast_arrays(*generate_assignments(layouts))
    ]
    return estimate_true_fraction(
        np.array(list(map(is_allowed, zip(*samples, strict=True)))), layouts
    )
