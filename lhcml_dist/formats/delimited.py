"""Delimited text: CSV, TSV and whitespace-aligned tables."""

import csv
import functools
import io
import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.numerals import TEXT_MISSING_MARKERS, parse_column
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.text_files import HEAD_BYTES, decode_text, open_decompressed, read_head
from lhcml_dist.formats.text_layout import Layout, find_layout, is_blank, is_comment, split_cells
from lhcml_dist.formats.tfs import is_tfs, parse_tfs
from lhcml_dist.store.remote import open_local_copy

type StreamOpener = Callable[[], AbstractContextManager[IO[bytes]]]

UNITS_KEY = "column units"
"""The key in a frame's `attrs` for the unit of each column."""
COMMENTED_ROWS = "skipped {} comment lines that look like rows"
_TOTAL_LABEL = re.compile(r"(?i)(grand )?(totals?|sum):?")
_LINE_END = re.compile("\r\n|\r|\n")


@dataclass
class _SkippedLines:
    comments: list[str] = field(default_factory=list)
    non_rows: list[str] = field(default_factory=list)


class _InvalidRowError(ValueError):
    def __init__(self, row_text: str, problem: str) -> None:
        super().__init__(problem)
        self.first_line = _LINE_END.split(row_text)[0]


def read_delimited(open_stream: StreamOpener, line_offset: int = 0) -> tuple[pd.DataFrame, list[str]]:
    """Return the table and notes on skipped lines. Without a header, the columns are numbered.

    `line_offset` is the number of lines that precede the stream in its file.
    """
    with open_stream() as stream:
        head, encoding = decode_text(head_bytes := read_head(stream))
        is_complete = stream.tell() == len(head_bytes) < HEAD_BYTES
    if is_tfs(head):
        frame, commented_rows = parse_tfs(_read_all(open_stream))
        return frame, describe_lines(COMMENTED_ROWS, commented_rows)
    lines = _LINE_END.split(head)
    layout = find_layout(lines)
    if is_complete and all(map(is_blank, lines[layout.first_line :])):
        frame, skipped = pd.DataFrame(columns=range(layout.width)), _SkippedLines()
    else:
        parse_rows = _parse_aligned if layout.delimiter == " " else _parse_csv
        try:
            with open_stream() as stream:
                frame, skipped = parse_rows(stream, encoding, layout)
        except ValueError:
            frame, skipped = _parse_irregular(_read_all(open_stream), layout, line_offset)
    frame.columns = pd.Index(layout.names or range(layout.width))
    frame = _drop_non_rows(frame, layout, skipped)
    frame = _merge_timestamp_columns(frame, layout.time_of_day_indices)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            frame.isetitem(index, parse_column(frame.iloc[:, index], layout.decimal, has_grouping=layout.has_grouping))
    comments = [*filter(is_comment, lines[: layout.first_line]), *skipped.comments]
    notes = [
        *describe_lines("skipped {} lines that are not rows", [*layout.skipped, *skipped.non_rows]),
        *describe_lines(COMMENTED_ROWS, list(filter(layout.is_row_like, comments))),
    ]
    if layout.names == [str(index) for index in range(layout.width)]:
        notes.append(f"the first row, {format_list(layout.names, 4)}, was taken as the header that pandas writes")
    frame.attrs[UNITS_KEY] = layout.units
    return frame.reset_index(drop=True), notes


def read_text(source: Source, *, head: bool = False) -> str:
    """Decompress and decode a file, or with `head` only its first block. For formats that need their own parser."""
    try:
        with open_local_copy(source.location) as path, open_decompressed(path, source.member) as stream:
            return decode_text(read_head(stream) if head else stream.read())[0]
    except Exception as error:  # each decompressor has its own exception types
        raise InputError(f"Cannot read {source}: {error}.") from error


def _read_all(open_stream: StreamOpener) -> str:
    with open_stream() as stream:
        return decode_text(stream.read())[0]


def describe_lines(template: str, lines: list[str]) -> list[str]:
    """Return a note with the count of `lines` in `template` and the first few as examples, or no note."""
    if not lines:
        return []
    examples = format_list((f"'{line[:60]}'" for line in lines), 3)
    return [f"{template.format(len(lines))}: {examples}"]


def _merge_timestamp_columns(frame: pd.DataFrame, time_of_day_indices: tuple[int, ...]) -> pd.DataFrame:
    """Append each time-of-day column to the date column on its left."""
    for index in reversed(time_of_day_indices):
        dates, times = (frame.iloc[:, column].astype("str") for column in (index - 1, index))
        frame.isetitem(index - 1, dates.str.cat(times, " "))
        frame = frame.iloc[:, np.arange(frame.shape[1]) != index]
    return frame


