"""A Zarr 3 group that grows by segments. Each has one writer, appears atomically, and is immutable."""

import os
import secrets
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lhcml_dist.errors import InputError
from lhcml_dist.store.files import PARTIAL_SUFFIX, read_json, write_json
from lhcml_dist.store.run_directory import FORMAT_VERSION, SEGMENTS_FORMAT, refuse_later_format

if TYPE_CHECKING:
    import zarr

_METADATA = "zarr.json"
_SHARD_PREFIX = "c"


@dataclass(frozen=True)
class StorageLayout:
    chunk_rows: int = 1024
    codec: Any = "lz4"
    level: int = 5
    shard_rows: int = 1 << 62
    """A multiple of chunk_rows."""


def _write_group(path: Path, attributes: Mapping[str, Any]) -> None:
    write_json(path / _METADATA, {"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _read_attributes(path: Path) -> dict[str, Any]:
    return (read_json(path / _METADATA) or {}).get("attributes", {})


def _measure_shard_bytes(segment: Path) -> dict[str, int]:
    sizes = Counter[str]()
    for shard in segment.glob(f"*/{_SHARD_PREFIX}*"):
        sizes[shard.parent.name] += shard.stat().st_size
    return dict(sizes)


def _has_all_shards(segment: Path, attributes: Mapping[str, Any]) -> bool:
    """Zarr reads a missing shard as fill values, so the shard sizes must be checked."""
    return attributes.get("shard_bytes") == _measure_shard_bytes(segment)


@dataclass(frozen=True)
class SegmentStore:
    path: Path

    def exists(self) -> bool:
        return _read_attributes(self.path).get("format") == SEGMENTS_FORMAT

    def read_manifest(self) -> dict[str, Any]:
        manifest = _read_attributes(self.path)
        if manifest.get("format") != SEGMENTS_FORMAT:
            raise InputError(f"{self.path} is not a store that lhcml wrote.")
        refuse_later_format(manifest["format_version"], self.path)
        return manifest

    def initialize(self) -> None:
        """Create the store, or remove a killed writer's partial segments. Hold the run directory's lock."""
        if not any(self.path.glob("[!.]*")):
            self.publish_manifest({})
        self.read_manifest()
        for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
            shutil.rmtree(leftover, ignore_errors=True)

    def publish_manifest(self, manifest: Mapping[str, Any]) -> None:
        """Atomically record which rows of which segments are current."""
        attributes = {"format": SEGMENTS_FORMAT, "format_version": FORMAT_VERSION, **manifest}
        if attributes != _read_attributes(self.path):
            _write_group(self.path, attributes)

    def list_segments(self) -> list[str]:
        return sorted(entry.name for entry in os.scandir(self.path) if entry.is_dir() and entry.name[0] != ".")

    def read_attributes(self, name: str) -> dict[str, Any]:
        return _read_attributes(self.path / name)

    def is_complete(self, name: str, attributes: Mapping[str, Any]) -> bool:
        return _has_all_shards(self.path / name, attributes)

    def read_complete_segments(self, names: Iterable[str] | None = None) -> dict[str, dict[str, Any]]:
        """Return the attributes of each complete segment among `names` (default: all)."""
        candidates = (
            (name, self.read_attributes(name)) for name in (self.list_segments() if names is None else sorted(names))
        )
        return {name: attributes for name, attributes in candidates if self.is_complete(name, attributes)}

    def open_array(self, segment: str, name: str) -> zarr.Array:
        import zarr

        return zarr.open_array(self.path / segment / name, mode="r", zarr_format=3)

    def write(
        self,
        name: str,
        arrays: Mapping[str, tuple[tuple[str, ...], np.ndarray]],
        attributes: Mapping[str, Any],
        layout: StorageLayout,
    ) -> None:
        """Write a segment, unless it exists and is complete. `arrays` pairs each array with its dimension names."""
        import zarr
        from zarr.codecs import BloscCodec

        partial_path, target = self.path / f".{name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}", self.path / name
        try:
            for key, (dimensions, values) in arrays.items():
                rows = max(1, min(len(values), layout.chunk_rows))
                zarr.create_array(
                    partial_path / key,
                    data=values,
                    chunks=(rows, *values.shape[1:]),
                    shards=(min(layout.shard_rows, rows * max(1, -(-len(values) // rows))), *values.shape[1:]),
                    compressors=BloscCodec(cname=layout.codec, clevel=layout.level, shuffle="shuffle"),
                    chunk_key_encoding={"name": "default", "separator": "."},
                    dimension_names=dimensions,
                    config={"write_empty_chunks": True},
                )
            _write_group(partial_path, {**attributes, "shard_bytes": _measure_shard_bytes(partial_path)})
            if target.exists() and not _has_all_shards(target, _read_attributes(target)):
                shutil.rmtree(target)
            if not target.exists():
                partial_path.rename(target)
        finally:
            shutil.rmtree(partial_path, ignore_errors=True)
