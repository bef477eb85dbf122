"""Reduces the table `bpms` to the table `monitors`, the verdict, and the lists that omc3 reads."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lhcml_dist.errors import format_list
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tfs import write_tfs
from lhcml_dist.store.files import write_text


def aggregate_by_monitor(bpms: pd.DataFrame, min_fault_fraction: float) -> pd.DataFrame:
    """Return the table `monitors`, with the highest fraction of faulty kicks first."""
    keys = ["plane", "name"]
    monitors = bpms.groupby(keys, sort=False).agg(s=("s", "first"), kicks=("faulty", "size"), faults=("faulty", "sum"))
    top_reasons = bpms[bpms["faulty"]].value_counts([*keys, "reason"]).reset_index().drop_duplicates(keys)
    min_fault_count = min(2, monitors["kicks"].max())
    monitors["share"] = monitors["faults"] / monitors["kicks"]
    monitors["persistent"] = (monitors["share"] >= min_fault_fraction) & (monitors["faults"] >= min_fault_count)
    monitors["reason"] = top_reasons.set_index(keys)["reason"].reindex(monitors.index, fill_value="")
    return monitors.reset_index().sort_values(["share", *keys], ascending=[False, True, True], ignore_index=True)


def format_verdict(summary: Mapping[str, Any], has_several_kicks: bool) -> str:
    verdict = f"{summary['faulty']:,} of {summary['verdicts']:,} readings, by monitor, plane and file, are faulty."
    names = summary["persistent"]
    if names and has_several_kicks:
        verdict += f" {len(names)} of {summary['monitors']} monitors fail persistently: {format_list(names, 4)}."
    return verdict


def get_output_name(source: Source) -> str:
    """Return a relative file name. A dictionary key is sanitised, since it could contain a path."""
    return source.name if source.path else re.sub(r"\W", "_", source.name)


def write_fault_lists(output_directory: Path, bpms: pd.DataFrame, sources: Sequence[Source]) -> None:
    """Write omc3's NAME.bad_bpms_x and NAME.bad_bpms_y for each source."""
    lines_by_file: dict[str, list[str]] = {}
    for (source_index, plane), rows in bpms.groupby(["input", "plane"]):
        stem = re.sub(r"(?i)[._]lin[xy](\.\w+)?$", "", get_output_name(sources[source_index]))
        faulty_rows = rows[rows["faulty"]]
        lines = faulty_rows["name"] + " " + faulty_rows["reason"] + "\n"
        lines_by_file.setdefault(f"{stem}.bad_bpms_{plane}", []).extend(lines)
    for file_name, lines in lines_by_file.items():
        write_text(output_directory / file_name, "".join(dict.fromkeys(lines)))


def write_forest_tables(output_directory: Path, bpms: pd.DataFrame) -> None:
    """Write the Isolation Forest's outliers in omc3's format."""
    for plane, rows in bpms[bpms["feature"] != ""].groupby("plane"):
        table = rows.drop_duplicates("name")[["name", "feature", "score"]]
        write_tfs(output_directory / f"bad_bpms_iforest_{plane}.tfs", table, {})
