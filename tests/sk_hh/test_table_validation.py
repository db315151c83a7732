"""Tables that would train a wrong model if they were read without validation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hh_core.io.compression import compress_for_path
from sk_hh import TableError, read_features, read_tables

NAMES = pd.Index([f"{number:03}" for number in range(12)], name="instance")
RNG = np.random.default_rng(0)
X = pd.DataFrame({"n_vars": RNG.permutation(12) + 20, "ratio": RNG.random(12)}, NAMES)
COSTS = pd.DataFrame(RNG.uniform(1, 200, (12, 2)), NAMES, ["greedy", "exact"])
RUNS = COSTS.melt(ignore_index=False, var_name="solver", value_name="time")
IS_FIRST_RUN = np.arange(len(RUNS)) == 0


@pytest.fixture(autouse=True)
def write_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.to_csv("features.csv")


def read_costs(costs, cutoff=300, **options):
    costs.to_csv("costs.csv")
    return read_tables("features.csv", "costs.csv", cutoff=cutoff, **options)


def assert_only_first_run_failed(scenario):
    expected = COSTS.copy()
    expected.iloc[0, 0] = np.inf
    pd.testing.assert_frame_equal(scenario.costs, expected)


@pytest.mark.parametrize(
    ("column", "failed", "solved"),
    [
        ("solved", False, True),
        ("Success", "no", "yes"),
        ("status", "timeout (wallclock)", "complete"),
        ("status", "timeout (cpu)", "complete"),
        ("status", "UNKNOWN TO", "OPT"),
        ("status", "UNKNOWN MO", "OPTIMUM FOUND"),
        ("result", "UNKNOWN", "UNSAT"),
        ("result", "SAT-INCORRECT", "SAT"),
        ("status", "no-sol", "SAT (verified)"),
        ("status", "solver-timeout", "unsat-verified"),
        ("status", "OUT OF MEMORY", "ok"),
    ],
)
def test_status_marks_a_run_as_failed(column, failed, solved):
    runs = RUNS.assign(runstatus="complete", **{column: np.where(IS_FIRST_RUN, failed, solved)})
    assert_only_first_run_failed(
        read_costs(runs.rename_axis("benchmark").rename(columns={"time": "solver time"}))
    )


@pytest.mark.parametrize(
    ("column", "failed", "solved"),
    [
        ("exit_code", 139, 0),
        ("rc", 137, 10),
        ("good", 0, 1),
        ("ret", 3, 10),
        ("rv", 255, 20),
        ("run", "crash", "fine"),
        ("ended", "segv", "fine"),
        ("result", False, True),
    ],
)
def test_possible_status_column_requires_solved_or_ignore(column, failed, solved):
    runs = RUNS.assign(**{column: np.where(IS_FIRST_RUN, failed, solved)})
    with pytest.raises(TableError, match=f"'{column}'.*--solved"):
        read_costs(runs, measure="time")
    assert_only_first_run_failed(read_costs(runs, solved={column: solved}))
    assert read_costs(runs, ignore=[column]).left_out == (column,)


def test_measure_excludes_and_lists_other_columns():
    assert read_costs(RUNS.assign(nodes=np.arange(24) * 7), measure="time").left_out == ("nodes",)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("index", np.arange(12) * 3),
        ("Seed", 42),
        ("greedy_memory", np.linspace(50.5, 900.25, 12)),
        ("number", np.arange(12) + 1),
        ("greedy_ok", np.arange(12) % 2),
        ("nr", np.arange(12) + 101),
        ("order", RNG.permutation(12)),
        ("random_seed", 7),
        ("exact_exit", np.arange(12) % 2 * 139),
        ("worst", COSTS.max(axis=1)),
        ("avg", COSTS.mean(axis=1).round(1)),
        ("best", COSTS.min(axis=1)),
        ("all", COSTS.sum(axis=1)),
    ],
)
def test_metadata_column_is_rejected_by_name(column, values):
    with pytest.raises(TableError, match=f"'{column}' does not look like a heuristic"):
        read_costs(costs := COSTS.assign(**{column: values}))
    assert list(read_costs(costs, heuristics=list(costs)).costs) == list(costs)


def test_dominant_heuristic_is_not_an_aggregate():
    assert "fast" in read_costs(COSTS.assign(fast=COSTS.min(axis=1) / 2)).costs


def test_integer_feature_is_not_taken_for_instance_names():
    X.join(COSTS).to_csv("sheet.csv", index=False)
    with pytest.raises(TableError, match="'n_vars', holds measurements"):
        read_tables("sheet.csv", heuristics=list(COSTS), cutoff=300)


@pytest.mark.parametrize("rows", [["Solved"], ["Mean", "# solved"], ["PAR10"], ["Mittelwert"]])
def test_summary_row_is_detected_by_name(rows):
    sheet = X.join(COSTS)
    pd.concat([sheet, pd.DataFrame([sheet.mean()] * len(rows), rows)]).to_csv("sheet.csv")
    with pytest.raises(TableError, match=f"'{rows[0]}' looks like a summary"):
        read_tables("sheet.csv", heuristics=list(COSTS), cutoff=300)


@pytest.mark.parametrize(
    "summary",
    [
        X.join(COSTS).max(),
        X.join(COSTS).std(),
        X.join(COSTS).count(),
        X.join(COSTS).median().round(1),
        pd.Series({"greedy": 3.3, "exact": 7}),
    ],
)
def test_summary_row_is_detected_by_value(summary):
    pd.concat([X.join(COSTS), pd.DataFrame([summary], ["Ergebnis"])]).to_csv("sheet.csv")
    with pytest.raises(TableError, match="'Ergebnis' looks like a summary"):
        read_tables("sheet.csv", heuristics=list(COSTS), cutoff=300)


@pytest.mark.parametrize(
    ("column", "values"), [("best", COSTS.min(axis=1)), ("greedy_ok", np.arange(12) > 0)]
)
def test_target_leakage_is_rejected(column, values):
    X.join(COSTS).assign(**{column: values}).to_csv("sheet.csv")
    with pytest.raises(TableError, match=f"'{column}'.*--ignore"):
        read_tables("sheet.csv", heuristics=list(COSTS), cutoff=300)


def test_column_with_missing_values_on_solved_runs_is_rejected():
    runs = RUNS.assign(objective=RUNS["time"].mask(IS_FIRST_RUN) * 3)
    with pytest.raises(TableError, match="'objective' may say which runs failed"):
        read_costs(runs, measure="time")
    assert_only_first_run_failed(read_costs(runs.assign(solved=~IS_FIRST_RUN), measure="time"))


def test_wrong_unit_is_rejected_despite_short_runs():
    with pytest.raises(TableError, match="best runs are far past the cutoff"):
        read_costs((1000 * COSTS).mask(COSTS.eq(COSTS.min()), 120))
    with pytest.raises(TableError, match="not in one unit"):
        read_costs(COSTS.set_axis(["greedy (ms)", "exact (s)"], axis=1))


@pytest.mark.parametrize("word", ["memout", "crash", "inf"])
def test_failures_require_a_cutoff_if_their_penalty_decides(word):
    costs = pd.DataFrame({"risky": [word] * 3 + [1] * 9, "safe": 2}, NAMES)
    with pytest.raises(TableError, match=r"'risky' has a failed run.*--cutoff"):
        read_costs(costs, cutoff=None)
    assert np.isinf(read_costs(costs, cutoff=None, minimize=True).costs["risky"]).sum() == 3


def test_total_of_feature_costs_is_not_charged_twice():
    steps = COSTS.set_axis(["parse", "probe"], axis=1) / 100
    steps.assign(both=steps.sum(axis=1)).to_csv("spent.csv")
    with pytest.raises(TableError, match="'both' is the others' sum"):
        read_costs(COSTS, feature_costs="spent.csv")
    spent = read_costs(COSTS, feature_costs="spent.csv", ignore=["both"]).feature_costs
    np.testing.assert_allclose(spent, steps.sum(axis=1))


def test_milliseconds_under_a_cutoff_in_seconds_are_rejected():
    with pytest.raises(TableError, match=r"costs\.csv: every run is past the cutoff of 300"):
        read_costs(1000 * COSTS)


@pytest.mark.parametrize(
    "costs",
    [
        RUNS.assign(time=RUNS["time"].astype(object).mask(IS_FIRST_RUN, "timeout")),
        RUNS.assign(time=RUNS["time"].astype(object).mask(IS_FIRST_RUN, ">300")),
        RUNS.assign(status=np.where(IS_FIRST_RUN, "UNKNOWN TO", "ok")),
    ],
)
def test_timeout_requires_a_cutoff_unless_costs_are_qualities(costs):
    with pytest.raises(TableError, match=r"line 2.*--cutoff"):
        read_costs(costs, cutoff=None)
    assert_only_first_run_failed(read_costs(costs, cutoff=None, minimize=True))


@pytest.mark.parametrize(
    "suffix", ["csv.gz", "csv.bz2", "csv.xz", "csv.zst", "zip", "xlsx", "parquet"]
)
def test_every_format_gives_the_same_table(suffix):
    def write_csv(table, path):
        path.write_bytes(compress_for_path(table.to_csv().encode(), path))

    write = {
        "zip": pd.DataFrame.to_csv,
        "xlsx": pd.DataFrame.to_excel,
        "parquet": pd.DataFrame.to_parquet,
    }
    runs = RUNS.assign(solved=~IS_FIRST_RUN)
    for name, table in (("features", X), ("costs", runs)):
        write.get(suffix, write_csv)(table, Path(f"{name}.{suffix}"))
    scenario = read_tables(f"features.{suffix}", f"costs.{suffix}", cutoff=300)
    pd.testing.assert_frame_equal(scenario.features, X.astype(float))
    assert_only_first_run_failed(scenario)

    with Path(f"costs.{suffix}").open("r+b") as file:
        file.truncate(60)
    with pytest.raises(TableError, match=f"costs.{suffix}: .*truncated or damaged"):
        read_features(f"costs.{suffix}")


def test_workbook_with_several_sheets_requires_a_sheet_name():
    with pd.ExcelWriter("book.xlsx") as book:
        X.to_excel(book, sheet_name="features", startrow=2, startcol=1)
        COSTS.to_excel(book, sheet_name="times")
    with pytest.raises(TableError, match=r"'features', 'times'.*--sheet"):
        read_features("book.xlsx")
    scenario = read_tables("book.xlsx", "book.xlsx", sheets=["features", "times"])
    pd.testing.assert_frame_equal(
        scenario.features.join(scenario.costs), X.join(COSTS).astype(float)
    )
