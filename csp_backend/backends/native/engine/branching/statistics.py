"""Maintain the degrees, weights, blame and saved phases that branching reads.

Most variables that propagation fixes are unfixed by a failure before an ordering runs. So the
statistics are updated only after propagation succeeds.
"""

import numpy as np

from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import get_min
from csp_backend.backends.native.engine.graph import GraphFields
from csp_backend.backends.native.engine.memory import Floats
from csp_backend.backends.native.engine.propagation import MAX_PRUNING_VARIABLES, PropagationFields
from csp_backend.backends.native.engine.propagators import LINEAR, LONG_SUM, get_arity, get_scope
from csp_backend.backends.native.engine.propagators._sums import get_coefficient, get_linear_terms
from csp_backend.backends.protocol import NO_VALUE
from csp_backend.modelling.problem import Integers
from csp_backend.strategy import Strategy

# The blame that one failure distributes over the failed constraint's variables, and over those
# that caused pruning at the node (after Audemard, Lecoutre and Prud'homme, 2023). The increment
# grows by BLAME_GROWTH per failure, which decays earlier blame.
DIRECT_BLAME, INDIRECT_BLAME, BLAME_GROWTH = 2.0, 16.0, 1.001


class StatisticsFields(PropagationFields, GraphFields):
    input_starts: Integers
    inputs: Integers  # the model variables that receive each variable's blame
    fixed_variables: Integers  # a stack of the model variables recorded as fixed
    is_fixed: Integers
    n_fixed: int
    failures: int
    weights: Integers  # by factor
    weighted_degrees: Integers
    blame: Floats
    blame_increment: float
    block_best_variables: Integers
    cached_ordering: int
    information_losses: Floats
    decision_counts: Integers
    immediate_failure_counts: Integers
    last_failures: Integers  # the failure count at each variable's last immediate failure
    phases: Integers  # the largest partial assignment since the last restart, or a solution
    initial_phases: Integers  # a heuristic value or NO_VALUE by model variable; may be empty
    phases_are_locked: int  # whether `phases` holds a solution or a hint, and is not overwritten
    max_fixed: int
    n_saved_phases: int  # how many of `fixed_variables` are already in `phases`

    def initialize(self, strategy: Strategy) -> None:
        super().initialize(strategy)
        by_variable = np.zeros((9, len(self.sizes) + 1), np.int64)
        (
            self.fixed_variables,
            self.is_fixed,
            self.phases,
            self.block_best_variables,
            degrees,
            weighted,
        ) = by_variable[:6]
        self.decision_counts, self.immediate_failure_counts, self.last_failures = by_variable[6:]
        self.is_fixed[self.n_model_variables :] = 2  # auxiliary variables are never counted
        self.phases[:], self.cached_ordering = NO_VALUE, -1
        self.phases[: len(self.initial_phases)] = self.initial_phases
        if self.n_factors:
            degrees[: self.n_model_variables] = weighted[: self.n_model_variables] = self.degrees
            self.weights = np.ones(self.n_factors, np.int64)
            self.unfixed_counts, self.unfixed_sums = (
                self.unfixed_counts.copy(),
                self.unfixed_sums.copy(),
            )
        self.degrees, self.weighted_degrees = degrees, weighted
        self.blame = self.blame.copy()
        self.blame_increment = 1.0
        self.information_losses = np.empty(self.n_model_variables)


@jit
def _update_degrees(engine: StatisticsFields, variable: int, change: int) -> None:
    """Add `variable` to (`change` = 1) or remove it from (-1) its factors' unfixed variables."""
    start, end = engine.incidence_starts[variable], engine.incidence_starts[variable + 1]
    degree, weighted_degree = 0, 0
    for index in range(start, end):
        factor = engine.incidences[index]
        n_others, other_sum = engine.unfixed_counts[factor], engine.unfixed_sums[factor]
        engine.unfixed_counts[factor] = n_others + change
        engine.unfixed_sums[factor] = other_sum + change * variable
        if change < 0:
            n_others, other_sum = n_others - 1, other_sum - variable
        # Update a sole remaining variable; otherwise write to `variable`, which is reset below.
        partner = other_sum if n_others == 1 else variable
        engine.degrees[partner] += change
        engine.weighted_degrees[partner] += change * engine.weights[factor]
        engine.stale_blocks[partner >> engine.block_bits] = 1
        degree += n_others > 0
        weighted_degree += engine.weights[factor] * (n_others > 0)
    engine.degrees[variable], engine.weighted_degrees[variable] = degree, weighted_degree
    engine.work += 3 * (end - start)


@jit
def record_fixed_variable(engine: StatisticsFields, variable: int) -> None:
    engine.is_fixed[variable] = 1
    engine.fixed_variables[engine.n_fixed] = variable
    engine.n_fixed += 1
    if engine.n_factors:
        _update_degrees(engine, variable, -1)


