"""The campaign's HTML report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lhcml_dist.campaign.definition import Campaign
from lhcml_dist.campaign.history import (
    PAGE,
    History,
    LedgerRow,
    StageEntry,
    get_partition_states,
    get_result_path,
    group_by_partition,
)
from lhcml_dist.campaign.status import STATES, format_count, format_time, summarize_version
from lhcml_dist.errors import format_list
from lhcml_dist.report.page import Grid, Page, Picture, Section, format_cell, render_page
from lhcml_dist.store.files import read_json, write_json
from lhcml_dist.store.run_directory import REPORT
from lhcml_dist.version import __version__

_MAX_TABLE_ROWS = 200
_RECENT_ROW_COUNT = 12


def write_page(campaign: Campaign, version: Mapping[str, Any], last_run: Mapping[str, Any]) -> str:
    """Write report.html to the campaign's store, and return its location."""
    history = campaign.history
    status = summarize_version(history, version, last_run, {})
    sections = [Section("New findings", [_tabulate_findings(status["findings"])])] if status["findings"] else []
    if problems := _list_problems(status):
        caption = "Every run retries failed and blocked inputs."
        sections.append(
            Section("Needs attention", [_make_grid(["Stage", "Inputs", "State", "Cause"], problems, caption)])
        )
    if any(stage["outdated"] for stage in status["stages"].values()):
        sections.append(Section("Outdated results", [_tabulate_outdated(status["stages"])]))
    if earlier := status["earlier"]:
        sections.append(Section(f"Findings of version {earlier['version']}", [_tabulate_findings(earlier["findings"])]))
    sections.append(Section("Partitions by stage", [_tabulate_stages(status["stages"])]))
    for name, entry in version["stages"].items():
        rows = list(history.read_ledger(entry).values())
        blocks: list[Picture | Grid] = []
        if any(row.value is not None for row in rows):
            blocks.append(_get_trend_picture(campaign.work_directory / name / "trend.json", entry, rows))
        blocks.append(_tabulate_recent_partitions(name, entry, rows))
        if notes := status["stages"][name]["study_notes"]:
            blocks.append(
                _make_grid(["Notes on the input"], [[note] for note in notes], "From the stage's latest work.")
            )
        sections.append(Section(name, blocks))
    sections.append(Section("Cost", [_tabulate_cost(history)]))
    page = Page(f"{campaign.file.stem}: version {version['version']}", bool(status["findings"] or problems), sections)
    footer = f"lhcml_dist {__version__}. Each link opens the report of the run that produced the row."
    html = render_page(page, f"{status['verdict']} Checked {format_time(last_run['time'])}.", {}, {}, footer)
    history.store.write(PAGE, html.encode(errors="replace"))
    return f"{history.store.location}/{PAGE}"


def _get_report_link(stage_name: str, result_id: str) -> str:
    return quote(f"{get_result_path(stage_name, result_id)}/{REPORT}") if result_id else ""


def _make_grid(header: list[str], rows: Sequence[Sequence[Any]], caption: str = "", links: Sequence[str] = ()) -> Grid:
    if len(rows) > _MAX_TABLE_ROWS:
        caption = f"{caption} The first {_MAX_TABLE_ROWS} of {len(rows):,}; lhcml campaign status --json has all."
    is_numeric = [any(isinstance(row[index], int | float) for row in rows) for index in range(len(header))]
    cells = [[format_cell(value, 3) for value in row] for row in rows[:_MAX_TABLE_ROWS]]
    return Grid(header, cells, is_numeric, caption.strip(), links)


def _tabulate_findings(findings: Sequence[Mapping[str, Any]]) -> Grid:
    """Visible rows are allocated round-robin, so that a stage with many findings cannot displace another's."""
    stage_counts, ranks = Counter[str](), []
    for finding in findings:
        ranks.append(stage_counts[finding["stage"]])
        stage_counts[finding["stage"]] += 1
    indices = sorted(range(len(findings)), key=ranks.__getitem__)
    ordered = [findings[index] for index in (*sorted(indices[:_MAX_TABLE_ROWS]), *indices[_MAX_TABLE_ROWS:])]
    rows = [
        [finding["partition"], finding["stage"], finding["input"].rpartition("/")[2], finding["text"]]
        for finding in ordered
    ]
    links = [_get_report_link(finding["stage"], finding["result"]) for finding in ordered]
    return _make_grid(["Partition", "Stage", "Input", "Finding"], rows, links=links)


