"""What counts as a change, and what a run directory survives."""

import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import sk_hh
from sk_hh.portfolio import Command, Labels, Metered, Portfolio
from tests.sk_hh.own_solvers.conftest import make_shell_command, read_lines

STORED = Path(__file__).parents[1] / "stored"


def label_qualities(solver):
    return (
        Portfolio({"a": solver}, cutoff=60, quality=True).label("in", "runs").runtimes["a"].tolist()
    )


@pytest.mark.parametrize(
    ("line", "edited"),
    [
        ("sh -c 'sh inner.sh $0' {instance}", "inner.sh"),
        ("sh tools/outer.sh {instance}", "tools/sibling.sh"),
        ("python tools/main.py {instance}", "tools/deep.py"),
        ("python -S tools/main.py {instance}", "tools/deep.py"),
        ("python tools/reads.py {instance}", "settings"),
    ],
)
def test_an_edit_to_a_file_that_a_command_loads_is_noticed(line, edited, caplog):
    Path("tools").mkdir()
    files = {"inner.sh": "echo 1", "tools/sibling.sh": "echo 1", "settings": "1"}
    files["tools/outer.sh"] = '. "$(dirname "$0")/sibling.sh"'
    files |= {"tools/main.py": "import helper", "tools/helper.py": "import deep"}
    files |= {"tools/deep.py": "print(1)", "tools/reads.py": "print(open('settings').read())"}
    for name, text in files.items():
        Path(name).write_text(text)
    command = Command(line.replace("python", sys.executable))
    assert label_qualities(command) == label_qualities(command) == [1, 1, 1]
    assert "has changed" not in caplog.text
    Path(edited).write_text(files[edited].replace("1", "22"))
    assert label_qualities(command) == [22, 22, 22]
    assert f"a has changed ({edited})" in caplog.text


def test_an_edit_to_a_module_that_a_function_imports_is_noticed(monkeypatch, caplog):
    def solve(instance):
        import helper

        return helper.VALUE

    monkeypatch.syspath_prepend(Path.cwd())
    Path("helper.py").write_text("from deep import VALUE")
    for text, value, report_count in [("1", 1, 0), ("1  # a comment", 1, 0), ("22", 22, 1)]:
        Path("deep.py").write_text(f"VALUE = {text}")
        assert label_qualities(solve) == [value] * 3
        assert caplog.text.count("a has changed (deep.py)") == report_count


def test_an_edit_to_a_script_that_a_function_starts_is_noticed():
    for value in (1, 2):
        Path("solver.sh").write_text(f"echo {value}")
        qualities = label_qualities(
            lambda _: int(subprocess.check_output("sh solver.sh", shell=True))
        )
        assert qualities == [value] * 3


def test_a_settings_file_that_is_edited_during_labelling_is_still_an_input():
    Path("settings.txt").write_text("1\n")
    Path("edit").touch()
    script = "cat $0; if test $1 = in/1 && rm ed'it'; then echo 2 > $0; fi"
    command = Command(["sh", "-c", script, "settings.txt", "{instance}"])
    assert label_qualities(command) == [2, 2, 2]
    Path("settings.txt").write_text("3\n")
    assert label_qualities(command) == [3, 3, 3]


def test_runs_of_a_program_that_was_replaced_and_restored_are_discarded():
    for name, text in (("original", "1"), ("other", "2"), ("solver", "1")):
        Path(name).write_text(f"#!/bin/sh\necho {text}\n")
        Path(name).chmod(0o755)
    replacements = ["other", "original"]

    def compute_features(path):
        if path.name != "0" and not Path(f"seen-{path.name}").exists():
            Path(f"seen-{path.name}").touch()
            shutil.copy(replacements[int(path.name) - 1], "solver")
        return {"n": 1}

    portfolio = Portfolio({"a": Command("./solver")}, compute_features, cutoff=60, quality=True)
    assert portfolio.label("in", "runs").runtimes["a"].tolist() == [1, 1, 1]


