import inspect
import io
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import csp_backend
from csp_backend import Model, ModelError, write
from csp_backend.modelling import limits
from tests.csp_backend.xcsp_cases import (
    SHAPES,
    VALUES,
    are_disjoint,
    are_distinct,
    compute_loads,
    enumerate_oracle_solutions,
    enumerate_solutions,
    get_item,
    parse_text,
)


def enumerate_model_solutions(constrain, oracle):
    model = Model()
    variables = [
        model.array(name, SHAPES[name], VALUES) if name in SHAPES else model.variable(name, VALUES)
        for name in inspect.signature(oracle).parameters
    ]
    condition = constrain(model, *variables)
    if condition is not None:
        model.add(condition)
    write(model, text := io.StringIO())
    solutions = enumerate_solutions(model.build())
    assert enumerate_solutions(parse_text(text.getvalue())) == solutions
    return solutions


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b, c: a + 2 * b - c - 1 - a == 3 - b,
        lambda a, b, c: abs(a - b) * c >= -a,
        lambda a, b, c: (a - 3) // (2 * b + 1) == c,
        lambda a, b, c: (a - 3) % (2 * b + 1) == c,
        lambda a, b, c: 5 // (abs(a) + 1) + abs(b) % 2 > 7 % (c + 3),
        lambda a, b, c: a**2 + 2 ** abs(b) != c + 3,
        lambda a, b, c: ((a < b) & (b <= c)) | ((a > 0) ^ (c > 0) ^ (b > 1)),
        lambda a, b, c: sum([a > 0, b > 0, c]) == np.int64(2),
        lambda a, b, c: np.int64(2) * a < b + c,
    ],
)
def test_operators_have_python_semantics(formula):
    assert enumerate_model_solutions(
        lambda model, *variables: formula(*variables), formula
    ) == enumerate_oracle_solutions(formula)


# fmt: off
METHODS = [
    (lambda m, a, b: (~(a > 0)).implies(b.isin([0, 2])), lambda a, b: a > 0 or b in (0, 2)),
    (lambda m, a, b: a.isin(range(2)) & b.isin({a, 2}), lambda a, b: a in (0, 1) and b in (a, 2)),
    (lambda m, x: x[:-1] < x[1:], lambda x: x[0] < x[1] < x[2]),
    (lambda m, x, a: [a >= x, x != np.arange(3), np.arange(3) >= a],
     lambda x, a: all(i != v <= a <= 0 for i, v in enumerate(x))),
    (lambda m, x: x.sum() == x @ [2, 0, 1], lambda x: x[1] == x[0]),
    (lambda _, m: m.sum(axis=0) == [1, 2], lambda m: np.sum(m, axis=0).tolist() == [1, 2]),
    (lambda m, x: m.sum(x, [1, 2, 3]) == m.sum([]), lambda x: x[0] + 2 * x[1] + 3 * x[2] == 0),
    (lambda m, x, a: m.count(x, [0, a]) == 2, lambda x, a: sum(v in (0, a) for v in x) == 2),
    (lambda m, x: m.n_values(x, excepted=0) == 2, lambda x: len(set(x) - {0}) == 2),
    (lambda m, x: m.maximum(x) - m.minimum(x, 0) == 2, lambda x: max(x) - min(*x, 0) == 2),
    (lambda m, x: m.any(x == 0) & m.all(v < 2 for v in x), lambda x: 0 in x and 2 not in x),
    (lambda m, a, b: m.if_else(a > 0, b, 1) == a + 1, lambda a, b: (b if a > 0 else 1) == a + 1),
    (lambda m, x: m.all_different(x + np.arange(3), excepted=[1]),
     lambda x: are_distinct([v + i for i, v in enumerate(x) if v + i != 1])),
    (lambda m, x: m.all_equal(*x), lambda x: len(set(x)) == 1),
    (lambda m, x: m.ordered(x, ">"), lambda x: x[0] > x[1] > x[2]),
    (lambda model, m: model.lex(m.T, "<"), lambda m: (m[0][0], m[1][0]) < (m[0][1], m[1][1])),
    (lambda m, x, a: m.cardinality(x, {0: range(1, 3), 1: a}),
     lambda x, a: x.count(0) in (1, 2) and x.count(1) == a),
    (lambda m, a, b: m.element([2, b, 0], a, b), lambda a, b: get_item([2, b, 0], a) == b),
    (lambda model, m: model.channel(*m), lambda m: m[0] == m[1] and set(m[0]) == {0, 1}),
    (lambda m, x: m.no_overlap(x, [1, 2, 1]), lambda x: are_disjoint(x, [1, 2, 1])),
    (lambda model, m: model.no_overlap(m, [(2, 2), (1, 3)]),
     lambda m: are_disjoint([m[0][0], m[1][0]], [2, 1])
     or are_disjoint([m[0][1], m[1][1]], [2, 3])),
    (lambda m, x, a: m.cumulative(x, [2, 2, 1], [1, 1, 2], a),
     lambda x, a: max(compute_loads(x, [2, 2, 1], [1, 1, 2])) <= a),
    (lambda m, x: m.regular(x, [("up", 0, "up"), ("up", 1, "on"), ("on", 0, "up")], "up", "on"),
     lambda x: x in ([0, 0, 1], [1, 0, 1])),
    (lambda m, a, b: m.table([a, b], [(0, ...), (1, 2)]), lambda a, b: a == 0 or (a, b) == (1, 2)),
    (lambda m, a, b: m.table([a, b], np.array([[0, 1], [2, 2]]).T, supports=False),
     lambda a, b: (a, b) not in [(0, 2), (1, 2)]),
    (lambda m, a, b: m.predicate(lambda p, q, r: p + q > r, [b, b, a]), lambda a, b: 2 * b > a),
    (lambda m, x: m.predicate(lambda *values: sum(values) == 1), lambda x: sum(x) == 1),
]
# fmt: on


