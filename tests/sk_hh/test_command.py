import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import sk_hh
from sk_hh.cli import app
from sk_hh.selection.suitability import DEFAULT_CLASSIFIER
from tests.sk_hh.selection_helpers import create_scenario, get_best_heuristics

SCENARIO = create_scenario(40)
TABLES = "features.csv costs.csv --cutoff 100"


@pytest.fixture(autouse=True)
def write_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULT_CLASSIFIER, "n_trees", 15)
    SCENARIO.features.to_csv("features.csv")
    SCENARIO.costs.rename(columns={"steady": "[/red]\x1b[2J"})[::-1].to_csv("costs.csv")


def run_command(command, exit_code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout if exit_code == 0 else result.stderr


def test_evaluate_escapes_names_and_saves_plots():
    output = run_command(f"evaluate {TABLES} --folds 2 --plots plots")
    assert "The selector beats the single best, [/red]\\x1b[2J" in output and "\x1b" not in output
    assert len(list(Path("plots").glob("*.png"))) == 3


def test_evaluate_reports_when_the_single_best_wins():
    SCENARIO.costs.assign(unbeatable=0.1).to_csv("costs.csv")
    report = json.loads(
        run_command(f"evaluate {TABLES} --folds 2 --json"), parse_constant=pytest.fail
    )
    assert not report["beats_single_best"] and "does not beat" in report["verdict"]
    assert report["methods"]["selector"]["par10"] == pytest.approx(0.1)
    assert report["methods"]["selector"]["gap_closed"] is None


def test_train_then_recommend_matches_features_by_name():
    assert json.loads(run_command(f"train {TABLES} --out model --json"))["instances"] == 40
    assert "Saved model" in run_command(f"train {TABLES} --out model")
    SCENARIO.features.assign(extra=1)[["extra", "noise", "x"]].to_csv("new.csv")
    answers = json.loads(run_command("recommend model new.csv --json --explain 2 --budget 50"))
    assert [answer["choice"] for answer in answers] == get_best_heuristics(
        SCENARIO.features
    ).tolist()
    assert sum(time for _, time in answers[0]["schedule"]) == 50
    assert len(answers[0]["neighbors"]) == 2
    assert "Neighbours of i39" in run_command("recommend model new.csv --explain 1")

    SCENARIO.features[["noise"]].to_csv("new.csv")
    assert "new.csv: 'x' not found" in run_command("recommend model new.csv", 1)


def test_budget_requires_a_runtime_model():
    run_command("train features.csv costs.csv --minimize --out model")
    assert "takes no --budget" in run_command("recommend model features.csv --budget 5", 1)


def test_combined_table_with_text_columns():
    side = np.where(SCENARIO.features["x"] < 0, "west", "east")
    sheet = SCENARIO.costs[["left", "right"]].assign(side=side, notes="rerun")
    sheet.to_csv("sheet.csv", sep=";", decimal=",")
    command = "train sheet.csv --cutoff 100 --heuristic left --heuristic right --out model"
    assert "column 'side'" in (message := run_command(command, 1)) and "--category" in message
    assert "'side=east', 'side=west'" in run_command(f"{command} --category side --ignore notes")
    Path("new.csv").write_text("instance,remark,side\nnew,anything,west\n")
    assert json.loads(run_command("recommend model new.csv --json"))[0]["choice"] == "left"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate features.csv", "give the table of costs"),
        ("evaluate features.csv --heuristic x --heuristic noise", "holds only costs"),
        ("evaluate .", "neither an ASlib scenario"),
        ("evaluate . --ignore x", "only tables take 'ignore'"),
        (f"evaluate {TABLES} --maximize", "cannot be maximised"),
        (f"train {TABLES} --out costs.csv", "exists and is not a model"),
        (f"train {TABLES} --out nowhere/model", "nowhere/model: No such file"),
        (f"train {TABLES} --out costs.csv/model", "costs.csv/model: Not a directory"),
        ("evaluate costs.csv costs.csv --cutoff 100", "leaks the target"),
        ("recommend costs.csv features.csv", "not a usable sk_hh model"),
    ],
)
def test_invalid_input_prints_an_error(command, message):
    assert message in run_command(command, 1)


