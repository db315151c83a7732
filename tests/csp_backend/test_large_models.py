"""Large, wide and slow models, measured by counters and fake clocks."""

import io
import itertools
import math
import random

import numpy as np
import pytest

from csp_backend import Model, ModelError, count, read, solutions, solve
from csp_backend.constraints import predicate
from tests.csp_backend.test_writing import write_to_string
from tests.csp_backend.xcsp_cases import enumerate_solutions, parse_text


def test_a_loose_cumulative_takes_one_decision_for_each_task():
    rng, model = np.random.default_rng(0), Model()
    lengths = rng.integers(1, 20, 1000)
    starts = model.array("start", 1000, range(lengths.sum()))
    model.cumulative(starts, lengths, rng.integers(1, 6, 1000), 10)
    result = solve(model)
    assert result.status == "sat"
    assert result.nodes <= 1100


def test_tasks_in_epoch_seconds():
    model, now, day = Model(), 1_800_000_000, 86_400
    starts, lengths = model.array("start", 5, range(now, 2 * now)), [day, 2 * day, 7, 3600, day]
    model.no_overlap(starts, lengths)
    model.add(starts[0] % 3600 == 900, starts[1] >= starts[0] + 30 * day)
    model.minimize(model.maximum(starts + lengths))
    result = solve(model, work_limit=10**8)
    assert (result.status, result.objective) == ("optimal", now + 900 + 32 * day)


@pytest.mark.parametrize("spread", [None, 10, 0])
def test_a_knapsack_of_60_items_is_proved(spread):
    rng, model = np.random.default_rng(1), Model()
    weights = rng.integers(10, 100, 60)
    profits = (
        rng.integers(10, 100, 60)
        if spread is None
        else weights + 10 + rng.integers(-spread, spread + 1, 60)
    )
    capacity, best = weights.sum() // 2, {0: 0}
    for weight, profit in zip(weights.tolist(), profits.tolist(), strict=True):
        for load, gain in list(best.items()):
            if load + weight <= capacity:
                best[load + weight] = max(best.get(load + weight, 0), gain + profit)
    taken = model.array("taken", 60, range(2))
    model.add(taken @ weights <= capacity)
    model.maximize(taken @ profits)
    result = solve(model, work_limit=5 * 10**8)
    assert (result.status, result.objective) == ("optimal", max(best.values()))


def test_small_knapsacks_against_brute_force():
    rng = np.random.default_rng(0)
    rows = np.array(list(itertools.product(range(-1, 2), repeat=6)))
    for seed in range(40):
        model = Model()
        x, (weights, profits) = model.array("x", 6, range(-1, 2)), rng.integers(-2, 9, (2, 6))
        capacity, sign = int(rng.integers(-5, 12)), 1 if seed % 2 else -1
        model.add(sign * (x @ weights) <= capacity)
        objective = x @ profits
        if seed % 4 > 1:
            model.add(objective == (objective := model.variable("goal", range(-99, 99))))
        (model.maximize if sign > 0 else model.minimize)(objective)
        feasible = rows[sign * (rows @ weights) <= capacity]
        assert solve(model).objective == sign * (sign * feasible @ profits).max()


class CallCounter:
    def __init__(self):
        self.n_calls = 0

    def __call__(self, function):
        def count_call(*values):
            self.n_calls += 1
            return function(*values)

        return count_call


def test_a_rarely_called_predicate_is_not_tabulated():
    model, counter = Model(), CallCounter()
    x = model.array("x", 200, range(100))
    for i in range(199):
        model.predicate(counter(lambda a, b, i=i: math.gcd(a + i, b) == 1), x[i : i + 2])
    assert solve(model).status == "sat"
    assert counter.n_calls < 200 * 300  # the tables would take 200 * 10,000


@pytest.mark.parametrize("arity, n_values", [(2, 20), (2, 70), (3, 7)])
def test_a_frequently_called_predicate_is_tabulated(arity, n_values):
    model, plain, counter = Model(), Model(), CallCounter()
    rows = [
        row for row in itertools.product(range(n_values), repeat=arity) if hash(row) % n_values < 3
    ]
    allowed = set(rows)
    x, y = (each.array("x", 5, range(n_values)) for each in (model, plain))
    for first in range(6 - arity):
        model.predicate(counter(lambda *row: row in allowed), x[first : first + arity])
        plain.table(y[first : first + arity], rows)
    csp = model.build()
    actual = sorted(tuple(each.values()) for each in solutions(csp, "dom"))
    assert actual == sorted(tuple(each.values()) for each in solutions(plain))
    assert counter.n_calls < 2 * (6 - arity) * n_values**arity
    assert solve(csp, "dom").work == solve(model, "dom").work  # searches share no state


