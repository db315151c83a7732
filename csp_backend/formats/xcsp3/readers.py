"""A reader for each constraint element of XCSP3."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from csp_backend.constraints.all_different import AllDifferent, decompose_different_lists
from csp_backend.constraints.automaton import create_automaton, create_mdd
from csp_backend.constraints.bin_packing import BinPacking
from csp_backend.constraints.cardinality import Cardinality
from csp_backend.constraints.channel import create_channel, decompose_one_hot
from csp_backend.constraints.circuit import Circuit
from csp_backend.constraints.cumulative import Cumulative
from csp_backend.constraints.element import RANKS, decompose_element, decompose_matrix_element
from csp_backend.constraints.lex import decompose_lex
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.constraints.ordered import create_all_equal, create_ordered
from csp_backend.constraints.precedence import create_precedence_automaton
from csp_backend.constraints.shorthand import create_shorthand, format_list_tag
from csp_backend.constraints.table import Table
from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.xcsp3.statement import Statement
from csp_backend.modelling.formulas import (
    add_terms,
    check_equal_lengths,
    collect_domain_values,
    compare_pairwise,
    get_variable_indices,
    make_comparison,
    make_count,
    make_disjunction,
    make_distinct_count,
    make_exists,
    make_extremum,
    make_sum,
    transpose_rows,
)
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.problem import Constraint, Parts
from csp_backend.modelling.terms import Term, count_nodes

_OPERATORS_BY_CASE = {
    "increasing": "le",
    "strictlyIncreasing": "lt",
    "decreasing": "ge",
    "strictlyDecreasing": "gt",
}


def _read_all_different(statement: Statement) -> Parts:
    if statement.count_children("matrix"):
        rows, excepted = statement.take_matrix(), tuple(statement.take_integers("except"))
        yield from (
            AllDifferent(tuple(row_or_column), excepted)
            for row_or_column in (*rows, *transpose_rows(rows))
        )
    elif statement.count_children("list") > 1:
        rows, excepted_rows = (
            statement.take_lists(),
            statement.take_matrix("except") if statement.count_children("except") else [],
        )
        lists = [("list", row) for row in rows]
        yield create_shorthand(
            "allDifferent",
            decompose_different_lists(rows, excepted_rows),
            *lists,
            ("except", excepted_rows),
        )
    else:
        yield AllDifferent(tuple(statement.take_terms()), tuple(statement.take_integers("except")))


def _read_automaton(statement: Statement) -> Parts:
    """Read <regular> or <mdd>. The constraints of a group share their transitions."""
    start_and_finals = (
        (statement.take_text("start"), statement.take_text("final"))
        if statement.tag == "regular"
        else ()
    )
    text, automaton_cache = statement.take_text("transitions"), statement.variables.automata
    if (text, start_and_finals) not in automaton_cache:
        transitions = statement.parse_transitions(text)
        if not start_and_finals:
            automaton_cache[text, start_and_finals] = create_mdd([], transitions)
        elif len(start_and_finals[0].split()) == 1:
            automaton_cache[text, start_and_finals] = create_automaton(
                [], transitions, start_and_finals[0].strip(), start_and_finals[1].split()
            )
        else:
            raise ModelError("<start> must name one state")
    yield replace(
        automaton_cache[text, start_and_finals], scope=get_variable_indices(statement.take_terms())
    )


def _read_bin_packing(statement: Statement) -> Parts:
    bins, sizes = tuple(statement.take_terms()), tuple(statement.take_terms("sizes"))
    for tag, name in (("limits", "le"), ("loads", "eq")):
        if (bounds := statement.take_optional_terms(tag)) is not None:
            yield BinPacking(bins, sizes, tuple((name, bound) for bound in bounds))
            return
    if statement.count_children("conditions"):
        yield BinPacking(
            bins,
            sizes,
            tuple(statement.take_conditions()),
            statement.take_start_index("conditions"),
        )
    else:
        yield BinPacking(bins, sizes, (statement.take_condition(),), first=None)


def _read_cardinality(statement: Statement) -> Parts:
    closed = statement.take_choice("values", "closed", ["false", "true"]) == "true"
    occurs = tuple(statement.variables.parse_items(statement.take_text("occurs")))
    yield Cardinality(
        tuple(statement.take_terms()), tuple(statement.take_terms("values")), occurs, closed
    )


def _read_channel(statement: Statement) -> Parts:
    if statement.count_children("value"):
        flags, index, start = (
            statement.take_terms(),
            statement.take_term("value"),
            statement.take_start_index(),
        )
        yield create_shorthand(
            "channel",
            decompose_one_hot(flags, index, start),
            (format_list_tag(start), flags),
            ("value", [index]),
        )
        return
    lists = statement.take_lists()
    if len(lists) > 2:
        raise ModelError(f"there are {len(lists)} lists, not one or two")
    starts = [statement.take_start_index(position=position) for position in range(len(lists))]
    yield create_channel(lists[0], lists[-1], starts[0], starts[-1])


def _read_circuit(statement: Statement) -> Parts:
    size = statement.take_term("size") if statement.count_children("size") else None
    yield Circuit(tuple(statement.take_terms()), statement.take_start_index(), size)


def _read_cumulative(statement: Statement) -> Parts:
    origins, lengths, heights = (
        tuple(statement.take_terms(tag)) for tag in ("origins", "lengths", "heights")
    )
    name, capacity = statement.take_condition()
    if name not in ("le", "lt") or isinstance(capacity, range):
        raise UnsupportedError(f"cumulative with the operator {name} is not supported")
    yield Cumulative(origins, lengths, heights, capacity, strict=name == "lt")
    if (ends := statement.take_optional_terms("ends")) is not None:
        check_equal_lengths("origins and ends", origins, ends)
        yield from compare_pairwise("eq", list(map(add_terms, origins, lengths)), ends)


def _read_element(statement: Statement) -> Parts:
    condition = (
        statement.take_condition()
        if statement.count_children("condition")
        else ("eq", statement.take_term("value"))
    )
    if statement.count_children("matrix"):
        indices = statement.take_terms("index")
        if len(indices) != 2:
            raise ModelError(f"a matrix takes 2 indices, not {len(indices)}")
        row = add_terms(indices[0], -statement.take_start_index("matrix", "startRowIndex"))
        column = add_terms(indices[1], -statement.take_start_index("matrix", "startColIndex"))
        yield from decompose_matrix_element(statement.take_matrix(), row, column, condition)
        return
    items, start = statement.take_terms(), statement.take_start_index()
    if statement.count_children("index"):
        rank = statement.take_choice("index", "rank", RANKS)
        yield from decompose_element(items, statement.take_term("index"), condition, start, rank)
    else:
        yield make_exists(items, condition)


def _read_extremum(statement: Statement) -> Parts:
    terms, start = statement.take_terms(), statement.take_start_index()
    extremum = make_extremum(statement.tag[:3], terms)
    if statement.count_children("condition") or not statement.count_children("index"):
        condition = statement.take_condition()
        yield create_shorthand(
            statement.tag,
            [make_comparison(extremum, condition)],
            ("list", terms),
            ("condition", condition),
        )
    if statement.count_children("index"):
        rank = statement.take_choice("index", "rank", RANKS)
        yield from decompose_element(
            terms, statement.take_term("index"), ("eq", extremum), start, rank
        )


def _read_extremum_index(statement: Statement) -> Parts:
    terms, (name, index) = statement.take_terms(), statement.take_condition()
    if name != "eq" or isinstance(index, range):
        raise UnsupportedError(f"the operator {name} is not supported here, only eq")
    extremum, rank = (
        make_extremum(statement.tag[:3], terms),
        statement.take_choice(statement.tag, "rank", RANKS),
    )
    yield from decompose_element(terms, index, ("eq", extremum), statement.take_start_index(), rank)


def _read_flow(statement: Statement) -> Parts:
    """A node's balance is outflow minus inflow. Nodes are numbered from the least in any arc."""
    flows, balances, arcs = (
        statement.take_terms(),
        statement.take_terms("balance"),
        statement.take_matrix("arcs"),
    )
    check_equal_lengths("flows and arcs", flows, arcs)
    if not all(len(arc) == 2 and all(isinstance(node, int) for node in arc) for arc in arcs):
        raise ModelError("each arc must be a pair of integers")
    endpoints: list[Any] = arcs
    first = min(map(min, endpoints), default=0)
    if max(map(max, endpoints), default=first - 1) >= first + len(balances):
        raise ModelError("a node of the arcs has no balance")
    outflows: list[list[Term]] = [[] for _ in balances]
    for flow, (source, target) in zip(flows, endpoints, strict=True):
        outflows[source - first].append(flow)
        outflows[target - first].append(("mul", flow, -1))
    parts = compare_pairwise("eq", list(map(make_sum, outflows)), balances)
    children: list[tuple[str, Any]] = [("list", flows), ("balance", balances), ("arcs", arcs)]
    if statement.count_children("capacities"):
        capacities = statement.variables.parse_items(statement.take_text("capacities"))
        check_equal_lengths("flows and capacities", flows, capacities)
        for flow, capacity in zip(flows, capacities, strict=True):
            parts.append(
                make_comparison(flow, ("in" if isinstance(capacity, range) else "le", capacity))
            )
        children.append(("capacities", capacities))
    if statement.count_children("weights"):
        weights, condition = statement.take_terms("weights"), statement.take_condition()
        parts.append(make_comparison(make_sum(flows, weights), condition))
        children += ("weights", weights), ("condition", condition)
    yield create_shorthand("flow", parts, *children)


