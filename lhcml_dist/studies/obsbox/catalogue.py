"""The index of a feature store: which rows of which segments are current, in the order of the trigger files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats.obsbox import parse_trigger_name
from lhcml_dist.learn.oscillations.feature_names import ENVELOPE_POINTS, FEATURES
from lhcml_dist.store.files import read_json
from lhcml_dist.store.run_directory import PREVIOUS
from lhcml_dist.store.segments import SegmentStore

if TYPE_CHECKING:
    import xarray

STORE_DIRECTORY = "features.zarr"
INDEX_FILE = "features.json"
"""A copy of the store's manifest, which moves to previous/ with the results that used it."""
METADATA_COLUMNS = ["file", "fill", "beam", "plane", "pickup", "time"]


@dataclass(frozen=True)
class SegmentView:
    """Selected rows of one segment."""

    segment: str
    rows: np.ndarray
    record_indices: np.ndarray
    """For each row, the index of its record in the catalogue."""
    series_indices: np.ndarray
    """For each row, its index among all series. It is independent of how files were grouped into segments."""

    def select_rows(self, mask: np.ndarray) -> SegmentView:
        return SegmentView(self.segment, self.rows[mask], self.record_indices[mask], self.series_indices[mask])


class Catalogue:
    """The current records of a store. A record is one buffer: a file's data for one beam and plane.

    Parameters
    ----------
    store : SegmentStore
    manifest : dict, optional
        Its `index` lists [file name, segment, position in the segment]. The default is the store's manifest.

    Raises
    ------
    InputError
        If the store is unfinished, or a segment is missing or damaged.
    """

    def __init__(self, store: SegmentStore, manifest: dict[str, Any] | None = None) -> None:
        self.store = store
        self.manifest = manifest or store.read_manifest()
        if "index" not in self.manifest:
            raise InputError(f"{store.path} is unfinished. Run its command again to resume it.")
        required_segments = {segment for _, segment, _ in self.manifest["index"]}
        segments = store.read_complete_segments(required_segments)
        if missing := required_segments - set(segments):
            path = store.path / min(missing)
            raise InputError(f"{path} is missing or damaged. Run its command again to restore it.")
        self.window: int = self.manifest["window"]
        self.records = _build_records(self.manifest["index"], segments)
        self.model_names = ("B" + self.records["beam"].astype(str) + self.records["plane"]).to_numpy(str)
        self.turn_counts = self.records["turns"].to_numpy(int)
        self.series_offsets = np.append(0, self.records["bunches"].cumsum())

    def iterate_views(self, *, ordered: bool = False) -> Iterator[SegmentView]:
        """Yield a view per segment; or, if `ordered`, per run of consecutive records in the same segment."""
        records = self.records[self.records["bunches"] > 0]
        segments = records["segment"]
        group_keys = (segments != segments.shift()).cumsum() if ordered else segments
        for _, group in records.groupby(group_keys, sort=False):
            counts = group["bunches"].to_numpy()
            record_indices = group.index.to_numpy().repeat(counts)
            offsets = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
            rows = group["start"].to_numpy().repeat(counts) + offsets
            series_indices = self.series_offsets[record_indices] + offsets
            yield SegmentView(group["segment"].iloc[0], rows, record_indices, series_indices)

    def read_array(self, view: SegmentView, array_name: str) -> np.ndarray:
        return _read_rows(self.store, view.segment, array_name, view.rows)

    def find_records(self, series_indices: np.ndarray) -> np.ndarray:
        """Return the index of the record that contains each series."""
        return np.searchsorted(self.series_offsets, series_indices, side="right") - 1

    def read_envelopes(self, series_indices: np.ndarray) -> np.ndarray:
        record_indices = self.find_records(series_indices)
        records = self.records.iloc[record_indices].reset_index()
        rows = records["start"].to_numpy() + series_indices - self.series_offsets[record_indices]
        envelopes = np.empty((len(series_indices), ENVELOPE_POINTS))
        for segment, indices in records.groupby("segment").indices.items():
            envelopes[indices] = _read_rows(self.store, segment, "envelope", rows[indices])
        return envelopes

    def build_trigger_table(self) -> pd.DataFrame:
        return self.records[[*METADATA_COLUMNS, "turns", "bunches", "path"]]


