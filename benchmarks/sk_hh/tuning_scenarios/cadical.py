"""CaDiCaL 1.9.5 through PySAT. The work is the number of search propagations."""

from functools import cache

import numpy as np
from ConfigSpace import ConfigurationSpace
from pysat.solvers import Cadical195

from benchmarks.sk_hh.tuning_scenarios.instances import (
    generate_instance,
    sample_edges,
    solve_within_limit,
)
from benchmarks.sk_hh.tuning_scenarios.spaces import LOG, OFF, ON, build_space

type Clauses = list[list[int]]

PROPAGATIONS_PER_CONFLICT = {"random": 25, "coloring": 60}  # low estimates


def create_space() -> ConfigurationSpace:
    return build_space(
        {
            "bump": ON,
            "bumpreason": ON,
            "bumpreasondepth": (1, 1, 3),
            "chrono": [1, 0, 2],
            "chronoalways": OFF,
            "chronolevelim": (1, 100, 1000, LOG),
            "chronoreusetrail": ON,
            "eagersubsume": ON,
            "eagersubsumelim": (1, 20, 1000, LOG),
            "elim": ON,
            "elimint": (200, 2000, 20_000, LOG),
            "elimrounds": (1, 2, 8, LOG),
            "emagluefast": (3, 33, 1000, LOG),
            "emaglueslow": (1000, 100_000, 1_000_000, LOG),
            "forcephase": OFF,
            "lucky": ON,
            "minimize": ON,
            "minimizedepth": (1, 1000, 1000, LOG),
            "otfs": ON,
            "phase": ON,
            "probe": ON,
            "probeint": (500, 5000, 50_000, LOG),
            "reduce": ON,
            "reduceint": (10, 300, 10_000, LOG),
            "reducetarget": (10, 75, 100),
            "reducetier1glue": (1, 2, 5),
            "reducetier2glue": (3, 6, 20, LOG),
            "reluctant": (16, 1024, 16_384, LOG),
            "rephase": ON,
            "rephaseint": (50, 1000, 20_000, LOG),
            "restart": ON,
            "restartint": (1, 2, 1000, LOG),
            "restartmargin": (0, 10, 50),
            "restartreusetrail": ON,
            "reverse": OFF,
            "score": ON,
            "scorefactor": (500, 950, 1000),
            "shrink": [3, 0, 1, 2],
            "stabilize": ON,
            "stabilizefactor": (110, 200, 1000, LOG),
            "stabilizeint": (50, 1000, 20_000, LOG),
            "stabilizeonly": OFF,
            "target": [1, 0, 2],
            "walk": ON,
        },
        {
            ("bump", True): "bumpreason",
            ("bumpreason", True): "bumpreasondepth",
            ("chrono", 1, 2): "chronoalways chronolevelim chronoreusetrail",
            ("eagersubsume", True): "eagersubsumelim",
            ("elim", True): "elimint elimrounds",
            ("minimize", True): "minimizedepth",
            ("probe", True): "probeint",
            ("reduce", True): "reduceint reducetarget reducetier1glue reducetier2glue",
            ("rephase", True): "rephaseint walk",
            ("restart", True): "restartint restartmargin restartreusetrail",
            ("score", True): "scorefactor",
            ("stabilize", True): "reluctant score stabilizefactor stabilizeint stabilizeonly",
        },
    )


def generate_random_3sat(rng: np.random.Generator) -> Clauses:
    """Uniform random 3-SAT at the phase transition."""
    variable_count = 130
    keys = rng.random((round(4.26 * variable_count), variable_count))
    variables = keys.argpartition(3)[:, :3] + 1
    return (variables * rng.choice([-1, 1], variables.shape)).tolist()


def generate_coloring(rng: np.random.Generator) -> Clauses:
    """The direct encoding of 4-coloring a random graph near the phase transition."""
    vertex_count, color_count = 60, 4
    variables = np.arange(1, vertex_count * color_count + 1).reshape(vertex_count, color_count)
    edges = sample_edges(rng, vertex_count, round(4.2 * vertex_count))
    conflicts = -variables[edges].transpose(0, 2, 1).reshape(-1, 2)
    return variables.tolist() + conflicts.tolist()


@cache
def load_clauses(instance: str) -> Clauses:
    generators = {"random": generate_random_3sat, "coloring": generate_coloring}
    return generate_instance(instance, generators)


def solve(instance: str, limit: float, **parameters: int) -> float:
    def run_solver(max_conflicts: int) -> tuple[bool, float]:
        with Cadical195() as solver:
            solver.configure({name: int(value) for name, value in parameters.items()})
            solver.append_formula(load_clauses(instance))
            solver.conf_budget(max_conflicts)
            return solver.solve_limited() is not None, solver.accum_stats()["propagations"]

    family = instance.partition("-")[0]
    return solve_within_limit(run_solver, limit, PROPAGATIONS_PER_CONFLICT[family])
