"""Reads a table of clusters or channels as events sorted by run and time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.chunks import read_chunks
from lhcml_dist.formats.numerals import is_number
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import Table, normalize_name
from lhcml_dist.studies.lar.clusters import ClusterAggregator
from lhcml_dist.studies.lar.layout import CLUSTER_CHANNELS, Layout, read_integers

MAX_CHANNEL_COUNT = 1000
_COUNTER_ROLES = ("run", "lumi_block", "event")


@dataclass(frozen=True)
class Events:
    """The events of one table."""

    channels: list[str]
    values: np.ndarray
    """float32, of shape (event_count, channel_count). NaN marks a missing value."""
    keys: dict[str, np.ndarray]
    """`row`, the event's index in the table; and those of `time`, `run`, `lumi_block` and `event` that it has."""
    notes: list[str]


def find_sequence_starts(keys: Mapping[str, np.ndarray], gap_ns: int, mask: np.ndarray | None = None) -> np.ndarray:
    """Return the indices at which the run changes, `mask` changes, or more than `gap_ns` have passed (0: no limit)."""
    is_start = np.zeros(len(keys["row"]), bool)
    is_start[:1] = True
    for column in (keys.get("run"), mask):
        if column is not None:
            is_start[1:] |= column[1:] != column[:-1]
    if gap_ns and "time" in keys:
        is_start[1:] |= np.diff(keys["time"]) > gap_ns
    return np.flatnonzero(is_start)


def infer_layout(source: Source, layout: Layout, notes: list[str]) -> Layout:
    """Complete `layout` with the channels, offsets and column count of the first chunk of `source`."""
    for table in read_chunks(source, partial(_select_columns, source, layout)):
        if len(table.frame):
            roles = _resolve_roles(table, layout)
            channels = _select_numeric_channels(table, layout, roles, notes)
            offsets = () if "partition" in roles else _estimate_offsets(table.numbers(channels))
            column_count = 0 if table.has_names else len(table.names)
            return replace(layout, columns=channels, exclude=(), offsets=offsets, column_count=column_count)
    raise _create_empty_table_error(source)


def read_events(source: Source, layout: Layout) -> Events:
    """Read `source` in chunks. Raises InputError if it is unreadable, is empty or does not match `layout`."""
    channels: list[str] = []
    notes: list[str] = []
    aggregator = ClusterAggregator()
    key_chunks, value_chunks = [], []
    for table in read_chunks(source, partial(_select_columns, source, layout)):
        if not len(table.frame):
            continue
        roles = _resolve_roles(table, layout)
        channels = channels or _select_numeric_channels(table, layout, roles, notes)
        keys = {role: read_integers(table, roles[role]) for role in _COUNTER_ROLES if role in roles}
        if "time" in roles:
            keys["time"] = layout.read_times(table, roles, notes)
        if "partition" in roles:
            aggregator.add_chunk(table, roles, pd.DataFrame(keys))
        else:
            values = table.numbers(channels)
            with np.errstate(over="ignore"):
                value_chunks.append((values - layout.offsets if any(layout.offsets) else values).astype(np.float32))
            key_chunks.append(keys)
        notes += table.notes
    if not channels:
        raise _create_empty_table_error(source)
    if value_chunks:
        values = _concatenate_and_free(value_chunks)
        keys = {name: np.concatenate([chunk[name] for chunk in key_chunks]) for name in key_chunks[0]}
    else:
        keys, values = _merge_clusters(aggregator, channels, source, notes)
    if infinite_count := sum(int(np.isinf(column).sum()) for column in values.T):
        notes.append(f"{source.name}: {infinite_count} values are infinite; they count as extreme outliers")
    keys["row"] = np.arange(len(values))
    if _sort_events(values, keys) and "time" in keys:
        notes.append(f"{source.name}: its events were put in order of time")
    return Events(channels, values, keys, notes)


def _create_empty_table_error(source: Source) -> InputError:
    return InputError(f"{source} has no rows. Remove it from the input, or fill it.")


