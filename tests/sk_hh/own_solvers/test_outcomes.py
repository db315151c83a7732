"""What counts as solved. The outputs have the form that the named solvers print."""

import enum
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sk_hh
from csp_backend import Status
from sk_hh.portfolio import Command, Portfolio
from sk_hh.portfolio.outcomes import classify_output, classify_value, parse_quality, strip_ansi
from tests.sk_hh.own_solvers.conftest import make_shell_command

FAILURE = "failure"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("timeout\n", FAILURE),  # z3
        ('unsat\n(error "model is not available")\n', "unsat"),
        ("sat\n(\n  (define-fun x () Int\n    2)\n)\n", "sat"),
        ("c UNKNOWN\n", FAILURE),  # CaDiCaL
        ("c time limit 60\nc timeout: 60\ns SATISFIABLE\nv 1 0\nc unknown\n", "sat"),
        ("CPU time   : 1.0 s\n\nINDETERMINATE\n", FAILURE),  # MiniSat
        ("s UNKNOWN (timeout)\r\n", FAILURE),
        ("SATISFIABLE\n\nTIME LIMIT   : 1\nModels       : 3+\n", FAILURE),  # clingo
        ("OPTIMUM FOUND\n\nModels       : 3\n  Optimum    : yes\n", "sat"),
        ("=====UNKNOWN=====\n", FAILURE),  # MiniZinc
        ("=====ERROR=====\n", FAILURE),
        ("x = 1;\n----------\n% Time limit exceeded!\n", FAILURE),
        ("x = 1;\n----------\n==========\n", "sat"),
        ("=====UNSATISFIABLE=====\n", "unsat"),
        (
            "  Status            Time limit reached\n  Solution status   feasible\n",
            FAILURE,
        ),  # HiGHS
        ("Model status        : Iteration limit reached\n", FAILURE),
        ("  Status            Optimal\n  Solution status   feasible\n", "sat"),
        ("  Status            Infeasible\n  Solution status   -\n", "unsat"),
        ("\x1b[92ms SATISFIABLE\x1b[0m\n\x1b[91md INCOMPLETE EXPLORATION\x1b[0m\n", "sat"),  # ACE
        ("\x1b[91ms UNKNOWN\x1b[0m\n", FAILURE),
        ("o 9\ns SATISFIABLE\nd BOUND  9\n\nd INCOMPLETE EXPLORATION\n", FAILURE),
        ("\x1b[91m\n! ERROR: The class x cannot be found.\n", FAILURE),
        ("% SZS status GaveUp for problem\n", FAILURE),
        ("status: MODEL_INVALID\n", FAILURE),
        ("Gave up after 100 restarts.\n", FAILURE),
        ("unknown variables: 3\ntimeout = 60\nerror: 0.001\nlimit 5\n", None),
        ("Time limit: unlimited\nTimeout for each restart: 5\n42\nTimed out: False\n", None),
        ("s UNSATISFIABLE\nSatisfiable: no\nError: none\n", "unsat"),
        pytest.param("d BOUND 1\n" * 20_000, None, id="many bounds"),
        pytest.param("c log\n" * 10**5 + "s SATISFIABLE\n" + "v 1\n" * 10**5, "sat", id="long"),
    ],
)
def test_an_output_is_classified(output, expected):
    classification = classify_output(strip_ansi(output), "", 0, (0,), None)
    assert (FAILURE if classification.failure else classification.verdict) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("unknown", FAILURE),
        (Status.UNKNOWN, FAILURE),
        (enum.Enum("Result", "TIME_LIMIT").TIME_LIMIT, FAILURE),
        (SimpleNamespace(status=Status.UNKNOWN), FAILURE),
        ({"status": "timeout"}, FAILURE),
        (("unknown", None), FAILURE),
        (type("Pybind11Enum", (), {"__members__": {}, "name": "kTimeLimit"})(), FAILURE),
        (Status.OPTIMAL, "sat"),
        (np.False_, "unsat"),
        ([3, 1, 2], None),
        (np.arange(3), None),
    ],
)
def test_a_return_value_is_classified(value, expected):
    classification = classify_value(value)
    assert (FAILURE if classification.failure else classification.verdict) == expected


def test_none_fails_only_for_a_function_that_answers_elsewhere():
    solvers = {"partial": lambda n: None if n == 2 else [n], "silent": lambda n: None}
    statuses = Portfolio(solvers, cutoff=60).label(range(3)).statuses
    assert statuses.values.T.tolist() == [["ok", "ok", "crash"], ["ok"] * 3]
    portfolio = Portfolio({"partial": solvers["partial"]}, cutoff=60).fit(range(3))
    assert [portfolio.solve(n).solved for n in (1, 2)] == [True, False]
    other = Portfolio(portfolio.solvers, cutoff=60)
    sk_hh.save(portfolio.selector_, "model.npz")
    other.selector_ = sk_hh.load("model.npz")
    assert not other.solve(2).solved
    portfolio.close()
    other.close()


def test_progress_dots_are_not_a_quality():
    assert parse_quality("o 12\n.....\n", None, has_failed=False) == 12


def test_a_command_that_answers_elsewhere_fails_without_a_verdict():
    script = "case $0 in in/0) echo sat;; in/1) echo unsat;; *) echo no luck today;; esac"
    statuses = Portfolio({"a": make_shell_command(script)}, cutoff=60).label("in").statuses
    assert statuses["a"].tolist() == ["ok", "ok", "crash"]


def test_a_coloured_quality_is_read():
    solvers = {"a": make_shell_command(r"printf '\033[92mo 12\033[0m  0.04\n'")}
    assert Portfolio(solvers, cutoff=60, quality=True).label("in/0").runtimes.values == 12


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("cadical -q {instance}", "-c 0"),
        ("clasp {instance}", "--solve-limit=1"),
        ("z3 {instance}", "sat.max_conflicts=1"),
    ],
)
def test_a_real_solver_that_gives_up_has_failed(line, limit):
    if not shutil.which(line.split()[0]):
        pytest.skip("the solver is not installed")
    clauses = [[5 * pigeon + hole + 1 for hole in range(5)] for pigeon in range(6)]
    clauses += [[-a, -b] for a in range(1, 31) for b in range(a + 5, 31, 5)]
    text = "".join(f"{' '.join(map(str, clause))} 0\n" for clause in clauses)
    Path("pigeons.cnf").write_text(f"p cnf 30 {len(clauses)}\n{text}")
    solvers = {"full": line, "limited": line.replace("{", f"{limit} {{")}
    solvers = {name: Command(text, ok=(0, 10, 20)) for name, text in solvers.items()}
    statuses = Portfolio(solvers, cutoff=60).label("pigeons.cnf").statuses
    assert statuses.values.tolist() == [["ok", "crash"]]
