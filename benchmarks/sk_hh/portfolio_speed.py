"""Timed: what a run costs beyond its command, and how soon `sk-hh run` starts a solver."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import sk_hh
from benchmarks.common import measure_min_seconds, print_table
from sk_hh.portfolio import Command, Portfolio

SOLVERS = 4
TOML = "cutoff = 10\n" + "".join(f"solvers.s{n} = 'date +%s.%N'\n" for n in range(SOLVERS))


def overheads(folder, files):
    """Milliseconds for a run, with its share of the features, the store and the tables."""
    commands = {f"s{n}": Command("cat {instance}") for n in range(SOLVERS)}
    runs = len(files) * SOLVERS

    def bare():
        for path in files * SOLVERS:
            subprocess.run(["cat", path], capture_output=True, check=True)

    def label(**options):
        Portfolio(commands, cutoff=10, **options).label(files, tempfile.mkdtemp(dir=folder))

    alone = measure_min_seconds(bare)
    return {
        "the command, by subprocess.run (ms)": 1e3 * alone / runs,
        "label, beyond that (ms)": 1e3 * (measure_min_seconds(label) - alone) / runs,
        "with a memory limit (ms)": 1e3
        * (measure_min_seconds(lambda: label(memory_mb=999)) - alone)
        / runs,
    }


def delay(folder, files):
    """Seconds until the solver, GNU date, tells the time."""
    (folder / "portfolio.toml").write_text(TOML)
    fitted = Portfolio.from_toml(folder / "portfolio.toml").fit(files, random_state=0)
    sk_hh.save(fitted.selector_, folder / "model.npz")
    command = [Path(sys.executable).with_name("sk-hh"), "run", "portfolio.toml", "model.npz"]
    delays = []
    for path in files[:7]:
        start = time.time()
        ran = subprocess.run([*command, path], cwd=folder, capture_output=True, check=True)
        delays.append(float(ran.stdout) - start)
    return {"sk-hh run, to the solver's start (s, median)": statistics.median(delays)}


def main(instances: int = 100):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files = [folder / f"{number}.cnf" for number in range(instances)]
        for number, path in enumerate(files):
            path.write_text(f"p cnf 3 {number}\n" + "1 -2 3 0\n" * number)
        figures = overheads(folder, files) | delay(folder, files)
    print_table(f"{instances} instances and {SOLVERS} commands", pd.Series(figures))
