"""A writer for each constraint type, which yields lines of XCSP3."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import batched, chain, compress, product, repeat
from typing import Any

import numpy as np

from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.automaton import Automaton
from csp_backend.constraints.bin_packing import BinPacking
from csp_backend.constraints.cardinality import Cardinality
from csp_backend.constraints.circuit import Circuit
from csp_backend.constraints.cumulative import Cumulative
from csp_backend.constraints.element import Element
from csp_backend.constraints.intension import Intension, collect_linear_terms
from csp_backend.constraints.lex import Lex
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.constraints.predicate import Predicate
from csp_backend.constraints.shorthand import Shorthand, format_list_tag
from csp_backend.constraints.table import Table
from csp_backend.errors import UnsupportedError
from csp_backend.formats.xcsp3.output import (
    Writer,
    XCSP3Output,
    convert_to_condition,
    normalize_for_writing,
)
from csp_backend.modelling.evaluation import evaluate_condition
from csp_backend.modelling.formulas import (
    COMPARISON_OPERATORS,
    bound_magnitude,
    get_max_magnitude,
    is_variable,
    make_comparison,
    make_definedness_guards,
    make_disjunction,
    make_membership,
    make_sum,
)
from csp_backend.modelling.limits import MAX_MAGNITUDE
from csp_backend.modelling.problem import STAR, Constraint
from csp_backend.modelling.terms import Term, apply_to_scope, count_nodes, renumber_variables

#: The maximum number of calls to write a predicate as a table.
MAX_PREDICATE_TUPLES = 1_000_000
#: Children that must contain only constants or only variables.
_UNIFORM_TAGS = ("lengths", "value")


def _write_all_different(constraint: AllDifferent, output: XCSP3Output) -> Iterator[str]:
    terms, excepted = constraint.terms, constraint.excepted
    if not excepted and len(set(terms)) < len(terms):
        yield from output.write_contradiction()
        return
    list_terms: list[Term] = [term for term in dict.fromkeys(terms) if not isinstance(term, int)]
    if len(list_terms) < 2 or (excepted and not all(map(is_variable, list_terms))):
        list_terms = []
    elif excepted:
        parts = ("list", output.format_terms(list_terms)), ("except", output.format_terms(excepted))
        yield output.format_element("allDifferent", *parts)
    else:
        yield f"<allDifferent> {output.format_terms(list_terms)} </allDifferent>"
    # Constants and repeats, which solvers do not expect in the list, are compared one by one.
    for term in (Counter(terms) - Counter(list_terms)).elements():
        exemptions = [make_membership(term, excepted)] if excepted else []
        for other in list_terms:
            disequalities: list[Term] = [] if other == term else [("ne", term, other)]
            yield from output.write_parts(make_disjunction([*disequalities, *exemptions]))
        list_terms.append(term)
    if excepted or len(terms) == 1:
        yield from output.write_parts(*make_definedness_guards(terms))


def _write_automaton(constraint: Automaton, output: XCSP3Output) -> Iterator[str]:
    if constraint.scope:
        arcs = "".join(f"(q{a},{value},q{b})" for a, value, b in constraint.transitions)
        parts = [("list", output.format_scope(constraint.scope)), ("transitions", arcs)]
        finals = " ".join(f"q{state}" for state in constraint.finals)
        yield output.format_element(
            "regular", *parts, ("start", f"q{constraint.start}"), ("final", finals)
        )
    elif constraint.start not in constraint.finals:
        yield from output.write_contradiction()


def _write_bin_packing(constraint: BinPacking, output: XCSP3Output) -> Iterator[str]:
    names = {name for name, _ in constraint.conditions}
    if constraint.first is not None:
        yield from output.write_range_guards(
            constraint.bins, range(constraint.first, constraint.first + len(constraint.conditions))
        )
    if (
        len(constraint.bins) < 2
        or not names
        or not all(isinstance(size, int) for size in constraint.sizes)
    ):
        yield from output.write_parts(
            *_generate_load_conditions(constraint),
            *make_definedness_guards([*constraint.bins, *constraint.sizes]),
        )
        return
    if constraint.first is None:
        last_child: tuple[str, Any] = "condition", constraint.conditions[0]
    elif constraint.first == 0 and names in ({"le"}, {"eq"}):
        bounds: Any = [bound for _, bound in constraint.conditions]
        last_child = "limits" if "le" in names else "loads", output.convert_to_uniform(bounds)
    else:
        last_child = (
            f'conditions startIndex="{constraint.first}"',
            "".join(map(output.format_condition, constraint.conditions)),
        )
    children = ("list", output.convert_to_variables(constraint.bins)), ("sizes", constraint.sizes)
    yield output.format_element("binPacking", *children, last_child)


def _generate_load_conditions(constraint: BinPacking) -> Iterator[Term]:
    """Yield a sum for each bin, or each item's bin, since XCSP3 has no variable sizes."""
    conditions_by_bin: Any = enumerate(constraint.conditions, constraint.first or 0)
    if constraint.first is None:
        conditions_by_bin = zip(constraint.bins, repeat(constraint.conditions[0]))
    for bin_index, condition in conditions_by_bin:
        yield make_comparison(
            make_sum([("eq", term, bin_index) for term in constraint.bins], constraint.sizes),
            condition,
        )


