"""Optional tasks, set-up times, and resources with thousands of tasks."""

import itertools
import random
import tracemalloc

import numpy as np
import pytest

from benchmarks.csp_backend.everyday_models import build_flexible_job_shop
from csp_backend import Model, ModelError, count, solutions, solve
from csp_backend.backends.native.lowering import definitions, sums, timetables, upper_bounds
from csp_backend.modelling.checking import find_violation
from csp_backend.modelling.formatting import format_constraint
from tests.csp_backend.test_brute_force import draw_strategy


def is_sequence(starts, lengths, present, setup_times):
    def precedes(i, j):
        return starts[i] + lengths[i] + (setup_times[i][j] if setup_times else 0) <= starts[j]

    tasks = [i for i, flag in enumerate(present) if flag and (setup_times or lengths[i])]
    return all(precedes(i, j) or precedes(j, i) for i, j in itertools.combinations(tasks, 2))


def check_solutions(model, starts, flags, is_feasible, horizon, rng):
    n_tasks = len(starts)
    expected = [
        (*times, *present)
        for times in itertools.product(range(horizon), repeat=n_tasks)
        for present in itertools.product(range(2), repeat=n_tasks)
        if is_feasible(times, present)
    ]
    actual = sorted(tuple(row.values()) for row in solutions(model, draw_strategy(rng)))
    assert actual == expected
    weights = rng.choices(range(1, 4), k=n_tasks) + rng.choices(range(-9, 0), k=n_tasks)
    model.minimize(np.concatenate([starts, flags]) @ weights)
    assert solve(model, "chain").objective == (np.array(expected) @ weights).min()


@pytest.mark.parametrize("seed", range(20))
def test_optional_tasks_with_setup_times_match_brute_force(seed):
    rng, model = random.Random(seed), Model()
    lengths = rng.choices([0, 1, 1, 1, 1, 2, 2], k=4)
    setup_times = [rng.choices([0, 0, 1, 3], k=4) for _ in lengths] if seed % 4 else None
    starts, flags = model.array("start", 4, range(5)), model.array("present", 4, range(2))
    model.no_overlap(starts, lengths, present=flags, setup_times=setup_times)

    def is_feasible(times, present):
        return is_sequence(times, lengths, present, setup_times)

    check_solutions(model, starts, flags, is_feasible, 5, rng)


@pytest.mark.parametrize("max_eager_tasks", [0, 100])
@pytest.mark.parametrize("seed", range(8))
def test_optional_cumulative_matches_brute_force(seed, max_eager_tasks, monkeypatch):
    monkeypatch.setattr(timetables, "MAX_EAGER_TASKS", max_eager_tasks)
    rng, model = random.Random(seed), Model()
    lengths, heights = rng.choices(range(4), k=4), rng.choices(range(1, 5), k=4)
    starts, flags = model.array("start", 4, range(4)), model.array("present", 4, range(2))
    model.cumulative(starts, lengths, heights, 3, present=flags)

    def is_feasible(times, present):
        tasks = list(zip(times, lengths, heights, present, strict=True))
        return all(sum(h * p for s, n, h, p in tasks if s <= t < s + n) <= 3 for t in times)

    check_solutions(model, starts, flags, is_feasible, 4, rng)


@pytest.mark.parametrize("seed", range(6))
def test_sequencing_with_setup_times_finds_the_best_permutation(seed):
    """The domains are wide, and the matrix violates the triangle inequality."""
    rng, model = np.random.default_rng(seed), Model()
    lengths, setup_times = rng.integers(1, 30, 6), rng.integers(0, 9, (6, 6)) ** 2
    starts = model.array("start", 6, range(1000))
    model.no_overlap(starts, lengths, setup_times=setup_times)
    model.minimize(model.maximum(starts + lengths))

    def compute_makespan(order):
        ends = {}
        for task in order:
            gaps = [end + setup_times[earlier, task] for earlier, end in ends.items()]
            ends[task] = max(gaps, default=0) + lengths[task]
        return max(ends.values())

    result = solve(model, "chain")
    assert result.status == "optimal"
    assert result.objective == min(map(compute_makespan, itertools.permutations(range(6))))


