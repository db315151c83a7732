"""No evaluation is lost, none is repeated, and none of a changed problem is reused."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pymoo.constraints.as_penalty import ConstraintsAsPenalty
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.problems import get_problem
from pymoo.problems.functional import FunctionalProblem

from benchmarks.common import ROOT
from pymoo_hh import MCHH
from pymoo_hh.operators import default_pool
from tests.pymoo_hh.problems import Spy, create_mixed_problem, perturb_point, run_minimize

# Release 0.2.0 wrote both.
MIXED_JOURNAL = Path(__file__).parent / "stored" / "journal-1.jsonl"
ZDT1_JOURNAL = MIXED_JOURNAL.with_name("journal-1-zdt1.jsonl")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "runs" / "run.jsonl"


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def create_crashing_problem(crash_number, error=RuntimeError):
    """A `Spy` that raises once, in the evaluation with this number."""
    problem = Spy()
    f = problem.f

    def evaluate_or_raise(x):
        if len(problem.evaluated_points) == crash_number:
            problem.evaluated_points.pop()
            problem.f = f
            raise error("the simulator crashed")
        return f(x)

    problem.f = evaluate_or_raise
    return problem


@pytest.mark.parametrize(("crash_number", "batch_size"), [(4, 1), (37, 1), (37, 8)])
def test_a_resumed_run_equals_an_uninterrupted_one(path, crash_number, batch_size):
    first, second = create_crashing_problem(crash_number), Spy()
    algorithm = MCHH(journal=path, problem_version=1, n_offsprings=batch_size)
    with pytest.raises(RuntimeError, match=r"run\.jsonl"):
        run_minimize(first, algorithm, 50)
    with path.open("a") as file:
        file.write('{"X": [0.25, 0.')
    resumed = run_minimize(second, algorithm, 66)
    expected = run_minimize(Spy(), MCHH(n_offsprings=batch_size), 66)
    points = first.evaluated_points + second.evaluated_points
    assert np.array_equal(points, expected.problem.evaluated_points)
    tables = (each.algorithm.table.drop(columns="duration") for each in (resumed, expected))
    pd.testing.assert_frame_equal(*tables)
    assert len(read_records(path)) == 66


@pytest.mark.parametrize(
    "change", [{"seed": None}, {"seed": 5}, {"n_offsprings": 4}, {"noisy": True}]
)
def test_other_settings_keep_every_evaluation(path, change):
    first = run_minimize(Spy(), MCHH(journal=path), 25, seed=None if "seed" in change else 1)
    settings = {"seed": 1} | change
    second = run_minimize(Spy(), MCHH(journal=path, **settings), 40, seed=settings["seed"])
    assert len(second.problem.evaluated_points) == 15
    replayed = second.algorithm.evaluated.get("X")[:25]
    assert set(map(tuple, replayed)) == set(map(tuple, first.problem.evaluated_points))


@pytest.mark.parametrize("n_evals", [20, 30])
def test_a_finished_journal_gives_its_result_without_an_evaluation(path, n_evals):
    first = run_minimize(Spy(), MCHH(journal=path), 30)
    content = path.read_bytes()
    second = run_minimize(Spy(), MCHH(journal=path), n_evals)
    assert not second.problem.evaluated_points
    assert np.array_equal(second.F, first.F)
    assert path.read_bytes() == content


def test_ask_and_tell_writes_each_result_and_resumes(path):
    problem = Spy()
    for n_evals in (22, 30):
        algorithm = MCHH(journal=path).setup(problem, termination=("n_evals", n_evals), seed=1)
        while algorithm.has_next():
            pop = Population.new(X=algorithm.ask().get("X").round(6))
            algorithm.tell(infills=algorithm.evaluator.eval(problem, pop))
            assert len(read_records(path)) == len(problem.evaluated_points)
    assert len(np.unique(problem.evaluated_points, axis=0)) == len(problem.evaluated_points) == 30


@pytest.mark.parametrize("is_given_again", [True, False])
def test_a_warm_start_is_journalled_outside_the_budget(path, is_given_again):
    start = run_minimize(Spy(), MCHH(), 15).algorithm.evaluated
    run_minimize(Spy(), MCHH(journal=path, sampling=start), 10)
    assert len(read_records(path)) == 25
    res = run_minimize(Spy(), MCHH(journal=path, sampling=start if is_given_again else None), 14)
    assert (len(res.problem.evaluated_points), len(read_records(path))) == (4, 29)
    expected = run_minimize(Spy(), MCHH(sampling=start), 14).algorithm.evaluated
    assert np.array_equal(res.algorithm.evaluated.get("X"), expected.get("X"))


def test_a_warm_start_with_other_values_is_refused(path):
    X, F = run_minimize(Spy(), MCHH(), 5).algorithm.evaluated.get("X", "F")
    run_minimize(Spy(), MCHH(journal=path, sampling=Population.new(X=X, F=F)), 3)
    with pytest.raises(ValueError, match="point 0 of sampling has F"):
        run_minimize(Spy(), MCHH(journal=path, sampling=Population.new(X=X, F=F + 1)), 3)


class VectorizedSpy(Problem):
    """Raises for any design with x[0] > 0.8, after it has finished the rows before it."""

    def __init__(self):
        super().__init__(n_var=3, n_obj=1, xl=0, xu=1)
        self.finished = set()

    def _evaluate(self, X, out, *args, **kwargs):
        for x in X:
            if x[0] > 0.8:
                raise RuntimeError("the mesh is invalid")
            self.finished.add(tuple(x))
        out["F"] = X.sum(axis=1)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_finished_rows_of_a_vectorised_batch_that_raises_are_journalled(path, batch_size):
    problem = VectorizedSpy()
    algorithm = MCHH(journal=path, n_offsprings=batch_size, sampling=np.linspace([0] * 3, 1, 10))
    with pytest.raises(RuntimeError, match="mesh"):
        run_minimize(problem, algorithm)
    assert {tuple(record["X"]) for record in read_records(path)} == problem.finished
    assert len(read_records(path)) == 8


def test_finished_points_of_a_parallel_runner_are_journalled(path):
    def evaluate_or_raise(x):
        return x[:2] if x[0] > 0 else 1 / 0

    with ThreadPoolExecutor(2) as threads:
        problem = Spy(evaluate_or_raise, elementwise_runner=threads.map)
        with pytest.raises(ZeroDivisionError):
            run_minimize(problem, MCHH(journal=path, sampling=np.linspace([0] * 3, 1, 10)))
    assert (len(problem.evaluated_points), len(read_records(path))) == (10, 9)
    assert all(record["F"] == record["X"][:2] for record in read_records(path))


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: text.rstrip(),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"),
        lambda text: text + b"\0" * 40,
    ],
)
def test_a_journal_of_version_1_opens_and_resumes(tmp_path, transform):
    path = tmp_path / "copy.jsonl"
    path.write_bytes(transform(MIXED_JOURNAL.read_bytes()))
    records = read_records(MIXED_JOURNAL)
    res = run_minimize(create_mixed_problem(), MCHH(journal=path), len(records) + 2, seed=None)
    assert len(res.problem.evaluated_points) == 2
    assert not any(x == record["X"] for record in records for x in res.problem.evaluated_points)
    assert {record["F"][0] for record in records} <= set(res.algorithm.table["f0"])
    res = run_minimize(create_mixed_problem(), MCHH(journal=path), len(records) + 2)
    assert not res.problem.evaluated_points


def test_migration_renames_the_operators_and_keeps_every_value(tmp_path):
    path, problem = Path(shutil.copy(ZDT1_JOURNAL, tmp_path)), get_problem("zdt1", n_var=3)
    table = run_minimize(problem, MCHH(journal=path), 95).algorithm.table
    old, new = read_records(ZDT1_JOURNAL), read_records(path)
    assert [(each["X"], each["F"]) for each in new[:90]] == [(each["X"], each["F"]) for each in old]
    assert len(new) == len(table) == 95
    assert set(table["operator"].dropna()) <= set(default_pool(problem))
    assert {each["operator"] for each in new} <= {None, *default_pool(problem)}
    assert json.loads(path.read_text().partition("\n")[0])["version"] == 2


def test_migration_keeps_the_name_of_a_users_operator(tmp_path):
    path = Path(shutil.copy(ZDT1_JOURNAL, tmp_path))
    run_minimize(get_problem("zdt1", n_var=3), MCHH({"probe": perturb_point}, journal=path), 90)
    assert "probe" in {record["operator"] for record in read_records(path)}


def test_a_journal_of_version_1_with_another_attribute_is_refused(tmp_path):
    path, problem = tmp_path / "copy.jsonl", get_problem("zdt1", n_var=3)
    path.write_text(ZDT1_JOURNAL.read_text().replace('"data": {}', '"data": {"load": 1.0}'))
    problem.load = 0.9
    with pytest.raises(ValueError, match="changed: load"):
        run_minimize(problem, MCHH(journal=path), 90)
    problem.load = 1.0
    assert len(run_minimize(problem, MCHH(journal=path), 90).algorithm.table) == 90


def test_failures_constraints_and_other_outputs_are_restored(path):
    class SpyWithMass(Spy):
        def _evaluate(self, x, out, *args, **kwargs):
            super()._evaluate(x, out)
            out["mass"] = x.sum()

    def run_and_get_table():
        problem = SpyWithMass(
            lambda x: [x[0], np.nan if x[1] > 0.7 else x[2]], lambda x: x[0] - 0.5
        )
        return run_minimize(problem, MCHH(journal=path), 20).algorithm.table

    table = run_and_get_table()
    pd.testing.assert_frame_equal(run_and_get_table(), table)
    assert list(table) == [
        *("x0", "x1", "x2", "f0", "f1", "g0", "mass"),
        *("failed", "feasible", "optimal", "operator", "duration", "failure"),
    ]
    assert table["failed"].equals(table["x1"] > 0.7)
    assert table["feasible"].equals((table["x0"] <= 0.5) & ~table["failed"])
    assert "NaN" not in path.read_text()


class ConfiguredSpy(Spy):
    def __init__(self, setting):
        super().__init__()
        self.setting = setting


class Material:
    def __init__(self, density):
        self.density = density


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (get_problem("zdt1"), get_problem("zdt2"), "name ZDT1, not ZDT2"),
        (Spy(), Spy(xu=2), "bounds"),
        (Spy(), Spy(g=np.sum), "counts"),
        (FunctionalProblem(2, np.sum, xl=0, xu=1), FunctionalProblem(2, np.max, xl=0, xu=1), "sum"),
        (
            FunctionalProblem(2, lambda x: x @ x, xl=0, xu=1),
            FunctionalProblem(2, lambda x: x @ x + 100, xl=0, xu=1),
            "objs.*problem_version",
        ),
        (Spy(lambda x: x[:2]), Spy(lambda x: x[:2] + 100), "its code.*problem_version"),
        (ConfiguredSpy(1.0), ConfiguredSpy(0.9), "setting.*problem_version"),
        (ConfiguredSpy(0), ConfiguredSpy(100), "setting"),
        (ConfiguredSpy("steel"), ConfiguredSpy("brass"), "setting"),
        (ConfiguredSpy({"loads": [1, 2]}), ConfiguredSpy({"loads": [1, 3]}), "setting.*loads"),
        (ConfiguredSpy(Material(7.8)), ConfiguredSpy(Material(2.7)), r"setting\.density"),
    ],
)
def test_the_journal_of_another_problem_is_refused_and_unchanged(path, first, second, cause):
    run_minimize(first, MCHH(journal=path), 12)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=f"another problem.*{cause}"):
        run_minimize(second, MCHH(journal=path), 20)
    assert path.read_bytes() == content


def test_a_declared_version_replaces_the_check(path):
    run_minimize(ConfiguredSpy(1), MCHH(journal=path), 12)
    for setting, version in [(2, "a"), (3, "a"), (3, None)]:
        res = run_minimize(ConfiguredSpy(setting), MCHH(journal=path, problem_version=version), 12)
        assert not res.problem.evaluated_points
    with pytest.raises(ValueError, match="problem_version 'a', not 'b'"):
        run_minimize(ConfiguredSpy(3), MCHH(journal=path, problem_version="b"), 12)


def test_the_state_that_evaluations_lead_to_is_accepted_and_strings_are_not_stored(path):
    problem = ConfiguredSpy("swordfish")
    run_minimize(problem, MCHH(journal=path), 12)
    run_minimize(problem, MCHH(journal=path), 20)
    assert len(problem.evaluated_points) == 20
    assert "swordfish" not in path.read_text()


def test_pymoos_wrapper_and_memoized_front_are_no_change(path):
    for n_evals in (12, 14):
        problem = ConstraintsAsPenalty(get_problem("g1"))
        assert len(run_minimize(problem, MCHH(journal=path), n_evals).algorithm.table) == n_evals
    path, problem = path.with_name("other.jsonl"), get_problem("zdt1")
    run_minimize(problem, MCHH(journal=path), 12)
    problem.pareto_front()
    assert len(run_minimize(problem, MCHH(journal=path), 14).algorithm.table) == 14


def test_an_edited_input_file_is_refused_and_an_output_file_is_ignored(path, tmp_path):
    settings, output = tmp_path / "settings.txt", tmp_path / "output.txt"

    def simulate(x):
        output.write_text(str(x[0] * float(settings.read_text())))
        return [float(output.read_text()), x[1]]

    settings.write_text("2")
    time.sleep(0.02)  # beyond the resolution of file timestamps
    run_minimize(Spy(simulate), MCHH(journal=path), 12)
    run_minimize(Spy(simulate), MCHH(journal=path), 14)
    settings.write_text("3")
    with pytest.raises(ValueError, match=r"changed: the file \S*settings.txt\. "):
        run_minimize(Spy(simulate), MCHH(journal=path), 16)


def run_script(directory, code):
    code = f"import sys; sys.path += [{str(ROOT)!r}]\n{code}"
    return subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=directory, capture_output=True, text=True
    )


def test_an_edit_to_a_module_that_the_objective_imports_is_refused(tmp_path):
    script = """
