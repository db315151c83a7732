"""Shared by MarkovSearch's benchmarks: a cache of finished runs, and Taillard's flow shops."""

import zipfile

import joblib
import numpy as np

from benchmarks.common import CACHE, DATA, ROOT

cache_result = joblib.Memory(CACHE / "markov", verbose=0).cache

# Part of the cache key of MarkovSearch's runs, so that a source change invalidates them.
SOURCE_DIGEST = joblib.hash(
    [
        path.read_bytes()
        for directory in ("hh_core/markov", "pymoo_hh/local_search")
        for path in sorted((ROOT / directory).glob("*.py"))
    ]
)


def load_taillard(size, number):
    """The processing times (machines x jobs) and upper bound of a flow shop such as "50x20"."""
    with zipfile.ZipFile(DATA / "hyflex.jar") as jar:
        lines = jar.read(f"data/flowshop/{size}/{number}.txt").splitlines()
        bounds = jar.read(f"data/flowshop/{size}/upper_lower_bound.txt").splitlines()
    jobs, machines = map(int, size.split("x"))
    # A time takes three columns. In some files, other digits follow the last with no space.
    times = np.array([line[: 3 * jobs].split() for line in lines[:machines]], dtype=int)
    return times, int(bounds[number - 1].split()[0])
