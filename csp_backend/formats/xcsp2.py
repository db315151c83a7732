"""XCSP 2.0 and 2.1 in abridged notation. Counts such as nbTuples are redundant and ignored."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from csp_backend.building.builder import CSPBuilder
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.cumulative import Cumulative
from csp_backend.constraints.element import decompose_element
from csp_backend.constraints.table import Table
from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.elements import (
    Node,
    check_element,
    check_instance_type,
    format_excerpt,
    get_attribute,
    get_children,
    get_text,
    make_unsupported_error,
    make_weighted_error,
    read_elements,
)
from csp_backend.formats.notation import (
    INTEGER,
    parse_domain,
    parse_expression,
    parse_integer,
    split_words,
)
from csp_backend.formats.templates import add_instances
from csp_backend.formats.tuples import parse_xcsp2_tuples
from csp_backend.modelling import formulas
from csp_backend.modelling.formulas import COMPARISON_OPERATORS
from csp_backend.modelling.problem import CSP, Domain, Integers, Parts
from csp_backend.modelling.terms import Term, renumber_variables

_BOOLEANS = {"false": 0, "true": 1}


class XCSP2Reader:
    def __init__(self) -> None:
        self.builder = CSPBuilder()
        self.domains: dict[str, Domain] = {}
        self.relations: dict[str, tuple[Integers, bool]] = {}
        self.predicates: dict[str, tuple[Term, int]] = {}
        # For each relation or predicate, a row of argument codes for each constraint that uses it.
        self.argument_rows: dict[str, list[list[int]]] = defaultdict(list)
        self.constants: dict[int, int] = {}

    def read_instance(self, root: Node) -> CSP:
        read_elements([root], lambda node: check_element(get_children(node), ["instance"]))
        read_elements(root, self.read_section)
        constants = list(self.constants)
        for name, rows in self.argument_rows.items():
            scopes = np.array(rows, np.int64)
            if name in self.relations:
                self.builder.add(Table(scopes, *self.relations[name]))
            else:
                term, used_columns = renumber_variables(self.predicates[name][0])
                scopes = scopes.take(np.array(used_columns, np.intp), axis=1)
                add_instances(self.builder, term, scopes, lambda code: constants[~code])
        return self.builder.build()

    def read_section(self, node: Node) -> None:
        if node.tag == "presentation":
            return check_instance_type(node.get("type", "CSP"))
        if node.get("maximalCost") or node.tag == "functions":
            raise make_weighted_error("this one has costs")
        readers = {
            "domains": self.read_domain,
            "variables": self.read_variable,
            "relations": self.read_relation,
            "predicates": self.read_predicate,
            "constraints": self.read_constraint,
        }
        check_element(node, readers, ["nb" + node.tag.capitalize()])
        read_elements(get_children(node), readers[node.tag])

    def read_domain(self, node: Node) -> None:
        check_element(node, ["domain"], ["name", "nbValues"])
        self.domains[_get_unique_name(node, self.domains)] = parse_domain(
            get_text(node), self.builder
        )

    def read_variable(self, node: Node) -> None:
        check_element(node, ["variable"], ["name", "domain"])
        domain = _look_up(self.domains, get_attribute(node, "domain"), "domain")
        self.builder.declare_variables([get_attribute(node, "name")], domain)

    def read_relation(self, node: Node) -> None:
        semantics = get_attribute(node, "semantics")
        if semantics == "soft":
            raise make_weighted_error("this relation is soft")
        if semantics not in ("supports", "conflicts"):
            raise UnsupportedError(f'semantics="{semantics}" is not supported')
        check_element(node, ["relation"], ["name", "arity", "nbTuples", "semantics"])
        arity = parse_integer(get_attribute(node, "arity").strip())
        if arity < 1:
            raise ModelError(f"the arity is {arity}")
        tuples = parse_xcsp2_tuples(get_text(node), arity, self.builder)
        name = _get_unique_name(node, self.relations, self.predicates)
        self.relations[name] = (tuples, semantics == "supports")

    def read_predicate(self, node: Node) -> None:
        check_element(node, ["predicate"], ["name"])
        formal_parameters, functional = node.find("parameters"), node.find("expression/functional")
        if formal_parameters is None or functional is None:
            raise UnsupportedError("only <parameters> with a <functional> expression are supported")
        for child in node[2:]:
            raise make_unsupported_error(child)
        declarations = split_words(get_text(formal_parameters))
        names = declarations[1::2]
        if declarations[::2] != ["int"] * len(names) or len(set(names)) < len(names):
            raise ModelError("the parameters must have the form `int X0 int X1`")
        leaves = _BOOLEANS | {name: ("var", position) for position, name in enumerate(names)}
        term = parse_expression(
            get_text(functional),
            lambda word: (
                parse_integer(word) if INTEGER.match(word) else _look_up(leaves, word, "parameter")
            ),
        )
        self.predicates[_get_unique_name(node, self.relations, self.predicates)] = (
            term,
            len(names),
        )

    def read_constraint(self, node: Node) -> None:
        check_element(node, ["constraint"], ["name", "arity", "scope", "reference"])
        reference, scope = get_attribute(node, "reference"), get_attribute(node, "scope")
        parameters = None
        for child in get_children(node):
            if parameters is not None or reference in self.relations:
                raise make_unsupported_error(child)
            check_element(parameters := child, ["parameters"])
        if reference.startswith("global:"):
            parameter_text = (
                f"[ {scope} ]" if parameters is None else _serialize_parameters(parameters)
            )
            return self.builder.add(
                *self.read_global(reference, self.parse_parameters(parameter_text))
            )
        if reference in self.relations:
            arity = self.relations[reference][0].shape[1]
            row = [_look_up(self.builder.indices, name, "variable") for name in split_words(scope)]
        else:
            arity = _look_up(self.predicates, reference, "relation or predicate")[1]
            row = list(
                map(
                    self.encode_argument,
                    split_words(scope if parameters is None else get_text(parameters)),
                )
            )
        if len(row) != arity:
            raise ModelError(f"{reference} takes {arity} arguments, not {len(row)}")
        self.argument_rows[reference].append(row)

    def encode_argument(self, word: str) -> int:
        """Return a variable's index, or ``~position`` in `constants`."""
        if word in self.builder.indices or not INTEGER.match(word):
            return _look_up(self.builder.indices, word, "variable")
        return ~self.constants.setdefault(parse_integer(word), len(self.constants))

    def parse_parameters(self, text: str) -> list[Any]:
        """Parse a global's parameters into lists of terms, and of tags such as ``<eq>``."""
        lists: list[list[Any]] = [[]]
        for word in split_words(re.sub(r"[][{}]", r" \g<0> ", text)):
            if word in "[{" and len(lists) < 3:
                lists.append([])
            elif word in "]}" and len(lists) > 1:
                lists[-2].append(lists.pop())
            elif word.startswith("<"):
                lists[-1].append(word.strip("<>"))
            else:
                code = self.encode_argument(word)
                lists[-1].append(parse_integer(word) if code < 0 else ("var", code))
        if len(lists) > 1:
            raise ModelError(f"a bracket is not closed in {format_excerpt(text)}")
        return lists[0]

    def read_global(self, reference: str, parameters: list[Any]) -> Parts:
        name = reference.removeprefix("global:").lower()
        if name not in ("alldifferent", "weightedsum", "element", "cumulative"):
            raise UnsupportedError(f"{reference} is not supported")
        match name, parameters:
            case ("alldifferent", [list(terms)] | terms) if _are_terms(terms):
                yield AllDifferent(tuple(terms))
            case "weightedsum", [list(pairs), str(comparison), int() | tuple() as limit] if (
                comparison in COMPARISON_OPERATORS and all(_are_terms(pair, 2) for pair in pairs)
            ):
                weights, terms = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
                yield (comparison, formulas.make_sum(terms, weights), limit)
            case "element", [index, list(items), value] if _are_terms([index, *items, value]):
                yield from decompose_element(items, index, ("eq", value), start=1)
            case "cumulative", [list(tasks), int() | tuple() as limit]:
                yield from self.read_cumulative(tasks, limit)
            case _:
                raise ModelError(f"the parameters do not fit {reference}")

    def read_cumulative(self, tasks: list[Any], limit: Term) -> Parts:
        """Each task is its origin, duration, end and height. One of the first three may be nil."""
        origins, lengths, heights = [], [], []
        for task in tasks:
            is_valid = isinstance(task, list) and len(task) == 4 and task[:3].count("nil") <= 1
            if not is_valid or not _are_terms(
                [field for field in task[:3] if field != "nil"] + task[3:]
            ):
                raise ModelError("a task must have the form { origin duration end height }")
            origin, length, end, height = task
            if "nil" not in task:
                yield ("eq", ("add", origin, length), end)
            origins.append(("sub", end, length) if origin == "nil" else origin)
            lengths.append(("sub", end, origin) if length == "nil" else length)
            heights.append(height)
        yield Cumulative(tuple(origins), tuple(lengths), tuple(heights), limit)


def _serialize_parameters(parameters: Node) -> str:
    """Return the text of a global's parameters, including its empty elements."""
    fragments = [parameters.text or ""]
    for child in parameters:
        if child.tag not in (*COMPARISON_OPERATORS, "nil"):
            raise make_unsupported_error(child)
        fragments += [f"<{child.tag}>", child.tail or ""]
    return " ".join(fragments)


def _are_terms(items: Any, length: int | None = None) -> bool:
    is_valid = isinstance(items, list) and length in (None, len(items))
    return is_valid and all(isinstance(item, int | tuple) for item in items)


def _get_unique_name(node: Node, *namespaces: dict[str, Any]) -> str:
    name = get_attribute(node, "name")
    if any(name in names for names in namespaces):
        raise ModelError(f"{format_excerpt(name)} is declared twice")
    return name


def _look_up[T](declarations: dict[Any, T], name: str, kind: str) -> T:
    if name not in declarations:
        raise ModelError(f"the {kind} {format_excerpt(name)} is not declared")
    return declarations[name]
