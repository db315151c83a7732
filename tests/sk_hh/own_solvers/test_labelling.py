import gzip
import json
import math
import shutil
import sqlite3
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sk_hh
from sk_hh.portfolio import Command, Labels, Metered, Portfolio
from sk_hh.portfolio.statistics import compute_file_statistics
from tests.sk_hh.own_solvers.conftest import make_shell_command, read_lines

STORED = Path(__file__).parents[1] / "stored"


def make_replay_portfolio(costs, calls, **options):
    """A portfolio that looks its runs up in a table."""

    def solver(name):
        def run(row, limit):
            calls.append(min(costs[name][row], limit))
            return costs[name][row] if costs[name][row] <= limit else math.inf

        return Metered(run)

    solvers = {name: solver(name) for name in costs}
    return Portfolio(solvers, lambda row: {"kind": row % 4}, **{"cutoff": 100, **options})


def test_only_missing_runs_are_made_and_changes_are_noticed(caplog):
    Path("a.sh").write_text('echo "$3" >> "$1"')
    Path("settings").write_text("1")
    Path("library").write_text("1")
    solvers = {"a": Command("sh a.sh log --with=settings {instance}", depends="library")}

    def label_and_list_runs():
        before = len(read_lines("log"))
        Portfolio(solvers, cutoff=60).label("in", "runs")
        return read_lines("log")[before:]

    assert label_and_list_runs() == ["in/0", "in/1", "in/2"]
    assert label_and_list_runs() == []  # though it names its log, which has changed
    Path("in/1").write_text("other")
    Path("in/3").write_text("new")
    assert label_and_list_runs() == ["in/1", "in/3"]
    assert "in/1 has changed" in caplog.text
    for name in ("a.sh", "settings", "library"):
        Path(name).write_text(Path(name).read_text() + "\n")
        assert len(label_and_list_runs()) == 4
    assert "a has changed" in caplog.text
    assert not any(b"--with" in path.read_bytes() for path in Path("runs").iterdir())


def test_a_function_changes_with_its_table_but_not_with_its_counter():
    costs, calls = {"a": [1, 2]}, []
    for _ in range(2):
        make_replay_portfolio(costs, calls).label(range(2), "runs")
    assert calls == [1, 2]
    costs["a"][1] = 3
    assert make_replay_portfolio(costs, calls).label(range(2), "runs").runtimes["a"].tolist() == [
        1,
        3,
    ]


def test_what_cannot_be_fingerprinted_is_never_reused(caplog):
    database, lock, calls = sqlite3.connect(":memory:"), threading.Lock(), []

    def locked(instance, limit):
        with lock:
            return calls.append("locked") or 1

    def querying(instance, limit):
        return calls.append("querying") or database.execute("SELECT 1").fetchone()[0]

    for _ in range(2):
        Portfolio({"a": Metered(locked), "b": Metered(querying)}, cutoff=9).label("in/0", "runs")
    database.close()
    assert calls == ["locked", "querying", "querying"]
    assert "never reused" in caplog.text


def test_a_crash_is_repeated_only_when_asked():
    portfolio = Portfolio({"a": make_shell_command("test -e licence")}, cutoff=60)
    portfolio.label("in/0", "runs")
    Path("licence").touch()
    assert portfolio.label("in/0", "runs").statuses.values.tolist() == [["crash"]]
    assert portfolio.label("in/0", "runs", retry=True).problems == {}
    assert not Path("runs/errors.csv").exists()


def test_a_memory_limit_repeats_only_what_it_could_change():
    hog = f"{sys.executable} -S -c 'b\"x\" * 100_000_000'"
    solvers = {
        "small": make_shell_command("echo small >> log"),
        "big": make_shell_command(f"echo big >> log; exec {hog}"),
    }
    for memory, status in ((70, "memout"), (70, "memout"), (900, "ok")):
        labels = Portfolio(solvers, cutoff=60, memory_mb=memory).label("in/0", "runs")
        assert labels.statuses.values.tolist() == [["ok", status]]
    assert read_lines("log") == ["small", "big", "big"]


def test_duplicate_files_have_their_own_runs_and_the_runs_are_no_instances():
    shutil.copy("in/0", "in/twin")
    portfolio = Portfolio({"a": make_shell_command("test $0 != in/twin")}, cutoff=60)
    for _ in range(2):
        statuses = portfolio.label("in", "in/runs").statuses["a"]
        assert statuses.tolist() == ["ok", "ok", "ok", "crash"]


def test_a_duplicate_that_comes_or_goes_changes_no_other_row(caplog):
    Path("in/twin").write_text(Path("in/0").read_text())
    portfolio = Portfolio({"a": make_shell_command('echo "$0" >> calls')}, cutoff=60)
    for files in (["in/0"], ["in/twin", "in/0"], ["in/twin"], ["in/0"], ["in/0", "in/twin"]):
        portfolio.label(files, "runs")
    assert read_lines("calls") == ["in/0", "in/twin"]
    assert not caplog.records


