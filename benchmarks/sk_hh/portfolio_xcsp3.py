"""Timed: csp-backend, cosoco and CP-SAT as a portfolio of three commands, cross-validated."""

import math
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from sklearn.model_selection import KFold

import sk_hh
from benchmarks.common import CACHE, DATA, ROOT, print_table
from benchmarks.csp_backend.csp_corpus import read_decompressed
from sk_hh.portfolio import Portfolio

TOML = Path(__file__).parent / "xcsp3" / "portfolio.toml"
RUNS = CACHE / "portfolio-runs"
BATCH = 10


def files(sets):
    """In a fixed random order, so that a larger sample holds every smaller one."""
    found = []
    for name in sets:
        manifest = pd.read_csv(DATA / name / "MANIFEST.csv")
        if "format" in manifest:
            manifest = manifest[manifest["format"] == "xcsp3"]
        found += [Path(name, path) for path in sorted(manifest["path"])]
    random.Random(0).shuffle(found)
    return found


def plain_copy(path):
    """All three solvers get the same uncompressed file."""
    copy = CACHE / "xcsp3" / (path if path.suffix == ".xml" else path.with_suffix(""))
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(read_decompressed(DATA / path))
    return copy


def compile_the_engine():
    square = subprocess.check_output(["csp-backend", "generate", "quasigroup"])
    subprocess.run(["csp-backend", "solve", "-"], input=square, capture_output=True, check=True)


def solved_for_real(portfolio, chosen):
    """The time of `solve` on each file, by a selector that was trained on the other folds.

    `evaluate` cannot see that a solver which crashes early leaves its time to the next.
    """
    names, seconds = list(chosen), {}
    for training, test in KFold(min(10, len(names)), shuffle=True, random_state=0).split(names):
        portfolio.fit({names[i]: chosen[names[i]] for i in training}, RUNS, random_state=0)
        for name in (names[i] for i in test):
            outcome = portfolio.solve(chosen[name])
            seconds[name] = outcome.seconds if outcome.solved else math.inf
    return pd.Series(seconds)


def main(
    sets: Annotated[
        str, typer.Option(help="Folders of the data, joined by commas.")
    ] = "csp,models",
    sample: Annotated[int | None, typer.Option(help="How many files; by default all.")] = None,
    cutoff: float = 10,
    jobs: int = 1,
    shuffles: Annotated[int, typer.Option(help="Repeats of the ten-fold validation.")] = 5,
    live: Annotated[bool, typer.Option(help="Also run the portfolio on each fold.")] = False,
):
    """Runs are kept in benchmarks/.cache, so a larger sample or a longer cutoff carries on."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    portfolio = Portfolio.from_toml(TOML)
    portfolio.cutoff = cutoff
    portfolio.solvers["csp-backend"].depends = [ROOT / "csp_backend"]  # the command only loads it
    compile_the_engine()
    chosen = {path.as_posix(): plain_copy(path) for path in files(sets.split(","))[:sample]}
    for end in range(BATCH, len(chosen) + BATCH, BATCH):
        batch = dict(list(chosen.items())[:end])
        labels = portfolio.label(batch, RUNS, n_jobs=jobs)
        print(len(batch), "files, solved:", (labels.statuses == "ok").sum().to_dict(), flush=True)
    print_table("How the runs ended", labels.statuses.apply(pd.Series.value_counts).fillna(0).T)

    scenario = sk_hh.Scenario(
        labels.features, labels.runtimes, cutoff, feature_costs=labels.feature_costs, unit="seconds"
    )
    summaries = [sk_hh.evaluate(scenario, random_state=seed).summary() for seed in range(shuffles)]
    table = sum(summaries) / shuffles
    table.insert(0, "solved", table.pop("success rate") * len(labels.runtimes))
    print_table(
        f"{len(labels.runtimes)} files at {cutoff:g} s, the mean of {shuffles} shuffles", table
    )
    print(
        "The schedule's gap closed:", [f"{s.loc['schedule', 'gap closed']:.2f}" for s in summaries]
    )
    if live:
        costs = labels.runtimes.assign(perfect=labels.runtimes.min(axis="columns"))
        costs["portfolio"] = solved_for_real(portfolio, chosen)
        par10 = costs.replace(math.inf, 10 * cutoff).mean()
        best = par10[labels.runtimes.columns].min()
        gap = (best - par10) / (best - par10["perfect"] or math.nan)
        table = pd.DataFrame(
            {"solved": (costs < math.inf).sum(), "PAR10": par10, "gap closed": gap}
        )
        print_table("Run for real, against the best solver with hindsight", table)
