"""Limits hold from outside, on real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from hh_core.execution.runs import Instance, Limits, RunRequest
from hh_core.execution.slots import Slot
from hh_core.execution.supervisor import OUTPUT_TAIL_BYTES, TRUNCATION_MARKER
from sk_hh.portfolio import Command, Labels, Portfolio
from sk_hh.portfolio.adapters import RunOptions, SolverAdapter
from tests.sk_hh.own_solvers.conftest import (
    list_running,
    make_shell_command,
    read_lines,
    wait_until,
)

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets orphans be adopted")

# A child, an orphan in a session of its own, and a parent that ignores SIGTERM.
PROCESS_TREE = (
    "trap '' TERM; sleep 300 & echo $! >> pids; (setsid sleep 300 & echo $! >> pids);"
    "echo $$ >> pids;"
)


@linux
@pytest.mark.parametrize(("end", "status"), [("while :; do :; done", "timeout"), ("exit", "ok")])
def test_no_descendant_outlives_a_run(end, status):
    # On the CPU clock only the loop reaches the cutoff, however loaded the machine is.
    solvers = {"a": make_shell_command(PROCESS_TREE + end)}
    labels = Portfolio(solvers, cutoff=0.3, clock="cpu").label("in/0")
    assert labels.statuses.loc["in/0", "a"] == status
    assert len(read_lines("pids")) == 3
    assert list_running() == []


@linux
@pytest.mark.parametrize(("ending", "jobs"), [(signal.SIGINT, 1), (signal.SIGKILL, 2)])
def test_no_descendant_outlives_the_parent(ending, jobs):
    Path("solver.sh").write_text(f"test $1 = in/0 && exit; {PROCESS_TREE} wait")
    Path("p.toml").write_text("cutoff = 300\nsolvers.a = 'sh solver.sh {instance}'")
    Path("scratch").mkdir()
    arguments = ["-m", "sk_hh", "label", "p.toml", "in", "--out", "runs", "--jobs", str(jobs)]
    with subprocess.Popen(
        [sys.executable, *arguments],
        start_new_session=True,
        env={**os.environ, "TMPDIR": str(Path("scratch").absolute())},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            wait_until(lambda: len(read_lines("pids")) == 3 * jobs)
        finally:
            os.killpg(parent.pid, ending)
    wait_until(lambda: not list_running() and not any(Path("scratch").iterdir()))
    assert Labels.load("runs").statuses.to_dict() == {"a": {"in/0": "ok"}}


def test_a_solver_ends_with_a_supervisor_that_is_killed():
    solver = make_shell_command("sleep 300 & echo $! >> pids; sleep 0.3; kill -9 $PPID; wait")
    labels = Portfolio({"a": solver, "b": make_shell_command("true")}, cutoff=60).label("in/0")
    assert "died twice" in labels.problems["in/0"]
    assert list(labels.runtimes) == ["b"]
    wait_until(lambda: not list_running())


@linux
def test_a_solver_dies_when_the_command_and_its_supervisor_are_both_killed():
    Path("solver.sh").write_text("sleep 300 & echo $PPID > supervisor; echo $! >> pids; wait")
    Path("p.toml").write_text("cutoff = 300\nsolvers.a = 'sh solver.sh {instance}'")
    arguments = ["-m", "sk_hh", "label", "p.toml", "in", "--out", "runs", "--jobs", "1"]
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | {"TMPDIR": "."}) as parent:
        wait_until(lambda: read_lines("pids"))
        supervisor = psutil.Process(int(read_lines("supervisor")[0]))
        wait_until(lambda: supervisor.num_threads() > 2)  # it has finished starting the solver
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):
            for process_id in (parent.pid, supervisor.pid):
                os.kill(process_id, signal_number)
    wait_until(lambda: not list_running())


def test_the_whole_tree_has_the_grace_period():
    Path("solver.sh").write_text(
        "trap 'sleep 0.2; echo o 1; exit' TERM; echo o 9; while :; do :; done"
    )
    solvers = {"a": make_shell_command("sh solver.sh; echo done >&2")}
    labels = Portfolio(solvers, cutoff=0.2, quality=True, clock="cpu").label("in/0")
    assert labels.runtimes.values.tolist() == [[1]]


@pytest.mark.parametrize("missing", ["in/0", "in/2"])
def test_a_program_that_is_missing_on_one_instance_is_a_crash_there(missing):
    solvers = {"a": make_shell_command(f"test $0 != {missing} || no-such-solver")}
    statuses = Portfolio(solvers, cutoff=60).label("in", "runs").statuses["a"]
    assert statuses[statuses != "ok"].to_dict() == {missing: "crash"}


def test_a_whole_cutoff_is_passed_as_whole_seconds():
    solvers = {"a": Command(["sh", "-c", "echo $0 >> cutoffs", "{cutoff}"])}
    portfolio = Portfolio(solvers, cutoff=110).fit("in", frugal=True)
    assert portfolio.solve("in/0").solved
    portfolio.close()
    assert all(line.isdecimal() for line in read_lines("cutoffs"))
    assert read_lines("cutoffs")[0] == "5"


def test_failures_are_distinguished_and_none_is_a_success():
    # Neither child is past the limit alone.
    hog = f"{sys.executable} -S -c 'import time; x = b\"x\" * 70_000_000; time.sleep(300)'"
    solvers = {
        "fine": make_shell_command("exit 20", ok=(10, 20)),
        "exits": make_shell_command("seq 9999 >&2; echo bad input >&2; exit 3"),
        "dies": make_shell_command("kill -SEGV $$"),
        "shrugs": make_shell_command("echo s UNKNOWN"),
        "silent": make_shell_command("true", answer="^result"),
        "hogs": make_shell_command(f"{hog} & {hog}"),
    }
    labels = Portfolio(solvers, cutoff=60, memory_mb=120).label("in/0", "runs")
    expected = ["ok", "crash", "crash", "crash", "crash", "memout"]
    assert labels.statuses.values.tolist() == [expected]
    assert np.isinf(labels.runtimes.values).tolist() == [[each != "ok" for each in expected]]
    messages = Labels.load("runs").errors.set_index("solver")["message"]
    assert messages["exits"].startswith("exited with code 3\n")
    assert messages["exits"].endswith("9999\nbad input")
    assert len(messages["exits"]) < 2100
    assert "signal 11" in messages["dies"]
    assert "exits: exited with code 3: bad input" in labels.problems["in/0"]


def test_a_functions_failures_are_distinguished():
    def solver(kind):
        print("working on", kind)
        if kind == "spawns":
            Path("pids").write_text(str(subprocess.Popen(["sleep", "300"]).pid))
        if kind in ("hangs", "hogs"):
            _held = b"x" * 200_000_000 * (kind == "hogs")
            time.sleep(300)
        if kind == "dies":
            os._exit(0)
        return {"raises": lambda: 1 / 0, "quits": sys.exit}.get(kind, int)()

    kinds = {"raises": "crash", "quits": "crash", "spawns": "ok", "dies": "crash"}
    kinds |= {"hogs": "memout", "returns": "ok"}
    portfolio = Portfolio({"f": solver}, cutoff=60, memory_mb=150)
    labels = portfolio.label({kind: kind for kind in kinds})
    assert labels.statuses["f"].to_dict() == kinds
    assert labels.errors.loc["raises", "message"].endswith("ZeroDivisionError: division by zero")
    assert "working on dies" in labels.errors.loc["dies", "message"]
    assert list_running() == []
    labels = Portfolio({"f": solver}, cutoff=0.1).label({"hangs": "hangs"})
    assert labels.statuses.values.tolist() == [["timeout"]]


def test_a_function_is_not_charged_for_its_imports_and_sees_todays_globals(monkeypatch):
    Path("slow_module.py").write_text(
        "import os, time\n"
        f"while os.getpid() != {os.getpid()} and time.process_time() < 1: pass\n"
        "VALUE = 1\n"
        "def solve(instance): return VALUE\n"
    )
    monkeypatch.syspath_prepend(".")
    module = __import__("slow_module")
    del sys.modules["slow_module"]
    monkeypatch.setitem(sys.modules, "slow_module", module)
    module.VALUE = 7
    labels = Portfolio({"f": module.solve}, cutoff=0.5, quality=True, clock="cpu").label("in")
    assert labels.runtimes["f"].tolist() == [7, 7, 7]


def test_a_long_output_keeps_its_head_and_tail():
    flood = make_shell_command(
        "echo first; yes | head -c 30000000 | tee /dev/stderr; echo s UNSATISFIABLE"
    )
    settings, slot = (
        Portfolio({"a": flood}, cutoff=60)._get_settings(),
        Slot(allows_in_process=True),
    )
    solver = SolverAdapter("a", settings, RunOptions(output_bytes=100))
    result = solver.run(RunRequest(solver, Instance("", "", Path("in/0")), Limits(60)), slot)
    slot.close()
    assert (result.verdict, result.is_truncated) == ("unsat", True)
    assert result.answer.startswith("first\n")
    assert len(result.answer) == 100 + len(TRUNCATION_MARKER) + OUTPUT_TAIL_BYTES
    assert len(result.error_output) < 100_000


def test_labelling_leaves_no_process():
    before = psutil.Process().children(recursive=True)
    Portfolio({"a": Command("true"), "f": len}, cutoff=60).label({"x": "xy"}, n_jobs=2)
    assert set(psutil.Process().children(recursive=True)) <= set(before)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-solver {instance}", "'no-such-solver' was not found"),
        ("in/0 {instance}", "is not executable"),
        ("sh absent.sh {instance}", "absent.sh was not found"),
    ],
)
def test_a_missing_program_is_an_error_before_any_run(command, message):
    portfolio = Portfolio({"a": make_shell_command("touch ran"), "b": Command(command)}, cutoff=60)
    with pytest.raises(OSError, match=f"b: .*{message}"):
        portfolio.label("in", "runs")
    assert os.listdir() == ["in"]  # noqa: PTH208


def test_a_program_that_cannot_start_is_no_column_of_failures():
    Path("solver").write_text("#!/no/such/interpreter\n")
    Path("solver").chmod(0o755)
    with pytest.raises(OSError, match="a: it cannot be run"):
        Portfolio({"a": Command("./solver {instance}")}, cutoff=60).label("in", "runs")
    assert Labels.load("runs").runtimes.empty


@pytest.mark.parametrize(
    "line", ["env no-such-solver {instance}", "sh -c no-such-solver", "python -m no-such-solver"]
)
def test_a_program_that_a_wrapper_cannot_find_is_no_column_of_failures(line):
    with pytest.raises(OSError, match=r"a: it cannot be run: .*no-such-solver"):
        Portfolio(
            {"a": Command(line.replace("python", sys.executable), ok=(0, 1))}, cutoff=60
        ).label("in")


def test_an_instance_that_is_no_file_still_reaches_standard_input():
    portfolio = Portfolio({"a": Command("grep -x 1")}, cutoff=60)
    labels = portfolio.label({"file": "in/1", "number": 1, "missing": "in/9"})
    assert labels.statuses["a"].tolist() == ["ok", "ok", "crash"]


def test_file_names_are_data():
    names = ["a b", "$(touch x)", "; touch x", "-n", 'it\'s "so"', "{cutoff}", "new\nline", "é*"]
    names += [os.fsdecode(b"\xff")] * (sys.platform == "linux")
    for number, name in enumerate(names):
        Path(name).write_text(f"{number}\n")
    solvers = {"named": Command("cat {instance}"), "piped": Command("cat")}
    labels = Portfolio(solvers, cutoff=60, quality=True).label(names, "runs")
    assert labels.runtimes.values.tolist() == [[number] * 2 for number in range(len(names))]
    assert not Path("x").exists()


def test_a_line_is_split_as_people_type_it():
    command = Command("""a\N{NO-BREAK SPACE}--in={instance} 'b c' "|" #1 {"d":1}""")
    assert command.fill({"instance": "x y"}) == ["a", "--in=x y", "b c", "|", "#1", "{d:1}"]
