"""Run a stage on the inputs that are due, and isolate each failure to the inputs that cause it."""

import math
import shutil
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from lhcml_dist.batch.running import run_job
from lhcml_dist.batch.status import wait_for_submission
from lhcml_dist.batch.submit import find_active_submission
from lhcml_dist.campaign.frozen import FrozenFit
from lhcml_dist.campaign.history import WAITING, History, LedgerRow, StageEntry, get_result_path, group_by_partition
from lhcml_dist.campaign.inputs import UpstreamRows, find_changed_paths
from lhcml_dist.campaign.lease import CheckLease
from lhcml_dist.campaign.planner import StagePlan
from lhcml_dist.campaign.results import group_by_result, publish_result, read_stage_table
from lhcml_dist.errors import InputError, LhcmlError, RunError
from lhcml_dist.formats.sources import Source
from lhcml_dist.runtime.runner import Result
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.files import write_atomically
from lhcml_dist.store.run_directory import PREVIOUS, RunDirectory
from lhcml_dist.store.segments import SegmentStore
from lhcml_dist.studies.nightly import Reading

type InputGroup = list[LedgerRow]
"""Inputs that succeed or fail together."""

_MAX_REASON_LENGTH = 1000
_MAX_IDENTICAL_ERRORS = 2
_CHANGED_WHILE_READ = "it was modified or deleted while it was read"


