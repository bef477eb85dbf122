"""Records the files that user code reads, with an audit hook, so that a cached result expires when one changes.

The record is cumulative for the process, because code may keep a file's content in memory from one unit to the next.
Reads by compiled code and by subprocesses, and checks of a file's existence, raise no audit event.
"""

import glob
import json
import os
import sys
import sysconfig
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Any

import numpy as np

from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.remote import TRANSFER_ROOT

DEPENDENCIES = "_dependencies"
"""The member of a unit's result that lists the files it read."""

_SYSTEM_PREFIXES = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")
_DATA_PREFIXES = (TRANSFER_ROOT, "/dev/shm/")
# Entries of the record that are not plain paths.
_GLOB_PREFIX, _WORKING_DIRECTORY = "glob:", "cwd"
_ABSENT = "absent"

_read_files: dict[str, str] = {}
_written_files: set[str] = set()
_active_scopes: list[str] = []
"""The working directory at the start of each open `record_reads` block."""
_thread_state = threading.local()


@cache
def _get_library_prefixes() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep


def is_library_path(path: str) -> bool:
    """Whether `path` belongs to Python, an installed distribution or this package, which their versions identify."""
    return path.startswith(_get_library_prefixes()) or "/site-packages/" in path or "/dist-packages/" in path


@contextmanager
def record_reads() -> Iterator[None]:
    """Record the files that any thread opens for reading, and the directories that it lists, during the block."""
    _install_hook()
    previous_paths = set(_read_files)
    _active_scopes.append(str(Path.cwd()))
    try:
        yield
    finally:
        _active_scopes.pop()
        for path in (_read_files.keys() - previous_paths) | (_read_files.keys() & _written_files):
            if _is_output(path):
                del _read_files[path]


def _is_output(path: str) -> bool:
    """Whether the code modified a file that it read, or removed it, as it would a temporary file."""
    fingerprint = _fingerprint_path(path)
    return fingerprint != _read_files[path] and (path in _written_files or fingerprint == _ABSENT)


def call_with_tracking(function: Callable[..., Arrays], *args: Any) -> Arrays:
    """Return `function(*args)`, with the files that have been read in the member `DEPENDENCIES`."""
    with record_reads():
        result = function(*args)
    if not _read_files:
        return result
    return {**result, DEPENDENCIES: np.frombuffer(zlib.compress(json.dumps(_read_files).encode()), np.uint8)}


def are_unchanged(dependencies: bytes) -> bool:
    """Whether every file in a result's `DEPENDENCIES` is as it was when it was read."""
    fingerprints = json.loads(zlib.decompress(dependencies))
    return all(_fingerprint_path(path) == fingerprint for path, fingerprint in fingerprints.items())


def reset_if_changed() -> set[str]:
    """If a recorded file has changed, clear the record and return all its paths. The caller must reload user code."""
    if all(_fingerprint_path(path) == fingerprint for path, fingerprint in _read_files.items()):
        return set()
    paths = set(_read_files)
    _read_files.clear()
    _written_files.clear()
    return paths


def forget_reads(should_forget: Callable[[str], bool]) -> None:
    """Keep some of the files read so far from counting as dependencies of later units."""
    for path in [path for path in _read_files if should_forget(path)]:
        del _read_files[path]


def forget_deleted_files() -> None:
    """Forget the inputs of this process's earlier jobs that no longer exist, and their working directory."""
    forget_reads(lambda path: _read_files[path] != _ABSENT and _fingerprint_path(path) == _ABSENT)
    if _read_files.get(_WORKING_DIRECTORY, str(Path.cwd())) != str(Path.cwd()):
        del _read_files[_WORKING_DIRECTORY]


def _fingerprint_path(path: str) -> str:
    _thread_state.is_busy = True
    try:
        if path == _WORKING_DIRECTORY:
            return str(Path.cwd())
        if path.startswith(_GLOB_PREFIX):
            matches = glob.glob(path.removeprefix(_GLOB_PREFIX), recursive=True, include_hidden=True)  # noqa: PTH207
            return _hash_names(matches)
        status = os.stat(path)  # noqa: PTH116
        if S_ISDIR(status.st_mode):
            return _hash_names(os.listdir(path))  # noqa: PTH208
        return f"{status.st_size} {status.st_mtime_ns}" if S_ISREG(status.st_mode) else "special"
    except OSError, ValueError:
        return _ABSENT
    finally:
        _thread_state.is_busy = False


def _hash_names(names: list[str]) -> str:
    listing = "\0".join(sorted(name for name in names if "__pycache__" not in name))
    return f"listing {zlib.crc32(os.fsencode(listing))}"


@cache
def _install_hook() -> None:
    sys.addaudithook(_handle_event)


def _handle_event(event: str, args: tuple[Any, ...]) -> None:
    if not _active_scopes or event not in _EVENT_HANDLERS or getattr(_thread_state, "is_busy", False):
        return
    if isinstance(args[0], int):  # a file descriptor
        return
    with suppress(OSError, TypeError, ValueError):  # an exception would propagate into the audited call
        path = os.path.abspath(os.fsdecode(args[0] or "."))  # noqa: PTH100
        is_system_path = f"{path}/".startswith(_SYSTEM_PREFIXES) and not path.startswith(_DATA_PREFIXES)
        if not is_system_path and not is_library_path(f"{path}/"):
            _EVENT_HANDLERS[event](path, args)
            is_relative = not Path(os.fsdecode(args[0] or ".")).is_absolute()
            is_read = "glob" in event or (path in _read_files and path not in _written_files)
            if is_relative and is_read and str(Path.cwd()) == _active_scopes[0]:
                _read_files[_WORKING_DIRECTORY] = _active_scopes[0]


def _handle_open(path: str, args: tuple[Any, ...]) -> None:
    access_mode = args[2] & os.O_ACCMODE
    if access_mode != os.O_RDONLY:
        _written_files.add(path)
    if access_mode != os.O_WRONLY and not os.path.isdir(path):  # noqa: PTH112
        _record_read(source_from_cache(path) if "/__pycache__/" in path else path)


def _handle_listing(path: str, args: tuple[Any, ...]) -> None:
    caller = sys._getframe(2).f_code.co_filename
    if "importlib" not in caller and caller != glob.__file__:  # an import lists all of sys.path; a glob has its event
        _record_read(path)


def _handle_glob(path: str, args: tuple[Any, ...]) -> None:
    pattern, _, root_directory, _ = args
    _record_glob(os.fsdecode(root_directory or "."), os.fsdecode(pattern))


def _record_glob(directory: str, pattern: str) -> None:
    _record_read(f"{_GLOB_PREFIX}{Path(glob.escape(str(Path(directory).absolute())), pattern)}")


def _record_read(path: str, args: tuple[Any, ...] = ()) -> None:
    _read_files[path] = _fingerprint_path(path)


def _handle_rename(path: str, args: tuple[Any, ...]) -> None:
    _written_files.update([path, os.path.abspath(os.fsdecode(args[1]))])  # noqa: PTH100


_EVENT_HANDLERS: dict[str, Callable[[str, tuple[Any, ...]], None]] = {
    "open": _handle_open,
    "os.listdir": _handle_listing,
    "os.scandir": _handle_listing,
    "glob.glob/2": _handle_glob,
    "pathlib.Path.glob": lambda path, args: _record_glob(path, str(args[1])),
    "sqlite3.connect": _record_read,
    "os.rename": _handle_rename,
}
