"""The search loop: orderings against their definitions, limits, custom orderings and restarts."""

import itertools
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import pytest

import csp_backend
from csp_backend import PAPER, Model, Strategy, count, generators, read, solutions, solve
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.table import Table
from csp_backend.modelling.problem import CSP
from csp_backend.modelling.terms import variable
from csp_backend.orderings import ORDERINGS, Ordering, choose, describe
from csp_backend.solving.api import solve_in_turns

DIFFER = ("ne", variable(0), variable(1))


def build_pigeonhole(n_holes):
    scopes = np.array(list(itertools.combinations(range(n_holes + 1), 2)))
    names = tuple(range(n_holes + 1))
    return CSP(names, (range(n_holes),) * len(names), (Intension(scopes, DIFFER),))


def get_allowed_pairs(csp):
    pairs = {}
    for table in csp.constraints:
        listed = set(map(tuple, table.tuples.tolist()))
        for x, y in table.scopes.tolist():
            all_pairs = set(itertools.product(csp.domains[x], csp.domains[y]))
            pairs[x, y] = listed if table.supports else all_pairs - listed
    return pairs


def run_reference_search(csp, ordering):
    """Search by two-way branching with AC-3. Return the first solution and the node count."""
    pairs, nodes = get_allowed_pairs(csp), 0

    def enforce_arc_consistency(domains):
        changed = True
        while changed and all(domains):
            changed = False
            for (x, y), allowed in pairs.items():
                supported = [(a, b) for a, b in allowed if a in domains[x] and b in domains[y]]
                kept = {a for a, _ in supported}, {b for _, b in supported}
                changed |= kept != (domains[x], domains[y])
                domains[x], domains[y] = kept
        return all(domains)

    def compute_score(domains, x):
        active_pairs = [pair for pair in pairs if all(len(domains[each]) > 1 for each in pair)]
        size, degree = len(domains[x]), sum(x in pair for pair in active_pairs)
        if ordering != "kappa":
            return {"dom": size, "deg": -degree, "dom/deg": size / (degree or 1e-9)}[ordering]
        information_loss = 0.0
        for y, z in (pair for pair in active_pairs if x not in pair):
            n_allowed = sum(a in domains[y] and b in domains[z] for a, b in pairs[y, z])
            information_loss -= math.log2(n_allowed / len(domains[y]) / len(domains[z]))
        domain_bits = sum(math.log2(len(domains[y])) for y in range(len(domains)) if y != x)
        return round(information_loss / max(domain_bits, 1), 9)

    def search_subtree(domains):
        nonlocal nodes
        while enforce_arc_consistency(domains):
            free = [x for x, values in enumerate(domains) if len(values) > 1]
            if not free:
                return [min(values) for values in domains]
            x = min(free, key=lambda x: compute_score(domains, x))
            value, nodes = min(domains[x]), nodes + 1
            if actual := search_subtree(
                [{value} if y == x else each for y, each in enumerate(domains)]
            ):
                return actual
            domains[x] = domains[x] - {value}
        return None

    return search_subtree(list(map(set, csp.domains))), nodes


@pytest.mark.parametrize("ordering", ["dom", "deg", "dom/deg", "kappa"])
def test_an_ordering_builds_the_textbook_tree(ordering):
    for seed in range(6):
        csp = generators.model_b(variables=11, values=5, constraints=30, tightness=0.32, seed=seed)
        result = solve(csp, ordering)
        actual = result.solution and list(result.solution.values())
        assert (actual, result.nodes) == run_reference_search(csp, ordering)


