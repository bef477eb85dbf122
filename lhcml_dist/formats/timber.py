"""Logged variables from Timber and NXCALS exports, and from plain tables with a time column."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.delimited import read_text
from lhcml_dist.formats.hdf5 import open_hdf5
from lhcml_dist.formats.numerals import is_number, parse_column
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.suffixes import BINARY_FORMATS
from lhcml_dist.formats.tables import Table, TextBlock, is_text, normalize_name, read_table
from lhcml_dist.formats.text_layout import split_cells
from lhcml_dist.formats.times import convert_to_nanoseconds, join_date_and_time
from lhcml_dist.store.remote import open_local_copy

_BLOCK_HEADING = re.compile(r'(?im)(?:^|\r)[ \t"]*VARIABLE[^\S\n]*:[^\S\n]*([^\s,;"]+).*$')
_TIME_COLUMN = re.compile(
    r"(nxcals|unix|record)?(time|timestamp|datetime|date)s?([(\[].*|utc|local|[mun]?s)?|t|index|unix[mun]?s?"
)
_NXCALS_METADATA = re.compile(
    r"(nxcals)?(entity|variable|system|partition|schema)id|sysnxcals.*|recordversion|(acq|cycle)stamp"
)
_ROW = re.compile(r'\n[ "]*?("?\d.*)')
_SAMPLE_ROWS = 200
_KEY_COLUMN_NAMES = ("variable", "variablename", "nxcalsvariablename", "name", "gauge", "collimator")
_TEXT_KEY_COLUMN = re.compile("(device|signal|sensor|channel|gauge|collimator)(name|id)?")
_ROLE_PATTERNS = {
    "fill": "filln|(^|:)fill(number|id|no|nr|num)?$",
    "intensity": "intensity",
    "energy": "energy",
    "mode": "(^|:)(b|beam)?mode$|^moment$",
    "other": "^hx:|bunch|mode",
}
_VALUE_COLUMN_NAMES = ("value", "values", "nxcalsvalue", "pressure")


class Series(NamedTuple):
    time: np.ndarray
    """Nanoseconds since the Unix epoch, in ascending order."""
    value: np.ndarray


type _Variable = tuple[str, Series | None]
"""A variable's name and readings, which are None if they are vectors."""


def classify_variable(name: str) -> str:
    """Classify a beam variable as fill, intensity, energy, mode or other. Any other name gives an empty string."""
    base_name = normalize_name(name.rpartition("/")[2])
    return next((role_name for role_name, pattern in _ROLE_PATTERNS.items() if re.search(pattern, base_name)), "")


def is_time_column(name: str) -> bool:
    return bool(_TIME_COLUMN.fullmatch(normalize_name(name)))


def is_export(source: Source) -> bool:
    """Whether `source` has VARIABLE blocks or HDF5 dataset pairs, rather than one table."""
    return _has_variable_blocks(source) or bool(_read_hdf5_variables(source))


def _has_variable_blocks(source: Source) -> bool:
    return bool(source.path and is_text(source.path) and _BLOCK_HEADING.search(read_text(source, head=True)))


def sample_series(series: Series, times: np.ndarray, initial_value: Any) -> np.ndarray:
    """Sample `series` at `times` with forward fill. Times before the first reading get `initial_value`."""
    return np.append(initial_value, series.value)[np.searchsorted(series.time, times, side="right")]


def read_variables(source: Source, zone: str, notes: list[str]) -> dict[str, Series]:
    """Read the logged variables of one source.

    Parameters
    ----------
    source : Source
        A Timber or NXCALS export, or a wide or long table with a time column.
    zone : str
        The time zone of timestamps that have none.
    notes : list of str
        Receives notes on skipped variables: those that hold vectors, or text other than a beam mode.

    Returns
    -------
    dict of str to Series
        The readings of each non-empty variable, sorted by time. The last reading of a duplicate time is used.

    Raises
    ------
    InputError
        If the source is unreadable, has no time column, or has an ambiguous time or value.
    """
    series_by_name: dict[str, list[Series]] = {}
    skipped_names: list[str] = []
    for name, series in _iterate_variables(source, zone, notes):
        if series is None or (series.value.dtype == object and classify_variable(name) != "mode"):
            skipped_names.append(name)
        else:
            series_by_name.setdefault(name, []).append(series)
    if skipped_names:
        notes.append(
            f"{source.name}: left out {format_list(dict.fromkeys(skipped_names), 5)}, which hold text or vectors"
        )
    variables = {name: _sort_readings(series_list) for name, series_list in series_by_name.items()}
    for name, (time, value) in variables.items():
        if classify_variable(name) == "fill" and (is_fractional := value % 1 != 0).any():
            raise InputError(f"{source}: {name} holds {value[is_fractional][0]}, but a fill number is an integer.")
        if conflict_count := np.count_nonzero((time[1:] == time[:-1]) & (value[1:] != value[:-1])):
            notes.append(f"{source.name}: {conflict_count} readings of {name} were replaced by others of the same time")
    return {name: _keep_last_readings(series) for name, series in variables.items() if len(series.time)}


