import csv
import gzip
import io
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from csp_backend import ModelError, UnsupportedError, read
from tests.csp_backend.xcsp_cases import (
    format_group,
    format_instance,
    format_intension,
    format_xml,
    parse_text,
)

SMALL_INSTANCE = format_instance('<var id="a" note="é">0..2</var>', format_intension("gt(a,0)"))
X = '<array id="x" size="[100000]">0..9</array>'
NESTED_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
ENTITIES = f'<!DOCTYPE instance [<!ENTITY e0 "ha">{NESTED_ENTITIES}]>' + SMALL_INSTANCE.replace(
    "é", "&e9;"
)

TOO_LARGE = {
    "number of variables": [
        format_instance('<array id="x" size="[100000][100000]">0 1</array>', ""),
        "p edge 999999999999 0",
    ],
    "size of a domain": [
        format_instance('<var id="a">-1 1..999999999999</var>', ""),
    ],
    "depth of an expression": [
        format_instance(X, format_intension("neg(" * 10**5 + "x[0]" + ")" * 10**5))
    ],
    "depth": [format_instance(X, "<block>" * n + "</block>" * n) for n in (101, 10**5)],
    "operators and operands": [
        format_instance(X, format_xml("allDifferent", "x[] " * 10**4)),
        format_instance(
            X, format_xml("sum", list="x[]", coeffs="1x999999999999", condition="(eq,0)")
        ),
        format_instance(
            X, format_xml("count", list="x[]", values="0..999999999999", condition="(eq,0)")
        ),
        format_instance(
            X, format_xml("noOverlap", origins="(x[0],x[1])" * 2000, lengths="(1,1)" * 2000)
        ),
        format_instance(X, format_xml("channel", "x[]")),
        format_instance(
            X,
            format_xml(
                "slide", format_xml('list collect="50000"', "x[]"), format_xml("allEqual", "%...")
            ),
        ),
        format_instance(
            X, format_group(format_xml("sum", list="x[] %0", condition="(eq,0)"), *["x[0]"] * 1000)
        ),
    ],
    "cells in tables": [
        format_instance(X, format_xml("extension", list="x[]", supports="()" * 1000)),
        format_instance(
            '<var id="a">0</var>', format_xml("extension", list="a", supports="0..999999999999")
        ),
    ],
    "magnitude": [format_instance(X, format_intension("eq(pow(x[0],pow(x[1],x[2])),1)"))],
    "elements and attributes": [format_instance(X, "<a/>" * 5_000_001)],
    "DOCTYPE": [ENTITIES],
}
MEMORY_LIMITED_SCRIPT = """
import pathlib, resource, sys
from csp_backend import read  # loads NumPy and lxml before the limit is set
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        print(read(path, colors=3))
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_oversized_files_are_refused_within_a_memory_limit(tmp_path):
    files = [(cause, text.encode()) for cause, texts in TOO_LARGE.items() for text in texts]
    files.append(("decompressed size", gzip.compress(bytes(2**24)) * 100))
    paths = [tmp_path / f"{index}.xml" for index in range(len(files))]
    for path, (_, data) in zip(paths, files, strict=True):
        path.write_bytes(data)
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *paths]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for path, (cause, _), line in zip(paths, files, lines, strict=True):
        assert line.startswith(f"{path}: ")
        assert cause in line.removeprefix(str(path))


def test_an_entity_never_opens_another_file(tmp_path):
    (tmp_path / "values").write_text("0..2")
    doctype = f'<!DOCTYPE instance [<!ENTITY e SYSTEM "{(tmp_path / "values").as_uri()}">]>'
    for encoding in ("utf-8", "utf-16"):
        with pytest.raises(UnsupportedError, match="DOCTYPE"):
            read(io.BytesIO((doctype + SMALL_INSTANCE.replace("0..2", "&e;")).encode(encoding)))


@pytest.mark.parametrize(
    "data",
    [
        SMALL_INSTANCE.encode("utf-8-sig"),
        SMALL_INSTANCE.encode("utf-16"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + SMALL_INSTANCE).encode("latin-1"),
        ("\n\n" + SMALL_INSTANCE).replace("\n", "\r\n").encode(),
    ],
)
def test_encodings_and_line_endings_are_read(data):
    assert read(io.BytesIO(data)).domains == (range(3),)


def test_errors_name_the_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "page.xml")
    (tmp_path / "page.xml").write_text("<html/>")
    with pytest.raises(ModelError, match=r"page\.xml: this is not XCSP"):
        read(str(tmp_path / "page.xml"))
    with pytest.raises(TypeError, match="binary stream"):
        read(io.StringIO(SMALL_INSTANCE))


@pytest.mark.parametrize("name", ["a\x1b[2J.xml", "a\x9b2J.xml"])
def test_control_characters_are_escaped_in_errors(name):
    stream = io.BytesIO(format_instance('<var id="a" type="\x9b2J&#10;">0</var>', "").encode())
    stream.name = name
    with pytest.raises(UnsupportedError, match=r'2J.xml: line 2.*type="\\x9b2J') as caught:
        read(stream)
    assert str(caught.value).isprintable()


def test_zip_archive_is_read_from_a_stream_that_cannot_seek():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.xml", SMALL_INSTANCE)
    buffer.seek(0)
    assert read(SimpleNamespace(read=lambda _: buffer.read(3))).domains == (range(3),)


def test_large_models_are_read():
    csp = parse_text(
        format_instance(
            X, format_xml("slide", format_xml("list", "x[]"), format_intension("ne(%0,%1)"))
        )
    )
    assert (len(csp.names), csp.n_constraints, len(csp.constraints)) == (100_000, 99_999, 1)


def test_a_file_of_each_public_series_has_the_stated_variables(data):
    with (data / "csp" / "MANIFEST.csv").open() as stream:
        rows = {(row["format"], row["series"]): row for row in csv.DictReader(stream)}
    for (_, series), row in rows.items():
        if series == "modelfile" or "wcsp" in row["path"]:  # the first violates the grammar
            with pytest.raises(ModelError):
                read(data / "csp" / row["path"])
        else:
            assert len(read(data / "csp" / row["path"], colors=3).names) == int(row["n_vars"])