def test_a_failure_raises_the_weight_of_its_constraint():
    # a = 0 forces b = c = 0, which must differ. d is linked to b alone, by nothing that can fail.
    follows = Table(np.array([[0, 1], [0, 2]]), np.array([[0, 1], [0, 2]]), supports=False)
    differ = Table(np.array([[1, 2]]), np.array([[0, 0]]), supports=False)
    loose = Table(np.array([[1, 3]]), np.empty((0, 2), np.int64), supports=False)
    csp = CSP(tuple("abcd"), (range(3),) * 4, (follows, differ, loose))
    seen = []

    def select_first_unfixed(state):
        seen.append((state.degrees.tolist(), state.weighted_degrees.tolist()))
        return int(np.argmax(state.sizes > 1))

    solve(csp, select_first_unfixed)
    assert seen[0] == ([2, 3, 2, 1], [2, 3, 2, 1])
    assert seen[1] == ([2, 3, 2, 1], [2, 4, 3, 1])
    assert seen[2][1][1:] == [3, 2, 1]  # a is fixed, and its constraints no longer count


@pytest.mark.parametrize("name", ["wdeg", "dom/wdeg", "dom/blame"])
def test_caching_the_best_variable_per_block_changes_no_choice(name):
    def select_by_definition(state):
        sizes, weights = state.sizes, state.blame if "blame" in name else state.weighted_degrees
        scores = (1 if name == "wdeg" else sizes) / np.maximum(weights, 1e-30)
        return np.argmin(np.where(sizes > 1, scores, np.inf))

    csp = generators.coloring(vertices=600, edges=1380, colors=3, seed=1)
    expected = []

    def compare_selections(state):
        expected.append(select_by_definition(state))
        assert choose(state, ORDERINGS.index(name)) == expected[-1]
        return expected[-1]

    solve(csp, Strategy(compare_selections, restarts=True), work_limit=10**6)
    assert len(expected) > 100


@pytest.mark.parametrize("ordering", ORDERINGS)
def test_an_all_different_is_searched_as_its_pairs(ordering):
    csp = generators.quasigroup(order=7, holes=33, seed=3)
    scopes = [
        pair
        for each in csp.constraints
        for pair in itertools.combinations([term[1] for term in each.terms], 2)
    ]
    pairwise = CSP(csp.names, csp.domains, (Intension(np.array(scopes), DIFFER),))
    assert count(csp, ordering) == count(pairwise, ordering) == count(pairwise)
    if ordering in ("dom", "deg", "kappa", "dom/deg"):
        assert solve(csp, ordering).nodes == solve(pairwise, ordering).nodes


# The excluded orderings ignore domain sizes, and take ten seconds or more.
@pytest.mark.parametrize("ordering", sorted(set(ORDERINGS) - {"deg", "first", "earliest"}))
def test_bqwh_has_182_solutions(data, ordering):
    path = next((data / "csp" / "xcsp2" / "bqwh-15-106").glob("*15-106-0*"))
    assert count(read(path), ordering) == 182


@pytest.mark.parametrize("parts", ["", "+lc", "+phase", "+fc+random", "+strong+lc+phase+max"])
def test_restarts_and_nogoods_lose_and_repeat_no_solution(parts):
    counts = []
    for seed in range(8):
        csp = generators.model_b(variables=22, values=9, constraints=150, tightness=0.27, seed=seed)
        counts.append(count(csp, "dom"))
        assert count(csp, f"dom/blame+restarts{parts}") == counts[-1]
    assert min(counts) == 0 < max(counts)


def test_queens_with_offsets_and_with_domains_of_several_words():
    def build_queens(n, spacing):
        columns = [variable(row) for row in range(n)]
        diagonals = [
            tuple(("add", column, sign * spacing * row) for row, column in enumerate(columns))
            for sign in (0, 1, -1)
        ]
        domain = tuple(range(0, n * spacing, spacing))
        return CSP(tuple(range(n)), (domain,) * n, tuple(map(AllDifferent, diagonals)))

    assert count(build_queens(9, 1)) == count(build_queens(9, 50), "dom+fc") == 352
    assert solve(build_queens(150, 1)).status == "sat"


