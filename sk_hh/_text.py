"""Formatting of names and numbers for messages and tables."""

import math
from collections.abc import Iterable


def format_names(names: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` names, quoted and with control characters escaped."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_number(value: float) -> str:
    """Return four significant digits, or all integer digits of a value from 9999 to 1e15."""
    if math.isnan(value):
        return "-"
    return f"{value:.0f}" if 9999 <= abs(value) < 1e15 else f"{value:.4g}"
