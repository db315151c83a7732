"""The current branch, and nogood recording from restarts (Lecoutre et al., 2007).

A nogood is a set of literals that cannot all be assigned. Its record starts at an even index and
holds its length, two watch-list links, and its literals, of which the first two are watched. A
watch is the index of its link, so its literal is at ``watch + 2``.
"""

import numpy as np

from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import (
    DomainFields,
    get_first_literal,
    has_literal,
    remove_literal,
)
from csp_backend.backends.native.engine.memory import Floats
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy

NOGOOD_CAPACITY = 2**20
#: In `decisions`, marks a decision that kept a range of values.
SPLIT = -1
PER_DEPTH_FIELDS = (
    "decisions",
    "decision_variables",
    "alternative_lows",
    "alternative_highs",
    "trail_marks",
    "refutation_marks",
)


class BranchFields(DomainFields):
    """The decisions that lead to the current node, and the literals refuted below each."""

    decisions: Integers  # a literal, or SPLIT
    decision_variables: Integers
    alternative_lows: Integers  # the range that a split excluded
    alternative_highs: Integers
    alternative_fractions: Floats  # of the search space, in each decision's other branch
    node_fraction: float  # of the search space, below the current node
    max_depth: int
    trail_marks: Integers
    refutation_marks: Integers
    refutations: Integers
    n_refutations: int

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.max_depth, self.node_fraction = len(self.sizes) + 2, 1.0
        for name, row in zip(
            PER_DEPTH_FIELDS,
            np.empty((len(PER_DEPTH_FIELDS), self.max_depth), np.int64),
            strict=True,
        ):
            setattr(self, name, row)
        self.alternative_fractions = np.empty(self.max_depth)
        self.refutations = np.empty(self.trail_capacity // 2, np.int64)

    def grow_buffers(self) -> None:
        """Double the per-depth arrays if they are full, and otherwise the trail."""
        is_branch_full = self.depth == self.max_depth
        for name in (
            (*PER_DEPTH_FIELDS, "alternative_fractions")
            if is_branch_full
            else ("trail", "refutations")
        ):
            setattr(self, name, np.tile(getattr(self, name), 2))
        self.max_depth, self.trail_capacity = len(self.decisions), len(self.trail)


class NogoodFields(BranchFields):
    nogoods: Integers
    nogood_top: int
    nogood_capacity: int
    nogood_heads: Integers  # the watch lists, hashed by the literal's low bits
    nogood_mask: int

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        self.nogood_capacity = NOGOOD_CAPACITY * strategy.restarts
        self.nogoods = np.empty(self.nogood_capacity, np.int64)
        n_literals = min(64 * self.n_domain_cells, 2**17) * strategy.restarts
        self.nogood_mask = (1 << n_literals.bit_length()) - 1
        self.nogood_heads = np.zeros(self.nogood_mask + 1, np.int64)


@jit
def _add_watch(engine: NogoodFields, watch: int) -> None:
    head = engine.nogoods[watch + 2] & engine.nogood_mask
    engine.nogoods[watch] = engine.nogood_heads[head]
    engine.nogood_heads[head] = watch


@jit
def record_nogoods(engine: NogoodFields) -> None:
    """Store each refuted literal with the decisions above it, up to the store's capacity."""
    for depth in range(1, engine.depth + 1):
        if engine.decisions[depth - 1] == SPLIT:
            return
        end = engine.refutation_marks[depth] if depth < engine.depth else engine.n_refutations
        for index in range(engine.refutation_marks[depth - 1], end):
            record = engine.nogood_top
            if record + depth + 5 > engine.nogood_capacity:
                return
            engine.nogoods[record] = depth + 1
            engine.nogoods[record + 3] = engine.refutations[index]
            for offset in range(depth):
                engine.nogoods[record + 4 + offset] = engine.decisions[depth - 1 - offset]
            _add_watch(engine, record + 1)
            _add_watch(engine, record + 2)
            engine.nogood_top = (record + depth + 5) & -2
            engine.work += depth


@jit
def apply_nogoods(engine: NogoodFields, variable: int) -> bool:
    """Propagate the nogoods that watch the literal just assigned to `variable`."""
    assigned = get_first_literal(engine, variable)
    head = assigned & engine.nogood_mask
    watch, consistent = engine.nogood_heads[head], True
    engine.nogood_heads[head] = 0
    while watch:
        record, next_watch = (watch - 1) & -2, engine.nogoods[watch]
        other = engine.nogoods[2 * record + 5 - watch]
        if consistent and engine.nogoods[watch + 2] == assigned and has_literal(engine, other):
            for index in range(record + 5, record + 3 + engine.nogoods[record]):
                literal = engine.nogoods[index]
                engine.work += 2
                if engine.sizes[engine.cell_variables[literal >> 6]] > 1 or not has_literal(
                    engine, literal
                ):
                    engine.nogoods[index], engine.nogoods[watch + 2] = assigned, literal
                    break
            else:
                consistent = remove_literal(engine, other)
        _add_watch(engine, watch)
        watch = next_watch
        engine.work += 6
    return consistent
