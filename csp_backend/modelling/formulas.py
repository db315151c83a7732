"""Constructors for common terms: sums, counts and comparisons."""

import math
from collections.abc import Callable, Iterable, Sequence, Sized

from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.modelling.limits import MAX_MAGNITUDE, check_term_count
from csp_backend.modelling.problem import Domain
from csp_backend.modelling.terms import Term, count_nodes

type Terms = Sequence[Term]
#: A comparison and its right side; for "in" and "notin", a range or a tuple of terms.
type Condition = tuple[str, Term | range]

ORDER_OPERATORS = ("lt", "le", "ge", "gt")
COMPARISON_OPERATORS = ("eq", "ne", *ORDER_OPERATORS)


def join_terms(operator: str, terms: Terms, identity: int) -> Term:
    """Apply an associative `operator` to any number of `terms`."""
    return (operator, *terms) if len(terms) > 1 else terms[0] if terms else identity


def make_disjunction(terms: Terms) -> Term:
    return join_terms("or", terms, 0)


def make_conjunction(terms: Terms) -> Term:
    return join_terms("and", terms, 1)


def add_terms(term: Term, other: Term) -> Term:
    return term if other == 0 else ("add", term, other)


def make_sum(terms: Terms, coefficients: Terms | None = None) -> Term:
    if coefficients is not None:
        check_equal_lengths("terms and coefficients", terms, coefficients)
        products = zip(terms, coefficients, strict=True)
        terms = [term if factor == 1 else ("mul", term, factor) for term, factor in products]
    return join_terms("add", terms, 0)


def mask_terms(terms: Terms, conditions: Terms) -> tuple[Term, ...]:
    """Return terms that equal `terms` where their `conditions` hold, and are 0 elsewhere."""
    return tuple(
        term if condition == 1 else ("mul", term, ("ne", condition, 0))
        for term, condition in zip(terms, conditions, strict=True)
    )


def make_membership(term: Term, values: Terms | range) -> Term:
    """Return the condition that `term` equals one of `values`."""
    if isinstance(values, range):
        return ("and", ("ge", term, values.start), ("le", term, values.stop - 1))
    if len(values) > 1 and all(isinstance(value, int) for value in values):
        return ("in", term, ("set", *values))
    check_term_count(len(values) * count_nodes([term]))
    return make_disjunction([("eq", term, value) for value in values])


def make_comparison(term: Term, condition: Condition) -> Term:
    name, operand = condition
    if name not in ("in", "notin"):
        return (name, term, operand)
    assert not isinstance(operand, int)
    if name == "in":
        return make_membership(term, operand)
    if isinstance(operand, range):
        return ("or", ("lt", term, operand.start), ("gt", term, operand.stop - 1))
    check_term_count(len(operand) * count_nodes([term]))
    return make_conjunction([("ne", term, value) for value in operand])


def make_exists(terms: Terms, condition: Condition) -> Term:
    """Return the condition that at least one of `terms` satisfies `condition`."""
    check_term_count(len(terms) * count_nodes([make_comparison(0, condition)]))
    return make_disjunction([make_comparison(term, condition) for term in terms])


def make_count(terms: Terms, values: Terms) -> Term:
    """Return a term that counts the `terms` that equal one of `values`."""
    check_term_count(len(terms) * count_nodes(values) + count_nodes(terms) * len(values))
    return make_sum([make_membership(term, values) for term in terms])


def make_distinct_count(terms: Terms, excepted: Sequence[int], domains: Sequence[Domain]) -> Term:
    """Return a term that counts the distinct values of `terms`, other than `excepted`."""
    if all(map(is_variable, terms)) and all(
        len(domains[index]) <= 2 * len(terms) for index in get_variable_indices(terms)
    ):
        check_term_count(3 * sum(len(domains[index]) for index in get_variable_indices(terms)))
        equalities_by_value: dict[int, list[Term]] = {}
        for index in get_variable_indices(terms):
            for value in domains[index]:
                equalities_by_value.setdefault(value, []).append(("eq", ("var", index), value))
        return make_sum(
            [
                make_disjunction(equalities_by_value[value])
                for value in sorted(equalities_by_value.keys() - set(excepted))
            ]
        )
    check_quadratic_size([*terms, *excepted])
    first_occurrences = [
        make_conjunction([("ne", term, earlier) for earlier in (*excepted, *terms[:position])])
        for position, term in enumerate(terms)
    ]
    return make_sum(first_occurrences)


