"""Expands an input setting, which names files, directories, globs, URLs or data in memory, into sources."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from stat import S_ISDIR
from typing import Any

from lhcml_dist.errors import InputError, NoInputFilesError
from lhcml_dist.formats import READER_VERSION
from lhcml_dist.store.files import list_files
from lhcml_dist.store.remote import TRANSFER_ROOT, is_url, list_remote
from lhcml_dist.store.run_directory import CAMPAIGN, is_run_directory

type PathFilter = Callable[[Path], bool]

_DIGITS = re.compile(r"(\d+)")


@dataclass(frozen=True)
class Source:
    """One input: a file, a member of a file, or data in memory."""

    name: str
    """Unique among the sources of one input."""
    path: Path | None = None
    """For its name and suffix only. To read it, pass `location` to `open_local_copy`."""
    member: str | None = None
    """The tree, group or array that `file:member` selects."""
    value: Any = field(default=None, compare=False, repr=False)
    remote_fingerprint: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    """The fingerprint of an object behind a URL."""

    def __str__(self) -> str:
        return self.name if self.path is None else self.location + self.selector

    @property
    def location(self) -> str:
        return (
            self.remote_fingerprint["path"] if self.remote_fingerprint else str(self.path).removeprefix(TRANSFER_ROOT)
        )

    @property
    def selector(self) -> str:
        return f":{self.member}" if self.member else ""

    @property
    def size(self) -> int:
        """Bytes, or 0 for data in memory."""
        return self.fingerprint.get("size", 0)

    def get_cache_key(self) -> tuple[Any, ...]:
        """What identifies its content: a file's fingerprint or the data in memory, and the version of the readers."""
        return READER_VERSION, self.name, sorted(self.fingerprint.items()), self.value

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """Path, size and modification time, as of the first access. A missing file or broken link has size 0."""
        if self.path is None:
            return {"name": self.name}
        if self.remote_fingerprint:
            return {**self.remote_fingerprint, "path": str(self)}
        stats = _stat_files(self.path)
        modified = max((stat.st_mtime_ns for stat in stats), default=0)
        return {"path": str(self), "size": sum(stat.st_size for stat in stats), "modified_ns": modified}


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def find_sources(key: str, value: Any, path_filter: PathFilter) -> list[Source]:
    """Expand the setting `key`. `path_filter` applies within directories, not to explicit files or glob matches."""
    if isinstance(value, list) and value and all(isinstance(item, Source) for item in value):
        return value  # a campaign has found and named them
    if isinstance(value, Mapping) and all(getattr(item, "ndim", 0) == 2 for item in value.values()):
        sources = [Source(str(name), value=item) for name, item in value.items()]
    elif isinstance(value, list | tuple):
        sources = [
            source
            for index, item in enumerate(value)
            for source in expand_source(key, item, f"{key}[{index}]", path_filter)
        ]
    else:
        sources = expand_source(key, value, key, path_filter)
    if not sources:
        raise InputError(f"{key} is empty. Give a file, a directory, a glob or a list of them.")
    directories = {str(source.path).rpartition(os.sep)[0] or os.sep for source in sources if source.path}
    if is_path(value) and sources[0].path and (root := _make_absolute(value)) in sources[0].path.parents:
        directories.add(str(root))  # so that names stay the same as a directory fills
    if len(directories) > 1:
        sources = _name_relative_to(directories, sources)
    return list({(source.name, str(source)): source for source in sources}.values())


def name_relative_to_roots(paths: Sequence[str], sources: list[Source]) -> list[Source]:
    """Name `sources` relative to the directories in `paths`; for a glob, to its last directory without wildcards."""
    roots = {
        _make_absolute(_get_glob_root(path) if glob.has_magic(path) and not Path(path).exists() else path)
        for path in paths
    }
    files = {f"{source.path}{source.selector}" for source in sources}
    return _name_relative_to({str(root.parent if str(root) in files else root) for root in roots}, sources)


def exclude_sources(sources: Sequence[Source], excluded: Sequence[Source]) -> list[Source]:
    """Return `sources` without `excluded`, since a table of labels is often stored among the data."""
    paths = {other.path for other in excluded if other.path}
    return [source for source in sources if source.path not in paths]


def _get_glob_root(pattern: str) -> str:
    return re.split(r"[^/]*[*?[]", pattern)[0]


