"""Detect positive cycles of precedences, which would raise wide lower bounds one step at a time.

As in Bellman-Ford, a lower bound raised by a precedence gets the path length of its source plus
one. A path longer than the number of wide variables contains a positive cycle, so it fails.
"""

import numpy as np

from csp_backend.backends.native.engine.compiling import inlined, jit
from csp_backend.backends.native.engine.domains import DomainFields, get_min, keep_range
from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy

#: Path lengths are tracked only after one propagation has taken this much work.
CYCLE_DETECTION_WORK = 20_000


class CycleFields(DomainFields):
    cycle_detection_start: int  # the work count from which path lengths are tracked
    n_wide: int
    # By variable: its path length, and the stamp and lower bound for which that is valid.
    path_lengths: Integers
    path_stamps: Integers
    path_bounds: Integers

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.n_wide = int(self.is_wide.sum())
        paths = np.zeros((3, len(self.sizes) * bool(self.n_wide)), np.int64)
        self.path_lengths, self.path_stamps, self.path_bounds = paths


@jit
def get_path_length(engine: CycleFields, variable: int) -> int:
    if engine.path_stamps[variable] != engine.stamp:
        return 0
    is_current = engine.path_bounds[variable] == get_min(engine, variable)
    return engine.path_lengths[variable] if is_current else 0


@jit
def detect_cycle(engine: CycleFields, source: int, target: int) -> bool:
    """Record that `source` raised the lower bound of `target`. Return whether that is a cycle."""
    if not (engine.is_wide[source] and engine.is_wide[target]):
        return False
    length = engine.path_lengths[target] = get_path_length(engine, source) + 1
    engine.path_stamps[target], engine.path_bounds[target] = engine.stamp, get_min(engine, target)
    return length > engine.n_wide


@inlined
def enforce_minimum_gap(engine: CycleFields, target: int, source: int, gap: int) -> bool:
    """Raise the lower bound of `target`, given that ``source + gap <= target`` in this subtree."""
    low = get_min(engine, source) + gap
    if low <= get_min(engine, target):
        return True
    tracks_paths = engine.work > engine.cycle_detection_start
    return keep_range(engine, target, low, INFINITY) and not (
        tracks_paths and detect_cycle(engine, source, target)
    )