def test_an_absent_box_may_overlap():
    model = Model()
    corners, flag = model.array("corner", (2, 2), range(2)), model.variable("flag", range(2))
    model.no_overlap(corners, [(1, 1), (1, 1)], present=[True, flag])
    assert count(model) == 16 + 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"present": [1]}, "origins and present differ in length: 2 and 1"),
        ({"setup_times": [[0, 1]]}, r"each of the 2 tasks, but its shape is \(1, 2\)"),
        ({"setup_times": [[0, 1], [1]]}, "each of the 2 tasks"),
        ({"setup_times": [[0, -1], [1, 0]]}, r"setup_times\[0, 1\] must be a constant of at least"),
    ],
)
def test_invalid_task_options_are_refused(options, message):
    model = Model()
    with pytest.raises(ModelError, match=message):
        model.no_overlap(model.array("start", 2, range(5)), [1, 1], **options)
    assert not model.build().constraints


def test_a_violated_machine_is_shown_as_it_was_written():
    model = Model()
    starts, flag = model.array("s", 2, range(5)), model.variable("flag", range(2))
    model.no_overlap(starts, [1, 1], present=[flag, 1], setup_times=[[0, 2], [0, 0]])
    csp = model.build()
    assert format_constraint(csp, find_violation(csp, np.array([0, 2, 1]))) == (
        "no_overlap([s[0], s[1]], lengths=[1, 1], present=[flag, 1], setup_times=[[0, 2], [0, 0]])"
    )


def test_a_small_flexible_job_shop_is_proved_optimal():
    result = solve(build_flexible_job_shop(6, 3, 4), "chain", work_limit=10**9)
    assert result.status == "optimal"


def build_resource(kind, n_tasks):
    rng, model = np.random.default_rng(0), Model()
    lengths = rng.integers(1, 20, n_tasks)
    starts = model.array("start", n_tasks, range(lengths.sum()))
    if kind == "cumulative":
        model.cumulative(starts, lengths, rng.integers(1, 6, n_tasks), 10)
    else:
        model.no_overlap(starts + (kind == "shifted starts"), lengths)
    return model, starts + lengths


@pytest.mark.parametrize("kind", ["no_overlap", "cumulative", "shifted starts"])
def test_work_and_memory_grow_about_linearly_with_the_tasks(kind):
    solve(build_resource(kind, 1001)[0], "chain")  # compiles outside the measurement
    measurements = []
    for n_tasks in 1100, 4400:
        csp = build_resource(kind, n_tasks)[0].build()
        tracemalloc.start()
        result = solve(csp, "chain")
        measurements.append((result.work, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
        assert result.status == "sat"
    assert (np.divide(measurements[1], measurements[0]) < 5.5).all()


def test_a_large_cumulative_is_packed_in_decreasing_order():
    model, ends = build_resource("cumulative", 1500)
    model.minimize(model.maximum(ends))
    assert solve(model, "chain", work_limit=10**8).status == "optimal"


def test_an_overloaded_large_resource_is_refuted_without_search():
    model, ends = build_resource("no_overlap", 1100)
    model.add(ends <= 9000)
    result = solve(model, "chain")
    assert (result.status, result.nodes) == ("unsat", 0)


def test_a_makespan_variable_bounds_its_terms_through_one_maximum(monkeypatch):
    for module in sums, definitions, upper_bounds:
        monkeypatch.setattr(module, "MAX_FLAT_TERMS", 2)
    model = Model()
    x, bound = model.array("x", 4, range(3)), model.variable("bound", range(4))
    model.add(x[:3] + 1 <= bound, bound >= 2 * x[3], x[0] + 1 <= x[1])
    csp = model.build()
    assert len(upper_bounds.merge_upper_bounds(csp.constraints, 5)) == 2
    rows = itertools.product(*csp.domains)
    assert count(csp) == sum(max(max(r[:3]) + 1, 2 * r[3]) <= r[4] and r[0] < r[1] for r in rows)


@pytest.mark.parametrize("is_covering", [False, True])
def test_a_large_knapsack_starts_near_its_linear_relaxation(is_covering):
    rng, model = np.random.default_rng(0), Model()
    weights, profits = rng.integers(10, 1000, (2, 6000))
    taken, capacity = model.array("taken", 6000, range(2)), weights.sum() // 2
    order = np.argsort(weights / profits)
    bound = np.interp(capacity, weights[order].cumsum(), profits[order].cumsum())
    if is_covering:  # the same problem, on the items that are left out
        model.add(taken @ weights >= weights.sum() - capacity)
        model.minimize(taken @ profits)
    else:
        model.add(taken @ weights <= capacity)
        model.maximize(taken @ profits)
    objective = solve(model, "chain", work_limit=6000 * 5000).objective
    assert bound - 1000 <= (profits.sum() - objective if is_covering else objective) <= bound
