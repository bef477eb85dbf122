"""What a stage fits once and applies in every run: saved artifacts, or copies of its reference."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lhcml_dist.campaign.definition import Stage
from lhcml_dist.campaign.history import FROZEN
from lhcml_dist.formats.sources import find_sources
from lhcml_dist.formats.suffixes import is_table
from lhcml_dist.store.files import list_files
from lhcml_dist.store.object_store import ObjectStore
from lhcml_dist.store.remote import open_local_copy


class FrozenFit:
    """Stores a fit's files, and maintains its `record`, which becomes `frozen` in the stage's entry."""

    def __init__(self, store: ObjectStore, stage: Stage, record: Mapping[str, Any]) -> None:
        assert stage.nightly
        self._store, self._stage_name = store, stage.name
        self._artifact_names = {key: name for key, name in stage.nightly.saved.items() if key not in stage.job_keys}
        self._supplied_keys = stage.job_keys.keys() & stage.nightly.saved.keys()
        self._apply_tasks = stage.nightly.get_apply_tasks(stage.job.settings)
        self.is_new = "files" not in record
        self.record = {**record, "files": dict(record.get("files", {}))}

    def copy_tables(self, key: str, paths: Any) -> None:
        """Freeze the tables that the setting `key` names."""
        files = []
        for source in find_sources(key, paths, is_table):
            with open_local_copy(source.location) as path:
                files.append([self._store_content(path), source.selector])
        self.record["files"][key] = files

    def save_artifacts(self, run_directory: Path, versions: Mapping[str, str]) -> None:
        """Freeze the artifacts of a run that had these algorithm `versions`.

        A run that applies the artifacts may extend them, as for a beam that had not occurred before.
        """
        files = self.record["files"]
        versions = {name: value for name, value in versions.items() if name.rpartition(":")[2] not in self._apply_tasks}
        for key, file_name in self._artifact_names.items():
            if not (run_directory / file_name).exists():
                continue
            if not files:
                self.record["provenance"] = versions
            elif key not in files and "provenance" in self.record:
                self.record["provenance"] = {**versions, **self.record["provenance"]}
            files[key] = [[self._store_content(run_directory / file_name), ""]]

    def get_overrides(self) -> dict[str, Any]:
        """Return the settings that point to the frozen files, except for artifacts that the stage names itself."""
        overrides = {}
        for key, files in self.record["files"].items():
            if key not in self._supplied_keys:
                paths = [f"{self._store.get_local_path(path)}{selector}" for path, selector in files]
                overrides[key] = paths[0] if len(paths) == 1 else paths
        return overrides

    def _store_content(self, path: Path) -> str:
        """Store a file or directory under a digest of its content, and return its path in the store."""
        files, digest = sorted(list_files(path)), hashlib.sha256()
        for file in files:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        directory = f"{FROZEN}/{self._stage_name}/{digest.hexdigest()[:20]}"
        stored_paths = [stored_path for entries in self.record["files"].values() for stored_path, _ in entries]
        if f"{directory}/{path.name}" not in stored_paths:
            for file in files:
                self._store.put(f"{directory}/{file.relative_to(path.parent)}", file)
        return f"{directory}/{path.name}"
