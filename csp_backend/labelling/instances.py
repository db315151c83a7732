"""Find and identify the instances to label."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from csp_backend.errors import ModelError
from csp_backend.modelling.limits import MAX_DECOMPRESSED_BYTES
from csp_backend.modelling.problem import CSP, convert_to_csp
from hh_core.execution.dependencies import digest_content
from hh_core.execution.instances import identify_instances
from hh_core.execution.runs import Instance
from hh_core.io.compression import COMPRESSED_SUFFIXES
from hh_core.io.discovery import expand_sources, format_path

type Source = str | os.PathLike[str] | CSP
type Sources = Source | Iterable[Source] | Mapping[str, Source]

_COMPRESSION = f"({'|'.join(map(re.escape, COMPRESSED_SUFFIXES))})?$"
INSTANCE_FILE_PATTERN = re.compile(rf"\.(xml|xcsp[23]?|col(\.b)?){_COMPRESSION}", re.IGNORECASE)
_XCSP_FILE_PATTERN = re.compile(rf"\.(xml|xcsp[23]?){_COMPRESSION}", re.IGNORECASE)


def collect_instances(
    sources: Sources, colors: int | None, *, is_persistent: bool
) -> tuple[list[Instance], dict[str, str]]:
    """Return the instances without repeats, and the reason for each that cannot be read."""
    expanded = (
        (name, Path(source) if isinstance(source, str | os.PathLike) else convert_to_csp(source))
        for name, source in expand_sources(sources, INSTANCE_FILE_PATTERN)
    )
    identify_file = partial(_identify_file, colors=colors)
    return identify_instances(expanded, identify_file, "csp", is_persistent=is_persistent)


def _identify_file(path: Path | CSP, colors: int | None) -> Instance | None:
    """A graph's name, digest and location end in its number of colours."""
    if isinstance(path, CSP):
        return None
    if path.is_dir():
        raise ModelError("the directory holds no .xml or .col file, plain or compressed")
    if path.stat().st_size > MAX_DECOMPRESSED_BYTES:
        raise ModelError(f"the file is past the limit of {MAX_DECOMPRESSED_BYTES:,} bytes")
    if not path.is_file():
        raise ModelError("not a regular file")
    colors = None if _XCSP_FILE_PATTERN.search(path.name) else colors
    suffix = "" if colors is None else f"#{colors}"
    name, location = format_path(path) + suffix, format_path(path.resolve()) + suffix
    return Instance(name, digest_content(path) + suffix, path, location)
