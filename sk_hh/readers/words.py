"""Normalisation of names, and the classification of cells that are not numbers."""

import math
import re
import unicodedata
from collections.abc import Iterable

NUMBER_LIKE = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
FORMULA_ESCAPE = re.compile(r"^'(?='*[-=+@\t\r])")
ZERO_WIDTH = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
NON_ASCII_SPACE = re.compile(r"[^\S\x00-\x7f]")

INFINITY = re.compile(r"([-+]?)(?:∞|inf|infinity)", re.IGNORECASE)
MISSING = re.compile(r"|[\u2013\u2014?]|#?na|nan|null|none|missing|notrun")
#: Starts with a letter, is a spreadsheet error such as #VALUE!, or is a bound such as >300.
WORD = re.compile(r"[(\[*]*[^\W\d_]|#[A-Z]|>=? *\d")
PREFIXED_NUMBER = re.compile(r"[^\d(]+[\s=:~]-?[\d.,]+ ?\w*")
TIMEOUT = re.compile(r"^>=? *\d|\b(t[./]?o|tle|dnf)\b|timed?\W?(out|limit)")
FAILURE = re.compile(
    rf"{TIMEOUT.pattern}|\b(m[./]?o|oom|unsolved|unknown)\b|mem\W?out|out of"
    r"|crash|error|fail|abort|kill|exit|signal|segv|segfault"
)


def to_list(names: Iterable[str]) -> list[str]:
    """Return one name, or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def normalize_keyword(text: str) -> str:
    """Return `text` in lower case, without spaces or joining punctuation."""
    return re.sub(r"[\s_./-]", "", text.lower())


def normalize_name(cell: str) -> str:
    """Map names that display alike to one string, and drop a spreadsheet's formula escape."""
    if not cell.isascii():
        cell = NON_ASCII_SPACE.sub(" ", ZERO_WIDTH.sub("", cell)).strip()
    return unicodedata.normalize("NFC", FORMULA_ESCAPE.sub("", cell))


def contains_pattern(cell: str, pattern: re.Pattern[str]) -> bool:
    """Search `cell` in lower case, with underscores as word boundaries."""
    return bool(pattern.search(cell.lower().replace("_", " ")))


def is_missing(cell: str) -> bool:
    return bool(MISSING.fullmatch(normalize_keyword(cell)))


def is_failed_cost(cell: str) -> bool:
    """Among costs, any word but a missing-value marker or infinity is a failed run.

    A number with a prefix, such as ``ca. 3``, is not a word.
    """
    if PREFIXED_NUMBER.fullmatch(cell) and not contains_pattern(cell, FAILURE):
        return False
    return bool(WORD.match(cell)) and not is_missing(cell) and not INFINITY.fullmatch(cell)


def parse_cost_word(cell: str) -> float | None:
    """Return the cost that a non-numeric cell stands for, or None if it is invalid."""
    return math.inf if is_failed_cost(cell) else math.nan if is_missing(cell) else None


def parse_feature_word(cell: str) -> float | None:
    """Return the feature value that a non-numeric cell stands for, or None if it is invalid."""
    if is_missing(cell) or contains_pattern(cell, FAILURE):
        return math.nan
    return {"true": 1.0, "false": 0.0}.get(cell.lower())