def _select_columns(source: Source, layout: Layout, column_names: list[str]) -> tuple[list[str], bool]:
    """Return the columns to read, and whether their lists hold clusters and must be flattened."""
    roles = layout.resolve_roles(column_names, source)
    has_clusters = "partition" in roles
    required = {*roles.values(), *(() if has_clusters else layout.select_channels(column_names, roles, source))}
    selected = [name for name in column_names if name in required or normalize_name(name) in ("date", "indexlevel0")]
    return selected, has_clusters


def _resolve_roles(table: Table, layout: Layout) -> dict[str, str]:
    """Resolve roles by name. Without a time column, a datetime index gives the times."""
    roles = layout.resolve_roles(table.names, table.source)
    if "time" not in roles and "index" in table.names and table.frame["index"].dtype.kind == "M":
        roles["time"] = "index"
    return roles


def _select_numeric_channels(table: Table, layout: Layout, roles: dict[str, str], notes: list[str]) -> list[str]:
    channels = layout.select_channels(table.names, roles, table.source)
    if "partition" not in roles and not layout.columns:
        channels = [name for name in channels if table.is_numeric(name) or _contains_numbers(table.frame[name])]
        if ignored := [name for name in table.names if name not in (*channels, *roles.values(), *layout.exclude)]:
            notes.append(f"left out {format_list(ignored)}, which hold text, labels or counters; columns can name them")
    if not table.has_names and layout.column_count not in (0, len(table.names)):
        raise InputError(
            f"{table.source} has {len(table.names)} columns without names, and training had {layout.column_count}."
        )
    if not 0 < len(channels) <= MAX_CHANNEL_COUNT:
        raise InputError(
            f"{table.source} has {len(channels)} channels, and 1 to {MAX_CHANNEL_COUNT} are needed. Set columns."
        )
    return channels


def _contains_numbers(column: pd.Series) -> bool:
    return bool(column.dropna().head(50).astype("str").map(is_number).any())


def _estimate_offsets(values: np.ndarray) -> list[float]:
    """Return the median of each channel that varies by less than 0.1% of it, and 0 for the others."""
    finite_values = pd.DataFrame(values).replace([np.inf, -np.inf], np.nan)
    low, median, high = finite_values.quantile([0.1, 0.5, 0.9]).fillna(0).to_numpy()
    return np.where(np.abs(median) > 1000 * (high - low), median, 0).tolist()


def _merge_clusters(
    aggregator: ClusterAggregator, channels: Sequence[str], source: Source, notes: list[str]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    keys, values = aggregator.merge_chunks(source)
    if tuple(channels) != CLUSTER_CHANNELS:
        values = values[:, [CLUSTER_CHANNELS.index(name) for name in channels]]
    if "event" not in keys:
        notes.append(f"{source.name}: without event numbers, clusters of one time were taken for one event")
    if aggregator.unknown_partitions:
        notes.append(f"{source.name}: left out clusters in {format_list(sorted(aggregator.unknown_partitions), 6)}")
    return keys, values


def _concatenate_and_free(chunks: list[np.ndarray]) -> np.ndarray:
    """Concatenate `chunks`, removing each from the list once it is copied, to limit peak memory."""
    result, offset = np.empty((sum(map(len, chunks)), chunks[0].shape[1]), np.float32), 0
    while chunks:
        chunk = chunks.pop(0)
        result[offset : offset + len(chunk)] = chunk
        offset += len(chunk)
    return result


def _sort_events(values: np.ndarray, keys: Mapping[str, np.ndarray]) -> bool:
    """Sort by run and time, stably and in place. Return whether the order changed."""
    sort_columns = [keys[name] for name in ("time", "run") if name in keys]
    if all((column[1:] >= column[:-1]).all() for column in sort_columns):
        return False
    order = np.lexsort(sort_columns)
    for column in (*values.T, *keys.values()):
        column.setflags(write=True)
        column[:] = column[order]
    return bool((order[1:] < order[:-1]).any())
