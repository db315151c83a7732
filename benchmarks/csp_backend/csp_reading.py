"""Time `read` against pycsp3's parser, and report the share of the public files that it reads."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd

from benchmarks.common import measure_min_seconds, print_table
from benchmarks.csp_backend.csp_corpus import CORPUS_DIRECTORY, read_decompressed
from csp_backend import ModelError, read


def report_coverage(manifest: pd.DataFrame) -> None:
    def is_read(name: str) -> bool:
        try:
            read(CORPUS_DIRECTORY / name, colors=5)
        except ModelError as error:
            print(f"refused {str(error).removeprefix(f'{CORPUS_DIRECTORY}/')}")
            return False
        return True

    outcomes = manifest.assign(read=manifest["path"].map(is_read))
    table = outcomes.groupby("format")["read"].agg(files="size", read="sum")
    table.loc["all"] = table.sum()
    print_table("Satisfaction files", table.assign(share=table["read"] / table["files"]))


def time_parsers(names: list[str], repeats: int) -> pd.DataFrame:
    """Both parse the same unpacked file. pycsp3 only parses: it builds no model from it."""
    with mock.patch.object(sys, "argv", sys.argv[:1]):  # pycsp3 reads the command line on import
        from pycsp3.parser.xparser import ParserXCSP3

    rows = {}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "instance.xml")
        for name in names:
            megabytes = path.write_bytes(read_decompressed(CORPUS_DIRECTORY / name)) / 1e6
            read_seconds = measure_min_seconds(partial(read, path), repeats)
            peer_seconds = measure_min_seconds(partial(ParserXCSP3, str(path)), repeats)
            rows[Path(name).name] = {
                "MB": megabytes,
                "ours ms": read_seconds * 1e3,
                "pycsp3 ms": peer_seconds * 1e3,
            }
    return pd.DataFrame(rows).T


def main(ehi: int = 67, largest: int = 8, repeats: int = 3, share: bool = True) -> None:
    manifest = pd.read_csv(CORPUS_DIRECTORY / "MANIFEST.csv").query("series != 'optimisation'")
    xcsp3 = manifest.query("format == 'xcsp3'")
    largest_files = sorted(
        xcsp3["path"], key=lambda name: -len(read_decompressed(CORPUS_DIRECTORY / name))
    )[:largest]
    series = xcsp3.query("series == 'ehi-85'")["path"].tolist()[:ehi]
    times = time_parsers(largest_files + series, repeats)
    table = times[: len(largest_files)].copy()
    table.loc[f"ehi-85, mean of {len(series)}"] = times[len(largest_files) :].mean()
    print_table("Reading XCSP3", table.assign(ratio=table["pycsp3 ms"] / table["ours ms"]))
    if share:
        report_coverage(manifest)
