"""CP-SAT with one worker. The work is its deterministic time, in microseconds."""

import math
from functools import cache
from typing import Any

import numpy as np
from ConfigSpace import ConfigurationSpace, ForbiddenAndConjunction, ForbiddenEqualsClause
from ortools.sat.python import cp_model

from benchmarks.sk_hh.tuning_scenarios.instances import generate_instance
from benchmarks.sk_hh.tuning_scenarios.isolation import call_isolated
from benchmarks.sk_hh.tuning_scenarios.spaces import LOG, OFF, ON, build_space

WORK_PER_SECOND = 1e6


def create_space() -> ConfigurationSpace:
    space = build_space(
        {
            "cp_model_presolve": ON,
            "max_presolve_iterations": (1, 3, 8),
            "cp_model_use_sat_presolve": ON,
            "presolve_bve_threshold": (10, 500, 5000, LOG),
            "cp_model_probing_level": [2, 0, 1],
            "symmetry_level": [2, 0, 1, 3],
            "use_sat_inprocessing": ON,
            "search_branching": [
                "AUTOMATIC_SEARCH",
                "FIXED_SEARCH",
                "PORTFOLIO_SEARCH",
                "LP_SEARCH",
                "PSEUDO_COST_SEARCH",
                "PORTFOLIO_WITH_QUICK_RESTART_SEARCH",
            ],
            "optimize_with_core": OFF,
            "core_minimization_level": [2, 0, 1],
            "cover_optimization": ON,
            "use_objective_lb_search": OFF,
            "linearization_level": [1, 0, 2],
            "add_lp_constraints_lazily": ON,
            "root_lp_iterations": (10, 2000, 20_000, LOG),
            "new_constraints_batch_size": (5, 50, 500, LOG),
            "exploit_all_lp_solution": ON,
            "cut_level": [1, 0, 2],
            "add_cg_cuts": ON,
            "add_mir_cuts": ON,
            "add_zero_half_cuts": ON,
            "add_clique_cuts": ON,
            "max_num_cuts": (10, 10_000, 100_000, LOG),
            "only_add_cuts_at_level_zero": OFF,
            "initial_polarity": ["POLARITY_FALSE", "POLARITY_TRUE", "POLARITY_RANDOM"],
            "preferred_variable_order": ["IN_ORDER", "IN_REVERSE_ORDER", "IN_RANDOM_ORDER"],
            "use_phase_saving": ON,
            "polarity_rephase_increment": (50, 1000, 20_000, LOG),
            "random_branches_ratio": (0.0, 0.0, 0.2),
            "use_erwa_heuristic": OFF,
            "variable_activity_decay": (0.6, 0.8, 0.95),
            "also_bump_variables_in_conflict_reasons": OFF,
            "minimization_algorithm": ["RECURSIVE", "NONE", "SIMPLE"],
            "restart_period": (5, 50, 2000, LOG),
            "clause_cleanup_period": (200, 10_000, 50_000, LOG),
            "clause_cleanup_ordering": ["CLAUSE_ACTIVITY", "CLAUSE_LBD"],
            "use_optimization_hints": ON,
            "exploit_objective": ON,
            "boolean_encoding_level": [1, 0, 2],
            "use_precedences_in_disjunctive_constraint": ON,
            "use_dynamic_precedence_in_disjunctive": OFF,
            "use_strong_propagation_in_disjunctive": OFF,
            "max_size_to_create_precedence_literals_in_disjunctive": (1, 60, 200, LOG),
        },
        {
            ("cp_model_presolve", True): "max_presolve_iterations cp_model_use_sat_presolve",
            ("cp_model_use_sat_presolve", True): "presolve_bve_threshold",
            ("optimize_with_core", True): "core_minimization_level cover_optimization",
            ("linearization_level", 1, 2): (
                "add_lp_constraints_lazily root_lp_iterations new_constraints_batch_size "
                "exploit_all_lp_solution cut_level"
            ),
            ("cut_level", 1, 2): (
                "add_cg_cuts add_mir_cuts add_zero_half_cuts add_clique_cuts max_num_cuts "
                "only_add_cuts_at_level_zero"
            ),
            ("use_phase_saving", True): "polarity_rephase_increment",
            ("use_erwa_heuristic", False): "variable_activity_decay",
        },
    )
    space.add(
        ForbiddenAndConjunction(  # this search follows the LP relaxation's reduced costs
            ForbiddenEqualsClause(space["search_branching"], "LP_SEARCH"),
            ForbiddenEqualsClause(space["linearization_level"], 0),
        )
    )
    return space


