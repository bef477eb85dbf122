"""The one format of saved models and calibrations: a named, versioned schema of JSON and arrays in a NumPy archive.

The member `header` is JSON text with `schema`, `version` and `content`. In `content`, `{"$array": NAME}` stands for
another member, and `{"$float": TEXT}` for NaN or an infinity. See storage/schemas/artifact.schema.json.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lhcml_dist.errors import InputError
from lhcml_dist.store.arrays import Arrays, load_arrays, save_arrays
from lhcml_dist.store.run_directory import FORMAT_VERSION, refuse_later_format, resolve_saved_file

type Content = dict[str, Any]

_HEADER = "header"


@dataclass(frozen=True)
class ArtifactSchema:
    """One kind of artifact.

    Parameters
    ----------
    name : str
        Stored in the header, and used in error messages.
    version : int
        Increment it when `content` changes shape, and convert the older content in `migrate`.
    file_name : str
        Its name in a run directory.
    migrate : callable, optional
        `migrate(version, content)` returns an older version's content in the current shape. Files of format 1 have no
        header: their version is 0, and their content is the archive's members.
    compress : bool
        Whether to deflate the archive.
    """

    name: str
    version: int
    file_name: str
    migrate: Callable[[int, Content], Content] | None = None
    compress: bool = False

    def save(self, path: Path, content: Mapping[str, Any]) -> None:
        """Write `content` to `path`, or to `file_name` in it if it is a directory."""
        header = {"schema": self.name, "version": self.version, "format_version": FORMAT_VERSION}
        save_arrays(resolve_saved_file(path, self.file_name), pack_content(content, header), compress=self.compress)

    @contextmanager
    def open(self, path: str | Path, key: str) -> Iterator[Content]:
        """Yield the content of an artifact, given as its file or its run directory.

        Raises
        ------
        InputError
            Prefixed by the setting `key`, if the file is missing, damaged, of another schema or of a later version.
            KeyError, TypeError and ValueError in the block count as damage, so build the object there.
        """
        file = resolve_saved_file(path, self.file_name)
        remedy = f"Give the directory of a run that saved one, or its {self.file_name}."
        if not (arrays := load_arrays(file)):
            raise InputError(f"{key}: {file} is missing or damaged, so it holds no {self.name}. {remedy}")
        try:
            yield self._read_content(arrays, f"{key}: {file}")
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{key}: {file} is not a {self.name} ({type(error).__name__}: {error}). {remedy}"
            ) from None

    def _read_content(self, arrays: Arrays, origin: str) -> Content:
        version, content = 0, dict(arrays)
        if _HEADER in arrays:
            header = json.loads(arrays[_HEADER].item())
            if header["schema"] != self.name:
                raise ValueError(f"its schema is '{header['schema']}'")
            refuse_later_format(header["format_version"], origin)
            refuse_later_format(header["version"], origin, self.version)
            version, content = header["version"], unpack_content(arrays)
        if version == self.version:
            return content
        if self.migrate is None:
            raise ValueError("it has no header of this version")
        return self.migrate(version, content)


def pack_content(content: Mapping[str, Any], header: Mapping[str, Any] | None = None) -> Arrays:
    """Flatten nested dicts, lists, scalars and arrays into an archive's members. Tuples become lists."""
    arrays: dict[str, np.ndarray] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, np.ndarray):
            name = f"array_{len(arrays)}"
            arrays[name] = value
            return {"$array": name}
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if isinstance(value, list | tuple):
            return list(map(encode_value, value))
        if isinstance(value, Mapping):
            return {_escape_key(key): encode_value(item) for key, item in value.items()}
        return value

    text = json.dumps({**(header or {}), "content": encode_value(content)}, allow_nan=False)
    return {_HEADER: np.array(text), **arrays}


def unpack_content(arrays: Arrays) -> Content:
    """The inverse of `pack_content`."""

    def decode_object(value: dict[str, Any]) -> Any:
        if "$array" in value:
            return arrays[value["$array"]]
        if "$float" in value:
            return float(value["$float"])
        return {key.removeprefix("$"): item for key, item in value.items()}

    return json.loads(arrays[_HEADER].item(), object_hook=decode_object)["content"]


def _escape_key(key: str) -> str:
    """Double a leading $, since a key may be a user's column name."""
    if not isinstance(key, str):
        raise TypeError(f"the key {key!r} is not a string")
    return f"${key}" if key.startswith("$") else key
