"""Read-only access to one published version of a campaign."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from lhcml_dist.campaign.history import History, LedgerRow, get_result_path
from lhcml_dist.campaign.results import get_segment_names, group_by_result, read_result_json, read_stage_table
from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.object_store import open_object_store
from lhcml_dist.store.remote import is_url
from lhcml_dist.store.run_directory import MANIFEST, SUMMARY
from lhcml_dist.store.segments import SegmentStore

if TYPE_CHECKING:
    import pandas as pd
    import xarray


class CampaignVersion:
    """An immutable snapshot of a campaign, as `open_campaign` returns it.

    Each method raises InputError if the version has no such stage.

    Attributes
    ----------
    version : int
        The version number, or 0 if nothing is published.
    stages : list of str
        The stage names.
    findings : list of dict
        The findings that were new in this version, with the keys stage, partition, input, text and result.
    """

    def __init__(self, history: History, version: Mapping[str, Any]) -> None:
        self._history, self._entries = history, version["stages"]
        self.version: int = version["version"]
        self.stages: list[str] = list(version["stages"])
        self.findings: list[dict[str, Any]] = version["findings"]

    def inputs(self, stage: str) -> pd.DataFrame:
        """Return a stage's ledger.

        Parameters
        ----------
        stage : str
            The stage's name.

        Returns
        -------
        pandas.DataFrame
            One row per input, with its partition, fingerprint, state, result ID, value and finding.
        """
        import pandas as pd

        return pd.DataFrame(self._get_rows(stage), columns=list(LedgerRow._fields))

    def tables(self, stage: str) -> list[str]:
        """Return the names of a stage's tables."""
        result_ids = group_by_result(self._get_rows(stage))
        summaries = (read_result_json(self._history, stage, result_id, SUMMARY) for result_id in result_ids)
        return list(dict.fromkeys(name for summary in summaries for name in summary["tables"]))

    def table(self, stage: str, name: str) -> pd.DataFrame:
        """Return one of the study's tables, concatenated over all inputs that are done.

        Parameters
        ----------
        stage : str
            The stage's name.
        name : str
            The table's name.

        Returns
        -------
        pandas.DataFrame
            The table, with the additional columns `partition` and `result`.

        Raises
        ------
        InputError
            If the stage has no such table.
        """
        rows = self._get_rows(stage)
        return read_stage_table(self._history, stage, self._entries[stage], rows, name)

    def manifest(self, stage: str, result: str) -> dict[str, Any]:
        """Return the manifest of the run that produced a result.

        Parameters
        ----------
        stage : str
            The stage's name.
        result : str
            A result ID, from the `result` column of a table or of `inputs`.

        Returns
        -------
        dict
            The run's settings, input fingerprints and code versions.

        Raises
        ------
        RunError
            If there is no such result.
        """
        return read_result_json(self._history, stage, result, MANIFEST)

    def features(self, stage: str) -> xarray.Dataset:
        """Return the features of an obsbox stage.

        Parameters
        ----------
        stage : str
            The stage's name.

        Returns
        -------
        xarray.Dataset
            As `open_features` returns it, over all inputs that are done.

        Raises
        ------
        InputError
            If the stage has no features.
        """
        from lhcml_dist.studies.obsbox.catalogue import Catalogue, build_dataset

        rows = self._get_rows(stage)
        stem, result_ids = self._entries[stage]["store"], group_by_result(rows)
        if not stem or not result_ids:
            raise InputError(f"Stage {stage} has no features.")
        index_entries, manifest = dict[tuple[str, str], Any](), dict[str, Any]()
        for result_id in result_ids:
            manifest = read_result_json(self._history, stage, result_id, f"{stem}.json")
            index_entries |= {(result_id, entry[0]): entry for entry in manifest["index"]}
        manifest["index"] = [index_entries[row.result, row.name] for row in rows if row.state == "done"]
        segment_paths = [
            self._history.store.get_local_path(get_result_path(stage, f"{stem}.zarr/{segment}"))
            for segment in get_segment_names(manifest)
        ]
        return build_dataset(Catalogue(SegmentStore(segment_paths[0].parent), manifest))

    def _get_rows(self, stage: str) -> list[LedgerRow]:
        if stage not in self._entries:
            raise InputError(f"Version {self.version} has no stage '{stage}'. {suggest_choice(stage, self._entries)}")
        return list(self._history.read_ledger(self._entries[stage]).values())


def open_history(location: str | Path) -> History:
    """Open the history of a campaign, given its file or its `out`."""
    if not is_url(location) and Path(location).expanduser().is_file():
        from lhcml_dist.campaign.definition import load_campaign

        history = load_campaign(location).history
        history.check_exists()
        return history
    history = History(open_object_store(location, user_cache_path("lhcml") / compute_digest(str(location))[:12]))
    if not history.check_exists():
        raise InputError(f"{location} is neither a campaign file nor the results of one.")
    return history


def open_campaign(out: str | Path, version: int | None = None) -> CampaignVersion:
    """Open a published version of a campaign.

    Parameters
    ----------
    out : str or Path
        The campaign file, or its `out` directory or URL.
    version : int, optional
        The version number. Default: the latest.

    Returns
    -------
    CampaignVersion
        A snapshot that later runs do not change.

    Raises
    ------
    InputError
        If `out` is not a campaign, the version does not exist, or a later release wrote it.
    """
    history = open_history(out)
    return CampaignVersion(history, history.read_version(version))
