"""The state and the operations that constraint handlers use."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from csp_backend.backends.native.lowering.arithmetic import normalize_condition, normalize_integer
from csp_backend.backends.native.lowering.expressions import ConditionCompiler
from csp_backend.backends.native.lowering.network import MAX_BITS, Network
from csp_backend.backends.native.lowering.python_calls import PredicateRegistry
from csp_backend.backends.native.lowering.relations import PostFunction, RelationCompiler
from csp_backend.constraints.predicate import Predicate
from csp_backend.modelling.limits import MAX_DOMAIN_SIZE
from csp_backend.modelling.problem import CSP, Constraint, Integers
from csp_backend.modelling.terms import Term, variable

#: Variable indices, and the offset that is added to each.
type OffsetScope = tuple[Sequence[int], Sequence[int]]


#: By default, a request for a bitset is granted for domains of up to this many values.
MAX_REQUESTED_BITS = 2**13


class LoweringContext:
    """The network under construction, with operations that add variables and propagators."""

    def __init__(self, csp: CSP, constraints: Sequence[Constraint]) -> None:
        self.csp, self.constraints = csp, constraints
        self.network = Network(csp.domains)
        self.relations = RelationCompiler(self.network)
        self.expressions = ConditionCompiler(self.relations)
        self.predicates = PredicateRegistry(self.relations)
        self.function_use_counts = Counter(
            id(constraint.function)
            for constraint in self.constraints
            if isinstance(constraint, Predicate)
        )
        self.all_different_scopes: list[OffsetScope] = []  # those without excepted values
        self.pairwise_scopes: dict[int, OffsetScope] = {}  # by their first pair's factor
        self.post_functions: dict[Hashable, PostFunction | None] = {}
        self._requested_bits = np.zeros(len(csp.domains), np.int64)

    def request_bitsets(
        self, variables: Integers | Sequence[int], max_bits: int = MAX_REQUESTED_BITS
    ) -> None:
        """In `prepare_domains`: request bitsets for `variables` of up to `max_bits` values."""
        indices = np.asarray(variables, np.int64)
        self._requested_bits[indices] = np.maximum(self._requested_bits[indices], max_bits)

    def restrict_as_bitset(self, index: int, values: Iterable[int]) -> None:
        """In `prepare_domains`: intersect a large domain with `values`, and request a bitset."""
        self.restrict_large_domain(index, values)
        self.request_bitsets([index], MAX_DOMAIN_SIZE)

    def restrict_large_domain(self, index: int, values: Iterable[int]) -> None:
        """In `prepare_domains`: intersect a domain with `values` if it exceeds `MAX_BITS`."""
        layout = self.network.layouts[index]
        if layout.size > MAX_BITS:
            self.network.layouts[index] = self.network.get_layout(layout.intersect(values))

    def restrict_to_values(self, index: int, values: Iterable[int]) -> int:
        """Restrict a variable to `values`, and return an equal variable that has a bitset."""
        network, layout = self.network, self.network.layouts[index]
        intersection = layout.intersect(values)
        if layout.bounds_only:
            bitset_variable = network.add_auxiliary(network.get_layout(intersection), [index])
            self.expressions.sums.post_equation(variable(index), variable(bitset_variable))
            return bitset_variable
        if len(intersection) < layout.size:
            network.restrict_domain(index, np.array(intersection, np.int64))
        return index

    def post_tuples(
        self, table_key: Hashable, scope: Sequence[int], tuples: Integers, supports: bool = True
    ) -> None:
        """Post a table on distinct variables. Equal keys and layouts share their memory."""
        layouts = self.relations.get_layouts(scope)
        key = table_key, layouts, self.relations.uses_arc_words(layouts)
        post = self.post_functions.get(key) or self.relations.compile_tuples(
            scope, tuples, supports
        )
        self.post_functions[key] = post
        post(scope)

    def normalize_term(self, term: Term) -> Term:
        """Return the normal form of `term`, and require that it is defined."""
        guards: list[Term] = []
        normalized = normalize_integer(term, guards)
        for guard in guards:
            self.expressions.post_condition(guard)
        return normalized

    def define_variable(self, term: Term, needs_bitset: bool = False) -> int:
        """Return a variable that equals `term`, and require that `term` is defined."""
        return self.expressions.define_variable(
            self.normalize_term(term), MAX_REQUESTED_BITS if needs_bitset else 0
        )

    def define_indicator(self, term: Term) -> int:
        """Return a 0/1 variable that is 1 unless `term` is 0, and require that it is defined."""
        match self.normalize_term(term):
            case ("var", index) if self.network.layouts[index].domain == range(2):
                return index
            case normalized:
                return self.expressions.define_variable(normalize_condition(normalized))

    def post_condition(self, term: Term) -> None:
        self.expressions.post_condition(normalize_condition(term))

    def add_range_variable(self, values: range, inputs: Sequence[int]) -> int:
        """Add an auxiliary variable that a propagator must fix once `inputs` are fixed."""
        return self.network.add_auxiliary(
            self.network.get_layout(values, bounds_only=len(values) > 64), inputs
        )
