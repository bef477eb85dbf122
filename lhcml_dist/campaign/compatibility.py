"""Match a dependency record that another release wrote, so that an upgrade alone recomputes nothing."""

import hashlib
import sys
from collections.abc import Mapping
from typing import Any

from lhcml_dist.campaign.definition import Stage
from lhcml_dist.campaign.history import History, StageEntry
from lhcml_dist.campaign.results import read_result_json
from lhcml_dist.runtime.description import describe_value
from lhcml_dist.runtime.user_code import UserCode
from lhcml_dist.store.run_directory import MANIFEST


def align_record(record: dict[str, Any], stage: Stage, history: History, entry: StageEntry) -> dict[str, Any]:
    """Return `record` with each section that is equivalent to that of `entry` in its stored form."""
    stored, aligned = entry["basis"], dict(record)
    if stored["study"][0] != record["study"][0]:
        return record
    aligned["study"] = stored["study"]
    if {key: stamp for key, stamp in stored["inputs"].items() if key not in stage.non_result_keys} == record["inputs"]:
        aligned["inputs"] = stored["inputs"]
    if _are_settings_equivalent(record["settings"], stage, history, entry):
        aligned["settings"] = stored["settings"]
    return aligned


def align_code(codes: list[UserCode], stored_values: list[str], baselines: dict[str, str]) -> list[str]:
    """Return the fingerprints of `codes`, each in its stored form if the code is unchanged.

    A fingerprint of format 1 covers one file, without the modules that it imports. `baselines` maps it to the full
    fingerprint at the first run after the upgrade, so that later edits are detected. New ones are added to it.
    """
    if len(codes) != len(stored_values):
        return [code.fingerprint for code in codes]
    values = []
    for code, stored in zip(codes, stored_values, strict=True):
        is_unchanged = not code.files or stored == code.fingerprint  # a library has no files of the user's
        if not is_unchanged and stored in _list_format_1_fingerprints(code):
            is_unchanged = baselines.setdefault(stored, code.fingerprint) == code.fingerprint
        values.append(stored if is_unchanged else code.fingerprint)
    return values


def _list_format_1_fingerprints(code: UserCode) -> set[str]:
    """Format 1 hashed the defining file, followed by its package's version unless it was in the working directory."""
    package = sys.modules.get(code.name.partition(":")[0].partition(".")[0])
    suffixes = {b"", str(getattr(package, "__version__", "")).encode()}
    return {hashlib.sha256(file.read_bytes() + suffix).hexdigest()[:32] for file in code.files for suffix in suffixes}


def _are_settings_equivalent(values: Mapping[str, Any], stage: Stage, history: History, entry: StageEntry) -> bool:
    """Records omit default values, so they also differ if a default has changed."""
    stored, settings = entry["basis"]["settings"], dict(stage.job.settings)
    keys = (stored.keys() | values.keys()) & settings.keys() - set(stage.non_result_keys)
    current = {key: values[key] if key in values else describe_value(settings[key]) for key in keys}
    if any(stored[key] != current[key] for key in keys & stored.keys()):
        return False
    added_keys = keys - stored.keys()
    if not added_keys:
        return True
    # The manifest of a run has the defaults that it used. Those of a partitioned stage also have overridden keys.
    result_ids = [] if stage.nightly else [row.result for row in history.read_ledger(entry).values() if row.result]
    if not result_ids:
        return False
    used_settings = read_result_json(history, stage.name, result_ids[0], MANIFEST)["settings"]
    return all(key in used_settings and used_settings[key] == current[key] for key in added_keys)
