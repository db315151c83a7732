"""The ordered and allEqual constraints."""

from collections.abc import Sequence
from itertools import combinations

from csp_backend.constraints.shorthand import Shorthand, create_shorthand
from csp_backend.modelling.formulas import (
    Terms,
    add_terms,
    check_equal_lengths,
    compare_pairwise,
    make_membership,
)
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.terms import count_nodes


def create_ordered(terms: Terms, order: str, lengths: Terms | None = None) -> Shorthand:
    gaps = [0] * (len(terms) - 1) if lengths is None else lengths
    check_equal_lengths("gaps between terms and lengths", terms[1:], gaps)
    parts = compare_pairwise(order, list(map(add_terms, terms, gaps)), terms[1:])
    return create_shorthand(
        "ordered", parts, ("list", terms), ("lengths", lengths), ("operator", order)
    )


def create_all_equal(terms: Terms, excepted: Sequence[int] = ()) -> Shorthand:
    parts = compare_pairwise("eq", terms[:-1], terms[1:])
    if excepted:
        check_term_count(3 * len(terms) * count_nodes(terms) * (1 + len(excepted)))
        parts = [
            ("or", ("eq", a, b), make_membership(a, excepted), make_membership(b, excepted))
            for a, b in combinations(terms, 2)
        ]
    return create_shorthand("allEqual", parts, ("list", terms), ("except", excepted))
