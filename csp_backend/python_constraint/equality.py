"""Translate the constraints that only test equality: all different, all equal, set membership."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.predicate import Predicate
from csp_backend.constraints.table import Table
from csp_backend.modelling.problem import Constraint
from csp_backend.modelling.terms import variable
from csp_backend.python_constraint.arithmetic import create_comparison
from csp_backend.python_constraint.calls import TranslationContext
from csp_backend.python_constraint.variables import EncodedVariable, get_ids


def translate_all_different(original: Any, context: TranslationContext) -> list[Constraint]:
    if _have_same_encoding(context.variables):
        return [AllDifferent(tuple(each.term for each in context.variables))]
    # Pairs of variables with the same two encodings share one table of conflicts.
    encodings: dict[tuple[tuple[int, Any], ...], int] = {}
    encoding_indices = {
        v.id: encodings.setdefault(tuple(zip(v.domain, v.values, strict=True)), len(encodings))
        for v in context.variables
    }
    scopes_by_encoding = defaultdict(list)
    for first, second in combinations(get_ids(context.variables), 2):
        key = encoding_indices[first], encoding_indices[second]
        scopes_by_encoding[key].append((first, second))
    integers_by_value: list[dict[Any, list[int]]] = [{} for _ in encodings]
    for encoding, index in encodings.items():
        for integer, value in encoding:
            integers_by_value[index].setdefault(value, []).append(integer)
    tables: list[Constraint] = []
    for (first, second), scopes in scopes_by_encoding.items():
        left, right = integers_by_value[first], integers_by_value[second]
        if conflicts := [(a, b) for v in left for a in left[v] for b in right.get(v, ())]:
            tables.append(Table(np.array(scopes, np.int64), np.array(conflicts, np.int64), False))
    return tables


def translate_all_equal(original: Any, context: TranslationContext) -> list[Constraint]:
    pairs = list(pairwise(get_ids(context.variables)))
    if pairs and _have_same_encoding(context.variables):
        return [Intension(np.array(pairs, np.int64), ("eq", variable(0), variable(1)))]
    return [Predicate(pair, operator.eq) for pair in pairs]


def translate_membership_count(
    original: Any, context: TranslationContext, *, is_member: bool
) -> list[Constraint]:
    """Translate `SomeInSetConstraint` if `is_member`, and otherwise `SomeNotInSetConstraint`."""
    indicators = []
    for each in context.variables:
        pairs = zip(each.domain, each.values, strict=True)
        members = [integer for integer, value in pairs if (value in original._set) == is_member]
        indicators.append(("in", each.term, ("set", *members)))
    bound = "exact" if original._exact else "min"
    return [create_comparison(("add", *indicators), bound, original._n, context.variables)]


def _have_same_encoding(variables: Sequence[EncodedVariable]) -> bool:
    """Return whether the variables' integers are equal exactly when their values are."""
    return all(v.is_numeric for v in variables) or all(v.has_shared_encoding for v in variables)