@pytest.mark.parametrize("strategy", ["dom", "dom/wdeg+fc", "kappa", "dom/blame+strong+random"])
def test_wide_domains_against_numpy(strategy):
    model = Model()
    x, y, z = (model.variable(name, range(-70, 130)) for name in "xyz")
    model.add(x * y + z * z == 3000, abs(x - y) > 20, (x + 3 <= z) | (z + 50 <= y), x != z + 1)
    a, b, c = np.ix_(*[np.arange(-70, 130)] * 3)
    is_satisfied = (a * b + c * c == 3000) & (abs(a - b) > 20) & ((a + 3 <= c) | (c + 50 <= b))
    assert count(model, strategy) == np.sum(is_satisfied & (a != c + 1))


def test_large_domains_are_not_enumerated():
    model = Model()
    x, y = (model.variable(name, range(2, 10**6)) for name in "xy")
    model.add(x * y == 1009 * 99991, x < y)
    assert list(solutions(model)) == [{"x": 1009, "y": 99991}]


def select_smallest(state):
    return np.argmin(np.where(state.sizes > 1, state.sizes, 2**62))


@numba.njit
def select_by_parameter(state):
    best = -1
    for index in range(len(state.sizes)):
        size, sign = state.sizes[index], state.parameters[0]
        if size > 1 and (best < 0 or sign * size < sign * state.sizes[best]):
            best = index
    return best


def test_a_users_ordering_runs_in_python_and_in_numba():
    csp = generators.model_b(variables=15, values=6, constraints=60, tightness=0.3, seed=0)
    expected = solve(csp, "dom")
    for ordering in select_smallest, Ordering("mine", select_by_parameter, (1,)):
        result = solve(csp, ordering)
        assert (result.solution, result.nodes) == (expected.solution, expected.nodes)
    assert count(csp, Ordering("largest", select_by_parameter, (-1,))) == count(csp)


@pytest.mark.parametrize("choice", [None, -1, 99, 0.5, 0])
def test_an_invalid_choice_names_the_ordering(choice):
    def return_choice(state):
        return choice

    with pytest.raises(ValueError, match=f"return_choice returned {choice}"):
        solve(build_pigeonhole(4), return_choice)


def test_an_orderings_exception_reaches_the_caller():
    @numba.njit
    def raise_error(state):
        if state.sizes[0]:
            raise KeyError("mine")
        return 0

    with pytest.raises(KeyError, match="mine"):
        solve(build_pigeonhole(4), raise_error)


def test_describe_gives_the_features_at_the_root():
    csp, seen = generators.model_b(seed=0), []
    solve(
        csp, lambda state: seen.append(describe(state)) or select_smallest(state), work_limit=10**5
    )
    actual = csp_backend.features(csp)
    assert seen[0] == pytest.approx([actual[name] for name in ("density", "tightness", "kappa")])


def test_enumeration_is_lazy():
    free = CSP(tuple(range(20)), (range(10),) * 20, ())
    first, second = itertools.islice(solutions(free, work_limit=10**6), 2)
    assert first == dict.fromkeys(range(20), 0) != second


def test_reaching_a_limit_gives_unknown_or_a_timeout_error():
    assert solve(build_pigeonhole(12), work_limit=10**7).status == "unknown"
    with pytest.raises(TimeoutError):
        count(build_pigeonhole(12), work_limit=10**6)
    with pytest.raises(TimeoutError):
        list(solutions(build_pigeonhole(12), time_limit=0))
    with pytest.raises(ValueError, match="time_limit"):
        solve(build_pigeonhole(3), time_limit=math.nan)


def test_the_time_limit_is_read_from_the_clock():
    ticks = itertools.count()
    result = solve(build_pigeonhole(12), time_limit=20, clock=lambda: next(ticks))
    assert result.status == "unknown"
    assert 20 <= result.seconds <= 24


