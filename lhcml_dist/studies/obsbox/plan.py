"""Validation of an ObsBox job. No trigger file is opened here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lhcml_dist.engines.resources import Needs, Resources
from lhcml_dist.errors import InputError
from lhcml_dist.formats.obsbox import is_trigger_file
from lhcml_dist.formats.sources import Source, find_sources, is_path
from lhcml_dist.runtime.profiles import read_profile
from lhcml_dist.store.run_directory import resolve_saved_file
from lhcml_dist.studies.base import Plan
from lhcml_dist.studies.obsbox.catalogue import INDEX_FILE, STORE_DIRECTORY, find_catalogue
from lhcml_dist.studies.obsbox.cluster_names import NAMES_FILE, read_names
from lhcml_dist.studies.obsbox.detector import DETECTOR_SCHEMA, HYPERPARAMETER_KEYS, Detector, load_detector
from lhcml_dist.studies.obsbox.run import ObsboxRun, SavedInputs
from lhcml_dist.studies.obsbox.saved_clusters import CLUSTERS_SCHEMA, load_clusters
from lhcml_dist.studies.obsbox.settings import ObsboxSettings, StoreProfile

_TABLE_NAMES = ("triggers", "anomalies", "scores", "variance", "clusters", "gallery", "dendrogram")
_SAVED_FILES = {"detector": DETECTOR_SCHEMA.file_name, "names": NAMES_FILE, "clustering": CLUSTERS_SCHEMA.file_name}
_DRIVER_BYTES, _WORKER_BYTES, _BYTES_PER_SERIES = 700_000_000, 600_000_000, 2400


def plan(settings: ObsboxSettings, resources: Resources) -> Plan:
    profile = read_profile(StoreProfile, "store", "storage", settings.store)
    catalogue = find_catalogue(_resolve_path("files", settings.files)) if is_path(settings.files) else None
    if catalogue:
        inputs = {"files": [Source(STORE_DIRECTORY, catalogue.store.path / "zarr.json")]}
    else:
        inputs = {"files": _find_triggers(settings.files)}
    paths = {}
    for key, file_name in _SAVED_FILES.items():
        if getattr(settings, key) is not None:
            paths[key] = resolve_saved_file(_resolve_path(key, getattr(settings, key)), file_name)
            inputs[key] = [Source(file_name, paths[key])]
    saved = SavedInputs(
        catalogue,
        load_detector(paths["detector"]) if "detector" in paths else None,
        load_clusters(paths["clustering"]) if "clustering" in paths else None,
        read_names(paths["names"]) if "names" in paths else [],
    )
    explicit_settings = {key: getattr(settings, key) for key in settings.model_fields_set}
    settings = settings.model_copy(update=_inherit_settings(saved, explicit_settings))
    if saved.clusters and saved.clusters.method != settings.method:
        raise InputError(
            f"clustering: its clusters are of method={saved.clusters.method}, and this run of {settings.method}."
        )
    worker_bytes = _WORKER_BYTES + _BYTES_PER_SERIES * profile.segment_series
    table_files = [f"{name}.parquet" for name in _TABLE_NAMES]
    return Plan(
        inputs,
        Needs(_DRIVER_BYTES, worker_bytes, settings.requested_gpus, "dask"),
        [DETECTOR_SCHEMA.file_name, CLUSTERS_SCHEMA.file_name, INDEX_FILE, *table_files],
        lambda work, directory: ObsboxRun(
            settings, inputs, resources, work, directory, saved=saved, profile=profile
        ).execute(),
    )


def _resolve_path(key: str, value: object) -> Path:
    if not is_path(value):
        raise InputError(f"{key}: give one path.")
    return Path(str(value)).expanduser().absolute()


def _find_triggers(files: object) -> list[Source]:
    sources = find_sources("files", files, is_trigger_file)
    if any(source.path is None or source.member for source in sources):
        raise InputError("files: give whole files. To judge an array, use lhcml_dist.load_detector(DIR).judge(array).")
    return sources


def _inherit_settings(saved: SavedInputs, explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a saved store or detector fixes. Raise InputError if the job sets other values."""
    window = explicit_settings.get("window")
    inherited: dict[str, Any] = {}
    if saved.catalogue:
        if window not in (None, saved.catalogue.window):
            raise InputError(f"window={window}, but the stored features have {saved.catalogue.window}. Leave it out.")
        window = inherited["window"] = saved.catalogue.window
    if saved.detector:
        _check_detector(saved.detector, window, explicit_settings)
        inherited |= {
            "window": saved.detector.window,
            "method": saved.detector.method,
            **saved.detector.hyperparameters,
        }
    return inherited


def _check_detector(detector: Detector, window: int | None, explicit_settings: Mapping[str, Any]) -> None:
    if window not in (None, detector.window):
        raise InputError(f"detector: it was fitted with window={detector.window}, but the features have {window}.")
    for key in HYPERPARAMETER_KEYS:
        if key in explicit_settings and explicit_settings[key] != detector.hyperparameters.get(key):
            raise InputError(f"{key} has no effect on a saved detector, which keeps its own. Leave one out.")
    method = explicit_settings.get("method", detector.method)
    if method != detector.method:
        raise InputError(f"method={method}, but the detector is of method={detector.method}. Leave one out.")
