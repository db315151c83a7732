"""The public CSP instances, as MANIFEST.csv describes them."""

from pathlib import Path

import pandas as pd

from benchmarks.common import DATA
from csp_backend import CSP, ModelError, read
from hh_core.io.compression import read_blocks

CORPUS_DIRECTORY = DATA / "csp"
PAPER_SERIES = ["bqwh-15-106", "bqwh-18-141", "composed-25-10-20", "ehi-85", "rand-2-30-15-fcd"]


def read_decompressed(path: Path) -> bytes:
    with path.open("rb") as stream:
        return b"".join(read_blocks(stream))


def load_manifest() -> pd.DataFrame:
    """A row for each satisfaction file, by its path. A graph gets its chromatic number."""
    table = pd.read_csv(CORPUS_DIRECTORY / "MANIFEST.csv", index_col="path")
    graphs = table["format"] == "dimacs"
    table.loc[graphs, "status"] = "SAT"
    return table[(table["series"] != "optimisation") & ~(graphs & table["chromatic_number"].isna())]


def load_csp(row: pd.Series) -> CSP:
    colors = int(row["chromatic_number"]) if row["format"] == "dimacs" else None
    return read(CORPUS_DIRECTORY / row.name, colors=colors)


def load_csps(rows: pd.DataFrame) -> dict[str, CSP]:
    """Return the CSP of each row by path, and report the files that are refused."""
    csps = {}
    for path, row in rows.iterrows():
        try:
            csps[path] = load_csp(row)
        except ModelError as error:
            print(f"refused: {error}")
    return csps
