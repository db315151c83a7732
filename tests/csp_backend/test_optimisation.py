"""Objectives: the optimum against brute force, limits, starts, seeds and threads."""

import itertools
import json
from unittest.mock import Mock

import numpy as np
import pytest
from typer.testing import CliRunner

from csp_backend import Chain, Model, count, features, improvements, solve, solve_in_turns, write
from csp_backend.backends.native.search import chain
from csp_backend.cli import app
from csp_backend.solving import sessions

STRATEGIES = [
    "chain",
    "dom",
    "dom/wdeg+fc+restarts+lc+max",
    "conflict+split+phase+restarts",
    "dom/misses+greedy",
    "earliest+order+random+restarts+phase",
    "first+partial+promise",
]


@pytest.fixture
def no_warm_up(monkeypatch):
    """Start large neighbourhood search at once, so that small models exercise it."""
    monkeypatch.setattr(chain, "WARM_UP_WORK", 0)
    monkeypatch.setattr(chain, "COMPLETE_SLICE_WORK", 3000)


def build_small_model(seed):
    """Return a scheduling model, the objective of each of its solutions, and the sign."""
    rng = np.random.default_rng(seed)
    lengths, weights = rng.integers(1, 3, 4), rng.integers(-4, 5, 4)
    gap, sign = int(rng.integers(0, 9)), rng.choice([-1, 1])
    model = Model()
    x = model.array("x", 4, range(7))
    model.no_overlap(x[:3], lengths[:3])
    model.add(x[0] + x[3] != 6, abs(x[1] - x[3]) >= gap)
    (model.minimize if sign > 0 else model.maximize)(x @ weights + model.maximum(x))

    def is_solution(v):
        pairs = itertools.combinations(range(3), 2)
        apart = all(v[a] + lengths[a] <= v[b] or v[b] + lengths[b] <= v[a] for a, b in pairs)
        return apart and v[0] + v[3] != 6 and abs(v[1] - v[3]) >= gap

    valid = filter(is_solution, itertools.product(range(7), repeat=4))
    return model.build(), {v: int(v @ weights) + max(v) for v in valid}, sign


def build_assignment(n=30, seed=0):
    """Return a quadratic assignment problem that no test's budget can solve to optimality."""
    rng = np.random.default_rng(seed)
    model = Model()
    x = model.array("x", n, range(n))
    model.all_different(x)
    pairs = rng.integers(0, n, (3 * n, 2))
    model.minimize(sum(abs(x[a] - x[b]) for a, b in pairs if a != b))
    return model.build()


@pytest.mark.parametrize("seed", range(8))
def test_the_optimum_matches_brute_force(seed, no_warm_up):
    csp, values, sign = build_small_model(seed)
    best = sign * min(sign * each for each in values.values()) if values else None
    for strategy in STRATEGIES:
        result = solve(csp, strategy, seed=seed)
        assert (result.status, result.objective) == ("optimal" if values else "unsat", best)
        assert not values or values[tuple(result.solution.values())] == best
    assert count(csp) == len(values)


@pytest.mark.parametrize("strategy", ["chain", "dom", "conflict+split+phase", "earliest+random"])
def test_times_in_epoch_seconds_are_split(strategy, no_warm_up):
    now = 1_700_000_000
    model = Model()
    starts = model.array("start", 3, range(now, now + 10**9))
    model.no_overlap(starts, [3600, 86400, 60])
    model.add(starts[0] >= starts[2] + 5000)
    model.minimize(model.maximum(starts + np.array([3600, 86400, 60])))
    result = solve(model, strategy, work_limit=10**8)
    assert (result.status, result.objective) == ("optimal", now + 90060)


@pytest.mark.parametrize("strategy", ["chain", "dom+split", "first+random", "dom+max+phase"])
def test_splitting_finds_each_solution_once(strategy):
    model = Model()
    x, y = model.variable("x", range(10**9)), model.variable("y", range(10**9))
    model.add(x + y <= 1004, x + y >= 1002, x >= 990)
    assert count(model, strategy) == sum(
        1002 <= a + b <= 1004 for a in range(990, 1005) for b in range(15)
    )


def test_a_limit_gives_the_best_so_far_and_claims_no_proof():
    result = solve(build_assignment(), work_limit=10**7)
    objectives = [objective for _, objective in result.history]
    assert (result.status, result.finished) == ("sat", False)
    assert objectives == sorted(set(objectives), reverse=True)
    assert objectives[-1] == result.objective
    assert result.work == pytest.approx(10**7, rel=0.05)
    unsolved = solve(build_assignment(), work_limit=1)
    assert (unsolved.status, unsolved.objective) == ("unknown", None)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_gives_the_best_so_far(n_jobs):
    reported = []

    def interrupt(objective):
        reported.append(objective)
        if len(reported) == 3:
            raise KeyboardInterrupt

    result = solve(build_assignment(), on_objective=interrupt, n_jobs=n_jobs)
    assert (result.status, result.objective, result.interrupted) == ("sat", reported[-1], True)


def test_ctrl_c_during_the_final_check_keeps_the_solution(monkeypatch):
    monkeypatch.setattr(sessions, "find_violation", Mock(side_effect=[KeyboardInterrupt, None]))
    result = solve(build_assignment(), work_limit=10**6)
    assert result.interrupted and result.solution is not None


def test_ctrl_c_before_any_solution_is_raised():
    def interrupt(state):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(build_assignment(), interrupt)


