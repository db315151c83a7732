"""Decompress a file, detect its format and parse it."""

import io
import os
import re
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import IO

from csp_backend.errors import ModelError
from csp_backend.formats.dimacs import read_dimacs
from csp_backend.formats.elements import parse_xml
from csp_backend.formats.xcsp2 import XCSP2Reader
from csp_backend.formats.xcsp3.document import XCSP3Reader
from csp_backend.modelling import limits
from csp_backend.modelling.problem import CSP
from hh_core.io.compression import BLOCK_BYTES, DecompressionError, read_blocks

_XML = re.compile(rb"[\xef\xbb\xbf\xff\xfe\s\0]*+<")  # after any byte-order mark


def read(
    source: str | os.PathLike[str] | IO[bytes],
    colors: int | None = None,
    *,
    time_limit: float | None = None,
) -> CSP:
    """Read an XCSP 2, XCSP3 or DIMACS graph file, plain or compressed.

    The content determines the format and the compression (xz, lzma, bzip2, gzip, zstd, or a zip
    archive of one file). The file's name is ignored.

    Parameters
    ----------
    source
        A path, or a binary stream such as ``sys.stdin.buffer``.
    colors
        How many colours a graph may take. The other formats ignore it.
    time_limit
        The timeout, in seconds.

    Raises
    ------
    ModelError
        If the file is malformed or exceeds a limit.
    UnsupportedError
        If it uses something that is not implemented.
    TimeoutError
        At the time limit.

    Examples
    --------
    >>> import io
    >>> read(io.BytesIO(b"p edge 3 2\\ne 1 2\\ne 2 3\\n"), colors=2)
    <CSP of 3 variables and 2 constraints>
    """
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as stream:
            return read(stream, colors, time_limit=time_limit)
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise TypeError(f"read takes a path or a binary stream, not {type(source).__name__}")
    name = getattr(source, "name", "<stream>")
    deadline = None if time_limit is None else time.perf_counter() + time_limit
    try:
        with limits.apply_timeout(
            None if deadline is None else lambda: time.perf_counter() > deadline
        ):
            return _parse_content(_read_content(source), colors)
    except ModelError as error:
        raise type(error)(f"{name}: {error}") from None
    except DecompressionError as error:
        raise ModelError(f"{name}: {error}") from None
    except MemoryError:
        raise ModelError(f"{name}: there is not enough memory to read it") from None


def _read_content(stream: IO[bytes]) -> bytes:
    if not (isinstance(stream, io.BufferedIOBase) and stream.seekable()):
        # The limits must also apply while a pipe is being buffered.
        stream = io.BytesIO(_join_blocks(iter(partial(stream.read, BLOCK_BYTES), b"")))
    return _join_blocks(read_blocks(stream))


def _join_blocks(blocks: Iterable[bytes]) -> bytes:
    content = io.BytesIO()
    for block in blocks:
        limits.check_timeout()
        content.write(block)
        limits.check_limit(
            content.tell(), limits.MAX_DECOMPRESSED_BYTES, "the decompressed size in bytes"
        )
    return content.getvalue()


def _parse_content(data: bytes, colors: int | None) -> CSP:
    if not _XML.match(data):
        return read_dimacs(data, colors)
    root = parse_xml(data)
    if root.tag != "instance":
        raise ModelError(f"this is not XCSP: the root element is <{root.tag}>, not <instance>")
    is_xcsp2 = root.find("presentation") is not None or root.find("domains") is not None
    return XCSP2Reader().read_instance(root) if is_xcsp2 else XCSP3Reader(root).read_document()
