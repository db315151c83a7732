import math
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from sk_hh.cli import app
from sk_hh.portfolio import Metered, Portfolio
from tests.sk_hh.own_solvers.conftest import list_running, make_shell_command, read_lines


def solve_with_plan(portfolio, schedules, presolve=(), n_jobs=1):
    """Solve as a selector with this advice would have it. Also gives what it was asked."""
    asked = []
    planner = SimpleNamespace(
        heuristics=list(portfolio.solvers),
        features=None,
        presolve=list(presolve),
        rank_heuristics=lambda values: list(portfolio.solvers),
        build_plan=lambda values, budget, n_jobs: asked.append((values, budget)) or schedules,
    )
    outcome = portfolio._follow_planner(planner, "in/0", n_jobs)
    return outcome, [each[:2] for each in outcome.tries], asked


def make_metered_portfolio(**costs):
    solvers = {name: Metered(lambda _, limit, cost=cost: cost) for name, cost in costs.items()}
    return Portfolio(solvers, lambda _: {"n": 1}, cutoff=100)


def test_a_presolver_that_succeeds_spares_the_features():
    outcome, _, asked = solve_with_plan(
        make_metered_portfolio(a=1, b=50), [[("b", 98)]], presolve=[("a", 2)]
    )
    assert (outcome.solver, outcome.seconds, asked) == ("a", 1, [])


def test_the_schedule_is_followed_in_the_time_that_is_left():
    schedule = [("a", 1), ("b", 10), ("c", 87)]
    outcome, tries, asked = solve_with_plan(
        make_metered_portfolio(a=9, b=50, c=89), [schedule], presolve=[("a", 2)]
    )
    assert asked == [({"n": 1}, 98)]
    assert tries == [("a", "timeout"), ("b", "timeout"), ("c", "timeout")]
    assert (outcome.solved, outcome.solver, outcome.seconds) == (False, None, 100)
    outcome, *_ = solve_with_plan(
        make_metered_portfolio(a=9, b=50, c=30), [schedule], presolve=[("a", 2)]
    )
    assert (outcome.solver, outcome.seconds) == ("c", 42)


def test_metered_solvers_side_by_side_cost_what_the_first_does():
    outcome, *_ = solve_with_plan(
        make_metered_portfolio(a=40, b=30, c=50), [[(name, 100)] for name in "abc"], n_jobs=3
    )
    assert (outcome.solver, outcome.seconds) == ("b", 30)


def test_the_next_best_takes_over_from_a_crash_or_a_rejected_answer():
    solvers = {
        "lies": make_shell_command("echo no"),
        "right": make_shell_command("cat $0"),
        "crashes": make_shell_command("exit 1"),
    }
    portfolio = Portfolio(solvers, cutoff=60, check=lambda _, text: text != "no\n")
    outcome, tries, _ = solve_with_plan(portfolio, [[("crashes", 60)]])
    assert tries == [("crashes", "crash"), ("lies", "wrong"), ("right", "ok")]
    assert (outcome.answer, outcome.exit_code) == ("0\n", 0)


@pytest.mark.parametrize("features", [make_shell_command("sleep 300"), lambda _: 1 / 0])
def test_an_instance_is_solved_without_its_features(features):
    portfolio = Portfolio(
        {"a": make_shell_command("true")}, features, cutoff=60, feature_cutoff=0.2
    )
    outcome, _, [(values, _)] = solve_with_plan(portfolio, [[("a", 60)]])
    assert (outcome.solved, values) == (True, None)


def test_the_losers_are_stopped_when_one_wins():
    solvers = {
        "slow": make_shell_command("sleep 300 & echo $PPID >> supervisors; echo $! >> pids; wait"),
        "fast": make_shell_command(
            "echo $PPID >> supervisors; until test -s pids; do sleep 0.01; done"
        ),
    }
    portfolio = Portfolio(solvers, cutoff=300)
    for _ in range(2):
        outcome, tries, _ = solve_with_plan(portfolio, [[("slow", 300)], [("fast", 300)]], n_jobs=2)
        assert (outcome.solver, tries, list_running()) == ("fast", [("fast", "ok")], [])
        Path("pids").unlink()
    assert len(set(Path("supervisors").read_text().split())) == 2  # a loser's is used again


def test_the_best_quality_wins_though_it_comes_later():
    solvers = {
        "quick": make_shell_command("echo 1"),
        "good": make_shell_command("sleep 0.1; echo 2"),
    }
    portfolio = Portfolio(solvers, cutoff=60, quality=True, maximize=True)
    outcome, *_ = solve_with_plan(portfolio, [[(name, math.inf)] for name in solvers], n_jobs=2)
    assert (outcome.solver, outcome.quality) == ("good", 2)