def _read_instantiation(statement: Statement) -> Parts:
    terms, values = (
        statement.take_terms(),
        statement.variables.encode_list(statement.take_text("values")).tolist(),
    )
    check_equal_lengths("variables and values", terms, values)
    for term, word in zip(terms, map(statement.variables.decode_word, values), strict=True):
        if word != "*":
            yield ("eq", term, statement.variables.parse_value(word))


def _read_knapsack(statement: Statement) -> Parts:
    terms, weights, profits = map(statement.take_terms, ("list", "weights", "profits"))
    conditions = list(map(statement.parse_condition, statement.take_texts("condition")))
    if statement.count_children("limit"):  # the weight's condition, or just its bound
        text = statement.take_text("limit")
        is_condition = text.lstrip().startswith("(")
        conditions.insert(0, statement.parse_condition(text if is_condition else f"(le,{text})"))
    if len(conditions) != 2:
        raise ModelError("a knapsack takes two conditions: on the weight, then on the profit")
    parts = map(make_comparison, (make_sum(terms, weights), make_sum(terms, profits)), conditions)
    weight_condition, profit_condition = (("condition", condition) for condition in conditions)
    yield create_shorthand(
        "knapsack",
        parts,
        ("list", terms),
        ("weights", weights),
        weight_condition,
        ("profits", profits),
        profit_condition,
    )


