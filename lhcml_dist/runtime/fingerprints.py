"""Fingerprints of objects in memory, with the user code and the global variables that they reach."""

import dis
import hashlib
import inspect
import io
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from lhcml_dist.runtime.imports import ImportGraph, trace_imports
from lhcml_dist.runtime.libraries import get_library_version
from lhcml_dist.store.dependencies import is_library_path
from lhcml_dist.store.remote import TRANSFER_ROOT


def fingerprint_object(value: Any) -> str:
    """Fingerprint `value`, equally in every process.

    User functions and classes count as they are loaded, with the globals that they read, such as data loaded at import
    time. The source files of their modules, those that these import, and the versions of libraries count too.
    """
    modules: set[str] = set()
    content = _FingerprintPickler(modules, {}).compute_hash(value)
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in modules}
    graph = trace_imports(modules, {name: Path(file) for name, file in files.items() if file and Path(file).is_file()})
    versions = {package: get_library_version(package) for package in sorted(graph.packages)}
    return _hash_text(repr([content, fingerprint_sources(graph), list_locations(graph), versions]))


def fingerprint_sources(graph: ImportGraph) -> str:
    """Fingerprint the content of the user's modules, wherever they are."""
    return _hash_text(repr(sorted(graph.hashes.items())))


def list_locations(graph: ImportGraph) -> tuple[str, ...]:
    """Return the directories of the user's modules, which may read data from beside their own files."""
    return tuple(sorted({str(file.absolute().parent).removeprefix(TRANSFER_ROOT) for file in graph.files.values()}))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


class _FingerprintPickler(cloudpickle.Pickler):
    """Writes a pickle that is only hashed. cloudpickle's own output has random class ids and unordered sets."""

    def __init__(self, modules: set[str], visited: dict[int, tuple[int, Any]]) -> None:
        self._buffer, self._modules, self._visited = io.BytesIO(), modules, visited
        super().__init__(self._buffer)

    def compute_hash(self, value: Any) -> str:
        self.dump(value)
        return hashlib.sha256(self._buffer.getbuffer()).hexdigest()

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):
            return "set", [self._hash_if_possible(item) for item in sorted(value, key=repr)]
        if inspect.ismodule(value):
            self._modules.add(value.__name__)
            return "module", value.__name__
        if not isinstance(value, FunctionType | type):
            is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
            return (type(value).__name__, getattr(value, "version", 0), value.__wrapped__) if is_wrapper else None
        module = value.__module__ or "__main__"
        self._modules.add(module)
        if not _is_user_module(module) and "<" not in value.__qualname__:
            return f"{module}.{value.__qualname__}"
        if id(value) in self._visited:
            return self._visited[id(value)][0]
        self._visited[id(value)] = len(self._visited), value
        return self._describe_class(value) if isinstance(value, type) else self._describe_function(value)

    def _describe_class(self, cls: type) -> Any:
        members = {}
        for name, member in vars(cls).items():
            if name not in ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"):
                members[name] = self._hash_if_possible(getattr(member, "fget", getattr(member, "__func__", member)))
        return cls.__qualname__, cls.__bases__, members

    def _describe_function(self, function: FunctionType) -> Any:
        code = function.__code__
        instructions = [instruction for nested in _walk_code(code) for instruction in dis.get_instructions(nested)]
        self._modules.update(_list_imports(instructions))
        variables = dict(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                variables[name] = cell.cell_contents
        attributes = sorted({name for nested in _walk_code(code) for name in nested.co_names})
        read_names = _list_read_variables(instructions, variables, is_script=function.__module__ == "__main__")
        values = dict(_resolve_variables(variables, read_names, attributes, set()))
        hashes = {name: self._hash_if_possible(value) for name, value in values.items()}
        return function.__qualname__, _describe_bytecode(code), function.__defaults__, function.__kwdefaults__, hashes

    def _hash_if_possible(self, value: Any) -> str:
        try:
            return _FingerprintPickler(self._modules, self._visited).compute_hash(value)
        except Exception:  # a lock or an open file, which holds no data
            return type(value).__name__


def _is_user_module(name: str) -> bool:
    module = sys.modules.get(name)
    if name == "__main__" or module is None:
        return True
    location = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return location is not None and not is_library_path(location)


def _resolve_variables(
    namespace: Mapping[str, Any], names: list[str], attributes: list[str], visited_modules: set[str]
) -> Iterator[tuple[str, Any]]:
    """Yield the values of `names`, and for a user's module among them, those of its `attributes`."""
    for name in names:
        if name not in namespace:
            continue
        value = namespace[name]
        yield name, value
        if inspect.ismodule(value) and value.__name__ not in visited_modules and _is_user_module(value.__name__):
            members = _resolve_variables(vars(value), attributes, attributes, visited_modules | {value.__name__})
            yield from ((f"{name}.{attribute}", member) for attribute, member in members)


def _list_read_variables(
    instructions: list[dis.Instruction], variables: Mapping[str, Any], *, is_script: bool
) -> list[str]:
    """Return the global and closure variables that a function reads, without its logs and lazily loaded state."""
    names = set()
    for instruction, successor in pairwise(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"):
            is_log = isinstance(variables.get(instruction.argval), list) and successor.argval in ("append", "extend")
            if not is_log:
                names.add(instruction.argval)
    if not is_script:  # a module's source has the initial values; a script's is not fingerprinted
        names -= {instruction.argval for instruction in instructions if instruction.opname == "STORE_GLOBAL"}
    return sorted(names)


def _list_imports(instructions: list[dis.Instruction]) -> Iterator[str]:
    module = ""
    for instruction in instructions:
        if instruction.opname == "IMPORT_NAME" and (module := instruction.argval):
            yield module
        elif instruction.opname == "IMPORT_FROM" and module:
            yield f"{module}.{instruction.argval}"


def _describe_bytecode(code: CodeType) -> str:
    """Describe what `code` does, without its file name and line numbers."""
    constants = [
        _describe_bytecode(item) if inspect.iscode(item) else _format_constant(item) for item in code.co_consts
    ]
    return repr([code.co_code, code.co_names, code.co_varnames, constants])


def _format_constant(constant: Any) -> str:
    return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _walk_code(constant)
