"""Auxiliary variables that equal terms in normal form.

Each is a total function of earlier variables, and is fixed once they are. Auxiliary variables
therefore never change the number of solutions.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import batched
from typing import Any

import numpy as np

from csp_backend.backends.native.lowering.arithmetic import (
    CONDITIONS,
    compile_postfix,
    compute_bounds,
    evaluate_on_arrays,
)
from csp_backend.backends.native.lowering.layouts import (
    MAX_TABULATED_ARITY,
    DomainLayout,
    convert_to_domain,
    count_assignments,
    make_open_mesh,
)
from csp_backend.backends.native.lowering.patterns import (
    get_tabulation_limit,
    group_by_variable,
    match_equation,
)
from csp_backend.backends.native.lowering.relations import (
    MAX_TABULATED_ASSIGNMENTS,
    PostFunction,
    RelationCompiler,
)
from csp_backend.backends.native.lowering.sums import (
    MAX_FLAT_TERMS,
    MAX_SHORT_SUM_TERMS,
    TREE_DEGREE,
    LinearCompiler,
)
from csp_backend.modelling.formulas import join_terms
from csp_backend.modelling.problem import Integers
from csp_backend.modelling.terms import Term, match_offset_variable, renumber_variables, variable

#: An auxiliary variable with more values has only bounds, unless its term is tabulated.
MAX_AUXILIARY_BITS = 64
#: The corresponding limit for a term that is tested for set membership.
MAX_MEMBERSHIP_BITS = 2**12
#: Beyond this total, building tables would take longer than a short search.
MAX_TOTAL_TABLE_WORDS = 2**22


class TermDefinitions(ABC):
    def __init__(self, relations: RelationCompiler) -> None:
        self.relations, self.network = relations, relations.network
        self._tabulated_functions: dict[Hashable, tuple[DomainLayout, PostFunction]] = {}
        self._auxiliary: dict[Term, int] = {}
        self.sums = LinearCompiler(self.network, self.define_variable)

    @abstractmethod
    def post_condition(self, condition: Term) -> None:
        """Post a condition in normal form, as some definitions require."""

    def define_variable(self, term: Term, max_bits: int = 0) -> int:
        """Return a variable that equals `term`, with a bitset up to 64 or `max_bits` values."""
        if not isinstance(term, int) and term[0] == "var":
            return term[1]
        if term not in self._auxiliary:
            self._auxiliary[term] = self._add_auxiliary(term, max_bits)
        return self._auxiliary[term]

    @property
    def _max_tabulated(self) -> int:
        """The maximum number of assignments to tabulate. It drops once the budget is used."""
        return (
            MAX_TABULATED_ASSIGNMENTS
            if len(self.network.parameters) < MAX_TOTAL_TABLE_WORDS
            else MAX_TABULATED_ASSIGNMENTS // 64
        )

    def _group_unary_parts(self, operator: str, parts: Sequence[Term]) -> list[Term]:
        """Merge the parts on one variable, which makes their propagation domain consistent."""
        return [
            part
            for group in group_by_variable(parts)
            for part in (
                group
                if len(group) == 1
                or self._has_bounds_only_variable(renumber_variables(group[0])[1])
                else [(operator, *group)]
            )
        ]

    def _has_bounds_only_variable(self, variables: Sequence[int]) -> bool:
        return any(self.network.layouts[index].bounds_only for index in variables)

    def _is_function_tabulated(
        self, term: Term, layouts: Sequence[DomainLayout], needs_bitset: bool
    ) -> bool:
        if len(layouts) >= MAX_TABULATED_ARITY or any(layout.bounds_only for layout in layouts):
            return False
        if len(layouts) < 2:
            return True
        size = count_assignments(layouts)
        return size <= self._max_tabulated and (
            needs_bitset or size <= get_tabulation_limit(term, len(layouts))
        )

    def _post_equation(self, index: int, term: Any) -> None:
        """Post ``variable == term``, and reuse the variable as the term's auxiliary if possible."""
        layout, layouts = (
            self.network.layouts[index],
            self.relations.get_layouts(renumber_variables(term)[1]),
        )
        is_compatible = term[0] not in CONDITIONS or layout.domain == range(2)
        if (
            is_compatible
            and term not in self._auxiliary
            and not self._is_function_tabulated(term, layouts, False)
        ):
            self._post_definition(index, term)
            self._auxiliary[term] = index
        else:
            self.post_condition(("eq", variable(index), variable(self.define_variable(term))))

    def tabulate_term(self, term: Term) -> tuple[Sequence[int], Integers] | None:
        """Return the scope of `term` and rows of (*values, result), or None if too many."""
        renamed, scope = renumber_variables(term)
        layouts = self.relations.get_layouts(scope)
        if not self._is_function_tabulated(term, layouts, needs_bitset=True):
            return None
        grid = np.broadcast_arrays(*make_open_mesh(layouts))
        columns = np.broadcast_arrays(
            *grid, np.asarray(evaluate_on_arrays(renamed, grid), np.int64)
        )
        return scope, np.stack(columns, axis=-1).reshape(-1, len(scope) + 1)

    def _add_auxiliary(self, term: Term, max_bits: int) -> int:
        network = self.network
        if isinstance(term, int):
            return network.add_auxiliary(network.get_layout(range(term, term + 1)), ())
        renamed, scope = renumber_variables(term)
        layouts = self.relations.get_layouts(scope)
        if cached := self._tabulated_functions.get((renamed, layouts)):
            auxiliary = network.add_auxiliary(cached[0], scope)
            cached[1]((*scope, auxiliary))
            return auxiliary
        low, high = compute_bounds(renamed, layouts)
        prefers_table = (max_bits > 0 or term[0] == "element") and len(scope) < 3
        is_tabulated = self._is_function_tabulated(term, layouts, prefers_table)
        if is_tabulated and (table := self.tabulate_term(term)):
            layout = network.get_layout(convert_to_domain(np.unique(table[1][:, -1])))
            auxiliary = network.add_auxiliary(layout, scope)
            post = self.relations.compile_tuples((*scope, auxiliary), table[1], supports=True)
            self._tabulated_functions[renamed, layouts] = layout, post
            post((*scope, auxiliary))
            return auxiliary
        bounds_only = high - low >= max(max_bits, MAX_AUXILIARY_BITS) and term[0] not in CONDITIONS
        auxiliary = network.add_auxiliary(
            network.get_layout(range(low, high + 1), bounds_only), scope
        )
        self._post_definition(auxiliary, term)
        return auxiliary

    def _post_definition(self, auxiliary: int, term: Any) -> None:
        """Post ``auxiliary == term`` with the propagator for the operator of `term`."""
        network = self.network
        match term:
            case ("or" | "and" as operator, *parts):
                parts = self._group_unary_parts(operator, parts)
                lower_bound = 1 if operator == "or" else len(parts)
                self._post_definition(auxiliary, ("le", lower_bound, ("add", *parts)))
            case ("eq" | "ne" as operator, left, right):
                equation = match_equation(term) or (
                    self.define_variable(left),
                    self.define_variable(right),
                    0,
                )
                self._post_equality(auxiliary, int(operator == "eq"), equation)
            case ("le" | "lt" as operator, left, right):
                indicator = auxiliary, 64 * network.cell_starts[auxiliary] + 1, True
                self.sums.post_reified(
                    indicator, ("sub", right, left), operator == "lt", is_equivalence=True
                )
            case ("add" | "sub" | "mul", *operands) if term[0] != "mul" or int in map(
                type, operands
            ):
                self.sums.post_equation(variable(auxiliary), term)
            case ("mul", *factors, last):
                first = factors[0] if len(factors) == 1 else ("mul", *factors)
                self.network.add_on_operands(
                    "product", [self.define_variable(first), self.define_variable(last), auxiliary]
                )
            case ("pow", base, 2):
                self.network.add_on_operands(
                    "product", [self.define_variable(base), self.define_variable(base), auxiliary]
                )
            case ("abs", operand):
                index = self.define_variable(operand)
                self._post_maximum(
                    [
                        (auxiliary, 1, 0),
                        (index, 1, 0),
                        (index, -1, 0),
                        (self.define_variable(0), 1, 0),
                    ]
                )
            case ("min" | "max" as operator, *items):
                sign = 1 if operator == "max" else -1
                is_long = len(items) > MAX_FLAT_TERMS
                while is_long and len(items) > TREE_DEGREE:
                    items = [
                        variable(self.define_variable(join_terms(operator, batch, 0)))
                        for batch in batched(items, TREE_DEGREE, strict=False)
                    ]
                views = [
                    (auxiliary, 0),
                    *[
                        match_offset_variable(item) or (self.define_variable(item), 0)
                        for item in items
                    ],
                ]
                self._post_maximum([(index, sign, sign * offset) for index, offset in views])
            case ("if", test, then, otherwise):
                index = self.define_variable(test)
                self.post_element(
                    index, auxiliary, [self.define_variable(otherwise), self.define_variable(then)]
                )
            case ("element", position, *items):
                index = self._define_index(position, len(items))
                if all(isinstance(item, int) for item in items):
                    self._post_flattened(auxiliary, term, ("element", variable(index), *items))
                else:
                    self.post_element(index, auxiliary, list(map(self.define_variable, items)))
            case ("div" | "mod" as operator, dividend, int(divisor)) if (
                divisor > 0
                and (dividend_bounds := compute_bounds(dividend, network.layouts))[0] >= 0
            ):
                # dividend = divisor * quotient + remainder, with one more auxiliary variable.
                values = (
                    range(divisor)
                    if operator == "div"
                    else range(dividend_bounds[1] // divisor + 1)
                )
                other = network.add_auxiliary(
                    network.get_layout(values, len(values) > MAX_AUXILIARY_BITS), [auxiliary]
                )
                quotient, remainder = (
                    (auxiliary, other) if operator == "div" else (other, auxiliary)
                )
                self.post_condition(("le", 0, variable(remainder)))
                self.post_condition(("lt", variable(remainder), divisor))
                recombined = "add", ("mul", divisor, variable(quotient)), variable(remainder)
                self.sums.post_equation(recombined, dividend)
            case ("in" | "notin" as operator, element, members):
                self._post_flattened(
                    auxiliary,
                    term,
                    (operator, self._flatten_operand(element, MAX_MEMBERSHIP_BITS), members),
                )
            case (operator, *operands):
                self._post_flattened(
                    auxiliary, term, (operator, *map(self._flatten_operand, operands))
                )

    def _define_index(self, position: Term, n_items: int) -> int:
        """Return a variable with a bitset that equals `position`, clamped to ``range(n_items)``."""
        network = self.network
        low, high = compute_bounds(position, network.layouts)
        if low < 0 or high >= n_items:
            position = "min", ("max", position, 0), n_items - 1
        index = self.define_variable(position, n_items)
        if not network.layouts[index].bounds_only:
            return index
        bitset_variable = network.add_auxiliary(network.get_layout(range(n_items)), [index])
        self.sums.post_equation(variable(index), variable(bitset_variable))
        return bitset_variable

    def _post_flattened(self, auxiliary: int, term: Term, flattened: Term) -> None:
        """Post a term whose operands are now variables, which may make it tabulable."""
        if flattened == term:
            self._post_interval_expression(("eq", variable(auxiliary), term))
        else:
            self._post_equation(auxiliary, flattened)

    def _flatten_operand(self, term: Term, max_bits: int = 0) -> Term:
        return term if isinstance(term, int) else variable(self.define_variable(term, max_bits))

    def _post_maximum(self, views: Sequence[tuple[int, int, int]]) -> None:
        scope = self.network.get_unfixed_variables([view[0] for view in views])
        parameters = len(views) - 1, *[entry for view in views for entry in view]
        self.network.add_propagator("maximum", scope, parameters, len(views) > MAX_SHORT_SUM_TERMS)

    def post_element(self, index: int, value: int, items: Sequence[int]) -> None:
        """Post ``items[index] == value``. `index` must have a bitset and be in range."""
        operands = index, value, *items
        if self._has_bounds_only_variable(operands):
            self.network.add_on_operands("element_bounds", operands)
        else:
            self.network.add_propagator("element", operands, ())

    def _post_equality(self, indicator: int, value: int, equation: tuple[int, int, int]) -> None:
        """Post ``(indicator == value) <=> (first + offset == other)``."""
        first, other, offset = equation
        parameters: Any = offset, self.network.get_literal(indicator, value)
        self.network.add_propagator("equality", (indicator, first, other), parameters)

    def _post_interval_expression(self, condition: Term) -> None:
        program, scope = compile_postfix(condition), renumber_variables(condition)[1]
        parameters = len(program) // 2, *program
        self.network.add_propagator("expression", scope, parameters, scratch=len(program))
