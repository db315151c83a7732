"""The constraint graph of the original model, for variable orderings and features."""

from functools import cache, lru_cache

import numpy as np

from csp_backend.backends.native.engine.graph import (
    ALL_DIFFERENT_PAIR,
    ESTIMATED,
    build_graph_index,
)
from csp_backend.backends.native.engine.memory import Floats
from csp_backend.backends.native.engine.search import Engine
from csp_backend.backends.native.lowering.constraints import Lowering
from csp_backend.backends.native.lowering.handlers import HANDLERS
from csp_backend.backends.native.lowering.network import compute_offsets
from csp_backend.modelling.problem import Group, Integers


@lru_cache(maxsize=64)
def _get_pair_positions(size: int) -> Integers:
    """Return the index pairs in the order in which the engine numbers disequalities."""
    return np.column_stack(np.tril_indices(size, -1))


def build_graph_fields(lowering: Lowering, engine: Engine) -> dict[str, Integers | int]:
    n_model_variables, n_factors = engine.n_model_variables, lowering.first_factors[-1]
    arc_words, offsets = np.full(n_factors, ESTIMATED), np.zeros(n_factors, np.int64)
    scopes = []
    for constraint, first_factor in zip(lowering.constraints, lowering.first_factors, strict=False):
        if isinstance(constraint, Group):
            scopes.append(constraint.scopes)
        elif first_factor in lowering.pairwise_scopes:
            variables, shifts = lowering.pairwise_scopes[first_factor]
            positions = _get_pair_positions(len(variables))
            scopes.append(np.array(variables)[positions])
            factors = slice(first_factor, first_factor + len(positions))
            arc_words[factors] = ALL_DIFFERENT_PAIR
            if any(shifts):
                offsets[factors] = np.array(shifts)[positions] @ [1, -1]
        else:
            scopes.append(np.array([constraint.get_variable_indices()], np.int64))
    arities = np.array([scope_matrix.shape[1] for scope_matrix in scopes], np.int64)
    members = np.concatenate([*scopes, arities[:0]], axis=None, dtype=np.int64)
    fields: dict[str, Integers | int] = {
        "n_factors": n_factors,
        "factor_starts": compute_offsets(arities.repeat(np.diff(lowering.first_factors))),
        "factor_variables": members,
        "incidence_starts": np.zeros(n_model_variables + 2, np.int64),
        "incidences": np.empty_like(members),
        "factor_arc_words": arc_words,
        "factor_offsets": offsets,
        "unfixed_counts": np.zeros(n_factors, np.int64),
        "unfixed_sums": np.zeros(n_factors, np.int64),
        "degrees": np.zeros(n_model_variables, np.int64),
    }
    build_graph_index(engine.fork(**fields, scratch=np.full(n_model_variables, -1)))
    arc_words[lowering.predicates.placeholder_factors] = ESTIMATED
    return fields


def estimate_tightness(lowering: Lowering, graph: Engine) -> Floats:
    """Estimate the tightness of each non-unary factor that the engine does not count exactly."""
    tightness = np.zeros(graph.n_factors)
    factors = ((graph.factor_arc_words == ESTIMATED) & (graph.unfixed_counts > 1)).nonzero()[0]
    constraint_indices = np.searchsorted(lowering.first_factors, factors, side="right") - 1
    estimate_looseness = cache(
        lambda constraint, layouts: HANDLERS[type(constraint)].estimate_looseness(
            constraint, lowering.csp, layouts
        )
    )
    for factor, constraint_index in zip(factors.tolist(), constraint_indices.tolist(), strict=True):
        constraint = lowering.constraints[constraint_index]
        if isinstance(constraint, Group):
            scope = constraint.scopes[factor - lowering.first_factors[constraint_index]].tolist()
        else:
            scope = constraint.get_variable_indices()
        tightness[factor] = 1 - estimate_looseness(
            constraint, lowering.relations.get_layouts(scope)
        )
    return tightness