from pymoo.optimize import minimize
from pymoo.problems.functional import FunctionalProblem
from pymoo_hh import MCHH

def simulate(x):
    import physics
    return physics.LOAD * x[0]

minimize(FunctionalProblem(1, simulate, xl=0, xu=1), MCHH(journal="run.jsonl"), ("n_evals", 3))
"""
    for source, expected_code in [("LOAD = 1", 0), ("# comment\nLOAD = 1", 0), ("LOAD = 2", 1)]:
        (tmp_path / "physics.py").write_text(source)
        process = run_script(tmp_path, script)
        assert process.returncode == expected_code, process.stderr
    assert "changed: the file physics.py" in process.stderr


def test_a_second_process_is_refused_while_the_first_runs(path):
    script = f"""
from pymoo.problems import get_problem
from pymoo_hh import MCHH
MCHH(journal={str(path)!r}).setup(get_problem("zdt1"))
"""
    first = MCHH(journal=path).setup(get_problem("zdt1"), termination=("n_evals", 12), seed=1)
    assert "is in use by another run" in run_script(path.parent, script).stderr
    first.run()
    assert len(read_records(path)) == 12


def test_a_second_run_of_this_process_is_refused_while_the_first_runs(path):
    def start_second_run(algorithm):
        with pytest.raises(RuntimeError, match="in use by another run"):
            run_minimize(Spy(), MCHH(journal=path))

    run_minimize(Spy(), MCHH(journal=path), 12, callback=start_second_run)
    assert len(read_records(path)) == 12


def test_a_new_run_replaces_an_idle_one_which_can_then_not_write(path):
    idle = MCHH(journal=path).setup(get_problem("zdt1"), termination=("n_evals", 20), seed=1)
    idle.next()
    checkpoint = pickle.dumps(idle)
    run_minimize(get_problem("zdt1"), MCHH(journal=path), 15)
    for outdated in (idle, pickle.loads(checkpoint)):
        with pytest.raises(RuntimeError, match="another run has changed"):
            outdated.run()
    assert len(read_records(path)) == 15


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: "my notes", "not a journal"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "line 1 of"),
        (lambda text: text.replace('"F"', '"f"', 1), "line 2 of"),
        (lambda text: text.replace('"bolts": 8', '"bolts": NaN', 1), "line 3 of"),
        (lambda text: text.rstrip() + ",", "line 13 of"),
    ],
)
def test_an_unreadable_file_is_named_and_unchanged(tmp_path, corrupt, message):
    path = tmp_path / "copy.jsonl"
    path.write_text(text := corrupt(MIXED_JOURNAL.read_text()))
    with pytest.raises(ValueError, match=message):
        run_minimize(create_mixed_problem(), MCHH(journal=path))
    assert path.read_text() == text


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize(("crash_number", "batch_size"), [(5, 1), (30, 1), (30, 8)])
def test_an_error_without_a_journal_loses_nothing(path, error, crash_number, batch_size):
    problem = create_crashing_problem(crash_number, error)
    with pytest.raises(error) as caught:
        run_minimize(problem, MCHH(n_offsprings=batch_size), 42)
    assert np.array_equal(caught.value.evaluated.get("X"), problem.evaluated_points)
    saved_path = re.search(r"journal='(.*)'", caught.value.__notes__[-1])[1]
    run_minimize(problem, MCHH(n_offsprings=batch_size, journal=saved_path), 42)
    assert len(np.unique(problem.evaluated_points, axis=0)) == len(problem.evaluated_points) == 42


@pytest.mark.parametrize("has_journal", [False, True])
def test_an_interrupted_algorithm_continues(path, has_journal):
    problem = create_crashing_problem(21)
    algorithm = MCHH(n_offsprings=8, journal=path if has_journal else None)
    with pytest.raises(RuntimeError):
        run_minimize(problem, algorithm, 34, copy_algorithm=False)
    assert np.array_equal(algorithm.run().F, run_minimize(Spy(), MCHH(n_offsprings=8), 34).F)
    assert len(problem.evaluated_points) == 34
