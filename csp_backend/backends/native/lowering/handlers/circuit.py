"""Lowering of `Circuit`."""

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.handlers import all_different
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.circuit import Circuit
from csp_backend.modelling.formulas import add_terms, get_variable_indices, is_variable, make_sum
from csp_backend.modelling.terms import variable


def prepare_domains(constraint: Circuit, lowering: LoweringContext) -> None:
    for term in filter(is_variable, constraint.successors):
        lowering.restrict_as_bitset(
            get_variable_indices([term])[0],
            range(constraint.start, constraint.start + len(constraint.successors)),
        )


def post_constraint(constraint: Circuit, lowering: LoweringContext) -> None:
    nodes = range(len(constraint.successors))
    successors = [
        lowering.define_variable(add_terms(term, -constraint.start), needs_bitset=True)
        for term in constraint.successors
    ]
    scope = [lowering.restrict_to_values(index, nodes) for index in successors]
    all_different.post_constraint(AllDifferent(tuple(map(variable, scope))), lowering)
    is_visited = [("ne", variable(index), node) for node, index in enumerate(scope)]
    lowering.expressions.sums.post_clause(is_visited)
    if constraint.size is not None:
        lowering.post_condition(("eq", make_sum(is_visited), constraint.size))
    lowering.network.add_propagator("circuit", scope, (), costly=True, scratch=4 * len(scope))