def _write_cardinality(constraint: Cardinality, output: XCSP3Output) -> Iterator[str]:
    """Intervals and terms cannot share a list, so a mixture is two elements."""
    pairs = list(zip(constraint.values, constraint.occurs, strict=True))
    interval_counts = [
        (value, occurrences) for value, occurrences in pairs if isinstance(occurrences, range)
    ]
    exact_counts = [
        (value, occurrences) for value, occurrences in pairs if not isinstance(occurrences, range)
    ]
    if (
        len(constraint.terms) < 2
        or not pairs
        or not all(occurrences for _, occurrences in interval_counts)
    ):
        conditions = constraint.generate_count_conditions(constraint.terms, constraint.values)
        yield from output.write_parts(
            *conditions, *make_definedness_guards(constraint.get_operands())
        )
        return
    is_mixed = bool(interval_counts and exact_counts)
    values_tag = 'values closed="true"' if constraint.closed and not is_mixed else "values"
    for subset in filter(None, (interval_counts, exact_counts)):
        values, occurs = zip(*subset, strict=True)  # type: ignore[misc]
        children = (
            ("list", output.convert_to_variables(constraint.terms)),
            (values_tag, output.convert_to_uniform(values)),
        )
        occurs = occurs if subset is interval_counts else tuple(output.convert_to_uniform(occurs))
        yield output.format_element("cardinality", *children, ("occurs", occurs))
    if constraint.closed and is_mixed:
        yield from output.write_parts(
            *[make_membership(term, constraint.values) for term in constraint.terms]
        )


def _write_circuit(constraint: Circuit, output: XCSP3Output) -> Iterator[str]:
    if len(constraint.successors) < 2:
        yield from output.write_contradiction()
        return
    yield from output.write_range_guards(
        constraint.successors,
        range(constraint.start, constraint.start + len(constraint.successors)),
    )
    size = (
        [] if constraint.size is None else [("size", output.convert_to_uniform([constraint.size]))]
    )
    yield output.format_element(
        "circuit",
        (format_list_tag(constraint.start), output.convert_to_variables(constraint.successors)),
        *size,
    )


def _write_cumulative(constraint: Cumulative, output: XCSP3Output) -> Iterator[str]:
    if not constraint.origins:
        yield from output.write_parts(*make_definedness_guards([constraint.capacity]))
        return
    yield output.format_element(
        "cumulative",
        ("origins", output.convert_to_variables(constraint.origins)),
        ("lengths", output.convert_to_uniform(constraint.lengths)),
        ("heights", output.convert_to_uniform(constraint.heights)),
        ("condition", ("lt" if constraint.strict else "le", constraint.capacity)),
    )