def test_improvements_are_monotonic_and_end_with_the_proof():
    csp, values, sign = build_small_model(1)
    results = list(stream := improvements(csp, "dom"))
    costs = [sign * each.objective for each in results]
    assert costs == sorted(set(costs), reverse=True)
    assert all(values[tuple(each.solution.values())] == each.objective for each in results)
    assert [each.status for each in results] == ["sat"] * (len(results) - 1) + ["optimal"]
    assert stream.result.objective == results[-1].objective


def test_improvements_are_those_of_solve():
    results = [each.objective for each in improvements(build_assignment(), work_limit=10**7)]
    assert results == [value for _, value in solve(build_assignment(), work_limit=10**7).history]


def test_a_wrong_solution_or_objective_is_never_returned(monkeypatch):
    csp = build_assignment(5)
    with monkeypatch.context() as patch:
        patch.setattr(type(csp.objective), "evaluate", lambda self, values: -1)
        with pytest.raises(RuntimeError, match="objective"):
            solve(csp)
    monkeypatch.setattr(sessions, "find_violation", lambda csp, row: "a rule")
    with pytest.raises(RuntimeError, match="a rule"):
        next(improvements(csp))


def test_a_start_is_kept_until_it_is_improved():
    csp = build_assignment()
    good = solve(csp, work_limit=10**8)
    unchanged = solve(csp, start=good.solution, work_limit=1)
    assert (unchanged.solution, unchanged.objective) == (good.solution, good.objective)
    poor = dict(zip(csp.names, range(30), strict=True))
    first, second = itertools.islice(improvements(csp, start=poor), 2)
    assert first.solution == poor
    assert second.objective < first.objective
    assert solve(csp, start=good.solution, work_limit=10**7).objective <= good.objective


def test_a_partial_start_is_tried_first():
    assert next(improvements(build_assignment(), start={"x[3]": 17})).solution["x[3]"] == 17


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"y": 0}, "not a variable"),
        ({"x[0]": 5}, "outside its domain"),
        ({"x[0]": "a"}, "outside its domain"),
        (
            {f"x[{i}]": 0 for i in range(5)},
            r"not a solution: it violates all_different\(\[x\[0\], x\[1\], ",
        ),
    ],
)
def test_an_invalid_start_is_rejected(start, message):
    with pytest.raises(ValueError, match=message):
        solve(build_assignment(5), start=start)


def test_a_start_that_violates_a_constraint_names_its_variables():
    model = Model()
    cutting, sewing = (model.variable(name, range(9)) for name in ("cutting", "sewing"))
    model.no_overlap([cutting, sewing], [3, 4])
    with pytest.raises(ValueError, match=r"violates no_overlap\(.*cutting.*sewing") as error:
        solve(model, start={"cutting": 0, "sewing": 2})
    assert "'var'" not in str(error.value)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_runs_are_reproducible_and_depend_on_the_seed(n_jobs):
    first, repeated, other = (
        solve(build_assignment(), work_limit=3 * 10**7, seed=seed, n_jobs=n_jobs)
        for seed in (1, 1, 2)
    )
    assert (first.solution, first.work, first.learned) == (
        repeated.solution,
        repeated.work,
        repeated.learned,
    )
    assert first.solution != other.solution


def test_threads_prove_the_same_optimum():
    assert (
        solve(build_assignment(8), n_jobs=3).objective
        == solve(build_assignment(8), "dom").objective
    )
    assert solve(build_assignment(8), n_jobs=3).status == "optimal"


def test_scheduled_strategies_share_the_objective_bound():
    schedule = [("dom", 10**5), ("first+max", 10**5)]
    result = solve_in_turns(build_assignment(8), schedule, unit="work")
    assert (result.status, result.objective) == ("optimal", solve(build_assignment(8)).objective)
    assert len(result.strategies) == 2


def test_features_are_finite():
    assert np.isfinite(list(features(build_assignment()).values())).all()


def test_the_command_prints_the_competitions_lines(tmp_path):
    write(build_assignment(6), file := tmp_path / "model.xml")
    best = solve(build_assignment(6)).objective
    lines = CliRunner().invoke(app, ["solve", str(file), "--seed", "1"]).stdout.splitlines()
    assert [line for line in lines if line[0] in "os"][-2:] == [f"o {best}", "s OPTIMUM FOUND"]
    assert lines[-1].startswith(f'v <instantiation type="optimum" cost="{best}">')
    write(build_assignment(), file)
    printed = CliRunner().invoke(app, ["solve", str(file), "--json", "--work-limit", "20000000"])
    answer = json.loads(printed.stdout)
    assert (answer["status"], answer["objective"]) == ("sat", answer["history"][-1][1])
    assert answer["learned"]["choices"]


def test_a_chain_is_named_and_checked():
    assert str(Chain(orderings=["dom/wdeg"], learning="bandit")) == "chain(dom/wdeg bandit)"
    with pytest.raises(ValueError, match="not in the pool"):
        Chain(only=["nothing"])
    with pytest.raises(TypeError, match="list"):
        Chain(orderings=len)
    with pytest.raises(ValueError, match="own parts"):
        solve(build_assignment(5), "chain+lc")


def test_an_objective_is_checked_before_it_is_reported(monkeypatch):
    monkeypatch.setattr("csp_backend.solving.sessions.find_violation", lambda *_: "a constraint")
    model, reported = Model(), []
    model.maximize(model.variable("x", range(3)))
    with pytest.raises(RuntimeError, match="violates a constraint"):
        solve(model, on_objective=reported.append)
    assert not reported
