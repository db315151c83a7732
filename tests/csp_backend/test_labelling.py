import dataclasses
import gc
import gzip
import importlib
import itertools
import json
import shutil
import sqlite3
import sys
import time
import tracemalloc
import types
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from csp_backend import Chain, Model, Status, features, label, read, solve, write
from csp_backend.cli import app
from csp_backend.generators import coloring, model_b, quasigroup
from csp_backend.labelling import Labels, api, solvers

WORK = {"strategies": ["dom", "deg"], "work_limit": 10**8}
STORED = Path(__file__).parent / "stored"


def make_csp(seed):
    return model_b(variables=12, values=5, constraints=40, tightness=0.35, seed=seed)


def set_engine_version(monkeypatch, version):
    for module in (api, solvers):
        monkeypatch.setattr(module, "ENGINE_VERSION", version)


def read_table(name):
    return pd.read_csv(Path("out", name), index_col="instance")


@pytest.fixture(autouse=True)
def instances(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for seed in range(3):
        write(make_csp(seed), f"in/{seed}.xml")


@pytest.fixture
def runs(monkeypatch):
    """The strategies that have been run."""
    made = []
    solvers._warm_up()

    def solve_and_count(csp, strategy, **options):
        made.append(str(strategy))
        return solve(csp, strategy, **options)

    monkeypatch.setattr(solvers, "solve", solve_and_count)
    return made


def test_the_tables_hold_what_the_solver_says():
    labels = label("in", "out", **WORK)
    assert list(labels.runtimes.index) == ["in/0.xml", "in/1.xml", "in/2.xml"]
    for name in labels.runtimes.index:
        assert dict(labels.features.loc[name]) == features(read(name))
        assert dict(labels.runtimes.loc[name]) == {
            strategy: solve(read(name), strategy).work for strategy in ("dom", "deg")
        }
    pd.testing.assert_frame_equal(read_table("runtimes.csv"), labels.runtimes)
    pd.testing.assert_frame_equal(read_table("features.csv"), labels.features)
    about = json.loads(Path("out/labels.json").read_text())
    assert about == {"format": 3, "unit": "work", "cutoff": 10**8, "engine": api.ENGINE_VERSION}


def test_models_are_labelled_in_memory_in_their_order():
    model = Model()
    model.add(model.variable("x", range(3)) > 1)
    labels = label({"z": make_csp(0), "a": make_csp(0), "m": model}, strategies="dom", time_limit=5)
    assert list(labels.runtimes.index) == list(labels.feature_costs.index) == ["z", "a", "m"]
    assert labels.runtimes["dom"].between(0, 5, inclusive="neither").all()
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_a_finished_run_releases_its_memory_without_the_garbage_collector():
    csps = [make_csp(seed) for seed in range(5)]
    label(csps[0], strategies="chain")
    gc.disable()
    tracemalloc.start()
    try:
        label(csps, strategies="chain")
        retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < peak_bytes / 2


def test_only_what_is_new_is_run(runs):
    label(["in/0.xml", make_csp(7)], "out", **WORK)
    runs.clear()
    label(["in/0.xml", make_csp(7)], "out", **WORK)
    assert runs == []
    labels = label(["in/0.xml", "in/1.xml"], "out", strategies=["dom", "kappa"])
    assert runs == ["kappa", "dom", "kappa"]
    assert (labels.unit, labels.runtimes.shape) == ("work", (2, 2))
    assert read_table("runtimes.csv").notna().sum().to_dict() == {"dom": 3, "deg": 2, "kappa": 2}


def test_a_file_moved_or_spelled_otherwise_stays_one_row(runs):
    label("in", "out", **WORK)
    Path("in").rename("moved")
    label(["moved", Path("moved/0.xml").resolve()], "out", **WORK)
    assert len(runs) == 6
    assert list(read_table("runtimes.csv").index) == [f"moved/{seed}.xml" for seed in range(3)]


def test_a_changed_file_is_run_again(runs, caplog):
    label("in", "out", **WORK)
    write(make_csp(9), "in/1.xml")
    label("in", "out", **WORK)
    assert len(runs) == 8
    assert "in/1.xml has changed" in caplog.text
    assert read_table("runtimes.csv").loc["in/1.xml", "dom"] == solve(read("in/1.xml"), "dom").work


def test_a_changed_function_is_run_again(runs):
    def mine(state):
        return int(np.flatnonzero(state.sizes > 1)[0])

    first = mine

    def mine(state):
        return int(np.flatnonzero(state.sizes > 1)[-1])

    for ordering in (first, first, mine):
        label("in/0.xml", "out", strategies=[ordering], work_limit=10**8)
    assert runs == ["mine", "mine"]
    with pytest.raises(ValueError, match="two strategies are named 'mine'"):
        label("in", strategies=[first, mine])


@pytest.mark.parametrize("edit", [("key=lambda v: v", "key=lambda v: -v"), ("one=1", "one=1.5")])
def test_a_change_inside_an_imported_function_is_noticed(runs, monkeypatch, edit):
    source = "def mine(s, one=1): return min((s.sizes > one).nonzero()[0], key=lambda v: v)"
    for text in (source, source, source.replace(*edit)):
        module = types.ModuleType("my_orderings")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(text, vars(module))
        label("in/0.xml", "out", strategies=[module.mine], work_limit=10**8)
    assert runs == ["mine", "mine"]


def test_a_changed_limit_repeats_only_the_runs_that_it_leaves_open(runs):
    full = label("in", **WORK).runtimes
    middle = int(full.stack().median())
    cut = label("in", "out", strategies=full.columns, work_limit=middle).runtimes
    pd.testing.assert_frame_equal(cut, full.mask(full >= middle, np.inf))
    runs.clear()
    pd.testing.assert_frame_equal(label("in", "out", **WORK).runtimes, full)
    assert len(runs) <= 3
    runs.clear()
    lowered = label("in", "out", strategies=full.columns, work_limit=middle).runtimes
    pd.testing.assert_frame_equal(lowered, cut)
    assert label("in", "out", strategies=full.columns, time_limit=9).runtimes.max().max() < 9
    assert runs == []
    assert list(read_table("feature_costs.csv")) == ["cost"]
    label("in", "out", **WORK)
    assert not Path("out/feature_costs.csv").exists()


def test_another_engines_runs_do_not_count(runs, monkeypatch, caplog):
    label("in", "out", **WORK)
    set_engine_version(monkeypatch, 999)
    label("in", "out", **WORK)
    assert len(runs) == 12
    assert "do not count for engine 999" in caplog.text
    (kept,) = Path("out").glob("engine-*/runtimes.csv")
    assert pd.read_csv(kept).shape == (3, 3)


def test_a_new_engine_leaves_no_stale_row_and_a_whole_directory_of_the_old(monkeypatch, caplog):
    before = label([make_csp(7), make_csp(8)], "out", **WORK).runtimes
    set_engine_version(monkeypatch, 999)
    monkeypatch.setattr("hh_core.execution.instances.compute_digest", lambda csp: str(id(csp)))
    after = label([make_csp(7), make_csp(8)], "out", **WORK).runtimes
    assert sorted(read_table("runtimes.csv").index) == list(after.index) != list(before.index)
    assert len(caplog.records) == 1
    (kept,) = Path("out").glob("engine-*")
    pd.testing.assert_frame_equal(Labels.load(kept).runtimes, before)


def test_labelling_into_a_directory_of_format_1_loses_nothing():
    shutil.copytree(STORED / "labels-1", "out")
    before = Labels.load("out")
    label("in", "out", **WORK)
    kept = Labels.load("out/engine-1")
    pd.testing.assert_frame_equal(kept.runtimes, before.runtimes)
    pd.testing.assert_frame_equal(kept.features, before.features)


def test_an_interrupted_command_keeps_every_finished_run(runs, monkeypatch):
    counting = solvers.solve

    def interrupted(*arguments, **options):
        if len(runs) == 3:
            raise KeyboardInterrupt
        return counting(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(solvers, "solve", interrupted)
        label("in", "out", **WORK)
    assert read_table("runtimes.csv").count().sum() == 3
    assert label("in", "out", **WORK).runtimes.count().sum() == len(runs) == 6


def test_bad_files_and_failed_runs_stop_nothing():
    def broken(state):
        raise KeyError("no such feature")

    Path("in/cut.xml").write_text(Path("in/0.xml").read_text()[:300])
    Path("in/notes.txt").write_text("not an instance")
    Path("in/._0.xml").write_bytes(b"\0")
    Path("empty").mkdir()
    labels = label(["in", "absent.xml", "empty"], strategies=[broken, "dom"], work_limit=10**8)
    assert labels.runtimes.count().to_dict() == {"dom": 3}
    assert set(labels.problems) == {"in/cut.xml", "absent.xml", "empty", *labels.runtimes.index}
    assert labels.problems["in/0.xml"] == "broken: KeyError: 'no such feature'"


def test_strategies_that_disagree_are_reported(monkeypatch):
    def solve_wrongly(csp, strategy, **options):
        status = Status.SAT if str(strategy) == "dom" else Status.UNSAT
        return dataclasses.replace(solve(csp, strategy, **options), status=status)

    monkeypatch.setattr(solvers, "solve", solve_wrongly)
    labels = label("in/0.xml", **WORK)
    assert labels.problems["in/0.xml"] == "deg: its answer, unsat, contradicts dom's, sat"
    assert labels.statuses.loc["in/0.xml"].to_dict() == {"dom": "ok", "deg": "wrong"}
    assert labels.runtimes.loc["in/0.xml", "deg"] == np.inf


def test_a_graph_has_a_row_for_each_number_of_colours():
    Path("in/k3.COL.gz").write_bytes(gzip.compress(b"p edge 3 3\ne 1 2\ne 2 3\ne 1 3\n"))
    for colors in (2, 3):
        label("in", "out", colors=colors, **WORK)
    assert list(read_table("runtimes.csv").index)[2:] == [
        "in/2.xml",
        "in/k3.COL.gz#2",
        "in/k3.COL.gz#3",
    ]


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "'=1", "@a", "-b", 'c,"d"', "é", "x\r=1"]
    label({name: make_csp(seed) for seed, name in enumerate(names)}, "out", **WORK)
    expected = {"'=1+1", "''=1", "'@a", "'-b", 'c,"d"', "é", "x\r=1"}
    assert set(read_table("runtimes.csv").index) == expected
    assert set(Labels.load("out").runtimes.index) == set(names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": 1, "work_limit": 1}, "not both"),
        ({"time_limit": float("nan")}, "positive"),
        ({"strategies": ["dome"]}, "dome"),
        ({"strategies": []}, "no strategy"),
        ({"instances": "absent"}, "absent: No such file"),
    ],
)
def test_bad_arguments_leave_no_directory(options, message):
    with pytest.raises(ValueError, match=message):
        label(**{"instances": "in", "out": "out", **options})
    assert not Path("out").exists()


