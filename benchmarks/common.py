"""Paths, timing and output shared by the benchmarks."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("HYPERHEURISTICS_DATA", ROOT.parent / "shared" / "data"))
CACHE = ROOT / "benchmarks" / ".cache"


def measure_min_seconds(call: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum wall time of `repeats` calls, since noise only adds time."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def print_table(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)


def bind_draw(plot, *arguments):
    return lambda: plot(*arguments).figure.canvas.draw()


def create_scatter_baseline(n_points: int):
    import matplotlib.pyplot as plt

    points = np.random.default_rng(0).random((2, n_points))
    return "a scatter plot", bind_draw(
        lambda: plt.subplots(layout="constrained")[1].scatter(*points)
    )