@jit
def update_ordering_statistics(engine: StatisticsFields) -> None:
    """Process the trail entries that propagation has added."""
    for index in range(engine.processed_trail_top, engine.trail_top, 2):
        cell = engine.trail[index]
        if cell < engine.n_domain_cells:
            variable = engine.cell_variables[cell]
            engine.stale_blocks[variable >> engine.block_bits] = 1
            if (engine.sizes[variable] == 1) & (engine.is_fixed[variable] == 0):
                record_fixed_variable(engine, variable)
    engine.work += engine.trail_top - engine.processed_trail_top
    engine.processed_trail_top, engine.n_pruning_variables = engine.trail_top, 0
    if engine.n_fixed > engine.max_fixed:
        for index in range(
            engine.n_saved_phases, 0 if engine.phases_are_locked else engine.n_fixed
        ):
            engine.phases[engine.fixed_variables[index]] = get_min(
                engine, engine.fixed_variables[index]
            )
        engine.max_fixed = engine.n_saved_phases = engine.n_fixed


@jit
def release_unfixed_variables(engine: StatisticsFields) -> None:
    """Process the variables that backtracking has unfixed."""
    while engine.n_fixed and engine.sizes[engine.fixed_variables[engine.n_fixed - 1]] > 1:
        engine.n_fixed -= 1
        variable = engine.fixed_variables[engine.n_fixed]
        engine.is_fixed[variable] = 0
        if engine.n_factors:
            _update_degrees(engine, variable, 1)
    engine.n_saved_phases = min(engine.n_saved_phases, engine.n_fixed)


@jit
def _add_blame(engine: StatisticsFields, variable: int, amount: float) -> None:
    for index in range(engine.input_starts[variable], engine.input_starts[variable + 1]):
        engine.blame[engine.inputs[index]] += amount * engine.blame_increment
        engine.stale_blocks[engine.inputs[index] >> engine.block_bits] = 1


@jit
def _get_failure_weight(engine: StatisticsFields, propagator: int, position: int) -> float:
    """Return a variable's weight in a propagator's failure: 0 if it was fixed before this node."""
    if engine.is_fixed[get_scope(engine, propagator)[position]] == 1:
        return 0.0
    if (engine.propagator_kinds[propagator] != LINEAR) & (
        engine.propagator_kinds[propagator] != LONG_SUM
    ):
        return 1.0
    return float(abs(get_coefficient(get_linear_terms(engine, propagator), position)))


@jit
def _assign_blame(engine: StatisticsFields) -> None:
    propagator = engine.failed_propagator
    if propagator < 0:
        _add_blame(engine, engine.source_variable, DIRECT_BLAME / 2)
        _add_blame(engine, engine.wipeout_variable, DIRECT_BLAME / 2)
    else:
        scope, arity = get_scope(engine, propagator), get_arity(engine, propagator)
        total = 1e-9
        for index in range(arity):
            total += _get_failure_weight(engine, propagator, index)
        for index in range(arity):
            _add_blame(
                engine,
                scope[index],
                DIRECT_BLAME * _get_failure_weight(engine, propagator, index) / total,
            )
        engine.work += 5 * arity
    n_pruning_variables = min(engine.n_pruning_variables, MAX_PRUNING_VARIABLES)
    engine.n_pruning_variables = 0
    for index in range(n_pruning_variables):
        _add_blame(engine, engine.pruning_variables[index], INDIRECT_BLAME / n_pruning_variables)
    engine.work += 3 * n_pruning_variables

    engine.blame_increment *= BLAME_GROWTH
    if engine.blame_increment > 1e100:
        for variable in range(engine.n_model_variables):
            engine.blame[variable] = engine.blame[variable] / engine.blame_increment + 1e-100
        engine.blame_increment, engine.cached_ordering = 1.0, -1


@jit
def record_immediate_failure(engine: StatisticsFields, variable: int) -> None:
    """Record that a decision on `variable` failed in its own propagation."""
    engine.immediate_failure_counts[variable] += 1
    engine.last_failures[variable] = engine.failures
    engine.stale_blocks[variable >> engine.block_bits] = 1


@jit
def record_failure(engine: StatisticsFields) -> None:
    engine.failures += 1
    factor = engine.failed_factor
    if engine.n_factors and factor >= 0:
        engine.weights[factor] += 1
        for index in range(engine.factor_starts[factor], engine.factor_starts[factor + 1]):
            variable = engine.factor_variables[index]
            engine.weighted_degrees[variable] += engine.unfixed_counts[factor] > 1
            engine.stale_blocks[variable >> engine.block_bits] = 1
    _assign_blame(engine)
