"""One run's directory: its manifest, its results, and the results that they replaced."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.store.files import PARTIAL_SUFFIX, read_json, write_atomically, write_json, write_text

if TYPE_CHECKING:
    import pandas as pd

FORMAT = "lhcml_dist run"
SEGMENTS_FORMAT = "lhcml_dist segments"
FORMAT_VERSION = 2

MANIFEST = "manifest.json"
SUMMARY = "summary.json"
REPORT = "report.html"
PROGRESS = "progress.json"
LOG = "run.log"
UNITS = "units"
PREVIOUS = "previous"
CAMPAIGN = "campaign.json"
"""Marks the directory of a campaign's results."""
SUBMISSIONS = "submissions"
_DISCARDED_UNITS = ".discarded-units"
_LOCK = ".lock"


def is_run_directory(path: Path) -> bool:
    return (read_json(path / MANIFEST) or {}).get("format") == FORMAT


def resolve_saved_file(path: str | Path, file_name: str) -> Path:
    """Return `path` if it is a file, and `file_name` in it if it is a run directory."""
    absolute_path = Path(path).expanduser().absolute()
    return absolute_path / file_name if absolute_path.is_dir() else absolute_path


def refuse_later_format(version: Any, origin: object, supported_version: int = FORMAT_VERSION) -> None:
    if version > supported_version:
        raise InputError(f"{origin} was written by a later release of lhcml_dist. Upgrade to read it.")


