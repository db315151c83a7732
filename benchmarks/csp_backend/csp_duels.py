"""Pairwise comparisons on competition models: against cosoco, CP-SAT and the chain's ablations.

The better solution wins, and then a proof. A tie scores 0.5, and rejecting the model loses.
"""

import json
import lzma
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.common import CACHE, DATA, print_table
from csp_backend import Chain, ModelError, prepare, read, solve
from csp_backend.generators import model_b
from hh_core.io.atomic import replace_files

MODEL_DIRECTORY = DATA / "models"
#: Ablations: complete search alone, or with one neighbourhood and fixed orderings.
FIXED_STRATEGIES = {
    "complete": "dom/blame+strong+restarts+phase",
    **{
        name: Chain(only=[name, "dom/blame+lc", "min", "phase"])
        for name in ("scatter", "graph", "rows", "window", "propagation")
    },
}
STRATEGIES = {"chain": Chain(), "uniform": Chain(learning="uniform"), **FIXED_STRATEGIES}

# CP-SAT reads no XCSP3, so CPMpy translates for it. Only CP-SAT's own time is counted.
CP_SAT = """
import sys
import cpmpy
from cpmpy.tools.xcsp3 import load_xcsp3

path, limit = sys.argv[1:]
model = load_xcsp3(path)
solver = cpmpy.SolverLookup.get("ortools", model)
if solver.solve(time_limit=float(limit), num_workers=1) and model.has_objective():
    print("o", int(solver.objective_value()))
status = solver.status().exitstatus.name
print("s", "OPTIMUM" if status == "OPTIMAL" and model.has_objective() else status)
"""
STATUSES = {
    "OPTIMUM": "optimal",
    "UNSATISFIABLE": "unsat",
    "UNKNOWN": "unknown",
    **dict.fromkeys(["SATISFIABLE", "FEASIBLE", "OPTIMAL"], "sat"),
}


class Answer(NamedTuple):
    status: str  # as in a Result, or "refused"
    objective: int | None = None

    def get_rank(self, goal: str) -> tuple:
        """Greater is better."""
        has_answer = self.status in ("sat", "optimal", "unsat")
        quality = (self.objective or 0) * (1 if goal == "maximize" else -1)
        return self.status != "refused", has_answer, quality, self.status == "optimal"


def score_duel(our_answer: Answer, peer_answer: Answer, goal: str) -> float:
    our_rank, peer_rank = our_answer.get_rank(goal), peer_answer.get_rank(goal)
    return (
        0.0
        if our_answer.status == "refused"
        else (our_rank > peer_rank) + (our_rank == peer_rank) / 2
    )


def is_contradicted(our_answer: Answer, peer_answer: Answer, goal: str) -> bool:
    """Whether we claim a proof that their solution refutes."""
    if peer_answer.status not in ("sat", "optimal"):
        return False
    is_beaten = peer_answer.get_rank(goal)[2] > our_answer.get_rank(goal)[2]
    return our_answer.status == "unsat" or (our_answer.status == "optimal" and is_beaten)


def select_models(half: str = "held-out") -> pd.DataFrame:
    """Those that are not easy. Every other one was held out while the chain was tuned."""
    table = pd.read_csv(MODEL_DIRECTORY / "MANIFEST.csv", index_col="path").query("easy == 0")
    table = table.sort_index().sort_values("goal", kind="stable")
    return {"tuning": table[::2], "held-out": table[1::2], "all": table}[half]


def get_recorded_answer(row: pd.Series) -> Answer:
    """The better of the two peers' answers in 5 s, as the manifest has it."""
    return Answer(row.status, None if pd.isna(row.best) else int(row.best))


_read_cached = lru_cache(1)(read)


def run_strategy(strategy, path: Path, seconds: float, work: float | None = None) -> Answer:
    """Reading counts towards the seconds."""
    prepare(model_b(variables=5, constraints=5, seed=0))
    started = time.perf_counter()
    try:
        csp = _read_cached(path) if work else read(path)
        remaining = None if work else max(seconds - time.perf_counter() + started, 0)
        result = solve(csp, strategy, time_limit=remaining, work_limit=work)
    except ModelError:
        return Answer("refused")
    return Answer(str(result.status), result.objective)