def _drop_non_rows(frame: pd.DataFrame, layout: Layout, skipped: _SkippedLines) -> pd.DataFrame:
    """Drop the comments, repeated headers and final row of totals that have as many cells as a row."""
    if frame.dtypes.iloc[0].kind != "O":
        return frame
    first_cells = frame.iloc[:, 0].astype("str").fillna("").str.strip()
    candidates = first_cells[first_cells.str.startswith("#")]
    is_dropped = frame.index.isin(candidates.index[list(map(is_comment, candidates))])
    skipped.comments += map(layout.delimiter.join, frame[is_dropped].astype("str").fillna("").to_numpy())
    if layout.width == 1:
        is_dropped |= (first_cells == "").to_numpy(bool)
    elif layout.names:
        is_header = (first_cells.str.lstrip("\ufeff") == layout.names[0]).to_numpy(bool, copy=True)
        if is_header.any():
            cells = frame[is_header].iloc[:, 1:].astype("str").fillna("").map(str.strip)
            is_header[is_header] = (cells.to_numpy() == layout.names[1:]).all(axis=1)
            skipped.non_rows += ["the header again"] * int(is_header.sum())
            is_dropped |= is_header
    last_label = first_cells.iloc[-1] if len(frame) else ""
    if layout.column_types and _TOTAL_LABEL.fullmatch(last_label) and (first_cells == last_label).sum() == 1:
        skipped.non_rows.append(last_label)
        is_dropped[-1] = True
    return frame[~is_dropped] if is_dropped.any() else frame


def _parse_csv(
    stream: IO[bytes], encoding: str, layout: Layout, unclosed_pattern: str = "[\r\n]"
) -> tuple[pd.DataFrame, _SkippedLines]:
    """Raise ValueError for an invalid row, or if the last cell matches `unclosed_pattern`."""
    skipped, errors = _SkippedLines(), list[_InvalidRowError]()

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if is_comment(row.text):
            skipped.comments.append(row.text)
        elif layout.is_footer(row.text):
            skipped.non_rows.append(row.text)
        elif not is_blank(row.text):
            errors.append(_InvalidRowError(row.text, f"has {row.actual_columns} values instead of {layout.width}"))
            return "error"
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(
                skip_rows=layout.first_line,
                column_names=[str(index) for index in range(layout.width)],
                encoding=encoding.replace("utf_8", "utf8"),
                use_threads=False,  # invalid rows are reported in file order
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
            ),
            pyarrow.csv.ConvertOptions(decimal_point=layout.decimal or ".", null_values=[""], strings_can_be_null=True),
        )
    except pa.ArrowInvalid as error:
        raise errors[0] if errors else error from None
    if pa.binary() in table.schema.types:
        raise ValueError(f"it is not {encoding} throughout")
    last_cell = str(table.columns[-1][-1]) if len(table) else ""
    if "\0" in last_cell:
        raise ValueError("it ends in null bytes")
    # Arrow ends a quoted value at the end of the stream, so an unclosed quote consumes all later rows.
    if re.search(unclosed_pattern, last_cell):
        raise _InvalidRowError(f'"{last_cell}', "has a quote that is never closed")
    if table.column(0).null_count:
        is_filled = functools.reduce(pyarrow.compute.or_, (column.is_valid() for column in table.columns))
        row_count = len(table)
        table = table.filter(is_filled)
        skipped.non_rows += ["an empty row"] * (row_count - len(table))
    return table.to_pandas(split_blocks=True, self_destruct=True, date_as_object=False), skipped


def _parse_aligned(stream: IO[bytes], encoding: str, layout: Layout) -> tuple[pd.DataFrame, _SkippedLines]:
    """Parse a whitespace-delimited table. Raise ValueError unless every line is a complete row."""
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            stream,
            sep=r"\s+",
            encoding=encoding,
            skiprows=layout.first_line,
            header=None,
            decimal=layout.decimal or ".",
            keep_default_na=False,
            na_values=TEXT_MISSING_MARKERS,  # without "", which is what pandas pads a short row with
        )
    has_mixed_types = any(map(pd.api.types.is_object_dtype, frame.dtypes))
    if frame.shape[1] != layout.width or has_mixed_types or frame.iloc[:, -1].eq("").any():
        raise ValueError("not every line is a row")
    if "\0" in str(frame.iloc[-1, -1]):
        raise ValueError("it ends in null bytes")
    return frame, _SkippedLines()


def _parse_irregular(text: str, layout: Layout, line_offset: int) -> tuple[pd.DataFrame, _SkippedLines]:
    """Parse a table that the streaming parsers reject, or raise an error that names the invalid line."""
    if (offset := text.find("\0")) >= 0:
        line_number = line_offset + len(_LINE_END.findall(text, 0, offset)) + 1
        raise ValueError(f"line {line_number} contains null bytes. Check that the file was written completely")
    lines = _LINE_END.split(text)
    comments = list(filter(is_comment, lines[layout.first_line :]))
    lines = ["" if is_comment(line) else line for line in lines]
    if layout.delimiter == " ":
        lines = [_collapse_whitespace(line, layout.width) for line in lines]
    try:
        frame, skipped = _parse_csv(io.BytesIO("\n".join(lines).encode() + b"\n\n"), "utf8", layout, r"\n\n\Z")
    except _InvalidRowError as error:
        is_match = str.endswith if error.first_line.startswith('"') else str.__eq__
        row_indices = range(layout.first_line, len(lines))
        index = next((index for index in row_indices if is_match(lines[index], error.first_line)), 0)
        raise ValueError(f"line {line_offset + index + 1}, '{lines[index][:60]}', {error}") from None
    skipped.comments += comments
    return frame, skipped


def _collapse_whitespace(line: str, width: int) -> str:
    """Rewrite a line with one space between its cells, and without a trailing comment."""
    if '"' not in line and "#" not in line:
        return " ".join(filter(None, line.replace("\t", " ").split(" ")))
    cells, output = split_cells(line, " "), io.StringIO()
    if len(cells) > width and cells[width].startswith("#"):
        cells = cells[:width]
    csv.writer(output, delimiter=" ", lineterminator="").writerow(cells)
    return output.getvalue()
