"""Column names and row counts from metadata or the first block of a file, for planning."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from lhcml_dist.formats.containers import convert_array, convert_columns, read_container_schema
from lhcml_dist.formats.delimited import read_delimited
from lhcml_dist.formats.parquet import read_parquet_schema
from lhcml_dist.formats.root import read_root_schema
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.suffixes import BINARY_FORMATS, COMPRESSION_SUFFIX_PATTERN
from lhcml_dist.formats.tables import PANDAS_INDEX_COLUMN, TextBlock, find_column, is_text, normalize_columns
from lhcml_dist.formats.text_files import HEAD_BYTES, open_decompressed, read_head
from lhcml_dist.store.remote import is_url

_ASSUMED_ROW_BYTES = 100


@dataclass(frozen=True)
class TableHeader:
    names: list[str]
    """Equal to `read_table(source).names`."""
    row_count: int
    is_exact: bool
    """False if `row_count` is extrapolated from the first block of a text file."""

    def check_columns(self, required_names: Iterable[str], source: Source) -> None:
        """Raise InputError unless each of `required_names` matches one column, as in `find_column`."""
        exact_names = set(self.names)
        for name in required_names:
            if name not in exact_names:
                find_column(name, self.names, source)


def read_header(source: Source) -> TableHeader | None:
    """Read the column names and the row count of a table without reading it whole.

    Parameters
    ----------
    source : Source
        A file or in-memory data. Only metadata, or the first `HEAD_BYTES` bytes of decompressed text, are read.

    Returns
    -------
    TableHeader or None
        None if the header is expensive to read or uncertain: for a URL, a damaged or ambiguous first block, duplicate
        names, or an unnamed column that may be empty. `read_table` then decides whether the source is valid.
    """
    with suppress(Exception):  # each format's library has its own exception types
        if (sample := _read_sample(source)) is None:
            return None
        frame, row_count, is_exact = sample
        names = list(normalize_columns(frame)[0].columns)
        # An unnamed column is dropped if it has no value, which only the complete table can show.
        has_dropped_columns = len(names) < len(frame.columns.drop(PANDAS_INDEX_COLUMN, errors="ignore"))
        is_complete = is_exact and len(frame) == row_count
        if len(set(names)) == len(names) and (is_complete or not has_dropped_columns):
            return TableHeader(names, row_count, is_exact)
    return None


def check_columns(sources: Iterable[Source], required_names: Sequence[str]) -> None:
    """Raise InputError if the readable header of any of `sources` lacks one of `required_names`."""
    for source in sources:
        if header := read_header(source):
            header.check_columns(required_names, source)


def estimate_row_count(source: Source) -> int:
    """Return the row count from `read_header`, or else a rough estimate from the file size. Never raises."""
    if header := read_header(source):
        return header.row_count
    return source.size // _ASSUMED_ROW_BYTES


def _read_sample(source: Source) -> tuple[pd.DataFrame, int, bool] | None:
    """Return zero or more leading rows, the total row count, and whether that count is exact."""
    if isinstance(source.value, TextBlock):
        return None
    if source.path is None:
        return *_get_in_memory_schema(source.value), True
    if is_url(source.location):
        return None
    path = Path(source.location)
    if is_text(path):
        return _read_text_sample(path, source.member)
    match BINARY_FORMATS.get(path.suffix.lower()):
        case None:
            return None
        case "parquet":
            return *read_parquet_schema(path), True
        case "root":
            return *read_root_schema(path, source.member), True
        case file_format:
            return *read_container_schema(path, file_format, source.member), True


def _get_in_memory_schema(value: Any) -> tuple[pd.DataFrame, int]:
    if isinstance(value, pd.DataFrame | pd.Series):
        return pd.DataFrame(value), len(value)
    if isinstance(value, Mapping):
        (row_count,) = set(map(len, value.values()))
        return convert_columns({name: column[:0] for name, column in value.items()}), row_count
    return convert_array(value, max_rows=0), value.shape[0]


def _read_text_sample(path: Path, member: str | None) -> tuple[pd.DataFrame, int, bool] | None:
    """Parse the block from which `read_delimited` detects the layout, so that both find the same names."""
    if not path.is_file():  # reading a pipe would consume it
        return None
    with open_decompressed(path, member, check_size=False) as stream:
        head = read_head(stream)
        is_complete = stream.tell() < HEAD_BYTES
        entry_name = getattr(stream, "name", "")
    frame, _ = read_delimited(partial(io.BytesIO, head))
    if is_complete:
        return frame, len(frame), True
    if frame.empty:
        return None
    text_bytes = max(len(head), _estimate_decompressed_size(path, entry_name, head))
    return frame, round(len(frame) * text_bytes / len(head)), False


def _estimate_decompressed_size(path: Path, entry_name: str, head: bytes) -> float:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.getinfo(entry_name).file_size
    if re.fullmatch(COMPRESSION_SUFFIX_PATTERN, path.suffix.lower()):
        return path.stat().st_size * len(head) / len(zlib.compress(head))
    return path.stat().st_size
