"""Input and output domains of each propagator, which detect lost pruning."""

import pytest

from csp_backend.backends.native.lowering import relations, sums
from tests.csp_backend.engine.pruning import check_pruning

R = range
TRIPLES = [(0, 0, 1), (0, 1, 2), (1, ..., 0), (2, 2, 2)]
EVEN_ONES = [("even", 0, "even"), ("even", 1, "odd"), ("odd", 0, "odd"), ("odd", 1, "even")]

# For each propagator: a constraint, and pairs of domains before and after; None is a failure.
TABLES = {
    "binary": (
        lambda m, x, y: m.add(2 * x == y),
        [([R(4), R(5)], [R(3), [0, 2, 4]]), ([R(4), [1, 3]], None)],
    ),
    "binary, of several words": (
        lambda m, x, y: m.table([x, y], [(3, 130), (70, 5), (200, 0)]),
        [([R(100), R(140)], [[3, 70], [5, 130]])],
    ),
    "exclude_value": (
        lambda m, x, y, z: m.all_different(x, y + 1, z),
        [
            ([[1], R(3), R(3)], [[1], [1, 2], [0, 2]]),
            ([[1], [0, 1], [1, 2]], None),
            ([[0, 1], [-1, 0], [0, 1]], [[0, 1], [-1, 0], [0, 1]]),  # only pairs are propagated
        ],
    ),
    "exclude_value, with an exception": (
        lambda m, *xs: m.all_different(xs, excepted=0),
        [([[0], [1], R(3)], [[0], [1], [0, 2]])],
    ),
    "small_table": (
        lambda m, *xs: m.table(xs, TRIPLES),
        [
            ([R(3), R(3), [1, 2]], [[0, 2], R(3), [1, 2]]),
            ([[1, 2], R(2), R(3)], [[1], R(2), [0]]),
            ([[1, 2], R(2), [1]], None),
        ],
    ),
    "linear": (
        lambda m, x, y, z: m.add(3 * x + 2 * y - z <= 4),
        [([R(9), R(1, 9), R(4)], [R(2), R(1, 4), R(4)]), ([R(2, 9), R(1, 9), R(4)], None)],
    ),
    "linear, an equation": (
        lambda m, x, y, z: m.add(x + y == z),
        [([R(20, 50), R(30, 60), R(56)], [R(20, 26), R(30, 36), R(50, 56)])],
    ),
    "linear, on literals": (
        lambda m, *xs: m.add(m.count(xs, 1) >= 2),
        [([R(3), [0, 2], R(3), [4, 5]], [[1], [0, 2], [1], [4, 5]])],
    ),
    "element": (
        lambda m, i, v, *xs: m.element(xs, i, v),
        [
            ([R(-1, 5), R(4), [0], [5], [2, 9]], [[0, 2], [0, 2], [0], [5], [2, 9]]),
            ([[1], R(4), [0], [1, 3, 5]], [[1], [1, 3], [0], [1, 3]]),
            ([R(2), [7], [0], [5]], None),
        ],
    ),
    "equality": (
        lambda m, b, x, y: m.add(b == (x + 1 == y)),
        [
            ([R(2), R(0, 200, 2), R(0, 200, 2)], [[0], R(0, 200, 2), R(0, 200, 2)]),
            ([[1], R(0, 260, 2), R(251, 510, 2)], [[1], R(250, 260, 2), R(251, 261, 2)]),
        ],
    ),
    "expression": (
        lambda m, x, y: m.add(x * y <= 2_000_000),
        [([R(1000, 4000), R(1000, 4000)], [R(1000, 2001), R(1000, 2001)])],
    ),
    "predicate": (
        lambda m, *xs: m.predicate(lambda x, y, *_: x % 7 == y, xs),
        [([R(22), *[[1]] * 40], [[1, 8, 15], *[[1]] * 40]), ([R(22), *[[9]] * 40], None)],
    ),
    "lex": (
        lambda m, a, b, c, d: m.lex([[a, b], [c, d]], "<"),
        [([R(1, 3), R(1, 4), R(2), R(3)], [[1], [1], [1], [2]])],
    ),
    "automaton": (
        lambda m, *xs: m.regular(xs, EVEN_ONES, "even", ["even"]),
        [([[1], R(3), [0]], [[1], [1], [0]]), ([[1], [0], [0]], None)],
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_pruning(name):
    constrain, cases = TABLES[name]
    for before, after in cases:
        check_pruning(constrain, before, after)


def test_a_compact_table_prunes_as_a_small_one(monkeypatch):
    monkeypatch.setattr(relations, "MAX_SMALL_TABLE_VALUES", 0)
    test_pruning("small_table")


@pytest.mark.parametrize("name", ["linear", "linear, an equation", "linear, on literals"])
def test_a_long_sum_prunes_as_a_short_one(name, monkeypatch):
    monkeypatch.setattr(sums, "MAX_SHORT_SUM_TERMS", 0)
    test_pruning(name)


def test_a_scanned_table_prunes_as_a_compact_one(monkeypatch):
    monkeypatch.setattr(relations, "MAX_MASK_WORDS", 0)
    test_pruning("small_table")
    one_conflict = lambda m, *xs: m.table(xs, [(0, 0, 1)], supports=False)  # noqa: E731
    check_pruning(one_conflict, [[0], [0], R(3)], [[0], [0], [0, 2]])


@pytest.mark.parametrize(
    "before, after",
    [
        ([R(2), R(2), R(2)], None),
        ([R(2), R(2), R(3)], [R(2), R(2), [2]]),
        ([R(2), R(2), R(4)], [R(2), R(2), R(4)]),
    ],
)
def test_cover_values(before, after):
    check_pruning(lambda m, *xs: m.all_different(xs), before, after, "strong")


def test_strong_finds_a_permutation_among_pairs():
    pairs = lambda m, x, y, z: m.add(x != y, y != z, x != z)  # noqa: E731
    check_pruning(pairs, [R(2), R(2), R(3)], [R(2), R(2), [2]], "strong")


@pytest.mark.parametrize(
    "propagation, size, is_propagated",
    [("fc", 1, True), ("fc", 2, False), ("partial", 3, True), ("partial", 4, False)],
)
def test_weaker_levels_propagate_only_small_domains(propagation, size, is_propagated):
    after = [R(size), R(size if is_propagated else 9)]
    check_pruning(lambda m, x, y: m.add(y <= x), [R(size), R(9)], after, propagation)
