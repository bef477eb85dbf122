"""One run of a campaign: plan and execute each stage, then publish a version if anything changed."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from lhcml_dist.campaign.definition import Campaign
from lhcml_dist.campaign.executor import StageError, StageExecutor
from lhcml_dist.campaign.findings import StageResults, select_findings
from lhcml_dist.campaign.history import LAST_RUN, StageEntry, summarize_by_reason
from lhcml_dist.campaign.lease import CheckLease, lock_campaign
from lhcml_dist.campaign.notifications import send_notifications
from lhcml_dist.campaign.page import write_page
from lhcml_dist.campaign.planner import StagePlan
from lhcml_dist.campaign.request import Request
from lhcml_dist.campaign.run_state import RunState
from lhcml_dist.campaign.status import format_count
from lhcml_dist.errors import format_list

_UNIT_STATES = ("computed", "reused", "failed")


def preview_run(campaign: Campaign, request: Request) -> dict[str, Any]:
    """Return what `execute_run` would do, as `lhcml campaign run --dry-run --json` prints it. Writes nothing."""
    state = RunState(campaign, request)
    for name, stage in campaign.stages.items():
        plan = state.plan_stage(stage)
        if plan is None:
            continue
        due_paths = {row.path for row in plan.due}
        other_rows = [row for row in plan.rows.values() if row.path not in due_paths]
        skipped_rows = [row for row in other_rows if row.state != "done"]
        # Downstream stages are planned as if the due inputs had new results.
        plan.rows |= {row.path: row._replace(state="done", result="pending") for row in plan.due}
        state.finish_stage(plan)
        state.reports[name] |= {
            "due": summarize_by_reason((reason, row) for row, reason in plan.due.items()),
            "left": summarize_by_reason((row.reason, row) for row in skipped_rows),
            "dropped": summarize_by_reason(("the file is missing", row) for row in plan.removed_rows),
            "current": len(other_rows) - len(skipped_rows),
            "outdated": state.summarize_outdated(name, other_rows),
        }
    return {"version": state.last_version["version"], "units": dict.fromkeys(_UNIT_STATES, 0), "stages": state.reports}


def execute_run(campaign: Campaign, request: Request, log: Callable[[str], None] = lambda _: None) -> dict[str, Any]:
    """Process what is due, publish it, send notifications and write the page.

    Parameters
    ----------
    campaign : Campaign
    request : Request
    log : callable
        Receives one line for each stage that has work.

    Returns
    -------
    dict
        What `lhcml campaign run --json` prints. A stage that fails raises nothing; see `status` and `stages`.

    Raises
    ------
    InputError
        If `request` names an unknown stage, or another run holds the lock.
    RunError
        If the store cannot be written, or the lock was lost.
    """
    start_time, history = time.monotonic(), campaign.history
    with lock_campaign(campaign) as check_lease:
        state, results = RunState(campaign, request), dict[str, StageResults]()
        for name, stage in campaign.stages.items():
            plan = state.plan_stage(stage)
            if plan and plan.due:
                partition_count = len({row.partition for row in plan.due})
                log(f"{name}: {format_count(len(plan.due), 'input')} in {format_count(partition_count, 'partition')}")
                results[name] = _execute_stage(state, plan, _count_tests(state, plan, results), check_lease)
            elif plan:
                state.finish_stage(plan)
        number = state.last_version["version"] + 1
        findings = select_findings(results, campaign.settings.alpha, number)
        entries = _write_ledgers(state)
        outcome = _summarize_cost(state, results, time.monotonic() - start_time)
        version = state.last_version
        is_changed = _omit_incidental(entries) != _omit_incidental(version["stages"])
        if is_changed:
            check_lease()
            version = history.publish_version({"version": number, **outcome, "stages": entries, "findings": findings})
        for name, report in state.reports.items():
            report["outdated"] = state.summarize_outdated(name, list(state.rows[name].values()))
        state.save_caches()
        # An earlier run may have been killed after publishing its findings, but before reporting them.
        findings = history.list_findings_after((history.read_json(LAST_RUN) or {"version": 0})["version"])
        outcome |= {"version": version["version"], "published": is_changed, "findings": findings}
        outcome |= {"stages": state.reports, "notify_error": send_notifications(campaign, version["version"])}
        outcome["status"] = _get_exit_status(outcome)
        history.write_json(LAST_RUN, outcome)
        return outcome | {"page": write_page(campaign, version, outcome)}


def _execute_stage(state: RunState, plan: StagePlan, test_count: int, check_lease: CheckLease) -> StageResults:
    name, nightly = plan.stage.name, plan.stage.nightly
    report, entry = state.reports[name], state.entries[name]
    level = state.campaign.settings.alpha / test_count
    executor = StageExecutor(plan, state.history, state.entries, state.upstream, check_lease, level)
    try:
        executor.run()
    except StageError as error:
        report |= {"error": str(error), "status": error.exit_status}
        for row in plan.due:
            if row.path in plan.optional_paths and not executor.processed_paths:
                plan.rows[row.path] = plan.previous_rows[row.path]
            elif plan.rows[row.path].state != "done":
                plan.rows[row.path] = plan.make_unfinished_row(row, "failed", str(error))
    report |= {"units": dict(executor.unit_counts), "core_seconds": executor.core_seconds}
    if executor.processed_paths:
        provenance, used_keys = entry.get("provenance", {}), {row.provenance for row in plan.rows.values()}
        entry["provenance"] = {
            key: value for key, value in (provenance | executor.provenance).items() if key in used_keys
        }
        entry |= {"frozen": executor.fit and executor.fit.record, "basis": plan.dependencies.record}
        entry["notes"] = [
            f"{format_list(partitions, 3)}: {note}" if partitions else note
            for note, partitions in executor.notes.items()
        ]
    state.finish_stage(plan)
    is_test = bool(nightly and nightly.is_test)
    return StageResults(
        state.rows[name], plan.previous_rows, executor.processed_paths, executor.upper_bound_paths, is_test
    )


def _count_tests(state: RunState, plan: StagePlan, results: Mapping[str, StageResults]) -> int:
    """Return the number of tests in this run over all stages: finished, due in `plan`, and expected in later stages."""
    names = [name for name, stage in state.campaign.stages.items() if stage.nightly and stage.nightly.is_test]
    if plan.stage.name not in names:
        return 1
    test_count = len(plan.due) + sum(len(result.processed_paths) for result in results.values() if result.is_test)
    if later_names := names[names.index(plan.stage.name) + 1 :]:
        reports = preview_run(state.campaign, state.request)["stages"]
        test_count += sum(group["inputs"] for name in later_names for group in reports[name].get("due", ()))
    return test_count


def _write_ledgers(state: RunState) -> dict[str, dict[str, Any]]:
    """Store each ledger that changed, and return the entries of the stages that have rows."""
    for name, entry in state.entries.items():
        rows = list(state.rows[name].values())
        if rows != list(state.history.read_ledger(entry).values()):
            entry["ledger"] = state.history.write_ledger(rows)
    return {name: entry for name, entry in state.entries.items() if entry["ledger"]}


def _summarize_cost(state: RunState, results: Mapping[str, StageResults], seconds: float) -> dict[str, Any]:
    unit_counts = Counter[str]()
    for name, report in state.reports.items():
        state_counts = Counter(row.state for row in state.rows[name].values())
        processed_count = len(results[name].processed_paths) if name in results else 0
        unit_counts.update(failed=state_counts["failed"], reused=state_counts["done"] - processed_count)
        unit_counts.update(report.get("units", {}))
    return {
        "units": {key: unit_counts[key] for key in _UNIT_STATES},
        "seconds": round(seconds, 3),
        "core_seconds": round(sum(report.get("core_seconds", 0) for report in state.reports.values()), 3),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _get_exit_status(outcome: Mapping[str, Any]) -> int:
    if stage_statuses := [report["status"] for report in outcome["stages"].values() if report["status"]]:
        return min(stage_statuses)
    if outcome["notify_error"]:
        return 1
    return 3 if outcome["units"]["failed"] else 0


def _omit_incidental(entries: Mapping[str, StageEntry]) -> dict[str, dict[str, Any]]:
    """`incidental` names a study's output files, so it can differ between releases when no result does."""
    return {name: {**entry, "incidental": None} for name, entry in entries.items()}
