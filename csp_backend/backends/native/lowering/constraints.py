"""Lower a model's constraints and objective, with the handler for each constraint type."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from csp_backend.backends.native.lowering.arithmetic import compute_bounds
from csp_backend.backends.native.lowering.context import MAX_REQUESTED_BITS, LoweringContext
from csp_backend.backends.native.lowering.handlers import HANDLERS
from csp_backend.backends.native.lowering.handlers.table import post_on_scope
from csp_backend.backends.native.lowering.knapsacks import post_knapsacks
from csp_backend.backends.native.lowering.network import MAX_BITS
from csp_backend.backends.native.lowering.patterns import find_index_variables
from csp_backend.backends.native.lowering.upper_bounds import merge_upper_bounds
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.intension import convert_to_constraints
from csp_backend.constraints.predicate import Predicate
from csp_backend.constraints.table import Table
from csp_backend.modelling.limits import check_timeout
from csp_backend.modelling.problem import CSP, Constraint, Domain, Group, Objective, merge_groups
from csp_backend.modelling.terms import match_offset_variable

#: An allDifferent has a factor for each pair, until the model has this many such factors.
MAX_PAIR_FACTORS = 2_000_000


def _iterate_with_timeout[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items`, and check the timeout after every 16."""
    for count, item in enumerate(items, 1):
        if count % 16 == 0:
            check_timeout()
        yield item


def _decompose_unhandled(
    constraints: Iterable[Constraint], domains: Sequence[Domain]
) -> Iterator[Constraint]:
    for constraint in constraints:
        if type(constraint) in HANDLERS:
            yield constraint
        else:
            yield from _decompose_unhandled(
                convert_to_constraints(constraint.decompose(domains)), domains
            )


class Lowering(LoweringContext):
    """Lowers a model on construction, and numbers its factors."""

    def __init__(self, csp: CSP) -> None:
        constraints = merge_groups(_decompose_unhandled(csp.constraints, csp.domains))
        super().__init__(csp, merge_upper_bounds(constraints, len(csp.domains)))
        self.first_factors: list[int] = []

        # Post unary constraints first, since they reduce the layouts. Post binary tables in bulk.
        unary_constraints = set(filter(self._is_unary, self.constraints))
        for constraint in _iterate_with_timeout(
            filter(unary_constraints.__contains__, self.constraints)
        ):
            HANDLERS[type(constraint)].post_constraint(constraint, self)
        if any(layout.size > MAX_BITS for layout in self.network.layouts):
            for constraint in _iterate_with_timeout(self.constraints):
                if constraint not in unary_constraints:
                    HANDLERS[type(constraint)].prepare_domains(constraint, self)
            if csp.objective:
                self.request_bitsets(find_index_variables(csp.objective.term))
        self.network.freeze_layouts(self._requested_bits)
        self._number_factors()
        tables, table_factors, other_constraints = [], [], []
        for constraint, factor in zip(self.constraints, self.first_factors[:-1], strict=True):
            if isinstance(constraint, Table) and constraint.scopes.shape[1] == 2:
                tables.append(constraint)
                table_factors.append(factor)
            elif constraint not in unary_constraints:
                other_constraints.append((constraint, factor))
        remaining_tables = (
            self.relations.arc_words.add_tables(tables, table_factors) if tables else ()
        )
        for table, scope, factor in remaining_tables:
            self.network.factor = factor
            post_on_scope(table, self, scope)
        for constraint, factor in _iterate_with_timeout(other_constraints):
            self.network.factor = factor
            HANDLERS[type(constraint)].post_constraint(constraint, self)
        self.network.factor = -1
        if csp.objective:
            self._lower_objective(csp.objective)

    def _is_unary(self, constraint: Constraint) -> bool:
        """Whether each scope is one variable, whose domain is small enough to enumerate."""
        if isinstance(constraint, Group) and constraint.scopes.shape[1] == 1:
            scope = constraint.scopes.ravel().tolist()
        elif isinstance(constraint, Predicate) and len(constraint.scope) == 1:
            scope = list(constraint.scope)
        else:
            return False
        return all(len(self.csp.domains[index]) <= MAX_REQUESTED_BITS for index in scope)

    def _lower_objective(self, objective: Objective) -> None:
        term = self.normalize_term(
            ("neg", objective.term) if objective.maximize else objective.term
        )
        low, high = compute_bounds(term, self.network.layouts)
        objective_variable = self.network.add_auxiliary(
            self.network.get_layout(range(low, high + 1), bounds_only=True), ()
        )
        sums = self.expressions.sums
        coefficients, constant = sums.expand_term(term)
        coefficients[objective_variable, -1] = -1
        post_knapsacks(sums, coefficients, -constant)
        sums.post_coefficients(coefficients, -constant, -constant)
        self.network.objective = objective_variable

    def _number_factors(self) -> None:
        layouts, factor, n_pairs = self.network.layouts, 0, 0
        for constraint in self.constraints:
            self.first_factors.append(factor)
            count = len(constraint.scopes) if isinstance(constraint, Group) else 1
            if isinstance(constraint, AllDifferent) and not constraint.excepted:
                terms: Any = list(map(match_offset_variable, constraint.terms))
                has_bitsets = all(term and not layouts[term[0]].bounds_only for term in terms)
                size = math.comb(len(terms), 2)
                if size and has_bitsets and n_pairs + size <= MAX_PAIR_FACTORS:
                    self.pairwise_scopes[factor] = tuple(zip(*terms, strict=True))  # type: ignore[assignment]
                    count, n_pairs = size, n_pairs + size
            factor += count
        self.first_factors.append(factor)
