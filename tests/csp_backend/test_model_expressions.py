"""Arrays indexed by variables, values of expressions, implications of arrays, and named groups."""

import itertools
import pickle

import numpy as np
import pytest

from benchmarks.csp_backend.everyday_models import build_roster
from csp_backend import Model, ModelError, count, solutions, solve
from tests.csp_backend.test_writing import write_to_string
from tests.csp_backend.xcsp_cases import enumerate_solutions, parse_text

COSTS = np.array([[4, 9, 7], [8, 1, 12]])


def list_rows(model):
    return sorted(tuple(solution.values()) for solution in solutions(model))


@pytest.mark.parametrize("is_negated", [False, True])
def test_an_index_out_of_range_falsifies_the_comparison(is_negated):
    model = Model()
    i, j = model.array("index", 2, range(-1, 5))
    is_cheap = model.constants(COSTS)[i, j] <= 7
    model.add(~is_cheap if is_negated else is_cheap)
    cheap_cells = {(0, 0), (0, 2), (1, 1)}
    cells = itertools.product(range(-1, 5), repeat=2)
    assert list_rows(model) == [cell for cell in cells if (cell in cheap_cells) != is_negated]
    assert enumerate_solutions(parse_text(write_to_string(model))) == enumerate_solutions(
        model.build()
    )


def test_a_matrix_of_variables_is_indexed_by_variables():
    model = Model()
    cells, (i, j) = model.array("cell", (2, 2), range(3)), model.array("index", 2, range(2))
    model.add(cells[i, j] > cells[j][i] + cells[0, cells[1, 1] % 2])
    assert list_rows(model) == [
        (*c, a, b)
        for *c, a, b in itertools.product(*[range(3)] * 4, range(2), range(2))
        if c[2 * a + b] > c[2 * b + a] + c[c[3] % 2]
    ]


@pytest.mark.parametrize(
    "make_key",
    [
        lambda x: x[0],
        lambda x: (x[0], x[1], x[2]),
        lambda x: (-1, x[1]),
        lambda x: (..., x[2]),
        lambda x: (slice(1, None), x[0] + 1, slice(None, None, 2)),
        lambda x: (x[:-1], x[1:], 0),
        lambda x: (np.arange(3), slice(None), x),
        lambda x: (x[:, None], x),
        lambda x: [x[0], 2],
    ],
)
def test_indexing_follows_numpy(make_key):
    model, values = Model(), np.arange(60).reshape(3, 4, 5) ** 2
    x, solution = model.array("x", 3, range(3)), {"x[0]": 1, "x[1]": 2, "x[2]": 0}
    actual = model.value(model.constants(values)[make_key(x)], solution)
    assert actual == values[make_key(np.array([1, 2, 0]))].tolist()


def test_a_tour_is_optimised_through_a_distance_matrix():
    model, distances = Model(), np.random.default_rng(0).integers(1, 1000, (6, 6))
    tour = model.array("tour", 6, range(6))
    model.all_different(tour)
    model.minimize(model.constants(distances)[tour, np.roll(tour, 1)].sum())
    tours = map(np.array, itertools.permutations(range(6)))
    expected = min(distances[each, np.roll(each, 1)].sum() for each in tours)
    assert solve(model, "chain").objective == expected


def test_symbolic_variables_are_indexed_and_decoded():
    model = Model()
    paints, index = model.array("paint", 2, ["red", "blue"]), model.variable("index", range(2))
    model.add(paints[index] == "blue", paints[1 - index] != paints[index])
    assert count(model) == 2
    solution = solve(model).solution
    assert model.value([paints[index], paints[1 - index] == "red"], solution) == ["blue", 1]


def test_invalid_indices_and_constants_are_refused():
    model = Model()
    costs, index = model.constants(COSTS), model.variable("index", range(2))
    for key, message in [
        ((index, index, index), "3 indices are too many"),
        ((index, None), "cannot combine an expression with None"),
        ((index, 3), "out of bounds"),
        (5, "out of bounds"),
    ]:
        with pytest.raises(IndexError, match=message):
            costs[key]
    with pytest.raises(TypeError, match=r"model.constants\(items\)\[index\]"):
        [1, 2][index]
    with pytest.raises(TypeError, match="Scale the numbers"):
        model.constants([1.5])
    with pytest.raises(ModelError, match="differ in length"):
        model.constants([[1, 2], [3]])


def test_value_evaluates_expressions_as_python_does():
    model = Model()
    x, solution = model.array("x", 2, range(-9, 9)), {"x[0]": -7, "x[1]": 2}
    expressions = [x + np.array([1, 2]), x[0] // x[1], x[0] % x[1], x > 0, model.maximum(x), 5]
    assert model.value(expressions, solution) == [[-6, 4], -4, 1, [0, 1], 2, 5]
    with pytest.raises(ValueError, match="undefined in this solution"):
        model.value(x[0] // (x[1] - 2), solution)
    with pytest.raises(KeyError, match=r"no variable x\[1\]"):
        model.value(x.sum(), {"x[0]": 1})


def test_implies_broadcasts():
    model = Model()
    x, flag = model.array("x", (2, 2), range(2)), model.variable("flag", range(2))
    model.add((x[0] == 1).implies(x[1] == 0), flag.implies(x[0]), x[1].implies(~flag))
    assert list_rows(model) == [
        (a, b, c, d, f)
        for a, b, c, d, f in itertools.product(range(2), repeat=5)
        if not (a and c) and not (b and d) and f <= min(a, b) and not ((c or d) and f)
    ]


def test_groups_record_their_constraints():
    model = Model()
    x = model.array("x", 4, range(4))
    model.add(x[0] < x[1])
    with model.constraint_group("order"):
        model.add(x[1] < x[2], x[2] < x[3])
        with pytest.raises(TypeError), model.constraint_group("inner"):
            model.all_different(x)
            model.add(0.5)
        model.add(x[0] == 0)
    model.add(x[0] < x[3])
    with model.constraint_group("order"):
        model.add(x[3] == 3)
    csp = pickle.loads(pickle.dumps(model.build()))
    assert csp.constraint_groups == {"order": (1, 3, 5), "order/inner": (2,)}
    assert csp.constraints[1].scopes.tolist() == [[1, 2], [2, 3]]
    assert count(csp) == 1


def test_groups_survive_an_xcsp3_round_trip():
    model, name = Model(), "congés <\"payés\"> & 'autres'"
    x = model.array("x", 3, range(4))
    model.add(x[0] < x[1])
    with model.constraint_group(name):
        model.add(x[1] < x[2])
        with model.constraint_group("inner"):
            model.no_overlap([x[0], 2], [1, 1])
    csp = parse_text(write_to_string(model))
    assert csp.constraint_groups == {name: (1,), f"{name}/inner": (2,)}
    assert count(csp) == count(model) == 4


def test_a_group_needs_a_name():
    with pytest.raises(TypeError, match="name must be a string, not int"):
        Model().constraint_group(3)
    with pytest.raises(ModelError, match="must not be empty"):
        Model().constraint_group("")


def test_the_benchmark_roster_has_twenty_groups():
    assert len(build_roster(10, 14).build().constraint_groups) == 20