@pytest.mark.parametrize(("constrain", "oracle"), METHODS)
def test_method_matches_its_oracle(constrain, oracle):
    assert enumerate_model_solutions(constrain, oracle) == enumerate_oracle_solutions(oracle)


@pytest.mark.parametrize("convert", [float, np.float32, Fraction, Decimal])
def test_whole_numbers_of_any_type_are_integers(convert):
    def format_model(number):
        model = Model()
        x = model.array("x", number(3), map(number, range(4)))
        weights = np.array([number(4), number(1), number(0)])
        model.add((x * weights).sum() <= number(9), x[0].isin(weights))
        model.cumulative(x, weights, weights, number(5))
        model.cardinality(x, {number(1): number(1)})
        model.regular(x, [(0, number(1), 0)], 0, 0)
        model.table(x, weights[None])
        model.table(x, [list(weights)], supports=False)
        model.minimize(x @ weights)
        write(model, text := io.StringIO())
        return text.getvalue()

    assert format_model(convert) == format_model(int)


@pytest.mark.parametrize("dtype", [np.int8, float])
@pytest.mark.parametrize("n_cells", [300_000_000, 4_000_000])
def test_table_over_the_limit_is_refused_before_any_copy(dtype, n_cells, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 4_000_001)
    model = Model()
    x = model.array("x", 2, range(2))
    model.table(x, [(0, 1)])  # so 4,000,000 more cells exceed only the total
    tuples = np.broadcast_to(dtype(0), (n_cells // 2, 2))
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="cells in tables"):
            model.table(x, tuples)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


def test_equal_tables_share_one_private_copy():
    model = Model()
    x, tuples = model.array("x", 3, range(2)), np.array([[0, 1], [1, 1]])
    model.table(x[:2], tuples)
    model.table(x[1:], tuples.tolist())
    tuples[:] = 0
    (table,) = model.build().constraints
    assert table.tuples.tolist() == [[0, 1], [1, 1]]


def test_symbolic_variables_take_any_values():
    model = Model()
    a, b = model.variable("a", ["red", None, 1.0]), model.variable(("b", 1), [1, "red", (2, 3)])
    n = model.variable("n", range(3))
    model.add(a != b, b != 1, a.isin(["red", 1.0]), model.count([a, b], (2, 3)) <= n)
    model.table([b, n], [("red", 1), ((2, 3), 2)])
    model.predicate(lambda value: value != 1.0, a)
    (solution,) = csp_backend.solutions(model.build())
    assert solution == {"a": "red", ("b", 1): (2, 3), "n": 2}
    assert model.value([[a], [n]], solution) == [["red"], [2]]


def test_a_long_sum_is_one_flat_term():
    model = Model()
    x = model.array("x", 5000, range(2))
    difference = x[0]
    for variable in x[1:500]:
        difference = difference - variable
    model.add(sum(x) == 3, difference == 0)
    assert len(model.build().constraints[0].term[1]) > 5000


def test_a_built_model_does_not_change_and_a_refused_constraint_adds_nothing():
    model = Model()
    x = model.variable("x", range(1000))
    before = model.build()
    with pytest.raises(ModelError, match="over x can exceed the limit"):
        model.add(x > 1, x**9 > 1)
    with pytest.raises(TypeError, match="Scale"):
        model.cardinality([x], {0: range(0, 4, 2), 1: 0.5})
    model.add(x > 2)
    assert (before.n_constraints, model.build().n_constraints) == (0, 1)


def double_repeatedly(expression, count):
    for _ in range(count):
        expression = abs(expression + expression)
    return expression


def negate_repeatedly(expression, count):
    for _ in range(count):
        expression = -expression
    return expression


@pytest.mark.parametrize(
    ("invalid_call", "error", "cause"),
    [
        (lambda m, x, c: 0 < x < 2, TypeError, r"\(a < b\) & \(b < c\)"),
        (lambda m, x, c: x / 2, TypeError, "//"),
        (lambda m, x, c: x + 0.5, TypeError, "integer, not 0.5"),
        (lambda m, x, c: x * np.array([4.0, 1.5]), TypeError, "not 1.5. Scale"),
        (lambda m, x, c: m.no_overlap([x], [np.float32(0.5)]), TypeError, "Scale"),
        (lambda m, x, c: m.table([x], np.array([[1.0], [1.5]])), TypeError, "not 1.5. Scale"),
        (lambda m, x, c: m.table([x], np.array([[np.nan]])), TypeError, "not nan$"),
        (lambda m, x, c: m.table([x], np.array([[np.inf]])), TypeError, "not inf$"),
        (lambda m, x, c: m.table([x], np.array([[1e30]])), ModelError, "magnitude"),
        (lambda m, x, c: m.variable("y", [0.5, 1.0]) + 1, TypeError, "Scale"),
        (lambda m, x, c: m.array("y", 2.5, [0]), ModelError, "shape"),
        (lambda m, x, c: m.value(x, None), TypeError, "search found none"),
        (lambda m, x, c: m.value(x, 3), TypeError, "a result's `solution`"),
        (lambda m, x, c: m.value(x, {"c": "red"}), KeyError, "no variable x"),
        (lambda m, x, c: m.value(None, {}), TypeError, "expected variables"),
        (lambda m, x, c: (x > 0).implies(m.all_different(x)), TypeError, "add themselves"),
        (lambda m, x, c: m.all_equal(x) | (x > 0), TypeError, "add themselves"),
        (lambda m, x, c: m.minimize(m.circuit([x])), TypeError, "add themselves"),
        (lambda m, x, c: m.minimize([x, x]), TypeError, "one expression, not a sequence of 2"),
        (lambda m, x, c: m.cardinality([x], [1]), TypeError, "occurrences must be a mapping"),
        (lambda m, x, c: m.no_overlap([x], 2), TypeError, "lengths must be a list"),
        (lambda m, x, c: m.table([x], None), TypeError, "tuples must be a list"),
        (lambda m, x, c: m.add(m.variable("\x1b[2J", range(999)) ** 9), ModelError, r"\\x1b"),
        (lambda m, x, c: m.variable("\x1b[2J", ["ab"]) + 1, TypeError, r"\\x1b"),
        (lambda m, x, c: [1, 2][x], TypeError, "Model.element"),
        (lambda m, x, c: c + 1, TypeError, "c is symbolic"),
        (lambda m, x, c: c == x, TypeError, "symbolic"),
        (lambda m, x, c: c == "gren", ModelError, "'gren'"),
        (lambda m, x, c: m.add(m.all_different([x, 1])), TypeError, "add themselves"),
        (lambda m, x, c: m.add(Model().variable("y", [0]) == 0), ModelError, "another model"),
        (lambda m, x, c: m.variable("x", [0]), ModelError, "declared twice"),
        (lambda m, x, c: m.variable("y", 5), TypeError, "range"),
        (lambda m, x, c: m.table([x, c], [(1,)]), ModelError, "length 2"),
        (lambda m, x, c: m.table([x + 1], [(1,)]), TypeError, "expected a variable"),
        (lambda m, x, c: m.sum([x], [1, 2]), ModelError, "differ in length"),
        (lambda m, x, c: m.ordered([x], "up"), ModelError, "<="),
        (lambda m, x, c: m.variable("y", range(10**30)), ModelError, "magnitude"),
        (lambda m, x, c: m.variable("y", [2**70]), ModelError, "magnitude"),
        (lambda m, x, c: m.array("y", (10**6, 10**6), [0]), ModelError, "number of variables"),
        (lambda m, x, c: m.variable("y", range(0, 10**9, 2)), ModelError, "size of a domain"),
        (
            lambda m, x, c: negate_repeatedly(x, limits.MAX_EXPRESSION_DEPTH + 1),
            ModelError,
            "depth",
        ),
        (lambda m, x, c: double_repeatedly(x, 40), ModelError, "operators and operands"),
    ],
)
def test_invalid_call_names_its_cause(invalid_call, error, cause):
    model = Model()
    with pytest.raises(error, match=cause):
        invalid_call(model, model.variable("x", range(3)), model.variable("c", ["red", "green"]))
