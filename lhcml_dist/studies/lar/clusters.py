"""Aggregates topo-clusters into 16 channels: mean and standard deviation of Q-factor and timing in four partitions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import Table
from lhcml_dist.studies.lar.layout import PARTITIONS

_VARIABLES = ("q", "timing")
_CELLS_PER_EVENT = len(PARTITIONS) * len(_VARIABLES)


class _Moments(NamedTuple):
    """Arrays indexed by event, partition and variable."""

    counts: np.ndarray
    means: np.ndarray
    squared_deviations: np.ndarray

    def compute_mean_and_std(self) -> np.ndarray:
        """Stack both on a last axis. An empty cell is NaN. The divisor is n, so one cluster has a deviation of 0."""
        deviations = np.sqrt(self.squared_deviations / self.counts.clip(1))
        return np.where(self.counts[..., None] > 0, np.stack([self.means, deviations], -1), np.nan)


class ClusterAggregator:
    """Accumulates the chunks of one cluster table. The clusters of an event may be spread over several chunks."""

    def __init__(self) -> None:
        self.unknown_partitions: set[str] = set()
        self._keys: list[pd.DataFrame] = []
        self._moments: list[_Moments] = []

    def add_chunk(self, table: Table, roles: Mapping[str, str], keys: pd.DataFrame) -> None:
        """Add the clusters in `table`, whose time and counters are `keys`. Missing values are ignored."""
        codes, labels = pd.factorize(table.frame[roles["partition"]], use_na_sentinel=False)
        label_partitions = np.array([_parse_partition(label) for label in labels])
        self.unknown_partitions |= {str(label) for label in labels[label_partitions < 0] if not pd.isna(label)}
        partitions = label_partitions[codes]
        values = table.numbers([roles[variable] for variable in _VARIABLES])
        is_valid = np.isfinite(values) & (partitions >= 0)[:, None]
        event_indices, event_keys = _group_events(keys)
        cells = (event_indices * len(PARTITIONS) + partitions)[:, None] * len(_VARIABLES) + np.arange(len(_VARIABLES))
        self._keys.append(event_keys)
        self._moments.append(_pool_moments(cells[is_valid], len(event_keys), 1, values[is_valid], 0))

    def merge_chunks(self, source: object) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return each event's keys and its 16 values. Each chunk is freed as soon as it is merged."""
        event_indices, keys = _group_events(pd.concat(self._keys, ignore_index=True))
        self._keys.clear()
        values = np.full((len(keys), len(PARTITIONS), len(_VARIABLES), 2), np.nan, np.float32)
        is_split = np.bincount(event_indices) > 1
        fragments, offset = [], 0
        while self._moments:
            moments = self._moments.pop(0)
            indices = event_indices[offset : offset + len(moments.counts)]
            offset += len(indices)
            values[indices] = moments.compute_mean_and_std()
            fragments.append([array[is_split[indices]] for array in (indices, *moments)])
        indices, counts, means, squares = map(np.concatenate, zip(*fragments, strict=True))
        split_events, inverse = np.unique(indices, return_inverse=True)
        cells = inverse[:, None] * _CELLS_PER_EVENT + np.arange(_CELLS_PER_EVENT)
        pooled = _pool_moments(cells.ravel(), len(split_events), counts.ravel(), means.ravel(), squares.ravel())
        values[split_events] = pooled.compute_mean_and_std()
        if np.isnan(values[:, :, 0, 0]).all():
            raise InputError(
                f"{source}: no cluster is in {format_list(PARTITIONS)}, or 0 to 3; they are in "
                f"{format_list(sorted(self.unknown_partitions), 6)}."
            )
        return {str(name): column.to_numpy() for name, column in keys.items()}, values.reshape(len(keys), -1)


def _parse_partition(label: object) -> int:
    """Return the index in `PARTITIONS` for a name or a number, or -1."""
    if str(label).startswith("-"):
        return -1
    normalized = "".join(filter(str.isalnum, str(label).upper().removesuffix(".0")))
    return next((index for index, name in enumerate(PARTITIONS) if normalized in (name, str(index))), -1)


def _group_events(keys: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each row's event index, in order of first appearance, and the first row of each event."""
    id_columns = [name for name in ("run", "event", "time") if name in keys]
    ids = keys[id_columns].to_numpy()
    is_new_id = np.append(True, (ids[1:] != ids[:-1]).any(1))
    groups = keys[is_new_id].groupby(id_columns, sort=False).ngroup().to_numpy()
    first_rows = np.flatnonzero(is_new_id)[np.unique(groups, return_index=True)[1]]
    return groups[is_new_id.cumsum() - 1], keys.iloc[first_rows].reset_index(drop=True)


def _pool_moments(
    cells: np.ndarray, event_count: int, counts: np.ndarray | int, means: np.ndarray, squares: np.ndarray | int
) -> _Moments:
    """Combine samples that have the same index in `cells`. `squares` are their sums of squared deviations."""
    cell_count = event_count * _CELLS_PER_EVENT
    pooled_counts = np.bincount(cells, np.broadcast_to(counts, cells.shape), cell_count)
    pooled_means = np.bincount(cells, counts * means.astype(float), cell_count) / pooled_counts.clip(1)
    pooled_squares = np.bincount(cells, squares + counts * (means - pooled_means[cells]) ** 2, cell_count)
    shape = event_count, len(PARTITIONS), len(_VARIABLES)
    return _Moments(
        *(array.astype(np.float32).reshape(shape) for array in (pooled_counts, pooled_means, pooled_squares))
    )
