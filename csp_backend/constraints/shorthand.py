"""A global constraint that is defined by its decomposition."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from csp_backend.constraints.intension import convert_to_constraints
from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.problem import Constraint, Domain, Formatter, Parts, merge_groups
from csp_backend.modelling.terms import Term


@dataclass(frozen=True, eq=False)
class Shorthand(Constraint):
    """The conjunction of `members`. `tag` and `given` are its XCSP3 name and child elements."""

    tag: str
    given: tuple[tuple[str, Any], ...]
    members: tuple[Constraint, ...]

    def is_satisfied(self, assignment: Assignment) -> bool:
        return not any(member.find_violated([member], assignment) for member in self.members)

    def decompose(self, domains: Sequence[Domain]) -> Parts:
        return iter(self.members)

    def format_with(self, format_value: Formatter) -> str:
        arguments = [f"{tag.split()[0]}={format_value(content)}" for tag, content in self.given]
        return f"{self.tag}({', '.join(arguments)})"


def create_shorthand(
    tag: str, parts: Iterable[Constraint | Term], *children: tuple[str, Any]
) -> Shorthand:
    """`children` are (tag, content) pairs. Those that are empty are dropped, except lists."""
    nonempty_children = tuple(part for part in children if part[1] or part[0].startswith("list"))
    return Shorthand(tag, nonempty_children, merge_groups(convert_to_constraints(parts)))


def format_list_tag(start: int) -> str:
    """Return the tag of a list that is indexed from `start`."""
    return f'list startIndex="{start}"' if start else "list"
