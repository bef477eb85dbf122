"""The state of one campaign run, or dry run, while it plans its stages in order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from lhcml_dist.campaign.compatibility import align_code, align_record
from lhcml_dist.campaign.definition import Campaign, Stage
from lhcml_dist.campaign.dependencies import (
    Dependencies,
    find_dependencies,
    ignore_deleted_inputs,
    request_fit,
    reuse_fit,
)
from lhcml_dist.campaign.executor import describe_failure
from lhcml_dist.campaign.history import (
    CODE_BASELINES,
    WAITING,
    WHOLE,
    Ledger,
    LedgerRow,
    StageEntry,
    summarize_by_reason,
)
from lhcml_dist.campaign.inputs import list_inputs
from lhcml_dist.campaign.planner import StagePlan, make_plan
from lhcml_dist.campaign.provenance import VersionChecker
from lhcml_dist.campaign.request import Request
from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.runtime.user_code import find_code


class RunState:
    """Plans each stage, and collects the entries, rows and reports of the next version. All are by stage name."""

    def __init__(self, campaign: Campaign, request: Request) -> None:
        for name in request.stages:
            if name not in campaign.stages:
                raise InputError(f"--stage: there is no stage '{name}'. {suggest_choice(name, campaign.stages)}")
        self.campaign, self.request, self.history = campaign, request, campaign.history
        self.history.check_exists()
        self.last_version = self.history.read_version()
        self.version_checker = VersionChecker(campaign.work_directory / ".task_versions.json")
        self.entries: dict[str, dict[str, Any]] = {}
        self.previous_rows: dict[str, Ledger] = {}
        self.rows: dict[str, Ledger] = {}
        """The rows to store, which exclude waiting ones."""
        self.upstream: dict[str, list[LedgerRow]] = {}
        self.reports: dict[str, dict[str, Any]] = {}
        """Becomes `stages` in the JSON output."""
        self._code_baselines: dict[str, dict[str, str]] = {}

    def plan_stage(self, stage: Stage) -> StagePlan | None:
        """Return the plan, or None if there is none, as when a disk is not mounted. The results are then kept."""
        entry = next(self._iterate_entries(stage.name), None)
        previous_rows = self.previous_rows[stage.name] = self.history.read_ledger(entry)
        report = self.reports[stage.name] = {"error": None, "status": 0, "notes": []}
        request = self.request if self.request.includes_stage(stage.name) else Request(self.request.stages)
        try:
            plan = self._make_plan(stage, entry, request)
        except InputError as error:
            report |= {"error": describe_failure(error), "status": error.exit_status}
            self.rows[stage.name] = previous_rows
            placeholder_row = LedgerRow("", WHOLE, WHOLE, "", 0, "", "failed")  # blocks the downstream stages
            self.upstream[stage.name] = list(previous_rows.values()) or [placeholder_row]
            if entry:
                self.entries[stage.name] = dict(entry)
            return None
        report["notes"] = plan.notes
        self.entries[stage.name] = _make_entry(plan, entry or {})
        return plan

    def finish_stage(self, plan: StagePlan) -> None:
        """Record the plan's rows for the next version and for the downstream stages."""
        name, rows = plan.stage.name, list(plan.rows.values())
        self.upstream[name] = rows
        self.rows[name] = {row.path: row for row in rows if row.state != WAITING}
        self.reports[name]["waiting"] = dict(Counter(row.reason for row in rows if row.state == WAITING))
        self.reports[name]["removed"] = len(plan.removed_rows)

    def summarize_outdated(self, name: str, rows: list[LedgerRow]) -> list[dict[str, Any]]:
        """Return the outdated results among `rows` of a stage, grouped by reason."""
        if name not in self.entries:
            return []
        study = self.campaign.stages[name].job.study
        return summarize_by_reason(self.version_checker.list_outdated_results(study, self.entries[name], rows))

    def save_caches(self) -> None:
        self.version_checker.save_cache()
        if baselines := {name: values for name, values in self._code_baselines.items() if values}:
            self.history.write_json(CODE_BASELINES, (self.history.read_json(CODE_BASELINES) or {}) | baselines)

    def _iterate_entries(self, name: str) -> Iterator[StageEntry]:
        """Yield a stage's entries, latest first, so that a stage or setting that is restored finds its results."""
        last_number = self.last_version["version"]
        earlier_numbers = [number for number in reversed(self.history.list_version_numbers()) if number < last_number]
        for version in chain([self.last_version], map(self.history.read_version, earlier_numbers)):
            if name in version["stages"]:
                yield version["stages"][name]

    def _make_plan(self, stage: Stage, entry: StageEntry | None, request: Request) -> StagePlan:
        previous_rows, study, notes = self.previous_rows[stage.name], stage.job.study, []
        dependencies = self._find_dependencies(stage, entry, refit=request.refit)
        outdated_reasons = {}
        if request.outdated and entry:
            outdated_reasons = self.version_checker.find_outdated_rows(study, entry, previous_rows.values())
            if self.version_checker.describe_outdated_fit(study, dependencies.frozen):
                if request.ranges:
                    notes.append("its outdated fit is kept, since a new fit would recompute inputs outside the range")
                else:
                    request = replace(request, refit=True)
                    dependencies = self._find_dependencies(stage, entry, refit=True)
        settle_seconds = self.campaign.settings.settle_seconds
        inputs = list_inputs(stage, dependencies.shared_inputs.values(), self.upstream, settle_seconds)
        if request.refit and not any(map(request.includes_input, inputs.rows)):
            request = replace(request, refit=False)
            dependencies = self._find_dependencies(stage, entry, refit=False)
            notes.append("it was not fitted again, since none of its inputs is in the range")
        if entry and stage.nightly is None and stage.keeps_removed:
            is_redone = request.force or bool(outdated_reasons)
            dependencies = ignore_deleted_inputs(dependencies, stage, self.history, entry, is_redone=is_redone)
        change_reason = dependencies.describe_changes(entry["basis"] if entry else {})
        plan = StagePlan(stage, previous_rows, dependencies, inputs, request, notes=notes)
        return make_plan(plan, change_reason, outdated_reasons, self.upstream)

    def _find_dependencies(self, stage: Stage, entry: StageEntry | None, *, refit: bool) -> Dependencies:
        settle_seconds = self.campaign.settings.settle_seconds
        dependencies = find_dependencies(stage, self._fingerprint_code(stage, entry), self.upstream, settle_seconds)
        if entry:
            dependencies = replace(dependencies, record=align_record(dependencies.record, stage, self.history, entry))
        if not stage.has_fit:
            return dependencies
        reused = None if refit else reuse_fit(dependencies, stage, self._iterate_entries(stage.name), self.upstream)
        number = self.last_version["version"] + 1
        return reused or request_fit(dependencies, stage, number, self.upstream, 0 if refit else settle_seconds)

    def _fingerprint_code(self, stage: Stage, entry: StageEntry | None) -> list[str]:
        references = stage.job.settings.get_code_references()
        # A built-in model's name has neither a dot nor a colon.
        codes = [find_code("code", reference) for reference in references if {".", ":"} & set(str(reference))]
        if not codes:
            return []
        baselines = (self.history.read_json(CODE_BASELINES) or {}).get(stage.name, {})
        self._code_baselines[stage.name] = baselines
        return align_code(codes, entry["basis"]["code"] if entry else [], baselines)


def _make_entry(plan: StagePlan, previous_entry: StageEntry) -> dict[str, Any]:
    """Return the stage's entry as it is before any job has run."""
    stage, nightly = plan.stage, plan.stage.nightly
    inherited_keys = ("ledger", "frozen", "basis", "notes", "provenance")
    return {
        "study": stage.job.name,
        "partition": stage.partition,
        "ledger": "",
        "frozen": None,
        "basis": plan.dependencies.record,
        **{key: previous_entry[key] for key in inherited_keys if key in previous_entry},
        "rows": dict(nightly.rows) if nightly else {},
        "incidental": list(nightly.incidental) if nightly else [],
        "store": nightly and nightly.store,
        "measure": nightly.measure if nightly else "",
        "is_test": bool(nightly and nightly.is_test),
    }
