import base64
import itertools
import math
import shutil
import subprocess
import sys
from logging import getLogger
from pathlib import Path

import lxml.etree
import lxml.html
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from hh_core.execution.store import open_store, read_store
from sk_hh import Scenario
from sk_hh.cli import app
from sk_hh.portfolio import Metered, Portfolio
from sk_hh.reporting.comparisons import compare_pair, compare_solvers
from sk_hh.reporting.failures import Failure, group_failures
from sk_hh.reporting.runs import RunTable
from sk_hh.tuning import Tuner
from sk_hh.tuning.session import STATE_DOCUMENT
from sk_hh.tuning.tuner import SUMMARY_DOCUMENT

INF, NAN = math.inf, math.nan
MARKUP = "<script>$x^2$</script>&amp;"
RUNTIMES = "instance,fast,slow\na,1,4\nb,2,timeout\nc,memout,8\nd,3,3\ne,timeout,10\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_report(*arguments):
    result = CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    page = lxml.html.fromstring(Path("report.html").read_bytes())
    assert not page.xpath("//script | //link | //*[@href] | //@*[starts-with(name(), 'on')]")
    for uri in page.xpath("//@src | //@srcset"):
        lxml.etree.fromstring(base64.b64decode(uri.removeprefix("data:image/svg+xml;base64,")))
    return page


def get_error(*arguments):
    result = CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 1 and not Path("report.html").exists()
    return result.stderr


def get_text(element):
    return " ".join(element.text_content().split())


def get_rows(page, table_id):
    return [list(map(get_text, row)) for row in page.xpath(f"//table[@id='{table_id}']//tr")]


def create_runs(costs, bounds=None, cutoff=10):
    costs = pd.DataFrame(costs, dtype=float)
    bounds = None if bounds is None else pd.DataFrame(bounds, dtype=float)
    return RunTable.from_scenario(Scenario(costs[[]], costs, cutoff, lower_bounds=bounds))


def write_costs(costs, names):
    index = pd.Index([f"i{row}" for row in range(len(costs))], name="instance")
    pd.DataFrame(costs, index, names).to_csv("costs.csv")


def test_a_table_of_runtimes_needs_no_features():
    Path("costs.csv").write_text(RUNTIMES)
    page = write_report("costs.csv", "--cutoff", 10)
    assert get_rows(page, "solvers")[1:] == [
        ["1 fast", "3", "41.2", "2", "3", "1"],
        ["2 slow", "3", "43", "4", "2", "1"],
        ["virtual best", "4", "22.8", "2.5", "", ""],
    ]
    assert get_rows(page, "tests")[1] == ["2 slow", "inconclusive", "0.75", "1", "2", "2"]
    assert "timeout (2), memout (1)" in get_text(page)
    content = Path("report.html").read_bytes()
    page = write_report("costs.csv", "--cutoff", 10, "--baseline", "slow")
    assert get_rows(page, "tests")[1] == ["1 fast", "inconclusive", "0.75", "2", "1", "2"]
    write_report("costs.csv", "--cutoff", 10)
    assert Path("report.html").read_bytes() == content


@pytest.mark.parametrize("layout", ["two tables", "combined", "long", "workbook"])
def test_the_reader_options_of_evaluate_apply(layout):
    Path("features.csv").write_text("instance,size\na,5\nb,7\n")
    Path("costs.csv").write_text("instance;x;y;note\na;1,5;2;new\nb;2,5;9;old\n")
    Path("combined.csv").write_text("instance,size,x,y\na,5,1.5,2\nb,7,2.5,9\n")
    Path("long.csv").write_text(
        "instance,solver,time,memory,code\n"
        "a,x,1.5,11.5,10\na,y,2,12.5,20\nb,x,2.5,13.5,10\nb,y,1,14.5,1\n"
    )
    with pd.ExcelWriter("costs.xlsx") as writer:
        for sheet in ("old", "new"):
            pd.read_csv("combined.csv").to_excel(writer, sheet_name=sheet, index=False)
    arguments = {
        "two tables": "features.csv costs.csv --ignore note --decimal ,",
        "combined": "combined.csv --heuristic x --heuristic y",
        "long": "long.csv --measure time --solved code=10 --solved code=20",
        "workbook": "costs.xlsx --sheet new --ignore size",
    }[layout]
    rows = get_rows(write_report(*arguments.split(), "--cutoff", 5), "solvers")
    assert [row[:3] for row in rows[1:3]] == [["1 x", "2", "2"], ["2 y", "1", "26"]]


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--minimize", [["1 x", "3", "3.33%", "0%"], ["2 y", "2", "75.00%", "12.50%"]]),
        ("--maximize", [["1 x", "3", "6.67%", "0%"], ["2 y", "2", "69.70%", "4.55%"]]),
    ],
)
def test_qualities_are_shown_as_relative_gaps(option, expected):
    Path("costs.csv").write_text("instance,x,y\na,100,125\nb,1100,1000\nc,-5,crash\n")
    rows = get_rows(write_report("costs.csv", option), "solvers")
    assert [row[:4] for row in rows[1:]] == expected