@pytest.mark.parametrize("n_values", [10, 100, 10**5])
@pytest.mark.parametrize("strategy", ["chain", "kappa", lambda state: state.sizes.argmax()])
def test_the_time_limit_covers_a_slow_predicate(n_values, strategy, monkeypatch):
    model, counter = Model(), CallCounter()
    monkeypatch.setattr(predicate, "perf_counter", lambda: counter.n_calls)
    model.predicate(counter(lambda a, b: False), model.array("x", 2, range(n_values)))
    result = solve(model, strategy, time_limit=50, clock=lambda: counter.n_calls)
    assert result.status == "unknown"
    assert counter.n_calls <= 52


def test_the_time_limit_covers_lowering_and_reading():
    model = Model()
    x = model.array("x", 3000, range(9))
    model.add(x[i] * (i + 1) != x[i + 1] + i for i in range(2999))
    csp, ticks = model.build(), itertools.count()
    assert solve(csp, time_limit=5, clock=lambda: next(ticks)).status == "unknown"
    assert not csp.derived
    with pytest.raises(TimeoutError):
        read(io.BytesIO(write_to_string(model).encode()), time_limit=0)


def test_a_long_word_of_a_large_automaton():
    model, n_states = Model(), 400
    word = model.array("x", 1500, range(10))
    arcs = [(s, digit, (10 * s + digit) % 397) for s in range(n_states) for digit in range(10)]
    model.regular(word, arcs, 0, [123])
    model.add(word[0] == 7)
    assert solve(model, work_limit=2 * 10**9).status == "sat"


def test_an_automaton_with_too_many_sets_of_states():
    # The 30th letter from the end is 1.
    arcs = [(0, 0, 0), (0, 1, 0), (0, 1, 1)]
    arcs += [(state, letter, state + 1) for state in range(1, 30) for letter in (0, 1)]
    model = Model()
    word = model.array("x", 60, range(2))
    model.regular(word, arcs, 0, [30])
    model.add(word.sum() == 1)
    assert [model.value(word, each).index(1) for each in solutions(model)] == [30]


def test_a_bounded_lookahead_loses_no_solution(monkeypatch):
    rng, model = random.Random(0), Model()
    word = model.array("x", 6, range(3))
    model.regular(
        word,
        [(s, v, rng.randrange(9000)) for s in range(9000) for v in range(3) for _ in "abc"],
        0,
        range(0, 9000, 900),
    )
    monkeypatch.setattr("csp_backend.constraints.automaton.MAX_EXAMINED_TRANSITIONS", 0)
    (automaton,) = model.build().constraints
    moves = automaton.index_transitions()

    def count_words(states, length):
        if not length:
            return not states.isdisjoint(automaton.finals)
        return sum(
            count_words({to for s in states for v, to in moves[s] if v == letter}, length - 1)
            for letter in range(3)
        )

    assert count(model, "dom+random") == count_words({0}, 6)


def test_the_limit_on_automata_is_checked_when_the_model_is_built(monkeypatch):
    monkeypatch.setattr("csp_backend.constraints.automaton.MAX_STATE_SLOTS", 50)
    model = Model()
    with pytest.raises(ModelError, match="states times its variables"):
        model.regular(model.array("x", 10, range(2)), [(s, 0, s + 1) for s in range(9)], 0, [9])


LARGE = 2**59


@pytest.mark.parametrize(
    "constrain",
    [
        lambda m, x, y, z: m.add(x + y >= z + LARGE - 1),
        lambda m, x, y, z: m.add(x - y + 1 <= z - x),
        lambda m, x, y, z: m.add(x + y == z + (LARGE - 2), -x < -y),
        lambda m, x, y, z: m.add(x - z != y - LARGE),
        lambda m, x, y, z: m.add(x % 3 == 1, y.isin(range(LARGE - 2, LARGE)), m.maximum(x, y) == z),
        lambda m, x, y, z: m.all_different(x, y + 1, z - 1),
        lambda m, x, y, z: m.no_overlap([x, y, z], [1, 1, 1]),
        lambda m, x, y, z: m.cumulative([x, y, z], [2, 2, 1], [1, 1, 1], 2),
        lambda m, x, y, z: m.table([x, y], [(LARGE - 1, ...), (LARGE - 2, LARGE - 3)]),
        lambda m, x, y, z: m.element([x, y + 1], z - (LARGE - 3), LARGE - 1),
        lambda m, x, y, z: m.lex([[x, y], [y, z]], "<"),
    ],
)
def test_values_near_the_limit_are_solved_written_and_read_back(constrain):
    model = Model()
    constrain(model, *model.array("x", 3, range(LARGE - 3, LARGE)))
    csp = model.build()
    expected = enumerate_solutions(csp)
    assert expected
    for each in csp, parse_text(write_to_string(csp)):
        assert sorted(tuple(row.values()) for row in solutions(each)) == expected


