"""Tables stored as named arrays: HDF5, Zarr, NumPy and in-memory data."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import format_list, suggest_choice
from lhcml_dist.formats.hdf5 import open_hdf5

type ColumnSelector = Callable[[list[str]], list[str]]
"""Maps the column names of a table to the names to read."""
type NamedArrays = Mapping[str, Any]

LIST_PLACEHOLDER, OBJECT_PLACEHOLDER = "a list in each event", "an object in each event"
"""The text in every row of a column that does not have one value per event."""
_UNNAMED_ARRAY = "arr_0"
"""The name that `numpy.savez` gives to its first positional array."""


def repeat_text(text: str, row_count: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(row_count, np.int8), [text])


def convert_arrow_table(table: Any) -> pd.DataFrame:
    """Convert an Arrow table, which is destroyed. Nested columns become placeholders."""
    import pyarrow as pa

    for index, field in enumerate(table.schema):
        if pa.types.is_nested(field.type):
            text = OBJECT_PLACEHOLDER if pa.types.is_struct(field.type) else LIST_PLACEHOLDER
            table = table.set_column(index, field.name, pa.array(repeat_text(text, len(table))))
    return table.to_pandas(split_blocks=True, self_destruct=True, ignore_metadata=True)


def convert_array(array: Any, max_rows: int | None = None) -> pd.DataFrame:
    """Convert an array with one row per event. Columns are numbered unless it has fields or a `columns` attribute."""
    names = getattr(array, "attrs", {}).get("columns")
    if max_rows is not None:
        array = array[:max_rows]
    values = array if np.ma.isMaskedArray(array) else np.asarray(array)
    if values.dtype.names:
        return convert_columns({name: values[name] for name in values.dtype.names})
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.ndim not in (1, 2):
        raise ValueError(f"its array has shape {values.shape}, but a table has a row for each event")
    return pd.DataFrame(values, columns=None if names is None else _decode_names(names), copy=False)


def convert_columns(columns: NamedArrays) -> pd.DataFrame:
    return pd.DataFrame({name: _convert_column(column) for name, column in columns.items()}, copy=False)


def _convert_column(column: Any) -> Any:
    """Convert an array to one value per row. Masked values become missing."""
    if isinstance(column, pd.Categorical):
        return column
    array = np.asarray(column)
    if array.ndim > 1:
        return np.fromiter(array, object, len(array))
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return pd.Series(array).mask(column.mask) if np.ma.is_masked(column) else array


def read_container(path: Path, file_format: str, member: str | None, select_columns: ColumnSelector) -> pd.DataFrame:
    """Read the table in a file whose `file_format` is hdf5, numpy or zarr."""
    with _OPENERS[file_format](path, member) as arrays:
        return _convert_table_arrays(arrays, select_columns)


def read_container_schema(path: Path, file_format: str, member: str | None) -> tuple[pd.DataFrame, int]:
    """Return the table without its rows, and its row count. Only metadata is read."""
    with _OPENERS[file_format](path, member) as arrays:
        row_array = arrays["axis1"] if "block0_items" in arrays else next(iter(arrays.values()))
        return _convert_table_arrays(arrays, list, max_rows=0), row_array.shape[0]


class _NpyArray:
    """An array in NPY format whose values are read only when rows are requested."""

    def __init__(self, open_stream: Callable[[], AbstractContextManager[Any]]) -> None:
        self._open_stream = open_stream
        npy = np.lib.format
        with open_stream() as stream:
            version = npy.read_magic(stream)
            read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            self.shape, _, self.dtype = read_header(stream)
        if version == (3, 0) and self.dtype.names:  # version 3 is version 2 with UTF-8 in place of Latin-1
            self.dtype.names = tuple(name.encode("latin1").decode() for name in self.dtype.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self._open_stream() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.empty((0, *self.shape[1:]), self.dtype) if rows.stop == 0 else np.asarray(self)[rows]


@contextmanager
def _open_numpy(path: Path, member: str | None) -> Iterator[NamedArrays]:
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    if not is_archive:
        yield {_UNNAMED_ARRAY: _NpyArray(partial(path.open, "rb"))}
        return
    with zipfile.ZipFile(path) as archive:
        entries = {entry.removesuffix(".npy"): entry for entry in archive.namelist() if entry.endswith(".npy")}
        arrays = {name: _NpyArray(partial(archive.open, entry)) for name, entry in entries.items()}
        yield _find_table_arrays(arrays, member)


@contextmanager
def _open_hdf5(path: Path, member: str | None) -> Iterator[NamedArrays]:
    import h5py

    with open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        yield _find_table_arrays({name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}, member)


@contextmanager
def _open_zarr(path: Path, member: str | None) -> Iterator[NamedArrays]:
    import zarr

    root = zarr.open(str(path), mode="r")
    if isinstance(root, zarr.Array):
        yield {_UNNAMED_ARRAY: root}
        return
    arrays = {name: node for name, node in root.members(max_depth=None) if isinstance(node, zarr.Array)}
    yield _find_table_arrays(dict(sorted(arrays.items())), member)


_OPENERS = {"hdf5": _open_hdf5, "numpy": _open_numpy, "zarr": _open_zarr}


def _decode_names(names: Any) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names[:]]


def _find_table_arrays(arrays: NamedArrays, member: str | None) -> NamedArrays:
    """Select the arrays that form the table, keyed by base name.

    They are one array of rows, a group with one array per column, or the blocks of a DataFrame that pandas stored.
    """
    if member is not None:
        prefix = f"{member.strip('/')}/"
        member_arrays = {name: array for name, array in arrays.items() if f"{name}/".startswith(prefix)}
        if not member_arrays:
            raise ValueError(f"it holds no '{member}'. {suggest_choice(member, arrays)}")
        arrays = member_arrays
    arrays = {name: array for name, array in arrays.items() if array.shape}
    if len({name.rpartition("/")[0] for name in arrays}) == 1:
        leaves = {name.rpartition("/")[2]: array for name, array in arrays.items()}
        column_shape = next(iter(leaves.values())).shape[:1]
        is_columnar = all(array.shape == column_shape for array in leaves.values())
        if "block0_items" in leaves or _is_row_array(leaves) or is_columnar:
            return leaves
    shapes = format_list(f"{name} {array.shape}" for name, array in arrays.items()) or "no arrays"
    raise ValueError(f"it holds {shapes}. Name the array or group that is the table, as in FILE:NAME")


def _is_row_array(arrays: NamedArrays) -> bool:
    """Whether `arrays` is a single array of rows, as opposed to named columns."""
    name, array = next(iter(arrays.items()))
    return len(arrays) == 1 and bool(len(array.shape) > 1 or array.dtype.names or name == _UNNAMED_ARRAY)


def _convert_table_arrays(
    arrays: NamedArrays, select_columns: ColumnSelector, max_rows: int | None = None
) -> pd.DataFrame:
    if "block0_items" in arrays:
        return _convert_pandas_blocks(arrays, max_rows)
    if _is_row_array(arrays):
        return convert_array(next(iter(arrays.values())), max_rows)
    return convert_columns({name: arrays[name][:max_rows] for name in select_columns(list(arrays))})


def _convert_pandas_blocks(arrays: NamedArrays, max_rows: int | None) -> pd.DataFrame:
    """Convert pandas' fixed HDF5 format. Its text blocks are pickles, so those columns are named but never loaded."""
    row_count = len(range(arrays["axis1"].shape[0])[:max_rows])
    columns = {}
    for block in (name.removesuffix("_items") for name in arrays if name.endswith("_items")):
        values = arrays[f"{block}_values"]
        for index, name in enumerate(_decode_names(arrays[f"{block}_items"])):
            columns[name] = values[:max_rows, index] if values.ndim == 2 else np.full(row_count, "text", object)
    return convert_columns({name: columns[name] for name in _decode_names(arrays["axis0"])})