class StageError(RunError):
    """A failure that affects every input of the stage."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(describe_failure(cause))
        self.exit_status = cause.exit_status if isinstance(cause, LhcmlError) else 1


def describe_failure(error: Exception) -> str:
    text = str(error) if isinstance(error, LhcmlError) else f"{type(error).__name__}: {error}"
    half_length = _MAX_REASON_LENGTH // 2
    return text if len(text) <= _MAX_REASON_LENGTH else f"{text[:half_length]} ... {text[-half_length:]}"


class StageExecutor:
    """Executes a plan. It updates `plan.rows` after each job, so a StageError loses no finished work.

    `level_per_test` is the lowest threshold that Holm's method can apply to a p-value in this run.
    """

    def __init__(
        self,
        plan: StagePlan,
        history: History,
        entries: Mapping[str, StageEntry],
        upstream: UpstreamRows,
        check_lease: CheckLease,
        level_per_test: float,
    ) -> None:
        self._plan, self._stage, self._nightly, self._history = plan, plan.stage, plan.stage.nightly, history
        self._entries, self._upstream, self._check_lease = entries, upstream, check_lease
        self._level_per_test, self._must_clear_cache = level_per_test, plan.request.force
        self._run_directory = RunDirectory(plan.stage.job.out)
        self._overrides: dict[str, Any] = {}
        self._unattributed_errors: list[Exception] = []
        frozen_record = plan.dependencies.frozen
        self.fit = FrozenFit(history.store, plan.stage, frozen_record) if frozen_record else None
        self.processed_paths: list[str] = []
        self.upper_bound_paths: set[str] = set()
        """Inputs whose p-value is only an upper bound."""
        self.notes: dict[str, list[str]] = {}
        """The study's notes. If each partition is a separate job, each note lists the partitions that gave it."""
        self.provenance: dict[str, dict[str, str]] = {}
        self.unit_counts, self.core_seconds = Counter[str](), 0.0

    def run(self) -> None:
        """Process the due inputs. With `refit`, those in the range come first, since the first job fits."""
        request, due_rows = self._plan.request, list(self._plan.due)
        fit_rows = [row for row in due_rows if not request.refit or request.includes_input(row)]
        other_rows = [row for row in due_rows if request.refit and not request.includes_input(row)]
        try:
            if not fit_rows:
                raise InputError("no input in the range is ready to be fitted on.")
            self._prepare_overrides(fit_rows)
        except (LhcmlError, OSError) as error:
            raise StageError(error) from error
        if self._nightly and self._nightly.rows:
            for rows in (fit_rows, other_rows):
                for batch in batched(rows, self._nightly.max_inputs_per_run, strict=False):
                    self._process_groups([[row] for row in batch])
                if other_rows and not self.processed_paths:
                    raise StageError(InputError("no input in the range could be fitted on."))
        else:
            for group in group_by_partition(due_rows).values():
                self._process_groups([group])
        if self._unattributed_errors and not self.processed_paths:
            raise StageError(self._unattributed_errors[0])

    def _prepare_overrides(self, fit_rows: InputGroup) -> None:
        """Export the upstream results that every job reads, and create the fit if it is new."""
        stage, nightly, fit = self._stage, self._nightly, self.fit
        skipped_keys = [] if fit is None or fit.is_new else stage.fit_only_keys
        for key in stage.stage_inputs:
            if key in self._plan.dependencies.shared_inputs and key not in skipped_keys:
                self._overrides[key] = self._resolve_stage_input(key)
        if nightly is None or fit is None:
            return
        if fit.is_new and not nightly.saved:
            for key in stage.fit_only_keys:
                fit.copy_tables(key, self._overrides.pop(key, None) or getattr(stage.job.settings, key))
        elif nightly.saved and stage.fit_only_keys:
            if fit.is_new:
                result = self._run_job(self._get_sources(fit_rows[: nightly.max_inputs_per_run]))
                fit.record["notes"] = result.summary["notes"]
                fit.save_artifacts(self._run_directory.path, result.summary["algorithm_versions"])
            self._overrides |= {**dict.fromkeys(stage.fit_only_keys), **nightly.get_apply_overrides(stage.job.settings)}
        self.notes = {note: [] for note in fit.record.get("notes", [])}

    def _process_groups(self, groups: list[InputGroup]) -> None:
        """Run `groups` as one job. On an error, retry the group that it names separately, or else bisect."""
        pending = [groups]
        while pending:
            groups = pending.pop()
            rows = [row for group in groups for row in group]
            try:
                self._check_lease()
                sources = self._get_sources(rows)
                self._record_result(rows, sources, None if sources == {} else self._run_job(sources))
            except StageError:
                raise
            except OSError as error:  # such as a full disk, which no input causes
                raise StageError(error) from error
            except Exception as error:
                named_group = next((group for group in groups if self._is_named_in(error, group)), None)
                if len(groups) == 1:
                    self._record_failure(groups[0], error, is_named=named_group is not None)
                elif named_group:
                    pending += [[group for group in groups if group is not named_group], [named_group]]
                else:
                    pending += [groups[len(groups) // 2 :], groups[: len(groups) // 2]]

    def _is_named_in(self, error: Exception, group: InputGroup) -> bool:
        sources = self._plan.inputs.sources
        return any(str(sources[row.path]) in str(error) for row in group if row.path in sources)

    def _record_failure(self, group: InputGroup, error: Exception, *, is_named: bool) -> None:
        plan, sources = self._plan, self._plan.inputs.sources
        if find_changed_paths(self._stage, group, sources):
            plan.rows |= {row.path: plan.make_unfinished_row(row, WAITING, _CHANGED_WHILE_READ) for row in group}
            return
        for row in group:
            reason = describe_failure(error)
            if is_named:
                reason = reason.rpartition(f"{sources.get(row.path)}: ")[2].rstrip(".")
            plan.rows[row.path] = plan.make_unfinished_row(row, "failed", reason)
        if not is_named:
            errors = self._unattributed_errors
            errors.append(error)
            if not self.processed_paths and len(errors) > _MAX_IDENTICAL_ERRORS and len(set(map(str, errors))) == 1:
                raise StageError(error)

    def _get_sources(self, rows: InputGroup) -> dict[str, Source] | None:
        """Return the sources by path, except for empty upstream partitions. None for a stage that runs as a whole."""
        if self._nightly is None:
            return None
        stage_input = self._stage.partitioned_stage_input
        if stage_input is None:
            return {row.path: self._plan.inputs.sources[row.path] for row in rows}
        sources, upstream_rows = {}, group_by_partition(self._upstream[stage_input.stage])
        for row in rows:
            if group_by_result(upstream_rows[row.partition]):
                file = self._export_table(
                    self._nightly.input_key, upstream_rows[row.partition], compute_digest(row.path)
                )
                if file:
                    sources[row.path] = Source(row.name, file)
        return sources

    def _resolve_stage_input(self, key: str) -> Path:
        stage_name, table_name = self._stage.stage_inputs[key]
        rows = self._upstream[stage_name]
        if table_name is None:
            return self._history.store.get_local_path(get_result_path(stage_name, rows[0].result))
        if file := self._export_table(key, rows, key):
            return file
        raise InputError(f"{key}: the table {table_name} of {stage_name} has no rows.")

    def _export_table(self, key: str, rows: Sequence[LedgerRow], stem: str) -> Path | None:
        """Write the upstream table that `key` names, for the inputs in `rows`. Return None if it is empty."""
        stage_name, table_name = self._stage.stage_inputs[key]
        try:
            table = read_stage_table(self._history, stage_name, self._entries[stage_name], rows, table_name or "")
        except InputError as error:
            raise StageError(error) from None
        file = self._stage.work_directory / "feeds" / f"{stem}.parquet"
        with write_atomically(file) as partial:
            table.drop(columns=["partition", "result"], errors="ignore").to_parquet(partial, index=False)
        return file if len(table) else None

    def _run_job(self, sources: Mapping[str, Source] | None) -> Result:
        stage, nightly = self._stage, self._nightly
        overrides = {**self._overrides, **(self.fit.get_overrides() if self.fit else {})}
        if submission := find_active_submission(self._run_directory):  # left by a killed run; its units will be reused
            status = wait_for_submission(submission)
            if status["state"] == "held":
                raise StageError(RunError(f"its job {status['job']} is held: {status['reason']}"))
        if nightly and sources:
            overrides[nightly.input_key] = list(sources.values())
            if key := nightly.alpha_key:  # this is not in the recipe, so the number of tests makes nothing stale
                stage_alpha = getattr(stage.job.settings, key) if key in stage.job_keys else 1
                overrides[key] = min(stage_alpha, self._level_per_test * len(sources))
        if nightly and nightly.store:
            store = SegmentStore(self._run_directory.path / f"{nightly.store}.zarr")
            if store.exists():
                store.publish_manifest({})  # or else the previous job's files would count as missing
        start_time = time.monotonic()
        try:
            result = run_job(stage.make_job(overrides), force=self._must_clear_cache)
        finally:
            shutil.rmtree(self._run_directory.path / PREVIOUS, ignore_errors=True)  # published or discarded already
        self._must_clear_cache = False  # later jobs can reuse only what this one computed
        summary = result.summary
        self.unit_counts.update({key: summary["units"][key] for key in ("computed", "reused")})
        self.core_seconds += min(time.monotonic() - start_time, summary["seconds"]) * (summary["workers"] or 1)
        return result

    def _record_result(self, rows: InputGroup, sources: Mapping[str, Source] | None, result: Result | None) -> None:
        plan, nightly = self._plan, self._nightly
        changed_paths = find_changed_paths(self._stage, rows, plan.inputs.sources)
        if changed_paths and self._stage.runs_per_partition:
            changed_paths = {row.path for row in rows}
        result_id, provenance_key, set_aside, readings = "", "", {}, dict[str | None, Reading]()
        if result and len(changed_paths) < len(rows):
            set_aside = {entry["input"]: entry["reason"] for entry in result.summary["set_aside"]}
            readings = dict(nightly.read(result.tables)) if nightly else {}
            result_id, provenance_key = self._publish_result(result, rows[0].partition)
        for row in rows:
            reason = set_aside.get(row.name, "")
            if row.path in changed_paths:
                plan.rows[row.path] = plan.make_unfinished_row(row, WAITING, _CHANGED_WHILE_READ)
                continue
            if row.name in set_aside and not (nightly and nightly.is_empty_input(reason)):
                plan.rows[row.path] = plan.make_unfinished_row(row, "failed", reason)
                continue
            done_row = row._replace(state="done", reason=reason, recipe=plan.get_recipe(row))
            if reason:
                self.notes[f"{row.name}: {reason}"] = []
            elif sources is None or row.path in sources:
                done_row = done_row._replace(result=result_id, provenance=provenance_key)
            if reading := readings.get(row.name) or readings.pop(None, None):
                value = float(reading.value) if math.isfinite(reading.value) else None
                done_row = done_row._replace(value=value, finding=reading.finding)
                if reading.is_upper_bound:
                    self.upper_bound_paths.add(row.path)
            plan.rows[row.path] = done_row
            self.processed_paths.append(row.path)

    def _publish_result(self, result: Result, partition: str) -> tuple[str, str]:
        """Publish the run directory, and return its result ID and provenance key."""
        result_id = publish_result(self._history, self._stage.name, self._run_directory, self._nightly)
        for note in result.summary["notes"]:
            self.notes.setdefault(note, []).extend([partition] if self._stage.runs_per_partition else [])
        versions = result.summary["algorithm_versions"]
        if self.fit and not self._stage.fit_input_keys:  # without training data, every job may fit
            self.fit.save_artifacts(self._run_directory.path, versions)
        provenance_key = compute_digest(versions)[:8]
        self.provenance[provenance_key] = versions
        return result_id, provenance_key
