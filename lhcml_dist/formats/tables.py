"""Read a table from any source, and convert its columns to numbers."""

import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import EmptyFileError, InputError, format_list, suggest_choice
from lhcml_dist.formats import containers
from lhcml_dist.formats.containers import ColumnSelector
from lhcml_dist.formats.delimited import UNITS_KEY, read_delimited
from lhcml_dist.formats.numerals import is_number, parse_column
from lhcml_dist.formats.parquet import read_parquet
from lhcml_dist.formats.root import describe_placeholders, read_root
from lhcml_dist.formats.sources import Source, find_sources
from lhcml_dist.formats.suffixes import BINARY_FORMATS, is_table
from lhcml_dist.formats.text_files import open_decompressed
from lhcml_dist.store.remote import open_local_copy

_PLACEHOLDERS = [containers.LIST_PLACEHOLDER, containers.OBJECT_PLACEHOLDER]
PANDAS_INDEX_COLUMN = "__index_level_0__"
_UNSUPPORTED_SUFFIXES = {
    **dict.fromkeys([".pkl", ".pickle", ".joblib", ".pt"], "a pickle can run any code, so it is never opened"),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "workbooks are not read"),
}


def normalize_name(name: object) -> str:
    """Fold the case and remove whitespace and underscores, so that column names can be compared."""
    return re.sub(r"[\s_]+", "", str(name).casefold())


def find_column(name: str, names: Sequence[str], origin: object) -> str:
    """Return the item of `names` that equals `name`, exactly or else normalized. `origin` is for error messages."""
    matches = [candidate for candidate in names if candidate == name]
    if not matches:
        matches = [candidate for candidate in names if normalize_name(candidate) == normalize_name(name)]
    if not matches:
        raise InputError(f"{origin} has no column '{name}'. {suggest_choice(name, names)}")
    if len(matches) > 1:
        raise InputError(f"{origin} has {len(matches)} columns called '{name}'. Rename all but one.")
    return matches[0]


def is_text(path: Path) -> bool:
    return path.suffix.lower() not in (*BINARY_FORMATS, *_UNSUPPORTED_SUFFIXES)


def find_tables(key: str, value: object) -> list[Source]:
    """List the tables that an input setting names. No table is read.

    Parameters
    ----------
    key : str
        The name of the setting, for error messages.
    value : object
        A file, directory, glob, URL, array or DataFrame, or a list of those. Directories are searched recursively.

    Returns
    -------
    list of Source
        One source per table, with a unique `name`. The files of a directory or glob are in natural sort order.

    Raises
    ------
    InputError
        If a path does not exist or matches no table.
    """
    return find_sources(key, value, is_table)


@dataclass(frozen=True)
class TextBlock:
    """A table inside a larger text file, as the `value` of a source."""

    text: str
    line_offset: int


