"""Features that any instance has: statistics of a file's first bytes, or of a value's pickle."""

import math
import numbers
import pickle
import re
import zlib
from collections import Counter
from collections.abc import Sized
from pathlib import Path

from hh_core.io.compression import read_blocks

#: Incremented whenever a statistic changes, so that stored ones are computed again.
VERSION = 1
#: Enough to tell families apart, and read in a few milliseconds.
SAMPLE_BYTES = 2**17
_HEADER_NUMBERS = 4
_WORD_BUCKETS = 16
_CHARACTER_CLASSES = {
    "digits": b"0123456789",
    "letters": bytes([*range(65, 91), *range(97, 123)]),
    "spaces": b" \t",
    "line_ends": b"\n",
    "minus_signs": b"-",
    "points": b".",
    "commas": b",;",
    "brackets": b"()",
    "square_brackets": b"[]{}",
    "tags": b"<>",
}
_COMMENT = re.compile(rb"^(?:c(?:[ \t].*)?|[#%].*|<\?.*)\r?(?:\n|$)", re.MULTILINE)
_NUMBER = re.compile(rb"\d{1,18}(?:\.\d+)?")
_WORD = re.compile(rb"[A-Za-z]+")


def compute_file_statistics(path: Path) -> dict[str, float]:
    with path.open("rb") as file:
        sample = next(read_blocks(file), b"")[:SAMPLE_BYTES]
    return {"bytes": path.stat().st_size, **_compute_text_statistics(sample)}


def compute_value_statistics(value: object) -> dict[str, float]:
    content = pickle.dumps(value) if not isinstance(value, str) else value.encode(errors="replace")
    return {
        "bytes": len(content),
        "length": len(value) if isinstance(value, Sized) else math.nan,
        "value": float(value) if isinstance(value, numbers.Real) else math.nan,
        **_compute_text_statistics(content[:SAMPLE_BYTES]),
    }


def _compute_text_statistics(sample: bytes) -> dict[str, float]:
    text = _COMMENT.sub(b"", sample)
    size, lines = max(len(text), 1), text.splitlines() or [b""]
    values = list(map(float, _NUMBER.findall(text)))
    # A header such as DIMACS' "p cnf 200 860" gives the sizes, and their ratio the hardness.
    header = [*values[:_HEADER_NUMBERS], *[math.nan] * _HEADER_NUMBERS]
    words = Counter(_WORD.findall(text))
    buckets = [0] * _WORD_BUCKETS
    for word, count in words.items():
        buckets[zlib.crc32(word) % _WORD_BUCKETS] += count
    return {
        "sampled_bytes": len(sample),
        "comments": 1 - len(text) / max(len(sample), 1),
        "lines": len(lines),
        "mean_line": size / len(lines),
        "longest_line": max(map(len, lines)),
        "compressed": len(zlib.compress(text, 1)) / size,
        **{
            name: (len(text) - len(text.translate(None, members))) / size
            for name, members in _CHARACTER_CLASSES.items()
        },
        "numbers_per_line": len(values) / len(lines),
        "distinct_numbers": len(set(values)),
        "mean_number": sum(values) / max(len(values), 1),
        "largest_number": max(values, default=0),
        **{f"number_{index + 1}": header[index] for index in range(_HEADER_NUMBERS)},
        "number_2_over_1": header[1] / header[0] if header[0] else math.nan,
        "distinct_words": len(words),
        **{f"words_{index}": count / max(words.total(), 1) for index, count in enumerate(buckets)},
    }
