"""The simplex solvers of HiGHS. The work is the number of simplex iterations."""

import math
from functools import cache
from typing import Any

import highspy
import numpy as np
from ConfigSpace import ConfigurationSpace, ForbiddenAndConjunction, ForbiddenEqualsClause
from scipy import sparse

from benchmarks.sk_hh.tuning_scenarios.instances import generate_instance
from benchmarks.sk_hh.tuning_scenarios.isolation import call_isolated
from benchmarks.sk_hh.tuning_scenarios.spaces import LOG, OFF, ON, build_space

DUAL, PRIMAL = 1, 4


def create_space() -> ConfigurationSpace:
    space = build_space(
        {
            "presolve": ["choose", "off"],
            "presolve_pivot_threshold": (0.001, 0.01, 0.5, LOG),
            "presolve_substitution_maxfillin": (1, 10, 100, LOG),
            "presolve_remove_slacks": OFF,
            "use_implied_bounds_from_presolve": OFF,
            "simplex_strategy": [DUAL, PRIMAL],
            "simplex_scale_strategy": [2, 0, 3, 4],
            "allowed_matrix_scale_factor": (1, 20, 30),
            "simplex_dualize_strategy": [-1, 1],
            "simplex_permute_strategy": [-1, 1],
            "simplex_price_strategy": [3, 0, 1, 2],
            "simplex_update_limit": (10, 5000, 10_000, LOG),
            "simplex_dual_edge_weight_strategy": [-1, 0, 1, 2],
            "dual_steepest_edge_weight_log_error_threshold": (1.0, 10.0, 100.0, LOG),
            "dual_simplex_cost_perturbation_multiplier": (0.001, 1.0, 1000.0, LOG),
            "max_dual_simplex_cleanup_level": (0, 1, 3),
            "less_infeasible_DSE_check": ON,
            "less_infeasible_DSE_choose_row": ON,
            "simplex_primal_edge_weight_strategy": [-1, 0, 1, 2],
            "primal_simplex_bound_perturbation_multiplier": (0.001, 1.0, 1000.0, LOG),
            "factor_pivot_threshold": (0.001, 0.1, 0.5, LOG),
            "no_unnecessary_rebuild_refactor": ON,
            "rebuild_refactor_solution_error_tolerance": (1e-10, 1e-8, 1e-6, LOG),
        },
        {
            ("presolve", "choose"): (
                "presolve_pivot_threshold presolve_substitution_maxfillin presolve_remove_slacks "
                "use_implied_bounds_from_presolve"
            ),
            ("simplex_scale_strategy", 2, 3, 4): "allowed_matrix_scale_factor",
            ("simplex_strategy", DUAL): (
                "simplex_dual_edge_weight_strategy dual_simplex_cost_perturbation_multiplier "
                "max_dual_simplex_cleanup_level less_infeasible_DSE_check"
            ),
            ("simplex_dual_edge_weight_strategy", -1): (
                "dual_steepest_edge_weight_log_error_threshold"
            ),
            ("less_infeasible_DSE_check", True): "less_infeasible_DSE_choose_row",
            ("simplex_strategy", PRIMAL): (
                "simplex_primal_edge_weight_strategy primal_simplex_bound_perturbation_multiplier"
            ),
            ("no_unnecessary_rebuild_refactor", True): "rebuild_refactor_solution_error_tolerance",
        },
    )
    space.add(
        ForbiddenAndConjunction(  # a reproducible segmentation fault in HiGHS 1.16
            ForbiddenEqualsClause(space["simplex_dualize_strategy"], 1),
            ForbiddenEqualsClause(space["no_unnecessary_rebuild_refactor"], False),
        )
    )
    return space


def generate_multicommodity(rng: np.random.Generator) -> highspy.HighsLp:
    """The LP relaxation of multicommodity network design, with disaggregated linking rows."""
    node_count, arc_count, commodity_count = 12, 50, 10
    tails = np.r_[:node_count, rng.integers(node_count, size=arc_count - node_count)]
    offsets = np.r_[[1] * node_count, rng.integers(1, node_count, arc_count - node_count)]
    nodes = np.eye(node_count)
    incidence = (nodes[tails] - nodes[(tails + offsets) % node_count]).T
    demands = rng.integers(5, 26, commodity_count)
    terminals = np.array([rng.choice(node_count, 2, replace=False) for _ in demands])
    supplies = (demands[:, None] * (nodes[terminals[:, 0]] - nodes[terminals[:, 1]])).ravel()
    capacities = rng.uniform(20, 80, arc_count)
    capacities[:node_count] = demands.sum()  # this ring makes every instance feasible
    arcs = sparse.eye(arc_count)
    matrix = sparse.block_array(
        [
            [sparse.block_diag([sparse.csr_array(incidence)] * commodity_count), None],
            [sparse.hstack([arcs] * commodity_count), sparse.diags(-capacities)],
            [
                sparse.eye(arc_count * commodity_count),
                sparse.vstack([-demand * arcs for demand in demands]),
            ],
        ],
        format="csc",
    )
    lp = highspy.HighsLp()
    lp.num_row_, lp.num_col_ = matrix.shape
    inequality_count = lp.num_row_ - len(supplies)
    flow_costs = np.tile(rng.uniform(1, 10, arc_count), commodity_count)
    lp.col_cost_ = np.r_[flow_costs, rng.uniform(200, 1000, arc_count)]
    lp.col_lower_ = np.zeros(lp.num_col_)
    lp.col_upper_ = np.r_[np.full(len(flow_costs), math.inf), np.ones(arc_count)]
    lp.row_lower_ = np.r_[supplies, np.full(inequality_count, -math.inf)]
    lp.row_upper_ = np.r_[supplies, np.zeros(inequality_count)]
    lp.a_matrix_.start_ = matrix.indptr
    lp.a_matrix_.index_ = matrix.indices
    lp.a_matrix_.value_ = matrix.data
    return lp


@cache
def load_lp(instance: str) -> highspy.HighsLp:
    return generate_instance(instance, {"multicommodity": generate_multicommodity})


def solve(instance: str, limit: float, **parameters: Any) -> float:
    # Some configurations end in a segmentation fault.
    return call_isolated(run_solver, instance, limit, parameters)


def run_solver(instance: str, limit: float, parameters: dict[str, Any]) -> float:
    solver = highspy.Highs()
    options = {
        "output_flag": False,
        "threads": 1,
        "solver": "simplex",
        "simplex_iteration_limit": int(min(limit + 1, highspy.kHighsIInf)),
    }
    for name, value in (options | parameters).items():
        if solver.setOptionValue(name, value) != highspy.HighsStatus.kOk:
            raise ValueError(f"HiGHS rejected {name}={value!r}")
    solver.passModel(load_lp(instance))
    solver.run()
    work = solver.getInfo().simplex_iteration_count
    is_solved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return float(work) if is_solved and work <= limit else math.inf
