"""Time `read` plus `solve` against cosoco and CP-SAT, on the corpus and on model B instances."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import gmean

from benchmarks.common import print_table
from benchmarks.csp_backend.csp_corpus import (
    CORPUS_DIRECTORY,
    load_csp,
    load_manifest,
    read_decompressed,
)
from benchmarks.csp_backend.csp_peers import PeerResult, run_cosoco, run_cp_sat, run_csp_backend
from csp_backend import DEFAULT, ModelError, Strategy, prepare, read, solve, write
from csp_backend.generators import model_b

MIN_PEER_SECONDS = 0.2  # below this, a peer's time is mostly its start-up
SHAPES = {  # variables, values, constraints and tightness
    "B 30-15": (30, 15, 306, 0.23),
    "B 20-20": (20, 20, 190, 0.27),
    "B 35-8": (35, 8, 560, 0.125),
    "B 32-25": (32, 25, 145, 0.5),
    "B 20-80": (20, 80, 70, 0.72),
}


def run_our_solver(path: Path, limit: float, strategy=DEFAULT) -> PeerResult:
    solve(model_b(variables=5, constraints=5, seed=0), strategy)  # a warm process
    started = time.perf_counter()
    csp = read(path)
    prepare(csp, [strategy])
    result = solve(csp, strategy, time_limit=max(limit - time.perf_counter() + started, 0))
    return PeerResult(str(result.status), time.perf_counter() - started, result.nodes)


def compare_solvers(
    series: str, source, limit: float, with_all_peers: bool
) -> dict[str, PeerResult]:
    """Every solver reads the same plain XCSP3 file, which other formats are first written as."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "instance.xml")
        try:
            if isinstance(source, int):
                names = "variables", "values", "constraints", "tightness"
                write(model_b(**dict(zip(names, SHAPES[series], strict=True)), seed=source), path)
            elif source["format"] == "xcsp3":
                path.write_bytes(read_decompressed(CORPUS_DIRECTORY / source.name))
            else:
                write(load_csp(source), path)
            runs = {"ours": run_our_solver(path, limit), "cosoco": run_cosoco(path, limit)}
        except ModelError:
            return {}
        if series in SHAPES:
            runs["dom/wdeg"] = run_our_solver(path, limit, Strategy("dom/wdeg"))
        if with_all_peers and runs["cosoco"].seconds >= MIN_PEER_SECONDS:
            runs |= {"our process": run_csp_backend(path, limit), "CP-SAT": run_cp_sat(path, limit)}
        return runs


def compute_speedups(
    status: pd.DataFrame, seconds: pd.DataFrame, slow: str, fast: str
) -> pd.Series:
    """By series, where cosoco is slow and one of the two answers. A time-out costs the limit."""
    pair = status[[slow, fast]]
    is_counted = pair.isin(["sat", "unsat"]).any(axis=1) & pair.ne("failed").all(axis=1)
    ratios = (seconds[slow] / seconds[fast])[
        is_counted & (seconds["cosoco"] >= MIN_PEER_SECONDS)
    ].dropna()
    return ratios.groupby(level=0).agg(gmean).sort_values()


def main(per_series: int = 1000, others: int = 2, limit: float = 10, jobs: int = 1) -> None:
    """--per-series spreads a sample over each series; CP-SAT runs on the first --others of it."""
    tasks = {(shape, seed): (seed, seed < others) for shape in SHAPES for seed in range(4)}
    for series, rows in load_manifest().groupby("series"):
        indexes = np.unique(np.linspace(0, len(rows) - 1, per_series).round().astype(int))
        for rank, (path, row) in enumerate(rows.iloc[indexes].iterrows()):
            tasks[series, path] = row, rank < others
    results = Parallel(jobs, batch_size=1)(
        delayed(compare_solvers)(series, source, limit, with_all_peers)
        for (series, _), (source, with_all_peers) in tasks.items()
    )
    runs = {key: each for key, each in zip(tasks, results, strict=True) if each}
    status, seconds, nodes = (
        pd.DataFrame([{n: getattr(r, field) for n, r in each.items()} for each in runs.values()],
                     pd.MultiIndex.from_tuples(runs))
        for field in PeerResult._fields
    )  # fmt: skip
    seconds = seconds.clip(upper=limit)

    print_table("Answers", status.apply(pd.Series.value_counts).fillna(0).astype(int))
    print_table(
        "Contradictions", status[status.eq("sat").any(axis=1) & status.eq("unsat").any(axis=1)]
    )
    pairs = [("cosoco", "ours"), ("cosoco", "our process"), ("CP-SAT", "ours")]
    ratios = pd.DataFrame(
        {" / ".join(pair): compute_speedups(status, seconds, *pair) for pair in pairs}
    )
    print_table("Time ratios", ratios.sort_values("cosoco / ours"))
    kinds = np.where(ratios.index.isin(SHAPES), "model B", "corpus")
    print_table("Geometric means", ratios.groupby(kinds).agg(lambda each: gmean(each.dropna())))
    node_counts = nodes[["dom/wdeg", "cosoco"]].dropna()
    elapsed = seconds.loc[node_counts.index, node_counts.columns]
    rates = node_counts.groupby(level=0).sum() / elapsed.groupby(level=0).sum()
    print_table("Nodes a second", rates.assign(ratio=rates["dom/wdeg"] / rates["cosoco"]))
