"""A user's estimator, objective or reader: imported by name, and fingerprinted with all the code that it imports."""

import importlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import psutil

from lhcml_dist.errors import InputError
from lhcml_dist.runtime.fingerprints import fingerprint_object, fingerprint_sources, list_locations
from lhcml_dist.runtime.imports import ImportGraph, trace_imports
from lhcml_dist.runtime.libraries import get_library_version
from lhcml_dist.store.dependencies import forget_deleted_files, record_reads, reset_if_changed

_added_directories: list[str] = []
_loaded_objects: dict[tuple[str, str, str], Any] = {}
_loaded_hashes: dict[str, str] = {}
"""The hash of each user module's source, as of when this process imported it."""


@dataclass(frozen=True)
class UserCode:
    """A reference to user code that can be sent to a worker."""

    name: str
    fingerprint: str
    """Covers its source and the user's modules that it imports."""
    directory: str = field(compare=False)
    value: Any = field(default=None, compare=False)
    """The object itself, if it was not given by name."""
    files: tuple[Path, ...] = field(default=(), compare=False)
    """The user's source files behind a name."""
    libraries: tuple[str, ...] = field(default=(), compare=False)
    """The installed packages that those import."""
    hashes: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The hash of each of the user's modules, which a worker checks against its own copy."""
    locations: tuple[str, ...] = field(default=(), compare=False)

    def get_cache_key(self) -> tuple[Any, ...]:
        return (
            self.name.rpartition(":")[2],
            self.fingerprint,
            self.locations,
            list(map(get_library_version, self.libraries)),
        )

    def load(self) -> Any:
        """Return the object. Raises ImportError if its source has changed since `find_code`."""
        if self.value is not None:
            return self.value
        identity = self.name, self.directory, self.fingerprint
        if identity not in _loaded_objects:
            value, graph = _import_object(self.name, self.directory)
            if changed := [name for name, content in graph.hashes.items() if self.hashes.get(name, content) != content]:
                raise ImportError(f"{changed[0]} was changed during the run")
            _loaded_objects[identity] = value
        return _loaded_objects[identity]


def find_code(key: str, reference: Any) -> UserCode:
    """Resolve and fingerprint the user code in the setting `key`.

    Parameters
    ----------
    key : str
        The setting's name, for error messages.
    reference : str or object
        `package.module.name`, `module:name`, `file.py:name`, or the object itself.

    Raises
    ------
    InputError
        If it cannot be imported, or cannot be sent to a worker.
    """
    if not isinstance(reference, str):
        forget_deleted_files()
        _check_picklable(key, reference)
        name = getattr(reference, "__name__", type(reference).__name__)
        return UserCode(name, fingerprint_object(reference), "", reference)
    _unload_code_with_changed_data()
    try:
        directory = str(Path.cwd())
        graph = _trace_reference(reference, directory)
        if (reference, directory, fingerprint_sources(graph)) not in _loaded_objects:
            value, graph = _import_object(reference, directory)
            _loaded_objects[reference, directory, fingerprint_sources(graph)] = value
    except SystemExit as error:
        raise InputError(
            f"{key}: '{reference}' exits when it is imported. Put its script code under `if __name__ == '__main__':`."
        ) from error
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"{key}: cannot import '{reference}': {type(error).__name__}: {error}. Write module.Name or file.py:name."
        ) from error
    files, libraries = tuple(graph.files.values()), tuple(sorted(graph.packages))
    return UserCode(
        reference, fingerprint_sources(graph), directory, None, files, libraries, graph.hashes, list_locations(graph)
    )


def _check_picklable(key: str, value: Any) -> None:
    try:
        cloudpickle.dumps(value)
    except Exception as error:  # each type raises its own
        raise InputError(f"{key}: {value!r} cannot be sent to a worker: {error}. Give it by import path.") from error