def test_state_that_the_runs_changed_is_accepted_and_any_other_edit_is_not(caplog):
    state = {"cost": 1, "calls": 0}

    def solve(instance, limit):
        state["calls"] += 1
        return state["cost"]

    portfolio = Portfolio({"a": Metered(solve)}, cutoff=60)
    for edit, call_count in [({}, 3), ({}, 3), ({"calls": 0}, 0), ({"cost": 2}, 3)]:
        state |= edit
        assert set(portfolio.label("in", "runs").runtimes["a"]) == {state["cost"]}
        assert state["calls"] == call_count
    assert "a has changed (state['cost'])" in caplog.text


def test_a_solver_that_leaves_keeps_its_runs():
    calls = []
    for names in ("ab", "a", "ab"):
        portfolio = make_replay_portfolio({"a": [1], "b": [2]}, calls)
        portfolio.solvers = {name: portfolio.solvers[name] for name in names}
        portfolio.label([0], "runs")
        assert list(Labels.load("runs").runtimes) == list(names)
    assert calls == [1, 2]


@pytest.mark.parametrize(
    ("answers", "check", "statuses"),
    [
        (["exit 10", "echo s SATISFIABLE", "exit 20"], None, ["ok", "ok", "wrong"]),
        (["echo sat", "exit 20", "echo something"], None, ["wrong", "wrong", "ok"]),
        (["exit 10", "exit 20", "exit 20"], lambda *_: True, ["ok", "wrong", "wrong"]),
        (["echo 0", "echo 1"], lambda path, text: path.read_text() == text, ["ok", "wrong"]),
        (["echo 0", "echo 1"], Command("cmp {instance} {answer}"), ["ok", "wrong"]),
        (["echo 0", "echo 1"], Command("cmp {instance} -"), ["ok", "wrong"]),
        (["echo 1", "echo x"], lambda _, text: int(text), ["ok", "wrong"]),
    ],
)
def test_a_wrong_answer_is_a_failure(answers, check, statuses):
    solvers = {
        str(n): make_shell_command(script, ok=(0, 10, 20)) for n, script in enumerate(answers)
    }
    labels = Portfolio(solvers, cutoff=60, check=check).label("in/0")
    assert labels.statuses.values.tolist() == [statuses]
    assert np.isinf(labels.runtimes.values).tolist() == [[each == "wrong" for each in statuses]]
    assert list(labels.problems) == ["in/0"]


def test_functions_contradict_by_a_yes_and_a_no_or_by_the_verdict():
    instances = {"flags": (True, "UNSAT"), "solutions": ([1], [2, 3])}
    solvers = {"a": lambda pair: pair[0], "b": lambda pair: pair[1]}
    assert list(Portfolio(solvers, cutoff=60).label(instances).problems) == ["flags"]
    labels = Portfolio(solvers, cutoff=60, verdict=len).label({"x": instances["solutions"]})
    assert "a: its answer, 1, contradicts b's, 2" in labels.problems["x"]


def test_an_optimiser_is_judged_by_its_last_quality():
    solvers = {
        "done": make_shell_command("echo o 5; echo o -2.5e1; echo c 7 nodes"),
        "anytime": make_shell_command("printf 'o 9\\no 1'; while :; do :; done"),
        "polite": make_shell_command("trap 'echo 4; exit 1' TERM; while :; do :; done"),
        "own": make_shell_command("echo best={cutoff}", quality=r"best=(\S+)"),
        "mute": make_shell_command("echo nothing"),
    }
    portfolio = Portfolio(solvers, cutoff=0.4, clock="cpu", quality=True, maximize=True)
    labels = portfolio.label("in/0", "runs")
    assert labels.runtimes.values.tolist() == [[-25, 9, 4, 0.4, math.inf]]
    labels.to_aslib("scenario")
    for directory in ("runs", "scenario"):
        scenario = sk_hh.read_scenario(directory)
        assert (scenario.cutoff, scenario.maximize) == (None, True)
        assert scenario.costs.loc["in/0", "done"] == -25
    with pytest.raises(ValueError, match="needs runtimes"):
        portfolio.label("in", frugal=True)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exit 2", "exited with code 2"),
        ("echo {", "not JSON"),
        ("""echo '{"n": "many"}'""", "'n' is 'many', not a number"),
        ("while :; do :; done", "more than 0.4 seconds"),
    ],
)
def test_an_instance_that_cannot_be_described_is_still_run(script, message):
    features = make_shell_command(
        f"""test $0 = in/0 && echo '{{"n": 1, "m": null}}' && exit; {script}"""
    )
    portfolio = Portfolio(
        {"a": make_shell_command("true")}, features, cutoff=60, feature_cutoff=0.4, clock="cpu"
    )
    labels = portfolio.label(["in/0", "in/1"])
    assert labels.features.notna().values.tolist() == [[True, False], [False, False]]
    assert labels.runtimes["a"].count() == 2
    assert message in labels.problems["in/1"]


