"""The modules that a user's source file imports, directly or indirectly, found without running it."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from lhcml_dist.store.dependencies import is_library_path


@dataclass
class ImportGraph:
    """The user's own modules, by name, and the installed packages that they import."""

    files: dict[str, Path] = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)
    imports: dict[str, set[str]] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)

    def find_importers(self, modules: Iterable[str]) -> set[str]:
        """Return `modules` and every module that imports one of them, directly or indirectly."""
        affected = set(modules)
        while importers := {name for name, imported in self.imports.items() if imported & affected} - affected:
            affected |= importers
        return affected


def trace_imports(modules: Iterable[str], roots: dict[str, Path] | None = None) -> ImportGraph:
    """Follow the import statements of `modules`, also those inside functions. `roots` gives the files of some."""
    graph, pending, visited = ImportGraph(), [name for module in modules for name in _list_parents(module)], set[str]()
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if name in visited or package in graph.packages or package in ("lhcml_dist", "__main__"):
            continue
        visited.add(name)
        if (file := (roots or {}).get(name) or _find_module(name)[0]) is None:
            continue
        if is_library_path(str(file)):
            graph.packages.update({package} - sys.stdlib_module_names)
            continue
        content = file.read_bytes()
        graph.files[name], graph.hashes[name] = file, hashlib.sha256(content).hexdigest()
        parent = name if file.stem == "__init__" else name.rpartition(".")[0]
        graph.imports[name] = set(_list_imports(content, parent)) if file.suffix == ".py" else set()
        pending += graph.imports[name]
    return graph


def _list_parents(module: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`, which importing it runs."""
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def _find_module(name: str) -> tuple[Path | None, Sequence[str]]:
    """Return a module's file and its submodules' directories. `importlib.util.find_spec` would import its parents."""
    parent = name.rpartition(".")[0]
    if parent:
        directories = list(_find_module(parent)[1])
        # A namespace package's spec looks up its parent in sys.modules, so search under the last name alone.
        spec = PathFinder.find_spec(name.rpartition(".")[2], directories) if directories else None
    else:
        spec = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    if spec is None:
        return None, ()
    file = Path(spec.origin) if spec.has_location and spec.origin and Path(spec.origin).is_file() else None
    return file, list(spec.submodule_search_locations or ())


@cache
def _list_imports(source: bytes, package: str) -> list[str]:
    try:
        return [name for module in _iterate_imports(ast.parse(source), package) for name in _list_parents(module)]
    except SyntaxError, ValueError:  # reported if the module is really imported
        return []


def _iterate_imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
