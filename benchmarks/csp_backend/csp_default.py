"""Read and solve every public file by default, against another copy of the package."""

import json
from pathlib import Path

import pandas as pd
from scipy.stats import gmean

from benchmarks.common import ROOT, print_table
from benchmarks.csp_backend.csp_corpus import CORPUS_DIRECTORY, load_manifest
from benchmarks.csp_backend.csp_nodes import start_worker

WORKER = """
import json, sys, time
import csp_backend as c, csp_backend.generators as g
c.solve(g.model_b(seed=0), time_limit=0.2)
for line in sys.stdin:
    path, colors = json.loads(line)
    started = time.perf_counter()
    try:
        status = c.solve(c.read(path, colors=colors), time_limit=float(sys.argv[1])).status
    except c.ModelError:
        status = "refused"
    print(json.dumps([status, time.perf_counter() - started]), flush=True)
"""


def main(against: Path, limit: float = 5) -> None:
    """AGAINST is a directory that contains another csp_backend."""
    runs = {}
    with (
        start_worker(ROOT, WORKER, limit) as current,
        start_worker(against, WORKER, limit) as baseline,
    ):
        for path, row in load_manifest().iterrows():
            colors = int(row["chromatic_number"]) if row["format"] == "dimacs" else None
            for name, worker in {"current": current, "baseline": baseline}.items():
                print(
                    json.dumps([str(CORPUS_DIRECTORY / path), colors]),
                    file=worker.stdin,
                    flush=True,
                )
                runs[path, name] = json.loads(worker.stdout.readline())
    table = pd.DataFrame(runs, ["status", "seconds"]).T.unstack()
    status, seconds = table["status"], table["seconds"].astype(float)
    solved = status.isin(["sat", "unsat"])
    print_table("Files with different answers", table[status["current"] != status["baseline"]])
    solved_by_both = seconds[solved.all(axis=1)]
    totals = {
        "solved": solved.sum(),
        "seconds": seconds.sum(),
        "where both solve": solved_by_both.sum(),
    }
    print_table(f"{len(table)} files, {limit:g} s each", pd.DataFrame(totals))
    ratio = gmean(solved_by_both["current"] / solved_by_both["baseline"])
    print(f"Current time over baseline time, geometric mean: {ratio:.3f}")
