"""The constraint network: variables and propagators, which are then copied into an `Engine`."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from csp_backend.backends.native.engine.propagators import ALL_DIFFERENT, KINDS
from csp_backend.backends.native.engine.search import Engine
from csp_backend.backends.native.lowering.layouts import ABSENT, DomainLayout, convert_to_domain
from csp_backend.modelling.limits import check_timeout
from csp_backend.modelling.problem import Domain, Integers

#: A larger range has only bounds, unless a constraint requests a bitset.
MAX_BITS = 128
#: Requests for bitsets are refused beyond this total.
MAX_TOTAL_BITS = 2**31
#: How many inputs an auxiliary variable passes on, so that chains of them stay linear in size.
MAX_INHERITED_INPUTS = 8


def compute_offsets(lengths: Sequence[int] | Integers) -> Integers:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:], dtype=np.int64)
    return starts


def _group_by_key(keys: Integers, n_keys: int) -> tuple[Integers, Integers]:
    """Return the offset of each key's group, and the stable argsort of `keys`."""
    # Sorting packed (key, index) pairs is several times faster than a stable argsort.
    order = np.sort(keys << 32 | np.arange(len(keys))) & 0xFFFFFFFF
    return compute_offsets(np.bincount(keys, minlength=n_keys)), order


class Network:
    """The network under construction. New propagators belong to the current `factor`."""

    def __init__(self, domains: Sequence[Domain]) -> None:
        self.is_infeasible = False
        self._layouts: dict[tuple[Domain, bool], DomainLayout] = {}
        self.layouts = list(map(self.get_layout, domains))
        self.n_model_variables = len(self.layouts)
        self.inputs: list[tuple[int, ...]] = []  # of the auxiliary variables
        self.cell_starts: list[int] = []  # empty until `freeze_layouts`
        self.restrictions: dict[int, Integers] = {}
        self.factor, self.objective = 0, -1
        self.low_priority: list[int] = []  # propagators that run after the others reach a fixpoint
        self.precedences = array("q")  # rows of (precedence variable, first start, second start)
        # See the fields of the same names in `engine.branching.tasks` and `engine.search`.
        self.conditional_precedences, self.presence_links = array("q"), array("q")
        self.candidate_cells: list[int] = []
        self.has_lazy_propagators = False
        self.initial_phases: Sequence[int] = ()
        self.tie_breakers: dict[
            int, float
        ] = {}  # in [0, 1]; of equal variables the greatest is first

        self.kinds, self.factors, self.arities, self.scopes = (array("q") for _ in range(4))
        self.parameter_starts, self.parameters, self.persistent_memory, self.cells = (
            array("q") for _ in range(4)
        )
        self.cell_references: list[int] = []  # parameters that are offsets into `cells`
        self.scratch_size = 0

    def get_layout(self, domain: Domain, bounds_only: bool = False) -> DomainLayout:
        """Return the layout of `domain`. Equal domains share it, and so share their tables."""
        layout = self._layouts.get((domain, bounds_only))
        if layout is None:
            if not domain:
                self.is_infeasible = True
                return self.get_layout(range(1))
            layout = self._layouts[domain, bounds_only] = DomainLayout(domain, bounds_only)
        return layout

    def restrict_domain(self, variable: int, values: Integers) -> None:
        """Restrict `variable` to `values`, which must be in its layout."""
        if not self.cell_starts:
            self.layouts[variable] = self.get_layout(convert_to_domain(values))
            return
        words = np.frombuffer(self.layouts[variable].encode_values(values), np.int64)
        words = words & self.restrictions.get(variable, -1)
        if words.any():
            self.restrictions[variable] = words
        else:
            self.is_infeasible = True

    def freeze_layouts(self, max_bits: Integers) -> None:
        """Fix the bit positions. Later restrictions clear bits and do not change the layouts.

        A variable with more values than its entry in `max_bits` gets only bounds.
        """
        budget = MAX_TOTAL_BITS
        for index, layout in enumerate(self.layouts):
            if layout.size > MAX_BITS and isinstance(layout.domain, range):
                if layout.size > min(max_bits[index], budget):
                    self.layouts[index] = self.get_layout(layout.domain, bounds_only=True)
                else:
                    budget -= layout.size
        self.cell_starts = [0, *accumulate([layout.n_cells for layout in self.layouts])]

    def add_auxiliary(self, layout: DomainLayout, depends_on: Sequence[int]) -> int:
        inputs = {index for index in depends_on if index < self.n_model_variables}
        for auxiliary in (index for index in depends_on if index >= self.n_model_variables):
            inputs.update(self.inputs[auxiliary - self.n_model_variables][:MAX_INHERITED_INPUTS])
        self.inputs.append(tuple(inputs))
        self.layouts.append(layout)
        self.cell_starts.append(self.cell_starts[-1] + layout.n_cells)
        return len(self.layouts) - 1

    def get_inputs(self, variable: int) -> tuple[int, ...]:
        """Return the model variables that an auxiliary variable depends on, or else `variable`."""
        auxiliary = variable - self.n_model_variables
        return self.inputs[auxiliary] if auxiliary >= 0 else (variable,)

    def link_presences(self, starts: Sequence[int], presences: Sequence[int]) -> None:
        """Record the presence variable of each task, which a neighbourhood fixes with its order."""
        for start, presence in zip(starts, presences, strict=True):
            self.presence_links.extend((start, presence))

    def get_literal(self, variable: int, value: int) -> int | None:
        """Return the bit index of `value` in a bitset variable, or None if it is absent."""
        position = self.layouts[variable].get_position(value)
        return None if position == ABSENT else 64 * self.cell_starts[variable] + position

    def get_unfixed_variables(self, variables: Iterable[int]) -> list[int]:
        """Return the distinct `variables` whose initial domain has several values."""
        return [index for index in dict.fromkeys(variables) if self.layouts[index].size > 1]

    def allocate_persistent_array(self, words: Iterable[int]) -> int:
        """Allocate memory that backtracking does not restore, and return its offset."""
        start = len(self.persistent_memory)
        self.persistent_memory.extend(words)
        return start

    def allocate_cells(self, words: Iterable[int]) -> int:
        """Allocate trailed cells. A parameter with the returned offset is a `cell_reference`."""
        start = len(self.cells)
        self.cells.extend(words)
        return start

    def add_constants(self, words: Iterable[int]) -> int:
        """Store a read-only array, and return its handle."""
        start = len(self.parameters)
        self.parameters.extend(words)
        return start

    def add_propagator(
        self,
        kind: str,
        scope: Sequence[int],
        parameters: Iterable[int],
        costly: bool = False,
        scratch: int = 0,
    ) -> int:
        """Add a propagator of `engine.propagators` that needs `scratch` temporary words."""
        if len(self.kinds) % 256 == 255:
            check_timeout()
        if costly:
            self.low_priority.append(len(self.kinds))
        self.scratch_size = max(self.scratch_size, scratch)
        self.kinds.append(KINDS.index(kind))
        self.factors.append(self.factor)
        self.arities.append(len(scope))
        self.scopes.extend(scope)
        self.parameter_starts.append(len(self.parameters))
        self.parameters.extend(parameters)
        return len(self.kinds) - 1

    def add_on_operands(
        self,
        kind: str,
        operands: Sequence[int],
        leading_parameters: Sequence[int] = (),
        **options: Any,
    ) -> None:
        """Add a propagator whose parameters are `leading_parameters`, then `operands`."""
        scope = self.get_unfixed_variables(operands)
        self.add_propagator(kind, scope, (*leading_parameters, *operands), **options)

    def create_domain_engine(self) -> Engine:
        """Create an engine with full domains, as the kernels that build arc words require."""
        layouts = self.layouts
        sparse = [layout for layout in self._layouts.values() if layout.is_sparse]
        value_offsets = dict(
            zip(sparse, accumulate([0, *(layout.size for layout in sparse)]), strict=False)
        )
        cell_starts = np.array(self.cell_starts)
        origins = np.array([value_offsets.get(layout, layout.low) for layout in layouts], np.int64)
        return Engine(
            n_model_variables=self.n_model_variables,
            n_domain_cells=cell_starts[-1],
            cell_starts=cell_starts,
            cell_variables=np.arange(len(layouts)).repeat(cell_starts[1:] - cell_starts[:-1]),
            objective=self.objective,
            is_wide=[layout.bounds_only for layout in layouts],
            literal_counts=[layout.width for layout in layouts],
            is_sparse=[layout.is_sparse for layout in layouts],
            value_offsets=origins - 64 * cell_starts[:-1],
            values=[value for layout in sparse for value in layout.domain],
            input_starts=compute_offsets(
                [1] * self.n_model_variables + list(map(len, self.inputs))
            ),
            inputs=[
                *range(self.n_model_variables),
                *(index for inputs in self.inputs for index in inputs),
            ],
            cells=np.frombuffer(bytearray().join([layout.words for layout in layouts]), np.int64),
            sizes=[layout.size for layout in layouts],
            low_cells=cell_starts[:-1].copy(),
            high_cells=cell_starts[1:] - 1,
        )

    def apply_restrictions(self, engine: Engine) -> None:
        for variable, words in self.restrictions.items():
            start = self.cell_starts[variable]
            engine.cells[start : start + len(words)] = words
            engine.sizes[variable] = np.bitwise_count(words.view(np.uint64)).sum()
            used_cells = np.flatnonzero(words)[[0, -1]] + start
            engine.low_cells[variable], engine.high_cells[variable] = used_cells

    def fork_with_propagators(self, engine: Engine) -> Engine:
        """Return a fork of `engine` with the propagators added so far."""
        kinds, scopes, parameters = map(np.array, (self.kinds, self.scopes, self.parameters))
        first_cell = engine.n_domain_cells + len(kinds)
        parameters[self.cell_references] += first_cell
        propagators = np.arange(len(kinds)).repeat(self.arities)
        is_member = kinds[propagators] == ALL_DIFFERENT
        members, watcher_entries = is_member.nonzero()[0], (~is_member).nonzero()[0]
        member_starts, member_order = _group_by_key(scopes[members], len(self.layouts))
        is_costly = np.zeros(len(kinds), np.int64)
        is_costly[self.low_priority] = 1
        keys = 2 * scopes[watcher_entries] + is_costly[propagators[watcher_entries]]
        watcher_starts, watcher_order = _group_by_key(keys, 2 * len(self.layouts))
        cells = np.concatenate([engine.cells, np.zeros(len(kinds), np.int64), self.cells])
        max_domain_words = int(engine.literal_counts.max(initial=0)) // 64
        return engine.fork(
            depth=-1 if self.is_infeasible else 0,
            scratch_size=max(self.scratch_size, max_domain_words, len(scopes)) + 32,
            n_cells=len(cells),
            cells=cells,
            propagator_kinds=kinds,
            propagator_factors=np.array(self.factors),
            scope_starts=compute_offsets(self.arities),
            scopes=scopes,
            parameter_starts=np.array(self.parameter_starts),
            parameters=parameters,
            persistent_memory=np.array(self.persistent_memory),
            watcher_starts=watcher_starts[::2],
            costly_starts=watcher_starts[1::2],
            watchers=propagators[watcher_entries[watcher_order]],
            conditional_precedences=np.array(self.conditional_precedences),
            candidate_cells=np.array(self.candidate_cells, np.int64) + first_cell,
            n_candidate_cells=len(self.candidate_cells),
            presence_links=np.array(self.presence_links),
            has_lazy_propagators=self.has_lazy_propagators,
            initial_phases=self.initial_phases,
            member_starts=member_starts,
            members=members[member_order],
            member_propagators=propagators[members[member_order]],
        )