def _read_lex(statement: Statement) -> Parts:
    order = statement.take_order()
    if statement.count_children("matrix"):
        rows = statement.take_matrix()
        yield from decompose_lex(rows, order)
        yield from decompose_lex(transpose_rows(rows), order)
    else:
        yield from decompose_lex(statement.take_lists(), order)


def _read_n_values(statement: Statement) -> Parts:
    terms, excepted, condition = (
        statement.take_terms(),
        statement.take_integers("except"),
        statement.take_condition(),
    )
    if not excepted and condition in (("gt", 1), ("ge", 2)):  # the XCSP3 idiom for "not all equal"
        check_term_count(len(terms) * count_nodes(terms[:1]))
        part = make_disjunction([("ne", terms[0], other) for other in terms[1:]])
    else:
        part = make_comparison(
            make_distinct_count(terms, excepted, statement.variables.builder.domains), condition
        )
    yield create_shorthand(
        "nValues", [part], ("list", terms), ("except", excepted), ("condition", condition)
    )


def _read_no_overlap(statement: Statement) -> Parts:
    zero_ignored = statement.take_choice("noOverlap", "zeroIgnored", ["true", "false"]) == "true"
    texts = statement.take_text("origins"), statement.take_text("lengths")
    if any(text.lstrip().startswith("(") for text in texts):
        origins, lengths = map(statement.variables.parse_matrix, texts)
    else:
        origins, lengths = (
            [[term] for term in statement.variables.parse_terms(text)] for text in texts
        )
    yield NoOverlap(tuple(map(tuple, origins)), tuple(map(tuple, lengths)), zero_ignored)