def run_peer(name: str, path: Path, seconds: float) -> Answer:
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, "model.xml")
        xml_path.write_bytes(lzma.decompress(path.read_bytes()))
        if name == "cosoco":
            command, limit = [files("cosoco_bin") / "cosoco", xml_path], seconds
        else:
            command, limit = [sys.executable, "-c", CP_SAT, xml_path, str(seconds)], seconds + 60
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            try:
                output, was_stopped = run.communicate(timeout=limit)[0], False
            except subprocess.TimeoutExpired:
                run.terminate()  # on which cosoco prints its answer
                output, was_stopped = run.communicate()[0], True
    text = re.sub(r"\x1b\[[\d;]*m", "", output.decode(errors="replace"))
    values, status_line = re.findall(r"^o (-?\d+)", text, re.M), re.search(r"^s (\w+)", text, re.M)
    status = (
        STATUSES.get(status_line[1], "refused")
        if status_line
        else "unknown"
        if was_stopped
        else "refused"
    )
    if values:
        return Answer("optimal" if status == "optimal" else "sat", int(values[-1]))
    return Answer(status)


def run_cached(key: str, run: Callable[[], Answer], fresh: bool) -> Answer:
    file = CACHE / "duels" / f"{key}.json"
    if fresh or not file.exists():
        answer = run()
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_files({file: json.dumps(answer).encode()})
    return Answer(*json.loads(file.read_text()))


def main(
    half: str = "held-out",
    every: int = 1,
    first: int = 1000,
    seconds: float = 5,
    work: float = 0,
    peers: bool = False,
    against: str = "",
    fresh: bool = False,
) -> None:
    """--half is held-out, tuning or all, and --every N and --first N take a sample of it.

    --peers reruns cosoco and CP-SAT; otherwise the opponent is the better of the two, from the
    manifest. --against lists ablations, such as uniform,complete,scatter, or is all. --work limits
    our runs by work in place of seconds. Runs are cached; --fresh repeats ours.
    """
    names = [
        "chain",
        *(list(STRATEGIES)[1:] if against == "all" else filter(None, against.split(","))),
    ]
    limit, scores, contradicted = f"{work:g}-work" if work else f"{seconds:g}s", {}, []
    for file, row in select_models(half)[::every][:first].iterrows():
        path, answers = MODEL_DIRECTORY / file, {"the better peer": get_recorded_answer(row)}
        for name in names:
            run = partial(run_strategy, STRATEGIES[name], path, seconds, work or None)
            answers[name] = run_cached(f"{file}-{name}-{limit}", run, fresh)
        chain_answer = answers.pop("chain")
        for name in ("cosoco", "CP-SAT") * peers:
            answers[name] = run_cached(
                f"{file}-{name}-{seconds:g}s", partial(run_peer, name, path, seconds), False
            )
        scores[file] = {
            name: score_duel(chain_answer, each, row.goal) for name, each in answers.items()
        }
        if peers:
            run = partial(run_strategy, Chain(), path, seconds / 2)
            half_time_answer = run_cached(f"{file}-chain-{seconds / 2:g}s", run, fresh)
            scores[file]["CP-SAT, in half its time"] = score_duel(
                half_time_answer, answers["CP-SAT"], row.goal
            )
        scores[file]["read"] = float(chain_answer.status != "refused")
        contradicted += [file] * any(
            is_contradicted(chain_answer, each, row.goal) for each in answers.values()
        )
        others = ", ".join(f"{name} {' '.join(map(str, each))}" for name, each in answers.items())
        print(
            f"{file:38}{row.goal:9}{chain_answer.status} {chain_answer.objective} | {others}",
            flush=True,
        )
    print_table(f"The chain's mean score on {len(scores)} models", pd.DataFrame(scores).T.mean())
    print("Contradicted:", ", ".join(contradicted) or "none")
