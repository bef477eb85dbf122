"""A campaign's status as plain data, for the `status` command and the page."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lhcml_dist.campaign.history import LAST_RUN, PAGE, History, get_partition_states, summarize_by_reason
from lhcml_dist.campaign.lease import get_lease_holder
from lhcml_dist.campaign.provenance import VersionChecker
from lhcml_dist.errors import InputError
from lhcml_dist.studies.base import find_study

STATES = ("done", "failed", "blocked", "outdated")
_RECENT_VERSION_COUNT = 7


def read_status(history: History, *, check_versions: bool) -> dict[str, Any]:
    """Return what `lhcml campaign status --json` prints.

    With `check_versions`, outdated results are found by the versions installed here, not taken from the last run.
    """
    version, last_run = history.read_version(), history.read_json(LAST_RUN)
    matching_run = last_run if last_run and last_run["version"] == version["version"] else None
    outdated_groups = _find_outdated_groups(history, version) if check_versions else {}
    holder = get_lease_holder(history.store)
    status = summarize_version(history, version, matching_run, outdated_groups)
    return status | {"running": holder and holder["host"], "page": last_run and f"{history.store.location}/{PAGE}"}


def summarize_version(
    history: History,
    version: Mapping[str, Any],
    last_run: Mapping[str, Any] | None,
    outdated_groups: Mapping[str, list[dict[str, Any]]],
) -> dict[str, Any]:
    """Combine a version with the outcome of the last run. `outdated_groups` overrides that run's, by stage."""
    reports = last_run["stages"] if last_run else {}
    stages, failed_names = {}, dict[tuple[str, str, str], list[str]]()
    for name in reports | version["stages"]:
        entry, report = version["stages"].get(name), reports.get(name, {})
        rows = history.read_ledger(entry).values()
        state_counts = Counter(get_partition_states(rows).values())
        stages[name] = {
            "study": entry and entry["study"],
            "inputs": len(rows),
            "partitions": {state: state_counts[state] for state in STATES},
            "waiting": sum(report.get("waiting", {}).values()),
            "removed": report.get("removed", 0),
            "findings": sum(bool(row.finding) and row.state == "done" for row in rows),
            "error": report.get("error"),
            "notes": report.get("notes", []),
            "study_notes": (entry or {}).get("notes", []),
            "outdated": outdated_groups.get(name, report.get("outdated", [])),
        }
        for row in rows:
            if row.state in ("failed", "blocked") and row.reason != report.get("error"):
                failed_names.setdefault((name, row.state, row.reason), []).append(row.name)
    findings = (last_run or version)["findings"]
    status = {
        "version": version["version"],
        "published": version.get("time"),
        "checked": last_run and last_run["time"],
        "findings": findings,
        "stages": stages,
        "failures": [
            {"stage": name, "state": state, "reason": reason, "inputs": input_names}
            for (name, state, reason), input_names in failed_names.items()
        ],
        "notify_error": last_run and last_run["notify_error"],
        "earlier": None if findings else _find_recent_findings(history),
    }
    return status | {"verdict": _format_verdict(status)}


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_time(iso_time: str) -> str:
    return f"{iso_time[:10]} {iso_time[11:16]} UTC"


def _find_outdated_groups(history: History, version: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    checker, groups = VersionChecker(), {}
    for name, entry in version["stages"].items():
        rows = list(history.read_ledger(entry).values())
        with suppress(InputError):  # the study's plug-in may not be installed here
            groups[name] = summarize_by_reason(checker.list_outdated_results(find_study(entry["study"]), entry, rows))
    return groups


def _find_recent_findings(history: History) -> dict[str, Any] | None:
    """Return the number, time and findings of the latest recent version that had any."""
    for number in reversed(history.list_version_numbers()[-_RECENT_VERSION_COUNT:]):
        version = history.read_version(number)
        if version["findings"]:
            return {key: version[key] for key in ("version", "time", "findings")}
    return None


def _format_verdict(status: Mapping[str, Any]) -> str:
    finding_counts = Counter(finding["stage"] for finding in status["findings"])
    by_stage = ", ".join(f"{count:,} in {name}" for name, count in finding_counts.items())
    sentences = [
        f"{format_count(finding_counts.total(), 'new finding')}: {by_stage}." if by_stage else "No new findings."
    ]
    if earlier := status["earlier"]:
        finding_count = len(earlier["findings"])
        sentences.append(f"Version {earlier['version']} had {finding_count:,}, on {format_time(earlier['time'])}.")
    if failed_stages := [name for name, stage in status["stages"].items() if stage["error"]]:
        sentences.append(f"{', '.join(failed_stages)} could not run.")
    for state in ("failed", "blocked"):
        if count := sum(len(failure["inputs"]) for failure in status["failures"] if failure["state"] == state):
            sentences.append(f"{format_count(count, 'input')} {state}.")
    if count := sum(group["inputs"] for stage in status["stages"].values() for group in stage["outdated"]):
        sentences.append(f"{format_count(count, 'outdated result')}.")
    if not status["version"]:
        sentences.append("Nothing is published yet.")
    return " ".join(sentences)