@pytest.mark.parametrize("option", ["--cutoff=10", "--minimize"])
@pytest.mark.parametrize("costs", [[[2]], [[0, 0], [0, 0]], [[1e-300, INF], [3e9, NAN]]])
def test_degenerate_tables_are_reported(costs, option):
    write_costs(costs, ["x", "y"][: len(costs[0])])
    page = write_report("costs.csv", option)
    assert get_rows(page, "solvers")[1][0] == "1 x"
    assert bool(get_rows(page, "tests")) == (len(costs[0]) > 1)
    assert "nan" not in get_text(page.body).split()


def test_thirty_solvers_on_ten_thousand_instances_give_a_small_page():
    rng = np.random.default_rng(0)
    costs = np.exp(rng.normal(2, 2, (10_000, 1)) + rng.normal(np.arange(30) / 20, 1, (10_000, 30)))
    write_costs(costs.round(3), [f"s{index}" for index in range(30)])
    page = write_report("costs.csv", "--cutoff", 300)
    assert len(get_rows(page, "pairs")) == 31 and Path("report.html").stat().st_size < 1.5e6


def test_names_stay_text():
    names = [MARKUP, "_first", 'a" onload="b', "red\x1b[31m\u202e", "{{ 1 + 1 }}", "求解器"]
    write_costs(np.arange(2, 14).reshape(2, 6) ** 2, names)
    page = write_report("costs.csv", "--cutoff", 500)
    expected = [*names[:3], r"red\x1b[31m\u202e", *names[4:]]
    assert list(map(get_text, page.xpath("//ul[@class='legend']//bdi"))) == expected
    assert get_text(page.xpath("//span[@class='x']")[1]) == f"{MARKUP} (seconds)"


@pytest.mark.parametrize(("count", "is_tied"), [(8, True), (30, False), (200, True)])
def test_the_signed_rank_test_agrees_with_scipy(count, is_tied):
    rng = np.random.default_rng(count)
    costs = (rng.uniform(1, 8, (count, 2)) + np.array([0, 1])).round(0 if is_tied else 9)
    differences = costs[:, 1] - costs[:, 0]
    result = compare_pair(create_runs(costs), 0, 1)
    assert result.p == pytest.approx(stats.wilcoxon(differences[differences != 0]).pvalue)
    assert result.direction == 1 and result.wins == (differences > 0).sum()


def test_the_correction_counts_the_pairs_that_are_not_shown():
    runs = create_runs(np.outer(np.linspace(1, 2, 7), [1, 2, 3, 4]))
    result = compare_solvers(runs, [0, 1])[1, 0]
    assert (result.p, result.adjusted_p, result.verdict) == (2 / 2**7, 6 * 2 / 2**7, 0)
    assert compare_solvers(create_runs(runs.costs[:, :2]), [0, 1])[1, 0].verdict == -1


def test_the_censored_test_is_the_worst_case_over_all_outcomes():
    # Nine wins, of which three are against a run capped at the winner's time; three are unknown.
    costs = [[1, 2]] * 6 + [[1, NAN]] * 3 + [[5, NAN], [NAN, 4], [NAN, INF]]
    bounds = [[NAN, NAN]] * 6 + [[NAN, 1]] * 3 + [[NAN, 2], [0, NAN], [3, NAN]]
    result = compare_pair(create_runs(costs, bounds), 0, 1)
    assert result[:6] == (9, 0, 0, 3, "sign", 1)
    p_values = []
    for outcomes in itertools.product([3.5, 4, 5, 9, INF], repeat=3):
        completed = np.array(costs)
        completed[np.isnan(completed)] = [2, 2, 2, *outcomes]
        wins, losses = (np.less(*pair).sum() for pair in (completed.T, completed.T[::-1]))
        p_values.append(stats.binomtest(wins, wins + losses).pvalue)
    assert result.p == pytest.approx(max(p_values))


def test_an_unexecuted_run_may_beat_the_best_known_quality():
    runs = create_runs([[1, NAN]] * 20, [[NAN, 0]] * 20, cutoff=None)
    result = compare_pair(runs, 0, 1)
    assert (result.wins, result.undecided, result.p) == (0, 20, 1)


