"""Nodes per second on one file of each public series, against another copy of the package."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import ROOT, print_table
from benchmarks.csp_backend.csp_corpus import CORPUS_DIRECTORY, load_manifest

STRATEGY = "dom/blame+strong+restarts+phase"
# The worker uses only functions that every release has.
WORKER = """
import json, sys, time
import csp_backend as c, csp_backend.generators as g
c.solve(g.quasigroup(seed=0), sys.argv[1])
for path in sys.stdin:
    csp = c.read(path.strip())
    c.prepare(csp, [sys.argv[1]])
    r = c.solve(csp, sys.argv[1], time_limit=float(sys.argv[2]), clock=time.process_time)
    print(json.dumps([r.status, r.nodes, r.seconds]), flush=True)
"""
#: A shorter run measures mostly its initialisation.
MIN_SECONDS = 0.02


def start_worker(package: Path, program: str, *arguments: object) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=tempfile.gettempdir(),
        env=os.environ | {"PYTHONPATH": str(package.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def main(against: Path, seconds: float = 0.3, every: int = 1) -> None:
    """AGAINST is a directory that contains another csp_backend. --every samples the series."""
    files = load_manifest().query("format != 'dimacs' and series != 'modelfile'")
    slowest = files.dropna(subset="cosoco_seconds").sort_values("cosoco_seconds")
    rows = {}
    arguments = WORKER, STRATEGY, seconds
    with start_worker(ROOT, *arguments) as current, start_worker(against, *arguments) as baseline:
        for path, row in slowest.groupby("series").tail(1)[::every].iterrows():
            runs = []
            for worker in current, baseline:
                print(CORPUS_DIRECTORY / path, file=worker.stdin, flush=True)
                runs.append(json.loads(worker.stdout.readline()))
            (status, nodes, elapsed), (baseline_status, baseline_nodes, baseline_seconds) = runs
            is_measurable = (
                min(elapsed, baseline_seconds) > MIN_SECONDS and nodes and baseline_nodes
            )
            rows[row["series"]] = {
                "solved": status != "unknown",
                "solved before": baseline_status != "unknown",
                "seconds": elapsed,
                "seconds before": baseline_seconds,
                "ratio": nodes / elapsed / (baseline_nodes / baseline_seconds)
                if is_measurable
                else np.nan,
            }
            if max(elapsed, baseline_seconds) > MIN_SECONDS:
                print(
                    row["series"],
                    *[f"{each:.3g}" for each in rows[row["series"]].values()],
                    flush=True,
                )
    table = pd.DataFrame.from_dict(rows, orient="index")
    summary = table.drop(columns="ratio").sum()
    summary["nodes a second, median ratio"] = table["ratio"].median()
    summary["nodes a second, geometric mean"] = np.exp(np.log(table["ratio"]).mean())
    print_table(f"{len(table)} series under {STRATEGY}", summary)
