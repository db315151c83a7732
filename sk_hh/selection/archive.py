"""The model file: a zip archive of NumPy arrays and a JSON header. It imports only NumPy."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hh_core.io.atomic import open_atomic
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.cost_model import CostModel

type Arrays = Mapping[str, np.ndarray]

FORMAT_VERSION = 3
MAX_BYTES = 4 * 2**30  # after decompression
CLASSIFIER_PREFIX = "classifier/"
CORRUPTION_ERRORS = (
    *(ValueError, KeyError, TypeError, AttributeError, IndexError, EOFError, RuntimeError),
    *(MemoryError, zipfile.BadZipFile, zlib.error),
)


def write_archive(path: str | os.PathLike[str], header: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps({"format": FORMAT_VERSION, **header}, default=_to_json)
    # Equivalent to `np.savez_compressed`, which has no option for a faster compression level.
    with (
        open_atomic(Path(path)) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in {**arrays, "header": np.frombuffer(text.encode(), np.uint8)}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def open_archive(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yield the header and the arrays. An error in the block becomes a ValueError on `path`."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if (version := header["format"]) not in range(1, FORMAT_VERSION + 1):
                    raise ValueError(f"format {version!r} needs a newer release of hyperheuristics")
                if version < 3 and "selector" in header:  # these minimised the mean quality
                    header["selector"]["parameters"]["relative_gap"] = False
                yield header, arrays
        except CORRUPTION_ERRORS as error:
            raise ValueError(f"{path} is not a usable sk_hh model: {error}") from error


def dump_cost_model(model: CostModel) -> dict[str, np.ndarray]:
    heuristics, times = np.reshape(model.presolve, (-1, 2)).T
    return {
        "filled_costs": model.costs,
        "chances": model.finish_probabilities,
        "sharpness": model.shapes,
        "presolve_heuristics": heuristics.astype(np.int64),
        "presolve_times": times,
    }


def load_cost_model(
    metadata: dict[str, Any], arrays: Arrays, row_count: int, compiled: bool = True
) -> CostModel:
    """Invert `dump_cost_model`. Format 1 has neither capped runs nor presolvers."""
    shape, parameters = (row_count, len(metadata["heuristics"])), metadata["parameters"]
    fields = (arrays.get(f"presolve_{name}", np.empty(0)) for name in ("heuristics", "times"))
    presolve = [(int(index), float(time)) for index, time in zip(*fields, strict=True)]
    if not all(0 <= index < shape[1] and 0 < time < np.inf for index, time in presolve):
        raise ValueError("a presolver has an invalid heuristic index or time")
    cutoff = parameters["cutoff"]
    return CostModel(
        load_floats(arrays, "filled_costs", shape),
        load_floats(arrays, "chances", shape) if "chances" in arrays else np.ones(shape),
        load_floats(arrays, "sharpness", shape[1:]),
        CostMeasure(cutoff and float(cutoff), parameters["maximize"], parameters["relative_gap"]),
        presolve,
        compiled,
    )


def load_floats(arrays: Arrays, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array after checking its shape, since compiled code checks no bounds."""
    array = np.ascontiguousarray(arrays[name], np.float64)
    if array.shape != shape:
        raise ValueError(f"the array {name!r} has the shape {array.shape}, not {shape}")
    return array


def load_names(names: list[Any]) -> np.ndarray:
    """Return names from the header as an array, restoring the tuples that JSON made lists."""
    if all(type(name) is int for name in names):
        return np.array(names)
    return np.fromiter((tuple(name) if type(name) is list else name for name in names), object)


def _to_json(value: Any) -> Any:
    """Convert NumPy values to Python's, and others, such as a date in an index, to text."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