def test_cli_import_loads_neither_numba_nor_pandas():
    code = "import sys, sk_hh.cli; sys.exit(any(n in sys.modules for n in ('numba', 'pandas')))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_train_summarizes_the_input_and_saves_presolvers():
    runs = SCENARIO.costs.melt(ignore_index=False, var_name="solver", value_name="time")[:-16]
    runs = runs.assign(exit_code=np.where(np.isinf(runs["time"]), 139, 0), host="a")
    runs.replace(np.inf, 0.01).to_csv("runs.csv.gz")
    SCENARIO.costs[["steady"]].to_csv("spent.csv")
    command = "train features.csv runs.csv.gz --cutoff 100 --feature-costs spent.csv --out model"
    assert "'exit_code' may say" in run_command(f"{command} --measure time", 1)
    output = run_command(f"{command} --solved exit_code=0 --ignore host")
    failed = np.isinf(SCENARIO.costs).mean(axis=None)
    assert "40 instances, 2 features, 4 heuristics" in output and "Left out: 'host'" in output
    assert f"Runs: {failed:.1%} timeouts or failures; 10.0% missing" in output
    assert "Before computing the features, run" in output
    assert len(json.loads(run_command("recommend model features.csv --json"))[0]["presolve"]) == 2


def test_evaluate_prints_bounds_for_capped_runs(monkeypatch):
    bounds = (SCENARIO.costs * np.nan).assign(steady=0.5)
    capped = replace(SCENARIO, costs=SCENARIO.costs.assign(steady=np.nan), lower_bounds=bounds)
    monkeypatch.setattr(sk_hh, "read_scenario", lambda path, steps: capped)
    output = run_command("evaluate . --folds 2 --cores 2")
    assert "25.0% capped" in output and "PAR10 at least" in output and "leave open" in output
    steady = json.loads(run_command("evaluate . --folds 2 --json"))["methods"]["steady"]
    assert steady["par10"] is None and steady["par10_at_most"] == 1000


def test_train_lists_the_words_read_as_failures():
    costs = SCENARIO.costs.astype(object)
    costs.iloc[:3, 3] = "no-sol", "incorrect", "no-sol"
    costs.to_csv("costs.csv")
    output = run_command(f"train {TABLES} --out model")
    assert "Words read as failures: 'no-sol' (2), 'incorrect' (1)." in output


def test_train_and_evaluate_use_the_relative_gap_unless_absolute():
    base = np.where(np.arange(40) < 2, 1e6, 100)
    costs = {"a": base, "b": base * np.where(base > 100, 0.99, 1.5)}
    pd.DataFrame(costs, SCENARIO.costs.index).to_csv("costs.csv")
    arguments = "features.csv costs.csv --minimize --json"
    for option, expected in (("", "a"), ("--absolute", "b")):
        assert (
            json.loads(run_command(f"train {arguments} -o m {option}"))["single_best"] == expected
        )
    methods = json.loads(run_command(f"evaluate {arguments} --folds 2"))["methods"]
    assert methods["b"]["relative_gap"] == pytest.approx(0.5 * 38 / 40)


@pytest.mark.parametrize("option", ["", "--json"])
def test_control_characters_never_reach_the_terminal(option):
    name = "\x1b[2J\x9b\u202e"
    costs = SCENARIO.costs.add_prefix(name).add_prefix(name, axis=0).replace(np.inf, f"x{name}")
    costs.to_csv(f"{name}costs.csv")
    SCENARIO.features.add_prefix(name).add_prefix(name, axis=0).to_csv("features.csv")
    tables = f"features.csv {name}costs.csv --cutoff 100 {option}"
    for output in (
        run_command(f"train {tables} --out {name}model"),
        run_command(f"evaluate {tables} --folds 2"),
        run_command(f"recommend {name}model features.csv --explain 1 {option}"),
        run_command(f"recommend {name}model {name}costs.csv", 1),
        run_command(f"recommend {name}absent features.csv", 2),
    ):
        assert "[2J" in output and output.replace("\n", "").isprintable()
