"""List and fingerprint a stage's inputs: files, and the results of upstream stages."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from lhcml_dist.campaign.definition import Stage
from lhcml_dist.campaign.history import WHOLE, LedgerRow, group_by_partition
from lhcml_dist.campaign.partitions import get_day, get_partition
from lhcml_dist.errors import NoInputFilesError
from lhcml_dist.formats.sources import Source, expand_source, find_sources, is_path, name_relative_to_roots
from lhcml_dist.formats.suffixes import is_table
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.files import read_json
from lhcml_dist.store.run_directory import MANIFEST, is_run_directory

type UpstreamRows = Mapping[str, Sequence[LedgerRow]]
"""The current rows of each earlier stage, including waiting ones."""


@dataclass(frozen=True)
class InputListing:
    """The partitioned inputs that exist now."""

    rows: list[LedgerRow] = field(default_factory=list)
    """One waiting row for each input."""
    sources: dict[str, Source] = field(default_factory=dict)
    """The inputs that are files, by path."""
    recent_paths: set[str] = field(default_factory=set)
    """The files that are younger than `settle_seconds`."""


@dataclass(frozen=True)
class SharedInput:
    """An input that every partition reads."""

    stamp: str
    sources: Sequence[Source] = ()
    blocker: str = ""
    """Why it cannot be read now, if so."""


def list_inputs(
    stage: Stage, shared_inputs: Iterable[SharedInput], upstream: UpstreamRows, settle_seconds: float
) -> InputListing:
    """List the stage's partitioned inputs, except the files of `shared_inputs`, which may lie in the same directory."""
    if stage.nightly is None:
        return InputListing([LedgerRow(WHOLE, WHOLE, WHOLE, "", 0, "")])
    listing, now = InputListing(), time.time()
    if stage_input := stage.partitioned_stage_input:
        for partition, rows in group_by_partition(upstream[stage_input.stage]).items():
            path = f"stage:{stage_input.stage}/{stage_input.table}/{partition}"
            listing.rows.append(LedgerRow(path, partition, partition, rows[0].day, 0, _digest_results(rows)))
        return listing
    shared_paths = {_get_relative_path(stage, source) for shared in shared_inputs for source in shared.sources}
    for source in _list_files(stage):
        path = _get_relative_path(stage, source)
        if path in shared_paths:
            continue
        day = get_day(source.name, source.fingerprint["modified_ns"])
        partition = get_partition(stage.partition, stage.settings.pattern, source.name, day)
        listing.rows.append(LedgerRow(path, source.name, partition, day, *_get_fingerprint(source)))
        listing.sources[path] = source
        if _is_recent(source, now, settle_seconds):
            listing.recent_paths.add(path)
    return listing


def find_changed_paths(stage: Stage, rows: Sequence[LedgerRow], sources: Mapping[str, Source]) -> set[str]:
    """Return the paths among `rows` whose file was modified or deleted after it was listed."""
    file_rows = [row for row in rows if row.path in sources]
    current_sources = [replace(sources[row.path]) for row in file_rows]  # a copy has no cached fingerprint
    if any(source.remote_fingerprint for source in current_sources):
        current_sources = _list_files(stage)
    fingerprints = {_get_relative_path(stage, source): _get_fingerprint(source) for source in current_sources}
    return {row.path for row in file_rows if fingerprints.get(row.path) != row.fingerprint}


def find_shared_input(stage: Stage, key: str, upstream: UpstreamRows, settle_seconds: float) -> SharedInput:
    """Fingerprint the files, run directory or upstream results that `key` names."""
    if stage_input := stage.stage_inputs.get(key):
        rows = upstream[stage_input.stage]
        done_rows = [row for row in rows if row.state == "done"]
        missing = [row.partition for row in rows if row.state in ("failed", "blocked")]
        if not missing and not done_rows:
            missing = ["anything"]
        blocker = f"{stage_input.stage} has not done {missing[0]}" if missing else ""
        return SharedInput(_digest_results(done_rows), blocker=blocker)
    value = getattr(stage.job.settings, key)
    if is_path(value) and is_run_directory(Path(value)):
        return SharedInput((read_json(Path(value, MANIFEST)) or {})["identity"])
    sources, now = find_sources(key, value, lambda path: is_table(path) or not path.is_dir()), time.time()
    recent_source = next((source for source in sources if _is_recent(source, now, settle_seconds)), None)
    stamp = compute_digest([(_get_relative_path(stage, source), *_get_fingerprint(source)) for source in sources])
    return SharedInput(stamp, sources, f"{recent_source} may still be being written" if recent_source else "")


def _list_files(stage: Stage) -> list[Source]:
    """List the input files. Names are relative to the configured paths, so they do not depend on the other files."""
    assert stage.nightly
    key = stage.nightly.input_key
    value = getattr(stage.job.settings, key)
    roots = value if isinstance(value, list) else [value]
    sources: dict[str, Source] = {}
    for root in roots:
        with suppress(NoInputFilesError):
            sources |= {str(source): source for source in expand_source(key, root, key, stage.nightly.is_input_file)}
    return name_relative_to_roots(roots, list(sources.values()))


def _get_relative_path(stage: Stage, source: Source) -> str:
    """Return the path, relative to the campaign file's directory if inside it, so that the directory can be moved."""
    return str(source).removeprefix(f"{stage.base_directory}/")


def _get_fingerprint(source: Source) -> tuple[int, str]:
    fingerprint = source.fingerprint
    return fingerprint["size"], fingerprint.get("etag") or str(fingerprint["modified_ns"])


def _is_recent(source: Source, now: float, settle_seconds: float) -> bool:
    """The difference is absolute, so that a file dated far in the future is not deferred indefinitely."""
    return abs(now - source.fingerprint["modified_ns"] / 1e9) < settle_seconds


def _digest_results(rows: Sequence[LedgerRow]) -> str:
    return compute_digest("\n".join(f"{row.path} {row.result if row.state == 'done' else '?'}" for row in rows))
