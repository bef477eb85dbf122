"""Published results: immutable run directories, of which each version selects rows by input."""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from lhcml_dist.campaign.history import History, LedgerRow, StageEntry, get_result_path
from lhcml_dist.errors import InputError, RunError, suggest_choice
from lhcml_dist.store.files import list_files
from lhcml_dist.store.run_directory import MANIFEST, REPORT, SUMMARY, RunDirectory
from lhcml_dist.studies.nightly import Nightly

if TYPE_CHECKING:
    import pandas as pd


def publish_result(history: History, stage_name: str, run: RunDirectory, nightly: Nightly | None) -> str:
    """Copy a finished run into the store, and return its new result ID. No version refers to it yet."""
    result_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    if nightly and nightly.store:
        for segment in get_segment_names(json.loads((run.path / f"{nightly.store}.json").read_bytes())):
            files = list_files(run.path / f"{nightly.store}.zarr" / segment)
            for file in sorted(files, key=lambda file: -len(file.parts)):  # the completion marker is written last
                history.store.put(get_result_path(stage_name, str(file.relative_to(run.path))), file, shared=True)
    editable, incidental = (nightly.editable, nightly.incidental) if nightly else ((), ())
    for name in (MANIFEST, REPORT, *run.read_manifest()["outputs"], *editable, SUMMARY):
        if name not in incidental:
            for file in list_files(run.path / name):
                history.store.put(f"{get_result_path(stage_name, result_id)}/{file.relative_to(run.path)}", file)
    return result_id


def get_segment_names(store_manifest: Mapping[str, Any]) -> set[str]:
    return {segment for _, segment, _ in store_manifest["index"]}


def group_by_result(rows: Iterable[LedgerRow]) -> dict[str, list[LedgerRow]]:
    """Group the done rows by result ID."""
    groups: dict[str, list[LedgerRow]] = {}
    for row in rows:
        if row.state == "done" and row.result:
            groups.setdefault(row.result, []).append(row)
    return groups


def read_result_json(history: History, stage_name: str, result_id: str, file_name: str) -> dict[str, Any]:
    path = f"{get_result_path(stage_name, result_id)}/{file_name}"
    content = history.read_json(path)
    if content is None:
        raise RunError(f"{path} is missing. Run the stage again with --force.")
    return content


def read_stage_table(
    history: History, stage_name: str, entry: StageEntry, rows: Sequence[LedgerRow], table_name: str
) -> pd.DataFrame:
    """Concatenate a table over the inputs in `rows`, in their order. The column `result` names each row's run."""
    import pandas as pd

    name_column = entry["rows"].get(table_name)
    positions = {row.path: index for index, row in enumerate(rows)}
    tables, available_names = [], list[str]()
    for result_id, result_rows in group_by_result(rows).items():
        table_names = read_result_json(history, stage_name, result_id, SUMMARY)["tables"]
        available_names += table_names
        if table_name not in table_names:
            continue
        path = history.store.get_local_path(f"{get_result_path(stage_name, result_id)}/{table_name}.parquet")
        table = pd.read_parquet(path).drop(columns=entry["incidental"], errors="ignore")
        if name_column:
            table = table[table[name_column].isin([row.name for row in result_rows])]
            table["partition"] = table[name_column].map({row.name: row.partition for row in result_rows})
            table.index = pd.Index(table[name_column].map({row.name: positions[row.path] for row in result_rows}), int)
        else:
            table.index = pd.Index([positions[result_rows[0].path]] * len(table), int)
            if not entry["rows"] and "partition" not in table:
                table = table.assign(partition=result_rows[0].partition)
        tables.append(table.assign(result=result_id))
    if not tables:
        suggestion = suggest_choice(table_name, available_names) if available_names else "It has no results."
        raise InputError(f"Stage {stage_name} has no table '{table_name}'. {suggestion}")
    nonempty_tables = [table for table in tables if len(table)]
    return pd.concat(nonempty_tables or tables[:1]).sort_index(kind="stable").reset_index(drop=True)
