"""Read a large table in chunks. List columns can be exploded to one row per item."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lhcml_dist.errors import InputError
from lhcml_dist.formats.containers import (
    LIST_PLACEHOLDER,
    OBJECT_PLACEHOLDER,
    convert_arrow_table,
    convert_columns,
    repeat_text,
)
from lhcml_dist.formats.root import list_columns, open_tree
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.suffixes import BINARY_FORMATS
from lhcml_dist.formats.tables import Table, read_table
from lhcml_dist.store.remote import open_local_copy

CHUNK_ROW_COUNT = 1 << 18
_ROOT_CHUNK_SIZE = "30 MB"

type ChunkColumnSelector = Callable[[list[str]], tuple[list[str], bool]]
"""Maps the column names of a table to the names to read, and whether to explode their lists."""


def read_chunks(source: Source, select_columns: ChunkColumnSelector) -> Iterator[Table]:
    """Yield the chunks of a Parquet or ROOT file. Other formats and in-memory data are a single chunk."""
    file_format = BINARY_FORMATS.get(source.path.suffix.lower()) if source.path and not source.path.is_dir() else None
    try:
        if file_format in _READERS:
            with open_local_copy(source.location) as path:
                for frame in _READERS[file_format](path, source.member, select_columns):
                    yield _build_table(source, frame)
        elif _has_list_columns(source.value):
            names, explode_lists = select_columns(list(source.value.columns))
            batch = pa.Table.from_pandas(source.value[names], preserve_index=False)
            yield _build_table(source, _convert_batch(batch, explode_lists))
        else:
            yield read_table(source, keep_index=True)
    except InputError:
        raise
    except Exception as error:  # each format's library has its own exception types
        raise InputError(f"Cannot read {source}: {str(error).rstrip('.')}.") from error


def _has_list_columns(value: object) -> bool:
    return isinstance(value, pd.DataFrame) and any(map(pd.api.types.is_list_like, value[:1].to_numpy().ravel()))


def _build_table(source: Source, frame: pd.DataFrame) -> Table:
    return replace(read_table(Source(str(source), value=frame), keep_index=True), source=source)


def _read_parquet_chunks(path: Path, member: str | None, select_columns: ChunkColumnSelector) -> Iterator[pd.DataFrame]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        names, explode_lists = select_columns(file.schema_arrow.names)
        for batch in file.iter_batches(CHUNK_ROW_COUNT, columns=names, use_threads=False):
            yield _convert_batch(batch, explode_lists)


def _convert_batch(batch: Any, explode_lists: bool) -> pd.DataFrame:
    if not (explode_lists and any(map(pa.types.is_nested, batch.schema.types))):
        return convert_arrow_table(pa.table(batch))
    import awkward

    events = awkward.from_arrow(batch)
    return _explode_lists(
        {name: OBJECT_PLACEHOLDER if events[name].fields else events[name] for name in events.fields}, len(events)
    )


def _read_root_chunks(path: Path, member: str | None, select_columns: ChunkColumnSelector) -> Iterator[pd.DataFrame]:
    with open_tree(path, member) as tree:
        columns = list_columns(tree)
        names, explode_lists = select_columns(list(columns))
        placeholders = {name: columns[name].find_placeholder() for name in names}
        readable_names = [
            name for name in names if placeholders[name] in (None, LIST_PLACEHOLDER if explode_lists else None)
        ]
        if not (event_count := tree.num_entries):
            return
        keys = {columns[name].key for name in readable_names}
        step = tree.num_entries_for(_ROOT_CHUNK_SIZE, filter_name=keys.__contains__) if keys else event_count
        readers = {name: columns[name].read_arrays(step) for name in readable_names}
        for start in range(0, event_count, step):
            arrays = {name: next(readers[name]) if name in readers else placeholders[name] for name in names}
            yield _explode_lists(arrays, min(step, event_count - start))


def _explode_lists(columns: dict[str, Any], event_count: int) -> pd.DataFrame:
    """Build a frame with a row for each list item. A column is an awkward array, or one text for all rows.

    An event whose lists are empty or missing keeps one row, with missing values.
    """
    import awkward

    arrays = {name: array for name, array in columns.items() if not isinstance(array, str)}
    row_counts, list_name = np.ones(event_count, int), None
    for name in [name for name, array in arrays.items() if array.ndim > 1]:
        if arrays[name].ndim > 2:
            raise ValueError(f"'{name}' has lists of lists, and at most one list in each event can be read")
        if awkward.any(awkward.is_none(arrays[name])):
            arrays[name] = awkward.fill_none(awkward.from_regular(arrays[name]), [], axis=0)
        arrays[name] = awkward.pad_none(arrays[name], 1)
        lengths = awkward.num(arrays[name]).to_numpy()
        if list_name and (lengths != row_counts).any():
            raise ValueError(f"the lists in '{list_name}' and '{name}' differ in length within an event")
        row_counts, list_name = lengths, name
    event_indices = np.repeat(np.arange(event_count), row_counts) if list_name else slice(None)
    flat_arrays = {
        name: awkward.flatten(array).to_numpy() if array.ndim > 1 else array.to_numpy()[event_indices]
        for name, array in arrays.items()
    }
    row_count = int(row_counts.sum())
    return convert_columns(
        {
            name: flat_arrays[name] if name in flat_arrays else repeat_text(text, row_count)
            for name, text in columns.items()
        }
    )


_READERS = {"parquet": _read_parquet_chunks, "root": _read_root_chunks}