def _read_ordered(statement: Statement) -> Parts:
    case = statement.take_choice("ordered", "case", ["", *_OPERATORS_BY_CASE])
    order = _OPERATORS_BY_CASE[case] if case else statement.take_order()
    yield create_ordered(statement.take_terms(), order, statement.take_optional_terms("lengths"))


def _read_all_equal(statement: Statement) -> Parts:
    if statement.count_children("list") > 1:
        yield from (
            create_all_equal(list(column)) for column in transpose_rows(statement.take_lists())
        )
    else:
        yield create_all_equal(statement.take_terms(), statement.take_integers("except"))


def _read_precedence(statement: Statement) -> Parts:
    terms, domains = statement.take_terms(), statement.variables.builder.domains
    covered = statement.take_choice("values", "covered", ["false", "true"]) == "true"
    values = statement.take_integers("values") or collect_domain_values(terms, domains)
    values_tag = 'values covered="true"' if covered else "values"
    yield create_shorthand(
        "precedence",
        [create_precedence_automaton(terms, values, covered, domains)],
        ("list", terms),
        (values_tag, values),
    )


def _read_table(statement: Statement) -> Parts:
    statement.take_choice("extension", "type", [""])  # refuses hybrid tables before parsing
    scope = get_variable_indices(statement.take_terms())
    if not scope:
        raise ModelError("<list> is empty")
    supports = not statement.count_children("conflicts")
    tuples = statement.variables.get_tuples(
        statement.take_text("supports" if supports else "conflicts"), len(scope)
    )
    yield Table(np.array([scope], np.int64), tuples, supports)


#: By tag, the function that converts an element to constraints and terms.
READERS: dict[str, Callable[[Statement], Iterable[Constraint | Term]]] = {
    "allDifferent": _read_all_different,
    "regular": _read_automaton,
    "mdd": _read_automaton,
    "binPacking": _read_bin_packing,
    "cardinality": _read_cardinality,
    "channel": _read_channel,
    "circuit": _read_circuit,
    "cumulative": _read_cumulative,
    "element": _read_element,
    "minimum": _read_extremum,
    "maximum": _read_extremum,
    "minimumArg": _read_extremum_index,
    "maximumArg": _read_extremum_index,
    "flow": _read_flow,
    "intension": lambda statement: [statement.take_term("function")],
    "clause": lambda statement: [make_disjunction(statement.take_terms())],
    "instantiation": _read_instantiation,
    "sum": lambda statement: [
        make_comparison(
            make_sum(statement.take_terms(), statement.take_optional_terms("coeffs")),
            statement.take_condition(),
        )
    ],
    "count": lambda statement: [
        make_comparison(
            make_count(statement.take_terms(), statement.take_terms("values")),
            statement.take_condition(),
        )
    ],
    "knapsack": _read_knapsack,
    "lex": _read_lex,
    "nValues": _read_n_values,
    "noOverlap": _read_no_overlap,
    "ordered": _read_ordered,
    "allEqual": _read_all_equal,
    "precedence": _read_precedence,
    "extension": _read_table,
}
