"""Other solvers, each on one thread in a process of its own, on a plain XCSP3 file."""

import re
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

STATUSES = {"SATISFIABLE": "sat", "UNSATISFIABLE": "unsat"}

# CP-SAT reads no XCSP3, so CPMpy translates for it. Only CP-SAT's own time is counted.
CP_SAT = """
import sys
import cpmpy
from cpmpy.tools.xcsp3 import load_xcsp3

path, limit = sys.argv[1:]
solver = cpmpy.SolverLookup.get("ortools", load_xcsp3(path))
solver.solve(time_limit=float(limit), num_workers=1)
status = solver.status().exitstatus.name
print("s", "SATISFIABLE" if status in ("FEASIBLE", "OPTIMAL") else status)
print("c seconds", solver.status().runtime)
"""


class PeerResult(NamedTuple):
    status: str  # "sat", "unsat", "unknown", or "failed" if the solver could not take the file
    seconds: float
    nodes: float = float("nan")


def _run_command(arguments: list, timeout: float) -> tuple[PeerResult, str]:
    start_time = time.perf_counter()
    try:
        output = subprocess.run(arguments, capture_output=True, text=True, timeout=timeout).stdout
    except subprocess.TimeoutExpired:
        return PeerResult("unknown", timeout), ""
    status_line = re.search(r"^s (\w+)", output, re.MULTILINE)
    status = status_line and {**STATUSES, "UNKNOWN": "unknown"}.get(status_line[1])
    return PeerResult(status or "failed", time.perf_counter() - start_time), output


def run_cosoco(path: Path, timeout: float) -> PeerResult:
    run, output = _run_command([files("cosoco_bin") / "cosoco", path, "-verb=1"], timeout)
    nodes = re.search(r"^c decisions\s*: (\d+)", output, re.MULTILINE)
    return run._replace(nodes=int(nodes[1])) if nodes else run


def run_cp_sat(path: Path, timeout: float) -> PeerResult:
    run, output = _run_command([sys.executable, "-c", CP_SAT, path, str(timeout)], 3 * timeout)
    seconds = re.search(r"^c seconds (.+)", output, re.MULTILINE)
    return run._replace(seconds=float(seconds[1])) if seconds else PeerResult("failed", timeout)


def run_csp_backend(path: Path, timeout: float) -> PeerResult:
    return _run_command([Path(sys.executable).with_name("csp-backend"), "solve", path], timeout)[0]