def _write_element(constraint: Element, output: XCSP3Output) -> Iterator[str]:
    items, index, value = constraint.items, constraint.index, constraint.value
    match index:
        case ("add", ("var", _) as position, int(shift)) if shift < 0:
            start, attributes = -shift, f' startIndex="{-shift}"'
        case _:
            position, start, attributes = index, 0, ""
    is_uniform = all(map(is_variable, items)) or all(isinstance(item, int) for item in items)
    is_atomic = isinstance(value, int) or is_variable(value)
    if items and is_uniform and is_atomic and output.has_lower_bound(position, start):
        last_child = (
            ("value", [value])
            if constraint.relation == "eq"
            else ("condition", (constraint.relation, value))
        )
        parts = (f"list{attributes}", list(items)), ("index", [position]), last_child
        yield from output.write_range_guards([position], range(start, start + len(items)))
        yield output.format_element("element", *parts)
    else:
        yield from output.write_parts(
            make_membership(index, range(len(items))), *make_definedness_guards(items)
        )
        for position, item in enumerate(items):
            yield from output.write_parts(
                ("or", ("ne", index, position), (constraint.relation, item, value))
            )


def _write_intension(constraint: Intension, output: XCSP3Output) -> Iterator[str]:
    scopes, term = constraint.scopes, constraint.term
    if not scopes.shape[1]:  # with no variable, it is simply true or false
        yield from (
            output.write_contradiction() if len(scopes) and not evaluate_condition(term, ()) else ()
        )
        return
    if not isinstance(term, int) and term[0] == "and":
        for operand in term[1:]:
            yield from _write_intension(Intension.from_columns(scopes, operand), output)
        return
    if "'element'" in repr(term):  # its expansion depends on the domains of each scope
        for scope in scopes.tolist():
            yield from output.write_parts(output.expand_elements(apply_to_scope(term, scope)))
        return
    condition = convert_to_condition(normalize_for_writing(term))
    match condition:
        case (name, ("min" | "max" as kind, *items), bound) | (
            "eq" as name,
            bound,
            ("min" | "max" as kind, *items),
        ) if (
            name in COMPARISON_OPERATORS
            and all(map(is_variable, items))
            and count_nodes([bound]) == 1
        ):
            for scope in scopes.tolist():
                limit, *terms = (apply_to_scope(term, scope) for term in (bound, *items))
                yield output.format_element(
                    f"{kind}imum", ("list", terms), ("condition", (name, limit))
                )
            return
    max_magnitude = max(
        [get_max_magnitude(output.csp.domains[term]) for term in set(scopes.ravel().tolist())],
        default=0,
    )
    linear = _match_linear_comparison(condition, max_magnitude)
    if linear is None:
        yield from output.write_group(
            scopes, lambda name: f"<intension> {output.format_term(condition, name)} </intension>"
        )
        return
    coefficients, constant = linear

    def format_line(name: Callable[[int], str]) -> str:
        return output.format_element(
            "sum",
            ("list", " ".join(output.format_term(term, name) for term in coefficients)),
            ("coeffs", " ".join(map(str, coefficients.values()))),
            ("condition", f"({condition[0]},{-constant})"),
        )

    for rows in [scopes] if all(map(is_variable, coefficients)) else scopes[:, None]:
        yield from output.write_group(rows, format_line)


def _match_linear_comparison(
    comparison: Any, max_magnitude: int
) -> tuple[dict[Term, int], int] | None:
    """Return left minus right as a linear combination, if it can be written as <sum>."""
    if comparison[0] not in COMPARISON_OPERATORS:
        return None
    coefficients, constant = collect_linear_terms(("sub", *comparison[1:]))
    difference = make_sum(list(coefficients), list(coefficients.values()))
    if max(abs(constant), bound_magnitude(difference, lambda _: max_magnitude)) > MAX_MAGNITUDE:
        return None  # only the separate sides are within the magnitude limit
    if all(isinstance(side, int) or is_variable(side) for side in comparison[1:]):
        return None
    min_summands = 2 if all(map(is_variable, coefficients)) else 3
    has_variable = all(renumber_variables(term)[1] for term in coefficients)
    return (coefficients, constant) if len(coefficients) >= min_summands and has_variable else None


def _write_lex(constraint: Lex, output: XCSP3Output) -> Iterator[str]:
    if constraint.left:
        lists = [
            ("list", output.format_scope(constraint.left)),
            ("list", output.format_scope(constraint.right)),
        ]
        yield output.format_element(
            "lex", *lists, ("operator", "lt" if constraint.strict else "le")
        )
    elif constraint.strict:
        yield from output.write_contradiction()