def test_a_fitted_portfolio_pickles_and_keeps_its_worker():
    def solver(parity):
        return lambda n: (__import__("os").getpid(), 1 / (n % 2 == parity))

    portfolio = Portfolio({"even": solver(0), "odd": solver(1)}, lambda n: {"odd": n % 2}, cutoff=9)
    with pytest.raises(ValueError, match="call fit"):
        portfolio.solve(1)
    portfolio.fit(range(12), random_state=0)
    first, second = portfolio.solve(100), portfolio.solve(101)
    assert (first.solver, second.solver) == ("even", "odd")
    assert first.answer == second.answer
    Path("pids").write_text(str(first.answer[0]))
    portfolio.solvers, portfolio.features = {"even": abs}, None
    with pytest.raises(ValueError, match="lacks: 'odd'"):
        pickle.loads(pickle.dumps(portfolio)).solve(1)
    portfolio.close()
    assert list_running() == []


TOML = """
cutoff = 60
[solvers.small]
command = "sh solver.sh -lt {instance}"
ok = [10, 20]
[solvers.large]
command = ["sh", "solver.sh", "-ge", "{instance}"]
ok = 10
"""


def test_three_commands_lead_from_a_directory_to_a_solver(caplog):
    Path("tools").mkdir()
    Path("tools/p.toml").write_text(TOML)
    Path("tools/solver.sh").write_text(
        r"""test $(cat "$2") $1 50 || exit 1; echo note >&2; printf '%s\377\r\n' $1; exit 10"""
    )
    for number in range(3, 100, 6):
        Path(f"in/{number}").write_text(str(number))
    for line in ("label tools/p.toml in --out runs -j 2", "train runs --out model.npz"):
        result = CliRunner().invoke(app, line)
        assert result.exit_code == 0, result.output
    arguments = ["run", "tools/p.toml", "model.npz"]
    script = (
        "import sys; from sk_hh.__main__ import main\n"
        "try: main()\n"
        "finally: open('modules', 'w').write('\\n'.join(sys.modules))"
    )
    ran = subprocess.run([sys.executable, "-c", script, *arguments, "in/93"], capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (10, b"-ge\xff\r\n", b"note\n")
    assert not {"csp_backend", "numba", "pandas", "scipy", "sklearn", "typer"} & set(
        read_lines("modules")
    )
    for name in ("-", "/dev/stdin"):
        with Path("in/93").open() as stdin:
            words = [sys.executable, "-m", "sk_hh", *arguments, name]
            assert subprocess.run(words, stdin=stdin, capture_output=True).stdout == ran.stdout
    Path("bad.gz").write_bytes(b"\x1f\x8b93")
    result = CliRunner().invoke(app, [*arguments, "bad.gz"])
    assert "truncated or damaged" in caplog.text
    assert "Traceback" not in caplog.text
    Path("word").write_text("neither")
    result = CliRunner().invoke(app, [*arguments, "word"])
    assert (result.exit_code, result.stdout) == (124, "")
    assert "large: crash" in result.stderr
    for words, code, message in [
        ([*arguments, "absent"], 1, "error: absent: No such file"),
        ([*arguments, "in"], 1, "error: in: Is a directory"),
        (["run", "tools/p.toml", "word", "in/93"], 1, "error: word"),
        ([*arguments, "in/93", "--jobs", "0"], 2, "'0' is not a whole number above 0"),
        (["run", "-j2", "-v", *arguments[1:], "in/93"], 10, "large: ok"),
    ]:
        result = CliRunner().invoke(app, words)
        assert (result.exit_code, message in result.stderr) == (code, True), result.stderr


def test_a_solver_that_always_fails_is_pointed_out():
    Path("p.toml").write_text("""cutoff = 60\nsolvers.a = "sh -c 'exit 10'" """)
    result = CliRunner().invoke(app, "label p.toml in --out runs")
    assert result.exit_code == 1
    assert "exited with code 10; if that means solved, list it under ok" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cutoff = ", "not valid TOML"),
        ("solvers.a = 'true'", "cutoff is missing"),
        ("cutoff = 1", "no solver"),
        ("cutoff = '1'", "cutoff must be a number"),
        ("cutoff = -1\nsolvers.a = 'true'", "cutoff must be a positive number"),
        ("cutof = 1", "did you mean 'cutoff'"),
        ("[solvers.a]\ncommand = 'true'\ncutoff = 1", "solvers.a: cutoff belongs at the top"),
        ("[solvers]\na = 'true'\nfeatures = 'x'", "belongs at the top"),
        ("[solvers.a]\nok = [1]", "solvers.a: command is missing"),
        ("[solvers.a-1.2]\ncommand = 'true'", "a name with a dot in quotes"),
        ("solvers.a = {command = 'true', ok = ['10']}", "ok must list exit codes"),
        ("solvers.a = {command = 'true', answer = '('}", "not a regular expression"),
        ("solvers.a = 'cat {instance} | wc'", "no shell runs it"),
        ("solvers.a = 'cat {file}'", "write {instance}"),
        ("solvers.a = 'cat \"x'", "cannot be split"),
        ("cutoff = 1\nsolvers.a = 'no-such-solver'", "was not found"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    Path("p.toml").write_text(text)
    result = CliRunner().invoke(app, "label p.toml in --out runs")
    assert result.exit_code == 1
    assert message in result.stderr
    assert not Path("runs").exists()