def merge_series(series_list: Sequence[Series]) -> Series:
    """Merge series in time order. Missing values are dropped, and the last reading of a duplicate time is used."""
    return _keep_last_readings(_sort_readings(series_list))


def _sort_readings(series_list: Sequence[Series]) -> Series:
    time, value = (np.concatenate(column) for column in zip(*series_list, strict=True))
    order = np.flatnonzero(pd.notna(value) if value.dtype == object else np.isfinite(value))
    order = order[np.argsort(time[order], kind="stable")]
    return Series(time[order], value[order])


def _keep_last_readings(series: Series) -> Series:
    is_last = np.diff(series.time, append=np.iinfo(np.int64).max) != 0
    return Series(series.time[is_last], series.value[is_last])


def _iterate_variables(source: Source, zone: str, notes: list[str]) -> Iterator[_Variable]:
    if hdf5_variables := _read_hdf5_variables(source):
        yield from hdf5_variables.items()
        return
    if _has_variable_blocks(source):
        preamble, *blocks = _BLOCK_HEADING.split(re.sub("\r\n?", "\n", read_text(source)))
        line_offset = preamble.count("\n")
        for name, text in zip(blocks[::2], blocks[1::2], strict=True):
            if text.count("Timestamp") > 1:
                raise InputError(f"{source}: variable {name} has a second header. Put a line VARIABLE: NAME above it.")
            if _holds_vectors(text):
                yield name, None
            elif re.search(r"\d", text):
                block = Source(f"{source}, variable {name}", value=TextBlock(text, line_offset))
                yield from _split_table(read_table(block), zone, notes, name)
            line_offset += text.count("\n")
        return
    yield from _split_table(read_table(source, keep_index=True), zone, notes, None)