def _list_problems(status: Mapping[str, Any]) -> list[list[str]]:
    stages = status["stages"].items()
    rows = [[name, "all that were due", "failed", stage["error"]] for name, stage in stages if stage["error"]]
    rows += [[name, "", "note", note] for name, stage in stages for note in stage["notes"]]
    if status["notify_error"]:
        rows.append(["", "", "not notified", status["notify_error"]])
    for failure in status["failures"]:
        rows.append([failure["stage"], format_list(failure["inputs"], 3), failure["state"], failure["reason"]])
    return rows


def _tabulate_outdated(stages: Mapping[str, Any]) -> Grid:
    rows = [
        [name, group["inputs"], format_list(group["partitions"], 3), group["reason"]]
        for name, stage in stages.items()
        for group in stage["outdated"]
    ]
    caption = "These results remain in use. lhcml campaign run --outdated recomputes them."
    return _make_grid(["Stage", "Inputs", "Partitions", "Cause"], rows, caption)


def _tabulate_stages(stages: Mapping[str, Any]) -> Grid:
    input_columns = {"inputs": "Inputs", "waiting": "Waiting", "removed": "Just removed", "findings": "Findings in all"}
    rows = [
        [name, stage["study"], *stage["partitions"].values(), *(stage[key] for key in input_columns)]
        for name, stage in stages.items()
    ]
    header = ["Stage", "Study", *map(str.title, STATES), *input_columns.values()]
    return _make_grid(header, rows, "The first four numbers count partitions, and the others inputs.")


def _tabulate_recent_partitions(stage_name: str, entry: StageEntry, rows: Sequence[LedgerRow]) -> Grid:
    partitions = list(group_by_partition(rows).items())
    aggregate = min if entry["is_test"] else sum
    table, links = [], []
    for partition, group in reversed(partitions[-_RECENT_ROW_COUNT:]):
        done_rows = [row for row in group if row.state == "done"]
        values = [row.value for row in done_rows if row.value is not None]
        state, finding_count = get_partition_states(group)[partition], sum(bool(row.finding) for row in done_rows)
        table.append(
            [partition, group[-1].day, state, len(group), aggregate(values) if values else None, finding_count]
        )
        links.append(_get_report_link(stage_name, done_rows[-1].result) if done_rows else "")
    header = ["Partition", "Day", "State", "Inputs", entry["measure"].capitalize(), "Findings"]
    is_truncated = len(table) < len(partitions)
    caption = f"The last {len(table)} of {format_count(len(partitions), 'partition')}." if is_truncated else ""
    return _make_grid(header, table, caption, links)


def _get_trend_picture(cache_file: Path, entry: StageEntry, rows: Sequence[LedgerRow]) -> Picture:
    """The picture is cached until the ledger changes, since plotting takes longer than a run with no work."""
    key, cached = [entry["ledger"], __version__], read_json(cache_file)
    if cached and cached["key"] == key:
        return Picture(**cached["picture"])
    from lhcml_dist.campaign.figures import plot_trend

    picture = plot_trend(rows, entry["measure"], entry["is_test"])
    write_json(cache_file, {"key": key, "picture": asdict(picture)})
    return picture


def _tabulate_cost(history: History) -> Grid:
    rows = [
        [
            version["version"],
            format_time(version["time"]),
            *version["units"].values(),
            len(version["findings"]),
            str(timedelta(seconds=round(version["seconds"]))),
            version["core_seconds"] / 3600,
        ]
        for version in map(history.read_version, reversed(history.list_version_numbers()[-_RECENT_ROW_COUNT:]))
    ]
    header = ["Version", "Published", "Units computed", "Reused", "Failed", "New findings", "Time", "Worker hours"]
    return _make_grid(header, rows, "A run that changes nothing publishes no version.")
