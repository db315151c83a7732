import io
import random

import pytest

from csp_backend import ModelError, read
from tests.csp_backend.xcsp_cases import enumerate_solutions, parse_text

TRIANGLE = "c a triangle\np edge 4 6\ne 1 2\ne 2 1\ne 2 3\ne 3 2\ne 1 3\ne 3 1\n"


@pytest.mark.parametrize(
    "text",
    [
        TRIANGLE,
        "\ufeff" + TRIANGLE.replace("\n", " \r\n\r\n  ").replace("e 2", "e\t2"),
        TRIANGLE.replace("\n", "\r").upper().strip(),
        "p col 4 3\ne 3 1\nc é\ne 1 2\ne 2 2\ne 2 3",  # with a loop
        "p edge 4 6\ne 1 2\ne 2 3\ne 1 3\n",  # the header counts both directions
    ],
)
def test_each_edge_is_read_once_and_every_vertex_is_present(text):
    csp = parse_text(text, colors=3)
    assert csp.names == ("v1", "v2", "v3", "v4")
    assert csp.n_constraints == 3
    assert len(enumerate_solutions(csp)) == 6 * 3


@pytest.mark.parametrize(
    ("text", "colors", "cause"),
    [
        (TRIANGLE, None, "needs a number of colours"),
        (TRIANGLE, 0, "positive integer"),
        (TRIANGLE.removesuffix("e 3 1\n"), 3, "truncated: it lists 5 of its 6"),
        (TRIANGLE.replace("e 2 3", "e 2 5"), 3, r"line 5: 2 and 5 are not both among 1\.\.4"),
        (TRIANGLE.replace("e 2 3", "e 2"), 3, "line 5, 'e 2'"),
        (TRIANGLE.replace("e 2 3", "e 2 3 7"), 3, "line 5.*weighted"),
        (TRIANGLE + "p edge 5 0", 3, "line 9"),
        ("e 1 2\np edge 2 1", 3, "line 1"),
        ("p cnf 2 1\n1 -2 0\n", 3, "p cnf.*only graphs"),
        ("", 3, "neither XCSP nor"),
    ],
)
def test_invalid_graph_error_names_the_cause(text, colors, cause):
    with pytest.raises(ModelError, match=cause):
        parse_text(text, colors)


def encode_binary_graph(n_vertices, edges):
    preamble = b"c binary\np edge %d %d\n" % (n_vertices, len(edges))
    rows = [bytearray((row + 8) // 8) for row in range(n_vertices)]
    for column, row in edges:
        rows[row][column >> 3] |= 0x80 >> (column & 7)
    return b"%d\n" % len(preamble) + preamble + b"".join(rows)


@pytest.mark.parametrize("n_vertices", [2, 8, 9, 70])
def test_binary_graph_has_the_encoded_edges(n_vertices):
    rng = random.Random(0)
    pairs = [[low, high] for low in range(n_vertices) for high in range(low + 1, n_vertices)]
    edges = sorted(rng.sample(pairs, len(pairs) // 2 + 1))
    csp = read(io.BytesIO(encode_binary_graph(n_vertices, [*edges, [1, 1]])), colors=3.0)
    assert csp.domains == (range(3),) * n_vertices
    assert csp.constraints[0].scopes.tolist() == edges


def test_truncated_or_extended_binary_graph_is_refused():
    data = encode_binary_graph(9, [[0, 8]])
    for end in range(len(data)):
        with pytest.raises(ModelError):
            read(io.BytesIO(data[:end]), colors=3)
    with pytest.raises(ModelError, match="11 bytes, but 9 vertices take 10"):
        read(io.BytesIO(data + bytes(1)), colors=3)
