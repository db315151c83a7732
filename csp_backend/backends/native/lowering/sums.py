"""Lowering weighted sums and clauses, whose terms are variables or literals."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from math import gcd, prod

from csp_backend.backends.native.lowering.network import Network
from csp_backend.modelling.formulas import join_terms
from csp_backend.modelling.terms import Term

#: Coefficients by (variable, literal). A literal of -1 denotes the variable's value.
type Coefficients = dict[tuple[int, int], int]
#: A variable, one of its literals, and the polarity.
type SignedLiteral = tuple[int, int, bool]

#: A longer sum tracks its unfixed terms, and is propagated at low priority.
MAX_SHORT_SUM_TERMS = 12
#: A sum, minimum or maximum with more terms becomes a tree of `TREE_DEGREE` terms per node, so that
#: a change to one term takes logarithmic work.
MAX_FLAT_TERMS, TREE_DEGREE = 2**12, 32


def match_literal(term: Term) -> tuple[int, int] | None:
    """Match ``variable == value`` or ``variable != value``, and return (index, value)."""
    match term:
        case ("eq" | "ne", ("var", index), int(value)) | ("eq" | "ne", int(value), ("var", index)):
            return index, value
    return None


class LinearCompiler:
    """Posts linear constraints. `define_variable` returns a variable for a nonlinear subterm."""

    def __init__(self, network: Network, define_variable: Callable[[Term], int]) -> None:
        self.network, self._define_variable = network, define_variable
        self.long_sums: list[tuple[Coefficients, int, int]] = []  # with their bounds

    def post_sum(self, term: Term, lower_bound: int, upper_bound: int | None = None) -> None:
        coefficients, constant = self.expand_term(term)
        self.post_coefficients(
            coefficients,
            lower_bound - constant,
            None if upper_bound is None else upper_bound - constant,
        )

    def post_equation(self, left: Term, right: Term) -> None:
        self.post_sum(("sub", left, right), 0, 0)

    def post_coefficients(
        self, coefficients: Coefficients, lower_bound: int, upper_bound: int | None = None
    ) -> None:
        upper_bound = self.compute_maximum(coefficients) if upper_bound is None else upper_bound
        if (divisor := gcd(*coefficients.values())) > 1:  # so that 2x + 4y = 7 fails at once
            coefficients = {
                key: coefficient // divisor for key, coefficient in coefficients.items()
            }
            lower_bound, upper_bound = -(-lower_bound // divisor), upper_bound // divisor
            self.network.is_infeasible |= lower_bound > upper_bound
        self._post_flat_sum(self._split_long_sum(coefficients), lower_bound, upper_bound)
        if len(coefficients) > 4:
            self.long_sums.append((coefficients, lower_bound, upper_bound))

    def _split_long_sum(self, coefficients: Coefficients) -> Coefficients:
        """Return an equal sum: of variables for partial sums, if it exceeds `MAX_FLAT_TERMS`."""
        is_long, network = len(coefficients) > MAX_FLAT_TERMS, self.network
        while is_long and len(coefficients) > TREE_DEGREE:
            batches, coefficients = batched(coefficients.items(), TREE_DEGREE, strict=False), {}
            for terms in map(dict, batches):
                low = -self.compute_maximum({key: -factor for key, factor in terms.items()})
                values = range(low, self.compute_maximum(terms) + 1)
                partial_sum = network.add_auxiliary(
                    network.get_layout(values, bounds_only=True), [key[0] for key in terms]
                )
                self._post_flat_sum(terms | {(partial_sum, -1): -1}, 0, 0)
                coefficients[partial_sum, -1] = 1
        return coefficients

    def _post_flat_sum(
        self, coefficients: Coefficients, lower_bound: int, upper_bound: int
    ) -> None:
        scope, parameters = _flatten_coefficients(coefficients)
        network, parameters = self.network, [lower_bound, upper_bound, *parameters]
        if len(scope) > MAX_SHORT_SUM_TERMS:
            network.cell_references.append(len(network.parameters) + len(parameters))
            cell = network.allocate_cells((len(scope), 0))
            parameters += cell, network.allocate_persistent_array(range(len(scope)))
            network.add_propagator("long_sum", scope, parameters, costly=True)
        else:
            network.add_propagator("linear", scope, parameters)

    def post_reified(
        self, indicator: SignedLiteral, term: Term, lower_bound: int, is_equivalence: bool
    ) -> None:
        """Post ``indicator => term >= lower_bound``, and the converse if `is_equivalence`."""
        coefficients, constant = self.expand_term(term)
        scope, parameters = _flatten_coefficients(self._split_long_sum(coefficients))
        parameters = [lower_bound - constant, *indicator[1:], is_equivalence, *parameters]
        self.network.add_propagator("reified", (*scope, indicator[0]), parameters)

    def post_clause(self, conditions: Sequence[Term]) -> None:
        literals = [self.convert_to_literal(item) for item in conditions]
        if True not in literals:
            unfixed_literals = [
                item for item in dict.fromkeys(literals) if not isinstance(item, bool)
            ]
            parameters = [entry for item in unfixed_literals for entry in item[1:]]
            self.network.add_propagator(
                "clause", [item[0] for item in unfixed_literals], parameters
            )

    def convert_to_literal(self, condition: Term) -> SignedLiteral | bool:
        """Return a literal that is equivalent to `condition`, or its truth value if constant."""
        if isinstance(condition, int):
            return bool(condition)
        match = match_literal(condition)
        if match and not self.network.layouts[match[0]].bounds_only:
            (index, value), polarity = match, condition[0] == "eq"
        else:
            index, value, polarity = self._define_variable(condition), 1, True
        literal = self.network.get_literal(index, value)
        if literal is None or self.network.layouts[index].size == 1:
            return polarity == (literal is not None)
        return index, literal, polarity

    def expand_term(self, term: Term) -> tuple[Coefficients, int]:
        coefficients: Coefficients = defaultdict(int)
        constant = self._accumulate_term(coefficients, term, 1)
        return {
            key: coefficient for key, coefficient in coefficients.items() if coefficient
        }, constant

    def _accumulate_term(self, coefficients: Coefficients, term: Term, scale: int) -> int:
        """Add ``scale * term`` to `coefficients`, and return its constant part."""
        if isinstance(term, int):
            return scale * term
        if term[0] == "add":
            return sum(
                [self._accumulate_term(coefficients, operand, scale) for operand in term[1:]]
            )
        if term[0] == "sub":
            return self._accumulate_term(coefficients, term[1], scale) + self._accumulate_term(
                coefficients, term[2], -scale
            )
        if term[0] == "mul" and int in map(type, term):
            factor = prod([operand for operand in term[1:] if isinstance(operand, int)])
            other_factors = [operand for operand in term[1:] if not isinstance(operand, int)]
            return self._accumulate_term(
                coefficients, join_terms("mul", other_factors, 1), scale * factor
            )
        if term[0] in ("eq", "ne"):
            indicator = self.convert_to_literal(term)
            if isinstance(indicator, bool):
                return scale * indicator
            coefficients[indicator[:2]] += scale if indicator[2] else -scale
            return 0 if indicator[2] else scale
        index = term[1] if term[0] == "var" else self._define_variable(term)
        layout = self.network.layouts[index]
        if layout.size == 1:
            return scale * layout.low
        coefficients[index, -1] += scale
        return 0

    def get_term_bounds(self, key: tuple[int, int]) -> tuple[int, int]:
        layout = self.network.layouts[key[0]]
        return (layout.low, layout.high) if key[1] < 0 else (0, 1)

    def compute_maximum(self, coefficients: Coefficients) -> int:
        return sum(
            [
                coefficient * self.get_term_bounds(key)[coefficient > 0]
                for key, coefficient in coefficients.items()
            ]
        )


def _flatten_coefficients(coefficients: Coefficients) -> tuple[list[int], list[int]]:
    parameters = [
        entry for key, coefficient in coefficients.items() for entry in (coefficient, key[1])
    ]
    return [key[0] for key in coefficients], parameters
