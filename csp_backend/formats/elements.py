"""Strict access to XML: no element or attribute that could change the semantics is ignored."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from lxml import etree

from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.modelling import limits

type Node = Any  # an lxml element

#: Attributes that any element may have, and that have no semantics.
IGNORED_ATTRIBUTES = frozenset(["id", "class", "note"])


def parse_xml(data: bytes) -> Node:
    if len(data) > limits.MAX_XML_NODES:
        n_nodes = data.count(b"<") - data.count(b"</") + data.count(b"=")
        limits.check_limit(n_nodes, limits.MAX_XML_NODES, "the number of elements and attributes")
    parser = etree.XMLParser(
        huge_tree=True,  # a table's text can exceed 10 MB
        resolve_entities=False,
        remove_comments=True,
        remove_pis=True,
        remove_blank_text=True,
        collect_ids=False,
    )
    # The byte search keeps entities from the parser. `docinfo` covers other encodings.
    if b"<!DOCTYPE" not in data:
        try:
            root = etree.fromstring(data, parser)
        except etree.XMLSyntaxError as error:
            raise ModelError(f"the XML is malformed or truncated: {error.msg}") from None
        if not root.getroottree().docinfo.doctype:
            return root
    raise UnsupportedError("a DOCTYPE, which could define entities, is not supported")


def read_elements(nodes: Iterable[Node], read: Callable[[Node], object]) -> None:
    """Call `read` on each element, and add the element's line and tag to any error."""
    for node in nodes:
        try:
            read(node)
        except ModelError as error:
            if str(error).startswith("line "):
                raise
            raise type(error)(f"line {node.sourceline}, <{node.tag}>: {error}") from None


def check_element(node: Node, tags: Collection[str], attributes: Collection[str] = ()) -> None:
    """Refuse an element whose tag is not in `tags`, or that has an unknown attribute."""
    if node.tag not in tags:
        raise make_unsupported_error(node)
    for name in node.keys():  # noqa: SIM118 (an element iterates over its children)
        if (
            name not in attributes
            and name not in IGNORED_ATTRIBUTES
            and "XMLSchema-instance}" not in name
        ):
            raise UnsupportedError(f'the attribute {name}="{node.get(name)}" is not supported')
    check_tail(node)


def check_tail(node: Node) -> None:
    if node.tail and not node.tail.isspace():
        raise ModelError(f"unexpected text {format_excerpt(node.tail)} after <{node.tag}>")


def make_unsupported_error(node: Node) -> UnsupportedError:
    return UnsupportedError(f"<{node.tag}> is not supported in <{node.getparent().tag}>")


def get_children(node: Node) -> Node:
    """Return `node` as the sequence of its children, and refuse any text of its own."""
    if node.text and not node.text.isspace():
        raise ModelError(f"expected elements, but found the text {format_excerpt(node.text)}")
    return node


def get_text(node: Node) -> str:
    """Return the text of `node`, and refuse any child element."""
    if len(node):
        raise make_unsupported_error(node[0])
    return node.text or ""


def get_attribute(node: Node, name: str) -> str:
    value = node.get(name)
    if value is None:
        raise ModelError(f"the attribute {name} is missing")
    return value


def format_excerpt(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:40] + "...")


def make_weighted_error(reason: str) -> UnsupportedError:
    return UnsupportedError(f"weighted instances are not supported: {reason}")


def check_instance_type(instance_type: str, supported_types: Collection[str] = ("CSP",)) -> None:
    if instance_type.upper() == "WCSP":
        raise make_weighted_error(f'this one has type="{instance_type}"')
    if instance_type.upper() not in supported_types:
        raise UnsupportedError(
            f'type="{instance_type}" is not supported, only {" and ".join(supported_types)}'
        )
