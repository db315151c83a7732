"""The hybrid search against CP-SAT and the chain, and on everyday models.

In a pairwise comparison the better solution wins, and then a proof. Each run is cached.
"""

import json
import lzma
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.common import CACHE, ROOT, print_table
from benchmarks.csp_backend.csp_corpus import load_csp, load_manifest
from benchmarks.csp_backend.csp_duels import (
    MODEL_DIRECTORY,
    Answer,
    get_recorded_answer,
    is_contradicted,
    score_duel,
    select_models,
)
from benchmarks.csp_backend.everyday_models import (
    ROSTER_CONFLICTS,
    build_flexible_job_shop,
    build_roster,
)
from csp_backend import ModelError, find_conflict, prepare, read, solve
from hh_core.io.atomic import replace_files

#: Runs CP-SAT with its default parameters. Only its own time counts, not reading or translation.
PEER = """
import json, sys
from ortools.sat.python import cp_model

translator, path, seconds, n_workers = sys.argv[1:]
if translator == "cpmpy":
    import cpmpy
    from cpmpy.tools.xcsp3 import load_xcsp3

    model = load_xcsp3(path)
    solver = cpmpy.SolverLookup.get("ortools", model)
    has_solution = solver.solve(time_limit=float(seconds), num_workers=int(n_workers))
    status = solver.status().exitstatus.name
    objective = int(solver.objective_value()) if has_solution and model.has_objective() else None
else:
    from csp_backend import read
    from csp_backend.backends.cp_sat.flattening import flatten_model
    from csp_backend.backends.cp_sat.worker import TranslatedModel

    try:
        next(flatten_model(csp := read(path)))
    except StopIteration as stop:
        model = cp_model.CpModel(TranslatedModel(stop.value).proto)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = float(seconds)
    solver.parameters.num_workers = int(n_workers)
    status, objective = solver.solve(model).name, None
    if status in ("OPTIMAL", "FEASIBLE") and csp.objective:
        objective = csp.objective.evaluate(list(solver.response_proto.solution))
statuses = {"OPTIMAL": "sat" if objective is None else "optimal", "FEASIBLE": "sat"}
statuses |= {"INFEASIBLE": "unsat", "UNSATISFIABLE": "unsat", "UNKNOWN": "unknown"}
print("\\nanswer", json.dumps([statuses[status], objective]))
"""
TRANSLATORS = ("ours", "cpmpy")
PARTS = "two-cores,one-core,everyday,satisfaction"


def run_cached(key: str, run: Callable[[], object]) -> list:
    file = CACHE / "hybrid" / f"{key.replace('/', '-')}.json"
    if not file.exists():
        result = run()
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_files({file: json.dumps(result).encode()})
    return json.loads(file.read_text())


@contextmanager
def restrict_cores(n_cores: int) -> Iterator[None]:
    """Restrict this process and its future children to `n_cores`."""
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:n_cores])
    try:
        yield
    finally:
        process.cpu_affinity(cores)


def run_our_solver(strategy: str, path: Path, seconds: float, n_jobs: int) -> list:
    """Lowering, the worker's start and translation count. As for the peer, reading does not."""
    try:
        result = solve(read(path), strategy, time_limit=seconds, n_jobs=n_jobs)
    except ModelError:
        return ["refused", None, None]
    return [result.status, result.objective, result.bound]


def run_cp_sat(translator: str, path: Path, seconds: float, n_workers: int) -> list:
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, "model.xml")
        xml_path.write_bytes(lzma.decompress(path.read_bytes()))
        command = [sys.executable, "-c", PEER, translator, xml_path, str(seconds), str(n_workers)]
        search_path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        try:
            output = subprocess.run(
                command,
                capture_output=True,
                text=True,
                timeout=seconds + 60,
                env=os.environ | {"PYTHONPATH": search_path},
            ).stdout
        except subprocess.TimeoutExpired:
            output = ""
    _, marker, rest = output.rpartition("\nanswer ")
    return json.loads(rest.splitlines()[0]) if marker else ["refused", None]


def is_bound_contradicted(bound: int | None, answer: Answer, goal: str) -> bool:
    if bound is None or answer.objective is None:
        return False
    return answer.objective > bound if goal == "maximize" else answer.objective < bound