def _holds_vectors(block: str) -> bool:
    """Whether a block is headed Array Values, or its rows have more values than its header has names.

    One extra value in a minority of the rows is taken for damage, such as a decimal comma.
    """
    if re.search("(?i)array values", block[:200]):
        return True
    header = re.search(r'(?im)^[ \t"]*(?:time|date).*', block[:1000])
    delimiter = re.search(r"[,;\t|]", header[0] if header else block[:1000])
    if delimiter is None:
        return False

    def count_cells(line: str) -> int:
        """Spreadsheets pad every line to the width of the longest."""
        return len(split_cells(line.rstrip(f" {delimiter[0]}"), delimiter[0]))

    offsets = range(0, len(block), max(16, len(block) // _SAMPLE_ROWS))
    rows = {match.start(): match[1] for offset in offsets if (match := _ROW.search(block, offset))}
    widths = [width for width in map(count_cells, rows.values()) if width > 1]
    scalar_width = count_cells(header[0]) if header else 2
    return bool(widths and (np.median(widths) > scalar_width or max(widths) > scalar_width + 1))


def _split_table(table: Table, zone: str, notes: list[str], block_name: str | None) -> Iterator[_Variable]:
    """Yield the variables of a wide table (one per column) or a long one (named by a key column or `block_name`)."""
    notes += table.notes
    time_names, time_column = _find_time_columns(table)
    key_name = _find_key_column(table)
    is_long = bool(key_name or block_name)
    columns = [name for name in table.names if name not in (*time_names, key_name) and not name.startswith("Unnamed: ")]
    columns = [name for name in columns if not _NXCALS_METADATA.fullmatch(normalize_name(name))]
    value_name = next((name for name in columns if is_long and normalize_name(name) in _VALUE_COLUMN_NAMES), None)
    if value_name and (metadata := [name for name in columns if name != value_name and not classify_variable(name)]):
        notes.append(f"left out {format_list(metadata, 5)}, since each variable's readings are in '{value_name}'")
        columns = [name for name in columns if name not in metadata]
    entity_name = next((name for name in table.names if normalize_name(name).endswith("entityid")), None)
    if entity_name and not is_long and table.frame[entity_name].nunique() > 1:
        raise InputError(
            f"{table.source} has several values of '{entity_name}'. Add a column that names each variable."
        )
    rows_by_device = table.frame.groupby(key_name).indices if key_name else {block_name: slice(None)}
    for device, rows in rows_by_device.items():
        time = convert_to_nanoseconds(time_column.iloc[rows], str(table.source), zone, notes)
        for column in columns:
            if device is not None and (len(columns) == 1 or column == value_name):
                name = str(device)
            else:
                name = column if device is None or value_name else f"{device}:{column}"
            yield name, Series(time, _convert_values(table, column, rows))


def _find_time_columns(table: Table) -> tuple[list[str], pd.Series]:
    """Return the names of all time columns, and the times. Separate date and time-of-day columns are merged."""
    names = [name for name in table.names if is_time_column(name)]
    names = [name for name in names if name != "index"] or names
    if not names:
        raise InputError(f"{table.source} has no column of times among {format_list(table.names, 8)}. Call it time.")
    names_by_stem = {re.sub(r"[(\[].*|utc|local", "", normalize_name(name)): name for name in names[:2]}
    if names_by_stem.keys() == {"date", "time"}:
        return names, join_date_and_time(table.frame[names_by_stem["date"]], table.frame[names_by_stem["time"]])
    return names, table.get_column_with_unit(names[0])


def _find_key_column(table: Table) -> str | None:
    """Return the column that names the variable or device of each row, if there is one."""
    names = [name for name in table.names if normalize_name(name) in _KEY_COLUMN_NAMES] or [
        name for name in table.names if _TEXT_KEY_COLUMN.fullmatch(normalize_name(name)) and not table.is_numeric(name)
    ]
    if not names:
        return None
    if (is_empty := table.frame[names[0]].isna()).any():
        raise InputError(
            f"{table.source}: '{names[0]}' is empty in row {is_empty.argmax() + 1}. Fill or remove that row."
        )
    return names[0]


def _convert_values(table: Table, column: str, rows: np.ndarray | slice) -> np.ndarray:
    """Return `rows` of a column as floats, or as objects if at least half of the first cells are text."""
    cells = table.frame[column].iloc[rows]
    if table.is_numeric(column):
        return cells.to_numpy(float, na_value=np.nan)
    cells = cells.astype("str")
    sample = cells.dropna().head(50)
    if len(sample) and 2 * sum(map(is_number, sample)) <= len(sample):
        return cells.to_numpy(object)
    try:
        values = parse_column(cells, None)
    except ValueError as error:
        raise InputError(f"{table.source}: {error}.") from None
    if values.dtype.kind not in "if":
        raise InputError(f"{table.source}: {table.describe_first_text(column)}, among numbers. Correct or empty it.")
    return values.to_numpy(float)


def _read_hdf5_variables(source: Source) -> dict[str, Series | None]:
    """Read the NAME!t_stamps and NAME!values datasets of an HDF5 file. Vectors and text map to None."""
    if not (source.path and BINARY_FORMATS.get(source.path.suffix.lower()) == "hdf5"):
        return {}
    try:
        with open_local_copy(source.location) as path, open_hdf5(path) as file:
            names = [key.removesuffix("!t_stamps") for key in file if key.endswith("!t_stamps")]
            pairs = {name: (file[f"{name}!t_stamps"][:].ravel(), file[f"{name}!values"][:]) for name in names}
    except (OSError, KeyError) as error:
        raise InputError(f"Cannot read {source}: {error}.") from error
    variables: dict[str, Series | None] = dict.fromkeys(pairs)
    for name, (timestamps, values) in pairs.items():
        if values.size == len(timestamps) and values.dtype.kind in "iuf":
            time = convert_to_nanoseconds(pd.Series(timestamps, name="t_stamps"), f"{source}, variable {name}")
            variables[name] = Series(time, values.ravel().astype(float))
    return variables
