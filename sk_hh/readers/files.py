"""Decompression, decoding and size limits of input files."""

from pathlib import Path

from hh_core.io.compression import DecompressionError, read_blocks
from sk_hh.readers.errors import TableError

MAX_BYTES = 256 * 2**20  # after decompression
MAX_CELLS = 50_000_000


def check_byte_count(path: Path, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise TableError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")


def check_cell_count(path: Path, cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise TableError(f"{path}: the table would exceed the limit of {MAX_CELLS:,} cells")


def read_text(path: Path) -> str:
    """Return the decompressed file as UTF-8 text with LF line endings."""
    check_byte_count(path, path.stat().st_size)
    content = bytearray()
    try:
        with path.open("rb") as file:
            for block in read_blocks(file):
                content += block
                check_byte_count(path, len(content))
        text = content.decode("utf-8-sig")
    except DecompressionError as error:
        raise TableError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TableError(f"{path}, line {line}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    if "\0" in text:
        raise TableError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