def generate_jobshop(rng: np.random.Generator) -> cp_model.CpModel:
    """Minimize the makespan of a job shop with Taillard's distribution of durations."""
    job_count, machine_count = 6, 5
    durations = rng.integers(1, 100, (job_count, machine_count))
    horizon = int(durations.sum())
    model = cp_model.CpModel()
    makespan = model.new_int_var(0, horizon, "")
    intervals: list[list] = [[] for _ in range(machine_count)]
    for job_durations in durations.tolist():
        previous_end = 0
        for machine, duration in zip(rng.permutation(machine_count), job_durations, strict=True):
            start = model.new_int_var(0, horizon, "")
            intervals[machine].append(model.new_fixed_size_interval_var(start, duration, ""))
            model.add(start >= previous_end)
            previous_end = start + duration
        model.add(makespan >= previous_end)
    for machine_intervals in intervals:
        model.add_no_overlap(machine_intervals)
    model.minimize(makespan)
    return model


def generate_knapsack(rng: np.random.Generator) -> cp_model.CpModel:
    """A multidimensional knapsack whose profits correlate with its weights (Chu and Beasley)."""
    item_count, dimension_count = 16, 3
    weights = rng.integers(1, 1000, (dimension_count, item_count))
    profits = weights.sum(axis=0) // dimension_count + rng.integers(1, 500, item_count)
    model = cp_model.CpModel()
    items = [model.new_bool_var("") for _ in range(item_count)]
    for row in weights.tolist():
        model.add(cp_model.LinearExpr.weighted_sum(items, row) <= sum(row) // 2)
    model.maximize(cp_model.LinearExpr.weighted_sum(items, profits.tolist()))
    return model


def generate_quasigroup(rng: np.random.Generator) -> cp_model.CpModel:
    """Complete a Latin square with holes."""
    order, hole_fraction = 10, 0.6
    square = rng.permutation(order)[
        np.add.outer(rng.permutation(order), rng.permutation(order)) % order
    ]
    model = cp_model.CpModel()
    cells = [
        [
            model.new_int_var(0, order - 1, "") if rng.random() < hole_fraction else value
            for value in row
        ]
        for row in square.tolist()
    ]
    for line in (*cells, *zip(*cells, strict=True)):
        model.add_all_different(line)
    return model


def generate_auction(rng: np.random.Generator) -> cp_model.CpModel:
    """Winner determination in a combinatorial auction (weighted set packing)."""
    bid_count, good_count = 50, 25
    bundles = [rng.choice(good_count, rng.integers(2, 6), replace=False) for _ in range(bid_count)]
    prices = [int(len(bundle) * rng.uniform(70, 130)) for bundle in bundles]
    model = cp_model.CpModel()
    bids = [model.new_bool_var("") for _ in bundles]
    for good in range(good_count):
        model.add_at_most_one(
            bid for bid, bundle in zip(bids, bundles, strict=True) if good in bundle
        )
    model.maximize(cp_model.LinearExpr.weighted_sum(bids, prices))
    return model


@cache
def load_model(instance: str) -> cp_model.CpModel:
    generators = {
        "jobshop": generate_jobshop,
        "knapsack": generate_knapsack,
        "quasigroup": generate_quasigroup,
        "auction": generate_auction,
    }
    return generate_instance(instance, generators)


def compute_features(instance: str) -> dict[str, float]:
    proto = load_model(instance).proto
    domain_sizes = [max(variable.domain) - min(variable.domain) + 1 for variable in proto.variables]
    coefficients = list(proto.objective.coeffs) if proto.has_objective() else []
    return {
        "variable_count": len(domain_sizes),
        "constraint_count": len(proto.constraints),
        "mean_log_domain_size": float(np.log2(domain_sizes).mean()),
        "linear_fraction": float(np.mean([row.has_linear() for row in proto.constraints])),
        "objective_term_count": len(coefficients),
        "objective_norm": math.hypot(*coefficients),
    }


def solve(instance: str, limit: float, **parameters: Any) -> float:
    # Some configurations fail an assertion in clause vivification.
    return call_isolated(run_solver, instance, limit, parameters)


def run_solver(instance: str, limit: float, parameters: dict[str, Any]) -> float:
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.catch_sigint_signal = False
    solver.parameters.max_deterministic_time = limit / WORK_PER_SECOND
    for name, value in parameters.items():
        is_enum = isinstance(value, str)
        setattr(solver.parameters, name, getattr(solver.parameters, value) if is_enum else value)
    status = solver.solve(load_model(instance))
    if status == cp_model.MODEL_INVALID:
        raise ValueError(f"CP-SAT rejected {parameters}: {solver.solution_info()}")
    work = max(solver.deterministic_time * WORK_PER_SECOND, 1)
    return work if status == cp_model.OPTIMAL and work <= limit else math.inf