def test_default_features_see_through_comments_and_compression():
    text = b"c made in 1999\np cnf 50 215\n1 -2 3 0\n"
    Path("f.cnf").write_bytes(text)
    Path("f.cnf.gz").write_bytes(gzip.compress(text))
    plain, packed = (compute_file_statistics(Path(name)) for name in ("f.cnf", "f.cnf.gz"))
    assert (plain["number_1"], plain["number_2_over_1"], plain["lines"]) == (50, 4.3, 2)
    assert plain | {"bytes": 0} == packed | {"bytes": 0}
    Path("empty").touch()
    assert compute_file_statistics(Path("empty")).keys() == plain.keys()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_frugal_runs_are_bounds_until_a_full_labelling_completes_them(n_jobs):
    rows = np.arange(24)
    truth = pd.DataFrame({name: np.where(rows % 4 == n, 5.0, 80) for n, name in enumerate("abcd")})
    truth.iloc[0] = [0.5, 200, 200, 200]
    calls, instances = [], {f"{row:02}": row for row in rows}
    portfolio = make_replay_portfolio(truth, calls)
    for _ in range(2):
        frugal = portfolio.label(instances, "runs", frugal=True, n_jobs=n_jobs)
    capped = (frugal.statuses == "capped").values
    assert capped.any()
    assert np.isnan(frugal.runtimes.values[capped]).all()
    assert (frugal.lower_bounds.values[capped] < truth.values[capped]).all()
    known = truth.mask(truth >= 100, math.inf).values
    assert (frugal.runtimes.values[~capped] == known[~capped]).all()
    assert sum(calls) < truth.clip(upper=100).to_numpy().sum()
    calls.clear()
    assert portfolio.fit(instances, "runs", frugal=True).solve(6).solver == "c"
    assert len(calls) <= 2
    calls.clear()
    assert (portfolio.label(instances, "runs").runtimes.values == known).all()
    assert len(calls) == capped.sum()
    assert not Path("runs/lower_bounds.csv").exists()


@pytest.mark.parametrize("spent", [None, -1, math.nan, "3"])
def test_a_meter_that_gives_no_amount_has_crashed(spent):
    labels = Portfolio({"a": Metered(lambda *_: spent)}, cutoff=9).label([0])
    assert labels.statuses.values.tolist() == [["crash"]]


def test_a_cluster_gets_the_files_and_the_functions():
    distributed = pytest.importorskip("distributed")
    solvers = {
        "a": make_shell_command("test $0 != in/0 && cat $0"),
        "f": lambda path: int(path.read_text()),
    }
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "protocol": "tcp"}
    with distributed.LocalCluster(processes=False, dashboard_address=None, **options) as cluster:
        portfolio = Portfolio(solvers, cutoff=60, quality=True)
        labels = portfolio.label(["in/0", "in/1"], scheduler=cluster.scheduler_address)
    assert labels.runtimes.values.tolist() == [[0, 0], [1, 1]]


def test_a_directory_of_format_2_opens_whole():
    labels = Labels.load(STORED / "labels-2")
    assert json.loads((STORED / "labels-2/labels.json").read_text())["format"] == 2
    assert set(labels.statuses.values.flat) == {"ok", "capped", "crash", "timeout"}
    for name in ("features", "runtimes", "lower_bounds", "statuses"):
        stored = pd.read_csv(STORED / f"labels-2/{name}.csv", index_col=0)
        pd.testing.assert_frame_equal(getattr(labels, name), stored)
    labels.to_aslib("scenario")
    for directory in (STORED / "labels-2", "scenario"):
        scenario = sk_hh.read_scenario(directory)
        assert (scenario.unit, scenario.cutoff) == ("work", 100)
        np.testing.assert_array_equal(scenario.lower_bounds, labels.lower_bounds)


def test_a_directory_of_csp_labels_is_not_taken_over():
    shutil.copytree(STORED.parents[1] / "csp_backend/stored/labels-1", "runs")
    with pytest.raises(ValueError, match="choose another directory"):
        make_replay_portfolio({"a": [1]}, []).label([0], "runs")
    assert Labels.load("runs").runtimes.shape == (1, 2)


def test_state_that_changes_late_in_a_labelling_is_no_input():
    late, calls = [], []

    def solver(row, limit):
        calls.append(row)
        late.extend([row] * (row == 2))
        return 1

    for _ in range(2):
        Portfolio({"a": Metered(solver)}, cutoff=9).label(range(3), "runs")
    assert calls == [0, 1, 2]
