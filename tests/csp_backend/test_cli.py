import gzip
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from lxml import etree
from typer.testing import CliRunner

from csp_backend import PAPER, Model, features, read, write
from csp_backend.cli import app
from csp_backend.generators import FAMILIES
from sk_hh.cli import app as sk_hh_app

TRIANGLE = b"p edge 3 3\ne 1 2\ne 2 3\ne 1 3\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k3.col").write_bytes(TRIANGLE)


def run_command(line, status=0, **options):
    result = CliRunner().invoke(app, line, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def test_solve_prints_the_competitions_lines():
    *comments, answer, values = run_command("solve k3.col --colors 3").stdout.splitlines()
    assert all(line.startswith("c ") for line in comments)
    assert (answer, values[:2]) == ("s SATISFIABLE", "v ")
    solution = etree.fromstring(values[2:])
    assert solution.findtext("list").split() == ["v1", "v2", "v3"]
    assert sorted(solution.findtext("values").split()) == ["0", "1", "2"]
    assert run_command("solve k3.col --colors 2").stdout.endswith("s UNSATISFIABLE\n")


@pytest.mark.parametrize("file", ["-", ""])
def test_solve_reads_standard_input_and_prints_json(file):
    output = run_command(
        f"solve {file} --colors 3 -s kappa --json", input=gzip.compress(TRIANGLE)
    ).stdout
    result = json.loads(output)
    assert (result["status"], result["strategies"]) == ("sat", ["kappa"])
    assert sorted(result["solution"].values()) == [0, 1, 2]


def test_counting():
    assert (
        run_command("solve k3.col --colors 3 --count").stdout
        == "s SATISFIABLE\nd FOUND SOLUTIONS 6\n"
    )
    output = run_command("solve k3.col --colors 2 --count --json").stdout
    assert json.loads(output) == {"status": "unsat", "count": 0}


def test_a_limit_gives_unknown():
    instance = run_command("generate model-b --variables 40 --constraints 400").stdout
    assert run_command("solve --work-limit 1000", input=instance).stdout.endswith("s UNKNOWN\n")
    output = run_command("solve --count --json --work-limit 1000", input=instance).stdout
    assert json.loads(output) == {"status": "unknown", "count": None}


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("solve absent.xml", 1, "absent.xml: No such file"),
        ("solve .", 1, "Is a directory"),
        ("solve k3.col", 1, "number of colours"),
        ("solve k3.col -s dome", 2, "unknown ordering 'dome'"),
        ("solve k3.col --time-limit nan", 2, "positive"),
        ("generate model-b --variables 3", 1, "constraints must lie between 0 and 3"),
        ("generate coloring --count 2", 2, "--count 2 needs a directory"),
        ("label absent --out out", 1, "absent: No such file"),
        ("label k3.col --out k3.col", 1, "k3.col: File exists"),
        ("label . --out out --time-limit 1 --work-limit 1", 2, "unit of cost"),
        ("export . --out scenario", 1, "not a run directory"),
    ],
)
def test_bad_input_gets_a_message(line, status, message):
    assert message in run_command(line, status).stderr


def test_an_unimplemented_format_is_unsupported():
    assert run_command("solve", 1, input=b"p cnf 1 1\n1 0\n").stdout == "s UNSUPPORTED\n"


def test_features_continue_after_an_invalid_file():
    result = run_command("features absent.xml . --colors 3", 1)
    table = pd.read_csv(io.StringIO(result.stdout), index_col="instance")
    expected = pytest.approx(features(read("k3.col", colors=3)))
    assert dict(table.loc["k3.col"]) == expected
    assert json.loads(run_command("features k3.col --colors 3 --json").stdout)["k3.col"] == expected
    assert "absent.xml" in result.stderr


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_files_read_back(family):
    run_command(f"generate {family} --seed 4 --out new/one.xml")
    assert features(read("new/one.xml")) == pytest.approx(features(FAMILIES[family](seed=4)))


def test_generate_label_export():
    run_command("generate quasigroup --order 6 --holes 20 --count 2 --out in")
    output = run_command(
        "label in --out out -s paper -s dom+fc --work-limit 1000000 --jobs 1"
    ).stdout
    runtimes = pd.read_csv("out/runtimes.csv", index_col="instance")
    assert list(runtimes) == [*PAPER, "dom+fc"]
    assert list(runtimes.index) == [f"in/quasigroup-order6-holes20-00{i}.xml" for i in (0, 1)]
    assert "virtual best" in output
    Path("in/bad.xml").write_text("<instance")
    assert "in/bad.xml: " in run_command("label in --out out -s dom --jobs 1", 1).stderr
    run_command("export out --out scenario")
    assert Path("scenario/description.txt").is_file()