def test_causes_are_grouped_apart_from_numbers_and_instance_names():
    groups = group_failures(
        [
            Failure("s", "c", "crash", "exit code 2\nbad line 7 in c.cnf"),
            Failure("s", "a", "crash", "exit code 1\nbad line 3 in a.cnf", {"x": 1, "y": 2}),
            Failure("s", "b", "crash", "exit code 1\nbad line 45 in b.cnf", {"x": 1, "y": 3}),
        ]
    )
    assert [group[1:] for group in groups] == [(2, ["a", "b"], {"x": 1}), (1, ["c"], {})]


def solve_or_crash(size, limit):
    if size % 4 == 0:
        raise ValueError(f"{MARKUP} at clause {size}")
    return 3 * size if 3 * size <= limit else INF


def label_instances(**options):
    solvers = {"steady": Metered(lambda size, _: size, version=1)}
    solvers["fragile"] = Metered(solve_or_crash, version=1)
    return Portfolio(solvers, cutoff=29).label(range(1, 13), "runs", **options)


def test_a_run_directory_and_its_copies_show_the_causes_of_failures():
    label_instances().to_aslib("scenario")
    shutil.copytree("runs", "copy", ignore=shutil.ignore_patterns("*.sqlite"))
    for directory in ("runs", "copy", "scenario"):
        page = write_report(directory)
        header, row = get_rows(page, "failures")
        assert dict(zip(header, row, strict=True)) == {
            "Solver": "2 fragile",
            "crash": "3",
            "timeout": "2",
        }
        if directory != "scenario":
            assert f"fragile, 3 runs: crash: raised ValueError: {MARKUP}" in get_text(page)
    assert get_rows(write_report("runs", "--cutoff", 6), "solvers")[1][1] == "5"
    Path("report.html").unlink()
    assert "--cutoff 99 exceeds 29" in get_error("runs", "--cutoff", 99)


def test_capped_and_unexecuted_runs_give_ranges():
    files = {
        "labels.json": '{"format": 3, "unit": "seconds", "cutoff": 10}\n',
        "features.csv": "instance,size\na,1\nb,2\nc,3\nd,4\n",
        "runtimes.csv": "instance,x,y\na,1,\nb,2,\nc,3,inf\nd,6,2\n",
        "lower_bounds.csv": "instance,x,y\na,,4\nb,,0\nc,,\nd,,\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    page = write_report(".")
    assert get_rows(page, "solvers")[2][:3] == ["2 y", "1 to 3", "26.5 to 75.5"]
    assert get_rows(page, "tests")[1] == ["2 y", "inconclusive", "1", "1", "2", "0", "1", "sign"]
    assert set(get_rows(page, "failures")[0]) >= {"capped", "not run"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("costs.csv", "is a timeout, which needs the limit on a run"),
        ("costs.csv --cutoff 10 --baseline z", "'z' is not one of the solvers: 'fast', 'slow'"),
        ("costs.csv --cutoff 10 --ignore z", "error: costs.csv: 'z' not found"),
        ("costs.csv --cutoff 10 --heuristic z", "error: costs.csv: 'z' not found"),
        ("costs.csv --cutoff 10 --out costs.csv", "exists and is not an HTML page"),
        ("costs.csv --cutoff 10 --out no/page.html", "the directory no does not exist"),
        ("empty.csv", "empty.csv"),
        (".", "neither an ASlib scenario"),
        ("damaged", "runs.sqlite"),
    ],
)
def test_bad_input_gives_a_message(arguments, expected):
    Path("costs.csv").write_text(RUNTIMES)
    Path("empty.csv").touch()
    Path("damaged").mkdir()
    Path("damaged/runs.sqlite").write_text("not a database" * 20)
    assert expected in get_error(*arguments.split())
    assert Path("costs.csv").read_text() == RUNTIMES


def solve_with_parameters(size, limit, mode, rate):
    if mode == "broken":
        raise RuntimeError("unsupported mode")
    cost = size * (0.25 if mode == MARKUP else 1)
    return cost if cost <= limit else INF


@pytest.fixture(scope="module")
def tuned_directory(tmp_path_factory):
    directory, space = tmp_path_factory.mktemp("tuned"), {"rate": (0.0, 1.0)}
    solver, space["mode"] = Metered(solve_with_parameters, version=1), ["plain", MARKUP, "broken"]
    Tuner(solver, space, cutoff=100, budget=2000, random_state=0).fit(range(10, 30), directory)
    return directory


def write_variant(directory, **changes):
    """Copy a tuning directory to `variant`, with other values in its summary."""
    shutil.copytree(directory, "variant", dirs_exist_ok=True)
    with open_store(Path("variant"), getLogger()) as store:
        store.set_document(SUMMARY_DOCUMENT, store.get_document(SUMMARY_DOCUMENT) | changes)
    return "variant"


