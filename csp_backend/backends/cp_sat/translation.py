"""Translate each type of constraint, and the objective, to CP-SAT."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from csp_backend.backends.cp_sat.proto_builder import (
    CONSTANT,
    Linear,
    Literal,
    add_scaled,
    convert_to_linear,
    format_linear,
    split_linear,
    subtract_linear,
)
from csp_backend.backends.cp_sat.term_encoder import DIFFERENCES, TermEncoder
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.automaton import Automaton
from csp_backend.constraints.bin_packing import BinPacking
from csp_backend.constraints.cardinality import Cardinality
from csp_backend.constraints.circuit import Circuit
from csp_backend.constraints.cumulative import Cumulative, OptionalCumulative
from csp_backend.constraints.disjunctive import Disjunctive
from csp_backend.constraints.element import Element
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.lex import Lex
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.constraints.table import Table
from csp_backend.modelling.formulas import Terms, make_comparison, make_sum
from csp_backend.modelling.problem import CSP, STAR
from csp_backend.modelling.terms import Term, apply_to_scope

#: A table with wildcards gets support clauses on each column whose domain is at most this wide.
MAX_SUPPORTED_WIDTH = 1000


class Translation(NamedTuple):
    """A `CpModelProto` as text, whose first variables are the model's.

    The cost is the proto's objective plus `cost_offset`, and lies within `cost_bounds`.
    """

    text: str
    cost_offset: int = 0
    cost_bounds: tuple[int, int] = (0, 0)


def translate_model(csp: CSP) -> Translation:
    """The type of each constraint must be in `TRANSLATORS`."""
    encoder = TermEncoder(csp.domains)
    for constraint in csp.constraints:
        TRANSLATORS[type(constraint)](encoder, constraint)
    if csp.objective is None:
        return Translation(encoder.format_model())
    sign = -1 if csp.objective.maximize else 1
    cost = add_scaled(
        {encoder.true: 1, CONSTANT: -1}, encoder.encode_operand(csp.objective.term), sign
    )
    variables, coefficients, offset = split_linear(cost)  # `true` keeps `variables` non-empty
    objective = f"objective{{vars:{variables} coeffs:{coefficients}}}"
    return Translation(encoder.format_model() + objective, offset, encoder.compute_bounds(cost))


def _translate_intension(encoder: TermEncoder, intension: Intension) -> None:
    for scope in intension.scopes.tolist():
        encoder.require_term(apply_to_scope(intension.term, scope))


def _translate_table(encoder: TermEncoder, table: Table) -> None:
    if STAR in table.tuples or not table.tuples.size:
        rows = table.tuples.tolist()
        for scope in table.scopes.tolist():
            _encode_wildcard_table(encoder, [{index: 1} for index in scope], rows, table.supports)
        return
    fields = f"values:{table.tuples.ravel().tolist()} negated:{not table.supports}"
    for scope in table.scopes.tolist():
        encoder.add_constraint("table", _format_variables(scope) + fields)


def _encode_wildcard_table(
    encoder: TermEncoder, columns: list[Linear], rows: list[list[int]], supports: bool
) -> None:
    row_cells = [
        [
            encoder.encode_equals(column, value)
            for column, value in zip(columns, row, strict=True)
            if value != STAR
        ]
        for row in rows
    ]
    if not supports:
        for cells in row_cells:
            encoder.add_clause([], cells)
        return
    row_literals = list(map(encoder.define_conjunction, row_cells))
    encoder.add_clause(row_literals)
    for position, column in enumerate(columns):  # redundant clauses, for arc consistency
        low, high = encoder.compute_bounds(column)
        if high - low > MAX_SUPPORTED_WIDTH:
            continue
        literals_by_value = defaultdict(list)
        for row, literal in zip(rows, row_literals, strict=True):
            literals_by_value[row[position]].append(literal)
        matches_any = encoder.define_disjunction(literals_by_value[STAR])
        for value in range(low, high + 1):
            has_value = encoder.encode_equals(column, value)
            encoder.add_clause([matches_any, *literals_by_value[value]], [has_value])


def _format_variables(scope: Sequence[int]) -> str:
    return "".join([f"exprs{{vars:{index} coeffs:1}}" for index in scope])


def _translate_all_different(encoder: TermEncoder, constraint: AllDifferent) -> None:
    if not constraint.excepted:
        encoder.require_different(constraint.terms)
        return
    operands = list(map(encoder.encode_affine_operand, constraint.terms))
    bounds = list(map(encoder.compute_bounds, operands))
    if sum(high - low for low, high in bounds) > 4 * len(operands) ** 2:
        for first, second in combinations(constraint.terms, 2):
            is_excepted = ("in", first, ("set", *constraint.excepted))
            encoder.require_term(("imp", ("not", is_excepted), ("ne", first, second)))
        return
    literals_by_value = defaultdict(list)
    for operand, (low, high) in zip(operands, bounds, strict=True):
        for value in sorted(set(range(low, high + 1)).difference(constraint.excepted)):
            literals_by_value[value].append(encoder.encode_equals(operand, value))
    for literals in literals_by_value.values():
        encoder.add_constraint("at_most_one", f"literals:{literals}")


def _translate_element(encoder: TermEncoder, element: Element) -> None:
    value, index, *items = map(encoder.encode_operand, element.get_operands())
    if not items:
        encoder.add_clause([])
        return
    difference = subtract_linear(encoder.define_element(index, items), value)
    encoder.add_linear(difference, DIFFERENCES[element.relation])


def _translate_automaton(encoder: TermEncoder, automaton: Automaton) -> None:
    transitions, finals = sorted(set(automaton.transitions)), sorted(set(automaton.finals))
    if not (automaton.scope and transitions and finals):
        if automaton.scope or automaton.start not in finals:
            encoder.add_clause([])
    elif len({transition[:2] for transition in transitions}) == len(transitions):
        tails, labels, heads = map(list, zip(*transitions, strict=True))
        encoder.add_constraint(
            "automaton",
            f"starting_state:{automaton.start} final_states:{finals} transition_tail:{tails} "
            f"transition_head:{heads} transition_label:{labels} "
            + _format_variables(automaton.scope),
        )
    else:  # CP-SAT's automaton must be deterministic, so use a table for each step
        values = f"values:{[cell for transition in transitions for cell in transition]}"
        state, state_bounds = (
            encoder.create_variable([automaton.start] * 2),
            (0, automaton.count_states() - 1),
        )
        for index in automaton.scope:
            previous, state = state, encoder.create_variable(state_bounds)
            encoder.add_constraint("table", _format_variables([previous, index, state]) + values)
        encoder.require_term(("in", ("var", state), ("set", *finals)))


def _translate_lex(encoder: TermEncoder, lex: Lex) -> None:
    is_prefix_equal = encoder.true
    for left, right in zip(lex.left, lex.right, strict=True):
        difference = subtract_linear({left: 1}, {right: 1})
        encoder.add_linear(difference, DIFFERENCES["le"], [is_prefix_equal])
        is_no_less = encoder.encode_membership(difference, DIFFERENCES["ge"])
        is_prefix_equal = encoder.define_conjunction([is_prefix_equal, is_no_less])
    if lex.strict:
        encoder.add_clause([~is_prefix_equal])


def _require_defined(encoder: TermEncoder, terms: Terms) -> None:
    for term in terms:
        encoder.encode_operand(term)


def _translate_cardinality(encoder: TermEncoder, cardinality: Cardinality) -> None:
    _require_defined(encoder, cardinality.get_operands())
    for condition in cardinality.generate_count_conditions(cardinality.terms, cardinality.values):
        encoder.require_term(condition)


def _translate_bin_packing(encoder: TermEncoder, packing: BinPacking) -> None:
    _require_defined(encoder, packing.sizes)
    operands = list(map(encoder.encode_operand, packing.bins))
    if packing.first is None:
        ranges = [range(low, high + 1) for low, high in map(encoder.compute_bounds, operands)]
        for index in sorted({index for values in set(ranges) for index in values}):
            is_in_bin: list[Term] = [("eq", term, index) for term in packing.bins]
            is_valid = make_comparison(make_sum(is_in_bin, packing.sizes), packing.conditions[0])
            is_valid_if_empty = encoder.encode_condition(make_comparison(0, packing.conditions[0]))
            if is_valid_if_empty != encoder.true:
                is_valid = ("imp", ("or", *is_in_bin), is_valid)
            encoder.require_term(is_valid)
        return
    for operand in operands:
        encoder.add_linear(operand, (packing.first, packing.first + len(packing.conditions) - 1))
    for index, condition in enumerate(packing.conditions, packing.first):
        load = make_sum([("eq", term, index) for term in packing.bins], packing.sizes)
        encoder.require_term(make_comparison(load, condition))


def _translate_circuit(encoder: TermEncoder, circuit: Circuit) -> None:
    successors, start = list(map(encoder.encode_affine_operand, circuit.successors)), circuit.start
    if len(successors) < 2:
        encoder.add_clause([])
        return
    arcs, is_skipped = [], []
    for tail, successor in enumerate(successors):
        encoder.add_linear(successor, (start, start + len(successors) - 1))
        for head in range(len(successors)):
            literal = encoder.encode_equals(successor, start + head)
            if head == tail:
                is_skipped.append(literal)
            if head == tail or literal != encoder.false:
                arcs.append((tail, head, literal))
    tails, heads, literals = map(list, zip(*arcs, strict=True))
    encoder.add_constraint("circuit", f"tails:{tails} heads:{heads} literals:{literals}")
    encoder.add_clause([], is_skipped)
    if circuit.size is not None:
        n_nodes = dict(encoder.encode_operand(circuit.size))
        for literal in is_skipped:
            add_scaled(n_nodes, convert_to_linear(literal))
        encoder.add_linear(n_nodes, (len(successors), len(successors)))


def _create_interval(
    encoder: TermEncoder, start: Linear, size: Linear, presence: Sequence[Literal]
) -> int:
    """Return the index of an interval that is present if all of `presence` are true."""
    start, size = encoder.make_affine(start), encoder.make_affine(size)
    end = encoder.make_affine(add_scaled(dict(start), size))
    fields = format_linear("start", start) + format_linear("end", end) + format_linear("size", size)
    is_present = encoder.define_conjunction(presence)
    return encoder.add_constraint("interval", fields, [is_present] * (is_present != encoder.true))


def _translate_cumulative(
    encoder: TermEncoder, cumulative: Cumulative, presences: Terms | None = None
) -> None:
    starts, lengths, heights = (
        list(map(encoder.encode_operand, terms))
        for terms in (cumulative.origins, cumulative.lengths, cumulative.heights)
    )
    capacity = encoder.encode_affine_operand(("sub", cumulative.capacity, int(cumulative.strict)))
    if not starts:
        return
    encoder.add_linear(capacity, DIFFERENCES["ge"])  # the load is 0 after the last task
    if any(encoder.compute_bounds(height)[0] < 0 for height in heights):
        _decompose_cumulative(encoder, cumulative, presences or [1] * len(starts))
        return
    intervals = [
        _create_interval(
            encoder, start, encoder.define_maximum([length, {}]), [encoder.encode_condition(term)]
        )
        for start, length, term in zip(starts, lengths, presences or [1] * len(starts), strict=True)
    ]
    demands = format_linear("demands", *map(encoder.make_affine, heights))
    fields = f"intervals:{intervals} {format_linear('capacity', capacity)}{demands}"
    encoder.add_constraint("cumulative", fields)


def _decompose_cumulative(encoder: TermEncoder, cumulative: Cumulative, presences: Terms) -> None:
    """Limit the load at each start and end, since CP-SAT has no negative heights."""
    starts = cumulative.origins
    ends = [("add", *pair) for pair in zip(starts, cumulative.lengths, strict=True)]
    for time in *starts, *ends:
        is_running: list[Term] = [
            ("and", presence, ("le", start, time), ("lt", time, end))
            for presence, start, end in zip(presences, starts, ends, strict=True)
        ]
        load = make_sum(is_running, cumulative.heights)
        encoder.require_term(("lt" if cumulative.strict else "le", load, cumulative.capacity))


def _translate_optional_cumulative(encoder: TermEncoder, constraint: OptionalCumulative) -> None:
    _require_defined(encoder, constraint.presences)
    _translate_cumulative(encoder, constraint.cumulative, constraint.presences)


def _translate_no_overlap(
    encoder: TermEncoder, constraint: NoOverlap, presences: Terms | None = None
) -> None:
    origins, lengths, n_dimensions = constraint.origins, constraint.lengths, constraint.n_dimensions
    _require_defined(encoder, constraint.get_operands())
    conditions = [
        [*map(encoder.encode_condition, (presence, *(box if constraint.zero_ignored else ())))]
        for presence, box in zip(presences or [1] * len(origins), lengths, strict=True)
    ]
    min_length = min(
        (
            encoder.compute_bounds(encoder.encode_operand(term))[0]
            for box in lengths
            for term in box
        ),
        default=0,
    )
    # CP-SAT has no negative sizes, and its own meaning for boxes without area.
    required_length = int(n_dimensions == 2 and not constraint.zero_ignored)
    if n_dimensions in (1, 2) and min_length >= required_length:
        axes = [
            [
                _create_interval(
                    encoder,
                    encoder.encode_operand(origin[axis]),
                    encoder.encode_operand(length[axis]),
                    presence,
                )
                for origin, length, presence in zip(origins, lengths, conditions, strict=True)
            ]
            for axis in range(n_dimensions)
        ]
        if n_dimensions == 1:
            encoder.add_constraint("no_overlap", f"intervals:{axes[0]}")
        else:
            encoder.add_constraint("no_overlap_2d", f"x_intervals:{axes[0]} y_intervals:{axes[1]}")
        return
    for pair in combinations(range(len(origins)), 2):
        separations = [
            ("le", ("add", origins[first][axis], lengths[first][axis]), origins[second][axis])
            for first, second in (pair, pair[::-1])
            for axis in range(n_dimensions)
        ]
        encoder.require_term(("or", *separations), conditions[pair[0]] + conditions[pair[1]])


def _translate_disjunctive(encoder: TermEncoder, constraint: Disjunctive) -> None:
    starts, lengths, setup_times = constraint.starts, constraint.lengths, constraint.setup_times
    _require_defined(encoder, (*starts, *lengths, *constraint.presences))
    # With set-up times this is redundant, but it propagates more strongly than the pairs.
    tasks = NoOverlap(tuple(zip(starts)), tuple(zip(lengths)))
    _translate_no_overlap(encoder, tasks, constraint.presences)
    if setup_times is None:
        return
    presences = list(map(encoder.encode_condition, constraint.presences))
    for pair in combinations(range(len(starts)), 2):
        is_in_order = encoder.create_variable()
        for (first, second), order in (pair, is_in_order), (pair[::-1], ~is_in_order):
            ready_time = ("add", starts[first], lengths[first], setup_times[first][second])
            enforcement = [order, presences[first], presences[second]]
            encoder.require_term(("le", ready_time, starts[second]), enforcement)


TRANSLATORS: dict[type, Callable[[TermEncoder, Any], None]] = {
    AllDifferent: _translate_all_different,
    Automaton: _translate_automaton,
    BinPacking: _translate_bin_packing,
    Cardinality: _translate_cardinality,
    Circuit: _translate_circuit,
    Cumulative: _translate_cumulative,
    Disjunctive: _translate_disjunctive,
    Element: _translate_element,
    Intension: _translate_intension,
    Lex: _translate_lex,
    NoOverlap: _translate_no_overlap,
    OptionalCumulative: _translate_optional_cumulative,
    Table: _translate_table,
}
