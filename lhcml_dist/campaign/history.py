"""A campaign's published state: numbered versions, each with a ledger of inputs for every stage."""

import gzip
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lhcml_dist.errors import InputError, RunError, format_list
from lhcml_dist.store.files import encode_json
from lhcml_dist.store.object_store import ObjectStore
from lhcml_dist.store.run_directory import CAMPAIGN, FORMAT_VERSION
from lhcml_dist.version import __version__

FORMAT = "lhcml_dist campaign"
VERSIONS, LEDGERS, RESULTS, FROZEN, LOCKS = "versions", "ledgers", "results", "frozen", "locks"
LAST_RUN, NOTIFIED, PAGE = "last_run.json", "notified.json", "report.html"
CODE_BASELINES = "code_baselines.json"
_RESERVED_NAMES = {CAMPAIGN, VERSIONS, LEDGERS, RESULTS, FROZEN, LOCKS, LAST_RUN, NOTIFIED, PAGE, "work"}

WHOLE = "all"
"""The path, name and partition of the only row of a stage that runs as a whole."""
WAITING = "waiting"
"""The state of an input that is deferred to a later run and has no earlier result. Such rows are not stored."""
_STATES_BY_SEVERITY = ("done", "outdated", "blocked", "failed")


class LedgerRow(NamedTuple):
    """One input of a stage. The field names are the stored columns.

    In a row with a result, `size`, `stamp`, `recipe` and `provenance` are those that the result was computed from.
    """

    path: str
    name: str
    partition: str
    day: str
    size: int
    stamp: str
    """The modification time in nanoseconds, an ETag, or a digest of the upstream results."""
    state: str = WAITING
    """done, failed, blocked or outdated. Only done rows count as results."""
    reason: str = ""
    recipe: str = ""
    """The digest of the stage's dependencies."""
    result: str = ""
    value: float | None = None
    finding: str = ""
    since: int = 0
    """The version in which the finding was new."""
    provenance: str = ""
    """The key of the task and library versions in the stage's entry. Empty for a result of format 1."""

    @property
    def fingerprint(self) -> tuple[int, str]:
        return self.size, self.stamp


type Ledger = dict[str, LedgerRow]
"""Rows by path, in input order."""
type StageEntry = Mapping[str, Any]
"""A stage's part of a version record; see storage/schemas/version.schema.json."""