@pytest.mark.parametrize(
    "close_cycle",
    [
        lambda m, x, y, z: m.add(z <= x),
        lambda m, x, y, z: m.add(z + m.variable("gap", range(1000)) == x),
        lambda m, x, y, z: m.add(x == m.maximum(z, 5)),
        lambda m, x, y, z: m.element([z, y], m.variable("index", [0, 5]), x),
        lambda m, x, y, z: m.add((z <= x) | (y == 0)),
        lambda m, x, y, z: m.no_overlap([x, z], [10, 1]) or m.add(z <= x + 5),
    ],
)
def test_a_cycle_of_precedences_on_wide_variables_is_refuted_with_little_work(close_cycle):
    model = Model()
    x, y, z = model.array("x", 3, range(10**15))
    model.add(x < y, y < z)
    close_cycle(model, x, y, z)
    assert solve(model, work_limit=10**7).status == "unsat"


def test_cycle_detection_refutes_no_feasible_network():
    rng = np.random.default_rng(0)
    for _ in range(5):
        # A long chain, posted in reverse, propagates until cycle detection starts.
        model, n = Model(), 300
        x, times = model.array("x", n, range(10**9)), np.sort(rng.integers(10**6, size=n))
        model.add(x[i] + (times[i + 1] - times[i]) <= x[i + 1] for i in reversed(range(n - 1)))
        model.add(x[a] + (times[b] - times[a]) == x[b] for a, b in rng.integers(n, size=(20, 2)))
        model.minimize(x[-1])
        assert solve(model).objective == times[-1] - times[0]


@pytest.mark.parametrize(
    "constrain, n_solutions",
    [
        (lambda m, x: m.cumulative([], [], [], 0), 9),
        (lambda m, x: m.no_overlap([], []), 9),
        (lambda m, x: m.no_overlap(x[:1], [2]), 9),
        (lambda m, x: m.circuit([]), 0),
        (lambda m, x: m.circuit(x[:1]), 0),
        (lambda m, x: m.cardinality([], {1: 0}), 9),
        (lambda m, x: m.cardinality([], {1: 1}), 0),
        (lambda m, x: m.cardinality(x, {}), 9),
        (lambda m, x: m.cardinality(x, {1: range(0)}), 0),
        (lambda m, x: m.cardinality(x, {1: range(0, 3, 2)}), 5),
        (lambda m, x: m.bin_packing([], [], [0, x[0]]), 3),
        (lambda m, x: m.bin_packing(x, [1, 1], []), 0),
        (lambda m, x: m.element([], x[0], 1), 0),
        (lambda m, x: m.channel([], []), 9),
        (lambda m, x: m.ordered([]), 9),
        (lambda m, x: m.all_equal(), 9),
    ],
)
def test_global_constraints_with_empty_arguments(constrain, n_solutions):
    model = Model()
    constrain(model, model.array("x", 2, range(3)))
    assert count(model) == count(parse_text(write_to_string(model))) == n_solutions


def test_a_wide_variable_under_every_kind_of_constraint():
    model, large = Model(), 10**12
    a, b, c, d, e, f = x = model.array("x", 6, range(2 * large))
    model.table([a, b], [(large, 3), (5, ...), (7, large + 1)])
    model.table([a, c], [(5, ...)], supports=False)
    model.add(
        c >= large, c < large + 500, c % 200 == 1, d != 0, d.isin([0, 9, large]), abs(d - a) > 2
    )
    model.predicate(lambda p, q: q == p + 1, [c, e])
    model.add(e <= large + 300, e > c)
    model.element([4, large, 6], f, a)
    model.all_different(x)
    assert sorted(tuple(each.values()) for each in solutions(model, work_limit=10**9)) == [
        (large, 3, large + step, 9, large + step + 1, 1) for step in (1, 201)
    ]
