"""DIMACS graphs in the text or the binary format, read as colouring problems."""

import codecs
import re

import numpy as np

from csp_backend.building.builder import CSPBuilder
from csp_backend.constraints.intension import Intension
from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.elements import format_excerpt
from csp_backend.modelling.limits import MAX_VARIABLES, check_limit, check_term_count
from csp_backend.modelling.problem import CSP, Integers
from csp_backend.modelling.terms import is_integer

# A whole run of edges is one match, so that numpy parses it at once.
_TOKEN = re.compile(
    rb"""(?P<edges> (?: e [ \t]++ \d{1,18}+ [ \t]++ \d{1,18}+ [ \t]*+ (?: [\r\n]\s*+ | \Z ) )++ )
       | (?: \s++ | c [^\r\n]*+ | \x1a\Z )++
       | p [ \t]++ (?:edges?|col) [ \t]++ (?P<vertices>\d{1,18}+) [ \t]++ (?P<edge_count>\d{1,18}+)
       | (?P<other> [^\r\n]++ )""",
    re.VERBOSE,
)
#: A binary file starts with a line that gives the length of its text preamble.
_BINARY_HEADER = re.compile(rb"[ \t]*+(\d{1,9}+)[ \t\r]*+\n\s*+(?=[cp])")


def read_dimacs(data: bytes, colors: int | None) -> CSP:
    if header := _BINARY_HEADER.match(data):
        n_vertices, edges = _parse_binary(data[header.end() :], int(header[1]))
    else:
        n_vertices, n_declared, edges = _parse_text(data.removeprefix(codecs.BOM_UTF8).lower())
        if len(edges) < n_declared != 2 * len(edges):  # some headers count both directions
            raise ModelError(
                f"the file is truncated: it lists {len(edges)} of its {n_declared} edges"
            )
    if colors is None:
        raise ModelError("a DIMACS graph needs a number of colours: give `colors` (--colors)")
    if not is_integer(colors) or colors < 1:
        raise ModelError(f"`colors` must be a positive integer, not {colors!r}")
    builder = CSPBuilder()
    builder.check_variable_count(n_vertices)
    builder.declare_variables(
        [f"v{vertex}" for vertex in range(1, n_vertices + 1)], range(int(colors))
    )
    low, high = np.minimum(*edges.T) - 1, np.maximum(*edges.T) - 1
    # Published chromatic numbers ignore loops, which some of the standard graphs have.
    distinct = np.unique((low * n_vertices + high)[low != high])
    if len(distinct):
        scopes = np.column_stack(np.divmod(distinct, n_vertices))
        builder.add(Intension(scopes, ("ne", ("var", 0), ("var", 1))))
    return builder.build()


def _parse_binary(data: bytes, preamble_length: int) -> tuple[int, Integers]:
    """Parse a text preamble, and then the lower triangle of the adjacency matrix.

    Row i, from 0, has ``i // 8 + 1`` bytes. Column 0 is the most significant bit of the first.
    """
    n_vertices = _parse_text(b"\n" + data[:preamble_length].lower())[0]
    check_limit(n_vertices, MAX_VARIABLES, "the number of variables")
    row_offsets = np.append(0, (np.arange(n_vertices) // 8 + 1).cumsum())
    matrix = np.frombuffer(data, np.uint8)[preamble_length:]
    if len(matrix) != row_offsets[-1]:
        raise ModelError(
            f"the binary graph is truncated or damaged: its adjacency matrix has {len(matrix):,} "
            f"bytes, but {n_vertices:,} vertices take {row_offsets[-1]:,}"
        )
    check_term_count(int(np.bitwise_count(matrix).sum()))
    nonzero_offsets = matrix.nonzero()[0]
    indices, bits = np.unpackbits(matrix[nonzero_offsets, None], axis=1).nonzero()
    offsets = nonzero_offsets[indices]
    rows = row_offsets.searchsorted(offsets, "right") - 1
    columns = 8 * (offsets - row_offsets[rows]) + bits
    return n_vertices, 1 + np.column_stack([rows, columns])[columns <= rows]  # drops padding bits


def _parse_text(data: bytes) -> tuple[int, int, Integers]:
    """Return the header's numbers of vertices and of edges, and the edges as they are listed."""
    n_vertices, n_declared, n_listed = None, 0, 0
    edge_blocks = [np.empty((0, 2), np.int64)]
    for token in _TOKEN.finditer(data):
        if token["vertices"] and n_vertices is None:
            n_vertices, n_declared = int(token["vertices"]), int(token["edge_count"])
        elif (edge_block := token["edges"]) and n_vertices is not None:
            n_listed += edge_block.count(b"e")
            check_term_count(n_listed)
            edges = np.fromstring(edge_block.replace(b"e", b" "), dtype=np.int64, sep=" ").reshape(
                -1, 2
            )
            is_out_of_range = ((edges < 1) | (edges > n_vertices)).any(axis=1)
            if is_out_of_range.any():
                row = int(is_out_of_range.argmax())
                line = _get_line_number(
                    data, token.end() - len(edge_block.split(b"e", row + 1)[-1])
                )
                ends = " and ".join(map(str, edges[row]))
                raise ModelError(f"line {line}: {ends} are not both among 1..{n_vertices}")
            edge_blocks.append(edges)
        elif token.lastgroup:
            raise _make_syntax_error(
                token[0], _get_line_number(data, token.start()), n_vertices is not None
            )
    if n_vertices is None:
        raise ModelError("the file contains neither XCSP nor a DIMACS graph's `p edge` line")
    return n_vertices, n_declared, np.concatenate(edge_blocks)


def _get_line_number(data: bytes, position: int) -> int:
    return 1 + max(data.count(end, 0, position) for end in (b"\n", b"\r"))


def _make_syntax_error(token: bytes, line: int, after_header: bool) -> ModelError:
    text = token[:100].splitlines()[0].decode(errors="replace")
    position = f"line {line}, {format_excerpt(text)}"
    match text.split():
        case ["p", kind, *_] if kind not in ("edge", "edges", "col"):
            return UnsupportedError(f"{position}: of the DIMACS formats only graphs are supported")
        case ["n", _, _] | ["e", _, _, _] if after_header:
            return UnsupportedError(f"{position}: weighted graphs are not supported")
    if after_header:
        return ModelError(f"{position}: expected `e VERTEX VERTEX` or a comment")
    return ModelError(f"{position}: expected XCSP, or a DIMACS graph's `p edge VERTICES EDGES`")
