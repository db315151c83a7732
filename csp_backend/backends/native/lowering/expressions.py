"""Post conditions in normal form: tabulate small ones, post linear ones, decompose the rest."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from csp_backend.backends.native.lowering.arithmetic import (
    CONDITIONS,
    compute_bounds,
    evaluate_on_arrays,
    negate_condition,
    normalize_condition,
)
from csp_backend.backends.native.lowering.definitions import MAX_MEMBERSHIP_BITS, TermDefinitions
from csp_backend.backends.native.lowering.layouts import (
    MAX_TABULATED_ARITY,
    DomainLayout,
    count_assignments,
    make_open_mesh,
)
from csp_backend.backends.native.lowering.patterns import (
    MAX_TABULATED_LINEAR,
    get_tabulation_limit,
    has_variable_divisor,
    is_linear,
    is_linear_comparison,
    match_equation,
    match_precedence,
)
from csp_backend.backends.native.lowering.relations import PostFunction, RelationCompiler
from csp_backend.modelling.limits import check_timeout
from csp_backend.modelling.terms import Term, apply_to_scope, renumber_variables

#: A condition with a variable divisor is not decomposed if it has at most this many variables.
MAX_UNDECOMPOSED_VARIABLES = 4


class ConditionCompiler(TermDefinitions):
    def __init__(self, relations: RelationCompiler) -> None:
        super().__init__(relations)
        self._post_functions: dict[Hashable, PostFunction | None] = {}
        self._disjunction_pairs: set[frozenset[tuple[int, int]]] = set()

    def post_on_scopes(self, term: Term, scopes: Sequence[Sequence[int]]) -> None:
        """Post `term`, which need not be normalised, as one factor on each of `scopes`."""
        condition = normalize_condition(term)
        for count, scope in enumerate(scopes, 1):
            if count % 256 == 0:
                check_timeout()
            if len(set(scope)) == len(scope):
                self.post_on_scope(condition, scope)
            else:
                self.post_condition(apply_to_scope(condition, scope))
            self.network.factor += 1

    def post_on_scope(self, condition: Term, scope: Sequence[int]) -> None:
        """Post `condition`, whose variables are positions in a `scope` of distinct variables."""
        layouts = self.relations.get_layouts(scope)
        key = condition, layouts, self.relations.uses_arc_words(layouts)
        if key not in self._post_functions:
            compute_bounds(condition, layouts)
            self._post_functions[key] = None
            if self._is_tabulated(condition, layouts):
                allowed = evaluate_on_arrays(condition, make_open_mesh(layouts))
                self._post_functions[key] = self.relations.compile_flags(
                    scope, np.asarray(allowed, bool)
                )
        if post := self._post_functions[key]:
            post(scope)
            return
        self._post_decomposed(apply_to_scope(condition, scope))

    def post_condition(self, condition: Term) -> None:
        self.post_on_scope(*renumber_variables(condition))

    def _is_tabulated(self, term: Term, layouts: Sequence[DomainLayout]) -> bool:
        if any(layout.bounds_only for layout in layouts):
            return False
        if isinstance(term, int) or len(layouts) < 2:
            return True
        if len(layouts) > MAX_TABULATED_ARITY:
            return False
        max_size = max([layout.size for layout in layouts])
        if self.relations.uses_arc_words(layouts):
            # Only linear equations prune less with their own propagator than as a table.
            prunes_equally = match_equation(term) or (
                is_linear_comparison(term) and term[0] != "eq"
            )
            return max_size <= 128 or not prunes_equally
        if is_linear_comparison(term):
            # On inequalities, clauses and bits, the linear propagator prunes about as much.
            is_equation = term[0] in ("eq", "ne") and max_size > 2
            return is_equation and count_assignments(layouts) <= MAX_TABULATED_LINEAR
        size = count_assignments(layouts)
        return size <= self._max_tabulated and size <= get_tabulation_limit(term, len(layouts))

    def _post_decomposed(self, condition: Any) -> None:
        has_division = condition[0] != "and" and has_variable_divisor(condition)
        if has_division and len(renumber_variables(condition)[1]) <= MAX_UNDECOMPOSED_VARIABLES:
            # Bounds on its subterms would barely prune.
            return self._post_interval_expression(condition)
        match condition:
            case ("and", *parts):
                for part in parts:
                    self.post_condition(part)
            case ("or", *parts):
                self._post_or(self._group_unary_parts("or", parts))
            case ("le" | "lt" as operator, ("max", *items), right):
                self._post_decomposed(("and", *[(operator, item, right) for item in items]))
            case ("le" | "lt" as operator, left, ("min", *items)):
                self._post_decomposed(("and", *[(operator, left, item) for item in items]))
            case ("le" | "lt" as operator, ("abs", operand), right):
                self._post_decomposed((operator, ("max", operand, ("sub", 0, operand)), right))
            case ("le" | "lt" as operator, int(gap), ("abs", ("sub", one, other))):
                alternatives = [
                    (operator, ("add", a, gap), b) for a, b in ((one, other), (other, one))
                ]
                self._post_or(alternatives)
            case ("le" | "lt" as operator, left, right):
                self.sums.post_sum(("sub", right, left), lower_bound=int(operator == "lt"))
            case ("eq", ("var", index), right) | ("eq", right, ("var", index)) if not is_linear(
                right
            ):
                self._post_equation(index, right)
            case ("eq", (one, *_) as left, (other, *_) as right) if {one, other} <= CONDITIONS:
                smaller_side, larger_side = sorted(
                    (left, right), key=lambda side: len(renumber_variables(side)[1])
                )
                self._post_equation(self.define_variable(smaller_side), larger_side)
            case ("eq", _, _) if (
                equation := match_equation(condition)
            ) and not self._has_bounds_only_variable(equation[:2]):
                self._post_equality(self.define_variable(1), 1, equation)
            case ("eq", left, right):
                self.sums.post_equation(left, right)
            case ("ne", left, right):
                one, other, offset = match_equation(condition) or (
                    self.define_variable(left),
                    self.define_variable(right),
                    0,
                )
                parameters = offset, 0, False, self._has_bounds_only_variable((one, other)), 0
                self.network.add_propagator("all_different", (one, other), parameters)
            case (operator, element, members):
                flattened = operator, self._flatten_operand(element, MAX_MEMBERSHIP_BITS), members
                if flattened == condition:
                    return self._post_interval_expression(flattened)
                self.post_condition(flattened)

    def _post_or(self, parts: list[Any]) -> None:
        if len(parts) == 2:
            one, other = map(match_precedence, parts)
            if one and other and one[::2] == other[::-2] and one[1] + other[1] > 0:
                first, second = (
                    (one[0], self.define_variable(one[1])),
                    (other[0], self.define_variable(other[1])),
                )
                return self.post_disjunction(first, second)
            for guard, part in parts, parts[::-1]:
                if (
                    not isinstance(part, int)
                    and part[0] in ("le", "lt")
                    and len(renumber_variables(part)[1]) > 1
                ):
                    indicator = self.sums.convert_to_literal(negate_condition(guard))
                    if isinstance(indicator, bool):
                        return self.post_condition(part) if indicator else None
                    return self.sums.post_reified(
                        indicator, ("sub", part[2], part[1]), part[0] == "lt", False
                    )
        self.sums.post_clause(parts)

    def post_disjunction(self, one: tuple[int, int], other: tuple[int, int]) -> None:
        """Post that exactly one of two (start, length) tasks precedes the other."""
        if (pair := frozenset([one, other])) in self._disjunction_pairs:
            return
        self._disjunction_pairs.add(pair)
        network = self.network
        indicator = network.add_auxiliary(network.get_layout(range(2)), (one[0], other[0]))
        network.precedences.extend((indicator, one[0], other[0]))
        network.add_on_operands("disjunction", (indicator, *one, *other))
