"""Compare and prune a campaign's versions."""

import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from lhcml_dist.campaign.definition import Campaign
from lhcml_dist.campaign.history import (
    FROZEN,
    LEDGERS,
    NOTIFIED,
    RESULTS,
    History,
    StageEntry,
    get_ledger_path,
    get_result_path,
    get_version_path,
)
from lhcml_dist.campaign.lease import lock_campaign
from lhcml_dist.campaign.results import get_segment_names, read_result_json
from lhcml_dist.store.object_store import ObjectStore


def compare_versions(history: History, first_number: int, second_number: int | None) -> dict[str, Any]:
    """Return the changed settings and inputs of each stage that differs between two versions."""
    first, second = history.read_version(first_number), history.read_version(second_number)
    stages = {}
    for name in first["stages"] | second["stages"]:
        differences = _compare_entries(history, first["stages"].get(name), second["stages"].get(name))
        if any(differences.values()):
            stages[name] = differences
    return {"versions": [first["version"], second["version"]], "stages": stages}


def prune_versions(campaign: Campaign, keep_count: int, *, dry_run: bool = False) -> dict[str, list[Any]]:
    """Delete all but the latest `keep_count` versions, with the files that only they reference.

    Versions with unsent findings are kept too. Returns the deleted version numbers and paths.
    """
    history, store = campaign.history, campaign.history.store
    if not history.check_exists():
        return {"versions": [], "files": []}
    with lock_campaign(campaign) as check_lease:
        numbers = history.list_version_numbers()
        last_notified = min((history.read_json(NOTIFIED) or {}).values(), default=0)
        keep_count = max(keep_count, sum(number > last_notified for number in numbers))
        pruned_numbers, kept_versions = numbers[:-keep_count], map(history.read_version, numbers[-keep_count:])
        referenced_paths = {path for version in kept_versions for path in _list_referenced_paths(history, version)}
        unreferenced_paths = [path for path in _list_stored_paths(store) if path not in referenced_paths]
        if not dry_run:
            for path in [*map(get_version_path, pruned_numbers), *unreferenced_paths]:
                check_lease()
                store.remove(path)
                if ".zarr/" in path:  # the hard links in the work directory would keep the space allocated
                    _, stage_name, store_name, segment = path.split("/")
                    shutil.rmtree(
                        campaign.work_directory / stage_name / "run" / store_name / segment, ignore_errors=True
                    )
    return {"versions": pruned_numbers, "files": unreferenced_paths}


def _compare_entries(history: History, old_entry: StageEntry | None, new_entry: StageEntry | None) -> dict[str, Any]:
    old_rows, new_rows = (
        {path: row for path, row in history.read_ledger(entry).items() if row.state == "done"}
        for entry in (old_entry, new_entry)
    )
    old_settings, new_settings = (
        {**entry["basis"]["settings"], "fit": entry["basis"]["fit"]} if entry else {}
        for entry in (old_entry, new_entry)
    )
    setting_pairs = {key: [old_settings.get(key), new_settings.get(key)] for key in old_settings | new_settings}
    row_pairs = [(old_rows[path], row) for path, row in new_rows.items() if path in old_rows]
    return {
        "settings": {key: [old, new] for key, (old, new) in setting_pairs.items() if old != new},
        "added": [row.name for path, row in new_rows.items() if path not in old_rows],
        "dropped": [row.name for path, row in old_rows.items() if path not in new_rows],
        "redone": [new.name for old, new in row_pairs if old.result != new.result],
        "values": {new.name: [old.value, new.value] for old, new in row_pairs if old.value != new.value},
        "findings_gained": [new.name for old, new in row_pairs if new.finding and not old.finding],
        "findings_lost": [new.name for old, new in row_pairs if old.finding and not new.finding],
    }


def _list_stored_paths(store: ObjectStore) -> Iterator[str]:
    """Yield every ledger, result, segment and frozen directory."""
    yield from (f"{LEDGERS}/{name}" for name in store.list_names(LEDGERS))
    for directory in (f"{root}/{stage_name}" for root in (RESULTS, FROZEN) for stage_name in store.list_names(root)):
        for path in (f"{directory}/{name}" for name in store.list_names(directory)):
            if path.endswith(".zarr"):
                yield from (f"{path}/{segment}" for segment in store.list_names(path))
            else:
                yield path


def _list_referenced_paths(history: History, version: Mapping[str, Any]) -> Iterator[str]:
    for stage_name, entry in version["stages"].items():
        yield get_ledger_path(entry["ledger"])
        for result_id in {row.result for row in history.read_ledger(entry).values() if row.result}:
            yield get_result_path(stage_name, result_id)
            if stem := entry["store"]:
                segments = get_segment_names(read_result_json(history, stage_name, result_id, f"{stem}.json"))
                yield from (get_result_path(stage_name, f"{stem}.zarr/{segment}") for segment in segments)
        if entry["frozen"]:
            yield from (path.rpartition("/")[0] for files in entry["frozen"]["files"].values() for path, _ in files)
