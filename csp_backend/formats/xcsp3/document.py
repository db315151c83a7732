"""XCSP3-core instances: the document, and its blocks, groups and slides."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import batched, groupby
from typing import Any

import numpy as np
from lxml import etree

from csp_backend.building.builder import CSPBuilder
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.table import Table
from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.elements import (
    Node,
    check_element,
    check_instance_type,
    get_children,
    get_text,
    read_elements,
)
from csp_backend.formats.notation import parse_integer
from csp_backend.formats.templates import add_instances
from csp_backend.formats.xcsp3.auxiliary import AUXILIARY_CLASS, read_definitions
from csp_backend.formats.xcsp3.objectives import read_objective
from csp_backend.formats.xcsp3.output import GROUP_CLASS
from csp_backend.formats.xcsp3.readers import READERS
from csp_backend.formats.xcsp3.statement import Statement
from csp_backend.formats.xcsp3.variables import (
    COLUMN_MARK,
    END_CODE,
    END_MARK,
    FIRST_COLUMN,
    VariableTable,
)
from csp_backend.modelling import limits
from csp_backend.modelling.formulas import make_definedness_guards
from csp_backend.modelling.problem import CSP, Integers, Parts

#: These elements yield only tables and terms that do not depend on the domains, so a group
#: of them is parsed once.
_GENERIC_TAGS = frozenset(["extension", "intension", "sum", "count", "clause"])
_PARAMETER = re.compile(r"%([0-9]{1,9}|\.\.\.)")
_ARGUMENTS = etree.XPath("args/text()", smart_strings=False)
_HAS_MORE_THAN_ARGUMENTS = etree.XPath("boolean(args/* | args/@* | text()[normalize-space()])")
_HAS_UNUSUAL_TABLE = etree.XPath(
    "boolean(extension/*/@* or extension/*/* or extension/@*[name() != 'id']"
    " or text()[normalize-space()] or extension/text()[normalize-space()])"
)
#: Consecutive tables are parsed together, if there are this many and their text is short.
_MIN_BATCH_TABLES, _MAX_BATCH_TABLES, _MAX_BATCH_CHARACTERS = 8, 512, 2**20
_END_OF_ROW = f" {END_MARK} "


class XCSP3Reader:
    def __init__(self, root: Node) -> None:
        self.root, self.builder = root, CSPBuilder()
        self.variables = VariableTable(self.builder, read_definitions(root))
        self.depth, self.in_definitions = 0, False

    def read_document(self) -> CSP:
        check_instance_type(self.root.get("type", "CSP"), ["CSP", "COP"])
        read_elements([self.root], self.read_instance)
        self.variables.finish_variables()
        return self.builder.build()

    def read_instance(self, node: Node) -> None:
        check_element(node, ["instance"], ["format", "type"])
        if node.get("format", "XCSP3").upper() != "XCSP3":
            raise UnsupportedError(f'format="{node.get("format")}" is not supported')
        read_elements(get_children(node), self.read_section)
        if node.find("variables") is None:
            raise ModelError("<variables> is missing")
        if node.get("type", "").upper() == "COP" and not self.builder.objective:
            raise ModelError('an instance of type="COP" needs an objective')

    def read_section(self, node: Node) -> None:
        check_element(
            node, ["variables", "constraints", "objectives", "annotations"], ["combination"]
        )
        if node.tag == "variables":
            read_elements(get_children(node), self.variables.read_declaration)
        elif node.tag == "constraints":
            self.read_constraints(node)
        elif node.tag == "objectives":
            read_elements(get_children(node), self.read_objective)

    def read_objective(self, node: Node) -> None:
        check_element(node, ["minimize", "maximize"], ["type"])
        if self.builder.objective:
            raise UnsupportedError("more than one objective is not supported")
        statement = Statement(node, self.variables)
        self.builder.set_objective(read_objective(statement))
        statement.check_consumed()

    def read_constraints(self, parent: Node) -> None:
        can_batch = len(get_children(parent)) >= _MIN_BATCH_TABLES and not _HAS_UNUSUAL_TABLE(
            parent
        )
        for is_table, nodes in groupby(parent, lambda node: can_batch and node.tag == "extension"):
            for batch in batched(nodes, _MAX_BATCH_TABLES, strict=False):
                if not (
                    is_table and len(batch) >= _MIN_BATCH_TABLES and self.try_read_tables(batch)
                ):
                    read_elements(batch, self.read_constraint)

    def try_read_tables(self, nodes: Sequence[Node]) -> bool:
        """Read <extension> elements of one arity in bulk, or add none and return False."""
        try:
            fields = [(scope.tag, scope.text, rows.tag, rows.text) for scope, rows in nodes]
            list_tags, lists, table_tags, texts = zip(*fields, strict=True)
            if (
                {*list_tags} != {"list"}
                or not {*table_tags} <= {"supports", "conflicts"}
                or None in lists + texts
                or sum(map(len, texts)) > _MAX_BATCH_CHARACTERS
            ):
                return False
            codes = self.variables.encode_list(_END_OF_ROW.join([*lists, ""]))
            scopes = codes.reshape(len(nodes), 1, -1)[:, :, :-1].copy()
            arity = scopes.shape[2]
            if arity < 2 or scopes.min() < 0 or (codes == END_CODE).sum() != len(nodes):
                return False
            self.variables.preload_tuples(texts, arity)
            tuples = [self.variables.get_tuples(text, arity) for text in texts]
            self.builder.add(*map(Table, scopes, tuples, [tag == "supports" for tag in table_tags]))
        except ValueError:  # irregular or malformed; reading one by one reports the line
            return False
        return True

    def read_constraint(self, node: Node) -> None:
        if node.tag == "block":
            check_element(node, ["block"])
            self.depth += 1
            limits.check_limit(self.depth, limits.MAX_EXPRESSION_DEPTH, "the depth of blocks")
            self.in_definitions = node.get("class") == AUXILIARY_CLASS
            name = node.get("note") if node.get("class") == GROUP_CLASS else None
            with self.builder.enter_group(name) if name else nullcontext():
                self.read_constraints(node)
            self.depth, self.in_definitions = self.depth - 1, False
        elif node.tag == "group":
            self.read_group(node)
        elif node.tag == "slide":
            self.read_slide(node)
        else:
            check_element(node, READERS, node.attrib)
            parts = _read_statement(Statement(node, self.variables))
            self.builder.add(*_drop_tautologies(parts) if self.in_definitions else parts)

    def read_group(self, node: Node) -> None:
        check_element(get_children(node), ["group"])
        texts = _ARGUMENTS(node)
        is_complete = texts and len(texts) == len(node) - 1 and node[0].tag != "args"
        if not is_complete or _HAS_MORE_THAN_ARGUMENTS(node):
            for child in node[1:]:
                check_element(child, ["args"])
                get_text(child)
        if not is_complete:
            raise ModelError("a group is one constraint and then its <args>, none of them empty")
        codes = self.variables.encode_list(_END_OF_ROW.join([*texts, ""]))
        (ends,) = (codes == END_CODE).nonzero()
        if len(ends) != len(texts):
            raise ModelError("an expression in <args> is incomplete")
        width = len(codes) // len(ends)
        if ends.tolist() == list(range(width - 1, len(codes), width)):
            return self.instantiate_template(node[0], codes.reshape(-1, width)[:, :-1])
        lengths = np.diff(ends, prepend=-1) - 1
        for length in dict.fromkeys(lengths.tolist()):
            self.instantiate_template(
                node[0], codes[ends[lengths == length, None] + np.arange(-length, 0)]
            )

    def read_slide(self, node: Node) -> None:
        check_element(get_children(node), ["slide"], ["circular"])
        circular = node.get("circular", "false")
        if len(node) < 2 or circular not in ("true", "false"):
            raise ModelError("a slide is lists and then one constraint, and is circular or not")
        *lists, template = node
        default_width = _count_parameters(template)[0] if len(lists) == 1 else 1
        # As in the reference parser, the first list says how many windows there are.
        windows = [self.read_windows(lists[0], default_width, circular == "true")]
        windows += [
            self.read_windows(list_node, default_width, True, len(windows[0]))
            for list_node in lists[1:]
        ]
        self.instantiate_template(template, np.hstack(windows))

    def read_windows(
        self, node: Node, default_width: int, circular: bool, n_windows: int | None = None
    ) -> Integers:
        check_element(node, ["list"], ["offset", "collect"])
        codes = self.variables.encode_list(get_text(node))
        offset = parse_integer(node.get("offset", "1"))
        width = parse_integer(node.get("collect", str(default_width)))
        if offset < 1 or width < 1:
            raise ModelError("offset and collect must be positive")
        starts = np.arange(0, len(codes) if circular else max(len(codes) - width + 1, 0), offset)
        if n_windows is not None:
            starts = np.arange(n_windows) * offset
        if len(starts) and not len(codes):
            raise ModelError("a list of the slide is empty")
        self.builder.reserve_terms(len(codes) + max(len(starts), 1) * width)
        return codes.take(starts[:, None] + np.arange(width), mode="wrap")

    def instantiate_template(self, template: Node, rows: Integers) -> None:
        """Add the template's constraint for each row of codes."""
        check_element(template, READERS, template.attrib)
        n_numbered, has_rest = _count_parameters(template)
        if rows.shape[1] < n_numbered or (rows.shape[1] > n_numbered and not has_rest):
            expected = f"{n_numbered} argument{'s' * (n_numbered != 1)}"
            raise ModelError(f"<{template.tag}> takes {expected}, not {rows.shape[1]}")
        generic_parts = self.read_generic_template(template, n_numbered, rows)
        if generic_parts is None:
            for row in rows.tolist():
                self.builder.add(
                    *self.read_template(
                        template, n_numbered, list(map(self.variables.decode_word, row))
                    )
                )
            return
        for part in generic_parts:
            scopes = _select_arguments(part.scopes[0], rows)
            if isinstance(part, Table):
                self.builder.add(Table(scopes, part.tuples, part.supports))
            else:
                add_instances(self.builder, part.term, scopes, self.variables.get_literal_term)

    def read_generic_template(
        self, template: Node, n_numbered: int, rows: Integers
    ) -> list[Table | Intension] | None:
        """Parse the template once, with columns as variables; None if each row needs a parse."""
        if template.tag not in _GENERIC_TAGS or len(rows) < 2 or not rows.size:
            return None
        literals = set(rows[rows < 0].tolist())
        if template.tag == "extension" and literals:
            return None
        try:
            for code in literals:
                self.variables.get_literal_term(code)
            columns = [f"{COLUMN_MARK}{column}" for column in range(rows.shape[1])]
            parts: list[Any] = list(self.read_template(template, n_numbered, columns))
        except ModelError:  # an argument may be an interval or an operator, not a term
            return None
        return [part if isinstance(part, Table) else Intension.from_term(part) for part in parts]

    def read_template(self, template: Node, n_numbered: int, arguments: list[str]) -> Parts:
        rest = ("," if template.tag == "intension" else " ").join(arguments[n_numbered:])

        def get_argument(parameter: re.Match[str]) -> str:
            text = rest if parameter[1] == "..." else arguments[int(parameter[1])]
            self.builder.reserve_terms(len(text) // 20)  # bounds the size of the expanded text
            return text

        def substitute_arguments(text: str) -> str:
            return _PARAMETER.sub(get_argument, text) if "%" in text else text

        return _read_statement(Statement(template, self.variables, substitute_arguments))


def _select_arguments(scope: Integers, rows: Integers) -> Integers:
    """Return `scope` for each row, with column references replaced by that row's arguments."""
    if scope.tolist() == list(range(FIRST_COLUMN, FIRST_COLUMN + rows.shape[1])):
        return rows.copy()
    limits.check_term_count(len(rows) * len(scope))
    arguments = rows.take(scope - FIRST_COLUMN, axis=1, mode="clip")
    np.copyto(arguments, scope, where=scope < FIRST_COLUMN)
    return arguments


def _read_statement(statement: Statement) -> Parts:
    yield from READERS[statement.tag](statement)
    statement.check_consumed()


def _drop_tautologies(parts: Parts) -> Parts:
    """Replace ``t == t``, left by an inlined definition, by the guard that t is defined."""
    for part in parts:
        match part:
            case ("eq", left, right) if left == right:
                yield from make_definedness_guards([left])
            case _:
                yield part


def _count_parameters(template: Node) -> tuple[int, bool]:
    """Return the number of numbered parameters of `template`, and whether it has ``%...``."""
    names = _PARAMETER.findall(" ".join([part.text or "" for part in (template, *template)]))
    if names.count("...") > 1:
        raise UnsupportedError("%... is supported only once in a constraint")
    n_numbered = max([int(name) + 1 for name in names if name != "..."], default=0)
    return n_numbered, "..." in names
