"""Dependencies of a stage's results, apart from the input file: settings, shared inputs, user code and the frozen fit.

A change of any of these makes the results stale, and the next run recomputes them. The versions of algorithms and
libraries are not among them; see `provenance`.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lhcml_dist.campaign.definition import Stage
from lhcml_dist.campaign.history import WHOLE, History, StageEntry
from lhcml_dist.campaign.inputs import SharedInput, UpstreamRows, find_shared_input
from lhcml_dist.campaign.results import read_result_json
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.keys import Role
from lhcml_dist.runtime.description import describe_value
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.run_directory import MANIFEST

REFITTED = "it is fitted again"


@dataclass(frozen=True)
class Dependencies:
    """A stage's current dependencies."""

    record: dict[str, Any]
    """Stored as `basis` in the stage's entry."""
    shared_inputs: dict[str, SharedInput]
    frozen: dict[str, Any] | None = None
    """The record of the fit to apply. Without `files`, it has yet to be fitted."""
    notes: tuple[str, ...] = ()

    @cached_property
    def recipe(self) -> str:
        return compute_digest(self.record)[:16]

    def describe_changes(self, previous_record: Mapping[str, Any]) -> str:
        """Return why a result that was computed from `previous_record` is stale."""
        names = []
        for section in ("settings", "inputs"):
            old, new = previous_record.get(section, {}), self.record[section]
            names += [key for key in {**old, **new} if old.get(key) != new.get(key)]
        labels = {"study": "the study", "code": "your code"}
        names += [label for section, label in labels.items() if previous_record.get(section) != self.record[section]]
        if names:
            return f"{format_list(dict.fromkeys(names))} changed"
        if previous_record.get("fit") != self.record["fit"]:
            return REFITTED
        return "its settings or its partition's files changed"


def find_dependencies(
    stage: Stage, code_fingerprints: list[str], upstream: UpstreamRows, settle_seconds: float
) -> Dependencies:
    """Return the dependencies of `stage`, without its fit."""
    settings, ignored_keys = stage.job.settings, set(stage.non_result_keys)
    if stage.nightly:
        ignored_keys.add(stage.nightly.input_key)
    fields = type(settings).model_fields
    values = {key: value for key, value in settings if value != fields[key].get_default()}
    # Paths are recorded as written, so that moving the campaign's directory changes nothing.
    code_keys = [key for key in settings.get_code_keys() if key in values]
    values |= {key: stage.job_keys[key] for key in (*stage.path_keys, *code_keys)}
    shared_inputs = {
        key: find_shared_input(stage, key, upstream, settle_seconds)
        for key in stage.path_keys
        if key not in ignored_keys and key not in stage.fit_only_keys
    }
    record = {
        "study": [stage.job.name, 1],  # the number is part of every stored recipe
        "settings": {key: describe_value(value) for key, value in values.items() if key not in ignored_keys},
        "inputs": {key: shared.stamp for key, shared in shared_inputs.items()},
        "code": code_fingerprints,
        "fit": None,
    }
    return Dependencies(record, shared_inputs)


def reuse_fit(
    dependencies: Dependencies, stage: Stage, entries: Iterable[StageEntry], upstream: UpstreamRows
) -> Dependencies | None:
    """Add the first fit in `entries` that has the same fit settings. Return None if there is none."""
    signature = _get_fit_signature(stage, dependencies.record)
    # The entry's whole record is compared, because the keys in a stored fit depend on the release that wrote it.
    fits = (entry["frozen"] for entry in entries if _get_fit_signature(stage, entry["basis"]) == signature)
    frozen = next(filter(None, fits), None)
    if frozen is None:
        return None
    shared_inputs, changed_keys = dict(dependencies.shared_inputs), []
    for key in stage.fit_only_keys:
        shared_inputs[key] = SharedInput("")
        with suppress(InputError):  # the files may be deleted once the fit is frozen
            current = find_shared_input(stage, key, upstream, 0)
            shared_inputs[key] = SharedInput("", current.sources)
            if current.stamp != frozen["inputs"].get(key, current.stamp):
                changed_keys.append(key)
    note = (
        f"{format_list(changed_keys)} changed after it was frozen, and the frozen one is still in use. To use the new "
        f"one: lhcml campaign refit FILE --stage {stage.name}"
    )
    record = dependencies.record | {"fit": frozen["number"]}
    return Dependencies(record, shared_inputs, frozen, (note,) if changed_keys else ())


def request_fit(
    dependencies: Dependencies, stage: Stage, version_number: int, upstream: UpstreamRows, settle_seconds: float
) -> Dependencies:
    """Add a new fit, which is numbered after the version that will publish it."""
    fit_inputs = {key: find_shared_input(stage, key, upstream, settle_seconds) for key in stage.fit_only_keys}
    frozen = {
        "number": version_number,
        "settings": _get_fit_signature(stage, dependencies.record)["settings"],
        "inputs": {key: shared.stamp for key, shared in fit_inputs.items()},
    }
    return Dependencies(dependencies.record | {"fit": version_number}, dependencies.shared_inputs | fit_inputs, frozen)


def ignore_deleted_inputs(
    dependencies: Dependencies, stage: Stage, history: History, entry: StageEntry, *, is_redone: bool
) -> Dependencies:
    """For a stage that runs as a whole: keep the record of `entry` if the only change is that files were deleted."""
    row, record, previous_record = history.read_ledger(entry).get(WHOLE), dependencies.record, entry["basis"]
    if row is None or row.state != "done" or record == previous_record:
        return dependencies
    used_inputs = read_result_json(history, stage.name, row.result, MANIFEST)["inputs"]
    stamps, deleted_paths = dict(record["inputs"]), list[str]()
    common_keys = stamps.keys() & previous_record["inputs"].keys() & used_inputs.keys()
    for key in sorted(common_keys - stage.stage_inputs.keys()):
        old_files = {fingerprint.get("path"): fingerprint for fingerprint in used_inputs[key]}
        new_files = {str(source): source.fingerprint for source in dependencies.shared_inputs[key].sources}
        missing_paths = old_files.keys() - new_files.keys()
        is_same_setting = record["settings"].get(key) == previous_record["settings"].get(key)
        if is_same_setting and missing_paths and new_files.keys() & old_files.keys():
            deleted_paths += sorted(missing_paths)
            if all(old_files.get(path) == fingerprint for path, fingerprint in new_files.items()):
                stamps[key] = previous_record["inputs"][key]
    if not is_redone and record | {"inputs": stamps} == previous_record:
        return replace(dependencies, record=previous_record)
    if deleted_paths:
        note = f"it has to be computed again without its deleted inputs: {format_list(deleted_paths, 3)}"
        return replace(dependencies, notes=(*dependencies.notes, note))
    return dependencies


def _get_fit_signature(stage: Stage, record: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the settings and input stamps in `record` that determine the fit. A copy depends only on its path."""
    assert stage.nightly
    keys = stage.job.settings.get_keys_with_role(Role.FIT) if stage.nightly.saved else stage.fit_only_keys
    return {
        section: {key: value for key, value in record[section].items() if key in keys}
        for section in ("settings", "inputs")
    }
