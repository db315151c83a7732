"""`solve` needs only the backend protocol, and only the engine and lowering touch its fields."""

import ast
import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import csp_backend
from csp_backend import Model, Strategy, solve
from csp_backend.backends.native import backend as native_backend
from csp_backend.backends.parallel import ParallelRun
from csp_backend.backends.protocol import NO_BOUND, RunSettings, ScoredSolution, is_better
from csp_backend.generators import model_b

PACKAGE = Path(csp_backend.__file__).parent


class BruteForceRun:
    """Minimises the model below, at one work per assignment."""

    lower_bound = NO_BOUND

    def __init__(self, csp):
        self.best, self.finished, self.work, self.nodes = None, False, 0, 0
        self._assignments = itertools.product(*csp.domains)

    def advance(self, work_limit, is_timed_out):
        row, self.work = next(self._assignments, None), self.work + 1
        self.finished = row is None
        if row and row[0] * row[1] >= 12:
            solution = ScoredSolution(sum(row), np.array(row))
            self.best = solution if is_better(solution, self.best) else self.best

    def get_chain_statistics(self):
        return None

    def pause(self):
        pass

    def close(self):
        pass


@pytest.fixture
def csp():
    model = Model()
    x, y = model.array("x", 2, range(8))
    model.add(x * y >= 12)
    model.minimize(x + y)
    return model.build()


def install_backend(monkeypatch, create_run):
    backend = SimpleNamespace(load_code=lambda *_: None, create_run=create_run)
    monkeypatch.setattr("csp_backend.solving.dispatch.hybrid_backend", backend)


def test_another_backend_gets_limits_history_and_statuses(csp, monkeypatch):
    install_backend(monkeypatch, lambda csp, *_: BruteForceRun(csp))
    result = solve(csp)
    assert (result.status, [cost for _, cost in result.history]) == ("optimal", [8, 7])
    limited = solve(csp, work_limit=24)
    assert (limited.status, limited.objective, limited.work) == ("sat", 8, 24)


def test_runs_of_different_backends_share_solutions(csp):
    brute_force = BruteForceRun(csp)
    native = native_backend.create_run(csp, Strategy("dom"), RunSettings(), lambda: False)
    while not brute_force.finished:
        brute_force.advance(np.inf, lambda: False)
    run = ParallelRun([brute_force, native], is_repeatable=True)
    run.best = brute_force.best
    run.advance(np.inf, lambda: False)
    run.close()
    assert native.finished
    assert native.best is brute_force.best  # the native search only had to prove it optimal


class BlockedRun(BruteForceRun):
    def advance(self, work_limit, is_timed_out):
        self.work = 1
        while not is_timed_out():
            time.sleep(0.001)


def test_without_a_work_limit_a_slow_job_does_not_delay_the_first():
    first = native_backend.create_run(
        csp := model_b(seed=0), Strategy("dom"), RunSettings(), lambda: False
    )
    run = ParallelRun([first, BlockedRun(csp)], is_repeatable=False)
    while not run.finished:
        run.advance(np.inf, lambda: False)
    run.close()
    assert first.nodes == solve(csp, "dom").nodes


def test_only_the_engine_and_lowering_import_its_struct():
    importers = {
        path.parent.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if (isinstance(node, ast.alias) and node.name == "Engine")
        or (isinstance(node, ast.Attribute) and node.attr == "_engine")
    }
    assert importers == {"backends/native/engine", "backends/native/lowering"}
