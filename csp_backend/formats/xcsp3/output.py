"""Format constraints as lines of XCSP3, in the basic forms that other solvers also read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, groupby, pairwise
from typing import Any
lazy from xml.sax.saxutils import quoteattr

from csp_backend.constraints.intension import convert_to_constraints
from csp_backend.formats.xcsp3.auxiliary import AUXILIARY_CLASS
from csp_backend.modelling.bounds import is_within_range
from csp_backend.modelling.formulas import (
    COMPARISON_OPERATORS,
    Terms,
    is_variable,
    make_conjunction,
    make_definedness_guards,
    make_membership,
    make_selection_tree,
)
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.problem import CSP, Constraint, Integers
from csp_backend.modelling.terms import Term, count_nodes
from hh_core.text import escape_control_characters

type Writer = Callable[[Any, XCSP3Output], Iterator[str]]

#: The class of a block whose note is the name of a constraint group.
GROUP_CLASS = "constraintGroup"
_LOGIC = ("not", "and", "or", "xor", "iff", "imp")
_CONDITIONS = frozenset([*COMPARISON_OPERATORS, *_LOGIC, "in", "notin"])


def write_constraints(output: XCSP3Output) -> Iterator[str]:
    csp = output.csp
    lines = list(_write_named_groups(output))
    if output.auxiliary_variables:
        yield f'<block class="{AUXILIARY_CLASS}">'
        for term, index in output.auxiliary_variables.items():
            equation = "eq", ("var", index), term
            yield f"  <intension> {output.format_terms([equation])} </intension>"
        yield "</block>"
    yield from lines
    # Other solvers ignore an unreferenced variable, and XCSP3 has no empty domain.
    for index, values in enumerate(csp.domains):
        if not values:
            yield from output.write_parts(("ne", ("var", index), 0))
        elif index not in output.referenced_indices and len(values) > 1:
            yield from output.write_parts(("ge", ("var", index), values[0]))


def _write_named_groups(output: XCSP3Output) -> Iterator[str]:
    """Write the constraints in their order, with a block around each run of one named group."""
    csp = output.csp
    names = {index: name for name, indices in csp.constraint_groups.items() for index in indices}
    for name, indices in groupby(range(len(csp.constraints)), names.get):
        lines = list(output.write_parts(*[csp.constraints[index] for index in indices]))
        if name is None or not lines:
            yield from lines
        else:
            yield f'<block class="{GROUP_CLASS}" note={quoteattr(escape_control_characters(name))}>'
            yield from (f"  {line}" for line in lines)
            yield "</block>"


class XCSP3Output:
    def __init__(
        self, csp: CSP, ids: Sequence[str], prefix: str, writers: Mapping[type[Constraint], Writer]
    ) -> None:
        """`prefix` followed by an index past the last variable must not be among `ids`."""
        self.csp, self.ids, self._prefix = csp, list(ids), prefix
        self._writers = writers
        self.referenced_indices: set[int] = set()
        self.auxiliary_variables: dict[Term, int] = {}

    def convert_to_variable(self, term: Term) -> Term:
        """Return `term` if it is a variable, else an auxiliary variable that equals it."""
        if is_variable(term):
            return term
        if term not in self.auxiliary_variables:
            self.auxiliary_variables[term] = len(self.ids)
            self.ids.append(f"{self._prefix}{len(self.ids)}")
        return "var", self.auxiliary_variables[term]

    def convert_to_variables(self, terms: Terms) -> list[Term]:
        return list(map(self.convert_to_variable, terms))

    def convert_to_uniform(self, terms: Terms) -> list[Term]:
        """Return `terms` as all constants or all variables, as most XCSP3 lists require."""
        return (
            list(terms)
            if all(isinstance(term, int) for term in terms)
            else self.convert_to_variables(terms)
        )

    def write_range_guards(self, terms: Terms, values: range) -> Iterator[str]:
        """Constrain index `terms` to `values`, which other solvers assume without checking."""
        for term in terms:
            if not is_within_range(term, values, self.csp.domains):
                yield from self.write_parts(make_membership(term, values))

    def expand_elements(self, term: Term) -> Term:
        """Replace each "element" operator, which XCSP3's expressions lack, by nested "if"s."""
        if isinstance(term, int) or term[0] == "var":
            return term
        if term[0] != "element":
            return (term[0], *map(self.expand_elements, term[1:]))
        index, *items = map(self.expand_elements, term[1:])
        guards = make_definedness_guards([index, *items])
        if not is_within_range(term[1], range(len(items)), self.csp.domains):
            guards.append(make_membership(index, range(len(items))))
        check_term_count(len(items) * count_nodes([index]))
        tree = make_selection_tree(index, items)
        # Dividing by a false condition makes the result undefined.
        return ("div", tree, make_conjunction(guards)) if guards else tree

    def reference_variable(self, index: int) -> str:
        self.referenced_indices.add(index)
        return self.ids[index]

    def format_scope(self, scope: Iterable[int]) -> str:
        return " ".join(map(self.reference_variable, scope))

    @staticmethod
    def format_term(term: Term, format_name: Callable[[int], str]) -> str:
        if isinstance(term, int):
            return str(int(term))
        if term[0] == "var":
            return format_name(term[1])
        operands = [XCSP3Output.format_term(operand, format_name) for operand in term[1:]]
        return f"{term[0]}({','.join(operands)})"

    def format_terms(self, items: Iterable[Term | range], separator: str = " ") -> str:
        return separator.join(
            f"{item.start}..{item.stop - 1}"
            if isinstance(item, range)
            else self.format_term(
                normalize_for_writing(self.expand_elements(item)), self.reference_variable
            )
            for item in items
        )

    def format_element(self, tag: str, *parts: tuple[str, Any]) -> str:
        """`tag` may include attributes. A part contains text, a condition, terms or rows."""
        return _wrap_in_tag(
            tag,
            " ".join(
                _wrap_in_tag(name, self._format_content(name, value)) for name, value in parts
            ),
        )

    def format_condition(self, condition: Any) -> str:
        name, operand = condition
        if name in ("in", "notin") and not isinstance(operand, range):
            return f"({name},{{{self.format_terms(operand, ',')}}})"
        operands = [operand] if name in ("in", "notin") else self.convert_to_uniform([operand])
        return f"({name},{self.format_terms(operands)})"

    def _format_content(self, tag: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        if tag == "condition":
            return self.format_condition(value)
        if value and isinstance(value[0], list):
            return "".join(f"({self.format_terms(row, ',')})" for row in value)
        return self.format_terms(value)

    def write_parts(self, *parts: Constraint | Term) -> Iterator[str]:
        for constraint in convert_to_constraints(parts):
            if write := self._writers.get(type(constraint)):
                yield from write(constraint, self)
            else:
                yield from self.write_parts(*constraint.decompose(self.csp.domains))

    def write_contradiction(self) -> Iterator[str]:
        for index, values in enumerate(self.csp.domains[:1]):
            yield from self.write_parts(("lt", ("var", index), values[0] if values else 0))
        if not self.csp.names:
            yield "<intension> eq(0,1) </intension>"

    def write_group(
        self, scopes: Integers, format_line: Callable[[Callable[[int], str]], str]
    ) -> Iterator[str]:
        """Write one constraint or a group. `format_line` takes a function that names a column."""
        if len(scopes) == 1:
            yield format_line(lambda column: self.reference_variable(int(scopes[0, column])))
        elif len(scopes):
            parameter_indices: dict[int, int] = {}
            yield "<group>"
            yield "  " + format_line(
                lambda column: f"%{parameter_indices.setdefault(column, len(parameter_indices))}"
            )
            for arguments in scopes[:, list(parameter_indices)].tolist():
                yield f"  <args> {self.format_scope(arguments)} </args>"
            yield "</group>"

    def has_lower_bound(self, term: Any, start: int) -> bool:
        return is_variable(term) and all(low >= start for low in self.csp.domains[term[1]][:1])


def _wrap_in_tag(tag: str, content: str) -> str:
    return f"<{tag}> {content} </{tag.split()[0]}>"


def convert_to_condition(term: Any) -> Any:
    is_condition = not isinstance(term, int) and term[0] in _CONDITIONS
    return term if is_condition else ("ne", term, 0)


def normalize_for_writing(term: Any) -> Any:
    """Rewrite `term` so that logic applies only to conditions, and comparisons are binary."""
    if isinstance(term, int) or term[0] == "var":
        return term
    name, operands = term[0], [normalize_for_writing(operand) for operand in term[1:]]
    if name in _LOGIC:
        operands = list(map(convert_to_condition, operands))
    elif name == "if":
        operands[0] = convert_to_condition(operands[0])
    if len(operands) == 1 and name in ("add", "mul", "min", "max", "and", "or", "xor"):
        return operands[0]
    if len(operands) > 2 and name in ("eq", "iff", "ne"):
        pairs = combinations(operands, 2) if name == "ne" else pairwise(operands)
        return ("and", *[(name, *pair) for pair in pairs])
    return (name, *operands)