def make_extremum(name: str, terms: Terms) -> Term:
    """Return the "min" or "max" of `terms`, as `name` specifies."""
    if not terms:
        raise ModelError(f"there is no {name}imum of an empty list")
    return (name, *terms)


def make_selection_tree(index: Term, items: Terms, first: int = 0) -> Term:
    """Return ``items[index - first]`` as a binary search of "if" terms, which clamps the index."""
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return (
        "if",
        ("lt", index, first + half),
        make_selection_tree(index, items[:half], first),
        make_selection_tree(index, items[half:], first + half),
    )


def make_definedness_guards(terms: Iterable[Term]) -> list[Term]:
    """Return conditions that are false where one of `terms` is undefined."""
    partial_operators = ("'div'", "'mod'", "'pow'", "'element'")
    return [("eq", term, term) for term in terms if any(map(repr(term).count, partial_operators))]


def collect_domain_values(terms: Terms, domains: Sequence[Domain]) -> list[int]:
    distinct = {
        id(domains[index]): domains[index] for index in get_variable_indices(terms)
    }.values()
    check_term_count(sum(map(len, distinct)))
    return sorted(set().union(*distinct))


def is_variable(term: Term) -> bool:
    return not isinstance(term, int) and term[0] == "var"


def get_variable_indices(terms: Terms) -> tuple[int, ...]:
    indices = tuple([term[1] for term in terms if not isinstance(term, int) and term[0] == "var"])
    if len(indices) < len(terms):
        raise UnsupportedError("expected only variables, but found a constant or an expression")
    return indices


def transpose_rows(rows: Sequence[Terms]) -> list[Terms]:
    check_equal_lengths("rows of the matrix", *rows)
    return list(zip(*rows, strict=True))


def check_equal_lengths(description: str, *lists: Sized) -> None:
    lengths = list(dict.fromkeys(map(len, lists)))
    if len(lengths) > 1:
        raise ModelError(f"the {description} differ in length: {lengths[0]} and {lengths[1]}")


def compare_pairwise(name: str, left: Terms, right: Terms) -> list[Term]:
    return [(name, a, b) for a, b in zip(left, right, strict=True)]


def check_quadratic_size(terms: Terms) -> None:
    check_term_count(2 * len(terms) * count_nodes(terms))


def get_max_magnitude(domain: Domain) -> int:
    return max(-domain[0], domain[-1]) if domain else 0


def bound_magnitude(term: Term, get_variable_magnitude: Callable[[int], int]) -> int:
    """Return an upper bound on ``abs(term)``. It exceeds the limit if that of a subterm does."""
    if isinstance(term, int):
        return abs(term)
    name = term[0]
    if name == "var":
        return get_variable_magnitude(term[1])
    operands = [bound_magnitude(operand, get_variable_magnitude) for operand in term[1:]]
    maximum = max(operands, default=0)
    if maximum > MAX_MAGNITUDE or name in ("neg", "abs", "min", "max", "if"):
        return maximum
    if name == "element":
        return max(operands[1:], default=0)
    if name in ("add", "sub", "dist"):
        return sum(operands)
    if name in ("div", "mod"):
        return operands[0] if name == "div" else min(operands)
    if name == "mul":
        return math.prod([operand for operand in operands if operand > 1][:64])
    if name in ("sqr", "pow"):
        return max(operands[0], 1) ** (2 if name == "sqr" else min(operands[1], 64))
    return 1
