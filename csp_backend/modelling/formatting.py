"""Format constraints and terms for messages, with the user's variable names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from csp_backend.modelling.problem import CSP, Constraint
from hh_core.text import escape_control_characters

#: Longer lists and results are abbreviated with an ellipsis.
MAX_LIST_ITEMS, MAX_TEXT_LENGTH = 8, 300

#: `div` and `mod` have no symbol, because they truncate where the operators of Python floor.
_INFIX_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "pow": "**", "and": "&", "or": "|"}
_INFIX_SYMBOLS |= {"xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "ge": ">=", "gt": ">"}
_INFIX_SYMBOLS |= {"imp": "implies", "in": "in", "notin": "not in"}
_PRECEDENCES = {"pow": 3, "mul": 2, "add": 1, "sub": 1}  # comparisons and logic have 0


def format_constraint(csp: CSP, constraint: Constraint | str) -> str:
    """Return one short line, such as ``x + 1 <= y`` or ``all_different([a, b, c])``.

    A string, which is how `find_violation` reports a domain or the objective, is only escaped.
    """
    if not isinstance(constraint, str):
        constraint = constraint.format_with(partial(_format_value, csp))
    ellipsis = "..." if len(constraint) > MAX_TEXT_LENGTH else ""
    return escape_control_characters(constraint[:MAX_TEXT_LENGTH]) + ellipsis


def _format_value(csp: CSP, value: Any) -> str:
    """Format a term, a nested list of terms, or a constant."""
    format_item = partial(_format_value, csp)
    match value:
        case ("var", index):
            return str(csp.names[index])
        case (str(operator), _, _, *_) if operator in _INFIX_SYMBOLS and (
            operator != "ne" or len(value) == 3
        ):
            return _format_infix(csp, operator, value[1:])
        case (str(operator), *operands):
            return f"{operator}({_join_items(operands, ', ', format_item)})"
        case list() | tuple():
            return f"[{_join_items(value, ', ', format_item)}]"
    return str(value)


def _format_infix(csp: CSP, operator: str, operands: Sequence[Any]) -> str:
    variables = [term[1] for term in operands if isinstance(term, tuple) and term[0] == "var"]
    symbols = csp.symbols.get(variables[0], ()) if variables else ()

    def format_operand(operand: Any) -> str:
        match operand:
            case int(code) if 0 <= code < len(symbols):
                return repr(symbols[code])
            case ("set", *members):
                return f"{{{_join_items(members, ', ', format_operand)}}}"
            case (inner_operator, _, _, *_) if inner_operator in _INFIX_SYMBOLS and (
                _PRECEDENCES.get(inner_operator, 0) <= _PRECEDENCES.get(operator, 0)
            ):
                return f"({_format_value(csp, operand)})"
        return _format_value(csp, operand)

    return _join_items(operands, f" {_INFIX_SYMBOLS[operator]} ", format_operand)


def _join_items(items: Sequence[Any], separator: str, format_item: Callable[[Any], str]) -> str:
    texts = list(map(format_item, items[:MAX_LIST_ITEMS]))
    if len(items) > MAX_LIST_ITEMS:
        texts.append(f"... {len(items) - MAX_LIST_ITEMS} more")
    return separator.join(texts)
