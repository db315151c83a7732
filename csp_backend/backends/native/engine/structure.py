"""The structural features of a model, measured on its constraint graph."""

import numpy as np

from csp_backend.backends.native.engine.graph import measure_factors, measure_graph
from csp_backend.backends.native.engine.search import Engine
from csp_backend.modelling.problem import Integers

#: A graph with more edges than this, and than 50 per variable, is measured on a variable sample.
MAX_EDGES = 2_000_000


def measure_structure(graph: Engine) -> dict[str, float]:
    """Return the structural features of an engine that has its graph and tightness estimates."""
    tightness, losses = np.empty((2, graph.n_factors))
    measure_factors(graph, tightness, losses)
    is_non_unary = graph.unfixed_counts > 1
    tightness, sizes = tightness[is_non_unary], graph.sizes[: graph.n_model_variables]
    neighbours, triangles = _count_neighbours_and_triangles(graph)
    return {
        "density": _compute_mean(neighbours) / max(len(neighbours) - 1, 1),
        "tightness": _compute_mean(tightness),
        "kappa": losses.sum() / max(np.log2(sizes).sum(), 1),
        "clustering": _compute_mean(triangles / np.maximum(neighbours * (neighbours - 1), 1)),
        "variables": graph.n_model_variables,
        "domain_size": _compute_mean(sizes),
        "domain_spread": _compute_variation(sizes),
        "degree": _compute_mean(graph.degrees),
        "degree_spread": _compute_variation(graph.degrees),
        "tightness_spread": _compute_variation(tightness),
        "arity": _compute_mean(graph.unfixed_counts[is_non_unary]),
    }


def _count_neighbours_and_triangles(graph: Engine) -> tuple[Integers, Integers]:
    """Return, for each sampled variable, its neighbour count and twice its triangle count."""
    n_variables, arities = graph.n_model_variables, graph.unfixed_counts
    n_arcs, included = int(arities @ (arities - 1)), np.ones(n_variables, np.int64)
    if n_arcs > (max_arcs := 2 * max(MAX_EDGES, 50 * n_variables)):
        threshold = 2.0**64 * (max_arcs / n_arcs) ** 0.5
        included[:] = np.random.PCG64(0).random_raw(n_variables) < threshold
        members = graph.factor_variables[: arities.sum()]
        sampled_arities = np.bincount(np.arange(len(arities)).repeat(arities), included[members])
        n_arcs = int(sampled_arities @ sampled_arities)
    neighbours, triangles = np.zeros((2, n_variables), np.int64)
    n_words = (n_variables >> 6) + 1
    sets = np.zeros(n_variables + 1 + n_words + 2 * min(n_arcs, n_variables * n_words), np.int64)
    measure_graph(graph, included, sets, neighbours, triangles)
    return neighbours[included > 0], triangles[included > 0]


def _compute_mean(values: np.ndarray) -> float:
    return values.sum() / max(len(values), 1)


def _compute_variation(values: np.ndarray) -> float:
    """Return the coefficient of variation: the standard deviation over the mean."""
    total = float(values.sum())
    return max(len(values) * float(values @ values) / total**2 - 1, 0) ** 0.5 if total else 0.0
