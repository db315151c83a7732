"""clingo's answer set solver, clasp. The work is the number of choices plus conflicts.

The defaults are those of its `tweety` configuration, which it selects for logic programs.
Lookahead and SAT preprocessing are left out, because the counters omit their work.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import clingo
import numpy as np
from ConfigSpace import ConfigurationSpace

from benchmarks.sk_hh.tuning_scenarios.instances import (
    generate_instance,
    solve_within_limit,
)
from benchmarks.sk_hh.tuning_scenarios.spaces import LOG, OFF, ON, build_space

WORK_PER_CONFLICT = 2  # a low estimate

# For each compound option, the parameters that form its comma-separated value when active.
OPTION_FIELDS = {
    "heuristic": "heuristic vsids_decay vmtf_moves berkmin_nogoods",
    "strengthen": "strengthen strengthen_antecedents",
    "restarts": "restarts restart_interval restart_factor restart_increment restart_margin",
    "deletion": "deletion deletion_percent deletion_score",
    "del_cfl": "del_cfl del_cfl_interval del_cfl_increment del_cfl_cycle",
}
ASP_OPTIONS = ("trans_ext", "eq", "backprop", "eq_dfs")

BLOCKED_QUEENS = """
{ queen(X,Y) : free(X,Y) } = 1 :- X = 0..n.
:- Y = 0..n, not { queen(X,Y) } = 1.
:- D = 0..2*n, 2 { queen(X,D-X) : free(X,D-X) }.
:- D = -n..n, 2 { queen(X,X+D) : free(X,X+D) }.
"""
HAMILTONIAN_CYCLE = """
arc(X,Y) :- edge(X,Y).  arc(Y,X) :- edge(X,Y).  node(X) :- arc(X,_).
{ cycle(X,Y) : arc(X,Y) } = 1 :- node(X).
{ cycle(X,Y) : arc(X,Y) } = 1 :- node(Y).
reached(Y) :- cycle(0,Y).
reached(Y) :- cycle(X,Y), reached(X).
:- node(X), not reached(X).
"""


def create_space() -> ConfigurationSpace:
    return build_space(
        {
            "heuristic": ["vsids", "berkmin", "vmtf", "none"],
            "vsids_decay": (70, 92, 99),
            "vsids_acids": OFF,
            "vmtf_moves": (2, 8, 64, LOG),
            "berkmin_nogoods": (16, 512, 4096, LOG),
            "berk_huang": OFF,
            "init_moms": ON,
            "score_res": ["auto", "min", "set", "multiset"],
            "score_other": ["all", "no", "loop"],
            "nant": OFF,
            "sign_def": ["asp", "pos", "neg", "rnd"],
            "sign_fix": OFF,
            "save_progress": (1, 160, 1000, LOG),
            "rand_freq": [0.0, 0.01, 0.05, 0.2],
            "init_watches": ["least", "rnd", "first"],
            "strengthen": ["recursive", "local", "no"],
            "strengthen_antecedents": ["all", "short", "binary"],
            "otfs": [2, 0, 1],
            "update_lbd": ["less", "no", "glucose", "pseudo"],
            "update_act": OFF,
            "reverse_arcs": [0, 1, 2, 3],
            "loops": ["shared", "common", "distinct", "no"],
            "restarts": ["L", "F", "x", "+", "D", "no"],
            "restart_interval": (4, 60, 4096, LOG),
            "restart_factor": (1.05, 1.5, 2.0),
            "restart_increment": (1, 100, 1000, LOG),
            "restart_margin": (0.5, 0.7, 1.0),
            "local_restarts": ON,
            "deletion": ["basic", "sort", "ipSort", "ipHeap"],
            "deletion_percent": (10, 50, 100),
            "deletion_score": ["activity", "lbd", "mixed"],
            "del_cfl": ["+", "no"],
            "del_cfl_interval": (50, 2000, 20_000, LOG),
            "del_cfl_increment": (10, 100, 1000, LOG),
            "del_cfl_cycle": (2, 20, 100, LOG),
            "del_glue": (0, 2, 8),
            "del_on_restart": [0, 10, 30, 50],
            "trans_ext": ["dynamic", "no", "all", "choice", "card", "integ"],
            "eq": (0, 3, 8),
            "backprop": OFF,
            "eq_dfs": OFF,
        },
        {
            ("heuristic", "vsids"): "vsids_decay vsids_acids",
            ("heuristic", "vmtf"): "vmtf_moves",
            ("heuristic", "berkmin"): "berkmin_nogoods berk_huang",
            ("heuristic", "vsids", "berkmin", "vmtf"): "init_moms score_res score_other nant",
            ("strengthen", "recursive", "local"): "strengthen_antecedents",
            ("restarts", "L", "F", "x", "+", "D"): "restart_interval local_restarts del_on_restart",
            ("restarts", "x"): "restart_factor",
            ("restarts", "+"): "restart_increment",
            ("restarts", "D"): "restart_margin",
            ("del_cfl", "+"): "del_cfl_interval del_cfl_increment del_cfl_cycle",
        },
    )


def generate_queens(rng: np.random.Generator) -> str:
    """Blocked n-queens, with as many free squares in each row and column."""
    size, free_count = 24, 6
    rows, columns = rng.permutation(size), rng.permutation(size)
    facts = "".join(
        f"free({rows[index]},{columns[(index + offset) % size]})."
        for offset in rng.choice(size, free_count, replace=False)
        for index in range(size)
    )
    return f"#const n={size - 1}. {facts} {BLOCKED_QUEENS}"


def generate_hamiltonian(rng: np.random.Generator) -> str:
    """Find a Hamiltonian cycle within a weight bound, in the union of three random cycles."""
    vertex_count, max_weight = 13, 95
    tours = [rng.permutation(vertex_count).tolist() for _ in range(3)]
    edges = {tuple(sorted(pair)) for tour in tours for pair in pairwise([*tour, tour[0]])}
    facts = "".join(
        f"edge({first},{second}). weight({first},{second},{rng.integers(1, 21)})."
        for first, second in sorted(edges)
    )
    bound = f"""
    :- #sum {{ W,X,Y : cycle(X,Y), weight(X,Y,W); W,Y,X : cycle(Y,X), weight(X,Y,W) }}
       > {max_weight}."""
    return facts + HAMILTONIAN_CYCLE + bound


@cache
def load_program(instance: str) -> str:
    generators = {"queens": generate_queens, "hamiltonian": generate_hamiltonian}
    return generate_instance(instance, generators)


def format_options(parameters: dict[str, Any]) -> dict[str, str]:
    options = {name: str(value).lower() for name, value in parameters.items()}
    for option, fields in OPTION_FIELDS.items():
        if values := [options.pop(field) for field in fields.split() if field in options]:
            options[option] = ",".join(values)
    return options


def solve(instance: str, limit: float, **parameters: Any) -> float:
    def run_solver(max_conflicts: int) -> tuple[bool, float]:
        control = clingo.Control(["--configuration=tweety", f"--solve-limit={max_conflicts}"])
        for option, value in format_options(parameters).items():
            group = "asp" if option in ASP_OPTIONS else "solver"
            setattr(getattr(control.configuration, group), option, value)
        control.add(load_program(instance))
        control.ground()
        is_solved = not control.solve().unknown
        counters = control.statistics["solving"]["solvers"]
        return is_solved, counters["choices"] + counters["conflicts"]

    return solve_within_limit(run_solver, limit, WORK_PER_CONFLICT)
