"""Encode terms as CP-SAT's linear expressions and literals.

Each auxiliary variable of a value is a total function of the model's variables. A partial operator
gets an arbitrary value where it is undefined, and appends a *guard*: a literal that is true where
it is defined. The nearest enclosing comparison or truth test consumes the guards.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations, pairwise
from typing import Any

from csp_backend.backends.cp_sat.proto_builder import (
    CONSTANT,
    UNBOUNDED,
    Intervals,
    Linear,
    Literal,
    ProtoBuilder,
    add_scaled,
    clip_intervals,
    complement_intervals,
    convert_to_intervals,
    convert_to_linear,
    format_linear,
    split_linear,
    subtract_linear,
)
from csp_backend.errors import UnsupportedError
from csp_backend.modelling.terms import Term

#: By comparison, the values of ``left - right`` that satisfy it.
DIFFERENCES: dict[str, Intervals] = {
    "lt": (-UNBOUNDED, -1),
    "le": (-UNBOUNDED, 0),
    "ge": (0, UNBOUNDED),
    "gt": (1, UNBOUNDED),
    "eq": (0, 0),
    "ne": (-UNBOUNDED, -1, 1, UNBOUNDED),
}
_COMPARISONS = {*DIFFERENCES, "in", "notin"}
_CONDITIONS = _COMPARISONS | {"not", "and", "or", "xor", "iff", "imp"}
MAX_EXPONENT = 64

#: An expression, and the intervals in which its value must lie.
type Membership = tuple[Linear, Intervals]


class TermEncoder(ProtoBuilder):
    """Equal subterms share one encoding. The expressions that it returns must not be modified."""

    def __init__(self, domains: Any) -> None:
        super().__init__(domains)
        self._values: dict[Term, tuple[Linear, list[Literal]]] = {}
        self._conditions: dict[Term, Literal] = {}
        self._implying_literals: dict[Term, Literal] = {}
        self._memberships: dict[tuple[int, ...], Literal] = {}

    # Conditions

    def require_term(self, term: Any, enforcement: Sequence[Literal] = ()) -> None:
        """Require that `term` is true if all of `enforcement` are."""
        match term:
            case ("and", *operands):
                for operand in operands:
                    self.require_term(operand, enforcement)
            case ("or", *operands):
                self._require_any(operands, enforcement)
            case ("imp", premise, conclusion):
                self.require_term(conclusion, [*enforcement, self.encode_condition(premise)])
            case ("iff", *operands):
                literals = list(map(self.encode_condition, operands))
                for first, second in pairwise([*literals, literals[0]]):
                    self.add_clause([~first, second], enforcement)
            case ("ne", _, _, _, *_) if not enforcement:
                self.require_different(term[1:])
            case (name, *_) if name in _COMPARISONS:
                guards: list[Literal] = []
                for membership in self._convert_comparison(term, guards):
                    self.add_linear(*membership, enforcement)
                for guard in guards:
                    self.add_clause([guard], enforcement)
            case _:
                self.add_clause([self.encode_condition(term)], enforcement)

    def require_different(self, terms: Sequence[Term]) -> None:
        operands = map(self.encode_affine_operand, terms)
        self.add_constraint("all_diff", format_linear("exprs", *operands))

    def _require_any(self, terms: Sequence[Term], enforcement: Sequence[Literal]) -> None:
        literals = [self.encode_condition(term) for term in terms if _is_unary(term)]
        others = [term for term in terms if not _is_unary(term)]
        if len(others) == 1:
            self.require_term(others[0], [*enforcement, *[~literal for literal in literals]])
        else:
            self.add_clause([*literals, *map(self._half_reify, others)], enforcement)

    def _half_reify(self, term: Term) -> Literal:
        """Return a literal that implies `term`, which is all that a disjunct needs."""
        literal = self._conditions.get(term, self._implying_literals.get(term))
        if literal is None:
            literal = self._implying_literals[term] = self.create_variable()
            self.require_term(term, [literal])
        return literal

    def encode_condition(self, term: Term) -> Literal:
        """Return a literal that is true if and only if `term` is defined and not 0."""
        literal = self._conditions.get(term)
        if literal is None:
            literal = self._conditions[term] = self._reify(term)
        return literal

    def _reify(self, term: Any) -> Literal:
        if isinstance(term, int) or term[0] not in _CONDITIONS:
            term = ("ne", term, 0)
        if term[0] in _COMPARISONS:
            guards: list[Literal] = []
            memberships = self._convert_comparison(term, guards)
            return self.define_conjunction(
                [*guards, *[self.encode_membership(*each) for each in memberships]]
            )
        literals = list(map(self.encode_condition, term[1:]))
        match term[0]:
            case "not":
                return ~literals[0]
            case "and":
                return self.define_conjunction(literals)
            case "or":
                return self.define_disjunction(literals)
            case "imp":
                return self.define_disjunction([~literals[0], literals[1]])
            case "xor":
                return reduce(self._define_xor, literals)
        return ~self.define_disjunction([self._define_xor(*pair) for pair in pairwise(literals)])

    def _define_xor(self, first: Literal, second: Literal) -> Literal:
        result = self.create_variable()
        for left, right, value in (
            (first, second, ~result),
            (~first, ~second, ~result),
            (first, ~second, result),
            (~first, second, result),
        ):
            self.add_clause([value], [left, right])
        return result

    def _convert_comparison(self, term: Any, guards: list[Literal]) -> list[Membership]:
        """Return memberships whose conjunction is the comparison `term`."""
        name = term[0]
        if name in DIFFERENCES:
            operands = [self.encode_value(operand, guards) for operand in term[1:]]
            pairs = combinations(operands, 2) if name == "ne" else pairwise(operands)
            return [(subtract_linear(*pair), DIFFERENCES[name]) for pair in pairs]
        item, members = self.encode_value(term[1], guards), term[2][1:]
        if all(isinstance(member, int) for member in members):
            intervals = convert_to_intervals(sorted(set(members)))
            return [(item, intervals if name == "in" else complement_intervals(intervals))]
        differences = [subtract_linear(item, self.encode_value(each, guards)) for each in members]
        is_member = self.define_disjunction(
            [self.encode_membership(difference, (0, 0)) for difference in differences]
        )
        return [(convert_to_linear(is_member), (1, 1) if name == "in" else (0, 0))]

    def encode_membership(self, expression: Linear, intervals: Intervals) -> Literal:
        """Return a literal that is true if and only if `expression` lies in `intervals`."""
        low, high = self.compute_bounds(expression)
        inside = clip_intervals(intervals, low, high)
        if not inside or inside == [low, high]:
            return self.true if inside else self.false
        outside = clip_intervals(complement_intervals(inside), low, high)
        if inside[0] == low:  # a condition and its negation share one literal
            return ~self.encode_membership(expression, outside)
        variables, coefficients, constant = split_linear(expression)
        if len(variables) == 1 and self.compute_bounds({variables[0]: 1}) == (0, 1):
            if inside[-1] != high:
                return self.false
            return variables[0] if coefficients[0] > 0 else ~variables[0]
        key = (len(variables), *variables, *coefficients, *[each - constant for each in inside])
        literal = self._memberships.get(key)
        if literal is None:
            literal = self._memberships[key] = self.create_variable()
            self.add_linear(expression, inside, [literal])
            self.add_linear(expression, outside, [~literal])
        return literal

    def encode_equals(self, expression: Linear, value: int) -> Literal:
        return self.encode_membership(expression, (value, value))

    # Values

    def encode_operand(self, term: Term) -> Linear:
        """Return the value of `term`, and require that it is defined."""
        guards: list[Literal] = []
        expression = self.encode_value(term, guards)
        for guard in guards:
            self.add_clause([guard])
        return expression

    def encode_affine_operand(self, term: Term) -> Linear:
        return self.make_affine(self.encode_operand(term))

    def encode_value(self, term: Any, guards: list[Literal]) -> Linear:
        """Return the value of `term`, and append its guards to `guards`."""
        if isinstance(term, int):
            return {CONSTANT: int(term)}
        name = term[0]
        if name == "var":
            return {term[1]: 1}
        if name in _CONDITIONS:
            return convert_to_linear(self.encode_condition(term))
        if name in ("add", "sub", "neg"):
            total: Linear = {}
            for position, operand in enumerate(term[1:]):
                is_negated = name == "neg" or (name == "sub" and position)
                add_scaled(total, self.encode_value(operand, guards), -1 if is_negated else 1)
            return total
        entry = self._values.get(term)
        if entry is None:
            own_guards: list[Literal] = []
            entry = self._values[term] = self._encode_function(term, own_guards), own_guards
        guards += entry[1]
        return entry[0]

    def _encode_function(self, term: Any, guards: list[Literal]) -> Linear:
        name = term[0]
        if name == "if":
            condition, branches = self.encode_condition(term[1]), []
            for branch, is_skipped in (term[2], ~condition), (term[3], condition):
                branch_guards: list[Literal] = []
                branches.append(self.encode_value(branch, branch_guards))
                guards += [self.define_disjunction([is_skipped, each]) for each in branch_guards]
            return self.define_choice(condition, *branches)
        operands = [self.encode_value(operand, guards) for operand in term[1:]]
        match name:
            case "abs":
                return self._define_absolute(operands[0])
            case "dist":
                return self._define_absolute(subtract_linear(*operands))
            case "max":
                return self.define_maximum(operands)
            case "min":
                return _negate_linear(self.define_maximum(list(map(_negate_linear, operands))))
            case "sqr":
                return self._define_product(*[self.make_affine(operands[0])] * 2)
            case "mul":
                return reduce(self._define_product, operands)
            case "div" | "mod":
                return self._define_division(name, operands[0], operands[1], guards)
            case "pow":
                return self._define_power(operands[0], operands[1], guards)
            case "element":
                index = self._restrict_value(operands[0], (0, len(operands) - 2), 0, guards)
                return self.define_element(index, operands[1:])
        raise UnsupportedError(f"the operator {name!r} has no translation")

    def define_choice(self, condition: Literal, if_true: Linear, if_false: Linear) -> Linear:
        if condition in (self.true, self.false):
            return if_true if condition == self.true else if_false
        low, high = self.compute_bounds(subtract_linear(if_true, if_false))
        if low == high:
            return add_scaled(dict(if_false), convert_to_linear(condition), low)
        bounds = self.compute_bounds(if_true) + self.compute_bounds(if_false)
        result = {self.create_variable((min(bounds), max(bounds))): 1}
        self.add_equality(result, if_true, [condition])
        self.add_equality(result, if_false, [~condition])
        return result

    def define_maximum(self, operands: Sequence[Linear]) -> Linear:
        bounds = list(map(self.compute_bounds, operands))
        low, high = map(max, zip(*bounds, strict=True))
        operands = [each for each, (_, end) in zip(operands, bounds, strict=True) if end > low]
        if not operands:
            return {CONSTANT: low}
        if max(self.compute_bounds(each)[0] for each in operands) < low:
            operands.append({CONSTANT: low})
        if len(operands) == 1:
            return operands[0]
        return self.define_function("lin_max", operands, (low, high))

    def define_element(self, index: Linear, items: Sequence[Linear]) -> Linear:
        """Return ``items[index]``, and require that `index` is in range."""
        bounds = sorted({bound for item in items for bound in self.compute_bounds(item)})
        is_constant = all(item.keys() <= {CONSTANT} for item in items)
        domain = convert_to_intervals(bounds) if is_constant else (bounds[0], bounds[-1])
        target = {self.create_variable(domain): 1}
        fields = format_linear("linear_index", self.make_affine(index))
        fields += format_linear("linear_target", target)
        self.add_constraint(
            "element", fields + format_linear("exprs", *map(self.make_affine, items))
        )
        return target

    def _define_absolute(self, operand: Linear) -> Linear:
        low, high = self.compute_bounds(operand)
        if low >= 0 or high <= 0:
            return operand if low >= 0 else _negate_linear(operand)
        operands = operand, _negate_linear(operand)
        return self.define_function("lin_max", operands, (0, max(-low, high)))

    def _define_product(self, left: Linear, right: Linear) -> Linear:
        sides = [
            (left, self.compute_bounds(left), right),
            (right, self.compute_bounds(right), left),
        ]
        for _, (low, high), other in sides:
            if low == high:
                return add_scaled({}, other, low)
        if sides[0][1] == sides[1][1] == (0, 1):
            literals = [self.encode_equals(left, 1), self.encode_equals(right, 1)]
            return convert_to_linear(self.define_conjunction(literals))
        for factor, bounds, other in sides:
            if bounds == (0, 1):
                return self.define_choice(self.encode_equals(factor, 1), other, {})
        corners = [first * second for first in sides[0][1] for second in sides[1][1]]
        low = max(min(corners), 0) if left == right else min(corners)
        operands = self.make_affine(left), self.make_affine(right)
        return self.define_function("int_prod", operands, (low, max(corners)))

    def _restrict_value(
        self, value: Linear, intervals: Intervals, default: int, guards: list[Literal]
    ) -> Linear:
        """Return `value` where it is in `intervals`, which becomes a guard, and else `default`."""
        guard = self.encode_membership(value, intervals)
        if guard == self.true:
            return value
        guards.append(guard)
        low, high = self.compute_bounds(value)
        domain = clip_intervals(intervals, min(low, default), max(high, default))
        result = {self.create_variable(domain): 1}
        self.add_equality(result, value, [guard])
        self.add_linear(result, (default, default), [~guard])
        return result

    def _define_division(
        self, name: str, dividend: Linear, divisor: Linear, guards: list[Literal]
    ) -> Linear:
        """CP-SAT also truncates, but needs a divisor that is not 0 and a positive modulus."""
        low, high = self.compute_bounds(dividend)
        if name == "mod":
            divisor = self._restrict_value(
                self._define_absolute(divisor), (1, UNBOUNDED), 1, guards
            )
            largest = self.compute_bounds(divisor)[1] - 1
            bounds = max(min(low, 0), -largest), min(max(high, 0), largest)
        else:
            divisor = self._restrict_value(divisor, DIFFERENCES["ne"], 1, guards)
            is_positive = self.compute_bounds(divisor)[0] > 0
            magnitude = max(-low, high)
            bounds = (min(low, 0), max(high, 0)) if is_positive else (-magnitude, magnitude)
        operands = self.make_affine(dividend), self.make_affine(divisor)
        return self.define_function(f"int_{name}", operands, bounds)

    def _define_power(self, base: Linear, exponent: Linear, guards: list[Literal]) -> Linear:
        exponent = self._restrict_value(exponent, (0, UNBOUNDED), 0, guards)
        low, high = self.compute_bounds(exponent)
        if high > MAX_EXPONENT:
            raise UnsupportedError(f"an exponent may be {high}, which exceeds {MAX_EXPONENT}")
        powers = [{CONSTANT: 1}]
        for _ in range(high):
            powers.append(self._define_product(powers[-1], base))
        return powers[high] if low == high else self.define_element(exponent, powers)


def _negate_linear(expression: Linear) -> Linear:
    return add_scaled({}, expression, -1)


def _is_unary(term: Any) -> bool:
    """Whether `term` is a simple condition on one variable, whose literal is widely shared."""
    match term:
        case int() | ("var", _) | ("in" | "notin", ("var", _), _):
            return True
        case ("not", operand):
            return _is_unary(operand)
        case (name, ("var", _), int()) | (name, int(), ("var", _)):
            return name in DIFFERENCES
    return False
