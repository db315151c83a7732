"""Reduce a model to constraints that have a translation, and that can be pickled for the worker."""

import math
from collections.abc import Generator
from itertools import batched, product

import numpy as np

from csp_backend.backends.cp_sat.translation import TRANSLATORS
from csp_backend.constraints.intension import convert_to_constraints
from csp_backend.constraints.predicate import Predicate
from csp_backend.constraints.table import Table
from csp_backend.errors import UnsupportedError
from csp_backend.modelling.formatting import format_constraint
from csp_backend.modelling.problem import CSP, Constraint, Objective

#: The most calls that tabulate one predicate, and all of a model's.
MAX_PREDICATE_CALLS, MAX_TOTAL_CALLS = 100_000, 2_000_000
CALLS_PER_STEP = 16


def flatten_model(csp: CSP) -> Generator[None, None, CSP]:
    """Decompose and tabulate, yielding after every `CALLS_PER_STEP` calls of a predicate."""
    constraints: list[Constraint] = []
    predicates: list[Predicate] = []
    pending = list(csp.constraints[::-1])
    while pending:
        constraint = pending.pop()
        if type(constraint) in TRANSLATORS:
            constraints.append(constraint)
        elif isinstance(constraint, Predicate):
            predicates.append(constraint)
        elif type(constraint).decompose is Constraint.decompose:
            raise UnsupportedError(f"{type(constraint).__name__} has no decomposition")
        else:
            pending += convert_to_constraints(constraint.decompose(csp.domains))[::-1]
    remaining_calls = MAX_TOTAL_CALLS
    for predicate in predicates:
        n_calls = math.prod(len(csp.domains[index]) for index in set(predicate.scope))
        if n_calls > min(MAX_PREDICATE_CALLS, remaining_calls):
            raise UnsupportedError(
                f"{format_constraint(csp, predicate)} has {n_calls:,} combinations of values; the "
                f"limit is {MAX_PREDICATE_CALLS:,}, and {MAX_TOTAL_CALLS:,} for all predicates"
            )
        remaining_calls -= n_calls
    for predicate in predicates:
        constraints.append((yield from _tabulate_predicate(csp, predicate)))
    objective = csp.objective and Objective(csp.objective.term, csp.objective.maximize)
    return CSP(tuple(range(len(csp.names))), csp.domains, tuple(constraints), objective=objective)


def _tabulate_predicate(csp: CSP, original: Predicate) -> Generator[None, None, Table]:
    """Return the allowed tuples or the forbidden ones, whichever are fewer."""
    predicate = original.merge_repeated_variables()
    scope, rows_by_result = predicate.scope, {True: list[tuple](), False: list[tuple]()}
    rows = product(*[csp.domains[index] for index in scope])
    for batch in batched(rows, CALLS_PER_STEP, strict=False):
        for row in batch:
            try:
                is_allowed = bool(predicate.function(*map(csp.shown, scope, row)))
            except Exception as error:  # other constraints may exclude this row from every search
                raise UnsupportedError(
                    f"{format_constraint(csp, original)} raised {error!r} on {row}"
                ) from error
            rows_by_result[is_allowed].append(row)
        yield
    supports = len(rows_by_result[True]) <= len(rows_by_result[False])
    tuples = np.array(rows_by_result[supports], np.int64)
    return Table(np.array([scope], np.int64), tuples.reshape(len(tuples), len(scope)), supports)
