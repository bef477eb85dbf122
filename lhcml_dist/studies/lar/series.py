"""Stores the events of each input as a segment of series.zarr, from which training and scoring read slices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lhcml_dist.engines.work import Work
from lhcml_dist.formats.sources import Source
from lhcml_dist.runtime.cache_keys import compute_cache_key
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.segments import SegmentStore, StorageLayout
from lhcml_dist.studies.each_file import FileGroup, map_file_groups
from lhcml_dist.studies.lar.events import read_events
from lhcml_dist.studies.lar.layout import Layout

SERIES_STORE = "series.zarr"
_STORAGE_LAYOUT = StorageLayout(chunk_rows=1 << 15, level=1, shard_rows=1 << 18)
_FILE_OVERHEAD_BYTES = 10**6


@dataclass(frozen=True)
class Series:
    """The stored events of one input."""

    name: str
    store: SegmentStore
    segment: str
    event_count: int
    key_names: Sequence[str]
    """Keys of `Events.keys`."""
    notes: Sequence[str]

    def get_cache_key(self) -> str:
        return self.segment

    def read_keys(self, *names: str) -> dict[str, np.ndarray]:
        """Read those of `names` that the series has."""
        return {name: self.read_array(name) for name in names if name in self.key_names}

    def read_array(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.asarray(self.store.open_array(self.segment, name)[start:stop])


@dataclass(frozen=True, kw_only=True)
class _SegmentSource(Source):
    """A source with the name of its segment, so that in-memory data is hashed only once."""

    segment: str

    def get_cache_key(self) -> tuple[str]:
        return (self.segment,)


def build_series(
    work: Work, store: SegmentStore, sources: Sequence[Source], layout: Layout
) -> tuple[dict[int, Series], dict[int, str]]:
    """Write the missing segments. Return the series, and the reason for each failure, by index in `sources`."""
    store.initialize()
    named_sources = _assign_segments(sources, layout)
    attributes = store.read_complete_segments(source.segment for source in named_sources)
    work.count_reused(attributes)
    missing_indices = [index for index, source in enumerate(named_sources) if source.segment not in attributes]
    with work.prefer_engine("dask"):
        groups = [[named_sources[index]] for index in missing_indices]
        _, reasons = map_file_groups(
            work,
            "Series",
            groups,
            _write_series,
            layout,
            store,
            overhead_bytes=_FILE_OVERHEAD_BYTES,
            cache_result=False,
        )
    failures = {missing_indices[index]: reason for index, reason in reasons.items()}
    series = {}
    for index, source in enumerate(named_sources):
        if index not in failures:
            metadata = attributes.get(source.segment) or store.read_attributes(source.segment)
            event_count, key_names, notes = metadata["events"], metadata["keys"], metadata["notes"]
            series[index] = Series(sources[index].name, store, source.segment, event_count, key_names, notes)
    return series, failures


def _assign_segments(sources: Sequence[Source], layout: Layout) -> list[_SegmentSource]:
    """Name each source's segment. Equal inputs share the first one's, whose notes contain that source's name."""
    content_keys = [compute_cache_key(replace(source, name="")) for source in sources]
    sources_by_content: dict[str, _SegmentSource] = {}
    for source, content_key in zip(sources, content_keys, strict=True):
        segment = compute_cache_key(_write_series, content_key, source.name, layout)[:20]
        fields = source.name, source.path, source.member, source.value, source.remote_fingerprint
        sources_by_content.setdefault(content_key, _SegmentSource(*fields, segment=segment))
    return [sources_by_content[content_key] for content_key in content_keys]


@task("lar.series", version=1, ignore=["store"])
def _write_series(files: FileGroup, layout: Layout, store: SegmentStore) -> Arrays:
    for source, events in files.map(read_events, layout):
        assert isinstance(source, _SegmentSource)
        arrays = {name: (("event",), column) for name, column in events.keys.items()}
        attributes = {
            "channels": events.channels,
            "events": len(events.values),
            "keys": list(events.keys),
            "levels": list(layout.offsets),
            "notes": events.notes,
        }
        store.write(
            source.segment, {**arrays, "values": (("event", "channel"), events.values)}, attributes, _STORAGE_LAYOUT
        )
    return {}