def test_help_and_usage_errors_do_not_load_numba():
    program = """
import sys
from typer.testing import CliRunner
from csp_backend.cli import app
for line in "-h", "label -h", "generate composed -h", "solve x -s no", "label x -o y -s no":
    assert "Usage" in CliRunner().invoke(app, line).output
assert not {"numba", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_time_limit_covers_reading():
    run_command("generate quasigroup --out square.xml")
    command = "solve square.xml --time-limit 1e-9"
    assert run_command(command).stdout.endswith("s UNKNOWN\n")
    assert "time limit" in run_command(command).stdout
    assert json.loads(run_command(f"{command} --json").stdout)["status"] == "unknown"
    assert json.loads(run_command(f"{command} --json --count").stdout)["count"] is None


def write_golomb_ruler(path):
    """The first solution takes no search, and the proof of optimality takes hours."""
    model = Model()
    marks = model.array("mark", 15, range(600))
    model.add(marks[:-1] < marks[1:])
    model.all_different([marks[j] - marks[i] for j in range(15) for i in range(j)])
    model.minimize(marks[-1])
    write(model.build(), path)


def start_command(package, *arguments):
    command = [sys.executable, "-m", package, "solve", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize(
    ("package", "jobs"), [("csp_backend", "1"), ("csp_backend", "2"), ("sk_hh", "2")]
)
def test_sigterm_prints_the_best_solution(package, jobs):
    write_golomb_ruler("ruler.xml")
    with start_command(package, "ruler.xml", "--jobs", jobs) as process:
        first_line = process.stdout.readline()
        process.terminate()
        lines = (first_line + process.stdout.read()).splitlines()
    assert (process.returncode, lines[-2]) == (130, "s SATISFIABLE")
    solution = etree.fromstring(lines[-1].removeprefix("v "))
    last_objective = [line for line in lines if line.startswith("o ")][-1]
    assert last_objective[2:] == solution.get("cost") == solution.findtext("values").split()[-1]


@pytest.mark.parametrize("package", ["csp_backend", "sk_hh"])
def test_sigterm_while_reading_prints_unknown(package):
    os.mkfifo("pipe.xml")
    # Opening the pipe blocks until the command has opened it too.
    with start_command(package, "pipe.xml") as process, Path("pipe.xml").open("wb"):
        process.terminate()
        output = process.stdout.read()
    assert (process.returncode, output.splitlines()[-1]) == (130, "s UNKNOWN")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("options", "expected"),
    [("", "s UNKNOWN"), ("--count", "s UNKNOWN"), ("--json", '"interrupted": true')],
)
def test_a_signal_before_any_solution(monkeypatch, signal_number, options, expected):
    def send_signal(*arguments, **keywords):
        signal.raise_signal(signal_number)

    monkeypatch.setattr("csp_backend.solve", send_signal)
    monkeypatch.setattr("csp_backend.count", send_signal)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        assert expected in run_command(f"solve k3.col --colors 3 {options}", 130).stdout
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert signal.getsignal(signal.SIGTERM) is sigterm_handler


CONTROL_NAME = "a\x1b]0;title\x07\x9b2J"


@pytest.mark.parametrize(
    ("application", "line"),
    [
        *((each, "solve {}.absent") for each in (app, sk_hh_app)),
        *((each, "solve {}.xml") for each in (app, sk_hh_app)),
        *((each, "solve names.xml") for each in (app, sk_hh_app)),
        (app, "solve names.xml --json"),
        (app, "solve k3.col {}"),
        (app, "solve --{}"),
        (app, "solve --strategy {}"),
        (app, "{}"),
        (app, "features {}.col --colors 3"),
        (app, "features {}.col --colors 3 --json"),
        (app, "features {}.xml {}.absent"),
        (app, "generate {}"),
        (app, "generate coloring --out {}.xml"),
        (sk_hh_app, "solve names.xml --model {}.absent"),
        (sk_hh_app, "solve names.xml --model {}.xml"),
        (sk_hh_app, "train-solver k3.col --out new.npz --labels {}.xml"),
    ],
)
def test_control_characters_are_escaped(application, line):
    Path(f"{CONTROL_NAME}.xml").write_text("<instance")
    Path(f"{CONTROL_NAME}.col").write_bytes(TRIANGLE)
    Path("names.xml").write_text(
        '<instance><domains><domain name="D">0..1</domain></domains><variables>'
        '<variable name="a&#x9b;2J&#x202e;" domain="D"/></variables></instance>'
    )
    arguments = [token.format(CONTROL_NAME) for token in line.split()]
    result = CliRunner().invoke(application, arguments, catch_exceptions=False, color=True)
    assert result.output.replace("\n", "").isprintable()
    assert "a\\" in result.output
