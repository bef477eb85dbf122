"""Atomic writes, and JSON files."""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"
_STRING_OR_NON_FINITE = re.compile(r'"(?:[^"\\]+|\\.)*+"|Infinity|NaN')
_NON_FINITE_LITERALS = {"Infinity": "1e999", "NaN": "null"}


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield partial_path
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, and all files below it if it is a directory."""
    return [file for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as partial_path:
        partial_path.write_text(text, encoding="utf-8", errors="replace")


def encode_json(value: Any) -> str:
    """Standard JSON. NaN becomes null, and infinity 1e999, which Python and JavaScript parse as infinity."""
    text = json.dumps(value, indent=2) + "\n"
    return _STRING_OR_NON_FINITE.sub(lambda match: _NON_FINITE_LITERALS.get(match[0], match[0]), text)


def write_json(path: Path, value: Any) -> None:
    write_text(path, encode_json(value))


def read_json(path: Path) -> dict[str, Any] | None:
    """Return the JSON object in a file, or None if the file is missing or holds something else."""
    try:
        value = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    return value if isinstance(value, dict) else None
