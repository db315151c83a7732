"""Check every status and count against MANIFEST.csv."""

import pandas as pd
import typer

from benchmarks.common import print_table
from benchmarks.csp_backend.csp_corpus import CORPUS_DIRECTORY, load_csps, load_manifest
from csp_backend import count, read, solve
from csp_backend.strategy import ORDERINGS

# Tasmania is in no constraint. The manifest's solvers drop it, and so count a third of the maps.
CORRECTED_COUNTS = {"xcsp2/unl-toy/06_ColAustralia-intension.xml.xz": 18}


def count_solutions(csp, time_limit):
    try:
        return count(csp, time_limit=time_limit)
    except TimeoutError:
        return None


def main(time_limit: float = 10) -> None:
    """Exits with 1 if an answer differs."""
    rows = load_manifest()
    rows.loc[list(CORRECTED_COUNTS), "solution_count"] = list(CORRECTED_COUNTS.values())
    reference_rows = rows[rows["status"].isin(["SAT", "UNSAT"]) | rows["solution_count"].notna()]
    checks = []
    for path, csp in load_csps(reference_rows).items():
        status, expected_count = reference_rows.loc[path, ["status", "solution_count"]]
        if status in ("SAT", "UNSAT"):
            actual = solve(csp, time_limit=time_limit).status
            checks.append((path, "status", status.lower(), None if actual == "unknown" else actual))
        if pd.notna(expected_count):
            checks.append((path, "count", int(expected_count), count_solutions(csp, time_limit)))
    table = pd.DataFrame(checks, columns=["path", "kind", "expected", "actual"], dtype=object)
    outcome = (table["actual"] == table["expected"]).map({True: "agrees", False: "differs"})
    outcome[table["actual"].isna()] = "timeout"
    print_table("Answers", pd.crosstab(table["kind"], outcome.rename("outcome")))
    print_table("Mismatches", table[outcome == "differs"])

    bqwh = read(next(CORPUS_DIRECTORY.glob("xcsp2/bqwh-15-106/bqwh-15-106-0_*")))
    counts = pd.Series({ordering: count(bqwh, ordering) for ordering in ORDERINGS})
    print_table("Solutions of bqwh-15-106-0", counts)
    raise typer.Exit(int((outcome == "differs").any() or (counts != 182).any()))