def compare_on_model(file: str, row: pd.Series, seconds: float, n_cores: int) -> dict[str, str]:
    """Return the hybrid's outcome against each opponent."""
    path, n_workers = MODEL_DIRECTORY / file, 8 if n_cores > 1 else 1

    def get_answer(name: str, run: Callable, n_threads: int) -> list:
        key = f"{file}-{name}-{seconds:g}s-{n_cores}"
        with restrict_cores(n_cores):
            return run_cached(key, partial(run, name, path, seconds, n_threads))

    *fields, bound = get_answer("hybrid", run_our_solver, n_cores)
    hybrid, peers = Answer(*fields), []
    for translator in TRANSLATORS:
        peers.append(Answer(*get_answer(translator, run_cp_sat, n_workers)))
        if peers[-1].status == "optimal" or peers[-1] == ("sat", None):
            break  # no translation can do better
    peer = max(peers, key=lambda answer: answer.get_rank(row.goal))
    opponents = {f"{n_cores}-core hybrid against {n_workers}-worker CP-SAT": peer}
    if n_cores == 1:
        chain = Answer(*get_answer("chain", run_our_solver, 1)[:2])
        opponents["1-core hybrid against the chain"] = chain
    is_wrong = any(
        is_contradicted(hybrid, other, row.goal) or is_bound_contradicted(bound, other, row.goal)
        for other in (*peers, *opponents.values(), get_recorded_answer(row))
    )
    answers = " | ".join(
        f"{each.status} {each.objective}" for each in (hybrid, *opponents.values())
    )
    print(f"{file:36}{n_cores} {row.goal:9}{answers}", flush=True)
    outcomes = {
        name: {0: "losses", 0.5: "ties", 1: "wins"}[score_duel(hybrid, answer, row.goal)]
        for name, answer in opponents.items()
    }
    return outcomes | ({"Contradicted by a known solution": "losses"} if is_wrong else {})


def measure_first_solution(seed: int) -> list:
    result = solve(build_roster(seed=seed).build(), time_limit=3, seed=seed)
    return [result.history[0][0] if result.history else None, result.objective, result.bound]


def measure_conflict(fault: str) -> list:
    csp, start_time = build_roster(fault=fault).build(), time.perf_counter()
    conflict = find_conflict(csp, time_limit=30)
    return [time.perf_counter() - start_time, conflict.is_minimal, ", ".join(conflict.groups)]


def measure_job_shop(seed: int, seconds: float) -> list:
    csp = build_flexible_job_shop(seed=seed).build()
    return [solve(csp, name, time_limit=seconds).objective for name in ("hybrid", "chain")]


def report_everyday_models(seconds: float) -> None:
    reports = {
        "The roster of 30 nurses by 28 days, in 3 s": (
            measure_first_solution,
            range(4),
            ["seconds to a solution", "objective", "bound"],
        ),
        "Its conflicts": (measure_conflict, ROSTER_CONFLICTS, ["seconds", "minimal", "groups"]),
        "The flexible job shop of 40 jobs": (
            partial(measure_job_shop, seconds=seconds),
            range(3),
            ["hybrid", "chain"],
        ),
    }
    for title, (measure, cases, columns) in reports.items():
        with restrict_cores(1):
            rows = {
                case: run_cached(f"{title}-{case}-{seconds:g}s", partial(measure, case))
                for case in cases
            }
        print_table(title, pd.DataFrame(rows, columns).T)


def measure_satisfaction(row: pd.Series, seconds: float) -> list:
    try:
        results = [solve(load_csp(row), name, time_limit=seconds) for name in ("hybrid", "chain")]
    except ModelError:
        return [None] * 4
    return [value for result in results for value in (result.finished, result.seconds)]


def report_satisfaction_files(seconds: float, every: int) -> None:
    with restrict_cores(1):
        rows = [
            run_cached(f"{path}-{seconds:g}s", partial(measure_satisfaction, row, seconds))
            for path, row in load_manifest()[::every].iterrows()
        ]
    columns = ["hybrid solved", "hybrid seconds", "chain solved", "chain seconds"]
    table = pd.DataFrame(rows, columns=columns).dropna().astype(float)
    print_table(f"{len(table)} satisfaction files, {seconds:g} s each", table.sum())


def main(
    half: str = "held-out", seconds: float = 5, parts: str = PARTS, sample: bool = False
) -> None:
    """--half is held-out, tuning or all. --parts lists some of two-cores, one-core, everyday and
    satisfaction. --sample takes every third model and every tenth satisfaction file.

    A stopped run resumes. To repeat it, delete the directory `hybrid` in the benchmarks' cache.
    """
    if not find_spec("cpmpy"):
        sys.exit("the peer needs cpmpy and pycsp3: install the `bench` extra")
    prepare(build_flexible_job_shop(n_jobs=2).build())
    selected, outcomes = parts.split(","), Counter[tuple[str, str]]()
    if "everyday" in selected:
        report_everyday_models(seconds)
    for part, n_cores in ("two-cores", 2), ("one-core", 1):
        if part in selected:
            for file, row in select_models(half)[:: 3 if sample else 1].iterrows():
                outcomes.update(compare_on_model(file, row, seconds, n_cores).items())
            print_table("The hybrid's outcomes", pd.Series(outcomes).unstack(fill_value=0))
    if "satisfaction" in selected:
        report_satisfaction_files(seconds, 10 if sample else 1)
