"""Pattern matching on terms in normal form, to choose between tabulation and decomposition."""

from collections.abc import Sequence
from typing import Any

from csp_backend.backends.native.lowering.arithmetic import CONDITIONS
from csp_backend.backends.native.lowering.relations import MAX_TABULATED_ASSIGNMENTS
from csp_backend.backends.native.lowering.sums import match_literal
from csp_backend.modelling.terms import Term, match_offset_variable, renumber_variables

#: Sums have cheap propagators of their own, which miss only the gaps in domains.
MAX_TABULATED_LINEAR = 2**12
#: The limit for a term whose decomposition prunes about as much as its table.
MAX_TABULATED_DECOMPOSABLE = 2**8


def match_equation(term: Term) -> tuple[int, int, int] | None:
    """Match ``first + offset == second``, or ``!=``, and return (first, second, offset)."""
    match term:
        case ("eq" | "ne", left, right) if (first := match_offset_variable(left)) and (
            second := match_offset_variable(right)
        ):
            return (first[0], second[0], first[1] - second[1]) if first[0] != second[0] else None
    return None


def match_precedence(term: Term) -> tuple[int, int, int] | None:
    """Match ``first + gap <= second``, and return (first, gap, second)."""
    match term:
        case ("le" | "lt" as operator, left, right) if (first := match_offset_variable(left)) and (
            second := match_offset_variable(right)
        ):
            return first[0], first[1] - second[1] + (operator == "lt"), second[0]
    return None


def has_variable_divisor(term: Term) -> bool:
    if isinstance(term, int) or term[0] == "var":
        return False
    if term[0] in ("div", "mod") and not isinstance(term[2], int):
        return True
    return any(map(has_variable_divisor, term[1:]))


def find_index_variables(term: Term) -> list[int]:
    """Return the variables in the indices of "element" subterms."""
    if isinstance(term, int) or term[0] == "var":
        return []
    indices = renumber_variables(term[1])[1] if term[0] == "element" else ()
    return [*indices, *(index for operand in term[1:] for index in find_index_variables(operand))]


def is_linear(term: Term) -> bool:
    if isinstance(term, int) or term[0] == "var":
        return True
    if term[0] == "mul" and sum(not isinstance(operand, int) for operand in term[1:]) > 1:
        return False
    if term[0] in ("add", "sub", "mul"):
        return all(map(is_linear, term[1:]))
    return match_literal(term) is not None


def is_linear_comparison(term: tuple[Any, ...]) -> bool:
    return term[0] in ("le", "lt", "eq", "ne", "and", "or") and all(map(is_linear, term[1:]))


def group_by_variable(parts: Sequence[Term]) -> list[list[Term]]:
    """Group the operands of an "and" or "or" that depend on the same single variable."""
    groups: dict[Any, list[Term]] = {}
    for index, part in enumerate(parts):
        scope = renumber_variables(part)[1]
        groups.setdefault(scope if len(scope) == 1 else index, []).append(part)
    return list(groups.values())


def _count_occurrences(term: Any) -> int:
    """Count variable occurrences. A unary or binary subterm counts each variable once."""
    n_variables = len(renumber_variables(term)[1])
    if n_variables < 3:
        return n_variables
    parts = (
        [group[0] for group in group_by_variable(term[1:])]
        if term[0] in ("and", "or")
        else term[1:]
    )
    return sum(map(_count_occurrences, parts))


def get_tabulation_limit(term: Any, n_variables: int) -> int:
    """Return the maximum number of assignments for which a non-unary `term` is tabulated."""
    if is_linear(term):
        return MAX_TABULATED_LINEAR if n_variables == 2 else MAX_TABULATED_DECOMPOSABLE
    if match_equation(term) or (is_linear_comparison(term) and term[0] not in ("eq", "ne")):
        return 0
    top_operators = {subterm[0] for subterm in (term, *term[1:]) if not isinstance(subterm, int)}
    if term[0] in ("min", "max", "if") or (
        term[0] == "eq" and top_operators & {"min", "max", "if"}
    ):
        return MAX_TABULATED_DECOMPOSABLE
    # Subterms on disjoint variables prune as much separately.
    is_logic = term[0] in ("and", "or") or (
        term[0] in ("eq", "ne") and len(top_operators & CONDITIONS) > 1
    )
    if (is_logic or n_variables > 3) and _count_occurrences(term) == n_variables:
        return MAX_TABULATED_DECOMPOSABLE
    return MAX_TABULATED_ASSIGNMENTS