def _parse_reference(reference: str, directory: str) -> tuple[str, Path | None, str]:
    """Return the module's name, its file if that is known, and the attribute. Extends sys.path as a script would."""
    module, _, attribute = reference.rpartition(":" if ":" in reference else ".")
    if not module:
        raise ImportError("it is neither a built-in name nor a path")
    if module.endswith(".py"):
        file = Path(directory, module)
        _extend_search_path([str(file.parent), directory])
        return file.stem, file, attribute
    _extend_search_path([directory])
    file = Path(directory, f"{module.replace('.', '/')}.py")
    return module, file if file.is_file() else None, attribute


def _extend_search_path(directories: list[str]) -> None:
    """Put `directories` after the installed libraries, but before those added for other code in this process."""
    base = [path for path in sys.path if path not in _added_directories]
    _added_directories[:] = [path for path in dict.fromkeys([*directories, *_added_directories]) if path not in base]
    sys.path[:] = [*base, *_added_directories]


def _trace_reference(reference: str, directory: str) -> ImportGraph:
    module, file, _ = _parse_reference(reference, directory)
    importlib.invalidate_caches()
    return trace_imports([module], {module: file} if file else {})


def _import_object(reference: str, directory: str) -> tuple[Any, ImportGraph]:
    """Import the current source. The graph is traced again afterwards, since the code may extend sys.path."""
    module_name, file, attribute = _parse_reference(reference, directory)
    graph = _trace_reference(reference, directory)
    loaded_file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    if file and module_name in sys.modules and Path(loaded_file).name != file.name:
        raise ImportError(f"{file.name} has the name of another module; rename it")
    _unload_stale_modules(graph)
    with record_reads():
        if file is None:
            module = importlib.import_module(module_name)
        else:
            module = sys.modules[module_name] = ModuleType(module_name)
            module.__file__, module.__package__ = str(file), module_name.rpartition(".")[0]
            exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    return getattr(module, attribute), _trace_reference(reference, directory)


def _unload_stale_modules(graph: ImportGraph) -> None:
    """Drop the modules and bytecode files that predate an edit, so that the next import reads the current source."""

    def is_stale(name: str) -> bool:
        if getattr(sys.modules[name], "__file__", None) != str(graph.files[name]):
            return True
        if name in _loaded_hashes:
            return _loaded_hashes[name] != graph.hashes[name]
        return graph.files[name].stat().st_mtime > psutil.Process().create_time()

    for name in graph.find_importers(filter(is_stale, graph.files.keys() & sys.modules.keys())):
        _unload_module(name)
        _loaded_objects.clear()
    for file in graph.files.values():
        _remove_stale_bytecode(file)
    _loaded_hashes.update(graph.hashes)


def _unload_code_with_changed_data() -> None:
    """A module may hold a file's content in a global variable, so it is imported again when the file changes."""
    if not (paths := reset_if_changed()):
        return
    imported = [name for name, module in list(sys.modules.items()) if _get_file(module) in paths]
    for name in {*imported, *_loaded_hashes} - {"__main__"}:
        _unload_module(name)
    for path in paths:
        _remove_stale_bytecode(Path(path))
    _loaded_hashes.clear()
    _loaded_objects.clear()


def _get_file(module: Any) -> str | None:
    """Avoids `getattr`, which makes a lazy module import things."""
    return getattr(module, "__dict__", {}).get("__file__")


def _unload_module(name: str) -> None:
    parent, _, attribute = name.rpartition(".")
    module = sys.modules.pop(name, None)
    if module is not None and getattr(sys.modules.get(parent), attribute, None) is module:
        delattr(sys.modules[parent], attribute)  # else `from parent import attribute` would find it


def _remove_stale_bytecode(source: Path) -> None:
    """Python compares whole seconds, so it misses an edit that keeps the size and follows an import closely."""
    with suppress(OSError):
        bytecode = Path(cache_from_source(str(source)))
        if source.suffix == ".py" and bytecode.stat().st_mtime_ns <= source.stat().st_mtime_ns:
            bytecode.unlink()