def test_a_directory_that_is_not_ours_is_left_alone():
    Path("in/features.csv").write_text("mine")
    with pytest.raises(ValueError, match="choose another directory"):
        label("in", "in", **WORK)
    Path("in/runs.sqlite").write_text("also mine, and no database" * 10)
    with pytest.raises(OSError, match=r"runs\.sqlite: file is not a database"):
        label("in", "in", **WORK)
    assert Path("in/features.csv").read_text() == "mine"


def test_a_later_format_is_refused():
    label("in", "out", **WORK)
    with closing(sqlite3.connect("out/runs.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="format 99"):
        label("in", "out", **WORK)


def test_a_directory_of_format_1_opens_and_resumes(runs, monkeypatch):
    shutil.copytree(STORED / "labels-1", "out")
    labels = Labels.load("out")
    pd.testing.assert_frame_equal(labels.runtimes, read_table("runtimes.csv"))
    pd.testing.assert_frame_equal(labels.features, read_table("features.csv"))
    assert (labels.unit, labels.cutoff, labels.runtimes.shape) == ("seconds", 1, (1, 2))
    set_engine_version(monkeypatch, labels.engine)
    Path("path.col").write_bytes(b"p edge 3 2\ne 1 2\ne 2 3\n")
    label("path.col", "out", strategies=["dom", "deg", "kappa"], colors=2)
    assert runs == ["kappa"]


def test_a_directory_of_format_2_resumes_for_models_in_memory(runs, monkeypatch):
    """Release 0.2.0 wrote it. Its digests contain the names of the models' modules and classes."""
    model = Model()
    starts = model.array("start", 3, range(8))
    model.no_overlap(starts, [1, 2, 3])
    model.ordered(starts[:2], "<")
    model.minimize(model.sum(starts))
    generated = [
        make_csp(0),
        quasigroup(order=6, holes=15, seed=0),
        coloring(vertices=10, edges=15, seed=0),
    ]
    shutil.copytree(STORED / "labels-2", "out")
    stored = read_table("runtimes.csv")
    set_engine_version(monkeypatch, Labels.load("out").engine)
    labels = label([*generated, model], "out", **WORK)
    assert runs == []
    pd.testing.assert_frame_equal(labels.runtimes, stored, check_dtype=False)
    label([*generated, model], "out", strategies=["dom", "kappa"])
    assert runs == ["kappa"] * 4


def test_a_killed_directory_of_format_1_opens_whole_and_untouched():
    shutil.copytree(STORED / "labels-1", "live")
    with closing(sqlite3.connect("live/runs.sqlite")) as database:
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
            "INSERT INTO strategies VALUES ('kappa', 'kappa');"
            "INSERT INTO runs SELECT engine, digest, 'kappa', 'unknown', 1, 9 FROM features"
        )
        shutil.copytree("live", "out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert Labels.load("out").statuses.values.tolist() == [["ok", "ok", "timeout"]]
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}


def test_timeouts_under_a_lower_limit_stay_in_the_tables():
    label(["in/0.xml", "in/1.xml"], "out", strategies="dom", work_limit=10)
    assert not Path("out/lower_bounds.csv").exists()
    label("in/2.xml", "out", strategies="dom", work_limit=10**8)
    assert np.isinf(read_table("runtimes.csv")["dom"]).tolist() == [True, True, False]
    assert (read_table("lower_bounds.csv")["dom"] >= 10).tolist() == [True, True, False]
    assert np.isfinite(label("in", "out", strategies="dom").runtimes["dom"]).all()
    assert not Path("out/lower_bounds.csv").exists()


def test_one_name_from_two_directories_makes_two_rows(runs, monkeypatch, tmp_path):
    Path("other").mkdir()
    write(make_csp(9), "other/1.xml")
    for directory in ("in", "other", "in"):
        monkeypatch.chdir(tmp_path / directory)
        assert list(label("1.xml", tmp_path / "out", **WORK).runtimes.index) == ["1.xml"]
    assert len(runs) == 4
    names = {"1.xml", (tmp_path / "other/1.xml").resolve().as_posix()}
    assert set(Labels.load(tmp_path / "out").runtimes.index) == names


@pytest.fixture
def module(monkeypatch):
    Path("my_rules.py").write_text(
        "LEAST, LAST, calls = 0, False, []\n"
        "def enough(a, b): return a + b >= LEAST\n"
        "def _end(): return -1 if LAST else 0\n"
        "def mine(s): calls.append(1); return int((s.sizes > 1).nonzero()[0][_end()])\n"
    )
    monkeypatch.syspath_prepend(".")
    yield importlib.import_module("my_rules")
    del sys.modules["my_rules"]


def test_a_global_that_a_predicate_reads_is_part_of_the_model(runs, module):
    model = Model()
    model.predicate(module.enough, [model.variable(name, range(9)) for name in "ab"])
    for module.LEAST in (0, 0, 15):
        label({"m": model}, "out", strategies="dom", work_limit=10**8)
    assert len(runs) == 2


def test_an_ordering_changes_with_what_it_reads_but_not_with_what_it_writes(runs, module):
    for module.LAST in (False, False, True):
        label("in/0.xml", "out", strategies=[module.mine], work_limit=10**8)
    assert len(runs) == 2


def make_golomb_ruler(marks):
    model = Model()
    x = [model.variable(f"x{i}", range(marks**2)) for i in range(marks)]
    for i in range(1, marks):
        model.add(x[i - 1] < x[i])
    model.all_different([b - a for a, b in itertools.combinations(x, 2)])
    model.minimize(x[-1])
    return model


def test_a_problem_with_an_objective_is_solved_when_its_optimum_is_proved():
    assert solve(make_golomb_ruler(10), "dom", work_limit=10**7).status == "sat"
    labels = label(
        {"4": make_golomb_ruler(4), "10": make_golomb_ruler(10)},
        "out",
        strategies="dom",
        work_limit=10**7,
    )
    assert labels.statuses["dom"].to_dict() == {"4": "ok", "10": "timeout"}
    assert labels.runtimes.loc["4", "dom"] == solve(make_golomb_ruler(4), "dom").work


def test_ctrl_c_while_optimising_is_no_timeout(monkeypatch):
    def interrupted(*arguments, **options):
        return dataclasses.replace(solve(*arguments, **options), interrupted=True)

    monkeypatch.setattr(solvers, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        label(make_golomb_ruler(4), "out", **WORK)
    assert Labels.load("out").runtimes.empty


def test_a_chain_changes_with_its_functions(runs, module):
    for module.LAST in (False, False, True):
        label("in/0.xml", "out", strategies=[Chain(orderings=[module.mine])], work_limit=10**8)
    assert len(runs) == 2


def test_short_runs_are_not_ties_under_a_coarse_clock(monkeypatch):
    fine = time.thread_time
    monkeypatch.setattr(time, "thread_time", lambda: fine() // 0.0156 * 0.0156)
    seconds = label("in", strategies=["dom", "deg"], time_limit=5).runtimes.values
    assert len(set(seconds.flat)) == 6
    assert seconds.min() > 0


def test_a_coarse_clock_still_moves_after_a_wait(monkeypatch):
    monkeypatch.setattr(solvers, "_measure_tick", lambda clock: 0.0156)
    monkeypatch.setattr(time, "thread_time", lambda: 0)
    clock = solvers.create_cpu_clock()
    time.sleep(0.02)
    start = clock()
    time.sleep(0.001)
    assert clock() > start


def test_labelling_goes_on_past_a_table_that_cannot_be_replaced(monkeypatch, caplog):
    label("in/0.xml", "out", **WORK)
    replace = Path.replace

    def locked(temporary_path, target):
        if target.name == "runtimes.csv":
            raise PermissionError(13, "in use")
        return replace(temporary_path, target)

    monkeypatch.setattr(Path, "replace", locked)
    monkeypatch.setattr("hh_core.labelling.session.EXPORT_INTERVAL_SECONDS", 0)
    assert len(label("in", "out", **WORK).runtimes) == len(Labels.load("out").runtimes) == 3
    assert "runtimes.csv cannot be replaced" in caplog.text
    assert json.loads(Path("out/labels.json").read_text())["racing"]


@pytest.fixture
def exported():
    names = ["plain", "it's, 100% {odd}\\", "?", "é"]
    label({name: make_csp(seed) for seed, name in enumerate(names)}, "out", **WORK)
    label({"late": make_csp(8)}, "out", strategies=["dom"], work_limit=10**8)
    labels = Labels.load("out")
    labels.runtimes.loc["plain", "deg"] = np.inf
    labels.to_aslib("scenario")
    return labels


def test_an_export_tells_timeouts_from_runs_not_made(exported):
    lines = Path("scenario/algorithm_runs.arff").read_text(encoding="utf-8").splitlines()
    assert "plain,1,deg,100000000.0,timeout" in lines
    assert "late,1,deg,100000000.0,not_applicable" in lines
    assert sum(line.endswith(",ok") for line in lines) == 8


def test_an_export_replaces_a_scenario_only_if_forced(exported):
    Path("scenario/description.txt").write_text("mine")
    arguments = ["export", "out", "--out", "scenario"]
    assert CliRunner().invoke(app, arguments).exit_code == 1
    assert Path("scenario/description.txt").read_text() == "mine"
    assert CliRunner().invoke(app, [*arguments, "--force"]).exit_code == 0
    assert "runtime_unit: work" in Path("scenario/description.txt").read_text()


def test_asf_opens_an_export(exported):
    pytest.importorskip("arff")
    reader = pytest.importorskip("asf.scenario.aslib_reader")
    described, costs, _, folds, _, maximise, budget, *_ = reader.read_aslib_scenario("scenario")
    assert set(costs.index) == set(folds.index) == set(exported.runtimes.index)
    assert costs["dom"].to_dict() == exported.runtimes["dom"].to_dict()
    assert described["kappa"].to_dict() == exported.features["kappa"].to_dict()
    assert (maximise, budget) == (False, 10**8)