def read_summary(directory):
    with read_store(directory) as store:
        return store.get_document(SUMMARY_DOCUMENT)


def test_a_tuning_shows_its_validation_changes_and_failures(tuned_directory):
    page = write_report(tuned_directory)
    _, verdict, speedup, interval, *_ = get_rows(page, "validation")[1]
    assert speedup.startswith("4.00") and " to " in interval and verdict == "better"
    name, default, tuned, worth = get_rows(page, "changes")[1]
    assert (name, default, tuned) == ("mode", "plain", MARKUP)
    assert float(worth[:-1]) == pytest.approx(4, rel=0.3)
    assert [row[0] for row in get_rows(page, "held-out")[1:]] == ["defaults", "tuned"]
    headings = list(map(get_text, page.xpath("//h2")))
    assert {"Trajectory model's estimate", "Parameter effects model's estimate"} <= set(headings)
    failure = get_text(page.xpath("//div[@class='failure']")[0])
    assert "unsupported mode" in failure and "mode=broken" in failure
    assert not page.xpath("//p[@class='warning']")


@pytest.mark.parametrize(
    ("validation", "is_interrupted", "expected"),
    [
        ((1.2, (0.9, 1.6), 8, 0), False, "inconclusive"),
        ((4.0, (3.0, 5.0), 8, 2), False, "answers wrongly"),
        ((1.0, (1.0, 1.0), 0, 0), False, "nothing to validate"),
        ((NAN, (0.0, INF), 0, 0), True, "ended before the winner"),
        ((4.0, (0.0, INF), 1, 0), True, "unbounded"),
    ],
)
def test_an_unproven_winner_is_not_called_better(
    tuned_directory, validation, is_interrupted, expected
):
    summary = read_summary(tuned_directory)
    changes = {"validation": dict(zip(summary["validation"], validation, strict=True))}
    if not is_interrupted:
        defaults = summary["defaults"]
        changes |= {"best_params": defaults, "configurations": {"s": defaults}, "importances": {}}
    text = get_text(
        write_report(write_variant(tuned_directory, interrupted=is_interrupted, **changes))
    )
    assert expected in text and "as fast" not in text
    assert ("not validated" if is_interrupted else "the answer is the defaults") in text


def test_a_tuned_portfolio_lists_its_members(tuned_directory):
    summary = read_summary(tuned_directory)
    members = {"s-1": summary["best_params"], "s-2": {"mode": "plain"}}
    joint = summary["validation"] | {"speedup": 6.0}
    page = write_report(
        write_variant(tuned_directory, configurations=members, portfolio_validation=joint)
    )
    rows = {row[0]: row[1:] for row in get_rows(page, "portfolio")}
    assert rows["mode"] == ["plain", MARKUP, "plain"] and rows["rate"][2] == "inactive"
    assert get_rows(page, "validation")[2][1:3] == ["better", "6.00\N{MULTIPLICATION SIGN}"]


def test_a_tuning_for_quality_shows_gaps():
    def solve(size, mode):
        return size * {"plain": 0.8, "greedy": 1}[mode]

    options = {"quality": True, "maximize": True, "max_runs": 40, "random_state": 0}
    tuner = Tuner(solve, {"mode": ["plain", "greedy"]}, cutoff=30, budget=3000, **options)
    tuner.fit(range(10, 20), "tuned")
    page = write_report("tuned")
    assert [row[4] for row in get_rows(page, "held-out")[1:]] == ["20.00%", "0%"]
    assert "Measured improvement factor" in get_text(page)


def test_an_unfinished_or_damaged_tuning_is_named(tuned_directory):
    assert "does not take 'cutoff'" in get_error(tuned_directory, "--cutoff", 5)
    assert "summary is damaged" in get_error(write_variant(tuned_directory, effects=None))
    with open_store(Path("variant"), getLogger()) as store:
        assert store.get_document(STATE_DOCUMENT)
        store.set_document(SUMMARY_DOCUMENT, None)
    run_count = sum(read_summary(tuned_directory)["status_counts"].values())
    error = get_error("variant")
    assert "has not finished" in error and f"Its {run_count} runs are stored" in error
    page = write_report(write_variant(tuned_directory, status_counts={"ok": run_count - 7}))
    assert "7 runs that this report does not cover" in get_text(page)


def test_reporting_loads_neither_the_tuner_nor_the_selector():
    code = (
        "import sys; from sk_hh.reporting.page import render_page; "
        "assert not {'ConfigSpace', 'numba', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
