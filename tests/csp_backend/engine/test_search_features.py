"""Each strategy option changes the search as documented, and work counts are pinned."""

import numpy as np
import pytest

from csp_backend import Model, Strategy, generators, solve
from csp_backend.backends.native.engine.compiling import INTERPRETED
from csp_backend.backends.native.search.creation import create_search
from csp_backend.strategy import ENGINE_VERSION


def build_pigeonhole(n_holes, n_free=0):
    model = Model()
    model.array("free", n_free, range(2))
    model.all_different(model.array("pigeon", n_holes + 1, range(n_holes)))
    return model.build()


def select_first_unfixed(state):
    return int(np.argmax(state.sizes > 1))


def run_to_completion(csp, strategy):
    search = create_search(csp, Strategy.of(strategy))
    search.request_solutions(1)
    search.advance(float("inf"), lambda: False)
    return search


def test_restart_limits_start_at_50_failures_and_grow():
    search = run_to_completion(build_pigeonhole(5), "dom+restarts")
    assert 110 < search.failures < 182  # 50 + 60, and + 72
    assert search.n_restarts == 2
    assert run_to_completion(build_pigeonhole(5), "dom").n_restarts == 0


def test_nogoods_keep_a_restart_from_searching_a_subtree_again():
    without_restarts = run_to_completion(build_pigeonhole(5), Strategy(select_first_unfixed))
    with_restarts = run_to_completion(
        build_pigeonhole(5), Strategy(select_first_unfixed, restarts=True)
    )
    assert with_restarts.n_restarts > 0
    assert with_restarts.failures == without_restarts.failures == 120


def test_last_conflict_skips_the_decisions_that_did_not_matter():
    plain, last = (Strategy(select_first_unfixed, last_conflict=each) for each in (False, True))
    assert (
        2 * solve(build_pigeonhole(2, n_free=5), last).nodes
        < solve(build_pigeonhole(2, n_free=5), plain).nodes
    )


def test_phase_saving_gives_a_variable_its_former_value():
    # With a = 0, b is forced to 1 before the pigeons fail. With a = 1, b is free.
    model = Model()
    a, b = model.variable("a", range(2)), model.variable("b", range(2))
    holes = model.array("hole", 3, range(3))
    model.all_different(holes)
    model.add(a + b >= 1, holes <= a + 1)
    assert solve(model, Strategy(select_first_unfixed)).solution["b"] == 0
    assert solve(model, Strategy(select_first_unfixed, phase_saving=True)).solution["b"] == 1


def test_strong_refutes_pigeons_without_a_decision():
    assert (
        solve(build_pigeonhole(5), "dom+strong").nodes
        == 0
        < solve(build_pigeonhole(5), "dom").nodes
    )


@pytest.mark.parametrize("ordering", ["dom/wdeg", "dom/blame"])
def test_failure_weighting_focuses_on_the_unsatisfiable_core(ordering):
    model = Model()
    chain = model.array("chain", 7, range(3))
    model.add(chain[:-1] != chain[1:])
    model.all_different(model.array("pigeon", 5, range(4)))
    assert 5 * solve(model, ordering).nodes < solve(model, "dom", work_limit=400_000).nodes


def test_value_orders():
    model = Model()
    model.array("x", 6, range(10))
    low, high, random = (
        set(solve(model, f"dom+{name}").solution.values()) for name in ("min", "max", "random")
    )
    assert (low, high) == ({0}, {9})
    assert len(random) > 2


def build_mixed_model():
    model = Model()
    x = model.array("x", 6, range(7))
    model.all_different(x[:5])
    model.add(x @ [3, 1, 4, 1, 5, 9] == 71, x[0] * x[1] > x[2])
    model.element(x[1:], x[0], x[5] + 1)
    model.lex([x[:3], x[3:]], ">")
    return model.build()


INSTANCES = {
    "model_b": lambda: generators.model_b(
        variables=12, values=6, constraints=45, tightness=0.3, seed=0
    ),
    "quasigroup": lambda: generators.quasigroup(order=6, holes=28, seed=1),
    "pigeons": lambda: build_pigeonhole(5),
    "mixed": build_mixed_model,
}
# Stored labels contain work counts. If one changes, increment ENGINE_VERSION and update these.
PINNED_VERSION = 2
PINNED = {
    ("model_b", "kappa"): 9055,
    ("model_b", "dom/wdeg+partial+promise"): 3101,
    ("model_b", "deg+fc+lc"): 3659,
    ("quasigroup", "dom/blame+strong+restarts+phase"): 8583,
    ("quasigroup", "dom/deg"): 6607,
    ("pigeons", "wdeg+restarts+random"): 60528,
    ("mixed", "dom/blame+strong+restarts+phase"): 17850,
    ("mixed", "dom+max"): 10399,
}


@pytest.mark.skipif(INTERPRETED, reason="an ordering that runs in Python costs more work")
def test_work_is_pinned_to_the_engine_version():
    actual = {
        (name, strategy): solve(INSTANCES[name](), strategy).work for name, strategy in PINNED
    }
    assert (ENGINE_VERSION, actual) == (PINNED_VERSION, PINNED)
