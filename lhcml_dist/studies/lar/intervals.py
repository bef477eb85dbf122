"""Half-open time intervals, as arrays of (start, end) rows in integer nanoseconds."""

import re
from collections.abc import Sequence

import numpy as np

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import normalize_name, read_table
from lhcml_dist.studies.lar.layout import Layout

NO_INTERVALS = np.empty((0, 2), np.int64)
_BOUND_PATTERNS = {"start": "start|begin|from", "end": "end|stop|to"}


def find_bound_columns(column_names: Sequence[str], source: Source) -> list[str]:
    """Return the start and end columns of a table of `bursts`. Raises InputError if one is missing."""
    columns = []
    for bound, pattern in _BOUND_PATTERNS.items():
        regex = re.compile(rf"({pattern})(time)?([num]s|\(.*\))?")
        matches = [name for name in column_names if regex.fullmatch(normalize_name(name))]
        if not matches:
            raise InputError(f"bursts: {source} has no column '{bound}' among {format_list(column_names, 8)}.")
        columns.append(matches[0])
    return columns


def read_intervals(sources: Sequence[Source], layout: Layout, notes: list[str]) -> np.ndarray:
    """Read tables of `bursts`, whose end times are inclusive."""
    intervals = [NO_INTERVALS]
    for table in map(read_table, sources):
        notes += table.notes
        bound_columns = find_bound_columns(table.names, table.source)
        if not len(table.frame):
            continue
        starts, ends = (layout.read_times(table, {"time": name}, notes) for name in bound_columns)
        if (is_reversed := ends < starts).any():
            raise InputError(f"bursts: {table.source}, row {is_reversed.argmax() + 1}, ends before it starts.")
        intervals.append(np.column_stack([starts, ends + 1]))
    return np.vstack(intervals)


def merge_intervals(intervals: np.ndarray) -> np.ndarray:
    """Return the union of `intervals` as sorted, disjoint intervals."""
    starts, ends = intervals[np.argsort(intervals[:, 0])].T
    ends = np.maximum.accumulate(ends)
    has_gap = starts[1:] > ends[:-1]
    return np.column_stack([np.append(starts[:1], starts[1:][has_gap]), np.append(ends[:-1][has_gap], ends[-1:])])


def measure_overlap(intervals: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the length of each of `intervals` that lies within the union of `others`."""
    if not len(others):
        return np.zeros(len(intervals), np.int64)
    starts, ends = merge_intervals(others).T
    cumulative_lengths = np.append(0, (ends - starts).cumsum())
    indices = (np.searchsorted(starts, intervals, "right") - 1).clip(0)
    overlap_before = cumulative_lengths[indices] + (np.minimum(intervals, ends[indices]) - starts[indices]).clip(0)
    return overlap_before[:, 1] - overlap_before[:, 0]


def is_in_intervals(times: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Return a mask of the `times` that lie within any of `intervals`."""
    return np.searchsorted(merge_intervals(intervals).ravel(), times, "right") % 2 == 1
