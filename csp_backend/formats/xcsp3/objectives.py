"""The objective of an XCSP3 file, read and written."""

from collections.abc import Sequence
from typing import Any

from csp_backend.constraints.intension import collect_linear_terms
from csp_backend.errors import UnsupportedError
from csp_backend.formats.xcsp3.output import XCSP3Output
from csp_backend.formats.xcsp3.statement import Statement
from csp_backend.modelling.formulas import (
    Terms,
    check_equal_lengths,
    get_variable_indices,
    is_variable,
    make_distinct_count,
    make_extremum,
    make_sum,
)
from csp_backend.modelling.problem import Domain, Objective
from csp_backend.modelling.terms import Term

_TYPES = ("expression", "sum", "product", "minimum", "maximum", "nValues", "lex")


def read_objective(statement: Statement) -> Objective:
    objective_type, maximize = (
        statement.take_choice(statement.tag, "type", _TYPES),
        statement.tag == "maximize",
    )
    if objective_type == "expression":
        return Objective(
            statement.take_term("function" if statement.count_children("function") else "list"),
            maximize,
        )
    terms, coefficients = statement.take_terms(), statement.take_optional_terms("coeffs")
    check_equal_lengths(
        "terms and coefficients", terms, terms if coefficients is None else coefficients
    )
    weighted_terms = terms
    if coefficients:
        weighted_terms = [
            make_sum([term], [coefficient])
            for term, coefficient in zip(terms, coefficients, strict=True)
        ]
    domains = statement.variables.builder.domains
    if objective_type == "sum":
        term = make_sum(weighted_terms)
    elif objective_type == "product":
        term = ("mul", 1, *weighted_terms)
    elif objective_type == "nValues":
        term = make_distinct_count(weighted_terms, (), domains)
    elif objective_type == "lex":
        term = _encode_mixed_radix(weighted_terms, domains)
    else:
        term = make_extremum(objective_type[:3], weighted_terms)
    return Objective(term, maximize, (objective_type, terms, coefficients))


def _encode_mixed_radix(terms: Terms, domains: Sequence[Domain]) -> Term:
    """Return a mixed-radix number whose order is the lexicographic order of `terms`."""
    if not all(map(is_variable, terms)):
        raise UnsupportedError('type="lex" is supported only on variables, with no <coeffs>')
    weights = [1]
    for index in reversed(get_variable_indices(terms)[1:]):
        values = domains[index] or range(1)
        weights.append(min(weights[-1] * (values[-1] - values[0] + 1), 2**62))
    return make_sum(terms, weights[::-1][: len(terms)])


def format_objective(objective: Objective, output: XCSP3Output) -> str:
    tag = "maximize" if objective.maximize else "minimize"
    if list_form := objective.given or _match_list_form(objective.term):
        objective_type, terms, coefficients = list_form
        parts = [("list", terms), ("coeffs", coefficients)]
        return output.format_element(
            f'{tag} type="{objective_type}"', *parts[: 1 + bool(coefficients)]
        )
    return f"<{tag}> {output.format_terms([objective.term])} </{tag}>"


def _match_list_form(term: Any) -> tuple[str, Terms, Terms | None] | None:
    """Return the type, terms and coefficients, which solvers handle better than an expression."""
    if isinstance(term, int):
        return None
    if term[0] in ("min", "max") and len(term) > 2 and int not in map(type, term):
        return f"{term[0]}imum", list(term[1:]), None
    coefficients, constant = collect_linear_terms(term)
    if constant or len(coefficients) < 2:
        return None
    return "sum", list(coefficients), list(coefficients.values())