@dataclass(frozen=True)
class Table:
    """A DataFrame with its source and metadata, as `read_table` returns it."""

    source: Source
    frame: pd.DataFrame
    has_names: bool
    """False if the source has no column names. The columns are then x0, x1 and so on."""
    notes: list[str]
    """Messages for the run's summary, such as which lines were skipped."""
    header: Mapping[str, Any] = field(default_factory=dict)
    """The header values of a TFS file."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of each column, from the row of units in a text file."""

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def find_column(self, name: str) -> str:
        """Return the column name that matches `name`, as the table spells it."""
        if self.frame.columns.is_unique and name in self.frame.columns:  # a hash lookup, for wide tables
            return name
        return find_column(name, self.names, self.source)

    def get_column_with_unit(self, name: str) -> pd.Series:
        """Return a column, named as in `time (ms)` if it is numeric and the file has a row of units."""
        column, unit = self.frame[name], self.units.get(name)
        return column.rename(f"{name} ({unit})") if unit and self.is_numeric(name) else column

    def has_columns(self, *names: str) -> bool:
        """Whether each of `names` matches a column."""
        return set(map(normalize_name, names)) <= set(map(normalize_name, self.names))

    def is_numeric(self, name: str) -> bool:
        return self.frame[self.find_column(name)].dtype.kind in "biuf"

    def is_nested(self, name: str) -> bool:
        """Whether the column is a placeholder for a list or an object in each row."""
        return not self.is_numeric(name) and self.frame[self.find_column(name)].head(1).isin(_PLACEHOLDERS).any()

    def describe_first_text(self, name: str) -> str:
        """Describe the first non-numeric cell of a column, for an error message."""
        cells = self.frame[self.find_column(name)].dropna()
        text_cells = ((row_index, cell) for row_index, cell in cells.items() if not is_number(str(cell)))
        row_index, cell = next(text_cells, (0, cells.iloc[0]))
        return f"column '{name}' holds '{str(cell)[:40]}' in row {row_index + 1}"

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Convert columns to a matrix.

        Parameters
        ----------
        names : sequence of str
            Column names. Case, spaces and underscores are ignored.

        Returns
        -------
        numpy.ndarray
            A float64 array of shape (row count, len(names)), with NaN for missing values.

        Raises
        ------
        InputError
            If a column is absent or not numeric.
        """
        matrix = np.empty((len(self.frame), len(names)))
        for index, name in enumerate(names):
            if not self.is_numeric(name):
                raise InputError(f"{self.source}: {self.describe_first_text(name)}, where a number is needed.")
            matrix[:, index] = self.frame[self.find_column(name)].to_numpy(float, na_value=np.nan)
        return matrix


def read_table(source: Source, columns: Sequence[str] | None = None, *, keep_index: bool = False) -> Table:
    """Read a table in any supported format.

    Parameters
    ----------
    source : Source
        An item of the list that `find_tables` returns.
    columns : sequence of str, optional
        The columns that the caller needs. If all of them exist, a columnar format reads only these.
    keep_index : bool
        Whether to keep the index of a DataFrame as a column. An unnamed index becomes the column `index`.

    Returns
    -------
    Table
        The data as the DataFrame `frame`, with notes on skipped lines.

    Raises
    ------
    EmptyFileError
        If the file has zero bytes, or is text with only blank lines. It is a subclass of `InputError`.
    InputError
        If the file is unreadable, damaged, ambiguous or too large, or has duplicate column names. An I/O error is
        chained as its `__cause__`.
    """
    select_columns = partial(_select_columns, columns)
    try:
        frame, notes = _read_frame(source, select_columns)
        header = {**getattr(source.value, "headers", {}), **frame.attrs}
        units = header.pop(UNITS_KEY, {})
        frame, is_named = normalize_columns(frame, keep_index=keep_index)
        _convert_object_columns(frame)
    except MemoryError:
        raise InputError(f"{source} does not fit in memory. Give fewer columns, or split it.") from None
    except Exception as error:  # each format's library has its own exception types
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        error_class = EmptyFileError if isinstance(error, EmptyFileError) else InputError
        raise error_class(f"Cannot read {source}: {reason.rstrip('.')}.") from error
    name_counts = Counter(select_columns(list(frame.columns)))
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise InputError(f"{source} has more than one column called {format_list(duplicates)}. Rename all but one.")
    return Table(source, frame, is_named, [f"{source.name}: {note}" for note in notes], header, units)


def _select_columns(requested_names: Sequence[str] | None, names: list[str]) -> list[str]:
    """Return the items of `names` that are requested. If a requested name is absent, return all of them."""
    if not requested_names:
        return names
    requested_keys = set(map(normalize_name, requested_names))
    if not requested_keys <= set(map(normalize_name, names)):
        return names
    return [name for name in names if normalize_name(name) in requested_keys]


def normalize_columns(frame: pd.DataFrame, *, keep_index: bool = False) -> tuple[pd.DataFrame, bool]:
    """Name every column, and drop those with neither a name nor a value. Also return whether the source has names."""
    frame = frame.copy(deep=False)
    frame.attrs = {}  # pandas would copy them at every step
    if keep_index:
        if not isinstance(frame.index, pd.RangeIndex):
            frame = frame.reset_index()
        frame = frame.rename(columns={PANDAS_INDEX_COLUMN: "index"})
    else:
        frame = frame.drop(columns=PANDAS_INDEX_COLUMN, errors="ignore")
    labels = [str(label).strip() for label in frame.columns]
    nonempty_labels = list(filter(None, labels))
    is_numbered = nonempty_labels == [str(index) for index in range(len(nonempty_labels))]
    prefix = "x" if is_numbered else ""
    names = [prefix + label if label else f"Unnamed: {index}" for index, label in enumerate(labels)]
    frame = frame.set_axis(names, axis=1).reset_index(drop=True)
    is_retained = [bool(label) or frame.iloc[:, index].notna().any() for index, label in enumerate(labels)]
    return frame.loc[:, is_retained], not is_numbered


def join_tables(sources: Sequence[Source], notes: list[str]) -> Table:
    """Concatenate the rows of `sources`, with the columns of the first. Their notes are appended to `notes`."""
    tables = [read_table(source) for source in sources]
    notes += [note for table in tables for note in table.notes]
    first_table = tables[0]
    frames = [
        table.frame[[table.find_column(name) for name in first_table.names]].set_axis(first_table.names, axis=1)
        for table in tables
    ]
    if not sum(map(len, frames)):
        raise InputError(f"{first_table.source} has no rows.")
    source = first_table.source if len(tables) == 1 else Source(format_list(sources, 3))
    frame = pd.concat(frames, ignore_index=True)
    try:
        _convert_object_columns(frame)  # columns whose dtype differs between the tables
    except ValueError as error:
        raise InputError(f"Cannot join {source}: {error}.") from None
    return replace(first_table, source=source, frame=frame)


def _convert_object_columns(frame: pd.DataFrame) -> None:
    """Convert columns of Python objects or of bytes to numbers, booleans or text, in place."""
    for index, dtype in enumerate(frame.dtypes):
        if dtype == np.dtype(object) or dtype.kind == "S":
            frame.isetitem(index, parse_column(frame.iloc[:, index].astype(object), None))


def _read_frame(source: Source, select_columns: ColumnSelector) -> tuple[pd.DataFrame, list[str]]:
    if isinstance(block := source.value, TextBlock):
        return read_delimited(partial(io.BytesIO, block.text.encode()), block.line_offset)
    if source.path is None:
        if isinstance(source.value, pd.DataFrame | pd.Series):
            return pd.DataFrame(source.value), []
        if isinstance(source.value, Mapping):
            return containers.convert_columns(source.value), []
        return containers.convert_array(source.value), []
    suffix = source.path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{_UNSUPPORTED_SUFFIXES[suffix]}. Save the table as CSV or Parquet")
    with open_local_copy(source.location) as path:
        if path.is_file() and not path.stat().st_size:
            raise EmptyFileError("it is empty")
        match BINARY_FORMATS.get(suffix):
            case None:
                return read_delimited(partial(open_decompressed, path, source.member))
            case "parquet":
                return read_parquet(path, select_columns), []
            case "root":
                frame = read_root(path, source.member, select_columns)
                return frame, describe_placeholders(frame)
            case file_format:
                return containers.read_container(path, file_format, source.member, select_columns), []