class RunDirectory:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()

    def read_manifest(self) -> dict[str, Any]:
        manifest = read_json(self.path / MANIFEST)
        if manifest is None or manifest.get("format") != FORMAT:
            raise InputError(f"{self.path} is not a run directory: it has no {MANIFEST} written by lhcml.")
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {manifest['format_version']}, written by lhcml_dist "
                f"{manifest['versions']['lhcml_dist']}; this release reads up to version {FORMAT_VERSION}. Upgrade it."
            )
        return manifest

    def read_summary(self) -> dict[str, Any]:
        self.read_manifest()
        summary = read_json(self.path / SUMMARY)
        if summary is None:
            raise InputError(f"The run in {self.path} has not finished. Run its command again to resume it.")
        return summary

    def read_tables(self) -> dict[str, pd.DataFrame]:
        import pandas as pd

        return {name: pd.read_parquet(self.path / f"{name}.parquet") for name in self.read_summary()["tables"]}

    @contextmanager
    def claim(
        self, manifest: Mapping[str, Any], timeout: float = 1, *, force: bool = False, is_outdated: bool = False
    ) -> Iterator[None]:
        """Lock the directory for a run, and move results to `previous/` if they are outdated or of another identity.

        `manifest["outputs"]` names the files that the study will write. With `force`, the cache is cleared, and all
        results and Zarr stores move to `previous/`. If the block raises InputError, the directory is restored.
        """
        from filelock import FileLock, Timeout

        lock, is_new = FileLock(self.path / _LOCK), not self.path.exists()
        try:
            self._refuse_foreign_files(manifest["outputs"])
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=timeout)
        except Timeout:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"out: cannot write to {self.path}: {error.strerror}. Choose another --out.") from None
        try:
            records, archive = {name: read_json(self.path / name) for name in (MANIFEST, PROGRESS)}, None
            if is_run_directory(self.path) and (force or is_outdated or self._is_superseded_by(manifest)):
                archive = self.archive_results(self._list_stores(manifest) if force else [])
            shutil.rmtree(self.path / _DISCARDED_UNITS, ignore_errors=True)
            if force and records[MANIFEST] and (self.path / UNITS).exists():
                (self.path / UNITS).rename(self.path / _DISCARDED_UNITS)
            write_json(self.path / MANIFEST, {"format": FORMAT, "format_version": FORMAT_VERSION, **manifest})
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            try:
                yield
            except InputError:
                if archive is not None:
                    self._restore_archive(archive, records)
                elif records[MANIFEST] is None:
                    self._remove_unused_run(is_new)
                if (self.path / _DISCARDED_UNITS).exists():
                    shutil.rmtree(self.path / UNITS, ignore_errors=True)
                    (self.path / _DISCARDED_UNITS).rename(self.path / UNITS)
                raise
            finally:
                shutil.rmtree(self.path / _DISCARDED_UNITS, ignore_errors=True)
        finally:
            lock.release()

    def publish(self, summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> None:
        """Write the summary last: where it exists, the tables are complete and belong to the manifest."""
        for name, table in tables.items():
            with write_atomically(self.path / f"{name}.parquet") as partial_path:
                table.to_parquet(partial_path, index=False)
        write_json(self.path / SUMMARY, summary)

    def write_report(self, html: str) -> Path:
        write_text(self.path / REPORT, html)
        return self.path / REPORT

    def _refuse_foreign_files(self, outputs: list[str]) -> None:
        common_files = [MANIFEST, SUMMARY, REPORT, PROGRESS, LOG]
        owned_files = [*common_files, *self.read_manifest()["outputs"]] if is_run_directory(self.path) else []
        if foreign := [
            name for name in (*common_files, *outputs) if name not in owned_files and (self.path / name).exists()
        ]:
            raise InputError(
                f"out: {self.path} holds {format_list(foreign)}, which lhcml did not write and would overwrite. "
                "Choose another --out."
            )

    def _is_superseded_by(self, manifest: Mapping[str, Any]) -> bool:
        """Whether the identity differs, or an existing output is no longer written, such as format 1's model.skops."""
        stored = self.read_manifest()
        dropped_outputs = set(stored["outputs"]) - set(manifest["outputs"])
        return stored["identity"] != manifest["identity"] or any(
            (self.path / name).exists() for name in dropped_outputs
        )

    def _list_stores(self, manifest: Mapping[str, Any]) -> list[str]:
        """Return the Zarr stores that earlier runs cached here, except any that the new run takes as input."""
        input_paths = [source.get("path", "") for sources in manifest["inputs"].values() for source in sources]
        return [
            store.name
            for store in self.path.absolute().glob("*.zarr")
            if (read_json(store / "zarr.json") or {}).get("attributes", {}).get("format") == SEGMENTS_FORMAT
            and not any(Path(path).is_relative_to(store) for path in input_paths)
        ]

    def archive_results(self, stores: Sequence[str] = ()) -> Path | None:
        """Move the results and `stores` to a numbered directory, and return that. Cached units stay."""
        candidates = dict.fromkeys([SUMMARY, REPORT, *self.read_manifest()["outputs"], *stores])
        names = [name for name in candidates if (self.path / name).exists()]
        if not names:
            return None
        previous = self.path / PREVIOUS
        number = 1 + max((int(path.name) for path in previous.glob("*") if path.name.isdecimal()), default=0)
        archive = previous / str(number)
        archive.mkdir(parents=True)
        shutil.copy(self.path / MANIFEST, archive)
        for name in names:
            (self.path / name).rename(archive / name)
        return archive

    def _restore_archive(self, archive: Path, records: Mapping[str, Any]) -> None:
        """Undo `archive_results`, and remove what the refused run wrote under the same names."""
        names = [path.name for path in archive.iterdir() if path.name != MANIFEST]
        for name in names:
            shutil.rmtree(self.path / name, ignore_errors=True)
        write_json(self.path / MANIFEST, records[MANIFEST])
        for name in sorted(names, key=lambda name: name == SUMMARY):
            (archive / name).replace(self.path / name)
        if records[PROGRESS] is None:
            (self.path / PROGRESS).unlink(missing_ok=True)
        else:
            write_json(self.path / PROGRESS, records[PROGRESS])
        shutil.rmtree(archive)
        with suppress(OSError):  # it holds other results
            archive.parent.rmdir()

    def _remove_unused_run(self, is_new: bool) -> None:
        """Remove the records of a first run that was refused before it cached or wrote anything."""
        written = [UNITS, SUBMISSIONS, *self.read_manifest()["outputs"]]
        if any((self.path / name).exists() for name in written) or any(self.path.glob("*.zarr")):
            return
        for name in (MANIFEST, PROGRESS, LOG, _LOCK):
            (self.path / name).unlink(missing_ok=True)
        if is_new:
            with suppress(OSError):
                self.path.rmdir()
