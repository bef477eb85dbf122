"""Feature extraction: from trigger files to segments of the feature store, which serve as its cache."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import InputError, RunError, format_list
from lhcml_dist.formats.obsbox import iterate_buffers
from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.oscillations.feature_names import FEATURES
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.remote import is_url, open_local_copy
from lhcml_dist.store.segments import SegmentStore, StorageLayout
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.each_file import FileGroup, map_file_groups
from lhcml_dist.studies.obsbox.settings import StoreProfile

_MIN_GROUP_COUNT = 12
_FILE_OVERHEAD_BYTES = 10_000_000


class BufferFeatures(NamedTuple):
    """The result for one beam and plane of a file. Each array has a row per filled slot."""

    beam: int
    plane: str
    turn_count: int
    slots: np.ndarray
    features: np.ndarray
    envelopes: np.ndarray


type FileFeatures = tuple[Mapping[str, Any], Sequence[BufferFeatures]]
"""A file's `Source.fingerprint`, and its buffers."""


def extract_missing_features(
    work: Work, store: SegmentStore, sources: Sequence[Source], window: int, device: str, profile: StoreProfile
) -> tuple[list[list[Any]], dict[Source, str]]:
    """Extract the features of those `sources` that `store` does not hold yet.

    Returns
    -------
    index : list
        [source name, segment, position in the segment] for each source that is in the store now.
    reasons : dict
        Why each other source was set aside.

    Raises
    ------
    RunError
        If a worker's segment does not appear in `store`.
    """
    store.initialize()
    finder = _SegmentFinder(store, sources, window)
    finder.scan_new_segments()
    work.count_reused({segment for segment, _ in finder.positions.values()})
    missing = [source for source in sources if source.location not in finder.positions]
    _, failures = map_file_groups(
        work,
        "Features",
        group_sources(missing, profile.segment_files, profile.segment_gb * 1e9),
        extract_features,
        store,
        window,
        device,
        profile.segment_series,
        StorageLayout(profile.chunk_series, profile.codec, profile.level),
        overhead_bytes=_FILE_OVERHEAD_BYTES,
        cache_result=False,
    )
    finder.scan_new_segments()
    unstored_sources = {
        index: source for index, source in enumerate(missing) if source.location not in finder.positions
    }
    if lost_paths := [source.location for index, source in unstored_sources.items() if index not in failures]:
        raise RunError(
            f"The features of {format_list(lost_paths, 3)} are not in {store.path}. It must be on a shared filesystem."
        )
    positions = finder.positions
    store_index = [[source.name, *positions[source.location]] for source in sources if source.location in positions]
    return store_index, {
        source: failures[index].removeprefix(f"{source}: ") for index, source in unstored_sources.items()
    }


class _SegmentFinder:
    """Locates sources by the fingerprints in the segments' attributes, so grouping and cache keys do not matter."""

    def __init__(self, store: SegmentStore, sources: Sequence[Source], window: int) -> None:
        self.positions: dict[str, tuple[str, int]] = {}
        """By `Source.location`: the segment, and the file's position in it."""
        self._store, self._window = store, window
        self._fingerprints = {source.location: source.fingerprint for source in sources}
        self._scanned_segments: set[str] = set()

    def scan_new_segments(self) -> None:
        """Read each segment's attributes once. A damaged segment is read again, since it may have been rewritten."""
        for segment in sorted(set(self._store.list_segments()) - self._scanned_segments):
            attributes = self._store.read_attributes(segment)
            if not attributes:
                continue
            matches = {}
            if (attributes["version"], attributes["window"]) == (extract_features.version, self._window):
                files = enumerate(attributes["files"])
                matches = {file["path"]: (segment, position) for position, file in files if self._is_current(file)}
            if not matches or self._store.is_complete(segment, attributes):
                self._scanned_segments.add(segment)
                self.positions |= matches

    def _is_current(self, file: Mapping[str, Any]) -> bool:
        fingerprint = self._fingerprints.get(file["path"])
        return fingerprint is not None and fingerprint.items() <= file.items()