def _name_relative_to(directories: set[str], sources: list[Source]) -> list[Source]:
    start = len(os.path.commonpath(list(directories)).rstrip(os.sep)) + 1
    names = [str(source.path)[start:] + source.selector if source.path else source.name for source in sources]
    return [
        source
        if name == source.name
        else Source(name, source.path, source.member, remote_fingerprint=source.remote_fingerprint)
        for name, source in zip(names, sources, strict=True)
    ]


def _stat_files(path: Path) -> list[os.stat_result]:
    """Use one system call for a plain file, which matters on a network filesystem."""
    try:
        status = path.stat()
    except OSError:
        return []
    return [file.stat() for file in list_files(path)] if S_ISDIR(status.st_mode) else [status]


def _make_absolute(value: str | Path) -> Path:
    if is_url(value):
        return Path("/", value)
    return Path(os.path.normpath(Path(value).expanduser().absolute()))


def expand_source(key: str, value: Any, name: str, path_filter: PathFilter) -> list[Source]:
    """Expand one item of a setting. Files are named without their directories, and data in memory by `name`."""
    if not is_path(value):
        if not (hasattr(value, "shape") or isinstance(value, Mapping)):
            raise InputError(f"{key}: expected a path, an array or a DataFrame, but got a {type(value).__name__}.")
        return [Source(name, value=value)]
    if is_url(value):
        return _expand_url(key, value, path_filter)
    text, member, matches = _match_paths(key, value)
    try:
        paths = [
            path
            for match in sorted(map(Path, matches), key=_get_natural_sort_key)
            for path in _walk_directory(match, path_filter, set())
        ]
    except OSError as error:
        raise InputError(f"{key}: cannot list {error.filename}: {error.strerror}.") from None
    if not paths:
        raise NoInputFilesError(f"{key}: {text} holds no file of a kind that this study reads.")
    return [Source(path.name + (f":{member}" if member else ""), path, member) for path in paths]


def check_exists(key: str, value: Any) -> None:
    """Report a mistyped path before any reader is imported."""
    for item in value if isinstance(value, list) else [value]:
        if is_path(item) and not is_url(item) and not glob.has_magic(str(item)):
            _match_paths(key, item)


def _match_paths(key: str, value: Any) -> tuple[str, str | None, list[str]]:
    """Return the absolute path, the member that it selects, and the paths that it matches."""
    text, member = str(_make_absolute(value)), None
    if not os.path.lexists(text) and (selector := re.fullmatch(r"(.+\.\w+):(.+)", text)):
        text, member = selector.groups()
    matches = [text] if os.path.exists(text) else glob.glob(text, recursive=True)  # noqa: PTH110, PTH207
    if not matches:
        root = _get_glob_root(text)
        error_type = NoInputFilesError if root != text and Path(root).is_dir() else InputError
        raise error_type(f"{key}: {text} does not exist. Check the path; in a job file it is relative to that file.")
    return text, member, matches


def _expand_url(key: str, url: str, path_filter: PathFilter) -> list[Source]:
    selector = re.fullmatch(r"(.+://.+/[^/]+\.\w+):([^/].*)", url)
    url, member = selector.groups() if selector else (url, None)
    if not (fingerprints := list_remote(key, url, path_filter)):
        raise NoInputFilesError(f"{key}: {url} holds no file of a kind that this study reads.")
    sources = [Source("", _make_absolute(item["path"]), member, remote_fingerprint=item) for item in fingerprints]
    sources = [replace(source, name=Path(source.location).name + source.selector) for source in sources]
    return sorted(sources, key=lambda source: _get_natural_sort_key(source.location))


def _walk_directory(path: Path, path_filter: PathFilter, visited: set[Path]) -> Iterator[Path]:
    if not path.is_dir() or path_filter(path):
        yield path
        return
    if (resolved := path.resolve()) in visited:
        return
    visited.add(resolved)
    for entry in sorted(os.scandir(path), key=lambda entry: _get_natural_sort_key(entry.name)):
        child = path / entry.name
        if entry.name.startswith((".", "~$")):
            continue
        if path_filter(child):
            yield child
        elif entry.is_dir() and not is_run_directory(child) and not (child / CAMPAIGN).exists():
            yield from _walk_directory(child, path_filter, visited)


def _get_natural_sort_key(path: Path | str) -> list[str]:
    """Sorts run_9 before run_10."""
    parts = _DIGITS.split(str(path))
    parts[1::2] = [part.zfill(24) for part in parts[1::2]]
    return parts
