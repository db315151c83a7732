"""The default search: its neighbourhoods, its pool and its learning."""

from itertools import pairwise

import numpy as np
import pytest

from csp_backend import DEFAULT, Chain, Model, generators, improvements, solve
from csp_backend.backends.native.search.creation import create_search
from csp_backend.backends.native.search.neighbourhoods import (
    BUILT_IN_NEIGHBOURHOODS,
    Neighbourhoods,
)
from csp_backend.backends.native.search.selection import ChoiceSelector
from examples.job_shop import LENGTHS, MACHINES, build_job_shop
from tests.csp_backend.test_optimisation import build_assignment

INITIAL_STRATEGY = "dom/blame+strong+restarts+phase"


def get_work_fractions(result, search, kind):
    work = {c.name: c.work for c in result.learned.choices if (c.search, c.kind) == (search, kind)}
    return {name: each / sum(work.values()) for name, each in work.items()}


def test_an_easy_model_is_solved_before_the_chain_starts():
    csp = generators.quasigroup(seed=0)
    result = solve(csp)
    assert (result.learned, result.work) == (None, solve(csp, INITIAL_STRATEGY).work)


def build_roster(n_nurses=30, n_days=28):
    """Shift 0 is a day off, and 3 is a night."""
    model = Model()
    x = model.array("x", (n_nurses, n_days), range(4))
    for day in x.T:
        model.cardinality(day, {1: range(7, 10), 2: range(6, 9), 3: range(4, 6)})
    for nurse in x:
        days_off = model.count(nurse, 0)
        model.add(days_off >= 8, days_off <= 13, model.count(nurse, 3) <= 6)
        model.add([(a == 3).implies(b != 1) for a, b in pairwise(nurse)])
        model.add([model.count(nurse[day : day + 6], 0) >= 1 for day in range(n_days - 5)])
    return model.build()


def test_the_chain_solves_a_roster_that_its_initial_strategy_does_not():
    assert solve(csp := build_roster(), INITIAL_STRATEGY, work_limit=2 * 10**8).status == "unknown"
    assert solve(csp, work_limit=10**9).status == "sat"


def test_a_job_shop_is_improved_with_the_task_order_scope():
    result = solve(build_job_shop(MACHINES, LENGTHS)[0], work_limit=5 * 10**8)
    assert result.objective < 1.06 * 930
    assert get_work_fractions(result, "local", "scope")["task order"] > 0.3


def test_a_run_does_not_resume_after_an_exception():
    def raise_error(state):
        raise KeyError

    stream = improvements(build_assignment(), raise_error)
    with pytest.raises(KeyError):
        next(stream)
    assert list(stream) == []


@pytest.mark.parametrize("name", ["scatter", "graph", "propagation", "window", "rows"])
def test_each_neighbourhood_beats_complete_search(name):
    csp, limit = build_assignment(50), 10**8
    local = solve(csp, Chain(only=[name]), work_limit=limit)
    assert local.objective < solve(csp, INITIAL_STRATEGY, work_limit=limit).objective


@pytest.mark.parametrize("name", ["graph", "propagation", "window", "rows"])
def test_neighbourhoods_select_related_variables(name):
    model = Model()
    x = model.array("x", (6, 6), range(60))
    for row in x:
        model.all_different(row)
    search = create_search(csp := model.build(), DEFAULT)
    search.enable_neighbourhoods()
    search.set_phases([10 * row + column for row in range(6) for column in range(6)])
    neighbourhoods = Neighbourhoods(csp, search, np.random.default_rng(0))
    for _ in range(10):
        relaxed = BUILT_IN_NEIGHBOURHOODS[name](neighbourhoods, np.arange(36), 3)
        assert len(set(relaxed)) == 3
        if name != "propagation":  # probing may find too few, and the rest are then random
            assert len(set(relaxed // 6)) == 1 or len(set(relaxed % 6)) == 1
        else:
            assert relaxed[0] // 6 == relaxed[1] // 6


def test_dependent_variables_are_not_in_the_scope():
    model = Model()
    x, gaps = model.array("x", 25, range(25)), model.array("gap", 25, range(25))
    model.all_different(x)
    model.add(gaps == abs(x - x[np.random.default_rng(0).permutation(25)]))
    model.minimize(gaps @ np.arange(25))
    assert list(get_work_fractions(solve(model, work_limit=10**7), "local", "scope")) == ["x"]


def test_custom_functions_join_the_pool_and_a_useless_one_gets_less_work():
    def relax_none(solution, size, rng):
        return []

    def relax_random(solution, size, rng):
        return rng.choice(list(solution), size, replace=False).tolist()

    def select_last(state):
        return np.flatnonzero(state.sizes > 1)[-1]

    csp, pool = (
        build_assignment(60),
        {"neighbourhoods": [relax_none, relax_random], "only": ["relax_none", "relax_random"]},
    )
    result = solve(csp, Chain(**pool), work_limit=2 * 10**8)
    assert get_work_fractions(result, "local", "neighbourhood")["relax_none"] < 0.25
    assert result.learned.transitions["local"]["relax_random, paid"].keys() == set(pool["only"])
    extended = solve(build_assignment(), Chain(orderings=[select_last]), work_limit=3 * 10**7)
    assert get_work_fractions(extended, "local", "ordering")["select_last"] > 0
    assert "select_last" in str(extended.learned)


def test_a_neighbourhood_must_return_variable_names():
    invalid = Chain(neighbourhoods=[lambda solution, size, rng: [99]], only=["<lambda>"])
    with pytest.raises(ValueError, match="returned 99"):
        solve(build_assignment(), invalid, work_limit=10**8)


def test_complete_search_keeps_its_fraction_of_the_work():
    result = solve(build_assignment(), Chain(only=["scatter"]), work_limit=10**8)
    local = sum(c.work for c in result.learned.choices if c.kind == "neighbourhood")
    assert 0.3 < local / result.work < 0.85


@pytest.mark.parametrize(("learning", "learns"), [("markov", True), ("uniform", False)])
def test_the_selector_learns_conditional_rewards(learning, learns):
    priors = {"first": {"a": 1, "b": 1}, "second": {"x": 1, "y": 1}}
    selector = ChoiceSelector(priors, learning, np.random.default_rng(0).random)
    previous = None
    for _ in range(600):
        first, second = selector.select().values()
        selector.update(first != previous and (first, second) in {("a", "x"), ("b", "y")}, 1)
        previous = first
    transitions = selector.get_transitions()
    assert (
        min(transitions["a"]["x"], transitions["b"]["y"], transitions["a, paid"]["b"]) > 0.7
    ) == learns
