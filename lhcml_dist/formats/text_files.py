"""Decompression and decoding of text files."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer
import fsspec

from lhcml_dist.engines.resources import GB, detect_resources
from lhcml_dist.errors import format_list

HEAD_BYTES = 1 << 18
_MAX_UNCHECKED_BYTES, _MEMORY_DIVISOR = 50_000_000, 6


@contextmanager
def open_decompressed(path: Path, member: str | None = None, *, check_size: bool = True) -> Iterator[IO[bytes]]:
    """Open a file, decompressed according to its suffix. `member` selects a file in a ZIP archive.

    With `check_size`, raise ValueError if the file is too large to be parsed in memory.
    """
    size = path.stat().st_size
    if check_size and size > _MAX_UNCHECKED_BYTES and size > (max_size := detect_resources().memory // _MEMORY_DIVISOR):
        raise ValueError(
            f"it has {size / GB:.1f} GB, and a text file may have a sixth of the memory, or {max_size / GB:.1f} GB "
            "here. Split it, or save it as Parquet"
        )
    if path.suffix.lower() != ".zip":
        with fsspec.filesystem("file").open(str(path), compression="infer") as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden ._NAME entry for each file.
        names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
        if member not in names and (member or len(names) != 1):
            raise ValueError(f"it holds {format_list(names, 8) or 'no files'}. Name one file, as in {path.name}:FILE")
        with archive.open(member or names[0]) as stream:
            yield stream


def decode_text(content: bytes) -> tuple[str, str]:
    """Return the text and its encoding: UTF-8, UTF-16 or Windows-1252."""
    # A sample of one character turns off the scoring by language, which can prefer Windows-1252 for valid UTF-8.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=1000, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if match is None or "\0" in str(match)[:HEAD_BYTES]:
        raise ValueError("it is not text. Check that its suffix says what format it has")
    return str(match), match.encoding


def read_head(stream: IO[bytes]) -> bytes:
    """Read the complete lines within the first `HEAD_BYTES` bytes."""
    head = stream.read(HEAD_BYTES)
    if len(head) < HEAD_BYTES:
        return head
    if not (length := (max(head.rfind(b"\n"), head.rfind(b"\r")) + 1) // 2 * 2):  # even, for UTF-16
        raise ValueError(f"its first line is longer than {HEAD_BYTES} bytes; it should have one row on each line")
    return head[:length]
