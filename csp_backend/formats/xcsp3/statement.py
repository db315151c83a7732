"""One XCSP3 constraint element: the text and attributes of its children."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache

from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.elements import (
    IGNORED_ATTRIBUTES,
    Node,
    check_tail,
    format_excerpt,
    get_text,
)
from csp_backend.formats.notation import parse_integer, parse_interval
from csp_backend.formats.tuples import split_tuples
from csp_backend.formats.xcsp3.variables import VariableTable
from csp_backend.modelling.formulas import COMPARISON_OPERATORS, ORDER_OPERATORS, Condition
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.terms import Term

_CONDITION = re.compile(r"\(\s*+(\w++)\s*+,(.*)\)", re.DOTALL)
_CONDITION_SEPARATOR = re.compile(r"(?<=\))\s*(?=\()")
#: Children that mark an unsupported variant of a constraint.
_UNSUPPORTED_VARIANT_TAGS = frozenset(
    ["machines", "conditions", "total", "set", "mset", "graph", "rules", "patterns"]
)
_SET = re.compile(r"\{(.*)\}|set\((.*)\)", re.DOTALL)


class Statement:
    """Each `take_` method consumes a child or an attribute. `check_consumed` refuses the rest.

    `substitute_arguments` rewrites the text of each child with the arguments of a group.
    """

    def __init__(
        self, node: Node, variables: VariableTable, substitute_arguments: Callable[[str], str] = str
    ) -> None:
        self.tag: str = node.tag
        self.variables = variables
        self._parts: dict[str, list[str]] = {}
        self._attributes = {
            (self.tag, 0, name): attribute_value for name, attribute_value in node.items()
        }
        if node.text and not node.text.isspace():  # the main child may omit its tags
            self._parts["function" if self.tag == "intension" else "list"] = [
                substitute_arguments(node.text)
            ]
        for child in node:
            texts = self._parts.setdefault(child.tag, [])
            for name, attribute_value in child.items():
                self._attributes[child.tag, len(texts), name] = attribute_value
            texts.append(substitute_arguments(get_text(child)))
            check_tail(child)

    def check_consumed(self) -> None:
        for tag in self._parts:
            raise UnsupportedError(f"<{tag}> is not supported here in <{self.tag}>")
        for (tag, _, name), attribute_value in self._attributes.items():
            if name not in IGNORED_ATTRIBUTES:
                raise UnsupportedError(
                    f'the attribute {name}="{attribute_value}" of <{tag}> is not supported'
                )

    def count_children(self, tag: str) -> int:
        return len(self._parts.get(tag, ()))

    def take_texts(self, tag: str) -> list[str]:
        if tag not in self._parts:
            for other in _UNSUPPORTED_VARIANT_TAGS.intersection(self._parts):
                raise UnsupportedError(f"<{other}> is not supported here in <{self.tag}>")
            others = "".join(f"; there is <{other}>" for other in list(self._parts)[:3])
            raise ModelError(f"<{tag}> is missing{others}")
        return self._parts.pop(tag)

    def take_text(self, tag: str) -> str:
        first, *others = self.take_texts(tag)
        if others:
            raise UnsupportedError(f"more than one <{tag}> is not supported in <{self.tag}>")
        return first

    def take_terms(self, tag: str = "list") -> list[Term]:
        return self.variables.parse_terms(self.take_text(tag))

    def take_optional_terms(self, tag: str) -> list[Term] | None:
        return self.take_terms(tag) if self.count_children(tag) else None

    def take_lists(self) -> list[list[Term]]:
        lists = []
        for text in self.take_texts("list"):
            lists.append(self.variables.parse_terms(text))
            self.variables.builder.reserve_terms(len(lists[-1]))
        return lists

    def take_matrix(self, tag: str = "matrix") -> list[list[Term]]:
        return self.variables.parse_matrix(self.take_text(tag))

    def take_term(self, tag: str) -> Term:
        return self.variables.parse_term(self.take_text(tag))

    def take_integers(self, tag: str) -> list[int]:
        """Take the constants of a child, or none if it is absent."""
        terms = self.take_optional_terms(tag) or []
        integers = [term for term in terms if isinstance(term, int)]
        if len(integers) < len(terms):
            raise UnsupportedError(f"variables are not supported in <{tag}>")
        return integers

    def take_order(self) -> str:
        order = self.take_text("operator").strip()
        if order not in ORDER_OPERATORS:
            raise UnsupportedError(f"the operator {format_excerpt(order)} is not supported here")
        return order

    def take_condition(self) -> Condition:
        return self.parse_condition(self.take_text("condition"))

    def take_conditions(self) -> list[Condition]:
        texts = _CONDITION_SEPARATOR.split(self.take_text("conditions"))
        return list(map(self.parse_condition, texts))

    def parse_condition(self, text: str) -> Condition:
        match = _CONDITION.fullmatch(text.strip())
        if not match:
            raise ModelError(f"the condition {format_excerpt(text)} is not of the form (le,10)")
        name, operand = match[1], match[2].strip()
        if name in COMPARISON_OPERATORS:
            return name, self.variables.parse_term(operand)
        if name not in ("in", "notin"):
            raise UnsupportedError(
                f"the operator {format_excerpt(name)} is not supported in a condition"
            )
        if members := _SET.fullmatch(operand):
            member_text = members[1] or members[2] or ""
            return name, tuple(self.variables.parse_terms(member_text.replace(",", " ")))
        return name, parse_interval(operand)

    def take_choice(self, tag: str, name: str, choices: Sequence[str]) -> str:
        """Take an attribute that must be one of `choices`. The first is the default."""
        attribute_value = self._attributes.pop((tag, 0, name), choices[0])
        if attribute_value not in choices:
            raise UnsupportedError(f'the attribute {name}="{attribute_value}" is not supported')
        return attribute_value

    def take_start_index(
        self, tag: str = "list", name: str = "startIndex", position: int = 0
    ) -> int:
        return parse_integer(self._attributes.pop((tag, position, name), "0").strip())

    def parse_transitions(self, text: str) -> list[tuple[Hashable, int, Hashable]]:
        check_term_count(3 * text.count("("))
        parse_value = cache(self.variables.parse_value)
        transitions: list[tuple[Hashable, int, Hashable]] = []
        for row in split_tuples(text):
            if "{" in row or ".." in row:
                raise UnsupportedError(
                    f"the set in the transition {format_excerpt(row)} is not supported"
                )
            if row.count(",") != 2:
                raise ModelError(f"the transition {format_excerpt(row)} is not (state,value,state)")
            state, label, target = row.split(",")
            transitions.append((state.strip(), parse_value(label.strip()), target.strip()))
        return transitions
