"""Instantiate one expression for many argument lists in bulk, for groups and predicates."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import repeat

import numpy as np

from csp_backend.building.builder import CSPBuilder
from csp_backend.constraints.intension import Intension
from csp_backend.modelling.problem import Integers
from csp_backend.modelling.terms import Term, apply_to_scope, count_nodes, renumber_variables

_PADDING = -1


def add_instances(
    builder: CSPBuilder, term: Term, rows: Integers, get_literal: Callable[[int], Term]
) -> None:
    """Add `term`, whose variables are columns, once for each row of arguments.

    An argument is a variable's index or, if negative, a code that `get_literal` maps to a term.
    Rows that give the same term share an `Intension`, and no scope repeats a variable.
    """
    sorted_rows = np.sort(rows, axis=1)
    if sorted_rows.min(initial=0) >= 0 and (sorted_rows[:, 1:] != sorted_rows[:, :-1]).all():
        return builder.add(Intension(rows, term))
    patterns, pattern_indices, variables = _split_arguments(builder, rows, get_literal)
    positions, is_first = _number_variables_by_row(variables.reshape(len(rows), -1))
    # An argument is identified by its pattern and the positions of its variables in the scope.
    keys = np.dstack([pattern_indices, positions.reshape(variables.shape)])
    order = np.lexsort(keys.reshape(len(rows), -1).T)
    keys, is_first = keys[order], is_first[order]
    starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]).any(axis=(1, 2))])
    builder.reserve_terms(
        len(starts) * count_nodes([term]) * max(count_nodes([pattern]) for pattern in patterns)
    )

    @cache
    def make_argument(pattern: int, *scope_positions: int) -> Term:
        return apply_to_scope(patterns[pattern], scope_positions)

    arguments = [
        list(map(make_argument, *column)) for column in keys[starts].transpose(1, 2, 0).tolist()
    ]
    scope_variables = variables.reshape(is_first.shape)[order][is_first]
    counts, arities = np.diff(starts, append=len(rows)), is_first[starts].sum(axis=1)
    ends = (counts * arities).cumsum()
    scopes = [
        scope_variables[end - count * arity : end].reshape(count, arity)
        for end, count, arity in zip(ends.tolist(), counts.tolist(), arities.tolist(), strict=True)
    ]
    builder.add_template_instances(
        map(Intension, scopes, _instantiate_term(term, arguments)), term, patterns
    )


def _split_arguments(
    builder: CSPBuilder, rows: Integers, get_literal: Callable[[int], Term]
) -> tuple[list[Term], Integers, Integers]:
    """Return the distinct patterns, and each argument's pattern index and variables.

    A pattern is an argument whose variables are renumbered from 0.
    """
    codes, inverse = np.unique(rows.ravel(), return_inverse=True)
    literals = [renumber_variables(get_literal(code)) for code in codes[codes < 0].tolist()]
    width = max([1, *(len(scope) for _, scope in literals)])
    builder.reserve_terms(rows.size * width)
    indices_by_pattern: dict[Term, int] = {("var", 0): 0}
    table = np.full((len(codes), 1 + width), _PADDING)
    table[:, 0], table[:, 1] = 0, codes.clip(_PADDING)
    for table_row, (pattern, scope) in zip(table, literals, strict=False):
        table_row[: 1 + len(scope)] = (
            indices_by_pattern.setdefault(pattern, len(indices_by_pattern)),
            *scope,
        )
    arguments = table[inverse].reshape(*rows.shape, -1)
    return list(indices_by_pattern), arguments[:, :, 0], arguments[:, :, 1:]


def _number_variables_by_row(variables: Integers) -> tuple[Integers, np.ndarray]:
    """Number the variables of each row as they first appear, and mark those first appearances."""
    row_keys = variables + np.arange(len(variables))[:, None] * (variables.max() + 2)
    _, first_indices, inverse = np.unique(row_keys.ravel(), return_index=True, return_inverse=True)
    first = first_indices[inverse].reshape(variables.shape)
    is_first = (first == np.arange(first.size).reshape(first.shape)) & (variables != _PADDING)
    positions = (is_first.cumsum(axis=1) - 1).ravel()[first]
    return np.where(variables == _PADDING, _PADDING, positions), is_first


def _instantiate_term(term: Term, arguments: Sequence[Sequence[Term]]) -> Iterable[Term]:
    """Yield instance i of `term`, in which ``arguments[v][i]`` replaces each variable v."""
    if isinstance(term, int):
        return repeat(term)
    if term[0] == "var":
        return arguments[term[1]]
    return zip(repeat(term[0]), *[_instantiate_term(operand, arguments) for operand in term[1:]])
