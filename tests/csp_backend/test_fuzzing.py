"""Damaged files give a model or a ModelError, never another exception.

FUZZ_ROUNDS=100000 runs a long campaign.
"""

import bz2
import gzip
import io
import lzma
import os
import random
import re
from compression import zstd

import numpy as np
import pytest

from csp_backend import ModelError, read, write
from csp_backend.modelling.checking import find_violation
from tests.csp_backend import test_dimacs, test_xcsp2
from tests.csp_backend.xcsp_cases import CASES, declare_variables, format_instance

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1200))
VARIABLES = """<array id="y" size="[2][3]"><domain for="y[0][1..2]">1 3..4</domain>
<domain for="others">0</domain></array><var id="s" type="symbolic">u v</var><var id="t" as="s"/>"""
SAMPLES = {
    "xcsp3": [
        format_instance(declare_variables(oracle), constraints) for constraints, oracle in CASES
    ]
    + [format_instance(VARIABLES, "<intension>ne(s,u)</intension>")] * 10,
    "xcsp2": [test_xcsp2.format_document(constraints) for constraints, _ in test_xcsp2.CASES],
    "dimacs": [test_dimacs.TRIANGLE],
}
EDGE_CASE_TOKENS = [
    "",
    " ",
    "0",
    "-1",
    "9" * 18,
    "9" * 5000,
    "%0",
    "%9",
    "%...",
    "*",
    "..",
    "²",
    "\n",
]
TOKEN = re.compile(r"<(\w+)[^<>]*>[^<>]*</\1>(?=<[a-z/])|</?\w+|\w+|\s+|.")


def mutate_text(rng, text, samples):
    """Mutate some tokens or elements, usually keeping the XML well formed."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        pattern = rng.choice([TOKEN, *[re.compile(r'(?![^<>"]*>)(?:\w+|[^\s<>"])')] * 3])
        matches = list(pattern.finditer(text))
        if not matches:
            break
        match = rng.choice(matches[len(matches) // 2 :] if rng.random() < 0.7 else matches)
        spliced_token = rng.choice(list(pattern.finditer(rng.choice(samples))))[0]
        replacement = rng.choice(
            [
                rng.choice(EDGE_CASE_TOKENS),
                spliced_token,
                spliced_token,
                match[0] * 2,
                match[0] + spliced_token,
            ]
        )
        text = text[: match.start()] + replacement + text[match.end() :]
    return text


@pytest.mark.parametrize("file_format", SAMPLES)
def test_mutated_text_is_read_or_refused(file_format):
    rng, n_read = random.Random(0), 0
    for _ in range(ROUNDS if file_format == "xcsp3" else ROUNDS // 4):
        text = mutate_text(rng, rng.choice(SAMPLES[file_format]), SAMPLES[file_format])
        try:
            csp = read(io.BytesIO(text.encode()), colors=3)
        except ModelError as error:
            assert str(error).isprintable(), text
            continue
        n_read += 1
        write(csp, output := io.StringIO())
        round_trip = read(io.BytesIO(output.getvalue().encode()))
        if all(csp.domains):
            values = np.array([rng.choice(domain) for domain in csp.domains], np.int64)
            assert (find_violation(csp, values) is None) == (
                find_violation(round_trip, values) is None
            ), text
    assert n_read > ROUNDS // 200


@pytest.mark.parametrize(
    "compress", [bytes, lzma.compress, bz2.compress, gzip.compress, zstd.compress]
)
def test_every_truncation_is_refused_and_no_changed_byte_crashes(compress):
    data, rng = compress(SAMPLES["xcsp3"][0].encode()), random.Random(0)
    for end in range(len(data)):
        with pytest.raises(ModelError):
            read(io.BytesIO(data[:end]))
        try:
            read(io.BytesIO(data[:end] + rng.randbytes(1) + data[end + 1 :]))
        except ModelError as error:
            assert str(error).startswith("<stream>: ")
