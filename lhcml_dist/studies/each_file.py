"""The stage that maps a function over input files, as cached units.

A file is identified by `Source.get_cache_key`. A file is set aside if the function raises InputError or if it keeps
killing its worker. No failure is cached: the next run tries that file again. A lost connection ends the run, since it
would set every remaining file aside.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.engines.worker import Failure
from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import Source
from lhcml_dist.runtime.cache_keys import compute_cache_key, is_package_code
from lhcml_dist.runtime.tasks import Task, task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.dependencies import DEPENDENCIES, forget_deleted_files, forget_reads
from lhcml_dist.store.units import FAILED, TaskResources, Unit

type RowReader = Callable[..., Mapping[str, np.ndarray]]

_MAX_REASONS_SHOWN = 5
_REASONS = "_reasons"
_COLUMN_PREFIX = "column "


@dataclass
class FileGroup:
    """The files of one unit: the first argument of a task for `map_file_groups`."""

    sources: Sequence[Source]
    reasons: dict[int, str] = field(default_factory=dict)
    """Why each failed file was set aside, by its index in `sources`."""

    def get_cache_key(self) -> Sequence[Source]:
        return self.sources

    def map[Result](self, function: Callable[..., Result], *args: Any) -> Iterator[tuple[Source, Result]]:
        """Yield each source with `function(source, *args)`, and set aside those for which it raises InputError."""
        for index, source in enumerate(self.sources):
            try:
                result = function(source, *args)
            except InputError as error:
                if isinstance(error.__cause__, ConnectionError):
                    raise
                self.reasons[index] = str(error) or f"{source} cannot be used"
            else:
                yield source, result


class GroupResults(NamedTuple):
    """The result of `map_file_groups`. Indices count through the sources of all groups."""

    results: list[tuple[list[int], Arrays]]
    """For each unit in which any file succeeded: the indices of those files, and the task's result."""
    reasons: dict[int, str]
    """Why each of the other files was set aside, in order of index."""


class FileRows(NamedTuple):
    """The result of `read_each`."""

    frame: pd.DataFrame
    """The rows of all files, in order. The column `input` has the index of each row's source."""
    notes: list[str]
    set_aside: dict[str, str]
    """The reason for each file that could not be used."""


def map_file_groups(
    work: Work,
    stage: str,
    groups: Sequence[Sequence[Source]],
    group_task: Task[..., Arrays],
    *args: Any,
    overhead_bytes: int = 1,
    **unit_options: Any,
) -> GroupResults:
    """Call `group_task(FileGroup(group), *args)` for each group, as one unit.

    Parameters
    ----------
    work : Work
    stage : str
        Name shown in the progress bar.
    groups : sequence of sequences of Source
    group_task : Task
        It must read the files through `FileGroup.map`. It may be called again with single files of a group.
    overhead_bytes : int
        The fixed cost of a file, added to its size in the estimate of the remaining time.
    **unit_options
        For `Task.create_unit`, such as `resources` or `cache_result`.

    Raises
    ------
    RunError
        If the task raises anything but an InputError for one file.
    """
    sources = [source for group in groups for source in group]
    indices = iter(range(len(sources)))
    pending = [[next(indices) for _ in group] for group in groups]
    results, reasons = [], {}
    work.record_versions(group_task.get_versions())

    def create_unit(group_indices: list[int]) -> Unit:
        group = [sources[index] for index in group_indices]
        unit = group_task.create_unit(
            FileGroup(group),
            *args,
            cost=sum(source.size + overhead_bytes for source in group),
            input_paths=[source.location for source in group if source.path],
            **unit_options,
        )
        return replace(unit, function=partial(_run_group, unit.function))

    for stage_name in (stage, f"{stage}, one file at a time"):
        if not pending:
            break
        units = list(map(create_unit, pending))
        outcomes = {}
        for unit, outcome in work.iterate_outcomes(stage_name, units):
            if isinstance(outcome, Failure) and not outcome.fatal:
                raise work.create_error(stage, outcome)
            outcomes[unit.key] = outcome
        retries: list[int] = []
        for group_indices, unit in zip(pending, units, strict=True):
            outcome = outcomes[unit.key]
            if isinstance(outcome, Failure):
                if len(group_indices) > 1:
                    retries += group_indices
                else:
                    reasons[group_indices[0]] = f"{sources[group_indices[0]]}: {outcome.reason}"
                continue
            pairs = zip(group_indices, outcome[_REASONS].tolist(), strict=True)
            failures = {index: reason for index, reason in pairs if reason}
            if work.was_reused(unit.key):
                retries += failures
            else:
                reasons |= failures
            if succeeded := [index for index in group_indices if index not in failures]:
                results.append((succeeded, outcome))
        pending = [[index] for index in retries]
    return GroupResults(results, dict(sorted(reasons.items())))


