"""Time every public call and command, small and large, with peak memory, against a baseline."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from benchmarks.common import measure_min_seconds, print_table
from benchmarks.speed_cases import CASE_GROUPS, COMMANDS, STARTUP_COMMANDS, write_command_inputs

SCALES = {"small": 1, "large": 10}
# A child inherits its parent's peak memory, so a small intermediate process starts it.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1], shell=True, check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_milliseconds(call: Callable[[], object]) -> float:
    """Return the minimum of 6 calls, or of 2 if the first takes more than 0.1 seconds."""
    first_seconds = measure_min_seconds(call, 1)
    return 1000 * min(first_seconds, measure_min_seconds(call, 1 if first_seconds > 0.1 else 5))


def measure_megabytes(call: Callable[[], object]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure_process(command: str, **variables: str) -> dict[str, float]:
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": search_path, **variables}
    run = partial(subprocess.run, check=True, capture_output=True, text=True, env=environment)
    start_time = time.perf_counter()
    kilobytes = int(run([sys.executable, "-c", PEAK_MEMORY_SCRIPT, command]).stdout)
    return {"s": time.perf_counter() - start_time, "MB": kilobytes / 1000}


def measure_calls(create_cases: Callable) -> pd.DataFrame:
    rows: dict[str, dict] = {}
    for size, scale in SCALES.items():
        for name, (call, baseline_name, baseline_call) in create_cases(scale).items():
            milliseconds = measure_milliseconds(call)
            rows.setdefault(name, {"baseline": baseline_name}).update(
                {
                    f"{size} ms": milliseconds,
                    f"{size} ratio": milliseconds / measure_milliseconds(baseline_call),
                }
            )
            if size == "large":
                rows[name]["large MB"] = measure_megabytes(call)
            plt.close("all")
    return pd.DataFrame(rows.values(), list(rows))


def measure_commands() -> pd.DataFrame:
    tables = {}
    for size, scale in SCALES.items():
        Path(size).mkdir()
        with contextlib.chdir(size):
            write_command_inputs(scale)
            tables[size] = pd.DataFrame(map(measure_process, COMMANDS), COMMANDS)
    return pd.concat(tables, axis=1)


def main(only: str = "") -> None:
    """A ratio is our time over the baseline's. --only takes a word of a table's title."""
    tables = {
        name: partial(measure_calls, create_cases) for name, create_cases in CASE_GROUPS.items()
    }
    tables["commands"] = measure_commands
    tables["start-up"] = lambda: pd.DataFrame(
        map(measure_process, STARTUP_COMMANDS), STARTUP_COMMANDS
    )
    tables["first compile"] = lambda: pd.DataFrame(
        {run: measure_process("sk-hh demo", NUMBA_CACHE_DIR="cache") for run in ("first", "second")}
    ).T.add_prefix("sk-hh demo, ", axis=0)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for title, table in tables.items():
            if only in title:
                print_table(title, table())