def test_a_declared_version_keeps_or_discards_runs(caplog):
    Path("solver.sh").write_text("echo 1")
    assert label_qualities(Command("sh solver.sh")) == [1, 1, 1]
    Path("solver.sh").write_text("echo 2")
    assert label_qualities(Command("sh solver.sh")) == [2, 2, 2]
    version = re.search(r"declare the version '(\w+)'", caplog.text)[1]
    assert label_qualities(Command("sh solver.sh", version=version)) == [1, 1, 1]
    assert label_qualities(Command("sh solver.sh", version=2)) == [2, 2, 2]


def test_a_project_can_be_moved(monkeypatch, tmp_path):
    Path("solver.sh").write_text("echo run >> calls; cat value")
    Path("value").write_text("1")
    label_qualities(Command("sh solver.sh"))
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy")))
    label_qualities(Command("sh solver.sh"))
    assert len(read_lines("calls")) == 3
    Path("value").write_text("2")
    assert label_qualities(Command("sh solver.sh")) == [2, 2, 2]


@pytest.mark.parametrize("kind", ["function", "metered", "check"])
def test_a_run_does_not_depend_on_the_first_instance(kind, caplog):
    def read_number(path, *_):
        return 1 + int(path.resolve().read_text())

    solver = {"function": read_number, "metered": Metered(read_number), "check": Command("cat")}
    portfolio = Portfolio(
        {"a": solver[kind]}, cutoff=60, check=read_number if kind == "check" else None
    )
    before = portfolio.label("in", "runs").runtimes
    Path("in").rename("moved")
    assert portfolio.label("moved", "runs").runtimes.values.tolist() == before.values.tolist()
    assert "has changed" not in caplog.text


def test_a_cached_file_counts_for_each_function_in_a_worker():
    def solve(instance, cache=[]):  # noqa: B006
        cache[:] = cache or [int(Path("value").read_text())]
        return cache[0]

    portfolio = Portfolio({"a": solve}, lambda _: {"n": 1}, cutoff=60, quality=True)
    for value in (1, 2):
        Path("value").write_text(str(value))
        assert portfolio.label("in", "runs").runtimes["a"].tolist() == [value] * 3


def test_a_solution_file_that_the_check_reads_is_an_output():
    solver = make_shell_command("echo run >> calls; cp $0 solution")
    portfolio = Portfolio(
        {"a": solver},
        cutoff=60,
        check=lambda path, _: Path("solution").read_text() == path.read_text(),
    )
    assert portfolio.label("in", "runs").statuses["a"].tolist() == ["ok"] * 3
    assert len(read_lines("calls")) == 3


def test_a_log_that_only_some_runs_append_to_is_an_output():
    Path("solver.log").touch()
    script = "echo run >> calls; test $1 = in/0 || echo warning >> $0; echo 1"
    command = Command(["sh", "-c", script, "solver.log", "{instance}"])
    assert label_qualities(command) == [1, 1, 1]
    Path("calls").unlink()
    assert label_qualities(command) == [1, 1, 1] and not read_lines("calls")


def test_a_settings_file_that_is_edited_in_two_labellings_is_still_an_input():
    script = "cat $0; if test $1 = in/1 && rm ed'it'; then echo 9 > $0; fi"
    command = Command(["sh", "-c", script, "settings.txt", "{instance}"])
    for value in (1, 2):
        Path("settings.txt").write_text(f"{value}\n")
        Path("edit").touch()
        assert label_qualities(command) == [9, 9, 9]
    Path("settings.txt").write_text("3\n")
    assert label_qualities(command) == [3, 3, 3]