def group_sources(sources: Sequence[Source], max_files: int, max_bytes: float) -> list[list[Source]]:
    """Split `sources` into consecutive groups. A small job gets small groups, so that every worker has some."""
    max_files = min(max_files, max(1, len(sources) // _MIN_GROUP_COUNT))
    groups: list[list[Source]] = []
    group_bytes = 0
    for source in sources:
        if not groups or len(groups[-1]) == max_files or group_bytes + source.size > max_bytes:
            groups.append([])
            group_bytes = 0
        groups[-1].append(source)
        group_bytes += source.size
    return groups


# Segments record this version. Incrementing it makes every store extract all its files again.
@task("obsbox.features", version=1, resources=TaskResources(gpu=True), ignore=["store", "device", "layout"])
def extract_features(
    files: FileGroup, store: SegmentStore, window: int, device: str, max_series: int, layout: StorageLayout
) -> Arrays:
    """Write the features of `files` to `store`, starting a new segment after each `max_series` series."""
    pending: list[FileFeatures] = []
    series_count = 0
    for source, file_buffers in files.map(_extract_file, window, device):
        pending.append((source.fingerprint, file_buffers))
        series_count += sum(len(buffer.slots) for buffer in file_buffers)
        if series_count >= max_series:
            write_segment(store, pending, window, layout)
            pending, series_count = [], 0
    if pending:
        write_segment(store, pending, window, layout)
    return {}


def _extract_file(source: Source, window: int, device: str) -> list[BufferFeatures]:
    from lhcml_dist.formats.hdf5_tiles import iterate_tiles
    from lhcml_dist.learn.oscillations.signal_features import compute_buffer_features

    results = []
    try:
        with open_local_copy(source.location) as path:
            for beam, plane, dataset in iterate_buffers(path):
                arrays = compute_buffer_features(iterate_tiles(dataset), dataset.shape, window, device)
                results.append(BufferFeatures(beam, plane, len(dataset), *arrays))
            stat = path.stat()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        if type(error).__module__.startswith("torch"):  # a device error, not an invalid file
            raise
        raise InputError(_describe_read_error(error)) from error
    was_modified = not is_url(source.location) and stat.st_mtime_ns != source.fingerprint["modified_ns"]
    if was_modified or stat.st_size != source.size:
        raise InputError("it is still being written")
    return results


def _describe_read_error(error: Exception) -> str:
    message = " ".join(str(error).split())
    if "truncated file" in message:
        return "it is truncated, or still being written"
    if "file signature not found" in message:
        return "it is not an HDF5 file, or nothing has been written to it yet"
    return message if isinstance(error, ValueError) else f"it cannot be read: {message}"


def write_segment(store: SegmentStore, files: Sequence[FileFeatures], window: int, layout: StorageLayout) -> str:
    """Write one segment and return its name."""
    all_buffers = [buffer for _, file_buffers in files for buffer in file_buffers]
    arrays = {
        "slot": (("series",), np.concatenate([buffer.slots for buffer in all_buffers])),
        "features": (("series", "feature"), np.concatenate([buffer.features for buffer in all_buffers])),
        "envelope": (("series", "point"), np.concatenate([buffer.envelopes for buffer in all_buffers])),
    }
    entries = [{**fingerprint, "records": list(map(_to_record, file_buffers))} for fingerprint, file_buffers in files]
    attributes = {"version": extract_features.version, "window": window, "feature_names": FEATURES, "files": entries}
    # Format 1 used the same name, so a damaged segment that earlier results refer to is restored.
    name = compute_digest(extract_features.version, window, [list(fingerprint.values()) for fingerprint, _ in files])
    store.write(name[:20], arrays, attributes, layout)
    return name[:20]


def _to_record(buffer: BufferFeatures) -> dict[str, Any]:
    return {"beam": buffer.beam, "plane": buffer.plane, "turns": buffer.turn_count, "bunches": len(buffer.slots)}
