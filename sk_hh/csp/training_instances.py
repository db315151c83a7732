"""The shipped model's training instances: each generator family, near its phase transition."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from csp_backend import CSP, generators

#: By number of colours, the mean degree above which random graphs are not colourable.
COLORING_THRESHOLDS = {3: 4.7, 4: 8.4, 5: 13.5, 6: 18.5}


def _draw_model_b(rng: Generator) -> CSP:
    variables = int(rng.integers(18, 46))
    values = round(math.exp(rng.uniform(math.log(6), math.log(30))))
    constraints = min(round(variables * rng.uniform(4, 14)), math.comb(variables, 2))
    kappa = rng.uniform(0.8, 1.1)  # at 1, one solution is expected
    tightness = 1 - values ** (-kappa * variables / constraints)
    return generators.model_b(
        variables=variables, values=values, constraints=constraints, tightness=tightness, seed=rng
    )


def _draw_geometric(rng: Generator) -> CSP:
    return generators.geometric(
        variables=int(rng.integers(40, 65)),
        values=int(rng.integers(10, 23)),
        distance=rng.uniform(0.33, 0.47),
        tightness=rng.uniform(0.22, 0.38),
        seed=rng,
    )


def _draw_composed(rng: Generator) -> CSP:
    satellites = int(rng.choice([1, 1, 5, 8, 10, 12]))
    return generators.composed(
        variables=int(rng.integers(20, 80 if satellites == 1 else 35)),
        satellites=satellites,
        links=int(rng.integers(2, 85 if satellites == 1 else 30)),
        tightness=rng.uniform(0.6, 0.7) if satellites == 1 else rng.uniform(0.45, 0.55),
        seed=rng,
    )


def _draw_quasigroup(rng: Generator) -> CSP:
    order = int(rng.integers(10, 31))
    holes = round(1.6 * order**1.55 * rng.uniform(0.9, 1.25))  # 1.6 is the hardest
    return generators.quasigroup(order=order, holes=holes, seed=rng)


def _draw_coloring(rng: Generator) -> CSP:
    colors = int(rng.choice(list(COLORING_THRESHOLDS)))
    vertices = round(rng.uniform(0.6, 1.5) * 1600 / colors**2)
    edges = round(vertices * COLORING_THRESHOLDS[colors] * rng.uniform(0.8, 1.1) / 2)
    edges = min(edges, math.comb(vertices, 2))
    return generators.coloring(vertices=vertices, edges=edges, colors=colors, seed=rng)


def _draw_hard_core(rng: Generator) -> CSP:
    booleans = int(rng.integers(60, 101))
    clauses, core = round(3.5 * booleans), int(rng.integers(6, 14))
    return generators.hard_core(booleans=booleans, clauses=clauses, core=core, seed=rng)


_FAMILIES: list[Callable[[Generator], CSP]] = [
    _draw_model_b,
    _draw_geometric,
    _draw_composed,
    _draw_quasigroup,
    _draw_coloring,
    _draw_hard_core,
]


def generate_training_instances(n_each: int, seed: int = 0) -> dict[str, CSP]:
    """Return `n_each` instances per family, by name. A larger count extends a smaller one."""
    return {
        f"{draw.__name__.removeprefix('_draw_')}-{index}": draw(
            np.random.default_rng([seed, family, index])
        )
        for family, draw in enumerate(_FAMILIES)
        for index in range(n_each)
    }