def _write_no_overlap(constraint: NoOverlap, output: XCSP3Output) -> Iterator[str]:
    width = constraint.n_dimensions
    if len(constraint.origins) < 2:
        yield from output.write_parts(*make_definedness_guards(constraint.get_operands()))
        return
    origins = output.convert_to_variables([*chain(*constraint.origins)])
    lengths = output.convert_to_uniform([*chain(*constraint.lengths)])
    parts = [
        (tag, terms if width == 1 else list(map(list, batched(terms, width, strict=True))))
        for tag, terms in (("origins", origins), ("lengths", lengths))
    ]
    yield output.format_element(
        "noOverlap" + ' zeroIgnored="false"' * (not constraint.zero_ignored), *parts
    )


def _write_predicate(constraint: Predicate, output: XCSP3Output) -> Iterator[str]:
    predicate = constraint.merge_repeated_variables()
    domains = [output.csp.domains[index] for index in predicate.scope]
    if math.prod(map(len, domains)) > MAX_PREDICATE_TUPLES:
        raise UnsupportedError(
            f"a Python predicate on {output.format_scope(predicate.scope[:5])} cannot be "
            f"written: its table would take more than {MAX_PREDICATE_TUPLES:,} calls"
        )
    rows = list(
        compress(
            product(*domains), predicate.evaluate_combinations(output.csp, domains, bool) or ()
        )
    )
    tuples = np.array(rows, np.int64).reshape(len(rows), len(domains))
    yield from _write_table(Table(np.array([predicate.scope], np.int64), tuples), output)


def _write_shorthand(constraint: Shorthand, output: XCSP3Output) -> Iterator[str]:
    lists = [terms for name, terms in constraint.given if name.startswith("list")]
    if all(len(terms) > 1 and all(map(is_variable, terms)) for terms in lists):
        children = [
            (name, output.convert_to_uniform(content) if name in _UNIFORM_TAGS else content)
            for name, content in constraint.given
        ]
        yield output.format_element(constraint.tag, *children)
    else:  # few solvers read an expression in such a list
        yield from output.write_parts(*constraint.members)


def _write_table(constraint: Table, output: XCSP3Output) -> Iterator[str]:
    scopes, tuples, supports = constraint.scopes, constraint.tuples, constraint.supports
    arity = scopes.shape[1]
    has_repeats = (np.diff(np.sort(scopes, axis=1)) == 0).any(axis=1)
    for scope in scopes[has_repeats].tolist():
        yield from _write_table(constraint.merge_repeated_variables(scope), output)
    scopes, has_star = scopes[~has_repeats], (tuples == STAR).any(axis=1)
    if not supports:  # few solvers read stars among conflicts
        for row in tuples[has_star].tolist():
            disequalities = [
                ("ne", ("var", position), cell) for position, cell in enumerate(row) if cell != STAR
            ]
            yield from _write_intension(
                Intension.from_columns(scopes, make_disjunction(disequalities)), output
            )
        tuples = tuples[~has_star]
    elif arity == 1 and has_star.any():
        return
    if not len(tuples) or not arity:
        yield from (
            output.write_contradiction() if supports != bool(len(tuples)) and len(scopes) else ()
        )
        return
    row_format = "%d " if arity == 1 else f"({','.join(['%d'] * arity)})"
    tuples = tuples[np.lexsort(tuples.T[::-1])]  # `np.unique` takes far longer on few rows
    tuples = tuples[np.append(True, (tuples[1:] != tuples[:-1]).any(axis=1))]
    tuple_text = row_format * len(tuples) % tuple(tuples.ravel().tolist())
    content = ("supports" if supports else "conflicts", tuple_text.replace(f"{STAR}", "*").strip())
    yield from output.write_group(
        scopes,
        lambda format_name: output.format_element(
            "extension", ("list", " ".join(map(format_name, range(arity)))), content
        ),
    )


#: A type that is absent here is written as its decomposition.
WRITERS: dict[type[Constraint], Writer] = {
    AllDifferent: _write_all_different,
    Automaton: _write_automaton,
    BinPacking: _write_bin_packing,
    Cardinality: _write_cardinality,
    Circuit: _write_circuit,
    Cumulative: _write_cumulative,
    Element: _write_element,
    Intension: _write_intension,
    Lex: _write_lex,
    NoOverlap: _write_no_overlap,
    Predicate: _write_predicate,
    Shorthand: _write_shorthand,
    Table: _write_table,
}
