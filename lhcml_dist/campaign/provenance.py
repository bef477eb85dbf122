"""Find outdated results: those that another version of an algorithm or library computed.

They remain valid results until the user asks to recompute them. Each ledger row has a key into the `provenance` of its
stage's entry, so no result's summary has to be read.
"""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lhcml_dist.bundled import compute_package_fingerprint
from lhcml_dist.campaign.history import LedgerRow, StageEntry
from lhcml_dist.errors import format_list
from lhcml_dist.runtime.versions import list_outdated
from lhcml_dist.store.files import read_json, write_json
from lhcml_dist.studies.base import Study

EARLIER_RELEASE = "made by an earlier release"
_MAX_LISTED_CHANGES = 5


class VersionChecker:
    """Compares recorded versions with the installed ones.

    Looking up a task's version imports its module, which takes longer than a run with no work. So the answers for this
    package's tasks are cached in `cache_file` until its source changes.
    """

    def __init__(self, cache_file: Path | None = None) -> None:
        self._cache_file, self._package_fingerprint = cache_file, compute_package_fingerprint()
        cache = (read_json(cache_file) if cache_file else None) or {}
        self._task_changes = cache["changes"] if cache.get("package") == self._package_fingerprint else {}

    def save_cache(self) -> None:
        if self._cache_file:
            write_json(self._cache_file, {"package": self._package_fingerprint, "changes": self._task_changes})

    def describe_outdated_fit(self, study: Study[Any, Any], frozen: Mapping[str, Any] | None) -> str:
        """Return why the frozen artifacts are outdated, or an empty string. Copies of inputs never are."""
        nightly = study.nightly()
        if not frozen or not nightly or nightly.saved.keys().isdisjoint(frozen.get("files", ())):
            return ""
        return self._describe_changes(study, frozen.get("provenance"))

    def find_outdated_rows(
        self, study: Study[Any, Any], entry: StageEntry, rows: Iterable[LedgerRow]
    ) -> dict[str, str]:
        """Return the reason for each done row whose own run is outdated, by path."""
        rows = [row for row in rows if row.state == "done" and row.result]
        provenance = entry.get("provenance", {})
        reasons = {key: self._describe_changes(study, provenance.get(key)) for key in {row.provenance for row in rows}}
        return {row.path: reasons[row.provenance] for row in rows if reasons[row.provenance]}

    def list_outdated_results(
        self, study: Study[Any, Any], entry: StageEntry, rows: list[LedgerRow]
    ) -> list[tuple[str, LedgerRow]]:
        """Return each done row whose run or frozen fit has outdated versions, with the reason."""
        fit_reason = self.describe_outdated_fit(study, entry["frozen"])
        if fit_reason:
            return [(f"frozen fit: {fit_reason}", row) for row in rows if row.state == "done" and row.result]
        reasons = self.find_outdated_rows(study, entry, rows)
        return [(reasons[row.path], row) for row in rows if row.path in reasons]

    def _describe_changes(self, study: Study[Any, Any], versions: Mapping[str, str] | None) -> str:
        if versions is None:
            return EARLIER_RELEASE
        changes = []
        for identifier, version in versions.items():
            module, cache_key = identifier.partition(":")[0], f"{identifier} {version}"
            if not module.startswith("lhcml_dist."):
                changes += list_outdated(study, {identifier: version})
                continue
            if module in sys.modules or cache_key not in self._task_changes:
                self._task_changes[cache_key] = list_outdated(study, {identifier: version})
            changes += self._task_changes[cache_key]
        return format_list(changes, _MAX_LISTED_CHANGES)