def test_a_log_is_an_output_after_runs_of_format_2_are_adopted():
    Path("solver.sh").write_text("echo run | tee -a solver.log")
    portfolio = Portfolio({"a": Command("sh solver.sh")}, cutoff=60)
    Path("solver.log").touch()
    portfolio.label("in/0", "runs")
    with closing(sqlite3.connect("runs/runs.sqlite")) as connection, connection:
        # As adoption leaves them: no CPU time, and the log's digest at that time.
        connection.execute("UPDATE runs SET cpu_seconds = NULL, is_stale = 0")
        connection.execute(
            "UPDATE file_sets SET files = json_replace(files, '$.\"solver.log\"', 'digest' || id)"
        )
    portfolio.label("in", "runs")
    run_count = len(read_lines("solver.log"))
    assert portfolio.label("in", "runs").statuses["a"].tolist() == ["ok"] * 3
    assert len(read_lines("solver.log")) == run_count


def test_a_counter_that_another_solver_advances_is_no_change():
    calls = []
    solver = Metered(lambda *_: calls.append(1) or 1)
    for names in ("a", "ab", "ab"):
        Portfolio(dict.fromkeys(names, solver), cutoff=9).label("in", "runs")
    assert len(calls) == 6


def test_a_format_2_directory_resumes_and_still_notices_changes():
    shutil.copytree(STORED / "resumable-2", "runs")
    namespace = {"__name__": "__main__"}
    exec(Path("runs/solver.txt").read_text(), namespace)
    portfolio = Portfolio({"a": Metered(namespace["solve"])}, cutoff=100)
    assert portfolio.label(range(4), "runs").runtimes["a"].tolist() == [1, 3, 5, 7]
    assert namespace["calls"] == [3]
    namespace["SLOPE"] = 3
    assert portfolio.label(range(4), "runs").runtimes["a"].tolist() == [1, 4, 7, 10]


def test_reading_a_live_directory_loses_no_other_process_runs():
    Path("p.toml").write_text("cutoff = 60\nsolvers.b = 'true'")
    arguments = [sys.executable, "-m", "sk_hh", "label", "p.toml", "in", "-o", "runs", "-j", "1"]
    processes = []

    def solve(instance, limit):
        if instance.name == "2":
            assert len(Labels.load("runs").runtimes) == 2
            processes.append(subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True))
            assert "in use by another command" in processes[0].stderr.readline()
        return 1

    assert not Portfolio({"a": Metered(solve)}, cutoff=9).label("in", "runs").problems
    with processes[0] as process:
        assert process.wait() == 0
    assert Labels.load("runs").statuses["b"].tolist() == ["ok"] * 3


def test_the_store_is_the_source_and_a_damaged_one_is_refused():
    Portfolio({"a": Metered(lambda *_: 987.5)}, cutoff=1000).label("in", "runs")
    table, store = Path("runs/runtimes.csv"), Path("runs/runs.sqlite")
    table.write_bytes(table.read_bytes()[:-5])
    assert sk_hh.read_scenario("runs").costs["a"].tolist() == [987.5] * 3
    for size in (store.stat().st_size - 100, 8192):
        store.write_bytes(store.read_bytes()[:size])
        with pytest.raises((OSError, ValueError), match=r"runs\.sqlite.*(damaged|malformed)"):
            sk_hh.read_scenario("runs")
    store.unlink()
    with pytest.raises(ValueError, match=r"runtimes\.csv: the last line is truncated"):
        sk_hh.read_scenario("runs")


def test_an_exported_quality_scenario_has_no_missing_performance_and_has_its_limits():
    solvers = {"a": make_shell_command("test $0 != in/1 && cat $0")}
    Portfolio(solvers, cutoff=60, memory_mb=500, quality=True).label("in").to_aslib("scenario")
    assert "'in/1',1,a,2.0,crash" in read_lines("scenario/algorithm_runs.arff")
    limits = {"algorithm_cutoff_time: 60.0", "algorithm_cutoff_memory: 500.0"}
    assert limits <= set(read_lines("scenario/description.txt"))


def test_a_format_3_directory_opens_whole():
    labels = Labels.load(STORED / "labels-3")
    assert labels.statuses.values.tolist() == [["ok", "crash"], ["ok", "timeout"], ["ok", "ok"]]
    assert labels.runtimes["a"].tolist() == [1, 2, 3] and labels.features["n"].tolist() == [0, 1, 2]
