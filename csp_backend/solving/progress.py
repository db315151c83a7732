"""A table of the objective, the bound and the gap, printed to standard error during a search."""

import math
import sys

from csp_backend.solving.results import compute_relative_gap

#: A change is printed at most once per this many seconds, and no change once per the second.
MIN_ROW_INTERVAL, MAX_ROW_INTERVAL = 0.2, 10


class ProgressDisplay:
    def __init__(self) -> None:
        self._printed_seconds = -math.inf
        self._printed_values: tuple[int | None, int | None] = None, None
        _print_row("seconds", "objective", "bound", "gap", "relative gap")

    def update_row(
        self, seconds: float, objective: int | None, bound: int | None, is_final: bool = False
    ) -> None:
        has_changed = (objective, bound) != self._printed_values
        interval = MIN_ROW_INTERVAL if has_changed else MAX_ROW_INTERVAL
        if seconds < self._printed_seconds + interval and not is_final:
            return
        self._printed_seconds, self._printed_values = seconds, (objective, bound)
        gaps: tuple[object, object] = None, None
        if objective is not None and bound is not None:
            gaps = abs(objective - bound), f"{compute_relative_gap(objective, bound):.2%}"
        _print_row(f"{seconds:.2f}", objective, bound, *gaps)


def _print_row(*cells: object) -> None:
    row = " ".join(f"{'-' if cell is None else cell:>12}" for cell in cells)
    print(row, file=sys.stderr, flush=True)