def _run_group(function: Callable[..., Arrays], group: FileGroup, *args: Any) -> Arrays:
    group = FileGroup(group.sources)
    result = {**function(group, *args)}
    if DEPENDENCIES in result:
        forget_reads(partial(_belongs_to_any, [source.path for source in group.sources if source.path]))
    result[_REASONS] = np.array([group.reasons.get(index, "") for index in range(len(group.sources))])
    if len(group.reasons) == len(group.sources):
        result[FAILED] = np.array(True)
    return result


def _belongs_to_any(input_paths: Sequence[Path], read_path: str) -> bool:
    """Whether a file is part of an input, or its sidecar such as run_1.json, and so concerns no later unit."""
    path = Path(read_path)
    return any(path.stem == input_path.stem or path.is_relative_to(input_path) for input_path in input_paths)


def read_each(
    work: Work,
    stage: str,
    sources: Sequence[Source],
    function: RowReader,
    *args: Any,
    version: int | None = None,
    files_per_unit: int = 1,
    resources: TaskResources | None = None,
) -> FileRows:
    """Collect rows from each of many files, in parallel and with caching.

    Parameters
    ----------
    work : Work
    stage : str
        Name shown in the progress bar.
    sources : sequence of Source
    function : callable or Task
        `function(source, notes, *args)` returns a dict of equally long arrays, with the same keys for every file. It
        may append to the list `notes`, and raises InputError to set the file aside. The cache key covers its code,
        the modules that it imports, and the other files that it reads.
    version : int, optional
        Part of the cache key. A Task has its own.
    files_per_unit : int
        Raise it where files are small.
    resources : TaskResources, optional
        What one unit needs. Default: those of the Task, or of the plan.

    Returns
    -------
    FileRows

    Raises
    ------
    InputError
        If no file can be used.
    """
    forget_deleted_files()
    if isinstance(function, Task):
        work.record_versions(function.get_versions())
        resources = resources or function.resources
    results, reasons = map_file_groups(
        work,
        stage,
        list(batched(sources, files_per_unit, strict=False)),
        _read_rows,
        compute_cache_key(function, version, args),
        function,
        args,
        resources=resources or TaskResources(gpu=True),
        track_files=not is_package_code(function),
    )
    if len(reasons) == len(sources):
        raise InputError("\n".join(list(reasons.values())[:_MAX_REASONS_SHOWN]))
    tables, notes = [], list[tuple[int, str]]()
    for indices, result in results:
        columns = {key.removeprefix(_COLUMN_PREFIX): result[key] for key in result if key.startswith(_COLUMN_PREFIX)}
        if columns:
            tables.append({"input": np.repeat(indices, result["row_counts"]), **columns})
        notes += zip(np.repeat(indices, result["note_counts"]).tolist(), result["notes"].tolist(), strict=True)
    frame = pd.DataFrame(concatenate_columns(tables) or {"input": np.empty(0, int)}, copy=False)
    if not frame["input"].is_monotonic_increasing:  # a file was retried apart from its group
        frame = frame.sort_values("input", kind="stable", ignore_index=True)
    notes.sort(key=lambda pair: pair[0])
    return FileRows(frame, [note for _, note in notes], {str(sources[index]): text for index, text in reasons.items()})


@task("read_each", version=1, ignore=["function", "args"])
def _read_rows(files: FileGroup, call_key: str, function: RowReader, args: tuple[Any, ...]) -> Arrays:
    """`call_key` is the hash of `function` and `args`, which is computed once for all units."""

    def read_file(source: Source) -> tuple[Mapping[str, np.ndarray], list[str]]:
        notes: list[str] = []
        return function(source, notes, *args), notes

    outputs = [output for _, output in files.map(read_file)]
    columns = concatenate_columns([table for table, _ in outputs])
    return {
        **{_COLUMN_PREFIX + name: column for name, column in columns.items()},
        "row_counts": np.array([len(next(iter(table.values()), ())) for table, _ in outputs], int),
        "notes": np.array([note for _, notes in outputs for note in notes], str),
        "note_counts": np.array([len(notes) for _, notes in outputs], int),
    }


def get_size_within_limit(source: Source, max_bytes: int) -> int:
    """Return a file's size, or 0 if it exceeds `max_bytes`, since it is then refused unread."""
    return source.size if source.size <= max_bytes else 0


def concatenate_columns(tables: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Stack dicts of columns vertically. Empty dicts are skipped."""
    tables = [table for table in tables if table]
    return {name: np.concatenate([table[name] for table in tables]) for name in (tables[0] if tables else ())}
