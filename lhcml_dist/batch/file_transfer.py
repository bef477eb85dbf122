"""File transfer to and from a job, where there is no shared filesystem.

The job's sandbox stands in for the run directory. Inputs are transferred under numbers, so that no name needs quoting.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lhcml_dist.batch.submission import Submission
from lhcml_dist.engines.resources import GB
from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import Source, is_path
from lhcml_dist.runtime.jobs import Job
from lhcml_dist.runtime.runner import PreparedJob
from lhcml_dist.runtime.user_code import find_code
from lhcml_dist.schedulers.htcondor import RETURNED
from lhcml_dist.store.files import list_files
from lhcml_dist.store.remote import TRANSFER_ROOT, is_url
from lhcml_dist.store.run_directory import is_run_directory
from lhcml_dist.store.segments import SegmentStore

MAX_TRANSFER_BYTES, MAX_TRANSFER_FILES = 20 * GB, 20_000


def select_files(prepared: PreparedJob) -> list[tuple[str, int]]:
    """Return each file to transfer, with its modification time."""
    job = prepared.job
    paths = [
        source.path
        for sources in prepared.plan.inputs.values()
        for source in sources
        if source.path and not source.remote_fingerprint
    ]
    for named_path in (Path(os.path.abspath(path)) for path in _list_named_paths(job)):  # noqa: PTH100
        if named_path.is_file() or is_run_directory(named_path) or SegmentStore(named_path).exists():
            paths.append(named_path)
    files = {file: file.stat() for path in paths for file in list_files(path)}
    size = sum(stat.st_size for stat in files.values()) + sum(file.stat().st_size for file in list_files(job.out))
    if size > MAX_TRANSFER_BYTES or len(files) > MAX_TRANSFER_FILES:
        raise InputError(
            f"cluster: {len(files):,} inputs and {job.out} make {size / GB:.0f} GB, and file transfer takes up to "
            f"{MAX_TRANSFER_FILES:,} files and {MAX_TRANSFER_BYTES // GB} GB. "
            "Give the inputs as root:// or s3:// URLs."
        )
    return [(str(file), stat.st_mtime_ns) for file, stat in files.items()]


def link_inputs(submission: Submission, transferred_files: Sequence[tuple[str, int]]) -> None:
    for number, (path, _) in enumerate(transferred_files):
        (submission.private_directory / format_input_name(number)).symlink_to(path)


def format_input_name(number: int) -> str:
    return f"input-{number}"


def relocate_job(job: Job, cwd: Path) -> Job:
    """Return the job with the paths that its inputs have in a sandbox."""

    def relocate_value(value: Any, is_code: bool) -> Any:
        if isinstance(value, list | tuple):
            return [relocate_value(item, is_code) for item in value]
        if isinstance(value, Source):
            return value if value.remote_fingerprint else replace(value, path=Path(TRANSFER_ROOT + value.location))
        if not is_path(value) or is_url(value) or (is_code and ".py:" not in str(value)):
            return value
        return TRANSFER_ROOT + os.path.normpath(cwd / Path(value).expanduser())

    relocated = {
        key: relocate_value(getattr(job.settings, key), is_code) for key, is_code in _get_path_keys(job).items()
    }
    return replace(job, settings=job.settings.model_copy(update=relocated), out=Path(TRANSFER_ROOT).parent)


@contextmanager
def enter_sandbox(submission: Submission, transferred_files: Sequence[tuple[str, int]]) -> Iterator[None]:
    """Restore the inputs' names and modification times. Files that the block writes are transferred back."""
    for number, (path, modified) in enumerate(transferred_files):
        if (received := submission.private_directory / format_input_name(number)).exists():
            (target := Path(TRANSFER_ROOT + path)).parent.mkdir(parents=True, exist_ok=True)
            os.utime(received.rename(target), ns=(modified, modified))
    existing_files = _list_sandbox_files()
    try:
        yield
    finally:
        for file, _ in _list_sandbox_files() - existing_files:
            (RETURNED / file).parent.mkdir(parents=True, exist_ok=True)
            (RETURNED / file).hardlink_to(file)


def _list_sandbox_files() -> set[tuple[Path, int]]:
    files = (
        file for path in Path().iterdir() if not path.name.startswith((".", "_condor")) for file in list_files(path)
    )
    return {
        (file, file.stat().st_mtime_ns) for file in files if not any(component[0] == "." for component in file.parts)
    }


def _get_path_keys(job: Job) -> dict[str, bool]:
    """Map each key that was set and may hold paths to whether it has the form file.py:name."""
    values = {key: getattr(job.settings, key) for key in job.settings.model_fields_set}
    code_keys = [key for key in job.settings.get_code_keys() if key in values]
    return dict.fromkeys(job.settings.get_path_keys(values), False) | dict.fromkeys(code_keys, True)


def _list_named_paths(job: Job) -> Iterator[Path]:
    for key, is_code in _get_path_keys(job).items():
        value = getattr(job.settings, key)
        for item in value if isinstance(value, list | tuple) else [value]:
            if is_path(item) and not is_url(item):
                name = str(item).rpartition(":" if ":" in str(item) else ".")[0] if is_code else item
                if is_code and Path(f"{name.replace('.', '/')}.py").is_file():
                    raise InputError(f"{key}: for its file to be sent with the job, write {item} as file.py:name.")
                yield Path(name).expanduser()
                if is_code and str(name).endswith(".py"):
                    yield from find_code(key, item).files
