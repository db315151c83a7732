"""A lowered model. Data that only some strategies need is built on first use."""

import weakref
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from csp_backend.backends.native.engine.memory import Floats
from csp_backend.backends.native.engine.search import Engine
from csp_backend.backends.native.lowering.constraints import Lowering
from csp_backend.backends.native.lowering.graph import build_graph_fields, estimate_tightness
from csp_backend.backends.native.lowering.permutations import (
    find_permutation_cliques,
    post_pigeonhole,
)
from csp_backend.modelling.limits import apply_timeout
from csp_backend.modelling.problem import CSP


class LoweredModel:
    """The initial engines of a model. Searches fork them and never modify them."""

    def __init__(self, csp: CSP) -> None:
        self.lowering = Lowering(weakref.proxy(csp))  # avoids a reference cycle
        self.network = network = self.lowering.network
        self._domain_engine = network.create_domain_engine()
        self._disequality_pairs = self.lowering.relations.arc_words.install_arc_words(
            self._domain_engine
        )
        network.apply_restrictions(self._domain_engine)
        self.base_engine = network.fork_with_propagators(self._domain_engine)

    @classmethod
    def get_or_create(
        cls, csp: CSP, is_timed_out: Callable[[], bool] | None = None
    ) -> LoweredModel:
        """Return the cached lowering of `csp`. Raise TimeoutError once `is_timed_out` is true."""
        if cls not in csp.derived:
            with apply_timeout(is_timed_out):
                csp.derived[cls] = cls(csp)
        return csp.derived[cls]

    def create_engine(self, *, is_strong: bool, needs_graph: bool, needs_tightness: bool) -> Engine:
        """Return a new fork for one search, and build only the optional parts that it needs."""
        engine = self.strong_engine if is_strong else self.base_engine
        engine = engine.fork(blame=self.initial_blame, **(self.graph_fields if needs_graph else {}))
        if needs_tightness:
            engine.tightness = self.tightness
        return engine

    def create_graph_engine(self) -> Engine:
        """Return a fork with the constraint graph and its tightness, for the features."""
        return self.base_engine.fork(**self.graph_fields, tightness=self.tightness)

    @cached_property
    def strong_engine(self) -> Engine:
        network = self.network
        network.factor = -1  # redundant propagators belong to no factor
        with apply_timeout(None):  # a timeout would leave the shared network incomplete
            for scope, offsets in self.lowering.all_different_scopes:
                post_pigeonhole(network, scope, offsets)
            for clique in find_permutation_cliques(
                network, self._disequality_pairs, self.base_engine.sizes
            ):
                post_pigeonhole(network, clique, [0] * len(clique))
        if len(network.kinds) == len(self.base_engine.propagator_kinds):
            return self.base_engine
        return network.fork_with_propagators(self._domain_engine)

    @cached_property
    def graph_fields(self) -> dict[str, Any]:
        return build_graph_fields(self.lowering, self.base_engine)

    @cached_property
    def tightness(self) -> Floats:
        """The tightness of each factor. It may call predicates, so it checks the timeout."""
        return estimate_tightness(self.lowering, self.base_engine.fork(**self.graph_fields))

    @cached_property
    def initial_blame(self) -> Floats:
        """Initial conflict weights: roughly the degrees, so that dom/blame starts as dom/deg."""
        engine = self.base_engine
        n_variables = len(engine.sizes)
        arities = engine.scope_starts[1:] - engine.scope_starts[:-1]
        sources = np.arange(n_variables).repeat(
            engine.arc_word_starts[1:] - engine.arc_word_starts[:-1]
        )
        targets = engine.cell_variables[engine.arc_word_cells]
        degrees = np.bincount(
            sources, engine.arc_word_cells == engine.cell_starts[targets], n_variables
        )
        degrees = degrees + np.bincount(
            engine.scopes[engine.members], arities[engine.member_propagators] - 1, n_variables
        )
        degrees += engine.watcher_starts[1:] - engine.watcher_starts[:-1]
        input_degrees = degrees.repeat(engine.input_starts[1:] - engine.input_starts[:-1])
        blame = np.bincount(engine.inputs, input_degrees, engine.n_model_variables) + 1e-3
        for variable, priority in self.network.tie_breakers.items():
            blame[variable] += 1e-6 * priority
        return blame


@cache
def load_lowering_kernels() -> None:
    """Compile or load the kernels that lowering runs, so that timings exclude compilation."""
    empty = CSP((), (), ())
    _ = LoweredModel(empty).graph_fields
