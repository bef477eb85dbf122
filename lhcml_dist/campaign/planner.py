"""Decide which inputs of a stage to process, and why. This module writes nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lhcml_dist.campaign.definition import Stage
from lhcml_dist.campaign.dependencies import REFITTED, Dependencies
from lhcml_dist.campaign.history import WAITING, WHOLE, Ledger, LedgerRow, group_by_partition
from lhcml_dist.campaign.inputs import InputListing, UpstreamRows
from lhcml_dist.campaign.request import Request
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.store.digests import compute_digest

_FORCED = "forced"


class _Blocker(NamedTuple):
    state: str
    reason: str


_RECENT_FILE = _Blocker(WAITING, "it may still be being written")


@dataclass
class StagePlan:
    """The work of one stage in one run. `make_plan` fills in the fields after `request`."""

    stage: Stage
    previous_rows: Ledger
    dependencies: Dependencies
    inputs: InputListing
    request: Request
    rows: Ledger = field(default_factory=dict)
    """Every input's row if nothing is run. Execution updates them."""
    due: dict[LedgerRow, str] = field(default_factory=dict)
    """The inputs to process, each with the reason."""
    optional_paths: set[str] = field(default_factory=set)
    """Those of them that have a valid result, and are recomputed only on request."""
    removed_rows: list[LedgerRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    member_digests: dict[str, str] = field(default_factory=dict)
    """For each partition whose files are processed jointly, a digest of their paths."""

    def get_recipe(self, row: LedgerRow) -> str:
        return self.dependencies.recipe + self.member_digests.get(row.partition, "")

    def make_unfinished_row(self, row: LedgerRow, state: str, reason: str) -> LedgerRow:
        """Return the row of an input without a valid result. It keeps an earlier result, in case a change is undone."""
        previous = self.previous_rows.get(row.path)
        if previous and previous.result:
            state = "outdated" if state == WAITING else state
            return previous._replace(partition=row.partition, state=state, reason=reason)
        return row._replace(state=state, reason=reason)


def make_plan(
    plan: StagePlan, change_reason: str, outdated_reasons: Mapping[str, str], upstream: UpstreamRows
) -> StagePlan:
    """Classify each input of an empty `plan` as up to date, due, blocked or waiting, and return the plan.

    Parameters
    ----------
    plan : StagePlan
        The stage with its previous ledger, dependencies, inputs and request.
    change_reason : str
        Why a result with another recipe is stale.
    outdated_reasons : mapping
        The outdated results to recompute if they are selected, by path.
    upstream : mapping
        The rows of earlier stages.

    Raises
    ------
    InputError
        If a requested refit is blocked, or if all results would be dropped.
    """
    stage, request, rows = plan.stage, plan.request, plan.inputs.rows
    plan.notes += plan.dependencies.notes
    blockers = _find_blockers(plan, upstream)
    if request.refit and plan.dependencies.frozen and WHOLE in blockers:
        raise InputError(f"It cannot be fitted again now: {blockers[WHOLE].reason}.")
    selected_paths = _select_paths(plan)
    redo_reasons = {path: reason for path, reason in outdated_reasons.items() if path in selected_paths}
    if request.force:
        redo_reasons = dict.fromkeys(selected_paths, _FORCED)
    if stage.runs_per_partition:
        for partition, group in group_by_partition(rows).items():
            plan.member_digests[partition] = compute_digest([row.path for row in group])[:8]
    _handle_removed_inputs(plan, redo_reasons, outdated_reasons)
    stale_reasons = {row.path: _get_stale_reason(plan, row, change_reason) for row in rows}
    if stage.runs_per_partition:
        stale_reasons, redo_reasons = (
            _extend_to_partitions(rows, reasons) for reasons in (stale_reasons, redo_reasons)
        )
    for row in rows:
        blocker = blockers.get(WHOLE) or blockers.get(row.partition)
        if not blocker and row.path in plan.inputs.recent_paths:
            blocker = _RECENT_FILE
        stale_reason, previous = stale_reasons.get(row.path), plan.previous_rows.get(row.path)
        reason = stale_reason or (None if blocker else redo_reasons.get(row.path))
        if not reason:
            assert previous
            if (previous.state, previous.partition) != ("done", row.partition):
                previous = previous._replace(state="done", reason="", partition=row.partition)
            plan.rows[row.path] = previous
        elif blocker:
            plan.rows[row.path] = plan.make_unfinished_row(row, *blocker)
        elif row.path in selected_paths:
            plan.due[row], plan.rows[row.path] = reason, plan.make_unfinished_row(row, WAITING, reason)
            if previous and previous.state == "done" and (not stale_reason or stale_reason == REFITTED):
                plan.optional_paths.add(row.path)
        elif previous and previous.state == "failed":
            plan.rows[row.path] = previous
        else:
            plan.rows[row.path] = plan.make_unfinished_row(row, WAITING, "it was not selected")
    _restore_order(plan)
    return plan


def _select_paths(plan: StagePlan) -> set[str]:
    """Return the inputs that the request selects, with the rest of a partition that is processed jointly."""
    request, rows = plan.request, plan.inputs.rows
    if not request.includes_stage(plan.stage.name):
        return set()
    selected_rows = [row for row in rows if request.refit or request.includes_input(row)]
    if plan.stage.runs_per_partition:
        partitions = {row.partition for row in selected_rows}
        selected_rows = [row for row in rows if row.partition in partitions]
    return {row.path for row in selected_rows}


def _extend_to_partitions(rows: Sequence[LedgerRow], reasons: Mapping[str, str]) -> dict[str, str]:
    by_partition = {row.partition: reasons[row.path] for row in rows if reasons.get(row.path)}
    return {row.path: by_partition[row.partition] for row in rows if row.partition in by_partition}


def _get_stale_reason(plan: StagePlan, row: LedgerRow, change_reason: str) -> str:
    """Return why the input has no valid result, or an empty string if it has one."""
    previous = plan.previous_rows.get(row.path)
    if previous is None:
        return "new"
    if previous.size != row.size or previous.stamp != row.stamp:
        return "the file changed" if row.path in plan.inputs.sources else "its upstream results changed"
    if previous.recipe == plan.get_recipe(row):
        return ""
    if previous.recipe:
        return change_reason
    return "it failed before" if previous.state == "failed" else "it was blocked"


def _find_blockers(plan: StagePlan, upstream: UpstreamRows) -> dict[str, _Blocker]:
    """Return what keeps each partition from being processed. A blocker under WHOLE applies to all."""
    stage, blockers = plan.stage, dict[str, _Blocker]()
    for key, shared in plan.dependencies.shared_inputs.items():
        if shared.blocker:
            blockers[WHOLE] = _Blocker("blocked" if key in stage.stage_inputs else WAITING, shared.blocker)
    upstream_names = list(stage.settings.after)
    if stage_input := stage.partitioned_stage_input:
        upstream_names.append(stage_input.stage)
    for name in upstream_names:
        upstream_partitions = {row.partition for row in upstream[name]}
        if stage.nightly and WHOLE not in upstream_partitions:
            for partition in {row.partition for row in plan.inputs.rows} - upstream_partitions:
                blockers[partition] = _Blocker(WAITING, f"{name} has no {partition} yet")
        for row in upstream[name]:
            if row.state != "done":
                state = "blocked" if row.state in ("failed", "blocked") else WAITING
                partition = row.partition if stage.nightly else WHOLE
                blockers[partition] = _Blocker(state, f"{name} has not done {row.partition}")
    if stage.runs_per_partition:
        blockers |= {row.partition: _RECENT_FILE for row in plan.inputs.rows if row.path in plan.inputs.recent_paths}
    return blockers


def _handle_removed_inputs(plan: StagePlan, redo_paths: Collection[str], outdated_paths: Collection[str]) -> None:
    """Keep or drop the rows of inputs that no longer exist, according to the stage's `removed` setting."""
    stage, current_rows = plan.stage, plan.inputs.rows
    current_paths = {row.path for row in current_rows}
    missing_rows = [row for row in plan.previous_rows.values() if row.path not in current_paths]
    missing_results = [row for row in missing_rows if row.state == "done" and row.path != WHOLE]
    if stage.nightly and stage.keeps_removed and missing_results:
        moved_files = {(row.name, row.fingerprint) for row in current_rows}
        kept_rows = [row for row in missing_results if (row.name, row.fingerprint) not in moved_files]
        if plan.member_digests:
            kept_rows = _keep_unchanged_partitions(plan, kept_rows, redo_paths)
        plan.rows |= {row.path: row for row in kept_rows}
        if stale_count := sum(not row.recipe.startswith(plan.dependencies.recipe) for row in kept_rows):
            plan.notes.append(f"{stale_count:,} deleted inputs keep results from other settings, or an earlier fit")
        if outdated_count := sum(row.path in outdated_paths for row in kept_rows):
            plan.notes.append(f"{outdated_count:,} deleted inputs keep their outdated results")
        if kept_rows and not current_rows:
            plan.notes.append(
                f"all its {len(kept_rows):,} inputs are missing, and keep their results; is their disk mounted?"
            )
    elif missing_results and not current_rows:
        raise InputError(
            f"All its {len(missing_rows):,} inputs are missing; is their disk mounted? Their results are kept. If "
            "files are deleted on purpose, set removed: keep."
        )
    plan.removed_rows = [row for row in missing_rows if row.path not in plan.rows]


def _keep_unchanged_partitions(
    plan: StagePlan, missing_rows: Sequence[LedgerRow], redo_paths: Collection[str]
) -> list[LedgerRow]:
    """Return the `missing_rows` to keep, in a stage whose partitions are processed jointly.

    A partition that only lost files keeps its result. One that is due for another reason is computed from the rest.
    """

    def is_unchanged(row: LedgerRow, recipe: str) -> bool:
        previous = plan.previous_rows.get(row.path)
        if previous is None or row.path in redo_paths:
            return False
        return (previous.fingerprint, previous.recipe) == (row.fingerprint, recipe)

    remaining_rows, kept_rows = group_by_partition(plan.inputs.rows), list[LedgerRow]()
    for partition, rows in group_by_partition(missing_rows).items():
        recipe, base_recipe = rows[0].recipe, plan.dependencies.recipe
        if partition not in remaining_rows:
            kept_rows += rows
        elif recipe.startswith(base_recipe) and all(is_unchanged(row, recipe) for row in remaining_rows[partition]):
            kept_rows += rows
            plan.member_digests[partition] = recipe.removeprefix(base_recipe)
        else:
            names = format_list((row.name for row in rows), 3)
            plan.notes.append(f"{partition} has to be computed again without its deleted inputs: {names}")
    return kept_rows


def _restore_order(plan: StagePlan) -> None:
    """Sort each kept row before the existing input that it preceded, so that a deletion changes no table."""
    if len(plan.rows) == len(plan.inputs.rows):
        return
    positions = {row.path: (index, 0) for index, row in enumerate(plan.inputs.rows)}
    # Kept rows that preceded no existing input follow the last one of the previous ledger.
    next_index = 1 + max((positions[path][0] for path in plan.previous_rows if path in positions), default=-1)
    for offset, path in enumerate(reversed(plan.previous_rows), 1):
        next_index = positions.setdefault(path, (next_index, -offset))[0]
    plan.rows = {path: plan.rows[path] for path in sorted(plan.rows, key=positions.__getitem__)}