class History:
    """Reads and writes the version records and ledgers in a campaign's `out`."""

    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self._ledger_cache: dict[str, Ledger] = {}

    def check_exists(self) -> bool:
        """Return whether the store holds a campaign. Raise InputError if a later release wrote it."""
        header = self.read_json(CAMPAIGN)
        if header is not None:
            self._check_format(header)
        return header is not None

    def initialize_store(self) -> None:
        """Mark the store as a campaign's, unless it holds other files with reserved names."""
        if self.check_exists():
            return
        foreign_names = _RESERVED_NAMES & set(self.store.list_names(""))
        if foreign_names and not self.check_exists():  # a concurrent run may just have initialized it
            raise InputError(
                f"out: {self.store.location} holds {format_list(sorted(foreign_names))}, which no campaign wrote. "
                "Choose another."
            )
        self.store.create_exclusive(CAMPAIGN, encode_json(_make_header()).encode())

    def list_version_numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self.store.list_names(VERSIONS))
        return [int(stem) for stem in stems if stem.isdecimal()]

    def read_version(self, number: int | None = None) -> dict[str, Any]:
        """Return a version record, by default the latest. Before the first, that is an empty version 0."""
        numbers = self.list_version_numbers()
        if number is None and not numbers:
            return {"version": 0, "stages": {}, "findings": []}
        version = self.read_json(get_version_path(max(numbers) if number is None else number))
        if version is None:
            available = f"It has versions {min(numbers)} to {max(numbers)}." if numbers else "It has none yet."
            raise InputError(f"{self.store.location} has no version {number}. {available}")
        self._check_format(version)
        return version

    def list_findings_after(self, number: int) -> list[dict[str, Any]]:
        later_numbers = [later for later in self.list_version_numbers() if later > number]
        return [finding for later in later_numbers for finding in self.read_version(later)["findings"]]

    def publish_version(self, version: Mapping[str, Any]) -> dict[str, Any]:
        """Create the version record atomically and return it. Raise RunError if its number exists."""
        record = {**_make_header(), **version}
        if not self.store.create_exclusive(get_version_path(version["version"]), encode_json(record).encode()):
            raise RunError(f"Another run published version {version['version']} first. Nothing is lost; run again.")
        return record

    def read_ledger(self, entry: StageEntry | None) -> Ledger:
        if not entry or not entry["ledger"]:
            return {}
        key = entry["ledger"]
        if key not in self._ledger_cache:
            content = self.store.read(get_ledger_path(key)) or b""
            try:
                columns = json.loads(gzip.decompress(content))
            except OSError, ValueError, EOFError:
                raise self._make_corruption_error(get_ledger_path(key)) from None
            columns.setdefault("provenance", [""] * len(columns["path"]))  # absent in format 1
            rows = map(LedgerRow._make, zip(*(columns[field] for field in LedgerRow._fields), strict=True))
            self._ledger_cache[key] = {row.path: row for row in rows}
        return self._ledger_cache[key]

    def write_ledger(self, rows: Iterable[LedgerRow]) -> str:
        """Store `rows` under a digest of their content. Return that key, which is empty if there are no rows."""
        ledger = {row.path: row for row in rows}
        if not ledger:
            return ""
        columns = dict(zip(LedgerRow._fields, zip(*ledger.values(), strict=True), strict=True))
        content = json.dumps(columns).encode()
        key = hashlib.sha256(content).hexdigest()[:20]
        self._ledger_cache[key] = ledger
        self.store.write(get_ledger_path(key), gzip.compress(content, 1, mtime=0))
        return key

    def read_json(self, path: str) -> dict[str, Any] | None:
        content = self.store.read(path)
        try:
            return None if content is None else json.loads(content)
        except ValueError:
            raise self._make_corruption_error(path) from None

    def write_json(self, path: str, value: Mapping[str, Any]) -> None:
        self.store.write(path, encode_json(value).encode())

    def _make_corruption_error(self, path: str) -> RunError:
        return RunError(
            f"{self.store.location}/{path} is missing or damaged. Restore it; or remove the versions that need it, "
            "and run the campaign again."
        )

    def _check_format(self, record: Mapping[str, Any]) -> None:
        if record.get("format") != FORMAT:
            raise InputError(f"out: {self.store.location} holds a {CAMPAIGN} that lhcml did not write. Choose another.")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.store.location} has format version {record['format_version']}, written by lhcml_dist "
                f"{record['lhcml_dist']}; this release reads up to version {FORMAT_VERSION}. Upgrade it."
            )


def get_version_path(number: int) -> str:
    return f"{VERSIONS}/{number:06}.json"


def get_ledger_path(key: str) -> str:
    return f"{LEDGERS}/{key}.json.gz"


def get_result_path(stage_name: str, result_id: str) -> str:
    return f"{RESULTS}/{stage_name}/{result_id}"


def group_by_partition(rows: Iterable[LedgerRow]) -> dict[str, list[LedgerRow]]:
    groups: dict[str, list[LedgerRow]] = {}
    for row in rows:
        groups.setdefault(row.partition, []).append(row)
    return groups


def get_partition_states(rows: Iterable[LedgerRow]) -> dict[str, str]:
    """Return the most severe state among each partition's inputs."""
    return {
        partition: max({row.state for row in group}, key=_STATES_BY_SEVERITY.index)
        for partition, group in group_by_partition(rows).items()
    }


def summarize_by_reason(reasons_and_rows: Iterable[tuple[str, LedgerRow]]) -> list[dict[str, Any]]:
    """Return, for each reason, the number of inputs and the names of their partitions."""
    partitions_by_reason: dict[str, list[str]] = {}
    for reason, row in reasons_and_rows:
        partitions_by_reason.setdefault(reason, []).append(row.partition)
    return [
        {"reason": reason, "inputs": len(partitions), "partitions": list(dict.fromkeys(partitions))}
        for reason, partitions in partitions_by_reason.items()
    ]


def _make_header() -> dict[str, Any]:
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "lhcml_dist": __version__}
