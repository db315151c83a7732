"""Compressed files: one table of formats for every reader and writer."""

import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile
lazy import zlib
lazy from compression import zstd

BLOCK_BYTES = 2**20


class DecompressionError(ValueError):
    """Compressed data is truncated or corrupt."""


def _open_single_member(stream: IO[bytes]) -> IO[bytes]:
    members = [member for member in zipfile.Path(stream).iterdir() if member.is_file()]
    if len(members) != 1:
        raise DecompressionError(f"a zip archive must contain one file, not {len(members)}")
    return members[0].open("rb")


_OPENERS_BY_MAGIC: dict[tuple[bytes, ...], Callable[[IO[bytes]], Any]] = {
    (b"\xfd7zXZ\x00", b"\x5d\x00\x00"): lambda stream: lzma.LZMAFile(stream),  # noqa: SIM115
    tuple(b"BZh%d" % level for level in range(1, 10)): lambda stream: bz2.BZ2File(stream),
    (b"\x1f\x8b",): lambda stream: gzip.GzipFile(fileobj=stream),
    (b"\x28\xb5\x2f\xfd",): lambda stream: zstd.ZstdFile(stream),
    (b"PK\x03\x04",): _open_single_member,
}
_COMPRESSORS = {
    ".xz": lambda data: lzma.compress(data),
    ".lzma": lambda data: lzma.compress(data, format=lzma.FORMAT_ALONE),
    ".bz2": lambda data: bz2.compress(data),
    ".gz": lambda data: gzip.compress(data, mtime=0),
    ".zst": lambda data: zstd.compress(data),
}
#: File name suffixes of the formats that `read_blocks` decompresses.
COMPRESSED_SUFFIXES = (*_COMPRESSORS, ".zip")


def read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the decompressed content in blocks, so that the caller can enforce a size limit.

    The magic number selects the format. Uncompressed content passes through.
    """
    blocks = iter(lambda: stream.read(BLOCK_BYTES), b"")
    first_block = next(blocks, b"")
    blocks = itertools.chain([first_block], blocks)
    for magic_numbers, open_format in _OPENERS_BY_MAGIC.items():
        if first_block.startswith(magic_numbers):
            if stream.seekable():
                stream.seek(-len(first_block), io.SEEK_CUR)
            else:
                stream = io.BytesIO(b"".join(blocks))
            try:
                with open_format(stream) as file:
                    while block := file.read(BLOCK_BYTES):
                        yield block
            except (
                EOFError,
                OSError,
                RuntimeError,  # an encrypted zip member, or an unsupported zip method
                lzma.LZMAError,
                zipfile.BadZipFile,
                zlib.error,
                zstd.ZstdError,
            ) as error:
                if getattr(error, "errno", None):
                    raise
                message = f"the compressed data is truncated or damaged: {error}"
                raise DecompressionError(message) from None
            return
    yield from blocks


def compress_for_path(data: bytes, path: Path) -> bytes:
    """Compress `data` in the format that the suffix of `path` names, if it names one."""
    return _COMPRESSORS.get(path.suffix.lower(), bytes)(data)
