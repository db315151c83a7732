"""Timed: `csp-backend label` with one worker and with several, and carrying on when all is done.

Each time is that of the whole command, start-up included, once the solver is compiled.
"""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd

from benchmarks.common import measure_min_seconds, print_table
from csp_backend import prepare, write
from csp_backend.generators import FAMILIES
from csp_backend.labelling import Labels


def main(instances: int = 20, work_limit: int = 300_000_000, jobs: int = 2) -> None:
    """Label `instances` of each family with the paper's strategies; a work limit fixes the job."""
    with tempfile.TemporaryDirectory() as scratch:
        for (name, family), seed in product(FAMILIES.items(), range(instances)):
            csp = family(seed=seed)
            write(csp, Path(scratch, f"{name}-{seed}.xml"))
        prepare(csp)

        def seconds(workers: int) -> float:
            command = [sys.executable, "-m", "csp_backend", "label", scratch, "-s", "paper"]
            command += [f"--work-limit={work_limit}", f"-j{workers}", f"-o{scratch}/{workers}"]
            return measure_min_seconds(
                partial(subprocess.run, command, check=True, capture_output=True), 1
            )

        alone, together, again = seconds(1), seconds(jobs), seconds(jobs)
        one, several = (Labels.load(Path(scratch, str(n))).runtimes for n in (1, jobs))
    assert one.equals(several), "the workers' labels differ"
    figures = {
        "1 worker, seconds": alone,
        f"{jobs} workers, seconds": together,
        "ratio": alone / together,
        "nothing left to run, seconds": again,
    }
    print_table(
        f"Labelling {len(one)} instances with {one.shape[1]} strategies", pd.Series(figures)
    )
