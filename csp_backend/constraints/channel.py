"""The channel constraint: inverse lists, or a one-hot encoding of an index."""

from csp_backend.constraints.element import Element
from csp_backend.constraints.shorthand import Shorthand, create_shorthand, format_list_tag
from csp_backend.errors import ModelError
from csp_backend.modelling.formulas import Terms, add_terms, check_quadratic_size, make_membership
from csp_backend.modelling.limits import check_term_count
from csp_backend.modelling.problem import Parts
from csp_backend.modelling.terms import Term, count_nodes


def create_channel(
    first: Terms, second: Terms, first_start: int = 0, second_start: int = 0
) -> Shorthand:
    """``first[i] == j`` implies ``second[j] == i``, and the reverse if they are equally long."""
    if len(first) > len(second):
        raise ModelError("the first list of a channel is longer than the second")
    check_quadratic_size(second)
    sides = [(first, first_start, tuple(second), second_start)]
    if len(first) == len(second) and (first, first_start) != (second, second_start):
        sides.append((second, second_start, tuple(first), first_start))
    parts = [
        Element(items, add_terms(index, -items_start), position)
        for indices, start, items, items_start in sides
        for position, index in enumerate(indices, start)
    ]
    lists = [(format_list_tag(first_start), first), (format_list_tag(second_start), second)]
    return create_shorthand("channel", parts, *lists[: 1 + (lists[0] != lists[1])])


def decompose_one_hot(flags: Terms, index: Term, start: int = 0) -> Parts:
    """The flag at `index` is 1, and no other."""
    check_term_count(len(flags) * count_nodes([index]))
    yield make_membership(index, range(start, start + len(flags)))
    for position, flag in enumerate(flags, start):
        yield ("iff", ("eq", flag, 1), ("eq", index, position))
