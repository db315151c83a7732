"""Input and output domains of the bounds propagators and the global constraints."""

import pytest

from csp_backend.backends.native.lowering import constraints
from csp_backend.backends.native.lowering.handlers import no_overlap
from csp_backend.constraints import automaton
from csp_backend.constraints.element import Element
from tests.csp_backend.engine.pruning import check_pruning
from tests.csp_backend.engine.test_pruning import TABLES as BASIC

R = range
WIDE = 10**6  # a domain this large is stored as bounds


def add_knapsack(model, *items):
    model.add(model.sum(items, [3, 3, 3, 4, 4, 4]) <= 9)
    profit = model.variable("profit", R(15, 100))
    model.add(model.sum(items, [5, 5, 5, 4, 4, 4]) == profit)
    model.maximize(profit)


TABLES = {
    "linear, on wide variables": (
        lambda m, x, y: m.add(x + 2 * y <= 11, x - y >= 3),
        [([R(WIDE), R(1, WIDE)], [R(4, 10), R(1, 4)])],
    ),
    "no_overlap, with set-up times": (
        lambda m, x, y: m.no_overlap([x, y], [2, 3], setup_times=[[0, 4], [9, 0]]),
        [([R(8), R(9)], [R(3), R(6, 9)])],
    ),
    "no_overlap, with an optional task": (
        lambda m, x, y, b: m.no_overlap([x, y], [4, 3], present=[1, b]),
        [
            ([R(2), R(9), R(2)], [R(2), R(9), R(2)]),
            ([R(2), R(9), [1]], [R(2), R(4, 9), [1]]),
            ([R(2), R(4), R(2)], [R(2), R(4), [0]]),
        ],
    ),
    "no_overlap, with an optional task that fits in no gap": (
        lambda m, x, b: m.no_overlap([0, 6, x], [4, 4, 3], present=[1, 1, b]),
        [([R(9), R(2)], [R(9), [0]])],
    ),
    "no_overlap, overloaded by its set-up times": (
        lambda m, *x: m.no_overlap(x, [2] * 4, setup_times=[[1] * 4] * 4),
        [([R(9)] * 4, None)],
    ),
    "cumulative, with an optional task": (
        lambda m, x, b: m.cumulative([0, 6, x], [4, 4, 3], [2, 2, 2], 3, present=[1, 1, b]),
        [([R(9), R(2)], [R(9), [0]]), ([R(12), R(2)], [R(12), R(2)])],
    ),
    "linear, by its divisor": (
        lambda m, x, y: m.add(2 * x - 4 * y == 7),
        [([R(WIDE), R(WIDE)], None)],
    ),
    "reified": (
        lambda m, b, x, y: m.add(b == (x + 5 <= y)),
        [
            ([R(2), R(WIDE), R(5)], [[0], R(WIDE), R(5)]),
            ([R(2), R(5), R(9, WIDE)], [[1], R(5), R(9, WIDE)]),
            ([[1], R(WIDE), R(WIDE)], [[1], R(WIDE - 5), R(5, WIDE)]),
            ([[0], R(WIDE), R(9, 2 * WIDE)], [[0], R(5, WIDE), R(9, WIDE + 4)]),
        ],
    ),
    "reified, one way": (
        lambda m, b, x, y: m.add((b == 2).implies(x + 5 <= y)),
        [
            ([R(3), R(WIDE), R(5)], [R(2), R(WIDE), R(5)]),
            ([[2], R(WIDE), R(WIDE)], [[2], R(WIDE - 5), R(5, WIDE)]),
            ([[1], R(WIDE), R(WIDE)], [[1], R(WIDE), R(WIDE)]),
        ],
    ),
    "clause": (
        lambda m, x, y, z: m.add((x == 1) | (y != 2) | (z == 3)),
        [
            ([[0, 2], [2], R(5)], [[0, 2], [2], [3]]),
            ([[0], R(3), [4]], [[0], R(2), [4]]),
            ([[0], [2], [4]], None),
        ],
    ),
    "equality, on bounds": (
        lambda m, b, x, y: m.add(b == (x + 1 == y)),
        [
            ([[1], R(WIDE), R(5, 2 * WIDE)], [[1], R(4, WIDE), R(5, WIDE + 1)]),
            ([[0], [4], R(5, WIDE)], [[0], [4], R(6, WIDE)]),
            ([R(2), R(WIDE), R(WIDE + 1, 2 * WIDE)], [[0], R(WIDE), R(WIDE + 1, 2 * WIDE)]),
        ],
    ),
    "differences, on bounds": (
        lambda m, *xs: m.all_different(xs),
        [([[0], [WIDE - 1], R(WIDE)], [[0], [WIDE - 1], R(1, WIDE - 1)])],
    ),
    "maximum": (
        lambda m, z, x, y: m.add(z == m.maximum(x, y + 2)),
        [
            ([R(2 * WIDE), R(5, WIDE), R(9)], [R(5, WIDE), R(5, WIDE), R(9)]),
            ([R(20, 30), R(WIDE), R(9)], [R(20, 30), R(20, 30), R(9)]),
            ([R(4), R(5, WIDE), R(9)], None),
        ],
    ),
    "minimum": (
        lambda m, z, x, y: m.add(z == m.minimum(x, y)),
        [([R(3, 7), R(WIDE), R(9, WIDE)], [R(3, 7), R(3, 7), R(9, WIDE)])],
    ),
    "abs": (
        lambda m, z, x: m.add(z == abs(x)),
        [
            ([R(5, 9), R(-3, WIDE)], [R(5, 9), R(5, 9)]),
            ([R(-WIDE, WIDE), R(-WIDE, 4)], [R(WIDE), R(1 - WIDE, 4)]),
        ],
    ),
    "product": (
        lambda m, z, x, y: m.add(z == x * y),
        [
            ([R(10, 101), R(WIDE), R(5, 8)], [R(10, 101), R(2, 21), R(5, 8)]),
            ([R(-WIDE, WIDE), R(-900, -100), R(2, 4)], [R(-2700, -201), R(-900, -100), R(2, 4)]),
        ],
    ),
    "division": (
        lambda m, q, x: m.add(q == x // 60),
        [([R(2, 4), R(WIDE)], [R(2, 4), R(120, 240)])],
    ),
    "element_bounds": (
        lambda m, i, v, *xs: m.element(xs, i, v),
        [
            (
                [R(3), R(10, WIDE), [5], R(20, 30), R(40, 50)],
                [[1, 2], R(20, 50), [5], R(20, 30), R(40, 50)],
            ),
            ([[1], R(10, WIDE), [5], R(2 * WIDE)], [[1], R(10, WIDE), [5], R(10, WIDE)]),
        ],
    ),
    "element, under a condition": (
        lambda m, i, v, *xs: m._builder.add(
            Element(tuple(x.term for x in xs), i.term, v.term, "le")
        ),
        [
            (
                [R(3), R(45), R(10, 20), R(30, WIDE), R(50, WIDE)],
                [R(2), R(10, 45), R(10, 20), R(30, WIDE), R(50, WIDE)],
            )
        ],
    ),
    "element, of a matrix": (
        lambda m, r, c, v: m.element([[1, 2, 3], [4, 5, 6]], 3 * r + c, v),
        [([R(2), R(3), [1, 3, 9]], [[0], [0, 2], [1, 3]])],
    ),
    "disjunction": (
        lambda m, x, y: m.add((x + 5 <= y) | (y + 7 <= x)),
        [([R(6), R(WIDE)], [R(6), R(5, WIDE)]), ([R(3, WIDE), R(8)], [R(7, WIDE), R(8)])],
    ),
    "edge_finding": (
        lambda m, *xs: m.no_overlap(xs, [4, 3, 4]),
        [([R(1, 7), R(1, 8), R(20)], [R(1, 7), R(1, 8), R(8, 20)]), ([R(7), R(8), R(7)], None)],
    ),
    "edge_finding, backwards": (
        lambda m, *xs: m.no_overlap(xs, [4, 3, 4]),
        [([R(13, 19), R(13, 20), R(20)], [R(13, 19), R(13, 20), R(12)])],
    ),
    "precedence_disjunction": (
        lambda m, x, y, u, v: m.no_overlap([(x, y), (u, v)], [(3, 3), (2, 2)]),
        [([R(2), R(2), R(9), R(2)], [R(2), R(2), R(3, 9), R(2)]), ([R(2)] * 4, None)],
    ),
    "cumulative": (
        lambda m, *xs: m.cumulative(xs, [4, 4, 2], [1, 1, 1], 2),
        [
            ([[2], R(1, 4), R(2, 9)], [[2], R(1, 4), R(5, 9)]),
            ([[2], R(1, 4), R(5)], [[2], R(1, 4), R(2)]),
            ([[2], R(1, 4), R(2, 5)], None),
            ([R(1), R(1), R(3)], None),
        ],
    ),
    "cumulative, of variable size": (
        lambda m, x, n, h, c: m.cumulative([0, x], [5, n], [2, h], c),
        [
            ([R(2), [3], R(1, 9), R(6)], [R(2), [3], R(1, 4), R(3, 6)]),
            ([R(20), R(4), [7], R(6)], [R(20), [0], [7], R(2, 6)]),
        ],
    ),
    "cumulative, by energy": (
        lambda m, *xs: m.cumulative(xs, [2] * 7, [1] * 7, 2),
        [([R(5)] * 7, None)],
    ),
    "circuit": (
        lambda m, *xs: m.circuit(xs),
        [
            ([[1], [0, 2, 3], [0, 3], [0, 2]], [[1], [2, 3], [0, 3], [0, 2]]),
            ([[1], [0], R(4), R(4)], [[1], [0], [2], [3]]),
            ([[1, 2], [0, 2], [0, 1], [0, 3, 4], [3, 4]], [[1, 2], [0, 2], [0, 1], [3], [4]]),
            ([[1], [0], [3], [2]], None),
            ([[0], [1], R(3)], None),
        ],
    ),
    "bin_loads, as a cardinality": (
        lambda m, n, *xs: m.cardinality(xs, {0: 1, 1: R(2, 4), 2: n}),
        [
            ([R(9), [0], R(3), R(3), [0, 2]], [[1], [0], [1], [1], [2]]),
            ([R(9), [0], [0], [1], [1]], None),
        ],
    ),
    "bin_loads": (
        lambda m, a, b, *xs: m.bin_packing(xs, [5, 3, 2], [a, b]),
        [
            ([R(8), R(20), [0], R(2), R(2)], [R(5, 8), R(3, 6), [0], [1], R(2)]),
            ([R(6, 20), R(20), R(2), R(2), R(2)], [R(6, 11), R(5), [0], R(2), R(2)]),
        ],
    ),
    "knapsack": (add_knapsack, [([R(2)] * 6, [[1]] * 3 + [[0]] * 3)]),
}


@pytest.mark.parametrize("name", TABLES)
def test_pruning(name):
    constrain, cases = TABLES[name]
    for before, after in cases:
        check_pruning(constrain, before, after)


def test_many_tasks_that_may_not_overlap_get_a_timetable(monkeypatch):
    monkeypatch.setattr(no_overlap, "MAX_PAIRWISE_TASKS", 1)
    check_pruning(lambda m, *xs: m.no_overlap(xs, [4, 2]), [R(2), R(9)], [R(2), R(4, 9)])


def test_an_automaton_that_is_not_unfolded_prunes_as_much(monkeypatch):
    monkeypatch.setattr(automaton, "MAX_EXAMINED_TRANSITIONS", 0)
    constrain, cases = BASIC["automaton"]
    for before, after in cases:
        check_pruning(constrain, before, after)


def test_separate_sums_do_not_solve_the_knapsack(monkeypatch):
    monkeypatch.setattr(constraints, "post_knapsacks", lambda *_: None)
    with pytest.raises(AssertionError):
        test_pruning("knapsack")