def _build_records(index: Sequence[Sequence[Any]], segments: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Return a row per record. `start` is its first row in `segment`."""
    file_offsets = {
        segment: np.cumsum([0, *(sum(record["bunches"] for record in file["records"]) for file in attributes["files"])])
        for segment, attributes in segments.items()
    }
    rows = []
    for file_name, segment, position in index:
        file, start = segments[segment]["files"][position], file_offsets[segment][position]
        parsed_name = parse_trigger_name(file["path"].rpartition("/")[2], file["modified_ns"])
        for record in file["records"]:
            metadata = parsed_name.fill, record["beam"], record["plane"], parsed_name.pickup, parsed_name.time
            rows.append((file_name, *metadata, record["turns"], record["bunches"], file["path"], segment, start))
            start += record["bunches"]
    columns = [*METADATA_COLUMNS, "turns", "bunches", "path", "segment", "start"]
    dtypes = {"fill": "Int64", "time": "datetime64[us, UTC]", "pickup": "str", "bunches": int, "start": int}
    return pd.DataFrame(rows, columns=columns).astype(dtypes)


def _read_rows(store: SegmentStore, segment: str, array_name: str, rows: np.ndarray) -> np.ndarray:
    array = store.open_array(segment, array_name)
    is_dense = len(rows) * array.chunks[0] > 4 * array.shape[0]
    return np.asarray(array[...])[rows] if is_dense else np.asarray(array.oindex[rows])


def find_catalogue(path: Path) -> Catalogue | None:
    """Return the catalogue of a store or of a directory previous/N; or None if `path` is neither."""
    if path.parent.name == PREVIOUS and (manifest := read_json(path / INDEX_FILE)):
        return Catalogue(_find_store_of_archive(path), manifest)
    store = SegmentStore(path)
    return Catalogue(store) if store.exists() else None


def _find_store_of_archive(archive: Path) -> SegmentStore:
    """Return the store that previous/N used: the run directory's, unless `--force` has since moved it to previous/."""
    if archive.name.isdigit():
        numbers = sorted(int(path.name) for path in archive.parent.iterdir() if path.name.isdigit())
        for number in numbers:
            store = SegmentStore(archive.with_name(str(number)) / STORE_DIRECTORY)
            if number >= int(archive.name) and store.exists():
                return store
    return SegmentStore(archive.parents[1] / STORE_DIRECTORY)


def open_features(out: str | Path) -> xarray.Dataset:
    """Open the features and envelopes of an obsbox run.

    Parameters
    ----------
    out : str or Path
        A run directory, its features.zarr, or one of its directories previous/N.

    Returns
    -------
    xarray.Dataset
        `features` with dimensions (series, feature) and `envelope` with (series, point), both read lazily. The
        coordinates over `series` are file, fill (-1 if unknown), beam, plane, pickup, time, slot and turns.

    Raises
    ------
    InputError
        If `out` has no feature store, or the store is unfinished or damaged.
    """
    path = Path(out).expanduser().absolute()
    catalogue = find_catalogue(path / STORE_DIRECTORY) or find_catalogue(path)
    if catalogue is None:
        raise InputError(f"{path} holds no {STORE_DIRECTORY} that lhcml wrote. Give the directory of an obsbox run.")
    return build_dataset(catalogue)


def build_dataset(catalogue: Catalogue) -> xarray.Dataset:
    """Build the lazy Dataset that `open_features` returns."""
    import dask
    import dask.array
    import xarray

    views = list(catalogue.iterate_views(ordered=True))

    def build_lazy_array(array_name: str, column_count: int) -> object:
        blocks = []
        for view in views:
            delayed = dask.delayed(_read_rows)(catalogue.store, view.segment, array_name, view.rows)
            blocks.append(dask.array.from_delayed(delayed, (len(view.rows), column_count), np.float32))
        return dask.array.concatenate(blocks) if blocks else np.empty((0, column_count), np.float32)

    records = catalogue.records
    records = records.assign(fill=records["fill"].fillna(-1).astype(int), time=records["time"].dt.tz_localize(None))
    coordinates = {name: ("series", records[name].to_numpy().repeat(records["bunches"])) for name in METADATA_COLUMNS}
    slots = [catalogue.read_array(view, "slot") for view in views]
    coordinates["slot"] = "series", np.concatenate([np.empty(0, np.int16), *slots])
    coordinates["turns"] = "series", records["turns"].to_numpy(np.int32).repeat(records["bunches"])
    return xarray.Dataset(
        {
            "features": (("series", "feature"), build_lazy_array("features", len(FEATURES))),
            "envelope": (("series", "point"), build_lazy_array("envelope", ENVELOPE_POINTS)),
        },
        {**coordinates, "feature": list(FEATURES)},
        {"window": catalogue.window},
    )