def test_work_is_the_same_in_every_run_and_thread():
    csp = generators.model_b(variables=22, values=9, constraints=150, tightness=0.26, seed=0)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(solve, [csp, csp, pickle.loads(pickle.dumps(csp))]))
    assert len({(each.status, each.nodes, each.work) for each in results}) == 1
    assert solve(csp, work_limit=results[0].work + 1).status == results[0].status
    assert solve(csp, work_limit=results[0].work // 2).status == "unknown"


def test_a_signal_interrupts_the_search():
    """The clock is read between slices of work, which is where Python handles signals."""
    ticks = itertools.count()

    def read_clock():
        if next(ticks) == 20:
            signal.raise_signal(signal.SIGINT)
        return 0

    csp_backend.prepare(csp := build_pigeonhole(20))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            solve(csp, work_limit=10**8, clock=read_clock)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_new_process_loads_the_cache():
    csp_backend.features(build_pigeonhole(3))
    program = "import csp_backend as c, csp_backend.generators as g; c.features(g.coloring())"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_an_edit_to_any_engine_file_invalidates_every_kernel(tmp_path):
    package = Path(csp_backend.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    program = (
        "from csp_backend.backends.native.engine.compiling import engine_type; print(engine_type)"
    )

    def get_signature():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-P", "-c", program], env=environment)

    before = get_signature()
    with (tmp_path / package.name / "backends/native/engine/bits.py").open("a") as file:
        file.write("# edited\n")
    assert get_signature() != before


def test_strategy_names_round_trip():
    assert [str(Strategy(name)) for name in PAPER] == list(PAPER)
    for parts in itertools.product(ORDERINGS, ["ac", "fc"], *[[False, True]] * 3, ["min", "max"]):
        assert Strategy.of(str(Strategy(*parts))) == Strategy(*parts)
    for name, cause in (
        ("dim", "unknown ordering"),
        ("dom+x", "unknown part"),
        ("dom+ac+fc", "twice"),
    ):
        with pytest.raises(ValueError, match=cause):
            Strategy.of(name)


@pytest.mark.parametrize("unit, length", [("work", 1000), ("seconds", 1)])
def test_scheduled_strategies_resume_where_they_stopped(unit, length):
    csp = generators.model_b(variables=20, values=10, constraints=150, tightness=0.3, seed=0)
    alone = [solve(csp, name) for name in ("dom", "wdeg")]
    schedule, ticks = [("dom", length), ("wdeg", length)], itertools.count()
    result = solve_in_turns(csp, schedule, unit=unit, clock=lambda: next(ticks))
    assert (result.status, result.strategies) == (alone[0].status, ("dom", "wdeg"))
    assert min(each.nodes for each in alone) < result.nodes < sum(each.nodes for each in alone)


@pytest.mark.parametrize("schedule", [[], [("dom", 0)], [("dom", float("nan"))]])
def test_a_schedule_without_a_positive_slot_is_rejected(schedule):
    with pytest.raises(ValueError, match="positive length"):
        solve_in_turns(generators.model_b(seed=0), schedule)


def test_promise_selects_the_value_with_most_supports():
    model = Model()
    x, y = model.variable("x", range(3)), model.variable("y", range(4))
    model.table([x, y], [(0, 0), (1, 1), (1, 2), (1, 3), (2, 0), (2, 1)])
    assert solve(model, "dom").solution["x"] == 0
    assert solve(model, "dom+promise").solution["x"] == 1


def test_a_schedule_is_read_only_as_far_as_it_is_run():
    def generate_slots():
        yield "dom", 1000
        yield "dom", math.inf
        raise AssertionError("the search had ended")

    csp = generators.model_b(variables=20, values=10, constraints=150, tightness=0.3, seed=0)
    assert solve_in_turns(csp, generate_slots(), unit="work").work == solve(csp, "dom").work
    with pytest.raises(ValueError, match="unknown ordering"):
        solve_in_turns(csp, [("dom", math.inf), ("dmo", 1)])


def test_an_ordering_need_not_be_hashable():
    @dataclass
    class BuiltIn:
        index: int

        def __call__(self, state):
            return choose(state, self.index)

    csp = generators.model_b(variables=12, values=5, constraints=40, tightness=0.3, seed=0)
    listed = Ordering("listed", lambda state: choose(state, int(state.parameters[0])), [0])
    for ordering in BuiltIn(0), listed:
        assert solve(csp, ordering).nodes == solve(csp, "dom").nodes
