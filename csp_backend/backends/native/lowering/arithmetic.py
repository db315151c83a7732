"""Terms in a normal form, with their bounds, their values on arrays and their postfix programs.

In the normal form every operator is total, and conditions are 0 or 1. Where the original is
undefined, the result is 0 and a guard falsifies the comparison around it. An
element's index is instead clamped to its range.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from csp_backend.backends.native.engine.propagators.expression import (
    OPERATIONS,
    apply_interval_operation,
)
from csp_backend.backends.native.lowering.layouts import DomainLayout
from csp_backend.errors import ModelError
from csp_backend.modelling.formulas import join_terms, make_selection_tree
from csp_backend.modelling.limits import MAX_MAGNITUDE, check_limit
from csp_backend.modelling.terms import OPERATORS, Term

CONDITIONS = {"le", "lt", "eq", "ne", "in", "notin", "and", "or"}
_LOGICAL = CONDITIONS | {"ge", "gt", "not", "imp", "iff", "xor"}
_OPPOSITES = {"le": "lt", "eq": "ne", "in": "notin", "and": "or"}
_OPPOSITES |= {opposite: operator for operator, opposite in _OPPOSITES.items()}


def join_conditions(operator: str, conditions: Sequence[Term]) -> Term:
    """Return the "and" or "or" of `conditions`, with nested uses of `operator` flattened."""
    operands: list[Term] = []
    for condition in conditions:
        is_nested = not isinstance(condition, int) and condition[0] == operator
        operands += condition[1:] if is_nested else [condition]  # type: ignore[index]
    return join_terms(operator, operands, int(operator == "and"))


def negate_condition(condition: Term) -> Term:
    if isinstance(condition, int):
        return 1 - condition
    operator, *operands = condition
    if operator in ("and", "or"):
        operands = list(map(negate_condition, operands))
    return (_OPPOSITES[operator], *(operands[::-1] if operator in ("le", "lt") else operands))


def normalize_condition(term: Term) -> Term:
    """Return the normal form of ``term != 0``."""
    if isinstance(term, int):
        return int(term != 0)
    operator, *operands = term if term[0] in _LOGICAL else ("ne", term, 0)
    if operator in ("and", "or", "not", "imp", "iff", "xor"):
        parts = list(map(normalize_condition, operands))
        if operator == "not":
            return negate_condition(parts[0])
        if operator == "imp":
            return join_conditions("or", [negate_condition(parts[0]), parts[1]])
        if operator == "iff":
            return join_conditions("and", [("eq", *pair) for pair in pairwise(parts)])
        if operator == "xor":
            return ("ne", *parts) if len(parts) == 2 else ("eq", ("mod", ("add", *parts), 2), 1)
        return join_conditions(operator, parts)

    guards: list[Term] = []
    if operator in ("in", "notin"):
        element, *members = (
            normalize_integer(operand, guards) for operand in (operands[0], *operands[1][1:])
        )
        membership: Term
        if members and all(isinstance(member, int) for member in members):
            membership = ("in", element, ("set", *sorted(set(members))))
        else:
            membership = join_conditions("or", [("eq", element, member) for member in members])
        return join_conditions(
            "and", [*guards, membership if operator == "in" else negate_condition(membership)]
        )
    parts = [normalize_integer(operand, guards) for operand in operands]
    match operator, parts:
        case ("eq" | "ne", [(name, *_) as element, 0 | 1 as value]) if name in CONDITIONS:
            return element if (operator == "eq") == (value == 1) else negate_condition(element)
    if operator in ("ge", "gt"):
        operator, parts = "l" + operator[1], parts[::-1]
    pairs = combinations(parts, 2) if operator == "ne" else pairwise(parts)
    return join_conditions("and", [*guards, *[(operator, *pair) for pair in pairs]])


def normalize_integer(term: Term, guards: list[Term]) -> Term:
    """Return the normal form of `term`, and append to `guards` the conditions that define it."""
    if isinstance(term, int) or term[0] == "var":
        return term
    operator = term[0]
    if operator in _LOGICAL:
        return normalize_condition(term)
    if operator == "if":
        test = normalize_condition(term[1])
        branches = []
        for branch, is_skipped in (term[2], negate_condition(test)), (term[3], test):
            branch_guards: list[Term] = []
            branches.append(normalize_integer(branch, branch_guards))
            guards += [join_conditions("or", [is_skipped, guard]) for guard in branch_guards]
        return ("if", test, *branches)
    if operator == "element":
        index, *items = (normalize_integer(operand, guards) for operand in term[1:])
        guards += ("le", 0, index), ("lt", index, len(items))
        return ("element", index, *items)
    if operator not in OPERATORS or operator == "set":
        raise ModelError(f"{operator!r} is not an operator on integers")
    parts = [normalize_integer(operand, guards) for operand in term[1:]]
    last = parts[-1]
    if operator in ("div", "mod") and not (isinstance(last, int) and last != 0):
        guards.append(("ne", last, 0))
    elif operator == "pow" and not (isinstance(last, int) and last >= 0):
        guards.append(("le", 0, last))
    elif operator == "neg":
        return ("sub", 0, last)
    elif operator == "sqr":
        return ("pow", ("abs", last), 2)
    elif operator == "dist":
        return ("abs", ("sub", *parts))
    return last if len(parts) == 1 and operator != "abs" else (operator, *parts)


def compute_bounds(term: Term, layouts: Sequence[DomainLayout]) -> tuple[int, int]:
    """Return bounds on the value of `term`. Refuse one that could overflow 64 bits."""
    if isinstance(term, int):
        check_limit(abs(term), MAX_MAGNITUDE, "the magnitude of a constant")
        return term, term
    operator = term[0]
    if operator == "var":
        return layouts[term[1]].low, layouts[term[1]].high
    ranges = [compute_bounds(operand, layouts) for operand in term[1:]]
    if operator in CONDITIONS or operator == "set":
        return 0, 1
    if operator == "if":
        return min(ranges[1][0], ranges[2][0]), max(ranges[1][1], ranges[2][1])
    if operator == "element":
        return min(low for low, _ in ranges[1:]), max(high for _, high in ranges[1:])
    operation, result = OPERATIONS.index(operator), ranges[0]
    for other in ranges[1:] or [(0, 0)]:
        result = apply_interval_operation(operation, *result, *other)
        check_limit(max(map(abs, result)), MAX_MAGNITUDE, "the magnitude of an expression")
    return result


def _compute_remainder(dividend: Any, divisor: Any) -> Any:
    return np.fmod(dividend, np.where(divisor, divisor, 1), dtype=np.int64)


_ARRAY_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": partial(np.add, dtype=np.int64),  # or numpy would add conditions as booleans
    "sub": partial(np.subtract, dtype=np.int64),
    "mul": partial(np.multiply, dtype=np.int64),
    "div": lambda a, b: (a - _compute_remainder(a, b)) // np.where(b, b, 1) * (b != 0),
    "mod": _compute_remainder,
    "pow": lambda a, b: np.power(a, np.maximum(b, 0), dtype=np.int64) * (b >= 0),
    "min": np.minimum,
    "max": np.maximum,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
}


def _select_items(index: Any, *items: Any) -> Any:
    index = np.clip(np.asarray(index, np.int64), 0, len(items) - 1)
    result = np.array([item if isinstance(item, int) else 0 for item in items], np.int64)[index]
    for position, item in enumerate(items):
        if not isinstance(item, int):
            result = np.where(index == position, item, result)
    return result


def evaluate_on_arrays(term: Term, columns: Sequence[Any]) -> Any:
    """Evaluate `term`, with an array in `columns` for each variable."""
    if isinstance(term, int):
        return term
    operator = term[0]
    if operator == "var":
        return columns[term[1]]
    if operator in ("in", "notin"):
        return np.isin(
            evaluate_on_arrays(term[1], columns), term[2][1:], invert=operator == "notin"
        )
    operands = (evaluate_on_arrays(operand, columns) for operand in term[1:])
    if operator == "if":
        return np.where(*operands)
    if operator == "element":
        return _select_items(*operands)
    return abs(*operands) if operator == "abs" else reduce(_ARRAY_OPERATIONS[operator], operands)


def compile_postfix(term: Term) -> list[int]:
    """Return the (opcode, argument) pairs that the `expression` propagator executes."""
    if isinstance(term, int):
        return [OPERATIONS.index("const"), term]
    operator, *operands = term
    if operator == "var":
        return [OPERATIONS.index("var"), operands[0]]
    if operator in ("lt", "ne", "notin"):
        return compile_postfix(("sub", 1, negate_condition(term)))
    if operator == "in":
        return compile_postfix(
            ("or", 0, *[("eq", operands[0], member) for member in operands[1][1:]])
        )
    if operator == "element":
        return compile_postfix(make_selection_tree(operands[0], operands[1:]))
    step = [OPERATIONS.index({"and": "min", "or": "max"}.get(operator, operator)), 0]
    if operator == "if":
        return [
            *compile_postfix(operands[0]),
            *compile_postfix(operands[1]),
            *compile_postfix(operands[2]),
            *step,
        ]
    program = compile_postfix(operands[0])
    for operand in operands[1:] or [0]:
        program += compile_postfix(operand) + step
    return program
